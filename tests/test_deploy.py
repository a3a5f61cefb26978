import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.data import EXAMPLES, ROOT
from tests.support.processes import start_process
from tests.support.slack import set_sandbox_environment

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text("utf-8")
EXPOSED_PORT = re.search(r"^EXPOSE (\d+)", DOCKERFILE, re.M)[1]


def read_config_lines(path):
    return [line for line in (ROOT / path).read_text("utf-8").splitlines() if line and not line.startswith("#")]


def test_the_pins_are_names_and_versions_that_satisfy_the_project():
    pins = [re.fullmatch(r"([\w.-]+)==([\w.]+)", line) for line in read_config_lines("deploy/requirements.txt")]
    assert all(pins)
    versions = {canonicalize_name(pin[1]): pin[2] for pin in pins}
    for requirement in map(Requirement, PROJECT["project"]["dependencies"]):
        assert versions[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def list_build_context(checkout):
    """Return the files in Docker's build context. The last rule that matches a file or a parent directory applies."""
    ignored = set()
    for rule in read_config_lines(".dockerignore"):
        matched = {path for match in checkout.glob(rule.removeprefix("!")) for path in (match, *match.rglob("*"))}
        ignored = ignored - matched if rule.startswith("!") else ignored | matched
    return {path.relative_to(checkout) for path in set(checkout.rglob("*")) - ignored if path.is_file()}


def start_health_check(port):
    """Start the image's health check with `port` substituted for the exposed port."""
    _, *arguments = json.loads(re.search(r"^ +CMD (.*)", DOCKERFILE, re.M)[1])
    return start_process(
        *(argument.replace(EXPOSED_PORT, str(port)) for argument in arguments), program=[sys.executable]
    )


def get_image_arguments():
    return json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.M)[1])


def get_systemd_arguments():
    return shlex.split(
        next(line for line in read_config_lines("deploy/gradebot.service") if line.startswith("ExecStart="))
    )[1:]


@pytest.mark.slow
def test_the_build_context_runs_an_evaluation_and_contains_no_secret():
    checkout = shutil.copytree(ROOT, Path("checkout"), ignore=shutil.ignore_patterns(".*", "__pycache__", "*.db*"))
    secret_paths = {Path(name) for name in (".env", "gradebot.db", "gradebot.toml", "deploy/.env")}
    for path in secret_paths:
        (checkout / path).write_text("secret")
    context = list_build_context(checkout)
    assert not context & secret_paths
    assert set(map(Path, ("pyproject.toml", PROJECT["project"]["readme"], "deploy/requirements.txt"))) <= context
    for path in context:
        ("image" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(checkout / path, "image" / path)
    # With -S, the dependencies are found and an editable install of the checkout is not.
    os.environ["PYTHONPATH"] = sysconfig.get_path("purelib")
    command = [sys.executable, "-S", "-m", "bot", "evaluate", EXAMPLES / "faq-ja.csv", "--json"]
    stdout = subprocess.run(command, cwd="image", stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(stdout)["evaluators"]["qa"].items() >= {"passed": 1, "ungraded": 0}.items()


@pytest.mark.slow
@pytest.mark.parametrize("get_arguments", [get_image_arguments, get_systemd_arguments])
async def test_the_deployed_command_starts_a_server_that_is_healthy_and_stops_cleanly(get_arguments, sandbox, port):
    set_sandbox_environment(sandbox)
    # A deployment binds to all interfaces; the test binds to loopback.
    overrides = {"0.0.0.0": "127.0.0.1", EXPOSED_PORT: port}
    assert overrides.keys() <= set(get_arguments())
    async with start_process(*(overrides.get(argument, argument) for argument in get_arguments())) as server:
        assert await server.stdout.readline(), await server.stderr.read()
        async with start_health_check(port) as check:
            assert await check.wait() == 0
        server.terminate()
        assert await server.wait() == 0


@pytest.mark.slow
@pytest.mark.parametrize(("status", "exit_status"), [(200, 0), (503, 1)])
async def test_the_images_health_check_follows_the_status(status, exit_status):
    async def handle_health(_):
        return web.Response(status=status)

    app = web.Application()
    app.router.add_get("/health", handle_health)
    async with Server(app) as server, start_health_check(server.port) as check:
        assert await check.wait() == exit_status
