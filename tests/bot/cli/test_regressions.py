import json
import os
from pathlib import Path

import pytest

from tests.support.data import as_csv, get_shared_data_path, read_jsonl
from tests.support.endpoint import build_error_response
from tests.support.messages import get_text, has_message
from tests.support.suites import build_answers_csv, define_target, set_wrong_rows, submit_suite_run

FIRST_TEN_ROWS = range(1, 11)


@pytest.mark.slow
def test_two_real_systems_on_real_questions(gradebot):
    rows = read_jsonl(get_shared_data_path("labelled/evouna_nq.jsonl"))
    questions = [{row["question"] for row in rows if row["system"] == system} for system in ("newbing", "gpt35")]
    rows = [row for row in rows if all(row["question"] in system_questions for system_questions in questions)]

    def get_comparison_status(system, suite):
        lines = (
            {key: row[key] for key in ("question", "reference", "prediction")}
            for row in rows
            if row["system"] == system
        )
        Path("nq.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return (gradebot("evaluate", "nq.jsonl", "--suite", suite, "--json")["comparison"] or {}).get("status")

    assert [get_comparison_status(system, "a") for system in ("newbing", "newbing", "gpt35")] == [
        None,
        "unchanged",
        "regressed",
    ]
    assert [get_comparison_status(system, "b") for system in ("gpt35", "newbing")] == [None, "improved"]


def test_down_still_down_and_recovered(gradebot):
    submit_suite_run(gradebot, (), "--label", "v1")
    down = submit_suite_run(gradebot, FIRST_TEN_ROWS, "--label", "v2")
    assert down["comparison"].items() >= {"status": "regressed", "broke": 10, "fixed": 0, "p_value": 0.5**10}.items()
    report = gradebot("report", "faq")
    assert has_message(report, "headline.regressed", name="faq", after="66.7%", before="100%")
    assert "v1 → v2" in report
    assert submit_suite_run(gradebot, FIRST_TEN_ROWS)["comparison"]["baseline"] == [1]
    assert has_message(gradebot("report", "faq"), "headline.still_down", since=get_text("time.today"))
    submit_suite_run(gradebot, range(1, 21))
    assert has_message(gradebot("report", "faq"), "headline.fell_further")
    submit_suite_run(gradebot)
    assert has_message(gradebot("report", "faq"), "headline.recovered", name="faq")
    assert submit_suite_run(gradebot)["comparison"]["baseline"] == [1, 5]
    assert has_message(gradebot("report", "faq"), "headline.unchanged")


def test_a_run_without_a_significant_drop_is_not_a_recovery(gradebot):
    submit_suite_run(gradebot, [30]), submit_suite_run(gradebot, range(1, 10))
    assert submit_suite_run(gradebot, range(1, 6))["comparison"]["status"] == "unchanged"
    assert has_message(gradebot("report", "faq", "--fail-on-regression", status=1), "headline.not_recovered")
    assert submit_suite_run(gradebot, range(1, 7))["comparison"].items() >= {"baseline": [1], "down_since": 2}.items()


@pytest.mark.slow
def test_recovery_requires_the_broken_cases_to_pass(gradebot):
    def make_edited_answers(wrong):
        return build_answers_csv(wrong).replace(b"?,item 1,", b"?,item 1.,").replace(b"?,item 2,", b"?,item 2.,")

    for wrong in ((), (), (), (), (), [1, 2, 3]):
        submit_suite_run(gradebot, wrong)
    assert submit_suite_run(gradebot, [1, 2, 3])["comparison"]["down_since"] == 6
    gradebot("delete", 6, "--yes")
    submit_suite_run(gradebot, data=make_edited_answers([1, 2]))
    assert has_message(gradebot("report", "faq"), "headline.not_recovered", failing=2, watched=3)
    assert submit_suite_run(gradebot, data=make_edited_answers(()))["comparison"]["recovered"]


def test_a_gradual_decline_is_reported_once_it_is_significant(gradebot):
    further_drops = []
    # Rows 29 and 30 fail alternately, so that every comparison has noise.
    for index, wrong_count in enumerate((0, 10, 14, 18, 22)):
        submit_suite_run(gradebot, [*range(1, wrong_count + 1), 29 + (index in (1, 3))])
        further_drops.append(has_message(gradebot("report", "faq"), "headline.fell_further"))
    assert further_drops == [False, False, False, True, False]


def test_a_truncated_file_alerts_until_it_is_accepted(gradebot):
    submit_suite_run(gradebot)
    for _ in range(2):
        assert submit_suite_run(gradebot, (), "--fail-on-regression", count=2, status=1)["alerts"] == ["other_cases"]
    gradebot("suite", "faq", "--accept", 3)
    assert submit_suite_run(gradebot, count=2)["alerts"] == []


@pytest.mark.slow
def test_changing_the_evaluator_neither_ends_nor_permanently_hides_a_drop(gradebot):
    submit_suite_run(gradebot), submit_suite_run(gradebot, FIRST_TEN_ROWS)
    for _ in range(2):
        comparison = submit_suite_run(gradebot, FIRST_TEN_ROWS, "-e", "exact_match")["comparison"]
        assert (comparison["why"], comparison["down_since"]) == ("no_evaluator", 2)
    submit_suite_run(gradebot), submit_suite_run(gradebot)
    for _ in range(3):
        submit_suite_run(gradebot, FIRST_TEN_ROWS, "-e", "exact_match")
    assert has_message(gradebot("report", "faq"), "change.regrade")
    regraded = gradebot("report", "faq", "--regrade-baseline", "--json")["comparison"]
    assert (regraded["status"], regraded["broke"], regraded["baseline"]) == ("regressed", 10, [1, 5, 6])


@pytest.mark.slow
def test_a_gate_on_the_latest_report_fails_for_a_stopped_run(gradebot):
    define_target()
    submit_suite_run(gradebot, (), "--target", "app")
    set_wrong_rows(range(1, 31), wrong_answer=None)
    gradebot("report", "faq", "--run", status=3)
    assert has_message(
        gradebot("report", "faq", "--fail-on-regression", status=3), "attempt.stopped", run=2, name="faq"
    )


@pytest.mark.slow
def test_the_baseline_is_seven_runs_without_trials_and_starts_again_when_accepted(gradebot):
    for _ in range(8):
        submit_suite_run(gradebot)
    submit_suite_run(gradebot, [30], "--trial", count=31)
    assert [(dataset["version"], dataset["cases"]) for dataset in gradebot("datasets", "--json")] == [(1, 30)]
    assert submit_suite_run(gradebot, FIRST_TEN_ROWS)["comparison"]["baseline"] == list(range(2, 9))
    assert has_message(gradebot("suite", "faq", "--accept", 9, status=2), "suite.not_regular")
    gradebot("suite", "faq", "--accept", 10)
    after = submit_suite_run(gradebot, FIRST_TEN_ROWS)["comparison"]
    assert after.items() >= {"status": "unchanged", "baseline": [10], "down_since": None, "recovered": False}.items()


def test_an_unchanged_report_shows_the_detectable_drop_and_broken_rows(gradebot):
    for wrong in ([29, 30], [7, 30], [30], [7, 8]):
        submit_suite_run(gradebot, wrong)
    report = gradebot("report", "faq", "--by", "Topic")
    assert f"{get_text('change.counts', broke=2, fixed=1)} · {get_text('sure.noise')}" in report
    assert has_message(report, "change.visible")
    assert has_message(report, "change.rows.broke", rows="8", count=1)
    assert has_message(report, "change.rows.flaky", rows="7", count=1)
    assert has_message(
        report, "change.by", column="topic", parts=f"returns 8/10 ({get_text('change.broke', count=2)}) · other 20/20"
    )
    assert has_message(gradebot("report", "faq", "--by", "team", status=2), "suite.no_column", known="topic")


def test_added_removed_edited_and_ungraded_cases_are_counted_and_not_compared(gradebot):
    rows = [[f"Q{n}?", f"item {n}", f"item {n}"] for n in range(8)]
    submit_suite_run(gradebot, data=as_csv(rows))
    rows[0][1], rows[1][1] = "another", "yet another"
    changed = [*rows[:5], ["New?", "new", "no"], ["Q5?", "item 5"]]
    comparison = submit_suite_run(gradebot, data=as_csv(changed[::-1]))["comparison"]
    expected = {"compared": 3, "added": 1, "removed": 2, "edited": 2, "ungraded": 1, "broke": 0}
    assert comparison.items() >= expected.items()
    assert has_message(
        gradebot("report", "faq"),
        "change.left_out",
        counts=", ".join(
            get_text(f"change.{reason}", count=expected[reason])
            for reason in ("added", "removed", "edited", "ungraded")
        ),
    )


def test_questions_on_one_passage_count_as_one_unless_all_are_on_one(gradebot):
    def make_csv(wrong, passages):
        rows = [
            (f"Q{n}?", f"item {n}", "no" if n in wrong else f"item {n}", f"page {n * passages // 60}")
            for n in range(60)
        ]
        return as_csv(rows, ("question", "reference", "prediction", "context"))

    submit_suite_run(gradebot, data=make_csv([59], 6))
    assert submit_suite_run(gradebot, data=make_csv(range(10), 6))["comparison"]["status"] == "unchanged"
    assert has_message(gradebot("report", "faq"), "change.passages", count=1)
    assert gradebot("compare", 1, 2, "--json")["status"] == "unchanged"
    submit_suite_run(gradebot, data=make_csv([59], 1))
    gradebot("suite", "faq", "--accept", 3)
    assert submit_suite_run(gradebot, data=make_csv(range(10), 1))["comparison"]["status"] == "regressed"


@pytest.mark.slow
def test_a_new_judge_is_no_regression_and_the_baseline_can_be_regraded(endpoint, gradebot):
    submit_suite_run(gradebot), submit_suite_run(gradebot)
    os.environ["GRADEBOT_JUDGE_MODEL"] = "another"
    changed = submit_suite_run(gradebot, FIRST_TEN_ROWS, "--fail-on-regression", status=1)
    assert (changed["comparison"]["status"], changed["comparison"]["why"], changed["alerts"]) == (
        "not_comparable",
        "other_judge",
        [],
    )
    assert "--regrade-baseline" in gradebot("report", "faq")
    regraded = gradebot("report", "faq", "--regrade-baseline", "--json")["comparison"]
    assert regraded.items() >= {"status": "regressed", "broke": 10, "baseline": [1, 2]}.items()
    call_count = len(endpoint.calls)
    assert gradebot("report", "faq", "--regrade-baseline", "--json")["comparison"] == regraded
    assert submit_suite_run(gradebot)["comparison"].items() >= {"recovered": True, "baseline": [1, 2]}.items()
    assert len(endpoint.calls) == call_count


@pytest.mark.slow
def test_a_target_that_fails_on_many_rows_is_an_alert_until_they_are_answered(gradebot):
    define_target()
    submit_suite_run(gradebot, (), "--target", "app")
    set_wrong_rows(range(1, 21, 2), wrong_answer=None)
    summary = submit_suite_run(gradebot, (), "--target", "app", "--fail-on-regression", status=1)
    assert (summary["alerts"], summary["comparison"]["status"]) == (["regressed"], "regressed")
    assert has_message(gradebot("report", "faq"), "summary.doubt_no_answer", count=10)
    set_wrong_rows(())
    assert gradebot("resume", 2, "--json")["comparison"]["status"] == "unchanged"


def test_a_judge_that_fails_on_many_rows_is_an_alert(endpoint, gradebot):
    submit_suite_run(gradebot)
    endpoint.script = lambda call: build_error_response(400, "Too long.", code="context_length_exceeded")
    assert submit_suite_run(gradebot, [2, 12, 22, 28])["alerts"] == ["incomplete"]


def test_must_pass_cases_and_the_floor_alert_regardless_of_significance(gradebot):
    submit_suite_run(gradebot)
    rules = gradebot("suite", "faq", "--floor", "95%", "--must-pass", "3, 4", "--json")
    assert (rules["floor"], len(rules["must_pass"])) == (0.95, 2)
    summary = submit_suite_run(gradebot, [3], "--fail-on-regression", status=1)
    assert (summary["alerts"], summary["comparison"]["status"]) == (["regressed", "must_pass"], "regressed")
    assert submit_suite_run(gradebot, [5, 6])["alerts"] == ["regressed", "floor"]
    assert (
        "must_pass"
        in submit_suite_run(gradebot, data=build_answers_csv().replace(b"Question 3?", b"Reworded?"))["alerts"]
    )
    gradebot("suite", "faq", "--floor", "0", "--must-pass", "")
    assert submit_suite_run(gradebot, [3, 5, 6])["alerts"] == ["regressed"]
    marked = as_csv(
        [("A?", "a", "b", "TRUE"), ("B?", "a", "b", "no")], ("question", "reference", "prediction", "Must Pass")
    )
    assert submit_suite_run(gradebot, data=marked, status=1)["comparison"]["rows"]["must_pass"] == [1]


@pytest.mark.slow
def test_a_pinned_run_shows_slow_drift(gradebot):
    submit_suite_run(gradebot, [30])
    gradebot("suite", "faq", "--pin", 1)
    comparisons = [
        submit_suite_run(gradebot, range(1, wrong_count + 1))["comparison"] for wrong_count in range(2, 10, 2)
    ]
    assert [comparison["pinned"]["status"] for comparison in comparisons] == ["unchanged"] * 3 + ["regressed"]
    assert has_message(gradebot("report", "faq"), "change.pinned.regressed", run=1, after="73.3%", before="96.7%")


def test_a_distance_gets_a_paired_interval(gradebot):
    both = ("-e", "exact_match", "-e", "string_distance")
    submit_suite_run(gradebot, (), *both)
    means = submit_suite_run(gradebot, FIRST_TEN_ROWS, *both)["comparison"]["means"]
    assert list(means) == ["string_distance"]
    assert 0 < means["string_distance"]["low"] < means["string_distance"]["value"] < means["string_distance"]["high"]


@pytest.mark.parametrize("kind", ["jsonl", "csv", "xlsx"])
def test_a_runner_with_no_history_compares_with_an_export(gradebot, kind):
    submit_suite_run(gradebot, [30], "--output", f"baseline.{kind}")
    os.environ["GRADEBOT_DB"] = "runner.db"
    gate = ("evaluate", "faq.csv", "--baseline", f"baseline.{kind}", "--fail-on-regression", "--json")
    assert gradebot(*gate)["comparison"].items() >= {"status": "unchanged", "compared": 30}.items()
    Path("faq.csv").write_bytes(build_answers_csv(FIRST_TEN_ROWS))
    assert gradebot(*gate, status=1)["comparison"].items() >= {"status": "regressed", "broke": 10, "fixed": 1}.items()
    assert has_message(gradebot("evaluate", "faq.csv", "--baseline", "faq.csv", status=2), "export.not_an_export")


def test_an_export_under_another_check_is_not_said_to_be_regradable(gradebot):
    submit_suite_run(gradebot, (), "--output", "baseline.jsonl")
    output = gradebot("evaluate", "faq.csv", "--baseline", "baseline.jsonl", "-e", "string_distance")
    assert (has_message(output, "change.regrade_export"), has_message(output, "change.regrade")) == (True, False)


def test_an_export_with_sorted_keys_is_a_baseline_and_one_with_no_number_for_a_score_is_not(gradebot):
    submit_suite_run(gradebot, (), "--output", "baseline.jsonl")
    lines = read_jsonl(Path("baseline.jsonl"))
    gate = ("evaluate", "faq.csv", "--baseline", "baseline.jsonl")
    Path("baseline.jsonl").write_text("\n".join(json.dumps(line, sort_keys=True) for line in lines))
    assert gradebot(*gate, "--json")["comparison"]["compared"] == 30
    Path("baseline.jsonl").write_text("\n".join(json.dumps(line | {"score": "NaN"}) for line in lines))
    assert has_message(gradebot(*gate, status=2), "export.export_line", line=1)


@pytest.mark.slow
def test_gates_fail_when_they_should_or_cannot_decide(gradebot):
    Path("faq.csv").write_bytes(build_answers_csv(range(1, 7)))
    assert has_message(gradebot("evaluate", "faq.csv", "--fail-on-regression", status=2), "cli.gate_needs_baseline")
    assert has_message(
        gradebot("evaluate", "faq.csv", "--fail-on-regression", "--suite", "faq", status=1), "change.first"
    )
    for floor, status in {"0.8": 0, "80": 0, "80.1%": 1, "1": 1, "nan": 2, "101": 2}.items():
        gradebot("evaluate", "faq.csv", "--fail-under", floor, status=status)
    Path("faq.csv").write_bytes(as_csv([("A?", "a", "a"), ("B?", "", "b")]))
    assert has_message(
        gradebot("evaluate", "faq.csv", "--fail-under", "0.6", status=1),
        "summary.short_rate",
        rate=get_text("summary.range", low="50.0%", high="100%"),
    )
    Path("faq.csv").write_bytes(build_answers_csv().replace(b"?,item", b"?,the item"))
    assert has_message(
        gradebot("evaluate", "faq.csv", "--suite", "faq", "--fail-on-regression", status=1), "headline.not_comparable"
    )


def test_the_markdown_summary_escapes_user_text(gradebot):
    submit_suite_run(gradebot)
    submit_suite_run(
        gradebot,
        FIRST_TEN_ROWS,
        "--output",
        "summary.md",
        "--label",
        "<b>@all",
        wrong_answer="``x`\n# [a](http://x) <img>",
    )
    summary = Path("summary.md").read_text("utf-8")
    rate = get_text("summary.range", low="66.7%", high="100%")
    assert summary.startswith(f"## {get_text('headline.regressed', name='faq', after=rate, before='100%')}")
    assert f"- **{get_text('field.prediction')}** ``` ``x` # [a](http://x) <img> ```" in summary
    assert "\\<b\\>@\u2060all" in summary
