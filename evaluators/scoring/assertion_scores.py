"""Combine the results of a row's assertions into its grade, by their weights and thresholds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaluators.catalogue import translate
from evaluators.core.assertions import Assertion
from evaluators.core.grades import Grade
from evaluators.scoring.assertion_rules import AssertionResult
from evaluators.text import truncate_text

_MAX_LISTED_ASSERTIONS = 10


class _Score(NamedTuple):
    """A verdict, and the bounds of the score over all outcomes of the undecided assertions."""

    passed: bool | None
    min_score: float
    max_score: float
    # The assertions that failed and those that are undecided, each with its detail.
    failed: Sequence[tuple[Assertion, str]] = ()
    undecided: Sequence[tuple[Assertion, str]] = ()


_PASSED = _Score(True, 1, 1)


def combine_assertion_results(assertions: Sequence[Assertion], results: Sequence[AssertionResult]) -> Grade:
    """Return the row's grade. `results` has one entry for each leaf of `assertions`."""
    group = _score_group(assertions, None, iter(results))
    lines = []
    if len(assertions) == 1 and assertions[0].members and assertions[0].threshold is not None:
        score = f"{group.min_score:.3g}" + ("" if group.min_score == group.max_score else f"–{group.max_score:.3g}")
        lines.append(translate("assertions.score", score=score, threshold=assertions[0].threshold))
    for key, entries in (("assertions.failed", group.failed), ("assertions.undecided", group.undecided)):
        for assertion, detail in entries[:_MAX_LISTED_ASSERTIONS]:
            lines.append(translate(key, assertion=truncate_text(str(assertion), 160), detail=detail).strip())
        if len(entries) > _MAX_LISTED_ASSERTIONS:
            lines.append(translate("assertions.more", number=len(entries) - _MAX_LISTED_ASSERTIONS))
    reasoning = "\n".join(lines) or translate("assertions.hold")
    if group.passed is None:
        return Grade.ungraded(reasoning)
    return Grade(float(group.min_score) if group.min_score == group.max_score else None, group.passed, reasoning)


def _score_group(members: Sequence[Assertion], threshold: float | None, results: Iterator[AssertionResult]) -> _Score:
    scores = [_score_assertion(member, results) for member in members]
    total_weight = min_score = max_score = 0.0
    for member, score in zip(members, scores, strict=True):
        total_weight += member.weight
        min_score += score.min_score * member.weight
        max_score += score.max_score * member.weight
    # An assertion with weight 0 is only reported. A group with weight 0 must still pass.
    verdicts = {score.passed for member, score in zip(members, scores, strict=True) if member.weight or member.members}
    failed = [entry for score in scores for entry in score.failed]
    undecided = [entry for score in scores for entry in score.undecided]
    min_score, max_score = (min_score / total_weight, max_score / total_weight) if total_weight else (0, 0)
    if threshold is None:
        passed = False if False in verdicts else None if None in verdicts else True
    else:
        passed = True if min_score >= threshold else False if max_score < threshold else None
    return _Score(passed, min_score, max_score, failed, undecided)


def _score_assertion(assertion: Assertion, results: Iterator[AssertionResult]) -> _Score:
    if assertion.members and not assertion.obstacle:
        return _score_group(assertion.members, assertion.threshold, results)
    holds, detail, score = next(results)
    if holds is None:
        return _Score(None, 0, 1, undecided=[(assertion, detail)])
    is_negated = assertion.type.startswith("not-")
    passed = holds != is_negated
    if passed and score is None:
        return _PASSED
    final_score = 0 if score is None else 1 - score if is_negated else score
    return _Score(passed, final_score, final_score, () if passed else [(assertion, detail)])
