"""Export a run or a dataset in the format of the path's extension."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Concatenate

from bot.operations.comparisons.compare import ChangedRow, RunComparison, load_changed_rows
from bot.operations.datasets.datasets import iter_case_pages
from bot.operations.experiments.variant_ranking import VariantRanking, iter_variant_answers
from bot.operations.records import DatasetVersion, ReviewedAnswer
from bot.operations.reports.reports import list_thread_messages, load_export_columns
from bot.operations.reports.run_report import RunReport
from bot.operations.reviews.flags import load_initial_rows
from bot.operations.runs.history import iter_graded_pages, list_skipped_rows
from bot.operations.runtime.context import Context
from bot.reports.exports import records
from bot.reports.exports.documents import render_template
from bot.reports.exports.files import write_atomically
from bot.reports.exports.markdown import write_markdown
from bot.reports.exports.plot import build_plots
from bot.reports.exports.tables import write_csv, write_jsonl, write_xlsx
from bot.reports.wording import experiments
from evaluators.core.cases import Case
from evaluators.datasets.formats import get_extension
from evaluators.datasets.names import Role
from evaluators.errors import InputError
from evaluators.redaction import redact_output
from evaluators.threads import run_in_new_thread

_TABLE_WRITERS = {"csv": write_csv, "xlsx": write_xlsx, "jsonl": write_jsonl}
_TEMPLATES = {"html": "report.html", "xml": "junit.xml"}
_CHANGES_PER_PAGE = 200
DATASET_FORMATS = tuple(_TABLE_WRITERS)
RUN_FORMATS = (*_TABLE_WRITERS, *_TEMPLATES, "md")


def get_export_format(path: Path, allowed: tuple[str, ...]) -> str:
    if get_extension(path.name) not in allowed:
        raise InputError("export.format", name=path.name, known=", ".join(f".{suffix}" for suffix in allowed))
    return get_extension(path.name)


def build_filename(stem: str, suffix: str) -> str:
    return re.sub(r"[^\w.-]+", "-", stem).strip(".-")[:60] + f".{suffix}"


async def export_run(context: Context, summary: RunReport, path: Path) -> None:
    """`summary` is a result of `load_run_report`."""
    run, file_format = summary.run, get_export_format(path, RUN_FORMATS)
    rows = _iter_from_thread(iter_graded_pages(context, summary))
    if file_format == "md":
        await _write_file(path, write_markdown, summary, await load_initial_rows(context, summary))
    elif template := _TEMPLATES.get(file_format):
        skipped, messages = await list_skipped_rows(context, summary), await list_thread_messages(context, summary)
        values = {"summary": summary, "rows": rows, "skipped": skipped, "messages": messages}
        await _write_file(path, render_template, template, **values)
    else:
        # Runs of `grade` and of a saved dataset have no source file that defines the columns.
        roles = [*(run.source.columns or Role), *(["retrieved", "seconds", "cost"] if run.request.target else [])]
        columns = await load_export_columns(context, run.version, run.id)
        count = sum(run.version.case_count - tally.pending for tally in summary.tallies.values())
        table = records.tabulate_results(rows, count, run.request.checks, summary.get_row_reviews, roles, *columns)
        await _write_table(path, table)


async def export_comparison(context: Context, runs: RunComparison, path: Path) -> None:
    async def iter_pages() -> AsyncIterator[list[ChangedRow]]:
        for start in range(0, len(runs.changes), _CHANGES_PER_PAGE):
            yield await load_changed_rows(context, runs, start, _CHANGES_PER_PAGE)

    await _write_file(path, render_template, "comparison.html", runs=runs, rows=_iter_from_thread(iter_pages()))


async def export_experiment(context: Context, ranking: VariantRanking, path: Path) -> None:
    values = {"experiments": experiments, "ranking": ranking, "plots": build_plots(ranking)}
    rows = _iter_from_thread(iter_variant_answers(context, ranking))
    await _write_file(path, render_template, "experiment.html", rows=rows, **values)


async def export_dataset(context: Context, version: DatasetVersion, path: Path) -> None:
    cases = _iter_from_thread(iter_case_pages(context, version))
    await _write_table(path, records.tabulate_cases(cases, *await load_export_columns(context, version)))


async def export_pairs(pairs: list[Case], path: Path) -> None:
    await _write_table(path, records.tabulate_pairs(redact_output(pairs)))


async def export_reviews(reviewed: list[ReviewedAnswer], path: Path) -> None:
    await _write_table(path, records.tabulate_reviews(redact_output(reviewed)))


async def _write_table(path: Path, table: records.ExportTable) -> None:
    await _write_file(path, _TABLE_WRITERS[get_export_format(path, DATASET_FORMATS)], table)


async def _write_file[**P](
    path: Path, write: Callable[Concatenate[Path, P], None], *args: P.args, **kwargs: P.kwargs
) -> None:
    with write_atomically(path) as temp_path:
        await run_in_new_thread(lambda: write(temp_path, *args, **kwargs))


def _iter_from_thread[T](pages: AsyncIterator[list[T]]) -> Iterator[T]:
    """Return a blocking iterator over the redacted items of `pages`, for a writer on another thread."""
    loop = asyncio.get_running_loop()

    async def fetch_page() -> list[T] | None:
        return redact_output(await anext(pages, None))

    return chain.from_iterable(iter(lambda: asyncio.run_coroutine_threadsafe(fetch_page(), loop).result(), None))
