from dataclasses import replace

import pytest

from evaluators import load_evaluator
from evaluators.judges.model import Example
from evaluators.string_evaluator import StringEvaluator
from tests.support.endpoint import build_verdict_json
from tests.support.messages import raises_error

REFUND = {"input": "How long does a refund take?", "reference": "5 business days"}


def load_cascade(name="qa"):
    return load_evaluator(name, judge="cascade", llm="the-model")


@pytest.mark.parametrize(
    ("answer", "passed"), [("Five business days.", True), ("10 business days.", False), ("", False)]
)
def test_a_confident_builtin_verdict_sends_no_request(endpoint, answer, passed):
    result = load_cascade().evaluate_strings(**REFUND, prediction=answer)
    assert (result.passed, result["judge"], result["unsure"], endpoint.calls) == (passed, "builtin", False, [])


@pytest.mark.parametrize(
    ("name", "question", "reference", "answer"),
    [
        ("qa", "What is her job?", "physician", "She is a doctor."),
        ("qa", "可以退货吗？", "可以", "可以。" + "收货后请保留完整包装和发票，联系客服办理。" * 60),
        ("context_qa", "Does it float?", "The hull is made of cork.", "Yes."),
    ],
    ids=["another word", "long Chinese", "nothing to look up"],
)
def test_the_model_decides_unsure_rows(endpoint, name, question, reference, answer):
    endpoint.script = lambda call: build_verdict_json("CORRECT")
    result = load_cascade(name).evaluate_strings(input=question, reference=reference, prediction=answer)
    assert (result.passed, result["judge"], result["reasoning"]) == (True, "the-model", "As scripted.")
    assert len(endpoint.calls) == 1
    assert "probability" not in result


def test_an_evaluator_without_builtin_support_uses_the_model(endpoint):
    endpoint.script = lambda call: build_verdict_json("Y")
    result = load_cascade("criteria").evaluate_strings(input="Hello?", prediction="Hello.")
    assert (result.passed, result["judge"], len(endpoint.calls)) == (True, "the-model", 1)


def test_a_question_that_a_person_corrected_goes_to_the_model(endpoint):
    endpoint.script = lambda call: build_verdict_json("CORRECT")
    example = Example(REFUND["input"], [REFUND["reference"]], "10 business days.", passes=True)
    result = StringEvaluator(replace(load_cascade().evaluator, examples=(example,))).evaluate_strings(
        **REFUND, prediction=example.answer
    )
    assert (result.passed, result["judge"]) == (True, "the-model")


def test_the_cascade_version_names_both_judges(endpoint):
    versions = [
        load_evaluator("qa", judge=judge, llm="the-model").evaluator.method.prompt_version
        for judge in ("builtin", "model")
    ]
    assert load_cascade().evaluator.method.prompt_version == "+".join(versions)


def test_the_cascade_requires_an_endpoint():
    with raises_error("load.needs_model"):
        load_evaluator("qa", judge="cascade")


def test_the_model_judge_passes_punctuation_that_is_the_reference(endpoint):
    result = load_evaluator("qa").evaluate_strings(input="What starts a comment?", reference="#", prediction="#")
    assert (result.passed, endpoint.calls) == (True, [])
