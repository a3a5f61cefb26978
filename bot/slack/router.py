"""Declare listeners as plain functions of one `SlackRequest`."""

import importlib
import pkgutil
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from slack_bolt.async_app import AsyncAck, AsyncApp

from bot.operations.runtime.context import Context
from bot.slack import listeners, markup
from bot.slack.context import Bot, get_destination, get_thread_destination, is_replay
from bot.slack.form_values import FormMetadata, FormValues
from bot.slack.jobs.base import SlackJobState
from bot.slack.sender import ChannelAccessError, ReplyDestination
from bot.slack.views.blocks import Block, SlackMessage, build_user_message, to_message
from evaluators.catalogue import translate

type Body = Mapping[str, Any]
type Listener = Callable[[SlackRequest], Awaitable[None]]

_routes: list[tuple[str, str, bool, Listener]] = []


class FormErrors(Exception):
    """Keeps the submitted form open, with an error beside each field that `errors` names."""

    def __init__(self, errors: Mapping[str, object]) -> None:
        self.errors = {field: str(error) for field, error in errors.items()}


@dataclass(frozen=True)
class SlackRequest:
    """A command, shortcut, click or form submission."""

    bot: Bot
    body: Body
    dest: ReplyDestination
    context: Context
    # Acknowledges a form submission, after which errors are sent as ephemeral messages. Keywords go to Slack.
    accept: Callable[..., Awaitable[None]]

    @property
    def action_id(self) -> str:
        return str(self.body["actions"][0]["action_id"])

    @property
    def value(self) -> str:
        """The value of the clicked button or the selected option."""
        action = self.body["actions"][0]
        return str(action.get("selected_option", action)["value"])

    @property
    def text(self) -> str:
        """A command's arguments as they were typed."""
        return markup.strip_markup(self.body.get("text", ""))

    @property
    def ids(self) -> list[int]:
        """The colon-separated integers in `value`."""
        return list(map(int, self.value.split(":")))

    @property
    def key(self) -> str:
        """An idempotency key, which is the same when Slack redelivers the request."""
        return str(self.body["view"]["id"] if self.body.get("type") == "view_submission" else self.body["trigger_id"])

    def read_form(self) -> tuple[FormValues, FormMetadata]:
        view = self.body["view"]
        return FormValues.from_state(view["state"]), FormMetadata.model_validate_json(view["private_metadata"])

    def build_metadata(self, about: str = "") -> FormMetadata:
        return FormMetadata(**{key: value for key, value in vars(self.dest).items() if key != "user"}, about=about)

    async def reply(self, message: SlackMessage | str, replace: bool = False) -> None:
        """Send a message that only the user sees."""
        await self.bot.sender.post_ephemeral(self.dest, to_message(message), replace)

    async def announce(self, text: str, blocks: Sequence[Block] = ()) -> None:
        """Tell the channel about the user's change to something that it shares."""
        dest = self.dest
        message = build_user_message(text, dest.user, self.bot.profiles.get_cached(dest.user).name, blocks)
        try:
            await self.bot.sender.post(dest.channel, message, dest.reply_to or dest.thread_ts)
        except ChannelAccessError:
            await self.reply(message)

    async def open_form(self, view: Block) -> None:
        await self.bot.sender.open_form(self.body["trigger_id"], view)

    async def submit_job(self, state: SlackJobState, group: str | None = None) -> bool:
        """Start a job that replies where the request was made. Return False if another job of `group` is pending."""
        state = state.with_destination(self.dest)
        if group:
            return await self.bot.jobs.submit_exclusive(self.context, group, self.key, state)
        await self.bot.jobs.submit(self.context, self.key, state)
        return True

    async def restart_job(self, ticket: str, **changes: object) -> None:
        if not await self.bot.jobs.restart(self.context, ticket, changes) and not is_replay.get():
            await self.reply(translate("error.stale_button"))


def route(kind: str, pattern: str, in_thread: bool = False) -> Callable[[Listener], Listener]:
    """Declare a listener. `kind` is command, shortcut, action or view. `pattern` is a regex, except a command's.

    With `in_thread`, public replies go under the clicked message. Only a view's listener starts unacknowledged, so
    that it can raise `FormErrors` before it calls `accept`.
    """

    def add_route(listener: Listener) -> Listener:
        _routes.append((kind, pattern, in_thread, listener))
        return listener

    return add_route


def register_routes(app: AsyncApp, bot: Bot) -> None:
    """Import every module of `listeners`, and register the routes that they declare."""
    for module in pkgutil.iter_modules(listeners.__path__, f"{listeners.__name__}."):
        importlib.import_module(module.name)
    for kind, pattern, in_thread, listener in _routes:
        matcher = pattern if kind == "command" else re.compile(f"^(?:{pattern})$")
        getattr(app, kind)(matcher)(_adapt_listener(bot, listener, kind == "view", in_thread))


def _adapt_listener(bot: Bot, listener: Listener, is_view: bool, in_thread: bool) -> Callable[..., Awaitable[None]]:
    async def handle(ack: AsyncAck, body: Body) -> None:
        dest = get_thread_destination(body) if in_thread else get_destination(body)
        async with AsyncExitStack() as stack:

            async def accept(**response: Any) -> None:
                await ack(**response)
                await stack.enter_async_context(bot.handle_request(dest))

            if not is_view:
                await accept()
            try:
                await listener(SlackRequest(bot, body, dest, bot.get_context(dest), accept))
            except FormErrors as rejection:
                await ack(response_action="errors", errors=rejection.errors)

    return handle
