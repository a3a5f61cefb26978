"""Assertions on rendered text by catalogue code, so that rewording a message breaks no test."""

import re
import string
from contextlib import contextmanager

import pytest

import bot  # noqa: F401 (registers its catalogue)
from evaluators.catalogue import find_template
from evaluators.errors import InputError


class Prefix(str):
    """A parameter for `has_message` that matches any value that starts with this text."""


def _get_templates(code, language, parameters):
    entry = find_template(code, language)
    assert entry, f"The catalogue has no {code}"
    if isinstance(entry, str):
        return [entry]
    return [entry["one" if parameters["count"] == 1 else "other"]] if "count" in parameters else list(entry.values())


def _build_pattern(template, parameters):
    pattern = ""
    for literal, name, format_spec, _ in string.Formatter().parse(template):
        pattern += re.escape(literal)
        if name:
            pattern += _build_value_pattern(parameters[name], format_spec) if name in parameters else "(?s:.*?)"
    return pattern


def _build_value_pattern(value, format_spec):
    text = format(value, format_spec)
    # The lookarounds keep count=2 from matching inside 12 or 25.
    pattern = r"(?<!\d)" * text[:1].isdigit() + re.escape(text) + r"(?!\d)" * text[-1:].isdigit()
    return pattern + "(?s:.*?)" if isinstance(value, Prefix) else pattern


def get_text(code, /, language="en", **parameters):
    """Render the message `code`. `parameters` must have a value for every placeholder."""
    (template,) = _get_templates(code, language, parameters)
    return template.format_map(parameters)


def find_message(text, code, /, language="en", **parameters):
    """Search `text` for the message `code` with `parameters`. An omitted parameter matches any value."""
    templates = _get_templates(code, language, parameters)
    names = {
        name for template in _get_templates(code, language, {}) for _, name, *_ in string.Formatter().parse(template)
    }
    assert parameters.keys() <= names | {"count"}, f"{code} has only the parameters {names}"
    return next(
        filter(None, (re.search(_build_pattern(template, parameters), str(text)) for template in templates)), None
    )


def has_message(text, code, /, language="en", **parameters):
    return find_message(text, code, language, **parameters) is not None


@contextmanager
def raises_error(code, /, error_type=InputError, **parameters):
    """Assert that the block raises `error_type` with the message `code` and `parameters`."""
    with pytest.raises(error_type) as raised:
        yield raised
    assert has_message(str(raised.value), code, **parameters), str(raised.value)


def format_row_title(row_number, verdict):
    return f"{get_text('row.number', row=row_number)}: {verdict}"


def format_pass_rate(rate, upper_bound=None):
    """Render a pass rate, or the range from `rate` to `upper_bound`."""
    rate = get_text("summary.range", low=rate, high=upper_bound) if upper_bound else rate
    return get_text("summary.short_rate", rate=rate)


def format_fields(**fields):
    """Render one "Label  value" line per field."""
    return "\n".join(f"{get_text(f'field.{name}')}  {value}" for name, value in fields.items())
