"""The `demo` and `serve` commands."""

import gc
import logging
import signal
from contextlib import suppress
lazy import asyncio
lazy import threading
lazy import webbrowser

import click

from bot.cli import common
from bot.cli.common import echo, exit_on_error, option, run_with_context
from evaluators.catalogue import translate
lazy from bot.cli.demo import DEMO_ACTOR, build_example_targets, post_history, seed_history
lazy from bot.cli.demo_traffic import MONITORS, post_traffic, seed_traffic
lazy from bot.cli.logs import start_logging
lazy from bot.operations.runtime.context import Context
lazy from bot.operations.runtime.services import open_services
lazy from bot.sandbox.server import open_sandbox
lazy from bot.server.process import serve_http_mode, serve_socket_mode, serve_without_slack
lazy from bot.settings import Settings, SlackSettings
lazy from bot.slack.network import exempt_from_proxy

log = logging.getLogger(__name__)

_PORT_RANGE = click.IntRange(0, 65535)


@common.command("demo")
@option("--port", type=_PORT_RANGE, default=8765, show_default=True, metavar="N")
@option("--no-browser", is_flag=True)
def run_demo(port: int, no_browser: bool) -> None:
    async def run_command() -> None:
        settings = Settings.load(default_database="gradebot-demo.db")
        # A proxy on another machine cannot reach the sandbox.
        exempt_from_proxy("127.0.0.1")
        stop = asyncio.Event()
        async with open_sandbox(port) as sandbox:
            api = sandbox.api
            slack = SlackSettings(bot_token=api.bot_token, app_token=api.app_token, api_url=sandbox.api_url)
            examples = {"targets": settings.targets | build_example_targets(), "monitors": settings.monitors | MONITORS}
            settings = settings.model_copy(update={"slack": slack, **examples})
            async with open_services(settings) as services, serve_socket_mode(services, stop=stop) as bot:
                context = Context.create(services, DEMO_ACTOR)
                await seed_history(context)
                await seed_traffic(context.as_operator())
                await post_traffic(bot, context)
                await post_history(bot, context)
                if not no_browser:
                    threading.Thread(target=webbrowser.open, args=[sandbox.url], daemon=True).start()
                await _wait_for_stop(translate("cli.demo_ready", url=sandbox.url, database=settings.database), stop)

    start_logging(logging.WARNING)
    with exit_on_error():
        asyncio.run(run_command())


@common.command("serve")
@option("--http", is_flag=True)
@option("--host", default="127.0.0.1", show_default=True)
@option("--port", type=_PORT_RANGE, metavar="N", help_code="cli.serve_port")
def run_server(http: bool, host: str, port: int | None) -> None:
    async def run_command(context: Context) -> None:
        address = (host, 3000 if port is None else port)
        stop, settings = asyncio.Event(), context.settings
        routes_address = address if port is not None or settings.api_token or settings.trace_token else None
        if http:
            async with serve_http_mode(context.services, *address) as url:
                await _wait_for_stop(translate("cli.http_ready", url=url), stop)
        elif settings.slack.bot_token or settings.slack.app_token:
            async with serve_socket_mode(context.services, routes_address, stop):
                await _wait_for_stop(translate("cli.socket_ready"), stop)
        else:
            async with serve_without_slack(context.services, routes_address):
                await _wait_for_stop(translate("cli.ready_without_slack"), stop)

    start_logging(logging.INFO)
    run_with_context(run_command)


async def _wait_for_stop(ready_message: str, stop: asyncio.Event) -> None:
    for signum in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    # Every request creates reference cycles, which would accumulate for hours at the CLI's threshold.
    gc.freeze()
    gc.set_threshold(5_000)
    echo(ready_message)
    log.info("Started")
    await stop.wait()
    log.info("Stopping")
