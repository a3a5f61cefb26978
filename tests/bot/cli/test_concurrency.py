import asyncio
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.data import get_outcome_counts, write_dataset

pytestmark = pytest.mark.slow

CONCURRENCY = 150


def reply_once_all_are_in_flight(endpoint, make_reply):
    barrier = asyncio.Barrier(CONCURRENCY)

    async def reply(call):
        await barrier.wait()
        return make_reply()

    endpoint.script = reply
    return write_dataset([(f"Question {index}?", "a", "It is a") for index in range(CONCURRENCY)])


def test_an_http_target_has_as_many_connections_as_its_concurrency(endpoint, gradebot):
    Path("gradebot.toml").write_text(
        f'[targets.app]\nkind = "http"\nurl = "{endpoint.url}/ask"\nconcurrency = {CONCURRENCY}\ntimeout = 10'
    )
    path = reply_once_all_are_in_flight(endpoint, lambda: web.json_response({"answer": "a"}))
    summary = gradebot("evaluate", path, "--target", "app", "-e", "exact_match", "--json")
    assert get_outcome_counts(summary, "exact_match") == (CONCURRENCY, 0, 0)


def test_a_model_endpoint_has_as_many_connections_as_its_concurrency(endpoint, gradebot):
    Path("gradebot.toml").write_text(f"concurrency = {CONCURRENCY}\ntimeout = 10")
    path = reply_once_all_are_in_flight(endpoint, lambda: None)
    assert get_outcome_counts(gradebot("evaluate", path, "-e", "qa", "--json")) == (CONCURRENCY, 0, 0)
