"""A suite's status, its rules and its schedules."""

from zoneinfo import ZoneInfo

from bot.operations.records import CustomRule, DatasetVersion, Schedule, ScheduleConfig, Suite
from bot.reports.wording.quantities import SEPARATOR, format_local_time, format_percent, format_timestamp
from evaluators.catalogue import Notice, translate
from evaluators.text import truncate_text
lazy from bot.operations.suites.status import SuiteStatus


def describe_newer_attempts(status: SuiteStatus) -> list[str]:
    """Return a line for each attempt to run the suite that is newer than its last verdict, the newest first."""
    name, lines = status.suite.name, []
    if failure := status.failure:
        cause = truncate_text(str(failure.cause), 900)
        lines.append(translate("attempt.failed", name=name, time=format_timestamp(failure.at), cause=cause))
    if run := status.unfinished:
        cause = truncate_text(str(run.error or ""), 900)
        lines.append(translate(f"attempt.{run.status}", name=name, run=run.id, cause=cause))
    return lines


def explain_outdated_results(status: SuiteStatus) -> list[Notice]:
    """Return the attempts that are newer than the last finished run, and which run that is. Empty if there are none."""
    if not (status.has_newer_attempt and status.finished):
        return []
    run = status.finished.run
    earlier_results = Notice("gate.earlier_results", run=run.id, time=format_timestamp(run.created_at))
    return [*map(Notice.from_text, describe_newer_attempts(status)), earlier_results]


def describe_last_finished_run(status: SuiteStatus) -> str:
    """Return the line that introduces the last verdict, after the attempts that are newer."""
    suite = status.suite
    if status.has_expired:
        return translate("monitor.runs_expired", name=suite.name)
    if not (summary := status.finished):
        return translate("suite.dataset_deleted" if suite.is_dataset_deleted else "suite.no_runs", name=suite.name)
    return translate("attempt.last_finished", run=summary.run.id, time=format_timestamp(summary.run.created_at))


def describe_suite_definition(suite: Suite, version: DatasetVersion | None, is_removed: bool = False) -> str:
    """Describe the suite's target, dataset, checks and judge. A monitor `is_removed` if the settings lack it."""
    if is_removed:
        return translate("monitor.removed")
    if not (definition := suite.definition):
        return translate("suite.undefined")
    checks = truncate_text(", ".join(definition.checks), 300)
    if suite.is_monitor:
        parts = [translate("monitor.definition", checks=checks)]
    else:
        parts = [translate("summary.target" if definition.target else "suite.without_target", target=definition.target)]
        if version and version.name:
            parts.append(translate("summary.dataset", name=version.name, version=version.number))
        parts += [checks, translate("summary.judge", judge=definition.judge)]
    return "\n  ".join([SEPARATOR.join(parts), *(describe_custom_rule(rule, 200) for rule in suite.custom_rules)])


def describe_suite_rules(suite: Suite) -> str:
    suite_rules = suite.rules
    parts = {
        "floor": suite_rules.floor and format_percent(suite_rules.floor),
        "must_pass": len(suite_rules.must_pass),
        "pinned": suite_rules.pinned,
        "accepted": suite_rules.baseline_from,
        "by": suite_rules.by,
        "own": truncate_text(", ".join(suite.custom_checks), 200),
    }
    descriptions = [translate(f"suite.rule.{key}", count=value) for key, value in parts.items() if value]
    return SEPARATOR.join(descriptions) or translate("suite.no_rules")


def describe_schedule(schedule: Schedule) -> str:
    config = schedule.config
    next_time = format_local_time(schedule.next_at.astimezone(ZoneInfo(config.zone)))
    state = translate("schedule.paused" if schedule.is_paused else "schedule.next", time=next_time, zone=config.zone)
    return SEPARATOR.join([state, config.cron, *_describe_schedule_mode(config)])


def describe_schedule_config(config: ScheduleConfig) -> str:
    """Describe `config`, without any time-dependent state."""
    mentions = [translate("schedule.mentions", count=len(config.mentions))] if config.mentions else []
    return SEPARATOR.join([f"{config.cron} ({config.zone})", *_describe_schedule_mode(config), *mentions])


def _describe_schedule_mode(config: ScheduleConfig) -> list[str]:
    source = translate("schedule.asks" if config.asks else "schedule.sums_up")
    return [source, translate("schedule.only_changes" if config.only_changes else "schedule.every_time")]


def describe_custom_rule(rule: CustomRule, max_length: int = 1000) -> str:
    parts = [" ".join(rule.text.split())] if rule.kind == "rubric" else rule.phrases
    text = f"“{truncate_text('”, “'.join(parts), max_length)}”"
    minimum = [translate("rule.minimum", rate=format_percent(rule.min_pass_rate))] if rule.min_pass_rate else []
    return SEPARATOR.join([translate(f"rule.is.{rule.kind}", name=rule.name, text=text), *minimum])
