"""Messages that link to a channel, such as the reply to /gradebot share and unshare."""

from bot.operations.operating.sharing import SharingResult
from bot.reports.wording.suites import describe_schedule_config
from bot.slack.views.blocks import Block, SlackMessage, build_line, build_rich, build_text
from evaluators.catalogue import translate

# The placeholder for a channel link. Stored text has no lone surrogates, so it cannot collide with a name.
CHANNEL = "\ud800"


def build_channel_link(channel: str) -> Block:
    return {"type": "channel", "channel_id": channel}


def build_channel_message(channel: str, *sentences: str) -> SlackMessage:
    """Return the sentences as a message, with a link to the channel wherever they have `CHANNEL`."""
    first, *rest = "\n".join(sentences).split(CHANNEL)
    elements = [build_text(first)] if first else []
    for text in rest:
        elements += [build_channel_link(channel), *([build_text(text)] if text else [])]
    # A notification has no links, and the bot does not know a channel's name.
    notification = sentences[0].replace(CHANNEL, translate("share.that_channel"))
    return SlackMessage(notification, [build_rich(build_line(*elements))])


def render_sharing_result(result: SharingResult) -> SlackMessage:
    item = result.resource
    label = translate(f"share.item.{item.kind}", name=item.name, run=item.id)
    is_visible = result.is_visible_through_suite and result.outcome in ("unshared", "not_shared")
    key = f"share.run_{result.outcome}" if is_visible else f"share.{result.outcome}"
    sentences = [translate(key, item=label, channel=CHANNEL)]
    if result.is_visible_through_suite:
        sentences.append(translate("share.through_suite", suite=item.suite, channel=CHANNEL))
    if result.visible_run_count:
        sentences.append(translate("share.runs_still_seen", count=result.visible_run_count, channel=CHANNEL))
    for schedule in result.deleted_schedules:
        sentences.append(translate("share.schedule_deleted", terms=describe_schedule_config(schedule.config)))
    return build_channel_message(result.channel, *sentences)
