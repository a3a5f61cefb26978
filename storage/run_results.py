"""Load stored runs as the inputs of a verdict, with reviews overriding the judge's outcomes."""

from collections.abc import Iterable, Mapping, Sequence

from sqlite_utils import Database

from evaluators.datasets.flags import is_must_pass_column, parse_flag
from evaluators.verdicts.decision import find_dropped_checks
from evaluators.verdicts.policy import Policy
from evaluators.verdicts.results import CheckResults, RunResults
from storage import answers, comparability, datasets, results, reviews
from storage.runs import StoredRun
from storage.suites import SuiteRules


def load_policies(db: Database, run: StoredRun, rules: SuiteRules | None) -> dict[str, Policy]:
    """Return each check's policy: its own settings, the dataset's marks, and a suite's `rules`."""
    rules = rules or SuiteRules()
    must_pass = set(rules.must_pass)
    for key in filter(is_must_pass_column, datasets.list_metadata_keys(db, run.version.id)):
        cells = datasets.get_metadata_column(db, run.version.id, key)
        must_pass |= {case_id for case_id, cell in cells.items() if parse_flag(cell)}
    has_assertions = any(check.kind == "assertions" for check in run.request.checks.values())
    with_prohibitions = datasets.find_cases_with_prohibitions(db, run.version.id) if has_assertions else set()
    return {
        name: Policy.from_check(check)
        .with_minimum(rules.floor if check.alert else None)
        .with_cases(check.id, must_pass, with_prohibitions)
        for name, check in run.request.checks.items()
    }


def load_run(db: Database, run: StoredRun, with_cases: bool = True) -> RunResults:
    """Return the run's results. Without `with_cases` they are only counts, whatever the size of the run."""
    checks = _load_checks(db, run, run.request.checks, with_cases)
    contexts = datasets.get_context_digests(db, run.version.id) if with_cases else {}
    conversations = datasets.get_conversation_ids(db, run.version.id) if with_cases else {}
    check_ids = {name: check.id for name, check in run.request.checks.items()}
    return RunResults(check_ids, checks, run.id, run.request.label, run.created_at, contexts, conversations)


def load_baseline(db: Database, run: StoredRun, runs_by_check: Mapping[str, Sequence[StoredRun]]) -> list[RunResults]:
    """Return the runs in any check's baseline, oldest first, with their results under the names that `run` uses."""
    earlier_runs = {earlier.id: earlier for runs in runs_by_check.values() for earlier in runs}
    run_ids = {name: {earlier.id for earlier in runs} for name, runs in runs_by_check.items()}
    return [
        _load_baseline_run(db, run, earlier, [name for name in run_ids if run_id in run_ids[name]])
        for run_id, earlier in sorted(earlier_runs.items())
    ]


def _load_baseline_run(db: Database, run: StoredRun, earlier: StoredRun, names: Sequence[str]) -> RunResults:
    check_source = earlier
    # A check whose baseline this run is not part of gets an id and no results.
    check_ids = {name: check.id for name, check in run.request.checks.items() if name not in names}
    checks = {}
    for name in names:
        check = run.request.checks[name]
        source = comparability.find_comparable_run(db, earlier, run, check) or earlier
        if source is not earlier:
            # A regrade is a user's confirmation that the baseline now has these checks.
            check_source = source
        if source_name := _get_check_ids(source).find_check(name, _get_check_ids(run)):
            check_ids[name] = check.id
            checks[name] = _load_checks(db, source, [source_name], True, is_baseline=True)[source_name]
    dropped = find_dropped_checks(_get_check_ids(run), [_get_check_ids(check_source)])
    # The run may reuse a dropped check's name for another check. A trailing colon denotes the same evaluator.
    dropped_ids = {f"{name}:" if name in checks else name: check_source.request.checks[name].id for name in dropped}
    return RunResults(dropped_ids | check_ids, checks, earlier.id, earlier.request.label)


def _get_check_ids(run: StoredRun) -> RunResults:
    return RunResults({name: check.id for name, check in run.request.checks.items()}, {})


def _load_checks(
    db: Database, run: StoredRun, names: Iterable[str], with_cases: bool, is_baseline: bool = False
) -> dict[str, CheckResults]:
    run_reviews = reviews.load_run_reviews(db, run)
    target_errors = answers.count_errors(db, run.id) if run.request.target else 0
    checks = {}
    for name in names:
        reviews_by_row = reviews.group_by_check(run_reviews, name)
        tally = reviews.apply_to_tally(results.compute_tally(db, run, name), list(reviews_by_row.values()))
        cases = results.get_case_results(db, run, name) if with_cases else {}
        reviewed = [(case_id, result) for case_id, result in cases.items() if result.row in reviews_by_row]
        for case_id, result in reviewed:
            if outcome := reviews.get_review_outcome(reviews_by_row[result.row]):
                is_regraded = is_baseline and any(review.kind == "fixed" for review in reviews_by_row[result.row])
                fingerprint = None if is_regraded else result.fingerprint
                cases[case_id] = result._replace(fingerprint=fingerprint, outcome=outcome, is_reviewed=True)
        judges = results.get_judge_versions(db, run.id, name) if with_cases else set()
        checks[name] = CheckResults(tally, cases, judges, min(tally.ungraded, target_errors + tally.unanswered))
    return checks
