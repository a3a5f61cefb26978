"""The keywords that a schema may have. A validator ignores any other, and would then pass invalid answers."""

from functools import cache
from typing import Any

from jsonschema import Draft3Validator, Draft4Validator, Draft7Validator, Draft201909Validator, Draft202012Validator

# The drafts that are tried, in this order, for a schema that does not name one in `$schema`.
CANDIDATE_DRAFTS = (Draft202012Validator, Draft201909Validator, Draft7Validator, Draft4Validator)

# pydantic writes a bound under its own name if the field is a union or has a validator function.
PYDANTIC_KEYWORDS = ("ge", "gt", "le", "lt", "multiple_of")

# Keywords that constrain nothing, and that are accepted in every draft.
ANNOTATION_KEYWORDS = frozenset({
    "$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment", "$defs",
    "definitions", "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly",
    "contentEncoding", "contentMediaType", "contentSchema",
    # OpenAPI and Gemini.
    "components", "discriminator", "example", "externalDocs", "nullable", "xml", "propertyOrdering",
    # Editors, form generators and ajv-errors.
    "defaultSnippets", "deprecationMessage", "enumDescriptions", "enumNames", "errorMessage", "markdownDescription",
    "markdownEnumDescriptions",
})  # fmt: skip

# Keywords whose value is a subschema or a list of subschemas.
SUBSCHEMA_KEYWORDS = frozenset({
    "additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "contentSchema", "else", "extends", "if",
    "items", "not", "oneOf", "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
})  # fmt: skip
# Keywords whose value maps the author's own names to subschemas.
SUBSCHEMA_MAP_KEYWORDS = frozenset(
    {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"}
)


@cache
def get_enforced_keywords(draft: Any) -> frozenset[str]:
    """Return the keywords that constrain an instance under `draft`, including those that only modify another."""
    keywords = {*draft.VALIDATORS, *PYDANTIC_KEYWORDS, "exclusiveMinimum", "exclusiveMaximum", "required"}
    if "if" in keywords:
        keywords |= {"then", "else"}
    if draft in (Draft201909Validator, Draft202012Validator):
        keywords |= {"minContains", "maxContains"}
    return frozenset(keywords)


CONSTRAINT_KEYWORDS = frozenset().union(*map(get_enforced_keywords, (*CANDIDATE_DRAFTS, Draft3Validator)))

_PAYLOAD_KEYS = frozenset({"response_format", "json_schema", "schema", "function", "parameters", "input_schema"})
_WRAPPER_TYPES = ("json_schema", "function", "custom")


def unwrap_schema(document: Any) -> Any:
    """Return the schema inside any wrappers, or `document` itself if it is not a wrapper.

    An object that has a constraint of its own is never a wrapper, since unwrapping would discard that constraint.
    """
    while isinstance(document, dict):
        payloads = [document[key] for key in document.keys() & _PAYLOAD_KEYS]
        constraints = document.keys() & CONSTRAINT_KEYWORDS
        if document.get("type") in _WRAPPER_TYPES:
            constraints.remove("type")
        if constraints or len(payloads) != 1 or not isinstance(payloads[0], dict):
            break
        document = payloads[0]
    return document
