"""Header detection, column roles and cell parsing in files that other programs write."""

import datetime
import io
import json
import sys

import pandas
import pytest

from evaluators.datasets.columns import AmbiguousColumnsError
from evaluators.datasets.grids import NO_HEADER, AmbiguousHeaderError, ReadOptions
from evaluators.datasets.reader import DatasetFile
from evaluators.datasets.tables import PAGE_SIZE
from evaluators.documents.passages import read_documents
from evaluators.generation.extraction import extract_pairs
from tests.support.data import as_csv, as_xlsx
from tests.support.messages import has_message, raises_error


def read_dataset(data, name="a.csv", options=None, **overrides):
    return DatasetFile(name, data.encode() if isinstance(data, str) else data, overrides, options)


def read_records(*records, **overrides):
    return read_dataset("\n".join(map(json.dumps, records)), "a.jsonl", **overrides)


def get_row_texts(file):
    return [(row.case.question, row.case.references, row.answer.prediction) for row in file.rows]


def serialize_frame(frame, method, **options):
    getattr(frame, method)(data := io.BytesIO(), **options)
    return data.getvalue()


CATALOGUE = pandas.DataFrame(
    {
        "name": ["Trail Kettle", "Ridge Tent", "Dune Lamp"],
        "description": ["Capacity: 1.2 litres", "Weight: 2.1 kg", "Battery life: 40 hours"],
    }
)
EXPECTED_PAIRS = {
    "What is the capacity of Trail Kettle?": "1.2 litres",
    "What is the weight of Ridge Tent?": "2.1 kg",
    "What is the battery life of Dune Lamp?": "40 hours",
}


def read_pairs(name, data, options=None):
    passages, _ = read_documents([(name, data)], {name: options or ReadOptions()})
    return {pair.question: pair.reference for pair, flaw in extract_pairs(passages, 50, ["direct"]) if not flaw}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", serialize_frame(CATALOGUE, "to_csv")),
        ("a.csv", serialize_frame(CATALOGUE, "to_csv", sep=";")),
        ("a.tsv", serialize_frame(CATALOGUE, "to_csv", sep="\t")),
        ("a.csv", b"Spring catalogue,,\n\n" + serialize_frame(CATALOGUE, "to_csv")),
        ("a.csv", serialize_frame(CATALOGUE.set_index([[7, 7, 8], [1, 2, 1]]), "to_csv")),
        ("a.csv", serialize_frame(CATALOGUE.set_index("name").rename_axis(None), "to_csv")),
        ("a.csv", serialize_frame(pandas.read_csv(io.BytesIO(serialize_frame(CATALOGUE, "to_csv"))), "to_csv")),
        ("a.xlsx", serialize_frame(CATALOGUE, "to_excel")),
        ("a.xlsx", serialize_frame(CATALOGUE, "to_excel", startrow=2, startcol=3)),
        ("a.html", CATALOGUE.to_html().encode()),
        ("a.parquet", serialize_frame(CATALOGUE, "to_parquet")),
        ("a.json", serialize_frame(CATALOGUE, "to_json")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_pair_from_a_pandas_catalogue_matches_its_row(name, data):
    assert read_pairs(name, data) == EXPECTED_PAIRS


@pytest.mark.parametrize("value", ["Approx. weight: 2 kg", "Max. Load: 9 kg", "Incl. case: yes"])
def test_a_value_is_not_truncated_at_an_abbreviation(value):
    assert read_pairs("a.csv", as_csv([("Ridge Tent", f"Specs: {value}")], ["name", "description"])) == {
        "What are the specs of Ridge Tent?": value
    }


def test_a_separator_in_every_rows_prose_does_not_displace_the_header():
    text = "名称,介绍\n" + "".join(f"水壶{n}号,轻便，耐用，好看\n" for n in range(5))
    assert read_dataset(text, question="名称").header == ("名称", "介绍")


@pytest.mark.parametrize(
    "first_line",
    [
        "Creek Mug,Capacity: 350 ml,x",
        "Creek Mug,12.50,x",
        "Creek Mug,It keeps tea hot.,x",
        "Creek Mug,Green,x",
        "Made by,The shop,",
        ",,Draft",
    ],
)
def test_an_ambiguous_document_header_raises_or_adds_a_note(first_line):
    data = f"{first_line}\nTrail Kettle,Capacity: 1 l,x\nRidge Tent,Weight: 2 kg,y\n".encode()
    with pytest.raises(AmbiguousHeaderError) as raised:
        read_pairs("a.csv", data)
    assert raised.value.grid.header_line == 1
    assert has_message(read_documents([("a.csv", data)]).notes[-1], "documents.doubtful_header", line=1)


def test_a_document_without_a_header_keeps_its_first_row():
    data = serialize_frame(CATALOGUE, "to_csv", header=False, index=False)
    assert read_pairs("a.csv", data, ReadOptions(header=NO_HEADER)) == EXPECTED_PAIRS


def test_an_unnamed_column_is_kept():
    (row,) = read_dataset(",question,answer,\n7,Q,R,check this\n", reference="answer").rows
    assert row.case.metadata == {"column 1": "7", "column 4": "check this"}


@pytest.mark.parametrize(
    ("line", "reference"),
    [
        ('Q, "Red, green",P', "Red, green"),
        ('Q,  "Red, green"  ,P', "Red, green"),
        ('Q, "Red,\n ""green"", blue",P', 'Red,\n "green", blue'),
        ('Q,"Red, ""green"" , blue",P', 'Red, "green" , blue'),
        ('Q, "Hamlet" is a play,P', ' "Hamlet" is a play'),
    ],
)
def test_spaces_around_one_quoted_cell_do_not_split_it(line, reference):
    file = read_dataset(f"question,reference,prediction\nA,a,a\n{line}\nB,b,b\n")
    assert (get_row_texts(file)[1], file.skipped) == (("Q", (reference,), "P"), [])


ROWS = [("Capital of Peru?", "Lima", "Lima"), ("Hub price?", "$49", "$59")]


@pytest.mark.parametrize(
    ("name", "data"), [("a.csv", as_csv(ROWS[1:], ROWS[0])), ("a.xlsx", as_xlsx(One=ROWS))], ids=["csv", "xlsx"]
)
def test_a_file_without_a_header_is_read_in_the_default_order_or_by_position(name, data):
    options = ReadOptions(header=NO_HEADER)
    assert get_row_texts(read_dataset(data, name, options)) == [(q, (r,), p) for q, r, p in ROWS]
    swapped = read_dataset(data, name, options, question="1", prediction="2", reference="column 3")
    assert get_row_texts(swapped) == [(q, (p,), r) for q, r, p in ROWS]


def test_the_sheet_and_the_header_line_can_be_specified():
    book = as_xlsx(Old=[("question", "answer"), ("A", "a")], New=[("x", "y"), ("Ask", "Gold"), ("B", "b")])
    assert get_row_texts(read_dataset(book, "a.xlsx", ReadOptions("new", 2), question="Ask", reference="Gold")) == [
        ("B", ("b",), None)
    ]
    with raises_error("file.no_sheet", sheets="“Old”, “New”"):
        read_dataset(book, "a.xlsx", ReadOptions("Gone"))
    with raises_error("file.blank_header", line=9):
        read_dataset(book, "a.xlsx", ReadOptions("New", 9))
    with raises_error("file.no_sheets"):
        read_dataset("question\nQ\n", options=ReadOptions("Old"))


@pytest.mark.parametrize("unknown", ["truth", "wanted", "Model 2 says", "期待値", "label", ""])
def test_answer_is_ambiguous_with_an_unknown_column(unknown):
    data = as_csv([("Q", "30 days", "14 days")], ["question", unknown, "answer"])
    with raises_error("columns.unknown_reference", AmbiguousColumnsError, name="answer"):
        read_dataset(data)
    assert get_row_texts(read_dataset(data, reference="2")) == [("Q", ("30 days",), "14 days")]


def test_metadata_and_empty_columns_are_not_ambiguous():
    header = ["", "question", "answer", "Category", "doc_id", "createdAt", "latency_ms", "備考", "spare"]
    assert get_row_texts(read_dataset(as_csv([(0, "Q", "R", "a", "b", "c", 1, "d", "")], header))) == [
        ("Q", ("R",), None)
    ]


def test_an_unknown_column_filled_after_the_first_page_is_ambiguous():
    with raises_error("columns.unknown_reference", AmbiguousColumnsError, names="“truth”"):
        read_dataset(as_csv([("Q", "", "A")] * PAGE_SIZE + [("Q", "R", "A")], ["question", "truth", "answer"]))


@pytest.mark.parametrize(
    "overrides", [{"question": "a", "context": "A"}, {"id": "1", "reference": "a"}, {"question": "a", "choices": "a,b"}]
)
def test_one_column_cannot_have_two_roles(overrides):
    with raises_error("columns.twice", AmbiguousColumnsError, name="a"):
        read_dataset("a,b\n1,2\n", **overrides)


@pytest.mark.parametrize(
    ("output", "path"),
    [
        ({"role": "assistant", "content": "P"}, "output.content"),
        ({"text": "P", "finish_reason": "stop"}, "output.text"),
        ({"data": {"本文": ["x", "P"]}, "answer": "other"}, "output.data.本文[-1]"),
        ([{"said": "P"}], "output.0.said"),
    ],
)
def test_a_path_selects_the_answer_and_sibling_keys_are_not_references(output, path):
    assert get_row_texts(read_records({"input": "Q", "output": output}, prediction=path)) == [("Q", (), "P")]
    assert get_row_texts(read_dataset(as_csv([("Q", json.dumps(output))], ["input", "output"]), prediction=path)) == [
        ("Q", (), "P")
    ]


def test_a_flattened_messages_role_is_not_a_reference():
    assert get_row_texts(read_dataset("input,output.role,output.content,retrieved\nQ,assistant,P,x\n")) == [
        ("Q", (), "P")
    ]


def test_an_unresolved_path_is_rejected_and_an_object_can_be_the_answer():
    record = {"input": "Q", "output": {"a": {"b": 1}, "c": 2}}
    with raises_error("columns.empty_path", name="output.a.typo"):
        read_records(record, prediction="output.a.typo")
    assert json.loads(read_records(record, prediction="output").rows[0].answer.prediction) == record["output"]


MESSAGE = {"role": "assistant", "content": "Lima"}


@pytest.mark.parametrize(
    "output",
    [
        MESSAGE,
        [MESSAGE],
        [{"role": "user", "content": "Q"}, MESSAGE],
        [{"type": "text", "text": "Lima"}],
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "Cusco?"}, {"type": "text", "text": "Lima"}],
        },
        {"type": "ai", "content": "Lima", "id": "run-1"},
        {"id": "c", "choices": [{"index": 0, "message": MESSAGE}]},
        {"model": "m", "message": MESSAGE, "done": True},
        {
            "candidates": [
                {"content": {"role": "model", "parts": [{"text": "Cusco?", "thought": True}, {"text": "Lima"}]}}
            ]
        },
        {"role": "assistant", "content": "<think>Cusco?</think>Lima"},
        "<think>Cusco?</think>\n\nLima",
        " <THINKING>Cusco?</THINKING><think></think>Lima",
        "Cusco? No.\n</think>\nLima",
    ],
)
def test_the_answer_is_the_text_inside_a_message_and_after_the_thinking(output):
    record = {"input": "Q", "expected_output": "Lima", "output": output}
    cell = output if isinstance(output, str) else json.dumps(output)
    for file in (read_records(record), read_dataset(as_csv([("Q", "Lima", cell)], list(record)))):
        assert (get_row_texts(file), file.rows[0].answer.as_given) == ([("Q", ("Lima",), "Lima")], cell)


@pytest.mark.parametrize(
    "output",
    [
        '{"title": "Lima", "content": "A city"}',
        '[{"type": "text", "text": "Name"}, {"type": "number"}]',
        '{"role": "assistant", "content": null, "tool_calls": [{"id": "1"}]}',
        "Close it with </think> at the end.",
        "Write <think>x</think> before the answer.",
    ],
)
def test_any_other_answer_is_graded_whole(output):
    (row,) = read_dataset(as_csv([("Q", "R", output)])).rows
    assert (row.answer.prediction, row.answer.as_given) == (output, None)


def test_unclosed_thinking_is_a_blank_answer_and_a_reference_may_be_a_message():
    file = read_records({"question": "Q", "reference": MESSAGE, "prediction": "<think>Lima, I think"})
    assert get_row_texts(file) == [("Q", ("Lima",), "")]


@pytest.mark.parametrize("name", ["label", "unanswerable"])
@pytest.mark.parametrize(
    "values", [["geo", "shop"], [3, 0, 1, 2], [*[0, 1] * PAGE_SIZE, 2], ["no", "faq", "shop"]], ids=len
)
def test_a_non_boolean_label_column_is_metadata(name, values):
    file = read_dataset(
        as_csv([("Q", "R", "P", value) for value in values], ["question", "reference", "response", name])
    )
    assert [row.case.metadata[name] for row in file.rows] == list(map(str, values))
    assert not any(row.answer.label is not None or row.case.should_decline for row in file.rows)


def test_one_non_boolean_label_is_kept_with_a_note():
    file = read_dataset("question,response,label\nA,a,true\nB,b,false\nC,c,partly\nD,d,\n")
    assert [row.answer.label for row in file.rows] == [True, False, None, None]
    assert file.rows[2].case.metadata == {"label": "partly"}
    assert has_message(file.notes[0], "file.odd_verdict", value="partly")


LETTERED, NUMBERED = "Q\nA. Neon\nB. Zinc\nC. Argon", "Q\n1. Neon\n2. Zinc\n3. Argon"
OPTIONS = ["Neon", "Zinc", "Argon"]


def build_option_columns(*names):
    return dict(zip(names, OPTIONS, strict=False))


@pytest.mark.parametrize(
    ("fields", "question", "reference"),
    [
        (build_option_columns("A", "B", "C") | {"D": "", "answer": "B"}, LETTERED, "B"),
        (build_option_columns("Option A", "Option B", "Option C") | {"answer": "Zinc"}, LETTERED, "Zinc"),
        (build_option_columns("choice0", "choice1", "choice2") | {"answer": 1}, LETTERED, "B"),
        (build_option_columns("選択肢１", "選択肢２", "選択肢３") | {"正解": 2}, NUMBERED, "2"),
        (build_option_columns("1", "2", "3") | {"answer": 3}, NUMBERED, "3"),
        ({"choices": OPTIONS, "target": "B"}, LETTERED, "B"),
        ({"choices": OPTIONS, "answer": 1}, LETTERED, "B"),
        ({"choices": OPTIONS, "answer": 3}, NUMBERED, "3"),
        ({"choices": {"text": OPTIONS, "label": list("ABC")}, "answerKey": "B"}, LETTERED, "B"),
        ({"options": build_option_columns(*"ABC"), "answer": "B"}, LETTERED, "B"),
        ({"options": ["(A)Neon", "(B)Zinc", "(C)Argon"], "answer": "B"}, LETTERED, "B"),
        ({"options": ["1.5", "2.5"], "answer": "A"}, "Q\nA. 1.5\nB. 2.5", "A"),
        ({"options": [4, 2, 8], "answer": 2}, "Q\nA. 4\nB. 2\nC. 8", "2"),
        (
            {"question": "Q (A) Neon (B) Zinc (C) Argon", "choices": OPTIONS, "answer": "B"},
            "Q (A) Neon (B) Zinc (C) Argon",
            "B",
        ),
        ({"A": "One model's answer", "B": "Another's", "reference": "Lima"}, "Q", "Lima"),
        ({"choices": [{"message": MESSAGE}], "reference": "Lima"}, "Q", "Lima"),
    ],
)
def test_options_are_appended_to_the_question(fields, question, reference):
    record = {"question": "Q"} | fields
    cells = [value if isinstance(value, str) else json.dumps(value) for value in record.values()]
    for file in (read_records(record), read_dataset(as_csv([cells], list(record)))):
        assert get_row_texts(file) == [(question, (reference,), None)]


def test_predictions_use_the_index_base_of_the_references():
    file = read_records({"question": "Q", "choices": OPTIONS, "reference": 0, "prediction": 2})
    assert get_row_texts(file) == [(LETTERED, ("A",), "C")]
    assert has_message(file.notes[-1], "file.positions_from_0")


def test_option_columns_can_be_specified_or_disabled():
    data = "question,x,y,z,reference\nQ,Neon,Zinc,Argon,B\n"
    assert read_dataset(data, choices="x,y,z").rows[0].case.question == LETTERED
    assert read_dataset(data.replace("x,y,z", "A,B,C"), choices="").rows[0].case.question == "Q"


@pytest.mark.parametrize(
    "value", ["007", "NO", "yes", "1.50", "12:30", "2024-01-05", "1e3", "0x1F", "1_000", "True", "true", "-0"]
)
def test_yaml_values_keep_their_source_text(value):
    assert get_row_texts(read_dataset(f"- question: Q\n  reference: {value}\n", "a.yaml")) == [("Q", (value,), None)]


@pytest.mark.parametrize(
    "text",
    [
        "- {question: A, reference: R}\n- {question: B, reference: R}\n",
        "cases:\n- inputs: A\n  expected_output: R\n- inputs: B\n  expected_output: R\nevaluators:\n- Is: str\n",
        "---\nquestion: A\nreference: R\n---\nquestion: B\nreference: R\n---\n",
        "- &first {question: A, reference: R}\n- <<: *first\n  question: B\n",
        "question: [A, B]\nreference: [R, R]\n",
    ],
)
def test_each_yaml_layout_is_parsed(text):
    assert get_row_texts(read_dataset(text, "a.yml")) == [("A", ("R",), None), ("B", ("R",), None)]


def test_a_yaml_object_is_typed_as_json_and_a_truncated_value_adds_a_note():
    file = read_dataset("- question: Where is order #12?\n  reference: {qty: 2, gift: false, zip: 007}\n", "a.yaml")
    assert json.loads(file.rows[0].case.reference) == {"qty": 2, "gift": False, "zip": "007"}
    assert has_message(file.notes[0], "file.yaml_comment", line=1)


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "code", "parameters"),
    [
        ("- question: A\n  reference: a\n  question: B\n", "file.repeated_key", {"name": "question", "line": 3}),
        ("- question: !!python/name:os.getcwd\n", "file.not_yaml", {}),
        ("[" * 500, "limit.depth", {}),
        ("&a [*a]", "limit.depth", {}),
        (ALIASES, "limit.unpacked", {"limit": 256}),
    ],
    ids=range(5),
)
def test_invalid_yaml_is_rejected_with_its_cause(text, code, parameters):
    with raises_error(code, **parameters):
        read_dataset(text, "a.yaml")


def test_a_yaml_syntax_error_has_its_line_number():
    with raises_error("file.not_yaml", name="a.yaml") as raised:
        read_dataset("- question: Price: how much?\n", "a.yaml")
    assert "line 1" in str(raised.value)


def test_parquet_keeps_lists_and_shows_other_values_as_they_were_typed():
    frame = pandas.DataFrame(
        {
            "question": ["A", "B"],
            "reference": [["a", "b"], ["c"]],
            "prediction": [8, None],
            "weight": pandas.array([0.1, 2], "float32"),
            "day": [datetime.datetime(2024, 1, 5), None],
            "image": [b"\xff\xd8", None],
        }
    )
    file = read_dataset(serialize_frame(frame, "to_parquet"), "a.parquet")
    assert get_row_texts(file) == [("A", ("a", "b"), "8"), ("B", ("c",), None)]
    assert file.rows[0].case.metadata == {"weight": "0.1", "day": "2024-01-05"}
    assert has_message(file.notes[0], "file.binary", names="“image”")


def test_invalid_parquet_is_rejected_with_its_cause(monkeypatch):
    data = serialize_frame(CATALOGUE, "to_parquet")
    with raises_error("file.not_parquet"):
        read_dataset(data[:-20], "a.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with raises_error("file.needs_parquet"):
        read_dataset(data, "a.parquet")
