"""The evaluator that compares tool calls."""

from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluators import evaluate
from evaluators.core.cases import Answer, Case
from evaluators.datasets.calls import parse_actual_calls, parse_expected_calls
from evaluators.scoring.tool_calls import ToolCalls
from tests.support.data import write_dataset
from tests.support.messages import has_message, raises_error


def build_call(name, **arguments):
    return {"name": name, "arguments": arguments}


def grade_calls(expected, actual, **options):
    case, answer = (
        Case("1", expected_tools=parse_expected_calls(expected)),
        Answer(tool_calls=parse_actual_calls(actual)),
    )
    return ToolCalls(**options).grade(case, answer)


@pytest.mark.parametrize(
    ("expected", "actual", "options", "reason"),
    [
        (
            [build_call("refund", order="A18")],
            [build_call("lookup_order", order="A18")],
            {},
            "expected refund(order=A18), got lookup_order(order=A18)",
        ),
        (
            [build_call("refund", order=18)],
            [build_call("look"), build_call("refund", order="18")],
            {},
            'expected refund(order=18), got refund(order="18")',
        ),
        ([build_call("pay", now=True)], [build_call("pay", now=1)], {}, "expected pay(now=true), got pay(now=1)"),
        (
            [build_call("pay", to="x" * 99, sum=1)],
            [build_call("pay", to="x" * 99, sum=2)],
            {},
            "expected pay(sum=1, …), got pay(sum=2, …)",
        ),
        ("refund", [], {}, "expected refund, got no call"),
        ("refund, refund", "refund", {}, "expected refund, got no further call"),
        ("a、b", "b, a", {"order": "in_order"}, "expected the order a, b, got the order b, a"),
        ([], "a", {"extra": "forbid"}, "got a, which was not expected. To permit it, add a to the option “allow”"),
        (None, "a, b", {"forbid": "d b+c"}, "got b, which is forbidden"),
        ([build_call("a")], [build_call("a", x=1)], {"arguments": "exact"}, "expected a(), got a(x=1)"),
        (
            [build_call("a", x=1)],
            [{"name": "a", "arguments": '{"x": 1'}],
            {},
            'expected a(x=1), got a((invalid JSON)={"x": 1)',
        ),
    ],
)
def test_a_failure_reports_the_expected_and_actual_calls(expected, actual, options, reason):
    grade = grade_calls(expected, actual, **options)
    assert (grade.passed, grade.reasoning) == (False, reason)


@pytest.mark.parametrize(
    ("expected", "actual", "options"),
    [
        (
            ["find", build_call("find", city="Oslo")],
            [build_call("find", city="Oslo"), build_call("find", city="Rome")],
            {},
        ),
        ([build_call("pay", sum=5)], [build_call("look"), build_call("pay", sum=5.0, note="x")], {}),
        ([build_call("pay", sum=5)], [build_call("pay", sum=6)], {"arguments": "ignore"}),
        ("pay", [build_call("pay", sum=6)], {"arguments": "exact"}),
        ("a, b", "b, a, c, b", {"order": "in_order", "extra": "allow"}),
        ([], [], {"extra": "forbid"}),
        ("None", "なし", {"extra": "forbid"}),
        (
            'look, pay(to=Ann Lee, sum=5, ids=[1, 2], note="a), b=")\nend()',
            ["look", build_call("pay", to="Ann Lee", sum=5, ids=[1, 2], note="a), b="), "end"],
            {"arguments": "exact"},
        ),
    ],
)
def test_matching_calls_pass(expected, actual, options):
    assert grade_calls(expected, actual, **options).passed


call_lists = st.lists(
    st.fixed_dictionaries(
        {"name": st.sampled_from("ab"), "arguments": st.dictionaries(st.sampled_from("xy"), st.integers(0, 1))}
    ),
    max_size=4,
)


@given(call_lists, call_lists, st.sampled_from(["any", "in_order"]), st.sampled_from(["allow", "forbid"]))
def test_the_verdict_equals_that_of_brute_force_matching(expected, actual, order, extra):
    def is_valid_matching(indexes):
        pairs = [(expected_call, actual[index]) for expected_call, index in zip(expected, indexes, strict=True)]
        is_ordered = order == "any" or list(indexes) == sorted(indexes)
        return is_ordered and all(
            expected_call["name"] == actual_call["name"]
            and expected_call["arguments"].items() <= actual_call["arguments"].items()
            for expected_call, actual_call in pairs
        )

    should_pass = any(map(is_valid_matching, permutations(range(len(actual)), len(expected)))) and (
        extra == "allow" or len(actual) == len(expected)
    )
    assert grade_calls(expected, actual, order=order, extra=extra).passed == should_pass


def evaluate_calls(expected_calls, actual_calls, check="tool_calls"):
    row = {"question": "Where is A18?", "prediction": "Here.", "expected_tools": expected_calls}
    (result,) = evaluate([row | {"tool_calls": actual_calls}], checks=[check]).results
    return result


def test_an_unexpected_call_fails_and_the_reason_names_the_allow_option():
    result = evaluate_calls(["track_parcel"], [build_call("track_parcel"), build_call("refund", amount=9999)])
    assert result.outcome == "failed"
    assert has_message(result.reasoning, "tools.unexpected", call="refund(amount=9999)", name="refund")


@pytest.mark.parametrize(
    "name",
    [
        "get_order", "searchFlights", "ListOrders", "GET_ORDER", "get-order", "getURL", "search", "look_up_order",
        "orders.list", "shop/findItem", "shop:read_faq", "mcp__shop__get_order", "jira_get_issue", "web_search",
        "WebFetch", "check_stock", "get_refund_status",
    ],
)  # fmt: skip
def test_an_unexpected_read_only_call_passes(name):
    assert evaluate_calls(["track_parcel"], ["track_parcel", name]).outcome == "passed"


@pytest.mark.parametrize(
    "name",
    [
        "refund", "getaway_booking", "listing_publish", "get_or_create_user", "findAndCancel", "search_replace",
        "check_in", "checkOut", "checkout", "search.delete_index", "mcp__search__reindex", "purge_search_index",
        "mark_read", "file_upload", "file", "返金", "__",
    ],
)  # fmt: skip
def test_an_unexpected_call_fails_unless_its_name_marks_it_as_read_only(name):
    assert evaluate_calls(["track_parcel"], ["track_parcel", name]).outcome == "failed"


@pytest.mark.parametrize(
    ("expected_calls", "actual_calls", "options", "outcome"),
    [
        (["refund"], ["refund", "refund"], "", "failed"),
        (["refund"], ["refund", "escalate", "log"], "allow=escalate+log", "passed"),
        (["refund"], ["refund", "escalate"], 'allow=["escalate"],extra=forbid', "passed"),
        (["refund"], ["refund", "escalate"], "allow=escalate,forbid=escalate", "failed"),
        (["refund"], ["escalate"], "allow=escalate+refund", "failed"),
        (["refund"], ["refund", "cancel"], "extra=allow", "passed"),
        (["refund"], ["refund", "get_order"], "extra=forbid", "failed"),
        ([], [], "", "passed"),
        ([], ["refund"], "", "failed"),
        ([], ["get_order"], "", "passed"),
        ([], ["get_order"], "extra=forbid", "failed"),
        ([], ["escalate"], "allow=escalate", "passed"),
        ([], ["refund"], "extra=allow", "passed"),
        (None, ["refund"], "forbid=cancel", "passed"),
    ],
)
def test_the_options_decide_which_unexpected_calls_pass(expected_calls, actual_calls, options, outcome):
    assert evaluate_calls(expected_calls, actual_calls, f"tool_calls:{options}").outcome == outcome


def test_an_empty_allow_option_is_refused():
    with raises_error("load.blank", key="allow"):
        evaluate_calls([], [], "tool_calls:allow=")


def test_the_cli_checks_calls_by_default_when_every_case_expects_none(gradebot):
    rows = [("Hello", "Hi.", "[]", "[]"), ("Thanks", "Bye.", "[]", "refund(amount=9999)")]
    file_name = write_dataset(rows, ("question", "prediction", "expected_tools", "tool_calls"))
    summary = gradebot("evaluate", file_name, "--json")["evaluators"]["tool_calls"]
    assert (summary["passed"], summary["failed"]) == (1, 1)
    summary = gradebot("evaluate", file_name, "-e", "tool_calls:allow=refund", "--json")["evaluators"]["tool_calls"]
    assert summary["passed"] == 2
