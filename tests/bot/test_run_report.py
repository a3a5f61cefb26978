import asyncio
import json
from pathlib import Path

from bot.operations.comparisons.gates import Gate
from bot.operations.reports.reports import load_run_report
from bot.operations.runs.history import summarise_run
from bot.operations.runtime.context import Context
from bot.operations.runtime.services import open_services
from bot.settings import Settings


async def evaluate_two_rows(gradebot):
    Path("in.csv").write_text("question,reference,prediction,topic\nOne?,1,1,odd\nTwo?,2,3,even\n")
    await asyncio.to_thread(gradebot, "evaluate", "in.csv", "-e", "contains")


async def test_model_dump_is_the_json_output_without_the_rendered_reasons(gradebot):
    await evaluate_two_rows(gradebot)
    output = await asyncio.to_thread(gradebot, "show", 1, "--by", "topic", "--json")
    async with open_services(Settings.load()) as services:
        context = Context.for_operator(services)
        summary = await load_run_report(context, await summarise_run(context, 1), "topic", include_rows=True)
    assert json.loads(summary.model_dump_json()) | {"gate_failures": [], "unfinished": []} == output
    assert [(group["value"], group["passed"]) for group in output["slices"]] == [("even", 0), ("odd", 1)]


async def test_a_failed_gate_blocks_only_the_report_that_was_loaded_with_it(gradebot):
    await evaluate_two_rows(gradebot)
    async with open_services(Settings.load()) as services:
        context = Context.for_operator(services)
        summary = await summarise_run(context, 1)
        gated = await load_run_report(context, summary, gate=Gate(fail_under=[(None, 0.9)]))
    assert gated.gate.requirements.alerts == ["floor"]
    assert (summary.is_blocked, gated.is_blocked) == (False, True)
