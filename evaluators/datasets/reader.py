"""Parse a dataset file into rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.core.cases import Row
from evaluators.datasets import assertions, chat_columns, exported
from evaluators.datasets.answers import extract_message_text, parse_serialized_message
from evaluators.datasets.cells import as_amount, as_label, as_text, parse_structure
from evaluators.datasets.choices import Choices, is_option_key_column, lacks_options
from evaluators.datasets.columns import (
    AmbiguousColumnsError,
    ColumnsByRole,
    MissingColumnError,
    format_names,
    infer_columns,
    resolve_column,
    resolve_column_overrides,
    resolve_columns,
)
from evaluators.datasets.content import Content
from evaluators.datasets.formats import FORMATS, get_extension, read_table
from evaluators.datasets.grids import NO_HEADER, ReadOptions
from evaluators.datasets.ids import deduplicate_ids
from evaluators.datasets.names import (
    AMBIGUOUS_NAMES,
    Role,
    get_column_role,
    is_assertion_column,
    is_placeholder_name,
    normalize_name,
    split_nested_name,
)
from evaluators.datasets.options import find_option_columns, find_unparsed_option_columns, has_option_names
from evaluators.datasets.paths import add_nested_columns, resolve_nested_columns
from evaluators.datasets.rows import RowBuilder, SkippedRow
from evaluators.datasets.sealing import find_redacted_name
from evaluators.datasets.tables import PageBuffer, Table
from evaluators.datasets.totals import TotalRowFilter
from evaluators.datasets.turns import TURNS_COLUMN, attach_histories, expand_turn_lists, parse_question_list
from evaluators.errors import InputError
from evaluators.spool import SpooledList
from evaluators.text import replace_surrogates, truncate_text

_BOOLEAN_ROLES = (Role.LABEL, Role.SHOULD_DECLINE)
# The columns of a file without a header, in the order that /grade takes them.
_DEFAULT_COLUMN_ORDER = (Role.QUESTION, Role.REFERENCE, Role.PREDICTION)


class DatasetFile:
    """A file's parsed rows, skipped rows, and column for each role.

    `overrides` maps roles to user-specified columns, and `options` selects the sheet and header line.
    """

    def __init__(
        self,
        name: str,
        content: Content,
        overrides: Mapping[str, str] | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        table = read_table(name, content, options)
        self.name = name
        self.header = table.header
        self.grid = table.grid
        self._table_notes = table.notes
        self._notes: list[Notice] = []
        try:
            with limits.name_file_in_limit_errors(name):
                self.rows, self.skipped = self._read_rows(table, overrides or {})
        except AmbiguousColumnsError as error:
            message = self._prepend_notes(error.notice)
            raise AmbiguousColumnsError(message, error.role, self.header, error.columns, self.grid) from None
        except UnicodeError:
            raise InputError("file.encoding", name=name) from None
        if not self.rows:
            cause = self.skipped[0].cause if self.skipped else Notice("file.only_header")
            raise InputError("file.no_rows", name=name, cause=cause)
        self._note_answers()
        if exported.is_export(self.header) and (secret_name := find_redacted_name(self.rows)):
            self._notes.append(Notice("secrets.redacted_export", name=secret_name))
        sample = self.rows.take_first(100)
        missing_options_count = sum(lacks_options(row.case.question, row.case.reference) for row in sample)
        if Role.CHOICES not in {*self.columns, *(overrides or ())} and 2 * missing_options_count > len(sample):
            self._notes.append(Notice("file.no_options"))
        if Role.CONVERSATION in self.columns:
            self.rows = SpooledList(attach_histories(self.rows))
        self.rows = deduplicate_ids(self.rows)

    @property
    def notes(self) -> tuple[Notice, ...]:
        """Messages about inferred settings and ignored content."""
        return (*(self.grid.notes if self.grid else ()), *self._table_notes, *self._notes)

    def require_roles(self, roles: Iterable[str], evaluator: str) -> None:
        for role in map(Role, roles):
            if role not in self.columns:
                message = Notice("columns.needed", evaluator=evaluator, role=role, names=format_names(self.header))
                raise MissingColumnError(self._prepend_notes(message), role, self.header, self.columns, self.grid)

    def _prepend_notes(self, message: Notice) -> Notice:
        return Notice.join((*self.notes, message))

    def _read_rows(self, table: Table, overrides: Mapping[str, str]) -> tuple[SpooledList[Row], list[SkippedRow]]:
        is_csv, is_export = FORMATS[get_extension(self.name)] == "delimited", exported.is_export(self.header)
        nested_columns = resolve_nested_columns(overrides.values(), self.header)
        self.header += tuple(column.name for column in nested_columns)
        pages = PageBuffer(add_nested_columns(page, nested_columns) for page in exported.decode_pages(table, is_csv))
        for column in nested_columns:
            if pages.find_first(column.name) is None:
                raise InputError("columns.empty_path", name=column.name, parent=column.parents[0])

        pages = self._expand_turns(overrides, pages)
        chat_column, overrides = self._resolve_chat_column(overrides, pages)
        choices = self._assign_roles(overrides, pages)
        rules = self._find_assertions(overrides, pages)
        self._drop_blank_tool_columns(overrides, pages)
        self._notes += chat_columns.validate_conversation_column(self.columns, pages)
        used_columns = {*self.columns.values(), *(choices.columns if choices else ()), *rules.columns}
        if self._note_invalid_cell(Role.LABEL, as_label, "file.odd_verdict", pages):
            used_columns.remove(self.columns[Role.LABEL])
        # The conversation id also stays in the metadata, for slicing reports and for sending to targets.
        used_columns -= set() if is_export else {self.columns.get(Role.CONVERSATION)}
        excluded = {*used_columns, chat_column, *(exported.RESERVED_COLUMNS if is_export else ())}
        keys = {name: assertions.get_metadata_key(name, self.header) for name in self.header if name not in excluded}
        metadata = {name: replace_surrogates(key.removeprefix(exported.METADATA_PREFIX)) for name, key in keys.items()}
        # DeepEval's CSV joins passages with "|".
        is_deepeval = not {"actualoutput", "retrievalcontext"}.isdisjoint(map(normalize_name, self.header))
        self._note_object_answers(pages)
        for role in (Role.SECONDS, Role.COST):
            self._note_invalid_cell(role, as_amount, "file.odd_amount", pages)
        chats = chat_columns.ChatColumns(self.columns, chat_column, self.header, overrides)
        totals = TotalRowFilter(self.columns, {*used_columns, chat_column} - {self.columns.get(Role.LABEL)})
        case_pages = totals.filter_pages(pages) if self.grid and not is_export else pages
        case_pages = (rules.apply_to_page(page, self.columns.get(Role.QUESTION)) for page in case_pages)
        if choices:
            case_pages = (choices.apply_to_page(page, self.columns) for page in case_pages)
        if get_extension(self.name) == "parquet":
            list_columns = [chat_column, *map(self.columns.get, (Role.QUESTION, Role.EXPECTED_TOOLS, Role.TOOL_CALLS))]
            case_pages = (chat_columns.drop_null_fields(page, list_columns) for page in case_pages)
        builder = RowBuilder(dict(self.columns), metadata, is_csv and is_deepeval and not is_export, not self.grid)
        rows, skipped = builder.build_rows(map(chats.apply_to_page, case_pages))
        self.columns |= chats.inferred_roles
        self._notes += [*chats.notes, *totals.notes]
        return rows, skipped

    def _expand_turns(self, overrides: Mapping[str, str], pages: PageBuffer) -> PageBuffer:
        """Return `pages` with one row per question, if a column lists each conversation's questions."""
        is_question_column = overrides.get(Role.QUESTION) == TURNS_COLUMN or not self._has_question_column(overrides)
        has_turns = is_question_column and TURNS_COLUMN in self.header
        if not has_turns or not parse_question_list(pages.find_first(TURNS_COLUMN)):
            return pages
        self.header = tuple(dict.fromkeys((*self.header, Role.CONVERSATION.value)))
        return PageBuffer(expand_turn_lists(pages, self.header))

    def _resolve_chat_column(
        self, overrides: Mapping[str, str], pages: PageBuffer
    ) -> tuple[str | None, Mapping[str, str]]:
        """Return the chat column, and `overrides` with it as the question if there is no question column."""
        if Role.MESSAGES in overrides:
            chat_column = resolve_column(overrides[Role.MESSAGES], self.header) or None
        else:
            assigned = resolve_column_overrides(overrides, self.header).values()
            unassigned = [name for name in self.header if name not in assigned]
            # Some files give most questions as text and a few as a chat.
            default_column = Role.MESSAGES.value if Role.MESSAGES in unassigned else None
            chat_column = chat_columns.find_chat_column(unassigned, pages) or default_column
        overrides = {role: name for role, name in overrides.items() if role != Role.MESSAGES}
        has_turns = TURNS_COLUMN in self.header and Role.CONVERSATION in self.header
        question_column = chat_column or (has_turns and TURNS_COLUMN)
        if question_column and not self._has_question_column(overrides):
            overrides[Role.QUESTION.value] = question_column
        return chat_column, overrides

    def _has_question_column(self, overrides: Mapping[str, str]) -> bool:
        has_inputs = any(split_nested_name(name)[0] == "input" for name in self.header)
        return Role.QUESTION in overrides or Role.QUESTION in map(get_column_role, self.header) or has_inputs

    def _drop_blank_tool_columns(self, overrides: Mapping[str, str], pages: PageBuffer) -> None:
        """Unassign the role of a blank tool column, which other tools' exports always include."""
        for role in (Role.EXPECTED_TOOLS, Role.TOOL_CALLS):
            is_blank = role in self.columns and role not in overrides and pages.find_first(self.columns[role]) is None
            if is_blank and Role.EXPECTED_TOOLS not in self.columns.keys() - {role}:
                del self.columns[role]

    def _find_assertions(self, overrides: Mapping[str, str], pages: PageBuffer) -> assertions.AssertionColumns:
        """Add the non-empty assertion columns to `columns`, and return their parser."""
        if Role.ASSERTIONS in overrides:
            names = resolve_columns(overrides[Role.ASSERTIONS], self.header)
        else:
            names = [name for name in assertions.find_columns(self.header) if name not in self.columns.values()]
        if nonblank := [name for name in names if any(cell not in ([], "[]") for cell in pages.iter_nonblank(name))]:
            self.columns[Role.ASSERTIONS] = ", ".join(nonblank)
        rules = assertions.AssertionColumns(names, self.header)
        self._notes += [*rules.notes, *assertions.describe_first_split(nonblank, pages)]
        return rules

    def _assign_roles(self, overrides: Mapping[str, str], pages: PageBuffer) -> Choices | None:
        """Set `columns`, and return the file's multiple-choice options if it has any."""
        explicit = resolve_column_overrides(overrides, self.header)
        is_headerless = self.grid and self.grid.header_line == NO_HEADER
        if is_headerless and not overrides and len(self.header) <= len(_DEFAULT_COLUMN_ORDER):
            explicit = dict(zip(_DEFAULT_COLUMN_ORDER, self.header, strict=False))
            self._notes.append(Notice("file.usual_order"))
        assertion_names = resolve_columns(overrides.get(Role.ASSERTIONS, ""), self.header)
        unassigned = [name for name in self.header if name not in (*explicit.values(), *assertion_names)]
        if has_explicit_choices := Role.CHOICES in overrides:
            option_columns = resolve_columns(overrides[Role.CHOICES], self.header)
        else:
            option_columns = find_option_columns(unassigned, pages)
        # A table whose columns are all numbered has no question to go with options.
        option_columns = option_columns if len(option_columns) < len(self.header) else []
        flag_columns = [name for name in unassigned if get_column_role(name) in _BOOLEAN_ROLES]
        non_boolean = [name for name in flag_columns if not _is_boolean_column(name, pages)]
        rule_columns = assertion_names if Role.ASSERTIONS in overrides else assertions.find_columns(unassigned)
        nested = [name for name in unassigned if split_nested_name(name)[0]]
        ambiguous = nested + [name for name in unassigned if normalize_name(name) in AMBIGUOUS_NAMES]
        has_rules = bool(ambiguous) and assertions.has_answer_rules(rule_columns, self.header, pages)
        candidates = [name for name in self.header if name not in assertion_names or is_assertion_column(name)]

        def infer(excluded: Iterable[str], roles: ColumnsByRole) -> ColumnsByRole:
            header = [name for name in candidates if name not in excluded]
            return infer_columns(header, roles, non_boolean, lambda name: _has_data(name, pages), has_rules)

        self.columns = infer(option_columns, explicit)
        choices = None
        if option_columns and Role.QUESTION in self.columns:
            if label := self._find_option_label_column(option_columns, unassigned, explicit, pages):
                self.columns = infer(option_columns, explicit | {Role.REFERENCE: label})
            if choices := Choices.from_columns(option_columns, self.columns, pages, has_explicit_choices):
                self.columns[Role.CHOICES] = ", ".join(option_columns)
                self._notes += choices.notes
            else:
                self.columns = infer((), explicit)
        if has_rules and self.columns.get(Role.PREDICTION) in ambiguous and Role.REFERENCE not in self.columns:
            self._notes.append(Notice("file.answer_is_prediction", name=self.columns[Role.PREDICTION]))
        unparsed = find_unparsed_option_columns(unassigned, pages) + (option_columns if len(option_columns) > 2 else [])
        if unparsed and not choices and not has_explicit_choices:
            self._notes.append(Notice("file.unread_options", names=format_names(list(dict.fromkeys(unparsed)))))
        non_boolean = [name for name in non_boolean if name not in self.columns.values()]
        self._notes[:0] = [Notice("file.no_verdicts", name=name) for name in non_boolean]
        return choices

    def _find_option_label_column(
        self, option_columns: Sequence[str], unassigned: Sequence[str], explicit: ColumnsByRole, pages: PageBuffer
    ) -> str | None:
        """Return the `label` column if it identifies the correct option, as in many public datasets."""
        label = next((name for name in unassigned if get_column_role(name) is Role.LABEL), None)
        # With columns A and B, a label may identify the better of two answers.
        is_answer_pair = len(option_columns) == 2 and not has_option_names(option_columns)
        if not label or is_answer_pair or Role.REFERENCE in {*self.columns, *explicit}:
            return None
        if not is_option_key_column(label, option_columns, pages):
            return None
        if Role.PREDICTION in self.columns and self.columns.get(Role.LABEL) == label:
            message = Notice("file.label_or_option", name=label)
            raise AmbiguousColumnsError(message, Role.REFERENCE, self.header, self.columns)
        return label

    def _note_invalid_cell(self, role: Role, parse: Callable[[object], object], code: str, pages: PageBuffer) -> bool:
        """Add the note `code` and return True if `parse` returns None for a non-blank cell in the column for `role`."""
        name = self.columns.get(role)
        cell = next((cell for cell in pages.iter_nonblank(name) if parse(cell) is None), None) if name else None
        if cell is not None:
            self._notes.append(Notice(code, name=name, value=truncate_text(as_text(cell) or "", 40)))
        return cell is not None

    def _note_answers(self) -> None:
        """Add notes on answers that were extracted from their cells, and on serialised messages that were not."""
        extracted_count, has_messages = 0, False
        for _, _, answer in self.rows:
            extracted_count += answer.as_given is not None
            if not has_messages and "{" in (answer.prediction or ""):
                has_messages = parse_serialized_message(answer.prediction) is not None
        if extracted_count:
            self._notes.append(Notice("file.cleaned", count=extracted_count))
        if has_messages:
            self._notes.append(Notice("file.spelled_messages", name=self.columns[Role.PREDICTION]))

    def _note_object_answers(self, pages: PageBuffer) -> None:
        """Add a note if answers are objects and references are text, since the real answer is probably inside."""
        name = self.columns.get(Role.PREDICTION)
        for answer, reference in islice(pages.select_columns(name, self.columns.get(Role.REFERENCE)), 1):
            is_object = isinstance(answer, dict) and answer and extract_message_text(answer) is None
            if is_object and isinstance(parse_structure(reference), str):
                self._notes.append(Notice("file.object_answers", name=name))


def _is_boolean_column(name: str, pages: PageBuffer) -> bool:
    """Return whether most values are boolean, with no other number that would make 0 and 1 part of a scale."""
    boolean_count = other_count = 0
    for cell in pages.iter_nonblank(name):
        if as_label(cell) is not None:
            boolean_count += 1
        elif str(cell).strip().lstrip("-").replace(".", "", 1).isdecimal():
            return False
        else:
            other_count += 1
    return boolean_count > other_count or not other_count


def _has_data(name: str, pages: PageBuffer) -> bool:
    """Return whether the column has a non-blank cell. An unnamed column of distinct integers is only an index."""
    cells = pages.iter_nonblank(name)
    if not is_placeholder_name(name):
        return next(cells, None) is not None
    sample = [str(cell).strip() for cell in islice(cells, 100)]
    return not all(map(str.isdecimal, sample)) or len(set(sample)) < len(sample)
