import gzip
import json
import os
import sqlite3
import time
from contextlib import closing
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import pytest

from evaluators.core.grades import Grade
from evaluators.scoring.checks import parse_checks
from tests.support.endpoint import build_verdict_json
from tests.support.messages import Prefix, format_pass_rate, get_text, has_message
from tests.support.traffic import UNHELPFUL_ANSWER, build_chat, define_monitor


@pytest.fixture
def evaluate_log(gradebot):
    """Return a function that writes a day's log with new questions and evaluates it under the monitor."""
    days = count()

    def evaluate(failures, *flags, size=200, status=0):
        day = next(days)
        rows = [
            {"question": f"Where is parcel {day}-{index}?", "answer": "On its way.", "release": "v1"}
            for index in range(size)
        ]
        rows[:failures] = [
            {"question": f"Refund {index} to kim@example.com?", "answer": UNHELPFUL_ANSWER, "release": "v2"}
            for index in range(failures)
        ]
        Path("log.jsonl").write_text("\n".join(json.dumps({"prediction": row.pop("answer"), **row}) for row in rows))
        return gradebot("evaluate", "log.jsonl", "--monitor", "prod", *flags, status=status)

    return evaluate


@pytest.mark.slow
def test_a_drop_alerts_stays_out_of_the_baseline_and_ends(evaluate_log, gradebot):
    define_monitor('by = "release"')
    assert has_message(evaluate_log(20, "--fail-on-regression", status=1), "gate.first")
    for failures in (18, 22, 20, 19):
        assert evaluate_log(failures, "--fail-on-regression", "--json")["alerts"] == []
    output = evaluate_log(70, "--fail-on-regression", status=1)
    assert has_message(output, "headline.regressed", name="prod", after="65.0%", before="90.1%")
    assert f"• {get_text('monitor.group.topic', words='refund', count=70, asked=70)}" in output
    assert has_message(output, "change.by", column="release", parts="v2 0/70 · v1 130/130")
    assert has_message(evaluate_log(68), "headline.still_down")
    assert has_message(evaluate_log(150), "headline.fell_further")
    assert has_message(evaluate_log(20), "headline.recovered", after="90.0%", before="90.1%")
    assert evaluate_log(20, "--json")["comparison"]["baseline"] == [1, 2, 3, 4, 5, 9]
    assert gradebot("datasets", "--json") == []
    assert all(b"kim@" not in path.read_bytes() for path in Path().glob("gradebot.db*") if path.is_file())


@pytest.mark.slow
def test_accepting_a_run_starts_the_baseline_again_and_deleting_one_takes_it_out(evaluate_log, gradebot):
    define_monitor()
    for failures in (10, 10, 10, 100):
        evaluate_log(failures)
    gradebot("suite", "prod", "--accept", 4)
    comparison = evaluate_log(100, "--json")["comparison"]
    assert (comparison["status"], comparison["baseline"], comparison["down_since"]) == ("unchanged", [4], None)
    gradebot("delete", 5, "--yes")
    assert evaluate_log(100, "--json")["comparison"]["baseline"] == [4]


def test_the_same_file_counts_once_and_report_shows_it(evaluate_log, gradebot):
    define_monitor()
    evaluate_log(10)
    rerun = gradebot("evaluate", "log.jsonl", "--monitor", "prod", "--json")
    assert (rerun["trial"], has_message(rerun["warnings"][0], "monitor.same_file", run=1)) == (True, True)
    assert gradebot("report", "prod", "--run", "--json")["run"] == 1
    define_monitor("max_silence_hours = 0")
    assert has_message(gradebot("report", "prod", "--run", "--fail-on-regression", status=1), "monitor.stopped")


def test_the_sample_size_is_limited_by_the_budget(endpoint, evaluate_log):
    endpoint.script = lambda call: build_verdict_json(
        call.body["response_format"]["json_schema"]["schema"]["properties"]["verdict"]["enum"][0]
    )
    os.environ["GRADEBOT_JUDGE_MODEL"] = "priced"
    define_monitor(checks='["rubric:Is polite."]', top="daily_budget = 0.1\n[prices.priced]\ninput = 10\noutput = 10")
    run = evaluate_log(0, "--json")
    assert run["status"] == "finished"
    assert 0 < run["rows"] == len(endpoint.calls) < 200
    assert has_message(run["warnings"][0], "monitor.budget")


def test_unsupported_monitor_options_are_rejected(evaluate_log, gradebot):
    define_monitor()
    assert has_message(evaluate_log(0, "-e", "qa", status=2), "cli.not_with_monitor", flag="--evaluator")
    evaluate_log(0)
    assert has_message(gradebot("evaluate", "log.jsonl", "--monitor", "prd", status=2), "monitor.unknown")
    assert has_message(
        gradebot("evaluate", "log.jsonl", "--suite", "prod", "-e", "helpful", status=2), "monitor.not_a_suite"
    )
    for flags, code in (
        (["-e", "helpful"], "monitor.defined_in_settings"),
        (["--must-pass", "1"], "monitor.no_fixed_cases"),
    ):
        assert has_message(gradebot("suite", "prod", *flags, status=2), code)
    define_monitor('by = "relase"')
    assert has_message(evaluate_log(0), "monitor.no_attribute", by="relase")
    define_monitor(checks='["qa"]')
    assert has_message(evaluate_log(0, status=2), "monitor.needs_reference")
    define_monitor(traffic="mask = ['(']")
    assert "traffic.mask" in evaluate_log(0, status=2)


def test_a_runs_failures_are_added_to_a_dataset_once(evaluate_log, gradebot):
    define_monitor()
    evaluate_log(3, size=3)
    question = gradebot("show", 1, "--row", 1, "--json")["question"]
    Path("faq.csv").write_text(f"question,reference\n{question},Yes\n")
    gradebot("datasets", "add", "faq.csv")
    assert has_message(gradebot("datasets", "add-failures", 1, "faq"), "monitor.case.no_references")
    rerun = gradebot("datasets", "add-failures", 1, "faq", "--json")
    assert (rerun["version"], rerun["cases"], rerun["added"]) == (2, 3, 0)
    gradebot("datasets", "export", "faq", "out.jsonl")
    first, *added = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert first["reference"] == "Yes"
    assert [(case["metadata.failed_check"], case.get("metadata.release")) for case in added] == [("helpful", None)] * 2


def write_log(rows):
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.slow
def test_a_period_is_incomplete_if_a_check_applies_to_far_fewer_answers(gradebot):
    define_monitor('judge = "builtin"', checks='["faithfulness"]')
    days = count()

    def evaluate_period(retrieved_count):
        day, retrieval = next(days), {"retrieved": ["Within 30 days."]}
        rows = [{"question": f"When is {day}-{index} due?", "prediction": "Within 30 days."} for index in range(100)]
        write_log([row | retrieval for row in rows[:retrieved_count]] + rows[retrieved_count:])
        return gradebot("evaluate", "log.jsonl", "--monitor", "prod", "--json")

    assert [evaluate_period(retrieved_count)["alerts"] for retrieved_count in (100, 100, 70)] == [[], [], []]
    collapsed = evaluate_period(1)
    assert collapsed["alerts"] == ["incomplete"]
    assert has_message(collapsed["warnings"][-1], "monitor.seldom_applies", count=1, rows=100, usual=0.9)
    assert evaluate_period(1)["comparison"]["baseline"] == [1, 2, 3]
    gradebot("suite", "prod", "--accept", 5)
    assert evaluate_period(1)["alerts"] == []


def test_a_logs_credentials_are_not_stored(gradebot):
    define_monitor('by = "prompt_tokens"')
    credentials = {"Authorization": "Bearer hunter2", "access_token": "hunter2", "call": '{"x-api-key": "hunter2"}'}
    write_log([{"question": "Where?", "prediction": "Here.", "prompt_tokens": 7, **credentials}])
    assert has_message(
        gradebot("evaluate", "log.jsonl", "--monitor", "prod"), "change.by", column="prompt_tokens", parts="7 1/1"
    )
    assert all(b"hunter2" not in path.read_bytes() for path in Path().glob("gradebot.db*") if path.is_file())


@pytest.mark.parametrize("flags", [["--monitor", "prod"], ["-e", "rubric:Helps."]])
@pytest.mark.parametrize(("turn", "question", "history"), [(2, "Refund?", ["Hi", "Hello."]), (0, "Hi", [])])
def test_a_chat_logs_case_is_the_turn_that_failed(endpoint, gradebot, flags, turn, question, history):
    endpoint.script = lambda call: json.dumps({"reasoning": "It does not help.", "verdict": "N", "turn": turn})
    define_monitor(checks='["rubric:Helps."]')
    write_log([{"messages": build_chat("Hi", "Hello.", "Refund?", UNHELPFUL_ANSWER, "ok bye", "Bye.")}])
    gradebot("evaluate", "log.jsonl", *flags)
    gradebot("datasets", "add-failures", 1, "hard")
    gradebot("datasets", "export", "hard", "out.jsonl")
    case = json.loads(Path("out.jsonl").read_text())
    assert (case["question"], case.get("messages", [])[:-1]) == (question, build_chat(*history))


@pytest.mark.parametrize("change", ["check", "order", "columns"])
def test_the_same_answers_cannot_end_an_incident(evaluate_log, gradebot, change):
    define_monitor()
    evaluate_log(0)
    passing_lines = Path("log.jsonl").read_text().splitlines()
    evaluate_log(100)
    if change == "check":
        define_monitor(checks='["helpful", "contains:way"]')
    Path("again.jsonl").write_text("\n".join(reversed(passing_lines) if change == "order" else passing_lines))
    flags = ["--column", "context=release"] if change == "columns" else []
    rerun = gradebot("evaluate", "again.jsonl", "--monitor", "prod", "--json", *flags)
    assert (rerun["trial"], has_message(rerun["warnings"][0], "monitor.same_file", run=1)) == (True, True)
    assert evaluate_log(100, "--json")["comparison"]["down_since"] == 2


def test_duplicate_answers_are_detected_with_another_question_column(gradebot):
    define_monitor()
    write_log({"question": f"Q{index}?", "rewritten": f"R{index}?", "prediction": f"A{index}."} for index in range(30))
    assert not gradebot("evaluate", "log.jsonl", "--monitor", "prod", "--json")["trial"]
    assert gradebot("evaluate", "log.jsonl", "--monitor", "prod", "--json", "--column", "question=rewritten")["trial"]


@pytest.mark.parametrize("header", ["question,answer", "question,answer,release", "input,output"])
def test_a_logs_answer_column_is_the_prediction(gradebot, header):
    define_monitor()
    Path("log.csv").write_text(f"{header}\nWhere?,Here.\nRefund?,Just call us.\n")
    assert has_message(gradebot("evaluate", "log.csv", "--monitor", "prod"), "summary.short_rate", rate="50.0%")


def test_editing_a_check_reports_a_baseline_reset(evaluate_log):
    define_monitor()
    assert has_message(evaluate_log(0), "monitor.first")
    settings = Path("gradebot.toml")
    settings.write_text(settings.read_text().replace("call us", "phone us"))
    assert has_message(evaluate_log(0), "monitor.new_check")


def test_a_monitor_that_has_left_the_settings_is_listed_as_removed(evaluate_log, gradebot):
    define_monitor()
    evaluate_log(0)
    assert has_message(gradebot("suite"), "monitor.definition")
    Path("gradebot.toml").write_text("")
    output = gradebot("suite")
    assert (has_message(output, "monitor.removed"), has_message(output, "monitor.definition")) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("step", [2, 6, 16])
def test_a_gradual_decline_alerts_and_stays_down_until_it_recovers(evaluate_log, step):
    define_monitor()
    runs = [evaluate_log(failures, "--json") for failures in [20] * 3 + [*range(20, 100, step)] + [100] * 16]
    first_index = next(index for index, run in enumerate(runs) if run["alerts"])
    assert all(run["alerts"] in (["regressed"], ["not_recovered"]) for run in runs[first_index:])
    assert {run["comparison"]["down_since"] for run in runs[first_index:]} == {first_index + 1}
    assert evaluate_log(60, "--fail-on-regression", "--json", status=1)["alerts"]
    assert has_message(evaluate_log(20, "--fail-on-regression"), "headline.recovered", name="prod", after="90.0%")
    assert [evaluate_log(20, "--json")["alerts"] for _ in range(3)] == [[]] * 3


@pytest.mark.slow
def test_accepting_a_gradual_decline_ends_it(evaluate_log, gradebot):
    define_monitor()
    for failures in [20] * 14 + [*range(20, 100, 2)]:
        if "🔴" in (output := evaluate_log(failures)):
            break
    assert has_message(output, "monitor.declined", name="prod")
    assert has_message(output, "monitor.declined", before="90.0%")
    gradebot("suite", "prod", "--accept", gradebot("report", "prod", "--json")["run"])
    assert [evaluate_log(failures, "--json")["alerts"] for _ in range(8)] == [[]] * 8


def test_a_partial_recovery_has_the_alert_that_its_headline_names(evaluate_log, gradebot):
    define_monitor()
    for failures in (10, 10, 10, 22):
        evaluate_log(failures * 5, size=500)
    assert has_message(evaluate_log(85, "--fail-on-regression", size=500, status=1), "monitor.not_recovered")
    assert gradebot("report", "prod", "--json")["alerts"] == ["not_recovered"]


@pytest.fixture
def advance_clock(monkeypatch):
    """Return a function that advances the monitors' clock, which starts on a Monday at 18:00 UTC."""
    now = [(time.time() // 604_800 + 1) * 604_800 + 4 * 86_400 + 18 * 3600]
    monkeypatch.setattr("bot.operations.monitors.definitions.get_unix_time", lambda: now[0])

    def advance(hours):
        now[0] += 3600 * hours

    return advance


@pytest.mark.slow
def test_a_collapse_in_volume_alerts_allowing_for_weekends_and_short_periods(evaluate_log, gradebot, advance_clock):
    define_monitor()
    for size in [200, 200, 200, 200, 200, 10, 10] * 2 + [200]:
        assert evaluate_log(0, "--json", size=size)["alerts"] == []
        advance_clock(24)
    assert evaluate_log(0, "--trial", "--json", size=10)["alerts"] == []
    output = evaluate_log(0, "--fail-on-regression", "-o", "out.xml", size=10, status=1)
    assert has_message(ElementTree.parse("out.xml").findtext(".//failure[@type='gate']"), "gate.low_volume")
    assert has_message(output, "monitor.low_volume", name="prod", count=10, expected=200)
    assert has_message(output, "gate.low_volume")
    for size, alerts in [(60, ["low_volume"]), (190, [])]:
        advance_clock(24)
        assert evaluate_log(0, "--json", size=size)["alerts"] == alerts
    advance_clock(2)
    assert evaluate_log(0, "--json", size=15)["alerts"] == []


@pytest.mark.slow
def test_a_low_volume_alerts_until_it_is_accepted(evaluate_log, gradebot, advance_clock):
    define_monitor(checks='["helpful", "contains:way"]')
    for size in [200] * 3 + [5] * 30:
        run = evaluate_log(0, "--json", size=size)
        assert run["alerts"] == (["low_volume"] if size == 5 else [])
        advance_clock(24)
    gradebot("suite", "prod", "--accept", run["run"])
    assert evaluate_log(0, "--fail-on-regression", "--json", size=5)["alerts"] == []


def test_a_collapse_does_not_become_the_usual_volume_after_a_recovery(evaluate_log, gradebot):
    define_monitor()
    sizes = [200, 200, 200, 5, 200, 5]
    assert [evaluate_log(0, "--json", size=size)["alerts"] for size in sizes][3:] == [
        ["low_volume"],
        [],
        ["low_volume"],
    ]


def test_a_strict_check_alerts_on_one_failure_only_if_its_baseline_has_none(evaluate_log, gradebot):
    define_monitor()
    evaluate_log(0)
    assert has_message(evaluate_log(1, "--fail-on-regression", status=1), "monitor.strict_failures", count=1)
    assert has_message(evaluate_log(0, "--fail-on-regression"), "headline.recovered")
    assert len(evaluate_log(1, "--json")["comparison"]["rows"]["strict"]) == 1
    gradebot("suite", "prod", "--accept", 4)
    assert evaluate_log(2, "--json")["alerts"] == []


def test_a_check_that_is_not_strict_tolerates_one_failure(evaluate_log):
    define_monitor(checks='["contains:way"]')
    assert [evaluate_log(failures, "--json")["alerts"] for failures in (0, 1)] == [[], []]


def test_a_strict_check_that_is_added_to_a_monitor_is_down_until_it_has_no_failure(evaluate_log):
    define_monitor(checks='["contains:."]')
    evaluate_log(3)
    define_monitor(checks='["contains:.", "helpful"]')
    assert has_message(
        evaluate_log(3, "--fail-on-regression", status=1), "monitor.strict", rate=format_pass_rate("98.5%")
    )
    assert evaluate_log(3, "--json")["comparison"]["down_since"] == 2
    assert has_message(
        evaluate_log(0, "--fail-on-regression"), "headline.recovered_new_cases", rate=format_pass_rate("100%")
    )


# The answer names its own outcome.
GRADES = {
    "passed": Grade(score=1, passed=True),
    "failed": Grade(score=0, passed=False),
    "undecided_pass": Grade(score=1, passed=True, unsure=True),
    "undecided_fail": Grade(score=0, passed=False, unsure=True),
    "ungraded": Grade(score=None, passed=None, reasoning="The input is invalid."),
}


@pytest.fixture
def evaluate_outcomes(gradebot, monkeypatch):
    """Return a function that evaluates a log with the given number of rows for each key of `GRADES`."""
    monkeypatch.setattr(
        "evaluators.scoring.literals.Contains.grade", lambda self, case, answer: GRADES[answer.prediction]
    )
    define_monitor(checks='["contains:a"]')
    days = count()

    def evaluate(*flags, status=0, **row_counts):
        day, outcomes = next(days), [name for name, row_count in row_counts.items() for _ in range(row_count)]
        write_log({"question": f"Q{day}-{index}?", "prediction": name} for index, name in enumerate(outcomes))
        return gradebot("evaluate", "log.jsonl", "--monitor", "prod", *flags, status=status)

    return evaluate


@pytest.mark.parametrize(
    "row_counts",
    [
        {"passed": 100, "failed": 100},
        {"passed": 20, "undecided_pass": 180},
        {"passed": 100, "undecided_fail": 90, "failed": 10},
    ],
)
def test_a_move_to_a_worse_outcome_is_a_drop(evaluate_outcomes, row_counts):
    for _ in range(3):
        evaluate_outcomes(passed=100, undecided_pass=90, failed=10)
    output = evaluate_outcomes("--fail-on-regression", status=1, **row_counts)
    assert has_message(output, "headline.regressed", name="prod")
    assert has_message(output, "headline.regressed", before=get_text("summary.range", low="50.0%", high="95.0%"))
    assert evaluate_outcomes("--json", **row_counts)["comparison"]["down_since"] == 4
    output = evaluate_outcomes(passed=100, undecided_pass=90, failed=10)
    rate = get_text("summary.range", low="50.0%", high="95.0%")
    headline = get_text("headline.recovered", name="prod", after=rate, before=rate)
    assert f"{headline}, {get_text('summary.doubt_undecided', count=90)}" in output


def test_a_move_from_leaning_failed_to_failed_is_a_drop(evaluate_outcomes):
    for _ in range(3):
        evaluate_outcomes(passed=100, undecided_fail=90, failed=10)
    assert has_message(
        evaluate_outcomes("--fail-on-regression", status=1, passed=100, failed=100), "monitor.drop.not_failed"
    )


@pytest.mark.parametrize("outcome", ["undecided_pass", "undecided_fail", "ungraded"])
def test_an_undecided_or_ungraded_row_counts_against_the_floor_but_not_as_a_failure(
    evaluate_outcomes, gradebot, outcome
):
    evaluate_outcomes(passed=100)
    gradebot("suite", "prod", "--floor", "99%")
    run = evaluate_outcomes("--json", passed=98, **{outcome: 2})
    assert (run["alerts"], run["groups"]) == (["floor"], [])
    assert has_message(
        gradebot("report", "prod"), "headline.floor", floor="99.0%", rate=Prefix(format_pass_rate("98.0%", "100%"))
    )


def test_a_check_that_cannot_grade_many_rows_alerts_and_keeps_a_baseline(evaluate_outcomes):
    for _ in range(3):
        assert evaluate_outcomes("--json", passed=100, ungraded=100)["alerts"] == ["incomplete"]
    assert evaluate_outcomes("--json", failed=100, ungraded=100)["alerts"] == ["regressed", "incomplete"]


def test_the_floor_applies_to_every_alerting_check(evaluate_log, gradebot):
    define_monitor(checks='["contains:.", "helpful"]')
    evaluate_log(40)
    gradebot("suite", "prod", "--floor", "90%")
    assert [check["alerts"] for check in evaluate_log(40, "--json")["comparisons"].values()] == [[], ["floor"]]


def restore_format_3(script):
    """Restore the format 3 database and run the SQL `script` on it before migration."""
    release = Path(__file__).parents[2] / "releases" / "format-3.sqlite.gz"
    Path("gradebot.db").write_bytes(gzip.decompress(release.read_bytes()))
    with closing(sqlite3.connect("gradebot.db")) as db:
        db.executescript(script)


def restore_expired_periods(periods):
    """Restore format 3 with a monitor whose runs are deleted. Each period is (passed of 200, incident)."""
    check_id = parse_checks(["contains:a"])["contains"].id
    rows = ", ".join(
        f"(99, {run_id}, '{check_id}', '[[null,null]]', '2026-12-30T09:00:00+00:00', {passed}, 200, 0, 1,"
        f" '{json.dumps(incident)}', null)"
        for run_id, (passed, incident) in enumerate(periods, 101)
    )
    restore_format_3(f"""
        insert into suites (id, name, workspace, channel, creator) values (99, 'prod', '', '', '');
        insert into monitors (suite_id) values (99);
        insert into traffic_rates values {rows};
        update sqlite_sequence set seq = 200 where name = 'runs';
    """)


USUAL_OUTCOMES = {"passed": 100, "undecided_pass": 80, "undecided_fail": 10, "failed": 10}


@pytest.mark.slow
def test_an_upgraded_monitor_keeps_its_baseline_without_a_false_alarm(evaluate_outcomes):
    restore_expired_periods([(180, {})] * 14)
    comparison = evaluate_outcomes("--json", "--fail-on-regression", **USUAL_OUTCOMES)["comparison"]
    assert (comparison["status"], comparison["baseline"]) == ("unchanged", list(range(101, 115)))
    assert evaluate_outcomes("--json", "--trial", passed=100, undecided_pass=50, failed=50)["alerts"] == ["regressed"]
    assert {evaluate_outcomes("--json", **USUAL_OUTCOMES)["comparison"]["status"] for _ in range(22)} == {"unchanged"}


def test_an_incident_from_before_the_upgrade_continues_and_ends(evaluate_outcomes):
    incident = {"down_since": 104, "down_at": "2026-12-30T09:00:00+00:00", "lowest": 104}
    restore_expired_periods([(180, {})] * 3 + [(100, incident)])
    assert evaluate_outcomes("--json", passed=60, undecided_pass=40, failed=100)["comparison"]["down_since"] == 104
    assert evaluate_outcomes("--json", **USUAL_OUTCOMES)["comparison"]["recovered"]


def test_the_upgrade_recounts_periods_that_have_results_and_follows_a_changed_check_id(gradebot):
    restore_format_3("""
        insert into monitors (suite_id) values (4);
        update results set unsure = 1 where run_id = 22 and row <= 5;
        update results set passed = null where run_id = 22 and row = 12;
        update comparisons set check_id = 'former-id' where run_id = 22;
        insert into traffic_rates values (4, 15, 'former-id', '[]', '', 9, 10, 0, 1, '{}', null),
            (4, 22, 'former-id', '[]', '', 11, 11, 0, 1, '{}', null);
    """)
    gradebot("runs")
    with closing(sqlite3.connect("gradebot.db")) as db:
        query = "select check_id, passed, undecided, ungraded, estimated_passed from traffic_rates order by run_id"
        assert db.execute(query).fetchall() == [("exact_match", 9, None, 0, 9), ("exact_match", 6, 5, 1, 11)]
