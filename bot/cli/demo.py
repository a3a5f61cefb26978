"""Two weeks of demo history: real, backdated nightly runs against an example target."""

import sys
import time
from datetime import UTC, datetime, timedelta

from bot.operations.comparisons.verdict import run_and_compare
from bot.operations.datasets import saving
from bot.operations.records import CustomRule, RunRequest, ScheduleConfig
from bot.operations.runs.history import list_recent_summaries
from bot.operations.runs.preparation import prepare_run
from bot.operations.runs.uploads import Upload
from bot.operations.runtime.context import Actor, ActorRole, Context
from bot.operations.suites import custom_rules, schedules, suites
from bot.sandbox.page import EXAMPLES_DIRECTORY
from bot.sandbox.workspace import DEFAULT_USER, MAIN_CHANNEL, TEAM_ID
from bot.slack.context import Bot
from bot.slack.jobs.report import ReportJob
from evaluators.targets.settings import CommandSettings

SUITE_NAME, NIGHT_COUNT = "support-nightly", 14
DEMO_ACTOR = Actor(ActorRole.DELEGATE, TEAM_ID, MAIN_CHANNEL, DEFAULT_USER)
_RULES = (
    CustomRule("no_hand_off", "must_not_contain", "call us\ncontact support", 0.9),
    CustomRule("no_promises", "must_not_contain", "guarantee\nI promise", 1.0),
)


def build_example_targets() -> dict[str, CommandSettings]:
    programs = {"shop-v6": ["shop_bot.py", "v6"], "shop-v7": ["shop_bot.py", "v7"], "shop-agent": ["shop_agent.py"]}
    commands = {name: [str(EXAMPLES_DIRECTORY / file), *arguments] for name, (file, *arguments) in programs.items()}
    python = [sys.executable, "-I", "-S"]
    return {name: CommandSettings(kind="command", command=python + command) for name, command in commands.items()}


async def seed_history(context: Context) -> None:
    """Seed an empty database with the nightly runs. No check calls a model, so they cost nothing."""
    if await list_recent_summaries(context.as_operator(), 1):
        return
    upload = Upload(f"{SUITE_NAME}.csv", (EXAMPLES_DIRECTORY / "support-faq.csv").read_bytes())
    saved = await saving.save_cases(context, SUITE_NAME, saving.extract_file_cases(await upload.read()), "replace")
    rules = {rule.name: rule.check_settings for rule in _RULES}
    checks = ["qa", *rules]
    for day_offset in range(1 - NIGHT_COUNT, 1):
        version = "v6" if day_offset else "v7"
        if version == "v7":
            await suites.edit_suite(context, suites.SuiteEdit(SUITE_NAME, target="shop-v7"))
        request = RunRequest(checks, "builtin", f"shop-{version}", SUITE_NAME, f"prompt-{version}", named=rules)
        created_at = (datetime.now(UTC) + timedelta(days=day_offset)).isoformat(timespec="seconds")
        run = await prepare_run(context, request, saved.version, created_at=created_at)
        # The first run creates the suite, so the rules can be saved only after it.
        if day_offset == 1 - NIGHT_COUNT:
            for rule in _RULES:
                await custom_rules.save_rule(context, await suites.find_suite(context, SUITE_NAME), rule)
        await run_and_compare(context, run.id)
    suite = await suites.edit_suite(context, suites.SuiteEdit(SUITE_NAME, by="topic"))
    config = ScheduleConfig("0 9 * * 1-5", "UTC", mentions=[DEFAULT_USER])
    await schedules.save_schedule(context, suite.id, MAIN_CHANNEL, config)


async def post_history(bot: Bot, context: Context) -> None:
    """Post the suite's latest report again, since the sandbox's channel starts empty each time."""
    for suite in await suites.list_suites(context):
        if suite.name == SUITE_NAME:
            latest = await suites.load_latest_summary(context, suite)
            await bot.jobs.submit(context, f"demo {time.time()}", ReportJob(run=latest.run.id, reported=0))
