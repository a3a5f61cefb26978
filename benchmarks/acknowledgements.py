"""100 commands at once, with a judge that takes 2 s: python benchmarks/acknowledgements.py

The bot is a real `gradebot serve` process. The second round has it grading 50,000 rows by rule meanwhile.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

from aiohttp import web
from endpoint import create_app
from speed import GRADEBOT, write_dataset

from bot.sandbox.server import Sandbox, open_sandbox
from bot.sandbox.workspace import MAIN_CHANNEL

COMMAND_COUNT = 100


async def measure_burst(sandbox: Sandbox, title: str) -> None:
    messages = sandbox.workspace.messages
    start_index, start_time = len(messages), time.perf_counter()

    async def send_command(number: int) -> float:
        await sandbox.act_as(f"U{number}").type(MAIN_CHANNEL, f"/grade {title} {number}? | yes | yes")
        return time.perf_counter() - start_time

    latency = max(await asyncio.gather(*map(send_command, range(COMMAND_COUNT))))
    async with asyncio.timeout(120):
        while sum(message.get("text") == "✅ CORRECT" for message in messages[start_index:]) < COMMAND_COUNT:
            await sandbox.workspace.get_change_event().wait()
    elapsed = time.perf_counter() - start_time
    print(f"{title}: slowest acknowledgement {latency:.2f} s, all answered after {elapsed:.1f} s")


async def main(directory: Path) -> None:
    judge = web.AppRunner(create_app(delay=2))
    await judge.setup()
    await web.TCPSite(judge, "127.0.0.1", 0).start()
    rows = await asyncio.to_thread(Path(write_dataset(directory, 50_000)).read_bytes)
    async with open_sandbox(0) as sandbox:
        environment = {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{judge.addresses[0][1]}/v1",
            "OPENAI_API_KEY": "none",
            "GRADEBOT_DB": "run.db",
            "SLACK_API_URL": sandbox.api_url,
            "SLACK_BOT_TOKEN": sandbox.api.bot_token,
            "SLACK_APP_TOKEN": sandbox.api.app_token,
        }
        bot = await asyncio.create_subprocess_exec(
            GRADEBOT, "serve", cwd=directory, env=os.environ | environment, stdout=-1
        )
        try:
            if not await bot.stdout.readline():
                sys.exit("The bot did not start.")
            await measure_burst(sandbox, "Idle")
            file = sandbox.workspace.add_file("rows.jsonl", rows)
            await sandbox.act_as().type(MAIN_CHANNEL, "@Gradebot exact_match string_distance", [file.id])
            await asyncio.sleep(1)
            await measure_burst(sandbox, "During a run")
        finally:
            bot.terminate()
            await bot.wait()
    await judge.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        asyncio.run(main(Path(temporary_directory)))
