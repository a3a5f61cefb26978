"""A small HTTP proxy that forwards only to the sandbox."""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from yarl import URL

VIA_HEADER = "1.1 test-proxy"


@dataclass
class Proxy:
    url: str = ""
    # The request line and headers of the first request on each connection.
    request_heads: list[str] = field(default_factory=list)


async def _copy_stream(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()


@asynccontextmanager
async def open_proxy(sandbox):
    """Yield a proxy that adds a `Via` header to each forwarded request."""
    proxy = Proxy()

    async def forward_connection(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        proxy.request_heads.append(head)
        request_line, _, headers = head.partition("\r\n")
        method, target, version = request_line.split()
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", URL(sandbox.url).port)
        upstream_writer.write(
            f"{method} {URL(target).raw_path_qs} {version}\r\nVia: {VIA_HEADER}\r\n{headers}".encode()
        )
        await asyncio.gather(_copy_stream(reader, upstream_writer), _copy_stream(upstream_reader, writer))

    server = await asyncio.start_server(forward_connection, "127.0.0.1", 0)
    proxy.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield proxy
    finally:
        server.close()
