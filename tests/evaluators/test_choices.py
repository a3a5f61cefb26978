"""Multiple-choice options are appended to the question, and an inferred reference format adds a note."""

import json

import pytest

from evaluators.datasets.columns import AmbiguousColumnsError
from evaluators.datasets.reader import DatasetFile
from tests.support.messages import has_message, raises_error

OPTIONS = ["O", "Ne", "N"]
LETTERED, NUMBERED = "Q\nA. O\nB. Ne\nC. N", "Q\n1. O\n2. Ne\n3. N"
NUMPY = "{'text': array(['O', 'Ne', 'N'],\n dtype=object), 'label': array(['A', 'B', 'C'], dtype='<U1')}"


def read_jsonl(*records, **overrides):
    return DatasetFile(
        "a.jsonl", "\n".join(json.dumps({"question": "Q"} | record) for record in records).encode(), overrides
    )


def get_row_texts(file):
    return [(row.case.question, row.case.reference, row.answer.prediction) for row in file.rows]


def build_option_columns(stem, suffixes):
    return {f"{stem}{suffix}": option for suffix, option in zip(suffixes, OPTIONS, strict=True)}


@pytest.mark.parametrize(
    ("record", "question", "reference"),
    [
        (build_option_columns("answer", "123") | {"reference": 2}, NUMBERED, "2"),
        (build_option_columns("mc_answer", "123") | {"reference": 2}, NUMBERED, "2"),
        (build_option_columns("Answer ", "ABC") | {"reference": "B"}, LETTERED, "B"),
        (build_option_columns("answer", "ABC") | {"answer": "B"}, LETTERED, "B"),
        (build_option_columns("", "アイウ") | {"正解": "イ"}, "Q\nア. O\nイ. Ne\nウ. N", "イ"),
        (build_option_columns("選択肢", "①②③") | {"正解": "②"}, NUMBERED, "2"),
        (build_option_columns("choice", "012") | {"label": 1}, LETTERED, "B"),
        ({"endings": OPTIONS, "label": "2"}, LETTERED, "C"),
        ({"options": "①O ②Ne ③N", "answer": "②"}, NUMBERED, "2"),
        ({"options": "A) O, B) Ne, C) N", "answer": "B"}, LETTERED, "B"),
        ({"options": "O;Ne;N", "answer": "B"}, LETTERED, "B"),
        ({"choices": NUMPY, "answerKey": "B"}, LETTERED, "B"),
        ({"choices": ["(A)O", "(B)Ne", "(C)N"], "gold": [1]}, LETTERED, "B"),
    ],
)
def test_each_format_of_options_and_references_is_parsed(record, question, reference):
    assert get_row_texts(read_jsonl(record)) == [(question, reference, None)]


@pytest.mark.parametrize(
    ("record", "code", "parameters"),
    [
        ({"options": "O, Ne, N", "reference": "Ne"}, "file.unread_options", {"names": "“options”"}),
        (
            build_option_columns("answer", "123") | {"reference": "Neon"},
            "file.unread_options",
            {"names": "“answer1”, “answer2”, “answer3”"},
        ),
        (build_option_columns("gas", "123") | {"reference": "B"}, "file.no_options", {}),
    ],
)
def test_unparsed_options_add_a_note(record, code, parameters):
    file = read_jsonl(record)
    assert file.rows[0].case.question == "Q"
    assert has_message(" ".join(map(str, file.notes)), code, **parameters)


def test_a_list_of_positions_in_a_reference_adds_a_note():
    assert has_message(
        read_jsonl({"choices": OPTIONS, "gold": [0, 2]}).notes[-1], "file.several_positions", value="[0, 2]"
    )


def test_an_unsplittable_cell_is_appended_verbatim():
    assert get_row_texts(read_jsonl({"options": "O, Ne", "reference": "O"}, choices="options")) == [
        ("Q\nO, Ne", "O", None)
    ]


def test_a_pair_of_answer_columns_is_not_parsed_as_options():
    assert get_row_texts(read_jsonl({"answer_a": "O", "answer_b": "Ne", "reference": "O"})) == [("Q", "O", "O")]


def test_duplicate_answers_are_not_parsed_as_options():
    assert get_row_texts(read_jsonl({"answer1": "O", "answer2": "O", "answer3": "N", "reference": "O"})) == [
        ("Q", "O", None)
    ]


def test_a_reference_that_is_both_option_text_and_position_adds_a_note():
    ambiguous, only_text = (read_jsonl({"choices": [2, 1, 40], "answer": answer}) for answer in (1, 40))
    assert ambiguous.rows[0].case.reference == "1"
    assert [has_message(file.notes[-1], "file.text_or_position") for file in (ambiguous, only_text)] == [True, False]


def test_a_prediction_equal_to_an_options_text_is_unchanged():
    file = read_jsonl(*({"choices": [2, 5, 7], "reference": 0, "prediction": answer} for answer in ("2", "1")))
    assert [row[1:] for row in get_row_texts(file)] == [("A", "2"), ("A", "B")]
    assert has_message(file.notes[-1], "file.answer_text_or_position", value="2")


@pytest.mark.parametrize("position", [-1, 9])
def test_one_reference_out_of_range_is_blank_and_the_rest_are_positions(position):
    file = read_jsonl(*({"choices": OPTIONS, "answer": answer} for answer in (0, position, 2)))
    assert [row.case.reference for row in file.rows] == ["A", None, "C"]
    assert has_message(file.notes[-1], "file.no_such_option", value=position)


@pytest.mark.parametrize("name", ["prediction", "answer"])
def test_a_label_that_could_be_a_position_or_a_verdict_is_ambiguous(name):
    record = build_option_columns("choice", "012") | {"label": 1, name: "B"}
    with raises_error("file.label_or_option", AmbiguousColumnsError, name="label"):
        read_jsonl(record)
    assert get_row_texts(read_jsonl(record, reference="label")) == [(LETTERED, "B", "B")]
    assert read_jsonl(record, label="label").rows[0].answer.label is True
