"""Compare Gradebot's verdicts with promptfoo's, which `tests/support/promptfoo_oracle.py` records."""

import json

import pytest

from evaluators.core.cases import Answer
from evaluators.datasets.reader import DatasetFile
from evaluators.models.config import ModelConfig
from evaluators.scoring.registry import build_evaluator
from tests.support.data import as_csv, load_cases
from tests.support.promptfoo_cases import CELLS, TESTS

RECORDED = load_cases("promptfoo")


def grade_recorded_case(recorded):
    if "cell" in recorded:
        file = DatasetFile("t.csv", as_csv([(recorded["answer"], recorded["cell"])], ("question", "__expected")))
    else:
        file = DatasetFile("t.json", json.dumps([recorded["test"]]).encode())
    (row,) = file.rows
    answer = Answer(recorded["answer"], seconds=0.001, cost=0.0)
    return build_evaluator("assertions", {}, ModelConfig(), None).grade(row.case, answer)


def get_first_assertion(recorded):
    return recorded["test"]["assert"][0] if "test" in recorded else {"type": ""}


def has_invalid_pattern(recorded):
    return get_first_assertion(recorded).get("value") in ("(?i)yes", "(open")


def has_loose_json(recorded):
    return recorded["answer"] == "Here: {a: 1}"


def test_the_recording_matches_the_current_cases():
    assert [recorded.get("test") or recorded["cell"] for recorded in RECORDED] == [*TESTS, *(cell for _, cell in CELLS)]
    assert len({recorded["answer"] for recorded in RECORDED}) >= 200


@pytest.mark.slow
def test_verdicts_and_scores_equal_promptfoos():
    comparable_cases = [
        recorded for recorded in RECORDED if not has_invalid_pattern(recorded) and not has_loose_json(recorded)
    ]
    mismatches = [
        (recorded, grade)
        for recorded in comparable_cases
        if ((grade := grade_recorded_case(recorded)).passed, grade.score)
        != (recorded["passed"], pytest.approx(recorded["score"]))
    ]
    assert mismatches == []


def test_an_invalid_pattern_is_ungraded_where_promptfoo_fails_the_answer():
    assert {
        (recorded["passed"], grade_recorded_case(recorded).outcome)
        for recorded in filter(has_invalid_pattern, RECORDED)
    } == {(False, "ungraded")}


def test_contains_json_takes_only_json_where_promptfoo_takes_yaml_too():
    verdict_pairs = [
        (recorded["passed"], grade_recorded_case(recorded).passed) for recorded in filter(has_loose_json, RECORDED)
    ]
    assert verdict_pairs == [(True, False), (False, True)]


def grade_regex(pattern, answer):
    test = {"vars": {"question": "Q"}, "assert": [{"type": "regex", "value": pattern}]}
    return grade_recorded_case({"test": test, "answer": answer})


# The expected results in the next two tests are those of `new RegExp(pattern).test(answer)` in Node.js 26.
@pytest.mark.parametrize(
    ("pattern", "matching_answer", "other_answer"),
    [
        ("(?i:a)b", "Ab", "AB"),
        ("(?i-:a(?-i:b)(c))", "AbC", "ABC"),
        (r"^(?i:é[\wà])$", "ÉÀ", "ÉÖ"),
        ("(?<=a+)(?i:é)", "aaÉ", "AÉ"),
        ("a(?s:.)b.", "a\rbc", "a\rb\r"),
        ("(?m:^b$)", "a\rb\u2028c", "a\rbc"),
    ],
)
def test_a_regex_applies_modifiers_inside_their_group_only(pattern, matching_answer, other_answer):
    assert [grade_regex(pattern, answer).passed for answer in (matching_answer, other_answer)] == [True, False]


@pytest.mark.parametrize("pattern", ["(?-:a)", "(?ii:a)", "(?i-i:a)", "(?x:a)", "(?i:a", "[a."])
def test_a_regex_that_is_invalid_in_javascript_is_ungraded(pattern):
    assert grade_regex(pattern, "a").outcome == "ungraded"
