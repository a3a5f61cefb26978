import asyncio

import pytest
from aiohttp import web

from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL, UNJOINED_CHANNEL, User
from evaluators.text import detect_language_by_script
from tests.support.messages import get_text, has_message
from tests.support.schedules import OTHER_CHANNEL, create_daily_schedule, filter_direct_messages, get_text_with_channels
from tests.support.slack import get_button_ids, get_visible_text, run_bot, shows_message
from tests.support.suites import build_answers_csv, define_target, set_wrong_rows


async def edit_schedule(slack, message, **values):
    await slack.click(message, "edit_schedule")
    return await slack.submit(**values)


async def test_one_message_follows_every_change(target, clock, slack):
    message = await create_daily_schedule(slack)
    assert await slack.click(message, "pause_schedule") == []
    assert shows_message(message, "schedule.is_paused")
    assert not shows_message(message, "schedule.upcoming")
    assert await edit_schedule(slack, message, time="10:30") == []
    assert shows_message(message, "schedule.is_paused")
    assert "30 10 * * *" in get_visible_text(message)
    assert await slack.click(message, "resume_schedule") == []
    assert f"{get_text('time.weekday.4')} 2027-01-01 10:30" in get_visible_text(message)
    await clock("2027-01-01T10:30Z", slack)
    assert f"(UTC): {get_text('time.weekday.5')} 2027-01-02 10:30" in get_visible_text(message)
    assert await slack.click(message, "delete_schedule") == []
    assert get_visible_text(message) == get_text("schedule.was_deleted", name="faq")
    assert get_button_ids(message) == []


async def test_a_change_in_the_list_redraws_the_list_and_the_message(target, clock, slack):
    message = await create_daily_schedule(slack)
    (listing,) = await slack.type("/gradebot schedules")
    assert await edit_schedule(slack, listing, time="10:30") == []
    await slack.click(listing, "pause_schedule")
    for shown_message in (listing, message):
        assert (
            "30 10 * * *" in get_visible_text(shown_message),
            "resume_schedule" in get_button_ids(shown_message),
        ) == (True, True)
    await slack.click(message, "delete_schedule")
    await slack.click(listing, "resume_schedule")
    assert shows_message(listing, "schedule.none")


async def test_a_moved_schedule_has_one_live_message(target, clock, slack):
    first = await create_daily_schedule(slack)
    (second,) = [reply for reply in await edit_schedule(slack, first, channel=OTHER_CHANNEL) if "only" not in reply]
    assert second["channel"] == OTHER_CHANNEL
    assert get_visible_text(first) == get_text("schedule.was_moved", name="faq")
    (third,) = [reply for reply in await edit_schedule(slack, second, channel=MAIN_CHANNEL) if "only" not in reply]
    assert [reply for reply in slack.bot_messages if "edit_schedule" in get_button_ids(reply)] == [third]


async def test_a_redraw_survives_an_outage_and_an_edit_replaces_a_removed_message(target, clock, slack, faults):
    message = await create_daily_schedule(slack)
    faults["chat.update"] += [web.Response(status=503) for _ in range(3)]
    await slack.click(message, "pause_schedule")
    assert shows_message(message, "schedule.is_paused")
    slack.workspace.messages.remove(message)
    (reposted,) = await edit_schedule(slack, (await slack.type("/gradebot schedules"))[0], time="10:30")
    assert "30 10 * * *" in get_visible_text(reposted)


async def test_the_owner_is_notified_once_of_each_change_by_someone_else(clock, sandbox):
    define_target('admins = ["UADMIN"]')
    async with run_bot(sandbox) as slack:
        message = await create_daily_schedule(slack)
        await asyncio.gather(*(slack.start_click(message, "pause_schedule", user="UADMIN") for _ in range(2)))
        await slack.wait_until_idle()
        await slack.click(message, "resume_schedule", user="UADMIN")
        for values in ({}, {"time": "10:30"}):
            await slack.click(message, "edit_schedule", user="UADMIN")
            await slack.collect_replies(sandbox.act_as("UADMIN").submit_form(values))
        await slack.click(message, "pause_schedule")
        await slack.click(message, "delete_schedule", user="UADMIN")
    assert [
        get_text_with_channels(slack, notice).split("  ")[0] for notice in filter_direct_messages(slack.bot_messages)
    ] == [
        f"<@UADMIN>{get_text(f'schedule.by_other.{action}', name='faq')}#llm-quality"
        for action in ("paused", "resumed", "edited", "deleted")
    ]


async def test_the_message_and_the_notice_stay_in_the_owners_language(target, clock, slack):
    slack.workspace.users[DEFAULT_USER] = User("You", "ja-JP")
    message = await create_daily_schedule(slack)
    (notice,) = await slack.click(message, "pause_schedule", user="UOTHER")
    assert (
        detect_language_by_script(get_visible_text(notice))
        == detect_language_by_script(get_visible_text(message))
        == "ja"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("values", "is_mentioned"), [({}, True), ({"mentions": []}, False)])
async def test_an_alert_mentions_the_creator_unless_they_opt_out(target, clock, slack, values, is_mentioned):
    await edit_schedule(slack, await create_daily_schedule(slack, **values), time="08:00")
    set_wrong_rows(range(1, 13))
    (report,) = await clock("2027-01-01T09:00Z", slack)
    assert (f"<@{DEFAULT_USER}>" in get_visible_text(report)) is is_mentioned


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("not_in_channel", get_text("undelivered.not_invited", channel="#other")),
        ("is_archived", get_text("undelivered.archived", channel="#other")),
        ("odd", "(odd)"),
    ],
)
async def test_a_report_that_is_refused_names_its_suite_channel_and_cause(target, clock, slack, faults, code, cause):
    await create_daily_schedule(slack, channel=OTHER_CHANNEL)
    for method in ("chat.postMessage", "chat.postEphemeral"):
        refusal = code if method == "chat.postMessage" else "not_in_channel"
        faults[method].append(web.json_response({"ok": False, "error": refusal}))
    (notice,) = filter_direct_messages(await clock("2027-01-01T09:00Z", slack))
    assert has_message(get_text_with_channels(slack, notice), "undelivered.report", name="faq", channel="#other")
    assert cause in get_text_with_channels(slack, notice)
    report, *_ = await slack.click(notice, "try_again")
    assert report["channel"] == OTHER_CHANNEL
    assert has_message(report["text"], "headline.unchanged")


async def test_a_schedules_message_can_be_posted_after_the_bot_is_invited(slack):
    await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq")
    await slack.type("/gradebot schedule")
    (notice,) = [reply for reply in await slack.submit(channel=UNJOINED_CHANNEL) if get_button_ids(reply)]
    assert has_message(get_text_with_channels(slack, notice), "schedule.not_posted", name="faq", channel="#random")
    await slack.type("/invite", UNJOINED_CHANNEL)
    (message,) = await slack.click(notice, "try_again")
    assert (message["channel"], "pause_schedule" in get_button_ids(message)) == (UNJOINED_CHANNEL, True)


async def test_a_suites_name_stays_text_beside_a_channel(slack):
    await slack.type("/evaluate")
    await slack.submit(file=[slack.add_file(build_answers_csv())], suite="{channel} <!here> *x*")
    (reply,) = await slack.type("/gradebot share {channel} <!here> *x* #random")
    item = get_text("share.item.suite", name="{channel} <!here> *x*")
    assert get_text_with_channels(slack, reply) == get_text("share.shared", item=item, channel="#random")
    assert "<" not in reply["text"]
