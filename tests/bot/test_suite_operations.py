"""Operations that change a suite validate first, check the actor, and ask before they spend."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from bot.cli.common import UNFINISHED
from bot.operations.operating.sharing import share_resource
from bot.operations.records import CustomRule
from bot.operations.runtime.context import Actor, ActorRole, Context
from bot.operations.runtime.services import open_services
from bot.operations.suites import custom_rules, suites
from bot.operations.suites.regrading import regrade_baseline
from bot.operations.suites.suites import FieldError, SuiteEdit, edit_suite
from bot.settings import Settings
from evaluators import InputError
from tests.support.rules import try_rule
from tests.support.slack import run_bot, shows_message
from tests.support.suites import build_answers_csv, define_target, submit_suite_run


@pytest.fixture
async def context(gradebot, isolated):
    """The operator's context, with two runs of the suite `faq`."""
    for _ in range(2):
        await asyncio.to_thread(submit_suite_run, gradebot)
    async with open_services(Settings.load()) as services:
        yield Context.for_operator(services)


@pytest.mark.parametrize(
    ("field", "value"),
    [("judge", "unknown"), ("checks", ["unknown"]), ("must_pass", "999"), ("by", "unknown"), ("accept", 99)],
)
async def test_an_invalid_edit_names_its_field_and_stores_nothing(context, field, value):
    original = await suites.find_suite(context, "faq")
    with pytest.raises(FieldError) as raised:
        await edit_suite(context, SuiteEdit("faq", **{"floor": "80%", "accept": 2, field: value}))
    assert (raised.value.field, await suites.find_suite(context, "faq")) == (field, original)


async def test_a_member_of_another_channel_cannot_change_a_suite(context):
    rule = CustomRule("no_refund", "must_not_contain", "refund")
    await custom_rules.save_rule(context, await suites.find_suite(context, "faq"), rule)
    suite = await suites.find_suite(context, "faq")
    member = Context.create(context.services, Actor(ActorRole.MEMBER, "T1", "COTHER", "UOTHER"))
    for change in (
        custom_rules.save_rule(member, suite, CustomRule("other", "must_not_contain", "sorry")),
        custom_rules.remove_rule(member, suite, rule.version),
        suites.update_suite_rules(member, suite, {"floor": 0.5}),
    ):
        with pytest.raises(InputError) as raised:
            await change
        assert raised.value.notice.code == "error.suite_read_only"
    with pytest.raises(InputError) as raised:
        await edit_suite(member, SuiteEdit("faq", checks=["qa"]), code_directories={})
    assert (raised.value.notice.code, await suites.find_suite(context, "faq")) == ("error.operator_only", suite)


def run_on_terminal(reply, *arguments):
    """Run a command on a pseudo-terminal whose input is `reply`, and return its exit status."""
    controller, terminal = os.openpty()
    with os.fdopen(controller, "wb", buffering=0) as input_stream, os.fdopen(terminal, "rb") as stream:
        input_stream.write(f"{reply}\n".encode())
        command = [sys.executable, "-m", "bot", *arguments]
        return subprocess.run(
            command, stdin=stream, stderr=stream, stdout=subprocess.DEVNULL, timeout=60, check=False
        ).returncode


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--run", "--regrade-baseline"])
def test_report_asks_before_many_paid_calls(endpoint, gradebot, flag):
    define_target()
    submit_suite_run(gradebot, (), "--target", "app")
    os.environ["GRADEBOT_JUDGE_MODEL"] = "another"
    if flag == "--regrade-baseline":
        submit_suite_run(gradebot, range(1, 11))
    settings = Path("gradebot.toml")
    settings.write_text(f"confirm_above = 0\n{settings.read_text()}")
    call_count = len(endpoint.calls)
    assert (run_on_terminal("n", "report", "faq", flag), len(endpoint.calls)) == (UNFINISHED, call_count)
    run_on_terminal("y", "report", "faq", flag)
    assert len(endpoint.calls) > call_count


async def test_trial_jobs_of_an_older_release_keep_their_runs(sandbox):
    async with run_bot(sandbox) as slack:
        await slack.upload(build_answers_csv([2]), "faq.csv", "@Gradebot suite=faq")
        trial = await try_rule(slack, "no_refund", "refund")
    with closing(sqlite3.connect("gradebot.db")) as db, db:
        db.executescript("""
            delete from _sqlite_migrations where name = 'checkpoint_trial_runs';
            update jobs set state = json_set(json_remove(state, '$.checkpoints'), '$.trial', 2) where kind = 'try_rule';
            insert into jobs (key, kind, workspace, channel, creator, state, pending, created_at)
            select 'old', 'lesson', workspace, channel, creator, '{"suite": 1, "runs": [3, 4]}', 0, created_at
            from jobs where kind = 'try_rule'""")
    async with run_bot(sandbox) as slack:
        await slack.click(trial, "save_rule")
    assert shows_message(trial, "rule.saved", name="no_refund", suite="faq")
    with closing(sqlite3.connect("gradebot.db")) as db:
        rows = db.execute("select state from jobs where kind in ('try_rule', 'lesson') order by id").fetchall()
    assert [(state.get("run"), state["checkpoints"]) for state in (json.loads(text) for (text,) in rows)] == [
        (1, {"runs": [1, 2]}),
        (None, {"runs": [3, 4]}),
    ]


async def test_a_channel_that_a_suite_is_shared_with_cannot_regrade_it(context):
    await share_resource(context, "suite", "faq", "COTHER")
    member = Context.create(context.services, Actor(ActorRole.MEMBER, "T1", "COTHER", "UOTHER"))
    with pytest.raises(InputError) as raised:
        await regrade_baseline(member, 2)
    assert raised.value.notice.code == "error.suite_read_only"
