"""Render `{{name}}` and `{{name.key}}`, the supported subset of promptfoo's template language."""

import re
from collections.abc import Mapping

from evaluators import limits
from evaluators.text import replace_surrogates

_PLACEHOLDER = re.compile(r"\{\{\s*+([^\W\d]\w*+(?:\.\w++)*+)\s*+\}\}")
_SYNTAX = re.compile(r"\{[{%#]")
_EXTERNAL_PREFIXES = ("file://", "package:")


class TemplateRenderError(Exception):
    """A template cannot be rendered. `obstacle` is "file", "template" or "variable"."""

    def __init__(self, obstacle: str) -> None:
        super().__init__(obstacle)
        self.obstacle = obstacle


class TemplateRenderer:
    """Renders one file's templates, and raises if their total expansion exceeds the limit."""

    def __init__(self) -> None:
        self._remaining_size = limits.MAX_EXPANDED_YAML_BYTES

    def render(self, text: str, variables: Mapping[str, object]) -> str:
        """Substitute `variables` into `text`. Raises `TemplateRenderError` for any other template feature."""
        if is_external_reference(text):
            raise TemplateRenderError("file")
        if "{" not in text:
            return text
        parts = _PLACEHOLDER.split(text)
        if any(map(_SYNTAX.search, parts[::2])):
            raise TemplateRenderError("template")
        for index in range(1, len(parts), 2):
            parts[index] = _resolve_variable(parts[index], variables)
            self._remaining_size -= len(parts[index])
            if self._remaining_size < 0:
                raise limits.build_limit_error("unpacked", limits.MAX_EXPANDED_YAML_BYTES // limits.MB)
        return "".join(parts)


def is_external_reference(text: object) -> bool:
    """Return whether promptfoo would load this value from a file or a package."""
    return isinstance(text, str) and text.startswith(_EXTERNAL_PREFIXES)


def is_template_free(value: object) -> bool:
    """Return whether rendering leaves `value` unchanged. Only strings and the strings in a list are rendered."""
    texts = value if isinstance(value, list) else [value]
    return not any(isinstance(text, str) and (is_external_reference(text) or _SYNTAX.search(text)) for text in texts)


def format_scalar(value: object) -> str | None:
    """Format a string, number or boolean as JavaScript does. Return None for any other value."""
    if isinstance(value, str):
        return replace_surrogates(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, int | float) else None


def _resolve_variable(path: str, variables: Mapping[str, object]) -> str:
    value: object = variables
    for key in path.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    if value is None:
        raise TemplateRenderError("variable")
    if is_external_reference(value):
        raise TemplateRenderError("file")
    # promptfoo would render the variable's own placeholders recursively.
    if (text := format_scalar(value)) is None or "{{" in text:
        raise TemplateRenderError("template")
    return text
