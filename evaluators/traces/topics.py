"""Group failed questions by the words that they share, in English, Japanese or Chinese. It needs no model."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from icu4py.breakers import WordBreaker

MAX_TOPIC_COUNT = 8
MAX_TOPIC_WORDS = 3
# A word joins a topic's name if this share of the topic's questions have it.
MIN_WORD_SHARE = 0.7
# A word has to be in this many questions before it can be too common to make a topic.
MIN_COMMON_WORD_COUNT = 20
MAX_QUESTION_LENGTH = 500

_FUNCTION_WORDS = frozenset(Path(__file__).with_name("function_words.txt").read_text("utf-8").split())
# Neither a placeholder nor an e-mail address, which is a substitute, says what a question is about.
_PLACEHOLDER = re.compile(r"\[(?:email|phone|card|masked|attachment)\]|[\w.+-]{1,64}@[\w.-]+", re.A)
# Japanese writes its grammar in hiragana, and a word's inflection too.
_GRAMMAR = re.compile(r"[ぁ-ゖー]+|[a-z]")
_HAN_PAIR = re.compile("(?=([一-鿿]{2}))")
_INFLECTION = re.compile(r"(?<=[a-z]{3})(?:(?<=([a-z]))\1?(?:ing|ed)|es|(?<!s)s|e)$|[ぁ-ゖ]+$")


@dataclass(frozen=True)
class FailureTopic:
    """Failed rows that share keywords. The topic without `words` has the ungrouped rows."""

    words: tuple[str, ...]
    rows: list[int]
    # Includes the questions that did not fail.
    question_count: int


def group_failures(questions: Mapping[int, str], failed: Collection[int]) -> list[FailureTopic]:
    """Return the topics of the `failed` rows, largest first, and then the ungrouped rows.

    Greedy: the word that best separates the failures from the other questions defines a topic of the failures that
    contain it, and that repeats on the remainder.
    """
    words = {row: _extract_keywords(question) for row, question in questions.items()}
    all_stems = {stem for stems in words.values() for stem in stems}
    rows_by_stem = defaultdict(set)
    for row, stems in words.items():
        # Without spaces, the tokenizer can find a word in one question and miss it in another.
        bigrams = _HAN_PAIR.findall(questions[row][:MAX_QUESTION_LENGTH])
        new_stems = [bigram for bigram in bigrams if bigram in all_stems and not any(bigram in stem for stem in stems)]
        stems |= {stem: stem for stem in new_stems}
        for stem in stems:
            rows_by_stem[stem].add(row)
    ungrouped = set(failed)
    common_stems = {stem for stem, rows in rows_by_stem.items() if _is_common_word(rows, ungrouped, len(questions))}
    topics: list[FailureTopic] = []
    while len(topics) < MAX_TOPIC_COUNT:
        counts = Counter(stem for row in sorted(ungrouped) for stem in words[row] if stem not in common_stems)
        scores = {stem: count**1.5 / len(rows_by_stem[stem]) ** 0.5 for stem, count in counts.items() if count > 1}
        if not scores:
            break
        best_stem = max(scores, key=scores.__getitem__)
        rows = sorted(ungrouped & rows_by_stem[best_stem])
        shared = Counter(stem for row in rows for stem in words[row] if stem != best_stem and stem not in common_stems)
        min_count = MIN_WORD_SHARE * len(rows)
        others = [stem for stem, count in shared.most_common(MAX_TOPIC_WORDS - 1) if count >= min_count]
        keywords = tuple(next(words[row][stem] for row in rows if stem in words[row]) for stem in (best_stem, *others))
        question_count = len(rows_by_stem[best_stem].difference(*(topic.rows for topic in topics)))
        topics.append(FailureTopic(keywords, rows, question_count))
        ungrouped -= set(rows)
    topics.sort(key=lambda topic: -len(topic.rows))
    return topics + ([FailureTopic((), sorted(ungrouped), len(ungrouped))] if ungrouped else [])


def _is_common_word(rows: set[int], failed: set[int], question_count: int) -> bool:
    """Return whether a word, such as the product's name, is in most questions and does not predict failure."""
    if len(rows) < MIN_COMMON_WORD_COUNT or 2 * len(rows) <= question_count:
        return False
    return len(rows & failed) * (question_count - len(rows)) <= 2 * len(failed - rows) * len(rows)


def _extract_keywords(question: str) -> dict[str, str]:
    """Return the content words of `question`, by stem."""
    text = unicodedata.normalize("NFKC", _PLACEHOLDER.sub(" ", question[:MAX_QUESTION_LENGTH])).casefold()
    words_by_stem = {}
    for word in WordBreaker(text.replace("’", "'"), "en"):
        word = word.removesuffix("'s")
        stem = _INFLECTION.sub("", word)
        if word.replace("'", "").isalpha() and not _GRAMMAR.fullmatch(word) and not {word, stem} & _FUNCTION_WORDS:
            words_by_stem[stem] = word
    return words_by_stem
