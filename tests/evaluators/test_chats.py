"""Chats and tool calls, as each provider and tool writes them."""

import json

import pyarrow.parquet
import pytest

from evaluators.core.cases import Message, ToolCall, Turn
from evaluators.core.conversations import build_request_messages, number_messages_by_turn
from evaluators.datasets.reader import DatasetFile
from tests.support.data import as_csv
from tests.support.messages import has_message

ARGUMENTS = {"order": "A18"}
ARGUMENTS_JSON = json.dumps(ARGUMENTS)
HELLO, GREETING, QUESTION, RESULT, DONE = "Hello", "Hi!", "Refund A18.", "refunded", "Done."


def build_messages(*texts, role="role", text="content", names=("user", "assistant")):
    return [{role: names[index % 2], text: content} for index, content in enumerate(texts)]


def build_gemini_message(role, **part):
    return {"role": role, "parts": [part]}


CHATS_BY_FORMAT = {
    "openai chat": {
        "messages": [
            *build_messages(HELLO, GREETING, QUESTION),
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [
                    {"id": "c", "type": "function", "function": {"name": "refund", "arguments": ARGUMENTS_JSON}}
                ],
            },
            {"role": "tool", "tool_call_id": "c", "content": RESULT},
            {"role": "assistant", "content": f"<think>It worked.</think>{DONE}"},
        ]
    },
    "openai responses": {
        "input": [
            *build_messages(HELLO, GREETING, [{"type": "input_text", "text": QUESTION}]),
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "id": "item", "call_id": "c", "name": "refund", "arguments": ARGUMENTS_JSON},
            {"type": "function_call_output", "call_id": "c", "output": RESULT},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]},
        ]
    },
    "anthropic": {
        "messages": build_messages(
            HELLO,
            GREETING,
            QUESTION,
            [
                {"type": "thinking", "thinking": "…"},
                {"type": "tool_use", "id": "c", "name": "refund", "input": ARGUMENTS},
            ],
            [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": RESULT}]}],
            [{"type": "text", "text": DONE}],
        )
    },
    "sharegpt": {
        "conversations": [
            *build_messages(HELLO, GREETING, QUESTION, role="from", text="value", names=("human", "gpt")),
            {"from": "function_call", "value": json.dumps({"name": "refund", "arguments": ARGUMENTS})},
            {"from": "observation", "value": RESULT},
            {"from": "gpt", "value": DONE},
        ]
    },
    "ragas": {
        "user_input": [
            *build_messages(HELLO, GREETING, QUESTION, role="type", names=("human", "ai")),
            {"type": "ai", "content": "", "tool_calls": [{"name": "refund", "args": ARGUMENTS}]},
            {"type": "tool", "content": RESULT},
            {"type": "ai", "content": DONE, "tool_calls": None},
        ]
    },
    "gemini": {
        "input": {
            "contents": [
                build_gemini_message("user", text=HELLO),
                build_gemini_message("model", text=GREETING),
                build_gemini_message("user", text=QUESTION),
                build_gemini_message("model", functionCall={"name": "refund", "args": ARGUMENTS}),
                build_gemini_message("user", functionResponse={"name": "refund", "response": RESULT}),
                build_gemini_message("model", text=DONE),
            ]
        }
    },
}


def read_jsonl(*records, **overrides):
    return DatasetFile("rows.jsonl", "\n".join(map(json.dumps, records)).encode(), overrides)


def get_call_signatures(tool_calls):
    return [(call.name, call.arguments) for call in tool_calls]


@pytest.mark.parametrize("extension", ["jsonl", "csv"])
@pytest.mark.parametrize("shape", CHATS_BY_FORMAT)
def test_every_format_parses_to_the_same_log(shape, extension):
    record = CHATS_BY_FORMAT[shape]
    csv_data = as_csv([list(map(json.dumps, record.values()))], list(record))
    ((_, case, answer),) = (read_jsonl(record) if extension == "jsonl" else DatasetFile("rows.csv", csv_data)).rows
    assert (case.question, answer.prediction, get_call_signatures(answer.tool_calls)) == (
        QUESTION,
        DONE,
        [("refund", ARGUMENTS)],
    )
    assert [(turn, message.role, message.content) for turn, message in number_messages_by_turn(case, answer)] == [
        (1, "user", HELLO),
        (1, "assistant", GREETING),
        (2, "user", QUESTION),
        (2, "assistant", ""),
        (2, "tool", RESULT),
        (2, "assistant", DONE),
    ]


def test_deepevals_turns_and_tools():
    tools = [{"name": "refund", "input_parameters": ARGUMENTS, "output": RESULT}]
    turns = [*build_messages(QUESTION), {"role": "assistant", "content": DONE, "tools_called": tools}]
    single = {"input": QUESTION, "actual_output": DONE, "tools_called": tools}
    for record in ({"scenario": "A refund", "turns": turns}, single):
        ((_, case, answer),) = read_jsonl(record | {"expected_tools": tools}).rows
        assert (case.question, answer.prediction) == (QUESTION, DONE)
        assert (
            get_call_signatures(case.expected_tools)
            == get_call_signatures(answer.tool_calls)
            == [("refund", ARGUMENTS)]
        )


def test_mt_benchs_questions_become_turns_with_their_own_references():
    file = read_jsonl(
        {"question_id": 81, "turns": ["A?", "B?"], "reference": ["a", "b"]}, {"question_id": 82, "turns": ["A?"]}
    )
    turns = [(case.turn[:2], case.question, case.references) for _, case, _ in file.rows]
    assert turns == [(("81", 1), "A?", ("a",)), (("81", 2), "B?", ("b",)), (("82", 1), "A?", ())]
    assert len({row.case.id for row in file.rows}) == 3


def test_a_file_of_bare_lists_has_a_chat_on_each_line():
    assert [
        row.answer.prediction
        for row in read_jsonl(build_messages(HELLO, GREETING), build_messages(QUESTION, DONE)).rows
    ] == [GREETING, DONE]


def test_a_log_that_ends_with_a_user_message_adds_a_note():
    file = read_jsonl({"messages": build_messages(QUESTION, DONE, "Thanks.")})
    assert [row.answer.prediction for row in file.rows] == [DONE]
    assert any(has_message(note, "chat.unanswered", count=1) for note in file.notes)


@pytest.mark.parametrize(
    ("record", "overrides"),
    [
        ({"question": QUESTION, "history": build_messages(HELLO, GREETING)}, {}),
        ({"question": QUESTION, "messages": build_messages(HELLO, GREETING)}, {}),
        ({"question": QUESTION, "history": [[HELLO, GREETING]]}, {}),
        ({"messages": build_messages(HELLO, GREETING, QUESTION, DONE)}, {"reference": "messages[-1].content"}),
        ({"messages": build_messages(HELLO, GREETING, QUESTION, DONE)}, {"prediction": ""}),
    ],
)
def test_a_history_or_a_reference_is_never_the_prediction(record, overrides):
    ((_, case, answer),) = read_jsonl(record, **overrides).rows
    assert (case.question, [message.content for message in case.messages], answer.prediction) == (
        QUESTION,
        [HELLO, GREETING],
        None,
    )


def test_a_prediction_column_overrides_the_final_reply_with_a_note():
    file = read_jsonl({"messages": build_messages(QUESTION, DONE), "prediction": "No."})
    assert [(row.answer.prediction, row.answer.chat) for row in file.rows] == [("No.", None)]
    assert any(has_message(note, "chat.other_reply", count=1) for note in file.notes)


def test_an_answer_that_is_only_a_call_has_its_call_and_no_text():
    message = CHATS_BY_FORMAT["openai chat"]["messages"][3]
    file = read_jsonl(
        {"question": QUESTION, "prediction": message},
        {"question": HELLO, "prediction": {"choices": [{"message": message}]}},
    )
    assert [(row.answer.prediction, get_call_signatures(row.answer.tool_calls)) for row in file.rows] == [
        ("", [("refund", ARGUMENTS)])
    ] * 2


def test_a_system_column_and_an_attachment_add_notes():
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    file = read_jsonl({"system": "Be brief.", "messages": build_messages(parts)})
    ((_, case, _),) = file.rows
    assert (case.messages, case.question) == ((Message("system", "Be brief."),), "What is this?\n[attachment]")
    system_note, attachment_note = file.notes
    assert has_message(system_note, "chat.system", system="system")
    assert has_message(attachment_note, "chat.attachments", count=1)


@pytest.mark.parametrize(
    ("cells", "code", "parameters"),
    [
        ({"messages": [*build_messages(QUESTION), 7]}, "chat.in_message", {"number": 2}),
        ({"messages": [*build_messages(QUESTION), 7]}, "chat.not_a_message", {"value": 7}),
        (
            {"messages": [*build_messages(QUESTION), {"role": "robot", "content": "x"}]},
            "chat.unknown_role",
            {"role": "robot"},
        ),
        ({"messages": [*build_messages(QUESTION), {"content": "x"}]}, "chat.no_role", {}),
        (
            {"messages": [*build_messages(QUESTION), {"role": "assistant", "tool_calls": [{"id": "c"}]}]},
            "chat.not_a_call",
            {},
        ),
        ({"messages": [{"role": "assistant", "content": "x"}]}, "chat.no_question", {}),
        ({"messages": []}, "chat.no_question", {}),
        ({"messages": '[{"role": "user", "cont'}, "chat.not_a_list", {}),
    ],
)
def test_a_malformed_chat_skips_only_its_row(cells, code, parameters):
    file = read_jsonl(
        {"messages": build_messages(HELLO, GREETING)}, cells, {"messages": build_messages(QUESTION, DONE)}
    )
    assert ([row.number for row in file.rows], [row.line for row in file.skipped]) == ([1, 3], [2])
    assert has_message(file.skipped[0].cause, code, **parameters)


def test_a_spreadsheets_turns_may_be_interleaved_and_an_edit_changes_the_turns_after_it():
    def read_turns(first_question):
        rows = [
            ("a", first_question, "Yes."),
            ("b", "Boots?", "No."),
            ("a", "How much?", "$9"),
            ("b", "How much?", ""),
            ("", "Hi", ""),
        ]
        return DatasetFile("rows.csv", as_csv(rows, ("会話ID", "質問", "回答")))

    file = read_turns("Tents?")
    rows = list(file.rows)
    assert [row.case.turn and row.case.turn[:2] for row in rows] == [("a", 1), ("b", 1), ("a", 2), ("b", 2), None]
    assert (rows[0].case.turn, rows[2].answer.chat.before) == (
        Turn("a"),
        (Message("user", "Tents?"), Message("assistant", "Yes.")),
    )
    assert any(has_message(note, "chat.alone", name="会話ID") for note in file.notes)
    is_edited = [
        old.case.fingerprint != new.case.fingerprint for old, new in zip(rows, read_turns("Stoves?").rows, strict=True)
    ]
    assert is_edited == [True, False, True, False, False]


def test_each_row_of_a_cumulative_log_covers_only_its_own_turn():
    chat = [*CHATS_BY_FORMAT["openai chat"]["messages"], *build_messages("Thanks.", "Bye.")]
    file = read_jsonl(*({"conversation_id": 1, "messages": chat[:end]} for end in (2, 6, 8)))
    assert [(answer.prediction, len(answer.tool_calls)) for _, _, answer in file.rows] == [
        (GREETING, 0),
        (DONE, 1),
        ("Bye.", 0),
    ]


def test_a_second_full_log_with_the_same_id_keeps_all_its_calls():
    chat = [*CHATS_BY_FORMAT["openai chat"]["messages"], *build_messages("Thanks.", "Bye.")]
    assert [len(row.answer.tool_calls) for row in read_jsonl(*[{"conversation_id": 1, "messages": chat}] * 2).rows] == [
        1,
        1,
    ]


def test_a_turn_after_a_skipped_turn_is_skipped():
    file = read_jsonl(
        *(
            {"conversation_id": name, "messages": chat}
            for name, chat in (("a", []), ("a", build_messages("B")), ("b", build_messages("C")))
        )
    )
    assert [row.number for row in file.rows] == [3]
    assert has_message(file.skipped[1].cause, "chat.after_skipped")


def test_a_list_of_user_records_is_not_a_chat():
    people = [{"role": "admin", "name": "a"}, {"role": "user", "name": "b"}]
    assert [row.case.messages for row in read_jsonl({"question": people}, {"question": "Who?"}).rows] == [(), ()]


def test_near_duplicate_conversation_ids_add_a_note():
    file = DatasetFile("rows.csv", as_csv([("refund", "A?"), ("Refund", "B?")], ("conversation_id", "question")))
    assert has_message(file.notes[0], "chat.alike_ids", value="Refund")


def test_parquet_adds_no_argument_to_a_call(tmp_path):
    expected = [{"name": "refund", "arguments": ARGUMENTS}, {"name": "pay", "arguments": {"sum": 5}}]
    pyarrow.parquet.write_table(pyarrow.table({"question": [QUESTION], "expected_tools": [expected]}), "rows.parquet")
    ((_, case, _),) = DatasetFile("rows.parquet", (tmp_path / "rows.parquet").read_bytes()).rows
    assert get_call_signatures(case.expected_tools) == [("refund", ARGUMENTS), ("pay", {"sum": 5})]


def test_a_conversation_over_the_turn_limit_is_read_as_separate_rows():
    file = DatasetFile("rows.csv", as_csv([("x", f"Q{n}?") for n in range(201)], ("conversation_id", "question")))
    assert {row.case.turn for row in file.rows} == {None}
    assert has_message(file.notes[0], "chat.too_many_turns", limit=200)


def test_sent_messages_have_an_id_and_a_result_for_every_call():
    tool_calls = (ToolCall("look"), ToolCall("refund", ARGUMENTS, "c"))
    chat = [
        Message("assistant", "", tool_calls),
        Message("tool", "seen"),
        Message("user", "And?"),
        Message("assistant", DONE, tool_calls),
    ]
    call_message, *results, _, last = build_request_messages(chat)
    assert [call["id"] for call in call_message["tool_calls"]] == [result["tool_call_id"] for result in results]
    assert (results[0]["content"], last) == ("seen", {"role": "assistant", "content": DONE})
