"""Health checks of Gradebot's dependencies, with a remedy for each failure."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from bot.operations.monitors.definitions import build_monitor_request, find_monitor, format_utc_time
from bot.operations.monitors.sampling import format_loss
from bot.operations.runs.targets import probe_target
from bot.operations.runtime.access import Permission, is_channel_allowed, operation
from bot.operations.runtime.context import Context
from bot.operations.runtime.errors import to_notice
from bot.operations.suites import schedules, suites
from evaluators.catalogue import Notice
from evaluators.core.cases import Answer, Case
from evaluators.errors import CodedError, InputError, ModelError
from evaluators.models import local
from evaluators.models.session import Models
from evaluators.scoring.judged import QA
from storage import backup, spending, traffic
from storage.schedules import Schedule, list_suite_schedules
from storage.store import StorageError, find_buggy_sqlite_version

LOW_DISK_BYTES = 500 * 2**20
OVERDUE_THRESHOLD = timedelta(minutes=5)


@dataclass(frozen=True)
class HealthCheckResult:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: Notice | Schedule


class HealthCheckWarning(CodedError):
    """Raised by a health check that passes with a warning."""


async def run_health_check(check: str, probe: Awaitable[Notice | Schedule]) -> HealthCheckResult:
    try:
        return HealthCheckResult(check, "ok", await probe)
    except HealthCheckWarning as warning:
        return HealthCheckResult(check, "warning", to_notice(warning))
    except (CodedError, StorageError) as error:
        return HealthCheckResult(check, "failed", to_notice(error))
    except OSError as error:
        return HealthCheckResult(check, "failed", Notice.from_text(str(error)))


@operation(Permission.OPERATE)
async def run_health_checks(context: Context) -> AsyncIterator[HealthCheckResult]:
    """Yield the result of each health check. This sends one small request to each model and each target."""
    yield await run_health_check("database", _check_database(context))
    if version := find_buggy_sqlite_version():
        yield HealthCheckResult("sqlite", "warning", Notice("doctor.sqlite_bug", version=version))
    yield await run_health_check("judge", _check_judge(context))
    yield await run_health_check("embeddings", _check_embeddings(context))
    if context.settings.daily_budget is not None:
        yield await run_health_check("budget", _check_budget(context))
    for name in context.settings.targets:
        yield await run_health_check(f"target {name}", _check_target(context, name))
    for name in context.settings.monitors:
        yield await run_health_check(f"monitor {name}", _check_monitor(context, name))
    monitored_services = {options.service for options in context.settings.monitors.values()}
    span_counts = await context.store.read(traffic.get_unknown_services)
    if names := [f"{name} ({count:,})" for name, count in span_counts.items() if name not in monitored_services]:
        yield HealthCheckResult("traces", "warning", Notice("monitor.doctor.unknown_services", names=", ".join(names)))
    for schedule in await schedules.list_schedules(context.as_operator()):
        yield await run_health_check(f"schedule {schedule.id}", _check_schedule(context, schedule))


async def _check_database(context: Context) -> Notice:
    path = context.store.path
    try:
        await asyncio.to_thread(backup.validate_database, path)
    except StorageError as error:
        raise InputError("doctor.damaged", path=path, cause=error) from None
    await context.store.write(spending.add_daily_cost, 0.0)
    if (free_bytes := shutil.disk_usage(path.parent).free) < LOW_DISK_BYTES:
        raise HealthCheckWarning("doctor.low_disk", path=path, megabytes=free_bytes >> 20)
    return Notice("doctor.database", path=path)


async def _check_judge(context: Context) -> Notice:
    config = context.settings.models
    if config.is_judge_ignored:
        raise HealthCheckWarning("load.judge_ignored", model=config.judge_model)
    if not config.is_available:
        return Notice("help.builtin")
    config.require_key()
    models = Models(context.services.get_endpoint(config), config)
    case = Case("doctor", "What is the capital of Japan?", ("Tokyo",))
    grade = await QA(config=config, session=models).request_grade(case, Answer("It is Tokyo."))
    if not grade.passed:
        raise InputError("doctor.judge_wrong", judge=config.judge_model, reasoning=grade.reasoning)
    if models.warnings:
        raise HealthCheckWarning(Notice.join([Notice("doctor.judge", judge=config.judge_model), *models.warnings]))
    return Notice("doctor.judge", judge=config.judge_model)


async def _check_embeddings(context: Context) -> Notice:
    config = context.settings.models
    if model := config.local_embedding_model:
        dimension_count = len((await asyncio.to_thread(local.embed_texts, model, ["Tokyo"]))[0])
        return Notice("doctor.embeddings", model=model, size=dimension_count)
    if not config.is_available:
        return Notice("doctor.no_embeddings")
    try:
        vector = await Models(context.services.get_endpoint(config), config).embed("Tokyo")
    except ModelError as error:
        raise HealthCheckWarning("doctor.embeddings_failed", cause=error) from None
    return Notice("doctor.embeddings", model=config.embedding_model, size=len(vector))


async def _check_budget(context: Context) -> Notice:
    config = context.settings.models
    used_models = {config.judge_model, config.writer, config.embedding_model} if config.is_available else set()
    used_models |= {target.model for target in context.settings.targets.values() if target.kind == "model"}
    if unpriced_models := sorted(model for model in used_models if not context.services.get_price(model)):
        raise HealthCheckWarning("doctor.unpriced", models=", ".join(unpriced_models))
    cost_today = await context.store.read(spending.get_cost_today)
    return Notice("doctor.budget", spent=cost_today, budget=context.settings.daily_budget)


async def _check_target(context: Context, name: str) -> Notice:
    if cause := await probe_target(context, name, str(Notice("doctor.question"))):
        raise InputError("doctor.target_failed", name=name, cause=cause)
    return Notice("doctor.target")


async def _check_monitor(context: Context, name: str) -> Notice:
    monitor, settings = await find_monitor(context, name), context.settings
    build_monitor_request(context, monitor)
    pending = await context.store.read(traffic.get_pending_traffic, monitor.suite.id)
    losses = await context.store.read(traffic.get_losses, name)
    if no_content_count := pending.no_content_count + losses.pop("no_content", 0):
        losses["no_content"] = no_content_count
    warnings = [format_loss(kind, count) for kind, count in losses.items()]
    if monitor.options.service and not (settings.api_token or settings.trace_token):
        warnings.append(Notice("monitor.doctor.no_token"))
    if monitor.options.channel and not await context.store.read(list_suite_schedules, monitor.suite.id):
        warnings.append(Notice("monitor.doctor.no_schedule"))
    if pending.last_answer_at:
        last_answer_time = format_utc_time(pending.last_answer_at)
        state = Notice("monitor.doctor.waiting", count=pending.answer_count, time=last_answer_time)
    else:
        state, warnings = Notice("monitor.never", name=name), warnings or [Notice("monitor.doctor.how_to_send")]
    if warnings:
        raise HealthCheckWarning(Notice.join([state, *warnings]))
    return state


async def _check_schedule(context: Context, schedule: Schedule) -> Schedule:
    if schedule.config.asks:
        suite = await suites.find_suite(context.as_operator(), schedule.suite_id)
        if suite.is_monitor:
            build_monitor_request(context, await find_monitor(context, suite.name))
        else:
            suites.build_suite_request(context, suite, suites.require_runnable_definition(suite))
    if not is_channel_allowed(context.settings, schedule.scope.channel):
        raise InputError("error.channel_not_allowed")
    if not schedule.is_paused and schedule.next_at + OVERDUE_THRESHOLD < schedules.get_current_time():
        due_time = format_utc_time(schedule.next_at.timestamp())
        raise HealthCheckWarning("doctor.overdue", name=schedule.suite, time=due_time)
    return schedule
