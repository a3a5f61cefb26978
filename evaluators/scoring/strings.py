"""Evaluators for exact matches, regular expressions and string distances."""

import operator
import re
import string
import unicodedata
from dataclasses import dataclass
from functools import reduce
from itertools import repeat
from typing import Any, ClassVar, Literal

from rapidfuzz.distance import DamerauLevenshtein, Hamming, Indel, Jaro, JaroWinkler, Levenshtein

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import Evaluator, InputField
from evaluators.core.grades import Grade
from evaluators.errors import InputError
from evaluators.scoring.base import build_distance_grade, build_rescaled_grade
from evaluators.scoring.registry import register
from evaluators.scoring.timeouts import MAX_INLINE_STEPS, BlockingEvaluator, is_fast_pattern
lazy from evaluators.workers import call_with_timeout

DEFAULT_THRESHOLD = 0.2

_METRICS: dict[str, Any] = {
    "jaro_winkler": JaroWinkler,
    "jaro": Jaro,
    "levenshtein": Levenshtein,
    "damerau_levenshtein": DamerauLevenshtein,
    "hamming": Hamming,
    "indel": Indel,
}
# A row with more patterns than this is matched in a worker.
_MAX_INLINE_PATTERNS = 10


@register("exact_match")
@dataclass(frozen=True, kw_only=True)
class ExactMatch(Evaluator):
    ignore_case: bool = False
    ignore_punctuation: bool = False
    ignore_numbers: bool = False

    def grade(self, case: Case, answer: Answer) -> Grade:
        # A prediction that equals the JSON text of the reference list also matches.
        references = (*case.references, case.reference_json) if case.reference_json else case.references
        if self.ignore_case or self.ignore_punctuation or self.ignore_numbers:
            is_equal = self._normalize(answer.prediction or "") in map(self._normalize, references)
        else:
            is_equal = answer.prediction in references
        return Grade(int(is_equal), is_equal, translate("exact.same" if is_equal else "exact.different"), True)

    def _normalize(self, text: str) -> str:
        if self.ignore_case:
            text = text.lower()
        if self.ignore_punctuation:
            text = "".join(c for c in text if c not in string.punctuation and unicodedata.category(c)[0] != "P")
        if self.ignore_numbers:
            text = re.sub(r"\d", "", text)
        return text


@register("regex_match")
@dataclass(frozen=True, kw_only=True)
class RegexMatch(BlockingEvaluator):
    """Matches `pattern`, or the case's references if `pattern` is None."""

    main_option: ClassVar[str] = "pattern"

    flags: int | str = 0
    search: bool = False
    pattern: str | None = None

    def __post_init__(self) -> None:
        try:
            if isinstance(self.flags, str):
                names = re.findall(r"\w+", self.flags.upper().replace("RE.", ""))
                bits = (int(name) if name.isdecimal() else re.RegexFlag[name] for name in names)
                object.__setattr__(self, "flags", reduce(operator.or_, bits, 0))
            re.compile("", int(self.flags))
        except KeyError, ValueError, OverflowError:
            raise InputError("regex.flags", flags=self.flags) from None
        if self.pattern == "":
            raise InputError("load.blank", key="pattern")
        if self.pattern is not None:
            _compile_patterns((self.pattern,), int(self.flags), "regex.broken_option")

    def grade(self, case: Case, answer: Answer) -> Grade:
        patterns = case.references if self.pattern is None else (self.pattern,)
        text, flags = answer.prediction or "", int(self.flags)
        # A negated pattern is a prohibition, which applies to the whole text. The pattern can anchor itself with ^.
        search = self.search or self.negate
        is_fast = len(patterns) <= _MAX_INLINE_PATTERNS
        is_fast = is_fast and all(is_fast_pattern(pattern, text, flags, search) for pattern in patterns)
        arguments = patterns, text, flags, search
        if _match_any(*arguments) if is_fast else call_with_timeout("pattern_time", _match_any, *arguments):
            return Grade(1, True, translate("regex.matches"), True)
        return Grade(0, False, translate("regex.nowhere" if search else "regex.not_at_start"), True)


def _compile_patterns(patterns: tuple[str, ...], flags: int, error_key: str = "regex.broken") -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern, flags) for pattern in patterns]
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise InputError(error_key, cause=error) from None


def _match_any(patterns: tuple[str, ...], text: str, flags: int, search: bool) -> bool:
    return any(map(re.Pattern.search if search else re.Pattern.match, _compile_patterns(patterns, flags), repeat(text)))


def compute_min_distance(metric: str, text: str, candidates: tuple[str, ...], normalize: bool = True) -> float:
    # The cost is the product of the lengths. The other metrics process 64 characters per step.
    if len(text) * len("".join(candidates)) > MAX_INLINE_STEPS * (1 if metric == "damerau_levenshtein" else 64):
        return call_with_timeout("distance_time", _compute_distance_inline, metric, text, candidates, normalize)
    return _compute_distance_inline(metric, text, candidates, normalize)


def _compute_distance_inline(metric: str, text: str, candidates: tuple[str, ...], normalize: bool) -> float:
    measure = _METRICS[metric].normalized_distance if normalize else _METRICS[metric].distance
    distance: float = min(map(measure, repeat(text), candidates))
    return distance


@register("string_distance")
@dataclass(frozen=True, kw_only=True)
class StringDistance(BlockingEvaluator):
    distance: Literal["jaro_winkler", "jaro", "levenshtein", "damerau_levenshtein", "hamming", "indel"] = "jaro_winkler"
    normalize_score: bool = True
    threshold: float | None = None

    def get_effective_option(self, option: str) -> object:
        is_default = option == "threshold" and self.normalize_score and self.threshold == DEFAULT_THRESHOLD
        return None if is_default else super().get_effective_option(option)

    def grade(self, case: Case, answer: Answer) -> Grade:
        prediction = answer.prediction or ""
        candidates = (answer.prediction_b or "",) if "prediction_b" in self.needs else case.references
        score = compute_min_distance(self.distance, prediction, candidates, self.normalize_score)
        if self.threshold is not None or self.normalize_score:
            return build_distance_grade(score, DEFAULT_THRESHOLD if self.threshold is None else self.threshold)
        normalized_score = compute_min_distance(self.distance, prediction, candidates)
        return build_rescaled_grade(score, normalized_score, DEFAULT_THRESHOLD, "distance.normalised")


@register("pairwise_string_distance")
class PairwiseStringDistance(StringDistance):
    needs: ClassVar[tuple[InputField, ...]] = ("prediction", "prediction_b")
