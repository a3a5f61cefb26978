"""People in Slack and callers of the API use the operator's Python checks, and never supply their own."""

import asyncio
import os
from pathlib import Path

import aiohttp
import pytest

from bot.operations.runtime.services import open_services
from bot.sandbox.workspace import MAIN_CHANNEL
from bot.server.process import serve_socket_mode
from evaluators.version import VERSION, VERSION_HEADER
from tests.support.data import as_csv
from tests.support.messages import get_text
from tests.support.slack import build_sandbox_settings, get_visible_text, shows_message, walk_nodes
from tests.support.suites import build_answers_csv, define_target
from tests.support.suites import submit_suite_runs as run_by_operator

pytestmark = pytest.mark.slow

REFUSAL = get_text("python.operator_only")
SPECS = ["unlisted.py:check", "python:unlisted.py:check", "PYTHON:function=unlisted.py:check"]


@pytest.fixture(autouse=True)
def project(isolated):
    """Configure a check from checks.py, and assert on teardown that unlisted.py was never imported."""
    Path("checks.py").write_text("def is_item(case, answer): return 'item' in answer.prediction, 'first wording'")
    Path("unlisted.py").write_text("open('ran.txt', 'w').close()\ndef check(case, answer): return True")
    define_target('[checks.items]\nkind = "python"\nfunction = "checks.py:is_item"')
    marker_path = Path("ran.txt").resolve()
    yield
    assert not marker_path.exists()


async def test_a_named_check_is_used_by_name_and_an_edit_is_seen_at_once(slack):
    assert "first wording" in get_visible_text((await slack.type("/grade -e items item 1"))[-1])
    Path("checks.py").write_text(Path("checks.py").read_text().replace("first", "other"))
    assert "other wording" in get_visible_text((await slack.type("/grade -e items item 1"))[-1])
    messages = await slack.upload(build_answers_csv(wrong=(1,)), text="@Gradebot -e items")
    assert shows_message(messages[0], "summary.counts", passed=29, failed=1)


async def test_a_command_or_a_mention_cannot_name_a_function(slack):
    for spec in [*SPECS, "checks.py:is_item"]:
        for text in (f"/grade -e {spec} item 1", f"/grade -e {spec}", f"@Gradebot -e {spec} item 1"):
            assert REFUSAL in get_visible_text((await slack.type(text))[-1]), text
    assert REFUSAL in get_visible_text((await slack.type(f"/evaluate -e {SPECS[2]}"))[-1])
    assert REFUSAL in get_visible_text((await slack.upload(build_answers_csv(), text=f"@Gradebot -e {SPECS[2]}"))[-1])
    assert shows_message(
        (await slack.upload(build_answers_csv(), text=f"@Gradebot -e {SPECS[0]}"))[-1], "python.operator_only"
    )
    assert slack.form is None


@pytest.mark.parametrize("command", ["/grade", "/evaluate"])
async def test_the_menus_do_not_offer_the_python_evaluator(command, slack):
    await slack.type(command)
    option_values = {node.get("value") for node in walk_nodes(slack.form)}
    assert option_values & {"qa", "python"} == {"qa"}


async def test_a_dataset_cannot_name_a_function(slack):
    header = ("question", "reference", "prediction", "function", "assert", "__expected")
    messages = await slack.upload(
        as_csv([("q", "a", "a", SPECS[0], SPECS[1], "python:file://unlisted.py:check")], header)
    )
    assert shows_message(messages[0], "summary.counts", count=1)


async def test_a_typed_check_runs_on_its_schedule_and_only_the_others_can_be_edited(clock, slack, gradebot):
    function_spec = "checks.py:is_item"
    await run_by_operator(gradebot, (), arguments=("--target", "app", "-e", function_spec))
    await slack.click((await slack.type("/gradebot suites"))[0], "edit_rules")
    for spec in [*SPECS, f"{function_spec},negate=true"]:
        assert REFUSAL in (await slack.you.submit_form({"suite_checks": f"{function_spec}\n{spec}"}))["suite_checks"]
    await slack.submit(suite_checks=f"exact_match\n{function_spec}")
    await slack.type("/gradebot schedule")
    await slack.submit(days="daily")
    await clock("2027-01-02T00:00Z", slack)
    run = await asyncio.to_thread(gradebot, "report", "faq", "--json")
    assert {name: counts["passed"] for name, counts in run["evaluators"].items()} == {"exact_match": 30, "is_item": 30}


async def test_the_api_takes_a_name_and_never_a_function(sandbox, gradebot, port):
    os.environ["GRADEBOT_API_TOKEN"], url = "a-made-up-token", f"http://127.0.0.1:{port}"
    Path("faq.csv").write_bytes(build_answers_csv(wrong=(1,)))
    command = ("evaluate", "faq.csv", "--suite", "faq", "--channel", MAIN_CHANNEL, "--server", url, "-e")
    async with (
        open_services(build_sandbox_settings(sandbox)) as services,
        serve_socket_mode(services, ("127.0.0.1", port)),
    ):
        run = await asyncio.to_thread(gradebot, *command, "items", "--json")
        assert run["evaluators"]["items"]["passed"] == 29
        for spec in SPECS:
            assert REFUSAL in await asyncio.to_thread(gradebot, *command, spec, status=2)
        table = {"kind": "python", "function": SPECS[0], "code_folder": str(Path.cwd())}
        options = {"evaluators": SPECS[:1], "suite": "faq", "code_folders": {SPECS[0]: "."}, "named": {SPECS[0]: table}}
        async with (
            aiohttp.ClientSession(headers={"Authorization": "Bearer a-made-up-token", VERSION_HEADER: VERSION}) as http,
            http.post(f"{url}/api/runs", json={"options": options, "dataset": run["dataset"]}) as response,
        ):
            assert REFUSAL in (await response.json())["error"]
