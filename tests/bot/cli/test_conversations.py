"""Chat logs and multi-turn cases: reading, targets, judges, reports and export."""

import json
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.data import EXAMPLES, get_outcome_counts, get_shared_data_path, read_jsonl, write_dataset
from tests.support.endpoint import ScriptedEndpoint, build_completion_response, build_error_response, build_verdict_json
from tests.support.messages import get_text, has_message

HEADER = ("conversation_id", "question", "reference")
TWO_CHATS = [(name, f"{name}{turn}", f"re {name}{turn}") for turn in (1, 2, 3) for name in "ab"]
REFUND = {"name": "refund", "arguments": {"order": "A18"}}
TOOL_CALL_MESSAGE = {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": REFUND}]}
CHAT_LOG = [
    {"role": "user", "content": "Refund A18."},
    TOOL_CALL_MESSAGE,
    {"role": "tool", "tool_call_id": "c", "content": "ok"},
    {"role": "assistant", "content": "Done."},
    {"role": "user", "content": "Thanks."},
    {"role": "assistant", "content": "Bye."},
]


def write_records(*records):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    return "rows.jsonl"


def define_command(*arguments, timeout=20):
    command = json.dumps([sys.executable, *map(str, arguments)])
    Path("gradebot.toml").write_text(f'[targets.app]\nkind = "command"\ncommand = {command}\ntimeout = {timeout}\n')


def get_output_column(gradebot, name, *arguments, status=0):
    gradebot(*arguments, "-o", "out.jsonl", status=status)
    return [line[name] for line in read_jsonl(Path("out.jsonl"))]


@pytest.fixture
def app():
    server = ScriptedEndpoint()
    server.script = lambda call: web.json_response({"answer": f"re {call.body['messages'][-1]['content']}"})
    Path("gradebot.toml").write_text(f"""[targets.app]
        kind = "http"
        url = "{server.url}/chat"
        headers = {{ X-Session = "{{session}}" }}
        body = {{ messages = "{{messages}}" }}""")
    yield server
    server.close()


def group_by_session(calls):
    sessions = {}
    for call in calls:
        sessions.setdefault(call.headers["X-Session"], []).append(
            [message["content"] for message in call.body["messages"]]
        )
    return sorted(sessions.values())


EVALUATE_ARGUMENTS = ("evaluate", "rows.csv", "--target", "app", "-e", "exact_match")


def test_turns_are_sequential_and_conversations_are_concurrent(app, gradebot):
    write_dataset(TWO_CHATS, HEADER)
    app.delay = 0.05
    summary = gradebot(*EVALUATE_ARGUMENTS, "--json")
    assert group_by_session(app.calls) == [
        [[f"{n}1"], [f"{n}1", f"re {n}1", f"{n}2"], [f"{n}1", f"re {n}1", f"{n}2", f"re {n}2", f"{n}3"]] for n in "ab"
    ]
    assert (app.max_in_flight, get_outcome_counts(summary, "exact_match"), summary["warnings"]) == (2, (6, 0, 0), [])
    # This is Wilson's lower bound for two passes of two.
    assert summary["evaluators"]["exact_match"]["pass_rate"]["low"] == pytest.approx(0.3424, abs=1e-4)
    gradebot(*EVALUATE_ARGUMENTS)
    assert len(group_by_session(app.calls)) == 4


def test_a_failed_turn_ends_its_conversation_and_a_retry_replays_it_in_a_new_session(app, gradebot):
    write_dataset(TWO_CHATS, HEADER)
    default_script = app.script
    app.script = lambda call: (
        build_error_response(500) if call.body["messages"][-1]["content"] == "a2" else default_script(call)
    )
    errors = get_output_column(gradebot, "target_error", *EVALUATE_ARGUMENTS)
    assert (
        [index for index, text in enumerate(errors) if text],
        has_message(errors[4], "target.earlier_turn", turn=2),
    ) == ([2, 4], True)

    call_count, app.script = len(app.calls), lambda call: web.json_response({"answer": "now"})
    assert get_output_column(gradebot, "prediction", "resume", 1)[::2] == ["re a1", "now", "now"]
    assert group_by_session(app.calls[call_count:]) == [[["a1"], ["a1", "now", "a2"], ["a1", "now", "a2", "now", "a3"]]]
    assert len(group_by_session(app.calls)) == 3


def test_a_long_conversation_that_fails_at_once_does_not_make_the_target_count_as_down(app, gradebot):
    write_dataset([*(("a", f"a{n}", "x") for n in range(30)), ("b", "b", "re b")], HEADER)
    default_script = app.script
    app.script = lambda call: (
        build_error_response(500) if call.body["messages"][-1]["content"] == "a0" else default_script(call)
    )
    assert get_outcome_counts(gradebot(*EVALUATE_ARGUMENTS, "--json"), "exact_match") == (1, 0, 30)


def test_a_conversation_across_two_pages_is_one_session(app, gradebot, monkeypatch):
    monkeypatch.setattr("bot.operations.runs.result_writer.PAGE_SIZE", 2)
    write_dataset(TWO_CHATS, HEADER)
    gradebot(*EVALUATE_ARGUMENTS)
    assert list(map(len, group_by_session(app.calls))) == [3, 3]


def test_a_conversation_counts_as_one_statistical_unit(app, gradebot):
    default_script, p_values = app.script, []
    for suite, get_conversation_id in (("chats", lambda n: n // 12), ("rows", lambda n: n)):
        write_dataset([(get_conversation_id(n), str(n), f"re {n}") for n in range(36)], HEADER)
        app.script = default_script
        before = gradebot(*EVALUATE_ARGUMENTS, "--save-as", suite, "--json")["run"]
        app.script = lambda call: (
            web.json_response({"answer": "no"})
            if int(call.body["messages"][-1]["content"]) < 12
            else default_script(call)
        )
        after = gradebot(*EVALUATE_ARGUMENTS, "--save-as", suite, "--json")["run"]
        p_values.append(gradebot("compare", before, after, "--json")["p_value"])
    assert p_values == pytest.approx([0.5, 0.5**12])


def test_the_demos_agent_fails_on_the_wrong_tool_with_its_own_cause(gradebot):
    define_command(EXAMPLES / "shop_agent.py")
    summary = gradebot("evaluate", EXAMPLES / "agent-chats.csv", "--target", "app", "--json")
    assert (get_outcome_counts(summary), get_outcome_counts(summary, "tool_calls"), summary["causes"]) == (
        (4, 0, 0),
        (6, 1, 0),
        {"wrong_tools": 1},
    )
    output = gradebot("show", 1, "--row", 7)
    assert has_message(output, "tools.instead", expected="cancel_order(order=C7)", got="lookup_order(order=C7)")
    assert f"❌ {get_text('transcript.user', turn=3)}: That is too late" in output


def test_a_model_gets_the_chat_and_its_tools_and_a_bare_call_is_not_a_blank_answer(endpoint, gradebot):
    Path("gradebot.toml").write_text("""[targets.app]
        kind = "model"
        model = "m"
        system_prompt = "Be kind."
        tools = [{ name = "refund", parameters = { type = "object" } }]""")
    endpoint.script = lambda call: build_completion_response(
        None, "tool_calls", tool_calls=TOOL_CALL_MESSAGE["tool_calls"]
    )
    chat = [{"role": "system", "content": "Be brief."}, *CHAT_LOG]
    file = write_records(
        {"messages": chat, "expected_tools": [REFUND], "reference": "x"}, {"messages": chat[:2], "reference": "x"}
    )
    outcomes = get_output_column(gradebot, "outcome", "evaluate", file, "--target", "app")
    assert outcomes == ["not_applicable", "passed", "ungraded", "not_applicable"]
    body = max((call.body for call in endpoint.calls), key=lambda body: len(body["messages"]))
    assert body["tools"] == [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]
    assert [message["role"] for message in body["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert body["messages"][0]["content"] == "Be kind.\n\nBe brief."


def test_unknown_tool_calls_are_not_treated_as_no_calls(app, gradebot):
    file = write_records({"question": "Q?", "reference": "re Q?", "expected_tools": ["refund"]})
    assert has_message(gradebot("evaluate", file, "--target", "app"), "run.tools_unchecked")
    assert get_output_column(gradebot, "outcome", "evaluate", file, "--target", "app", "-e", "tool_calls") == [
        "ungraded"
    ]


@pytest.mark.parametrize(
    ("turn", "reason"),
    [
        (1, get_text("judge.in_turn", turn=1, reason="It did not ask.")),
        (9, "It did not ask."),
        (None, "It did not ask."),
    ],
)
def test_a_rubric_judges_a_whole_log_and_names_a_turn_only_if_there_is_one(endpoint, gradebot, turn, reason):
    endpoint.script = lambda call: json.dumps({"reasoning": "It did not ask.", "verdict": "N", "turn": turn})
    rubric = "rubric:Asks before a refund."
    assert get_output_column(
        gradebot, "reasoning", "evaluate", write_records({"messages": CHAT_LOG}), "-e", rubric
    ) == [reason]
    conversation = endpoint.calls[0].material["conversation"]
    assert ([message["turn"] for message in conversation], conversation[1]["tool_calls"]) == (
        [1, 1, 1, 1, 2, 2],
        [REFUND],
    )
    assert (f"❌ {get_text('transcript.user', turn=1)}" in gradebot("show", 1, "--row", 1)) == (turn == 1)


def test_the_judge_of_a_turn_sees_the_earlier_ones_and_a_plain_row_is_asked_as_before(endpoint, gradebot):
    endpoint.script = lambda call: build_verdict_json("CORRECT")
    gradebot(
        "evaluate",
        write_dataset([("a", "Tents?", "Yes", "Yes."), ("a", "Price?", "$9", "$9.")], (*HEADER, "prediction")),
    )
    first, second = sorted((call.material for call in endpoint.calls), key=len)
    assert list(first) == ["question", "references", "answer"]
    assert [message["content"] for message in second["conversation"]] == ["Tents?", "Yes.", "Price?", "$9."]


def test_a_python_check_reads_the_messages_and_the_calls(gradebot):
    Path("checks.py").write_text(
        "def look(case, answer):\n"
        "    return True, f'{len(case.messages)} {len(answer.messages)} {answer.tool_calls[0].arguments}'"
    )
    reasons = get_output_column(
        gradebot, "reasoning", "evaluate", write_records({"messages": CHAT_LOG}), "-e", "checks.py:look"
    )
    assert reasons == ["4 1 {'order': 'A18'}"]


def test_a_secret_in_a_call_or_in_a_later_turns_history_is_not_stored(gradebot, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-very-secret-value")
    reply = "{'id': row['id'], 'prediction': key, 'tool_calls': [{'name': 'a', 'arguments': {'keys': [key]}}]}"
    define_command(
        "-c",
        f"import json, os, sys\nkey = os.environ['SHOP_TOKEN']\n"
        f"for row in map(json.loads, sys.stdin): print(json.dumps({reply}))",
    )
    write_dataset([("a", "a1", "x"), ("a", "a2", "x")], HEADER)
    assert get_output_column(gradebot, "tool_calls", *EVALUATE_ARGUMENTS)[1] == [
        {"name": "a", "arguments": {"keys": ["${SHOP_TOKEN}"]}}
    ]
    assert not any(b"a-very-secret" in path.read_bytes() for path in Path().glob("gradebot.db*") if path.is_file())


@pytest.mark.parametrize("extension", ["jsonl", "csv", "xlsx"])
def test_logs_turns_and_calls_survive_an_export(gradebot, extension):
    turns = [{"conversation_id": "a", "messages": CHAT_LOG[:end], "expected_tools": [], "seats": 2} for end in (4, 6)]
    file = write_records({"messages": CHAT_LOG[:5], "expected_tools": [REFUND]}, *turns)
    gradebot("evaluate", file, "-o", f"run.{extension}")
    gradebot("datasets", "export", "rows", f"cases.{extension}")
    assert gradebot("preview", f"run.{extension}", "--json")["sample"] == gradebot("preview", file, "--json")["sample"]
    for name in (f"run.{extension}", f"cases.{extension}"):
        assert gradebot("datasets", "add", name, "--save-as", "rows", "--json")["version"] == 1
    assert gradebot("evaluate", file, "--baseline", f"run.{extension}", "--json")["comparison"]["compared"] == 3


def test_an_appended_turn_joins_its_conversation_and_replaces_no_other_conversations_question(app, gradebot):
    gradebot("datasets", "add", write_dataset([("a", "Tents?", "x"), ("a", "Yes", "x"), ("b", "Boots?", "x")], HEADER))
    for _ in range(2):
        added = gradebot("datasets", "add", write_dataset([("b", "Yes", "y")], HEADER), "--append", "--json")
        assert (added["version"], added["changed"]) == (2, 0)
    gradebot("evaluate", "rows", "--target", "app")
    assert [chat[-1][::2] for chat in group_by_session(app.calls)] == [["Boots?", "Yes"], ["Tents?", "Yes"]]


@pytest.mark.parametrize(
    ("appended", "expected"),
    [("Book,Paid?,Yes", "Book,Paid?,Yes"), ("Again,Yes", "Book,Yes,Bye,Again,Yes"), ("Book", "Book,Yes,Bye")],
)
def test_appending_keeps_a_conversations_turns_in_order(gradebot, appended, expected):
    gradebot("datasets", "add", write_dataset([("a", question, "old") for question in ("Book", "Yes", "Bye")], HEADER))
    for _ in range(2):
        gradebot(
            "datasets",
            "add",
            write_dataset([("a", question, "new") for question in appended.split(",")], HEADER),
            "--append",
        )
        gradebot("datasets", "export", "rows", "cases.jsonl")
        saved = read_jsonl(Path("cases.jsonl"))
        assert ([case["question"] for case in saved], len({case["id"] for case in saved})) == (
            expected.split(","),
            len(saved),
        )
        assert [case["reference"] for case in saved].count("new") == len(appended.split(","))


def test_a_question_that_is_edited_in_an_export_replaces_the_one_in_its_chat(gradebot):
    gradebot("datasets", "add", write_records({"messages": CHAT_LOG[:5]}))
    gradebot("datasets", "export", "rows", "cases.jsonl")
    (sample,) = gradebot("preview", write_records(read_jsonl(Path("cases.jsonl"))[0] | {"question": "Ta."}), "--json")[
        "sample"
    ]
    assert [message["content"] for message in sample["messages"]][-2:] == ["Done.", "Ta."]


def test_unparsable_tool_calls_leave_only_the_tool_check_ungraded(gradebot):
    file = write_dataset(
        [("Q?", "5", "6", "add", "add(3+2)")], ("question", "reference", "prediction", "expected_tools", "tool_calls")
    )
    assert get_output_column(gradebot, "outcome", "evaluate", file) == ["failed", "ungraded"]


def test_a_tool_calls_path_that_never_matches_gives_a_warning(app, gradebot):
    Path("gradebot.toml").write_text(Path("gradebot.toml").read_text() + '\ntool_calls = "calls"')
    output = gradebot("evaluate", write_dataset(TWO_CHATS, HEADER), "--target", "app", "-e", "tool_calls:forbid=refund")
    assert has_message(output, "run.no_calls")


def test_a_real_agents_logs_run_unchanged(gradebot):
    summary = gradebot("evaluate", get_shared_data_path("files/tau_bench_airline.jsonl"), "--json")
    passed, failed, _ = get_outcome_counts(summary, "tool_calls")
    assert (list(summary["evaluators"]), passed + failed, summary["causes"]) == (
        ["tool_calls"],
        100,
        {"wrong_tools": failed},
    )
