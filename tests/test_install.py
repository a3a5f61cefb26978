"""The installed package, without access to the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import aiohttp
import pytest

from bot.sandbox.workspace import MAIN_CHANNEL
from tests.support.data import EXAMPLES, ROOT
from tests.support.processes import start_process

pytestmark = pytest.mark.slow


def run_command(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def build_wheel(source):
    run_command(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", source)
    return next(Path.cwd().glob("*.whl"))


def create_git_repository(source):
    for command in ("init --quiet", "add .", "-c user.name=test -c user.email=test@example.com commit --quiet -m test"):
        run_command("git", *command.split(), cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("build_package", [build_wheel, create_git_repository])
async def test_demo_and_evaluate_run_from_an_install(build_package, tmp_path):
    source = tmp_path / "source"
    for name in ("bot", "evaluators", "storage"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    run_command(sys.executable, "-m", "venv", "--without-pip", "env")
    run_command(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "env/bin/python",
        "install",
        "--quiet",
        "--no-deps",
        build_package(source),
    )
    shutil.rmtree(source)
    # This exposes the dependencies but not the checkout, since .pth files are not read from PYTHONPATH.
    os.environ["PYTHONPATH"] = sysconfig.get_path("purelib")

    summary = json.loads(
        run_command("env/bin/gradebot", "evaluate", EXAMPLES / "faq-ja.csv", "-o", "out.html", "--json")
    )
    assert summary["evaluators"]["qa"].items() >= {"passed": 1, "ungraded": 0}.items()
    async with start_process("demo", "--port", 0, "--no-browser", program=["env/bin/gradebot"]) as demo:
        url = re.search(r"http\S+", (await demo.stdout.readline()).decode())[0]
        async with aiohttp.ClientSession(url, raise_for_status=True) as http:
            assert "Gradebot sandbox" in await (await http.get("/")).text()
            await http.post("/page/type", json={"channel": MAIN_CHANNEL, "text": "/grade q | b | b"})
            async for line in (await http.get("/page/changes")).content:
                if rb"\u2705 CORRECT" in line:
                    break
        demo.terminate()
        assert await demo.wait() == 0
