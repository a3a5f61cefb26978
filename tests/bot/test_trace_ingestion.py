import asyncio
import gzip
import json
import os
import sys
import time
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from google.rpc.status_pb2 import Status

from bot.operations.monitors import retention
from bot.operations.runtime.context import Context
from tests.support import instrumented_app
from tests.support.messages import has_message
from tests.support.traffic import (
    TOKEN,
    build_daily_spans,
    build_exchange_span,
    build_export_request,
    build_span,
    define_monitor,
    run_trace_receiver,
)

TRACE_ID, PARENT_SPAN_ID = "ab" * 16, "cd" * 8
PROTOBUF_HEADERS, JSON_HEADERS = {"Content-Type": "application/x-protobuf"}, {"Content-Type": "application/json"}


@pytest.fixture
def cli(gradebot):
    return lambda *arguments, **options: asyncio.to_thread(gradebot, *arguments, **options)


async def grade_traffic(cli):
    run = await cli("report", "prod", "--run", "--json")
    return [await cli("show", run["run"], "--row", row + 1, "--json") for row in range(run["rows"])]


def read_database_bytes():
    return b"".join(path.read_bytes() for path in Path().glob("gradebot.db*") if path.is_file())


def build_shop_completion(call):
    message = {"role": "assistant", "content": "It ships today."}
    if "order" in call.body["messages"][-1]["content"]:
        function = {"name": "lookup_order", "arguments": '{"order": "A18"}'}
        message = {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop", "message": message}
    usage = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}
    return web.json_response(
        {"id": "c", "object": "chat.completion", "model": "shop", "choices": [choice], "usage": usage}
    )


async def run_app(server, name, **variables):
    exporter_environment = {
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_RESOURCE_ATTRIBUTES": "service.version=v7",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": server.url,
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{TOKEN}",
    }
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", instrumented_app.__file__, name, env=os.environ | exporter_environment | variables
    )
    assert await process.wait() == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "compression"), [("genai", "gzip"), ("openinference", "none"), ("openllmetry", "gzip")]
)
async def test_a_real_instrumentation_gives_one_answer_for_each_trace(name, compression, endpoint, sandbox, port, cli):
    endpoint.script = build_shop_completion
    define_monitor()
    async with run_trace_receiver(sandbox, port) as server:
        capture_environment = (
            {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"} if name == "genai" else {}
        )
        await run_app(server, name, OTEL_EXPORTER_OTLP_COMPRESSION=compression, **capture_environment)
        assert b"kim@" not in read_database_bytes()
    agent_row, chat_row = sorted(await grade_traffic(cli), key=lambda row: row["question"])
    assert (chat_row["question"], chat_row["prediction"], chat_row["tool_calls"]) == (
        "保修期多久？",
        "It ships today.",
        [],
    )
    question = f"Where is order A18? Write to {agent_row['metadata']['substitutes']}."
    assert (agent_row["question"], agent_row["prediction"]) == (question, "It ships today.")
    assert agent_row["tool_calls"] == [{"name": "lookup_order", "arguments": {"order": "A18"}}]
    assert agent_row["retrieved"] == ["It ships today."]
    contents = [message["content"] for message in agent_row["messages"]]
    assert contents == ["Be brief.", "こんにちは", "Hello.", agent_row["question"], "", "packed"]
    assert {"session": "s-1", "service.version": "v7"}.items() <= agent_row["metadata"].items()
    assert agent_row["seconds"] > 0


@pytest.mark.slow
async def test_doctor_reports_traces_without_content_and_unknown_services(endpoint, sandbox, port, cli):
    endpoint.script = build_shop_completion
    define_monitor()
    async with run_trace_receiver(sandbox, port) as server:
        await run_app(server, "genai")
        assert (await server.send(build_daily_spans(3), "shpo"))["partialSuccess"]["rejectedSpans"] == "3"
    del os.environ["OPENAI_API_KEY"], os.environ["OPENAI_BASE_URL"]
    doctor_output = await cli("doctor")
    assert has_message(doctor_output, "monitor.loss.no_content", count=2)
    assert "shpo (3)" in doctor_output
    report_output = await cli("report", "prod", "--run", "--fail-on-regression", status=1)
    assert has_message(report_output, "monitor.loss.no_content")


async def test_late_out_of_order_and_duplicate_spans_are_accepted(sandbox, port, cli):
    define_monitor()
    root_span = build_span(TRACE_ID, {"input.value": "How long?", "output.value": "30 days."}, end=3)
    retrieval_attributes = {
        "openinference.span.kind": "RETRIEVER",
        "retrieval.documents.0.document.content": "Within 30 days.",
    }
    prompt_attributes = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Context: … Question: How long?"}
    retrieval_span, model_span = (
        build_span(TRACE_ID, retrieval_attributes, PARENT_SPAN_ID),
        build_span(TRACE_ID, prompt_attributes, PARENT_SPAN_ID, 1, 2),
    )
    async with run_trace_receiver(sandbox, port) as server:
        await server.send([model_span, *build_daily_spans(1)])
        first_run = await cli("report", "prod", "--run", "--json")
        assert (first_run["rows"], first_run["notes"][-1][-2:]) == (1, "1.")
        for spans in ([root_span], [retrieval_span, model_span], [retrieval_span, retrieval_span]):
            assert await server.send(spans) == {}
        (row,) = await grade_traffic(cli)
        assert (row["question"], row["retrieved"], row["seconds"]) == ("How long?", ["Within 30 days."], 3)
        assert (await server.send([root_span]))["partialSuccess"]["rejectedSpans"] == "1"
    assert (await cli("report", "prod", "--run", "--json"))["alerts"] == ["no_traffic"]


async def test_a_report_waits_for_the_remaining_spans_of_a_recent_trace(sandbox, port, cli, monkeypatch):
    define_monitor()
    retrieval_attributes = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": "Late."}
    async with run_trace_receiver(sandbox, port) as server:
        await server.send([build_span(TRACE_ID, {"input.value": "Q?", "output.value": "A."})])
        loop = asyncio.get_running_loop()

        async def send_during_sleep(seconds):
            send_coroutine = server.send(
                [build_span(TRACE_ID, retrieval_attributes, PARENT_SPAN_ID), *build_daily_spans(2)]
            )
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(send_coroutine, loop))

        monkeypatch.setattr("bot.operations.monitors.sampling.sleep", send_during_sleep)
        assert [row["retrieved"] for row in await grade_traffic(cli)] == [["Late."]]


async def test_each_rejected_request_has_its_otlp_status(sandbox, port):
    define_monitor(traffic="max_request_megabytes = 0.5")
    os.environ["GRADEBOT_API_TOKEN"] = "for-everything"
    gzip_headers, valid_body = (
        {"Content-Encoding": "gzip"},
        json.dumps(build_export_request(build_daily_spans(2))).encode(),
    )
    async with run_trace_receiver(sandbox, port) as server:
        for status, headers, body in [
            (200, JSON_HEADERS | gzip_headers, gzip.compress(valid_body)),
            (200, JSON_HEADERS | {"Authorization": "Bearer for-everything"}, valid_body),
            (200, PROTOBUF_HEADERS, b""),
            (200, JSON_HEADERS, b'{"newField": 1}'),
            (
                200,
                JSON_HEADERS,
                json.dumps(build_export_request([build_exchange_span("Half an emoji \ud83d", "A.")])).encode(),
            ),
            (401, JSON_HEADERS | {"Authorization": "Bearer wrong"}, valid_body),
            (415, {"Content-Type": "text/plain"}, valid_body),
            (400, PROTOBUF_HEADERS, b"\xff\xff\xff"),
            (400, JSON_HEADERS, b"[1]"),
            (400, JSON_HEADERS, b'{"resourceSpans": 5}'),
            (400, JSON_HEADERS, b"[" * 100_000),
            (400, JSON_HEADERS, json.dumps(build_export_request([build_span("not hex", {})])).encode()),
            (400, JSON_HEADERS | gzip_headers, valid_body),
            (400, JSON_HEADERS | gzip_headers, gzip.compress(valid_body)[:-40]),
            (413, JSON_HEADERS | gzip_headers, gzip.compress(b" " * 2**24)),
        ]:
            response = await server.post(headers, data=body)
            assert response.status == status, (headers, body[:50])
            if status != 200:
                assert (
                    response.data["message"]
                    if isinstance(response.data, dict)
                    else Status.FromString(response.data).message
                )
        headers = {"Authorization": f"Bearer {TOKEN}"}
        async with (
            aiohttp.ClientSession() as http,
            http.get(f"http://127.0.0.1:{port}/api/runs/1", headers=headers) as response,
        ):
            assert response.status == 401


async def test_invalid_spans_are_rejected_individually_and_reported(sandbox, port, cli):
    define_monitor()
    truncated_span = build_span(TRACE_ID, {"gen_ai.input.messages": '[{"role": "user", "parts": [{"ty'})
    async with run_trace_receiver(sandbox, port) as server:
        response = await server.send(
            [
                *build_daily_spans(2),
                truncated_span,
                build_span("00" * 16, {}),
                build_exchange_span("Q?", "long " * 300_000),
            ]
        )
    assert response["partialSuccess"]["rejectedSpans"] == "3"
    run = await cli("report", "prod", "--run", "--json")
    assert (run["rows"], len(run["warnings"])) == (2, 2)


async def test_a_rate_limited_request_gets_retry_after(sandbox, port):
    define_monitor(traffic="max_spans_per_second = 1")
    async with run_trace_receiver(sandbox, port) as server:
        await server.send(build_daily_spans(300))
        response = await server.post(json=build_export_request(build_daily_spans(1)))
    assert response.status == 429
    assert 0 < int(response.headers["Retry-After"]) <= 295


async def test_a_full_monitor_rejects_new_traces_until_its_next_report(sandbox, port, cli):
    define_monitor(traffic="max_stored_megabytes = 0.01")
    async with run_trace_receiver(sandbox, port) as server:
        rejected_count = int((await server.send(build_daily_spans(100)))["partialSuccess"]["rejectedSpans"])
        run = await cli("report", "prod", "--run", "--json")
        assert run["rows"] == 100 - rejected_count > 0
        assert has_message(run["warnings"][0], "monitor.loss.full", count=rejected_count)
        assert await server.send(build_daily_spans(5)) == {}


@pytest.mark.slow
async def test_the_sample_is_drawn_from_the_whole_period_and_the_rest_is_deleted(sandbox, port, cli):
    define_monitor("sample = 100")
    async with run_trace_receiver(sandbox, port) as server:
        await server.send(build_daily_spans(1000, [f"Late question {index}?" for index in range(500)]))
        run = await cli("report", "prod", "--run", "--json")
    assert (run["rows"], run["traffic"], run["dataset"]) == (100, 1000, None)
    assert 20 < run["evaluators"]["helpful"]["failed"] < 80
    assert sum(f"Late question {index}?".encode() in read_database_bytes() for index in range(500)) < 80
    assert await cli("datasets", "--json") == []


async def test_retention_deletes_the_text_and_keeps_the_counts(sandbox, port, cli, monkeypatch):
    define_monitor(traffic="retention_days = 2")
    async with run_trace_receiver(sandbox, port) as server:
        await server.send(build_daily_spans(40, ["A sampled secret?"]))
        await cli("report", "prod", "--run")
        await server.send([build_exchange_span("An unsampled secret?", "Yes.")])
        monkeypatch.setattr("bot.operations.monitors.definitions.get_unix_time", lambda: time.time() + 3 * 86_400)
        await retention.apply_traffic_retention(Context.for_operator(server.bot.services))
        assert b"sampled secret" not in read_database_bytes()
        await server.send(build_daily_spans(40))
    run = await cli("report", "prod", "--run", "--json")
    assert (run["comparison"]["baseline"], run["comparison"]["before"]) == ([1], 39 / 40)
    assert has_message(run["warnings"][0], "monitor.loss.expired", count=1)


async def test_failed_requests_alert_and_answers_without_retrieval_do_not(sandbox, port, cli):
    define_monitor(checks='["faithfulness"]')
    retrieval_attributes = {
        "openinference.span.kind": "RETRIEVER",
        "retrieval.documents.0.document.content": "It is on its way.",
    }
    spans = build_daily_spans(10)
    spans += [build_span(root_span["traceId"], retrieval_attributes, PARENT_SPAN_ID) for root_span in spans[:4]]
    async with run_trace_receiver(sandbox, port) as server:
        await server.send(spans)
        run = await cli("report", "prod", "--run", "--json")
        assert (run["evaluators"]["faithfulness"]["not_applicable"], run["alerts"]) == (6, [])
        error_fields = {"status": {"code": 2, "message": "Timed out"}}
        await server.send(
            [build_span(f"{index + 1:032x}", {"input.value": "Q?"}, **error_fields) for index in range(5)]
        )
    assert (await cli("report", "prod", "--run", "--json"))["alerts"] == ["incomplete"]
