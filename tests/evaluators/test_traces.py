import json

import pytest

from evaluators.core.cases import ToolCall
from evaluators.traces.assembly import assemble_trace
from evaluators.traces.conventions import parse_span
from evaluators.traces.spans import RawSpan
from evaluators.traces.topics import group_failures
from tests.support.messages import has_message


def build_span(attributes, start=1, end=2, is_root=False, name="", **fields):
    return parse_span(RawSpan("", "", is_root, name, start, end, attributes, {}, **fields))


def build_root_span(attributes, **fields):
    return build_span(attributes, 0, 9, True, **fields)


def build_model_span(prompt, completion, start=1):
    attributes = {
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": prompt,
        "gen_ai.completion.0.content": completion,
    }
    return build_span({"llm.request.type": "chat", **attributes}, start, start + 1)


def test_the_outer_step_gives_the_question_and_the_answer():
    chain = build_root_span(
        {"input.value": '{"question": "How long?", "k": 3}', "output.value": '{"answer": "30 days."}'}
    )
    case, answer = assemble_trace(
        "t", [build_model_span("Is this safe? 30 days.", "SAFE", 5), build_model_span("Use this: …", "30 days."), chain]
    )
    assert (case.question, case.messages, answer.prediction) == ("How long?", (), "30 days.")


def test_an_inner_step_is_not_taken_for_the_whole_exchange():
    rewriting = build_span({"input.value": "long?", "output.value": "return period"}, 1, 2)
    case, answer = assemble_trace("t", [build_root_span({}), rewriting, build_model_span("How long?", "30 days.", 3)])
    assert (case.question, answer.prediction) == ("How long?", "30 days.")


def test_openllmetry_workflows_tools_and_retrievers():
    def build_entity(kind, entity_input, entity_output):
        texts = {
            "traceloop.entity.input": json.dumps(entity_input),
            "traceloop.entity.output": json.dumps(entity_output),
        }
        return {"traceloop.span.kind": kind, "traceloop.entity.name": "refund", **texts}

    properties = {"traceloop.association.properties.session_id": "s-1", "http.request.header.authorization": "x"}
    case, answer = assemble_trace(
        "t",
        [
            build_root_span(build_entity("workflow", {"args": ["Refund A18"], "kwargs": {}}, "Done.") | properties),
            build_span(build_entity("tool", {"args": [], "kwargs": {"order": "A18"}}, "ok")),
            build_span(
                build_entity("task", {}, {"documents": [{"page_content": "One."}]}), name="VectorStoreRetriever.task"
            ),
            build_span({}, 3, 4, events=[{"db.query.result.document": "Two."}]),
        ],
    )
    assert (case.question, answer.prediction, answer.retrieved) == ("Refund A18", "Done.", ("One.", "Two."))
    assert answer.tool_calls == (ToolCall("refund", {"order": "A18"}),)
    assert case.metadata == {"session_id": "s-1", "session": "s-1"}


def test_a_models_raw_response_is_never_taken_for_its_answer():
    call = {
        "openinference.span.kind": "LLM",
        "llm.input_messages.0.message.content": "Q?",
        "output.value": '{"id": "c-1", "choices": []}',
    }
    assert has_message(assemble_trace("t", [build_span(call)])[1].error, "traffic.no_answer")
    assert (
        assemble_trace("t", [build_span(call | {"llm.output_messages.0.message.role": "assistant"})])[1].prediction
        == ""
    )


@pytest.mark.parametrize("output", ["", " ", '{"answer": "", "sources": []}', '{"result": {"answer": null}}'])
@pytest.mark.parametrize("calls", [0, 1])
def test_an_empty_output_is_an_empty_answer(output, calls):
    _, answer = assemble_trace(
        "t",
        [build_root_span({"input.value": "Q?", "output.value": output}), *[build_model_span("Q?", "A draft.")] * calls],
    )
    assert (answer.prediction, answer.error) == ("", None)


def test_redacted_input_is_not_a_question():
    assert not build_root_span({"input.value": "__REDACTED__", "output.value": "__REDACTED__"}).has_question


def test_a_failed_request_has_no_answer_despite_model_output():
    _, answer = assemble_trace(
        "t", [build_root_span({"input.value": "Q?"}, error="Timed out"), build_model_span("Q?", "A draft.")]
    )
    assert (answer.prediction, answer.error) == (None, "Timed out")


@pytest.mark.parametrize(
    ("failed", "passed", "words"),
    [
        (
            [
                "How do I get a refund?",
                "Where is my refund?",
                "Refunds take how long?",
                "Is shipping free?",
                "Do you ship?",
            ],
            "How do I get my password?",
            ["refund", "shipping"],
        ),
        (
            ["返金はいつですか", "返金の方法を教えて", "返金できますか", "配送はいつですか", "配送を変更したい"],
            "営業はいつですか",
            ["返金", "配送"],
        ),
        (
            ["怎么申请退款？", "退款要多久？", "我的退款在哪里", "可以开发票吗", "发票怎么下载"],
            "怎么修改密码？",
            ["退款", "发票"],
        ),
    ],
)
def test_failures_are_grouped_by_keyword_largest_first(failed, passed, words):
    topics = group_failures(dict(enumerate([*failed, "Zebra?", *[passed] * 5])), range(6))
    assert [(topic.words[:1], topic.rows) for topic in topics] == [
        ((words[0],), [0, 1, 2]),
        ((words[1],), [3, 4]),
        ((), [5]),
    ]


def test_a_word_in_every_question_is_not_a_topic():
    questions = ["Acme refund?"] * 3 + ["Acme invoice?"] * 2 + ["Acme refund?", "Acme invoice?", "Acme hours?"] * 10
    assert [topic.words for topic in group_failures(dict(enumerate(questions)), range(5))] == [
        ("refund",),
        ("invoice",),
    ]
