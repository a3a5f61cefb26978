import json
import os
import socket
from collections import defaultdict

import pytest
from aiohttp import web
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from bot.cli.main import main
from bot.sandbox.server import open_sandbox
from evaluators.models.providers import PROVIDERS
from tests.support.endpoint import ScriptedEndpoint
from tests.support.slack import run_bot

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

KEY_VARIABLES = {provider.key_variable for provider in PROVIDERS.values()}


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Use an empty working directory, unset the developer's API keys, and shorten retry delays."""
    monkeypatch.chdir(tmp_path)
    original_environment = dict(os.environ)
    for name in original_environment:
        if name.startswith(("OPENAI_", "AZURE_OPENAI_", "SLACK_", "GRADEBOT_")) or name in KEY_VARIABLES:
            del os.environ[name]
    os.environ["GRADEBOT_TRACEBACK"] = "1"
    monkeypatch.setattr("evaluators.models.endpoint.INITIAL_BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr("bot.operations.runtime.jobs.INITIAL_DELAY_SECONDS", 0.01)
    monkeypatch.setattr("bot.slack.sender.POST_INTERVAL_SECONDS", 0.0)
    yield
    os.environ.clear()
    os.environ.update(original_environment)


@pytest.fixture
def endpoint(isolated, request):
    server = ScriptedEndpoint()
    os.environ["OPENAI_BASE_URL"] = server.url
    # The library caches per-server state by URL and key, and ports get reused.
    os.environ["OPENAI_API_KEY"] = f"sk-test-{abs(hash(request.node.nodeid))}"
    yield server
    server.close()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def faults():
    """Queues of responses that replace the sandbox's, one per request, keyed by the last path segment.

    A callable entry is a middleware for that one request.
    """
    return defaultdict(list)


@pytest.fixture
async def sandbox(faults):
    @web.middleware
    async def inject_fault(request, handler):
        queue = faults[request.path.rpartition("/")[2]]
        response = queue.pop(0) if queue else None
        if response is None or isinstance(response, web.StreamResponse):
            return await handler(request) if response is None else response
        return await response(request, handler)

    async with open_sandbox(0, [inject_fault]) as server:
        yield server


@pytest.fixture
async def slack(sandbox):
    """A driver for the running bot. Request `endpoint` before this fixture to configure a model."""
    async with run_bot(sandbox) as driver:
        yield driver


@pytest.fixture
def gradebot():
    """A function that runs a command and asserts its exit status. With --json, it returns the parsed output."""

    def run_command(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        # A crash also exits with status 3, and must not be accepted as an expected failure.
        assert "GRADEBOT_TRACEBACK" not in result.stderr, result.output
        return json.loads(result.stdout) if "--json" in arguments and result.stdout else result.output

    return run_command
