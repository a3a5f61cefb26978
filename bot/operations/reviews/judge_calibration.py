"""Measure a judge's agreement with a suite's reviews, and derive few-shot examples from them."""

from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

from bot.operations.reports.run_report import CorrectedRate, RunReport
from bot.operations.reviews import spot_checks
from bot.operations.runs import approval, grading, history, runner
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from bot.operations.suites.suites import find_editable_suite, find_suite, load_latest_summary
from evaluators.catalogue import Notice
from evaluators.core.cases import Row
from evaluators.core.checks import Check
from evaluators.errors import InputError
from evaluators.judges.model import Example
from evaluators.scoring.checks import parse_checks
from evaluators.scoring.judged import JudgedEvaluator
from evaluators.statistics.agreement import Agreement
from evaluators.text import truncate_text
from storage import results, reviews, runs, suites
from storage.reviews import ReviewedAnswer, get_consensus, is_disputed
from storage.suites import Suite

MAX_EXAMPLES = 8
MAX_EXAMPLE_CHARACTERS = 1000
# Size of the held-out set: the minimum for a meaningful estimate, and a maximum that bounds the cost.
MIN_HELD_OUT, MAX_HELD_OUT = 4, 200


class JudgeAgreement(NamedTuple):
    """Reviews of one check's verdicts. `agreement` counts only those of the latest run's judge and prompt."""

    suite: Suite
    latest: RunReport
    check: Check
    # The judge's few-shot examples.
    examples: list[dict[str, Any]]
    reviewed: list[ReviewedAnswer]
    agreement: Agreement
    disputed_count: int
    corrected_rate: CorrectedRate | None
    can_learn: bool

    @property
    def title(self) -> str | Notice:
        """The suite's name, with the check's if there are several."""
        if len(self.latest.tallies) == 1:
            return self.suite.name
        return Notice("change.under_check", name=self.suite.name, check=truncate_text(self.check.name, 60))


class ExampleTrial(NamedTuple):
    """The judge's agreement without and with `examples`, measured on held-out reviews."""

    examples: list[dict[str, Any]]
    before: Agreement
    after: Agreement


@operation(Permission.READ)
async def load_judge_agreement(context: Context, suite: Suite, name_or_id: str | None = None) -> JudgeAgreement:
    """Return the agreement for the latest run's check `name_or_id`, by default its first check."""
    summary = await load_latest_summary(context, suite)
    check = _find_check(suite, summary, name_or_id)
    reviewed = await context.store.read(reviews.load_suite_reviews, suite.id, check)
    current_judges = await context.store.read(results.get_judge_versions, summary.run.id, check.name)
    current_reviews = [entry.reviews for entry in reviewed if entry.judge_version in current_judges]
    verdicts = [(answer_reviews[0].judged, get_consensus(answer_reviews)) for answer_reviews in current_reviews]
    known_verdicts = [(judged, human) for judged, human in verdicts if judged is not None and human is not None]
    agreement = Agreement.from_verdicts(known_verdicts)
    disputed_count = sum(is_disputed(entry.reviews) for entry in reviewed)
    can_learn = bool(_split_reviews(reviewed)[0]) and await _can_use_examples(context, summary, check.name)
    rate = await spot_checks.compute_corrected_rate(context, summary, check)
    examples = next((suite.rules.examples[name] for name in _list_example_keys(context, suite, check)), [])
    return JudgeAgreement(suite, summary, check, examples, reviewed, agreement, disputed_count, rate, can_learn)


def _find_check(suite: Suite, summary: RunReport, name_or_id: str | None) -> Check:
    checks = summary.run.request.checks
    by_id = next((check for check in checks.values() if check.id == name_or_id), None)
    if matching_check := checks.get(name_or_id or summary.evaluator, by_id):
        return matching_check
    raise InputError("agreement.no_check", name=suite.name, check=name_or_id, known=", ".join(checks))


def _list_example_keys(context: Context, suite: Suite, check: Check) -> list[str]:
    """Return the keys of `suite.rules.examples` for `check`, which the suite and a run may name differently."""
    specs = [*(suite.definition.checks if suite.definition else ()), *suite.custom_checks]
    defined_checks = parse_checks(specs, context.settings.named_checks | suite.custom_checks)
    names = [check.name, *(name for name, defined_check in defined_checks.items() if defined_check.id == check.id)]
    return [name for name in names if name in suite.rules.examples]


async def _create_trial_runs(context: Context, suite: Suite, check: str | None) -> list[int]:
    """Store the two runs of a trial: without the new examples, and with them."""
    judge_agreement = await load_judge_agreement(context, suite, check)
    example_reviews, held_out = _split_reviews(judge_agreement.reviewed)
    if not judge_agreement.can_learn:
        raise InputError("learning.nothing")
    if len(held_out) < MIN_HELD_OUT:
        raise InputError("learning.too_few", have=len(held_out), need=MIN_HELD_OUT)
    rows = []
    for number, entry in enumerate(held_out[-MAX_HELD_OUT:], 1):
        answer = entry.row.answer._replace(label=get_consensus(entry.reviews))
        rows.append(Row(number, entry.row.case._replace(id=str(number)), answer))
    latest_run, run_ids = judge_agreement.latest.run, []
    source = runs.RunSource(Notice("learning.run", suite=judge_agreement.title), {"label": "review"})
    create_run = partial(runs.create_run, rows=rows, source=source, copied_from=latest_run.id)
    for examples in (judge_agreement.examples, [asdict(_build_example(entry)) for entry in example_reviews]):
        request = latest_run.request.with_single_check("calibrate", judge_agreement.check.name, examples)
        run_ids.append((await context.store.write(create_run, context.scope, request)).id)
    return run_ids


@operation(Permission.WRITE)
async def try_judge_examples(context: Context, suite_key: str | int, check: str | None) -> ExampleTrial:
    """Derive few-shot examples from the reviews of `check`, and measure their effect. They are not adopted."""
    suite = await find_suite(context, suite_key)
    run_ids = await context.job.run_once("runs", partial(_create_trial_runs, context, suite, check))
    await approval.require_approval(context, run_ids)
    if (await history.find_run(context, run_ids[-1])).status is not runs.RunStatus.FINISHED:
        context.job.report_progress(Notice("learning.trying", name=suite.name))
    verdicts = []
    for run_id in run_ids:
        summary = await runner.execute_to_completion(context, run_id)
        labelled = await context.store.read(results.list_labelled_verdicts, run_id, summary.evaluator)
        verdicts.append({row: (judged, label) for row, judged, label in labelled})
    if not (shared_rows := verdicts[0].keys() & verdicts[1].keys()):
        raise InputError("learning.ungraded")
    before, after = (Agreement.from_verdicts(run_verdicts[row] for row in shared_rows) for run_verdicts in verdicts)
    return ExampleTrial(next(iter(summary.run.request.examples.values())), before, after)


@operation(Permission.WRITE)
async def set_judge_examples(
    context: Context, suite_key: str | int, name_or_id: str | None, examples: list[dict[str, Any]]
) -> bool:
    """Set one check's few-shot `examples` (an empty list removes them), and return whether they changed.

    Examples are part of the prompt, so the check has a new judge version from the suite's next run.
    """
    suite = await find_editable_suite(context, suite_key)
    check = _find_check(suite, await load_latest_summary(context, suite), name_or_id)

    def store_examples(db: Any) -> bool:
        current_suite = suites.get_suite(db, suite.id)
        check_keys = _list_example_keys(context, current_suite, check)
        by_check = {name: stored for name, stored in current_suite.rules.examples.items() if name not in check_keys}
        by_check |= {check.name: examples} if examples else {}
        return suites.update_rules(db, suite.id, {"examples": by_check}) != current_suite

    return await context.store.write(store_examples)


async def _can_use_examples(context: Context, summary: RunReport, name: str) -> bool:
    try:
        judge = (await grading.load_run_evaluators(context, summary.run))[name]
    except InputError:
        return False
    is_model_judge = isinstance(judge, JudgedEvaluator) and judge.method.sends_requests and not judge.negate
    return is_model_judge and "prediction_b" not in judge.needs


def _split_reviews(reviewed: list[ReviewedAnswer]) -> tuple[list[ReviewedAnswer], list[ReviewedAnswer]]:
    """Return the example reviews and the held-out reviews. Half of the judge's errors are reserved for measuring."""
    undisputed = [entry for entry in reviewed if get_consensus(entry.reviews) is not None]
    overturned = [entry for entry in undisputed if entry.reviews[0].judged is (not get_consensus(entry.reviews))]
    overturned.sort(key=lambda entry: not any(review.reason for review in entry.reviews))
    example_reviews = overturned[: min(MAX_EXAMPLES, -(-len(overturned) // 2))]
    # A rubric can grade answers that have no question.
    example_questions = {entry.row.case.question for entry in example_reviews} - {None}
    remaining = [entry for entry in undisputed if entry not in example_reviews]
    return example_reviews, [entry for entry in remaining if entry.row.case.question not in example_questions]


def _build_example(reviewed: ReviewedAnswer) -> Example:
    def truncate(text: str | None) -> str:
        return truncate_text(text or "", MAX_EXAMPLE_CHARACTERS)

    case, reasons = reviewed.row.case, " ".join(filter(None, (review.reason for review in reviewed.reviews)))
    references = [truncate(text) for text in case.references or filter(None, [case.context])]
    prediction, passes = truncate(reviewed.row.answer.prediction), bool(get_consensus(reviewed.reviews))
    return Example(truncate(case.question), references, prediction, passes, truncate(reasons) or None)
