"""Parse a verdict from a model's reply.

A substring search would read "not correct" as CORRECT, so a verdict counts only in a JSON object, alone on a line,
after a label, or in double brackets. The last statement decides; if it is not one of the choices ("Grade: partly
correct"), there is no verdict.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from evaluators.text import replace_surrogates

Choice = str | int


class Verdict(NamedTuple):
    value: Choice
    reasoning: str
    # The turn of a conversation that the judge named.
    turn: int | None = None


_THINK_TAG = r"(?:think|thinking|thought|reasoning)"
_UNPAIRED_THINK_TAG = re.compile(rf"\A.*</{_THINK_TAG}>|<{_THINK_TAG}>.*\Z", re.I | re.S)
_THINK_BLOCK = re.compile(rf"<({_THINK_TAG})>.*?</\1>", re.I | re.S)
_LEADING_MARKUP = r"""[ \t*_`#"'「【\[(-]{0,12}"""
_TRAILING_MARKUP = r"""[ \t*_`"'」】\])]{0,12}"""
# After a strong label, an invalid verdict cancels an earlier one. A weak label may just begin prose.
_STRONG_LABELS = "verdict|grade|rating|score|判定|評点|评分|得分|打分"
_WEAK_LABELS = (
    "final answer|result|judge?ment|decision|conclusion|evaluation|評価|結果|結論|採点|评价|结果|结论|判断|评级"
)
_LABEL = re.compile(
    rf"(?:^|(?<=[.!?。{{])|(?<=,)(?=\s*\")){_LEADING_MARKUP}"
    rf"(?:(?:my|the|final|overall|revised|corrected|updated|new|actually,?|wait,?|so) |最終|最终){{0,3}}"
    rf"(?:(?P<strong>{_STRONG_LABELS})|{_WEAK_LABELS}){_TRAILING_MARKUP}(?:[:=]|(?(strong) (?:is|should be)\b:?|(?!)))",
    re.I | re.M,
)
_STATEMENT = re.compile(
    rf"{_LEADING_MARKUP}(?P<word>[a-z]+|\d+(?:\.\d+)?)(?: ?/ ?10| out of 10|[点分])?{_TRAILING_MARKUP}(?P<rest>.*)",
    re.I,
)
_STATEMENT_END = re.compile(r"(?:です)?[\s.。!}*_`]*")
_REASON_FOLLOWS = re.compile(r"(?:です)?(?:[。!;:(—–]|[.,-](?!\w)(?!\s*\d+\b(?! \w))|because\b|since\b)", re.I)
_HEDGE = re.compile(
    r"\W*(?:but|though|although|except|apart|only|unless"
    r"|or|if|partly|partially|mostly|in part|not really|maybe|(?-i:B))\b",
    re.I,
)
_BRACKETS = re.compile(r"\[\[([^\[\]\n]{1,20})\]\]")
_DECODER = json.JSONDecoder(strict=False)


def parse_verdict(reply: str, choices: tuple[Choice, ...], is_truncated: bool = False) -> Verdict | None:
    # A reply that is one object is read first, since its reasoning may quote a think tag from the answer.
    decoded = _decode_object(reply, len(reply) - len(reply.lstrip()))
    if decoded and not reply[decoded[1] :].strip():
        return _parse_verdict_object(decoded[0], choices)
    if is_truncated:
        return None
    text = strip_think_tags(reply)
    # Block quotes repeat the answer, so they are not the judge's verdict.
    unquoted_text = re.sub(r"(?m)^[ \t]*>.*$", "", text)
    verdict, is_labelled = None, False
    for segment in _split_reply(unquoted_text, "verdict"):
        if isinstance(segment, dict):
            verdict, is_labelled = _parse_verdict_object(segment, choices), True
            continue
        for value, has_label in _iter_statements(unicodedata.normalize("NFKC", segment), choices):
            # After a labelled verdict, a lone "Correct" or "1." may be a heading, so a conflict is ambiguous.
            is_ambiguous = is_labelled and not has_label and not (verdict and verdict.value == value)
            verdict = None if value is None or is_ambiguous else Verdict(value, text)
            is_labelled |= has_label
    return verdict


def strip_think_tags(reply: str) -> str:
    return _UNPAIRED_THINK_TAG.sub("", _THINK_BLOCK.sub("\n", reply)).strip()


def find_last_object(reply: str, key: str) -> dict[str, object] | None:
    segments = reversed(list(_split_reply(strip_think_tags(reply), key)))
    return next((segment for segment in segments if isinstance(segment, dict)), None)


def _decode_object(text: str, start: int) -> tuple[dict[str, object], int] | None:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except ValueError, RecursionError:
        return None
    return ({key.lower(): member for key, member in value.items()}, end) if isinstance(value, dict) else None


def _split_reply(text: str, key: str) -> Iterator[str | dict[str, object]]:
    """Yield in order the prose segments of `text` and its JSON objects that contain `key`."""
    offset = 0
    for brace in re.finditer(r"\{", text):
        if brace.start() >= offset and (decoded := _decode_object(text, brace.start())) and key in decoded[0]:
            before, after = text[: brace.start()].rpartition("\n")[2], text[decoded[1] :].partition("\n")[0]
            # An object in the middle of a sentence is a quotation.
            is_quotation = re.search(r"\w\W*$", before) and re.search(r"\w", after) and brace.start() > offset
            yield text[offset : brace.start()]
            if not is_quotation:
                yield decoded[0]
            offset = decoded[1]
    yield text[offset:]


def _parse_verdict_object(reply: dict[str, object], choices: tuple[Choice, ...]) -> Verdict | None:
    raw_verdict = next((reply[key] for key in ("verdict", "grade", "rating", "score") if key in reply), "")
    value = _match_choice(str(raw_verdict), choices)
    turn = int(raw_turn) if re.fullmatch("[0-9]{1,6}", raw_turn := str(reply.get("turn"))) else None
    reasoning = replace_surrogates(str(reply.get("reasoning") or "")).strip()
    return None if value is None else Verdict(value, reasoning, turn)


def _match_choice(word: str, choices: tuple[Choice, ...]) -> Choice | None:
    normalized = word.strip().upper().removesuffix(".0")
    return next((choice for choice in choices if str(choice) == normalized), None)


def _iter_statements(prose: str, choices: tuple[Choice, ...]) -> Iterator[tuple[Choice | None, bool]]:
    """Yield each verdict in `prose` (None if invalid) and whether it has a label."""
    # A label may be on the line above its verdict.
    for line in re.sub(rf"(?i)((?:{_STRONG_LABELS})[*_]*:[*_]*)[ \t]*\n\s*", r"\1 ", prose).splitlines():
        statements = [(match.start(), _match_choice(match[1], choices)) for match in _BRACKETS.finditer(line)]
        if (standalone := _STATEMENT.match(line)) and _STATEMENT_END.fullmatch(standalone["rest"]):
            value = _match_choice(standalone["word"], choices)
            if value is not None and not statements:
                yield value, False
        for label in _LABEL.finditer(line):
            value = _parse_labelled_choice(line[label.end() :], choices)
            if value is not None or (label["strong"] and label[0].endswith((":", "="))):
                statements.append((label.start(), value))
        yield from ((value, True) for _, value in sorted(statements, key=lambda statement: statement[0]))


def _parse_labelled_choice(text: str, choices: tuple[Choice, ...]) -> Choice | None:
    statement = _STATEMENT.match(text)
    if not statement or _HEDGE.match(rest := statement["rest"]):
        return None
    is_complete = _STATEMENT_END.fullmatch(rest) or _REASON_FOLLOWS.match(rest)
    return _match_choice(statement["word"], choices) if is_complete else None
