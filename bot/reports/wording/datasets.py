"""Describe parsed files, datasets and saves."""

from collections.abc import Mapping

from bot.operations.datasets.saving import SavePreview, SaveResult, describe_older_versions, format_change_counts
from bot.operations.records import Dataset
from bot.operations.reviews.undo import UndoResult
from bot.reports.wording.quantities import SEPARATOR, describe_counts, format_excerpt, format_timestamp
from evaluators.catalogue import translate
from evaluators.core.cases import Case
from evaluators.datasets.changes import CaseChanges
from evaluators.datasets.columns import AmbiguousColumnsError, format_names
from evaluators.datasets.grids import AmbiguousHeaderError
from evaluators.datasets.reader import DatasetFile
from evaluators.datasets.rows import SkippedRow


def format_column_mapping(columns_by_role: Mapping[str, str]) -> str:
    return translate("summary.columns", columns=[f"{role} ← “{name}”" for role, name in columns_by_role.items()])


def describe_header(file: DatasetFile) -> str:
    names = translate("summary.header", names=format_names(file.header))
    grid = file.grid
    return f"{names} {translate('summary.header_line', line=grid.header_line)}" if grid and grid.header else names


def format_error_with_flags(error: AmbiguousColumnsError | AmbiguousHeaderError) -> str:
    """Return the message of `error`, with the command-line flags that resolve it."""
    if isinstance(error, AmbiguousHeaderError):
        return f"{error} {translate('cli.name_the_header', line=error.grid.header_line)}"
    hints = [translate("cli.name_the_column", role=error.role)]
    if grid := error.grid:
        hints += [translate("cli.other_header")] if grid.header and grid.known_name_count < 2 else []
        hints += [translate("cli.other_sheet")] if len(grid.sheets) > 1 else []
    return " ".join([str(error), *hints])


def describe_skipped_row(row: SkippedRow) -> str:
    return translate("row.skipped_at" if row.line else "row.skipped", row=row.number, line=row.line, cause=row.cause)


def describe_dataset(dataset: Dataset) -> str:
    latest = dataset.latest
    counts = translate("datasets.cases", count=latest.case_count), translate("datasets.runs", count=dataset.run_count)
    return SEPARATOR.join([f"v{latest.number}", *counts, format_timestamp(latest.created_at)])


def describe_dataset_deletion(dataset: Dataset) -> str:
    runs = translate("datasets.runs", count=dataset.run_count)
    return translate("datasets.deletion", name=dataset.latest.name, runs=runs)


def describe_parsed_file(file: DatasetFile) -> list[str]:
    mapping = format_column_mapping({str(role): name for role, name in file.columns.items()})
    notes = [*map(str, file.notes), *describe_counts("summary", skipped=len(file.skipped))]
    return [describe_header(file), mapping, *notes, *map(describe_skipped_row, file.skipped[:10])]


def describe_save(result: SaveResult) -> list[str]:
    """Describe a save: the counts, some examples, and the suites that moved to the new version."""
    version, changes = result.version, result.changes
    cases = translate("datasets.cases", count=version.case_count)
    parameters = {"name": version.name, "version": version.number, "cases": cases}
    preserved_lines = describe_counts("saving", left=result.skipped_count, changes_kept=result.kept_count)
    if not result.effects:
        return [translate("saving.created", **parameters)]
    if not any(effect.changes for effect in result.effects):
        code = "saving.nothing_added" if result.skipped_count else "saving.unchanged"
        return [translate(code, **parameters), *preserved_lines]
    suite_names = [name for effect in result.effects if effect.changes for name in effect.suites]
    counts = format_change_counts(changes)
    return [
        translate("saving.saved", counts=counts, before=result.effects[0].base.number, **parameters),
        *list_change_examples(changes),
        *preserved_lines,
        *map(str, describe_older_versions(result.effects)),
        *([translate("saving.followed", suites=suite_names)] if suite_names else []),
    ]


def describe_undo(result: UndoResult, key: str = "undo.by_person") -> list[str]:
    """Return what an undo did. `key` names its first sentence."""
    lines = [translate(key, name=result.name)]
    if not (version := result.version):
        return [*lines, translate("undo.dataset_removed")]
    cases, counts = translate("datasets.cases", count=version.case_count), format_change_counts(result.changes)
    lines.append(translate("undo.outcome", version=version.number, cases=cases, counts=counts))
    lines += describe_counts("undo", conflicts=result.conflict_count)
    return lines + ([translate("saving.followed", suites=result.suites)] if result.suites else [])


def describe_undo_command(save_id: int | None) -> list[str]:
    return [translate("undo.command", id=save_id)] if save_id else []


def describe_save_with_command(result: SaveResult) -> list[str]:
    return [*describe_save(result), *describe_undo_command(result.save_id)]


def summarize_changes(changes: CaseChanges) -> str:
    cases = translate("datasets.cases", count=changes.total)
    return translate("saving.outcome", counts=format_change_counts(changes), cases=cases)


def describe_affected_suites(preview: SavePreview) -> str:
    return translate("saving.would_follow" if preview.suites else "saving.no_suites", suites=preview.suites)


def list_change_examples(changes: CaseChanges) -> list[str]:
    lines = [f"+ {_format_excerpt(case.question or case.id)}" for case in changes.added_examples]
    for old, new in changes.changed_examples:
        lines.append(f"≠ {_format_excerpt(new.question or new.id)}  {_format_case_diff(old, new)}")
    lines += [f"− {_format_excerpt(case.question or case.id)}" for case in changes.removed_examples]
    return lines + describe_counts("saving", more=changes.added + changes.changed + changes.removed - len(lines))


def _format_case_diff(old: Case, new: Case) -> str:
    parts = [
        f"{translate(f'field.{name}')}: {_format_excerpt(before)} → {_format_excerpt(after)}"
        for name in ("question", "reference", "context")
        if (before := getattr(old, name)) != (after := getattr(new, name))
    ]
    if old.assertions != new.assertions:
        removed, added = (
            "; ".join(str(assertion) for assertion in case.assertions if assertion not in other_case.assertions)
            for case, other_case in ((old, new), (new, old))
        )
        parts.append(f"{translate('field.assertions')}: {_format_excerpt(removed)} → {_format_excerpt(added)}")
    return SEPARATOR.join(parts) or translate("saving.other_columns_differ")


def _format_excerpt(text: str | None) -> str:
    return format_excerpt(text or translate("row.blank"), 70)
