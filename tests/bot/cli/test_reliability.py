"""Runs with endpoint faults and killed processes."""

import asyncio
import json
import os
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from aiohttp import web

from evaluators.models.prices import Price
from tests.support.data import build_numbered_rows, get_outcome_counts, read_jsonl, write_dataset
from tests.support.endpoint import build_error_response, wait_forever
from tests.support.messages import get_text, has_message
from tests.support.processes import start_process
from tests.support.slack import wait_until


def get_row_number(call):
    return int(call.material["question"].split()[1].rstrip("?"))


@pytest.mark.slow
async def test_kill_9_amid_every_kind_of_fault_loses_only_the_requests_in_flight(endpoint, gradebot):
    Path("gradebot.toml").write_text("timeout = 2")
    faults = [
        lambda: build_error_response(429, headers={"Retry-After": "0.05"}),
        lambda: build_error_response(500),
        lambda: web.Response(text="<html>Bad gateway</html>", content_type="text/html"),
        wait_forever,
    ]
    attempt_counts, billed_counts = Counter(), Counter()

    def script(call):
        row = get_row_number(call)
        attempt_counts[row] += 1
        if row % 25 == 0 and attempt_counts[row] == 1:
            return faults[row // 25 % 4]()
        billed_counts[row] += 1
        return None

    endpoint.script, endpoint.delay = script, 0.02
    async with start_process("evaluate", write_dataset(300), "--concurrency", 8):
        await wait_until(lambda: len(billed_counts) >= 150)
    before = await asyncio.to_thread(gradebot, "show", 1, "--json")
    assert (before["status"], sum(get_outcome_counts(before))) == ("interrupted", 300)

    async with start_process("resume", 1, "--json") as process:
        stdout, _ = await process.communicate()
    assert (process.returncode, get_outcome_counts(json.loads(stdout))) == (0, (225, 75, 0))
    assert 300 <= billed_counts.total() <= 300 + 8


@pytest.mark.slow
async def test_a_live_run_cannot_be_resumed_twice_and_can_be_cancelled_from_elsewhere(endpoint, gradebot):
    endpoint.delay = 0.2
    async with start_process("evaluate", write_dataset(5000), "--concurrency", 2) as process:
        await wait_until(lambda: endpoint.calls)
        assert has_message(await asyncio.to_thread(gradebot, "resume", 1, status=2), "error.already_running")
        await asyncio.to_thread(gradebot, "cancel", 1)
        assert await process.wait() == 3
    summary = await asyncio.to_thread(gradebot, "show", 1, "--json")
    assert (summary["status"], sum(get_outcome_counts(summary)[:2])) == ("cancelled", len(endpoint.calls))


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_keeps_the_replies_in_flight(endpoint, stop):
    endpoint.delay = 0.2
    async with start_process("evaluate", write_dataset(5000), "--json") as process:
        await wait_until(lambda: endpoint.calls)
        process.send_signal(stop)
        stdout, stderr = await process.communicate()
    assert (process.returncode, sum(get_outcome_counts(json.loads(stdout))[:2])) == (3, len(endpoint.calls))
    assert b"gradebot resume 1" in stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause", "max_requests"),
    [
        (lambda: build_error_response(401), get_text("model.key", status=401, variable="OPENAI_API_KEY"), 4),
        (
            lambda: build_error_response(404, code="model_not_found"),
            get_text("model.unknown", model="gpt-6-luna", detail="No."),
            4,
        ),
        (lambda: build_error_response(429, code="insufficient_quota"), get_text("model.quota", detail="No."), 4),
        (lambda: build_error_response(400, "The model `foo` does not exist."), "does not exist", 63),
        (lambda: build_error_response(503), "HTTP 503", 27),
        (lambda: web.Response(text="<html>", content_type="text/html"), get_text("model.not_a_reply"), 27),
        (wait_forever, get_text("model.timeout", seconds=0.1), 27),
    ],
)
def test_a_persistent_endpoint_error_stops_the_run_early_and_it_resumes(endpoint, gradebot, fault, cause, max_requests):
    Path("gradebot.toml").write_text("timeout = 0.1" if fault is wait_forever else "")
    endpoint.script = lambda call: fault()
    stopped = gradebot(
        "evaluate", write_dataset(200), "-e", "qa", "-e", "exact_match", "--concurrency", 4, "--json", status=3
    )
    assert (stopped["status"], get_outcome_counts(stopped), get_outcome_counts(stopped, "exact_match")) == (
        "stopped",
        (0, 0, 200),
        (150, 50, 0),
    )
    assert cause in stopped["error"]
    assert len(endpoint.calls) <= max_requests
    endpoint.script = lambda call: None
    Path("gradebot.toml").unlink()
    assert get_outcome_counts(gradebot("resume", 1, "--json")) == (150, 50, 0)


def test_no_server_at_all_stops_the_run(endpoint, gradebot):
    endpoint.close()
    assert has_message(gradebot("evaluate", write_dataset(200), status=3), "model.unreachable")


def test_a_short_run_with_no_reply_at_all_is_not_called_finished(endpoint, gradebot):
    endpoint.script = lambda call: build_error_response(500)
    assert gradebot("evaluate", write_dataset(2), "--json", status=3)["status"] == "stopped"


@pytest.mark.slow
def test_rows_that_always_fail_are_ungraded_uncached_and_retried_alone(endpoint, gradebot):
    faults = {
        1: lambda: build_error_response(500),
        2: lambda: "Maybe.",
        3: lambda: build_error_response(400, code="content_filter"),
    }
    endpoint.script = lambda call: faults.get(get_row_number(call) % 20, lambda: None)()
    summary = gradebot("evaluate", write_dataset(100), "--output", "out.jsonl", "--json")
    assert (get_outcome_counts(summary), summary["evaluators"]["qa"]["mean"]) == ((60, 25, 15), 60 / 85)
    assert read_jsonl(Path("out.jsonl"))[1]["raw_reply"] == "Maybe."
    endpoint.script, endpoint.calls = lambda call: None, []
    os.environ["GRADEBOT_JUDGE_MODEL"] = "changed-meanwhile"
    assert get_outcome_counts(gradebot("resume", 1, "--json")) == (75, 25, 0)
    assert Counter(call.body["model"] for call in endpoint.calls) == {"gpt-6-luna": 15}


@pytest.mark.parametrize(
    "fault",
    [
        lambda: build_error_response(403, "Flagged by moderation"),
        lambda: build_error_response(429, "Request too large"),
    ],
)
def test_a_rejected_request_leaves_only_its_row_ungraded(endpoint, gradebot, fault):
    endpoint.script = lambda call: fault() if get_row_number(call) == 1 else None
    assert get_outcome_counts(gradebot("evaluate", write_dataset(8), "--json")) == (5, 2, 1)
    assert all("response_format" in call.body for call in endpoint.calls)


def test_identical_rows_are_paid_for_once(endpoint, gradebot):
    assert (
        get_outcome_counts(gradebot("evaluate", write_dataset(build_numbered_rows(1) * 20), "--json")),
        len(endpoint.calls),
    ) == ((20, 0, 0), 1)


def test_nan_embeddings_are_ungraded(endpoint, gradebot):
    endpoint.vectors = {"item 1": [float("nan"), 1]}
    assert get_outcome_counts(
        gradebot("evaluate", write_dataset(1), "-e", "embedding_distance", "--json", status=3), "embedding_distance"
    ) == (0, 0, 1)


@pytest.mark.parametrize("setting", [{"OPENAI_BASE_URL": "http://127.0.0.1:port/v1"}, {"OPENAI_API_KEY": "“sk-1”"}])
def test_a_mistyped_address_or_key_is_bad_input(endpoint, gradebot, setting):
    os.environ.update(setting)
    assert has_message(gradebot("evaluate", write_dataset(1), status=2), "cli.error")


@pytest.mark.slow
def test_the_cache_is_by_content_judge_and_prompt(endpoint, gradebot):
    endpoint.script = lambda call: (
        "CORRECT\nRating: [[8]]" if "rate" in call.body["messages"][0]["content"][:9] else None
    )

    def count_calls(rows, *options):
        return gradebot("evaluate", write_dataset(rows), *options, "--json")["usage"]["calls"]

    rows = build_numbered_rows(10)
    assert (
        count_calls(rows),
        count_calls(rows[::-1]),
        count_calls([*rows[1:], ("Question 1?", "item 1", "edited")]),
    ) == (10, 0, 1)
    assert count_calls(rows, "--no-cache") == 10
    assert (count_calls(rows, "-e", "score_string"), count_calls(rows, "-e", "score_string:threshold=9")) == (10, 0)
    os.environ["GRADEBOT_JUDGE_MODEL"] = "another"
    assert (count_calls(rows), len(endpoint.calls)) == (10, 41)


@pytest.mark.slow
def test_embeddings_go_in_batches_are_cached_and_one_bad_text_costs_one_row(endpoint, gradebot):
    endpoint.script = lambda call: build_error_response(400, "Too long") if "item 7" in call.body["input"] else None
    summary = gradebot("evaluate", write_dataset(600), "-e", "embedding_distance", "--json")
    assert get_outcome_counts(summary, "embedding_distance") == (449, 150, 1)
    assert len(endpoint.calls) < 40
    endpoint.script, endpoint.calls = lambda call: None, []
    gradebot("evaluate", "rows.csv", "-e", "embedding_distance")
    assert [call.body["input"] for call in endpoint.calls] == [["item 7"]]


@pytest.mark.slow
def test_retry_after_delays_every_request(endpoint, gradebot):
    endpoint.script = lambda call: build_error_response(429, headers={"Retry-After": "1"}) if call.number == 1 else None
    assert get_outcome_counts(gradebot("evaluate", write_dataset(4), "--concurrency", 1, "--json")) == (3, 1, 0)
    assert endpoint.calls[1].received_at - endpoint.calls[0].received_at >= 1


@pytest.mark.slow
def test_429_responses_reduce_concurrency_to_the_servers_limit(endpoint, gradebot):
    async def limit_concurrency(call):
        if endpoint.in_flight > 4:
            return build_error_response(429)
        return await asyncio.sleep(0.02)

    endpoint.script = limit_concurrency
    assert get_outcome_counts(gradebot("evaluate", write_dataset(200), "--concurrency", 32, "--json")) == (150, 50, 0)
    assert len(endpoint.calls) < 350


def test_tokens_and_cost_come_from_the_replies_and_the_set_price(endpoint, gradebot):
    os.environ["GRADEBOT_JUDGE_MODEL"] = "in-house"
    usage = [get_text("summary.calls", count=10), get_text("summary.tokens", tokens=1200), get_text("summary.no_price")]
    assert " · ".join(usage) in gradebot("evaluate", write_dataset(10))
    Path("gradebot.toml").write_text("[prices]\nin-house = { input = 1000, output = 2000 }")
    assert "$1.40" in gradebot("evaluate", "rows.csv", "--no-cache")


def test_a_password_in_the_address_is_refused_and_not_shown(endpoint, gradebot):
    os.environ["OPENAI_BASE_URL"] = endpoint.url.replace("//", "//me:hunter2@")
    output = gradebot("evaluate", write_dataset(1), status=2)
    assert (has_message(output, "model.password"), "hunter2" in output) == (True, False)


@pytest.mark.slow
def test_no_result_is_stored_without_its_cost_while_the_prices_load(endpoint, gradebot, monkeypatch):
    stored_counts = []

    def get_price_slowly(model):
        if not stored_counts:
            time.sleep(0.5)
            with closing(sqlite3.connect("gradebot.db")) as db:
                stored_counts.extend(
                    db.execute("select count(*), (select total(calls) from usage) from results").fetchone()
                )
        return Price(1, 1)

    monkeypatch.setattr("bot.operations.runtime.services.get_list_price", get_price_slowly)
    assert gradebot("evaluate", write_dataset(5), "--json")["usage"]["calls"] == 5
    assert stored_counts[0] == stored_counts[1]
