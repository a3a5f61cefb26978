"""A pair, the reasons for rejecting one, and the order in which passages are used."""

from typing import Literal, NamedTuple

from evaluators.generation.kinds import QuestionKind

_RuleReason = Literal[
    "no_pair", "not_standalone", "unsupported", "gives_away", "repeat", "not_in_quote", "contradicts", "wrong_language"
]
_VerifierReason = Literal["not_answerable", "disagrees", "answerable", "one_passage", "true_premise", "independent"]
RejectionReason = Literal[_RuleReason, "copied", _VerifierReason, "unverified", "by_person"]


class Pair(NamedTuple):
    """A generated question and its reference. It is stored, so a new field needs a default.

    `passage` is the index of its passage, and `quote` is the part of that passage that supports the reference.
    An unanswerable question has neither a reference nor a quote.
    """

    passage: int
    question: str
    reference: str
    quote: str
    kind: QuestionKind = "direct"
    # The index of the other passage, for a question that needs two.
    second_passage: int | None = None
    # The quote from that passage, or the one that supports a follow-up's reference.
    second_quote: str = ""
    # The second turn of a conversation.
    follow_up: str = ""
    follow_up_reference: str = ""

    @property
    def passage_indexes(self) -> tuple[int, ...]:
        return (self.passage,) if self.second_passage is None else (self.passage, self.second_passage)


class PairRejection(NamedTuple):
    """Why a pair is rejected. `evidence` is the offending text, or the verification request's answer."""

    flaw: RejectionReason
    evidence: str = ""


def spread_indexes(passage_count: int, sample_size: int) -> list[int]:
    """Return every passage index once, starting with `sample_size` evenly spaced ones. The rest are spread too."""
    if sample_size >= passage_count:
        return list(range(passage_count))
    first = [int((step + 0.5) * passage_count / sample_size) for step in range(sample_size)]
    rest = set(range(passage_count)).difference(first)
    # Multiples of the golden ratio fill a range evenly at any length.
    return [*first, *sorted(rest, key=lambda index: index * 0.6180339887 % 1)]
