"""The CLI, the server, the library and Slack give one verdict on the same runs."""

import random

import pytest

from tests.support.front_ends import build_rows

pytestmark = pytest.mark.slow

NEGATED_CHECK = "contains:sorry,negate=true"


@pytest.fixture(autouse=True)
def short_poll_interval(monkeypatch):
    monkeypatch.setattr("bot.cli.remote.POLL_SECONDS", 0.02)


def change_row(rows, row_number, **cells):
    return [row | cells if index == row_number else row for index, row in enumerate(rows, 1)]


def add_column(rows, name, cell, row_numbers):
    return [row | {name: cell if index in row_numbers else ""} for index, row in enumerate(rows, 1)]


MUST_PASS_FAILS = add_column(build_rows(failed=[3]), "must_pass", "x", [3])
ONE_FAILURE = build_rows(failed=[20])
PROHIBITED_TEXT_ROWS = change_row(build_rows(), 4, prediction="item 4, sorry")
SCENARIOS = {
    "nothing changed": (build_rows(), build_rows(), "unchanged", []),
    "five of five broke": (build_rows(5), build_rows(5, failed=range(1, 6)), "regressed", ["regressed"]),
    "one broke": (build_rows(), build_rows(failed=[3]), "regressed", ["regressed"]),
    "one became undecided": (build_rows(), build_rows(undecided=[3]), "regressed", ["regressed"]),
    "undecided became failed": (build_rows(undecided=[3]), build_rows(failed=[3]), "regressed", ["regressed"]),
    "one broke and one was fixed": (ONE_FAILURE, build_rows(failed=[3]), "unchanged", []),
    "one lost its verdict": (build_rows(), build_rows(ungraded=[3]), "not_comparable", ["incomplete"]),
    "one is missing": (build_rows(), build_rows(missing=[3]), "not_comparable", ["other_cases"]),
    "many passing cases were added": (build_rows(10), build_rows(60), "unchanged", []),
    "a must-pass case still fails": (MUST_PASS_FAILS, MUST_PASS_FAILS, "unchanged", ["must_pass"]),
}


@pytest.mark.parametrize(("before", "after", "status", "alerts"), SCENARIOS.values(), ids=SCENARIOS)
async def test_a_scenario_has_one_verdict(front_ends, before, after, status, alerts):
    expected = {"status": status, "alerts": alerts, "passed": not alerts}
    assert await front_ends.get_verdict(before, after) == expected


async def test_a_missing_check_fails_and_an_added_one_does_not(front_ends):
    rows, both_checks = build_rows(), ("qa", "exact_match")
    assert (await front_ends.get_verdict(rows, rows, ["qa"], both_checks))["alerts"] == ["missing_checks"]
    assert (await front_ends.get_verdict(rows, rows, both_checks, ["qa"]))["passed"]


async def test_a_prohibition_alerts_on_one_new_failure_even_beside_a_fix(front_ends):
    before = change_row(build_rows(), 9, prediction="item 9, sorry")
    assert (await front_ends.get_verdict(before, PROHIBITED_TEXT_ROWS, [NEGATED_CHECK]))["status"] == "regressed"
    assert (await front_ends.get_verdict(before, before, [NEGATED_CHECK]))["passed"]
    before, after = (
        add_column(rows, "must_not_contain", "sorry", range(21)) for rows in (before, PROHIBITED_TEXT_ROWS)
    )
    assert (await front_ends.get_verdict(before, after, ["assertions"]))["status"] == "regressed"


async def test_a_new_prohibition_alerts_in_its_first_run(front_ends):
    assert (
        await front_ends.get_verdict(
            PROHIBITED_TEXT_ROWS, PROHIBITED_TEXT_ROWS, ["regex_match:item", NEGATED_CHECK], ["regex_match:item"]
        )
    )["alerts"] == ["regressed"]


@pytest.mark.parametrize("seed", range(8))
async def test_random_runs_have_one_verdict_and_a_worse_row_keeps_it_failing(front_ends, seed):
    rng, checks = random.Random(seed), ["qa", "exact_match"]

    def draw_changes(*kinds):
        return {kind: rng.sample(range(1, 21), rng.choice([0, 0, 1, 4])) for kind in kinds}

    before, changes = build_rows(**draw_changes("failed", "undecided")), draw_changes("failed", "undecided")
    changes[rng.choice(["ungraded", "missing"])] = rng.sample(range(1, 21), rng.choice([0, 0, 1]))
    verdict = await front_ends.get_verdict(before, build_rows(**changes), checks)
    passing_rows = sorted(set(range(1, 21)).difference(*changes.values()))
    kind = ("failed", "undecided", "ungraded", "missing")[seed % 4]
    worse_rows = build_rows(**changes | {kind: [*changes.get(kind, ()), rng.choice(passing_rows)]})
    assert verdict["passed"] or not (await front_ends.get_verdict(before, worse_rows, checks))["passed"]
