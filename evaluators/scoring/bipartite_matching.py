"""Maximum bipartite matching of expected and actual tool calls."""

from collections import deque
from collections.abc import Sequence

# For each expected call, the indexes of the actual calls that satisfy it.
Candidates = Sequence[Sequence[int]]


def find_maximum_matching(candidates: Candidates) -> dict[int, int]:
    """Return the actual index for each matched expected index.

    Greedy matching could give a loose expectation the only call that satisfies a strict one.
    """
    expected_by_actual: dict[int, int] = {}
    actual_by_expected: dict[int, int] = {}
    for start in range(len(candidates)):
        actual, predecessors = _find_augmenting_path(start, candidates, expected_by_actual)
        # Flip the matched and unmatched edges along the augmenting path.
        while actual is not None:
            expected = predecessors[actual]
            expected_by_actual[actual] = expected
            actual_by_expected[expected], actual = actual, actual_by_expected.get(expected)
    return actual_by_expected


def has_ordered_matching(candidates: Candidates) -> bool:
    """Return whether every expected call can be matched, with strictly increasing actual indexes."""
    last_index: int | None = -1
    for indexes in candidates:
        last_index = next((index for index in indexes if last_index is not None and index > last_index), None)
    return last_index is not None


def _find_augmenting_path(
    start: int, candidates: Candidates, expected_by_actual: dict[int, int]
) -> tuple[int | None, dict[int, int]]:
    predecessors: dict[int, int] = {}
    queue = deque([start])
    while queue:
        expected = queue.popleft()
        for actual in candidates[expected]:
            if actual not in predecessors:
                predecessors[actual] = expected
                if actual not in expected_by_actual:
                    return actual, predecessors
                queue.append(expected_by_actual[actual])
    return None, predecessors
