"""Describe reviews, and the judge's agreement with them."""

from bot.operations.records import GradedRow, Review, count_reviews
from bot.reports.wording.quantities import describe_counts, format_percent, format_timestamp
from bot.reports.wording.rows import format_judge_verdict, format_result_source, list_truncated_fields
from evaluators.catalogue import translate
from evaluators.statistics.agreement import Agreement
from evaluators.text import truncate_text
lazy from bot.operations.reports.run_report import CorrectedRate, RunReport
lazy from bot.operations.reviews.judge_calibration import ExampleTrial, JudgeAgreement


def describe_review(review: Review) -> str:
    """Return the text that follows the reviewer's name."""
    verdict = translate({True: "review.correct", False: "review.incorrect", None: "outcome.undecided"}[review.passed])
    if review.kind in ("fixed", "retired"):
        text = translate(f"review.{review.kind}", verdict=verdict, reference=truncate_text(review.reason or "", 200))
    else:
        agrees = review.passed == review.judged and review.judge_outcome != "undecided"
        text = translate("review.agrees" if agrees else "review.differs", verdict=verdict)
        text += f" “{truncate_text(review.reason, 400)}”" if review.reason else ""
    return f"{text} ({format_timestamp(review.created_at)})"


def summarize_reviews(summary: RunReport) -> list[str]:
    lines = []
    for name in summary.tallies:
        if reviews_by_row := summary.group_reviews_by_row(name):
            prefix = f"{truncate_text(name, 40)}: " if len(summary.tallies) > 1 else ""
            lines.append(prefix + translate("review.tally", **vars(count_reviews(reviews_by_row))))
    return lines


def describe_calibration(agreement: Agreement) -> list[str]:
    kappa = "–" if agreement.kappa is None else f"{agreement.kappa:.2f}"
    incorrect_count = agreement.wrong_passes + agreement.right_failures
    correct_count = agreement.right_passes + agreement.wrong_failures
    return [
        translate("agreement.labels", rows=agreement.row_count, kappa=kappa, **_format_accuracy(agreement)),
        translate("agreement.mistakes", wrong=incorrect_count, right=correct_count, **vars(agreement)),
    ]


def describe_corrected_rate(estimate: CorrectedRate) -> str:
    if not estimate.rate:
        return translate("agreement.too_few_checks", count=estimate.checks)
    rates = {key: format_percent(fraction) for key, fraction in vars(estimate.rate).items()}
    period = {"since": estimate.since, "until": estimate.until, "count": estimate.runs, "checks": estimate.checks}
    return translate("agreement.corrected", judged=format_percent(estimate.judged), **rates, **period)


def describe_judge_agreement(judge_agreement: JudgeAgreement) -> list[str]:
    agreement, name = judge_agreement.agreement, judge_agreement.title
    judge = ", ".join(judge_agreement.latest.tallies[judge_agreement.check.name].judges) or judge_agreement.check.name
    if agreement.row_count:
        accuracy = _format_accuracy(agreement)
        lines = [
            translate("agreement.team", name=name, judge=judge, rows=agreement.row_count, **accuracy),
            translate("agreement.passes", wrong=agreement.wrong_passes, count=agreement.pass_count),
            translate("agreement.failures", wrong=agreement.wrong_failures, count=agreement.failure_count),
            translate("agreement.caveat"),
        ]
    else:
        lines = [translate("agreement.none", name=name, judge=judge)]
    disputed_count, example_count = judge_agreement.disputed_count, len(judge_agreement.examples)
    other_count = len(judge_agreement.reviewed) - disputed_count - agreement.row_count
    lines += describe_counts("agreement", disputed=disputed_count, other_judge=other_count, examples=example_count)
    return lines + ([describe_corrected_rate(judge_agreement.corrected_rate)] if judge_agreement.corrected_rate else [])


def describe_example_trial(trial: ExampleTrial) -> list[str]:
    gain = trial.after.agreed_count - trial.before.agreed_count
    lines = [translate("learning.tried", count=len(trial.examples), rows=trial.before.row_count)]
    for stage, agreement in {"before": trial.before, "after": trial.after}.items():
        metrics = translate("learning.figures", **_format_accuracy(agreement), **vars(agreement))
        lines.append(translate(f"learning.{stage}") + metrics)
    return [*lines, translate("learning.better" if gain > 0 else "learning.worse" if gain else "learning.same")]


def explain_row(summary: RunReport, graded: GradedRow) -> str:
    row_number = graded.row.number
    lines = [
        f"{translate('row.number', row=row_number)}: {format_judge_verdict(result)} "
        f"({format_result_source(result)}). {result.grade.reasoning or ''}"
        for result in graded.results
    ]
    lines += [translate(f"cause.{graded.cause}.long")] if graded.cause else []
    lines += [f"{label}: {text}" for label, text in list_truncated_fields(graded, True, 300)]
    lines += [f"{review.name} {describe_review(review)}" for review in summary.reviews.get(row_number, ())]
    return "\n".join(lines)


def _format_accuracy(agreement: Agreement) -> dict[str, str]:
    return {key: format_percent(fraction) for key, fraction in vars(agreement.accuracy).items()}
