import io

import docx
import pytest
import xlsxwriter

from evaluators.datasets.grids import AmbiguousHeaderError, ReadOptions
from evaluators.documents.passages import Passage, read_documents
from tests.evaluators.test_generation import extract_direct_pairs
from tests.support.browser import open_page
from tests.support.messages import has_message

FAQ = {("How do I pause Orla?", "Open Billing."), ("Where is Orla based?", "In Cork.")}
STEPS = "Take these steps:\n\n1. Open Billing.\nNote: it takes a day.\n\n```sh\n# Really?\norla pause\n```"


def build_docx(*paragraphs):
    document = docx.Document()
    for text in paragraphs:
        document.add_paragraph(text)
    document.save(data := io.BytesIO())
    return data.getvalue()


def build_xlsx(**sheets):
    with xlsxwriter.Workbook(data := io.BytesIO()) as workbook:
        for title, rows in sheets.items():
            sheet = workbook.add_worksheet(title)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("a.md", "## 1. {0}\n{1}\n## 2. {2}\n{3}"),
        ("a.md", "---\ntitle: Help\n---\n{0}\n---\n{1}\n\n{2}\n---\n{3}"),
        ("a.md", "**Q: {0}**\n\n**A:** {1}\n\n---\n\n**Q: {2}**\n**A: {3}**"),
        ("a.md", "- **{0}** {1}\n- **{2}** {3}"),
        ("a.md", "<details><summary>{0}</summary>\n\n{1}\n\n</details>\n<details><summary>{2}</summary>{3}</details>"),
        ("a.md", "# Help\nQuestion | Answer\n--|--\n{0} | {1}\n{2} | {3}"),
        ("a.txt", "Q1. {0}\r\nA1. {1}\r\nQ2. {2}\r\nA2. {3}"),
        ("a.txt", "Q: {0} A: {1}\nQ: {2} A: {3}"),
        ("a.txt", "【Q】{0}\n【A】{1}\n问：{2}\n答：{3}"),
        ("a.html", "<dl><dt>{0}<dd>{1}<dt>{2}<dd>{3}</dl>"),
        ("a.csv", "問題 Question,答案 Answer\n{0},{1}\n{2},{3}"),
        ("a.csv", "What people ask,What we say\n{0},{1}\n{2},{3}"),
        ("a.docx", "{0}|{1}|{2}|{3}"),
        ("a.docx", "1. {0}|Answer:\n{1}|2. {2}|Answer:\n{3}"),
    ],
)
def test_an_faq_is_found_in_any_layout(name, layout):
    text = layout.format(*(part for pair in sorted(FAQ) for part in pair))
    assert extract_direct_pairs(name, build_docx(*text.split("|")) if name.endswith("docx") else text) == FAQ


@pytest.mark.parametrize("answer", [STEPS, "Read this. " * 300 + "Done.", "See:\n\n| a | b |\n|---|---|\n| 1 | 2 |"])
@pytest.mark.parametrize("layout", ["Q: {0}\nA: {1}\n\nQ: {2}\nA: {3}", "## {0}\n{1}\n## {2}\n{3}"])
def test_a_multi_block_answer_is_not_split(layout, answer):
    actual_pairs = extract_direct_pairs(
        "a.md", layout.format("How do I pause Orla?", answer, "Where is Orla based?", "In Cork.")
    )
    assert actual_pairs == {("How do I pause Orla?", answer), ("Where is Orla based?", "In Cork.")}


@pytest.mark.parametrize(
    "answer",
    [
        "A4 paper from any shop.",
        "It does. Why not try?",
        "It does.\nWhy not try?",
        "Check these:\n- Is it on?\n- Is it full?\nThen call us.",
    ],
)
def test_an_answer_may_look_like_a_label_or_a_question(answer):
    questions = ("Which A4 paper fits the Orla printer?", "I lost my Orla key. What do I do?")
    actual_pairs = extract_direct_pairs(
        "a.txt", f"Common questions:\n{questions[0]}\n{answer}\n{questions[1]}\nCall us."
    )
    assert actual_pairs == {(questions[0], answer), (questions[1], "Call us.")}


@pytest.mark.parametrize(
    ("name", "text", "pair"),
    [
        ("a.md", "# Cap\n|Size|Price|\n|-|-|\n|XL|$5|", ("What is the price (XL) of Cap?", "$5")),
        (
            "a.html",
            "<h1>Cap</h1><table><tr><td>Colour<td>Red<tr><td>Price<td>$5",
            ("What is the colour of Cap?", "Red"),
        ),
    ],
)
def test_the_first_row_of_a_two_column_table_is_not_lost(name, text, pair):
    assert pair in extract_direct_pairs(name, text)


def test_a_numbered_answer_keeps_its_steps_and_ends_at_the_next_item():
    text = (
        "1. How do I pause Orla?\n1. Log in.\n2. Press Pause.\n2. Orla beeps.\nMute it.\n3. Where is Orla based?\nCork."
    )
    assert ("How do I pause Orla?", "1. Log in.\n2. Press Pause.") in extract_direct_pairs("a.txt", text)


def test_an_oversized_answer_is_read_as_prose_with_a_note():
    passages, (note,) = read_documents([("a.md", f"Q: What is Orla?\nA: {'It is a hub. ' * 700}".encode())])
    assert has_message(note, "documents.long_answer", question="What is Orla?")
    assert not any(passage.facts for passage in passages)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "# Tips\n1. Paste this.\n    ```python\n    mode: slow\n    ```"),
        ("a.md", "# Tips\n~~~\n# Stove\nmode: slow\n~~~"),
        ("a.md", "# Tips\nPaste this.\n\n    mode: slow"),
        ("a.md", "# Tips\n<!--\nmode: slow\n-->\nText."),
        ("a.html", "<h1>Tips</h1><pre>mode: slow</pre>"),
        ("a.txt", "Tips\nretry={'mode': 'slow'}"),
        ("a.txt", "It rained.\n\nWhy did we go?\n\nNobody knew."),
    ],
)
def test_code_and_a_lone_question_in_prose_give_no_pair(name, text):
    assert extract_direct_pairs(name, text) == set()


@pytest.mark.parametrize(
    ("headings", "titles"),
    [
        (["1 Tent", "2 Stove", "2.1 Fuel"], ["Tent", "Stove", "Fuel"]),
        (["3.2. Tent", "第3章 テント", "二、帐篷", "Section 4: Stove"], ["Tent", "テント", "帐篷", "Stove"]),
        (["2.4 GHz band", "30 Day Trial", "3M tape"], ["2.4 GHz band", "30 Day Trial", "3M tape"]),
    ],
)
def test_section_numbers_stay_out_of_subjects(headings, titles):
    passages, _ = read_documents([("a.md", "".join(f"# {heading}\nPrice: $5\n" for heading in headings).encode())])
    assert [fact.subject for passage in passages for fact in passage.facts] == titles


def test_every_sheet_is_read_with_its_own_header():
    workbook = build_xlsx(Cover=[["Spring range"]], Tents=[["Name", "Price"], ["Ridge", "$9"]], Help=[["Q", "A"], *FAQ])
    assert extract_direct_pairs("a.xlsx", workbook) == {("What is the price of Ridge?", "$9"), *FAQ}
    passages, _ = read_documents([("a.xlsx", workbook)], {"a.xlsx": ReadOptions(sheet="tents")})
    assert [passage.source for passage in passages] == ["a.xlsx, Tents, row 1"]


def test_an_ambiguous_header_raises_with_the_name_of_its_sheet():
    workbook = build_xlsx(
        Tents=[["Name", "Price"], ["Ridge", "$9"]], Lamps=[["Dune", "Price: $5."], ["Moon", "Price: $6."]]
    )
    with pytest.raises(AmbiguousHeaderError) as raised:
        read_documents([("a.xlsx", workbook)], {})
    passages, _ = read_documents([("a.xlsx", workbook)], {raised.value.name: ReadOptions(header=0)})
    assert [passage.title for passage in passages] == ["Ridge", "Dune", "Moon"]


async def render_pdf(html, tmp_path):
    (tmp_path / "page.html").write_text(f"<meta charset=utf-8>{html}")
    async with open_page((tmp_path / "page.html").as_uri()) as page:
        return await page.pdf()


@pytest.mark.slow
@pytest.mark.parametrize("style", ["border=1 style='border-collapse: collapse'", "cellpadding=12"])
async def test_a_pdfs_table_is_read_across_its_pages(style, tmp_path):
    rows = "".join(f"<tr><td>Ridge tent {index}<td>${index + 100}<td>{index + 900} g" for index in range(50))
    data = await render_pdf(f"<h1>Prices</h1><table {style}><tr><td>Name<td>Price<td>Weight{rows}</table>", tmp_path)
    actual_pairs = extract_direct_pairs("a.pdf", data)
    assert {(f"What is the price of Ridge tent {index}?", f"${index + 100}") for index in range(50)} <= actual_pairs
    assert len(actual_pairs) == 100


@pytest.mark.slow
async def test_an_answer_in_a_pdf_continues_across_a_page_break(tmp_path):
    second_page = "<p style='break-before: page'>Then press Pause.<p>Q: Where is Orla based?<p>A: In Cork."
    actual_pairs = extract_direct_pairs(
        "a.pdf", await render_pdf(f"<p>Q: How do I pause Orla?<p>A: Open Billing.{second_page}", tmp_path)
    )
    assert ("How do I pause Orla?", "Open Billing.\nThen press Pause.") in actual_pairs


def test_a_passage_that_the_first_release_stored_keeps_its_entries():
    stored = Passage("Help\n\nQ: How do I pause Orla?\nA: Open Billing.\nQ: Where is Orla based?\nA: In Cork.", "a.md")
    assert {(fact.label, fact.value) for fact in stored.facts} == FAQ


def test_a_title_stays_with_its_entries_and_a_labelled_answer_may_be_a_question():
    (passage,), _ = read_documents([("a.txt", b"Orla help\n\nQ: Why is my hub silent?\nA: Is it plugged in?")])
    assert (passage.text.startswith("Orla help"), passage.answer) == (True, "Is it plugged in?")
