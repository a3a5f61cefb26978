"""Format a question about a label and its subject, in English, Japanese or Chinese."""

import re
from collections.abc import Iterator, Sequence

from evaluators.catalogue import translate
from evaluators.datasets.totals import TOTAL_LABEL
from evaluators.documents.labels import MAX_VALUE_LENGTH, Fact
from evaluators.documents.passages import Passage
from evaluators.generation.rules import YES_OR_NO

# Labels that introduce prose, or are not a property of the subject.
_NOT_A_PROPERTY = re.compile(
    r"^(?:id|no\.?|#|index|row|[qa]|question|answer|notes?|remarks?"
    r"|comments?|description|summary|example|warning|tip|step ?\d*"
    r"|序号|番号|説明|備考|注意|描述|备注|说明|例)$"
    r"|\b(?:why|how|what|we|you|our|your)\b|为什么|我们|なぜ|^\d+$",
    re.I,
)
_NOT_A_NAME = re.compile(r"^[:<>{}=/\\]|[{};]$|::|(?: \S+){3}[.,]$|。")
_CLAUSE_MARKER = re.compile(
    r"\b(?:this|these|following|follows|below|such as|for example|for instance|see also|e\.g|i\.e)\b|^(?:see|if)\b"
    r"|以下|如下|例如|例えば|次の",
    re.I,
)
_CONTENTS_ENTRY = re.compile(r"^\d+(?:\.\d+)+\. |[?？]$")
_MAX_VALUE_WORDS = 10
_TOTAL_ROW = re.compile(f"(?:{TOTAL_LABEL})[:：]?", re.I)
_AMOUNT = re.compile(r"[约約$€£¥￥]?\s*\d")
_LABEL_PATTERNS_BY_FORM = {"price": "価格|料金|値段|[単定]価", "date": "日$|日期|日付|(?:上市|发布|成立|截止)时间"}
_ADJECTIVE = re.compile(r"(?:able|ible|ed|proof|less|ant|ive|safe|free|friendly|ic)$|^(?:in|on) ")


def index_question_facts(passages: Sequence[Passage]) -> dict[int, list[Fact]]:
    """Return the facts to ask about, by passage index. A passage with none is omitted."""
    return {index: facts for index, passage in enumerate(passages) if (facts := list(select_question_facts(passage)))}


def select_question_facts(passage: Passage) -> Iterator[Fact]:
    """Yield the passage's FAQ entry, and those of its facts that are a short property of something with a name."""
    for fact in passage.facts:
        subject, label, value, _, is_faq = fact
        if is_total_label(subject or ""):
            return
        # The question would leak a value that is part of the subject's name.
        is_in_subject = f" {' '.join(value.split())} " in f" {subject} "
        is_property = len(value) <= MAX_VALUE_LENGTH and not _NOT_A_PROPERTY.search(_split_identifier(label))
        is_named_property = is_property and is_subject_name(subject or "")
        if is_faq or (is_named_property and not is_in_subject and not _is_sentence_fragment(fact)):
            yield fact


def is_subject_name(subject: str) -> bool:
    """Return whether `subject` is a name, and not a fragment of a sentence or of code."""
    return bool(re.search(r"\w", subject)) and not _NOT_A_NAME.search(subject)


def _is_sentence_fragment(fact: Fact) -> bool:
    """Return whether the colon is in a sentence or a list of contents, and does not follow a label."""
    is_clause = _CLAUSE_MARKER.search(fact.label) or fact.label.count(")") != fact.label.count("(")
    return bool(is_clause or _CONTENTS_ENTRY.search(fact.value))


def is_total_label(subject: str) -> bool:
    return bool(_TOTAL_ROW.fullmatch(subject))


def format_question(fact: Fact, language: str) -> str:
    if fact.is_faq:
        return fact.label
    subject, label, value = fact.subject, format_label(fact.label, language), fact.value
    if YES_OR_NO.fullmatch(value):
        form = "is" if _ADJECTIVE.search(label) else "whether" if label.startswith("是否") else "has"
    elif language == "en" and len(value.split()) > _MAX_VALUE_WORDS and value.endswith((".", "!")):
        # The label of a whole sentence is a topic, and may be a verb.
        form = "topic"
    elif language == "en" and re.search(r" (?:in|of|from|with|for|by|on)$", label):
        form = "preposition"
    elif language == "en":
        form = "plural" if re.search(r"^\w+(?<![sui])s(?: |$)|(?<![sui])s$", label) and " of " not in label else "what"
    else:
        matching_forms = (form for form, pattern in _LABEL_PATTERNS_BY_FORM.items() if re.search(pattern, label))
        form = next(matching_forms, "amount" if _AMOUNT.match(value) else "what")
    return translate(f"question.{form}", language, subject=subject, label=label)


def format_label(label: str, language: str) -> str:
    """Return a label as it reads in a sentence. SKU and CPU keep their capitals."""
    label = re.sub(r"\s[-–]\s", " " if language == "en" else "", " ".join(_split_identifier(label).split()))
    return re.sub(r"\b[A-Z][a-z]+\b", lambda word: word[0].lower(), label)


def _split_identifier(label: str) -> str:
    return re.sub(r"_|(?<=[a-z])(?=[A-Z][a-z])", " ", label).strip()
