"""Find an FAQ's questions, each with its whole answer."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from evaluators.documents.markdown import find_code_lines, strip_inline_markup
from evaluators.documents.numbering import strip_list_number

MAX_QUESTION_LENGTH = 300

_NUMBER = r"(?: ?[\d０-９]{1,3}(?:[-.]\d{1,3})?)"


def _build_label_pattern(words: str, letter: str) -> str:
    """Return the pattern of a label such as "Question:", "Q1.", "【Q】" or "问：", with any emphasis around it."""
    label = f"(?:{words}|{letter}){_NUMBER}?"
    forms = rf"[【\[]{label}[】\]]|{label}[*_]* ?[:：]|{letter}{_NUMBER}?[.．、)](?!\d|\w\.)"
    return rf"(?:\*\*|__)?(?:{forms})(?:\*\*|__)?\s*"


_QUESTION_LABEL = re.compile(
    rf"{_build_label_pattern('(?i:question)|質問|问题|問題|[问問q]', '[QＱ]')}|[QＱ](?P<number>{_NUMBER})\s+"
)
_ANSWER_LABEL = re.compile(_build_label_pattern("(?i:answer|ans)|回答|答え|答案|解答|[答a]", "[AＡ]"))
_INLINE_ANSWER_LABEL = re.compile(rf"(?<=[?？。])[\s*]*{_ANSWER_LABEL.pattern}")
_BOLD_QUESTION = re.compile(r"(\*\*|__)(?P<question>[^*]+[?？])\1\s*(?P<answer>.*)")
_BULLET = re.compile(r"\s*(?:[-*+>] +|[•・■●◆] *)?")
_QUESTION_ENDING = re.compile(r"[?？]$|(?:[でま]す|ません|でしょう)か。?$")
_SENTENCE_ENDING = re.compile(r"[.。!！?？)）」\"”`|*]$")
_NUMBERED_ITEM = re.compile(r"(\d{1,3}(?:\.\d{1,3})*)\.(?:\s|$)")
_HORIZONTAL_RULE = re.compile(r"\s*(?:[-*_=] *){3,}")


class FaqEntry(NamedTuple):
    """A question and its answer, which span `lines[start:end]`."""

    start: int
    end: int
    question: str
    answer: str


class _Question(NamedTuple):
    start: int
    end: int
    text: str
    # The part of the answer that is on the question's line.
    answer: str = ""
    # Whether a label shows that it is an FAQ's question, and whether it is in bold.
    is_labelled: bool = False
    is_bold: bool = False
    # The number of a label with no punctuation, such as "Q4". Only then is "A4" its answer's label.
    number: str | None = None


def parse_faq_question(heading: str) -> str | None:
    """Return the question that a heading asks, without its label or number, or None if it asks none."""
    text = strip_list_number(heading)
    if label := _QUESTION_LABEL.match(text):
        # "Q1 results" is about a quarter.
        return (text[label.end() :] or None) if not label["number"] or _QUESTION_ENDING.search(text) else None
    return text if _QUESTION_ENDING.search(text) else None


def has_faq_labels(text: str) -> bool:
    return bool(_QUESTION_LABEL.search(text) and _ANSWER_LABEL.search(text))


def parse_faq_answer(lines: Sequence[str]) -> str:
    """Return the lines under a question as its answer, without the label before it or a rule after it."""
    text = "\n".join(lines).strip()
    bullet = _BULLET.match(text)
    label = _ANSWER_LABEL.match(text, bullet.end() if bullet else 0)
    # "A." followed by "B." opens a list.
    if label and not re.search(r"^\s*B[.．、)]", text, re.M):
        text = text[label.end() :]
        text = text.replace("**", "", 1) if label[0].count("**") == 1 else text
    body, _, last_line = text.rpartition("\n")
    return (body if _HORIZONTAL_RULE.fullmatch(last_line) else text).strip()


def find_faq_entries(lines: Sequence[str]) -> list[FaqEntry]:
    """Return the FAQ entries in a section's lines. An answer runs to the next question, or to the section's end.

    Prose has questions too, so one without a label counts only in bold or beside another, and not among labelled ones.
    """
    code_indexes = find_code_lines(lines)
    candidates: list[_Question] = []
    for index, line in enumerate(lines):
        is_consumed = index in code_indexes or (candidates and index < candidates[-1].end)
        if line.strip() and not is_consumed and (question := _parse_question_at(lines, index)):
            candidates.append(question)
    questions = [candidate for candidate in candidates if candidate.is_labelled]
    questions = questions or [candidate for candidate in candidates if candidate.is_bold]
    if not questions and len(questions := _filter_entry_questions(candidates, lines)) < 2:
        return []
    ends = [question.start for question in questions[1:]] + [len(lines)]
    faq_entries = []
    for question, limit in zip(questions, ends, strict=True):
        end = _find_next_item(lines, question, limit, code_indexes)
        answer = parse_faq_answer([question.answer, *lines[question.end : end]])
        answer = re.sub(rf"\A[AＡ]{re.escape(question.number)}\s+", "", answer) if question.number else answer
        # In a table of contents, a question is followed only by more questions.
        has_only_questions = all(map(_is_only_question, filter(str.strip, answer.split("\n"))))
        if answer and (not has_only_questions or _has_answer_label(lines, question.end)):
            faq_entries.append(FaqEntry(question.start, end, question.text, answer))
    return faq_entries


def _find_next_item(lines: Sequence[str], question: _Question, limit: int, code_indexes: Collection[int]) -> int:
    """Return the line index of a numbered FAQ's next item, which need not be a question, or else `limit`."""
    previous_line = lines[question.start - 1].strip() if question.start else ""
    if not (number_match := _NUMBERED_ITEM.match(lines[question.start]) or _NUMBERED_ITEM.fullmatch(previous_line)):
        return limit
    *parent, last = map(int, number_match[1].split("."))
    next_numbers = [[*parent, last + 1], *([[parent[0] + 1], [parent[0] + 1, 1]] if parent else [])]
    step_count = 0
    for index in range(question.end, limit):
        if index not in code_indexes and (item := _NUMBERED_ITEM.match(lines[index])):
            number = list(map(int, item[1].split(".")))
            # An answer's own steps count from one.
            if number == [step_count + 1]:
                step_count += 1
            elif number in next_numbers:
                return index
    return limit


def _filter_entry_questions(questions: Sequence[_Question], lines: Sequence[str]) -> list[_Question]:
    """Return the unlabelled `questions` that start an entry, excluding those inside an answer."""
    runs: list[list[_Question]] = []
    for question in questions:
        if runs and not "".join(lines[runs[-1][-1].end : question.start]).strip():
            runs[-1].append(question)
        else:
            runs.append([question])
    entry_questions: list[_Question] = []
    for run in runs:
        preceding_lines = (lines[index].rstrip() for index in reversed(range(run[0].start)))
        if entry_questions and next(filter(None, preceding_lines), "").endswith((":", "：")):
            # A colon introduces a checklist, which ends at a question without a list marker.
            run = [item for item in run[1:] if _strip_list_marker(lines[item.start]) == lines[item.start].strip()][-1:]
        # Of consecutive questions, the last starts an entry, and the one before it ends an answer.
        entry_questions += run[::-2][::-1]
    return entry_questions


def _parse_question_at(lines: Sequence[str], index: int) -> _Question | None:
    line = _strip_list_marker(lines[index])
    if label := _QUESTION_LABEL.match(line):
        question = _parse_labelled_question(lines, index, line[label.end() :])
        return question and question._replace(number=label["number"])
    if bold := _BOLD_QUESTION.fullmatch(line):
        text = _normalize_question(bold["question"])
        is_labelled = _has_answer_label(lines, index + 1)
        return _Question(index, index + 1, parse_faq_question(text) or text, bold["answer"], is_labelled, is_bold=True)
    if len(line) > MAX_QUESTION_LENGTH or _ANSWER_LABEL.match(line):
        return None
    end = index + 1
    if end < len(lines) and not _SENTENCE_ENDING.search(line) and lines[end][:1].islower():
        line, end = f"{line} {lines[end].strip()}", end + 1
    # A lower-case line continues the previous one, unless it starts with a name such as iPhone.
    if not _QUESTION_ENDING.search(line.rstrip("*_")) or re.match(r"[a-z]+\b", line):
        return None
    return _Question(index, end, _normalize_question(line), is_labelled=_has_answer_label(lines, end))


def _parse_labelled_question(lines: Sequence[str], index: int, text: str) -> _Question | None:
    """Parse the question at line `index`. `text` is that line after its label."""
    # A long question may be wrapped, in which case the answer's label shows where it ends.
    next_indexes = () if re.search("[?？]", text) else range(index + 1, min(index + 4, len(lines)))
    end = next((end for end in next_indexes if _ANSWER_LABEL.match(_strip_list_marker(lines[end]))), index + 1)
    text, *answer = _INLINE_ANSWER_LABEL.split(" ".join([text, *map(str.strip, lines[index + 1 : end])]), maxsplit=1)
    if not (answer or _QUESTION_ENDING.search(_normalize_question(text)) or _has_answer_label(lines, end)):
        # Without a question mark, "Q1: $3 million" is about a quarter.
        if not (parts := re.match(r"(.+?[?？])\**\s*(.+)", text)):
            return None
        text, answer = parts[1], [parts[2]]
    question = _normalize_question(text)
    return _Question(index, end, question, "".join(answer), is_labelled=True) if question else None


def _is_only_question(line: str) -> bool:
    return bool(_QUESTION_ENDING.search(line.strip("* "))) and not re.search(r"[^\W\d][.!] |[。！].", line)


def _has_answer_label(lines: Sequence[str], index: int) -> bool:
    """Return whether the first non-blank line from `index` on starts with an answer label."""
    next_line = next((line for line in lines[index : index + 3] if line.strip()), "")
    return bool(_ANSWER_LABEL.match(_strip_list_marker(next_line)))


def _strip_list_marker(line: str) -> str:
    return strip_list_number(_BULLET.sub("", line, count=1)).strip()


def _normalize_question(question: str) -> str:
    return strip_list_number(" ".join(strip_inline_markup(question).replace("**", "").split()))
