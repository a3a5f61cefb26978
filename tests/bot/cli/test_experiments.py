"""Several targets in one command."""

from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.experiments import Scenario, measure_rates
from evaluators.statistics.variants import MARGIN, ScoreBounds, measure_gap
from tests.support.data import as_csv, read_jsonl, write_dataset
from tests.support.endpoint import build_error_response
from tests.support.messages import format_pass_rate, get_text, has_message
from tests.support.suites import build_answers_csv
from tests.support.variants import define_variants, set_variant_answers

EVALUATE_ALL = ("evaluate", "faq.csv", "--target", "bad", "--target", "good", "--target", "cheap", "-e", "exact_match")
UNDECIDED_ANSWER = "It is in the catalogue."
EVALUATE_PAIR = ("evaluate", "faq.csv", "--target", "cheap", "--target", "good")


@pytest.fixture(autouse=True)
def variants(isolated):
    define_variants()


def test_the_report_has_the_variant_table_and_the_decision(gradebot):
    output = gradebot(*EVALUATE_ALL, "-o", "out.jsonl")
    assert "good     2    96.7% (83–99)  0          1.00 s  1.00 s  $0.30" in output
    assert has_message(output, "experiment.leads", name="good", check="exact_match")
    assert has_message(output, "experiment.worse", names="bad", count=1)
    assert has_message(
        output,
        "experiment.needs_cases",
        margin=5,
        name="good",
        estimates=get_text("experiment.more_cases", more=130, other="cheap"),
    )
    assert not any(has_message(output, f"experiment.{name}") for name in ("cheapest", "fastest"))
    assert [len(read_jsonl(Path(f"out-{run}.jsonl"))) for run in (1, 2, 3)] == [30] * 3
    for numbers in ((1, 2, 3), (2,)):
        standings = gradebot("compare", *numbers, "--json")
        assert ([run["target"] for run in standings["runs"]], standings["best"], standings["not_worse"]) == (
            ["bad", "good", "cheap"],
            2,
            [2],
        )


@pytest.mark.slow
def test_a_variant_that_lacks_many_answers_or_fails_a_gate_is_never_the_best(gradebot):
    set_variant_answers("good", range(1, 8), wrong_answer=None)
    standings = gradebot(*EVALUATE_ALL, "--json")
    assert (standings["best"], standings["variants"][1]["objections"], standings["variants"][1]["missing"]) == (
        3,
        [],
        7,
    )
    set_variant_answers("good", [1], seconds=9)
    standings = gradebot(*EVALUATE_ALL, "-e", "latency:5", "--fail-under", "latency=1", "--json", status=1)
    assert (standings["best"], standings["not_worse"]) == (6, [6])
    assert has_message(gradebot(*EVALUATE_ALL, "--fail-under", "0.99", status=1), "experiment.no_best")


def test_missing_answers_count_as_not_passed(gradebot):
    Path("faq.csv").write_bytes(build_answers_csv(count=40))
    set_variant_answers("cheap", [5, 15, 25, 35], wrong_answer=None)
    output = gradebot(*EVALUATE_PAIR, "-eexact_match", "-o", "all.html")
    assert has_message(output, "experiment.leads", name="good", check="exact_match")
    assert (
        f"{get_text('summary.range', low='90.0%', high='100%')}, {get_text('summary.doubt_no_answer', count=4)}"
        in output
    )
    assert has_message(output, "experiment.side_by_side", count=5)
    assert Path("all.html").read_text().count('<section class="no_answer">') == 4
    standings = gradebot("compare", 1, "--json")
    cheap = standings["variants"][0]
    assert (standings["best"], cheap["pass_rate"]["value"], cheap["needs_review"]) == (2, 0.9, [])
    assert cheap["behind"]["difference"] == pytest.approx(3 / 40)


def test_a_variant_is_clearly_worse_for_its_missing_answers(gradebot):
    set_variant_answers("cheap", range(2, 31, 2), wrong_answer=None)
    assert has_message(gradebot(*EVALUATE_PAIR, "-eexact_match"), "experiment.worse", names="cheap", count=1)


def test_undecided_answers_need_review_and_do_not_make_a_variant_worse(gradebot):
    set_variant_answers("cheap", range(2, 16), wrong_answer=UNDECIDED_ANSWER)
    output = gradebot(*EVALUATE_PAIR, "-eqa", "--judge", "builtin")
    assert (
        f"{get_text('summary.range', low='53.3%', high='100%')}, {get_text('summary.doubt_undecided', count=14)}"
        in output
    )
    assert has_message(output, "experiment.review_rows", count=14, name="cheap")
    assert has_message(output, "experiment.leads", name="good")
    assert not any(has_message(output, f"experiment.{name}") for name in ("worse", "worse_on_check"))
    standings = gradebot("compare", 1, "--json")
    cheap = standings["variants"][0]
    assert (cheap["behind"]["standing"], cheap["behind"]["is_clear"]) == ("needs_review", False)
    assert (standings["not_worse"], cheap["needs_review"]) == ([2], list(range(2, 16)))


def test_a_much_lower_rate_on_few_cases_is_not_recommended(gradebot):
    Path("faq.csv").write_bytes(build_answers_csv(count=20))
    set_variant_answers("cheap", range(1, 6), cost=0.001)
    output = gradebot(*EVALUATE_PAIR, "-eexact_match")
    assert has_message(output, "experiment.needs_cases")
    assert not any(has_message(output, f"experiment.{name}") for name in ("not_worse", "cheapest", "fastest"))
    standings = gradebot("compare", 1, "--json")
    gap = standings["variants"][0]["behind"]
    assert (standings["not_worse"], gap["standing"], gap["more_cases"]) == ([2], "needs_cases", 20)


def test_a_cheaper_variant_is_recommended_once_the_margin_is_ruled_out(gradebot):
    Path("faq.csv").write_bytes(build_answers_csv(count=200))
    output = gradebot(*EVALUATE_PAIR, "-eexact_match")
    assert has_message(output, "experiment.not_worse", names="cheap", name="good", margin=5, count=1)
    assert (
        has_message(output, "experiment.cheapest", name="cheap", figure="$0.20"),
        has_message(output, "experiment.fastest", name="good"),
    ) == (True, True)
    assert gradebot("compare", 1, "--json")["not_worse"] == [2, 1]


@pytest.mark.parametrize("checks", [("exact_match", "latency:5"), ("latency:5", "exact_match")])
def test_every_check_decides_whatever_their_order(gradebot, checks):
    set_variant_answers("good", [1], seconds=9)
    output = gradebot(*EVALUATE_ALL[:-2], *(f"-e{check}" for check in checks))
    assert has_message(output, "experiment.leads", name="cheap", check=get_text("experiment.all_checks", count=2))
    assert has_message(output, "experiment.checks_disagree")
    assert has_message(output, "experiment.ahead_on_check", check="exact_match", other="good", name="cheap")
    assert has_message(output, "experiment.worse", count=2, names="bad, good")
    standings = gradebot("compare", 1, "--json")
    assert (standings["best"], standings["conflicts"]) == (3, [{"check": "exact_match", "run": 2, "is_clear": False}])


def test_a_leader_that_is_clearly_worse_on_one_check_is_reported(gradebot):
    set_variant_answers("good", [1], seconds=9)
    output = gradebot(*EVALUATE_ALL[:6], "-eexact_match", "-elatency:5")
    assert has_message(output, "experiment.better_on_check", check="exact_match", other="good", name="bad")


def test_a_check_that_every_variant_fails_hides_no_loss_on_another(gradebot):
    Path("faq.csv").write_bytes(build_answers_csv(count=100))
    set_variant_answers("cheap", range(1, 40), cost=0.001)
    assert has_message(
        gradebot(*EVALUATE_PAIR, "-elatency:0.1", "-eexact_match"),
        "experiment.worse_on_check",
        names="cheap",
        check="exact_match",
        count=1,
    )
    assert gradebot("compare", 1, "--json")["not_worse"] == [2]


def test_a_check_without_alerts_is_shown_and_does_not_decide(gradebot):
    define_variants('[checks.speed]\nkind = "latency"\nmax_seconds = 5\nalert = false')
    set_variant_answers("good", [1], seconds=9)
    output = gradebot(*EVALUATE_PAIR, "-espeed", "-eexact_match")
    assert (
        has_message(output, "experiment.leads", name="good", check="exact_match"),
        has_message(output, "experiment.not_deciding", checks="speed"),
    ) == (True, True)
    assert ("0% (0–11)" in output, has_message(output, "experiment.checks_disagree")) == (True, False)
    assert has_message(gradebot(*EVALUATE_PAIR, "-espeed"), "experiment.no_deciding_check")


def test_a_minimum_applies_to_every_check_and_repeat(gradebot):
    assert has_message(
        gradebot(*EVALUATE_PAIR, "-eexact_match", "-elatency:1.5", "--fail-under", "0.5", status=1),
        "experiment.gate_failure",
        name="cheap",
        run=1,
        reason=f"latency: {get_text('gate.under', rate=format_pass_rate('0%'), floor='50.0%')}",
    )
    set_variant_answers("good", [], range(1, 6))
    output = gradebot(*EVALUATE_PAIR, "-eexact_match", "--repeat", 2, "--fail-under", "0.9", status=1)
    assert has_message(output, "experiment.against.floor", name="good", floor="90.0%", check="exact_match", run=6)
    assert (
        has_message(
            output,
            "experiment.gate_failure",
            name="good",
            run=6,
            reason=get_text("gate.under", rate=format_pass_rate("83.3%"), floor="90.0%"),
        ),
        has_message(output, "experiment.only_one", name="cheap"),
    ) == (True, True)


def test_a_checks_own_minimum_holds_without_a_flag_and_counts_missing_answers(gradebot):
    define_variants('[checks.exact]\nkind = "exact_match"\nmin_pass_rate = 0.95')
    set_variant_answers("cheap", [1, 2], wrong_answer=None)
    standings = gradebot(*EVALUATE_PAIR, "-eexact", "--json", status=1)
    assert [variant["objections"] for variant in standings["variants"]] == [["floor"], []]


@pytest.mark.parametrize("answer", ["no", None])
def test_a_must_pass_column_holds_without_a_flag(gradebot, answer):
    rows = [(f"Question {number}?", f"item {number}", "yes" if number == 7 else "") for number in range(1, 31)]
    Path("faq.csv").write_bytes(as_csv(rows, ("question", "reference", "must_pass")))
    set_variant_answers("good", [], [7], wrong_answer=answer)
    standings = gradebot(*EVALUATE_PAIR, "-eexact_match", "--repeat", 2, "--json", status=1)
    assert (standings["best"], standings["variants"][1]["objections"]) == (1, ["must_pass"])


@pytest.mark.parametrize("checks", [(), ("-eqa",)])
def test_an_unknown_check_in_a_gate_is_refused_before_any_question(gradebot, checks):
    set_variant_answers("cheap", [1], [2])
    plan = Path("cheap.json").read_text()
    assert has_message(
        gradebot(*EVALUATE_PAIR, *checks, "--repeat", 2, "--fail-under", "qq=0.5", status=2),
        "gate.unknown_check",
        name="qq",
    )
    assert (Path("cheap.json").read_text(), gradebot("runs", "--json")) == (plan, [])


def test_repeats_find_the_flaky_cases_and_do_not_narrow_an_interval(gradebot):
    single_run = gradebot("evaluate", "faq.csv", "--target", "cheap", "-e", "exact_match", "--json")
    set_variant_answers("good", [1], [1, 7], [1, 9])
    good, cheap = gradebot(*EVALUATE_ALL[:2], *EVALUATE_ALL[4:], "--repeat", 3, "--json")["variants"]
    assert (good["runs"], good["flaky"], cheap["flaky"]) == ([2, 4, 6], [7, 9], [])
    assert good["evaluators"]["exact_match"]["always_passed"]["value"] == 0.9
    assert cheap["evaluators"]["exact_match"]["pass_rate"] == pytest.approx(
        single_run["evaluators"]["exact_match"]["pass_rate"]
    )
    assert has_message(gradebot("compare", 6), "experiment.flaky", name="good", count=2, rows="7, 9")


def test_an_experiment_leaves_its_suite_unchanged(gradebot):
    nightly = ("evaluate", "faq.csv", "--suite", "faq", "--target", "cheap", "-e", "exact_match", "--json")
    gradebot(*nightly)
    before = gradebot("suite", "--json")
    assert "gradebot suite faq --target good" in gradebot(*EVALUATE_ALL, "--suite", "faq")
    assert (gradebot("suite", "--json"), gradebot(*nightly)["comparison"]["baseline"]) == (before, [1])
    assert has_message(
        gradebot(*EVALUATE_ALL, "--suite", "faq", "--fail-on-regression", status=2), "experiment.no_baseline"
    )


def test_a_variant_that_is_down_stops_no_other_and_one_resume_finishes_them_all(gradebot):
    set_variant_answers("bad", range(1, 31), wrong_answer=None)
    set_variant_answers("cheap", [5], wrong_answer=None)
    standings = gradebot(*EVALUATE_ALL, "--json", status=3)
    assert ([run["status"] for run in standings["runs"]], standings["variants"][0]["objections"]) == (
        ["stopped", "finished", "finished"],
        ["unfinished"],
    )
    for name in ("bad", "good", "cheap"):
        set_variant_answers(name)
    standings = gradebot("resume", 2, "--json")
    assert [run["evaluators"]["exact_match"]["passed"] for run in standings["runs"]] == [30, 29, 30]


@pytest.mark.parametrize("prompts", ['["Be brief.", "Be kind."]', '{ prompt1 = "Be brief.", prompt2 = "Be kind." }'])
def test_a_model_target_expands_to_every_model_and_prompt_combination(endpoint, gradebot, prompts):
    Path("gradebot.toml").write_text(
        f'[targets.grid]\nkind = "model"\nmodel = ["org/a", "b"]\nsystem_prompt = {prompts}'
    )
    endpoint.script = lambda call: "item 1"
    output = gradebot("evaluate", write_dataset(1), "--target", "grid", "-e", "exact_match")
    requests = [(call.body["model"], call.body["messages"][0]["content"]) for call in endpoint.calls]
    assert requests == list(product(["org/a", "b"], ["Be brief.", "Be kind."]))
    assert output.startswith(get_text("experiment.estimate", runs=4, calls=4, cost=get_text("summary.no_price")))
    assert (
        gradebot("evaluate", "rows.csv", "--target", "grid.org-a.prompt2", "--suite", "s", "-eexact_match", "--json")[
            "target"
        ]
        == "grid.org-a.prompt2"
    )
    assert has_message(gradebot("suite", "s", "--target", "grid", status=2), "experiment.choose_a_variant")


def test_nothing_is_stored_or_asked_if_one_target_is_unknown(gradebot):
    assert has_message(gradebot(*EVALUATE_ALL, "--target", "god", status=2), "error.no_target", name="god")
    assert has_message(gradebot("evaluate", "faq.csv", "--repeat", 2, status=2), "experiment.repeat_needs_target")
    assert gradebot("runs", "--json") == []


def test_runs_that_share_no_check_or_no_case_are_not_ranked(gradebot):
    for file, check in (("faq.csv", "exact_match"), ("faq.csv", "exact_match"), ("faq.csv", "qa")):
        gradebot("evaluate", file, "-e", check)
    gradebot("evaluate", write_dataset([("Other?", "a", "a")]), "-e", "exact_match")
    assert has_message(gradebot("compare", 1, 2, 3, status=2), "experiment.no_shared_check")
    assert has_message(gradebot("compare", 1, 2, 4, status=2), "experiment.no_shared_case")
    assert has_message(gradebot("compare", 1, status=2), "experiment.not_one")


@given(st.lists(st.sampled_from([-1, -2 / 3, -0.5, 0, 1 / 3, 1]), min_size=1, max_size=8))
def test_the_p_value_matches_an_exhaustive_sign_flip_test(differences):
    ahead, behind = (
        {str(index): max(sign * difference, 0) for index, difference in enumerate(differences)} for sign in (1, -1)
    )
    totals = [sum(signed) for signed in product(*((difference, -difference) for difference in differences))]
    expected = sum(total >= sum(differences) - 1e-9 for total in totals) / len(totals)
    assert measure_gap(ScoreBounds(ahead, ahead), ScoreBounds(behind, behind), {}, 2).p_value == pytest.approx(expected)


@pytest.mark.slow
def test_the_false_worse_rate_of_equal_variants_is_at_most_5_percent():
    worse_rate, _, _ = measure_rates(Scenario(repeats=3, turns=2), 300)
    assert worse_rate <= 0.05


@pytest.mark.slow
def test_the_false_not_worse_rate_at_the_margin_is_at_most_5_percent():
    _, not_worse_rate, _ = measure_rates(Scenario(MARGIN, 2, 200, 0.02), 300)
    assert not_worse_rate <= 0.05


@pytest.mark.parametrize(
    ("case_count", "turns", "expected"), [(72, 1, "needs_cases"), (73, 1, "not_worse"), (144, 2, "needs_cases")]
)
def test_identical_results_rule_out_the_margin_only_on_enough_independent_cases(case_count, turns, expected):
    shares = dict.fromkeys(map(str, range(case_count)), 1.0)
    groups = {case: int(case) // turns for case in shares}
    assert measure_gap(ScoreBounds(shares, shares), ScoreBounds(shares, shares), groups, 2).standing == expected


def test_the_leaders_undecided_answers_never_help_a_rival():
    passed = dict.fromkeys(map(str, range(200)), 1.0)
    partly_passed = passed | dict.fromkeys(map(str, range(20)), 0.0)
    gap = measure_gap(ScoreBounds(partly_passed, passed), ScoreBounds(partly_passed, partly_passed), {}, 2)
    assert (gap.difference, gap.standing) == (0, "needs_review")


def test_a_repeat_that_is_named_is_a_variant_of_its_own(gradebot):
    gradebot("evaluate", "faq.csv", "--target", "good", "--target", "cheap", "--repeat", 2, "-eexact_match")
    assert [variant["runs"] for variant in gradebot("compare", 1, 3, 2, "--json")["variants"]] == [[1], [3], [2, 4]]


def test_resume_detects_an_edited_prompt(endpoint, gradebot):
    format_settings = '[targets.grid]\nkind = "model"\nmodel = ["a", "b"]\nsystem_prompt = "{}"'.format
    Path("gradebot.toml").write_text(format_settings("Be brief."))
    endpoint.script = lambda call: (
        "item 1" if call.body["model"] == "a" else build_error_response(404, "No such model.")
    )
    gradebot("evaluate", write_dataset(1), "--target", "grid", "-eexact_match", status=3)
    gradebot("evaluate", "rows.csv", "--target", "grid.b", "-eexact_match", status=3)
    endpoint.script = lambda call: "item 1"
    Path("gradebot.toml").write_text(format_settings("Be kind."))
    assert has_message(gradebot("resume", 1, status=2), "experiment.target_edited")
    assert has_message(gradebot("resume", 3), "error.target_edited")
    Path("gradebot.toml").write_text(format_settings("Be brief."))
    assert not has_message(gradebot("resume", 1), "error.target_edited")
