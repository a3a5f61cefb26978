"""Spreadsheets and their exports, shared in Slack."""

import json

from tests.support.data import as_xlsx
from tests.support.messages import get_text
from tests.support.slack import get_visible_text, shows_message


async def test_a_workbook_of_answers_and_prohibitions_is_graded_without_its_total_row(slack):
    rows = [
        ("question", "answer", "must_not_contain"),
        ("Will it last?", "We Guarantee it", "guarantee, promise"),
        ("How much?", "1 item is 2000 yen", "1,000"),
        ("Total", 2, ""),
    ]
    summary, *thread = await slack.upload(as_xlsx(Sheet=rows), "rules.xlsx")
    assert f"assertions: {get_text('summary.rate', rate='50.0%', low='9.5%', high='90.5%')}" in get_visible_text(
        summary
    )
    assert shows_message(summary, "file.total_row", label="Total", line=4)
    assert shows_message(thread[0], "assertions.present", texts='["guarantee"]')


async def test_an_xlsx_export_with_a_long_answer_grades_the_same_when_uploaded(slack):
    row = {"question": "Long?", "prediction": "x " * 20_000 + "END", "must_contain": "END"}
    summary, *_ = await slack.upload(json.dumps(row).encode(), "long.jsonl")
    (export,) = await slack.click(summary, "export", "1:xlsx")
    second_summary, *_ = await slack.upload(slack.get_file_contents(export), "run-1.xlsx")
    assert f"assertions: {get_text('summary.rate', rate='100%', low='20.7%', high='100%')}" in get_visible_text(
        second_summary
    )
