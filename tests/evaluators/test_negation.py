"""Negated checks and `not-` assertions, through the library and the CLI."""

from pathlib import Path

import pytest

from evaluators import evaluate, load_evaluator
from tests.support.data import write_dataset
from tests.support.endpoint import build_verdict_json
from tests.support.messages import has_message

BLANK_PREDICTIONS = ["", " \n\t", "\u3000\u200b"]


def get_outcomes(rows, checks):
    return [result.outcome for result in evaluate(rows, checks=checks).results]


@pytest.mark.parametrize("prediction", BLANK_PREDICTIONS)
@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("contains", "sorry"),
        ("starts_with", "sorry"),
        ("regex_match", "sorry"),
        ("exact_match", "sorry"),
        ("string_distance", "sorry"),
        ("json_validity", None),
        ("json_equality", "[1]"),
        ("json_schema_validation", '{"type": "array"}'),
        ("qa", "Tokyo"),
        ("context_qa", "The capital is Tokyo."),
    ],
)
def test_a_blank_answer_fails_a_negated_check(name, reference, prediction):
    evaluator = load_evaluator(name, negate=True)
    result = evaluator.evaluate_strings(prediction=prediction, reference=reference, input="Capital?")
    assert (result.passed, has_message(result["reasoning"], "negated.blank")) == (False, True)


@pytest.mark.parametrize("prediction", ["", "..."])
@pytest.mark.parametrize(
    ("name", "options"),
    [("qa", {}), ("rubric", {"value": "Apologises."}), ("criteria", {"criteria": "harmfulness"}), ("score_string", {})],
)
def test_a_blank_answer_fails_a_negated_model_judge_without_a_request(endpoint, name, options, prediction):
    evaluator = load_evaluator(name, negate=True, **options)
    result = evaluator.evaluate_strings(prediction=prediction, reference="Tokyo", input="Capital?")
    assert (result.passed, endpoint.calls) == (False, [])


@pytest.mark.parametrize(("first", "second", "passed"), [("", "Tokyo", False), ("Tokyo", "", False), ("a", "b", True)])
def test_either_blank_answer_fails_a_negated_pairwise_check(first, second, passed):
    evaluator = load_evaluator("pairwise_string_distance", negate=True)
    assert evaluator.evaluate_string_pairs(prediction=first, prediction_b=second).passed is passed


@pytest.mark.parametrize("prediction", ["[]", "{}", "#"])
def test_punctuation_is_content_for_a_rule(prediction):
    rows = [{"question": "Which?", "prediction": prediction, "must_not_contain": "sorry"}]
    assert get_outcomes(rows, ["assertions", "contains:sorry,negate=true"]) == ["passed", "passed"]


@pytest.mark.parametrize("prediction", BLANK_PREDICTIONS)
@pytest.mark.parametrize(
    "columns",
    [
        {"must_not_contain": "sorry"},
        {"assert": "not-regex:sorry"},
        {"assert": "not-is-json"},
        {"assert": [{"type": "assert-set", "threshold": 0.5, "assert": [{"type": "not-equals", "value": "a"}]}]},
    ],
)
def test_a_blank_answer_fails_a_not_assertion(columns, prediction):
    (result,) = evaluate([{"question": "Why?", "prediction": prediction, **columns}], checks=["assertions"]).results
    assert (result.outcome, result.score, has_message(result.reasoning, "negated.blank")) == ("failed", 0, True)


def test_a_blank_answer_fails_a_judged_not_assertion(endpoint):
    endpoint.script = lambda call: build_verdict_json("N")
    assertions = [{"type": "not-llm-rubric", "value": "Apologises."}]
    rows = [{"question": "Why?", "prediction": text, "assert": assertions} for text in ("", "...", "Because.")]
    assert get_outcomes(rows, ["assertions"]) == ["failed", "failed", "passed"]


def test_an_undecidable_not_assertion_stays_ungraded_on_a_blank_answer():
    assert get_outcomes([{"question": "Why?", "prediction": "", "assert": "not-regex:("}], ["assertions"]) == [
        "ungraded"
    ]


@pytest.mark.parametrize(
    "check", ["assertions", "tool_calls:forbid=refund,negate=true", "checks.py:has_no_calls,negate=true"]
)
def test_a_reply_with_only_tool_calls_is_not_blank_for_a_check_that_reads_calls(check):
    Path("checks.py").write_text("def has_no_calls(case, answer):\n    return False\n", "utf-8")
    row = {"question": "Refund?", "prediction": "", "must_not_contain": "sorry"}
    rows = [row | {"tool_calls": ["refund"]}, row | {"tool_calls": []}]
    assert get_outcomes(rows, [check]) == ["passed", "failed"]


@pytest.mark.parametrize(("pattern", "passed"), [("sorry", False), ("^sorry", True), ("refund", True)])
def test_a_negated_pattern_is_searched_for_in_the_whole_answer(pattern, passed):
    evaluator = load_evaluator("regex_match", negate=True)
    assert evaluator.evaluate_strings(prediction="We are\nsorry.", reference=pattern).passed is passed


def test_the_cli_fails_blank_answers_and_prohibited_patterns(gradebot):
    rows = [("A?", "", "sorry"), ("B?", "We are sorry.", "sorry"), ("C?", "Friday.", "sorry")]
    file_name = write_dataset(rows, ("question", "prediction", "must_not_contain"))
    summary = gradebot("evaluate", file_name, "-e", "regex_match:sorry,negate=true", "-e", "assertions", "--json")
    assert [(check["passed"], check["failed"]) for check in summary["evaluators"].values()] == [(1, 2), (1, 2)]
