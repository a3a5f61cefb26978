"""Find a table's chat and tool-call columns, and parse them into case and answer fields."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from evaluators import limits
from evaluators.catalogue import Notice
from evaluators.core.cases import Chat, Message, ToolCall, Turn
from evaluators.datasets.answers import as_stored_answer, contains_objects
from evaluators.datasets.calls import UNREADABLE, MalformedCellError, parse_actual_calls, parse_expected_calls
from evaluators.datasets.cells import as_label, as_question, as_stripped_text, as_text
from evaluators.datasets.chats import (
    ATTACHMENT,
    collect_calls,
    extract_reply_calls,
    filter_replies,
    get_chat_items,
    is_chat,
    is_chat_like,
    parse_chat,
)
from evaluators.datasets.columns import ColumnsByRole
from evaluators.datasets.exported import IS_LOG_COLUMN, is_export
from evaluators.datasets.names import CHAT_NAMES, Role, normalize_name
from evaluators.datasets.tables import PageBuffer, RecordPage
from evaluators.text import normalize_for_comparison, truncate_text

# The column that `apply_to_page` adds, with each row's `ChatParts`.
CHAT_PARTS_COLUMN = "\0chats"

# Anthropic and the Responses API keep the system prompt beside the messages.
_SYSTEM_NAMES = ("system", "instructions")
_CALL_ROLES = (Role.EXPECTED_TOOLS, Role.TOOL_CALLS)
_SAMPLE_SIZE = 1000

Messages = tuple[Message, ...]


class ChatParts(NamedTuple):
    question: str | None
    messages: Messages = ()
    expected_tools: tuple[ToolCall, ...] | None = None
    turn: Turn | None = None
    # The answer's text, if it differs from the prediction cell.
    prediction: str | None = None
    tool_calls: tuple[ToolCall, ...] | None = None
    chat: Chat | None = None


def find_chat_column(header: Sequence[str], pages: PageBuffer) -> str | None:
    """Return the first column that has a chat column's name and contains a chat."""
    for name in header:
        if normalize_name(name) in CHAT_NAMES and any(map(is_chat, islice(pages.iter_nonblank(name), _SAMPLE_SIZE))):
            return name
    return None


def validate_conversation_column(columns: ColumnsByRole, pages: PageBuffer) -> list[Notice]:
    """Unassign the conversation role if its column is blank or invalid, and return notes."""
    if not (name := columns.get(Role.CONVERSATION)):
        return []
    turn_counts = Counter(as_stripped_text(cell) for (cell,) in pages.select_columns(name))
    blank_count, max_turn_count = turn_counts.pop("", 0), max(turn_counts.values(), default=0)
    is_too_long = max_turn_count > limits.MAX_TURNS
    if not max_turn_count or is_too_long or Role.QUESTION not in columns:
        del columns[Role.CONVERSATION]
        return [Notice("chat.too_many_turns", name=name, limit=limits.MAX_TURNS)] if is_too_long else []
    notes = [Notice("chat.turns", name=name, count=len(turn_counts))] if max_turn_count > 1 else []
    ids_by_normalized: dict[str, str] = {}
    for key in turn_counts:
        if ids_by_normalized.setdefault(normalize_for_comparison(key).rstrip(".。"), key) != key:
            notes.append(Notice("chat.alike_ids", name=name, value=truncate_text(key, 40)))
            break
    return notes + ([Notice("chat.alone", name=name, count=blank_count)] if blank_count else [])


def drop_null_fields(page: RecordPage, names: Iterable[str | None]) -> RecordPage:
    """Remove null fields from the lists in the columns `names`. Parquet pads objects to a common schema."""

    def drop_nulls(value: object) -> object:
        if isinstance(value, dict):
            return {key: drop_nulls(item) for key, item in value.items() if item is not None}
        return list(map(drop_nulls, value)) if isinstance(value, list) else value

    return page.map_cells(drop_nulls, filter(None, names), list)


class ChatColumns:
    """Parses chats. `chat_column` is in addition to the question column, and `overrides` has the user's roles."""

    def __init__(
        self, columns: ColumnsByRole, chat_column: str | None, header: Sequence[str], overrides: Mapping[str, str]
    ) -> None:
        self._columns = dict(columns)
        self._chat_column = chat_column if chat_column != columns.get(Role.QUESTION) else None
        self._is_export = is_export(header)
        self._source_column = self._chat_column or columns.get(Role.QUESTION) or ""
        unused = [name for name in header if name not in columns.values()]
        self._system_column = next((name for name in unused if name.strip().lower() in _SYSTEM_NAMES), None)
        # The final reply is not the answer if the user mapped it to the reference, or disabled the prediction.
        path_prefixes = (f"{self._source_column}[", f"{self._source_column}.")
        is_reference = columns.get(Role.REFERENCE, "").startswith(path_prefixes)
        self._may_be_log = not is_reference and overrides.get(Role.PREDICTION) != ""
        self._has_chat_columns = bool(self._chat_column or columns.keys() & {Role.CONVERSATION, *_CALL_ROLES})
        self._counts: Counter[str] = Counter()
        # Conversations with a skipped turn, whose later turns would lack context.
        self._incomplete_conversations: set[str] = set()

    @property
    def inferred_roles(self) -> ColumnsByRole:
        """The roles that chats or answers supplied. Valid once every page has been read."""
        sources = {
            Role.MESSAGES: self._chat_column,
            Role.PREDICTION: self._counts["logs"] and self._source_column,
            Role.TOOL_CALLS: (self._counts["calls_in_answers"] and self._columns[Role.PREDICTION])
            or ((self._counts["logs"] or self._counts["calls_in_chats"]) and self._source_column),
        }
        return {role: name for role, name in sources.items() if name and role not in self._columns}

    @property
    def notes(self) -> list[Notice]:
        names = {"name": self._source_column, "system": self._system_column}
        keys = ("logs", "unanswered", "system", "other_reply", "attachments", "unreadable_calls")
        return [Notice(f"chat.{key}", count=self._counts[key], **names) for key in keys if self._counts[key]]

    def apply_to_page(self, page: RecordPage) -> RecordPage:
        """Add each row's parts as `CHAT_PARTS_COLUMN`. A page of plain text is returned unchanged."""
        texts = (page.cells.get(self._columns.get(role, ""), ()) for role in (Role.QUESTION, Role.PREDICTION))
        if not self._has_chat_columns and all(map(_is_plain_text, texts)):
            return page
        row_parts: list[object] = []
        problems = list(page.problems)
        for index, (_, row, _) in enumerate(page.iter_records()):
            conversation = as_stripped_text(row.get(self._columns.get(Role.CONVERSATION, "")))
            try:
                parts = self._parse_row(row, Turn(conversation) if conversation else None)
            except MalformedCellError as error:
                parts, problems[index] = ChatParts(None), problems[index] or error.notice
            if conversation in self._incomplete_conversations and not parts.messages:
                problems[index] = problems[index] or Notice("chat.after_skipped")
            self._incomplete_conversations.update([conversation] if conversation and problems[index] else ())
            row_parts.append(parts)
        return page._replace(problems=problems, cells=page.cells | {CHAT_PARTS_COLUMN: row_parts})

    def _parse_row(self, row: Mapping[str, object], turn: Turn | None) -> ChatParts:
        cells = {role: row.get(name) for role, name in self._columns.items()}
        before, question, after = self._split_at_question(row)
        expected_calls, calls = (self._read_calls(role, cells) for role in _CALL_ROLES)
        parts = ChatParts(question, before, expected_calls, turn, tool_calls=calls)
        answer = cells.get(Role.PREDICTION)
        is_log = as_label(row.get(IS_LOG_COLUMN)) if self._is_export else answer is None and self._may_be_log
        replies = filter_replies(before + after) if is_log and after is not None else []
        after = after or ()
        if replies and (after or self._is_export or Role.PREDICTION not in cells):
            if not self._is_export:
                self._counts.update(logs=1, unanswered=0 if filter_replies(after) else 1)
            last_text = next((reply.content for reply in reversed(replies) if reply.content.strip()), "")
            parts = parts._replace(tool_calls=calls or collect_calls(replies), chat=Chat(after=after, is_log=True))
            return parts._replace(prediction=last_text) if answer is None else parts
        return parts if answer is None else self._merge_answer(parts, after, answer, cells.get(Role.REFERENCE))

    def _merge_answer(self, parts: ChatParts, after: Messages, answer: object, reference: object) -> ChatParts:
        """Return the parts of a row that has its answer in a column. The answer may be a message with calls."""
        if answer_calls := extract_reply_calls(answer):
            self._counts["calls_in_answers"] += 1
            # If the reference is also JSON, the whole message is compared.
            has_no_text = as_stored_answer(answer, reference) == as_text(answer) and not contains_objects(reference)
            parts = parts._replace(tool_calls=parts.tool_calls or answer_calls, prediction="" if has_no_text else None)
        has_final_reply = after and after[-1].role == "assistant" and after[-1].content and not after[-1].tool_calls
        if has_final_reply and after[-1].content.strip() != (as_stored_answer(answer, reference) or "").strip():
            self._counts["other_reply"] += 1
        elif after:
            self._counts["calls_in_chats"] += bool(collect_calls(after))
            parts = parts._replace(tool_calls=parts.tool_calls or collect_calls(after), chat=Chat(after=after))
        return parts

    def _split_at_question(self, row: Mapping[str, object]) -> tuple[Messages, str | None, Messages | None]:
        """Return the messages before the question, the question, and those after it if it is part of the chat."""
        question_column = self._columns.get(Role.QUESTION, "")
        question_cell = row.get(question_column) if question_column else None
        chat_cell = row.get(self._chat_column or "")
        has_chat_name = normalize_name(question_column) in CHAT_NAMES
        is_structured = isinstance(question_cell, list | dict) or is_chat_like(question_cell)
        if get_chat_items(question_cell) or (has_chat_name and is_structured):
            chat, question = question_cell, None
        elif isinstance(chat_cell, list | dict) or is_chat(chat_cell):
            chat, question = chat_cell, as_question(question_cell)
        else:
            return (), as_question(chat_cell if question_cell is None else question_cell), None
        if isinstance(chat, dict) and not get_chat_items(chat):
            return (), question or as_question(chat), None
        messages = self._prepend_system_prompt(parse_chat(chat), row.get(self._system_column or ""))
        self._counts["attachments"] += any(ATTACHMENT in message.content for message in messages)
        user_index = max((index for index, message in enumerate(messages) if message.role == "user"), default=None)
        if user_index is None:
            if question:
                return messages, question, None
            raise MalformedCellError("chat.no_question")
        before, last_question, after = messages[:user_index], messages[user_index].content, messages[user_index + 1 :]
        if question and self._is_export:
            # An export has the question twice, and users edit the question column.
            return before, question, after
        # A history ends before the question, even a repeated question.
        is_history = CHAT_NAMES.get(normalize_name(self._chat_column or "")) == "history"
        if question and (last_question.strip() != question.strip() or is_history):
            return messages, question, None
        if not last_question.strip():
            raise MalformedCellError("chat.no_question")
        return before, last_question, after

    def _prepend_system_prompt(self, messages: Messages, prompt: object) -> Messages:
        if not prompt or any(message.role in ("system", "developer") for message in messages):
            return messages
        self._counts["system"] += 1
        return (*parse_chat([{"role": "system", "content": prompt}]), *messages)

    def _read_calls(self, role: Role, cells: Mapping[Role, object]) -> tuple[ToolCall, ...] | None:
        # In an export, a blank cell means that the calls are not known, since no calls is written as an empty list.
        if role not in cells or (self._is_export and cells[role] in (None, "")):
            return None
        cell = cells[role]
        try:
            if role is Role.EXPECTED_TOOLS:
                return parse_expected_calls(cell)
            return collect_calls(parse_chat(cell)) if get_chat_items(cell) else parse_actual_calls(cell)
        except MalformedCellError as error:
            # Only a check of tools needs this cell, so the row is kept for the others.
            self._counts["unreadable_calls"] += 1
            cause = Notice("chat.in_column", name=self._columns[role], cause=error)
            return (ToolCall(as_text(cell) or "", {UNREADABLE: cause}),)


def _is_plain_text(cells: Sequence[object]) -> bool:
    return all(cell is None or (type(cell) is str and "{" not in cell) for cell in cells)
