"""Group cases with the same conversation id into turns, in file order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from evaluators.core.cases import Case, Chat, Message, Row, Turn, compute_digest, serialize_for_digest
from evaluators.core.conversations import build_input_messages, get_message_history
from evaluators.datasets.cells import as_text, parse_structure
from evaluators.datasets.chats import collect_calls, filter_replies
from evaluators.datasets.names import AMBIGUOUS_NAMES, Role, get_column_role, normalize_name
from evaluators.datasets.tables import RecordPage, TableRecord, paginate_records
from evaluators.text import replace_surrogates

# MT-Bench's column, which lists one conversation's questions.
TURNS_COLUMN = "turns"
_PER_TURN_ROLES = (Role.REFERENCE, Role.PREDICTION, Role.EXPECTED_TOOLS, Role.TOOL_CALLS)


class TurnCounter:
    """Numbers each conversation's turns in input order."""

    def __init__(self) -> None:
        self._next_turns: dict[str, Turn] = {}

    def assign_turn(self, case: Case) -> Case:
        """Return `case` with its turn. Only a first turn keeps its messages, since later ones follow the replies."""
        if not case.turn:
            return case
        conversation_id = case.turn.conversation
        turn = self._next_turns.get(conversation_id) or Turn(conversation_id)
        case = case._replace(turn=turn, messages=case.messages if turn.number == 1 else ())
        history_digest = compute_digest(turn.earlier, serialize_for_digest(build_input_messages(case)))
        self._next_turns[conversation_id] = Turn(conversation_id, turn.number + 1, history_digest)
        return case


def renumber_turns(cases: Iterable[Case]) -> list[Case]:
    """Recompute each case's turn, as required after an edit."""
    return list(map(TurnCounter().assign_turn, cases))


def group_by_conversation(rows: Iterable[Row]) -> list[list[Row]]:
    """Return each conversation's rows in order. A row without a turn is its own group."""
    groups: defaultdict[str | int, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=attrgetter("number")):
        groups[row.case.turn.conversation if row.case.turn else row.number].append(row)
    return list(groups.values())


def attach_histories(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield `rows` with their turns assigned, and each answer with the conversation that precedes it."""
    counter = TurnCounter()
    histories: dict[str, tuple[Message, ...]] = {}
    for number, input_case, answer in rows:
        case = counter.assign_turn(input_case)
        if case.turn and case.turn.number > 1:
            chat, history = answer.chat or Chat(), histories[case.turn.conversation]
            has_own_history = any(message.role == "user" for message in input_case.messages)
            # A log stays whole if it has earlier replies that belong to no earlier row.
            is_full_log = chat.is_log and not _is_continuation(history, input_case.messages)
            before = input_case.messages if has_own_history else history
            answer = answer._replace(chat=replace(chat, before=before, is_log=is_full_log))
            if chat.is_log and not is_full_log:
                # The earlier replies have their own rows, so this row covers only the messages after its question.
                replies = [message.content for message in filter_replies(chat.after)]
                text = next(filter(None, reversed(replies)), "") if replies else None
                answer = answer._replace(prediction=text, tool_calls=collect_calls(chat.after))
        if case.turn:
            prompt_messages = build_input_messages(case._replace(messages=get_message_history(case, answer)))
            histories[case.turn.conversation] = prompt_messages + answer.messages
        yield Row(number, case, answer)


def _is_continuation(history: Sequence[Message], earlier: Sequence[Message]) -> bool:
    """Return whether a row's earlier messages have exactly the replies so far, or none at all."""
    replies = filter_replies(earlier)
    return not replies or serialize_for_digest(replies) == serialize_for_digest(filter_replies(history))


def parse_question_list(cell: object) -> list[str] | None:
    """Return the questions if `cell` is a non-empty list of strings."""
    items = parse_structure(cell)
    return items if isinstance(items, list) and items and all(isinstance(item, str) for item in items) else None


def expand_turn_lists(pages: Iterable[RecordPage], header: Sequence[str]) -> Iterator[RecordPage]:
    """Yield pages in which each list of questions has become a record for each question."""
    records = (turn for page in pages for record in page.iter_records() for turn in _split_record(record))
    return paginate_records(records, header)


def _split_record(record: TableRecord) -> Iterator[TableRecord]:
    """Split a list of references or answers among the turns. A single one belongs to the last turn."""
    values = record.values
    if not (questions := parse_question_list(values.get(TURNS_COLUMN))):
        yield record
        return
    ids = (as_text(values.get(name)) for name in (Role.CONVERSATION, "id", "question_id"))
    conversation = next(filter(None, ids), None) or compute_digest(*map(replace_surrogates, questions))
    for turn_index, question in enumerate(questions):
        turn = values | {TURNS_COLUMN: question, Role.CONVERSATION.value: conversation}
        for name, cell in values.items():
            if (role := get_column_role(name)) is Role.ID and cell not in (None, ""):
                turn[name] = f"{as_text(cell)}-{turn_index + 1}"
            elif role in _PER_TURN_ROLES or normalize_name(name) in AMBIGUOUS_NAMES:
                turn[name] = _get_turn_value(cell, turn_index, len(questions), role)
        yield record._replace(values=turn)


def _get_turn_value(cell: object, turn_index: int, turn_count: int, role: Role | None) -> object:
    items, is_call_column = parse_structure(cell), role in (Role.EXPECTED_TOOLS, Role.TOOL_CALLS)
    is_per_turn = isinstance(items, list) and len(items) == turn_count
    if is_per_turn and (not is_call_column or all(isinstance(item, list) for item in items)):
        return items[turn_index]
    return cell if turn_index == turn_count - 1 else None
