"""What the `local` extra adds, on seeded samples of held-out rows: python benchmarks/local_judge.py DIRECTORY"""

import random
import sys
import time
from pathlib import Path

from builtin_judge import format_rate, judge_rows
from judge_sets import LabelledRow, load_project_cases, load_public_set, read_jsonl

from evaluators import load_evaluator
from evaluators.documents.passages import Passage
from evaluators.models import local
from evaluators.models.config import LOCAL_EMBEDDING_MODEL
from evaluators.targets.docs import DEFAULT_PASSAGE_COUNT
from evaluators.targets.search import PassageIndex

SAMPLE_SIZES = {
    "evouna_nq": 400,
    "begin_context": 200,
    "jsquad_answers_ja": 300,
    "jhars_context_ja": 100,
    "cmrc_answers_zh": 300,
    "llmeval2_zh": 150,
}
CORPUS_SIZE = 200


def sample_rows(directory: Path, name: str) -> list[LabelledRow]:
    return random.Random(0).sample(load_public_set(directory, name, held_out=True), SAMPLE_SIZES[name])


def measure_entailment(name: str, rows: list[LabelledRow]) -> str:
    builtin_agreements = [
        result.leaning is row.label for result, row in zip(judge_rows(rows, "builtin"), rows, strict=True)
    ]
    started_at = time.process_time()
    results = judge_rows(rows, "local")
    model_call_count = sum(result["judge"] not in ("builtin", "local") for result in results)
    seconds = (time.process_time() - started_at) / (model_call_count or 1)
    local_agreements = [result.leaning is row.label for result, row in zip(results, rows, strict=True)]
    changes = list(zip(builtin_agreements, local_agreements, strict=True))
    return (
        f"| {name} | {len(rows)} | {model_call_count} | {sum(builtin_agreements) / len(rows):.1%} "
        f"| {format_rate(local_agreements)} | {changes.count((False, True))} | {changes.count((True, False))} "
        f"| {seconds:.1f} |"
    )


def measure_embedding_distance(name: str, rows: list[LabelledRow]) -> str:
    evaluator = load_evaluator("embedding_distance", judge="local")
    agreements = [
        evaluator.evaluate_strings(prediction=row.answer, reference=row.references).leaning is row.label for row in rows
    ]
    return f"| {name} | {len(rows)} | {format_rate(agreements)} |"


def measure_retrieval(directory: Path, name: str) -> str:
    """One question for each passage. A hit is its own passage among those that the docs target takes."""
    question_by_passage = {line["context"]: line["question"] for line in read_jsonl(directory / f"{name}.jsonl")}
    texts = random.Random(0).sample(list(question_by_passage), CORPUS_SIZE)
    index = PassageIndex([Passage(text, name) for text in texts])
    index.add_vectors(local.embed_texts(LOCAL_EMBEDDING_MODEL, texts))
    vectors = local.embed_texts(LOCAL_EMBEDDING_MODEL, [question_by_passage[text] for text in texts])

    def compute_hits(vectors: list[list[float]] | list[None]) -> list[bool]:
        rankings = (
            index.search(question_by_passage[text], DEFAULT_PASSAGE_COUNT, vector)
            for text, vector in zip(texts, vectors, strict=True)
        )
        return [text in [passage.text for passage in ranking] for text, ranking in zip(texts, rankings, strict=True)]

    keyword_rate, hybrid_rate = format_rate(compute_hits([None] * CORPUS_SIZE)), format_rate(compute_hits(vectors))
    return f"| {name} | {CORPUS_SIZE} | {keyword_rate} | {hybrid_rate} |"


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    print("| Set | Passages | BM25 | With embeddings |")
    for name in ("begin_context", "jsquad_answers_ja", "cmrc_answers_zh"):
        print(measure_retrieval(directory, name), flush=True)
    print("| Set | Rows | Agreement of embedding_distance |")
    for name in ("evouna_nq", "jsquad_answers_ja", "cmrc_answers_zh"):
        print(measure_embedding_distance(name, sample_rows(directory, name)), flush=True)
    load_evaluator("qa", judge="local").evaluator.method.load()
    print("| Set | Rows | To the model | builtin | local | Fixed | Broke | Seconds for each |")
    for name in ("paraphrases", "held_out", "held_out_contradictions"):
        print(measure_entailment(name, load_project_cases(name)), flush=True)
    for name in SAMPLE_SIZES:
        print(measure_entailment(name, sample_rows(directory, name)), flush=True)
