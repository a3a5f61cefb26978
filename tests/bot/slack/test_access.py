import asyncio
import os
from pathlib import Path

import pytest

from bot.sandbox.workspace import BOT_USER, DEFAULT_USER, MAIN_CHANNEL, Channel, User
from evaluators.text import detect_language_by_script
from tests.support.data import as_csv, build_numbered_rows
from tests.support.messages import has_message
from tests.support.slack import get_visible_text, run_bot, shows_message, walk_nodes
from tests.support.suites import WRONG_ANSWER, build_answers_csv, set_wrong_rows

OTHER_CHANNEL = "COTHER"


@pytest.fixture
async def seeded_slack(target, slack):
    """A driver whose home channel has a dataset, a regressed suite, a review and a schedule."""
    slack.workspace.channels[OTHER_CHANNEL] = Channel("other")
    await slack.upload(build_answers_csv(), "plans.csv", "@Gradebot suite=roadmap target=app")
    # Ten rows are shown and spot checks may draw two more, so thirteen always leave one for "Show more".
    set_wrong_rows(range(1, 14), wrong_answer=f"{WRONG_ANSWER} That is classified.")
    await slack.type("/gradebot schedule")
    await slack.click((await slack.submit())[0], "run_schedule")
    await slack.click(
        next(message for message in slack.bot_messages if has_message(message["text"], "row.number", row=1)),
        "actually_correct",
    )
    for command in ("runs", "datasets", "suites", "schedules", "judge", "delete 1"):
        await slack.type(f"/gradebot {command}")
    return slack


async def dump_database(slack):
    return await slack.bot.services.store.read(
        lambda db: {
            table.name: list(table.rows)
            for table in db.tables
            if table.name not in ("jobs", "people", "sqlite_sequence")
        }
    )


@pytest.mark.slow
async def test_no_command_shows_another_channels_work(seeded_slack):
    commands = (
        "runs|runs roadmap|show 2|show 2 1|compare 1 2|cancel 2|datasets|download plans|suites|schedules|schedule"
    )
    commands += (
        "|schedule roadmap|report|report roadmap|judge|judge roadmap|delete 1|share roadmap #other|share run 2 #other"
    )
    snapshot = await dump_database(seeded_slack)
    for command in commands.split("|"):
        (reply,) = await seeded_slack.type(f"/gradebot {command}", OTHER_CHANNEL)
        assert not any(word in get_visible_text(reply) for word in ("Question", "passed", "classified", "faq", "v1")), (
            command
        )
    await seeded_slack.type("/evaluate", OTHER_CHANNEL)
    assert "plans" not in str(seeded_slack.form)
    assert shows_message(
        (await seeded_slack.upload(build_answers_csv(), text="@Gradebot suite=roadmap", channel=OTHER_CHANNEL))[0],
        "error.suite_taken",
    )
    assert (await dump_database(seeded_slack))["runs"] == snapshot["runs"]


@pytest.mark.slow
async def test_a_button_copied_to_another_channel_opens_and_changes_nothing(seeded_slack):
    snapshot, clicked_actions = await dump_database(seeded_slack), set()
    seeded_slack.you.close_form()
    for message in seeded_slack.bot_messages:
        for element in walk_nodes(message.get("blocks")):
            if (action := element.get("action_id")) and action not in clicked_actions:
                clicked_actions.add(action)
                copy = seeded_slack.workspace.add_message(
                    OTHER_CHANNEL, BOT_USER, text="copy", blocks=message["blocks"]
                )
                choice = element["options"][0]["value"] if "options" in element else None
                replies = await seeded_slack.click(copy, action, choice, user="UOTHER")
                assert replies and all(reply.get("only") == "UOTHER" and "files" not in reply for reply in replies), (
                    action
                )
                assert "classified" not in str(replies) + str(seeded_slack.workspace.views)
                assert copy["blocks"] == message["blocks"] or "roadmap" not in str(copy)
    assert not seeded_slack.workspace.views
    assert clicked_actions >= {
        "agree",
        "accept_baseline",
        "more_rows",
        "run_schedule",
        "export_reviews",
        "delete_run",
        "trace",
    }
    assert await dump_database(seeded_slack) == snapshot


@pytest.mark.slow
async def test_the_creator_can_share_and_unshare(seeded_slack):
    async def get_reply(command):
        return get_visible_text((await seeded_slack.type(f"/gradebot {command}", OTHER_CHANNEL, "UOTHER"))[0])

    assert shows_message(
        (await seeded_slack.type("/gradebot share roadmap #other", user="UOTHER"))[0], "error.not_creator"
    )
    await seeded_slack.type("/gradebot share run 1 #other")
    assert has_message(await get_reply("show 1"), "summary.short_rate")
    assert not has_message(await get_reply("show 2"), "summary.short_rate")
    await seeded_slack.type("/gradebot share dataset plans with #other")
    await seeded_slack.type("/gradebot share suite roadmap #other")
    assert "plans" in await get_reply("datasets")
    assert has_message(await get_reply("show 2"), "headline.regressed_proved")
    report, *thread = await seeded_slack.type("/gradebot report roadmap", OTHER_CHANNEL, "UOTHER")
    await seeded_slack.type("our own aside", OTHER_CHANNEL, thread_ts=report["ts"])
    home_report = next(
        message for message in seeded_slack.bot_messages if has_message(message["text"], "headline.regressed_proved")
    )
    assert b"our own aside" not in seeded_slack.get_file_contents(
        (await seeded_slack.click(home_report, "full_report"))[0]
    )
    await seeded_slack.type("/gradebot unshare suite roadmap #other")
    assert not has_message(await get_reply("show 2"), "headline.regressed_proved")
    assert shows_message((await seeded_slack.click(thread[0], "agree", user="UOTHER"))[0], "error.no_run_here", run=2)


@pytest.mark.slow
async def test_a_run_shared_by_itself_can_only_be_read(seeded_slack):
    await seeded_slack.type("/gradebot share run 2 #other")
    (row,) = await seeded_slack.type("/gradebot show 2 2", OTHER_CHANNEL, "UOTHER")
    assert ("classified" in get_visible_text(row), "Before" in get_visible_text(row)) == (True, False)
    for action in ("agree", "fix_reference"):
        assert shows_message((await seeded_slack.click(row, action, user="UOTHER"))[0], "review.read_only")


@pytest.mark.slow
async def test_an_unshared_dataset_can_no_longer_be_run_or_changed(seeded_slack):
    await seeded_slack.type("/gradebot share dataset plans #other")
    await seeded_slack.type("/evaluate", OTHER_CHANNEL)
    _, row, *_ = await seeded_slack.submit(dataset="1", target="app", suite="theirs")
    assert shows_message((await seeded_slack.click(row, "fix_reference"))[0], "review.not_our_dataset")
    await seeded_slack.type("/gradebot schedule", OTHER_CHANNEL)
    (schedule_message,) = await seeded_slack.submit()
    await seeded_slack.type("/gradebot unshare dataset plans #other")
    reply_text = "".join(map(get_visible_text, await seeded_slack.click(schedule_message, "run_schedule")))
    assert has_message(reply_text, "suite.dataset_unshared", name="theirs", dataset="plans")


async def test_only_the_creator_or_an_admin_deletes(sandbox):
    Path("gradebot.toml").write_text('admins = ["UADMIN"]')
    async with run_bot(sandbox) as slack:
        await slack.upload(build_answers_csv(), "faq.csv")
        (listing,) = await slack.type("/gradebot datasets")
        assert shows_message((await slack.click(listing, "delete_dataset", user="UOTHER"))[0], "error.not_creator")
        assert shows_message((await slack.type("/gradebot delete 1", user="UOTHER"))[0], "error.not_creator")
        await slack.click((await slack.type("/gradebot delete 1", user="UADMIN"))[0], "delete_run", user="UADMIN")
        assert shows_message((await slack.type("/gradebot runs"))[0], "run.none")
        await slack.click(listing, "delete_dataset", user="UADMIN")
        assert shows_message(listing, "datasets.deleted", name="faq")


async def test_the_operator_can_restrict_channels_and_users(sandbox, gradebot):
    sandbox.workspace.channels[OTHER_CHANNEL] = Channel("other")
    Path("gradebot.toml").write_text(f'allowed_channels = ["{MAIN_CHANNEL}"]\nallowed_users = ["{DEFAULT_USER}"]')
    async with run_bot(sandbox) as slack:
        report, row, *_ = await slack.upload(build_answers_csv([1]))
        for channel, user, cause in [
            (OTHER_CHANNEL, DEFAULT_USER, "allowed_channels"),
            (MAIN_CHANNEL, "UOTHER", "allowed_users"),
        ]:
            for text in ("/grade q | a | a", "/evaluate", "@Gradebot q | a | a"):
                (reply,) = await slack.type(text, channel, user)
                assert cause in get_visible_text(reply)
        assert "allowed_users" in get_visible_text((await slack.click(row, "agree", user="UOTHER"))[0])
        assert not shows_message(report, "review.tally")
    assert len(await asyncio.to_thread(gradebot, "runs", "--json")) == 1
    Path("gradebot.toml").write_text('allowed_channels = ["#llm-quality"]')
    assert "allowed_channels" in await asyncio.to_thread(gradebot, "runs", status=2)


def test_a_daily_budget_stops_a_run_that_can_be_resumed(endpoint, gradebot):
    settings = "concurrency = 1\ndaily_budget = {}\n[prices]\ngpt-6-luna = {{ input = 1250, output = 0 }}"
    Path("gradebot.toml").write_text(settings.format(1))
    Path("faq.csv").write_bytes(as_csv(build_numbered_rows(20)))
    stopped_run = gradebot("evaluate", "faq.csv", "--json", status=3)
    assert has_message(stopped_run["error"], "error.budget", budget=1.0)
    assert stopped_run["usage"]["cost"] == 1.0
    refusal = gradebot("grade", "--question", "q", "--reference", "a", "--prediction", "b", status=3)
    assert has_message(refusal, "error.budget")
    Path("gradebot.toml").write_text(settings.format(5))
    gradebot("resume", 1)
    assert len(endpoint.calls) == 20


async def test_each_person_is_answered_in_their_own_language_unless_one_is_set(sandbox):
    sandbox.workspace.users |= {"UJA": User("a", "ja-JP"), "UZH": User("b", "zh-CN"), "UFR": User("c", "fr-FR")}

    async def get_reply_languages(slack):
        replies = [await slack.type("/grade -e nonsense x", user=user) for user in ("UJA", "UZH", "UFR")]
        return [detect_language_by_script(get_visible_text(reply)) for (reply,) in replies]

    async with run_bot(sandbox) as slack:
        assert await get_reply_languages(slack) == ["ja", "zh", "en"]
        report, row, *_ = await slack.upload(build_answers_csv([1]), user="UJA")
        await slack.click(row, "agree", user="UFR")
        assert (
            detect_language_by_script(get_visible_text(report))
            == detect_language_by_script(get_visible_text(row))
            == "ja"
        )
    os.environ["GRADEBOT_LANGUAGE"] = "zh"
    async with run_bot(sandbox) as slack:
        assert await get_reply_languages(slack) == ["zh"] * 3
