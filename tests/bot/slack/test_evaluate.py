import os
import re
from pathlib import Path

import pytest
from aiohttp import web

from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL, UNJOINED_CHANNEL
from tests.support.data import EXAMPLES, as_csv, as_xlsx, build_numbered_rows, from_csv, get_shared_data_path
from tests.support.endpoint import build_error_response
from tests.support.messages import format_pass_rate, format_row_title, get_text
from tests.support.slack import get_visible_text, run_bot, shows_message, wait_until, walk_nodes

FAQ = (EXAMPLES / "support-faq.csv").read_bytes()
FAQ_PASS_RATE = f"qa: {format_pass_rate('37.5%', '87.5%')}, {get_text('summary.doubt_undecided', count=12)}"


def get_action_ids(message):
    return [node["action_id"] for node in walk_nodes(message["blocks"]) if "action_id" in node]


def format_usage(call_count, token_count):
    calls, tokens = get_text("summary.calls", count=call_count), get_text("summary.tokens", tokens=token_count)
    return f"{calls} · {tokens} · {get_text('summary.under_a_cent')}"


@pytest.fixture
def low_confirmation_threshold():
    Path("gradebot.toml").write_text("confirm_above = 5")


async def test_a_mention_with_a_file_gives_one_summary_and_a_thread(slack):
    summary, *thread = await slack.upload(
        FAQ, "faq.csv", "@Gradebot please try qa and exact_match:ignore_case=true, thanks"
    )
    assert FAQ_PASS_RATE in get_visible_text(summary)
    assert shows_message(
        summary,
        "summary.counts",
        count=24,
        passed=9,
        failed=3,
        undecided=get_text("summary.and_undecided", count=12),
        ungraded=0,
        skipped=0,
    )
    assert (
        f"exact_match:ignore_case=true: {get_text('summary.rate', rate='0%', low='0%', high='13.8%')}"
        in get_visible_text(summary)
    )
    assert "prediction ← “prediction”" in get_visible_text(summary)
    assert (
        f"{get_text('summary.dataset', name='faq', version=1)} · {get_text('summary.judge', judge='builtin')}"
        in get_visible_text(summary)
    )
    assert {message["thread_ts"] for message in thread} == {summary["ts"]}
    assert thread[0]["text"] == get_text("checks.failures", name="exact_match", failed=24, graded=24, undecided="")
    assert format_row_title(1, "FAILED") in get_visible_text(thread[1])
    assert shows_message(thread[1], "builtin.has", terms="“30 days”")
    assert len(from_csv(slack.get_file_contents(thread[-1]))) == 48


@pytest.mark.parametrize(
    ("text", "expected_evaluators"),
    [
        ("please use our usual criteria, see https://example.com/qa/criteria", ["qa"]),
        ("exact match on the QA set", ["exact_match"]),
        ("qa string_distance", ["qa", "string_distance"]),
    ],
)
async def test_ordinary_words_in_a_mention_choose_no_evaluator(slack, text, expected_evaluators):
    summary, *_ = await slack.upload(FAQ, text=f"@Gradebot {text}")
    assert re.findall(r"(\w+) (?:[\d.]+% to )?[\d.]+% passed", summary["text"]) == expected_evaluators


async def test_a_wide_file_still_gets_its_menus(slack):
    (message,) = await slack.upload(
        as_csv([range(120)], [f"a long name for the column number {n}" for n in range(120)])
    )
    assert "use_columns" in get_action_ids(message)
    assert shows_message(message, "run.many_columns", shown=99)


async def test_a_permanent_error_is_reported_and_an_uneditable_message_is_reposted(slack, faults):
    faults["chat.update"] += [web.json_response({"ok": False, "error": "edit_window_closed"}) for _ in range(3)]
    faults["files.getUploadURLExternal"].append(web.Response(status=403))
    texts = list(map(get_visible_text, await slack.upload(FAQ)))
    assert any(FAQ_PASS_RATE in text for text in texts)
    assert "HTTP 403" in texts[-1]


@pytest.mark.slow
async def test_the_form_takes_a_file_a_name_a_suite_and_a_label(slack):
    await slack.type("/evaluate string_distance")
    summary, *_ = await slack.submit(file=[slack.add_file(FAQ)], save_as="shop", suite="nightly", label="abc123")
    assert "📊 nightly" in get_visible_text(summary)
    assert "string_distance:" in get_visible_text(summary)
    assert f"{get_text('summary.dataset', name='shop', version=1)} · abc123" in get_visible_text(summary)


async def test_a_file_in_a_direct_message_needs_no_mention(slack):
    summary, *_ = await slack.upload(FAQ, text="", channel=f"D{DEFAULT_USER}")
    assert FAQ_PASS_RATE in get_visible_text(summary)


async def test_a_redelivered_event_is_handled_once_even_after_a_restart(sandbox):
    async with run_bot(sandbox) as slack:
        event = await slack.you.type(MAIN_CHANNEL, "@Gradebot", [slack.add_file(FAQ)])
        await slack.collect_replies(sandbox.socket.deliver("events_api", event, 1))
    async with run_bot(sandbox) as slack:
        await slack.collect_replies(sandbox.socket.deliver("events_api", event | {"event_id": "Ev2"}, 2))
    assert len([message for message in slack.bot_messages if "thread_ts" not in message]) == 1


@pytest.mark.slow
async def test_1000_real_rows_are_there_after_a_restart(sandbox):
    rows = b"\n".join(get_shared_data_path("labelled/evouna_nq.jsonl").read_bytes().split(b"\n")[:1000])
    async with run_bot(sandbox) as slack:
        summary, *thread = await slack.upload(rows, "nq.jsonl")
    assert shows_message(summary, "summary.counts", count=1000)
    assert (len(thread), len(from_csv(slack.get_file_contents(thread[-1])))) == (10, 1000)
    async with run_bot(sandbox) as slack:
        (listing,) = await slack.type("/gradebot runs")
        (shown_summary,) = await slack.click(listing, "show")
    assert get_visible_text(shown_summary).startswith(get_visible_text(summary))


async def test_bad_and_ungraded_rows_are_counted_and_named(slack):
    summary, ungraded, skipped, _ = await slack.upload(b"question,reference,prediction\nA,x,x\nB,,x\nC,x,x,x\n")
    assert shows_message(summary, "summary.counts", count=3, passed=1, failed=0, undecided="", ungraded=1, skipped=1)
    assert format_row_title(2, "UNGRADED") in get_visible_text(ungraded)
    assert shows_message(skipped, "row.skipped_at", row=3, line=4)


async def test_unclear_columns_are_asked_about_with_menus(slack):
    (message,) = await slack.upload(b"Ask,Gold one,Bot said\nCapital?,Tokyo,Tokyo\n")
    assert shows_message(message, "run.which_columns")
    await slack.click(message, "use_columns", values={"question": "0", "reference": "1", "prediction": "2"})
    assert shows_message(message, "summary.counts", passed=1, count=1)
    assert "reference ← “Gold one”" in get_visible_text(message)


def get_selected_options(message):
    menus = {block["block_id"].split()[0]: block["accessory"] for block in message["blocks"] if "accessory" in block}
    return {name: menu["initial_option"]["text"]["text"] for name, menu in menus.items() if "initial_option" in menu}


async def select_option(slack, message, name, text):
    block = next(block for block in message["blocks"] if block.get("block_id", "").startswith(name))
    value = next(option["value"] for option in block["accessory"]["options"] if option["text"]["text"].startswith(text))
    await slack.click(message, block["accessory"]["action_id"], values={block["block_id"]: value})


async def test_the_header_menu_can_select_and_deselect_no_header(slack):
    (message,) = await slack.upload(b"Capital of Peru?,Lima,Lima\nHub price?,$49,$59\nTrial?,14 days,14 days\n")
    await select_option(slack, message, "header", get_text("run.no_header"))
    assert get_selected_options(message)["question"] == "column 1: Capital of Peru?"
    await select_option(slack, message, "header", get_text("run.header_on", line=1, cells=""))
    assert "question" not in get_selected_options(message)
    await select_option(slack, message, "header", get_text("run.no_header"))
    await slack.click(message, "use_columns")
    assert shows_message(message, "summary.counts", count=3, passed=2, failed=1)


async def test_a_workbook_with_several_sheets_is_asked_about(slack):
    header = ("question", "reference", "prediction")
    workbook = as_xlsx(March=[header, ("Q?", "a", "a")], April=[header[::-1], ("1", "2", "Q?"), ("c", "c", "R?")])
    (message,) = await slack.upload(workbook, "months.xlsx")
    assert get_selected_options(message)["sheet"] == "March"
    await select_option(slack, message, "sheet", "April")
    await slack.click(message, "use_columns")
    assert shows_message(message, "summary.counts", count=2, passed=1, failed=1)
    assert shows_message(message, "file.sheets", title="April")


async def test_one_column_in_two_roles_is_asked_about_again(slack):
    (message,) = await slack.upload(b"Ask,Gold one,Bot said\nCapital?,Tokyo,Tokyo\n")
    await slack.click(message, "use_columns", values={"question": "0", "reference": "1", "prediction": "0"})
    assert shows_message(message, "columns.twice", name="Ask", role="question", other="prediction")
    prediction_block_id = next(
        block["block_id"] for block in message["blocks"] if block.get("block_id", "").startswith("prediction")
    )
    await slack.click(message, "use_columns", values={prediction_block_id: "2"})
    assert shows_message(message, "summary.counts", passed=1, count=1)


async def test_thinking_is_kept_in_the_trace_and_not_graded(slack):
    summary, *_ = await slack.upload(as_csv([("Capital?", "Tokyo", "<think>Tokyo?</think>\nOsaka")]))
    await slack.click(slack.get_row_message(summary, 1), "trace")
    assert shows_message(summary, "summary.counts", passed=0, failed=1, count=1)
    assert "<think>Tokyo?</think>" in get_visible_text(slack.form)


async def test_a_file_without_answers_is_saved_as_a_dataset(slack):
    (message,) = await slack.upload(b"question,answer\nCapital?,Tokyo\n", "gold.csv")
    assert shows_message(message, "saving.created", name="gold", version=1, cases=get_text("datasets.cases", count=1))
    assert shows_message(message, "run.no_answers")


async def test_an_unreadable_file_reports_the_cause(slack):
    (message,) = await slack.upload(b"GIF89a", "notes.gif")
    assert shows_message(message, "file.format")


async def test_a_request_can_be_retried_after_an_invitation(slack):
    await slack.type("/evaluate", UNJOINED_CHANNEL)
    (hint,) = await slack.submit(file=[slack.add_file(FAQ)])
    assert "/invite @Gradebot" in get_visible_text(hint)
    await slack.type("/invite @Gradebot", UNJOINED_CHANNEL)
    summary, *_ = await slack.click(hint, "try_again")
    assert (summary["channel"], FAQ_PASS_RATE in get_visible_text(summary)) == (UNJOINED_CHANNEL, True)


async def test_a_costly_run_needs_confirmation_and_a_cached_run_does_not(low_confirmation_threshold, endpoint, slack):
    (message,) = await slack.upload(as_csv(build_numbered_rows(8)))
    assert shows_message(message, "run.confirm", calls=8)
    assert endpoint.calls == []
    stale_message = dict(message)
    await slack.click(message, "approve")
    assert format_usage(8, 960) in get_visible_text(message)

    summary, *_ = await slack.upload(as_csv(build_numbered_rows(9)))
    assert f"{format_usage(1, 120)} · {get_text('summary.cached', cached=8)}" in get_visible_text(summary)

    message.update(stale_message)
    (refusal,) = await slack.click(message, "approve")
    assert shows_message(refusal, "error.stale_button")


async def test_a_declined_run_costs_nothing(low_confirmation_threshold, endpoint, slack):
    (message,) = await slack.upload(as_csv(build_numbered_rows(8)))
    await slack.click(message, "decline")
    assert shows_message(message, "trouble.cancelled")
    assert endpoint.calls == []


async def test_cancelling_by_command_withdraws_the_confirmation_and_resuming_restores_it(
    low_confirmation_threshold, endpoint, slack
):
    (message,) = await slack.upload(as_csv(build_numbered_rows(8)))
    await slack.type("/gradebot cancel 1")
    assert shows_message(message, "trouble.cancelled")
    await slack.click(message, "resume")
    assert endpoint.calls == []
    await slack.click(message, "approve")
    assert len(endpoint.calls) == 8


async def test_cancelling_from_a_shared_channel_withdraws_the_confirmation(low_confirmation_threshold, endpoint, slack):
    await slack.type("/invite @Gradebot", UNJOINED_CHANNEL)
    (message,) = await slack.upload(as_csv(build_numbered_rows(8)))
    await slack.type("/gradebot share run 1 #random")
    await slack.type("/gradebot cancel 1", UNJOINED_CHANNEL, user="UOTHER")
    assert "approve" not in get_action_ids(message)


async def test_a_row_that_repeats_is_estimated_and_paid_for_once(low_confirmation_threshold, endpoint, slack):
    (message,) = await slack.upload(as_csv(build_numbered_rows(6) * 3))
    assert shows_message(message, "run.confirm", calls=6)
    await slack.click(message, "approve")
    assert len(endpoint.calls) == 6


@pytest.mark.slow
async def test_progress_cancel_and_resume_in_one_message(endpoint, slack, monkeypatch):
    monkeypatch.setattr("bot.slack.jobs.progress.UPDATE_INTERVAL_SECONDS", 0.05)

    async def fail_once_cancelled():
        await wait_until(lambda: shows_message(slack.bot_messages[0], "stage.cancelling"))
        return build_error_response(500)

    endpoint.script = lambda call: fail_once_cancelled() if call.number > 10 else None
    await slack.you.type(MAIN_CHANNEL, "@Gradebot", [slack.add_file(as_csv(build_numbered_rows(60)))])
    await wait_until(
        lambda: (
            slack.bot_messages
            and shows_message(slack.bot_messages[0], "stage.grading", done=10, total=60)
            and endpoint.in_flight == 16
        )
    )
    (message,) = slack.bot_messages

    endpoint.script = lambda call: None
    await slack.you.type(MAIN_CHANNEL, "/grade q | a | a")
    await wait_until(lambda: slack.bot_messages[-1]["text"] == "✅ CORRECT")

    await slack.click(message, "cancel")
    assert shows_message(message, "trouble.cancelled")
    assert shows_message(message, "summary.doubt_ungraded", count=50)
    await slack.click(message, "resume")
    assert shows_message(message, "summary.counts", passed=45, failed=15, undecided="", ungraded=0)


async def test_a_stopped_run_says_why_and_ungraded_rows_are_retried_alone(endpoint, slack):
    endpoint.script = lambda call: build_error_response(429, code="insufficient_quota")
    (message,) = await slack.upload(as_csv(build_numbered_rows(8)))
    assert shows_message(message, "model.quota")
    endpoint.script = lambda call: "Hmm." if call.material["question"] == "Question 2?" else None
    await slack.click(message, "resume")
    assert shows_message(message, "summary.counts", passed=5, failed=2, undecided="", ungraded=1)

    endpoint.script, call_count = lambda call: None, len(endpoint.calls)
    (file,) = await slack.click(message, "retry")
    assert (len(endpoint.calls) - call_count, get_action_ids(message)) == (1, ["export"])
    assert from_csv(slack.get_file_contents(file))[1]["outcome"] == "passed"


@pytest.mark.parametrize("method", ["chat.postMessage", "chat.update", "files.info", "files.completeUploadExternal"])
async def test_rate_limits_and_outages_at_slack_only_delay_the_report(slack, faults, method):
    rate_limit_response = web.json_response(
        {"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "0"}
    )
    faults[method] += [rate_limit_response, web.Response(status=503, text="<html>", content_type="text/html")]
    summary, *thread = await slack.upload(FAQ)
    assert (FAQ_PASS_RATE in get_visible_text(summary), len(thread), faults[method]) == (True, 8, [])


async def test_rejected_blocks_still_deliver_the_verdict(slack, faults):
    faults["chat.postMessage"].append(web.json_response({"ok": False, "error": "invalid_blocks"}))
    (reply,) = await slack.type("/grade q | b | b")
    assert get_visible_text(reply) == "✅ CORRECT"


async def test_a_sign_in_page_is_not_parsed_as_the_file(slack, faults):
    file = slack.add_file(FAQ)
    faults[file].append(web.Response(text="<html>Sign in", content_type="text/html"))
    (message,) = await slack.type("@Gradebot", files=[file])
    assert "files:read" in get_visible_text(message)


async def test_the_token_does_not_follow_a_redirect_elsewhere(endpoint, slack, faults):
    file = slack.add_file(FAQ)
    faults[file].append(web.Response(status=307, headers={"Location": os.environ["OPENAI_BASE_URL"] + "/file"}))
    (message,) = await slack.type("@Gradebot", files=[file])
    assert shows_message(message, "error.file_download")
    assert endpoint.requests == 0


@pytest.mark.parametrize("kind", ["csv", "xlsx", "jsonl", "html", "xml"])
async def test_exports_arrive_in_the_thread(slack, kind):
    summary, *_ = await slack.upload(FAQ)
    (file,) = await slack.click(summary, "export", f"1:{kind}")
    assert (file["thread_ts"], file["files"][0]["name"]) == (summary["ts"], f"run-1.{kind}")


async def test_datasets_get_versions_and_can_be_downloaded_and_deleted(slack):
    for rows in ([("A", "x", "x")], [("A", "x", "another answer")], [("A", "y", "y")]):
        *_, last = await slack.upload(as_csv(rows), "faq.csv")
    await slack.click(last, "save_merge")
    (listing,) = await slack.type("/gradebot datasets")
    assert (
        f"faq  v2 · {get_text('datasets.cases', count=1)} · {get_text('datasets.runs', count=3)}"
        in get_visible_text(listing)
    )
    latest = next(node["options"][0]["value"] for node in walk_nodes(listing) if node.get("action_id") == "download")
    files = [*await slack.click(listing, "download", latest), *await slack.type("/gradebot download faq@1")]
    assert [from_csv(slack.get_file_contents(file))[0]["reference"] for file in files] == ["y", "x"]

    (refusal,) = await slack.click(listing, "delete_dataset", user="UOTHER")
    assert shows_message(refusal, "error.not_creator")
    await slack.click(listing, "delete_dataset")
    assert shows_message(listing, "datasets.deleted", name="faq")
    assert shows_message((await slack.type("/gradebot runs"))[0], "run.none")


async def test_one_channel_sees_nothing_of_anothers(slack):
    await slack.upload(FAQ, "faq.csv")
    for command, reply in {
        "runs": get_text("run.none"),
        "show 1": get_text("error.no_run_here", run=1),
        "cancel 1": get_text("error.no_run_here", run=1),
        "datasets": get_text("datasets.none_here"),
        "download faq": get_text("error.no_dataset", name="faq"),
    }.items():
        assert reply in get_visible_text((await slack.type(f"/gradebot {command}", UNJOINED_CHANNEL))[0])


@pytest.mark.parametrize("text", ["/gradebot", "/gradebot help", "/gradebot frobnicate", "@Gradebot hello"])
async def test_help(slack, text):
    (reply,) = await slack.type(text)
    assert shows_message(reply, "help.grade.usage")
