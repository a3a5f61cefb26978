"""Every output format reports the failure when the exit status is non-zero."""

import asyncio
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bot.sandbox.workspace import MAIN_CHANNEL
from tests.support.messages import get_text, has_message
from tests.support.suites import build_answers_csv, define_target, submit_suite_run

OUTPUT_FLAGS = ("-o", "out.xml", "-o", "out.md", "-o", "out.html")


def read_verdict_failures(path="out.xml"):
    """Return the text of each failing `verdict` test case by name, after checking the file's counts."""
    suite = ElementTree.parse(path).find("testsuite")
    stated_counts = [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    assert stated_counts == [len(suite.findall(f".//{tag}")) for tag in ("testcase", "failure", "error", "skipped")]
    return {case.get("name"): case.find("failure").text for case in suite.findall("testcase[@classname='verdict']")}


def assert_outputs_start_with(kind, reason):
    title = get_text(f"gate.title.{kind}")
    assert reason in read_verdict_failures()[kind]
    heading, reasons, *_ = Path("out.md").read_text("utf-8").split("\n\n")
    assert (title in heading, reason in reasons) == (True, True)
    heading, _, reasons = Path("out.html").read_text("utf-8").partition("<h1>")[2].partition("</h1>")
    assert (title in heading, reason in reasons.partition("</section>")[0]) == (True, True)


@pytest.mark.parametrize(
    ("baseline_checks", "row_count", "alerts"),
    [((), 30, []), (["-eqa"], 20, ["other_cases"]), (["-eqa", "-eexact_match"], 30, ["missing_checks"])],
    ids=["no baseline", "missing cases", "removed check"],
)
def test_a_gate_that_fails_with_no_failing_row_is_in_every_output(gradebot, baseline_checks, row_count, alerts):
    if baseline_checks:
        submit_suite_run(gradebot, (), *baseline_checks)
    summary = submit_suite_run(gradebot, (), "-eqa", "--fail-on-regression", *OUTPUT_FLAGS, count=row_count, status=1)
    assert (summary["alerts"], summary["verdict"]["passed"]) == (alerts, False)
    assert read_verdict_failures() == {"gate": "\n".join(summary["gate_failures"])}
    assert_outputs_start_with("gate", summary["gate_failures"][0][:15])


@pytest.mark.parametrize("is_remote", [False, True])
async def test_a_missed_minimum_takes_precedence_over_an_unchanged_verdict(front_ends, gradebot, is_remote):
    flags = (*OUTPUT_FLAGS, *(("--server", front_ends.url, "--channel", MAIN_CHANNEL) if is_remote else ()))
    await asyncio.to_thread(submit_suite_run, gradebot, [1], *flags)
    summary = await asyncio.to_thread(submit_suite_run, gradebot, [1], "--fail-under", "100%", *flags, status=1)
    assert summary["verdict"] == {"status": "unchanged", "alerts": [], "passed": False}
    assert_outputs_start_with("gate", get_text("gate.under", rate="", floor="100%"))
    summary = await asyncio.to_thread(submit_suite_run, gradebot, [1], "--fail-under", "90%", *flags)
    assert (summary["verdict"]["passed"], summary["gate_failures"], read_verdict_failures()) == (True, [], {})
    assert Path("out.md").read_text("utf-8").startswith("## ⚪")


def test_an_export_without_a_gate_has_the_alerts(gradebot):
    submit_suite_run(gradebot, (), "-o", "out.xml")
    assert read_verdict_failures() == {}
    submit_suite_run(gradebot, count=20)
    gradebot("show", 2, "-o", "out.xml")
    assert "gradebot suite faq --accept 2" in read_verdict_failures()["alerts"]


def test_each_run_of_an_experiment_has_its_gate_failure(gradebot):
    define_target()
    Path("faq.csv").write_bytes(build_answers_csv(count=5))
    flags = ("--target", "app", "--repeat", 2, "-e", "regex_match:absent", "--fail-under", "50%", "-o", "out.xml")
    gradebot("evaluate", "faq.csv", *flags, status=1)
    assert [list(read_verdict_failures(f"out-{run_id}.xml")) for run_id in (1, 2)] == [["gate"], ["gate"]]


def test_a_stopped_run_is_in_every_output_of_the_report(gradebot):
    define_target()
    for _ in range(2):
        submit_suite_run(gradebot, (), "--target", "app")
    assert gradebot("report", "faq", "--json")["verdict"]["passed"]
    Path("app.py").write_text("raise SystemExit('no database')")
    gradebot("report", "faq", "--run", *OUTPUT_FLAGS, status=3)
    assert_outputs_start_with("unfinished", get_text("trouble.stopped", cause="").strip())
    for flags, exit_status in ((["--fail-on-regression"], 3), ([], 0)):
        summary = gradebot("report", "faq", *flags, *OUTPUT_FLAGS, "--json", status=exit_status)
        assert (summary["run"], summary["verdict"]["passed"]) == (2, False)
        assert has_message(summary["unfinished"][-1], "gate.earlier_results", run=2)
        assert_outputs_start_with("unfinished", get_text("attempt.stopped", run=3, name="faq", cause="").strip())


def test_only_a_passing_run_replaces_its_baseline_file(gradebot):
    baseline = Path("baseline.jsonl")
    submit_suite_run(gradebot, (), "-o", baseline)
    original = baseline.read_bytes()
    flags = ("--baseline", baseline, "--fail-on-regression", "-o", baseline.resolve(), "-o", "latest.jsonl")
    for _ in range(2):
        submit_suite_run(gradebot, range(1, 11), *flags, status=1)
    assert baseline.read_bytes() == original != Path("latest.jsonl").read_bytes()
    submit_suite_run(gradebot, (), *flags, count=31)
    assert len(baseline.read_bytes().splitlines()) == 31


@pytest.mark.parametrize("flags", [(), ("--fail-under", "50%")])
def test_a_warning_is_printed_once(gradebot, flags):
    define_target()
    submit_suite_run(gradebot, (), "--target", "app")
    output = gradebot("evaluate", "faq.csv", "--suite", "faq", "--target", "app", "-e", "exact_match", *flags)
    assert sum(has_message(line, "suite.differs") for line in output.splitlines()) == 1


def test_a_change_to_a_suite_is_confirmed(gradebot):
    define_target()
    submit_suite_run(gradebot)
    output = gradebot("suite", "faq", "-e", "exact_match", "--target", "app")
    assert output.startswith(get_text("suite.updated", name="faq"))
    assert ("exact_match" in output, "app" in output) == (True, True)
    assert not has_message(gradebot("suite", "faq"), "suite.updated")
