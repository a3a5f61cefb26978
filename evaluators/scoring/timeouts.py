"""Decide whether a check's running time is bounded, or needs a worker process with a timeout.

Sending a row to a worker takes longer than most checks, so a provably fast check runs in-process. That also keeps
common patterns working where no process can be started. The `regex` package has its own timeout, but it interprets some
patterns differently from `re`, which would change grades.
"""

import re
from functools import lru_cache

from evaluators.core.evaluator import Evaluator, GradingMethod

# The budget of an in-process check, in steps of a few nanoseconds.
MAX_INLINE_STEPS = 2_000_000
# These bound the compilation time.
_MAX_INLINE_PATTERN_LENGTH = 200
_MAX_INLINE_SCHEMA_LENGTH = 5_000

# A quantified group, a backreference, or any (?…) except inline flags and a non-capturing group.
_UNBOUNDED_PATTERN = re.compile(r"\)[*+?{]|\\\d|\(\?(?![aimsu]*[:)])")
# A \u00XX escape could encode any of these keywords.
_UNBOUNDED_SCHEMA = re.compile(r'"(?:pattern|patternProperties|\$\w*[rR]ef|uniqueItems|unevaluated\w+)"|\\u00')


class BlockingEvaluator(Evaluator):
    """`grade` may block for seconds on a worker, so it must not run on an event loop or a shared thread."""

    @property
    def method(self) -> GradingMethod:
        return GradingMethod("slow")


def is_fast_pattern(pattern: str, text: str, flags: int, search: bool) -> bool:
    return len(pattern) <= _MAX_INLINE_PATTERN_LENGTH and len(text) < _compute_max_text_length(pattern, flags, search)


@lru_cache(maxsize=1024)
def _compute_max_text_length(pattern: str, flags: int, search: bool) -> float:
    """Return the text length below which `pattern` takes fewer than `MAX_INLINE_STEPS` steps.

    Without a quantified group, each quantifier (and a search's start) branches once per character, and ? and | branch
    twice. Escaped metacharacters are counted too, which only overestimates.
    """
    if flags & re.VERBOSE.value or _UNBOUNDED_PATTERN.search(pattern):
        return 0
    quantifier_count = sum(map(pattern.count, "*+{")) + search
    steps = MAX_INLINE_STEPS / (len(pattern) + 1) / 2.0 ** sum(map(pattern.count, "?|"))
    return float(steps ** (1 / quantifier_count)) - 1 if quantifier_count else float("inf") if steps >= 1 else 0


def is_fast_schema(schema: str, answer: str) -> bool:
    """Return whether `schema` is small and has no keyword that can visit a part of `answer` more than once."""
    is_small = len(schema) <= _MAX_INLINE_SCHEMA_LENGTH and len(schema) * len(answer) <= MAX_INLINE_STEPS
    return is_small and not _UNBOUNDED_SCHEMA.search(schema)
