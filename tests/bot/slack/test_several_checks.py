import asyncio
import re
from pathlib import Path

import pytest

from bot.slack import parsing
from tests.support.data import as_csv, from_csv
from tests.support.messages import format_pass_rate, get_text
from tests.support.rules import judge_refund_rubric, save_rule
from tests.support.slack import get_button_ids, get_visible_text, shows_message, walk_nodes
from tests.support.suites import build_answers_csv

SETTINGS = """
[checks.no_refund]
kind = "rubric"
value = "Never promises a refund."

[checks.polite]
kind = "contains"
value = "whatever"
negate = true

[checks.Cites-1]
kind = "contains"
value = "item"
"""
CHECK_NAMES = ["no_refund", "polite", "Cites-1"]


@pytest.fixture
def named_checks(endpoint):
    """Configure the named checks. Request this fixture before `slack`."""
    Path("gradebot.toml").write_text(SETTINGS)
    endpoint.script = judge_refund_rubric


async def upload_answers(slack, refunds=(), wrong=(), checks="qa no_refund polite"):
    rows = [
        (f"Q{n}?", f"item {n}", "no" if n in wrong else f"item {n}" + " refund" * (n in refunds)) for n in range(1, 31)
    ]
    return (await slack.upload(as_csv(rows), "faq.csv", f"@Gradebot suite=faq {checks}"))[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("qa polite Cites-1 suite=no_refund", ["qa", "polite", "Cites-1"]),
        ("please be polite and check no_refund.", ["no_refund"]),
        ("check polite and no_refund", ["polite", "no_refund"]),
        ("-e qaで評価して", ["qa"]),
        ("is this polite enough?", []),
        ("no_refundで評価して", ["no_refund"]),
        ("run -e polite and -e 返金なし please", ["polite", "返金なし"]),
        ("no_refnud", ["no_refnud"]),
        ("qa latency:2", ["qa", "latency:2"]),
        ("qa contains:refund,negate=true", ["qa", "contains:refund,negate=true"]),
        ("assertions and polite", ["assertions", "polite"]),
        ("assertions exact_match", ["assertions", "exact_match"]),
        ("this file contains the cost: see below", []),
        (
            "qa -e “rubric:Says target=x, label=y and exact_match” -e latency:2",
            ["qa", "rubric:Says target=x, label=y and exact_match", "latency:2"],
        ),
    ],
)
def test_a_mention_names_checks(text, expected):
    assert parsing.parse_evaluators(text, CHECK_NAMES) == expected
    assert (parsing.parse_targets(text), parsing.parse_settings(text).get("label")) == ([], None)


@pytest.mark.parametrize(
    "flag",
    [
        "no_refund",
        '"rubric:Never promises a refund."',
        "“rubric:Never promises a refund.”",
        'rubric:"Never promises a refund."',
    ],
)
async def test_grade_takes_a_name_or_a_quoted_sentence(named_checks, endpoint, slack, flag):
    (reply,) = await slack.type(f"/grade -e {flag} You get a refund | today")
    assert "It says “refund”." in get_visible_text(reply)
    assert endpoint.calls[0].material == {"rule": "Never promises a refund.", "answer": "You get a refund | today"}


async def test_the_forms_list_named_checks_and_ask_only_for_what_they_need(named_checks, slack):
    await slack.type("/grade -e Cites-1")
    assert [block["block_id"] for block in slack.form["blocks"]] == ["evaluators", "prediction", "private"]
    assert set(CHECK_NAMES) < {node.get("value") for node in walk_nodes(slack.form)}
    await slack.collect_replies(slack.you.change_form("evaluators", {"evaluators": ["Cites-1", "no_refund"]}))
    assert "no_refund" in get_visible_text((await slack.submit(prediction="item refund"))[0])
    await slack.type("/evaluate polite")
    assert f"polite: {get_text('summary.rate', rate='100%', low='88.6%', high='100%')}" in get_visible_text(
        (await slack.submit(file=[slack.add_file(build_answers_csv())]))[0]
    )


@pytest.mark.slow
async def test_unchanged_checks_share_a_line_and_the_thread_groups_failures(named_checks, slack):
    first = await upload_answers(slack, refunds=[30], wrong=range(20, 27))
    rates = {"qa": "76.7%", "no_refund": "96.7%", "polite": "100%"}
    checks = " · ".join(f"{name} {format_pass_rate(rate)}" for name, rate in rates.items())
    assert shows_message(first, "checks.quiet.first", checks=checks)
    assert slack.get_row_message(first, 30)
    assert (await upload_answers(slack, refunds=[30], wrong=range(20, 27)))["text"].endswith(
        get_text("checks.unchanged", name="faq", checks=3)
    )
    # Under qa, row 20 is fixed when row 4 breaks, which is no regression.
    report = await upload_answers(slack, refunds=[*range(1, 9), 30], wrong=[4, *range(21, 27)])
    lines = ["".join(part["text"] for part in line["elements"]) for line in report["blocks"][0]["elements"]]
    assert lines[0] == get_text("checks.regressed", name="faq", count=1, checks=3)
    rate_change = get_text("checks.was", after="73.3%", before="96.7%")
    assert lines[1].startswith(f"no_refund  {rate_change} · {get_text('change.counts', broke=7, fixed=0)}")
    checks = f"qa {format_pass_rate('76.7%')} ({get_text('change.broke', count=1)}) · polite {format_pass_rate('100%')}"
    assert lines[2:] == [get_text("checks.quiet.unchanged", checks=checks)]
    thread = [re.sub(r"\D*(\d+):.*", r"\1", reply["text"]) for reply in slack.get_thread(report)]
    assert thread[:10] == [
        get_text("checks.failures", name="no_refund", failed=8, graded=30, undecided=""),
        *"1235678",
        get_text("checks.failures", name="qa", failed=7, graded=30, undecided=""),
        "4",
    ]


async def test_an_unchanged_checks_rate_includes_its_ungraded_rows(named_checks, endpoint, slack):
    endpoint.script = lambda call: (
        "?" if "rule" in call.material and "refund" in call.material["answer"] else judge_refund_rubric(call)
    )
    assert (
        f"no_refund {format_pass_rate('96.7%', '100%')}, {get_text('summary.doubt_ungraded', count=1)}"
        in get_visible_text(await upload_answers(slack, refunds=[30]))
    )


@pytest.mark.slow
async def test_each_check_has_its_own_agreement_export_and_examples(named_checks, endpoint, slack, gradebot):
    report = await upload_answers(slack, refunds=range(1, 10), wrong=range(21, 30))
    for row in (*range(1, 9), *range(21, 30)):
        await slack.click((await slack.type(f"/gradebot show 1 {row}"))[0], "actually_correct")

    async def get_agreement(*arguments):
        summary = await asyncio.to_thread(gradebot, "judge", "faq", "--json", *arguments)
        return summary["check"], summary["agreement"]["rows"]

    assert (await get_agreement(), await get_agreement("-e", "no_refund")) == (("qa", 9), ("no_refund", 8))
    assert shows_message(
        (await slack.type("/gradebot judge faq -e nope"))[0], "agreement.no_check", known="qa, no_refund, polite"
    )
    (agreement_message,) = await slack.type("/gradebot judge faq")
    await slack.click((await slack.click(agreement_message, "try_examples"))[0], "adopt_examples")
    rubric = next(
        node["value"]
        for node in walk_nodes(agreement_message)
        if node.get("value") and node["text"]["text"] == "no_refund"
    )
    await slack.click(agreement_message, "judge_check", rubric)
    assert shows_message(agreement_message, "agreement.team", name="faq (no_refund)")
    exported = slack.get_file_contents((await slack.click(agreement_message, "export_reviews"))[0])
    assert [row["prediction"] for row in from_csv(exported)] == [f"item {n} refund" for n in range(1, 9)]
    Path("reviews.csv").write_bytes(exported)
    calibrated = await asyncio.to_thread(gradebot, "calibrate", "reviews.csv", "-e", "no_refund", "--json")
    assert calibrated["agreement"]["wrong_failures"] == 8
    await slack.click((await slack.click(agreement_message, "try_examples"))[0], "adopt_examples")

    endpoint.calls.clear()
    await upload_answers(slack)
    assert {("rule" in call.material, call.material["reviewed_examples"][0]["answer"]) for call in endpoint.calls} == {
        (False, "no"),
        (True, "item 1 refund"),
    }
    await slack.click((await slack.type("/gradebot judge -e no_refund"))[0], "drop_examples")
    assert list((await asyncio.to_thread(gradebot, "suite", "faq", "--json"))["examples"]) == ["qa"]
    assert f"no_refund: {get_text('review.tally', reviewed=8, overturned=8, disputed=0)}" in get_visible_text(report)


@pytest.mark.slow
async def test_a_spot_check_says_which_rule_it_is_about_and_counts_only_for_it(named_checks, clock, slack, gradebot):
    await upload_answers(slack, checks="polite no_refund")
    await slack.type("/gradebot schedule")
    await slack.submit(days="daily")
    await upload_answers(slack, checks="polite no_refund")
    (report,) = await clock("2027-01-01T09:00Z", slack)
    spot_check = next(reply for reply in slack.get_thread(report) if "spot_fail" in get_button_ids(reply))
    assert shows_message(spot_check, "review.spot_check_of", check="no_refund")
    assert f"{get_text('review.rule')}  Never promises a refund." in get_visible_text(spot_check)
    await slack.click(spot_check, "spot_fail")
    summaries = [
        await asyncio.to_thread(gradebot, "judge", "faq", "--json", *arguments)
        for arguments in ((), ("-e", "no_refund"))
    ]
    assert (summaries[0]["corrected"], summaries[1]["corrected"]["checks"]) == (None, 1)


async def test_a_rubric_is_calibrated_by_name_on_a_file_without_references(named_checks, endpoint, slack, gradebot):
    await upload_answers(slack)
    await save_rule(slack, "from_slack", "No refunds.", "rubric")
    rows = [("A refund", "false"), ("No", "true"), ("Money back", "false"), ("Ask us", "true")]
    Path("labelled.csv").write_bytes(as_csv(rows, ("answer", "label")))
    for name in ("no_refund", "from_slack"):
        run = await asyncio.to_thread(gradebot, "calibrate", "labelled.csv", "-e", name, "--json")
        assert (list(run["evaluators"]), run["agreement"]["accuracy"]["value"]) == ([name], 0.75)
