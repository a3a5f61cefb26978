"""Question and reference pairs generated from documents, stored as drafts until they are saved to a dataset."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from sqlite_utils import Database

from evaluators.catalogue import Notice
from evaluators.core.cases import Usage
from evaluators.documents.passages import Passage
from evaluators.generation.kinds import QuestionKind
from evaluators.generation.pairs import Pair, PairRejection, RejectionReason
from storage import corpora, datasets
from storage.bulk import insert_row
from storage.codec import encode_json
from storage.datasets import DatasetVersion
from storage.scope import Scope, build_visibility_condition
from storage.store import get_timestamp

type Pairs = Iterable[tuple[Pair, PairRejection | None]]

_PAIR_COLUMNS = ", ".join(Pair._fields)
_REVIEW_COLUMNS = "flaw, evidence, is_edited, reviewed_at, original_question, original_reference"
_DRAFT_COLUMNS = f"number, {_REVIEW_COLUMNS}, {_PAIR_COLUMNS}"


@dataclass(frozen=True)
class GenerationRequest:
    """`writer` is None for rule-based extraction. Stored as JSON, so a new field needs a default."""

    name: str
    count: int
    language: str | None
    writer: str | None
    notes: list[Notice] = field(default_factory=list)
    kinds: Sequence[QuestionKind] = ("direct",)
    # The one sheet that was read of each workbook, if one was chosen.
    sheet: str | None = None
    # When sections without a question are being filled, the indexes of their passages.
    only: list[int] | None = None
    # The draft count when filling began. `count` is the number of pairs requested after those.
    after: int = 0

    @property
    def max_attempts(self) -> int:
        return compute_max_attempts(self.count)


def compute_max_attempts(count: int) -> int:
    """Return the maximum number of pairs to request from a model in order to keep `count`."""
    return 3 * count + 2


@dataclass(frozen=True)
class Draft:
    number: int
    pair: Pair
    flaw: RejectionReason | None
    evidence: str = ""
    # Whether a person has changed its text.
    is_edited: bool = False
    # Whether a person has edited, dropped or kept it in this generation, as opposed to an earlier one.
    is_reviewed: bool = False
    # The text as it was generated, once that has been edited.
    original_question: str | None = None
    original_reference: str | None = None

    @property
    def original_pair(self) -> Pair:
        if self.original_question is None:
            return self.pair
        return self.pair._replace(question=self.original_question, reference=self.original_reference or "")


@dataclass(frozen=True)
class Generation:
    id: int
    corpus_id: int
    request: GenerationRequest
    is_finished: bool
    usage: Usage
    drafts: list[Draft]
    is_cancelled: bool = False
    # The server's error for each passage that it refused, by the passage's index.
    refusals: Mapping[int, str] = field(default_factory=dict)

    @property
    def recent_drafts(self) -> list[Draft]:
        """The drafts that count towards `request.count`."""
        return self.drafts[self.request.after :]

    @property
    def kept_drafts(self) -> list[Draft]:
        return [draft for draft in self.drafts if not draft.flaw]

    @property
    def passed_count(self) -> int:
        """How many of the recent drafts passed the checks, including those that a person then dropped."""
        return sum(draft.flaw in (None, "by_person") for draft in self.recent_drafts)

    @property
    def can_fill(self) -> bool:
        """Whether filling gaps could produce more pairs.

        False once a fill has produced no draft, or rule-based extraction has exhausted the direct questions.
        """
        request = self.request
        if request.only is not None and not self.recent_drafts:
            return False
        return bool(request.writer) or "direct" not in request.kinds or self.passed_count >= request.count


def begin_generation(
    db: Database, scope: Scope, request: GenerationRequest, passages: Sequence[Passage], job_id: int
) -> int:
    """Return the id of the job's generation (if `job_id` is 0, of an identical unfinished one), or create one."""
    corpus_id = corpora.save_corpus(db, passages)
    options = request.count, request.language, request.writer, sorted(request.kinds), request.only
    key = f"job {job_id}" if job_id else encode_json([scope.channel, corpus_id, *options])
    if row := db.execute("select id from generations where key = ? and (? or not finished)", [key, job_id]).fetchone():
        return int(row[0])
    record = {"key": key, "corpus_id": corpus_id, "brief": encode_json(asdict(request)), "created_at": get_timestamp()}
    return insert_row(db, "generations", record | scope.columns)


def find_generation(db: Database, scope: Scope, generation_id: int) -> Generation | None:
    query = f"select * from generations where id = :id and {build_visibility_condition('generations')}"
    if not (row := next(db.query(query, {"id": generation_id, **scope.columns}), None)):
        return None
    query = f"select {_DRAFT_COLUMNS} from drafts where generation_id = ? order by number"
    drafts = list(map(_parse_draft, db.execute(query, [generation_id])))
    fields = json.loads(row["brief"])
    request = GenerationRequest(**fields | {"notes": list(map(Notice.from_json, fields.get("notes", ())))})
    usage = Usage(row["calls"], 0, row["input_tokens"], row["output_tokens"])
    refusals = {int(index): error for index, error in json.loads(row["refusals"]).items()}
    is_finished, is_cancelled = bool(row["finished"]), bool(row["cancelled"])
    return Generation(generation_id, row["corpus_id"], request, is_finished, usage, drafts, is_cancelled, refusals)


def add_drafts(
    db: Database, generation_id: int, pairs: Pairs, usage: Iterable[Usage] = (), refusals: dict[int, str] | None = None
) -> None:
    query = f"""insert into drafts (generation_id, number, flaw, evidence, {_PAIR_COLUMNS})
        select ?1, coalesce(max(number), 0) + 1, ?, ?{", ?" * len(Pair._fields)} from drafts where generation_id = ?1"""
    db.conn.executemany(query, ((generation_id, *(rejection or (None, "")), *pair) for pair, rejection in pairs))
    if refusals is not None:
        db.execute("update generations set refusals = ? where id = ?", [json.dumps(refusals), generation_id])
    query = """update generations set calls = calls + ?, input_tokens = input_tokens + ?,
        output_tokens = output_tokens + ? where id = ?"""
    db.conn.executemany(query, ((call.calls, call.input_tokens, call.output_tokens, generation_id) for call in usage))


def finish_generation(db: Database, generation_id: int, pairs: Pairs = ()) -> None:
    add_drafts(db, generation_id, pairs)
    db.execute("update generations set finished = 1, cancelled = 0 where id = ?", [generation_id])


def cancel_generation(db: Database, generation_id: int) -> bool:
    """Request cancellation. Return False if the generation has already finished."""
    query = "update generations set cancelled = 1 where id = ? and not finished"
    return bool(db.execute(query, [generation_id]).rowcount)


def is_generation_cancelled(db: Database, generation_id: int) -> bool:
    return bool(db.execute("select 1 from generations where id = ? and cancelled", [generation_id]).fetchone())


def reopen_generation(db: Database, generation_id: int, request: GenerationRequest | None = None) -> None:
    """Resume a cancelled generation, or extend a finished one with a new `request`."""
    db.execute("update generations set cancelled = 0 where id = ?", [generation_id])
    if request:
        query = "update generations set finished = 0, brief = ? where id = ? and finished"
        db.execute(query, [encode_json(asdict(request)), generation_id])


def update_draft(db: Database, generation_id: int, draft: Draft) -> None:
    reviewed_at = get_timestamp() if draft.is_reviewed else None
    values = draft.flaw, draft.evidence, draft.is_edited, reviewed_at, draft.original_question, draft.original_reference
    query = f"""update drafts set ({_REVIEW_COLUMNS}, {_PAIR_COLUMNS}) = (?, ?, ?, ?, ?, ?{", ?" * len(draft.pair)})
        where generation_id = ? and number = ?"""
    db.execute(query, [*values, *draft.pair, generation_id, draft.number])


def list_reviewed_drafts(db: Database, scope: Scope, name: str, excluded_id: int) -> list[Draft]:
    """Return the reviewed drafts of the channel's other generations that have this name or were saved under it.

    The most recently reviewed come last.
    """
    query = f"""select {_DRAFT_COLUMNS} from drafts where reviewed_at is not null and generation_id != ?1
        and generation_id in (
            select id from generations where channel = ?2 and json_extract(brief, '$.name') = ?3
            union select generation_id from saved_pairs join datasets on datasets.id = dataset_id
            where channel = ?2 and name = ?3
        ) order by reviewed_at, generation_id"""
    return list(map(_parse_draft, db.execute(query, [excluded_id, scope.channel, name])))


def find_removed_pairs(db: Database, scope: Scope, name: str) -> set[str]:
    """Return the ids of the pairs that were saved to the dataset, and that a person has since removed from it.

    If all of them are gone, an unrelated file replaced the dataset, which says nothing about any one pair.
    """
    if not (latest := datasets.find_version_by_name(db, scope, name)):
        return set()
    query = "select case_id from saved_pairs where dataset_id = ?"
    saved_ids = {case_id for (case_id,) in db.execute(query, [latest.dataset_id])}
    current_ids = {case_id for (case_id,) in db.execute("select case_id from cases where version_id = ?", [latest.id])}
    return saved_ids - current_ids if saved_ids & current_ids else set()


def unmark_removed_pairs(db: Database, before: DatasetVersion, after: DatasetVersion) -> None:
    """Let a later generation add the pairs that `before` has and `after` lacks, since nobody rejected them."""
    query = """delete from saved_pairs where dataset_id = ? and case_id in
        (select case_id from cases where version_id = ? except select case_id from cases where version_id = ?)"""
    db.execute(query, [after.dataset_id, before.id, after.id])


def detach_dataset(db: Database, dataset_id: int) -> None:
    """Keep the generations that were saved to the dataset from being deleted with it."""
    db.execute("update generations set dataset_id = null where dataset_id = ?", [dataset_id])


def record_saved_pairs(db: Database, generation_id: int, dataset_id: int, case_ids: Iterable[str]) -> None:
    """Record a save. Drafts and their documents are deleted with the dataset that they were first saved to."""
    db.execute("update generations set dataset_id = coalesce(dataset_id, ?) where id = ?", [dataset_id, generation_id])
    db.execute("delete from saved_pairs where generation_id = ? and dataset_id = ?", [generation_id, dataset_id])
    query = "insert or ignore into saved_pairs values (?, ?, ?)"
    db.conn.executemany(query, ((generation_id, dataset_id, case_id) for case_id in case_ids))


def get_saved_case_ids(db: Database, generation_id: int, dataset_id: int) -> set[str]:
    query = "select case_id from saved_pairs where generation_id = ? and dataset_id = ?"
    return {case_id for (case_id,) in db.execute(query, [generation_id, dataset_id])}


def find_job_state(db: Database, scope: Scope, generation_id: int) -> str | None:
    """Return the stored state of the job that made the generation, if a job did."""
    query = f"""select state from generations join jobs on jobs.id = cast(substr(generations.key, 5) as integer)
        where generations.id = :id and generations.key like 'job %' and {build_visibility_condition("generations")}"""
    row = db.execute(query, {"id": generation_id, **scope.columns}).fetchone()
    return row[0] if row else None


def _parse_draft(row: Sequence[Any]) -> Draft:
    number, flaw, evidence, is_edited, reviewed_at, question, reference, *pair = row
    return Draft(number, Pair(*pair), flaw, evidence, bool(is_edited), bool(reviewed_at), question, reference)
