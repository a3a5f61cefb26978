"""Merge new cases into a dataset, and diff two sets of cases."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

from evaluators.core.assertions import describe_phrase_lists
from evaluators.core.cases import Case, compute_digest
from evaluators.datasets.ids import compute_case_id
from evaluators.datasets.turns import renumber_turns
from evaluators.text import normalize_for_comparison

# Returns the same cases on each call, so that they need not all be in memory.
CaseLoader = Callable[[], Iterable[Case]]

MAX_EXAMPLES = 3

# The parts of a generated case's source that change while its passage does not: a position, or a download's number.
_SOURCE_POSITION = re.compile(r", (?:row|page) \d+\b| \(\d+\)(?=\.\w+(?:, |$))", re.M)


@dataclass
class CaseChanges:
    """Counts of the cases that differ, by id, with up to `MAX_EXAMPLES` of each kind."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    # The case count after the change.
    total: int = 0
    added_examples: list[Case] = field(default_factory=list)
    # Pairs of the old and the new case.
    changed_examples: list[tuple[Case, Case]] = field(default_factory=list)
    removed_examples: list[Case] = field(default_factory=list)

    @property
    def overwrites(self) -> bool:
        return bool(self.changed or self.removed)

    def __bool__(self) -> bool:
        return bool(self.added) or self.overwrites


def diff_cases(before: CaseLoader, after: CaseLoader) -> CaseChanges:
    changes = CaseChanges()
    edited: dict[str, Case] = {}
    # Hashes replace ids and contents, to save memory.
    unmatched_hashes = {hash(case.id): hash(_get_content(case)) for case in before()}
    for case in after():
        changes.total += 1
        if (old_hash := unmatched_hashes.pop(hash(case.id), None)) is None:
            changes.added += 1
            changes.added_examples += [case] if changes.added <= MAX_EXAMPLES else []
        elif old_hash != hash(_get_content(case)):
            changes.changed += 1
            edited |= {case.id: case} if changes.changed <= MAX_EXAMPLES else {}
    changes.removed = len(unmatched_hashes)
    if not changes.overwrites:
        return changes
    for case in before():
        if case.id in edited:
            changes.changed_examples.append((case, edited[case.id]))
        elif hash(case.id) in unmatched_hashes and len(changes.removed_examples) < MAX_EXAMPLES:
            changes.removed_examples.append(case)
    return changes


def merge_cases(
    existing: Iterable[Case], new: Iterable[Case], should_update: bool, removed_ids: Collection[str] = ()
) -> list[Case]:
    """Return `existing` without `removed_ids`, followed by `new`.

    A new case matches the existing one with its id, or else the only one with its question and no conflicting context.
    With `should_update`, its non-empty fields overwrite the match's.
    """
    cases = {case.id: case for case in existing if case.id not in removed_ids}
    incoming: list[Case] = []
    conversations: defaultdict[str, list[Case]] = defaultdict(list)
    for case in new:
        (conversations[case.turn.conversation] if case.turn else incoming).append(case)
    unmatched_ids = cases.keys() - {case.id for case in incoming}
    by_question: defaultdict[str, list[Case]] = defaultdict(list)
    for case in (case for case in cases.values() if case.id in unmatched_ids):
        by_question[get_question_key(case)].append(case)
    for case in incoming:
        if case.id in cases and _is_id_collision(cases[case.id], case):
            case = case._replace(id=f"{case.id}-{compute_digest(repr(_get_chat_context(case)))[:6]}")
        old_id = case.id if case.id in cases else _pop_match(by_question[get_question_key(case)], case)
        if old_id is None:
            cases[case.id] = case
        elif should_update:
            cases[old_id] = _update_case(cases[old_id], case)
    return renumber_turns(_merge_conversations(list(cases.values()), conversations, should_update))


def get_question_key(case: Case) -> str:
    return normalize_for_comparison(case.question or case.id)


def _pop_match(same_question: list[Case], new: Case) -> str | None:
    """Remove the unique match for `new` from `same_question`, and return its id."""
    matches = [old for old in same_question if not (old.context and new.context) or old.context == new.context]
    matches = [old for old in matches if _get_chat_context(old) == _get_chat_context(new)]
    matches = [old for old in matches if old.references == new.references][:1] or matches
    if len(matches) != 1:
        return None
    same_question.remove(matches[0])
    return matches[0].id


def _get_chat_context(case: Case) -> tuple[object, ...]:
    """Return the conversation and messages before the question. "Yes, please" is a distinct case in each."""
    has_user_message = any(message.role == "user" for message in case.messages)
    return case.turn and case.turn.conversation, has_user_message and case.messages


def _is_id_collision(old: Case, new: Case) -> bool:
    """Return whether two cases share an id only because one question is asked in two conversations."""
    return new.id == compute_case_id(None, new.question) and _get_chat_context(old) != _get_chat_context(new)


def _merge_conversations(cases: list[Case], new: Mapping[str, list[Case]], should_update: bool) -> list[Case]:
    """Merge each conversation's new turns into `cases`, at the position of its first turn."""
    existing_turns: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.turn and case.turn.conversation in new:
            existing_turns[case.turn.conversation].append(case)
    used_ids = {case.id for case in cases}
    turns = {name: _merge_turns(existing_turns[name], new[name], should_update, used_ids) for name in new}
    merged: list[Case] = []
    for case in cases:
        merged += turns.pop(case.turn.conversation, []) if case.turn and case.turn.conversation in new else [case]
    return [*merged, *chain.from_iterable(turns.values())]


def _merge_turns(old: list[Case], new: list[Case], should_update: bool, used_ids: set[str]) -> list[Case]:
    """Return one conversation's turns. Each added turn gets an id that is not in `used_ids`.

    If `new` is a contiguous run of `old`, it updates that run. Otherwise it replaces `old` if their first questions are
    equal, and is appended if not.
    """
    old_keys, new_keys = list(map(get_question_key, old)), list(map(get_question_key, new))
    starts = [start for start in range(len(old)) if old_keys[start : start + len(new)] == new_keys]
    is_replacement = old_keys[:1] == new_keys[:1]
    if (starts or is_replacement) and not should_update:
        return old
    if starts:
        start = starts[-1]
        return [*old[:start], *map(_update_case, old[start:], new, strict=False), *old[start + len(new) :]]
    turns, unmatched = ([], old[:]) if is_replacement else (old[:], [])
    for case in new:
        key = get_question_key(case)
        if match := next((old_case for old_case in unmatched if get_question_key(old_case) == key), None):
            unmatched.remove(match)
        while not match and case.id in used_ids:
            case = case._replace(id=f"{case.id}-{compute_digest(repr(case.turn))[:6]}")
        turns.append(_update_case(match, case) if match else case)
        used_ids.add(turns[-1].id)
    return turns


def _update_case(old: Case, new: Case) -> Case:
    reference_source = new if new.reference is not None or new.should_decline else old
    return reference_source._replace(
        id=old.id,
        question=new.question or old.question,
        context=new.context or old.context,
        metadata={**old.metadata, **new.metadata},
        messages=new.messages or old.messages,
        expected_tools=old.expected_tools if new.expected_tools is None else new.expected_tools,
        assertions=new.assertions or old.assertions,
        turn=new.turn or old.turn,
        json_columns=tuple(sorted({*new.json_columns, *(set(old.json_columns) - new.metadata.keys())})),
    )


def compute_case_digest(case: Case) -> str:
    """Return a digest that differs when the case counts as changed. These digests are stored."""
    return compute_digest(repr(_get_content(case)))


def _get_content(case: Case) -> tuple[object, ...]:
    metadata = dict(case.metadata)
    if "checksum" in metadata and "origin" in metadata:
        # Other rows shift a generated case's row number and nearest passages.
        metadata |= {"source": _SOURCE_POSITION.sub("", metadata.get("source", "")), "passages": ""}
    phrase_lists = case.assertions and describe_phrase_lists(case.assertions)
    metadata_items = tuple(sorted(metadata.items()))
    return case.fingerprint, case.reference_json, metadata_items, case.expected_tools == (), phrase_lists
