"""The HTTP session for all connections to Slack, and its proxy selection."""

import os
from contextlib import suppress
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from evaluators import InputError

# `total` ends an upload that has stalled, which no other limit notices. It does not apply to an open socket.
_TIMEOUT = aiohttp.ClientTimeout(total=600, connect=10, sock_read=30)


def open_session() -> aiohttp.ClientSession:
    """Return a session that follows the proxy variables.

    aiohttp's `trust_env` is not used: it also reads ~/.netrc, whose passwords clash with a bearer token, and it does
    not apply HTTPS_PROXY to every kind of address.
    """
    proxies = getproxies_environment()
    proxy = _parse_proxy_url(proxies.get("https") or proxies.get("http"))

    async def select_proxy(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        is_exempt = proxy_bypass_environment(f"{request.url.host}:{request.url.port}", proxies)
        request.proxy = None if is_exempt else proxy
        return await send(request)

    # Connections are not reused: the server may have closed an idle one, and opening a form leaves no time to retry.
    connector, cookies = aiohttp.TCPConnector(limit=0, force_close=True), aiohttp.DummyCookieJar()
    return aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT, middlewares=[select_proxy], cookie_jar=cookies)


def exempt_from_proxy(host: str) -> None:
    if (exempt := getproxies_environment().get("no", "")) != "*":
        # `no_proxy` takes precedence over `NO_PROXY`.
        os.environ["no_proxy"] = f"{exempt},{host}".lstrip(",")


def _parse_proxy_url(proxy: str | None) -> URL | None:
    if not (proxy := (proxy or "").strip()):
        return None
    with suppress(ValueError):
        url = URL(proxy if "://" in proxy else f"http://{proxy}")
        if url.host and url.scheme in ("http", "https"):
            return url
    # The error omits the URL, which may contain a password.
    raise InputError("connection.bad_proxy")
