"""A suite's first run sets its definition, which then changes only explicitly."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.messages import has_message
from tests.support.suites import build_answers_csv, define_target, set_wrong_rows, submit_suite_run


@pytest.fixture(autouse=True)
def suite(gradebot, isolated):
    """The suite `faq`, with one good run of the target `app`. The target `experiment` is the same program."""
    define_target()
    settings = Path("gradebot.toml")
    settings.write_text(settings.read_text() + settings.read_text().replace("targets.app", "targets.experiment"))
    submit_suite_run(gradebot, (), "--target", "app", "-e", "exact_match")


def run_suite(gradebot):
    return gradebot("report", "faq", "--run", "--json")


def test_a_run_with_another_target_changes_neither_the_definition_nor_the_baseline(gradebot):
    set_wrong_rows(range(1, 13))
    trial_run = submit_suite_run(gradebot, (), "--target", "experiment", "-e", "exact_match", count=20)
    assert trial_run["comparison"]["status"] == "regressed"
    set_wrong_rows(())
    suite_run = run_suite(gradebot)
    assert (suite_run["target"], suite_run["rows"], suite_run["warnings"]) == ("app", 30, [])
    assert (suite_run["comparison"]["baseline"], suite_run["comparison"]["recovered"]) == ([1], False)


def test_the_command_in_the_warning_makes_the_change(gradebot):
    trial_run = submit_suite_run(
        gradebot, (), "--target", "experiment", "-e", "qa", "-e", "exact_match:ignore_case=1", count=20
    )
    (warning,) = trial_run["warnings"]
    gradebot(*shlex.split(re.search("gradebot (suite faq .*)", warning)[1]))
    suite_run = run_suite(gradebot)
    assert (suite_run["target"], suite_run["rows"], list(suite_run["evaluators"])) == (
        "experiment",
        20,
        ["qa", "exact_match"],
    )
    assert trial_run["run"] in suite_run["comparison"]["baseline"]


def test_other_checks_are_used_for_that_run_alone(gradebot):
    assert "-e qa" in submit_suite_run(gradebot, (), "--target", "app")["warnings"][0]
    assert list(run_suite(gradebot)["evaluators"]) == ["exact_match"]


@pytest.mark.parametrize(
    ("command", "rows"),
    [
        ("evaluate faq.csv", 30),
        ("evaluate faq.csv --target app", 30),
        ("evaluate faq.csv --suite other --save-as other", 30),
        ("evaluate faq.csv --suite faq --trial", 30),
        ("evaluate faq.csv --suite faq", 20),
        ("evaluate faq.csv --suite faq --target app", 20),
        ("evaluate faq.csv --replace", 20),
        ("datasets add faq.csv", 20),
    ],
)
def test_a_suite_follows_only_the_versions_that_were_saved_for_it(command, rows, gradebot):
    Path("faq.csv").write_bytes(build_answers_csv(count=20))
    gradebot(*command.split())
    assert run_suite(gradebot)["rows"] == rows


def test_a_suite_takes_the_target_of_its_first_run_that_has_one(gradebot):
    gradebot("evaluate", "faq.csv", "--suite", "sent", "-e", "exact_match")
    assert has_message(gradebot("report", "sent", "--run", status=2), "suite.no_target")
    gradebot("evaluate", "faq", "--suite", "sent", "--target", "experiment", "-e", "exact_match")
    assert gradebot("report", "sent", "--run", "--json")["target"] == "experiment"


@pytest.mark.parametrize(
    "invalid_flags", ["--target ap", "--dataset fac", "-e exact", "-e criteria", "--judge model -e qa"]
)
def test_an_invalid_update_changes_nothing(invalid_flags, gradebot):
    before = gradebot("suite", "faq", "--json")
    assert before.items() >= {"target": "app", "dataset": "faq", "version": 1, "checks": ["exact_match"]}.items()
    gradebot("suite", "faq", "--floor", "50%", *invalid_flags.split(), status=2)
    assert gradebot("suite", "faq", "--json") == before


def test_a_suite_whose_dataset_is_deleted_says_so_and_takes_the_next_one(gradebot):
    Path("other.csv").write_bytes(build_answers_csv(count=20))
    gradebot("evaluate", "other.csv", "--suite", "faq")
    gradebot("datasets", "delete", "faq", "--yes")
    assert has_message(gradebot("report", "faq", "--run", status=2), "suite.dataset_deleted")
    gradebot("evaluate", "other.csv", "--suite", "faq")
    assert run_suite(gradebot)["rows"] == 20


@pytest.mark.slow
def test_another_targets_good_run_is_no_recovery(gradebot):
    set_wrong_rows(range(1, 13))
    regressed_run = run_suite(gradebot)
    set_wrong_rows(())
    other = submit_suite_run(gradebot, (), "--target", "experiment", "-e", "exact_match")
    assert not other["comparison"]["recovered"]
    output = gradebot("report", "faq", "--fail-on-regression", status=1)
    assert (
        has_message(output, "headline.regressed_proved", name="faq"),
        has_message(output, "suite.later_other_target", run=other["run"]),
    ) == (True, True)
    assert has_message(gradebot("suite", "faq", "--accept", other["run"], status=2), "suite.accept_other_target")
    set_wrong_rows(range(1, 13))
    assert run_suite(gradebot)["comparison"]["down_since"] == regressed_run["run"]
