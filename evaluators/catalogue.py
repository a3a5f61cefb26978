"""The message catalogue: a TOML file for each subject and language, with a dotted code for each message."""

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, reduce
from pathlib import Path
from typing import Any

LANGUAGES = ("en", "ja", "zh")

type Template = str | dict[str, str]

_directories = [str(Path(__file__).with_name("messages"))]


def parse_language(locale: str | None) -> str | None:
    """Return the language code for a locale such as ja-JP, or None if the language is not supported."""
    return code if (code := (locale or "").strip().lower()[:2]) in LANGUAGES else None


current_language = ContextVar("current_language", default=parse_language(os.environ.get("GRADEBOT_LANGUAGE")) or "en")


@contextmanager
def use_language(language: str) -> Iterator[None]:
    token = current_language.set(language)
    try:
        yield
    finally:
        current_language.reset(token)


@dataclass(frozen=True, init=False)
class Notice:
    """A message code and its parameters, stored as JSON. `str` renders it in the current language.

    A parameter is a scalar, another notice, or a list of those.
    """

    code: str
    parameters: dict[str, Any] = field(default_factory=dict, hash=False)

    def __init__(self, code: str, /, **parameters: object) -> None:
        object.__setattr__(self, "code", code)
        object.__setattr__(self, "parameters", parameters)
        self.__post_init__()

    def __post_init__(self) -> None:
        self.parameters.update({name: _normalize(value) for name, value in self.parameters.items()})

    def __str__(self) -> str:
        try:
            return translate(self.code, **self.parameters)
        except KeyError:
            # A stored notice can outlive its message, or predate one of its parameters.
            return " ".join([self.code, *(f"{name}={value}" for name, value in self.parameters.items())])

    @classmethod
    def from_text(cls, text: str) -> Notice:
        """Wrap text that is not in the catalogue, such as a server's reply."""
        return cls("notice.literal", text=text)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Notice:
        return cls(stored["code"], **stored["parameters"])

    @classmethod
    def join(cls, notices: Iterable[Notice]) -> Notice:
        """Combine one or more notices into consecutive sentences."""
        return reduce(lambda first, second: cls("notice.pair", first=first, second=second), notices)


def _normalize(value: object) -> object:
    if isinstance(value, Exception):
        value = getattr(value, "notice", value)
    if isinstance(value, dict) and value.keys() == {"code", "parameters"}:
        return Notice.from_json(value)
    if isinstance(value, list | tuple):
        return list(map(_normalize, value))
    return value if isinstance(value, str | int | float | Notice | None) else str(value)


def add_catalogue(directory: Path) -> None:
    """Add a directory of messages. It is searched first, so that a command loads only the files that it needs."""
    _directories.insert(0, str(directory))


def translate(code: str, /, language: Any = None, **parameters: object) -> str:
    """Render a message. If it has `one` and `other` forms, the parameter `count` chooses between them.

    A list is joined with commas.
    """
    if (template := find_template(code, language or current_language.get())) is None:
        raise KeyError(code)
    if isinstance(template, dict):
        template = template["one" if parameters["count"] == 1 else "other"]
    joined_lists = {name: ", ".join(map(str, value)) for name, value in parameters.items() if type(value) is list}
    return template.format_map(parameters | joined_lists)


def find_template(code: str, language: str = "en") -> Template | None:
    for directory in _directories:
        if (template := load_templates(directory, language).get(code)) is not None:
            return template
    return None if language == "en" else find_template(code)


@cache
def load_templates(directory: str, language: str) -> dict[str, Template]:
    templates: dict[str, Template] = {}
    for path in Path(directory).glob(f"*.{language}.toml"):
        templates.update(_flatten(tomllib.loads(path.read_text("utf-8"))))
    return templates


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Template]]:
    for key, value in table.items():
        if isinstance(value, dict) and "other" not in value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
