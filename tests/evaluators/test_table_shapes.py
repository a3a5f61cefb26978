"""Titles, missing headers and other programs' layouts parse to the same table, or raise with the cause."""

import pandas
import pytest

from evaluators import InputError
from evaluators.datasets.columns import AmbiguousColumnsError
from evaluators.datasets.grids import AmbiguousHeaderError
from evaluators.datasets.reader import DatasetFile
from evaluators.documents.passages import read_documents
from tests.support.messages import raises_error

CASES = pandas.DataFrame({"question": ["A?", "B?"], "answer": ["a", "b"]})


def read_passages(text):
    return [passage.text for passage in read_documents([("a.csv", text.encode())], {}).passages]


def read_row_texts(text, name="a.csv", **overrides):
    rows = DatasetFile(name, text.encode(), overrides).rows
    return [(row.case.question, row.case.references, row.answer.prediction) for row in rows]


@pytest.mark.parametrize("title", ["価格表,,2024年4月版", "価格表,社外秘,", "Price list,,Spring", "Price list,Spring"])
@pytest.mark.parametrize("header", ["商品名,価格,色", "name,price,colour"])
def test_a_title_with_a_second_cell_is_skipped(title, header):
    table = f"{header}\nKettle,3000,red\nTent,9000,blue\n"
    assert read_passages(f"{title}\n{table}") == read_passages(table)


@pytest.mark.parametrize("first", ["name,,material", "Spring,,Draft", "Kettle,red,steel", "やかん,赤色,no"])
def test_a_first_row_with_a_gap_or_no_common_name_is_an_ambiguous_header(first):
    with pytest.raises(AmbiguousHeaderError) as raised:
        read_passages(f"{first}\nTent,blue,nylon\nLamp,green,glass\n")
    assert raised.value.grid.header_line == 1


@pytest.mark.parametrize(
    "text",
    [
        "Product name,hue\nTent,blue\nLamp,green\n",
        "gear,mass\nTent,2 kg\nLamp,1 kg\n",
        ",Ware,Farbe\n0,Zelt,blau\n1,Lampe,rot\n",
        "品名,色\n傘,青\n鞄,赤\n",
    ],
)
def test_a_common_name_or_a_word_above_numbers_identifies_a_header(text):
    assert len(read_passages(text)) == 2


@pytest.mark.parametrize("orient", ["index", "split", "columns", "records", "table"])
@pytest.mark.parametrize("index", [[0, 1], ["first", "second"]])
def test_each_orientation_of_pandas_json(orient, index):
    text = CASES.set_axis(index).to_json(orient=orient)
    assert read_row_texts(text, "a.json", reference="answer") == [("A?", ("a",), None), ("B?", ("b",), None)]


def test_numeric_column_names_are_listed_in_the_error():
    with raises_error("columns.none", AmbiguousColumnsError, names="“0”, “1”"):
        read_row_texts("0,1\nA?,a\nB?,b\n")


@pytest.mark.parametrize(
    "text",
    [
        '"question","answer"\n"1","A?","a"\n"2","B?","b"\n',
        "question\tanswer\nfirst\tA?\ta\nsecond\tB?\tb\n",
        "id,question,answer\n1,7,A?,\n2,8,B?,\n3,9,C?,c\n",
        "question,reference,prediction\n1,A?,a,\n2,B?,b,\n",
        '"question" "answer"\n"1" "A?" "a"\n',
    ],
)
def test_a_table_with_r_row_names_is_rejected_with_its_cause(text):
    for read in (read_row_texts, read_passages):
        with pytest.raises(InputError, match=r"write\.table"):
            read(text)


def test_a_trailing_separator_is_not_a_row_name():
    assert read_row_texts("id,question,answer\n1,A?,a,\n2,B?,b,\n") == [("A?", ("a",), None), ("B?", ("b",), None)]


@pytest.mark.parametrize(
    "other",
    ["expected_category", "gold_type", "groundTruthScore", "correct_level", "正解番号", "标准分类", "result", "target"],
)
def test_a_column_that_competes_with_answer_is_ambiguous(other):
    text = f"question,answer,{other}\nQ,P,R\n"
    with pytest.raises(AmbiguousColumnsError, match=other):
        read_row_texts(text)
    assert read_row_texts(text, reference=other) == [("Q", ("R",), "P")]


@pytest.mark.parametrize("empty", ["label", "retrieved", "answer_b"])
def test_an_empty_column_does_not_make_answer_the_prediction(empty):
    assert read_row_texts(f"question,answer,{empty}\nQ,R,\n") == [("Q", ("R",), None)]
