"""A suite with a target rechecks failures and reports the cases that are confirmed broken."""

from pathlib import Path

import pytest

from tests.support.endpoint import build_verdict_json
from tests.support.messages import get_text, has_message
from tests.support.suites import WRONG_ANSWER, define_target, set_wrong_rows, submit_suite_run

pytestmark = pytest.mark.slow


def run_suite(gradebot, *wrong_rows, wrong_answer=WRONG_ANSWER):
    set_wrong_rows(*wrong_rows, wrong_answer=wrong_answer)
    return gradebot("report", "faq", "--run", "--json")["comparison"]


def create_suite(gradebot, *checks, **options):
    define_target()
    submit_suite_run(gradebot, (), "--target", "app", "--label", "v1", *(checks or ["-eexact_match"]), **options)


@pytest.fixture
def full_baseline(gradebot):
    create_suite(gradebot)
    gradebot("report", "faq", "--build-baseline")


def test_a_broken_case_is_reported_until_it_passes(full_baseline, gradebot):
    comparison = run_suite(gradebot, [12])
    assert (comparison["status"], len(comparison["proved"]), comparison["extra_questions"]) == ("regressed", 1, 15)
    report = gradebot("report", "faq")
    assert has_message(
        report,
        "headline.regressed_proved",
        name="faq",
        proved=get_text(
            "proof.broke", rows="12", times="16", runs=get_text("proof.runs", number="7", count=7), count=1
        ),
    )
    assert ("p =" in report, has_message(report, "sure.unproved")) == (False, False)
    next_comparison = run_suite(gradebot, [12])
    assert (next_comparison["status"], next_comparison["proved"], next_comparison["extra_questions"]) == (
        "regressed",
        comparison["proved"],
        0,
    )
    assert run_suite(gradebot, [12], wrong_answer=None)["proved"] == comparison["proved"]
    assert len(run_suite(gradebot, [12, 13])["proved"]) == 2
    assert has_message(gradebot("report", "faq"), "headline.fell_further_proved")
    run_suite(gradebot, [12]), run_suite(gradebot, [12, 13])
    assert has_message(gradebot("report", "faq"), "headline.fell_further_proved")
    assert run_suite(gradebot, ()).items() >= {"recovered": True, "proved": []}.items()


def test_accepting_the_run_ends_the_alert(full_baseline, gradebot):
    run_suite(gradebot, [12])
    gradebot("suite", "faq", "--accept", 8)
    assert run_suite(gradebot, [12]).items() >= {"status": "unchanged", "proved": [], "down_since": None}.items()
    assert len(run_suite(gradebot, [12, 20])["proved"]) == 1


def test_a_flaky_case_is_listed_separately_without_an_alert(full_baseline, gradebot):
    set_wrong_rows([3], [3], ())
    summary = gradebot("report", "faq", "--run", "--json", "--fail-on-regression")
    assert (summary["alerts"], summary["comparison"]["proved"]) == ([], [])
    report = gradebot("report", "faq")
    assert (has_message(report, "change.rows.flaky", rows="3", count=1), has_message(report, "change.rows.broke")) == (
        True,
        False,
    )


def test_a_report_accounts_for_a_failure_that_is_not_among_the_proved_ones(full_baseline, gradebot):
    run_suite(gradebot, [3], [3], ())
    run_suite(gradebot, ())
    comparison = run_suite(gradebot, [3, 12], [12])
    assert (comparison["broke"], len(comparison["proved"])) == (2, 1)
    report = gradebot("report", "faq")
    assert has_message(report, "proof.broke", rows="12", count=1)
    assert has_message(report, "sure.unproved", rows="3", count=1)


def test_a_bad_run_that_fresh_runs_do_not_repeat_is_no_alert(gradebot):
    create_suite(gradebot)
    comparison = run_suite(gradebot, range(1, 11), ())
    assert comparison.items() >= {"status": "unchanged", "broke": 10, "confirmed_by": 3, "too_few": False}.items()
    assert has_message(gradebot("report", "faq"), "sure.not_held")
    assert has_message(gradebot("runs"), "summary.confirms", run=2)
    assert run_suite(gradebot, ())["baseline"] == [1]


def test_rechecks_stop_at_max_extra_questions(full_baseline, gradebot):
    define_target("max_extra_questions = 5")
    comparison = run_suite(gradebot, [12])
    assert (comparison["status"], comparison["proved"], comparison["extra_questions"]) == ("regressed", [], 5)
    report = gradebot("report", "faq")
    assert (has_message(report, "sure.was_cut_short"), has_message(report, "sure.would_name")) == (True, False)
    define_target()
    assert len(run_suite(gradebot, [12])["proved"]) == 1


def test_a_failure_left_unconfirmed_by_the_limit_fails_the_gate_despite_a_fixed_case(gradebot):
    define_target("max_extra_questions = 5")
    set_wrong_rows([30])
    submit_suite_run(gradebot, (), "--target", "app", "-eexact_match")
    assert run_suite(gradebot, [12]).items() >= {"alerts": ["inconclusive"], "unsettled": [12]}.items()
    assert has_message(gradebot("report", "faq", "--fail-on-regression", status=1), "headline.unsettled")
    assert run_suite(gradebot, [30])["baseline"] == [1]


def test_failures_that_pass_a_recheck_do_not_alert_when_a_rerun_exceeds_the_limit(full_baseline, gradebot):
    define_target("max_extra_questions = 29")
    assert run_suite(gradebot, [1], ())["status"] == "unchanged"
    define_target("max_extra_questions = 30")
    assert run_suite(gradebot, [2, 3], ())["status"] == "unchanged"


def test_a_fresh_run_that_passes_is_no_confirmation_even_if_it_is_the_only_one(gradebot):
    create_suite(gradebot, count=60)
    define_target("max_extra_questions = 60")
    assert run_suite(gradebot, range(1, 21), ())["status"] == "unchanged"


def test_a_proof_does_not_hide_a_broad_drop(full_baseline, gradebot):
    odd, even = ([*range(first, 21, 2), 30] for first in (1, 2))
    assert len(run_suite(gradebot, *[odd, even] * 12)["proved"]) == 1
    assert has_message(gradebot("report", "faq"), "headline.regressed", name="faq", after="63.3%")


def test_a_restart_asks_nothing_twice(full_baseline, gradebot):
    comparison = run_suite(gradebot, [12])
    set_wrong_rows((), [1])
    remaining_replies = Path("nights.json").read_text()
    assert gradebot("resume", 8, "--json")["comparison"]["proved"] == comparison["proved"]
    assert Path("nights.json").read_text() == remaining_replies


def test_one_question_serves_every_check(gradebot):
    create_suite(gradebot, "-eexact_match", "-econtains:item")
    gradebot("report", "faq", "--build-baseline")
    set_wrong_rows([12])
    comparisons = gradebot("report", "faq", "--run", "--json")["comparisons"].values()
    assert [(len(comparison["proved"]), comparison["extra_questions"]) for comparison in comparisons] == [(1, 15)] * 2


def test_a_judge_that_now_fails_the_last_good_answer_too_proves_nothing(endpoint, gradebot):
    endpoint.script = lambda call: build_verdict_json("Y")
    create_suite(gradebot, "-erubric:Is polite.")
    gradebot("report", "faq", "--build-baseline")
    endpoint.script = lambda call: build_verdict_json("N" if call.material["question"] == "Question 12?" else "Y")
    assert run_suite(gradebot, [12]).items() >= {"status": "unchanged", "proved": []}.items()
    for number in range(1, 8):
        gradebot("show", number, "-o", f"{number}.jsonl")
    files = [f"--baseline={number}.jsonl" for number in range(1, 8)]
    against_files = gradebot("evaluate", "faq.csv", "--target", "app", "-erubric:Is polite.", *files, "--json")
    assert against_files["comparison"].items() >= {"status": "unchanged", "broke": 1}.items()
    assert has_message(gradebot("report", "faq"), "sure.doubted")
    endpoint.script = lambda call: build_verdict_json("N" if call.material["answer"] == WRONG_ANSWER else "Y")
    assert len(run_suite(gradebot, [13])["proved"]) == 1


def test_a_small_suite_is_rechecked_until_the_drop_is_significant(gradebot):
    create_suite(gradebot, count=4)
    assert run_suite(gradebot, range(1, 5))["status"] == "regressed"


def test_without_a_target_a_large_drop_in_a_small_suite_is_inconclusive(gradebot):
    submit_suite_run(gradebot, [4], count=4)
    summary = submit_suite_run(gradebot, range(1, 4), "--fail-on-regression", count=4, status=1)
    assert (summary["comparison"]["too_few"], summary["alerts"]) == (True, ["inconclusive"])
    assert has_message(gradebot("report", "faq"), "headline.too_few")
    assert submit_suite_run(gradebot, range(1, 5), count=4)["comparison"]["baseline"] == [1]


def test_a_baseline_is_built_once_and_not_while_the_suite_is_down(full_baseline, gradebot):
    assert has_message(gradebot("report", "faq", "--build-baseline", status=2), "suite.baseline_full", runs=7)
    run_suite(gradebot, [12])
    assert has_message(gradebot("report", "faq", "--build-baseline", status=2), "suite.build_while_down")
