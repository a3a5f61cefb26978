"""Pass-rate drops that are not statistically significant, in runs without a target to recheck."""

from dataclasses import replace

from evaluators.verdicts.decision import decide_verdict
from evaluators.verdicts.evidence import Evidence, OpenIncident
from evaluators.verdicts.policy import Policy
from tests.support.verdicts import build_run

POLICY = {"qa": Policy()}


def build_qa_run(failed=(), undecided=(), edited=(), run_id=None):
    outcomes = {
        str(row): ("failed" if row in failed else "undecided" if row in undecided else "passed", row not in failed)
        for row in range(1, 21)
    }
    run = build_run({"qa": outcomes}, {})
    cases = run.checks["qa"].cases
    cases.update({str(row): cases[str(row)]._replace(fingerprint="edited") for row in edited})
    return replace(run, run_id=run_id)


def test_a_failure_that_becomes_undecided_does_not_offset_a_regression():
    verdict = decide_verdict(build_qa_run(failed=[2, 3], undecided=[1]), [build_qa_run(failed=[1])], POLICY)
    assert (verdict.status, verdict.checks["qa"].broke, verdict.checks["qa"].fixed) == ("regressed", [2, 3], [])


def test_insignificant_regressions_alert_once_they_persist():
    before, after = build_qa_run(failed=[1]), build_qa_run(failed=[2, 3, 4])
    assert decide_verdict(after, [before], POLICY).passed
    verdict = decide_verdict(after, [before, after], POLICY)
    assert (verdict.status, verdict.checks["qa"].broke) == ("regressed", [2, 3, 4])


def test_many_edited_cases_that_stop_passing_are_inconclusive():
    rows = range(1, 9)
    assert decide_verdict(build_qa_run(failed=rows, edited=rows), [build_qa_run()], POLICY).alerts == ["inconclusive"]
    assert decide_verdict(build_qa_run(failed=[1], edited=rows), [build_qa_run()], POLICY).passed


def test_a_failure_absorbed_into_the_baseline_is_not_a_recovery():
    regressed_run = build_qa_run(failed=[3], run_id=2)
    evidence = Evidence(
        incidents={"qa": OpenIncident(decide_verdict(regressed_run, [build_qa_run()], POLICY).checks["qa"])}
    )
    assert decide_verdict(build_qa_run(run_id=3), [build_qa_run()], POLICY, evidence).checks["qa"].incident.recovered
    incident = decide_verdict(replace(regressed_run, run_id=3), [regressed_run], POLICY, evidence).checks["qa"].incident
    assert (incident.recovered, incident.passing_again, incident.down_since) == (False, [], None)
