"""Parse the intent and row references of a thread message in English, Japanese or Chinese."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from bot.assistant.terms import extract_terms, fold_text, is_searchable
from evaluators.judges.builtin.numbers import KANJI, UNIT, normalize_number

Intent = Literal["regrade", "change", "when", "common", "happened", "which", "why"]
RowGroup = Literal["broke", "fixed", "flaky", "undecided", "ungraded", "failed", "passed"]

MAX_TERMS = 20
MAX_RANGE_LENGTH = 100
# Every thread message is parsed on the event loop, and some patterns are slow on long input.
MAX_PARSED_LENGTH = 4000

_INTENT_PATTERNS: dict[Intent, str] = {
    "regrade": r"(?<!n't )(?<!n’t )(?<!not )(?<!不要)(?<!不用)(?<!别)"
    r"(?:\bre-?grade\b|\bgrade (?=.*\bagain\b)"
    r"|(?:再採点|採点し直)(?!は?[しさ]?な[いく]|は?不要|せず)|重新(?:评分|打分|评判)|重评)",
    "change": r"^\W*(?:please |(?:can|could) you )?(?:mark|change|set|overturn|retire|delete)\b"
    r"|(?:合格|正解)にして|标记?为|改[为成]",
    "when": r"\bwhen\b|\bsince\b|how long|\bhistory\b|いつ|履歴|什么时候|何时|多久|历史",
    "common": r"\bcommon\b|\bpatterns?\b|共通点?|傾向|共同点?|规律",
    "happened": r"\bwhat(?:['’]s| is| has)? (?:happen\w*|changed|going on|up with)"
    r"|どう(?:した|しました|なっ|なり)|何が(?:あっ|あり|起|変わ)|怎么了|怎么回事|发生了?什么|什么情况",
    "which": r"\bwhich\b|\bwhat (?:rows|cases|questions|broke|failed)\b|how many|\blist\b"
    r"|どの|どれ|(?<=[たい])(?:行|もの|の)は\W*$|(?<=[格留点]の)行は\W*$|一覧|何件|哪[些几]|哪一?[行个道条]|列出|多少[行个道条]",
    "why": r"\bwhy\b|how come|\bexplain\b|\bcaus(?:e[ds]?|ing)\b|\breasons?\b|what(?:['’]s| is| went) wrong"
    r"|なぜ|何故|なんで|どうして|理由|为什么|为啥|为何|怎么会?|解释|原因",
}
_GROUP_PATTERNS: dict[RowGroup, str] = {
    "broke": r"\b(?:broken?|breaks?|breaking|regress\w*|worse|newly)\b|悪化|壊|变差|变坏|坏|退化|新增失败",
    "fixed": r"\b(?:fixed|improved?|better|recovered)\b|改善|直っ|修复|变好",
    "flaky": r"\b(?:flaky|unstable)\b|不安定|不稳定",
    "undecided": r"\b(?:undecided|unsure|uncertain)\b|(?:判定)?保留|待定|不确定",
    "ungraded": r"\b(?:ungraded|unanswered|timed? out|errored)\b|(?:not|n['’]t) graded|未採点|未评分",
    "failed": r"\b(?:fail\w*|wrong|incorrect)\b"
    r"|不合格|不正解|失敗|間違|違|誤|落ち|错误?|失败|不对|[未没不]有?通?过",
    "passed": r"\b(?:pass(?:e[ds]|ing)?|correct)\b|合格|通过|正确",
}
# A negation adjacent to "passed" or "failed" inverts the group, as in "which rows did not fail?".
_OPPOSITES: dict[RowGroup, RowGroup] = {"passed": "failed", "failed": "passed"}
_NEGATION_BEFORE = re.compile(r"(?:\bnot|n['’]t|\bnever) $|[未没]有?$")
_NEGATION_AFTER = re.compile(r"(?:し|え|っ|で|では|じゃ)?(?:てい?)?(?:な[いかく]|ません)")
_RUN_WORDS = re.compile(
    r"\b(?:scores?|(?:pass )?rate|accuracy|percentage|numbers|quality|performance|run|report|suite|overall|results)\b"
    r"|スコア|点数|(?:合格|正解|正答|通过|正确|准确)率|精度|成績|実行|レポート|スイート|全体"
    r"|分数|得分|成绩|运行|报告|套件|整体|总体"
)
# In "why did Canada fail in this run?", the run is the location, not the subject.
_IN_RUN = re.compile(
    r"\bin (?:th(?:e|is|at) )?(?:run|report|suite)\b|(?:実行|レポート|スイート)で|(?:运行|报告|套件)[中里]"
)
# These suggest the run only when nothing else in the question points to a row.
_MANY_ROWS = re.compile(
    r"\b(?:drop\w*|f[ae]ll\w*|down|dip\w*|declin\w*|worse|regress\w*|improv\w*|better|red"
    r"|these|those|they|them|rows|cases|failures|many|all|everything|things|we)\b"
    r"|\bwhat(?:['’]s| is| has)? (?:happen\w*|changed|going on|went wrong)\b(?! (?:to|with))"
    r"|下が|低下|下落|悪化|これら|全部|すべて|何が(?:あっ|あり|起|変わ)|下降|下跌|降低?|掉|变差|这些|所有|发生了?什么"
)
_ONE_ROW = re.compile(
    r"\b(?:one|row|question|answer|case|its)\b|の(?:やつ|件|行|問題|質問|回答)|[这那该]一?[道行条题]|的(?:问题|回答|答案|题)"
)
_PRONOUN = re.compile(r"\b(?:it|this|that)\b|[こそあ]れ|它|[这那]个")
_QUOTED = re.compile(r'"[^"]+"|“[^”]+”|「[^」]+」|『[^』]+』|`[^`]+`')

_DIGITS = r"(?<![\da-z_.,:/$€£¥+-])(\d{1,7})"
_NUMBER = rf"{_DIGITS}(?![\da-z_]|[.,:/-]\d)"
_TRACKER_REFERENCE = re.compile(
    r"(?:(?<![a-z])(?:pr|mr|pull request|merge request|issue|ticket|bug|build|commit|release|incident|order)s?"
    r"|プルリク(?:エスト)?|イシュー|チケット|課題|ビルド|注文|工单|议题|合并请求|拉取请求|订单)"
    r"\s*(?:no\.|number|番号|编号|[:の])?\s*#?\d+番?(?:\s*(?:,|and|or|&|、|と|和)\s*#\d+)*"
    r"|(?<![a-z])(?!rows?#)[a-z][a-z\d/._-]{0,80}#\d+"
)
_ROW_NUMBER = re.compile(
    rf"(?:(?<![a-z])rows?\s*#?|(?<![実运执銀银旅発发])行\s*#?)(\d{{1,7}})(?!\d)|{_NUMBER}\s*(?:行|番)目?"
)
# "一行" alone is "one row", so a number in kanji names a row only as an ordinal.
_KANJI_ORDINAL = re.compile(rf"(?<=第)[{KANJI}]{{1,12}}(?=[行题道条])|[{KANJI}]{{1,12}}(?=行目|番目)")
_RANGE_SEPARATOR = r"\s*(?:[-–~〜]|to|through|から|到|至)\s*"
_ROW_RANGE = re.compile(
    rf"(?<![a-z])rows?\s*#?(\d{{1,7}}){_RANGE_SEPARATOR}(?:row )?#?(\d{{1,7}})(?![\d%])"
    rf"|{_DIGITS}(?:行目?)?{_RANGE_SEPARATOR}第?(\d{{1,7}})\s*行"
)
_QUANTITY = re.compile(
    r"(?:\b(?:run|version|last|top|all|these|those|first|of|than|from(?: \d+%? to)?|by|says?|said|only"
    r"|(?:drop\w*|f[ae]ll\w*|down|up|went|rose) to|(?:score|rate|accuracy)(?: is| was)?(?: at)?)"
    rf"|実行|运行|(?:スコア|点数|率)[がは]|[降跌掉][到至了]|(?:分数|得分|率)(?:是|只有))\s*#?{_NUMBER}"
    rf"|{_NUMBER}\s*(?:(?:business |working )?(?:{UNIT})|(?:rows|runs|cases|times|points|failures|of)\b"
    r"|[件個个回次人条つ時点営])"
)


@dataclass(frozen=True)
class ParsedQuestion:
    """The result of parsing a message, independent of the run."""

    intent: Intent | None
    # The group of rows that it refers to, as in "which rows broke?".
    group: RowGroup | None
    # Numbers that are written as rows, as in "row 12" or "#12", and those that stand alone.
    rows: list[int]
    bare_numbers: list[int]
    # Numbers that may belong to the word before them, as in "iPhone 15" or "sprint #9".
    ambiguous_numbers: list[int]
    # The words that could describe a row.
    terms: list[str]
    # Whether it has a word for the run or its score, and one for a drop or several rows.
    mentions_run: bool
    suggests_run: bool
    # Whether it refers to a single row, as in "the Peru one", and whether it has "it" or "this".
    mentions_one_row: bool
    has_pronoun: bool


def parse_question(message: str) -> ParsedQuestion:
    text, quoted_matches = _extract_matches(_QUOTED, " ".join(fold_text(message).split())[:MAX_PARSED_LENGTH])
    text, tracker_matches = _extract_matches(_TRACKER_REFERENCE, text)
    text = _KANJI_ORDINAL.sub(lambda match: normalize_number(match[0]), text)
    mentions_one_row = bool(_ONE_ROW.search(text))
    text, range_matches = _extract_matches(_ROW_RANGE, text)
    text, row_matches = _extract_matches(_ROW_NUMBER, text)
    patterns = (*_INTENT_PATTERNS.values(), *_GROUP_PATTERNS.values(), _RUN_WORDS.pattern, _MANY_ROWS.pattern)
    spans = [match.span() for pattern in patterns for match in re.finditer(pattern, text)]
    parsed_indexes = {index for span in spans for index in range(*span)}
    terms = extract_terms(text, parsed_indexes)
    word_ends = {term.end for term in terms if not term.text.isdigit()}

    def is_after_term(match: re.Match[str]) -> bool:
        return len(text[: match.start()].rstrip(" #の的")) in word_ends

    number_matches = list(re.finditer(_NUMBER, _extract_matches(_QUANTITY, text)[0]))
    bare_matches = [match for match in number_matches if not is_after_term(match)]
    hash_matches = [match for match in bare_matches if text.endswith("#", 0, match.start())]
    phrases = [match[0][1:-1] for match in quoted_matches] + [match[0] for match in tracker_matches]
    phrases += [term.text for term in terms]
    range_rows = [row for match in range_matches for row in _expand_range(match)]
    return ParsedQuestion(
        intent=_find_earliest_match(_INTENT_PATTERNS, text),
        group=_find_group(text),
        rows=range_rows + [int(match[1] or match[2]) for match in (*row_matches, *hash_matches)],
        bare_numbers=[int(match[1]) for match in bare_matches],
        ambiguous_numbers=[int(match[1]) for match in number_matches if is_after_term(match)],
        terms=list(dict.fromkeys(filter(is_searchable, phrases)))[:MAX_TERMS],
        mentions_run=bool(_RUN_WORDS.search(_extract_matches(_IN_RUN, text)[0])),
        suggests_run=bool(_MANY_ROWS.search(text) or _IN_RUN.search(text)),
        # "The exchange rate" and "Peru's score" are not the run's.
        mentions_one_row=mentions_one_row or any(map(is_after_term, _RUN_WORDS.finditer(text))),
        has_pronoun=bool(_PRONOUN.search(text)),
    )


def find_referenced_rows(message: str, shown_rows: Collection[int]) -> list[int]:
    """Return the rows that `message` refers to. A bare or ambiguous number counts only if it is in `shown_rows`."""
    question = parse_question(message)
    numbers = (*question.bare_numbers, *question.ambiguous_numbers)
    return list(dict.fromkeys(question.rows + [row for row in numbers if row in shown_rows]))


def _expand_range(match: re.Match[str]) -> range:
    first, last = sorted(int(end) for end in match.groups() if end)
    return range(first, last + 1)[:MAX_RANGE_LENGTH]


def _find_group(text: str) -> RowGroup | None:
    group = _find_earliest_match(_GROUP_PATTERNS, text)
    if group not in _OPPOSITES or not (match := re.search(_GROUP_PATTERNS[group], text)):
        return group
    is_negated = _NEGATION_BEFORE.search(text, 0, match.start()) or _NEGATION_AFTER.match(text, match.end())
    return _OPPOSITES[group] if is_negated else group


def _extract_matches(pattern: re.Pattern[str], text: str) -> tuple[str, list[re.Match[str]]]:
    """Return `text` with the matches of `pattern` masked at equal length, and the matches."""
    return pattern.sub(lambda match: "|" * len(match[0]), text), list(pattern.finditer(text))


def _find_earliest_match[K](patterns: Mapping[K, str], text: str) -> K | None:
    starts = {name: match.start() for name, pattern in patterns.items() if (match := re.search(pattern, text))}
    return min(starts, key=starts.__getitem__, default=None)
