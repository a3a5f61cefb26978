"""Construct the Slack app."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from slack_bolt import BoltResponse
from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.web.async_client import AsyncWebClient

from bot.operations.runtime import access
from bot.operations.runtime.context import Context
from bot.operations.runtime.events import EventDispatcher
from bot.operations.runtime.jobs import JobRunner, TransientError
from bot.operations.runtime.services import Services
from bot.settings import SlackSettings
from bot.slack.context import Bot, get_destination
from bot.slack.jobs import custom_rules as rule_jobs
from bot.slack.jobs import evaluate, export, generate, grade, help_reply, report, review, save, stale, thread
from bot.slack.jobs import schedules as schedule_jobs
from bot.slack.jobs.base import SlackJobState, wrap_event_handler, wrap_handler
from bot.slack.listeners import messages, suites
from bot.slack.network import open_session
from bot.slack.outbox import Outbox
from bot.slack.profiles import ProfileCache
from bot.slack.router import Body, register_routes
from bot.slack.sender import Sender, SlackError
from evaluators import InputError
from evaluators.catalogue import translate

_JOB_HANDLERS: dict[type[SlackJobState], Callable[[Any], Awaitable[None]]] = {
    grade.GradeJob: grade.run_grade_job,
    evaluate.EvaluateJob: evaluate.run_evaluate_job,
    generate.GenerateJob: generate.run_generate_job,
    export.ExportJob: export.run_export_job,
    save.SaveJob: save.run_save_job,
    stale.StaleCasesJob: stale.run_stale_job,
    help_reply.HelpJob: help_reply.run_help_job,
    report.ReportJob: report.run_report_job,
    report.StatusReportJob: report.run_status_report_job,
    schedule_jobs.RenderScheduleJob: schedule_jobs.run_render_schedule_job,
    schedule_jobs.NotifyOwnerJob: schedule_jobs.run_notify_owner_job,
    report.RegradeJob: report.run_regrade_job,
    report.BaselineJob: report.run_baseline_job,
    thread.NextPageJob: thread.run_next_page_job,
    review.CommentJob: review.run_comment_job,
    review.ReferenceFixJob: review.run_fix_job,
    review.QuestionJob: review.run_question_job,
    review.ExampleTrialJob: review.run_example_trial_job,
    rule_jobs.RuleTrialJob: rule_jobs.run_rule_trial_job,
}


@asynccontextmanager
async def open_sender(slack: SlackSettings) -> AsyncIterator[tuple[Sender, aiohttp.ClientSession]]:
    async with open_session() as http:
        # `Sender` handles retries and the session selects the proxy, so both are disabled in the SDK.
        client = AsyncWebClient(slack.bot_token, base_url=slack.api_url, session=http, retry_handlers=[])
        client.proxy = None
        yield Sender(client, http), http


@asynccontextmanager
async def attach_slack(
    services: Services, jobs: JobRunner, events: EventDispatcher
) -> AsyncIterator[tuple[AsyncApp, Bot]]:
    """Sign in to Slack, and register its handlers with the server's `jobs` and `events`."""
    async with open_sender(services.settings.slack) as (sender, http):
        async with translate_token_errors("SLACK_BOT_TOKEN"):
            identity = await sender.call(sender.client.auth_test)
        user, profiles = identity["user_id"], ProfileCache(sender, Context.for_operator(services))
        bot = Bot(services, jobs, events, sender, Outbox(sender, user), profiles, http, identity["team_id"], user)
        for state, handler in _JOB_HANDLERS.items():
            jobs.register(state, wrap_handler(bot, handler))
        events.register(wrap_event_handler(bot, thread.handle_run_events), *thread.RUN_EVENT_KINDS)
        events.register(wrap_event_handler(bot, schedule_jobs.handle_schedule_events), "schedule_changed")
        auth = AuthorizeResult.from_auth_test_response(bot_token=sender.client.token, auth_test_response=identity)
        try:
            yield _build_bolt_app(bot, auth), bot
        finally:
            await profiles.close()


def _build_bolt_app(bot: Bot, identity: AuthorizeResult) -> AsyncApp:
    # With an `authorize` of our own, Bolt does not switch to OAuth on seeing SLACK_CLIENT_ID.
    async def authorize() -> AuthorizeResult:
        return identity

    # Below this level, Bolt warns at every start that the token in the environment is not the one it uses.
    logger = logging.getLogger("slack_bolt")
    logger.setLevel(logging.ERROR)
    # Requests over HTTP are verified in `create_events_handler`, before their body is parsed.
    app = AsyncApp(
        name="gradebot",
        client=bot.sender.client,
        authorize=authorize,
        logger=logger,
        request_verification_enabled=False,
        # The inbox acknowledges a request, and has to know when its listener has ended.
        process_before_response=True,
    )

    @app.middleware
    async def check_access(ack: AsyncAck, body: Body, next: Callable[[], Awaitable[BoltResponse]]) -> BoltResponse:
        """Reject a disallowed user or channel. Events are checked by their listeners, which ignore most of them."""
        if "event" in body:
            return await next()
        dest = get_destination(body)
        bot.set_language(bot.profiles.get_cached(dest.user))
        if not (refusal := access.find_denial(bot.get_context(dest))):
            return await next()
        response = await ack()
        state = help_reply.HelpJob(refusal=str(refusal)).with_destination(dest)
        await bot.jobs.submit(bot.get_context(dest), body["trigger_id"], state)
        return response

    register_routes(app, bot)
    messages.register_events(app, bot)
    suites.register_events(app, bot)
    return app


@asynccontextmanager
async def translate_token_errors(variable: str) -> AsyncIterator[None]:
    """Convert a Slack failure into an error that names the token's environment `variable`."""
    try:
        yield
    except SlackError as error:
        raise InputError("error.token", variable=variable, code=error) from None
    except TransientError as cause:
        raise ConnectionError(translate("error.slack_unreachable", cause=cause)) from None
