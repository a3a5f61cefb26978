"""The columns that CSV, XLSX and JSONL exports share. The dataset reader can import them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bot.operations.records import GradedRow, Review, ReviewedAnswer, get_consensus, is_disputed
from evaluators.core.cases import Case
from evaluators.core.checks import Check
from evaluators.datasets import records as dataset_records
from evaluators.datasets.exported import EXPORT_KEY_COLUMNS, RESULT_COLUMNS
from evaluators.datasets.records import ExportRecord, add_metadata_prefix, build_case_record, get_optional_columns
from evaluators.verdicts.policy import Policy


@dataclass(frozen=True)
class ExportTable:
    header: Sequence[str]
    records: Iterable[ExportRecord]


def tabulate_results(
    rows: Iterable[GradedRow],
    result_count: int,
    checks: Mapping[str, Check],
    get_reviews: Callable[[int, str], list[Review]],
    roles: Iterable[str],
    metadata: Sequence[str],
    filled: Collection[str],
) -> ExportTable:
    """Return a record for each result. `roles` are the columns of the run's source file.

    `filled` names the optional stored columns that this run uses. Each record includes `result_count`, so that a
    truncated copy can be detected.
    """
    optional = [role for role in ("context", "prediction_b", "retrieved", "label", "should_decline") if role in roles]
    optional += [f"answer_{role}" for role in ("seconds", "cost") if role in roles]
    optional += get_optional_columns(filled)

    check_fields = {
        name: dataset_records.build_check_record(name, check.id, Policy.from_check(check).get_settings())
        for name, check in checks.items()
    }

    def iter_records() -> Iterator[ExportRecord]:
        for graded in rows:
            row_fields = dataset_records.build_row_record(graded.row)
            row_fields |= {"cause": graded.cause, "results_in_run": result_count}
            for result in graded.results:
                name, review = result.evaluator, _get_review_status(get_reviews(result.row, result.evaluator))
                result_fields = dataset_records.build_result_record(result.grade, result.judge, result.prompt_version)
                yield row_fields | check_fields[name] | result_fields | {"review": review}

    header = [*EXPORT_KEY_COLUMNS, "reference", "prediction", *RESULT_COLUMNS, *optional]
    return ExportTable([*header, *add_metadata_prefix(metadata)], iter_records())


def tabulate_cases(cases: Iterable[Case], metadata: Sequence[str], filled: Collection[str]) -> ExportTable:
    header = [*EXPORT_KEY_COLUMNS, "reference", "context", "should_decline", *get_optional_columns(filled)]
    header += add_metadata_prefix(metadata)
    return ExportTable(header, (build_case_record(number, case) for number, case in enumerate(cases, 1)))


def tabulate_pairs(cases: Sequence[Case]) -> ExportTable:
    header = [*EXPORT_KEY_COLUMNS, "reference", "context", "source", "quote", "origin", "kind", "checksum"]
    header += ["should_decline", "passages"] if any(case.should_decline for case in cases) else []
    header += ["conversation_id"] if any(case.turn for case in cases) else []
    records = ({**build_case_record(number, case), **case.metadata} for number, case in enumerate(cases, 1))
    return ExportTable(header, records)


def tabulate_reviews(reviewed: Iterable[ReviewedAnswer]) -> ExportTable:
    """Return a labelled dataset of the answers whose reviewers agree."""
    agreed = [(entry, label) for entry in reviewed if (label := get_consensus(entry.reviews)) is not None]
    records = (
        build_case_record(number, entry.row.case._replace(id=f"{entry.row.case.id}-{entry.reviews[0].id}", metadata={}))
        | entry.row.answer._asdict()
        | dataset_records.build_chat_record(entry.row)
        | {"label": label, "metadata.reason": "\n".join(filter(None, (review.reason for review in entry.reviews)))}
        for number, (entry, label) in enumerate(agreed, 1)
    )
    rows = [entry.row.case._asdict() | entry.row.answer._asdict() for entry, _ in agreed]
    header = [*EXPORT_KEY_COLUMNS, "reference", "context", "prediction"]
    header += [name for name in ("prediction_b", "retrieved") if any(row[name] for row in rows)]
    fields = {"assertions", "messages", "expected_tools", "tool_calls", "chat"}
    header += get_optional_columns({name for row in rows for name in fields if row[name]})
    return ExportTable([*header, "should_decline", "label", "metadata.reason"], records)


def _get_review_status(reviews: list[Review]) -> str | None:
    if any(review.kind == "retired" for review in reviews):
        return "retired"
    return "disputed" if is_disputed(reviews) else {True: "passed", False: "failed", None: None}[get_consensus(reviews)]
