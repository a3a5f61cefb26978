"""Download files uploaded to Slack."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import aiohttp
from yarl import URL

from bot.operations.runtime.jobs import RetriesExhausted, TransientError, run_with_retries
from bot.settings import SlackSettings
from bot.slack.sender import Sender, SlackError, describe_network_error
from evaluators import InputError

MAX_FILE_BYTES = 100 * 1024 * 1024
MAX_REDIRECTS = 4


class DownloadError(Exception):
    """A download failed after every retry. Unlike bad input, it may work later. The message is the cause."""


async def get_file_name(sender: Sender, file: Mapping[str, Any]) -> str:
    """Return the name of a file in an event or a form. From Slack Connect, those carry only a stub with its id."""
    if not file.get("name"):
        file = await _retry_download(partial(_get_file_info, sender, file["id"]))
    return str(file.get("name") or "")


async def download_file(
    sender: Sender, http: aiohttp.ClientSession, slack: SlackSettings, file_id: str
) -> tuple[str, bytes]:
    """Return the file's name and contents."""
    return await _retry_download(partial(_fetch_file, sender, http, slack, file_id))


async def _retry_download[T](download: Callable[[], Awaitable[T]]) -> T:
    try:
        return await run_with_retries(download)
    except RetriesExhausted as cause:
        raise DownloadError(cause) from None


async def _get_file_info(sender: Sender, file_id: str) -> dict[str, Any]:
    try:
        return dict((await sender.call(sender.client.files_info, file=file_id))["file"])
    except SlackError as error:
        raise InputError("error.file_refused", code=error) from None


async def _fetch_file(
    sender: Sender, http: aiohttp.ClientSession, slack: SlackSettings, file_id: str
) -> tuple[str, bytes]:
    # A job may resume long after its event, so the file's metadata is fetched again.
    info = await _get_file_info(sender, file_id)
    name = info.get("name") or file_id
    # For a PDF, `url_private` redirects to a host that must not be given the token.
    file_url = info.get("url_private_download") or info.get("url_private")
    if info.get("is_external") or not file_url:
        raise InputError("error.file_external", name=name)
    size_error = InputError("error.file_size", name=name, limit=MAX_FILE_BYTES >> 20)
    if info.get("size", 0) > MAX_FILE_BYTES:
        raise size_error
    url = URL(file_url)
    try:
        for _ in range(MAX_REDIRECTS):
            if not _is_slack_url(url, URL(slack.api_url)):
                break
            headers = {"Authorization": f"Bearer {slack.bot_token}"}
            async with http.get(url, headers=headers, allow_redirects=False) as response:
                if "Location" in response.headers:
                    url = url.join(URL(response.headers["Location"]))
                    continue
                if response.status >= 500 or response.status == 429:
                    raise TransientError(f"HTTP {response.status}")
                # Without the files:read scope, Slack responds with its sign-in page and status 200.
                is_login_page = response.content_type == "text/html" and info.get("mimetype") != "text/html"
                if not response.ok or is_login_page:
                    break
                data = bytearray()
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > MAX_FILE_BYTES:
                        raise size_error
                return name, bytes(data)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise TransientError(describe_network_error(error)) from None
    raise InputError("error.file_download", name=name)


def _is_slack_url(url: URL, api: URL) -> bool:
    """Return whether the bot token may be sent to the URL: the API's own origin, or a subdomain of it over TLS."""
    is_subdomain = url.scheme == "https" and (url.host or "").endswith(f".{api.host}")
    return url.is_absolute() and (url.origin() == api.origin() or is_subdomain)
