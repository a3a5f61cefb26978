"""Format a conversation as one line per message or tool call, with the failing turn marked."""

import sys
from collections.abc import Collection
from typing import NamedTuple

from bot.operations.records import GradedRow
from bot.reports.wording.quantities import format_excerpt
from evaluators.catalogue import translate
from evaluators.core.cases import Message, Row
from evaluators.core.conversations import format_tool_call, is_chat_log, number_messages_by_turn

# Messages are omitted rather than truncated below this length.
_MIN_LINE_LENGTH = 160
_SYSTEM_ROLES = ("system", "developer")


class TranscriptLine(NamedTuple):
    """`kind` is a message's role, "call", or "gap" where messages are left out."""

    turn: int
    kind: str
    speaker: str
    text: str
    is_failing: bool = False

    def __str__(self) -> str:
        return f"{self.speaker}: {self.text}" if self.speaker else self.text


def get_failing_turns(graded: GradedRow) -> set[int]:
    _, case, answer = graded.row
    messages = number_messages_by_turn(case, answer)
    reply_turns = [turn for turn, message in messages if message.role == "assistant" and message.content]
    default_turn = reply_turns[-1] if is_chat_log(answer) and reply_turns else messages[-1][0]
    result_turns = (result.grade.turn for result in graded.results if result.outcome == "failed")
    return {default_turn if turn is None else turn for turn in result_turns} - {0}


def build_transcript_lines(
    row: Row, failed_turns: Collection[int] = (), max_length: int = sys.maxsize
) -> list[TranscriptLine]:
    """Return the conversation in about `max_length` characters, preferring its failing or last turn."""
    messages = number_messages_by_turn(row.case, row.answer)
    lines = [line for turn, message in messages for line in _build_message_lines(turn, message, failed_turns)]
    if sum(len(str(line)) + 1 for line in lines) <= max_length:
        return lines
    focus_turn = min(failed_turns, default=lines[-1].turn)
    # Priority order: the focus turn's question, the rest of that turn from its end, then the nearest earlier turns.
    focus_indexes = [
        index for index, line in enumerate(lines) if line.turn == focus_turn and line.kind not in _SYSTEM_ROLES
    ]
    first_index, *later_indexes = focus_indexes
    later_indexes.sort(key=lambda index: (lines[index].kind == "tool", -index))
    other_indexes = list(set(range(len(lines))) - set(focus_indexes))
    other_indexes.sort(key=lambda index: (index > first_index, abs(index - first_index)))
    selected_lines: dict[int, TranscriptLine] = {}
    for index in (first_index, *later_indexes, *other_indexes):
        is_focused = index in focus_indexes and lines[index].kind != "tool"
        max_line_length = max(_MIN_LINE_LENGTH, max_length // 3 if is_focused else 0)
        line = lines[index]._replace(text=format_excerpt(lines[index].text, max_line_length))
        if (max_length := max_length - len(str(line)) - 1) < 0 and len(selected_lines) > 1:
            break
        selected_lines[index] = line
    return _insert_gaps(selected_lines, len(lines))


def _insert_gaps(selected_lines: dict[int, TranscriptLine], line_count: int) -> list[TranscriptLine]:
    lines, previous_index = [], -1
    for index in (*sorted(selected_lines), line_count):
        if index > previous_index + 1:
            lines.append(TranscriptLine(0, "gap", "", translate("transcript.gap", count=index - previous_index - 1)))
        lines += [selected_lines[index]] if index in selected_lines else []
        previous_index = index
    return lines


def _build_message_lines(turn: int, message: Message, failed_turns: Collection[int]) -> list[TranscriptLine]:
    role, is_failing = message.role, turn in failed_turns and message.role not in _SYSTEM_ROLES
    mark = "❌ " if is_failing and role == "user" else ""
    speaker = mark + translate(f"transcript.{'system' if role == 'developer' else role}", turn=turn)
    text_lines = [TranscriptLine(turn, role, speaker, message.content.strip() or translate("row.blank"), is_failing)]
    call_lines = [
        TranscriptLine(turn, "call", translate("transcript.call"), format_tool_call(call), is_failing)
        for call in message.tool_calls
    ]
    return (text_lines if message.content.strip() or not call_lines else []) + call_lines
