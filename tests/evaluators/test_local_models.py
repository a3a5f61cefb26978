"""The `local` extra, on the real models. The first run downloads about 1 GB."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from evaluators import ModelError, load_evaluator
from evaluators.core.cases import Case
from evaluators.documents.passages import Passage
from evaluators.models import local
from evaluators.models.config import LOCAL_EMBEDDING_MODEL, ModelConfig
from evaluators.targets.docs import DocsTarget
from tests.support.messages import raises_error
from tests.support.tools import skip_or_fail

pytestmark = pytest.mark.slow

ENTAILMENT_MODEL = ModelConfig().entailment_model


@pytest.fixture
def local_extra():
    if not find_spec("sentence_transformers"):
        skip_or_fail("the tests of local models need the `local` extra")


def judge_answer(question, reference, answer, name="qa"):
    return load_evaluator(name, judge="local").evaluate_strings(input=question, reference=reference, prediction=answer)


@pytest.mark.parametrize(
    ("question", "reference", "right", "wrong"),
    [
        ("What is her job?", "Physician", "She is a medical doctor.", "She is a lawyer."),
        ("赤いランプの意味は？", "電池の残量が少ない", "バッテリーが切れそうです。", "通信中です。"),
        ("这种动物吃什么？", "Bamboo", "它吃竹子。", "它吃鱼。"),
    ],
)
def test_the_entailment_model_recognises_paraphrases(local_extra, question, reference, right, wrong):
    results = [judge_answer(question, reference, answer) for answer in (right, wrong)]
    assert [(result.leaning, result["judge"]) for result in results] == [
        (True, ENTAILMENT_MODEL),
        (False, ENTAILMENT_MODEL),
    ]
    assert results[0]["prompt_version"] == f"{load_evaluator('qa').evaluator.method.prompt_version}+{ENTAILMENT_MODEL}"


async def test_the_local_judge_finds_support_at_the_end_of_a_long_passage(local_extra):
    passage = "The valley has many old farms. " * 200 + "The agent writes its logs to the data folder."
    arguments = {
        "input": "Where are the logs?",
        "reference": passage,
        "prediction": "Logs are saved in the data folder.",
    }
    builtin_result = load_evaluator("context_qa").evaluate_strings(**arguments)
    result = await load_evaluator("context_qa", judge="local").aevaluate_strings(**arguments)
    assert (result.leaning, result["judge"]) == (True, ENTAILMENT_MODEL)
    assert result["probability"] > builtin_result["probability"]


def test_a_confident_row_loads_no_model_and_a_load_error_names_the_model(local_extra):
    Path("empty").mkdir()
    os.environ["GRADEBOT_ENTAILMENT_MODEL"] = model_directory = str(Path("empty").resolve())
    assert judge_answer("How long?", "5 days", "10 days")["judge"] == "builtin"
    with raises_error("local.cannot_load", ModelError, name=model_directory):
        judge_answer("What is her job?", "physician", "She is a doctor.")


@pytest.mark.parametrize(
    ("name", "other"), [("embedding_distance", "reference"), ("pairwise_embedding_distance", "prediction_b")]
)
def test_embeddings_compare_across_languages_without_a_key(local_extra, name, other):
    evaluator = load_evaluator(name, judge="local")
    evaluate = evaluator.evaluate_strings if other == "reference" else evaluator.evaluate_string_pairs
    answers = ("猫がソファで寝ています。", "猫在沙发上睡觉。", "Interest rates rose in May.", " ")
    results = [evaluate(prediction=answer, **{other: "The cat is sleeping on the sofa."}) for answer in answers]
    assert [result.leaning for result in results] == [True, True, False, False]


def test_a_model_is_loaded_from_the_configured_directory(local_extra):
    local.load_embedding_model(LOCAL_EMBEDDING_MODEL).save("saved", create_model_card=False)
    os.environ["GRADEBOT_LOCAL_EMBEDDING_MODEL"] = model_directory = str(Path("saved").resolve())
    evaluator = load_evaluator("embedding_distance")
    assert evaluator.evaluator.method.judge == model_directory
    assert evaluator.evaluate_strings(prediction="It is raining.", reference="雨が降っています。").passed


async def test_the_docs_target_retrieves_by_embedding_similarity(local_extra):
    texts = ["Parcels arrive within a week.", "Dogs and cats are welcome in every room.", "We accept all major cards."]
    retrieved = []
    for embedder in (None, LOCAL_EMBEDDING_MODEL):
        target = DocsTarget([Passage(text, "faq.md") for text in texts], None, embedder)
        await target.open()
        retrieved.append((await target.ask(Case("pets", "ペットと泊まれますか？"))).retrieved[:1])
    assert retrieved == [(), (texts[1],)]


@pytest.mark.parametrize("name", ["qa", "embedding_distance"])
def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with raises_error("local.not_installed"):
        load_evaluator(name, judge="local")


def test_local_models_are_opt_in():
    assert load_evaluator("qa").evaluator.method.load is None
    with raises_error("load.needs_embeddings"):
        load_evaluator("embedding_distance")


def test_the_local_judge_rejects_an_evaluator_that_needs_a_language_model(endpoint):
    with raises_error("load.not_builtin", judge="local"):
        load_evaluator("criteria", judge="local")
