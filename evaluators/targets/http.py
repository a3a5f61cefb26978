"""An HTTP service that responds with JSON or a stream."""

import asyncio
import json
import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import aiohttp
from jmespath.exceptions import JMESPathError

from evaluators import limits
from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.trace import MAX_TRACE_TEXT_LENGTH, TraceStep, record_trace_step
from evaluators.datasets.calls import MalformedCellError
from evaluators.datasets.cells import DECODER, as_amount, as_passages
from evaluators.models.failures import parse_retry_after
from evaluators.secrets import resolve_variables
from evaluators.targets.base import Target, TargetError
from evaluators.targets.fields import RequestTemplate, build_request_fields, find_placeholders
from evaluators.targets.replies import build_answer
from evaluators.targets.settings import HttpSettings
from evaluators.targets.streams import StreamError, StreamParser
from evaluators.text import truncate_text

# Attempts at a request that gets HTTP 429. Other failures are not retried, so that they are reported.
MAX_ATTEMPTS = 4


class _HttpResponse(NamedTuple):
    status: int
    text: str
    retry_after: float
    # The answer, if the reply was a stream.
    streamed_answer: Answer | None


class HttpTarget(Target):
    """`columns` are the dataset's extra columns, which `settings` may use as placeholders."""

    def __init__(self, settings: HttpSettings, columns: Collection[str] = ()) -> None:
        self.concurrency = settings.concurrency
        self._settings = settings
        self._template = RequestTemplate(settings, resolve_variables(settings), columns)

    async def open(self) -> None:
        timeout = aiohttp.ClientTimeout(total=self._settings.timeout)
        # Some servers close a stream's connection without saying so, which would fail the next request on it.
        # The workers limit the concurrency. A wait for a pooled connection would count as the target's time.
        connector = aiohttp.TCPConnector(limit=0, force_close=bool(self._settings.stream))
        self._http = aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())

    async def close(self) -> None:
        await self._http.close()

    def receives_column(self, column: str) -> bool:
        return column in find_placeholders(self._settings)

    async def ask(self, case: Case, session: str = "") -> Answer:
        fields = build_request_fields(case, session)
        for attempt in range(MAX_ATTEMPTS):
            reply = await self._send_request(fields)
            if reply.status != 429 or attempt == MAX_ATTEMPTS - 1 or reply.retry_after > self._settings.timeout:
                break
            await asyncio.sleep(reply.retry_after or 2**attempt)
        if not 200 <= reply.status < 300:
            raise TargetError(translate("target.status", status=reply.status, reply=_format_excerpt(reply.text)))
        answer = reply.streamed_answer or self._parse_answer(reply.text)
        if answer.prediction is None:
            path = self._settings.prediction
            raise TargetError(translate("target.no_prediction", path=path, reply=_format_excerpt(reply.text)))
        return answer

    def _parse_answer(self, text: str) -> Answer:
        try:
            prediction, retrieved, calls, cost = self._settings.search_fields(DECODER.decode(text))
            answer = build_answer(prediction, calls, bool(self._settings.tool_calls))
        except MalformedCellError as error:
            raise TargetError(str(error)) from None
        except ValueError, RecursionError:
            key = "target.is_a_stream" if text.lstrip().startswith(("data:", "event:")) else "target.not_json"
            raise TargetError(translate(key, reply=_format_excerpt(text))) from None
        return answer._replace(retrieved=as_passages(retrieved), cost=as_amount(cost))

    async def _send_request(self, fields: Mapping[str, Any]) -> _HttpResponse:
        settings, template, start_time = self._settings, self._template, time.monotonic()
        url, body = template.render_url(fields), template.render_body(fields)
        traced_request = {"request": json.dumps(body, ensure_ascii=False) if body else fields["question"]}
        received, stream = bytearray(), StreamParser(settings) if settings.stream else None
        status, failure, charset = None, None, None
        try:
            # A redirect would send the headers to a host that the operator did not configure.
            async with self._http.request(
                settings.method, url, json=body, headers=template.render_headers(fields), allow_redirects=False
            ) as response:
                status, charset = response.status, response.charset
                streamed_answer = await _read_body(response, received, stream if 200 <= status < 300 else None)
                retry_after = parse_retry_after(response.headers)
                return _HttpResponse(status, _decode_body(received, charset), retry_after, streamed_answer)
        except TimeoutError:
            failure = translate("target.timeout", seconds=settings.timeout)
        except StreamError as error:
            failure = translate(error.key, reply=_format_excerpt(error.text))
        except (TargetError, MalformedCellError, JMESPathError) as error:
            failure = str(error)
        except (aiohttp.ClientError, ValueError) as error:
            code = "target.stream_broke" if stream and status else "target.unreachable"
            failure = translate(code, cause=type(error).__name__)
        finally:
            reply = truncate_text(_decode_body(received, charset), MAX_TRACE_TEXT_LENGTH)
            name, seconds = f"HTTP {settings.method}", time.monotonic() - start_time
            record_trace_step(TraceStep(name, traced_request, reply, seconds, status=status, error=failure))
        raise TargetError(failure)


def _format_excerpt(text: str) -> str:
    return truncate_text(" ".join(text.split()), 300)


async def _read_body(
    response: aiohttp.ClientResponse, received: bytearray, stream: StreamParser | None
) -> Answer | None:
    """Read the body into `received`, and return the answer of `stream`. An oversized body fails only its row."""
    limit = limits.MAX_STREAM_BYTES if stream else limits.MAX_REPLY_BYTES
    async for chunk in response.content.iter_any():
        received += chunk
        if len(received) > limit:
            raise TargetError(translate("limit.reply", limit=limit // limits.MB))
        if stream:
            stream.feed(chunk)
            if stream.is_done:
                break
    return stream.finish() if stream else None


def _decode_body(body: bytearray, charset: str | None) -> str:
    try:
        return body.decode(charset or "utf-8", errors="replace")
    except LookupError:
        return body.decode(errors="replace")
