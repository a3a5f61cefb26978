"""HTTP targets: request templates and streamed responses."""

import asyncio
import json
from pathlib import Path
from urllib.parse import unquote

import pytest
from aiohttp import web

from tests.support.data import read_jsonl
from tests.support.endpoint import ScriptedEndpoint
from tests.support.messages import get_text, has_message

OPENAI_PATHS = 'prediction = "choices[0].delta.content"\ntool_calls = "choices[0].delta.tool_calls"'
REFUND = [{"name": "refund", "arguments": {"order": "A18"}}]
SPECIAL_CHARACTERS = "a/b?c=d&e#f 返金 100%\r\nX-Evil: {id} ${HOME}"


@pytest.fixture
def app():
    server = ScriptedEndpoint()
    server.script = lambda call: web.json_response({"answer": "ok"})
    yield server
    server.close()


def evaluate_target(gradebot, app, settings, *rows, path="/chat", status=0):
    Path("gradebot.toml").write_text(f'[targets.app]\nkind = "http"\nurl = "{app.url}{path}"\n{settings}')
    records = ({"question": f"Q{index}", "reference": "ok"} | row for index, row in enumerate(rows or [{}]))
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    output = gradebot(
        "evaluate", "rows.jsonl", "--target", "app", "-e", "exact_match", "-o", "out.jsonl", status=status
    )
    return read_jsonl(Path("out.jsonl")), output


def format_events(*values):
    return "".join(
        f"data: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}\n\n" for value in values
    )


def make_delta(finish_reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


def make_tool_call_delta(index, **function):
    return make_delta(tool_calls=[{"index": index, "function": function}])


def make_stream_script(text, is_dropped=False, size=7):
    """Return a script that streams `text` in chunks of `size` bytes, which split lines and UTF-8 sequences."""

    async def generate_chunks():
        for offset in range(0, len(data := text.encode()), size):
            yield data[offset : offset + size]
            await asyncio.sleep(0)
        if is_dropped:
            raise ConnectionResetError

    return lambda call: web.Response(body=generate_chunks(), content_type="text/event-stream")


def test_any_column_is_sent_as_text_and_a_lone_placeholder_keeps_its_type(app, gradebot):
    settings = """headers = { X-Tier = "{tier}" }
        [targets.app.body]
        tier = "{tier}"
        n = "{seats}"
        zip = "{zip}"
        tags = "{タグ}"
        note = "{seats} seats"
        chat = [{ role = "system" }, "{messages}"]"""
    evaluate_target(
        gradebot,
        app,
        settings,
        {"tier": SPECIAL_CHARACTERS, "seats": 2, "zip": "10001", "タグ": [True]},
        path="/{tier}?q={tier}",
    )
    (call,) = app.calls
    chat = [{"role": "system"}, {"role": "user", "content": "Q0"}]
    assert call.body == {
        "tier": SPECIAL_CHARACTERS,
        "n": 2,
        "zip": "10001",
        "tags": [True],
        "note": "2 seats",
        "chat": chat,
    }
    path, query = call.path.removeprefix("/v1/").split("?q=")
    assert ("/" in path, "&" in query, "X-Evil" in call.headers) == (False, False, False)
    assert unquote(path) == unquote(query) == unquote(call.headers["X-Tier"]) == SPECIAL_CHARACTERS


def test_a_value_cannot_lead_to_another_path_or_host(app, gradebot):
    lines, _ = evaluate_target(gradebot, app, "", {"user": ".."}, {"user": "ann"}, path="/users/{user}/chat")
    assert ([call.path for call in app.calls], has_message(lines[0]["target_error"], "target.dots_in_path")) == (
        ["/v1/users/ann/chat"],
        True,
    )
    Path("gradebot.toml").write_text('[targets.app]\nkind = "http"\nurl = "http://127.0.0.1:{user}/"')
    assert has_message(gradebot("evaluate", "rows.jsonl", "--target", "app", status=2), "target.placeholder_in_host")


@pytest.mark.parametrize(
    ("settings", "rows", "warning"),
    [
        (
            'body = { tier = "{teir}" }',
            [{"tier": "gold"}],
            get_text(
                "run.unknown_placeholders",
                name="app",
                names="{teir}",
                known="“id”, “question”, “session”, “messages”, “context”, “conversation_id”, “tier”",
            ),
        ),
        ("", [{"history": [{"role": "user", "content": "Hi"}]}], get_text("run.messages_not_sent", name="app")),
        ("", [{"conversation_id": 1}] * 2, get_text("run.turns_not_linked", name="app")),
    ],
)
def test_data_that_the_request_omits_gives_a_warning_first(app, gradebot, settings, rows, warning):
    assert warning in evaluate_target(gradebot, app, settings, *rows)[1].splitlines()[0]


STREAMS = {
    "openai": (
        OPENAI_PATHS,
        format_events(
            make_delta(role="assistant"),
            make_delta(content="返金 "),
            make_delta(content="done"),
            make_tool_call_delta(0, name="refund", arguments='{"or'),
            make_tool_call_delta(0, arguments='der": "A18"}'),
            make_delta("tool_calls"),
            {"choices": []},
            "[DONE]",
        ),
    ),
    "anthropic": (
        'prediction = "delta.text"\ntool_calls = "content_block || delta"',
        ": ping\r\n\r\nevent: message_start\r\n"
        + format_events(
            {"type": "message_start"},
            {"content_block": {"type": "text", "text": ""}},
            {"delta": {"text": "返金 done"}},
            {"content_block": {"type": "tool_use", "id": "c", "name": "refund", "input": {}}},
            {"delta": {"partial_json": '{"order": '}},
            {"delta": {"partial_json": '"A18"}'}},
            {"delta": {"stop_reason": "tool_use"}},
            {"type": "message_stop"},
        ).replace("\n", "\r\n"),
    ),
    "responses": (
        """prediction = "type == 'response.output_text.delta' && delta"
        tool_calls = "type == 'response.output_item.done' && item" """,
        format_events(
            {"type": "response.created"},
            {"type": "response.output_text.delta", "delta": "返金 done"},
            {"type": "response.output_item.done", "item": {"type": "message", "id": "m"}},
            {"type": "response.function_call_arguments.delta", "delta": "{"},
            {
                "type": "response.output_item.done",
                "item": {"call_id": "c", "name": "refund", "arguments": '{"order": "A18"}'},
            },
            {"type": "response.completed"},
        ),
    ),
}


@pytest.mark.parametrize("provider", STREAMS)
def test_a_providers_stream_is_joined_and_one_that_ends_early_is_an_error(app, gradebot, provider):
    paths, text = STREAMS[provider]
    app.script = make_stream_script(text)
    (line,), output = evaluate_target(gradebot, app, f'stream = "sse"\n{paths}')
    assert (line["prediction"], line["tool_calls"], has_message(output, "summary.first_token")) == (
        "返金 done",
        REFUND,
        True,
    )
    assert 0 < line["first_token_seconds"] <= line["answer_seconds"]
    app.script = make_stream_script("data:".join(text.split("data:")[:4]))
    (line,), _ = evaluate_target(gradebot, app, f'stream = "sse"\n{paths}', status=3)
    assert has_message(line["target_error"], "target.stream_broke")


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ('stream = "jsonl"', '{"answer": "o"}\n\n{"answer": "k"}', "ok"),
        (
            'stream = "sse"\nprediction = "@"',
            'data: It is\n\ndata:  42\n\ndata: "a"\n\ndata: b\ndata: c\n\n',
            'It is 42"a"b\nc',
        ),
        ('stream = "sse"\ndone = "last"', format_events({"answer": "<think>Hm</think>ok"}, {"last": True}), "ok"),
    ],
)
def test_an_applications_own_stream_is_joined(app, gradebot, settings, text, expected):
    app.script = make_stream_script(text)
    assert evaluate_target(gradebot, app, settings)[0][0]["prediction"] == expected


def test_interleaved_tool_call_deltas_are_joined_by_index(app, gradebot):
    deltas = (
        make_tool_call_delta(0, name="a", arguments='{"x":'),
        make_tool_call_delta(1, name="b", arguments="{}"),
        make_tool_call_delta(0, arguments="1}"),
    )
    app.script = make_stream_script(format_events(*deltas, "[DONE]"))
    (line,), _ = evaluate_target(gradebot, app, f'stream = "sse"\n{OPENAI_PATHS}')
    assert line["tool_calls"] == [{"name": "a", "arguments": {"x": 1}}, {"name": "b", "arguments": {}}]


@pytest.mark.parametrize(
    ("settings", "script", "cause"),
    [
        (
            'stream = "sse"',
            make_stream_script(format_events({"answer": "o"}), is_dropped=True),
            get_text("target.stream_broke"),
        ),
        (
            'stream = "sse"',
            make_stream_script(format_events({"answer": "o"}) + 'data: {"answ'),
            get_text("target.stream_broke"),
        ),
        (
            'stream = "sse"\nprediction = "@"',
            make_stream_script("data: It is\n\ndata: Pa"),
            get_text("target.stream_broke"),
        ),
        (
            'stream = "sse"\nprediction = "@"',
            make_stream_script(format_events("Pa", {"error": "overloaded"})),
            "overloaded",
        ),
        (
            'stream = "sse"\ndone = "last"',
            make_stream_script(format_events({"answer": "o"})),
            get_text("target.stream_broke"),
        ),
        ('stream = "jsonl"', make_stream_script('{"answer": "o", "done": false}\n'), get_text("target.stream_broke")),
        ('stream = "sse"', make_stream_script(format_events({"answer": "o"}, {"error": "overloaded"})), "overloaded"),
        ('stream = "sse"', make_stream_script("event: error\ndata: overloaded\n\n"), "overloaded"),
        (
            'stream = "sse"',
            make_stream_script(format_events({"text": "ok"})),
            get_text("target.no_prediction", path="answer", reply='data: {"text": "ok"}'),
        ),
        (
            "",
            make_stream_script(format_events({"answer": "ok"})),
            get_text("target.is_a_stream", reply='data: {"answer": "ok"}'),
        ),
    ],
)
def test_a_failed_stream_is_a_target_error(app, gradebot, settings, script, cause):
    app.script = script
    (line,), _ = evaluate_target(gradebot, app, settings, status=3)
    assert (line["outcome"], line["prediction"], cause in line["target_error"]) == ("ungraded", None, True)
