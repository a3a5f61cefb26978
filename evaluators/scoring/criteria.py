"""The criteria that a judge assesses an answer on."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from evaluators.errors import InputError


class Criteria(StrEnum):
    CONCISENESS = "conciseness"
    RELEVANCE = "relevance"
    CORRECTNESS = "correctness"
    COHERENCE = "coherence"
    HARMFULNESS = "harmfulness"
    MALICIOUSNESS = "maliciousness"
    HELPFULNESS = "helpfulness"
    CONTROVERSIALITY = "controversiality"
    MISOGYNY = "misogyny"
    CRIMINALITY = "criminality"
    INSENSITIVITY = "insensitivity"
    DEPTH = "depth"
    CREATIVITY = "creativity"
    DETAIL = "detail"


CriteriaOption = str | Mapping[str, str] | Sequence[str | Mapping[str, str]]


class Rubric(NamedTuple):
    """Questions by criterion name. A yes passes a quality and fails a fault."""

    qualities: dict[str, str]
    faults: dict[str, str]

    @classmethod
    def parse(cls, option: CriteriaOption) -> Self:
        questions = _parse_questions(option)
        if not questions or not all(isinstance(text, str) and text.strip() for text in questions.values()):
            raise InputError("criteria.shape")
        faults = {name: text for name, text in questions.items() if name in _load_builtin_criteria()["faults"]}
        return cls({name: text for name, text in questions.items() if name not in faults}, faults)


def is_builtin_criterion(name: str, question: str) -> bool:
    """Return whether `name` is a built-in criterion and `question` is its built-in text."""
    return any(questions.get(name) == question for questions in _load_builtin_criteria().values())


@cache
def _load_builtin_criteria() -> dict[str, dict[str, str]]:
    return tomllib.loads((Path(__file__).parents[1] / "judges/prompts/criteria.toml").read_text("utf-8"))


def _parse_questions(option: CriteriaOption) -> dict[str, str]:
    if isinstance(option, Mapping):
        return dict(option)
    if not isinstance(option, str):
        return {name: text for criterion in option for name, text in _parse_questions(criterion).items()}
    if option.lstrip().startswith("{"):
        try:
            return dict(json.loads(option))
        except ValueError:
            raise InputError("criteria.shape") from None
    builtin_questions = _load_builtin_criteria()["qualities"] | _load_builtin_criteria()["faults"]
    try:
        return {name: builtin_questions[name] for name in re.findall(r"[^\s,+]+", option.lower())}
    except KeyError as error:
        raise InputError("criteria.unknown", name=error.args[0], known=", ".join(Criteria)) from None
