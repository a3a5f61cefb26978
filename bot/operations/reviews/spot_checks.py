"""Randomly sample rows for blind human grading, and correct the judge's pass rate with the results."""

import random
from collections import Counter
from collections.abc import Collection

from bot.operations.reports.run_report import CorrectedRate, RunReport
from bot.operations.runs.history import summarise_run
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.core.checks import Check
from evaluators.scoring.base import ModelEvaluator
from evaluators.scoring.registry import get_evaluator_kind
from evaluators.statistics.intervals import compute_stratified_rate, pool_samples
from storage import results, reviews

# Per judge verdict: the rows that a report samples, and the reviews required to show the rate.
SAMPLES_PER_VERDICT = 2
MIN_REVIEWS_PER_VERDICT = 10


def select_sampled_check(summary: RunReport) -> str | None:
    """Return the check to spot-check in this run, or None if it has no judged check or no suite.

    Only one is sampled, so that review effort does not grow with the number of checks. The run id is the seed, so that
    a resent report samples the same check.
    """
    checks = {name: check for name, check in summary.run.request.checks.items() if summary.tallies[name].judges}
    kinds = {name: get_evaluator_kind(check.kind) for name, check in checks.items()}
    judged_checks = [name for name, kind in kinds.items() if issubclass(kind.implementation, ModelEvaluator)]
    if not summary.run.suite_id or not judged_checks:
        return None
    return random.Random(summary.run.id).choice(judged_checks)


@operation(Permission.WRITE)
async def draw_spot_checks(context: Context, summary: RunReport, name: str, shown_rows: Collection[int]) -> list[int]:
    """Return the rows to review. Any graded row can be sampled, but reviewed rows and `shown_rows` are not returned."""
    leanings = await context.store.read(results.get_estimated_verdicts, summary.run.id, name)
    strata = ([row for row, leaning in leanings.items() if leaning is verdict] for verdict in (True, False))
    sampled_rows = [row for rows in strata for row in random.sample(rows, min(SAMPLES_PER_VERDICT, len(rows)))]
    is_asked_by_row = {row: row not in shown_rows and row not in summary.reviews for row in sampled_rows}
    stored = await context.store.write(reviews.ensure_spot_checks, summary.run.id, is_asked_by_row)
    return [row for row, is_asked in stored.items() if is_asked]


async def compute_corrected_rate(context: Context, summary: RunReport, check: Check) -> CorrectedRate | None:
    """Return the check's pass rate, corrected by the spot checks up to this run, under this run's judge and prompt."""
    run = summary.run
    checked_run_ids = await context.store.read(reviews.list_spot_checked_runs, run.suite_id or 0, check, run.id)
    if not checked_run_ids:
        return None
    current_judges = await context.store.read(results.get_judge_versions, summary.run.id, check.name)
    samples: dict[bool, list[tuple[int, list[bool]]]] = {True: [], False: []}
    days = []
    for run_id in checked_run_ids:
        run_summary = await summarise_run(context.as_operator(), run_id)
        name = run_summary.run.request.find_check_name(check)
        if name and await context.store.read(results.get_judge_versions, run_id, name) == current_judges:
            is_asked_by_row = await context.store.read(reviews.load_spot_checks, run_id)
            verdict_pairs = _pair_verdicts(run_summary, name, is_asked_by_row)
            row_counts = Counter((await context.store.read(results.get_estimated_verdicts, run_id, name)).values())
            for verdict in samples:
                human_verdicts = [human_verdict for judged, human_verdict in verdict_pairs if judged == verdict]
                samples[verdict].append((row_counts[verdict], human_verdicts))
            days.append(run_summary.run.created_at[:10])
    review_counts = [sum(len(human_verdicts) for _, human_verdicts in run_samples) for run_samples in samples.values()]
    if not sum(review_counts):
        return None
    passes, failures = strata = [pool_samples(run_samples) for run_samples in samples.values()]
    required_counts = (min(MIN_REVIEWS_PER_VERDICT, stratum.row_count) for stratum in strata)
    is_enough = all(count >= required for count, required in zip(review_counts, required_counts, strict=True))
    judged_rate = passes.row_count / (passes.row_count + failures.row_count)
    rate = compute_stratified_rate(*strata) if is_enough else None
    return CorrectedRate(sum(review_counts), len(days), days[0], days[-1], judged_rate, rate)


def _pair_verdicts(summary: RunReport, name: str, is_asked_by_row: dict[int, bool]) -> list[tuple[bool | None, bool]]:
    """Return (judge verdict, human verdict) for each sampled row that counts.

    A sampled row that was not shown has a verdict only if a user chose to review it, which is a biased sample. Such
    rows count only if every sampled row has a verdict.
    """
    verdict_pairs, blind_pairs = [], []
    for row, is_asked in is_asked_by_row.items():
        row_reviews = summary.get_row_reviews(row, name)
        if (human_verdict := reviews.get_consensus(row_reviews)) is not None:
            verdict_pairs.append((row_reviews[0].judged, human_verdict))
            if is_asked and any(review.kind == "spot_check" for review in row_reviews):
                blind_pairs.append(verdict_pairs[-1])
    return verdict_pairs if len(verdict_pairs) == len(is_asked_by_row) else blind_pairs
