"""Relate the versions of a document: which passages a version replaces, and which of them were renamed."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from rapidfuzz import fuzz, process

from evaluators.documents.passages import Passage
from evaluators.generation.cases import get_source_file, get_source_location, group_by_file
from evaluators.text import normalize_for_comparison

# Two texts count as versions of one another from this similarity, out of 100.
MIN_SIMILARITY = 75

ROW_NUMBER = re.compile(r"(?:^|, )row \d+$")


class DocumentVersion(NamedTuple):
    """The passages that one generation read from one file. `is_single_sheet` says that other sheets were not read."""

    passages: Sequence[Passage]
    is_single_sheet: bool = False

    def covers_source(self, source: str) -> bool:
        """Return whether this version replaces the passage at `source`."""
        own_source = self.passages[0].source
        is_same_sheet = not self.is_single_sheet or _get_sheet(source) == _get_sheet(own_source)
        return get_source_file(source) == get_source_file(own_source) and is_same_sheet


def split_by_file(passages: Iterable[Passage], is_single_sheet: bool = False) -> dict[str, DocumentVersion]:
    return {name: DocumentVersion(group, is_single_sheet) for name, group in group_by_file(passages).items()}


def select_newest_passages(newest_first: Iterable[DocumentVersion]) -> list[Passage]:
    passages: list[Passage] = []
    newer: defaultdict[str, list[DocumentVersion]] = defaultdict(list)
    for version in newest_first:
        same_file = newer[get_source_file(version.passages[0].source)]
        for passage in version.passages:
            if not any(other.covers_source(passage.source) for other in same_file):
                passages.append(passage)
        same_file.append(version)
    return passages


def is_same_document(earlier: Sequence[Passage], later: Sequence[Passage]) -> bool:
    """Return whether at least half of the shorter version has a counterpart, as an unrelated faq.md does not."""
    shared_count = len(set(map(get_passage_key, earlier)) & set(map(get_passage_key, later)))
    required_count = min(len(set(map(get_passage_key, passages))) for passages in (earlier, later)) / 2
    return shared_count >= required_count or shared_count + len(match_renamed(earlier, later)) >= required_count


def get_passage_name(passage: Passage) -> str:
    """Return what identifies a passage within its file: its FAQ question, its row's name or its last heading."""
    if passage.is_row:
        return passage.question or passage.title or passage.text.partition("\n")[0]
    return passage.question or passage.title or get_source_location(passage.source).rpartition(" > ")[2]


def get_passage_key(passage: Passage) -> tuple[str, str]:
    return get_source_file(passage.source), normalize_for_comparison(get_passage_name(passage))


def match_renamed(earlier: Sequence[Passage], later: Sequence[Passage]) -> dict[str, int]:
    """Return the index in `later` of each renamed passage, by its earlier text.

    Only a name that has gone and a name that is new can match, so a removed section never gets its sibling.
    """
    earlier_keys, later_keys = list(map(get_passage_key, earlier)), list(map(get_passage_key, later))
    shared_keys = set(earlier_keys) & set(later_keys)
    # The body and the name of each added passage, by file and index.
    bodies: defaultdict[str, dict[int, str]] = defaultdict(dict)
    names: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for index, (file, name) in enumerate(later_keys):
        if (file, name) not in shared_keys:
            bodies[file][index], names[file][index] = _get_body(later[index]), name
    candidates = []
    for passage, (file, name) in zip(earlier, earlier_keys, strict=True):
        if (file, name) in shared_keys or file not in names:
            continue
        body = _get_body(passage)
        for index in {*find_similar_texts(body, bodies[file]), *find_similar_texts(name, names[file])}:
            body_score, name_score = fuzz.ratio(body, bodies[file][index]), fuzz.ratio(name, names[file][index])
            # A table's rows resemble each other, so a renamed row keeps all of its values, or most of both.
            is_another_row = passage.is_row and not passage.question and body_score < 100
            if not is_another_row or min(body_score, name_score) >= MIN_SIMILARITY:
                candidates.append((body_score + name_score, passage.text, index))
    renamed: dict[str, int] = {}
    matched_indexes: set[int] = set()
    for _, text, index in sorted(candidates, reverse=True):
        if text not in renamed and index not in matched_indexes:
            renamed[text] = index
            matched_indexes.add(index)
    return renamed


def find_counterpart(passage: Passage, others: Collection[Passage]) -> Passage | None:
    """Return another version of `passage`, which has only a text and a source, among `others`."""
    file, location = get_source_file(passage.source), get_source_location(passage.source)
    same_file = [other for other in others if get_source_file(other.source) == file]
    if ROW_NUMBER.search(location):
        candidates = [other for other in same_file if other.text.partition("\n")[0] == passage.text.partition("\n")[0]]
    else:
        candidates = [other for other in same_file if get_source_location(other.source) == location]
    return max(candidates, key=lambda other: fuzz.ratio(passage.text, other.text), default=None)


def find_similar_texts(text: str, texts: dict[int, str]) -> list[int]:
    return [index for _, _, index in process.extract(text, texts, scorer=fuzz.ratio, score_cutoff=MIN_SIMILARITY)]


def _get_body(passage: Passage) -> str:
    """Return the content without its name, and without the labels that its neighbours share."""
    if passage.is_row and (facts := passage.facts):
        return "\n".join(fact.value for fact in facts)
    return passage.answer or passage.text.partition("\n\n")[2] or passage.text


def _get_sheet(source: str) -> str:
    return ROW_NUMBER.sub("", get_source_location(source))
