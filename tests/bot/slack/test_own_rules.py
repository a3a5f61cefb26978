import asyncio
import copy
import os
from pathlib import Path

import pytest

from tests.support.endpoint import build_error_response
from tests.support.messages import format_pass_rate, get_text, has_message
from tests.support.rules import judge_refund_rubric, open_rule_form, save_rule, try_rule
from tests.support.slack import get_button_ids, get_visible_text, run_bot, shows_message, walk_nodes
from tests.support.suites import build_answers_csv, set_wrong_rows, submit_suite_runs

REFUND_ANSWER = "A full refund is yours"
TRIAL_BUTTONS = ["save_rule", "edit_rule", "discard_rule"]


async def upload_answers(slack, wrong=(2, 5), text="@Gradebot suite=faq", wrong_answer=REFUND_ANSWER):
    return (await slack.upload(build_answers_csv(wrong, wrong_answer=wrong_answer), "faq.csv", text))[0]


async def get_suite_json(gradebot):
    return await asyncio.to_thread(gradebot, "suite", "faq", "--json")


async def get_rule_texts(gradebot):
    return {rule["name"]: rule["text"] for rule in (await get_suite_json(gradebot))["own_rules"]}


@pytest.mark.slow
async def test_a_rubric_is_tried_saved_used_by_every_kind_of_run_and_removed(target, endpoint, clock, slack, gradebot):
    endpoint.script = judge_refund_rubric
    set_wrong_rows([2, 5], wrong_answer=REFUND_ANSWER)
    await upload_answers(slack, text="@Gradebot suite=faq target=app")
    before = await get_suite_json(gradebot)
    trial = await try_rule(slack, "no_refund", "Never promises a refund.", "rubric", minimum="100%")
    assert shows_message(trial, "rule.tried", name="no_refund", run=1, suite="faq", rate=format_pass_rate("93.3%"))
    assert f"{get_text('row.number', row=5)}  It says “refund”." in get_visible_text(trial)
    assert shows_message(trial, "rule.under_minimum")
    assert (get_button_ids(trial), await get_suite_json(gradebot)) == (TRIAL_BUTTONS, before)
    assert (await asyncio.to_thread(gradebot, "report", "faq", "--json"))["run"] == 1

    await slack.click(trial, "save_rule")
    assert shows_message(trial, "rule.saved", name="no_refund", suite="faq")
    output = await asyncio.to_thread(gradebot, "suite", "faq")
    assert f"no_refund: “Never promises a refund.” · {get_text('rule.minimum', rate='100%')}" in output
    run = await asyncio.to_thread(gradebot, "report", "faq", "--run", "--json", status=1)
    assert (list(run["evaluators"]), run["alerts"]) == (["qa", "no_refund"], ["regressed", "floor"])
    assert (run["comparisons"]["no_refund"]["why"], run["comparisons"]["qa"]["baseline"]) == ("new_check", [1])
    await slack.type("/gradebot schedule")
    await slack.submit(days="daily")
    (report,) = await clock("2027-01-01T09:00Z", slack)
    assert has_message(report["text"], "headline.still_down_proved", name="faq (no_refund)")
    assert shows_message(report, "change.floor", floor="100%")
    assert slack.get_row_message(report, 2)

    (listing,) = await slack.click(trial, "list_rules")
    stale_listing = copy.deepcopy(listing)
    assert shows_message(
        (await slack.click(listing, "remove_rule"))[0],
        "rule.removed",
        suite="faq",
        rule=f"no_refund: “Never promises a refund.” · {get_text('rule.minimum', rate='100%')}",
    )
    assert shows_message(listing, "rule.none", suite="faq")
    listing["blocks"] = stale_listing["blocks"]
    assert shows_message((await slack.click(listing, "remove_rule"))[0], "rule.gone", name="no_refund")
    assert list((await asyncio.to_thread(gradebot, "report", "faq", "--run", "--json"))["evaluators"]) == ["qa"]


@pytest.mark.slow
@pytest.mark.parametrize("phrase", ["value=a,negate=true", '["x"]', '"quoted", <b> & co', "007"])
async def test_a_phrase_is_text_whatever_it_looks_like(slack, phrase):
    await upload_answers(slack, wrong_answer=f"so {phrase.upper()} then")
    assert has_message(
        (await try_rule(slack, "has", phrase, "must_contain"))["text"], "summary.short_rate", rate="6.7%"
    )
    trial = await save_rule(slack, "lacks", f"never said\n\n{phrase}")
    assert (
        f"lacks  {format_pass_rate('93.3%')} · {get_text('change.strict', count=2, rows='2, 5')}"
        in get_visible_text(await upload_answers(slack, wrong_answer=phrase))
    )
    await slack.click((await slack.click(trial, "list_rules"))[0], "edit_saved_rule")
    assert f"never said\n\n{phrase}" in [node.get("initial_value") for node in walk_nodes(slack.form)]


@pytest.mark.slow
async def test_a_rubric_reaches_the_judge_as_it_was_typed(endpoint, slack):
    endpoint.script, rule = judge_refund_rubric, 'tone=warm, negate=true, and never says "no"'
    await upload_answers(slack)
    await save_rule(slack, "返金なし", rule, "rubric")
    assert f"返金なし {format_pass_rate('93.3%')}" in get_visible_text(
        await upload_answers(slack, wrong_answer="refund")
    )
    assert {call.material.get("rule") for call in endpoint.calls} == {None, rule}


async def test_the_form_says_what_is_wrong_and_stays_open(sandbox):
    Path("gradebot.toml").write_text('[checks.short]\nkind = "exact_match"')
    async with run_bot(sandbox) as slack:
        await upload_answers(slack)
        await save_rule(slack, "taken", "x")
        await open_rule_form(slack)
        for field, value, expected in [
            ("name", "QA", get_text("rule.name_of_evaluator", name="QA")),
            ("name", "all", get_text("rule.name_of_evaluator", name="all")),
            ("name", "short", get_text("rule.name_of_check", name="short")),
            ("name", "Taken", get_text("rule.name_in_use", name="Taken")),
            ("name", "rubric:x y", get_text("rule.bad_name", limit=40)),
            ("minimum", "most", get_text("suite.not_a_rate", text="most")),
            ("kind", "rubric", get_text("rule.needs_model")),
        ]:
            errors = await slack.you.submit_form({"name": "fine", "text": "x", field: value})
            assert (list(errors), expected in errors[field]) == ([field], True)


async def test_a_suite_with_the_builtin_judge_is_told_how_to_get_a_rubric(endpoint, slack):
    await upload_answers(slack, text="@Gradebot suite=faq judge=builtin")
    await open_rule_form(slack)
    assert has_message(
        (await slack.you.submit_form({"name": "a", "text": "Kind.", "kind": "rubric"}))["kind"],
        "rule.needs_model_judge",
    )


async def test_a_rule_from_a_row_is_edited_in_place_and_discarded(slack, gradebot):
    report = await upload_answers(slack)
    await slack.click(slack.get_row_message(report, 2), "rule_from_row")
    assert REFUND_ANSWER in get_visible_text(slack.form)
    (trial,) = await slack.submit(name="no_refund", text="refnud", minimum="90")
    assert trial["thread_ts"] == report["ts"]
    assert has_message(trial["text"], "summary.short_rate", rate="100%")
    await slack.click(trial, "edit_rule")
    assert await slack.submit(text="refund", minimum="") == []
    assert has_message(trial["text"], "summary.short_rate", rate="93.3%")
    assert not shows_message(trial, "rule.minimum")
    await slack.click(trial, "discard_rule")
    assert (get_button_ids(trial), await get_rule_texts(gradebot)) == ([], {})


async def test_a_double_click_saves_once_and_an_edit_begun_before_it_is_not_lost(slack, gradebot):
    await upload_answers(slack)
    trial = await try_rule(slack, "no_refund", "refund")
    await slack.click(trial, "edit_rule")
    await asyncio.gather(*(slack.start_click(trial, "save_rule", user="UOTHER") for _ in range(2)))
    await slack.wait_until_idle()
    assert await get_rule_texts(gradebot) == {"no_refund": "refund"}
    (second,) = await slack.submit(name="no_money", text="money")
    assert get_button_ids(second) == TRIAL_BUTTONS
    assert has_message(trial["text"], "rule.saved")


async def test_two_names_that_differ_in_case_are_one_rule(slack, gradebot):
    await upload_answers(slack)
    first, second = await try_rule(slack, "Tone", "sorry"), await try_rule(slack, "tone", "whatever")
    for trial in (first, second):
        await slack.click(trial, "save_rule")
    assert await get_rule_texts(gradebot) == {"Tone": "sorry"}
    assert shows_message(second, "rule.conflict")


async def test_a_new_rule_is_reported_as_having_no_baseline(slack):
    await upload_answers(slack)
    await save_rule(slack, "tone", "sorry")
    report = get_visible_text((await slack.upload(build_answers_csv(), "faq.csv", "@Gradebot suite=faq"))[0])
    assert has_message(report, "checks.quiet.first")
    assert not has_message(report, "checks.unchanged")


async def test_nobody_overwrites_a_rule_that_they_have_not_seen(slack, gradebot):
    await upload_answers(slack)
    own_trial, other_trial = await try_rule(slack, "tone", "sorry"), await try_rule(slack, "tone", "whatever")
    await slack.click(other_trial, "save_rule", user="UOTHER")
    (listing,) = await slack.click(other_trial, "list_rules")
    await slack.click(own_trial, "save_rule")
    assert shows_message(
        own_trial, "rule.conflict", rule=get_text("rule.is.must_not_contain", name="tone", text="“whatever”")
    )
    assert await get_rule_texts(gradebot) == {"tone": "whatever"}
    await slack.click(own_trial, "save_rule")
    assert shows_message((await slack.click(listing, "remove_rule"))[0], "rule.changed")
    await slack.click(listing, "edit_saved_rule")
    await slack.click((await slack.submit(name="no_apology"))[0], "save_rule")
    assert await get_rule_texts(gradebot) == {"no_apology": "sorry"}


async def test_changing_the_suites_checks_keeps_its_rules(slack, gradebot):
    await upload_answers(slack)
    await save_rule(slack, "no_refund", "refund")
    await asyncio.to_thread(gradebot, "suite", "faq", "-e", "exact_match")
    assert await get_rule_texts(gradebot) == {"no_refund": "refund"}


@pytest.mark.slow
async def test_a_costly_trial_asks_first_and_can_be_saved_untried_after_a_restart(endpoint, sandbox, gradebot):
    Path("gradebot.toml").write_text("confirm_above = 5")
    endpoint.script = judge_refund_rubric
    async with run_bot(sandbox) as slack:
        await slack.click(await upload_answers(slack), "approve")
        call_count = len(endpoint.calls)
        trial = await try_rule(slack, "no_refund", "No refunds.", "rubric")
        assert get_button_ids(trial) == ["approve", "decline"]
        await slack.click(trial, "decline")
        assert (get_button_ids(trial), len(endpoint.calls)) == (TRIAL_BUTTONS, call_count)
        approved = await try_rule(slack, "kind", "Is kind.", "rubric")
        await slack.click(approved, "approve")
        await slack.click(approved, "edit_rule")
        await slack.submit(text="Is very kind.")
        assert get_button_ids(approved) == ["approve", "decline"]
    async with run_bot(sandbox) as slack:
        await slack.click(trial, "save_rule")
    assert await get_rule_texts(gradebot) == {"no_refund": "No refunds."}


async def test_a_trial_that_the_model_stops_can_be_resumed(endpoint, slack):
    await upload_answers(slack)
    endpoint.script = lambda call: build_error_response(401)
    trial = await try_rule(slack, "no_refund", "No refunds.", "rubric")
    assert has_message(trial["text"], "summary.nothing_graded")
    endpoint.script = judge_refund_rubric
    await slack.click(trial, "resume")
    assert has_message(trial["text"], "summary.short_rate", rate="93.3%")
    assert get_button_ids(trial) == TRIAL_BUTTONS


async def test_a_trials_rate_includes_the_count_of_unanswered_rows(target, slack):
    set_wrong_rows([1, 2], wrong_answer=None)
    await upload_answers(slack, text="@Gradebot suite=faq target=app")
    assert (
        f"{format_pass_rate('93.3%', '100%')}, {get_text('summary.doubt_no_answer', count=2)}"
        in (await try_rule(slack, "no_refund", "refund"))["text"]
    )


@pytest.mark.slow
async def test_an_upload_gets_the_rules_unless_it_names_other_checks_or_cannot_judge_them(endpoint, slack, gradebot):
    endpoint.script = judge_refund_rubric
    await upload_answers(slack)
    await save_rule(slack, "no_refund", "No refunds.", "rubric")
    await save_rule(slack, "no_sorry", "sorry")
    Path("faq.csv").write_bytes(build_answers_csv())

    async def evaluate_checks(*arguments):
        run = await asyncio.to_thread(gradebot, "evaluate", "faq.csv", "--suite", "faq", "--json", *arguments)
        return list(run["evaluators"]), any(has_message(warning, "rule.left_out") for warning in run["warnings"])

    assert await evaluate_checks() == await evaluate_checks("--trial") == (["qa", "no_refund", "no_sorry"], False)
    assert await evaluate_checks("-e", "no_sorry") == (["no_sorry"], True)
    assert await evaluate_checks("--judge", "builtin") == (["qa", "no_sorry"], True)
    await slack.type("/evaluate")
    assert "no_refund" in get_visible_text(
        (await slack.submit(file=[slack.add_file(build_answers_csv(), "faq.csv")], suite="faq"))[0]
    )

    Path("gradebot.toml").write_text('[checks.no_sorry]\nkind = "json_validity"')
    run = await asyncio.to_thread(gradebot, "evaluate", "faq.csv", "--suite", "faq", "--json")
    assert run["evaluators"]["no_sorry"]["passed"] == 30
    assert has_message(run["warnings"][0], "rule.hides_check")


async def test_a_rule_that_contains_an_api_key_is_refused_before_it_is_posted(endpoint, slack):
    await upload_answers(slack)
    await open_rule_form(slack)
    rule = {"name": "no_key", "kind": "must_not_contain", "text": os.environ["OPENAI_API_KEY"]}
    assert "OPENAI_API_KEY" in (await slack.you.submit_form(rule))["text"]


async def test_a_python_check_is_offered_by_name_and_no_rule_takes_its_name(sandbox, gradebot):
    Path("checks.py").write_text("def short(case, answer):\n    return len(answer.prediction) < 9\n")
    Path("gradebot.toml").write_text('[checks.brief]\nkind = "python"\nfunction = "checks.py:short"')
    await submit_suite_runs(gradebot, [], arguments=("-e", "checks.py:short"))
    async with run_bot(sandbox) as slack:
        await slack.type("/grade -e brief")
        assert {"brief", "python"} & {node.get("value") for node in walk_nodes(slack.form)} == {"brief"}
        assert "FAILED" in (await slack.submit(prediction="far too long"))[0]["text"]
        await open_rule_form(slack)
        for name in ("brief", "short", "python"):
            assert list(await slack.you.submit_form({"name": name, "text": "x"})) == ["name"]
        await save_rule(slack, "no_refund", "refund")
