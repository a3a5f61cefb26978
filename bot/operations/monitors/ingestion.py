"""Ingest spans: parse them, mask them, and store them for the monitors of their service."""

import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bot.operations.monitors import definitions, masking
from bot.operations.runtime.access import Permission, operation
from bot.operations.runtime.context import Context
from evaluators.datasets.calls import MalformedCellError
from evaluators.text import truncate_text
from evaluators.traces.conventions import parse_span
from evaluators.traces.masking.detection import KnownValues
from evaluators.traces.masking.masker import Masker
from evaluators.traces.spans import RawSpan, Span
from storage import codec, traffic
from storage.traffic import IncomingSpan, LossKind

MAX_SPAN_LENGTH = 2**20
MAX_CACHED_TRACES = 10_000

# Sensitive values and their expiry time, by trace id. A tool span that identifies a password often arrives in an
# earlier request than the answer that repeats it. Accessed only through `Services.compute`.
_recent_values: OrderedDict[str, tuple[KnownValues, float]] = OrderedDict()

type _SpansByService = defaultdict[str, list[IncomingSpan]]
type _LossesByService = defaultdict[str, Counter[LossKind]]


@operation(Permission.WRITE)
async def ingest_spans(
    context: Context, spans: Iterable[RawSpan], received_at: float | None = None
) -> Counter[LossKind]:
    """Store `spans`, and return the number rejected for each cause."""
    monitors, limits = await definitions.list_monitors(context), context.settings.traffic
    masker = await context.services.compute(masking.create_trace_masker, context, monitors)
    masked_spans, parse_losses = await context.services.compute(_parse_and_mask, spans, monitors, masker)

    def store_spans(db: Any) -> Counter[LossKind]:
        # A report samples the spans that arrived before it began, so use the time of the write.
        arrived_at, max_bytes = received_at or definitions.get_unix_time(), int(limits.max_stored_megabytes * 2**20)
        losses: Counter[tuple[str, LossKind]] = Counter()
        rejected_counts: Counter[LossKind] = Counter()
        for service in {*masked_spans, *parse_losses}:
            losses_by_monitor: dict[str, Counter[LossKind]] = {
                monitor.name: parse_losses[service]
                + traffic.add_spans(db, monitor.suite.id, masked_spans[service], arrived_at, max_bytes)
                for monitor in monitors
                if monitor.options.service == service
            } or {truncate_text(masker.mask(service).record, 100): parse_losses[service]}
            for name, counts in losses_by_monitor.items():
                losses.update({(name, kind): count for kind, count in counts.items()})
            rejected_counts += max(losses_by_monitor.values(), key=lambda counts: counts.total())
        traffic.add_losses(db, losses, arrived_at)
        return rejected_counts

    return await context.store.write(store_spans)


def _parse_and_mask(
    spans: Iterable[RawSpan], monitors: Sequence[definitions.Monitor], masker: Masker
) -> tuple[_SpansByService, _LossesByService]:
    masked_spans: _SpansByService = defaultdict(list)
    losses: _LossesByService = defaultdict(Counter)
    service_names = {monitor.options.service for monitor in monitors}
    traces: defaultdict[str, list[tuple[RawSpan, Span]]] = defaultdict(list)
    for raw_span in spans:
        span = _parse_span(raw_span) if raw_span.service in service_names else "unknown_service"
        if isinstance(span, Span):
            traces[raw_span.trace_id].append((raw_span, span))
        else:
            losses[raw_span.service][span] += 1
    now = time.monotonic()
    for trace_id, trace in traces.items():
        known_values = _recent_values.pop(trace_id)[0] if trace_id in _recent_values else KnownValues()
        for _, span in trace:
            with suppress(RecursionError, ValueError):
                masker.collect_values(span, known_values)
        for raw_span, span in trace:
            try:
                masked, substitutes = masker.mask(span, known_values)
                body = codec.encode_json(replace(masked, substitutes=substitutes))
            except RecursionError, ValueError:
                losses[raw_span.service]["unreadable"] += 1
            else:
                incoming_span = IncomingSpan(trace_id, raw_span.span_id, span.is_root, span.is_request, body)
                masked_spans[raw_span.service].append(incoming_span)
        if known_values:
            _recent_values[trace_id] = known_values, now + traffic.INCOMPLETE_TRACE_TIMEOUT_SECONDS
    while len(_recent_values) > MAX_CACHED_TRACES or next(iter(_recent_values.values()), (None, now))[1] < now:
        _recent_values.popitem(last=False)
    return masked_spans, losses


def _parse_span(raw_span: RawSpan) -> Span | LossKind:
    """Return the parsed span, or the cause of its rejection."""
    if not raw_span.has_ids:
        return "unreadable"
    try:
        span = parse_span(raw_span)
        return "too_large" if len(codec.encode_json(span)) > MAX_SPAN_LENGTH else span
    except MalformedCellError, RecursionError, ValueError:
        return "unreadable"
