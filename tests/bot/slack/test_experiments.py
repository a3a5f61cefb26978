"""Experiments in Slack, and runs that the library sends."""

import asyncio
from pathlib import Path

import pytest

from bot.operations.runtime.services import open_services
from bot.sandbox.workspace import MAIN_CHANNEL
from bot.server.process import serve_http_mode
from evaluators import InputError, evaluate
from tests.support.data import as_csv
from tests.support.endpoint import wait_forever
from tests.support.messages import get_text, has_message
from tests.support.slack import (
    build_sandbox_settings,
    get_button_ids,
    get_visible_text,
    run_bot,
    shows_message,
    wait_until,
)
from tests.support.suites import build_answers_csv
from tests.support.variants import define_variants, set_variant_answers

MENTION = "@Gradebot exact_match target=bad,good target=cheap"
TWO_TARGETS = "target=cheap,good"


@pytest.fixture
def variants(isolated):
    define_variants()


@pytest.mark.slow
async def test_the_form_makes_an_experiment_whose_thread_has_the_disagreements(variants, slack):
    await slack.type("/evaluate exact_match")
    await slack.collect_replies(slack.you.change_form("target", {"target": "bad"}))
    file = slack.add_file(build_answers_csv(), "faq.csv")
    table, first_page, page = await slack.submit(file=[file], target="bad", more_targets=["good", "cheap"], repeats="2")
    assert [row[0]["text"] for row in table["blocks"][1]["rows"]] == [
        get_text("experiment.column.variant"),
        "bad",
        "good",
        "cheap",
    ]
    assert shows_message(table, "experiment.leads", name="good")
    assert shows_message(first_page, "experiment.disagreements", first=1, last=5, count=14)
    assert b"&lt;b&gt;no" in slack.get_file_contents(page)
    assert shows_message(
        (await slack.click(first_page, "more_disagreements"))[0], "experiment.disagreements", first=6, last=10, count=14
    )
    (comparison,) = await slack.type("/gradebot compare 1 2 3")
    assert comparison["blocks"][1] == table["blocks"][1]


@pytest.mark.slow
async def test_a_button_sets_and_reverts_the_suites_target(variants, slack, gradebot):
    set_variant_answers("bad", range(1, 100))
    await slack.upload(build_answers_csv(count=200), "faq.csv", "@Gradebot exact_match suite=faq target=cheap")
    table, *_ = await slack.upload(build_answers_csv(count=200), "faq.csv", f"{MENTION} suite=faq")
    assert shows_message(table, "experiment.cheapest", name="cheap")
    for before, after in (("cheap", "good"), ("good", "cheap")):
        assert shows_message(table, "experiment.use", name=after)
        (reply,) = await slack.click(table, "adopt_variant_0")
        assert shows_message(reply, "experiment.adopted", before=before, target=after)
        assert (await asyncio.to_thread(gradebot, "suite", "faq", "--json"))["target"] == after


@pytest.mark.slow
async def test_missing_answers_count_as_not_passed(variants, slack):
    set_variant_answers("cheap", [5, 15, 25, 35], wrong_answer=None)
    table, disagreements, _ = await slack.upload(
        build_answers_csv(count=40), "faq.csv", f"@Gradebot exact_match {TWO_TARGETS}"
    )
    assert (
        table["blocks"][1]["rows"][1][2]["text"]
        == f"{get_text('summary.range', low='90.0%', high='100%')}, {get_text('summary.doubt_no_answer', count=4)}"
    )
    assert shows_message(table, "experiment.leads", name="good")
    assert shows_message(disagreements, "experiment.disagreements", first=1, last=5, count=5)


@pytest.mark.slow
async def test_a_much_lower_rate_on_few_cases_gets_no_button(variants, slack):
    set_variant_answers("cheap", range(1, 6), cost=0.001)
    await slack.upload(build_answers_csv(count=20), "faq.csv", "@Gradebot exact_match suite=faq target=bad")
    table, *_ = await slack.upload(
        build_answers_csv(count=20), "faq.csv", f"@Gradebot exact_match {TWO_TARGETS} suite=faq"
    )
    text = get_visible_text(table)
    assert has_message(text, "experiment.more_cases", more=20, other="cheap")
    assert has_message(text, "experiment.use", name="good")
    assert not has_message(text, "experiment.use", name="cheap")
    assert not has_message(text, "experiment.cheapest")


@pytest.mark.slow
async def test_reviews_of_undecided_answers_change_the_leader(variants, slack, gradebot):
    set_variant_answers("good", [1], wrong_answer="item 99")
    set_variant_answers("cheap", [2, 3], wrong_answer="It is in the catalogue.")
    table, *_ = await slack.upload(build_answers_csv(), "faq.csv", f"@Gradebot qa judge=builtin {TWO_TARGETS}")
    assert shows_message(table, "experiment.leads", name="good")
    assert shows_message(table, "experiment.review_rows", count=2, name="cheap")
    for row_number in (2, 3):
        (row,) = await slack.type(f"/gradebot show 1 {row_number}")
        await slack.click(row, "actually_correct")
    (table,) = await slack.type("/gradebot compare 1")
    assert shows_message(table, "experiment.leads", name="cheap")
    assert not shows_message(table, "experiment.needs_review")
    assert not shows_message(table, "experiment.review_rows", name="cheap")
    assert shows_message(
        (await slack.click(table, "disagreements"))[0], "experiment.disagreements", first=1, last=1, count=1
    )
    standings = await asyncio.to_thread(gradebot, "compare", 1, "--json", "-o", "all.html")
    assert (standings["best"], standings["variants"][0]["evaluators"]["qa"]["passed"]) == (1, 30)
    assert Path("all.html").read_text().count(get_text("experiment.by_review", outcome="PASSED")) == 2


@pytest.mark.slow
async def test_every_check_decides_and_their_disagreement_is_stated(variants, slack):
    set_variant_answers("good", [1], seconds=9)
    table, *_ = await slack.upload(build_answers_csv(), "faq.csv", f"@Gradebot exact_match latency:5 {TWO_TARGETS}")
    assert [cell["text"] for cell in table["blocks"][1]["rows"][0][2:5]] == [
        "exact_match",
        "latency",
        get_text("experiment.column.overall"),
    ]
    assert shows_message(table, "experiment.leads", name="cheap", check=get_text("experiment.all_checks", count=2))
    assert shows_message(table, "experiment.checks_disagree")


@pytest.mark.slow
async def test_a_must_pass_case_without_an_answer_in_one_repeat_rules_a_variant_out(variants, slack):
    rows = [(f"Question {number}?", f"item {number}", "yes" if number == 7 else "") for number in range(1, 31)]
    set_variant_answers("good", [], [7], wrong_answer=None)
    data = as_csv(rows, ("question", "reference", "must_pass"))
    table, *_ = await slack.upload(data, "faq.csv", f"@Gradebot exact_match {TWO_TARGETS} repeat=2")
    assert shows_message(table, "experiment.against.must_pass", name="good", check="exact_match", run=4)


@pytest.mark.slow
async def test_a_stopped_variant_is_resumed_in_the_same_message(variants, slack):
    set_variant_answers("good", range(1, 31), wrong_answer=None)
    table, *_ = await slack.upload(build_answers_csv(), "faq.csv", MENTION)
    assert shows_message(table, "experiment.against.unfinished", name="good")
    set_variant_answers("good")
    await slack.click(table, "resume")
    assert shows_message(table, "experiment.leads", name="good")
    assert "resume" not in get_button_ids(table)


@pytest.mark.slow
async def test_an_experiment_is_estimated_and_cancelled_as_a_unit(endpoint, sandbox, gradebot):
    Path("gradebot.toml").write_text(
        'confirm_above = 100\ntimeout = 1\n[targets.grid]\nkind = "model"\nmodel = ["a", "b"]'
    )
    async with run_bot(sandbox) as slack:
        (confirmation,) = await slack.upload(
            build_answers_csv(), "faq.csv", "@Gradebot exact_match target=grid repeat=2"
        )
        assert ("120" in get_visible_text(confirmation), endpoint.calls) == (True, [])
        endpoint.script = wait_forever
        await slack.start_click(confirmation, "approve")
        await wait_until(lambda: "cancel" in get_button_ids(confirmation))
        await slack.click(confirmation, "cancel")
        assert shows_message(confirmation, "experiment.no_best")
    assert {run["status"] for run in await asyncio.to_thread(gradebot, "runs", "--json")} == {"cancelled"}
    assert {call.body["model"] for call in endpoint.calls} == {"a"}


async def test_the_library_sends_a_run_and_the_bot_reports_it_without_grading_it(sandbox, monkeypatch):
    monkeypatch.setenv("GRADEBOT_API_TOKEN", "token")
    rows = [{"question": f"Question {n}?", "reference": "yes"} for n in range(20)]

    def send_run(wrong_count, **options):
        run = evaluate(
            rows, lambda case: "no" if int(case.question[9:-1]) < wrong_count else "yes", {"kind_words": is_kind}
        )
        return run.send(url.partition("/slack")[0], "faq", **options)

    def is_kind(case, answer):
        return answer.prediction == "yes", "It refuses."

    async with (
        open_services(build_sandbox_settings(sandbox, signing_secret="s")) as services,
        serve_http_mode(services, "127.0.0.1", 0) as url,
    ):
        for invalid_options in ({"token": "wrong", "channel": MAIN_CHANNEL}, {}):
            with pytest.raises(InputError):
                await asyncio.to_thread(send_run, 0, **invalid_options)
        assert [await asyncio.to_thread(send_run, wrong_count, channel=MAIN_CHANNEL) for wrong_count in (0, 10)] == [
            1,
            2,
        ]
        messages = sandbox.workspace.messages
        await wait_until(lambda: any(shows_message(message, "headline.regressed") for message in messages))
        await wait_until(lambda: any("It refuses." in get_visible_text(message) for message in messages))
