"""Build rows from a table column by column, so that an absent column costs nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress, count, repeat, starmap
from typing import Any, NamedTuple, cast

from evaluators.catalogue import Notice
from evaluators.core.cases import NO_METADATA, Answer, Case, Row
from evaluators.datasets.answers import as_expected, as_stored_answer, get_original_answer
from evaluators.datasets.assertions import ASSERTIONS_COLUMN
from evaluators.datasets.cells import as_amount, as_label, as_passages, as_question, as_references, as_text
from evaluators.datasets.chat_columns import CHAT_PARTS_COLUMN, ChatParts
from evaluators.datasets.columns import ColumnsByRole
from evaluators.datasets.exported import JSON_COLUMNS
from evaluators.datasets.flags import is_must_pass_column, parse_flag
from evaluators.datasets.ids import compute_case_id
from evaluators.datasets.names import Role
from evaluators.datasets.sealing import seal_rows
from evaluators.datasets.tables import RecordPage
from evaluators.errors import InputError
from evaluators.spool import SpooledList
from evaluators.text import truncate_text


@dataclass(frozen=True, slots=True)
class SkippedRow:
    """A row that could not be parsed. `line` is its line number in the file or sheet."""

    number: int
    line: int | None
    cause: Notice

    def to_json(self) -> dict[str, object]:
        return {"number": self.number, "line": self.line, "cause": str(self.cause)}


class RowBuilder(NamedTuple):
    """Converts pages to rows, given the role of each column."""

    columns: ColumnsByRole
    # The key in a case's metadata, by column.
    metadata: Mapping[str, str]
    is_pipe_delimited: bool
    # Whether cells have JSON's types, and are not all text as a spreadsheet's are.
    is_typed: bool

    def build_rows(self, pages: Iterable[RecordPage]) -> tuple[SpooledList[Row], list[SkippedRow]]:
        rows: SpooledList[Row] = SpooledList()
        skipped: list[SkippedRow] = []
        flag_columns = [column for column, key in self.metadata.items() if is_must_pass_column(key)]
        flag_columns += [column for role, column in self.columns.items() if role == Role.SHOULD_DECLINE]
        for page in pages:
            numbers, valid_rows = count(len(rows) + len(skipped) + 1), []
            page_rows = _build_named_tuples(Row, numbers, self._build_cases(page), self._build_answers(page))
            for index, row in enumerate(page_rows):
                if (problem := page.problems[index]) or (not row.case.question and self._is_empty(page, index)):
                    skipped.append(SkippedRow(row.number, page.lines[index], problem or Notice("row.empty")))
                    continue
                for column in flag_columns:
                    if column in page.cells and parse_flag(cell := page.cells[column][index]) is None:
                        value = truncate_text(as_text(cell) or "", 40)
                        raise InputError("file.invalid_flag", row=row.number, name=column, value=value)
                valid_rows.append(row)
            rows.extend(valid_rows)
        return seal_rows(rows), skipped

    def _build_cases(self, page: RecordPage) -> Iterator[Case]:
        chats = _transpose_chat_parts(page)
        questions = list(chats.get("question") or self._map_column(page, Role.QUESTION, as_question))
        references = list(starmap(as_expected, self._select_cells(page, Role.REFERENCE, Role.PREDICTION)))
        reference_texts = [texts for texts, _ in references]
        contexts = list(self._map_column(page, Role.CONTEXT, self._parse_context))
        explicit_ids = self._map_column(page, Role.ID, as_text)
        return _build_named_tuples(
            Case,
            map(compute_case_id, explicit_ids, questions, reference_texts, contexts, strict=False),
            questions,
            reference_texts,
            [reference_json for _, reference_json in references],
            contexts,
            self._build_metadata(page) if self.metadata else repeat(NO_METADATA),
            map(bool, self._map_column(page, Role.SHOULD_DECLINE, parse_flag)),
            chats.get("messages") or repeat(()),
            chats.get("expected_tools") or repeat(None),
            page.cells.get(ASSERTIONS_COLUMN) or repeat(()),
            chats.get("turn") or repeat(None),
            self._find_json_columns(page),
        )

    def _build_answers(self, page: RecordPage) -> Iterator[Answer]:
        roles = (Role.PREDICTION, Role.PREDICTION_B)
        predictions, predictions_b = (self._parse_predictions(page, role) for role in roles)
        cells, chats = self._select_cells(page, *roles), _transpose_chat_parts(page)
        if chats:
            text_pairs = zip(predictions, chats["prediction"], strict=True)
            predictions = [cell_text if chat_text is None else chat_text for cell_text, chat_text in text_pairs]
        answer_pairs = zip(cells, zip(predictions, predictions_b, strict=True), strict=True)
        return _build_named_tuples(
            Answer,
            predictions,
            predictions_b,
            self._map_column(page, Role.RETRIEVED, partial(as_passages, is_pipe_delimited=self.is_pipe_delimited)),
            self._map_column(page, Role.LABEL, as_label),
            repeat(None),
            (None if raw == graded else get_original_answer(raw, graded) for raw, graded in answer_pairs),
            chats.get("tool_calls") or repeat(None),
            self._map_column(page, Role.SECONDS, as_amount),
            repeat(None),
            self._map_column(page, Role.COST, as_amount),
            repeat(None),
            chats.get("chat") or repeat(None),
        )

    def _parse_predictions(self, page: RecordPage, role: Role) -> list[str | None]:
        cells = self._select_cells(page, role, Role.REFERENCE)
        return list(starmap(as_stored_answer, cells)) if role in self.columns else [None] * len(page.lines)

    def _select_cells(self, page: RecordPage, *roles: Role) -> Iterator[tuple[object, ...]]:
        return page.select_columns(*map(self.columns.get, roles))

    def _map_column[T](self, page: RecordPage, role: Role, parse: Callable[[object], T]) -> Iterator[T]:
        name = self.columns.get(role)
        return map(parse, page.cells[name]) if name in page.cells else repeat(parse(None), len(page.lines))

    def _parse_context(self, cell: object) -> str | None:
        return "\n\n".join(as_passages(cell or None, self.is_pipe_delimited) or ()) or None

    def _build_metadata(self, page: RecordPage) -> Iterator[Mapping[str, str]]:
        """Yield each row's metadata. Rows with the same values share one mapping, to save memory."""
        texts = [tuple(map(as_text, cells)) for cells in page.select_columns(*self.metadata)]
        keys, mappings = self.metadata.values(), {}
        for row_texts in set(texts):
            mappings[row_texts] = {key: text for key, text in zip(keys, row_texts, strict=True) if text} or NO_METADATA
        return map(mappings.__getitem__, texts)

    def _find_json_columns(self, page: RecordPage) -> Iterable[tuple[str, ...]]:
        """Yield the metadata keys with non-string values in each row. An export, being all text, lists them."""
        if JSON_COLUMNS in page.cells and JSON_COLUMNS not in self.metadata:
            return [tuple(sorted(as_references(cell)[0])) for cell in page.cells[JSON_COLUMNS]]
        if not (self.is_typed and self.metadata):
            return repeat(())
        keys, rows = self.metadata.values(), page.select_columns(*self.metadata)
        row_keys = [tuple(compress(keys, [not isinstance(cell, str | None) for cell in row])) for row in rows]
        sorted_keys = {json_keys: tuple(sorted(json_keys)) for json_keys in set(row_keys)}
        return map(sorted_keys.__getitem__, row_keys)

    def _is_empty(self, page: RecordPage, index: int) -> bool:
        names = (*self.columns.values(), ASSERTIONS_COLUMN)
        return all(page.cells[name][index] in (None, "", ()) for name in names if name in page.cells)


def _transpose_chat_parts(page: RecordPage) -> dict[str, tuple[Any, ...]]:
    """Return a column for each field of `ChatParts`, or nothing if the page has only plain texts."""
    parts = cast(list[ChatParts], page.cells.get(CHAT_PARTS_COLUMN))
    return dict(zip(ChatParts._fields, zip(*parts, strict=True), strict=True)) if parts else {}


def _build_named_tuples[T: (Case, Answer, Row)](tuple_type: type[T], *fields: Iterable[object]) -> Iterator[T]:
    """Equivalent to `map(tuple_type, *fields)`, without the overhead of the Python-level constructor."""
    defaults = (repeat(tuple_type._field_defaults[name]) for name in tuple_type._fields[len(fields) :])
    return map(tuple.__new__, repeat(tuple_type), zip(*fields, *defaults, strict=False))
