"""A column that marks cases never reads an unknown value as false."""

import pytest

from evaluators import evaluate
from evaluators.datasets.reader import DatasetFile
from evaluators.verdicts.policy import find_must_pass_cases
from tests.support.data import as_csv
from tests.support.messages import raises_error

TRUE_VALUES = ["true", "Yes", "1", "X", "はい", "是"]
FALSE_VALUES = ["FALSE", "no", "0", "n", "×", "", " ", "-", "いいえ", "否"]


def read_cases(column, values):
    rows = [(f"Question {index}?", "a", "a", value) for index, value in enumerate(values)]
    file = DatasetFile("cases.csv", as_csv(rows, ("question", "reference", "prediction", column)))
    return [row.case for row in file.rows]


@pytest.mark.parametrize("column", ["must_pass", "Must Pass", "必須", "should_decline"])
def test_an_unknown_value_is_rejected_with_its_row_number(column):
    with raises_error("file.invalid_flag", row=3, value="required", name=column):
        read_cases(column, ["true", "false", "required"])


def test_the_library_rejects_an_unknown_value():
    rows = [{"question": "Q?", "reference": "a", "prediction": "a", "must_pass": flag} for flag in (True, None, 2)]
    with raises_error("file.invalid_flag", row=3, value="2"):
        evaluate(rows, checks=["exact_match"])


def test_known_values_are_read():
    expected = [True] * len(TRUE_VALUES) + [False] * len(FALSE_VALUES)
    cases = read_cases("must_pass", TRUE_VALUES + FALSE_VALUES)
    assert [case.id in find_must_pass_cases(cases) for case in cases] == expected
    assert [case.should_decline for case in read_cases("should_decline", TRUE_VALUES + FALSE_VALUES)] == expected
