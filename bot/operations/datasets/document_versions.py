"""Find the stored versions of the documents that cases were generated from."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from evaluators.core.cases import Case
from evaluators.documents.passages import Passage
from evaluators.generation import versions as documents
from evaluators.generation.cases import get_case_contexts, get_case_sources, get_passage_digests, get_source_file
from storage import corpora, datasets, stale_cases
from storage.corpora import CorpusUse
from storage.scope import Scope

type _VersionsByFile = dict[str, documents.DocumentVersion]


def load_current_passages(db: Any, scope: Scope, cases: Iterable[Case]) -> list[Passage]:
    """Return the newest version of each document that `cases` come from, and the contexts that come from none."""
    cases = [case for case in cases if case.context]
    uses = corpora.find_latest_uses(db, scope, (digest for case in cases for digest in get_passage_digests(case)))
    versions = {use: _load_versions(db, use) for use in set(uses.values())}
    # A generation that has none of the contexts can still be a later version, in which they have all changed.
    later_uses = corpora.list_later_uses(db, scope, min(versions)) if versions else []
    for use in later_uses:
        if use not in versions and (later_versions := _load_later_versions(db, use, versions)):
            versions[use] = later_versions
    newest_first = (version for use in sorted(versions, reverse=True) for version in versions[use].values())
    passages = {passage.text: passage for passage in documents.select_newest_passages(newest_first)}

    stored_passages = list(passages.values())
    for case in cases:
        entries = zip_longest(get_case_contexts(case), get_passage_digests(case), get_case_sources(case))
        for context, digest, source in entries:
            if not context or digest in uses or context in passages:
                continue
            # The context's own version was never stored, or was deleted. Unless it is stale, it is the newer one.
            if source and stored_passages and stale_cases.is_marked_stale(db, case):
                continue
            if source and (counterpart := documents.find_counterpart(Passage(context, source), stored_passages)):
                passages.pop(counterpart.text, None)
            passages[context] = Passage(context, "context")
    return list(passages.values())


def load_source_passages(db: Any, scope: Scope, cases: Iterable[Case]) -> list[list[Passage]]:
    """Return each stored corpus that is the last to have a passage of `cases`, newest first."""
    uses = corpora.find_latest_uses(db, scope, (digest for case in cases for digest in get_passage_digests(case)))
    return [corpora.load_passages(db, use.corpus_id) for use in sorted(set(uses.values()), reverse=True)]


def find_dependent_datasets(db: Any, scope: Scope, passages: Sequence[Passage]) -> list[str]:
    """Return the names of the channel's datasets that have cases from a version of the documents in `passages`."""
    current_versions = documents.split_by_file(passages)
    names = []
    for name, version_id in datasets.list_generated_datasets(db, scope):
        all_cases = datasets.iter_cases(db, version_id)
        cases = [case for case in all_cases if current_versions.keys() & map(get_source_file, get_case_sources(case))]
        matches = [
            documents.is_same_document(version.passages, current_versions[file].passages)
            for corpus in load_source_passages(db, scope, cases)
            for file, version in documents.split_by_file(corpus).items()
            if file in current_versions
        ]
        # With no stored version to compare, the file's name is the only evidence.
        if cases and (any(matches) or not matches):
            names.append(name)
    return names


def _load_versions(db: Any, use: CorpusUse) -> _VersionsByFile:
    return documents.split_by_file(corpora.load_passages(db, use.corpus_id), use.is_single_sheet)


def _load_later_versions(db: Any, use: CorpusUse, known_versions: dict[CorpusUse, _VersionsByFile]) -> _VersionsByFile:
    """Return the files of `use` that are new versions of a document that its channel read earlier."""
    earlier_uses = [other_use for other_use in known_versions if other_use < use and other_use.channel == use.channel]
    earlier_versions = [entry for earlier_use in earlier_uses for entry in known_versions[earlier_use].items()]
    if not any(corpora.has_file(db, use.corpus_id, file) for file in {file for file, _ in earlier_versions}):
        return {}
    later_versions = _load_versions(db, use)
    return {
        file: later_versions[file]
        for file, version in earlier_versions
        if file in later_versions and documents.is_same_document(version.passages, later_versions[file].passages)
    }
