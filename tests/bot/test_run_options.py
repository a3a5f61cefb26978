"""`RunOptions` as the API receives them."""

import os
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient, TestServer

from bot.operations.runs.history import has_run
from bot.operations.runtime.context import Context
from bot.operations.runtime.jobs import JobRunner
from bot.operations.runtime.services import open_services
from bot.server.api import create_application
from bot.settings import Settings
from evaluators.version import VERSION, VERSION_HEADER
from tests.support.messages import has_message


@pytest.mark.parametrize(
    ("options", "expected_code"),
    [
        ({"target": "docs", "repeats": 2}, "experiment.not_on_server"),
        ({"target": "docs", "more_targets": ["grid"]}, "experiment.not_on_server"),
        ({"target": "grid"}, "experiment.choose_a_variant"),
    ],
)
async def test_the_api_rejects_an_experiment(options, expected_code):
    os.environ["GRADEBOT_API_TOKEN"] = "a-made-up-token"
    Path("gradebot.toml").write_text('[targets.grid]\nkind = "model"\nmodel = ["a", "b"]')
    headers = {"Authorization": "Bearer a-made-up-token", VERSION_HEADER: VERSION}
    async with open_services(Settings.load()) as services:
        context = Context.for_operator(services)
        async with TestClient(TestServer(create_application(context, JobRunner(services))), headers=headers) as client:
            response = await client.post("/api/runs", json={"options": {"suite": "faq", **options}, "dataset": "faq"})
            assert response.status == 400
            assert has_message((await response.json())["error"], expected_code)
        assert not await has_run(context, 1)
