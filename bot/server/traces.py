"""The OTLP/HTTP trace ingestion route."""

import hmac
import logging
import math
import time

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from bot.operations.monitors import ingestion
from bot.operations.monitors.sampling import format_loss
from bot.operations.records import StorageError
from bot.operations.runtime.context import Context
from evaluators.catalogue import translate
from evaluators.traces import otlp
from evaluators.traces.spans import RawSpan

log = logging.getLogger(__name__)

# A sender may run this many seconds ahead of the rate limit.
BURST_SECONDS = 5
MAX_IN_FLIGHT = 8
RETRY_SECONDS = 1


class TraceRoute:
    """Replies 200 only after the spans are stored. Other statuses tell the sender whether to retry."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._limits = context.settings.traffic
        self._in_flight = 0
        # Leaky bucket: the monotonic time at which the accepted spans have drained at `max_spans_per_second`.
        self._bucket_empty_at = 0.0

    async def handle(self, request: web.Request) -> web.Response:
        is_json = request.content_type == otlp.JSON_CONTENT_TYPE
        media_type = otlp.JSON_CONTENT_TYPE if is_json else otlp.PROTOBUF_CONTENT_TYPE

        def reject(status: int, reason: str, delay: float = 0) -> web.Response:
            headers = {"Retry-After": str(math.ceil(delay))} if delay else None
            body = otlp.encode_error_response(media_type, reason)
            return web.Response(status=status, body=body, content_type=media_type, headers=headers)

        if not self._is_authorised(request):
            return reject(401, translate("monitor.otlp.token"))
        if request.content_type != media_type:
            return reject(415, translate("monitor.otlp.content_type"))
        if (delay := self._bucket_empty_at - time.monotonic() - BURST_SECONDS) > 0:
            return reject(429, translate("monitor.otlp.rate", limit=self._limits.max_spans_per_second), delay)
        if self._in_flight >= MAX_IN_FLIGHT:
            return reject(503, translate("monitor.otlp.busy"), RETRY_SECONDS)
        self._in_flight += 1
        try:
            return web.Response(body=await self._store_spans(request, media_type), content_type=media_type)
        except web.HTTPRequestEntityTooLarge:
            return reject(413, translate("monitor.otlp.size", limit=self._limits.max_request_megabytes))
        except otlp.OtlpDecodeError, web.RequestPayloadError, HttpProcessingError:
            return reject(400, translate("monitor.otlp.undecodable"))
        except StorageError as error:
            log.error("Spans could not be stored: %s", error)
            return reject(503, translate("monitor.otlp.busy"), RETRY_SECONDS)
        finally:
            self._in_flight -= 1

    def _is_authorised(self, request: web.Request) -> bool:
        settings, header = self._context.settings, request.headers.get("Authorization", "").encode(errors="replace")
        tokens = filter(None, (settings.api_token, settings.trace_token))
        return any(hmac.compare_digest(header, f"Bearer {token}".encode()) for token in tokens)

    async def _store_spans(self, request: web.Request, media_type: str) -> bytes:
        # The server inflates gzip as it reads, so this limit is on the inflated size.
        body = await request.clone(client_max_size=math.ceil(self._limits.max_request_megabytes * 2**20)).read()
        spans: list[RawSpan] = await self._context.services.compute(list, otlp.decode_export_request(body, media_type))
        drain_seconds = len(spans) / self._limits.max_spans_per_second
        self._bucket_empty_at = max(self._bucket_empty_at, time.monotonic()) + drain_seconds
        rejected = await ingestion.ingest_spans(self._context, spans)
        reasons = " ".join(str(format_loss(*loss)) for loss in rejected.items())
        return otlp.encode_success_response(media_type, rejected.total(), reasons)
