"""Generate pairs by rule from FAQs, tables and "Label: value" text. The reference is the value as written."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from evaluators.documents.labels import Fact
from evaluators.documents.passages import Passage
from evaluators.generation.kinds import EXTRACTION_SHARES, QUESTION_KINDS, QuestionKind, choose_next_kind
from evaluators.generation.pairs import Pair, PairRejection, spread_indexes
from evaluators.generation.rules import DuplicatePairIndex, validate_extracted_pair
from evaluators.generation.tables import TablePairGenerator
from evaluators.generation.templates import format_question, index_question_facts

ValidatedPair = tuple[Pair, PairRejection | None]


def extract_pairs(
    passages: Sequence[Passage],
    count: int,
    kinds: Collection[QuestionKind] = QUESTION_KINDS,
    passage_indexes: Collection[int] | None = None,
    earlier_pairs: Iterable[ValidatedPair] = (),
) -> Iterator[ValidatedPair]:
    """Yield each pair with its rejection or None, until `count` are accepted or there are no more.

    `passage_indexes` limits the passages that are used, and `earlier_pairs` are not generated again.
    """
    facts = index_question_facts(passages)
    candidates = range(len(passages)) if passage_indexes is None else passage_indexes
    tables = TablePairGenerator(passages, facts)
    shares = {kind: EXTRACTION_SHARES[kind] for kind in kinds if kind in EXTRACTION_SHARES}
    if tables.is_empty or passage_indexes is not None:
        shares = {"direct": 1} if "direct" in shares else shares

    def order_passages(kind: QuestionKind) -> list[int]:
        eligible = [index for index in candidates if (index in facts if kind == "direct" else passages[index].is_row)]
        quota = count * shares.get(kind, 0) // (sum(shares.values()) or 1)
        return [eligible[index] for index in spread_indexes(len(eligible), quota)]

    generators_by_kind: dict[QuestionKind, Iterator[ValidatedPair]] = {
        "direct": _extract_direct_pairs(passages, facts, order_passages("direct")),
        "two_passages": ((pair, None) for pair in tables.generate_comparisons(order_passages("two_passages"))),
        "unanswerable": ((pair, None) for pair in tables.generate_unanswerable(order_passages("unanswerable"))),
    }
    generators = {kind: generators_by_kind[kind] for kind in shares}
    earlier = dict(earlier_pairs)
    duplicates = DuplicatePairIndex(pair for pair, rejection in earlier.items() if not rejection)
    accepted_counts: Counter[QuestionKind] = Counter()
    while generators and accepted_counts.total() < count:
        kind = choose_next_kind(generators, accepted_counts, EXTRACTION_SHARES)
        if not (validated := next(generators[kind], None)):
            del generators[kind]
        elif (pair := validated[0]) not in earlier:
            rejection = validated[1] or (PairRejection("repeat") if pair in duplicates else None)
            yield pair, rejection
            if not rejection:
                duplicates.add(pair)
                accepted_counts[kind] += 1


def _extract_direct_pairs(
    passages: Sequence[Passage], facts: Mapping[int, list[Fact]], order: Sequence[int]
) -> Iterator[ValidatedPair]:
    """Yield a pair for each fact. Every passage gives one pair before any gives a second."""
    pairs: defaultdict[int, list[Pair]] = defaultdict(list)
    answers: defaultdict[str, set[str]] = defaultdict(set)
    for index, passage_facts in facts.items():
        for fact in passage_facts:
            question = format_question(fact, passages[index].language)
            pairs[index].append(Pair(index, question, fact.value, fact.quote))
            answers[question].add(fact.value)
    for round_index in range(max(map(len, pairs.values()), default=0)):
        for offset, index in enumerate(order):
            if round_index < len(pairs[index]):
                # The offset varies the label, which would otherwise be every row's first.
                pair = pairs[index][(round_index + offset) % len(pairs[index])]
                # If two subjects share a name, the same question has two answers.
                rejection = PairRejection("not_standalone") if len(answers[pair.question]) > 1 else None
                yield pair, rejection or validate_extracted_pair(pair, passages[index])
