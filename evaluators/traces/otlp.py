"""Read and write the messages of OTLP over HTTP, as protobuf or as JSON."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from evaluators.text import replace_surrogates
from evaluators.traces.spans import RawSpan

PROTOBUF_CONTENT_TYPE, JSON_CONTENT_TYPE = "application/x-protobuf", "application/json"

_ID_KEYS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")


class OtlpDecodeError(ValueError):
    """The body is not a valid export request."""


def decode_export_request(body: bytes, content_type: str) -> Iterator[RawSpan]:
    """Yield the spans in `body`. Raises `OtlpDecodeError` before the first span if it is invalid."""
    request = trace_service_pb2.ExportTraceServiceRequest()
    try:
        if content_type == PROTOBUF_CONTENT_TYPE:
            request.ParseFromString(body)
        elif isinstance(fields := json.loads(body or b"{}", object_hook=_as_protobuf_json), dict):
            json_format.ParseDict(fields, request, ignore_unknown_fields=True)
        else:
            raise OtlpDecodeError
    except DecodeError, json_format.ParseError, ValueError, TypeError, RecursionError:
        # The parsers' own messages quote the body, which has not been masked.
        raise OtlpDecodeError from None
    for resource_spans in request.resource_spans:
        resource = _decode_attributes(resource_spans.resource.attributes)
        yield from (_decode_span(span, resource) for scope in resource_spans.scope_spans for span in scope.spans)


def encode_success_response(content_type: str, rejected_count: int, reason: str) -> bytes:
    response = trace_service_pb2.ExportTraceServiceResponse()
    if rejected_count:
        response.partial_success.rejected_spans = rejected_count
        response.partial_success.error_message = reason
    return _encode_message(response, content_type)


def encode_error_response(content_type: str, reason: str) -> bytes:
    return _encode_message(Status(message=reason), content_type)


def _encode_message(message: Message, content_type: str) -> bytes:
    is_json = content_type == JSON_CONTENT_TYPE
    return json_format.MessageToJson(message).encode() if is_json else message.SerializeToString()


def _as_protobuf_json(fields: dict[str, Any]) -> dict[str, Any]:
    """Adapt an object for protobuf's parser, which expects base64 where OTLP writes ids in hex."""
    if isinstance(text := fields.get("stringValue"), str):
        # An SDK that shortens a long value can cut an emoji in half.
        fields["stringValue"] = replace_surrogates(text)
    for key in fields.keys() & _ID_KEYS:
        fields[key] = base64.urlsafe_b64encode(bytes.fromhex(fields[key] or "")).decode()
    return fields


def _decode_span(span: trace_pb2.Span, resource: dict[str, Any]) -> RawSpan:
    is_remote = span.flags & trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
    has_failed = span.status.code == trace_pb2.Status.STATUS_CODE_ERROR
    return RawSpan(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        is_root=bool(is_remote) or not any(span.parent_span_id),
        name=span.name,
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        attributes=_decode_attributes(span.attributes),
        resource=resource,
        events=[_decode_attributes(event.attributes) for event in span.events],
        error=span.status.message if has_failed else None,
    )


def _decode_attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _decode_value(pair.value) for pair in pairs}


def _decode_value(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return list(map(_decode_value, value.array_value.values))
        case "kvlist_value":
            return _decode_attributes(value.kvlist_value.values)
        case None | "bytes_value":
            return None
    return getattr(value, kind)
