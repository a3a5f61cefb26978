"""The kinds of question, and which to generate next."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal

QuestionKind = Literal["direct", "reworded", "two_passages", "unanswerable", "false_premise", "conversation"]

# Each kind's share of a dataset, in percent. A tie goes to the earlier kind.
KIND_SHARES: Mapping[QuestionKind, int] = {
    "direct": 20,
    "reworded": 30,
    "two_passages": 15,
    "unanswerable": 15,
    "false_premise": 10,
    "conversation": 10,
}
QUESTION_KINDS = tuple(KIND_SHARES)
# Without a model, direct questions take the share of the kinds that need one.
EXTRACTION_SHARES: Mapping[QuestionKind, int] = {"direct": 70, "two_passages": 15, "unanswerable": 15}


def choose_next_kind(
    kinds: Collection[QuestionKind], counts: Counter[QuestionKind], shares: Mapping[QuestionKind, int] = KIND_SHARES
) -> QuestionKind:
    """Return the member of `kinds` with the lowest ratio of `counts` to `shares`."""
    return min((kind for kind in shares if kind in kinds), key=lambda kind: counts[kind] / shares[kind])
