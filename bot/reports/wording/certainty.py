"""Describe the rows that regressed, and the confidence in a verdict."""

from collections.abc import Sequence

from bot.reports.wording.quantities import describe_rows
from evaluators.catalogue import translate
from evaluators.verdicts.verdict import CheckVerdict, Proof


def _describe_proofs(proofs: Sequence[Proof]) -> list[str]:
    failures, passes = ({getattr(proof, name) for proof in proofs} for name in ("failures", "passes"))
    failure_text = translate("proof.at_least" if len(failures) > 1 else "proof.exactly", number=min(failures))
    runs_text = translate("proof.at_least" if len(passes) > 1 else "proof.exactly", number=min(passes))
    runs_text = translate("proof.runs", count=max(passes), number=runs_text)
    key = "proof.worse" if any(proof.has_undecided for proof in proofs) else "proof.broke"
    return describe_rows(key, [proof.row for proof in proofs], times=failure_text, runs=runs_text)


def describe_broken_rows(verdict: CheckVerdict) -> list[str]:
    """Return a sentence for the rows that are proved broken, and one for those that newly fail a strict check."""
    strict_rows = sorted(set(verdict.violations.strict) - {proof.row for proof in verdict.proofs})
    return (_describe_proofs(verdict.proofs) if verdict.proofs else []) + describe_rows("change.strict", strict_rows)


def describe_row_proof(proof: Proof) -> str:
    """Return one row's proof, with the labels between which its answer changed."""
    key = "proof.row_worse" if proof.has_undecided else "proof.row"
    text = translate(key, times=proof.failures, runs=translate("proof.runs", count=proof.passes, number=proof.passes))
    code = "proof.at_label" if proof.label else "proof.at_run"
    if proof.label and proof.label_before and proof.label != proof.label_before:
        code = "proof.between_labels"
    return f"{text} {translate(code, before=proof.label_before, label=proof.label, run=proof.run)}"


def describe_confidence(verdict: CheckVerdict) -> str | None:
    """Describe the confidence in `verdict`. It is derived from `verdict`, so the two cannot disagree."""
    rechecks = verdict.asked_again
    if verdict.status == "regressed":
        conditions = {
            "proved": verdict.proofs,
            "strict": not verdict.has_more_than_proofs,
            "noiseless": verdict.is_noiseless,
            "held": rechecks.fresh_runs and not (rechecks.seems_to_cache or rechecks.was_cut_short),
        }
        key = next((key for key, is_met in conditions.items() if is_met), "drop")
    elif verdict.status == "not_comparable":
        key = ""
    elif verdict.status == "improved":
        key = "gain"
    elif verdict.is_too_few:
        key = "too_few"
    elif rechecks.unsettled:
        key = "unsettled"
    elif rechecks.seems_to_cache or rechecks.was_cut_short or not verdict.broke:
        key = "noise" if verdict.broke or verdict.fixed else ""
    elif rechecks.fresh_runs:
        key = "not_held"
    else:
        key = "passed_again" if set(verdict.broke) <= set(rechecks.passed) else "noise"
    return translate(f"sure.{key}", count=rechecks.fresh_runs, run=verdict.confirmed_by) if key else None


def list_caveats(verdict: CheckVerdict) -> list[str]:
    """Describe what the rechecks left unresolved, and why."""
    rechecks = verdict.asked_again
    lines = [translate(f"sure.{key}") for key in ("seems_to_cache", "was_cut_short") if getattr(rechecks, key)]
    proved_rows = (proof.row for proof in verdict.proofs)
    unproved = sorted(set(verdict.broke).difference(rechecks.doubted, verdict.violations.strict, proved_rows))
    if verdict.proofs and not verdict.has_more_than_proofs:
        lines += describe_rows("sure.unproved", unproved)
    return lines + describe_rows("sure.doubted", rechecks.doubted)
