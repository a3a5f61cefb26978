import json

import pytest

from evaluators import load_evaluator
from tests.support.messages import has_message


def validate_answer(schema, answer, **options):
    evaluator = load_evaluator("json_schema_validation", **options)
    return evaluator.evaluate_strings(reference=schema, prediction=json.dumps(answer))


CAPITALISED_KEYS = {"patternProperties": {r"^\p{Lu}": {"type": "integer"}}, "additionalProperties": False}
TREE = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "properties": {"name": {"pattern": r"^\p{L}+$"}, "child": {"$ref": "#"}},
}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": r"^\p{Lu}"}, "Éa", "éa"),
        ({"pattern": r"^\p{Script=Han}+$"}, "東京", "とうきょう"),
        ({"pattern": r"^(?<year>\d{4})-[^\p{L}]+$"}, "2024-01", "2024-Jan"),
        (CAPITALISED_KEYS, {"É": 1}, {"É": "1"}),
        (CAPITALISED_KEYS, {}, {"é": 1}),
        (TREE, {"child": {"name": "東"}}, {"child": {"name": "1"}}),
        ({"pattern": r"^\d\w$"}, "1a", "１a"),
        ({"pattern": r"^a$"}, "a", "a\n"),
        ({"pattern": r"^a.b$"}, "a\tb", "a\rb"),
        ({"pattern": r"^a.b$"}, "a😀b", "a\u2028b"),
        ({"pattern": r"^[.]\.(?s:.).$"}, "..\ra", "..a\r"),
        ({"patternProperties": {"^.$": True}, "additionalProperties": False}, {"a": 1}, {"\r": 1}),
        ({"pattern": r"^(?i:é\w)a$"}, "ÉBa", "ÉBA"),
        ({"pattern": r"^[$]\$\s\S$"}, "$$\u3000a", "$$a\u3000"),
        ({"pattern": r"^[\u{4E00}-\u{9FFF}]+$"}, "東京", "Tokyo"),
        ({"pattern": r"^\uD83D\uDE00[^]$"}, "😀\n", "a\n"),
        ({"pattern": r"^(?<a>.)\k<a>$"}, "xx", "xy"),
        ({"pattern": r"(?<=a+)\d"}, "aa1", "aa１"),
        ({"allOf": [{"patternProperties": {r"^\p{Lu}$": True}}], "unevaluatedProperties": False}, {"É": 1}, {"é": 1}),
        ({"patternProperties": {"a$": {"type": "null"}}, "items": {"$ref": "#/patternProperties/a$"}}, [None], [1]),
    ],
)
def test_patterns_have_javascript_semantics(schema, valid, invalid):
    assert [validate_answer(schema, answer).passed for answer in (valid, invalid)] == [True, False]


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("date", "2024-02-29", "2023-02-29"),
        ("time", "09:30:00Z", "9.30"),
        ("date-time", "2024-02-29T09:30:00+09:00", "next Tuesday"),
        ("duration", "P3D", "3 days"),
        ("email", "help@example.com", "write to help@ us"),
        ("hostname", "example.com", "exa mple"),
        ("ipv4", "192.0.2.1", "192.0.2"),
        ("ipv6", "2001:db8::1", "2001:db8"),
        ("uri", "https://example.com/a", "example dot com"),
        ("uri-reference", "/a#b", "a b"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
    ],
)
def test_formats_are_checked_by_default_and_reported_as_unchecked_when_disabled(name, valid, invalid):
    schema = {"items": {"format": name}, "uniqueItems": name == "date"}
    assert [validate_answer(schema, [answer]).passed for answer in (valid, invalid)] == [True, False]
    unchecked = validate_answer(schema, [invalid], formats=False)
    assert (unchecked.passed, has_message(unchecked["reasoning"], "schema.unchecked_formats", names=name)) == (
        True,
        True,
    )


def test_a_format_that_cannot_be_checked_is_named():
    result = validate_answer({"format": "postcode"}, "x", formats=True)
    assert has_message(result["reasoning"], "schema.unknown_formats", names="postcode")


@pytest.mark.parametrize(
    "text", ["mailto:a@b.c", "<a@b.c>", "a..b@c.d", "a@b.c,", "a@-b.c", "a@b.c\n", "a.b+c@d-e.f", '"a b"@c.d']
)
def test_the_email_format_requires_a_whole_mailbox(text):
    assert validate_answer({"format": "email"}, text, formats=True).passed == (text in ("a.b+c@d-e.f", '"a b"@c.d'))


def test_multiples_are_decimal():
    assert [validate_answer({"multipleOf": 0.01}, number).passed for number in (19.99, 0.07, 1e308, "x", 19.995)] == [
        True
    ] * 4 + [False]
