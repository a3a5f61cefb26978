"""Parse the text of /grade or a mention, after `markup` has removed Slack's formatting."""

import difflib
import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import pairwise

from bot.operations.runs.single_grade import get_required_fields
from bot.slack.markup import normalise_quotes
from evaluators import InputError
from evaluators.catalogue import translate
from evaluators.core.evaluator import InputField
from evaluators.scoring.checks import NamedChecks, parse_evaluator_name
from evaluators.scoring.registry import get_public_kinds

_LABELS: dict[InputField, str] = {
    "question": "question|q|input|質問|問題|问题|提问",
    "reference": "reference|ref|expected(?: answer)?|correct answer|正解|想定回答|模範解答|标准答案|参考答案|正确答案",
    "context": "context|文脈|コンテキスト|上下文",
    "retrieved": "retrieved|検索結果|检索结果",
    "prediction_b": "answer[ _]?b|prediction[ _]?b|回答 ?b",
    "prediction": "answer(?:[ _]?a)?|a|prediction|response|回答(?: ?a)?|答え|答案|模型回答",
}
_LABEL_NAME = "|".join(f"(?P<{field}>{names})" for field, names in _LABELS.items())
_LABEL = rf"(?P<bold>\*?)(?:{_LABEL_NAME})(?:(?P=bold)[ \t]*[:：]|[:：](?P=bold))"
_LABELLED = re.compile(rf"(?:^|[|｜])[ \t　]*{_LABEL}", re.I | re.M)
_LABELLED_IN_LINE = re.compile(rf"[|｜,，、;；]?[ \t　]*(?<![A-Za-z0-9_\"']){_LABEL}", re.I)
_SPEC = r"(?:\{[^{}]*\}|\S)+"
# Autocorrect may have replaced the two hyphens with a dash.
_FLAG_NAME = r"(?:-e|(?:--|—|–)evaluator)[\s=]+"
# Quotes go around the whole spec, as in a shell, or around what follows its colon.
_QUOTED = r"""(?P<kind>\w+:)?(?:"(?P<a>[^"]+)"|“(?P<b>[^”]+)”|['‘](?P<c>.+?)['’]|「(?P<d>[^」]+)」)(?!\S)"""
_FLAG = re.compile(rf"\s*{_FLAG_NAME}(?:{_QUOTED}|(?P<bare>{_SPEC}))")
_QUOTED_FLAG = re.compile(rf"(?<!\S){_FLAG_NAME}{_QUOTED}")
_SETTING = re.compile(r'(?<![A-Za-z_:,])(suite|label|judge|repeat)=(["“][^"“”]+["”]|\S+)', re.I)
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.S)
_ANY_PIPE, _SPACED_PIPE = re.compile(r"[|｜]"), re.compile(r"(?<!\S)\|(?!\S)|｜")
_TARGET = re.compile(r"(?<![A-Za-z])target(?:\s*[=:]\s*|(?<=[-—–]target)\s+)([\w.-]*\w(?:,[\w.-]*\w)*)", re.I)
_GENERATE = re.compile(r"\b(?:generate|genqa)\b|生成して|作成|作って|生成(?!的|され|し?た)", re.I)
_PAIR_COUNT = re.compile(
    r"(?:generate|genqa)\s+(\d{1,6})\b|(\d{1,6})\s*(?:pairs|questions|qa\b|[問件個个条对道])", re.I
)
_LANGUAGES = {"en": "english|英語|英文|英语", "ja": "japanese|日本語|日语|日文", "zh": "chinese|中国語|中文"}
_FILLER_WORDS = ("run", "runs", "row", "and", "to", "with", "vs", "vs.", "against", "実行", "运行", "行")


def parse_numbers(text: str) -> list[int] | None:
    """Return the integers in `text`, or None if it has a word that is not in `_FILLER_WORDS`."""
    parts = re.split(r"[\s,、#]+|(?<=実行|运行)", unicodedata.normalize("NFKC", text).lower())
    tokens = [part for part in parts if part and part not in _FILLER_WORDS]
    return list(map(int, tokens)) if all(re.fullmatch("[0-9]{1,18}", part) for part in tokens) else None


def split_flags(text: str) -> tuple[list[str], str]:
    """Return the evaluators that leading `-e NAME` flags ask for, and the text after them."""
    specs = []
    while flag := _FLAG.match(text):
        specs.append(normalise_quotes(flag["bare"]) if flag["bare"] else _unquote_flag(flag))
        text = text[flag.end() :]
    return specs, text.strip()


def _unquote_flag(flag: re.Match[str]) -> str:
    text = next(filter(None, flag.group("a", "b", "c", "d")))
    # The literal evaluators read these quotes themselves, and keep the spaces inside them.
    if flag["kind"] in ("contains:", "starts_with:"):
        text = json.dumps(text, ensure_ascii=False)
    return (flag["kind"] or "") + normalise_quotes(text)


def strip_quoted_flags(text: str) -> str:
    """Remove flags such as -e "rubric:…", so that their values are not parsed as commands."""
    return _QUOTED_FLAG.sub(" ", text)


def parse_settings(text: str) -> dict[str, str]:
    """Return the suite, label, judge and repeat that a mention gives as `suite=NAME`."""
    return {name.lower(): value.strip('"“”') for name, value in _SETTING.findall(strip_quoted_flags(text))}


def is_grade_request(text: str) -> bool:
    return len(_ANY_PIPE.findall(text)) >= 2 or len(parse_labelled_fields(text, get_required_fields(["qa"]))) >= 2


def parse_grade_fields(text: str, specs: Sequence[str], named: NamedChecks | None = None) -> dict[InputField, str]:
    """Return the labelled fields, or else the pipe-separated parts. The last part keeps any further pipes."""
    required = get_required_fields(specs or ["qa"], named)
    fields = parse_labelled_fields(text, required)
    if len(fields) < min(2, len(required)) or "prediction" not in fields:
        fields = _split_at_pipes(text, required) or fields
    if not fields:
        usage = " | ".join(translate(f"field.{field}").lower() for field in required)
        raise InputError("error.grade_shape", shape=usage)
    return {field: _clean_field(value) for field, value in fields.items()}


def parse_labelled_fields(text: str, required: Sequence[InputField]) -> dict[InputField, str]:
    """Return the fields whose labels start lines. If a required field is missing, inline labels count too.

    They count only if `text` starts with a label and none repeats, since a label could otherwise be field content.
    """
    by_line = _split_at_labels(_LABELLED, text, required)
    fields = [_get_label_field(label) for label in _LABELLED_IN_LINE.finditer(text)]
    is_unambiguous = _LABELLED_IN_LINE.match(text.lstrip()) and len(set(fields)) == len(fields)
    if not is_unambiguous or by_line.keys() >= set(required):
        return by_line
    inline = _split_at_labels(_LABELLED_IN_LINE, text, required)
    return inline if "prediction" in inline and len(inline) > len(by_line) else by_line


def _get_label_field(label: re.Match[str]) -> InputField:
    return next(field for field in _LABELS if label[field])


def _split_at_labels(pattern: re.Pattern[str], text: str, required: Sequence[InputField]) -> dict[InputField, str]:
    """Split `text` at its labels. A label inside the answer is content, unless its field is required and missing."""
    matches = [(_get_label_field(label), label) for label in pattern.finditer(text)]
    fully_labelled = {field for field, label in matches if len(label[field]) > 1}
    labels: list[tuple[InputField, re.Match[str]]] = []
    for field, label in matches:
        seen = [earlier for earlier, _ in labels]
        # "A:" is also how a question's first choice begins.
        if len(label[field]) == 1 and field in fully_labelled:
            continue
        if seen[-1:] == ["prediction"]:
            is_substitute = field == "context" and "reference" in required and "reference" not in seen
            starts_field = field not in seen and (field in (*required, "question") or is_substitute)
        else:
            starts_field = field not in seen or field == "reference"
        labels += [(field, label)] if starts_field else []
    # A greeting may come first, but not a field without a label.
    if not labels or labels[0][1][0].startswith(("|", "｜")) or "\n" in text[: labels[0][1].start()].strip():
        return {}
    values: dict[InputField, list[str]] = {}
    for (field, label), end in zip(labels, [*(label.start() for _, label in labels[1:]), len(text)], strict=True):
        values.setdefault(field, []).append(text[label.end() : end].strip())
    alternatives = {field: json.dumps(list(map(_clean_field, texts))) for field, texts in values.items() if texts[1:]}
    return {field: alternatives.get(field, texts[0]) for field, texts in values.items()}


def parse_evaluators(text: str, checks: Collection[str] = ()) -> list[str]:
    """Return the evaluator specs and names of `checks` in `text`.

    A near match is returned too, so that it is rejected instead of ignored. A name that is an ordinary word, such as
    "fast", counts only after -e or among other names.
    """
    quoted = {f"quoted{index}": _unquote_flag(flag) for index, flag in enumerate(_QUOTED_FLAG.finditer(text))}
    placeholders = iter(quoted)
    text = _QUOTED_FLAG.sub(lambda _: f"-e {next(placeholders)}", text)
    text = _TARGET.sub(" ", re.sub(r"\S+://\S+", " ", _SETTING.sub(" ", normalise_quotes(text))))
    kinds = get_public_kinds()
    for kind in sorted(kinds, key=len, reverse=True):
        text = re.sub(rf"\b{kind.replace('_', '[ _]')}\b", kind, text, flags=re.I) if "_" in kind else text
    patterns = [rf"(?<![\w.-]){re.escape(name)}(?![\w-]|[.:]\w)" for name in sorted(checks, key=len, reverse=True)]
    patterns.append(rf"(?<=-e )(?:[\w.]+:{_SPEC}|[\w.-]*\w|[^\s,;、，。]+)")
    patterns += [f"(?i:{name}):{_SPEC}" for name, kind in kinds.items() if kind.implementation.main_option]
    patterns.append(rf"[A-Za-z]\w*(?::(?=\w+=){_SPEC})?")
    words = re.findall(rf"(?:(?<!\S)(-e)\s+)?({'|'.join(patterns)})", text, re.A)
    names = [word if word in checks else parse_evaluator_name(word) for _, word in words]
    known_names = [*kinds, *checks]
    alphabetic = [name for name in known_names if name.isalpha()]
    close_matches = {name for name in names if "_" in name and difflib.get_close_matches(name, known_names, cutoff=0.8)}
    is_near = [name not in alphabetic and (name in checks or name in close_matches) for name in names]
    other_words = {names[index] for index, (flag, _) in enumerate(words) if not (flag or is_near[index])}
    has_only_names = other_words <= {*alphabetic, "and", "with"}
    specs = []
    for index, (flag, word) in enumerate(words):
        # In "qa and exact_match", the neighbour shows that the word is meant as a name.
        neighbours = (other for other in (index - 2, index + 2) if 0 <= other < len(names) and is_near[other])
        is_listed = any("and" in names[min(index, other) : max(index, other)] for other in neighbours)
        is_name = is_near[index] or (names[index] in alphabetic and (has_only_names or is_listed))
        if flag or is_name or (":" in word and names[index] in kinds):
            specs.append(quoted.get(word) or word.rstrip(",.;!?"))
    return specs


def parse_targets(text: str) -> list[str]:
    matches = _TARGET.findall(_SETTING.sub(" ", strip_quoted_flags(text)))
    return [name for names in matches for name in names.split(",")]


def is_generate_request(text: str) -> bool:
    return bool(_GENERATE.search(strip_quoted_flags(text)))


def parse_count_and_language(text: str) -> tuple[int | None, str | None]:
    """Return the number and the language in a request such as "generate 30 pairs in Japanese"."""
    count = _PAIR_COUNT.search(text)
    language = next((code for code, names in _LANGUAGES.items() if re.search(names, text, re.I)), None)
    return int(count[1] or count[2]) if count else None, language


def _split_at_pipes(text: str, required: list[InputField]) -> dict[InputField, str]:
    if len(required) == 1:
        return {required[0]: text}
    default: list[InputField] = ["question", "reference", "prediction"]
    masked = _CODE.sub(lambda code: "x" * len(code[0]), text)
    all_pipes, spaced = ([pipe.start() for pipe in pipes.finditer(masked)] for pipes in (_ANY_PIPE, _SPACED_PIPE))
    # A regex may contain pipes, so spaced pipes are preferred, unless the first separators are all unspaced.
    first_pipes = all_pipes[: len(required) - 1]
    is_unspaced = len(first_pipes) == len(required) - 1 and set(first_pipes).isdisjoint(spaced)
    prefer_unspaced = is_unspaced and "question" in required
    for pipes in (all_pipes,) if prefer_unspaced else (spaced, all_pipes):
        # The three default fields also serve an evaluator that requires only two of them.
        for order in (default, required) if set(required) < set(default) else (required,):
            if len(offsets := pipes[: len(order) - 1]) == len(order) - 1:
                spans = zip(order, pairwise([-1, *offsets, len(text)]), strict=True)
                return {field: text[start + 1 : end] for field, (start, end) in spans}
    return {}


def _clean_field(value: str) -> str:
    """Normalise quotes, and strip the backticks that users add to suppress Slack's formatting."""
    inline = re.fullmatch(r"`([^`]+)`", value.strip())
    return normalise_quotes(inline[1] if inline else value.strip())
