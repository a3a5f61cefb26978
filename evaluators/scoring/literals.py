"""Evaluators that search the prediction for literal substrings."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.evaluator import Evaluator
from evaluators.core.grades import Grade
from evaluators.errors import InputError
from evaluators.scoring.registry import register
from evaluators.text import truncate_text

# An empty list, or one that starts with a quotation mark. Other brackets, as in [1], are literal text.
_LIST = re.compile(r"""\[\s*(?:["'“‘「].*)?\]""", re.S)


@dataclass(frozen=True, kw_only=True)
class LiteralEvaluator(Evaluator):
    """Searches for `value`, or for the case's references if `value` is None."""

    main_option: ClassVar[str] = "value"

    # One string or a list. In a spec, a list is written as JSON.
    value: str | int | float | list[str | int | float] | None = None
    ignore_case: bool = False

    def __post_init__(self) -> None:
        if self.value is not None and not (self._values and all(map(str.strip, self._values))):
            raise InputError("load.blank", key="value")

    def get_effective_option(self, option: str) -> object:
        return sorted(set(self._values)) if option == "value" else super().get_effective_option(option)

    @cached_property
    def _values(self) -> tuple[str, ...]:
        value = self.value
        return () if value is None else tuple(map(str, value if isinstance(value, list) else [value]))

    def _get_expected_texts(self, case: Case) -> tuple[str, ...]:
        if not (expected_texts := self._values or tuple(filter(str.strip, case.references))):
            raise InputError("literal.blank_reference")
        return expected_texts

    def _normalize(self, text: str) -> str:
        """Return `text` in NFC, and case-folded if `ignore_case` is set."""
        text = unicodedata.normalize("NFC", text)
        return text.casefold() if self.ignore_case else text


@register("contains")
@dataclass(frozen=True, kw_only=True)
class Contains(LiteralEvaluator):
    # By default the answer needs all of the values, or any one of the references.
    match: Literal["all", "any"] | None = None

    def get_effective_option(self, option: str) -> object:
        if option == "match":
            return None if len(set(self._values)) == 1 or self.match == self._default_match else self.match
        return super().get_effective_option(option)

    @property
    def _default_match(self) -> str:
        return "all" if self._values else "any"

    def grade(self, case: Case, answer: Answer) -> Grade:
        text, expected_texts = self._normalize(answer.prediction or ""), self._get_expected_texts(case)
        matches = [expected for expected in expected_texts if self._normalize(expected) in text]
        if matches and (len(matches) == len(expected_texts) or (self.match or self._default_match) == "any"):
            return Grade(1, True, translate("literal.contains", texts=format_quoted_list(matches)))
        missing_texts = [expected for expected in expected_texts if expected not in matches]
        return Grade(0, False, translate("literal.lacks", texts=format_quoted_list(missing_texts)))


@register("starts_with")
class StartsWith(LiteralEvaluator):
    """Passes if the answer starts with any one of the values, after any white space."""

    def grade(self, case: Case, answer: Answer) -> Grade:
        text, prefixes = self._normalize(answer.prediction or "").lstrip(), self._get_expected_texts(case)
        if matches := [prefix for prefix in prefixes if text.startswith(self._normalize(prefix).lstrip())]:
            return Grade(1, True, translate("literal.starts", texts=format_quoted_list(matches[:1])))
        return Grade(0, False, translate("literal.starts_otherwise", texts=format_quoted_list(prefixes)))


def parse_literal_value(text: str) -> object:
    """Parse a spec's `value` as a JSON string or list, or return `text` unchanged if it is neither."""
    try:
        return json.loads(text) if _LIST.fullmatch(text) or text.startswith('"') else text
    except ValueError:
        if _LIST.fullmatch(text):
            raise InputError("literal.list", value=text) from None
        return text


def format_quoted_list(texts: Sequence[str]) -> str:
    return ", ".join(f"“{truncate_text(text, 80)}”" for text in texts[:10]) + (", …" if texts[10:] else "")
