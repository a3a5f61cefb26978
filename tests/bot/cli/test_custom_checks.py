"""User-defined checks."""

import json
import sys
from pathlib import Path

import pytest

from evaluators import load_evaluator
from tests.support.data import as_csv, from_csv, get_outcome_counts, write_dataset
from tests.support.endpoint import build_verdict_json
from tests.support.messages import get_text, has_message, raises_error


def is_passing(evaluator, prediction, reference=None, **options):
    return load_evaluator(evaluator, **options).evaluate_strings(prediction=prediction, reference=reference).passed


@pytest.mark.parametrize(
    ("evaluator", "options", "good", "bad"),
    [
        ("contains", {"value": "refund"}, "No refunds.", "No Refunds."),
        ("contains", {"value": "STRASSE", "ignore_case": True}, "Straße 1", "Street 1"),
        ("contains", {"value": ["a.c", "30"]}, "a.c in 30", "abc in 30"),
        ("contains", {"value": ["返金", "退款"], "match": "any"}, "可以退款", "不可以"),
        ("contains", {"value": "[1]"}, "See [1].", "See 1."),
        ("contains", {"value": "café"}, "cafe\u0301", "cafe"),
        ("contains", {"value": ["sorry", "AI"], "match": "any", "negate": True}, "Hello", "As an AI"),
        ("starts_with", {"value": ["Dear", "Hello"]}, "\nHello there", "Well, Hello"),
        ("regex_match", {"pattern": r"\[\d+\]", "search": True}, "See [12].", "See [a]."),
        ("json_schema_validation", {"schema": {"required": ["id"]}}, '{"id": 1}', "{}"),
        ("json_validity", {"negate": True}, "plain", "{}"),
    ],
)
def test_a_rule_passes_one_answer_and_fails_another(evaluator, options, good, bad):
    assert [is_passing(evaluator, answer, **options) for answer in (good, bad)] == [True, False]


def test_contains_without_a_value_matches_any_reference():
    assert [is_passing("contains", answer, ["Tokyo", "東京"]) for answer in ("東京です", "Osaka")] == [True, False]
    with raises_error("literal.blank_reference"):
        is_passing("contains", "anything", " ")


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('kind = "rubric"', get_text("load.required", name="rubric", key="value")),
        ('kind = "contains"\nvalue = []', get_text("load.blank", key="value")),
        (
            'kind = "contains"\nvalues = "a"',
            get_text("load.option", name="contains", key="values", known="negate, value, ignore_case, match"),
        ),
        ('kind = "latency"\nmax_seconds = "soon"', "max_seconds=soon"),
        ('kind = "cost"\nmax_cost = -1', get_text("load.negative", key="max_cost")),
        ('kind = "regex_match"\npattern = "("', "pattern"),
        ('kind = "json_schema_validation"\nschema = {type = 3}', "schema"),
        ('kind = "contain"', get_text("load.close", name="contains")),
    ],
)
def test_a_bad_definition_fails_when_the_settings_are_loaded(gradebot, table, expected):
    Path("gradebot.toml").write_text(f"[checks.ours]\n{table}", "utf-8")
    error = gradebot("runs", status=2)
    assert ("ours" in error, expected in error) == (True, True)


@pytest.mark.parametrize("sentence", ["never promises a refund", "Rule: be polite, always", "返金を約束しない"])
def test_a_sentence_in_place_of_an_evaluator_suggests_rubric(gradebot, sentence):
    assert has_message(
        gradebot("grade", "--prediction", "Hi", "-e", sentence, status=2), "load.rubric", sentence=sentence
    )


def test_a_rubric_sees_the_question_and_the_passages_and_runs_beside_other_checks(endpoint, gradebot):
    endpoint.script = lambda call: build_verdict_json(
        "N" if "refund" in call.material["answer"] else "Y", "It says “refund”."
    )
    Path("gradebot.toml").write_text(
        '[checks.no_refund]\nkind = "rubric"\nvalue = "返金を約束しない。"\nmin_pass_rate = 1.0\n'
        "[checks.cites]\nkind = 'regex_match'\npattern = '\\[\\d+\\]'\nsearch = true",
        "utf-8",
    )
    rows = [("Broken?", "We will refund you [1]", "Policy"), ("Hours?", "Nine to five", "Hours")]
    Path("a.csv").write_bytes(as_csv(rows, ("question", "prediction", "retrieved")))
    run = gradebot("evaluate", "a.csv", "-e", "no_refund", "-e", "cites", "-e", "contains:Nine", "--json", status=1)
    assert {name: tally["passed"] for name, tally in run["evaluators"].items()} == {
        "no_refund": 1,
        "cites": 1,
        "contains": 1,
    }
    assert {"rule": "返金を約束しない。", "question": "Hours?", "retrieved": ["Hours"], "answer": "Nine to five"} in [
        call.material for call in endpoint.calls
    ]
    assert run["causes"] == {}


@pytest.mark.slow
def test_time_and_cost_are_kept_for_each_answer_and_survive_an_export(gradebot):
    program = """
import json, sys, time
for row in map(json.loads, sys.stdin):
    time.sleep(0.6 * (row["question"] == "slow"))
    print(json.dumps({"id": row["id"], "prediction": "ok", "cost": len(row["question"]) / 100}))
"""
    Path("gradebot.toml").write_text(
        f'[targets.app]\nkind = "command"\ncommand = {json.dumps([sys.executable, "-c", program])}'
    )
    Path("a.csv").write_text("question\na\nb\nslow\n")
    checks = ("-e", "latency:60", "-e", "cost:max_cost=0.02")
    run = gradebot("evaluate", "a.csv", "--target", "app", *checks, "-o", "out.csv", "--json")
    assert (run["latency"]["p95"] >= 0.5, run["target_cost"], run["evaluators"]["cost"]["failed"]) == (
        True,
        pytest.approx(0.06),
        1,
    )
    assert [row["answer_cost"] for row in from_csv(Path("out.csv").read_bytes())[::2]] == ["0.01", "0.01", "0.04"]
    rerun = gradebot("evaluate", "out.csv", *checks, "--json")
    assert (rerun["latency"], rerun["evaluators"]) == (run["latency"], run["evaluators"])
    assert "seconds" in gradebot("evaluate", "a.csv", "-e", "latency:1", status=2)


def test_a_files_own_column_can_give_the_time(gradebot):
    Path("a.csv").write_text("question,prediction,took\na,x,0.5\nb,x,3\nc,x,\n")
    tally = gradebot("evaluate", "a.csv", "--column", "seconds=took", "-e", "latency:2", "--json")["evaluators"][
        "latency"
    ]
    assert (tally["passed"], tally["failed"], tally["ungraded"]) == (1, 1, 1)


def test_target_and_judge_costs_are_separate_for_the_same_model(endpoint, gradebot):
    Path("gradebot.toml").write_text(
        '[targets.app]\nkind = "model"\nmodel = "gpt-6-luna"\n[prices]\n"gpt-6-luna" = {input = 1000}'
    )
    endpoint.script = lambda call: None if "response_format" in call.body else "x"
    Path("a.csv").write_text("question,reference\na,x\nb,y\n")
    run = gradebot("evaluate", "a.csv", "--target", "app", "--json")
    row_costs = [gradebot("show", 1, "--row", row, "--json")["cost"] for row in (1, 2)]
    assert (
        run["target_cost"] == pytest.approx(sum(row_costs)) == pytest.approx(run["usage"]["cost"] - run["judge_cost"])
    )
    assert min(*row_costs, run["judge_cost"]) > 0
    assert has_message(gradebot("show", 1), "summary.target_cost", cost="$0.20")


@pytest.mark.parametrize(
    "spec", ["contains:refund,negate=true", 'contains:[ "refund", "return" ],match=any,negate=true']
)
def test_options_after_a_bare_value_count(gradebot, spec):
    assert "FAILED" in gradebot("grade", "--prediction", "We refund it.", "-e", spec)


@pytest.mark.parametrize("spec", ["contains:refund,negat=true", "contains:['refund','return']", "contains:[“a”]"])
def test_a_mistyped_option_or_list_is_not_taken_as_text(gradebot, spec):
    assert has_message(gradebot("grade", "--prediction", "We refund it.", "-e", spec, status=2), "cli.error")


def test_a_check_cannot_hold_a_secret(gradebot, monkeypatch):
    monkeypatch.setenv("OUR_KEY", "s3cret-value-0123456789")
    error = gradebot("grade", "--prediction", "Hi", "-e", "contains:s3cret-value-0123456789,negate=true", status=2)
    assert ("OUR_KEY" in error, "s3cret" in error) == (True, False)


def test_a_negated_check_gives_no_cause_and_keeps_its_reasons_language(gradebot):
    Path("a.csv").write_bytes(
        as_csv([("首都はどこですか？", "東京", "東京", "東京")], ("question", "reference", "prediction", "retrieved"))
    )
    assert gradebot("evaluate", "a.csv", "-e", "qa:negate=true", "--json")["causes"] == {}
    assert gradebot("show", 1, "--row", 1, "--json")["results"][0]["reasoning"].endswith("不合格です。")


@pytest.mark.parametrize(("extra_fields", "passed", "warnings"), [("", 1, 1), (', "seconds": 90', 0, 0)])
def test_a_program_gives_its_own_times_or_the_run_says_how_they_were_measured(gradebot, extra_fields, passed, warnings):
    program = f'import json; print(json.dumps({{"id": json.loads(input())["id"], "prediction": "ok"{extra_fields}}}))'
    Path("gradebot.toml").write_text(
        f'[targets.app]\nkind = "command"\ncommand = {json.dumps([sys.executable, "-c", program])}'
    )
    Path("a.csv").write_text("question\na\n")
    run = gradebot("evaluate", "a.csv", "--target", "app", "-e", "latency:60", "--json")
    assert (run["evaluators"]["latency"]["passed"], len(run["warnings"])) == (passed, warnings)


def test_quotation_marks_in_a_named_checks_value_are_part_of_it(gradebot):
    Path("gradebot.toml").write_text("""[checks.key]\nkind = "contains"\nvalue = '"status"'\n""")
    file = write_dataset([("Q?", "status is b"), ("R?", '{"status": 1}')], ("question", "prediction"))
    assert get_outcome_counts(gradebot("evaluate", file, "-e", "key", "--json"), "key") == (1, 1, 0)
    assert has_message(gradebot("evaluate", file, "-e", "key:ignore_case=true", status=2), "load.named_options")


@pytest.mark.parametrize(("kind", "key"), [("regex_match", "pattern"), ("json_schema_validation", "schema")])
def test_a_bad_pattern_or_schema_in_the_settings_is_named_by_its_key(gradebot, kind, key):
    Path("gradebot.toml").write_text(f'[checks.mine]\nkind = "{kind}"\n{key} = "("\n')
    assert f"mine: The option “{key}”" in gradebot("runs", status=2)
