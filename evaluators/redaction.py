"""Replace secrets in any value, reversibly for storage and irreversibly for display.

`seal` writes a reference, `${NAME#tag}`, where the tag is a one-way hash of the secret. `unseal` restores the exact
text if this process has the same secret, so grading sees the real text although nothing stores it. `redact` writes
`${NAME}` for secrets and for references. A `${NAME}` that a user typed has no tag, and is never expanded.

The registry is global to the process, because a secret of one target must not be stored with any other work either.
"""

import copy
import hashlib
import html
import json
import os
import re
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote, quote_plus

lazy from pydantic_core import to_json

from evaluators import limits
from evaluators.secrets import (
    MIN_KEY_LENGTH,
    MIN_PASSWORD_LENGTH,
    Secret,
    classify_field,
    find_environment_secrets,
    find_literal_secrets,
    find_variable_secrets,
    is_word_or_number,
)

# A tag has only letters, so that nothing takes it for a number.
_REFERENCE = re.compile(r"\$\{(\w+)#([a-p]{16})\}")
_HEX_TO_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
# A key of this length is assumed to be random, so that an unkeyed hash of it cannot be reversed by guessing.
_MIN_RANDOM_LENGTH = 20
_KEY_BYTES = 32
_PROCESS_KEY = os.urandom(_KEY_BYTES)
# With more variants than this, looking up each position of a text is faster than searching for each variant.
_MAX_LINEAR_VARIANTS = 200


class SecretSet:
    """A set of secrets, indexed by their literal, JSON-escaped, URL-encoded and HTML-escaped variants."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self.by_variant: dict[str, Secret] = {}
        for secret in secrets:
            for variant in _list_encoded_variants(secret.value):
                self.by_variant.setdefault(variant, secret)

    @cached_property
    def json_variants(self) -> list[str]:
        return [to_json(variant).decode()[1:-1] for variant in self.by_variant]

    @cached_property
    def _lengths_by_prefix(self) -> tuple[int, dict[str, set[int]]]:
        prefix_length = min(MIN_PASSWORD_LENGTH, *map(len, self.by_variant))
        lengths: dict[str, set[int]] = {}
        for variant in self.by_variant:
            lengths.setdefault(variant[:prefix_length], set()).add(len(variant))
        return prefix_length, lengths

    def find_variants(self, text: str) -> list[str]:
        if len(self.by_variant) <= _MAX_LINEAR_VARIANTS:
            return [variant for variant in self.by_variant if variant in text]
        prefix_length, lengths = self._lengths_by_prefix
        candidates = {
            text[start : start + length]
            for start in range(len(text))
            for length in lengths.get(text[start : start + prefix_length], ())
        }
        return [candidate for candidate in candidates if candidate in self.by_variant]

    def occurs_in(self, text: str) -> bool:
        return any(map(text.__contains__, self.by_variant))

    def replace(self, text: str, get_replacement: Callable[[Secret, str], str]) -> str:
        """Replace each secret in one pass, longest first, leaving references and parts of longer words unchanged."""
        if not (variants := self.find_variants(text)):
            return text
        pieces, position = [], 0
        protected = [match.span() for match in _REFERENCE.finditer(text)]
        spans = [*protected, *(span for variant in variants for span in _find_spans(variant, text))]
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= position:
                secret = self.by_variant.get(variant := text[start:end])
                pieces += [text[position:start], get_replacement(secret, variant) if secret else variant]
                position = end
        return "".join([*pieces, text[position:]])


class _SecretRegistry:
    def __init__(self) -> None:
        self.target_settings: Sequence[Mapping[str, Any]] = ()
        self.added: dict[Secret, None] = {}
        # The values of credential columns by tag, which only the process that read the file has.
        self.column_values: OrderedDict[str, Secret] = OrderedDict()
        # The distinctive `column_values`, or None if a file has been read since they were indexed.
        self.column_index: SecretSet | None = None
        self.key_path: Path | None = None
        self.reload()

    def reload(self) -> None:
        secrets = list(find_environment_secrets())
        for settings in self.target_settings:
            secrets += find_variable_secrets(settings)
            secrets += (Secret(f"TARGET_{name}", value) for name, value in find_literal_secrets(settings))
        self.secrets = [*secrets, *self.added]
        self.all = SecretSet(self.secrets)
        # A password such as "finished" must not be replaced in a status or in a field's name.
        self.distinctive = SecretSet(secret for secret in self.secrets if not is_word_or_number(secret.value))


_get_registry = cache(_SecretRegistry)
_column_secrets: ContextVar[tuple[SecretSet, ...]] = ContextVar("column_secrets", default=())


def load_secrets(target_settings: Sequence[Mapping[str, Any]] | None = None) -> None:
    """Read the environment again. `target_settings`, if given, replaces the settings that were loaded before."""
    registry = _get_registry()
    if target_settings is not None:
        registry.target_settings = target_settings
    registry.reload()


def set_key_path(key_path: Path) -> None:
    """Set the file whose key hashes the passwords in columns. It is created when the first password is sealed."""
    _get_registry().key_path = key_path
    _load_key.cache_clear()


def is_distinctive(secret: Secret) -> bool:
    """Return whether a column's value is replaced outside its own row. A plain word may be ordinary text there."""
    return len(secret.value) >= MIN_PASSWORD_LENGTH and (secret.value.isdigit() or not is_word_or_number(secret.value))


def register_secret(name: str, value: str | None) -> None:
    """Add a secret that is neither in the environment nor in the settings, such as a key passed to the library."""
    if value and len(value) >= MIN_KEY_LENGTH:
        _get_registry().added[Secret(name, value)] = None
    load_secrets()


def find_variable_name(value: str) -> str | None:
    """Return the name of the environment variable that is a secret and has exactly this `value`."""
    secrets = _get_registry().secrets
    return next((secret.name for secret in secrets if secret.value == value == os.environ.get(secret.name)), None)


def seal[T](value: T) -> T:
    """Return a user's content with a reference for each secret. Unchanged content is returned as the same object."""
    return _map_strings(value, _seal_text) if may_contain_secret(value) else value


def seal_request[T](body: T) -> T:
    """Like `seal`, for a protocol message whose text has HTML entities that the receiver will decode."""

    def get_reference(secret: Secret, variant: str) -> str:
        is_escaped = variant == html.escape(secret.value, quote=False)
        return _format_reference(secret, secret.value if is_escaped else variant)

    return _map_strings(body, lambda text: _get_registry().distinctive.replace(text, get_reference))


def seal_parameters(parameters: Any) -> Any:
    """Like `seal`, for an SQL statement's parameters, some of which are JSON."""
    secrets = _get_registry().distinctive
    values = parameters.values() if isinstance(parameters, dict) else parameters
    if not secrets.by_variant or not secrets.occurs_in("\0".join([value for value in values if type(value) is str])):
        return parameters

    def seal_json_string(match: re.Match[str]) -> str:
        if secrets.occurs_in(match[0]):
            with suppress(ValueError):
                return to_json(secrets.replace(json.loads(match[0]), _format_reference)).decode()
        return match[0]

    def seal_parameter(text: str) -> str:
        # The reference has to stand for the decoded text, not for its JSON encoding.
        text = _JSON_STRING.sub(seal_json_string, text) if text.startswith(("{", "[")) else text
        return secrets.replace(text, _format_reference)

    return _map_strings(parameters, seal_parameter)


def seal_column_values[T](value: T, secret_set: SecretSet) -> T:
    """Return a part of a row with references for the credentials in `secret_set`, and keep those in memory."""
    if not _scan_serialized(value, [secret_set], finds_references=False):
        return value
    registry = _get_registry()

    def get_reference(secret: Secret, variant: str) -> str:
        return variant if variant in registry.all.by_variant else _format_column_reference(secret, variant)

    sealed = _map_strings(value, lambda text: secret_set.replace(text, get_reference))
    registry.column_index = None
    return sealed


def unseal[T](value: T) -> T:
    """Return `value` with the real text for each reference. One whose secret this process lacks stays as it is."""
    return _map_strings(value, partial(_REFERENCE.sub, _resolve_reference))


def redact[T](value: T) -> T:
    """Return an error, a trace or a reason with `${NAME}` for each secret and each reference."""
    return _redact_with_sets(value, [_get_registry().all, *_column_secrets.get()])


def redact_output[T](value: T) -> T:
    """Like `redact`, for output that includes Gradebot's own text. A secret that is a plain word is not replaced."""
    return _redact_with_sets(value, [_get_registry().distinctive])


def may_contain_secret(value: object) -> bool:
    """Scan a whole page of rows at once, which is several times faster than visiting each string."""
    secret_sets = [secret_set for secret_set in (_get_registry().all, *_column_secrets.get()) if secret_set.by_variant]
    return bool(secret_sets) and _scan_serialized(value, secret_sets, finds_references=False)


def may_contain_reference(value: object) -> bool:
    return _scan_serialized(value, (), finds_references=True)


def find_references(value: object) -> list[tuple[str, str]]:
    references: list[tuple[str, str]] = []

    def collect(text: str) -> str:
        references.extend(_REFERENCE.findall(text))
        return text

    _map_strings(value, collect)
    return references


def find_secret_name(value: object) -> str | None:
    """Return the name of the first secret in `value`, whether it is sealed or not."""
    secrets = _get_registry().distinctive
    sealed = _map_strings(value, lambda text: secrets.replace(text, _format_reference))
    return next((name for name, _ in find_references(sealed)), None)


@contextmanager
def use_column_secrets(references: Iterable[tuple[str, str]] = ()) -> Iterator[None]:
    """Have `seal` and `redact` in this task also replace every distinctive column value, and those of `references`."""
    registry = _get_registry()
    if (index := registry.column_index) is None:
        index = registry.column_index = SecretSet(filter(is_distinctive, list(registry.column_values.values())))
    row_secrets = (secret for _, tag in references if (secret := registry.column_values.get(tag)))
    secret_sets = index, SecretSet(secret for secret in row_secrets if secret.value not in index.by_variant)
    with _column_secrets.set(tuple(secret_set for secret_set in secret_sets if secret_set.by_variant)):
        yield


def _seal_text(text: str) -> str:
    def get_reference(secret: Secret, variant: str) -> str:
        # A value such as "12" is redacted from a request's trace, but is ordinary text in an answer.
        return variant if len(secret.value) < MIN_PASSWORD_LENGTH else _format_column_reference(secret, variant)

    text = _get_registry().all.replace(text, _format_reference)
    for secret_set in _column_secrets.get():
        text = secret_set.replace(text, get_reference)
    return text


def _redact_with_sets[T](value: T, secret_sets: Sequence[SecretSet]) -> T:
    def redact_text(text: str) -> str:
        for secret_set in secret_sets:
            text = secret_set.replace(text, lambda secret, _: f"${{{secret.name}}}")
        return _REFERENCE.sub(r"${\1}", text)

    return _map_strings(value, redact_text) if _scan_serialized(value, secret_sets, finds_references=True) else value


def _scan_serialized(value: object, secret_sets: Sequence[SecretSet], finds_references: bool) -> bool:
    if any(len(secret_set.by_variant) > _MAX_LINEAR_VARIANTS for secret_set in secret_sets):
        return True
    try:
        text = value if isinstance(value, str) else to_json(value, bytes_mode="hex", fallback=lambda _: None).decode()
    except ValueError:
        return True
    for secret_set in secret_sets:
        if any(map(text.__contains__, secret_set.by_variant if text is value else secret_set.json_variants)):
            return True
    return finds_references and bool(_REFERENCE.search(text))


def _map_strings[T](value: T, convert: Callable[[str], str]) -> T:
    """Apply `convert` to each string in nested containers and dataclasses, copying only what changes."""
    if isinstance(value, str):
        return value if (converted := convert(value)) == value else cast(T, converted)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        items = [_map_strings(item, convert) for item in value]
        is_unchanged = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_unchanged else cast(T, getattr(value, "_make", type(value))(items))
    if isinstance(value, dict):
        pairs = list(value.items())
        return value if (new_pairs := _map_strings(pairs, convert)) is pairs else cast(T, dict(new_pairs))
    updated = value
    if is_dataclass(value) and not isinstance(value, type):
        for field in fields(value):
            if (new := _map_strings(old := getattr(value, field.name), convert)) is not old:
                updated = copy.copy(value) if updated is value else updated
                object.__setattr__(updated, field.name, new)
    return updated


def _list_encoded_variants(value: str) -> Iterable[str]:
    if value.isascii() and value.replace("-", "").replace("_", "").isalnum():
        return [value]
    # os.environ gives undecodable bytes as surrogates, which stored text never has.
    value = value.encode(errors="replace").decode()
    json_escaped = json.dumps(value)[1:-1]
    json_variants = [json_escaped, json_escaped.replace("/", r"\/"), json.dumps(value, ensure_ascii=False)[1:-1]]
    url_variants = [quote(value), quote(value, safe=""), quote_plus(value)]
    text_variants = [html.escape(value), html.escape(value, quote=False), repr(value)[1:-1], " ".join(value.split())]
    return dict.fromkeys([value, *json_variants, *url_variants, *text_variants])


def _find_spans(variant: str, text: str) -> Iterator[tuple[int, int]]:
    is_word, start = is_word_or_number(variant), text.find(variant)
    while start >= 0:
        end = start + len(variant)
        neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
        if not (is_word and any(char.isascii() and char.isalnum() for char in neighbours)):
            yield start, end
        start = text.find(variant, end)


def _format_reference(secret: Secret, variant: str) -> str:
    return f"${{{secret.name}#{_compute_tag(variant, _derive_key(secret.value))}}}"


def _format_column_reference(secret: Secret, variant: str) -> str:
    # A tag that is the same in every process keeps a file that is uploaded again from becoming a new version.
    is_random = len(secret.value) >= _MIN_RANDOM_LENGTH and classify_field(secret.name) != "password"
    tag = _compute_tag(variant, b"" if is_random else _load_key(_get_registry().key_path))
    values = _get_registry().column_values
    values[tag] = Secret(secret.name, variant)
    values.move_to_end(tag)
    if len(values) > limits.MAX_ROWS:
        values.popitem(last=False)
    return f"${{{secret.name}#{tag}}}"


@cache
def _load_key(key_path: Path | None) -> bytes:
    """Return the key in `key_path`. Without a usable file, return a key that lasts as long as the process."""
    with suppress(OSError):
        # The link is atomic and fails if another process was first. A temporary file has mode 0600.
        if key_path and not key_path.exists():
            key_path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=key_path.parent, buffering=0) as file:
                file.write(os.urandom(_KEY_BYTES))
                key_path.hardlink_to(file.name)
    with suppress(OSError):
        if key_path and len(key := key_path.read_bytes()) == _KEY_BYTES:
            return key
    return _PROCESS_KEY


def _resolve_reference(reference: re.Match[str]) -> str:
    registry, (name, tag) = _get_registry(), reference.groups()
    if column_value := registry.column_values.get(tag):
        return column_value.value
    # The variable may have been renamed, so the others are tried too.
    for secret in sorted(registry.secrets, key=lambda secret: secret.name != name):
        for variant in _list_encoded_variants(secret.value):
            if _compute_tag(variant, _derive_key(secret.value)) == tag:
                return variant
    return reference[0]


def _compute_tag(variant: str, key: bytes) -> str:
    digest = hashlib.blake2b(variant.encode(errors="replace"), key=key, digest_size=8)
    return digest.hexdigest().translate(_HEX_TO_LETTERS)


@cache
def _derive_key(value: str) -> bytes:
    """Return a slow hash of `value`, which makes it costly to guess a password from its stored tag."""
    return hashlib.scrypt(value.encode(errors="replace"), salt=b"gradebot reference", n=2**14, r=8, p=1, dklen=32)
