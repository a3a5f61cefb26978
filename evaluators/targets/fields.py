"""The request fields of a case, and the templates whose placeholders refer to them."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

from evaluators.catalogue import translate
from evaluators.core.cases import Case
from evaluators.core.conversations import build_input_messages, build_request_messages
from evaluators.datasets.cells import DECODER
from evaluators.errors import InputError
from evaluators.secrets import VARIABLE_PATTERN, substitute_variables
from evaluators.targets.base import TargetError
from evaluators.targets.settings import HttpSettings

BUILTIN_FIELDS = ("id", "question", "session", "messages", "context", "conversation_id")

_PLACEHOLDER = re.compile(rf"{VARIABLE_PATTERN}|\{{(\w(?:[\w .-]*\w)?)\}}")
# A header may have any visible ASCII character. The percent sign is encoded so that decoding is always right.
_HEADER_SAFE_CHARACTERS = "".join(map(chr, range(32, 127))).replace("%", "")


def build_request_fields(case: Case, session: str) -> dict[str, Any]:
    """Return the fields of `case` by name. The reference is excluded, since it would leak the answer."""
    messages = build_request_messages(build_input_messages(case))
    fields: dict[str, Any] = {"id": case.id, "question": case.question or "", "session": session, "messages": messages}
    optional_fields = {"context": case.context, "conversation_id": case.turn and case.turn.conversation}
    fields |= {key: value for key, value in optional_fields.items() if value}
    for key, text in case.metadata.items():
        fields.setdefault(key, parse_json_or_text(text) if key in case.json_columns else text)
    return fields


def find_placeholders(settings: HttpSettings) -> list[str]:
    templates = [settings.url, settings.headers, None if settings.method == "GET" else settings.body]
    matches = (match for text in _iterate_strings(templates) for match in _PLACEHOLDER.finditer(text))
    return list(dict.fromkeys(match[2] for match in matches if match[2]))


class RequestTemplate:
    """Substitutes placeholders in one pass, so that ${TOKEN} or {id} inside a question is sent literally.

    A name that is neither a built-in field nor one of `columns` is left unchanged.
    """

    def __init__(self, settings: HttpSettings, variables: Mapping[str, str], columns: Collection[str]) -> None:
        self._settings = settings
        self._variables = variables
        self._field_names = {*BUILTIN_FIELDS, *columns}
        host = re.split(r"[/?#]", substitute_variables(settings.url, variables).partition("://")[2])[0]
        if _PLACEHOLDER.search(host):
            raise InputError("target.placeholder_in_host")

    def render_url(self, fields: Mapping[str, Any]) -> str:
        url = self._render_text(self._settings.url, fields, lambda text: quote(text, safe=""))
        # Percent-encoding leaves the segments `.` and `..` unchanged, which would allow path traversal.
        if _count_dot_segments(url) > _count_dot_segments(substitute_variables(self._settings.url, self._variables)):
            raise TargetError(translate("target.dots_in_path"))
        return url

    def render_headers(self, fields: Mapping[str, Any]) -> dict[str, str]:
        encode = partial(quote, safe=_HEADER_SAFE_CHARACTERS)
        return {name: self._render_text(value, fields, encode) for name, value in self._settings.headers.items()}

    def render_body(self, fields: Mapping[str, Any]) -> Any:
        return None if self._settings.method == "GET" else self._render_json(self._settings.body, fields)

    def _render_json(self, template: Any, fields: Mapping[str, Any]) -> Any:
        if isinstance(template, dict):
            return {key: self._render_json(value, fields) for key, value in template.items()}
        if isinstance(template, list):
            # In a list, such as after a system prompt, `{messages}` is spliced in.
            elements: list[Any] = []
            for element in template:
                elements += fields["messages"] if element == "{messages}" else [self._render_json(element, fields)]
            return elements
        if not isinstance(template, str):
            return template
        if (full_match := _PLACEHOLDER.fullmatch(template)) and full_match[2] in self._field_names:
            return fields.get(full_match[2], "")
        return self._render_text(template, fields, str)

    def _render_text(self, template: str, fields: Mapping[str, Any], encode: Callable[[str], str]) -> str:
        def substitute(match: re.Match[str]) -> str:
            if match[1] or match[2] not in self._field_names:
                return self._variables[match[1]] if match[1] else match[0]
            value = fields.get(match[2], "")
            return encode(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))

        return _PLACEHOLDER.sub(substitute, template)


def parse_json_or_text(text: str) -> Any:
    """Parse `text` as JSON, or return it unchanged if it is invalid, as after an edit to an export."""
    try:
        return DECODER.decode(text)
    except ValueError, RecursionError:
        return text


def _count_dot_segments(url: str) -> int:
    return sum(part in (".", "..") for part in urlsplit(url).path.split("/"))


def _iterate_strings(template: object) -> Iterator[str]:
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for part in template.values() if isinstance(template, dict) else template:
            yield from _iterate_strings(part)
