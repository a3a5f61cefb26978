"""Schemas that are unwrapped, accepted or refused, through the library and the CLI."""

import json
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from evaluators import evaluate, load_evaluator
from evaluators.scoring.checks import parse_checks
from tests.support.data import from_csv, write_dataset
from tests.support.messages import has_message, raises_error

ORDER = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
MISSPELT = {"type": "object", "requird": ["id"]}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def grade_with_each_schema_check(schema, instance):
    """Return the results of a schema as a reference, as an `is-json` assertion and as a `not-is-json` assertion."""
    row = {"question": "Order?", "prediction": json.dumps(instance)}
    rows = [row | {"assert": [{"type": name, "value": schema}]} for name in ("is-json", "not-is-json")]
    as_reference = evaluate([row | {"reference": json.dumps(schema)}], checks=["json_schema_validation"])
    return [*as_reference.results, *evaluate(rows, checks=["assertions"]).results]


def assert_distinguishes(schema, valid_instance, invalid_instance):
    assert [result.outcome for result in grade_with_each_schema_check(schema, valid_instance)] == [
        "passed",
        "passed",
        "failed",
    ]
    assert [result.outcome for result in grade_with_each_schema_check(schema, invalid_instance)] == [
        "failed",
        "failed",
        "passed",
    ]


@pytest.mark.parametrize(
    "wrapper",
    [
        {"name": "order", "strict": True, "schema": ORDER},
        {"type": "json_schema", "name": "order", "schema": ORDER},
        {"type": "json_schema", "json_schema": {"name": "order", "schema": ORDER}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "order", "schema": ORDER}}},
        {"name": "order", "description": "Places an order.", "parameters": ORDER},
        {"type": "function", "name": "order", "parameters": ORDER},
        {"type": "function", "function": {"name": "order", "parameters": ORDER, "strict": True}},
        {"name": "order", "input_schema": ORDER},
    ],
)
def test_the_schema_inside_a_wrapper_is_enforced(wrapper):
    assert_distinguishes(wrapper, {"id": 1}, {"id": "1"})
    assert load_evaluator("json_schema_validation", schema=wrapper).evaluate_strings(prediction="{}").passed is False


@pytest.mark.parametrize(
    ("schema", "code", "parameters"),
    [
        (MISSPELT, "misspelt_keyword", {"keyword": "requird", "path": "#", "suggestion": "required"}),
        (
            {"properties": {"a": {"items": {"anyOf": [{"tpye": "string"}]}}}},
            "misspelt_keyword",
            {"keyword": "tpye", "path": "#/properties/a/items/anyOf/0"},
        ),
        (
            {"type": "object", "$defs": {"unused": MISSPELT}},
            "misspelt_keyword",
            {"keyword": "requird", "path": "#/$defs/unused"},
        ),
        (
            {"$ref": "#/components/schemas/A", "components": {"schemas": {"A": MISSPELT}}},
            "misspelt_keyword",
            {"path": "#/components/schemas/A"},
        ),
        ({"name": "order", "schema": MISSPELT}, "misspelt_keyword", {"keyword": "requird"}),
        ({"type": "object", "id": {"type": "integer"}}, "misspelt_keyword", {"keyword": "id"}),
        ({"type": "object", "parameters": ORDER}, "unknown_keyword", {"keyword": "parameters"}),
        ({"customer": "string"}, "unknown_keyword", {"keyword": "customer"}),
        ({"title": "Order"}, "no_constraint", {}),
        ({"$defs": {"order": ORDER}}, "no_constraint", {}),
        ({"name": "order", "parameters": {}}, "no_constraint", {}),
        ({"$schema": DRAFT_7, "prefixItems": [{"type": "string"}]}, "other_draft", {"keyword": "prefixItems"}),
        ({"properties": {"absent": {"$ref": "#/$defs/missing"}}}, "reference", {"ref": "#/$defs/missing"}),
        ({"properties": {"absent": {"$ref": "order.json"}}}, "reference", {"ref": "order.json"}),
        ({"properties": {"absent": {"$dynamicRef": "#missing"}}}, "reference", {"ref": "#missing"}),
        ({"required": ["id"], "items": {"$ref": "#/required"}}, "reference_not_schema", {"ref": "#/required"}),
        ({"required": ["id"], "items": {"$ref": "#/required/id"}}, "reference", {"ref": "#/required/id"}),
        (
            {"items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"$ref": "#/$defs/a"}}},
            "reference_cycle",
            {"ref": "#/$defs/a"},
        ),
        ({"items": {"$ref": "#/components/a"}, "components": {"a": {"type": "text"}}}, "broken", {}),
        ({"$id": "a/b", "items": {"$id": "//[", "type": "string"}}, "broken", {"cause": "$id"}),
    ],
)
def test_a_schema_that_would_pass_invalid_answers_is_refused(schema, code, parameters):
    for result in grade_with_each_schema_check(schema, {"id": 1}):
        assert result.outcome == "ungraded"
        assert has_message(result.reasoning, f"schema.{code}", **parameters), result.reasoning
    with raises_error("schema.broken_option" if code == "broken" else f"schema.{code}", **parameters):
        load_evaluator("json_schema_validation", schema=schema)


@pytest.mark.parametrize("schema", ["{}", "true"])
def test_an_empty_schema_is_refused(schema):
    with raises_error("schema.no_constraint"):
        load_evaluator("json_schema_validation").evaluate_strings(prediction="1", reference=schema)


OPENAPI_3_0 = {
    "$ref": "#/components/schemas/Price",
    "components": {
        "schemas": {
            "Price": {
                "type": "number",
                "minimum": 0,
                "exclusiveMinimum": True,
                "nullable": False,
                "example": {"any": "value"},
                "xml": {"name": "price"},
                "externalDocs": {"description": "Prices"},
            }
        }
    },
}


@pytest.mark.parametrize(
    ("schema", "valid_instance", "invalid_instance"),
    [
        (ORDER | {"title": "Order", "$comment": "", "x-owner": {"team": 1}, "examples": [{"tpye": 1}]}, {"id": 1}, {}),
        ({"properties": {"requird": {"type": "null"}, "$ref": {}, "schema": {}}}, {}, {"requird": 1}),
        ({"const": {"$ref": "#/missing"}, "default": {"tpye": 1}}, {"$ref": "#/missing"}, {}),
        ({"$defs": {"a": {"$anchor": "order", **ORDER}}, "$ref": "#order"}, {"id": 1}, {}),
        ({"$defs": {"a": {"$id": "a", "$defs": {"b": ORDER}, "$ref": "#/$defs/b"}}, "$ref": "a"}, {"id": 1}, {}),
        ({"type": "array", "items": {"$ref": "#"}}, [[]], [[1]]),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"prefixItems": [{"type": "string"}]}, ["a"], [1]),
        (OPENAPI_3_0, 1, 0),
    ],
)
def test_a_legitimate_schema_is_enforced(schema, valid_instance, invalid_instance):
    assert_distinguishes(schema, valid_instance, invalid_instance)


class Card(BaseModel):
    kind: Literal["card"]


class Cash(BaseModel):
    kind: Literal["cash"]


class Order(BaseModel):
    """An order."""

    payment: Card | Cash = Field(discriminator="kind")
    due: date
    size: tuple[int, str]
    quantity: Annotated[int, AfterValidator(abs), Field(gt=0, multiple_of=2)]
    discount: int | float = Field(0, le=1, examples=[0.5], deprecated=True)
    parent: Order | None = None


@pytest.mark.parametrize(
    "invalid_fields",
    [{"payment": {"kind": "x"}}, {"due": "soon"}, {"size": [1, 2]}, {"quantity": 0}, {"quantity": 3}, {"discount": 2}],
)
def test_a_schema_from_pydantic_is_enforced(invalid_fields):
    order = {"payment": {"kind": "card"}, "due": "2026-02-03", "size": [1, "m"], "quantity": 2, "discount": 1}
    assert_distinguishes(Order.model_json_schema(), order, order | invalid_fields)


def test_the_cli_refuses_a_schema_in_an_option_a_setting_or_a_row(gradebot):
    schema = json.dumps(MISSPELT)
    file_name = write_dataset([("A?", schema, "{}"), ("B?", json.dumps({"name": "order", "schema": ORDER}), "{}")])
    output = gradebot("evaluate", file_name, "-e", f"json_schema_validation:{schema}", status=2)
    assert has_message(output, "schema.misspelt_keyword", keyword="requird")
    gradebot("evaluate", file_name, "-e", "json_schema_validation", "-o", "results.csv")
    assert [result["outcome"] for result in from_csv(Path("results.csv").read_bytes())] == ["ungraded", "failed"]
    Path("gradebot.toml").write_text(f"[checks.order]\nkind = 'json_schema_validation'\nschema = '{schema}'", "utf-8")
    assert has_message(gradebot("runs", status=2), "schema.misspelt_keyword", keyword="requird")


def test_a_check_with_a_refused_schema_keeps_its_id_so_that_stored_runs_open():
    (check,) = parse_checks([f"json_schema_validation:{json.dumps(MISSPELT)}"]).values()
    assert check.is_known
