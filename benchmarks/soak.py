"""A soak test with fault injection, on Linux: python benchmarks/soak.py [MINUTES]

Twenty users each have a channel and a schedule that runs every minute, and grade an answer every few seconds. Five
of them start a large run. Slack and the judge throttle and fail, the socket drops, and in the first half the server is
stopped once and killed twice. Exits with 1 if anything was late, lost or repeated.
"""

import asyncio
import json
import os
import random
import re
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from aiohttp import web
from endpoint import create_app
from speed import GRADEBOT

from bot.sandbox.server import Sandbox, open_sandbox
from bot.sandbox.socket_mode import NotAcknowledgedError
from bot.sandbox.workspace import BOT_USER, TEAM_ID, Channel

USER_COUNT, LARGE_RUN_COUNT, LARGE_ROW_COUNT, SUITE_ROW_COUNT = 20, 5, 5000, 30
generator = random.Random(0)


def build_csv(count: int, salt: str) -> bytes:
    return "".join(["question,reference,prediction\n", *(f"{salt} {n}?,yes,yes\n" for n in range(count))]).encode()


class SoakTest:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.is_injecting_faults = False
        self.fault_counts: Counter[str] = Counter()
        self.ack_latencies: list[float] = []
        self.reconnect_latencies: list[float] = []
        self.acknowledged: set[str] = set()
        self.late_ack_count = self.outage_counter = 0
        self.memory_samples: list[float] = []
        self.sandbox: Sandbox
        self.server: asyncio.subprocess.Process

    def should_inject(self, fault: str, probability: float) -> bool:
        is_injected = self.is_injecting_faults and generator.random() < probability
        self.fault_counts[fault] += is_injected
        return is_injected

    @web.middleware
    async def inject_slack_faults(self, request: web.Request, handler) -> web.StreamResponse:
        if request.path.startswith("/api/chat.") and self.should_inject("Slack 429", 0.03):
            return web.Response(status=429, headers={"Retry-After": "1"})
        response = await handler(request)
        is_post = request.path.endswith(("postMessage", "completeUploadExternal"))
        return web.Response(status=502) if is_post and self.should_inject("Slack 502 after posting", 0.01) else response

    @web.middleware
    async def inject_judge_faults(self, request: web.Request, handler) -> web.StreamResponse:
        if "chat" in request.path and self.should_inject("judge 429", 0.001):
            return web.json_response({"error": {"message": "Slow down."}}, status=429, headers={"Retry-After": "1"})
        return await handler(request)

    async def start_server(self) -> None:
        with (self.directory / "log").open("ab") as log:
            self.server = await asyncio.create_subprocess_exec(
                GRADEBOT, "serve", cwd=self.directory, stdout=-1, stderr=log
            )
        if not await self.server.stdout.readline():
            sys.exit((self.directory / "log").read_text())

    async def set_up_user(self, number: int) -> None:
        workspace, user, channel = self.sandbox.workspace, self.sandbox.act_as(f"U{number}"), f"C{number}"
        workspace.channels[channel] = Channel(f"team-{number}")
        file = workspace.add_file("faq.csv", build_csv(SUITE_ROW_COUNT, channel))
        await user.type(channel, f"@Gradebot suite=faq-{number} target=app", [file.id])
        while not any(
            message["channel"] == channel and message["user"] == BOT_USER and "files" in message
            for message in workspace.messages
        ):
            await asyncio.sleep(0.2)
        await user.type(channel, "/gradebot schedule")
        while user.id not in workspace.views:
            await asyncio.sleep(0.1)
        await user.change_form("days", {"days": "cron"})
        while "'block_id': 'cron'" not in str(workspace.views[user.id]):
            await asyncio.sleep(0.1)
        if errors := await user.submit_form({"cron": "* * * * *"}):
            sys.exit(str(errors))

    async def send_grade_commands(self, number: int) -> None:
        """A late acknowledgement counts only if the socket was connected throughout."""
        for sequence_number in range(10**9):
            await asyncio.sleep(generator.uniform(1, 7))
            if not self.is_injecting_faults:
                return
            question, started_at, initial_outage_counter = (
                f"g{number}-{sequence_number}",
                time.perf_counter(),
                self.outage_counter,
            )
            origin = {"team_id": TEAM_ID, "channel_id": f"C{number}", "user_id": f"U{number}", "trigger_id": question}
            url = self.sandbox.workspace.create_response_url(f"C{number}", f"U{number}")
            was_connected = bool(self.sandbox.socket.sockets)
            try:
                command = {"command": "/grade", "text": f"{question} | yes | yes", "response_url": url, **origin}
                await self.sandbox.socket.deliver("slash_commands", command)
            except NotAcknowledgedError:
                self.late_ack_count += was_connected and initial_outage_counter == self.outage_counter
            else:
                self.ack_latencies.append(time.perf_counter() - started_at)
                self.acknowledged.add(question)

    async def inject_outages(self, seconds: float) -> None:
        signals = [signal.SIGKILL, None, signal.SIGTERM, None, signal.SIGKILL, *[None] * 6]
        for stop_signal in signals:
            await asyncio.sleep(seconds / len(signals))
            self.outage_counter += 1
            self.fault_counts[stop_signal.name if stop_signal else "dropped socket"] += 1
            if stop_signal:
                self.server.send_signal(stop_signal)
                await self.server.wait()
                await self.start_server()
            else:
                status = Path(f"/proc/{self.server.pid}/status").read_text()
                self.memory_samples.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024)
                started_at = time.perf_counter()
                await self.sandbox.socket.close()
                while not self.sandbox.socket.sockets:
                    await asyncio.sleep(0.01)
                self.reconnect_latencies.append(time.perf_counter() - started_at)
            self.outage_counter += 1
        self.is_injecting_faults = False

    def query_column(self, sql: str) -> list:
        with closing(sqlite3.connect(self.directory / "gradebot.db", timeout=60)) as db, db:
            return [value for (value,) in db.execute(sql)]

    def report_results(self) -> bool:
        messages = [message for message in self.sandbox.workspace.messages if message["user"] == BOT_USER]
        graded = Counter(
            match[0] for message in messages if (match := re.search(r"\bg\d+-\d+\b", str(message.get("blocks"))))
        )
        summaries = Counter(
            int(match[1])
            for message in messages
            if "thread_ts" not in message and (match := re.search(r"Run (\d+) ·", str(message.get("blocks"))))
        )
        replies = Counter(
            (message["thread_ts"], message["text"])
            for message in messages
            if "thread_ts" in message and "only" not in message
        )
        runs = self.query_column("select run from run_list where kind = 'evaluate'")
        complete_run_count = self.query_column(
            "select count(*) from result_list where outcome = 'passed' group by run"
        ).count(LARGE_ROW_COUNT)
        log = [json.loads(line) for line in (self.directory / "log").read_text().splitlines()]
        errors = Counter((entry["logger"], entry["message"][:90]) for entry in log if entry["level"] == "error")
        problems = {
            "Late acknowledgements": self.late_ack_count,
            "Grades lost": len(self.acknowledged - graded.keys()),
            "Reports lost": len(set(runs) - summaries.keys()),
            "Large runs not whole": LARGE_RUN_COUNT - complete_run_count,
            "Messages posted twice": sum(
                count - 1 for counter in (graded, summaries, replies) for count in counter.values()
            ),
            "Errors of Gradebot's in the log": sum(logger.startswith("bot") for logger, _ in errors.elements()),
        }
        print(f"{len(self.ack_latencies):,} commands, the slowest acknowledged in {max(self.ack_latencies):.2f} s")
        print(
            f"{len(runs) - USER_COUNT - LARGE_RUN_COUNT} scheduled runs, {len(messages):,} messages. "
            f"Faults: {dict(self.fault_counts)}"
        )
        print(f"Slowest reconnection: {max(self.reconnect_latencies):.2f} s")
        print(f"Memory since the last restart: {', '.join(f'{size:.0f}' for size in self.memory_samples[2:])} MB")
        print(f"Errors in the log: {dict(errors)}")
        print(problems)
        return not any(problems.values())


async def main(directory: Path, minutes: float) -> bool:
    soak, app = SoakTest(directory), create_app(delay=0.2)

    async def handle_question(request: web.Request) -> web.Response:
        return web.json_response({"answer": "yes"})

    app.router.add_post("/ask", handle_question)
    app.middlewares.append(soak.inject_judge_faults)
    judge = web.AppRunner(app, access_log=None)
    await judge.setup()
    await web.TCPSite(judge, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{judge.addresses[0][1]}"
    target = f'kind = "http"\nurl = "{url}/ask"\nbody = {{ q = "{{question}}" }}\nprediction = "answer"'
    (directory / "gradebot.toml").write_text(f"concurrency = 64\nconfirm_above = 100000\n[targets.app]\n{target}\n")
    async with open_sandbox(0, [soak.inject_slack_faults]) as soak.sandbox:
        sandbox = soak.sandbox
        os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="none", GRADEBOT_DB="gradebot.db")
        os.environ.update(
            SLACK_API_URL=sandbox.api_url, SLACK_BOT_TOKEN=sandbox.api.bot_token, SLACK_APP_TOKEN=sandbox.api.app_token
        )
        await soak.start_server()
        try:
            await asyncio.gather(*map(soak.set_up_user, range(USER_COUNT)))
            soak.is_injecting_faults = True
            for number in range(LARGE_RUN_COUNT):
                file = sandbox.workspace.add_file("large.csv", build_csv(LARGE_ROW_COUNT, f"large {number}"))
                await sandbox.act_as(f"U{number}").type(f"C{number}", "@Gradebot", [file.id])
            await asyncio.gather(soak.inject_outages(60 * minutes), *map(soak.send_grade_commands, range(USER_COUNT)))
            soak.query_column("update schedules set paused = 1")
            await asyncio.sleep(2)
            while soak.query_column("select id from jobs where pending"):
                await asyncio.sleep(1)
        finally:
            soak.server.terminate()
            await soak.server.wait()
    await judge.cleanup()
    return soak.report_results()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        sys.exit(not asyncio.run(main(Path(temporary_directory), float(sys.argv[1]) if len(sys.argv) > 1 else 10)))
