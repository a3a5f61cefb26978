"""Parse each row's assertions from its assertion columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice

from evaluators.catalogue import Notice
from evaluators.core.assertions import GROUP_TYPE, INCLUDES_TYPE, Assertion
from evaluators.core.phrases import split_phrases
from evaluators.datasets.cells import as_references, as_text, parse_structure
from evaluators.datasets.columns import format_names
from evaluators.datasets.names import AssertionColumnKind, get_assertion_kind
from evaluators.datasets.promptfoo.assertions import parse_non_negative_number, parse_promptfoo_assertion
from evaluators.datasets.promptfoo.rows import UNUSED_PREFIX, VARIABLES_MARKER
from evaluators.datasets.promptfoo.shorthand import parse_shorthand
from evaluators.datasets.promptfoo.templates import TemplateRenderer, is_external_reference
from evaluators.datasets.tables import PageBuffer, RecordPage
from evaluators.errors import InputError

# The column that `apply_to_page` adds. The NUL prevents a collision with a file's columns.
ASSERTIONS_COLUMN = "\0assertions"

_NATIVE_TYPES = {"must_contain": INCLUDES_TYPE, "must_not_contain": f"not-{INCLUDES_TYPE}", "rubric": "llm-rubric"}
_KIND_ORDER = ("assert", "__expected", *_NATIVE_TYPES)
_SAMPLE_SIZE = 500
_SETTING_COLUMNS = ("__threshold", "__obstacle", "__prefix", "__suffix")
_CELL_THRESHOLD = re.compile(r"__config:__expected([1-9]\d{0,3})?:threshold", re.I)


class AssertionColumns:
    """Parses the columns `names`. An unrecognised name is parsed as `assert`."""

    def __init__(self, names: Sequence[str], header: Sequence[str]) -> None:
        kinds: dict[str, AssertionColumnKind] = {name: get_assertion_kind(name) or "assert" for name in names}
        # Sorted by kind, so that reordering columns of different kinds changes no case.
        self._kinds = dict(sorted(kinds.items(), key=lambda column: _KIND_ORDER.index(column[1])))
        # The column for each setting, matched case-insensitively.
        self._settings = {key: name for name in header if (key := name.strip().lower()) in _SETTING_COLUMNS}
        self._is_promptfoo = any(kind not in _NATIVE_TYPES for kind in self._kinds.values())
        unused = [name for name in header if name.startswith(UNUSED_PREFIX)]
        unused_settings = [name.removeprefix(UNUSED_PREFIX) for name in unused]
        self.notes = [Notice("promptfoo.unused", names=format_names(unused_settings))] if unused else []
        # For each threshold column, the index of its assertion among a row's non-blank `__expected` cells.
        matches = filter(None, map(_CELL_THRESHOLD.fullmatch, header))
        self._thresholds = {match[0]: int(match[1] or 1) - 1 for match in matches}
        self._renderer = TemplateRenderer()
        setting_columns = [*self._settings.values(), *self._thresholds] if names else ["__obstacle"]
        self.columns = [*names, VARIABLES_MARKER, *unused, *setting_columns]

    def apply_to_page(self, page: RecordPage, question_column: str | None) -> RecordPage:
        """Add each row's assertions as `ASSERTIONS_COLUMN`, and its prefix and suffix to its question."""
        if not self._kinds:
            return page
        assertions: list[object] = []
        problems, questions = list(page.problems), []
        for index, (_, row, _) in enumerate(page.iter_records()):
            question = row.get(question_column or "")
            try:
                assertions.append(self._parse_row(row))
            except _InvalidThresholdError as error:
                assertions.append(())
                problems[index] = problems[index] or error.notice
            if self._is_promptfoo and is_external_reference(question):
                problems[index] = problems[index] or Notice("promptfoo.question_elsewhere", name=question)
            prefix, suffix = (row.get(self._settings.get(key, key)) for key in ("__prefix", "__suffix"))
            if prefix or suffix:
                question = "".join(as_text(part) or "" for part in (prefix, question, suffix))
            questions.append(question)
        new_columns = {ASSERTIONS_COLUMN: assertions} | ({question_column: questions} if question_column else {})
        return page._replace(problems=problems, cells=page.cells | new_columns)

    def _parse_row(self, row: Mapping[str, object]) -> tuple[Assertion, ...]:
        render = partial(self._renderer.render, variables=row)
        assertions: list[Assertion] = []
        expected_indexes: list[int] = []
        for name, kind in self._kinds.items():
            if (cell := row.get(name)) is None or (isinstance(cell, str) and not cell.strip()):
                continue
            if kind == "__expected":
                expected_indexes.append(len(assertions))
                text = (as_text(cell) or "").strip()
                assertions.append(
                    parse_promptfoo_assertion(parse_shorthand(text) or {"type": "equals", "value": text}, render)
                )
            elif kind == "assert":
                definitions = parsed if isinstance(parsed := parse_structure(cell), list) else [parsed]
                assertions += [parse_promptfoo_assertion(definition, render) for definition in definitions]
            else:
                assertions += [Assertion(_NATIVE_TYPES[kind], value) for value in _read_values(cell, kind != "rubric")]
        for name, index in self._thresholds.items():
            if index < len(expected_indexes) and (threshold := _parse_threshold(row, name)) is not None:
                assertions[expected_indexes[index]] = assertions[expected_indexes[index]]._replace(threshold=threshold)
        threshold = _parse_threshold(row, self._settings.get("__threshold", "__threshold"))
        obstacle = as_text(row.get("__obstacle")) or None
        if assertions and (threshold is not None or obstacle):
            return (Assertion(GROUP_TYPE, threshold=threshold, obstacle=obstacle, members=tuple(assertions)),)
        return tuple(assertions)


class _InvalidThresholdError(InputError):
    """A threshold cell is not a number."""


def find_columns(header: Sequence[str]) -> list[str]:
    excluded_kinds = (None, *(_NATIVE_TYPES if VARIABLES_MARKER in header else ()))
    return [name for name in header if get_assertion_kind(name) not in excluded_kinds]


def has_answer_rules(names: Iterable[str], header: Sequence[str], pages: PageBuffer) -> bool:
    """Return whether the assertion columns `names` suggest that a column such as `answer` is the prediction.

    In promptfoo's tests, and beside a template such as `{{answer}}`, that column is a variable with the expected value.
    """
    if VARIABLES_MARKER in header or "__expected" in map(get_assertion_kind, header):
        return False
    cells = (cell for name in names for cell in islice(pages.iter_nonblank(name), _SAMPLE_SIZE))
    is_template = ["{{" in str(cell) for cell in cells if cell not in ([], "[]")]
    return bool(is_template) and not any(is_template)


def describe_first_split(names: Iterable[str], pages: PageBuffer) -> list[Notice]:
    """Return a note on the first line that splits into several phrases, in case it was meant as one."""
    for name in names:
        if get_assertion_kind(name) not in ("must_contain", "must_not_contain"):
            continue
        cells = islice(pages.iter_nonblank(name), _SAMPLE_SIZE)
        for value in (value for cell in cells for value in _read_values(cell, is_phrase_column=True)):
            if isinstance(value, str) and len(phrases := split_phrases(value)) > 1:
                return [Notice("assertions.split", name=name, phrases=format_names(phrases))]
    return []


def get_metadata_key(column: str, header: Sequence[str]) -> str:
    """Return the key in a case's metadata for one of promptfoo's columns, unless another column has that name."""
    if not column.startswith(("__metadata:", "__description", "__metric")):
        return column
    key = column.removeprefix("__metadata:").removeprefix("__").removesuffix("[]")
    conflicting_names = {key, f"__{key}", f"__metadata:{key}", f"__metadata:{key}[]"} - {column}
    return key if key and conflicting_names.isdisjoint(header) else column


def _parse_threshold(row: Mapping[str, object], name: str) -> float | None:
    try:
        return parse_non_negative_number(row.get(name))
    except ValueError:
        raise _InvalidThresholdError(Notice("promptfoo.not_a_number", name=name, value=as_text(row[name]))) from None


def _read_values(cell: object, is_phrase_column: bool) -> list[str | list[str]]:
    """Return a value for each item of a list, or else for each line of a phrase column or for the whole text."""
    texts, list_json = as_references(cell)
    if list_json is not None:
        # An item of a list is one phrase, whatever separators it has.
        items = filter(str.strip, texts)
        return [[item] if is_phrase_column and split_phrases(item) != [item] else item for item in items]
    lines = (line.strip() for text in texts for line in (text.split("\n") if is_phrase_column else [text]))
    return [line for line in lines if line]
