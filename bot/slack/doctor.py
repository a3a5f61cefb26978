"""Check the tokens, the app's scopes, and that the bot is in each channel that it has to report to."""

from collections.abc import AsyncIterator

from bot.operations.operating.doctor import HealthCheckResult, HealthCheckWarning, run_health_check
from bot.operations.runtime.context import Context
from bot.operations.suites import schedules
from bot.slack.app import open_sender, translate_token_errors
from bot.slack.sender import Sender
from evaluators import InputError
from evaluators.catalogue import Notice

# The bot scopes in the app manifest. A test checks that the two lists are equal.
BOT_SCOPES = frozenset(
    {"app_mentions:read", "chat:write", "commands", "files:read", "files:write", "im:history", "im:write", "users:read"}
    | {"channels:history", "channels:read", "groups:history", "groups:read"}
)


async def check_slack(context: Context) -> AsyncIterator[HealthCheckResult]:
    slack = context.settings.slack
    channel_ids = {schedule.scope.channel for schedule in await schedules.list_schedules(context.as_operator())} - {""}
    if not (slack.bot_token or slack.app_token or slack.signing_secret):
        channel_ids |= {monitor.channel for monitor in context.settings.monitors.values() if monitor.channel}
        notice = (
            Notice("doctor.slack_needed", channels=sorted(channel_ids)) if channel_ids else Notice("doctor.no_slack")
        )
        yield HealthCheckResult("slack", "warning" if channel_ids else "ok", notice)
        return
    scope_headers: list[str] = []

    async def check_bot_token(sender: Sender) -> Notice:
        if not slack.bot_token:
            raise InputError("error.unset", variables="SLACK_BOT_TOKEN")
        async with translate_token_errors("SLACK_BOT_TOKEN"):
            identity = await sender.call(sender.client.auth_test)
        scope_headers.extend(value for name, value in identity.headers.items() if name.lower() == "x-oauth-scopes")
        return Notice("doctor.signed_in", team=identity.get("team") or identity["team_id"])

    async def check_scopes() -> Notice:
        if not scope_headers:
            raise HealthCheckWarning("doctor.scopes_unknown")
        if missing := BOT_SCOPES - set(scope_headers[0].replace(",", " ").split()):
            raise InputError("doctor.scopes_missing", scopes=", ".join(sorted(missing)))
        return Notice("doctor.scopes")

    async def check_app_token(sender: Sender) -> Notice:
        if not slack.app_token:
            if slack.signing_secret:
                return Notice("doctor.http_only")
            raise InputError("error.unset", variables="SLACK_APP_TOKEN")
        async with translate_token_errors("SLACK_APP_TOKEN"):
            await sender.call(sender.client.apps_connections_open, app_token=slack.app_token)
        return Notice("doctor.socket")

    async def check_channels(sender: Sender, required: set[str]) -> Notice:
        async with translate_token_errors("SLACK_BOT_TOKEN"):
            joined = set(await sender.list_channels(None))
        if missing := required - joined:
            raise InputError("doctor.not_invited", channels=", ".join(sorted(missing)))
        return Notice("doctor.invited")

    async with open_sender(slack) as (sender, _):
        yield (auth := await run_health_check("bot token", check_bot_token(sender)))
        yield await run_health_check("app token", check_app_token(sender))
        if auth.status == "ok":
            yield await run_health_check("scopes", check_scopes())
            if required := {channel for channel in channel_ids if not channel.startswith("D")}:
                yield await run_health_check("channels", check_channels(sender, required))
