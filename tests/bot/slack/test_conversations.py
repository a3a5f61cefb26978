"""Conversations in Slack: transcripts, and a thread as the history of one of its replies."""

import json

from aiohttp import web

from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL
from tests.support.data import as_csv
from tests.support.messages import get_text
from tests.support.slack import get_visible_text, shows_message, walk_nodes


def post_conversation(slack):
    """Post a conversation with another bot, and return that bot's last reply."""
    root_message = slack.workspace.add_message(MAIN_CHANNEL, DEFAULT_USER, text="<@UOTHER> Do you sell tents?")
    replies = [
        ("UOTHER", "Yes, the Ridge 2."),
        (DEFAULT_USER, "Good."),
        (DEFAULT_USER, "How heavy is it?"),
        ("UOTHER", "1.9 kg"),
        (DEFAULT_USER, "Thanks"),
    ]
    return [
        slack.workspace.add_message(MAIN_CHANNEL, user, text=text, thread_ts=root_message["ts"])
        for user, text in replies
    ][-2]


async def test_a_reply_is_graded_with_the_thread_before_it(endpoint, slack):
    await slack.collect_replies(slack.you.use_shortcut(MAIN_CHANNEL, post_conversation(slack)["ts"]))
    assert [node["initial_value"] for node in walk_nodes(slack.form) if "initial_value" in node] == [
        "Good.\nHow heavy is it?",
        "1.9 kg",
    ]
    (reply,) = await slack.submit(reference="1.9 kg")
    turns = [(turn["role"], turn["content"]) for turn in endpoint.calls[0].material["conversation"]]
    assert turns == [
        ("user", "Do you sell tents?"),
        ("assistant", "Yes, the Ridge 2."),
        ("user", "Good.\nHow heavy is it?"),
        ("assistant", "1.9 kg"),
    ]
    assert reply["text"] == "✅ CORRECT"
    assert f"{get_text('transcript.user', turn=1)}  Do you sell tents?" in get_visible_text(reply)


async def test_the_history_is_preserved_after_switching_to_a_check_without_a_question(slack):
    await slack.collect_replies(slack.you.use_shortcut(MAIN_CHANNEL, post_conversation(slack)["ts"]))
    await slack.collect_replies(slack.you.change_form("evaluators", {"evaluators": ["exact_match"]}))
    (reply,) = await slack.submit(reference="2 kg")
    assert f"❌ {get_text('transcript.user', turn=2)}  Good.\nHow heavy is it?" in get_visible_text(reply)


async def test_an_unreadable_thread_is_reported_as_omitted(slack, faults):
    faults["conversations.replies"].append(web.json_response({"ok": False, "error": "not_in_channel"}))
    await slack.collect_replies(slack.you.use_shortcut(MAIN_CHANNEL, post_conversation(slack)["ts"]))
    assert shows_message(slack.form, "form.thread_unread")


async def test_a_long_logs_message_shows_the_failing_turn_and_its_trace_shows_more(slack):
    chat = []
    for turn in range(1, 61):
        call = {"name": "refund" if turn == 20 else "look", "arguments": {"order": f"<!channel> {turn}"}}
        chat += [
            {"role": "user", "content": f"Question {turn}"},
            {"role": "assistant", "content": "Word. " * 40, "tool_calls": [call]},
        ]
    _, row, *_ = await slack.upload(
        json.dumps({"messages": chat}).encode(), "log.jsonl", "@Gradebot tool_calls:forbid=refund"
    )
    assert f"❌ {get_text('transcript.user', turn=20)}  Question 20" in get_visible_text(row)
    assert f"{get_text('transcript.call')}  refund(order=<!channel> 20)" in get_visible_text(row)
    assert shows_message(row, "transcript.gap")
    assert shows_message(row, "cause.wrong_tools.long")
    await slack.click(row, "trace")
    assert get_visible_text(slack.form).count("Question") > get_visible_text(row).count("Question")


async def test_only_a_conversations_last_turn_can_be_retired(slack):
    rows = [("a", "Which order?", "A18", "B42"), ("a", "When?", "Friday", "Monday")]
    summary, *_ = await slack.upload(as_csv(rows, ("conversation_id", "question", "reference", "prediction")))
    for row, expected_text in (
        (1, get_text("review.turn_has_followers")),
        (2, get_text("review.question_retired", row=2, dataset=get_text("summary.dataset", name="answers", version=2))),
    ):
        await slack.click(slack.get_row_message(summary, row), "fix_reference")
        assert expected_text in "".join(map(get_visible_text, await slack.submit(retire=["yes"])))
