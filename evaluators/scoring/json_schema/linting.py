"""Select a schema's draft, and refuse a schema with a part that the validator would ignore or fail to resolve."""

import difflib
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from jsonschema import FormatChecker, SchemaError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from evaluators.errors import InputError
from evaluators.scoring.json_schema import keywords
from evaluators.scoring.json_schema.keywords import CONSTRAINT_KEYWORDS, SUBSCHEMA_KEYWORDS, SUBSCHEMA_MAP_KEYWORDS
from evaluators.text import replace_surrogates, truncate_text

_KNOWN_KEYWORDS = CONSTRAINT_KEYWORDS | keywords.ANNOTATION_KEYWORDS
_MAX_QUOTED_LENGTH = 200


class SchemaLintError(InputError):
    """A schema is refused. The message is complete, whether the schema came from a reference or an option."""


class _Subschema(NamedTuple):
    contents: dict[str, Any]
    # A JSON Pointer from the root, or from the reference that leads here.
    path: str
    # Resolves references against the base URI of this subschema.
    resolver: Any


def lint_schema(schema: Any, pattern_checker: FormatChecker) -> tuple[Any, list[dict[str, Any]]]:
    """Return the first draft that enforces all of `schema`, and its subschemas. Raise `InputError` if none does."""
    has_dialect = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    declared_draft = validators.validator_for(schema, default=None) if has_dialect else None  # type: ignore[arg-type]
    drafts: tuple[Any, ...] = (declared_draft,) if declared_draft else keywords.CANDIDATE_DRAFTS
    errors: list[InputError] = []
    for draft in drafts:
        try:
            draft.check_schema(schema, format_checker=pattern_checker)
            subschemas = list(_walk_schema(schema, draft, pattern_checker))
        except SchemaError as error:
            errors.append(InputError("schema.broken", cause=truncate_text(error.message, 500)))
            continue
        except SchemaLintError:
            raise
        except ValueError as error:
            # `urllib` cannot parse an `$id`.
            raise InputError("schema.broken", cause=f"$id: {error}") from None
        if error_for_draft := _find_unenforced_keyword(subschemas, draft):
            errors.append(error_for_draft)
            continue
        if schema is True or (isinstance(schema, dict) and CONSTRAINT_KEYWORDS.isdisjoint(schema)):
            raise SchemaLintError("schema.no_constraint")
        return draft, [subschema.contents for subschema in subschemas]
    raise errors[0]


def _walk_schema(schema: Any, draft: Any, pattern_checker: FormatChecker) -> Iterator[_Subschema]:
    """Yield each object subschema once. Raise `SchemaLintError` at an unknown keyword or a broken reference."""
    if not isinstance(schema, dict):
        return
    specification = specification_with(draft.META_SCHEMA["$schema"])
    # An empty registry has no retrieval function, so resolving a reference opens no file or address.
    root_resolver = Registry().resolver_with_root(specification.create_resource(schema))
    nested_queue = deque([_Subschema(schema, "#", root_resolver)])
    referenced_queue: deque[_Subschema] = deque()
    visited_ids: set[int] = set()
    while nested_queue or referenced_queue:
        is_referenced = not nested_queue
        subschema = (nested_queue or referenced_queue).popleft()
        if id(subschema.contents) in visited_ids:
            continue
        visited_ids.add(id(subschema.contents))
        if is_referenced:
            # The root's metaschema check does not cover a location such as OpenAPI's `components`.
            draft.check_schema(subschema.contents, format_checker=pattern_checker)
        _require_known_keywords(subschema)
        yield subschema
        for keyword in ("$ref", "$dynamicRef"):
            if keyword in subschema.contents and (target := _resolve_reference(subschema, keyword)):
                referenced_queue.append(target)
        _require_no_reference_cycle(subschema)
        for path, contents in _iterate_children(subschema):
            # The metaschemas before draft 2019-09 do not cover `$defs`.
            if path.startswith(f"{subschema.path}/$defs/") and "$vocabulary" not in draft.META_SCHEMA:
                draft.check_schema(contents, format_checker=pattern_checker)
            resolver = subschema.resolver.in_subresource(specification.create_resource(contents))
            nested_queue.append(_Subschema(contents, path, resolver))


def _iterate_children(subschema: _Subschema) -> Iterator[tuple[str, dict[str, Any]]]:
    for keyword, value in subschema.contents.items():
        children: dict[str, Any] = {}
        if keyword in SUBSCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            children = {f"{keyword}/{name}": child for name, child in value.items()}
        elif keyword in SUBSCHEMA_KEYWORDS and isinstance(value, list):
            children = {f"{keyword}/{index}": child for index, child in enumerate(value)}
        elif keyword in SUBSCHEMA_KEYWORDS:
            children = {keyword: value}
        yield from ((f"{subschema.path}/{key}", child) for key, child in children.items() if isinstance(child, dict))


def _require_known_keywords(subschema: _Subschema) -> None:
    for keyword, value in subschema.contents.items():
        # `id` is the `$id` of draft 4. With any other value than a string, it is a misplaced property.
        if keyword in _KNOWN_KEYWORDS or keyword.lower().startswith("x-") or (keyword == "id" and type(value) is str):
            continue
        values = {"keyword": _shorten_for_message(keyword), "path": _shorten_for_message(subschema.path)}
        if suggestions := difflib.get_close_matches(values["keyword"], _KNOWN_KEYWORDS, n=1, cutoff=0.75):
            raise SchemaLintError("schema.misspelt_keyword", suggestion=suggestions[0], **values)
        raise SchemaLintError("schema.unknown_keyword", **values)


def _find_unenforced_keyword(subschemas: list[_Subschema], draft: Any) -> SchemaLintError | None:
    """Return the error for the first keyword that belongs only to other drafts, or None if there is none."""
    unenforced_keywords = CONSTRAINT_KEYWORDS - keywords.get_enforced_keywords(draft)
    for contents, path, _ in subschemas:
        if keyword := min(unenforced_keywords.intersection(contents), default=None):
            path, dialect = _shorten_for_message(path), draft.META_SCHEMA["$schema"]
            return SchemaLintError("schema.other_draft", keyword=keyword, path=path, dialect=dialect)
    return None


def _resolve_reference(subschema: _Subschema, keyword: str) -> _Subschema | None:
    """Return the target of the reference under `keyword`, or None if the target is a boolean or a metaschema."""
    reference = subschema.contents[keyword]
    try:
        # The validator has its own copies of the metaschemas.
        if urlsplit(reference).hostname == "json-schema.org":
            return None
        resolved = subschema.resolver.lookup(reference)
    # `referencing` raises the built-in errors for a pointer that indexes into a scalar, or into a list by name.
    except Unresolvable, ValueError, TypeError, AttributeError:
        raise SchemaLintError("schema.reference", ref=_shorten_for_message(str(reference))) from None
    if isinstance(resolved.contents, bool):
        return None
    if not isinstance(resolved.contents, dict):
        raise SchemaLintError("schema.reference_not_schema", ref=_shorten_for_message(reference))
    return _Subschema(resolved.contents, reference, resolved.resolver)


def _require_no_reference_cycle(subschema: _Subschema) -> None:
    """Refuse a chain of `$ref` that returns to one of its members, since validation would never terminate."""
    chain_ids = {id(subschema.contents)}
    while "$ref" in subschema.contents and (target := _resolve_reference(subschema, "$ref")):
        if id(target.contents) in chain_ids:
            raise SchemaLintError("schema.reference_cycle", ref=_shorten_for_message(target.path))
        chain_ids.add(id(target.contents))
        subschema = target


def _shorten_for_message(text: str) -> str:
    return truncate_text(replace_surrogates(text), _MAX_QUOTED_LENGTH)
