"""The fake workspace's state: channels, messages, files, views, trigger ids and response URLs."""

import asyncio
import json
import mimetypes
import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

TEAM_ID, APP_ID, BOT_ID, BOT_USER, DEFAULT_USER = "TSANDBOX", "ASANDBOX", "BGRADEBOT", "UGRADEBOT", "UYOU"
SECOND_USER = "UCOLLEAGUE"
MAIN_CHANNEL, UNJOINED_CHANNEL = "CQUALITY", "CRANDOM"

TRIGGER_TTL_SECONDS = 3
RESPONSE_URL_TTL_SECONDS = 30 * 60
RESPONSE_URL_USES = 5


class SandboxApiError(Exception):
    """Slack's `ok: false` response. `args` is the error code and any details."""


@dataclass
class Channel:
    name: str
    has_bot: bool = True
    is_im: bool = False
    is_private: bool = False
    # None means all users.
    members: list[str] | None = None
    # Whether it is a Slack Connect channel.
    is_shared: bool = False

    @property
    def kind(self) -> str:
        """The channel type, as Slack names it in events and scopes."""
        return "im" if self.is_im else "groups" if self.is_private else "channels"

    def is_visible_to(self, user: str) -> bool:
        return not (self.is_im or self.is_private) or self.members is None or user in self.members


@dataclass
class User:
    name: str
    locale: str = "en-US"
    tz: str = "UTC"


@dataclass
class File:
    id: str
    name: str
    data: bytes = b""


@dataclass
class ResponseUrl:
    """`source` is the message whose button click created the URL."""

    channel: str
    user: str
    source: Json | None
    expires_at: float
    remaining_uses: int = RESPONSE_URL_USES


class Workspace:
    def __init__(self) -> None:
        self.url = ""
        # A copy of deploy/slack-manifest.json, which a wheel does not hold. A test keeps the two equal.
        self.manifest: Json = json.loads((Path(__file__).parent / "manifest.json").read_bytes())
        self.users = {DEFAULT_USER: User("You"), SECOND_USER: User("Colleague")}
        self.channels = {MAIN_CHANNEL: Channel("llm-quality"), UNJOINED_CHANNEL: Channel("random", has_bot=False)}
        for user in self.users:
            self.open_direct_channel(user)
        self.messages: list[Json] = []
        self.files: dict[str, File] = {}
        # If set, every upload fails with this error code, as when an admin restricts uploads.
        self.upload_refusal: str | None = None
        # Each user's App Home view and open modal.
        self.homes: dict[str, Json] = {}
        self.views: dict[str, Json] = {}
        self.responders: dict[str, ResponseUrl] = {}
        self._triggers: dict[str, tuple[str, float]] = {}
        self._last_ts = 0
        self._changed = asyncio.Event()

    def get_change_event(self) -> asyncio.Event:
        return self._changed

    def notify_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def add_message(self, channel: str, user: str, **content: Any) -> Json:
        """Add a message. If `content` has `only`, the message is ephemeral and visible to that user."""
        message = {"type": "message", "channel": channel, "user": user, "ts": self.generate_ts()}
        message |= {key: value for key, value in content.items() if value}
        if user == BOT_USER:
            message["bot_id"] = BOT_ID
        in_thread = (other for other in self.messages if other.get("thread_ts") == message["thread_ts"])
        # Slack accepts an ephemeral message for a thread that has not been started, and never shows it.
        if not (user == BOT_USER and "only" in message and "thread_ts" in message and not any(in_thread)):
            self.messages.append(message)
        self.notify_change()
        return message

    def generate_ts(self) -> str:
        self._last_ts = max(self._last_ts + 1, time.time_ns() // 1000)
        return f"{self._last_ts // 10**6}.{self._last_ts % 10**6:06}"

    def get_message(self, channel: str, ts: str) -> Json:
        for message in reversed(self.messages):
            if (message["channel"], message["ts"]) == (channel, ts):
                return message
        raise SandboxApiError("message_not_found")

    def open_direct_channel(self, user: str) -> str:
        self.channels.setdefault(f"D{user}", Channel("Gradebot", is_im=True, members=[user]))
        return f"D{user}"

    def show_form(self, user: str, view: Json, view_id: str) -> Json:
        """Open or replace the modal of `user`, and return the stored view."""
        self.views[user] = {**view, "id": view_id, "hash": generate_id("H")}
        self.notify_change()
        return self.views[user]

    def add_file(self, name: str, data: bytes = b"") -> File:
        file = File(generate_id("F"), name, data)
        self.files[file.id] = file
        return file

    def build_file_object(self, file_id: str) -> Json:
        if not (file := self.files.get(file_id)):
            raise SandboxApiError("file_not_found")
        return {
            "id": file.id,
            "name": file.name,
            "mimetype": mimetypes.guess_type(file.name)[0] or "application/octet-stream",
            "size": len(file.data),
            "is_external": False,
            "url_private": f"{self.url}/files/{file.id}",
            "url_private_download": f"{self.url}/files/download/{file.id}",
        }

    def issue_trigger(self, user: str) -> str:
        trigger = generate_id("trigger-")
        self._triggers[trigger] = (user, time.monotonic() + TRIGGER_TTL_SECONDS)
        return trigger

    def consume_trigger(self, trigger: str) -> str:
        """Invalidate `trigger`, and return the user to whom it was issued."""
        if trigger not in self._triggers:
            raise SandboxApiError("invalid_trigger_id")
        user, expires_at = self._triggers.pop(trigger)
        if time.monotonic() > expires_at:
            raise SandboxApiError("expired_trigger_id")
        return user

    def create_response_url(self, channel: str, user: str, source: Json | None = None) -> str:
        key = generate_id("R")
        self.responders[key] = ResponseUrl(channel, user, source, time.monotonic() + RESPONSE_URL_TTL_SECONDS)
        return f"{self.url}/respond/{key}"


def generate_id(prefix: str) -> str:
    return prefix + secrets.token_hex(6).upper()
