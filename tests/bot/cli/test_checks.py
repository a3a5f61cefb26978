"""Runs with several checks: each is compared and gated, regardless of its order or spec syntax."""

from pathlib import Path

import pytest

from evaluators.scoring.checks import parse_checks
from tests.support.data import as_csv, read_jsonl
from tests.support.messages import format_pass_rate, get_text, has_message
from tests.support.suites import define_target, set_wrong_rows, submit_suite_run

LOOSE, STRICT = "exact_match:ignore_case=true", "exact_match"
BOTH_CHECKS = ("-e", LOOSE, "-e", STRICT)


def make_uppercase_answers(uppercase_count=30):
    """Return a CSV whose first `uppercase_count` predictions are uppercase, so that only STRICT fails them."""
    return as_csv(
        [(f"Question {n}?", f"item {n}", f"ITEM {n}" if n <= uppercase_count else f"item {n}") for n in range(1, 31)]
    )


def get_statuses_by_check(summary):
    return {name: comparison["status"] for name, comparison in summary["comparisons"].items()}


def test_a_drop_under_the_second_check_is_reported_and_fails_the_gate(gradebot):
    submit_suite_run(gradebot, (), *BOTH_CHECKS)
    summary = submit_suite_run(
        gradebot, (), *BOTH_CHECKS, "--fail-on-regression", data=make_uppercase_answers(), status=1
    )
    assert get_statuses_by_check(summary) == {LOOSE: "unchanged", STRICT: "regressed"}
    assert (summary["alerts"], summary["comparison"]) == (["regressed"], summary["comparisons"][STRICT])
    output = gradebot("report", "faq", "--fail-on-regression", status=1)
    assert output.startswith(get_text("headline.regressed", name="faq (exact_match)", after="0%", before="100%"))
    assert has_message(output, "headline.unchanged", name=LOOSE)
    assert has_message(output, "gate.failed", why=f"exact_match: {get_text('gate.regressed')}")
    assert get_statuses_by_check(gradebot("compare", 1, 2, "--json")) == get_statuses_by_check(summary)
    assert gradebot("compare", 1, 2).startswith(f"exact_match: {get_text('compare.regressed', after=2, before=1)}")


def test_reordering_checks_changes_neither_the_incident_nor_the_baseline(gradebot):
    submit_suite_run(gradebot, (), "-e", STRICT, "-e", LOOSE)
    submit_suite_run(gradebot, (), "-e", STRICT, "-e", LOOSE, data=make_uppercase_answers())
    for _ in range(2):
        comparisons = submit_suite_run(gradebot, (), *BOTH_CHECKS, data=make_uppercase_answers())["comparisons"]
        assert not any(comparison["recovered"] for comparison in comparisons.values())
        assert (comparisons[STRICT]["status"], comparisons[STRICT]["down_since"], comparisons[STRICT]["baseline"]) == (
            "regressed",
            2,
            [1],
        )
    assert comparisons[LOOSE]["baseline"] == [1, 2, 3]


@pytest.mark.parametrize(
    ("spec", "equivalent_spec"),
    [
        ("exact_match:ignore_case=true", "EXACT_MATCH: ignore_case = True"),
        ("exact_match", "exact_match:ignore_case=false"),
        ("exact_match:ignore_case=1,ignore_numbers=yes", "exact_match:ignore_numbers=true,ignore_case=true"),
        ("string_distance", "string_distance:threshold=0.20,distance=jaro_winkler"),
        ("embedding_distance", "embedding_distance:threshold=.2"),
        ("regex_match:flags=2", "regex_match:flags=re.IGNORECASE"),
        ("criteria", "criteria:criteria=Helpfulness"),
        ("score_string", "score_string:threshold=7.0"),
        ("criteria:criteria=depth+detail", "criteria:criteria=detail depth"),
    ],
)
def test_an_equivalent_spec_keeps_the_baseline_in_a_suite_and_an_export(spec, equivalent_spec, endpoint, gradebot):
    endpoint.script = lambda call: "[[9]]" if spec == "score_string" else "[[Y]]"
    submit_suite_run(gradebot, (), "-e", spec, "-o", "baseline.csv")
    for flags in ((), ("--baseline", "baseline.csv")):
        assert list(
            get_statuses_by_check(submit_suite_run(gradebot, (), "-e", equivalent_spec, "-e", spec, *flags)).values()
        ) == ["unchanged"]


def test_stored_ids_do_not_change():
    checks = parse_checks(["qa", LOOSE, "string_distance:threshold=0.3", "criteria:criteria=depth"])
    assert [check.id for check in checks.values()] == [
        "qa",
        "exact_match-27b09470bc93",
        "string_distance-d862a91733b7",
        "criteria-4df11e3f42d5",
    ]


@pytest.mark.parametrize("flags", [(), ("--baseline", "baseline.jsonl")], ids=["suite", "export"])
def test_an_added_check_leaves_the_others_their_baseline_and_a_changed_one_fails_the_gate(flags, gradebot):
    submit_suite_run(gradebot, (), "-e", STRICT, "-e", "qa", "-o", "baseline.jsonl")
    gate = ("--trial", "--fail-on-regression", *flags)
    added = submit_suite_run(gradebot, (), *BOTH_CHECKS, "-e", "qa", *gate)["comparisons"]
    assert (added[LOOSE]["why"], added[STRICT]["status"]) == ("new_check", "unchanged")
    changed = submit_suite_run(gradebot, (), "-e", "qa", "-e", LOOSE, *gate, status=1)["comparisons"]
    assert changed["exact_match"]["why"] == "no_evaluator"


def test_regrading_gives_a_new_check_its_baseline(gradebot):
    submit_suite_run(gradebot, (), "-e", LOOSE)
    submit_suite_run(gradebot, (), *BOTH_CHECKS, data=make_uppercase_answers())
    assert get_statuses_by_check(gradebot("report", "faq", "--regrade-baseline", "--json"))[STRICT] == "regressed"


def test_a_must_pass_row_has_to_pass_every_check(gradebot):
    submit_suite_run(gradebot, (), *BOTH_CHECKS)
    gradebot("suite", "faq", "--must-pass", "1")
    summary = submit_suite_run(
        gradebot, (), *BOTH_CHECKS, "--fail-on-regression", data=make_uppercase_answers(1), status=1
    )
    assert (summary["alerts"], summary["comparisons"][STRICT]["rows"]["must_pass"]) == (["regressed", "must_pass"], [1])


@pytest.mark.parametrize("order", [(STRICT, LOOSE), (LOOSE, STRICT)])
def test_a_suites_floor_applies_to_every_check(gradebot, order):
    checks = [f"-e{name}" for name in order]
    submit_suite_run(gradebot, (), *checks, data=make_uppercase_answers(2))
    gradebot("suite", "faq", "--floor", "95%")
    assert submit_suite_run(gradebot, (), *checks, data=make_uppercase_answers(2))["comparisons"][STRICT]["alerts"] == [
        "floor"
    ]


def test_checks_share_the_significance_level_unless_they_always_passed(gradebot):
    def get_statuses(wrong_count, *checks):
        return set(
            get_statuses_by_check(
                submit_suite_run(gradebot, range(1, wrong_count + 1), *checks, "--trial", count=60)
            ).values()
        )

    # Eight broken and one fixed give p = 0.0195, which is under 2.5% and over half of that.
    submit_suite_run(gradebot, [60], *BOTH_CHECKS, "-eregex_match:.", count=60)
    assert get_statuses(8, *BOTH_CHECKS, "-eregex_match:.") == {"unchanged"}
    assert "regressed" in get_statuses(8, "-e", STRICT, "-eregex_match:.")


def test_rechecks_confirm_a_drop_under_any_check(gradebot):
    define_target()
    submit_suite_run(gradebot, (), "-e", "regex_match:search=true", "-e", STRICT, "--target", "app")
    set_wrong_rows(range(1, 10), wrong_answer="item 1 item 2 item 3 item 4 item 5 item 6 item 7 item 8 item 9")
    submit_suite_run(gradebot, (), "-e", "regex_match:search=true", "-e", STRICT)
    comparisons = gradebot("report", "faq", "--run", "--json")["comparisons"]
    assert [(comparison["status"], len(comparison["proved"])) for comparison in comparisons.values()] == [
        ("unchanged", 0),
        ("regressed", 9),
    ]


def test_a_failure_under_the_second_check_gets_a_cause(gradebot):
    row = ("Which item?", "item", "ITEM", "The item is here.", "Nothing of the kind.")
    Path("a.csv").write_bytes(as_csv([row], ["question", "reference", "prediction", "context", "retrieved"]))
    assert gradebot("evaluate", "a.csv", *BOTH_CHECKS, "--json")["causes"] == {"not_retrieved": 1}


BELOW_MINIMUM = get_text("gate.under", rate=format_pass_rate("50.0%"), floor="90.0%")


@pytest.mark.parametrize(
    ("floors", "status", "code", "parameters"),
    [
        (["0.9"], 1, "gate.failed", {"why": f"exact_match: {BELOW_MINIMUM}"}),
        (["all=90%"], 1, "gate.failed", {"why": f"exact_match: {BELOW_MINIMUM}"}),
        (["exact_match=0.9"], 1, "gate.failed", {"why": f"exact_match: {BELOW_MINIMUM}"}),
        ([f"{LOOSE}=1", "exact_match=50%"], 0, "summary.rate", {"rate": "100%"}),
        (["exact=0.9"], 2, "gate.unknown_check", {"name": "exact"}),
    ],
)
def test_fail_under_applies_to_every_check_or_a_named_one(floors, status, code, parameters, gradebot):
    Path("a.csv").write_bytes(make_uppercase_answers(15))
    flags = [f"--fail-under={floor}" for floor in floors]
    assert has_message(gradebot("evaluate", "a.csv", *BOTH_CHECKS, *flags, status=status), code, **parameters)


def define_named_check(settings):
    Path("gradebot.toml").write_text(f'[checks.spelling]\nkind = "exact_match"\n{settings}')


def test_a_named_check_has_its_own_minimum_and_the_baseline_that_it_had_unnamed(gradebot):
    submit_suite_run(gradebot, (), "-e", STRICT)
    define_named_check("min_pass_rate = 0.95")
    submit_suite_run(gradebot, (), "-e", "spelling", data=make_uppercase_answers(1))
    summary = submit_suite_run(
        gradebot, (), "-e", "spelling", "-o", "out.jsonl", data=make_uppercase_answers(2), status=1
    )
    assert (summary["alerts"], summary["comparisons"]["spelling"]["baseline"]) == (["regressed", "floor"], [1])
    assert {line["evaluator"] for line in read_jsonl(Path("out.jsonl"))} == {"spelling"}
    Path("gradebot.toml").unlink()
    assert gradebot("show", 3, "--json")["evaluators"] == summary["evaluators"]


def test_a_check_without_alerts_is_shown_and_fails_no_gate(gradebot):
    define_named_check("alert = false")
    submit_suite_run(gradebot, (), "-e", "spelling", "-e", LOOSE)
    summary = submit_suite_run(
        gradebot, (), "-e", "spelling", "-e", LOOSE, "--fail-on-regression", data=make_uppercase_answers()
    )
    assert (summary["alerts"], get_statuses_by_check(summary)["spelling"]) == ([], "regressed")
    output = gradebot("report", "faq")
    assert (
        "🔴" in output,
        has_message(output, "change.counts", broke=30),
        has_message(output, "change.no_alerts"),
    ) == (False, True, True)


@pytest.mark.parametrize(
    ("settings", "cause"), [("ignore_caps = true", "ignore_caps"), ("min_pass_rate = 95", "min_pass_rate")]
)
def test_an_invalid_option_of_a_named_check_is_reported(settings, cause, gradebot):
    define_named_check(settings)
    assert cause in gradebot("runs", status=2)


def test_omitting_a_check_alerts_and_keeps_its_incident_open(gradebot):
    (
        submit_suite_run(gradebot, (), *BOTH_CHECKS),
        submit_suite_run(gradebot, (), *BOTH_CHECKS, data=make_uppercase_answers()),
    )
    assert submit_suite_run(gradebot, (), "-e", LOOSE, data=make_uppercase_answers())["alerts"] == ["missing_checks"]
    assert (
        submit_suite_run(gradebot, (), *BOTH_CHECKS, data=make_uppercase_answers())["comparisons"][STRICT]["down_since"]
        == 2
    )


@pytest.mark.slow
@pytest.mark.parametrize("was_down", [False, True])
def test_a_check_keeps_its_baseline_through_runs_that_lack_it(was_down, gradebot):
    (
        submit_suite_run(gradebot, (), *BOTH_CHECKS),
        submit_suite_run(gradebot, (), *BOTH_CHECKS, data=make_uppercase_answers(30 * was_down)),
    )
    for _ in range(7):
        submit_suite_run(gradebot, (), "-e", LOOSE, data=make_uppercase_answers())
    assert (
        get_statuses_by_check(submit_suite_run(gradebot, (), *BOTH_CHECKS, data=make_uppercase_answers()))[STRICT]
        == "regressed"
    )
    assert get_statuses_by_check(gradebot("report", "faq", "--regrade-baseline", "--json"))[STRICT] == "regressed"


def test_a_suites_floor_skips_a_check_without_alerts(gradebot):
    define_named_check("alert = false")
    submit_suite_run(gradebot, (), "-e", "spelling", "-e", LOOSE)
    gradebot("suite", "faq", "--floor", "95%")
    assert submit_suite_run(gradebot, (), "-e", "spelling", "-e", LOOSE, data=make_uppercase_answers(2))["alerts"] == []
    assert "floor" in submit_suite_run(gradebot, [1, 2], "-e", "spelling", "-e", LOOSE)["alerts"]
