"""The JSON of the command line and the server's API."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bot.operations.comparisons.compare import RunComparison
from bot.operations.experiments.variant_ranking import VariantRanking
from bot.operations.experiments.variants import Variant
from bot.operations.records import DatasetVersion, GradedRow, StoredResult, Suite
from bot.operations.reports.run_report import RunReport, serialize_check_verdict, serialize_tally, serialize_verdict
from bot.reports.wording.gates import list_gate_failures
from evaluators.core.cases import Row
from evaluators.core.conversations import build_recorded_messages, serialize_messages, serialize_tool_call
from evaluators.core.trace import Trace
from evaluators.datasets.changes import CaseChanges
from evaluators.verdicts.verdict import sort_by_severity

_ANSWER_FIELDS = "prediction prediction_b retrieved label error seconds first_token_seconds cost"


def serialize_report(summary: RunReport) -> dict[str, Any]:
    """Return the JSON of a result of `load_run_report`, with its reasons rendered in the current language."""
    reasons = {"gate_failures": list_gate_failures(summary), "unfinished": list(map(str, summary.caveats))}
    return summary.serialize() | reasons


def serialize_comparison(runs: RunComparison) -> dict[str, Any]:
    """Return the worst check's comparison, with every check's and with each row that changed."""
    by_check = {name: serialize_check_verdict(comparison) for name, comparison in runs.comparisons.items()}
    changes = [{"change": kind, "row_before": before, "row": after} for kind, before, after in runs.changes]
    worst = by_check[sort_by_severity(runs.comparisons)[0].evaluator]
    return {**worst, "verdict": serialize_verdict(runs.verdict), "comparisons": by_check, "changes": changes}


def serialize_ranking(ranking: VariantRanking) -> dict[str, Any]:
    """Return each variant's first run and the decision. Only the metrics in `variants` include the repeats."""

    def serialize_variant(variant: Variant) -> dict[str, Any]:
        rival = next((rival for rival in ranking.challengers if rival.variant is variant), None)
        checks, overall = variant.run.request.checks, variant.overall_tally.rate
        objections = ranking.disqualifications[variant.run.id]
        always_passed = {name: variant.compute_always_passed(name) for name in ranking.checks}
        return {
            "name": variant.name,
            "runs": [summary.run.id for summary in variant.summaries],
            "evaluators": {
                name: serialize_tally(tally, checks[variant.checks[name]])
                | {"always_passed": (rate := always_passed[name]) and asdict(rate)}
                for name, tally in variant.tallies.items()
            },
            "pass_rate": overall and asdict(overall),
            "needs_review": [] if variant.unfinished_run else variant.find_review_rows(ranking.deciding_checks),
            "flaky": variant.flaky_rows,
            "missing": variant.missing_answer_count,
            "latency": variant.latency and variant.latency._asdict(),
            "cost": variant.cost,
            "objections": list(dict.fromkeys(objection.kind for objection in objections)),
            "behind": rival and asdict(rival.gap) | {"check": rival.measure, "is_clear": rival.gap.standing == "worse"},
        }

    return {
        "runs": [variant.summaries[0].serialize() for variant in ranking.variants],
        "best": ranking.best and ranking.best.run.id,
        "not_worse": [variant.run.id for variant in ranking.not_worse],
        "deciding_checks": ranking.deciding_checks,
        "conflicts": [
            {"check": check, "run": variant.run.id, "is_clear": is_clear}
            for check, variant, is_clear in ranking.tradeoffs
        ],
        "variants": list(map(serialize_variant, ranking.variants)),
    }


def serialize_suite(suite: Suite, version: DatasetVersion | None) -> dict[str, Any]:
    definition = suite.definition
    return {
        "name": suite.name,
        "channel": suite.scope.channel,
        "dataset": version and version.name,
        "version": version and version.number,
        **{key: definition and getattr(definition, key) for key in ("target", "checks", "judge")},
        "own_rules": list(map(asdict, suite.custom_rules)),
        **asdict(suite.rules),
    }


def serialize_changes(changes: CaseChanges, suites: Sequence[object]) -> dict[str, object]:
    return {"added": changes.added, "changed": changes.changed, "removed": changes.removed, "suites": suites}


def serialize_traced_row(summary: RunReport, graded: GradedRow, traces: dict[str | None, Trace]) -> dict[str, Any]:
    trace_json = {name: asdict(trace) for name, trace in traces.items()}
    results = [serialize_result(result) | {"trace": trace_json.get(result.evaluator)} for result in graded.results]
    return {
        "run": summary.run.id,
        **serialize_row(graded.row),
        "cause": graded.cause,
        "trace": trace_json.get(None),
        "results": results,
        "reviews": list(map(asdict, summary.reviews.get(graded.row.number, ()))),
    }


def serialize_graded_row(graded: GradedRow) -> dict[str, object]:
    return {**serialize_row(graded.row), "results": list(map(serialize_result, graded.results))}


def serialize_row(row: Row) -> dict[str, object]:
    number, case, answer = row
    has_messages = case.messages or answer.chat
    return {
        "row": number,
        "id": case.id,
        "question": case.question,
        "reference": case.references,
        "context": case.context,
        "should_decline": case.should_decline,
        **{key: getattr(answer, key) for key in _ANSWER_FIELDS.split()},
        "messages": serialize_messages(build_recorded_messages(case, answer)) if has_messages else None,
        "conversation_id": case.turn and case.turn.conversation,
        **{
            key: None if calls is None else list(map(serialize_tool_call, calls))
            for key, calls in (("expected_tools", case.expected_tools), ("tool_calls", answer.tool_calls))
        },
        "metadata": dict(case.metadata),
        "assertions": [assertion.as_json() for assertion in case.assertions],
    }


def serialize_result(result: StoredResult) -> dict[str, Any]:
    return {
        "evaluator": result.evaluator,
        "outcome": result.grade.outcome,
        "review": result.review,
        "score": result.grade.score,
        "value": result.grade.value,
        "reasoning": result.grade.reasoning,
        "raw_reply": result.grade.raw_reply,
        "judge": result.judge,
        "prompt_version": result.prompt_version,
        "decided_by": result.grade.decided_by,
        "unsure": bool(result.grade.unsure),
        "probability": result.grade.probability,
    }
