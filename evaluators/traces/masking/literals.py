"""The texts that checks look for. Masking must neither remove one from a value nor introduce one."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evaluators.core.checks import Check
from evaluators.errors import InputError
from evaluators.functions.source import read_function_source
from evaluators.traces.masking.decoding import fold_width

# The options of these checks are compared with the answer character by character.
_LITERAL_KINDS = ("contains", "starts_with", "regex_match", "json_schema_validation")
_REGEX_SYNTAX = re.compile(r"\\[A-Za-z]|\{[0-9,]*\}|\[[^\]]*\w-\w[^\]]*\]|\(\?[:a-z]+")
_ESCAPED_SYMBOL = re.compile(r"\\+(?=[^\w\\])")
_FRAGMENT = re.compile(r"[^\W_]{3,}|[0-9]{2}")
_SPLIT_NUMBER = re.compile(r"[0-9]+(?:[^\w|,]{1,8}[0-9]+)+")
_NOT_PROSE = re.compile(r"(?<![!-~])[!-~]*(?:[0-9@]|\w\.\w)[!-~]*")


class CheckLiteral(NamedTuple):
    text: str
    # The runs of letters or digits that may be part of a sensitive value, in lower case.
    fragments: frozenset[str]


def collect_literals(checks: Iterable[Check]) -> list[CheckLiteral]:
    """Return the strings in the checks' options, and in the files of their Python functions."""
    literals = []
    for check in checks:
        for option in (*_iterate_strings(check.options), *_read_function_constants(check)):
            text = _ESCAPED_SYMBOL.sub("", fold_width(option))
            # In a rubric or in code, most words are prose, and only one like "acme.com" can refer to a value.
            searched = text if check.kind in _LITERAL_KINDS else " ".join(_NOT_PROSE.findall(text))
            literals.append(CheckLiteral(text, _extract_fragments(searched.lower())))
    return literals


def _extract_fragments(text: str) -> frozenset[str]:
    text = _REGEX_SYNTAX.sub(" ", text)
    numbers = (re.sub("[^0-9]", "", number) for number in _SPLIT_NUMBER.findall(text))
    fragments = {*_FRAGMENT.findall(text), *numbers}
    # A phone number's value has no trunk zero.
    return frozenset(fragments | {fragment[1:] for fragment in fragments if re.match("0[0-9]{3}", fragment)})


def _iterate_strings(option: object) -> Iterator[str]:
    if isinstance(option, Mapping):
        option = list(option.values())
    if isinstance(option, list | tuple):
        for member in option:
            yield from _iterate_strings(member)
    elif isinstance(option, str | int) and not isinstance(option, bool):
        yield str(option)


def _read_function_constants(check: Check) -> Iterator[str]:
    if check.kind == "python" and check.code_directory:
        # A function that cannot be read is reported when the monitor grades.
        with suppress(InputError):
            tree = ast.parse(read_function_source(check.options.get("function", ""), Path(check.code_directory)).text)
            yield from _iterate_strings([node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)])
