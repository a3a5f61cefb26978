"""evaluate, aevaluate and compare, as a program, a test and a notebook use them."""

import asyncio
import runpy
import subprocess
import sys
import threading
from datetime import date
from functools import partial
from pathlib import Path

import numpy
import pandas
import pytest

from evaluators import aevaluate, compare, evaluate, load_evaluator
from tests.support.data import write_dataset
from tests.support.endpoint import build_error_response
from tests.support.messages import has_message, raises_error

ROWS = [{"id": f"c{n}", "question": f"Question {n}?", "reference": f"item {n}", "topic": n % 2} for n in range(20)]
OPAQUE_OBJECT = object()


def make_target(wrong_indexes=()):
    return lambda case: "no" if int(case.id[1:]) in wrong_indexes else case.references[0]


def is_short(case, answer):
    return len(answer.prediction) < 7, "It is long."


def get_outcomes(run):
    return [result.outcome for result in run.results]


def test_to_pandas_raises_a_coded_error_if_pandas_is_not_installed(monkeypatch):
    run = evaluate(ROWS, make_target(), "exact_match")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with raises_error("library.no_pandas"):
        run.to_pandas()


def test_a_path_dicts_and_a_frame_give_the_same_run_and_leave_no_file():
    pandas.DataFrame(ROWS).to_csv("rows.csv", index=False)
    for rows in ("rows.csv", Path("rows.csv"), ROWS, iter(ROWS), pandas.DataFrame(ROWS)):
        run = evaluate(rows, make_target([3]), ["exact_match", is_short])
        assert (run.pass_rate("exact_match").value, run.pass_rate("is_short").value) == (0.95, 0.5)
    assert [path.name for path in Path().iterdir()] == ["rows.csv"]
    record = run.to_pandas().iloc[6]
    assert dict(record[["id", "evaluator", "outcome", "prediction", "topic"]]) == {
        "id": "c3", "evaluator": "exact_match", "outcome": "failed", "prediction": "no", "topic": "1"
    }  # fmt: skip


def test_numpy_date_and_missing_values_in_a_frame_are_converted():
    frame = pandas.DataFrame(
        {
            "question": ["A?", "B?", "C?"],
            "reference": [numpy.array(["x", "y"]), date(2020, 1, 2), numpy.nan],
            "prediction": pandas.array(["y", "2020-01-02", None], dtype="string"),
        }
    )
    assert get_outcomes(evaluate(frame, checks="exact_match")) == ["passed", "passed", "ungraded"]


@pytest.mark.parametrize("component", ["target", "check"])
def test_sync_functions_run_concurrently(component):
    barrier = threading.Barrier(4, timeout=30)

    def wait_at_barrier(case, answer=None):
        return barrier.wait() >= 0

    target, check = (wait_at_barrier, "contains:true") if component == "target" else (make_target(), wait_at_barrier)
    assert evaluate(ROWS, target, [check], concurrency=4).pass_rate().value == 1


async def test_evaluate_works_inside_a_running_loop_and_aevaluate_uses_that_loop():
    loops = set()

    async def target(case):
        loops.add(asyncio.get_running_loop())
        return {"prediction": "fine", "retrieved": ["a"], "tool_calls": ["look"], "cost": 0.5}

    async def check(case, answer):
        return (answer.retrieved, answer.tool_calls[0].name, answer.cost) == (("a",), "look", 0.5)

    (await aevaluate(ROWS, target, [check])).assert_passed()
    assert loops == {asyncio.get_running_loop()}
    for _ in range(2):
        evaluate(ROWS, target, [check]).assert_passed()
    assert len(loops) == 2


@pytest.mark.parametrize(
    ("fault", "code", "parameters"),
    [
        (lambda: 1 / 0, "python.raised", {"detail": "ZeroDivisionError: division by zero"}),
        (lambda: next(iter(())), "python.raised", {"detail": "RuntimeError: StopIteration"}),
        (lambda: None, "library.not_an_answer", {"returned": "None"}),
        (lambda: {"answer": "x"}, "library.not_an_answer", {"returned": "{'answer': 'x'}"}),
        (lambda: OPAQUE_OBJECT, "library.not_an_answer", {"returned": repr(OPAQUE_OBJECT)}),
    ],
)
def test_consecutive_target_errors_affect_only_their_own_rows(fault, code, parameters):
    rows = [{"question": str(n), "reference": "ok"} for n in range(31)]
    run = evaluate(rows, lambda case: "ok" if case.question == "30" else fault(), "exact_match", concurrency=1)
    assert get_outcomes(run) == ["ungraded"] * 30 + ["passed"]
    assert has_message(run.results[0].reasoning, code, **parameters)
    assert code != "python.raised" or has_message(run.results[0].reasoning, "python.line", file="test_library.py")


def test_a_check_error_leaves_its_row_ungraded():
    checks = {
        "raises": lambda case, answer: {}[case.id],
        "forgets": lambda case, answer: None,
        "scores": lambda *_: 0.4,
    }
    assert get_outcomes(evaluate(ROWS[:1], make_target(), checks)) == ["ungraded", "ungraded", "failed"]


def test_a_function_gets_a_conversations_turns_with_its_own_replies():
    rows = [
        {"conversation_id": 1, "question": "a", "reference": "0"},
        {"conversation_id": 1, "question": "b", "reference": "a0"},
    ]
    evaluate(
        rows, lambda case: "".join(message.content for message in case.messages) or 0, "exact_match"
    ).assert_passed()


def test_assert_passed_lists_failing_rows_and_counts_ungraded_rows_as_not_passed():
    run = evaluate(ROWS, make_target([3]), "exact_match")
    run.assert_passed(0.95)
    with raises_error("library.under", AssertionError, floor=0.96) as raised:
        run.assert_passed(0.96)
    assert has_message(str(raised.value), "library.row", row=4, id="c3")
    raised.match(r"(?s)c3.*Question 3.*item 3.*prediction: no.*failed: ")
    run = evaluate(ROWS, lambda case: case.references[0] if case.id > "c12" else 1 / 0, "exact_match")
    with raises_error("library.under", AssertionError, floor=0.8) as raised:
        run.assert_passed(0.8)
    assert has_message(str(raised.value), "library.rate_range", low=0.75, high=1)
    raised.match("ZeroDivisionError")


def test_assert_passed_applies_each_checks_minimum():
    def evaluate_with_minimum(min_pass_rate):
        return evaluate(
            ROWS,
            make_target([3]),
            {"same": {"kind": "exact_match", "min_pass_rate": min_pass_rate}, "qa": "contains:i"},
        )

    evaluate_with_minimum(0.9).assert_passed(check="same")
    with raises_error("library.rate", AssertionError, value=0.95) as raised:
        evaluate_with_minimum(0.9).assert_passed()
    raised.match("^qa: ")


def test_rows_that_cannot_be_read_are_warned_of_and_count_as_ungraded():
    with pytest.warns(UserWarning) as caught:
        run = evaluate([ROWS[0], "a stray text"], make_target(), "exact_match")
    assert has_message(str(caught[0].message), "library.skipped", count=1)
    with raises_error("library.summary", AssertionError, ungraded=1) as raised:
        run.assert_passed(0.6)
    assert has_message(str(raised.value), "library.rate_range", low=0.5, high=1)


def test_verdicts_are_cached_in_a_directory_only_if_one_is_given(endpoint):
    for cache_directory, expected_calls in ((None, 20), ("cache", 40), ("cache", 40), (None, 60)):
        assert evaluate(ROWS, make_target([1]), cache=cache_directory).pass_rate("qa").value == 0.95
        assert len(endpoint.calls) == expected_calls


def test_a_judge_that_is_down_keeps_the_answers_and_warns(endpoint):
    endpoint.script = lambda call: build_error_response(401)
    with pytest.warns(UserWarning) as caught:
        run = evaluate(ROWS, make_target(), ["qa", "exact_match"])
    assert has_message(str(caught[0].message), "library.stopped")
    assert run.pass_rate("exact_match").value == 1
    with raises_error("library.nothing_graded", check="qa"):
        run.pass_rate("qa")


@pytest.mark.parametrize(
    ("arguments", "code", "parameters"),
    [
        (("missing.csv",), "library.no_file", {"path": "missing.csv"}),
        (([],), "library.no_rows", {}),
        ((ROWS[0],), "library.not_rows", {"kind": "dict"}),
        ((ROWS,), "columns.needed", {"role": "prediction"}),
        ((ROWS, lambda: ""), "library.signature", {"parameters": "case"}),
        ((ROWS, make_target(), [lambda answer: True]), "library.signature", {"parameters": "case, answer"}),
        ((ROWS, make_target(), [lambda *_: True, lambda *_: False]), "library.same_name", {"name": "lambda"}),
        ((ROWS, make_target(), ["exact_mach"]), "load.close", {"name": "exact_match"}),
        ((ROWS, make_target(), [7]), "library.not_a_check", {"kind": "int"}),
    ],
)
def test_bad_input_is_rejected_before_the_target_is_called(arguments, code, parameters):
    with raises_error(code, **parameters):
        evaluate(*arguments)


def test_compare_distinguishes_a_regression_from_noise_and_accepts_a_saved_run():
    def evaluate_target(target, check="exact_match"):
        return evaluate(ROWS, target, check)

    evaluate_target(make_target()).save("before.jsonl")
    for before in (evaluate_target(make_target()), "before.jsonl"):
        comparison = compare(before, evaluate_target(make_target([3])))
        assert (comparison.status, comparison.alerts, comparison.broke) == ("regressed", ["regressed"], ["c3"])
        assert (bool(comparison), bool(compare(before, before))) == (False, True)
        assert compare(evaluate_target(make_target([4])), evaluate_target(make_target([3]))).status == "unchanged"
        assert compare(before, evaluate_target(make_target(range(8)))).status == "regressed"
        assert compare(evaluate_target(make_target(range(8))), before).status == "improved"
        assert compare(before, evaluate_target(make_target(), "string_distance")).status == "not_comparable"
        assert (
            compare(before, evaluate_target(lambda case: case.references[0] if case.id < "c12" else None)).status
            == "not_comparable"
        )


def test_a_function_with_other_settings_is_another_judge():
    def is_within_length(case, answer, max_length):
        return len(answer.prediction) <= max_length

    first, same, other = (
        evaluate(ROWS, make_target(), partial(is_within_length, max_length=limit)) for limit in (9, 9, 1)
    )
    assert (compare(first, same).status, compare(first, other).status) == ("unchanged", "not_comparable")


@pytest.mark.slow
def test_a_saved_run_is_a_baseline_on_the_command_line_under_a_function_too(gradebot):
    def write_answers(wrong_count):
        return write_dataset([(f"Q{n}?", "a", "a long wrong answer" if n < wrong_count else "a") for n in range(20)])

    Path("checks.py").write_text("def is_short(case, answer):\n    return len(answer.prediction) < 7")
    evaluate(write_answers(0), checks=["exact_match", runpy.run_path("checks.py")["is_short"]]).save("before.jsonl")
    gate = ("--baseline", "before.jsonl", "--fail-on-regression", "--json")
    summary = gradebot("evaluate", write_answers(9), "-e", "exact_match", "-e", "checks.py:is_short", *gate, status=1)
    assert [(comparison["status"], comparison["broke"]) for comparison in summary["comparisons"].values()] == [
        ("regressed", 9)
    ] * 2


def test_a_notebook_gets_an_escaped_html_table_and_a_progress_bar(capsys):
    run = evaluate(
        ROWS, lambda case: "<script>" if case.id == "c19" else case.references[0], "exact_match", progress=True
    )
    first_row = run._repr_html_().split("<tr>")[2]
    assert ("&lt;script&gt;" in first_row, "40/40" in capsys.readouterr().err) == (True, True)


@pytest.mark.slow
def test_the_library_does_not_import_pandas_bot_or_storage():
    for name in ("bot", "storage", "pandas"):
        Path(f"{name}.py").write_text("raise RuntimeError('This is the project\\'s own module.')")
    program = """
from evaluators import compare, evaluate
run = evaluate([{"question": "Capital?", "reference": "Tokyo"}], lambda case: "Tokyo", ["qa", lambda c, a: True])
run.save("run.jsonl")
print(compare("run.jsonl", run).status)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "unchanged\n"


def test_a_failed_result_warns_when_it_is_used_as_a_truth_value(recwarn):
    grade = partial(load_evaluator("exact_match").evaluate_strings, reference="a")
    assert (bool(grade(prediction="a")), len(recwarn)) == (True, 0)
    with pytest.warns(UserWarning) as caught:
        assert grade(prediction="b")
    assert has_message(str(caught[0].message), "library.truth_value")


def make_contains_check(word):
    return lambda case, answer: word in answer.prediction


class MaxLengthCheck:
    def __init__(self, limit):
        self.limit = limit

    def __call__(self, case, answer):
        return len(answer.prediction) < self.limit


def make_notebook_check(limit):
    namespace = {"LIMIT": limit}
    exec("def fits(text): return len(text) < LIMIT\ndef check(case, answer): return fits(answer.prediction)", namespace)
    return namespace["check"]


@pytest.mark.parametrize(
    ("factory", "old", "new"),
    [(make_contains_check, "item", "z"), (MaxLengthCheck, 100, 1), (make_notebook_check, 100, 1)],
)
def test_a_check_that_was_made_with_another_value_is_another_judge(factory, old, new):
    first, same, other = (evaluate(ROWS, make_target(), {"rule": factory(value)}) for value in (old, old, new))
    assert [compare(first, run).status for run in (same, other)] == ["unchanged", "not_comparable"]


def test_a_new_check_is_not_matched_to_an_old_one_from_the_same_factory():
    before = evaluate(ROWS, make_target(), {"item": make_contains_check("item")})
    comparison = compare(
        before, evaluate(ROWS, make_target(), {"item": make_contains_check("item"), "z": make_contains_check("z")})
    )
    assert (comparison.status, list(comparison.checks)) == ("unchanged", ["item"])


def test_an_application_that_crashes_on_many_rows_is_not_unchanged():
    before = evaluate(ROWS, make_target(), "exact_match")
    crashing_runs = (
        evaluate(
            ROWS, lambda case, n=n: sys.exit("No key.") if int(case.id[1:]) < n else case.references[0], "exact_match"
        )
        for n in (0, 1, 3)
    )
    assert [compare(before, run).status for run in crashing_runs] == ["unchanged", "not_comparable", "not_comparable"]


def test_a_dataframe_with_a_blank_keeps_its_whole_numbers():
    Path("sums.csv").write_text("question,reference\n6x7?,42\nHalf?,0.5\nUnknown?,\n")
    run = evaluate(pandas.read_csv("sums.csv"), lambda case: {"prediction": "42", "raw": object()}, "exact_match")
    assert run.to_pandas()["reference"].tolist()[:2] == ["42", "0.5"]
    assert run.to_pandas()["prediction"].tolist() == ["42"] * 3
