"""Evaluate the same two runs with the CLI, the server, the library and Slack."""

import asyncio
import json
import warnings
from itertools import count
from pathlib import Path

from click.testing import CliRunner

from bot.cli.main import main
from bot.sandbox.workspace import MAIN_CHANNEL
from evaluators import compare, evaluate
from tests.support.suites import WRONG_ANSWER

# The answer that produces each outcome under the builtin `qa` judge. None is ungraded.
ANSWERS = {"passed": "item {}", "failed": WRONG_ANSWER, "undecided": "something else", "ungraded": None}


def build_rows(row_count=20, **changes):
    """Return passing rows, except for the row numbers that `changes` lists under another outcome or `missing`."""
    outcomes = {number: outcome for outcome, numbers in changes.items() for number in numbers}
    return [
        {
            "question": f"Question {number}?",
            "reference": f"item {number}",
            "prediction": answer and answer.format(number),
        }
        for number in range(1, row_count + 1)
        if (outcome := outcomes.get(number, "passed")) != "missing"
        for answer in [ANSWERS[outcome]]
    ]


def invoke_cli(*arguments):
    """Return the exit status and the JSON output."""
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"])
    assert result.exit_code in (0, 1), result.output
    return result.exit_code, json.loads(result.stdout)


class FrontEnds:
    def __init__(self, slack, url):
        self.slack, self.url, self._suite_numbers = slack, url, count(1)

    async def get_verdict(self, before, after, checks=("qa",), checks_before=None):
        """Assert that every front end returns the same verdict on the rows `after`, and return it."""
        verdicts = await asyncio.to_thread(self._collect_verdicts, (before, checks_before or checks), (after, checks))
        assert len({json.dumps(verdict, sort_keys=True) for verdict in verdicts.values()}) == 1, verdicts
        await self.slack.wait_until_idle()
        headline = [message["text"] for message in self.slack.bot_messages if "thread_ts" not in message][-1]
        assert headline[0] in ("⚪🟢📊" if verdicts["library"]["passed"] else "🔴🟠🟡⚠⚖"), headline
        return verdicts["library"]

    def _collect_verdicts(self, *sides):
        suite, runs, options = f"suite-{next(self._suite_numbers)}", [], []
        for index, (rows, checks) in enumerate(sides):
            Path(file_name := f"{suite}-{index}.jsonl").write_text("\n".join(map(json.dumps, rows)))
            options.append(["evaluate", file_name, *(f"-e{check}" for check in checks)])
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                runs.append(evaluate(file_name, checks=checks))
        comparison, verdicts = compare(*runs), {}
        verdicts["library"] = {key: getattr(comparison, key) for key in ("status", "alerts", "passed")}

        def run_gated(name, first_flags, flags):
            first_run = invoke_cli(*options[0], *first_flags)[1]["run"]
            exit_status, summary = invoke_cli(*options[1], *flags, "--fail-on-regression")
            verdicts[name] = summary["verdict"]
            assert exit_status == (not summary["verdict"]["passed"]), name
            return first_run, summary["run"]

        run_ids = run_gated("baseline file", ["-o", "baseline.csv"], ["--baseline", "baseline.csv"])
        verdicts["compare"] = invoke_cli("compare", *run_ids)[1]["verdict"]
        run_gated("suite", *[["--suite", suite]] * 2)
        run_gated("server", *[["--suite", f"{suite}-server", "--server", self.url, "--channel", MAIN_CHANNEL]] * 2)
        for run in runs:
            run.send(self.url, f"{suite}-sent", channel=MAIN_CHANNEL)
            verdicts["sent"] = invoke_cli("report", f"{suite}-sent")[1]["verdict"]
        return verdicts
