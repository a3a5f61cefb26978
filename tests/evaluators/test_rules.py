import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluators import Criteria, EvaluatorType, load_evaluator
from evaluators.statistics import pass_rate
from tests.support.data import load_cases
from tests.support.messages import has_message, raises_error


def evaluate_prediction(name, prediction, reference=None, **options):
    return load_evaluator(name, **options).evaluate_strings(prediction=prediction, reference=reference)


@pytest.mark.parametrize("case", load_cases("rules"), ids=lambda case: case["evaluator"])
def test_rule_cases(case):
    arguments = (case["evaluator"], case["prediction"], case["reference"])
    if case.get("error"):
        with pytest.raises(ValueError, match=r"\w"):
            evaluate_prediction(*arguments, **case["options"])
    else:
        actual_score = evaluate_prediction(*arguments, **case["options"])["score"]
        assert (actual_score, isinstance(actual_score, bool)) == (
            pytest.approx(case["score"]),
            isinstance(case["score"], bool),
        )


def test_a_distance_result_has_only_a_score_and_a_passed_attribute():
    result = evaluate_prediction("string_distance", "名古屋です。", "東京です。")
    assert (result, result.passed) == ({"score": pytest.approx(0.3)}, False)
    assert evaluate_prediction("string_distance", "名古屋です。", "東京です。", threshold=0.3).passed


@pytest.mark.parametrize("edit_count", range(1, 10))
@pytest.mark.parametrize("distance", ["levenshtein", "indel", "hamming"])
def test_a_distance_equal_to_its_threshold_passes(distance, edit_count):
    texts = "b" * edit_count + "a" * (10 - edit_count), "a" * 10
    assert evaluate_prediction("string_distance", *texts, distance=distance, threshold=edit_count / 10).passed
    assert not evaluate_prediction(
        "string_distance", *texts, distance=distance, threshold=edit_count / 10 - 1e-6
    ).passed


def test_a_count_of_edits_passes_by_its_normalised_distance_unless_a_threshold_is_set():
    options = {"distance": "levenshtein", "normalize_score": False}
    assert evaluate_prediction("string_distance", "refunds take 5 dayz", "refunds take 5 days", **options).passed
    assert not evaluate_prediction(
        "string_distance", "refunds take 5 dayz", "refunds take 5 days", threshold=0, **options
    ).passed


def test_there_are_21_evaluators_and_14_criteria():
    assert (len(EvaluatorType), len(Criteria)) == (21, 14)
    assert load_evaluator(evaluator=EvaluatorType.EXACT_MATCH).evaluate_strings(prediction="a", reference="a").passed


@pytest.mark.parametrize("name", ["exact_match", "regex_match", "string_distance"])
def test_matching_any_reference_passes(name):
    assert evaluate_prediction(name, "Tokyo", ["Kyoto", "Tokyo"]).passed
    assert not evaluate_prediction(name, "Nagoya", ["Kyoto", "Tokyo"]).passed


def test_json_equality_treats_a_list_reference_as_one_value():
    assert evaluate_prediction("json_equality", '["b", "a"]', ["a", "b"])["score"] is False
    assert evaluate_prediction("json_equality", '["a", "b"]', ["a", "b"])["score"] is True
    assert evaluate_prediction("json_equality", '["b", "a"]', ["a", "b"], ordered=False)["score"] is True
    assert evaluate_prediction("json_equality", '["b", "a"]', ["a", "b"], ordered=True)["score"] is False
    assert evaluate_prediction("json_equality", '"a"', ["a", "b"])["score"] is False
    assert evaluate_prediction("json_equality", '{"k": [2, 1]}', {"k": [1, 2]})["score"] is False


def test_json_failures_report_their_location():
    assert "line 1 column 9" in evaluate_prediction("json_validity", '{"a": 1 "b": 2}')["reasoning"]
    schema = {"properties": {"pop": {"type": "string"}}}
    result = evaluate_prediction("json_schema_validation", '{"pop": 1}', schema)
    assert has_message(result["reasoning"], "schema.violated", path="$.pop", rule="type")


def test_two_fenced_blocks_are_not_one_answer():
    assert evaluate_prediction("json_validity", "```json\n1\n```\nor\n```json\n2\n```")["score"] == 0


def test_regex_options_are_parsed_from_strings():
    assert evaluate_prediction("regex_match", "It is 42", r"\d+", search="true").passed
    assert evaluate_prediction("regex_match", "A\nB", "a.b", flags="IGNORECASE+DOTALL").passed


async def test_async_methods_evaluate_strings_and_pairs():
    distance = load_evaluator("pairwise_string_distance", distance="levenshtein")
    assert await distance.aevaluate_string_pairs(prediction="abcd", prediction_b="abce") == {"score": 0.25}
    assert await load_evaluator("exact_match").aevaluate_strings(prediction="a", reference="b") == {"score": 0}


@pytest.mark.parametrize(
    ("call", "code", "parameters"),
    [
        (lambda: load_evaluator("exact_mach"), "load.close", {"name": "exact_match"}),
        (lambda: load_evaluator("exact_match", ignore=True), "load.option", {"key": "ignore"}),
        (lambda: load_evaluator("qa", judge="oracle"), "load.judge", {"judge": "oracle"}),
        (lambda: load_evaluator("regex_match", flags="LOUD"), "regex.flags", {"flags": "LOUD"}),
        (lambda: load_evaluator("embedding_distance"), "load.needs_embeddings", {}),
        (lambda: load_evaluator("criteria", criteria="beauty"), "criteria.unknown", {"name": "beauty"}),
        (lambda: load_evaluator("criteria", criteria="correctness"), "criteria.correctness", {}),
        (lambda: evaluate_prediction("qa", "Tokyo", "Tokyo"), "call.missing", {"argument": "input"}),
        (lambda: evaluate_prediction("exact_match", 5, "5"), "call.not_text", {}),
        (lambda: evaluate_prediction("pairwise_string_distance", "a"), "call.pairwise", {}),
        (lambda: evaluate_prediction("json_schema_validation", "1", '{"type": "number?"}'), "schema.broken", {}),
        (lambda: evaluate_prediction("json_schema_validation", "1", '{"$ref": "#"}'), "schema.reference_cycle", {}),
        (lambda: evaluate_prediction("json_validity", "[" * 100_000), "limit.depth", {}),
    ],
)
def test_bad_input_raises_value_error_with_the_cause(call, code, parameters):
    with raises_error(code, ValueError, **parameters):
        call()


@pytest.mark.parametrize(
    ("name", "options", "hint"),
    [
        ("string_distance", {"distance": "cosine"}, "jaro_winkler"),
        ("string_distance", {"threshold": "nan"}, "finite"),
        ("qa", {"judge": "model"}, "OPENAI_API_KEY"),
        ("criteria", {}, "OPENAI_BASE_URL"),
    ],
)
def test_a_load_error_names_the_valid_values_or_the_variable_to_set(name, options, hint):
    with pytest.raises(ValueError, match=hint):
        load_evaluator(name, **options)


def test_a_schema_cannot_read_a_file(tmp_path):
    (tmp_path / "schema.json").write_text("true")
    with raises_error("schema.reference"):
        evaluate_prediction("json_schema_validation", "1", {"$ref": (tmp_path / "schema.json").as_uri()})


keys = st.sampled_from("ab")
values = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.sampled_from([1.0, 2.5, "", "a", "東京"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner),
    max_leaves=5,
)
simple_rules = {
    "type": st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"]),
    "const": values,
    "minimum": st.integers(-1, 2),
    "maxLength": st.integers(0, 2),
    "pattern": st.sampled_from(["^a", "京"]),
    "uniqueItems": st.booleans(),
    "required": st.lists(keys, unique=True),
    "dependentRequired": st.just({"a": ["b"]}),
    "dependencies": st.just({"b": ["a"]}),
}


IGNORED_KEYWORDS = {
    jsonschema.Draft7Validator: ["dependentRequired", "prefixItems", "unevaluatedProperties"],
    jsonschema.Draft202012Validator: ["dependencies"],
}


def sample_keywords(rules):
    keyword_entry = st.one_of([st.tuples(st.just(name), value) for name, value in rules.items()])
    return st.lists(keyword_entry, min_size=1, max_size=2).map(dict)


def build_nested_rules(subschemas):
    subschema_keywords = ["not", "items", "contains", "additionalProperties", "unevaluatedProperties", "if", "then"]
    list_keywords = ["anyOf", "oneOf", "allOf", "prefixItems"]
    return sample_keywords(
        dict.fromkeys(subschema_keywords, subschemas)
        | dict.fromkeys(list_keywords, st.lists(subschemas, min_size=1, max_size=2))
        | {"properties": st.dictionaries(keys, subschemas)}
    )


@pytest.mark.slow
@pytest.mark.parametrize("draft", [jsonschema.Draft7Validator, jsonschema.Draft202012Validator])
@settings(max_examples=300)
@given(
    build_nested_rules(st.recursive(sample_keywords(simple_rules), build_nested_rules, max_leaves=3))
    | sample_keywords(simple_rules),
    values,
)
def test_schema_validation_agrees_with_jsonschema(draft, rules, value):
    schema = {"$schema": draft.META_SCHEMA["$id"], **rules}
    arguments = "json_schema_validation", json.dumps(value), json.dumps(schema)
    if any(f'"{keyword}"' in json.dumps(rules) for keyword in IGNORED_KEYWORDS[draft]):
        with raises_error("schema.other_draft"):
            evaluate_prediction(*arguments)
    else:
        assert evaluate_prediction(*arguments)["score"] is draft(schema).is_valid(value)


@pytest.mark.parametrize(
    ("passed", "graded", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611), (20, 20, 0.8389, 1)]
)
def test_wilson_intervals(passed, graded, low, high):
    rate = pass_rate(passed, graded)
    assert (rate.low, rate.high) == pytest.approx((low, high), abs=1e-4)


@pytest.mark.parametrize("value", [{"a": 1}, [{"a": 1}], []])
def test_an_invalid_option_is_quoted_whole(value):
    with raises_error("load.value", key="ignore_case", value=str(value)):
        load_evaluator("exact_match", ignore_case=value)
