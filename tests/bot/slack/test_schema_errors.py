"""A refused schema is reported beside the form field that holds it."""

import pytest

from tests.support.messages import get_text
from tests.support.slack import get_visible_text

OPTIONS_FIELD = "options.json_schema_validation"
REFUSED_SCHEMAS = [
    ('{"type": "object", "requird": ["id"]}', "“requird”"),
    ('{"properties": {"id": {"$ref": "#/$defs/id"}}}', "“#/$defs/id”"),
    ('{"title": "Order"}', get_text("schema.no_constraint")),
]


@pytest.mark.parametrize("field", ["reference", OPTIONS_FIELD])
async def test_the_grade_form_shows_the_refusal_beside_the_schema(slack, field):
    await slack.type("/grade -e json_schema_validation")
    for schema, expected_text in REFUSED_SCHEMAS:
        errors = await slack.you.submit_form({"reference": "unused", "prediction": "{}", field: schema})
        assert (list(errors), expected_text in errors[field]) == ([field], True)
    wrapped_schema = '{"name": "order", "schema": {"required": ["id"]}}'
    (reply,) = await slack.submit(**{"reference": "unused", "prediction": "{}", field: wrapped_schema})
    assert "'id' is a required property" in get_visible_text(reply)


async def test_the_evaluate_form_shows_the_refusal_beside_the_options(slack):
    await slack.type("/evaluate json_schema_validation")
    file_id = slack.add_file(b"question,prediction\nOrder?,{}\n")
    for schema, expected_text in REFUSED_SCHEMAS:
        errors = await slack.you.submit_form({OPTIONS_FIELD: f"schema={schema}", "file": [file_id]})
        assert expected_text in errors[OPTIONS_FIELD]
