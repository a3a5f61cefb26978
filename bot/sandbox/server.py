"""Serve the sandbox on loopback."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from bot.sandbox.page import SandboxPage
from bot.sandbox.simulated_user import SimulatedUser
from bot.sandbox.socket_mode import SocketMode
from bot.sandbox.web_api import WebApi
from bot.sandbox.workspace import DEFAULT_USER, Workspace

MAX_REQUEST_BYTES = 1024**3


@dataclass(frozen=True)
class Sandbox:
    workspace: Workspace
    api: WebApi
    socket: SocketMode

    @property
    def url(self) -> str:
        return self.workspace.url

    @property
    def api_url(self) -> str:
        return f"{self.url}/api/"

    def act_as(self, user: str = DEFAULT_USER) -> SimulatedUser:
        return SimulatedUser(self.workspace, self.socket, user)


@web.middleware
async def _require_same_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuse requests that have a foreign Host or Origin.

    Any web page can send requests to loopback, directly or through DNS rebinding, and could make the bot spend money.
    """
    origin = f"http://{request.host}"
    if request.url.host not in ("127.0.0.1", "localhost") or request.headers.get("Origin", origin) != origin:
        raise web.HTTPForbidden
    return await handler(request)


@asynccontextmanager
async def open_sandbox(port: int, middlewares: Sequence[Middleware] = ()) -> AsyncIterator[Sandbox]:
    workspace, socket = Workspace(), SocketMode()
    api, page = WebApi(workspace, socket), SandboxPage(workspace, socket)
    app = web.Application(middlewares=[_require_same_origin, *middlewares], client_max_size=MAX_REQUEST_BYTES)
    app.add_routes([*api.build_routes(), *page.build_routes(), web.get(api.socket_path, socket.accept_connection)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        workspace.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield Sandbox(workspace, api, socket)
    finally:
        page.is_closing = True
        workspace.notify_change()
        await socket.close()
        await runner.cleanup()
