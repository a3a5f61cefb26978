"""A failed `assert` in a Python check, in a worker process and in the caller's process."""

import asyncio
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest

from evaluators import evaluate, load_evaluator
from tests.support.data import from_csv, write_dataset
from tests.support.messages import raises_error

CHECKS = """
def check(case, answer):
    assert "sorry" not in answer.prediction, "The answer apologises."
    assert len(answer.prediction) < 20
    assert answer.prediction not in (
        "yes",
        "no",
    )
    return 1 / len(answer.prediction) > 0


async def async_check(case, answer):
    return check(case, answer)
"""
EXPECTED_RESULTS = {
    "Friday.": ("passed", "returned True"),
    "So sorry.": ("failed", "The answer apologises."),
    "x" * 20: ("failed", "assert len(answer.prediction) < 20"),
    "yes": ("failed", 'assert answer.prediction not in ( "yes", "no", )'),
    "": ("ungraded", "ZeroDivisionError"),
}


@pytest.fixture(autouse=True)
def checks_file(isolated):
    path = Path("checks.py").absolute()
    path.write_text(CHECKS, "utf-8")
    return path


def import_function(path, function_name):
    spec = spec_from_file_location(path.stem, path)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, function_name)


def evaluate_one_row(check):
    (result,) = evaluate([{"question": "When?", "prediction": "Friday."}], checks=[check]).results
    return result


@pytest.mark.parametrize("function_name", ["check", "async_check"])
@pytest.mark.parametrize("in_worker", [True, False])
def test_a_failed_assertion_fails_the_row_and_another_exception_leaves_it_ungraded(
    checks_file, function_name, in_worker
):
    check = f"checks.py:{function_name}" if in_worker else import_function(checks_file, function_name)
    run = evaluate([{"question": "When?", "prediction": text} for text in EXPECTED_RESULTS], checks=[check])
    for result, (outcome, reason) in zip(run.results, EXPECTED_RESULTS.values(), strict=True):
        assert result.outcome == outcome
        assert result.reasoning == reason if outcome == "failed" else reason in result.reasoning


def test_negate_does_not_turn_a_failed_assertion_into_a_pass():
    result = load_evaluator("python", function="checks.py:check", negate=True).evaluate_strings(prediction="So sorry.")
    assert (result.passed, result["score"], result["reasoning"]) == (False, 0, "The answer apologises.")


def test_the_reason_quotes_the_loaded_source_after_the_file_is_edited(checks_file):
    evaluator = load_evaluator("python", function="checks.py:check")
    checks_file.write_text("# Edited.\n" * 20, "utf-8")
    assert evaluator.evaluate_strings(prediction="x" * 20)["reasoning"] == "assert len(answer.prediction) < 20"


def test_pythonoptimize_does_not_remove_a_checks_assertions(monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    assert load_evaluator("python", function="checks.py:check").evaluate_strings(prediction="sorry").passed is False


def test_an_assertion_that_fails_during_the_import_is_a_load_error(checks_file):
    checks_file.write_text(f"assert False, 'No model file.'\n{CHECKS}", "utf-8")
    with raises_error("python.not_loaded", cause="AssertionError: No model file."):
        load_evaluator("python", function="checks.py:check").evaluate_strings(prediction="Friday.")


def test_pytest_fail_fails_the_row():
    result = evaluate_one_row(lambda case, answer: pytest.fail("Too late."))
    assert (result.outcome, result.reasoning) == ("failed", "Too late.")


@pytest.mark.parametrize(("error_type", "outcome"), [(AssertionError, "failed"), (KeyError, "ungraded")])
def test_an_exception_group_fails_the_row_only_if_it_has_nothing_but_assertions(error_type, outcome):
    async def raise_error(error):
        raise error

    async def check(case, answer):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(raise_error(AssertionError("first")))
            tasks.create_task(raise_error(error_type("second")))

    assert evaluate_one_row(check).outcome == outcome


def test_the_cli_reports_a_failed_assertion_as_a_failure(gradebot):
    file_name = write_dataset([("When?", "Friday."), ("Why?", "So sorry.")], ("question", "prediction"))
    gradebot("evaluate", file_name, "-e", "checks.py:check", "-o", "results.csv")
    results = from_csv(Path("results.csv").read_bytes())
    assert [result["outcome"] for result in results] == ["passed", "failed"]
    assert results[1]["reasoning"] == "The answer apologises."
