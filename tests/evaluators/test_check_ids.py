"""Stored suites find their baselines by a check's id, so a changed default must not change it."""

import pytest

from evaluators.scoring.checks import parse_checks


def get_check_id(spec):
    (check,) = parse_checks([spec]).values()
    return check.id


@pytest.mark.parametrize(
    ("spec", "stored_id"),
    [
        ("json_equality", "json_equality"),
        ("json_schema_validation", "json_schema_validation"),
        ('json_schema_validation:{"requird":["id"]}', "json_schema_validation-558014f8e283"),
        ("regex_match:sorry,negate=true", "regex_match-65aadecaeac4"),
        ("regex_match:sorry,negate=true,search=true", "regex_match-6c83e8aa2111"),
        ("tool_calls", "tool_calls"),
        ("tool_calls:extra=forbid", "tool_calls-387710d59f59"),
        ("tool_calls:forbid=refund", "tool_calls-59e5a9569322"),
    ],
)
def test_a_check_has_the_id_that_was_stored_for_it(spec, stored_id):
    assert get_check_id(spec) == stored_id


def test_the_allow_option_counts_in_the_id_in_any_order():
    assert get_check_id("tool_calls:allow=a+b") == get_check_id('tool_calls:allow=["b","a"]') != "tool_calls"


@pytest.mark.parametrize(
    "spec", ["json_equality:ordered=false", "json_schema_validation:formats=false", "tool_calls:extra=allow"]
)
def test_a_former_default_is_another_check(spec):
    assert get_check_id(spec) != get_check_id(spec.partition(":")[0])
