"""Count the sound and the faulty pairs that the checks drop: python benchmarks/planted_faults.py [--rules]

Without --rules, a pair that passes the rules is verified by the model that the settings name.
"""

import asyncio
import random
import sys
from collections import Counter
from pathlib import Path

from judge_sets import read_jsonl

from bot.operations.datasets.model_generation import create_writer_session
from bot.operations.runtime.context import Context
from bot.operations.runtime.services import open_services
from bot.settings import Settings
from evaluators.documents.passages import Passage
from evaluators.generation.pairs import Pair
from evaluators.generation.retriever import PassageRetriever
from evaluators.generation.rules import validate_written_pair
from evaluators.generation.verification import verify_pair
from evaluators.models.session import Models

ROWS = read_jsonl(Path(__file__).parents[1] / "tests/cases/planted_faults.jsonl")
PASSAGES = [
    Passage(f"{row['heading']}\n\n{row['quote']}", "guide.md", row["heading"], False, row["language"]) for row in ROWS
]


async def classify_pair(
    index: int, is_faulty: bool, models: Models | None, semaphore: asyncio.Semaphore
) -> tuple[str, str]:
    """Return the pair's fault, and the stage that dropped it. Print each pair that is sent to the model."""
    row = ROWS[index] | (ROWS[index]["faulty"] if is_faulty else {})
    pair, fault = Pair(index, row["question"], row["reference"], row["quote"]), row["fault"] if is_faulty else "none"
    if validate_written_pair(pair, PASSAGES, row["language"]):
        return fault, "rules"
    if not models:
        return fault, "kept"
    async with semaphore:
        dropped = await verify_pair(models, pair, PassageRetriever(PASSAGES))
    print(fault, pair.question, pair.reference, dropped, sep="\t", file=sys.stderr, flush=True)
    return fault, "model" if dropped else "kept"


async def main() -> None:
    async with open_services(Settings.load()) as services:
        context, config = Context.for_operator(services), services.settings.models
        models = None if "--rules" in sys.argv else create_writer_session(context, config.writer)
        semaphore = asyncio.Semaphore(config.concurrency)
        # In a random order, so that a run which is stopped early has printed a fair sample.
        order = random.Random(0).sample(range(len(ROWS)), len(ROWS))
        coroutines = (
            classify_pair(index, is_faulty, models, semaphore) for is_faulty in (True, False) for index in order
        )
        counts = Counter(await asyncio.gather(*coroutines))
    print("| Fault | Dropped by the rules | Dropped by the model | Kept |")
    for fault in dict.fromkeys(fault for fault, _ in counts):
        print(f"| {fault} | {' | '.join(str(counts[fault, stage]) for stage in ('rules', 'model', 'kept'))} |")


if __name__ == "__main__":
    asyncio.run(main())
