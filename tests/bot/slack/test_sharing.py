import pytest

from bot.sandbox.workspace import MAIN_CHANNEL, Channel
from tests.support.messages import Prefix, get_text, has_message
from tests.support.schedules import OTHER_CHANNEL, create_daily_schedule, filter_direct_messages, get_text_with_channels
from tests.support.slack import get_visible_text
from tests.support.suites import build_answers_csv


@pytest.fixture
async def ask(target, slack):
    """Make the suite faq, and return a function that gives the private reply to a /gradebot command."""
    slack.workspace.channels[OTHER_CHANNEL] = Channel("other")
    await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq target=app")

    async def ask(command):
        return get_text_with_channels(
            slack, *(message for message in await slack.type(f"/gradebot {command}") if "only" in message)
        )

    return ask


async def is_shared(slack):
    return "faq" in get_visible_text((await slack.type("/gradebot suites", OTHER_CHANNEL))[0])


async def move_schedule(slack, message, channel):
    await slack.click(message, "edit_schedule")
    return get_text_with_channels(slack, *await slack.submit(channel=channel))


@pytest.mark.parametrize(("arguments", "kind"), [("faq", "suite"), ("dataset faq", "dataset"), ("RUN 1", "run")])
async def test_each_reply_names_the_item_and_the_channel_and_says_what_changed(ask, arguments, kind):
    parameters = {"item": get_text(f"share.item.{kind}", name="faq", run=1), "channel": "#other"}
    assert await ask(f"unshare {arguments} #other") == get_text("share.not_shared", **parameters)
    assert await ask(f"share {arguments} with #other") == get_text("share.shared", **parameters)
    assert await ask(f"share {arguments} #other") == get_text("share.already_shared", **parameters)
    assert await ask(f"unshare {arguments} from #other") == get_text("share.unshared", **parameters)
    for command in ("share", "unshare"):
        reply = await ask(f"{command} {arguments} #llm-quality")
        assert has_message(reply, "share.at_home", item=parameters["item"], channel="#llm-quality")


async def test_arguments_that_are_unclear_share_nothing(ask, slack):
    for arguments, cause in {
        "": get_text("share.usage", command="share"),
        "suite #other": get_text("share.usage", command="share"),
        "faq #random #other": get_text("share.usage", command="share"),
        "faq #nowhere": get_text("share.usage", command="share"),
        "run faq1 #other": get_text("share.not_a_run", text="faq1"),
        "run 1 2 #other": get_text("share.not_a_run", text="1 2"),
        "dataset faq@1 #other": get_text("share.one_version", name="faq"),
    }.items():
        assert cause in await ask(f"share {arguments}")
    assert not await is_shared(slack)


async def test_unsharing_says_what_the_channel_still_sees(ask):
    await ask("share run 1 #other")
    await ask("share faq #other")
    for code in ("share.run_unshared", "share.run_not_shared"):
        reply = await ask("unshare run 1 #other")
        assert has_message(reply, code, channel="#other")
        assert has_message(reply, "share.through_suite", suite="faq", channel="#other")
    await ask("share run 1 #other")
    assert has_message(await ask("unshare faq #other"), "share.runs_still_seen", count=1, channel="#other")


async def test_unsharing_a_suite_announces_the_schedule_that_it_deletes(ask, slack):
    await ask("share faq #other")
    await slack.type("/gradebot schedule", OTHER_CHANNEL, "UOTHER")
    (message,) = await slack.collect_replies(slack.sandbox.act_as("UOTHER").submit_form({}))
    assert has_message(await ask("unshare faq #other"), "share.schedule_deleted", terms=Prefix("0 9 * * 1-5 (UTC)"))
    assert get_visible_text(message) == get_text("schedule.was_deleted", name="faq")
    (notice,) = filter_direct_messages(slack.bot_messages, "UOTHER")
    assert f"{get_text('schedule.by_other.unshared', name='faq')}#other" in get_text_with_channels(slack, notice)


async def test_a_share_that_schedules_made_ends_with_the_last_of_them(target, slack):
    first, second = [
        await create_daily_schedule(slack, channel=OTHER_CHANNEL, time=time) for time in ("09:00", "10:00")
    ]
    await slack.click(first, "delete_schedule")
    assert await is_shared(slack)
    assert has_message(
        await move_schedule(slack, second, MAIN_CHANNEL), "schedule.share_ended", name="faq", channel="#other"
    )
    assert not await is_shared(slack)


@pytest.mark.slow
@pytest.mark.parametrize("is_shared_first", [True, False])
async def test_an_explicit_share_survives_a_schedule(ask, slack, is_shared_first):
    if is_shared_first:
        await ask("share faq #other")
    message = await create_daily_schedule(slack, channel=OTHER_CHANNEL)
    if not is_shared_first:
        assert has_message(await ask("share faq #other"), "share.made_lasting")
    await move_schedule(slack, message, OTHER_CHANNEL)
    assert has_message(await move_schedule(slack, message, MAIN_CHANNEL), "schedule.share_kept")
    assert await is_shared(slack)


async def test_sharing_a_private_grade_is_refused(ask, slack):
    await slack.type("/grade")
    await slack.submit(question="q", reference="a", prediction="a", private=["yes"])
    assert has_message(await ask("share run 2 #other"), "share.private", run=2)
