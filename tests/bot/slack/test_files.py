"""File downloads from Slack and uploads to it."""

import asyncio
import re
import shlex
from pathlib import Path

import pytest
from aiohttp import web

from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL
from tests.bot.slack.test_schedules import FIRST_TEN_ROWS, create_schedule
from tests.evaluators.test_generation import build_pdf
from tests.support.data import EXAMPLES
from tests.support.messages import get_text, has_message
from tests.support.slack import get_visible_text, shows_message
from tests.support.suites import build_answers_csv, set_wrong_rows

PRODUCTS = (EXAMPLES / "products.md").read_bytes()


def build_outage_responses():
    return [web.Response(status=503) for _ in range(20)]


def filter_attachment_errors(messages):
    return [message for message in messages if shows_message(message, "attachment.failed")]


async def test_a_pdf_is_downloaded(endpoint, slack):
    await slack.upload(build_pdf("The Ridge tent costs $249.", "The warranty lasts 2 years."), "tents.pdf")
    assert any("The Ridge tent costs $249." in str(call.body) for call in endpoint.calls)


@pytest.mark.slow
async def test_a_download_that_keeps_failing_is_reported_and_can_be_resumed(slack, faults):
    file = slack.add_file(build_answers_csv())
    faults[file] += build_outage_responses()
    (message,) = await slack.type("@Gradebot", files=[file])
    assert shows_message(message, "connection.download_failed")
    assert "HTTP 503" in get_visible_text(message)
    assert "HTTPS_PROXY" in get_visible_text(message)
    faults[file].clear()
    await slack.click(message, "resume")
    assert shows_message(message, "summary.counts", passed=30)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("products.md", PRODUCTS, get_text("generate.extracted")),
        (
            "faq.csv",
            build_answers_csv(),
            get_text("summary.counts", count=30, passed=30, failed=0, undecided="", ungraded=0, skipped=0),
        ),
    ],
    ids=["document", "table"],
)
async def test_a_slack_connect_file_is_routed_by_its_real_name(slack, faults, name, data, expected):
    slack.workspace.channels[MAIN_CHANNEL].is_shared = True
    faults["files.info"].append(web.Response(status=503))
    summary, *_ = await slack.upload(data, name)
    assert expected in get_visible_text(summary)


async def test_a_slack_connect_file_that_is_withheld_is_reported(slack, faults):
    slack.workspace.channels[MAIN_CHANNEL].is_shared = True
    faults["files.info"].append(web.json_response({"ok": False, "error": "access_denied"}))
    (message,) = await slack.upload(build_answers_csv())
    assert shows_message(message, "error.file_refused", code="access_denied")


@pytest.mark.slow
async def test_a_report_whose_file_is_refused_counts_as_delivered(target, clock, slack):
    await create_schedule(slack, days="daily", often="only_changes")
    slack.workspace.upload_refusal = "file_uploads_disabled"
    set_wrong_rows(FIRST_TEN_ROWS)
    (report,) = [message for message in await clock("2027-01-01T09:00Z", slack) if "only" not in message]
    assert await clock("2027-01-02T09:00Z", slack) == []
    (notice,) = filter_attachment_errors(slack.bot_messages)
    assert notice["thread_ts"] == report["ts"]
    assert shows_message(notice, "attachment.reason.disabled")
    assert not any("scope" in get_visible_text(message) for message in slack.bot_messages)


@pytest.mark.slow
async def test_a_report_whose_thread_is_refused_counts_as_delivered(target, clock, slack, faults):
    await create_schedule(slack, days="daily", often="only_changes")
    set_wrong_rows(FIRST_TEN_ROWS)
    refusal = web.json_response({"ok": False, "error": "restricted_action_non_threadable_channel"})
    faults["chat.postMessage"] += [None, refusal]
    assert has_message((await clock("2027-01-01T09:00Z", slack))[0]["text"], "headline.regressed_proved")
    assert await clock("2027-01-02T09:00Z", slack) == []


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "file_uploads_except_images_disabled",
            get_text("attachment.reason.images_only", code="file_uploads_except_images_disabled"),
        ),
        ("storage_limit_reached", get_text("attachment.reason.storage_full", code="storage_limit_reached")),
        ("missing_scope", "files:write"),
        ("a_new_code", "a_new_code"),
    ],
)
async def test_a_refused_upload_is_explained(slack, code, reason):
    slack.workspace.upload_refusal = code
    (notice,) = filter_attachment_errors(await slack.upload(PRODUCTS, "products.md"))
    assert reason in get_visible_text(notice)


async def test_the_command_that_a_note_offers_writes_the_file(slack, gradebot):
    slack.workspace.upload_refusal = "file_uploads_disabled"
    messages = await slack.upload(build_answers_csv([30]), "our faq.csv", "@Gradebot suite=faq")
    await slack.click(slack.get_row_message(messages[0], 30), "agree")
    messages += await slack.type("/gradebot download our faq")
    messages += await slack.click((await slack.type("/gradebot judge faq"))[0], "export_reviews")
    assert len(filter_attachment_errors(messages)) == 3
    for notice in filter_attachment_errors(messages):
        existing_paths = set(Path().glob("*.*"))
        await asyncio.to_thread(gradebot, *shlex.split(re.search("run: gradebot (.*)", get_visible_text(notice))[1]))
        (written_path,) = {*Path().glob("*.csv"), *Path().glob("*.html")} - existing_paths
        assert "Question 30?" in written_path.read_text("utf-8")


async def test_the_note_about_a_private_grades_file_is_private(slack):
    slack.workspace.upload_refusal = "file_uploads_disabled"
    await slack.type("/grade")
    messages = await slack.submit(question="q", reference="a", prediction="word " * 590, private=["yes"])
    assert [notice.get("only") for notice in filter_attachment_errors(messages)] == [DEFAULT_USER]


async def test_an_upload_that_keeps_failing_is_reported(slack, faults):
    faults["files.getUploadURLExternal"] += build_outage_responses()
    (notice,) = filter_attachment_errors(await slack.upload(build_answers_csv()))
    assert "HTTP 503" in get_visible_text(notice)
