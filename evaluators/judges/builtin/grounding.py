"""Look up an answer's claims in a passage, and derive a rule's verdict or the logistic model's features."""

import math
import re
from bisect import bisect_right
from collections import Counter
from functools import cached_property
from itertools import pairwise

from evaluators.judges.builtin.contrasts import find_opposite_pair
from evaluators.judges.builtin.matching import AMOUNT_QUESTION, MAX_SHORT_WORDS, classify_number, find_new_terms
from evaluators.judges.builtin.negation import has_negation, is_affirmed, is_negated
from evaluators.judges.builtin.probabilities import Features, RuleVerdict
from evaluators.judges.builtin.stance import find_stance_end, is_bare_yes_or_no, is_refusal_text, is_yes_no_question
from evaluators.judges.builtin.terms import Term, TokenizedText, count_term_words

_SENTENCE_END = re.compile(r"(?<=\w\w)[.!?]\s|[。\n]")
_FIRST_PERSON = re.compile(r"\b(?:i|my|me)\b")
_OPINION = re.compile(r"\b(?:love|like|think|favou?rite|great|good|really|very|best|sure|probably|maybe|pretty|lot)\b")


def _find_claims(question: TokenizedText, answer: TokenizedText) -> list[Term]:
    if is_refusal_text(answer):
        return []
    body_start = find_stance_end(answer)
    claims = [term for term in find_new_terms(answer, question) if term.start >= body_start]
    if claims or is_bare_yes_or_no(answer) or answer.letters == question.letters:
        return claims
    # To "Is it A or B?" and "Can I do X?", the question's own words are an answer.
    is_closed_question = is_yes_no_question(question) or re.search(r"\bor\b|还是|どちら", question.text)
    return [term for term in answer.content_terms if term.start >= body_start] if is_closed_question else []


class PassageAlignment:
    """An answer aligned with a passage.

    `claims` are the terms that the answer adds to the question. `occurrences` maps each to its passage terms.
    """

    def __init__(self, question: TokenizedText, passage: TokenizedText, answer: TokenizedText) -> None:
        self.question, self.passage, self.answer = question, passage, answer
        self.claims = _find_claims(question, answer)
        self.occurrences = {term: passage.find_occurrences(term, answer) for term in self.claims}
        self.matched = [term for term in self.claims if self.occurrences[term]]
        self.absent = [term for term in self.claims if not self.occurrences[term]]

    def apply_rules(self) -> RuleVerdict | None:
        answer, passage = self.answer, self.passage
        if is_refusal_text(answer):
            return RuleVerdict("declines", False, count_term_words(answer.terms) <= MAX_SHORT_WORDS)
        if not self.claims:
            return None
        is_short = count_term_words(self.claims) <= MAX_SHORT_WORDS
        numbers = [term for term in self.absent if term.kind == "number" and classify_number(answer, term) != "vague"]
        if numbers:
            return RuleVerdict("number_unsupported", False, is_short, {"terms": answer.quote_terms(numbers)})
        # In a long answer, a negation is significant only if the rest is copied from the passage.
        if not is_short and len(self.absent) > 2:
            return None
        if opposed := [term for term in answer.content_terms if self._has_opposite_polarity(term)]:
            return RuleVerdict("opposed", False, is_short and not self.absent, {"terms": answer.quote_terms(opposed)})
        if len(self.absent) <= 2 and (pair := find_opposite_pair(passage, answer)):
            quotes = {"terms": f"“{pair[0].spelling}”", "others": f"“{pair[1].spelling}”"}
            return RuleVerdict("context_contrast", False, False, quotes)
        return None

    @property
    def is_off_topic(self) -> bool:
        """Whether a short answer has a term that the passage's sentence on the question's subject lacks."""
        is_short = count_term_words(self.claims) <= MAX_SHORT_WORDS
        return is_short and bool(self._topic_terms) and self._has_off_topic_claim()

    def _has_off_topic_claim(self) -> bool:
        return any(map(self._topic_terms.isdisjoint, self.occurrences.values()))

    def extract_features(self) -> Features:
        answer, passage, absent = self.answer, self.passage, self.absent
        recall = len(self.matched) / len(self.claims)
        stems = {word[:5] for word in passage.words}
        near_matches = [term for term in absent if term.kind == "word" and term.key[:5] in stems]
        near_matches += [term for term in absent if term.kind != "word" and passage.get_terms_by_key(term.key)]
        unmatched_count = count_term_words(absent) - count_term_words(near_matches)
        passage_bigrams = {(left.key, right.key) for left, right in pairwise(passage.tokens)}
        bigram_hits = [(left.key, right.key) in passage_bigrams for left, right in pairwise(answer.tokens)]
        question_terms = (term for term in answer.terms if term not in self.occurrences)
        absent_question_terms = [term for term in question_terms if not passage.find_occurrences(term, answer)]
        absent_runs = "".join(" " if self.occurrences[term] else "x" for term in self.claims).split()
        longest_absent_run = max(map(len, absent_runs), default=0)
        has_cjk = answer.has_cjk
        is_long = has_cjk and count_term_words(self.claims) > MAX_SHORT_WORDS
        return {
            "constant": 1,
            "share of the claims found": recall,
            "share found in a like form": len(near_matches) / len(self.claims),
            "all found": not absent,
            "none found": not self.matched,
            "how many are found": math.log1p(min(count_term_words(self.matched), MAX_SHORT_WORDS)),
            "how many are absent": 0 if is_long else math.log1p(unmatched_count),
            "longest run of absent terms": math.log1p(longest_absent_run / 2 if has_cjk else longest_absent_run),
            "share of word pairs that the passage has": sum(bigram_hits) / len(bigram_hits) if bigram_hits else recall,
            "words of the question that the passage lacks": math.log1p(min(count_term_words(absent_question_terms), 5)),
            "a name absent": any(term.start and answer.is_name(term) for term in set(absent) - set(near_matches)),
            "speaks of itself": bool(_FIRST_PERSON.search(answer.text)) > bool(_FIRST_PERSON.search(passage.text)),
            "gives an opinion": any(word not in passage.text for word in _OPINION.findall(answer.text)),
            "asks a question": "?" in answer.text,
            "only the answer has a negation": has_negation(answer) > has_negation(passage),
            "found away from the question's subject": self._is_outside_topic(),
            "the amount asked for is found": bool(AMOUNT_QUESTION.search(self.question.text))
            and any(term.kind == "number" for term in self.matched),
            "all found in the sentence on the subject": not absent
            and len(self._sentence_ends) > 1
            and not self._has_off_topic_claim(),
            "Chinese or Japanese": has_cjk,
            "long, in Chinese or Japanese": is_long,
        }

    def _has_opposite_polarity(self, term: Term) -> bool:
        answer, passage = self.answer, self.passage
        occurrences = passage.find_occurrences(term, answer)
        if self.question.find_occurrences(term, answer):
            # A question term can occur anywhere in the passage, so only the topic sentence counts.
            if not is_yes_no_question(self.question):
                return False
            occurrences = [occurrence for occurrence in occurrences if occurrence in self._topic_terms]
        if not occurrences:
            return False
        if is_negated(answer, term):
            return all(is_affirmed(passage, occurrence) for occurrence in occurrences)
        return all(is_negated(passage, occurrence) for occurrence in occurrences) and is_affirmed(answer, term)

    @cached_property
    def _sentence_ends(self) -> list[int]:
        return [end.end() for end in _SENTENCE_END.finditer(self.passage.text)]

    def _get_sentence_index(self, term: Term) -> int:
        return bisect_right(self._sentence_ends, term.start)

    @cached_property
    def _question_term_counts(self) -> Counter[int]:
        """Count how many of the question's terms each sentence of the passage has."""
        counts: Counter[int] = Counter()
        for term in self.question.terms:
            counts.update(set(map(self._get_sentence_index, self.passage.find_occurrences(term, self.question))))
        return counts

    @cached_property
    def _topic_terms(self) -> set[Term]:
        """Return the terms of the passage's sentence that has the most terms of the question."""
        topic_indexes = [sentence for sentence, _ in self._question_term_counts.most_common(1)]
        return {term for term in self.passage.terms if self._get_sentence_index(term) in topic_indexes}

    def _is_outside_topic(self) -> bool:
        """Return whether the claims occur only in sentences with at most half the topic sentence's question terms."""
        distinct_terms, counts = {term.key: term for term in self.matched}.values(), self._question_term_counts
        indexes = {self._get_sentence_index(other) for term in distinct_terms for other in self.occurrences[term]}
        max_overlap = max((counts[index] for index in indexes), default=0)
        return bool(indexes) and 2 * max_overlap <= max(counts.values(), default=0) > max_overlap
