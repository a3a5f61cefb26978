"""The demo's monitor, with two weeks of synthetic, backdated traffic sent through the real ingestion."""

import random
import time
from collections.abc import Iterator

from bot.monitor_options import MonitorOptions
from bot.operations.comparisons.verdict import run_and_compare
from bot.operations.monitors import definitions, ingestion, sampling
from bot.operations.suites.suites import find_latest_run
from bot.sandbox.workspace import MAIN_CHANNEL
from bot.slack.context import Bot
from bot.slack.jobs.report import ReportJob
from evaluators.traces.spans import RawSpan
lazy from bot.operations.runtime.context import Context

MONITOR_NAME, SERVICE_NAME, DAY_COUNT, ANSWERS_PER_DAY = "support-live", "shop-bot", 14, 100
MONITORS = {
    MONITOR_NAME: MonitorOptions(
        service=SERVICE_NAME, channel=MAIN_CHANNEL, checks=["faithfulness"], judge="builtin", by="service.version"
    )
}
# (question, retrieved passage). The answer is nearly always the passage.
_BASELINE_QUESTIONS = [
    ("How long do I have to return an item?", "You have 30 days to return an item."),
    ("What is the minimum order for free shipping?", "The minimum order for free shipping is $50."),
    ("How long does express delivery take?", "Express delivery takes 2 days."),
    ("How much does the Ridge tent weigh?", "The Ridge tent weighs 1.8 kg."),
    ("When does phone support open?", "Phone support opens at 9 am."),
]
# (question, retrieved passage, the new release's answer). The nightly suite lacks these.
_NEW_QUESTIONS = [
    ("How long can I rent a tent for?", "A tent rental lasts 7 days.", "A tent rental lasts 30 days."),
    ("What is the deposit if I rent a stove?", "The rental deposit is $40.", "The rental deposit is $10."),
    ("What does it cost to rent a pack? Reply to kim@example.com", "A pack is $9 a day.", "A pack is $15 a day."),
    ("How long does a zip repair take?", "A repair takes 10 days.", "A repair takes 2 days."),
    ("What does a pole repair cost?", "A pole repair costs $25.", "A pole repair costs $5."),
]


async def seed_traffic(context: Context) -> None:
    """Send and grade each day's traffic, unless the monitor still has a run."""
    monitor = await definitions.find_monitor(context, MONITOR_NAME)
    if await find_latest_run(context, monitor.suite):
        return
    for day_offset in range(1 - DAY_COUNT, 1):
        timestamp = time.time() + 86_400 * day_offset
        await ingestion.ingest_spans(context, list(_generate_spans(is_last_day=not day_offset)), timestamp)
        await run_and_compare(context, (await sampling.create_traffic_run(context, monitor, backdated_at=timestamp)).id)


async def post_traffic(bot: Bot, context: Context) -> None:
    monitor = await definitions.find_monitor(context, MONITOR_NAME)
    if run := await find_latest_run(context, monitor.suite):
        await bot.jobs.submit(context, f"demo traffic {time.time()}", ReportJob(run=run.id))


def _generate_spans(is_last_day: bool) -> Iterator[RawSpan]:
    for index in range(ANSWERS_PER_DAY):
        is_new_release = is_last_day and index % 2 == 0
        if is_new_release and index < 50:
            question, passage, answer = _NEW_QUESTIONS[index // 2 % len(_NEW_QUESTIONS)]
        else:
            question, passage = random.choice(_BASELINE_QUESTIONS)
            answer = "That takes 99 days." if random.random() < 0.02 else passage
        trace_id, duration_ns = random.randbytes(16).hex(), random.randrange(4 * 10**8, 2 * 10**9)
        resource = {"service.name": SERVICE_NAME, "service.version": "v7" if is_new_release else "v6"}
        chain = {"openinference.span.kind": "CHAIN", "input.value": question, "output.value": answer}
        retriever = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": passage}
        for attributes in (chain, retriever):
            is_root = attributes is chain
            yield RawSpan(trace_id, random.randbytes(8).hex(), is_root, "", 0, duration_ns, attributes, resource)
