"""The `generate` and `stale` commands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
lazy from asyncio import CancelledError

import click

from bot.cli import common
from bot.cli.common import echo, echo_lines, option, show_json
from bot.cli.jobs import run_job
from evaluators.catalogue import translate
from evaluators.generation.kinds import QUESTION_KINDS
lazy from bot.operations.datasets import generate, stale
lazy from bot.operations.datasets.save_requests import SaveRequest, save_or_preview
lazy from bot.operations.datasets.saving import SaveResult
lazy from bot.operations.records import Generation
lazy from bot.operations.runtime.context import Context
lazy from bot.reports import wording
lazy from bot.reports.export import DATASET_FORMATS, export_pairs
lazy from bot.reports.wording import pairs
lazy from evaluators import ModelError
lazy from evaluators.datasets.grids import ReadOptions
lazy from evaluators.generation.cases import is_case_edited
lazy from evaluators.generation.coverage import Coverage

SAMPLE_SIZE = 5
MAX_STALE_SHOWN = 20
PAIR_FIELDS = ("kind", "question", "reference", "quote", "follow_up", "follow_up_reference", "second_quote")


@common.command("generate")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@option("--count", type=int, default=50, show_default=True, metavar="N")
@option("--language", metavar="L")
@option("--by-rule", is_flag=True)
@option("--kind", "kinds", multiple=True, type=click.Choice(QUESTION_KINDS))
@option("--fill", "only_gaps", is_flag=True)
@common.table_options
@option("--save-as", "dataset", metavar="NAME")
@option("-o", "--output", "outputs", multiple=True, type=click.Path(path_type=Path), help_code="cli.pairs_output")
@common.concurrency_option
@common.yes_option
@common.channel_option
@common.json_option
@common.pass_context
async def generate_dataset(
    context: Context, files: Sequence[Path], table: ReadOptions, outputs: Sequence[Path], as_json: bool, **fields: Any
) -> None:
    common.validate_outputs(outputs, DATASET_FORMATS, *files)
    request = generate.PairRequest(**fields)
    generation, coverage, names = await _run_generation(context, request, list(map(common.read_file, files)), table)
    name, saved = names[0], None
    if generation.kept_drafts:
        # "add" needs no confirmation, because it leaves manually edited cases unchanged.
        result = await save_or_preview(context, SaveRequest(name=name, generation=generation.id, choice="add"))
        saved = result if isinstance(result, SaveResult) else None
    if outputs:
        # --fill repeats a command, so its output must also include the pairs of the earlier generations.
        if request.only_gaps:
            cases = await generate.load_generated_cases(context, name)
        else:
            cases = await generate.build_generation_cases(context, generation)
        for path in outputs:
            if cases:
                await export_pairs(cases, path)
            echo(translate("cli.wrote" if cases else "cli.no_pairs_to_write", path=path), err=True)
    staleness, *other_results = [await stale.check_staleness(context, dataset, generation.id) for dataset in names]
    others = [other for other in other_results if other and other.stale]
    # Reload it, because generating new references adds to its usage.
    generation = await generate.find_generation(context, generation.id)
    if as_json:
        stale_ids = {other.version.name: [entry.case.id for entry in other.stale] for other in others}
        payload = _serialize_generation(generation, saved, coverage, staleness)
        show_json(payload | {"stale_in_other_datasets": stale_ids})
    else:
        _show_generation(context, generation, saved, coverage, staleness)
        for other in others:
            _show_stale(context, other, MAX_STALE_SHOWN)


async def _run_generation(
    context: Context, request: generate.PairRequest, documents: list[tuple[str, bytes]], table: ReadOptions
) -> generate.GenerationResult:
    async def get_documents() -> list[tuple[str, bytes]]:
        return documents

    options = {name: table for name, _ in documents}
    try:
        return await run_job(context, lambda: generate.generate_pairs(context, request, get_documents, options))
    except ModelError as error:
        raise ModelError("cli.generate_again", cause=error) from None
    except CancelledError:
        echo(f"\n{translate('cli.generate_again', cause='').strip()}", err=True)
        raise


def _serialize_generation(
    generation: Generation, saved: SaveResult | None, coverage: Coverage, staleness: stale.Staleness | None
) -> dict[str, object]:
    version = saved.version if saved else staleness and staleness.version
    dropped = [draft for draft in generation.drafts if draft.flaw]
    notes = [*generation.request.notes, *pairs.describe_refusals(generation), *(staleness.notes if staleness else ())]
    return {
        "made": len(generation.drafts),
        "kept": len(generation.kept_drafts),
        "dropped": Counter(draft.flaw for draft in dropped),
        "method": "written" if generation.request.writer else "extracted",
        "writer": generation.request.writer,
        "dataset": version and version.name,
        "version": version and version.number,
        "added": saved.changes.added if saved else 0,
        "differing": saved.skipped_count if saved else 0,
        "notes": notes,
        "usage": asdict(generation.usage),
        "kinds": Counter(draft.pair.kind for draft in generation.kept_drafts),
        "dropped_pairs": [
            {name: getattr(draft.pair, name) for name in PAIR_FIELDS}
            | {"reason": draft.flaw, "evidence": draft.evidence}
            for draft in dropped
        ],
        "uncovered": list(coverage.gaps),
        "stale": [entry.case.id for entry in staleness.stale] if staleness else [],
    }


def _show_generation(
    context: Context,
    generation: Generation,
    saved: SaveResult | None,
    coverage: Coverage,
    staleness: stale.Staleness | None,
) -> None:
    dropped = [draft for draft in generation.drafts if draft.flaw and draft.pair.question]
    for draft in [*generation.kept_drafts[:SAMPLE_SIZE], *dropped[:SAMPLE_SIZE]]:
        lines = [f"{question}\n  {expected}" for question, expected in pairs.list_pair_turns(draft.pair)]
        echo("\n".join([*lines, *([f"  ✗ {pairs.explain_dropped_draft(draft)}"] if draft.flaw else [])]), dim=True)
    echo_lines(pairs.describe_generation(generation, context.services.get_price))
    echo(pairs.describe_coverage_gaps(coverage))
    if coverage.gaps and generation.request.only is None:
        echo(translate("cli.fill_gaps" if generation.can_fill else "generate.gaps_need_model"))
    if saved:
        lines = wording.describe_save_with_command(saved)
        if saved.skipped_count and not (staleness and staleness.stale):
            lines.append(translate("generate.take_changes"))
        echo("\n".join(lines), bold=True)
    if staleness and staleness.stale:
        _show_stale(context, staleness, MAX_STALE_SHOWN)
    elif saved:
        echo(translate("cli.try_docs", name=common.quote_argument(saved.version.name or "")), dim=True)
    echo_lines(staleness.notes if staleness else ())


def _show_stale(context: Context, staleness: stale.Staleness, limit: int | None = None) -> None:
    name, channel = staleness.version.name or "", context.actor.channel
    echo(translate("stale.count", count=len(staleness.stale), name=name), bold=True)
    for entry in staleness.stale[:limit]:
        echo(f"  {entry.case.id}  {entry.case.question}\n    {pairs.describe_renewal(entry)}")
    command = f"gradebot stale {common.quote_argument(name)}{f' --channel {channel}' if channel else ''}"
    hint_counts = {
        "more": len(staleness.stale[limit:]) if limit else 0,
        "update": len(staleness.updatable_ids),
        "retire": len(staleness.retirable_ids),
        "edited": sum(is_case_edited(entry.case) for entry in staleness.stale),
    }
    for hint, count in hint_counts.items():
        if count:
            echo(translate(f"cli.stale_hint.{hint}", count=count, command=command))


@common.command("stale")
@click.argument("dataset")
@click.argument("ids", nargs=-1, metavar="[CASE_ID]...")
@option("--update", is_flag=True, help_code="cli.stale_update")
@option("--retire", is_flag=True, help_code="cli.stale_retire")
@common.channel_option
@common.json_option
@common.pass_context
async def resolve_stale_cases(
    context: Context, dataset: str, ids: tuple[str, ...], update: bool, retire: bool, as_json: bool
) -> None:
    updated, retired, saved = await stale.resolve_stale_cases(context, dataset, update, retire, ids)
    staleness = await stale.load_stale_cases(context, dataset)
    if as_json:
        cases = [
            {"id": case.id, "question": case.question, "reference": case.reference, "edited": is_case_edited(case)}
            | {"can_update": bool(renewed), "new_reference": renewed and renewed.reference}
            | {"new_question": renewed and renewed.question}
            for case, renewed, _ in staleness.stale
        ]
        version, stale_ids = staleness.version, [entry.case.id for entry in staleness.stale]
        payload = {"dataset": version.name, "version": version.number, "updated": updated, "retired": retired}
        return show_json({**payload, "stale": stale_ids, "cases": cases})
    if saved:
        echo("\n".join(wording.describe_save_with_command(saved)), bold=True)
    if not staleness.stale:
        return echo(translate("stale.none", name=staleness.version.name))
    return _show_stale(context, staleness)
