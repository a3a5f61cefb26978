"""Run the server: its lock, jobs, events, scheduler and HTTP routes, with or without Slack."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from bot.operations.records import Event
from bot.operations.reviews.propagation import propagate_review
from bot.operations.runtime.context import Context, Job
from bot.operations.runtime.events import EventDispatcher
from bot.operations.runtime.health import hold_server_lock
from bot.operations.runtime.jobs import JobRunner
from bot.operations.runtime.services import Services
from bot.operations.suites import reporting
from bot.operations.suites.reporting import DueReports, GradeAndReportJob
from bot.server.api import create_application
from bot.server.reports import log_reports
from bot.server.scheduler import run_scheduler
from evaluators import InputError
lazy from bot.slack.app import attach_slack, translate_token_errors
lazy from bot.slack.context import Bot
lazy from bot.slack.inbox import Inbox, create_events_handler, open_inbox
lazy from bot.slack.jobs.report import submit_report_jobs
lazy from bot.slack.socket_client import SocketClient

type Address = tuple[str, int]


class Server:
    """Owns the process's parts. `stack` closes them, in reverse order."""

    def __init__(self, services: Services, stack: AsyncExitStack) -> None:
        self.context = Context.for_operator(services)
        self.jobs = JobRunner(services)
        self.events = EventDispatcher(services)
        self._stack = stack
        self._bot: Bot | None = None
        stack.enter_context(hold_server_lock(self.context))
        services.preload_modules()
        self.jobs.register(reporting.SlotJob, self._run_slot)
        self.jobs.register(GradeAndReportJob, lambda job: reporting.run_grade_and_report_job(job.context, job.state))
        self.events.register(self._deliver_reports, "report_due")
        self.events.register(self._propagate_reviews, "review_changed")

    async def start(self) -> None:
        """Start the scheduler, and resume the jobs and events that an earlier process left."""
        workspace = self._bot.workspace if self._bot else None
        self._stack.push_async_callback(self.jobs.close)
        await self.jobs.resume_pending(workspace)
        await self._stack.enter_async_context(self.events.run())
        await self._stack.enter_async_context(run_scheduler(self.context, self.jobs, workspace))

    async def start_with_slack(self) -> tuple[Inbox, Bot]:
        app, bot = await self._stack.enter_async_context(attach_slack(self.context.services, self.jobs, self.events))
        self._bot = bot
        await self.start()
        return await self._stack.enter_async_context(open_inbox(app, bot)), bot

    async def listen(self, routes: web.Application, address: Address) -> str:
        """Serve `routes`, and return their base URL."""
        runner = web.AppRunner(routes, access_log=None, shutdown_timeout=2)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, *address).start()
        return f"http://{address[0]}:{runner.addresses[0][1]}"

    def _get_bot(self, workspace: str, channel: str) -> Bot | None:
        """Return the bot if it is attached to `workspace` and there is a `channel` to post in."""
        return self._bot if self._bot and channel and workspace in ("", self._bot.workspace) else None

    async def _run_slot(self, job: Job[reporting.SlotJob]) -> None:
        bot = self._get_bot(job.actor.workspace, job.actor.channel)
        await reporting.run_slot_job(job.context, job.state, bool(bot))

    async def _deliver_reports(self, events: list[Event]) -> None:
        due = DueReports.model_validate_json(events[0].payload)
        if bot := self._get_bot(due.scope.workspace, due.scope.channel):
            await submit_report_jobs(bot, due)
        else:
            await log_reports(self.context, due)

    async def _propagate_reviews(self, events: list[Event]) -> None:
        """Complete the propagation of reviews, in case the process that stored them ended first."""
        for event in events:
            await propagate_review(self.context, event)


@asynccontextmanager
async def serve_without_slack(services: Services, address: Address | None = None) -> AsyncIterator[Server]:
    async with AsyncExitStack() as stack:
        server = Server(services, stack)
        await server.start()
        if address:
            await server.listen(create_application(server.context, server.jobs), address)
        yield server


@asynccontextmanager
async def serve_socket_mode(
    services: Services, address: Address | None = None, stop: asyncio.Event | None = None
) -> AsyncIterator[Bot]:
    """Run the bot in Socket Mode, and serve the health check and the API at `address` if it is set.

    If the socket stays disconnected, `stop` is set, and leaving the block raises `ConnectionError`.
    """
    slack = services.settings.slack
    _require_variables(SLACK_BOT_TOKEN=slack.bot_token, SLACK_APP_TOKEN=slack.app_token)
    async with AsyncExitStack() as stack:
        server = Server(services, stack)
        inbox, bot = await server.start_with_slack()
        connection = SocketClient(bot.sender, bot.http, slack.app_token, inbox.receive)
        # A token that is invalid at startup is not retried.
        async with translate_token_errors("SLACK_APP_TOKEN"):
            socket_url = await connection.request_url()
        listen_task = asyncio.create_task(connection.listen(await connection.connect(socket_url)))
        if stop:
            listen_task.add_done_callback(lambda _: stop.set())
        try:
            if address:
                routes = create_application(server.context, server.jobs, bot.require_member, connection.is_connected)
                await server.listen(routes, address)
            yield bot
        finally:
            listen_task.cancel()
            await asyncio.wait([listen_task])
            await connection.close()
        if not listen_task.cancelled():
            listen_task.result()


@asynccontextmanager
async def serve_http_mode(services: Services, host: str, port: int) -> AsyncIterator[str]:
    """Run the bot over HTTP, and yield the request URL for Slack."""
    slack = services.settings.slack
    _require_variables(SLACK_BOT_TOKEN=slack.bot_token, SLACK_SIGNING_SECRET=slack.signing_secret)
    async with AsyncExitStack() as stack:
        server = Server(services, stack)
        inbox, bot = await server.start_with_slack()
        routes = create_application(server.context, server.jobs, bot.require_member)
        routes.router.add_post("/slack/events", create_events_handler(inbox, slack.signing_secret))
        yield f"{await server.listen(routes, (host, port))}/slack/events"


def _require_variables(**variables: str) -> None:
    if unset := [name for name, value in variables.items() if not value]:
        raise InputError("error.unset", variables=", ".join(unset))
