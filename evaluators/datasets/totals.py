"""Drop the rows in which a spreadsheet sums up its other rows."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, pairwise

from evaluators.catalogue import Notice
from evaluators.datasets.columns import ColumnsByRole
from evaluators.datasets.names import Role
from evaluators.datasets.tables import RecordPage

TOTAL_LABEL = r"(?:grand |sub[- ]?)?totals?|[総總总]?合[計计]|[総總总小][計计]"

_UNIT = r"(?:questions?|cases?|rows?|items?|tests?|answers?|pass(?:ed)?|fail(?:ed)?|correct|[件問问题題条條个個行点分])"
_NUMBER = r"[$€£¥]?-?\d[\d,.]*+ ?[%円元]?"
_FIGURE = rf"[共全]? ?{_NUMBER}(?: ?(?:/|of|out of) ?{_NUMBER})? ?{_UNIT}?"
_FIGURE_CELL = re.compile(rf"{_FIGURE}(?: ?\({_FIGURE}\))?|[-–—―ー/]*|n/a|#[a-z/0]+[!?]")
_LABEL_CELL = re.compile(
    rf"[\[【]?(?:(?:{TOTAL_LABEL})(?: (?:{_UNIT}|count|score))?|sum|average|avg\.?|mean|overall|pass rate|accuracy"
    rf"|[計计]|共[计計]|[汇匯]?[总總]数?|集計|平均[値值点分]?|正[答解]率|合格率|正确率|通过率|准确率)[\]】]?"
    rf" ?:? ?(?:{_FIGURE}|\({_FIGURE}\))?"
)
_SPACE_BETWEEN_HAN = re.compile(r"(?<=[一-鿿]) (?=[一-鿿])")
_MAX_CELL_LENGTH = 40
_MAX_LISTED_ROWS = 5


class TotalRowFilter:
    """A total row has a label such as "Total", and only figures in the other columns of `case_columns`."""

    def __init__(self, columns: ColumnsByRole, case_columns: Iterable[str | None]) -> None:
        self._question, self._reference = columns.get(Role.QUESTION), columns.get(Role.REFERENCE)
        self._answer_columns = {self._reference, columns.get(Role.PREDICTION)}
        self._case_columns = set(case_columns)
        self._dropped: list[Notice] = []

    @property
    def notes(self) -> list[Notice]:
        rows = [*self._dropped[:_MAX_LISTED_ROWS], *(["…"] if self._dropped[_MAX_LISTED_ROWS:] else [])]
        return [Notice("file.total_rows", count=len(self._dropped), rows=rows)] if self._dropped else []

    def filter_pages(self, pages: Iterable[RecordPage]) -> Iterator[RecordPage]:
        labelled = ((page, self._find_labels(page)) for page in pages)
        for current, following in pairwise(chain(labelled, [None])):
            if current:
                yield self._filter_page(*current, is_last=not following or all(following[1]))

    def _filter_page(self, page: RecordPage, labels: Sequence[str | None], is_last: bool) -> RecordPage:
        if not any(labels):
            return page
        is_kept = []
        for index, (question, reference) in enumerate(page.select_columns(self._question, self._reference)):
            label = labels[index]
            # Above other cases, "Total" with a reference is a case, such as a field to extract from an invoice.
            is_case = label == question and _normalize_cell(reference) and not (is_last and all(labels[index:]))
            is_kept.append(not label or bool(is_case))
            if label and not is_case:
                self._dropped.append(Notice("file.total_row", label=label.strip(), line=page.lines[index]))
        return page.filter_records(is_kept)

    def _find_labels(self, page: RecordPage) -> list[str | None]:
        """Return the label of each total row, and None for every other row."""
        return [
            self._find_label(page, index) if self._question and _may_be_total(question) and not problem else None
            for index, question, problem in zip(count(), page.get_column(self._question), page.problems, strict=False)
        ]

    def _find_label(self, page: RecordPage, index: int) -> str | None:
        texts = {name: cells[index] for name, cells in page.cells.items() if not _is_figure(cells[index])}
        column = self._question if self._question in texts else next(iter(texts), None)
        if not column or not _is_label(texts[column]) or self._case_columns & texts.keys() - {column}:
            return None
        # "Average" can be the answer to a question that is a number.
        is_answer = column in self._answer_columns and _normalize_cell(page.cells[self._question or ""][index])
        return None if is_answer else str(texts[column])


def _may_be_total(question: object) -> bool:
    """Return whether `question` is a figure or a label. The first test spares most rows the two patterns."""
    if isinstance(question, str) and question.endswith(("?", "？", "。")):
        return False
    return _is_figure(question) or _is_label(question)


def _is_long(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) > _MAX_CELL_LENGTH


def _is_figure(cell: object) -> bool:
    """Return whether `cell` is blank, a placeholder, or a number with at most a unit."""
    return not _is_long(cell) and bool(_FIGURE_CELL.fullmatch(_normalize_cell(cell)))


def _is_label(cell: object) -> bool:
    return not _is_long(cell) and bool(_LABEL_CELL.fullmatch(_SPACE_BETWEEN_HAN.sub("", _normalize_cell(cell))))


def _normalize_cell(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(cell or "")).casefold().split())
