import os

import pytest

from bot.operations.runtime.services import open_services
from bot.server.process import serve_socket_mode
from tests.support.front_ends import FrontEnds
from tests.support.slack import SlackDriver, build_sandbox_settings


@pytest.fixture
async def front_ends(sandbox, port, gradebot):
    os.environ["GRADEBOT_API_TOKEN"] = "a-long-token"
    async with (
        open_services(build_sandbox_settings(sandbox)) as services,
        serve_socket_mode(services, ("127.0.0.1", port)) as bot,
    ):
        yield FrontEnds(SlackDriver(sandbox, bot), f"http://127.0.0.1:{port}")
