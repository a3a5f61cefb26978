"""HTTP routes for the sandbox's web page."""

import asyncio
import json
import tomllib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote

from aiohttp import web

from bot.sandbox.simulated_user import SimulatedUser
from bot.sandbox.socket_mode import SocketMode
from bot.sandbox.workspace import DEFAULT_USER, Json, SandboxApiError, User, Workspace

STATIC_DIRECTORY = Path(__file__).parent / "static"
EXAMPLES_DIRECTORY = Path(__file__).parent / "examples"
_EXAMPLES = tomllib.loads((EXAMPLES_DIRECTORY / "examples.toml").read_text("utf-8"))


@dataclass
class SandboxPage:
    workspace: Workspace
    socket: SocketMode
    is_closing: bool = False

    def build_routes(self) -> list[web.AbstractRouteDef]:
        return [
            web.get("/", self._serve_index),
            web.static("/static", STATIC_DIRECTORY),
            web.static("/examples", EXAMPLES_DIRECTORY),
            web.get("/page/changes", self._stream_snapshots),
            web.post("/page/files", self._upload_file),
            web.get("/page/files/{file}", self._download_file),
            web.post("/page/{act}", self._handle_action),
        ]

    async def _serve_index(self, request: web.Request) -> web.FileResponse:
        self._get_user(request)
        headers = {"Content-Security-Policy": "default-src 'self'"}
        return web.FileResponse(STATIC_DIRECTORY / "index.html", headers=headers)

    def _get_user(self, request: web.Request) -> SimulatedUser:
        """Return the user in the `as` query parameter. It is per request, so that two tabs can be two users."""
        if (user := request.query.get("as", DEFAULT_USER)) not in self.workspace.users:
            raise web.HTTPNotFound(text="The sandbox has no such person.")
        return SimulatedUser(self.workspace, self.socket, user)

    def _build_snapshot(self, user_id: str) -> Json:
        workspace = self.workspace
        channels = {key: asdict(value) for key, value in workspace.channels.items() if value.is_visible_to(user_id)}
        messages = (message for message in workspace.messages if message["channel"] in channels)
        return {
            "you": user_id,
            "channels": channels,
            "messages": [message for message in messages if message.get("only", user_id) == user_id],
            "view": workspace.views.get(user_id),
            "home": workspace.homes.get(user_id),
            "users": {key: user.name for key, user in workspace.users.items()},
            "commands": workspace.manifest["features"]["slash_commands"],
            "shortcut": workspace.manifest["features"]["shortcuts"][0]["name"],
            "examples": _EXAMPLES,
        }

    async def _stream_snapshots(self, request: web.Request) -> web.StreamResponse:
        user_id = self._get_user(request).id
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
        await stream.prepare(request)
        with suppress(ConnectionError):
            while not self.is_closing:
                change = self.workspace.get_change_event()
                await stream.write(f"retry: 1000\ndata: {json.dumps(self._build_snapshot(user_id))}\n\n".encode())
                await change.wait()
                await asyncio.sleep(0.03)
        return stream

    async def _upload_file(self, request: web.Request) -> web.Response:
        file = self.workspace.add_file(request.query["name"], await request.read())
        return web.json_response({"id": file.id, "name": file.name})

    async def _download_file(self, request: web.Request) -> web.Response:
        if not (file := self.workspace.files.get(request.match_info["file"])):
            raise web.HTTPNotFound
        disposition = f"attachment; filename*=UTF-8''{quote(file.name)}"
        return web.Response(body=file.data, headers={"Content-Disposition": disposition})

    async def _handle_action(self, request: web.Request) -> web.Response:
        user, arguments = self._get_user(request), await request.json()
        actions: dict[str, Callable[..., Awaitable[object]]] = {"type": user.type, "edit": user.edit}
        actions |= {"click": user.click, "shortcut": user.use_shortcut, "change": user.change_form}
        try:
            match request.match_info["act"]:
                case name if name in actions:
                    await actions[name](**arguments)
                case "submit":
                    return web.json_response(await user.submit_form(**arguments))
                case "home":
                    await user.open_home()
                case "hello":
                    self.workspace.users[user.id] = User(self.workspace.users[user.id].name, **arguments)
                case "close":
                    user.close_form()
                case _:
                    raise web.HTTPNotFound
        except SandboxApiError, LookupError:
            raise web.HTTPConflict(text="The page is behind the workspace.") from None
        return web.json_response({})
