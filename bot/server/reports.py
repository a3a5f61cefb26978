"""Log the headline of each report that no channel receives."""

import logging

from bot.operations.runs.history import has_run, summarise_run
from bot.operations.runtime.context import Context
from bot.operations.suites.reporting import DueReports
from bot.reports import wording
from evaluators.catalogue import translate, use_language

log = logging.getLogger(__name__)


async def log_reports(context: Context, due: DueReports) -> None:
    for report in due.reports:
        if report.run and not await has_run(context, report.run):
            continue
        summary = await summarise_run(context, report.run) if report.run else None
        with use_language(due.language):
            lines = [translate("schedule.outage_over", name=due.suite)] if report.ends_outage else []
            if summary:
                lines += filter(None, [wording.format_headline(summary), wording.explain_unfinished_run(summary)])
            text = " ".join(lines) if summary else str(due.notice)
        is_trial = bool(summary and summary.run.request.trial)
        # A schedule knows which alerts are new. An API run is reported once.
        is_alert = report.is_alert or bool(not due.schedule_id and summary and (summary.alerts or summary.run.error))
        fields = {"run": report.run, "schedule": due.schedule_id, "trial": is_trial}
        log.log(logging.WARNING if is_alert and not is_trial else logging.INFO, "Report: %s", text, extra=fields)
