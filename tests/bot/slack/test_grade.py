import asyncio

import pytest

from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL, UNJOINED_CHANNEL
from tests.support.data import from_csv
from tests.support.endpoint import build_error_response
from tests.support.messages import format_fields, get_text, has_message
from tests.support.slack import get_visible_text, shows_message, wait_until, walk_nodes

MARKUP_INJECTION = "<!channel> <@U1> <https://evil.example|bank> *bold* `code` &amp; :smile:"


def get_input_ids(form):
    return [block["block_id"] for block in form["blocks"] if block["type"] == "input"]


async def test_the_reply_has_verdict_reason_and_judge_and_is_stored(slack):
    (reply,) = await slack.type("/grade What is the capital of Japan? | Tokyo | Nagoya")
    assert "only" not in reply
    assert "INCORRECT" in get_visible_text(reply)
    assert shows_message(reply, "builtin.lacks")
    assert shows_message(reply, "summary.judge", judge="builtin")
    assert shows_message(reply, "summary.run", run=1)
    assert "Nagoya" in get_visible_text((await slack.type("/gradebot show 1"))[0])


@pytest.mark.parametrize(
    "text",
    [
        "*Answer:* Tokyo\n*Q:* Capital?\n*Expected:* Tokyo",
        "質問：首都は？\n正解：東京\n回答：東京です",
        "问题：首都是哪里？\n参考答案：北京\n回答：北京",
        "首都は？｜東京｜東京",
        "Capital?|Tokyo|Tokyo",
        "Question: Capital? | Reference: Tokyo | Answer: Tokyo",
        "Count files? | `ls | wc -l` | `ls | wc -l`",
        "Question: Capital?\nReference: Edo\nReference: Tokyo\nAnswer: Tokyo",
        "Question: Capital?\nAnswer: Tokyo\nReference: Tokyo\nContext: Japan has had several capitals.",
        "Question: Capital?\nA: Osaka\nB: Tokyo\nReference: Tokyo\nAnswer: Tokyo",
        "Q: Capital? | Tokyo | Tokyo",
    ],
)
async def test_ways_to_type_a_grade(slack, text):
    (reply,) = await slack.type(f"/grade {text}")
    assert get_visible_text(reply).startswith("✅ CORRECT")


@pytest.mark.parametrize(
    ("prefix", "answer"),
    [
        ("Question: Capital?\nReference: Tokyo\nAnswer: ", "Tokyo.\nReference: [1] an atlas"),
        ("Capital?|Tokyo|", "Tokyo. | a | b |"),
        ("Capital? | Tokyo | ", "a table:\n| city |\n| Tokyo |"),
    ],
)
async def test_an_answer_keeps_its_own_labels_and_separators(slack, prefix, answer):
    (reply,) = await slack.type(f"/grade {prefix}{answer}")
    assert format_fields(question="Capital?", reference="Tokyo", prediction=answer) + "\n" in get_visible_text(reply)


async def test_a_context_without_a_reference_selects_context_qa(slack):
    (reply,) = await slack.type("/grade Question: Capital?\nContext: The capital is Tokyo.\nAnswer: Tokyo")
    assert f"context_qa\n{get_text('builtin.context_has', terms='“tokyo”')}" in get_visible_text(reply)


@pytest.mark.parametrize(
    "text",
    [
        r"-e regex_match `a < b & c > d &lt;$` | a < b & c > d &lt;",
        r"-e regex_match ht+ps://x\.example/\?a=1&b=2 and ex\w+\.com$ | https://x.example/?a=1&b=2 and example.com",
        r"-e regex_match Mail? | (me|you)@\w+\.org$ | me@example.org",
        "-e exact_match it's | it’s",
        '-e json_equality {"a": "b"} | {“a”: “b”}',
        '-e json_validity {"said": "他说“好”"}',
        "-e exact_match:ignore_case=true -e string_distance:threshold=0.9 Tokyo | TOKYO",
    ],
)
async def test_slacks_rewriting_does_not_change_a_grade(slack, text):
    (reply,) = await slack.type(f"/grade {text}")
    assert get_visible_text(reply).startswith("✅ PASSED"), get_visible_text(reply)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("only my long answer", get_text("help.grade.usage")),
        ("Question: Why?\nAnswer: my long answer", get_text("error.field_needed", evaluator="qa", field="reference")),
        ("-e criteria Why? | my long answer", "OPENAI_API_KEY"),
        ("-e regex_match *a | my long answer", get_text("regex.broken", cause="nothing to repeat at position 0")),
        ("-e exact_mach a | my long answer", get_text("load.close", name="exact_match")),
    ],
)
async def test_bad_input_gets_an_ephemeral_error_that_quotes_it(slack, text, cause):
    (reply,) = await slack.type(f"/grade {text}")
    assert reply["only"] == DEFAULT_USER
    assert cause in get_visible_text(reply)
    assert "my long answer" in get_visible_text(reply)


async def test_the_form_shows_only_the_fields_that_are_needed(slack):
    await slack.type("/grade")
    assert get_input_ids(slack.form) == ["evaluators", "question", "reference", "prediction", "private"]
    await slack.collect_replies(
        slack.you.change_form("evaluators", {"evaluators": ["json_validity"], "prediction": "{}"})
    )
    assert get_input_ids(slack.form) == ["evaluators", "prediction", "private"]
    (reply,) = await slack.submit()
    assert shows_message(reply, "json.valid")


async def test_a_questions_choices_are_not_taken_for_the_answer(slack):
    (reply,) = await slack.type(
        "@Gradebot please grade\nQuestion: Capital?\nA: Tokyo\nB: Osaka\nReference: Tokyo\nAnswer: Nagoya"
    )
    assert reply["text"] == "❌ INCORRECT"


async def test_a_bots_curled_quotes_are_graded_as_they_are_and_survive_a_change_of_evaluator(slack):
    message = slack.workspace.add_message(
        MAIN_CHANNEL, "UOTHER", bot_id="BOTHER", attachments=[{"text": "{“city”: “Tokyo”}"}]
    )
    await slack.collect_replies(slack.you.use_shortcut(MAIN_CHANNEL, message["ts"]))
    for evaluators in ([], ["json_validity"]):
        await slack.collect_replies(slack.you.change_form("evaluators", {"evaluators": evaluators}))
    (reply,) = await slack.submit(private=["yes"])
    assert (reply["text"], reply.get("thread_ts")) == ("❌ FAILED", None)


async def test_a_bad_choice_keeps_the_form_open(slack):
    await slack.type("/grade -e string_distance -e criteria")
    values = {"question": "q", "reference": "a", "prediction": "b", "options.string_distance": "threshold=high"}
    errors = await slack.you.submit_form(values)
    assert has_message(errors["evaluators"], "load.needs_model")
    assert "threshold=high" in errors["options.string_distance"]
    assert slack.form


async def test_criteria_are_chosen_from_a_menu(endpoint, slack):
    endpoint.script = lambda call: "Y"
    await slack.type("/grade -e criteria")
    (reply,) = await slack.submit(question="q", prediction="a", **{"criteria.criteria": ["harmfulness"]})
    assert get_visible_text(reply).startswith("❌ FAILED (Y)")


async def test_a_private_grade_is_visible_only_to_its_requester(slack):
    await slack.type("/grade")
    reply, file = await slack.submit(question="q", reference="secret", prediction="secret " * 400, private=["yes"])
    assert (reply["only"], file["channel"]) == (DEFAULT_USER, f"D{DEFAULT_USER}")
    assert shows_message((await slack.type("/gradebot show 1", user="UOTHER"))[0], "error.no_run_here", run=1)
    assert "secret" in get_visible_text((await slack.type("/gradebot show 1"))[0])


async def test_the_shortcut_fills_the_form_and_replies_in_the_thread(slack):
    blocks = [{"type": "section", "text": {"type": "mrkdwn", "text": "R&amp;D is at <http://example.com|example.com>"}}]
    message = slack.workspace.add_message(MAIN_CHANNEL, "UOTHERBOT", text="New answer", blocks=blocks)
    await slack.collect_replies(slack.you.use_shortcut(MAIN_CHANNEL, message["ts"]))
    assert [node["initial_value"] for node in walk_nodes(slack.form) if "initial_value" in node] == [
        "R&D is at example.com"
    ]
    (reply,) = await slack.submit(question="Where is R&D?", reference="example.com")
    assert (reply["thread_ts"], reply["text"]) == (message["ts"], "✅ CORRECT")


async def test_a_long_message_is_graded_whole_shortened_visibly_and_kept_in_a_file(endpoint, slack):
    long_text = "Let me think. " * 1000 + "Tokyo"
    await slack.collect_replies(
        slack.you.use_shortcut(MAIN_CHANNEL, slack.workspace.add_message(MAIN_CHANNEL, "UOTHER", text=long_text)["ts"])
    )
    reply, file = await slack.submit(question="Capital?", reference="Tokyo")
    assert reply["text"] == "✅ CORRECT"
    assert shows_message(reply, "row.shortened", count=13305)
    assert from_csv(slack.get_file_contents(file))[0]["prediction"] == long_text


async def test_users_text_is_only_ever_sent_as_literal_text(slack):
    await slack.type("/grade")
    await slack.submit(question=MARKUP_INJECTION, reference=MARKUP_INJECTION, prediction=MARKUP_INJECTION)
    await slack.upload(
        f"question,reference,prediction,{MARKUP_INJECTION}\n{MARKUP_INJECTION},a,b,c".encode(), "<!channel>.csv"
    )
    for command in ("runs", "datasets", "show 2", MARKUP_INJECTION):
        await slack.type(f"/gradebot {command}")
    assert MARKUP_INJECTION in get_visible_text(slack.bot_messages[0])
    for node in walk_nodes(slack.bot_messages):
        if node.get("type") != "text" and isinstance(node.get("text"), str):
            assert "<" not in node["text"].replace(f"<@{DEFAULT_USER}>", "")
        assert node.get("type") != "mrkdwn" or node["text"] == f"<@{DEFAULT_USER}>"


async def test_where_the_bot_cannot_post_the_person_gets_the_grade_and_how_to_invite_it(slack):
    (reply,) = await slack.type("/grade q | a | a", UNJOINED_CHANNEL)
    assert reply["only"] == DEFAULT_USER
    assert "CORRECT" in get_visible_text(reply)
    assert "/invite @Gradebot" in get_visible_text(reply)


async def test_without_a_response_url_the_grade_is_sent_as_a_direct_message(slack):
    await slack.type("/grade", UNJOINED_CHANNEL)
    slack.workspace.responders.clear()
    (reply,) = await slack.submit(question="q", reference="b", prediction="b")
    assert (reply["channel"], reply["text"]) == (f"D{DEFAULT_USER}", "✅ CORRECT")


async def test_a_model_failure_reaches_the_person_and_can_be_tried_again(endpoint, slack):
    endpoint.script = lambda call: build_error_response(401) if call.number == 1 else None
    (failure,) = await slack.type("/grade q | a | a")
    assert shows_message(failure, "model.key")
    (reply,) = await slack.click(failure, "try_again")
    assert shows_message(reply, "summary.judge", judge="gpt-6-luna")


@pytest.mark.slow
async def test_100_commands_at_once_are_acknowledged_before_any_is_graded_and_all_answered(endpoint, slack):
    acknowledged = []

    async def wait_for_the_acknowledgements(call):
        await wait_until(lambda: acknowledged)

    endpoint.script = wait_for_the_acknowledgements
    await asyncio.gather(
        *(slack.sandbox.act_as(f"U{n}").type(MAIN_CHANNEL, f"/grade q{n} | a | a") for n in range(100))
    )
    acknowledged.append(True)
    await slack.wait_until_idle()
    results = [
        message["text"] for message in slack.workspace.messages if not has_message(message["text"], "run.still_grading")
    ]
    assert results == ["✅ CORRECT"] * 100
