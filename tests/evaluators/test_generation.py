import io

import docx
import pytest

from evaluators.documents.passages import Passage, read_documents
from evaluators.generation.extraction import extract_pairs
from evaluators.generation.pairs import Pair
from evaluators.generation.rules import DuplicatePairIndex, is_context_dependent, validate_written_pair
from evaluators.targets.docs import extract_answer
from evaluators.targets.search import PassageIndex
from tests.support.messages import raises_error

TENT_PAIRS = {("What is the price of Ridge tent?", "$249"), ("What is the weight of Ridge tent?", "1.8 kg")}


def extract_direct_pairs(name, data, count=100):
    passages, _ = read_documents([(name, data.encode() if isinstance(data, str) else data)])
    return {
        (pair.question, pair.reference)
        for pair, rejection in extract_pairs(passages, count, ["direct"])
        if not rejection
    }


def build_docx():
    document, data = docx.Document(), io.BytesIO()
    document.add_heading("Catalogue")
    document.add_paragraph().add_run("Ridge tent").bold = True
    document.add_paragraph("Price: $249")
    row = document.add_table(1, 2).rows[0]
    row.cells[0].text, row.cells[1].text = "Weight", "1.8 kg"
    document.save(data)
    return data.getvalue()


def build_pdf(*lines):
    content_stream = "BT /F1 12 Tf 14 TL 50 750 Td " + " ".join(f"({line}) Tj T*" for line in lines) + " ET"
    font = "<</Font <</F1 <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>> >> >>"
    objects = [
        "<</Type /Catalog /Pages 2 0 R>>",
        "<</Type /Pages /Kids [3 0 R] /Count 1>>",
        f"<</Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R /Resources {font}>>",
        f"<</Length {len(content_stream)}>>\nstream\n{content_stream}\nendstream",
    ]
    text, xref_table = "%PDF-1.4\n", "xref\n0 5\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        xref_table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    return f"{text}{xref_table}trailer\n<</Size 5 /Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF".encode()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", "id,Price,Product Name,Weight\n1,$249,Ridge tent,1.8 kg\n,$249,Total,\n"),
        ("a.csv", 'Model;Description\nRidge tent;"Price: $249\nWeight: 1.8 kg"\n'),
        (
            "a.md",
            "# Shop\n## Ridge tent\n### Specs\n- **Price:** $249\n- **Weight**: 1.8 kg\n"
            "\nSee https://example.com at 10:30.\n",
        ),
        ("a.md", "# Shop\n\n| Name | Price | Weight |\n|---|--:|---|\n| Ridge tent | $249 | 1.8 kg |\n"),
        ("a.txt", "Our range\n\nName: Ridge tent\nPrice: $249; Weight: 1.8 kg\n"),
        ("a.txt", "Our range\n\nRidge tent\nPrice: $249\nWeight:\n1.8 kg\n"),
        (
            "a.html",
            "<!doctype html><nav>Cart: 0</nav><h1>Ridge\n tent</h1><p>Price: <b>$249</b>"
            "<dl><dt>Weight</dt><dd>1.8 kg</dd></dl>",
        ),
        (
            "a.html",
            "<table><tr><th>Name</th><th>Price</th><th>Weight</th></tr>"
            "<tr><td>Ridge tent</td><td>$249</td><td>1.8 kg</td></tr></table>",
        ),
        ("a.docx", build_docx()),
        ("a.pdf", build_pdf("Ridge tent", "Price: $249", "Weight: 1.8 kg")),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 8 else "",
)
def test_each_kind_of_source_gives_the_same_pairs(name, data):
    assert extract_direct_pairs(name, data) == TENT_PAIRS


def test_questions_are_natural_in_each_language():
    assert extract_direct_pairs("a.csv", "name,SKU,colours,waterproof,GPS,made in\nPack,007,red,yes,no,Peru\n") == {
        ("What is the SKU of Pack?", "007"),
        ("What are the colours of Pack?", "red"),
        ("Is Pack waterproof?", "yes"),
        ("Does Pack have GPS?", "no"),
        ("What is Pack made in?", "Peru"),
    }
    assert extract_direct_pairs("a.csv", "商品名,価格,素材\n軽量テント,24800円,ナイロン\n".encode("utf-16")) == {
        ("軽量テントの価格はいくらですか？", "24800円"),
        ("軽量テントの素材は何ですか？", "ナイロン"),
    }
    assert extract_direct_pairs("a.txt", "名称：帐篷\n高度：110cm，材质：尼龙\n") == {
        ("帐篷的高度是多少？", "110cm"),
        ("帐篷的材质是什么？", "尼龙"),
    }


def test_faq_questions_are_kept_and_duplicate_names_are_skipped():
    assert extract_direct_pairs("a.txt", "Q: How long is the warranty?\nA: Two years\n") == {
        ("How long is the warranty?", "Two years")
    }
    assert extract_direct_pairs("a.csv", "name,price\nTent,1\nTent,2\nStove,3\n") == {
        ("What is the price of Stove?", "3")
    }


@pytest.mark.parametrize(
    ("name", "text", "pair"),
    [
        ("a.md", "|Feature|Alpha|Beta|\n|---|---|---|\n|Price|$5|$6|\n", ("What is the price of Beta?", "$6")),
        ("a.md", "# Shop\n## Stove\n\nKey points\n- Price: $5\n", ("What is the price of Stove?", "$5")),
        ("a.md", "# Stove\nPrice: $5\n\n```yaml\nmode: fast\n```\n", ("What is the price of Stove?", "$5")),
        ("a.csv", "Name,Size,Price\nCap,S,$5\nCap,XL,$6\n", ("What is the price of Cap XL?", "$6")),
        ("a.csv", "SKU,Product Name (EN),Price\nA1,Cap,$5\n", ("What is the price of Cap?", "$5")),
        ("a.csv", "Topic,Question,Answer\nPay,Can I pay cash?,In shops only\n", ("Can I pay cash?", "In shops only")),
        (
            "a.txt",
            "Q: When are you open?\nA: All week. Sundays: 9\nto 5.\n",
            ("When are you open?", "All week. Sundays: 9\nto 5."),
        ),
        ("a.csv", "品名,価格,発売日\n緑茶,500円,2024年5月\n", ("緑茶の発売日はいつですか？", "2024年5月")),
        ("a.csv", "品名,在庫\nほうじ茶,あり\n", ("ほうじ茶に在庫はありますか？", "あり")),
        ("a.csv", "序号,名称,是否包邮\n1,绿茶,是\n", ("绿茶是否包邮？", "是")),
    ],
)
def test_pairs_are_extracted_from_common_layouts(name, text, pair):
    extracted = extract_direct_pairs(name, text)
    assert pair in extracted
    assert not any(word in question for question, _ in extracted for word in ("mode", "序号", "Key points", "size"))


def test_a_merged_cell_covers_its_rows():
    rows = "<tr><th>Plan</th><th>Region</th><th>Price</th></tr><tr><td rowspan=2>Basic</td><td>EU</td><td>$5</td></tr>"
    extracted = extract_direct_pairs("a.html", f"<table>{rows}<tr><td>US</td><td>$6</td></tr></table>")
    assert extracted == {("What is the price of Basic EU?", "$5"), ("What is the price of Basic US?", "$6")}


@pytest.mark.parametrize(
    "question",
    [
        "Is it safe to boil milk?",
        "Can customers change their address?",
        "Which IT team is it?",
        "日本製品の保証期間は？",
        "Who is the author of Dune?",
        "《三体》的作者是谁？",
        "“你好”在中文里是什么意思？",
    ],
)
def test_a_pronoun_alone_is_not_context_dependent(question):
    assert not is_context_dependent(question)


@pytest.mark.parametrize(
    ("name", "text", "question", "answer"),
    [
        (
            "a.csv",
            "Name,Price,Price per month\nPro,$99,$9\n",
            "What is the price per month of Pro?",
            "Price per month: $9",
        ),
        (
            "a.txt",
            "Name: Cup\nPrice: $1\nWeight: 1 kg\n\nName: Lamp\nPrice: $2\nWeight: 3 kg\n",
            "What is the weight of Lamp?",
            "Weight: 3 kg",
        ),
        (
            "a.csv",
            "Question,Answer\nIs it possible to cancel?,Within a day\n",
            "Is it possible to cancel?",
            "Within a day",
        ),
        ("a.csv", "Name,Price\nPhone S24,$799\n", "What is the price of Phone S24+?", "I don't know."),
        (
            "a.md",
            "# Stove\nIt folds flat. It burns isobutane only.",
            "Which gas does the stove burn?",
            "It burns isobutane only.",
        ),
    ],
)
def test_with_no_model_the_docs_target_quotes_the_right_line(name, text, question, answer):
    passages, _ = read_documents([(name, text.encode())])
    assert extract_answer(question, PassageIndex(passages).search(question, 4)) == answer


def test_pairs_are_spread_over_the_whole_source_and_its_labels():
    table = "name,price,weight\n" + "".join(f"Item {index},${index + 1000},{index + 2000} g\n" for index in range(100))
    extracted = extract_direct_pairs("a.csv", table, 10)
    assert sorted(int(question.split()[-1].rstrip("?")) for question, _ in extracted) == list(range(5, 100, 10))
    assert sum("price" in question for question, _ in extracted) == 5


@pytest.mark.parametrize("sentence", ["The tent pitches quickly. ", "テントはすぐに張れます。", "帐篷很快就能搭好。"])
def test_long_documents_are_split_in_any_script_and_each_piece_keeps_its_title(sentence):
    passages, _ = read_documents([("a.md", f"# Ridge\n{sentence * 400}".encode())])
    assert sum(passage.text.count(sentence.strip()) for passage in passages) == 400
    assert all(passage.text.startswith("Ridge") and len(passage.text) < 1020 for passage in passages)


@pytest.mark.parametrize(
    ("name", "data", "code"),
    [
        ("a.pdf", build_pdf(), "documents.scanned"),
        ("a.pdf", b"no", "documents.damaged"),
        ("a.docx", b"no", "documents.damaged"),
        ("a.md", b" ", "file.empty"),
        ("a.pptx", b"", "documents.format"),
    ],
)
def test_an_unusable_document_raises_a_specific_error(name, data, code):
    with raises_error(code, name=name):
        read_documents([(name, data)])


@pytest.mark.parametrize(
    ("question", "reference", "quote", "is_row", "flaw"),
    [
        ("How heavy is the Ridge tent?", "1.8 kg", "weighs  1.8 KG.", True, None),
        ("What is this product's name?", "Ridge tent", "Ridge tent", False, "not_standalone"),
        ("这种产品的名称是什么?", "Ridge tent", "Ridge tent", False, "wrong_language"),
        ("What did the author say about the Ridge tent?", "1.8 kg", "1.8 kg", False, "not_standalone"),
        ("How heavy is the Ridge tent?", "2.8 kg", "weighs 1.8 kg", False, "not_in_quote"),
        ("How heavy is the Ridge tent?", "1.8 kg, says Orla", "weighs 1.8 kg", False, "not_in_quote"),
        ("What is the mass of the Ridge tent?", "It does not weigh 1.8 kg", "weighs 1.8 kg", False, "contradicts"),
        ("How much does it weigh?", "1.8 kg", "1.8 kg", False, "not_standalone"),
        ("According to the passage, what is the weight?", "1.8 kg", "1.8 kg", False, "not_standalone"),
        ("What is the price?", "$249", "$249", False, "not_standalone"),
        ("What is the product's packed weight?", "1.8 kg", "1.8 kg", False, "not_standalone"),
        ("How heavy is the tent?", "1.8 kg", "1.8 kg", True, "not_standalone"),
        ("How heavy is the Ridge tent?", "2 kg", "weighs 2 kg", True, "unsupported"),
        ("Is the Ridge tent's weight 1.8 kg?", "1.8 kilograms", "1.8 kg", True, "gives_away"),
        ("What does the Ridge tent cost?", "$249", "$249", True, "repeat"),
        ("What does a Ridge tent cost ?", "$249", "$249", True, "repeat"),
        ("", "", "", True, "no_pair"),
    ],
)
def test_an_invalid_pair_is_rejected_with_its_reason(question, reference, quote, is_row, flaw):
    passage = Passage("The Ridge tent weighs 1.8 kg and costs $249.", "a.csv", "Ridge tent", is_row)
    pair, duplicates = (
        Pair(0, question, reference, quote),
        DuplicatePairIndex([Pair(0, "What does the Ridge tent cost?", "$249", "$249")]),
    )
    rejection = validate_written_pair(pair, [passage], None)
    assert (rejection.flaw if rejection else "repeat" if pair in duplicates else None) == flaw


@pytest.mark.slow
@pytest.mark.parametrize(
    "markup",
    ["<h2>Item {0}</h2><p>{1}</p>", "<div><b>{1} ", "<table><tr><td>{1} ", "<table><tr><td>{1}</td></tr></table>"],
    ids=["headings", "tags left open", "nested tables", "tables of one row"],
)
def test_a_large_page_is_read_whole_however_it_is_nested(markup):
    page = "".join(markup.format(index, f"The price of item {index} is ${index}.") for index in range(16_000))
    passages, _ = read_documents([("shop.html", page.encode())])
    assert sum(passage.text.count("The price of item") for passage in passages) == 16_000


@pytest.mark.parametrize("tag", ["section", "main", "article", "header"])
def test_a_page_needs_no_body_tag(tag):
    page = f"<!doctype html><title>Help</title><{tag}><h1>Ridge tent</h1><p>Price: $249<p>Weight: 1.8 kg</{tag}>"
    assert extract_direct_pairs("a.html", page) == TENT_PAIRS


@pytest.mark.parametrize(
    "question", ["文中提到的价格是多少？", "这种产品的名称是什么?", "この製品の重さは？", "筆者は何と述べていますか？"]
)
def test_a_reference_to_the_passage_is_context_dependent_in_any_language(question):
    assert is_context_dependent(question)


def extract_pairs_of_kind(kind, name, text):
    passages, _ = read_documents([(name, text.encode())])
    return [pair for pair, rejection in extract_pairs(passages, 10, [kind]) if not rejection]


def test_a_table_gives_comparisons_of_values_that_differ():
    (pair,) = extract_pairs_of_kind("two_passages", "a.csv", "name,colour,price\nCap,red,$5\nHat,red,$6\n")
    assert (pair.reference, pair.passage_indexes, pair.second_quote) == ("Hat: $6", (0, 1), "price: $6")


@pytest.mark.parametrize(
    "cells", ["weight|2 kg|900 g", "price|1.250|900", "SKU|12|13", "size|2 x 3|4 x 1", "price|$5|$5.00"]
)
def test_unordered_values_are_not_compared(cells):
    assert extract_pairs_of_kind("two_passages", "a.csv", "name,{}\nCap,{}\nHat,{}\n".format(*cells.split("|"))) == []


def test_a_blank_cell_is_unanswerable_only_if_nothing_else_gives_its_value():
    rows = "name,weight,notes\nCap,1 kg,\nHat,2 kg,\nFez,3 kg,\nScarf,,\nBelt,,It comes to 4kg.\n"
    questions = [pair.question for pair in extract_pairs_of_kind("unanswerable", "a.csv", rows)]
    assert "What is the weight of Scarf?" in questions
    assert "What is the weight of Belt?" not in questions


def test_an_unanswerable_question_never_names_a_row_that_exists():
    questions = [
        pair.question for pair in extract_pairs_of_kind("unanswerable", "a.csv", "name,price\nPhone 7,$1\nPhone 8,$2\n")
    ]
    assert questions == ["What is the price of Phone 9?"]
