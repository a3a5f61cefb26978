"""Generate comparisons and unanswerable questions from a table's rows, without a model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import chain, islice

from evaluators.catalogue import translate
from evaluators.documents.labels import Fact
from evaluators.documents.passages import Passage
from evaluators.generation.pairs import Pair
from evaluators.generation.templates import format_label, format_question, is_subject_name, is_total_label
from evaluators.targets.search import tokenize_for_search
from evaluators.text import normalize_for_comparison

# A longer value is a description, which no customer would ask for by its label.
MAX_VALUE_LENGTH = 60
# How many of the following rows are searched for one to compare with.
NEIGHBOUR_COUNT = 20
# A blank cell counts as missing if at least this share of the table's rows have that column.
MIN_COLUMN_FILL_RATE = 0.6

_LAST_NUMBER = re.compile(r"\d{1,6}(?=\D*$)")
# In some countries "1.250" is over a thousand, so it is not compared.
_AMOUNT = re.compile(
    r"(?P<before>[约約]?[$€£¥￥]? ?)"
    r"(?P<number>-?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.(?!\d{3}\b)\d+)?)(?P<after>\D{0,15})",
    re.A,
)
_IDENTIFIER = re.compile(r"\b(?:sku|id|code|zip|phone|isbn|year|date)\b|number$|番号|コード|编号|电话|電話|年份", re.I)
_EDITIONS = ("Pro", "Plus", "Max", "Mini")


def build_comparison_pair(first: tuple[int, Fact], second: tuple[int, Fact], language: str) -> Pair | None:
    """Return a pair that asks which fact is higher, or None unless they are different amounts in one unit.

    `first` and `second` are (passage index, fact). The reference has one amount, since a judge may pass half of two.
    """
    (first_index, first_fact), (second_index, second_fact) = first, second
    first_match, second_match = (_AMOUNT.fullmatch(fact.value.rstrip(".。")) for fact in (first_fact, second_fact))
    if not (first_match and second_match) or _IDENTIFIER.search(format_label(first_fact.label, language)):
        return None
    amounts = [Decimal(match["number"].replace(",", "")) for match in (first_match, second_match)]
    if first_match.group("before", "after") != second_match.group("before", "after") or amounts[0] == amounts[1]:
        return None
    label, higher = format_label(first_fact.label, language), first_fact if amounts[0] > amounts[1] else second_fact
    subjects = {"first": first_fact.subject, "second": second_fact.subject}
    question = translate("comparison.question", language, label=label, **subjects)
    reference = translate("comparison.reference", language, subject=higher.subject, value=higher.value)
    return Pair(first_index, question, reference, first_fact.quote, "two_passages", second_index, second_fact.quote)


class TablePairGenerator:
    """Generates pairs from the rows that have a unique name."""

    def __init__(self, passages: Sequence[Passage], facts: Mapping[int, Sequence[Fact]]) -> None:
        self._passages = passages
        sources: defaultdict[str | None, set[str]] = defaultdict(set)
        for passage in passages:
            sources[passage.title].add(passage.source)
        self._facts_by_row: dict[int, dict[str, Fact]] = {}
        self._label_counts: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        self._row_counts: Counter[str | None] = Counter()
        self._example_facts: dict[str, Fact] = {}
        for index, passage in enumerate(passages):
            name = passage.title or ""
            if passage.is_row and is_subject_name(name) and len(sources[name]) == 1 and not is_total_label(name):
                row_facts = facts.get(index, ())
                label_counts = Counter(fact.label for fact in row_facts)
                self._facts_by_row[index] = {fact.label: fact for fact in row_facts if label_counts[fact.label] == 1}
                self._label_counts[passage.table].update(label_counts.keys())
                self._row_counts[passage.table] += 1
                self._example_facts |= self._facts_by_row[index]
        self.is_empty = not self._facts_by_row

    def generate_comparisons(self, order: Sequence[int]) -> Iterator[Pair]:
        """Yield for each row a comparison with a later row of its table, on an amount in which they differ."""
        for offset, index in enumerate(order):
            facts = list(self._facts_by_row.get(index, {}).values())
            candidates = (
                build_comparison_pair((index, fact), (other_index, other_fact), self._passages[index].language)
                for fact in _rotate_items(facts, offset)
                for other_index in self._find_following_rows(index)
                if (other_fact := self._facts_by_row[other_index].get(fact.label))
            )
            if pair := next(filter(None, candidates), None):
                yield pair

    def generate_unanswerable(self, order: Sequence[int]) -> Iterator[Pair]:
        """Yield for each row a question about a cell that it leaves blank, or about a name like its own."""
        for offset, index in enumerate(order):
            yield from islice(self._generate_row_unanswerable(index, offset), 1)

    def find_unanswerable(self, question: str, rows: Sequence[int]) -> Pair | None:
        """Return the unanswerable pair with `question` that one of `rows` generates, or None."""
        pairs = (pair for index in rows for pair in self._generate_row_unanswerable(index, 0))
        return next((pair for pair in pairs if pair.question == question), None)

    @cached_property
    def _texts(self) -> list[str]:
        return [normalize_for_comparison(passage.text) for passage in self._passages]

    @cached_property
    def _corpus_text(self) -> str:
        return "\n".join(self._texts)

    def _find_following_rows(self, index: int) -> Iterator[int]:
        later = (other for other in range(index + 1, index + 1 + NEIGHBOUR_COUNT) if other in self._facts_by_row)
        return (other for other in later if self._passages[other].table == self._passages[index].table)

    def _generate_row_unanswerable(self, index: int, offset: int) -> Iterator[Pair]:
        if index not in self._facts_by_row:
            return
        for fact in chain(self._find_missing_facts(index), self._generate_fictitious_facts(index, offset)):
            yield Pair(index, format_question(fact, self._passages[index].language), "", "", "unanswerable")

    def _find_missing_facts(self, index: int) -> Iterator[Fact]:
        """Yield the facts that most rows have, and that no passage naming this row mentions."""
        row = self._passages[index]
        min_count = MIN_COLUMN_FILL_RATE * self._row_counts[row.table]
        common_labels = [label for label, count in self._label_counts[row.table].items() if count >= min_count]
        missing_labels = (label for label in common_labels if label not in self._facts_by_row[index])
        if not (examples := [self._example_facts[label] for label in missing_labels if label in self._example_facts]):
            return
        name = normalize_for_comparison(row.title or "")
        mentions = (passage for passage, text in zip(self._passages, self._texts, strict=True) if name in text)
        tokens = {token for passage in mentions for token in tokenize_for_search(re.sub(r"\d", " ", passage.text))}
        for example in examples:
            # A description may give the weight without that word, but hardly without its unit.
            if tokens.isdisjoint(tokenize_for_search(f"{format_label(example.label, row.language)} {example.value}")):
                yield example._replace(subject=row.title)

    def _generate_fictitious_facts(self, index: int, offset: int) -> Iterator[Fact]:
        """Yield the row's facts under similar names that the documents never use."""
        facts = list(filter(_is_short, self._facts_by_row[index].values()))
        other_names = (self._passages[other].title or "" for other in self._find_following_rows(index))
        for name in _generate_similar_names(self._passages[index].title or "", other_names, offset):
            if normalize_for_comparison(name) not in self._corpus_text:
                yield from (fact._replace(subject=name) for fact in _rotate_items(facts, offset))


def _generate_similar_names(name: str, other_names: Iterator[str], offset: int) -> Iterator[str]:
    """Yield names that could be in the same table: with another number, another row's last word, or an edition."""
    if number := _LAST_NUMBER.search(name):
        for step in (1, 2, 3):
            yield f"{name[: number.start()]}{int(number[0]) + step:0{len(number[0])}}{name[number.end() :]}"
    first, *rest = name.split()
    if len(rest) == 1:
        for other in map(str.split, other_names):
            if len(other) == 2 and other[1].isalpha():
                yield f"{first} {other[1]}"
    yield from (f"{name} {edition}" for edition in _rotate_items(_EDITIONS, offset))


def _is_short(fact: Fact) -> bool:
    return len(fact.value) <= MAX_VALUE_LENGTH and "\n" not in fact.value


def _rotate_items[T](items: Sequence[T], offset: int) -> list[T]:
    start = offset % (len(items) or 1)
    return [*items[start:], *items[:start]]
