"""The `import` command, which converts a promptfoo configuration."""

import shlex
from pathlib import Path

import click

from bot.cli import common
from bot.cli.common import echo, echo_lines, option, show_json
from evaluators.catalogue import Notice, translate
lazy from bot.cli.settings_file import AddedTables, add_tables
lazy from bot.operations.datasets.datasets import derive_dataset_name, validate_name
lazy from bot.operations.datasets.save_requests import SaveRequest, save_or_preview
lazy from bot.operations.datasets.saving import SavePreview, SaveResult
lazy from bot.operations.runtime.context import Context
lazy from bot.reports import wording
lazy from evaluators.datasets.content import DecodedFile
lazy from evaluators.errors import InputError
lazy from evaluators.promptfoo.config import PromptfooConversion


@common.command("import")
@click.argument("file", type=common.FILE_PATH)
@option("--tests", multiple=True, type=common.FILE_PATH)
@option("--prompt", "prompts", multiple=True, type=common.FILE_PATH)
@option("--save-as", metavar="NAME")
@common.channel_option
@common.json_option
@common.pass_context
async def import_config(
    context: Context, file: Path, tests: tuple[Path, ...], prompts: tuple[Path, ...], save_as: str | None, as_json: bool
) -> None:
    config_file, *test_files = map(common.read_file, [file, *tests])
    config = PromptfooConversion(config_file, test_files, list(map(_read_prompt, prompts)))
    stem = save_as or derive_dataset_name(file.name)
    # The first prompt's dataset has no suffix, so that adding a second prompt does not rename it.
    datasets = {
        validate_name(f"{stem}-{number}" if number > 1 else stem): parsed for number, parsed in config.datasets.items()
    }
    names = list(datasets)
    # Most configurations share a file name, so a dataset with none of these cases probably belongs to another.
    if not save_as:
        for name, parsed in datasets.items():
            preview = await save_or_preview(context, SaveRequest(name=name, dry_run=True), parsed)
            if isinstance(preview, SavePreview) and preview.replaces_all_cases:
                raise InputError("import.other_dataset", name=name, stem=shlex.quote(stem))
    added = add_tables({"targets": config.targets, "checks": config.checks})
    lines, unconverted = list(added.lines), [*config.omissions, *added.skipped]
    for name, parsed in datasets.items():
        saved = await save_or_preview(context, SaveRequest(name=name, choice="replace"), parsed)
        lines += wording.describe_save_with_command(saved) if isinstance(saved, SaveResult) else []
    commands = _build_commands(names, added, context.settings.models.is_available, context.actor.channel)
    if as_json:
        return show_json({**added.names, "datasets": names, "not_converted": unconverted, "next": commands})
    echo_lines(lines)
    if unconverted:
        echo("\n  ".join([f"\n{translate('import.left_out')}", *unconverted]), fg="yellow")
    if not names:
        return echo(f"\n{translate('import.no_tests')}")
    heading = translate("import.next" if added.names["targets"] else "import.no_target")
    return echo("\n  ".join([f"\n{heading}", *commands]))


def _read_prompt(path: Path) -> str:
    if path.suffix in (".js", ".cjs", ".mjs", ".ts", ".py"):
        raise InputError("import.code_prompt", path=path)
    try:
        return "".join(DecodedFile(common.read_file(path)[1]).open()).strip()
    except UnicodeError:
        raise InputError("cli.cannot_read", path=path, cause=Notice("error.not_utf8")) from None


def _build_commands(datasets: list[str], added: AddedTables, has_model: bool, channel: str) -> list[str]:
    """Return a command for each dataset and target. Without a model, it leaves out the rubric checks."""
    checks = [name for name in added.names["checks"] if has_model or added.kinds[name] != "rubric"]
    flags = [argument for name in ("assertions", *checks) for argument in ("-e", name)]
    flags += ["--channel", channel] if channel else []
    return [
        shlex.join(["gradebot", "evaluate", dataset, "--target", target, *flags])
        for dataset in datasets
        for target in added.names["targets"] or ["NAME"]
    ]
