"""Send 1,000 spans a second to a real server, and kill it at the end: python benchmarks/traffic.py [SECONDS]

A slash command is timed every second meanwhile. After the kill, every span that was acknowledged has to be in the
database, and a report has to count every one of their traces. Memory is read from /proc, so this needs Linux.
"""

import asyncio
import gzip
import json
import os
import re
import socket
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import aiohttp
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bot.sandbox.server import Sandbox, open_sandbox
from bot.sandbox.workspace import MAIN_CHANNEL

SPANS_PER_TRACE, TRACES_PER_BATCH, BATCHES_PER_SECOND = 4, 125, 2
GRADEBOT = sys.executable, "-m", "bot"
SETTINGS = '[monitors.prod]\nservice = "shop"\nchecks = ["faithfulness"]\n'
HEADERS = {"Authorization": "Bearer for-traces", "Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}
PASSAGE = "An order can be returned within 30 days of its delivery, with the prepaid label that is in the box. " * 5


def build_batch(number: int) -> bytes:
    """Return traces of a chain, a search, a tool and a model's call, with about 2 KB of text in each trace."""
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    resource.resource.attributes.add(key="service.name").value.string_value = "shop"
    spans = resource.scope_spans.add().spans
    for trace in range(number * TRACES_PER_BATCH + 1, (number + 1) * TRACES_PER_BATCH + 1):
        question, answer = f"Can I return order {trace}? I am kim{trace}@example.com, 415-555-0132.", PASSAGE[:100]
        prompt = [
            {"role": role, "parts": [{"type": "text", "content": text}]}
            for role, text in (("system", PASSAGE), ("user", question))
        ]
        reply = [{"role": "assistant", "parts": [{"type": "text", "content": answer}]}]
        span_attributes = (
            {"openinference.span.kind": "CHAIN", "input.value": question, "output.value": answer},
            {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": json.dumps([{"content": PASSAGE}])},
            {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup_order"},
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.input.messages": json.dumps(prompt),
                "gen_ai.output.messages": json.dumps(reply),
            },
        )
        for span_number, attributes in enumerate(span_attributes, 1):
            span = spans.add(trace_id=trace.to_bytes(16), span_id=span_number.to_bytes(8), end_time_unix_nano=10**9)
            span.parent_span_id = (1).to_bytes(8) if span_number > 1 else b""
            for key, value in attributes.items():
                span.attributes.add(key=key).value.string_value = value
    return gzip.compress(request.SerializeToString(), 1)


async def send_batches(url: str, acknowledged: list[int], rejected: list[int]) -> None:
    started_at, number = time.monotonic(), 0
    async with aiohttp.ClientSession() as http:
        with suppress(aiohttp.ClientError):
            while True:
                async with http.post(url, data=build_batch(number), headers=HEADERS) as reply:
                    (acknowledged if reply.status == 200 and not await reply.read() else rejected).append(number)
                number += 1
                await asyncio.sleep(started_at + number / BATCHES_PER_SECOND - time.monotonic())


async def sample_server(sandbox: Sandbox, pid: int, seconds: int) -> tuple[list[float], list[int]]:
    """Return each command's acknowledgement latency, and the server's memory in megabytes at that time."""
    latencies, megabytes, deadline = [], [], time.monotonic() + seconds
    while (started_at := time.monotonic()) < deadline:
        await sandbox.act_as().type(MAIN_CHANNEL, f"/grade Number {len(latencies)}? | yes | yes")
        latencies.append(time.monotonic() - started_at)
        megabytes.append(int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10)
        await asyncio.sleep(1.1)
    return latencies, megabytes


async def main(directory: Path, seconds: int) -> None:
    (directory / "gradebot.toml").write_text(SETTINGS)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    acknowledged, rejected = [], []
    async with open_sandbox(0) as sandbox:
        environment = os.environ | {
            "GRADEBOT_TRACE_TOKEN": "for-traces",
            "SLACK_API_URL": sandbox.api_url,
            "SLACK_BOT_TOKEN": sandbox.api.bot_token,
            "SLACK_APP_TOKEN": sandbox.api.app_token,
        }
        bot = await asyncio.create_subprocess_exec(
            *GRADEBOT,
            "serve",
            "--port",
            str(port),
            cwd=directory,
            env=environment,
            stdout=-1,
            stderr=asyncio.subprocess.DEVNULL,
        )
        try:
            if not await bot.stdout.readline():
                sys.exit("The bot did not start.")
            started_at = time.monotonic()
            sender_task = asyncio.create_task(
                send_batches(f"http://127.0.0.1:{port}/v1/traces", acknowledged, rejected)
            )
            latencies, megabytes = await sample_server(sandbox, bot.pid, seconds)
        finally:
            bot.kill()
            await bot.wait()
        await sender_task
    trace_count = len(acknowledged) * TRACES_PER_BATCH
    span_count = trace_count * SPANS_PER_TRACE
    print(f"{span_count:,} spans acknowledged, {span_count / (time.monotonic() - started_at):,.0f} a second")
    print(f"{len(rejected)} requests refused. The slowest of {len(latencies)} commands waited {max(latencies):.2f} s")
    print("MB of memory at the end of each fifth:", [megabytes[len(megabytes) * part // 5 - 1] for part in range(1, 6)])
    with closing(sqlite3.connect(directory / "gradebot.db")) as db:
        query = "select trace_id from traffic_traces join traffic_spans on trace = id group by id having count(*) = ?"
        complete_traces = {int(trace_id, 16) for (trace_id,) in db.execute(query, [SPANS_PER_TRACE])}
    lost_count = sum(
        number * TRACES_PER_BATCH + index + 1 not in complete_traces
        for number in acknowledged
        for index in range(TRACES_PER_BATCH)
    )
    size = (directory / "gradebot.db").stat().st_size >> 20
    print(f"{lost_count} acknowledged traces were lost in the kill. The database has {size} MB")
    started_at = time.monotonic()
    report = await asyncio.create_subprocess_exec(
        *GRADEBOT, "report", "prod", "--run", "--json", cwd=directory, stdout=-1
    )
    run = json.loads((await report.communicate())[0])
    print(f"A report graded {run['rows']} of {run['traffic']:,} answers in {time.monotonic() - started_at:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        asyncio.run(main(Path(temporary_directory), int(sys.argv[1]) if sys.argv[1:] else 300))
