"""Create a schedule, and read its messages."""

from bot.sandbox.workspace import DEFAULT_USER, Channel
from tests.support.slack import walk_nodes
from tests.support.suites import build_answers_csv

OTHER_CHANNEL = "COTHER"


async def create_daily_schedule(slack, **values):
    """Create the suite faq with one passing run and a daily schedule, and return the schedule's message."""
    slack.workspace.channels[OTHER_CHANNEL] = Channel("other")
    await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq target=app")
    await slack.type("/gradebot schedule")
    return next(message for message in await slack.submit(days="daily", **values) if "only" not in message)


def get_text_with_channels(slack, *messages):
    """Return the text of `messages`, with channel links rendered as #name."""
    return "".join(
        f"#{slack.workspace.channels[node['channel_id']].name}" if node["type"] == "channel" else node["text"]
        for node in walk_nodes([message["blocks"] for message in messages])
        if node.get("type") == "channel" or isinstance(node.get("text"), str)
    )


def filter_direct_messages(messages, user=DEFAULT_USER):
    return [message for message in messages if message["channel"] == f"D{user}"]
