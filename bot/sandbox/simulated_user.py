"""Translate a user's actions into the payloads that Slack would send the bot."""

import html
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from bot.sandbox.limits import check_view
from bot.sandbox.socket_mode import NotAcknowledgedError, SocketMode
from bot.sandbox.workspace import APP_ID, BOT_USER, TEAM_ID, Json, SandboxApiError, Workspace, generate_id

SYSTEM_USER = "USLACK"
MAX_FORM_FILE_BYTES = 10 * 1024 * 1024
MAX_FORM_FILES = 10

_MARKUP_PATTERN = re.compile(
    r"(?P<url>https?://[^\s|<>\"]*[^\s|<>\".,)])|(?P<mail>\b[\w.+-]+@[a-z0-9-]+\.[a-z.]*[a-z])"
    r"|(?P<domain>\b[a-z0-9-]+(?:\.[a-z0-9-]+)*\.(?:com|org|net|io|jp|cn)\b)|(?P<bot>@gradebot\b)"
    r"|(?P<everyone>@(?:channel|here)\b)|[&<>]",
    re.I | re.A,
)


def encode_slack_text(text: str) -> str:
    """Encode `text` as Slack does, with HTML entities, links and mentions."""

    def encode_match(match: re.Match[str]) -> str:
        word = html.escape(match[0], quote=False)
        return {
            "url": f"<{word}>",
            "mail": f"<mailto:{word}|{word}>",
            "domain": f"<http://{word}|{word}>",
            "bot": f"<@{BOT_USER}>",
            "everyone": f"<!{word[1:]}>",
        }.get(match.lastgroup or "", word)

    return _MARKUP_PATTERN.sub(encode_match, text)


@dataclass(frozen=True)
class SimulatedUser:
    """Form and menu values are given by block id: text, an option's value, or a list of values or file ids."""

    workspace: Workspace
    socket: SocketMode
    id: str

    async def type(
        self, channel: str, text: str, files: Sequence[str] = (), thread_ts: str | None = None
    ) -> Json | None:
        """Send `text` as a message or a slash command. Return the event payload, if the bot was sent one."""
        if not text.startswith("/"):
            return await self._post_message(channel, text, files, thread_ts)
        command, *rest = text.split(maxsplit=1)
        commands = [entry["command"] for entry in self.workspace.manifest["features"]["slash_commands"]]
        if thread_ts:
            self._post_ephemeral(channel, f"{command} is not supported in threads.", thread_ts)
        elif command == "/invite":
            self.workspace.channels[channel].has_bot = True
            self.workspace.add_message(channel, SYSTEM_USER, text="Gradebot was added to this channel.")
        elif command in commands:
            arguments = self._link_channels(encode_slack_text("".join(rest)))
            await self._deliver_interaction({"command": command, "text": arguments, "channel_id": channel}, channel)
        else:
            self._post_ephemeral(channel, f"{command} is not a valid command.")
        return None

    async def use_shortcut(self, channel: str, ts: str) -> None:
        callback_id = self.workspace.manifest["features"]["shortcuts"][0]["callback_id"]
        payload = {"type": "message_action", "callback_id": callback_id, "channel": {"id": channel}}
        await self._deliver_interaction(payload | {"message": self.workspace.get_message(channel, ts)}, channel)

    async def click(self, channel: str, ts: str, block: int, action_id: str, values: Json) -> None:
        """Press a button or choose a menu option in the message's block at index `block`."""
        message = self.workspace.get_message(channel, ts)
        blocks = _assign_block_ids(message["blocks"])
        container = {"type": "message", "message_ts": ts, "channel_id": channel, "is_ephemeral": "only" in message}
        payload = {"channel": {"id": channel}, "container": container, "state": self._build_state(blocks, values)}
        # Slack does not keep an ephemeral message, so it cannot send one back.
        payload |= {} if "only" in message else {"message": message}
        action = self._build_action(blocks[block], action_id, values)
        await self._deliver_interaction(payload | action, channel, message)

    async def change_form(self, block_id: str, values: Json, action_id: str | None = None) -> None:
        """Use a control in the open form. `action_id` is needed only where the block has several."""
        view = self._build_view(values)
        block = {block.get("block_id"): block for block in view["blocks"]}[block_id]
        payload = {"container": {"type": "view", "view_id": view["id"]}, "view": view}
        action_id = action_id or _list_interactive_elements(block)[0]["action_id"]
        await self._deliver_interaction(payload | self._build_action(block, action_id, values))

    async def submit_form(self, values: Json) -> dict[str, str]:
        """Submit the open form, and return its errors by block id. With none, it was closed or updated."""
        view = self._build_view(values)
        if errors := self._validate_form(view):
            return errors
        if (ack := await self._deliver_interaction({"type": "view_submission", "view": view})) is None:
            return {"": "Gradebot did not answer in time. Try again."}
        if ack.get("response_action") == "errors":
            return dict(ack["errors"])
        if self.workspace.views.get(self.id, {}).get("id") != view["id"]:
            return {}
        match ack.get("response_action"):
            case None | "clear":
                self.close_form()
            case "update":
                try:
                    check_view(ack["view"])
                except SandboxApiError as error:
                    return {"": f"Slack would refuse Gradebot's next form: {error.args[-1]}."}
                self.workspace.show_form(self.id, ack["view"], view["id"])
            case response_action:
                return {"": f"The sandbox cannot show the response action “{response_action}”."}
        return {}

    def close_form(self) -> None:
        self.workspace.views.pop(self.id, None)
        self.workspace.notify_change()

    async def edit(self, channel: str, ts: str, text: str | None) -> None:
        """Edit one of the user's own messages, or delete it if `text` is None."""
        message = self.workspace.get_message(channel, ts)
        if message["user"] != self.id:
            raise SandboxApiError("cant_update_message")
        event_ts = self.workspace.generate_ts()
        event = {"channel": channel, "ts": event_ts, "hidden": True, "previous_message": dict(message)}
        if text is None:
            self.workspace.messages.remove(message)
            event |= {"subtype": "message_deleted", "deleted_ts": ts}
        else:
            message.update(text=encode_slack_text(text), edited={"user": self.id, "ts": event_ts})
            event |= {"subtype": "message_changed", "message": message}
        self.workspace.notify_change()
        await self._send_message_event(channel, event)

    async def open_home(self) -> None:
        channel = self.workspace.open_direct_channel(self.id)
        await self._send_event({"type": "app_home_opened", "user": self.id, "channel": channel, "tab": "home"})

    async def _post_message(self, channel: str, text: str, files: Sequence[str], thread_ts: str | None) -> Json | None:
        content = {"text": encode_slack_text(text), "files": list(map(self.workspace.build_file_object, files))}
        message = self.workspace.add_message(channel, self.id, thread_ts=thread_ts, **content)
        conversation, is_mention = self.workspace.channels[channel], f"<@{BOT_USER}>" in message.get("text", "")
        if is_mention and not conversation.has_bot:
            self._post_ephemeral(channel, "Gradebot is not in this channel. Type /invite @Gradebot to add it.")
        if files and conversation.is_shared:
            # In a Slack Connect channel, an event says only that there is a file.
            stub = {"mode": "file_access", "file_access": "check_file_info"}
            message = {**message, "files": [{"id": file, **stub} for file in files]}
        # A mention in a channel reaches the bot twice, as in Slack.
        payload = await self._send_message_event(channel, message | ({"subtype": "file_share"} if files else {}))
        if is_mention and conversation.has_bot and not conversation.is_im:
            return await self._send_event({**message, "type": "app_mention"})
        return payload

    async def _send_message_event(self, channel: str, event: Json) -> Json | None:
        conversation = self.workspace.channels[channel]
        event = {**event, "type": "message", "channel_type": conversation.kind.removesuffix("s")}
        return await self._send_event(event, f"message.{conversation.kind}") if conversation.has_bot else None

    async def _send_event(self, event: Json, subscription: str | None = None) -> Json | None:
        """Send `event` if the manifest has `subscription`, which defaults to the event's type."""
        subscriptions = self.workspace.manifest["settings"]["event_subscriptions"]["bot_events"]
        if (subscription or event["type"]) not in subscriptions:
            return None
        payload = {"type": "event_callback", "team_id": TEAM_ID, "event_id": generate_id("Ev"), "event": event}
        for attempt in (0, 1):
            with suppress(NotAcknowledgedError):
                await self.socket.deliver("events_api", payload, attempt)
                break
        return payload

    async def _deliver_interaction(self, payload: Json, channel: str = "", source: Json | None = None) -> Json | None:
        """Send a slash command or an interactive payload as this user. Return the acknowledgement, or None."""
        if "command" in payload:
            kind, payload = "slash_commands", payload | {"team_id": TEAM_ID, "user_id": self.id}
        else:
            kind, payload = "interactive", payload | {"team": {"id": TEAM_ID}, "user": {"id": self.id}}
        payload |= {"api_app_id": APP_ID, "trigger_id": self.workspace.issue_trigger(self.id)}
        if channel:
            payload["response_url"] = self.workspace.create_response_url(channel, self.id, source)
        with suppress(NotAcknowledgedError):
            return await self.socket.deliver(kind, payload)
        if channel:
            subject = payload.get("command", "That")
            self._post_ephemeral(channel, f"{subject} failed with the error “operation_timeout”.")
        return None

    def _link_channels(self, text: str) -> str:
        links = {channel.name: f"<#{key}|{channel.name}>" for key, channel in self.workspace.channels.items()}
        return re.sub(r"(?<!\S)#([\w-]+)", lambda match: links.get(match[1], match[0]), text)

    def _post_ephemeral(self, channel: str, text: str, thread_ts: str | None = None) -> None:
        self.workspace.add_message(channel, SYSTEM_USER, text=text, only=self.id, thread_ts=thread_ts)

    def _build_view(self, values: Json) -> Json:
        view = self.workspace.views[self.id]
        blocks = _assign_block_ids(view["blocks"])
        return {**view, "blocks": blocks, "state": self._build_state(blocks, values)}

    def _build_action(self, block: Json, action_id: str, values: Json) -> Json:
        element = {element["action_id"]: element for element in _list_interactive_elements(block)}[action_id]
        value = self._build_element_value(element, block, values)
        return {"type": "block_actions", "actions": [{"action_id": action_id, "block_id": block["block_id"], **value}]}

    def _build_state(self, blocks: list[Json], values: Json) -> Json:
        state: dict[str, Json] = {}
        for block in blocks:
            for element in _list_interactive_elements(block):
                if element["type"] != "button":
                    value = self._build_element_value(element, block, values)
                    state.setdefault(block["block_id"], {})[element["action_id"]] = value
        return {"values": state}

    def _build_element_value(self, element: Json, block: Json, values: Json) -> Json:
        entered: Any = values.get(block["block_id"])
        options = {option["value"]: option for option in element.get("options", [])}
        match element["type"]:
            case "button":
                value = {"value": element.get("value")}
            case "plain_text_input":
                value = {"value": (element.get("initial_value") if entered is None else entered) or None}
            case "file_input":
                value = {"files": list(map(self.workspace.build_file_object, entered or []))}
            case "timepicker" | "conversations_select" | "multi_users_select" as kind:
                name = {"timepicker": "time", "conversations_select": "conversation"}.get(kind, "users")
                value = {f"selected_{name}": element.get(f"initial_{name}") if entered is None else entered or None}
            case "static_select" | "radio_buttons":
                value = {"selected_option": element.get("initial_option") if entered is None else options.get(entered)}
            case _ if entered is None:
                value = {"selected_options": element.get("initial_options", [])}
            case _:
                value = {"selected_options": [options[option_value] for option_value in entered]}
        return {"type": element["type"], **value}

    def _validate_form(self, view: Json) -> dict[str, str]:
        """Return the errors of Slack's client-side validation, by block id."""
        errors = {}
        for block in (block for block in view["blocks"] if block["type"] == "input"):
            element = block["element"]
            entered = view["state"]["values"][block["block_id"]][element["action_id"]]
            if not block.get("optional") and not any(value for key, value in entered.items() if key != "type"):
                errors[block["block_id"]] = "Please complete this required field."
            elif len(entered.get("value") or "") > element.get("max_length", 3000):
                errors[block["block_id"]] = "This text is too long."
            elif len(entered.get("files", [])) > (max_files := element.get("max_files", MAX_FORM_FILES)):
                errors[block["block_id"]] = f"This field takes {max_files} file{'s' if max_files > 1 else ''} at most."
            elif any(file["size"] > MAX_FORM_FILE_BYTES for file in entered.get("files", [])):
                errors[block["block_id"]] = "A form takes files of up to 10 MB."
        return errors


def _assign_block_ids(blocks: list[Json]) -> list[Json]:
    """Give each block an id, as Slack does. The default is its index, which the page uses too."""
    return [{"block_id": str(index), **block} for index, block in enumerate(blocks)]


def _list_interactive_elements(block: Json) -> list[Json]:
    candidates = [*block.get("elements", []), block.get("element"), block.get("accessory")]
    return [element for element in candidates if element and "action_id" in element]
