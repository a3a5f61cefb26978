"""Append multiple-choice options to each question, so that the target and the judge both receive them."""

import re
import unicodedata
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from evaluators.catalogue import Notice
from evaluators.datasets.cells import as_question, as_stripped_text, parse_structure
from evaluators.datasets.columns import ColumnsByRole
from evaluators.datasets.names import Role
from evaluators.datasets.options import ChoiceOption, has_option_names, parse_options
from evaluators.datasets.tables import PageBuffer, RecordPage
from evaluators.text import normalize_for_comparison, truncate_text

_POSITION = re.compile(r"(-?\d{1,3})(?:\.0)?|\[(\d\d?)\]")
_POSITION_LIST = re.compile(r"\[\d\d?(?:, ?\d\d?)+\]")
_CIRCLED_NUMBER = re.compile("[①-⑳]")
_LETTERS = re.compile(r"\W*[A-Ja-j](?:\W*[A-J])*\W*")
_PREDICTION_ROLES = (Role.PREDICTION, Role.PREDICTION_B)


class _Selection(NamedTuple):
    """A reference or a stored answer, with the options of its row."""

    text: str
    options: list[ChoiceOption]

    @property
    def number(self) -> int | None:
        """The integer in text of the form 2, 2.0, [2] or ②, or None."""
        match = _POSITION.fullmatch(unicodedata.normalize("NFKC", self.text)) if len(self.text) < 8 else None
        return int(match[1] or match[2]) if match else None

    @property
    def match_count(self) -> int:
        """The number of options with this text. Options are distinct, while systems' answers often agree."""
        return sum(self.text == option.text for option in self.options)

    @property
    def is_letter(self) -> bool:
        return bool(_LETTERS.fullmatch(unicodedata.normalize("NFKC", self.text)))

    def is_position(self, index_base: int) -> bool:
        return (number := self.number) is not None and 0 <= number - index_base < len(self.options)


class Choices(NamedTuple):
    """A file's option columns, and how its references identify an option."""

    columns: Sequence[str]
    # 0 or 1 if the references are positions, and otherwise None.
    index_base: int | None
    notes: Sequence[Notice]

    @classmethod
    def from_columns(
        cls, columns: Sequence[str], roles: ColumnsByRole, pages: PageBuffer, is_explicit: bool
    ) -> Choices | None:
        """Infer how the references identify the options in `columns`.

        Return None if the column names are ambiguous, such as A and B, and most references identify no option.
        """
        references = _read_selections(roles.get(Role.REFERENCE), columns, pages)
        index_base = _infer_index_base(references, columns)
        position_count = sum(reference.is_position(index_base) for reference in references)
        text_count = sum(reference.match_count > 0 for reference in references)
        # A row that has no answer is often marked with -1.
        answered = [reference for reference in references if reference.number != -1 or reference.match_count]
        if not is_explicit and not has_option_names(columns):
            key_count = sum(key.is_letter or key.match_count == 1 or key.is_position(index_base) for key in answered)
            if 2 * key_count <= len(answered) if answered else len(columns) <= 2:
                return None

        notes = [Notice("file.choices")]
        unmatched = [reference for reference in references if not reference.match_count]
        if position_lists := [reference.text for reference in unmatched if _POSITION_LIST.fullmatch(reference.text)]:
            notes.append(Notice("file.several_positions", value=truncate_text(position_lists[0], 40)))
        are_positions = not answered or (position_count > text_count and 2 * position_count > len(answered))
        if not references or not are_positions:
            notes += [Notice("file.text_or_position")] if position_count and position_count >= text_count else []
            return cls(columns, None, notes)
        notes += [Notice(f"file.positions_from_{index_base}")] if answered else []
        if invalid := [reference.text for reference in unmatched if not reference.is_position(index_base)]:
            notes.append(Notice("file.no_such_option", value=truncate_text(invalid[0], 40), count=len(invalid)))
        answers = (answer for role in _PREDICTION_ROLES for answer in _read_selections(roles.get(role), columns, pages))
        if ambiguous := [answer.text for answer in answers if answer.match_count and answer.is_position(index_base)]:
            notes.append(Notice("file.answer_text_or_position", value=ambiguous[0]))
        return cls(columns, index_base, notes)

    def apply_to_page(self, page: RecordPage, roles: ColumnsByRole) -> RecordPage:
        """Return the page with the options under each question, and positions replaced by the options' labels."""
        cells = list(page.select_columns(*self.columns))
        options = [parse_options(self.columns, row) for row in cells]
        questions = map(self._format_question, page.get_column(roles[Role.QUESTION]), options, cells, strict=True)
        new_columns: dict[str, list[object]] = {roles[Role.QUESTION]: list(questions)}
        for role in (Role.REFERENCE, *_PREDICTION_ROLES):
            if role in roles and self.index_base is not None:
                rows = zip(page.get_column(roles[role]), options, strict=True)
                new_columns[roles[role]] = [self._relabel_cell(cell, row_options, role) for cell, row_options in rows]
        return page._replace(cells=page.cells | new_columns)

    def _relabel_cell(self, cell: object, options: list[ChoiceOption], role: Role) -> object:
        selection, index_base = _Selection(as_stripped_text(cell), options), self.index_base or 0
        if selection.number is None or not options or (role is not Role.REFERENCE and selection.match_count):
            return cell
        if selection.is_position(index_base):
            return self._get_label(selection.number - index_base)
        return None if role is Role.REFERENCE and not selection.match_count else cell

    def _get_label(self, index: int) -> str:
        return str(index + 1) if self.index_base == 1 or index >= len(ascii_uppercase) else ascii_uppercase[index]

    def _format_question(self, cell: object, options: list[ChoiceOption], cells: Sequence[object]) -> str | None:
        if (stem := as_question(cell)) is None:
            return None
        lines = [
            f"{label if label and self.index_base is None else self._get_label(index)}. {text}"
            for index, (label, text) in enumerate(options)
            if text
        ]
        if not options and len(cells) == 1 and parse_structure(cells[0]):
            # A cell that cannot be split is shown as it is.
            lines = as_stripped_text(cells[0]).splitlines()
        if not lines:
            return stem
        # Some files have the options both in the question and in columns.
        option_key, stem_key = (re.sub(r"[\W_]", "", normalize_for_comparison(text)) for text in ("".join(lines), stem))
        return stem if option_key and option_key in stem_key else "\n".join([stem.rstrip(), *lines])


def is_option_key_column(name: str, columns: Sequence[str], pages: PageBuffer) -> bool:
    """Return whether the column `name` has only letters and numbers that could identify options."""
    keys = _read_selections(name, columns, pages)
    return bool(keys) and all(key.is_letter if key.number is None else key.number <= len(key.options) for key in keys)


def lacks_options(question: str | None, reference: str | None) -> bool:
    """Return whether the reference is an option's letter, and the question shows no options."""
    return reference in ("A", "B", "C", "D", "E") and not re.search(r"(?<![A-Za-z])[BbＢ](?![A-Za-z])", question or "B")


def _read_selections(name: str | None, columns: Sequence[str], pages: PageBuffer) -> list[_Selection]:
    """Return the column's cells that are not blank, in the rows that have options."""
    rows = pages.select_columns(name, *columns) if name else ()
    selections = (_Selection(as_stripped_text(cell), parse_options(columns, cells)) for cell, *cells in rows)
    return [selection for selection in selections if selection.text and selection.options]


def _infer_index_base(references: Sequence[_Selection], columns: Sequence[str]) -> int:
    """Return the index base, 0 or 1, that makes more of `references` valid positions."""
    if any(_CIRCLED_NUMBER.fullmatch(reference.text) for reference in references):
        return 1
    if difference := sum(reference.is_position(1) - reference.is_position(0) for reference in references):
        return int(difference > 0)
    # Programs count a list from 0, and people count the columns of a sheet from 1.
    return 0 if len(columns) == 1 or columns[0].endswith("0") else 1
