"""Find the secrets in the environment, in a target's settings and in a file's columns."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from evaluators.errors import InputError

VARIABLE_PATTERN = r"\$\{(\w+)\}"
# A shorter value is usually a placeholder, such as "ollama", which an answer may contain.
MIN_KEY_LENGTH = 12
MIN_PASSWORD_LENGTH = 6

# The names of credentials, for fields and columns here and for the masking of traffic.
PASSWORD_NAME = (
    r"pass(?:word|wd|phrase|code)|(?<![a-z])pw(?:d|(?![a-z]))"
    r"|パスワ[ー-]ド|パスコ[ー-]ド|暗証番号|密码|密碼|口令"
)
KEY_NAME = r"(?:api|access|private|secret|account|subscription|auth|functions)[ _-]?key|api[ _]?キ[ー-]|密钥|秘钥"
TOKEN_NAME = r"secret|token|authorization|cookie|credentials?|ト[ー-]クン|令牌"
CODE_NAME = (
    r"(?<![a-z])(?:pin(?:[ _-]?code)?|cv[vc]2?|otp"
    r"|(?:verification|security|authentication|login|one-time|2fa|mfa|sms)[ _-]?code)"
    r"|(?:認証|確認|セキュリティ)コ[ー-]ド|認証番号|验证码|驗證碼|校验码|动态码"
)
NAME_SUFFIX = r"(?:[_-]?(?:confirm(?:ation)?|hash|value|[0-9]))?"

_SECRET_VARIABLE = re.compile("(?:TOKEN|SECRET|KEY|PASSWORD)$|BEARER_TOKEN")
# Words that mark a secret, in a variable's name or in the key or flag just before the variable.
_SECRET_WORD = re.compile(
    r"(?<![a-z])(?:auth|authorization|basic|bearer|cookie|credentials?|pass|pat|pwd|session)(?![a-z])"
    r"|(?:key|passwd|password|secret|token)(?![a-z])"
)
# A long run of letters and digits, or a UUID.
_RANDOM_VALUE = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}|[\da-f]{8}(?:-[\da-f]{4}){3}-")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_URL_PARAMETER = re.compile(r"[?&]([\w.-]+)=([^&#\s]+)")
_ASSIGNMENT = re.compile(r"-*([\w-]+)(?:=|: )(.+)")
_AUTH_SCHEME = re.compile(r"\A(?:bearer|basic|token|api-?key) +", re.I)
_PLACEHOLDER = re.compile(r"\$?\{[\w .#-]+\}")
_WORD_OR_NUMBER = re.compile(r"[A-Za-z][a-z]{0,14}(?:_[a-z]{1,15})*|[\d.]{1,15}")
_QUALIFIED_TOKEN_NAME = (
    r"(?:client|api|app)_?secret|(?:api|access|auth|bearer|refresh|session|アクセス|認証|访问)_?(?:token|トークン|令牌)"
)
# These match a field's name in snake case.
_FIELD_PATTERNS = {
    kind: re.compile(rf"(?<![a-z])(?:{names}){NAME_SUFFIX}$")
    for kind, names in {
        "password": PASSWORD_NAME,
        "key": f"{KEY_NAME}|{_QUALIFIED_TOKEN_NAME}",
        "code": CODE_NAME,
        # These names have ordinary meanings too, so the value has to look like a token.
        "ambiguous": f"{TOKEN_NAME}|auth|jwt|(?<=_)pass",
    }.items()
}
# Typical values of a column such as has_password or reset_password.
_BOOLEAN_OR_SENTENCE = re.compile(r"true|false|yes|no|[yn01]|はい|いいえ|あり|なし|[是否有无]|.*[\s。].*", re.I | re.S)


class Secret(NamedTuple):
    name: str
    value: str


def resolve_variables(settings: object) -> dict[str, str]:
    """Return the value of each `${NAME}` in a target's settings. Raises `InputError` if one is not set."""
    names = re.findall(VARIABLE_PATTERN, repr(settings))
    if unset := [name for name in names if not os.environ.get(name)]:
        raise InputError("target.unset", variable=unset[0])
    return {name: os.environ[name] for name in names}


def substitute_variables(template: str, variables: Mapping[str, str]) -> str:
    return re.sub(VARIABLE_PATTERN, lambda match: variables[match[1]], template)


def is_word_or_number(value: str) -> bool:
    """Return whether `value` could also occur as a word, an identifier or a number in ordinary text."""
    return bool(_WORD_OR_NUMBER.fullmatch(value))


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_WORD.search(name.lower()))


@lru_cache(maxsize=4096)
def to_variable_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub("(?<=[a-z])(?=[A-Z])", "_", name), flags=re.A).strip("_").upper()


def get_secret_name(field_name: str) -> str:
    """Return the variable name for the credential in a field, which is ASCII even if `field_name` is not."""
    if field_name.isascii():
        return to_variable_name(field_name)
    return {"password": "PASSWORD", "key": "API_KEY", "code": "PIN"}.get(classify_field(field_name) or "", "TOKEN")


def find_environment_secrets() -> Iterator[Secret]:
    """Yield the variables whose names mark them as secrets, and the password of any URL in a variable."""
    for name, raw_value in os.environ.items():
        value = raw_value.strip()
        if _SECRET_VARIABLE.search(name.upper()) and len(value) >= MIN_KEY_LENGTH:
            # SORT_KEY=conversation_id and SSH_KEY=/home/app/.ssh/id_ed25519 are not secrets.
            is_ordinary = is_word_or_number(value) or (value.startswith("/") and os.path.exists(value))  # noqa: PTH110
            if not (is_ordinary and name.upper().endswith("KEY")):
                yield Secret(name, value)
        elif (match := _URL_PASSWORD.search(value)) and _is_password(match[1]) and not is_word_or_number(match[1]):
            yield Secret(f"{name}_PASSWORD", match[1])


def find_variable_secrets(settings: object) -> Iterator[Secret]:
    """Yield each `${NAME}` in `settings` that is a secret by its name, its position or its value."""
    text = repr(settings)
    for match in re.finditer(VARIABLE_PATTERN, text):
        name, value = match[1], os.environ.get(match[1], "").strip()
        previous_word = "".join(re.findall(r"[\w-]+", text[: match.start()])[-1:])
        password = _URL_PASSWORD.search(value)
        is_marked = _SECRET_WORD.search(f"{previous_word} {name}".lower()) or text.startswith("@", match.end())
        if (is_marked or password or _RANDOM_VALUE.search(value)) and len(value) >= MIN_PASSWORD_LENGTH:
            yield Secret(name, value)
            if len(token := _AUTH_SCHEME.sub("", value)) >= MIN_PASSWORD_LENGTH:
                yield Secret(name, token)
        if password and _is_password(password[1]):
            yield Secret(f"{name}_PASSWORD", password[1])


def find_literal_secrets(value: object, field_name: str = "") -> Iterator[Secret]:
    """Yield the credentials in parsed JSON or TOML, each named after its field, flag or URL parameter."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from find_literal_secrets(item, str(key))
    elif isinstance(value, list):
        for previous, item in zip([None, *value], value, strict=False):
            is_flag_value = isinstance(previous, str) and previous.startswith("-")
            yield from find_literal_secrets(item, str(previous) if is_flag_value else field_name)
    elif isinstance(value, str):
        if credential := extract_credential(field_name, value):
            yield Secret(get_secret_name(field_name), credential)
        elif (scheme := _AUTH_SCHEME.match(value)) and _is_token(token := value[scheme.end() :]):
            yield Secret(to_variable_name(field_name) or "TOKEN", token)
        elif (assignment := _ASSIGNMENT.fullmatch(value)) and (credential := extract_credential(*assignment.groups())):
            yield Secret(get_secret_name(assignment[1]), credential)
        if "://" in value or value.startswith("${"):
            yield from _find_url_secrets(value)


def find_field_values(value: object, field_name: str) -> Iterator[Secret]:
    """Yield the whole value of each password, key or PIN field in parsed JSON, however short or ordinary it is."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from find_field_values(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from find_field_values(item, field_name)
    elif value is not None and not isinstance(value, bool):
        kind, text = classify_field(field_name), str(value).strip()
        is_credential = kind in ("password", "key") or (kind == "code" and text.isdigit())
        if is_credential and text and not _PLACEHOLDER.fullmatch(text) and not _is_description(field_name, text):
            yield Secret(get_secret_name(field_name), text)


def extract_credential(field_name: str, value: str) -> str | None:
    """Return the credential in a field's `value`, without a scheme such as Bearer, or None if it has none."""
    if (kind := classify_field(field_name)) in (None, "code") or _PLACEHOLDER.search(value):
        return None
    value = value.strip()
    token = _AUTH_SCHEME.sub("", value)
    if kind == "password":
        return value if _is_password(value) and not _is_description(field_name, value) else None
    if kind == "key" or token != value:
        is_placeholder = len(token) < MIN_PASSWORD_LENGTH or (len(token) < MIN_KEY_LENGTH and is_word_or_number(token))
        return None if is_placeholder or " " in token else token
    return value if _is_token(value.replace("; ", ";")) else None


@lru_cache(maxsize=4096)
def classify_field(field_name: str) -> str | None:
    """Return "password", "key", "code" or "ambiguous" for the name of a field that may hold a credential."""
    name = _to_snake_case(field_name)
    return next((kind for kind, pattern in _FIELD_PATTERNS.items() if pattern.search(name)), None)


def _to_snake_case(name: str) -> str:
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]+", "_", name).strip("_").lower()


def _is_description(field_name: str, value: str) -> bool:
    """Return whether `field_name` only ends in a credential's name, and `value` is a boolean or a sentence."""
    if not _BOOLEAN_OR_SENTENCE.fullmatch(value):
        return False
    return not any(pattern.fullmatch(_to_snake_case(field_name)) for pattern in _FIELD_PATTERNS.values())


def _find_url_secrets(text: str) -> Iterator[Secret]:
    for password in filter(_is_password, _URL_PASSWORD.findall(text)):
        yield Secret("PASSWORD", password)
    for name, value in _URL_PARAMETER.findall(text):
        # Google and Azure take a key under these names.
        if credential := extract_credential("token" if name in ("key", "code", "sig") else name, value):
            yield Secret(get_secret_name(name), credential)


def _is_password(value: str) -> bool:
    return len(value) >= MIN_PASSWORD_LENGTH and not _PLACEHOLDER.search(value)


def _is_token(value: str) -> bool:
    is_one_term = value.isascii() and " " not in value and not _PLACEHOLDER.search(value)
    is_word = value.isalpha() and value[1:].islower()
    return is_one_term and len(value) >= MIN_KEY_LENGTH and not (is_word or is_word_or_number(value))
