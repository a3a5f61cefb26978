"""A suite's current status, as shown in App Home, Slack reports and the CLI."""

from typing import NamedTuple

from bot.operations.reports.run_report import RunReport
from bot.operations.runs.history import find_run, summarise_run
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from storage import monitors, schedules, suites
from storage.runs import StoredRun


class SuiteStatus(NamedTuple):
    """A suite's last finished run, and what has happened since. Trials are left out."""

    suite: suites.Suite
    finished: RunReport | None
    # The newest run, if it stopped, was cancelled or has yet to end.
    unfinished: StoredRun | None
    # The last slot that failed to create its run, if no run was created since.
    failure: schedules.SlotFailure | None
    # The newest run after `finished` whose target differs from the suite's.
    other_target: StoredRun | None
    # Whether it is a monitor whose finished runs have all expired.
    has_expired: bool = False

    @property
    def has_newer_attempt(self) -> bool:
        """Whether an unfinished run or a slot failure is newer than `finished`."""
        return bool(self.unfinished or self.failure)

    @property
    def needs_attention(self) -> bool:
        return self.has_newer_attempt or self.suite.is_dataset_deleted or bool(self.finished and self.finished.alerts)


@operation(Permission.READ)
async def load_suite_status(context: Context, suite: suites.Suite) -> SuiteStatus:
    finished_runs = await context.store.read(suites.list_regular_runs, suite.id, 1, only_own_target=True)
    later_runs = await context.store.read(suites.list_runs_after, suite.id, finished_runs[0].id if finished_runs else 0)
    same_target_runs = [run for run in later_runs if not suite.is_other_target(run)]
    newest_run_id = max((run.id for run in (*finished_runs, *same_target_runs)), default=0)
    suite_schedules = await context.store.read(schedules.list_suite_schedules, suite.id)
    slot_failures = (schedule.failure for schedule in suite_schedules if schedule.config.asks)
    failures = [failure for failure in slot_failures if failure and failure.after_run >= newest_run_id]
    return SuiteStatus(
        suite,
        await summarise_run(context, finished_runs[0].id) if finished_runs else None,
        await find_run(context, same_target_runs[-1].id) if same_target_runs else None,
        max(failures, key=lambda failure: failure.at, default=None),
        next(filter(suite.is_other_target, reversed(later_runs)), None),
        not finished_runs and await context.store.read(monitors.has_periods, suite.id),
    )
