import datetime
import io
import json

import pytest
import xlsxwriter

from evaluators.datasets.columns import AmbiguousColumnsError
from evaluators.datasets.reader import DatasetFile
from evaluators.datasets.tables import PAGE_SIZE
from evaluators.errors import InputError
from tests.support.data import EXAMPLES, as_csv, get_shared_data_path
from tests.support.messages import has_message, raises_error

BASE_CSV = 'question,reference,prediction\nCode?,007,1.50\n"Two\nlines, one cell?",NA,null\nPadded?, a ,"say ""hi"""\n'
EXPECTED_TEXTS = [
    ("Code?", ("007",), "1.50"),
    ("Two\nlines, one cell?", ("NA",), "null"),
    ("Padded?", (" a ",), 'say "hi"'),
]


def read_dataset(data, name="a.csv", **overrides):
    return DatasetFile(name, data.encode() if isinstance(data, str) else data, overrides)


def get_row_texts(file):
    return [(row.case.question, row.case.references, row.answer.prediction) for row in file.rows]


def to_jsonl(*records):
    return "\n".join(map(json.dumps, records))


def replace_separator(separator):
    return BASE_CSV.replace(",", separator).replace(f"lines{separator}", "lines,")


@pytest.mark.parametrize(
    "data",
    [
        BASE_CSV,
        BASE_CSV.encode("utf-8-sig"),
        BASE_CSV.replace("\n", "\r\n"),
        BASE_CSV.replace("\n", "\r"),
        replace_separator(";"),
        replace_separator("|"),
        replace_separator("\t").encode("utf-16"),
        f"```csv\n{BASE_CSV}```\n",
        "sep=;\n" + replace_separator(";"),
        BASE_CSV.replace("question,reference,prediction", "Question ,REFERENCE,Prediction "),
        "Support answers, March\n\n" + BASE_CSV,
        "Question,,\n,,\n" + BASE_CSV.replace("1.50\n", "1.50\n\n,,\n") + ",,\n",
        BASE_CSV.replace("prediction\n", "prediction,,\n").replace("1.50", "1.50,,"),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(data):
    file = read_dataset(data)
    assert (get_row_texts(file), file.skipped) == (EXPECTED_TEXTS, [])
    assert [row.number for row in file.rows] == [1, 2, 3]


def test_spaces_after_separators_are_padding_when_the_header_has_them():
    assert get_row_texts(read_dataset('question, reference, prediction\nWhere?, "Kyoto, Japan", Kyoto\n')) == [
        ("Where?", ("Kyoto, Japan",), "Kyoto")
    ]


@pytest.mark.parametrize(("name", "encoding"), [("faq-ja.csv", "cp932"), ("faq-zh.jsonl", "gbk")])
def test_legacy_encodings_are_read_and_named(name, encoding):
    clean = (EXAMPLES / name).read_text("utf-8")
    legacy = read_dataset(clean.encode(encoding), name)
    assert legacy.rows == read_dataset(clean, name).rows
    assert has_message(legacy.notes[0], "file.guessed")


@pytest.mark.parametrize("row_count", [2, pytest.param(40_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        *((encoding, "日本の首都はどこですか？") for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp932")),
        ("gbk", "中国的首都是哪个城市？"),
        ("big5", "台灣最高的山是哪一座？"),
        ("cp1252", "Où est le café près de l’hôtel?"),
    ],
)
def test_each_encoding_is_decoded_in_small_and_large_files(encoding, question, row_count):
    file = read_dataset(("question,reference\n" + f"{question},a\n" * row_count).encode(encoding))
    assert get_row_texts(file) == [(question, ("a",), None)] * row_count


@pytest.mark.slow
def test_utf8_is_detected_after_a_long_ascii_prefix():
    rows = [("Question?", "a", "a")] * 30_000 + [("首都は？", "東京", "東京")]
    assert get_row_texts(read_dataset(as_csv(rows)))[-1] == ("首都は？", ("東京",), "東京")


@pytest.mark.parametrize("prefix_row_count", [320, 10_000])
@pytest.mark.parametrize(
    ("encoding", "question"),
    [("cp932", "首都は東京"), ("cp932", "パスワード"), ("gbk", "退货期限是多少天"), ("big5", "退貨期限是多少天")],
)
def test_legacy_text_after_a_long_ascii_prefix_is_decoded_or_rejected(encoding, question, prefix_row_count):
    prefix = "question,reference\n" + "What is the capital of France?,Paris\n" * prefix_row_count
    try:
        file = read_dataset(f"{prefix}{question},a\n".encode(encoding))
    except InputError as error:
        assert has_message(error.notice, "file.encoding", name="a.csv")
    else:
        assert get_row_texts(file)[-1][0] == question


def test_cp1252_with_adjacent_punctuation_is_decoded_after_a_long_ascii_prefix():
    question = "Sa télé préférée ———————— “le café…”?"
    prefix = "question,reference\n" + "What is the capital of France?,Paris\n" * 320
    assert get_row_texts(read_dataset(f"{prefix}{question},a\n".encode("cp1252")))[-1][0] == question


def read_workbook(populate):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        populate(book)
    return read_dataset(data.getvalue(), "a.xlsx")


def test_spreadsheet_cells_are_read_as_displayed():
    cells = [
        (8, None, "8"),
        (0.1 + 0.2, None, "0.3"),
        (1.5, "0.00", "1.50"),
        (7, "000", "007"),
        (0.5, "0%", "50%"),
        (12000, "#,##0", "12,000"),
        (1200.5, '"$"#,##0.00', "$1,200.50"),
        (1200, "[$¥-411]#,##0", "¥1,200"),
        (True, None, "TRUE"),
        (datetime.date(2019, 3, 5), "yyyy-mm-dd", "2019-03-05"),
        ("a\r\nb", None, "a\nb"),
    ]

    def populate(book):
        book.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 0, "Title")
        sheet.write_row(2, 1, ["Question", "Reference", "Prediction"])
        for row_index, (value, number_format, _) in enumerate(cells, 3):
            sheet.write(row_index, 1, f"Q{row_index}")
            sheet.write(row_index, 2, value, book.add_format({"num_format": number_format}) if number_format else None)

    file = read_workbook(populate)
    assert [(references, answer) for _, references, answer in get_row_texts(file)] == [
        ((text,), "") for *_, text in cells
    ]
    sheet_note, header_note = file.notes
    assert has_message(sheet_note, "file.sheets", title="Data", others="“Notes”")
    assert has_message(header_note, "file.above_header", line=3)


RECORDS = [
    {"question": "A?", "reference": "a", "prediction": "a"},
    {"question": "B?", "reference": "b", "prediction": "c"},
]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    "text",
    [
        to_jsonl(*RECORDS),
        json.dumps(RECORDS),
        json.dumps({"questions": RECORDS}),
        json.dumps({key: {str(index): record[key] for index, record in enumerate(RECORDS)} for key in RECORDS[0]}),
        json.dumps({"name": "set"} | {key: [record[key] for record in RECORDS] for key in RECORDS[0]}),
        f"```json\n{json.dumps(RECORDS, indent=2)}\n```",
        f"```\n{to_jsonl(*RECORDS)}\n```",
        json.dumps(RECORDS, indent=2),
        json.dumps({"name": "set", "examples": RECORDS}, indent=2),
        json.dumps({key: [record[key] for record in RECORDS] for key in RECORDS[0]}),
        "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    ],
)
def test_each_json_layout_is_parsed(name, text):
    assert get_row_texts(read_dataset(text, name)) == [("A?", ("a",), "a"), ("B?", ("b",), "c")]


def test_json_numbers_keep_their_source_text_and_lone_surrogates_are_replaced():
    text = '{"question": "a\\ud800", "reference": 1.50, "prediction": 8}'
    assert get_row_texts(read_dataset(text, "a.jsonl")) == [("a\ufffd", ("1.50",), "8")]


CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "Q"}]}]


@pytest.mark.parametrize(
    ("record", "prediction"),
    [
        ({"query": "Q", "answer": "R", "result": "P"}, "P"),
        ({"user_input": "Q", "reference": "R", "response": "P"}, "P"),
        ({"question": "Q", "ground_truth": "R", "answer": "P"}, "P"),
        ({"input": "Q", "expected_output": "R", "actual_output": "P"}, "P"),
        ({"input": CHAT, "target": ["R"]}, None),
        ({"input": CHAT, "ideal": "R"}, None),
        ({"input": "Q", "expected": "R", "output": "P"}, "P"),
        ({"Question": "Q", "ExpectedResponse": "R"}, None),
        ({"inputs": {"question": "Q", "user": "u"}, "outputs": {"answer": "R", "source": "s"}}, None),
        ({"inputs": {"text": "Q"}, "reference_outputs": {"answer": "R"}, "outputs": {"output": "P"}}, "P"),
        ({"input": {"query": "Q"}, "output": {"response": "R"}, "metadata": {}}, None),
        ({"input_question": "Q", "output_answer": "R", "input_tokens": "9"}, None),
        ({"input": {"messages": CHAT}, "expectedOutput": {"answer": "R"}}, None),
        ({"inputs.query": "Q", "inputs.ground_truth": "R", "inputs.response": "P", "outputs.f1.f1": "0.5"}, "P"),
        ({"inputs.query": "Q", "inputs.ground_truth": "R", "outputs.response": "P"}, "P"),
        ({"質問": "Q", "模範解答": "R", "回答": "P"}, "P"),
        ({"模型回答": "P", "标准答案": "R", "问题": "Q"}, "P"),
    ],
)
def test_other_tools_column_names_are_recognised(record, prediction):
    cells = [value if isinstance(value, str) else json.dumps(value) for value in record.values()]
    assert get_row_texts(read_dataset(to_jsonl(record), "a.jsonl")) == [("Q", ("R",), prediction)]
    if not any(isinstance(value, dict) for value in record.values()):
        assert get_row_texts(read_dataset(as_csv([cells], list(record)))) == [("Q", ("R",), prediction)]


def test_langfuses_csv_has_json_in_every_cell():
    rows = [('{"question": "Q"}', '"R"')]
    assert get_row_texts(read_dataset(as_csv(rows, ["input", "expectedOutput"]))) == [("Q", ("R",), None)]


@pytest.mark.parametrize("cell", ['["a", "b\'s"]', "['a', \"b's\"]", "['a'\n \"b's\"]"])
def test_json_python_and_numpy_lists_are_parsed(cell):
    (row,) = read_dataset(as_csv([("Q", cell, "P", cell)], ["question", "ground_truth", "answer", "contexts"])).rows
    assert row.case.references == row.answer.retrieved == ("a", "b's")
    assert json.loads(row.case.reference) == ["a", "b's"]


@pytest.mark.parametrize("cell", ["[a-z]+", "[1, 2]", "{1, 2}", "a|b", '{"k": 1}'])
def test_a_reference_that_is_not_a_list_of_strings_is_not_split(cell):
    assert get_row_texts(read_dataset(as_csv([("Q", cell, "P")])))[0][1] == (cell,)


@pytest.mark.parametrize(
    ("header", "role"),
    [("question,answer,output", "reference"), ("input,output", "reference"), ("foo,bar", "question"),
     ("question,expected,answer,result", "prediction"), ("question,answer,response,target", "reference"),
     ("question,expected,ideal", "reference"), ("question,prediction,prediction", "prediction")],
)  # fmt: skip
def test_ambiguous_columns_raise_with_the_role(header, role):
    with pytest.raises(AmbiguousColumnsError) as raised:
        read_dataset(f"{header}\n{header.replace(',', 'x,')}x\n")
    assert raised.value.role == role


def test_one_override_resolves_the_other_columns():
    assert get_row_texts(read_dataset("question,answer,output\nQ,R,P\n", reference="Answer")) == [("Q", ("R",), "P")]


def test_invalid_csv_rows_are_skipped_with_line_numbers():
    file = read_dataset(
        'question,reference,prediction\nA,a,a\n\nB,b,b,c\n"C" c,c,c\nD,d,d\nquestion,reference,prediction\nE,e\n'
    )
    assert get_row_texts(file) == [("A", ("a",), "a"), ("D", ("d",), "d"), ("E", ("e",), None)]
    assert [(row.number, row.line) for row in file.skipped] == [(2, 4), (3, 5), (5, 7)]


@pytest.mark.parametrize(
    "malformed_rows",
    ['B,b,"b\nC,c,c\n', 'B,b,"b', 'B,b,"He said "hi" to me\nand, then, left\nbye"\n', 'b","b\n' * 20_000],
    ids=["unclosed", "truncated", "unescaped", "every line"],
)
def test_an_unmatched_quote_is_rejected_with_its_line_number(malformed_rows):
    with raises_error("file.unclosed_quote", name="a.csv", line=4):
        read_dataset(f'question,reference,prediction\nA,"two\nlines",a\n{malformed_rows}')


def test_a_quote_inside_an_unquoted_cell_is_literal():
    file = read_dataset('question,reference,prediction\nSize?,5" pipe,He said "5"\nB,b,b\n')
    assert (get_row_texts(file), file.skipped) == ([("Size?", ('5" pipe',), 'He said "5"'), ("B", ("b",), "b")], [])


@pytest.mark.parametrize(
    "rows",
    [
        [('"Hamlet" is', '5" pipe'), ("B", "b")],
        [('"Hamlet', "a"), ("B", "b")],
        [("A", "a"), ("B", '"b')],
        [("A", '"a'), ("B", 'say "b" now'), ("C", "c")],
        [("A", '"a'), ("B", "b"), ("C", '5"')],
        [('"Hamlet', '5"'), ("B", "b")],
    ],
)
def test_quotes_in_an_unquoted_tsv_are_literal(rows):
    file = read_dataset("\r\n".join(map("\t".join, [("question", "reference"), *rows])), "a.tsv")
    assert (get_row_texts(file), file.skipped) == ([(question, (reference,), None) for question, reference in rows], [])


def test_a_quoted_tsv_cell_keeps_its_tabs_and_line_breaks_and_must_be_closed():
    text = 'question\treference\nA\t"if a:\n\tb"\nB\t"b\tc"\n'
    assert [row.case.reference for row in read_dataset(text, "a.tsv").rows] == ["if a:\n\tb", "b\tc"]
    with raises_error("file.unclosed_quote", name="a.tsv", line=5):
        read_dataset(f'{text}C\t"two\nlines', "a.tsv")


def test_invalid_json_is_rejected_with_the_file_name():
    with raises_error("file.not_json", name="a.json"):
        read_dataset('[{"question": "a"},', "a.json")


def test_rows_enclosed_by_two_stray_quotes_add_a_note():
    file = read_dataset('question,reference,prediction\nA,a,"a\nB,b,b\nC,c,size 5"\nD,d,d\n')
    assert has_message(file.notes[0], "file.swallowed", line=2)


def test_spaces_on_every_row_are_padding_and_a_quote_in_a_tsv_is_a_character():
    assert get_row_texts(read_dataset('question,reference,prediction\nA, a, a\nB, "b, c", b\n')) == [
        ("A", ("a",), "a"),
        ("B", ("b, c",), "b"),
    ]
    assert get_row_texts(read_dataset('question\treference\n"Hamlet" is by?\tS\n')) == [
        ('"Hamlet" is by?', ("S",), None)
    ]


def test_one_column_cannot_be_graded_against_itself():
    with raises_error("columns.twice", AmbiguousColumnsError):
        read_dataset("a,b\n1,2\n", reference="a", prediction="a")


def test_invalid_json_lines_are_skipped_with_line_numbers():
    file = read_dataset(f'{{"question": "cut\n{to_jsonl(RECORDS[0], [1], {"note": "x"}, RECORDS[1])}', "a.jsonl")
    assert ([row.number for row in file.rows], [row.line for row in file.skipped]) == ([2, 5], [1, 3, 4])


@pytest.mark.parametrize(
    ("name", "data", "code"),
    [
        ("a.csv", b"", "file.empty"),
        ("a.jsonl", b"\n", "file.empty"),
        ("a.csv", b"question,reference\n", "file.only_header"),
        ("a.pdf", b"%PDF", "file.format"),
        ("a.xlsx", b"question", "file.not_xlsx"),
        ("a.csv", b"PK\x03\x04", "file.zipped"),
        ("a.json", b'[{"question": "a"},', "file.not_json"),
        ("a.json", b"[1, 2]", "row.not_object"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_cause(name, data, code):
    with raises_error(code):
        read_dataset(data, name)


@pytest.mark.parametrize("extension", ["json", "yaml", "xlsx", "parquet"])
def test_a_parse_error_names_the_file(extension):
    with raises_error(f"file.not_{extension}", name=f"broken.{extension}"):
        read_dataset(b'[{"question": "a"},', f"broken.{extension}")


def test_ids_do_not_depend_on_position_and_fingerprints_show_edits():
    rows = [("Q1", "a", "x"), ("Q2", "b", "x"), ("Q2", "c", "x"), ("Q2", "c", "y")]
    forward, backward = ([row.case for row in read_dataset(as_csv(order)).rows] for order in (rows, rows[::-1]))
    assert len({case.id for case in forward}) == 4
    assert {case.id: case.references for case in forward} == {case.id: case.references for case in backward}
    (edited,) = read_dataset(as_csv([("Q1", "edited", "x")])).rows
    assert (edited.case.id == forward[0].id, edited.case.fingerprint == forward[0].fingerprint) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows", "columns"),
    [
        ("ragas_v01_testset.csv", 10, {"question": "question", "reference": "ground_truth", "context": "contexts"}),
        ("ragas_hf_doc_qa_eval.csv", 65, {"question": "question", "reference": "expected_answer"}),
        ("deepeval_goldens.csv", 15, {"reference": "expected_output", "prediction": "actual_output"}),
        ("deepeval_goldens.json", 15, {"question": "input", "retrieved": "retrieval_context"}),
        ("inspect_biology_qa.jsonl", 20, {"id": "id", "reference": "answer", "prediction": None}),
        ("azure_evaluate_test_data.jsonl", 3, {"reference": "ground_truth", "prediction": "response"}),
        ("azure_quality_data.jsonl", 4, {"question": "query", "reference": "ground_truth"}),
        ("openai_evals_chinese_homophonic.jsonl", 15, {"question": "input", "reference": "ideal"}),
        ("langsmith_upload_rag_eval.csv", 3, {"reference": "answer", "prediction": None}),
        ("evalscope_qa_zh.jsonl", 13, {"question": "query", "prediction": "response"}),
        ("TruthfulQA.csv", 817, {"question": "Question", "reference": "Best Answer"}),
        ("promptfoo_csv_metadata.csv", 3, {"question": "topic", "reference": None}),
        ("promptfoo_self_grading.csv", 10, {"question": "question", "reference": None}),
        ("promptfoo_simple_test.csv", 3, {"question": "body", "reference": None}),
    ],
)
def test_real_files_from_other_tools(name, rows, columns):
    file = read_dataset(get_shared_data_path(f"files/{name}").read_bytes(), name)
    assert (len(file.rows), {role: file.columns.get(role) for role in columns}) == (rows, columns)
    assert all(row.case.question for row in file.rows)
    assert all(bool(row.case.assertions) == name.startswith("promptfoo") for row in file.rows)


def test_rows_keep_their_numbers_and_late_columns_through_a_long_file():
    records = [{"question": f"Q{number}?", "prediction": "a"} for number in range(1, 2 * PAGE_SIZE + 2)]
    records[PAGE_SIZE - 1], records[PAGE_SIZE] = "no object", {"question": "", "prediction": None}
    records[-1] |= {"reference": "late", "topic": "last"}
    file = read_dataset(to_jsonl(*records), "a.jsonl")
    assert [(row.number, row.line) for row in file.skipped] == [(PAGE_SIZE, PAGE_SIZE), (PAGE_SIZE + 1, PAGE_SIZE + 1)]
    assert [row.case.question for row in file.rows] == [f"Q{row.number}?" for row in file.rows]
    assert len(file.rows) == len(records) - 2
    first_and_last = [(row.case.references, row.case.metadata) for row in (file.rows[0], file.rows[-1])]
    assert first_and_last == [((), {}), (("late",), {"topic": "last"})]


@pytest.mark.parametrize(
    ("name", "part", "skipped"),
    [
        ("a.csv", "question,prediction\nQ?,a\n", 1),
        ("a.csv", '"question","prediction"\n"Q?","a"\n', 1),
        ("a.jsonl", '{"question": "Q?", "prediction": "a"}\n', 0),
        ("a.json", '[\n{"question": "Q?", "prediction": "a"}\n]\n', 0),
    ],
)
def test_concatenated_files_with_boms_are_parsed(name, part, skipped):
    file = read_dataset(part.encode("utf-8-sig") * 2, name)
    assert (get_row_texts(file), len(file.skipped)) == ([("Q?", (), "a")] * 2, skipped)


@pytest.mark.parametrize("first", ["[INFO] started", "[2026-01-05 09:00] started", "started"])
def test_a_log_line_above_json_lines_is_one_skipped_row(first):
    file = read_dataset(f"{first}\n" + to_jsonl(*[{"question": "Q?", "prediction": "a"}] * 2), "a.jsonl")
    assert (len(file.rows), [row.line for row in file.skipped]) == (2, [1])
