"""Parse cells as text, lists and chat messages, in the formats that other tools write."""

import ast
import json
import math
import re
import warnings
from typing import Any, Self

from evaluators import limits
from evaluators.datasets.names import Role, get_column_role
from evaluators.text import replace_surrogates


class VerbatimFloat(float):
    """A JSON number that retains its source text, so that 1.50 stays 1.50."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


DECODER = json.JSONDecoder(parse_float=VerbatimFloat, parse_constant=lambda _: None, strict=False)

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# Python separates items with commas and NumPy with spaces, which literal_eval would read as one joined string.
_PYTHON_LIST = re.compile(rf"\[\s*(?:(?:{_STRING})(?:\s*,\s*|\s+|(?=\])))+\]", re.S)
# Matches NumPy's `array(...)` around a nested list. Strings are matched first, so that their text is kept.
_NUMPY_WRAPPING = re.compile(rf"({_STRING}|['\"].*)|array\((?=\[)|(?<=\])(?:,\s*dtype=[\w<>|']+)?\)", re.S)
_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]|'*[\t\r]")
_LABELS = dict.fromkeys(["true", "1", "1.0", "yes", "y", "correct", "pass", "passed", "正解", "○", "正确", "对"], True)
_LABELS |= dict.fromkeys(
    ["false", "0", "0.0", "no", "n", "incorrect", "fail", "failed", "不正解", "×", "错误", "错"], False
)


def as_text(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        return replace_surrogates(value)
    return value.text if isinstance(value, VerbatimFloat) else replace_surrogates(json.dumps(value, ensure_ascii=False))


def as_stripped_text(value: object) -> str:
    return (as_text(value) or "").strip()


def as_question(value: object) -> str | None:
    """Return the question in a cell: its text, the last user message of a chat, or an object's question field."""
    if isinstance(structure := parse_structure(value), str):
        return replace_surrogates(structure) if structure.strip() else None
    match structure:
        case [*messages] if any(map(_is_from_user, messages)):
            return _extract_user_text(next(filter(_is_from_user, reversed(messages))))
        case {"contents": [*_, {"parts": _}] as messages}:
            return as_question(messages)
        case dict(fields):
            keys = [key for key in fields if get_column_role(key) is Role.QUESTION]
            if len(keys) == 1:
                return as_question(fields[keys[0]])
            if _is_from_user(fields) and fields.keys() & {"content", "parts", "data"}:
                return _extract_user_text(fields)
    return as_text(value)


def as_references(value: object) -> tuple[tuple[str, ...], str | None]:
    """Return the accepted answers in a cell, and its whole value as JSON if they came from a list or an object."""
    if isinstance(structure := parse_structure(value), str):
        return ((replace_surrogates(structure),) if structure.strip() else ()), None
    # In a cell, [1, 2] is more likely the answer than two answers.
    item_type = str if isinstance(value, str) else str | int | float
    match structure:
        case [*items] if all(isinstance(item, item_type) for item in items):
            return tuple(filter(None, map(as_text, structure))), as_text(structure)
        case dict(fields) if len(fields) == 1 and isinstance(answer := fields.get("answer"), str):
            return (replace_surrogates(answer),), as_text(structure)
    return (() if value is None else (as_text(value) or "",)), None


def as_passages(value: object, is_pipe_delimited: bool = False) -> tuple[str, ...] | None:
    if value is None:
        return None
    if isinstance(structure := parse_structure(value), list):
        parts = [_extract_text(item) for item in structure]
    else:
        parts = value.split("|") if is_pipe_delimited and isinstance(value, str) else [as_text(value) or ""]
    return tuple(replace_surrogates(part) for part in parts if part.strip())


def as_label(value: object) -> bool | None:
    return None if value is None else _LABELS.get(str(value).strip().lower())


def escape_formula(text: str) -> str:
    """Escape text for a CSV cell, so that a spreadsheet does not run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def unquote_json_string(text: str) -> str:
    """Decode a cell that holds a JSON string, as Langfuse's cells do. Return any other cell unchanged."""
    try:
        return str(DECODER.decode(text)) if text.startswith('"') else text
    except ValueError:
        return text


def encode_reference_cell(reference: object) -> object:
    """Return a reference for export, quoting text that would be read back as a list with numbers.

    Cells have no types, so in our exports [1, 2] means two references and "[1, 2]" means one.
    """
    is_ambiguous = isinstance(reference, str) and _is_list_with_numbers(reference)
    return json.dumps(reference, ensure_ascii=False) if is_ambiguous else reference


def decode_reference_cell(cell: str) -> object:
    if not _is_list_with_numbers(cell):
        return cell
    return unquote_json_string(cell) if cell.startswith('"') else parse_structure(cell)


def _is_list_with_numbers(text: str) -> bool:
    """Return whether the text, under any layers of quotes, is a list of references that includes a number."""
    while (unquoted := unquote_json_string(text)) != text:
        text = unquoted
    if not isinstance(items := parse_structure(text), list):
        return False
    has_number = any(isinstance(item, int | float) for item in items)
    return has_number and all(isinstance(item, str | int | float) for item in items)


def parse_structure(value: object) -> Any:
    """Parse a cell that holds a list or an object, in JSON or Python syntax. Return any other value unchanged."""
    if not isinstance(value, str) or (text := value.strip())[:1] not in ("[", "{"):
        return value
    structure = _parse_literal(text, value)
    may_be_deep = text.count("[") + text.count("{") > limits.MAX_JSON_DEPTH
    return value if may_be_deep and limits.is_too_deep(structure) else structure


def _parse_literal(text: str, default: str) -> Any:
    try:
        return DECODER.decode(text)
    except ValueError, RecursionError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            if _PYTHON_LIST.fullmatch(text):
                return [ast.literal_eval(item) for item in re.findall(_STRING, text, re.S)]
            if not text.startswith(("[{'", "{'")):
                return default
            literal = _NUMPY_WRAPPING.sub(r"\1", text) if "array([" in text else text
            # The JSON round trip rejects Python-only values, such as the set {1, 2}.
            return json.loads(json.dumps(ast.literal_eval(literal)))
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return default


def _is_from_user(message: object) -> bool:
    return isinstance(message, dict) and message.get("role", message.get("type")) in ("user", "human")


def _extract_user_text(message: dict[str, object]) -> str:
    """Return the text of a user's message, which Gemini keeps in `parts` and LangChain in `data`."""
    return _extract_text(next((message[key] for key in ("content", "parts", "data") if key in message), message))


def _extract_text(value: object) -> str:
    if isinstance(value, list):
        return "\n".join(map(_extract_text, value))
    if isinstance(value, dict):
        value = next((value[key] for key in ("text", "content", "page_content") if key in value), value)
    return as_text(value) or ""


def as_amount(cell: object) -> float | None:
    """Return a number of seconds or dollars, or None unless the cell holds a plain number that is not negative."""
    try:
        amount = float(as_text(cell) or "")
    except ValueError:
        return None
    return amount if 0 <= amount < math.inf else None
