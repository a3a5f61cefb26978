"""Extraction of the answer from a stored cell, and of the question from a chat."""

import json

import pytest

from evaluators import load_evaluator
from evaluators.datasets.answers import as_answer
from evaluators.datasets.reader import DatasetFile
from tests.support.data import as_csv
from tests.support.messages import has_message

MESSAGE = {"role": "assistant", "content": "Quito"}
SERIALIZED_MESSAGE = json.dumps(MESSAGE)


def read_jsonl(**record):
    return DatasetFile("a.jsonl", json.dumps({"question": "Q"} | record).encode())


def read_jsonl_and_csv(**record):
    cells = [value if isinstance(value, str) else json.dumps(value) for value in record.values()]
    return read_jsonl(**record), DatasetFile("a.csv", as_csv([["Q", *cells]], ["question", *record]))


@pytest.mark.parametrize(
    ("evaluator", "fields"),
    [
        ("json_validity", {}),
        ("json_equality", {"reference": SERIALIZED_MESSAGE}),
        ("json_equality", {"reference": MESSAGE}),
        ("json_schema_validation", {"reference": {"type": "object", "required": ["role"]}}),
    ],
)
def test_a_serialized_message_is_graded_as_json_unless_the_reference_is_plain_text(evaluator, fields):
    for file in read_jsonl_and_csv(prediction=SERIALIZED_MESSAGE, **fields):
        assert load_evaluator(evaluator).evaluator.grade(*file.rows[0][1:]).passed
        assert has_message(file.notes[-1], "file.spelled_messages", name="prediction")


def test_json_inside_a_message_is_the_answer():
    for file in read_jsonl_and_csv(reference={"n": 2}, prediction=MESSAGE | {"content": '{"n": 2}'}):
        assert load_evaluator("json_equality").evaluator.grade(*file.rows[0][1:]).passed


def test_a_targets_text_is_never_unwrapped():
    assert (as_answer(SERIALIZED_MESSAGE), as_answer(MESSAGE)) == (SERIALIZED_MESSAGE, "Quito")


@pytest.mark.parametrize(
    "answer",
    [
        {"type": "model", "content": "Quito"},
        {"response": "Quito"},
        {"choices": [{"text": "Quito", "label": "A"}]},
        "[Thinking] is a statue.",
        "The tag is `</think>`. Use it.",
        "Use <|channel|> tokens.",
    ],
)
def test_an_answer_that_only_resembles_a_message_or_thinking_is_graded_whole(answer):
    expected = answer if isinstance(answer, str) else json.dumps(answer)
    assert [file.rows[0].answer.prediction for file in read_jsonl_and_csv(reference="R", prediction=answer)] == [
        expected
    ] * 2


@pytest.mark.parametrize(
    "answer",
    [
        "Lima? </think> Quito",
        "perhaps Lima </think> Quito",
        "[THINK]Lima?[/THINK]Quito",
        "<seed:think>Lima?</seed:think>Quito",
        "◁think▷Lima?◁/think▷Quito",
        "Lima?◁/think▷Quito",
        "<|channel|>analysis<|message|>Lima?<|end|><|start|>assistant<|channel|>final<|message|>Quito<|return|>",
        {"model": "m", "response": "Quito", "done": True},
        {"type": "ai", "data": {"content": "Quito"}},
        {"lc": 1, "type": "constructor", "id": ["langchain", "AIMessage"], "kwargs": {"content": "Quito"}},
        {"output": {"message": {"role": "assistant", "content": [{"reasoningContent": {}}, {"text": "Quito"}]}}},
        {"object": "text_completion", "choices": [{"text": "Quito"}]},
        {"choices": [{"text": "Quito", "finish_reason": "stop"}]},
        MESSAGE | {"content": [{"type": "text", "text": "Qui"}, {"type": "text", "text": "to", "citations": []}]},
    ],
)
def test_provider_wrappers_and_thinking_are_stripped(answer):
    for file in read_jsonl_and_csv(reference="R", output=answer):
        assert file.rows[0].answer.prediction == "Quito"


@pytest.mark.parametrize(
    "answer",
    [
        MESSAGE | {"content": [{"type": "thinking", "thinking": "Quito"}]},
        MESSAGE | {"content": None, "reasoning_content": "Quito"},
        {"role": "model", "parts": [{"text": "Quito", "thought": True}]},
        {"object": "response", "output": [{"type": "reasoning", "summary": [{"text": "Quito"}]}]},
        "<|channel|>analysis<|message|>Quito",
        "[THINK]Quito",
    ],
)
def test_thinking_alone_is_a_blank_answer(answer):
    assert [file.rows[0].answer.prediction for file in read_jsonl_and_csv(reference="R", prediction=answer)] == ["", ""]


@pytest.mark.parametrize(
    "chat",
    [
        [{"role": "user", "parts": [{"text": "Where?"}]}],
        {"role": "user", "parts": ["Where?"]},
        {"contents": [{"role": "user", "parts": [{"text": "Where?"}]}]},
        [{"type": "human", "data": {"content": "Where?"}}],
    ],
)
def test_the_question_is_extracted_from_each_providers_user_message(chat):
    assert read_jsonl(question=chat, reference="R").rows[0].case.question == "Where?"
