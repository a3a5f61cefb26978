"""Property-based tests of the command parser, the verdict parser, escaping, and the export round trip."""

import html
import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from bot.reports.exports import records, tables
from bot.sandbox.simulated_user import encode_slack_text
from bot.slack import markup, parsing
from bot.slack.views import blocks
from evaluators import EvaluatorType, InputError
from evaluators.datasets.reader import DatasetFile
from evaluators.judges.verdicts import parse_verdict


def build_text_strategy(*tokens, max_size=12, allow_random_text=True):
    """Return a strategy for text made mostly of `tokens`, which random characters rarely form."""
    token = st.sampled_from(tokens)
    return st.lists(
        st.one_of(token, token, token, st.text(max_size=2)) if allow_random_text else token, max_size=max_size
    ).map("".join)


SLACK_REWRITE_TOKENS = (
    *("&", "<", ">", "&amp;", "&lt;", "<@U1>", "<!channel>", "@here", "@channel", " "),
    *("https://example.com/a?b=1&c=2", "example.com", "ann@example.com", "mailto:", "東京", "a", "1", "*", "_", "."),
)
COMMAND_TOKENS = (
    *("|", " | ", "｜", "\n", "`", "```", ":", "：", "-e ", "--evaluator=", "{", "}", '"', "“", "’", "=", ","),
    *("Question:", "*Answer:*", "A:", "ref:", "回答：", "context:", "answer b:", "target=", "generate ", "²", "٣"),
    *("qa", "exact_match", "pairwise string", "criteria:criteria=", " and ", " pairs"),
)
command_texts = build_text_strategy(*SLACK_REWRITE_TOKENS, *COMMAND_TOKENS)
field_texts = (
    build_text_strategy(*SLACK_REWRITE_TOKENS, max_size=6, allow_random_text=False).map(str.strip).filter(bool)
)


def round_trip_through_slack(text):
    return markup.strip_markup(encode_slack_text(text))


@settings(max_examples=300)
@given(command_texts)
def test_slack_rewrites_are_reversed(text):
    assume("@gradebot" not in text.lower())
    assert round_trip_through_slack(text) == text


@given(
    st.tuples(field_texts, field_texts, field_texts),
    st.sampled_from(
        [
            "{0} | {1} | {2}",
            "{0}|{1}|{2}",
            "{0}｜{1}｜{2}",
            "`{0}` | `{1}` | `{2}`",
            "Question: {0}\nReference: {1}\nAnswer: {2}",
            "*Answer:* {2}\n*Question:* {0}\n*Expected:* {1}",
            "q: {0} | ref: {1} | a: {2}",
            "質問：{0}\n正解：{1}\n回答：{2}",
            "问题：{0}\n标准答案：{1}\n模型回答：{2}",
        ]
    ),
    st.lists(st.sampled_from(["qa", "exact_match:ignore_case=true", "string_distance"]), max_size=2),
)
def test_a_grade_command_parses_to_its_fields(values, template, specs):
    command = "".join(f"-e {spec} " for spec in specs) + template.format(*values)
    parsed_specs, remainder = parsing.split_flags(round_trip_through_slack(command))
    assert parsed_specs == specs
    assert parsing.parse_grade_fields(remainder, parsed_specs) == dict(
        zip(("question", "reference", "prediction"), values, strict=True)
    )


@pytest.mark.slow
@settings(max_examples=300)
@given(command_texts, st.sampled_from(EvaluatorType))
def test_any_command_parses_or_raises_input_error(text, kind):
    text = round_trip_through_slack(text)
    specs, remainder = parsing.split_flags(text)
    assert remainder in text
    with suppress(InputError):
        assert parsing.parse_grade_fields(remainder, [*specs, kind])
    assert parsing.is_grade_request(text) or text.count("|") < 2
    assert all(parsing.parse_evaluators(text))
    assert all(name in text for name in parsing.parse_targets(text))
    assert parsing.parse_count_and_language(text)[1] in (None, "en", "ja", "zh")


VERDICTS, RATINGS = ("CORRECT", "INCORRECT"), tuple(range(1, 11))
REPLY_TOKENS = (
    *("CORRECT", "INCORRECT", "not ", "Verdict: ", "GRADE:", "判定：", "Rating: ", "[[", "]]", "7", "10", "/10", "１"),
    *("\n", " ", ".", "**", "> ", "{", "}", '"verdict":', '"', "[", "null", "<think>", "</think>", "```json\n"),
)
replies = build_text_strategy(*REPLY_TOKENS)


@pytest.mark.slow
@settings(max_examples=300)
@given(replies, st.sampled_from([VERDICTS, RATINGS]), st.booleans())
def test_a_verdict_is_always_one_of_the_choices(reply, choices, is_truncated):
    verdict = parse_verdict(reply, choices, is_truncated)
    assert verdict is None or verdict.value in choices


@settings(max_examples=300)
@given(
    build_text_strategy(*(token for token in REPLY_TOKENS if "think" not in token)),
    st.sampled_from(["Verdict: {}", "**Grade:** {}", "判定：{}", "[[{}]]", '{{"verdict": "{}"}}']),
    st.sampled_from([*VERDICTS, *RATINGS]),
)
def test_the_last_verdict_statement_takes_precedence(before, template, value):
    reply = f"{before}\nSo much for that.\n{template.format(value)}"
    assert parse_verdict(reply, VERDICTS if value in VERDICTS else RATINGS).value == value


@given(replies.filter(lambda text: "think>" not in text))
def test_think_blocks_and_quoted_lines_yield_no_verdict(text):
    quoted = "\n".join(f"> {line}" for line in text.split("\n"))
    assert [parse_verdict(reply, VERDICTS) for reply in (f"<think>{text}</think>", f"<think>{text}", quoted)] == [
        None
    ] * 3


@settings(max_examples=300)
@given(command_texts, st.integers(1, 60))
def test_escaped_text_is_within_the_limit_has_no_markup_and_unescapes_to_a_prefix(text, limit):
    escaped = blocks.escape_text(text, limit)
    assert len(escaped) <= limit
    assert not re.search("[<>]|&(?!amp;|lt;|gt;)", escaped)
    unescaped = markup.strip_markup(escaped)
    is_truncated = len(html.escape(text, quote=False)) > limit
    assert (unescaped.endswith("…") and text.startswith(unescaped[:-1])) if is_truncated else unescaped == text


@given(command_texts.filter(str.strip))
def test_user_text_is_rendered_verbatim_and_never_as_mrkdwn(text):
    paragraph = blocks.build_paragraph(text)
    assert markup.extract_text({"blocks": [paragraph]}) == text.removesuffix("\n")
    assert '"type": "mrkdwn"' not in json.dumps(
        [paragraph, blocks.build_note(text), blocks.build_option(1, text, text)]
    )


cell_texts = build_text_strategy(
    *("=", "-", "'", '"', ",", ";", "\t", "\n", " ", "[", "]", "[1, 2]", '"[1, 2]"', '["a"]', "{", "```", "\\"),
    *("_x0041_", "_x000D_", "007", "1.50", "TRUE", "東京", "😀", "\x01", "\x85", "\u2028", "question"),
    max_size=5,
    allow_random_text=False,
).filter(str.strip)
numbers = st.integers(-9, 9) | st.sampled_from([0.5, True])
cases = st.fixed_dictionaries(
    {
        "question": cell_texts.map("{}?".format),
        "reference": cell_texts | numbers | st.lists(cell_texts | numbers, max_size=3),
    },
    optional={"id": cell_texts, "context": cell_texts, "topic": cell_texts, "should_decline": st.booleans()},
)


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["csv", "xlsx", "jsonl"])
@settings(max_examples=100)
@given(st.lists(cases, min_size=1, max_size=3))
@example([{"question": "Q?", "reference": reference} for reference in ([1, 2], "[1, 2]", '"[1, 2]"', ["a", 1])])
def test_cases_round_trip_through_export_and_import(extension, input_cases):
    expected_cases = [row.case for row in DatasetFile("in.json", json.dumps(input_cases).encode()).rows]
    getattr(tables, f"write_{extension}")(
        path := Path(f"out.{extension}"), records.tabulate_cases(expected_cases, ["topic"], ())
    )
    assert [row.case for row in DatasetFile(path.name, path.read_bytes()).rows] == expected_cases
