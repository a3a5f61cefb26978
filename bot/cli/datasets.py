"""The `preview` and `datasets` commands."""

from pathlib import Path
from typing import Any

import click

from bot.cli import common
from bot.cli.common import echo, echo_lines, option, report_written, run_with_context, show_json
from bot.cli.monitors import add_failures
from evaluators.catalogue import Notice, translate
lazy from bot.cli.output import show_row
lazy from bot.operations.datasets.datasets import find_dataset_version, get_dataset_by_id, list_datasets
lazy from bot.operations.datasets.save_requests import SaveRequest, save_or_preview
lazy from bot.operations.datasets.saving import SaveMode, SaveResult, describe_older_versions
lazy from bot.operations.operating.deletion import delete_dataset
lazy from bot.operations.records import DatasetVersion, GradedRow
lazy from bot.operations.reviews.undo import undo_save
lazy from bot.operations.runtime.context import Context
lazy from bot.reports import wording
lazy from bot.reports.export import DATASET_FORMATS, export_dataset
lazy from bot.reports.exports.summaries import serialize_changes, serialize_row
lazy from evaluators import InputError
lazy from evaluators.datasets.grids import ReadOptions
lazy from evaluators.datasets.reader import DatasetFile
lazy from evaluators.datasets.rows import SkippedRow

SAMPLE_SIZE = 5


@common.command("preview")
@click.argument("file", type=click.Path(path_type=Path))
@common.column_option
@common.table_options
@common.json_option
def preview_file(file: Path, columns: tuple[str, ...], table: ReadOptions, as_json: bool) -> None:
    with common.exit_on_error():
        upload = common.build_upload(file, columns, table)
        parsed = DatasetFile(upload.name, upload.data, upload.columns, table)
    sample = parsed.rows.take_first(SAMPLE_SIZE)
    row_count = len(parsed.rows) + len(parsed.skipped)
    if as_json:
        fields = {"rows": row_count, **_serialize_layout(parsed), "sample": list(map(serialize_row, sample))}
        skipped_rows = list(map(SkippedRow.to_json, parsed.skipped))
        show_json(fields | {"skipped": len(skipped_rows), "skipped_rows": skipped_rows})
        return
    echo(translate("cli.read", name=parsed.name, count=row_count, skipped=len(parsed.skipped)), bold=True)
    echo(wording.describe_header(parsed))
    echo(wording.format_column_mapping({str(role): name for role, name in parsed.columns.items()}))
    echo_lines([*parsed.notes, *map(wording.describe_skipped_row, parsed.skipped[:20])], fg="yellow")
    for row in sample:
        echo()
        show_row(GradedRow(row, []), limit=300)


@common.group("datasets")
@common.json_option
@click.pass_context
def datasets(click_context: click.Context, as_json: bool) -> None:
    if click_context.invoked_subcommand:
        return
    entries = run_with_context(list_datasets)
    if as_json:
        show_json([{**_serialize_version(dataset.latest), "runs": dataset.run_count} for dataset in entries])
        return
    for dataset in entries:
        echo(f"{dataset.latest.name}  {wording.describe_dataset(dataset)}  {dataset.latest.scope.channel}".rstrip())
    if not entries:
        echo(translate("datasets.none"))


@datasets.command("add", help=translate("cli.datasets_add"))
@click.argument("file", type=click.Path(path_type=Path))
@option("--save-as", metavar="NAME")
@option("--append", is_flag=True)
@option("--dry-run", is_flag=True)
@common.column_option
@common.table_options
@common.channel_option
@common.json_option
@common.pass_context
async def add_dataset(
    context: Context, file: Path, append: bool, dry_run: bool, as_json: bool, **upload_options: Any
) -> None:
    upload = common.build_upload(file, **upload_options)
    name, parsed = upload.dataset_name, await upload.read()
    mode: SaveMode = "merge" if append else "replace"
    result = await save_or_preview(context, SaveRequest(name=name, choice=mode, dry_run=dry_run), parsed)
    if isinstance(result, SaveResult):
        fields = _serialize_version(result.version) | serialize_changes(result.changes, result.suites)
        lines = wording.describe_save_with_command(result)
    elif result:
        changes = result.effects[mode][0].changes
        fields = _serialize_version(result.base) | serialize_changes(changes, result.suites)
        outcome = wording.summarize_changes(changes)
        lines = [
            translate("saving.would", name=name, version=result.base.number, outcome=outcome),
            *wording.list_change_examples(changes),
            *map(str, describe_older_versions(result.effects[mode])),
            wording.describe_affected_suites(result),
        ]
    else:
        row_count = len(parsed.rows)
        fields = {"name": name, "version": None, "added": row_count, "changed": 0, "removed": 0, "suites": []}
        lines = [translate("saving.would_create", name=name, cases=translate("datasets.cases", count=row_count))]
    if as_json:
        show_json(fields | _serialize_layout(parsed))
    echo_lines([*lines, *wording.describe_parsed_file(parsed)], err=as_json)


@datasets.command("undo", help=translate("cli.datasets_undo"))
@click.argument("save_id", metavar="SAVE", type=click.IntRange(1, 2**62))
@common.json_option
def undo_dataset_save(save_id: int, as_json: bool) -> None:
    result = run_with_context(lambda context: undo_save(context, save_id))
    if as_json:
        version = _serialize_version(result.version) if result.version else {"name": result.name, "version": None}
        show_json(version | serialize_changes(result.changes, result.suites) | {"conflicts": result.conflict_count})
    echo_lines(wording.describe_undo(result, "undo.done") + wording.describe_undo_command(result.save_id), err=as_json)


@datasets.command("export", help=translate("cli.datasets_export"))
@click.argument("name")
@click.argument("file", type=common.FILE_PATH)
@common.channel_option
@common.pass_context
async def export_saved_dataset(context: Context, name: str, file: Path) -> None:
    common.validate_outputs([file], DATASET_FORMATS)
    await export_dataset(context, await find_dataset_version(context, name), file)
    report_written(file)


@datasets.command("delete", help=translate("cli.datasets_delete"))
@click.argument("name")
@option("--yes", is_flag=True)
@common.channel_option
@common.pass_context
async def delete_saved_dataset(context: Context, name: str, yes: bool) -> None:
    dataset = await get_dataset_by_id(context, (await find_dataset_version(context, name)).dataset_id)
    if not yes:
        raise InputError(Notice.from_text(f"{wording.describe_dataset_deletion(dataset)} {translate('cli.add_yes')}"))
    await delete_dataset(context, dataset.latest.dataset_id)
    echo(translate("datasets.deleted", name=dataset.latest.name), err=True)


datasets.add_command(add_failures)


def _serialize_layout(file: DatasetFile) -> dict[str, object]:
    location = {"header_line": file.grid and (file.grid.header_line or None), "sheet": file.grid and file.grid.sheet}
    return {"header": file.header, **location, "columns": file.columns, "notes": file.notes}


def _serialize_version(version: DatasetVersion) -> dict[str, object]:
    channel = version.scope.channel
    return {"name": version.name, "version": version.number, "cases": version.case_count, "channel": channel}
