"""A fake of Slack's Web API, response URLs and file transfers."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from aiohttp import web

from bot.sandbox.limits import check_message, check_view
from bot.sandbox.socket_mode import SocketMode
from bot.sandbox.workspace import BOT_ID, BOT_USER, TEAM_ID, Json, SandboxApiError, User, Workspace, generate_id

REQUIRED_SCOPES = {
    "chat.postMessage": "chat:write",
    "chat.postEphemeral": "chat:write",
    "chat.update": "chat:write",
    "conversations.open": "im:write",
    "users.info": "users:read",
    "files.info": "files:read",
    "files.getUploadURLExternal": "files:write",
    "files.completeUploadExternal": "files:write",
}


@dataclass
class WebApi:
    workspace: Workspace
    socket: SocketMode
    bot_token: str = field(default_factory=lambda: generate_id("xoxb-"))
    app_token: str = field(default_factory=lambda: generate_id("xapp-"))
    socket_path: str = field(default_factory=lambda: f"/socket/{generate_id('S')}")

    def __post_init__(self) -> None:
        identity = {"team_id": TEAM_ID, "user_id": BOT_USER, "bot_id": BOT_ID}
        self.methods: dict[str, Callable[[Json], Json]] = {
            "auth.test": lambda _: identity | {"url": self.workspace.url},
            "apps.connections.open": lambda _: {"url": self.create_socket_url()},
            "chat.postMessage": self._post_message,
            "chat.postEphemeral": lambda call: {"message_ts": self._post_message(call, only=call["user"])["ts"]},
            "chat.update": self._update_message,
            "conversations.open": lambda call: {"channel": {"id": self.workspace.open_direct_channel(call["users"])}},
            "conversations.history": self._list_messages,
            "conversations.replies": self._list_messages,
            "users.info": self._get_user_info,
            "users.conversations": self._list_channels,
            "views.publish": self._publish_home,
            "views.open": self._open_view,
            "views.update": self._update_view,
            "files.info": lambda call: {"file": self.workspace.build_file_object(call["file"])},
            "files.getUploadURLExternal": self._begin_upload,
            "files.completeUploadExternal": self._complete_upload,
        }

    def build_routes(self) -> list[web.RouteDef]:
        return [
            web.route("*", "/api/{method}", self._dispatch_method),
            web.post("/respond/{key}", self._handle_response_url),
            web.post("/upload/{file}", self._receive_upload),
            web.get("/files/{file}", self._view_file),
            web.get("/files/download/{file}", self._download_file),
        ]

    def create_socket_url(self) -> str:
        return f"{self.workspace.url.replace('http', 'ws')}{self.socket_path}?ticket={self.socket.issue_ticket()}"

    @property
    def _scopes(self) -> list[str]:
        return list(self.workspace.manifest["oauth_config"]["scopes"]["bot"])

    def _require_scope(self, scope: str | None) -> None:
        if scope and scope not in self._scopes:
            raise SandboxApiError("missing_scope")

    async def _dispatch_method(self, request: web.Request) -> web.Response:
        name = request.match_info["method"]
        is_json = request.content_type == "application/json"
        arguments: Json = {**request.query, **(await request.json() if is_json else await request.post())}
        token = self.app_token if name == "apps.connections.open" else self.bot_token
        try:
            if request.headers.get("Authorization") != f"Bearer {token}":
                raise SandboxApiError("invalid_auth")
            if name not in self.methods:
                raise SandboxApiError("unknown_method")
            self._require_scope(REQUIRED_SCOPES.get(name))
            headers = {"x-oauth-scopes": ",".join(self._scopes)}
            return web.json_response({"ok": True, **self.methods[name](arguments)}, headers=headers)
        except SandboxApiError as error:
            code, *detail = error.args
            return web.json_response({"ok": False, "error": code, "response_metadata": {"messages": detail}})

    def _require_membership(self, channel: str) -> str:
        if channel not in self.workspace.channels:
            raise SandboxApiError("channel_not_found")
        if not self.workspace.channels[channel].has_bot:
            raise SandboxApiError("not_in_channel")
        return channel

    def _post_message(self, call: Json, only: str | None = None) -> Json:
        channel = self._require_membership(call["channel"])
        optional_fields = {key: call.get(key) for key in ("thread_ts", "metadata")}
        message = self.workspace.add_message(channel, BOT_USER, only=only, **optional_fields, **_parse_content(call))
        return {"channel": channel, "ts": message["ts"], "message": message}

    def _update_message(self, call: Json) -> Json:
        message = self.workspace.get_message(self._require_membership(call["channel"]), call["ts"])
        if message["user"] != BOT_USER or "only" in message:
            raise SandboxApiError("cant_update_message")
        if len(call.get("text", "")) > 4000:
            raise SandboxApiError("msg_too_long")
        message.update(_parse_content(call))
        self.workspace.notify_change()
        return {"channel": message["channel"], "ts": message["ts"]}

    def _list_messages(self, call: Json) -> Json:
        """Return a channel's top-level messages, newest first, or with `ts` a thread's messages, oldest first."""
        channel, thread_ts = self._require_membership(call["channel"]), call.get("ts")
        self._require_scope(f"{self.workspace.channels[channel].kind}:history")
        with_metadata = str(call.get("include_all_metadata")).lower() in ("1", "true")
        messages = [
            {key: value for key, value in message.items() if key != "metadata" or with_metadata}
            for message in self.workspace.messages
            if (message["channel"], message.get("thread_ts"), message.get("only")) == (channel, thread_ts, None)
            and float(message["ts"]) > float(call.get("oldest", 0))
        ]
        messages = [self.workspace.get_message(channel, thread_ts), *messages] if thread_ts else messages[::-1]
        return _paginate("messages", messages, call)

    def _get_user_info(self, call: Json) -> Json:
        user = self.workspace.users.get(call["user"]) or User(call["user"])
        locale = {"locale": user.locale} if str(call.get("include_locale")).lower() in ("1", "true") else {}
        return {"user": {"id": call["user"], "tz": user.tz, "profile": {"display_name": user.name}, **locale}}

    def _list_channels(self, call: Json) -> Json:
        kinds = [{"public_channel": "channels", "private_channel": "groups"}[kind] for kind in call["types"].split(",")]
        for kind in kinds:
            self._require_scope(f"{kind}:read")
        user = call.get("user")
        channels = [
            {"id": key, "name": channel.name}
            for key, channel in self.workspace.channels.items()
            if channel.kind in kinds
            and (channel.has_bot or (user and not channel.is_private))
            and (not user or channel.members is None or user in channel.members)
        ]
        return _paginate("channels", channels, call)

    def _publish_home(self, call: Json) -> Json:
        if not self.workspace.manifest["features"]["app_home"]["home_tab_enabled"]:
            raise SandboxApiError("not_enabled")
        check_view(call["view"])
        self.workspace.homes[call["user_id"]] = call["view"]
        self.workspace.notify_change()
        return {"view": call["view"]}

    def _open_view(self, call: Json) -> Json:
        return self._show_view(self.workspace.consume_trigger(call["trigger_id"]), call["view"], generate_id("V"))

    def _update_view(self, call: Json) -> Json:
        for user, view in self.workspace.views.items():
            if view["id"] == call["view_id"]:
                return self._show_view(user, call["view"], view["id"])
        raise SandboxApiError("not_found")

    def _show_view(self, user: str, view: Json, view_id: str) -> Json:
        check_view(view)
        if any(block.get("element", {}).get("type") == "file_input" for block in view["blocks"]):
            self._require_scope("files:read")
        return {"view": self.workspace.show_form(user, view, view_id)}

    def _begin_upload(self, call: Json) -> Json:
        if self.workspace.upload_refusal:
            raise SandboxApiError(self.workspace.upload_refusal)
        file = self.workspace.add_file(call["filename"])
        return {"file_id": file.id, "upload_url": f"{self.workspace.url}/upload/{file.id}"}

    async def _receive_upload(self, request: web.Request) -> web.Response:
        if not (file := self.workspace.files.get(request.match_info["file"])):
            raise web.HTTPNotFound
        file.data = await request.read()
        return web.Response(text=f"OK - {len(file.data)}")

    def _complete_upload(self, call: Json) -> Json:
        files = [self.workspace.build_file_object(entry["id"]) for entry in json.loads(call["files"])]
        content = {"text": call.get("initial_comment"), "thread_ts": call.get("thread_ts"), "files": files}
        self.workspace.add_message(self._require_membership(call["channel_id"]), BOT_USER, **content)
        return {"files": files}

    async def _view_file(self, request: web.Request) -> web.Response:
        """Serve a file, but redirect a PDF to another host as Slack does. Here the other host is `localhost`."""
        file = self.workspace.files.get(request.match_info["file"])
        if file and file.name.lower().endswith(".pdf") and request.url.host != "localhost":
            raise web.HTTPFound(request.url.with_host("localhost"))
        return await self._download_file(request)

    async def _download_file(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"Bearer {self.bot_token}" or "files:read" not in self._scopes:
            return web.Response(text="<!doctype html><title>Sign in</title>", content_type="text/html")
        if not (file := self.workspace.files.get(request.match_info["file"])):
            raise web.HTTPNotFound
        return web.Response(body=file.data)

    async def _handle_response_url(self, request: web.Request) -> web.Response:
        response_url = self.workspace.responders.get(request.match_info["key"])
        if not response_url or not response_url.remaining_uses or time.monotonic() > response_url.expires_at:
            raise web.HTTPNotFound(text="expired_url")
        response_url.remaining_uses -= 1
        call = await request.json()
        try:
            content = _parse_content(call)
        except SandboxApiError as error:
            raise web.HTTPBadRequest(text=error.args[0]) from None
        # As in Slack, a reply to a click replaces the clicked message unless it says otherwise.
        if response_url.source and call.get("replace_original", True):
            response_url.source.update(content)
            self.workspace.notify_change()
        else:
            recipient = None if call.get("response_type") == "in_channel" else response_url.user
            content |= {"thread_ts": call.get("thread_ts"), "only": recipient}
            self.workspace.add_message(response_url.channel, BOT_USER, **content)
        return web.Response(text="ok")


def _paginate(key: str, items: list[Json], call: Json) -> Json:
    start = int(call.get("cursor") or 0)
    end = start + int(call.get("limit") or 100)
    return {key: items[start:end], "response_metadata": {"next_cursor": str(end) if items[end:] else ""}}


def _parse_content(call: Json) -> Json:
    if not call.get("text") and not call.get("blocks"):
        raise SandboxApiError("no_text")
    check_message(call.get("blocks") or [])
    return {"text": call.get("text", ""), "blocks": call.get("blocks") or []}
