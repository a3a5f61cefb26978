"""One check's score and outcome for one answer."""

from typing import Literal, NamedTuple

from evaluators.core.trace import Trace

# "undecided" and "ungraded" count as not passed, and "not_applicable" is left out of a pass rate.
Outcome = Literal["passed", "failed", "undecided", "ungraded", "not_applicable"]


class Grade(NamedTuple):
    """A verdict on one answer. `passed` is None if the answer is ungraded or the check does not apply to it.

    If `unsure` is set, `passed` is only the judge's best guess. Code that counts passes must read `outcome`.
    """

    score: float | None
    passed: bool | None
    reasoning: str | None = None
    # Whether `reasoning` only restates `score`. LangChain-style results then omit it.
    restates_score: bool = False
    # The judge's verdict label, such as CORRECT.
    value: str | None = None
    # A model reply that has no parsable verdict.
    raw_reply: str | None = None
    trace: Trace | None = None
    # The component of a composite judge that gave the verdict.
    decided_by: str | None = None
    # Whether the judge is undecided, and its probability that the answer is correct. Only some judges set these.
    unsure: bool | None = None
    probability: float | None = None
    applies: bool = True
    # The turn of a chat log that failed the check. 0 means the whole log, and None its last reply.
    turn: int | None = None

    @classmethod
    def ungraded(cls, cause: str, raw_reply: str | None = None) -> Grade:
        return cls(None, None, cause, raw_reply=raw_reply)

    @classmethod
    def not_applicable(cls, reason: str) -> Grade:
        """Return the grade of a case that has nothing for the check to test."""
        return cls(None, None, reason, applies=False)

    @property
    def outcome(self) -> Outcome:
        if self.passed is None:
            return "ungraded" if self.applies else "not_applicable"
        return "undecided" if self.unsure else "passed" if self.passed else "failed"
