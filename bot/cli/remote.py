"""Run an evaluation on a server, through its API."""

import asyncio
import json
import time
from dataclasses import replace
from typing import Any

import aiohttp
from yarl import URL

from bot.cli.common import UNFINISHED, OutputOptions, echo, report_gate, report_written, show_json, warn
from bot.operations.runs.options import RunOptions
from bot.operations.runs.uploads import Upload
from bot.reports.exports.files import write_atomically
from bot.server.api_bodies import ApiRunOptions, StartRunBody, UploadedFile
from bot.settings import Settings
from evaluators import InputError, limits
from evaluators.catalogue import Notice, translate
from evaluators.datasets.content import get_content_size, read_content
from evaluators.datasets.formats import get_extension
from evaluators.version import VERSION, VERSION_HEADER, require_same_version

POLL_SECONDS = 1.0
# How long the server may be unreachable during polling, as in a restart.
RECONNECT_TIMEOUT_SECONDS = 120.0


def evaluate_on_server(
    server: str, cases: Upload | str, run_options: RunOptions, channel: str, options: OutputOptions
) -> int:
    """Return the exit status."""
    if not (token := Settings.load().api_token):
        raise InputError("cli.server_token")
    if not server.startswith(("http://", "https://")):
        raise InputError("cli.server_address")
    body = StartRunBody(options=ApiRunOptions(**dict(run_options), channel=channel), gate=options.gate)
    if isinstance(cases, Upload):
        limits.check_file_size(cases.name, get_content_size(cases.data))
        # Validation would decode `data` as base64.
        body.file = UploadedFile.model_construct(**vars(replace(cases, data=read_content(cases.data))))
    else:
        body.dataset = cases
    try:
        return asyncio.run(_evaluate_remotely(URL(server) / "api/runs", token, body, options))
    except InputError:
        raise
    except (aiohttp.ClientError, TimeoutError, ValueError, KeyError) as error:
        cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else type(error).__name__
        raise ConnectionError(translate("cli.server_failed", url=server.rpartition("@")[2], cause=cause)) from None


async def _evaluate_remotely(runs_url: URL, token: str, body: StartRunBody, options: OutputOptions) -> int:
    headers = {"Authorization": f"Bearer {token}", VERSION_HEADER: VERSION}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=_raise_for_status, trust_env=True) as http:
        async with http.post(runs_url, json=body.model_dump(mode="json"), allow_redirects=False) as response:
            run_url = runs_url / str((await response.json())["run"])
        echo(translate("cli.server_run", run=run_url.name), err=True)
        query = {"gate": json.dumps(body.gate._asdict())}
        state = await _wait_for_run(http, run_url.with_query(query))
        for path in options.outputs:
            async with http.get(run_url / get_extension(path.name), params=query, allow_redirects=False) as response:
                with write_atomically(path) as temp_path:
                    await asyncio.to_thread(temp_path.write_bytes, await response.read())
            report_written(path)
    if options.as_json:
        for warning in state["summary"]["warnings"]:
            warn(f"⚠️ {warning}")
        show_json(state["summary"])
    else:
        echo(state["text"])
    if state["summary"]["unfinished"]:
        return UNFINISHED
    return report_gate(state["summary"]["gate_failures"])


async def _wait_for_run(http: aiohttp.ClientSession, run_url: URL) -> dict[str, Any]:
    last_response_at = time.monotonic()
    while True:
        try:
            async with http.get(run_url, allow_redirects=False) as response:
                state: dict[str, Any] = await response.json()
            last_response_at = time.monotonic()
            if state["done"]:
                return state
        except aiohttp.ClientError, TimeoutError:
            if time.monotonic() - last_response_at > RECONNECT_TIMEOUT_SECONDS:
                raise
        await asyncio.sleep(POLL_SECONDS)


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.status in (401, 404) and response.content_type != "application/json":
        raise InputError("cli.server_refused")
    if response.status == 400 and response.content_type == "application/json":
        require_same_version(VERSION, response.headers.get(VERSION_HEADER))
        raise InputError(Notice.from_text((await response.json())["error"]))
    if response.status >= 300:
        raise aiohttp.ClientResponseError(response.request_info, (), status=response.status)
