"""One conversation with a target: its session, its history and its next turn."""

import uuid
from collections.abc import Awaitable, Callable, Sequence

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case, Chat, Message, Row
from evaluators.core.conversations import build_input_messages
from evaluators.core.trace import Trace

# The trace is None for a turn that was never sent.
AnswerCallback = Callable[[Row, Answer, Trace | None], Awaitable[None]]


class Conversation:
    """The rows that are sent in one session. A standalone row is a conversation of one turn.

    A turn that already has an answer keeps it, and is replayed only to rebuild the session for later turns.
    """

    def __init__(self, rows: Sequence[Row], on_answer: AnswerCallback) -> None:
        self._unanswered = {row.number for row in rows if row.answer.prediction is None and not row.answer.error}
        self._rows = [row for row in rows if row.number <= max(self._unanswered, default=0)]
        self._on_answer = on_answer
        self.restart()

    def restart(self) -> None:
        """Go back to the first turn, in a new session."""
        self.session = str(uuid.uuid4())
        self._turn_index = 0
        self._history: tuple[Message, ...] | None = None

    @property
    def is_finished(self) -> bool:
        return not self._unanswered

    @property
    def is_on_last_turn(self) -> bool:
        return self._turn_index >= len(self._rows) - 1

    @property
    def case(self) -> Case:
        """The turn to ask now, with the target's own replies among its messages."""
        case = self._rows[self._turn_index].case
        return case if self._history is None else case._replace(messages=self._history)

    async def record(self, answer: Answer, trace: Trace) -> None:
        """Record the current turn's `answer`. An error also fails all later turns, which lack their history."""
        row, case = self._rows[self._turn_index], self.case
        answer = answer if self._history is None else answer._replace(chat=Chat(before=self._history))
        self._history = (*build_input_messages(case), *answer.messages)
        self._turn_index += 1
        is_replayed = row.number not in self._unanswered
        if not is_replayed:
            await self._emit_answer(row, answer, trace)
        if answer.error:
            skipped_answer = Answer(error=translate("target.earlier_turn", turn=self._turn_index, cause=answer.error))
            later_rows = [row for row in self._rows[self._turn_index :] if row.number in self._unanswered]
            for index, later_row in enumerate(later_rows):
                # A replayed turn has no row to show its error, so the next row gets the trace.
                await self._emit_answer(later_row, skipped_answer, trace if is_replayed and not index else None)

    async def _emit_answer(self, row: Row, answer: Answer, trace: Trace | None) -> None:
        self._unanswered.remove(row.number)
        await self._on_answer(row, answer, trace)
