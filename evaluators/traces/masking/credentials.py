"""Find passwords, tokens and keys, by the name that they are given or by their own format."""

import re
import threading
from collections.abc import Iterator
from functools import cache

lazy from kingfisher_sdk import Scanner

from evaluators.secrets import CODE_NAME, KEY_NAME, NAME_SUFFIX, PASSWORD_NAME, TOKEN_NAME
from evaluators.traces.masking.values import SensitiveValue, ValueMatch, extract_characters

_NAME = rf"(?:(?P<password>{PASSWORD_NAME}|(?<=[a-z][_-])pass)|(?P<code>{CODE_NAME})|{KEY_NAME}|{TOKEN_NAME})"
# A field named "pass" may hold a verdict, so an ordinary word in it is no password.
_FIELD_NAME = re.compile(rf"{_NAME}{NAME_SUFFIX}$|^pass$", re.I)
# Searching the lower-case text for these is several times quicker than searching for `_ASSIGNMENT`.
_NAME_HINT = re.compile(
    r"pass|pw|pin|cv[vc]|otp|code|key|secret|token|authoriz|cookie|credential|パス|証|コ-ド|キ-|クン|密|秘|令|码|碼"
)
_BARE_VALUE = r"""(?:(?!["'`\\<>])[!-~])+"""
_ASSIGNMENT = re.compile(
    rf"""{_NAME} (?: \\*["'] | \*\* )?
    (?P<separator> [ ]{{0,3}}(?:=>|[:=])(?:\*\*)?[ ]{{0,3}} | [ ]?(?:[はがを是为為]|设置?为|改[为成])[ 、:]{{0,2}}
        | [ ](?:is|was|to):?\s{{1,2}} | [ ]? )
    (?: (?P<quote>\\*["'`]) (?P<quoted>[^\n]{{0,4096}}?) (?<!\\)(?P=quote)
        | [「“『] (?P<bracketed>[ -~]{{1,256}}) [」”』]
        | (?P<bare>(?:(?:bearer|basic|token)[ ])?{_BARE_VALUE}) )""",
    re.I | re.X,
)
_SCHEME = re.compile(r"(?:bearer|basic|token) +", re.I)
_PARAMETER_END = re.compile(r"[&;,][\w.-]+=|[.,;:)\]}]*$")
_PLACEHOLDER = re.compile(
    r"null|none|true|false|undefined|redacted|(.)\1*(?<![0-9])|<.*>|\[.*\]|\$?\{.*\}|(?-i:\$[A-Z_]+)", re.I
)
_WORD = re.compile(r"[A-Za-z][a-z]*(?:[-/'][A-Za-z][a-z]*)*[!?]*|[A-Z]+|[0-9]{1,2}[-~][0-9a-z-]+")
# What a sentence says about a password, as in "my password is wrong".
_STATE = re.compile(r"\w*(?:ed|ing|ble|ect|lid|ory|ive|nal|ure)|wrong|weak|strong|reset|empty|blank|safe|lost", re.I)
_SENTENCE_END = re.compile(r'[.,]?(?:$|\n|\\*"|[^\x00-\x7f])|[.,] ')
_DIGIT = re.compile("[0-9]")
_MIN_PASSWORD_LENGTH, _MIN_KEY_LENGTH = 4, 8

# In "password_v2" a name is part of an identifier, and after "=" `_ASSIGNMENT` has the exact value.
_LABEL = re.compile(rf"{_NAME}s?(?!(?<=[a-z])(?:[a-z0-9_@/-]|\.[a-z])|=)", re.I)
_MAX_LABEL_DISTANCE = 48
_MIN_NEARBY_PASSWORD_LENGTH = 6
# A label's scope ends at the next sentence, the next field or its closing tag.
_LABEL_SCOPE_END = re.compile(r"""[.!?](?:\s|$)|。|["'], ?\\*["']|[,;\n][\s\\"'*-]*\w+(?: \w+)?[\\"'*]*[:=]|</""")
_NEARBY_TOKEN = re.compile(r"(?:[A-Za-z0-9!#$%&*+./?@^_~-]|(?<=[A-Za-z0-9])[()\[\]{};](?=[A-Za-z0-9]+[A-Za-z]))+")
# What introduces a value: a copula or a delimiter, and then any markup.
_CONNECTOR = re.compile(
    r"""(?:^|\b(?:is|was|to|as|be|now)\b|'s|[:=>|,はがをに是为為成了]|\s-\s)[\s"'`*\\(「“、]*$""", re.I
)
_TRAILING_CONNECTOR = re.compile(r"[ 」]?(?:に(?:変更|設定|し)|です|でした)")
# A name such as "Windows10" has neither a letter after a digit nor a symbol.
_RANDOM_TOKEN = re.compile(r"^(?=.*[a-z]).*[A-Za-z].*[0-9][A-Za-z]|[A-Za-z0-9][!@#$%^&*]+[A-Za-z0-9]")
# URLs, paths, addresses, files, options, measures such as "12-character", and the names of versions and algorithms.
_NOT_PASSWORD = re.compile(
    r"[/$#-].*|.*\.[a-z]{2,}(?:[/?].*)?|[0-9][0-9.+~-]*[a-z-]*|v?[0-9]+[./-][0-9./T-]+|[A-Za-z]+[&*][A-Za-z]+"
    r"|(?i:(?:sha|aes|rsa|md|utf|base|argon|pbkdf|oauth|fido|wpa|tls|ipv|iso|rfc|hmac)[-v]?[0-9]{1,5}(?:id|[_-].*)?)"
)
_UNIT = re.compile(r"\s?(?:[年月円元秒分個个位桁文次回%]|(?:sec|min|hour|day|char|digit|time|byte|bit))")
_VALUE_BEFORE_LABEL = re.compile(
    r"(?<![!-~])([!-~]+) ?(?:(?:is|as) (?:your|my|the) (?:\w+ )?|是[您你我]的\w{0,4}|[がを])$"
)
# Options that take a password, each after the programs in which it means that.
_COMMAND_PASSWORD = re.compile(
    r"""(?: curl\b (?:[^\n]|\\\n){0,256}?
            \s(?:-[a-zA-Z]{0,4}[uU]|--(?:proxy-)?user)[ =]?["']?[^\s:"']{1,64}:
        | (?:mysql|mariadb)\w{0,8} [^\n]{0,256}? [ ]-p
        | (?:sshpass|(?:docker|podman|az|oc)[ ]login|mongo(?:sh|dump|restore)?)\b
            (?:(?![ ]ssh[ ])[^\n|;&]){0,256}? [ ]-p[ ]?
        | redis-cli [^\n]{0,256}? [ ]-a[ ]
    ) (?:\\*["'])? ((?:(?!["'`\\])[!-~])+)""",
    re.X,
)
_COMMAND_HINT = re.compile(r" -(?:[a-zA-Z]{0,4}[uU]|[pa]|-(?:proxy-)?user)")

_URL_PASSWORD = re.compile(r"""://[^\s/:@"']{0,128}:([^\s/"']{1,256})@""")
_URL_TOKEN = re.compile(
    r"[?&#;](?:[\w-]{0,32}[_-])?(?i:key|sig|signature|code|auth|jwt|sid|session_?id)=([\w.~+/%-]+)", re.A
)
# Under any other name, a parameter is a token if it is long and mixes letters with digits.
_URL_RANDOM_VALUE = re.compile(r"[?&][\w-]{1,32}=(?=[A-Za-z]{0,64}[0-9]+[A-Za-z]+[0-9])([A-Za-z0-9]{16}[\w%-]*)", re.A)
_COOKIE_HEADER = re.compile(r"""cookie\\*["']?: ?\\*["']?([ -!#-&(-\[\]-~]+)""", re.I)
_COOKIE_VALUE = re.compile(r"=([^;\s]{8,})")
_AUTHORIZATION = re.compile(r"(?:Bearer|bearer|Basic(?! [A-Z][a-z]{4})) ([\w.~+/-]{8,})", re.A)
# A text that has none of a pattern's hints is not searched for it.
_TOKEN_HINTS = {_URL_TOKEN: ["="], _URL_RANDOM_VALUE: ["="], _AUTHORIZATION: ["earer ", "Basic "]}
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----((?:[\w\s+/=:,\\]|-(?!-))+)", re.A)

_LONG_TOKEN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+/=-]{19,}")
# Paths and identifiers have no such run, so most texts need no scan.
_RANDOM_RUN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z0-9]{12})(?![A-Z]?[a-z]++(?![A-Z0-9]))(?![0-9]++(?![A-Za-z]))")
_HEX_ID = re.compile(r"[0-9A-Fa-f.-]+")
# Formats that Kingfisher reports only next to another secret, or only if a vendor's exact length is met. Many
# OpenAI-compatible providers and gateways issue "sk-" keys of their own length.
_OWN_FORMATS = re.compile(
    r"(?<![A-Za-z0-9])(?:eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|sk-(?=[\w-]{0,64}[0-9A-Z])[\w-]{20,}|A[KS]IA[A-Z0-9]{16})",
    re.A,
)
_AWS_SECRET_KEY = re.compile(r"[A-Za-z0-9/+]{40}")
_KEY_PREFIX = re.compile(
    r"https://[\w.-]+/(?:[a-z]+/)*|eyJ[\w-]*\.(?:eyJ)?|AIza|A[KS]IA|SG\.|(?:[a-z]{2,6}[0-9]{0,2}[_-]){1,3}"
)
_SCANNER_LOCK = threading.Lock()


def is_credential_name(name: str) -> bool:
    return bool(_FIELD_NAME.fullmatch(name))


def find_named_credentials(text: str, field_name: str) -> Iterator[ValueMatch]:
    """Yield the values that `field_name`, a name in the text or their position in a URL marks as credentials."""
    if name := _FIELD_NAME.search(field_name):
        yield from _find_value(text, 0, len(text), name, is_delimited=field_name.lower() != "pass")
    if _NAME_HINT.search(text.lower()):
        yield from _find_assignments(text)
        yield from _find_near_labels(text)
        for header in _COOKIE_HEADER.finditer(text):
            for match in _COOKIE_VALUE.finditer(text, *header.span(1)):
                yield _create_finding(text, *match.span(1))
    for has_hint, pattern in (("://" in text, _URL_PASSWORD), (_COMMAND_HINT.search(text), _COMMAND_PASSWORD)):
        if has_hint:
            for match in pattern.finditer(text):
                if not _PLACEHOLDER.fullmatch(match[1]):
                    yield _create_finding(text, *match.span(1))
    for pattern, hints in _TOKEN_HINTS.items():
        if any(map(text.__contains__, hints)):
            for match in pattern.finditer(text):
                if len(token := match[1].rstrip(".")) >= _MIN_KEY_LENGTH and not _WORD.fullmatch(token):
                    yield _create_finding(text, *match.span(1))
    if "PRIVATE KEY" in text:
        for match in _PRIVATE_KEY.finditer(text):
            if not text.endswith("END", 0, text.rfind("-----", 0, match.start()) + len("-----END")):
                yield _create_finding(text, *match.span(1))


def find_provider_keys(text: str) -> Iterator[ValueMatch]:
    """Yield the keys that their format identifies. The prefix that names the provider stays."""
    tokens = [token for token in _LONG_TOKEN.findall(text) if _RANDOM_RUN.search(token) or token.startswith("sk-")]
    if not (tokens := [token.rstrip(".") for token in tokens if not _HEX_ID.fullmatch(token)]):
        return
    keys = {match[0] for token in tokens for match in _OWN_FORMATS.finditer(token)}
    if any(key.startswith(("AKIA", "ASIA")) for key in keys):
        keys.update(token for token in tokens if _AWS_SECRET_KEY.fullmatch(token))
    # The rules are written for source code, and miss a key that is followed by a full stop or by Japanese.
    with _SCANNER_LOCK:
        results = _load_scanner().scan("\n".join([*tokens, text]).encode("ascii", "replace").replace(b"?", b" "))
    # The rules for URLs and commands report passwords, which have no prefix and are found by their position.
    keys.update(result.secret for result in results if result.visible and _LONG_TOKEN.search(result.secret))
    for key in sorted(keys):
        prefix = _KEY_PREFIX.match(key)
        prefix_length = sum(map(str.isalnum, prefix[0])) if prefix and len(key) - prefix.end() >= 16 else 0
        start = text.find(key)
        while start >= 0:
            yield _create_finding(text, start, start + len(key), prefix_length)
            start = text.find(key, start + len(key))


@cache
def _load_scanner() -> Scanner:
    """Compiling the rules takes seconds, or half a second from Kingfisher's cache. Scanning sends no requests."""
    return Scanner(base64=False)


def _find_assignments(text: str) -> Iterator[ValueMatch]:
    position = 0
    while match := _ASSIGNMENT.search(text, position):
        position, separator = match.end("separator"), match["separator"].strip()
        if match["bare"] is None:
            if separator or match["separator"] or match["bracketed"]:
                span = match.span("bracketed" if match["bracketed"] else "quoted")
                yield from _find_value(text, *span, match, is_delimited=bool(separator or match["bracketed"]))
            continue
        # In "passwords" or "token_count", the name is only the start of a word.
        if not match["separator"] and text[position - 1].isascii():
            continue
        start, terminator = match.start("bare"), _PARAMETER_END.search(match["bare"])
        end = start + terminator.start() if terminator else match.end()
        position = max(position, end)
        is_last_word = _SENTENCE_END.match(text, end) and separator not in ("", "to")
        is_plain_password = match["password"] and is_last_word and not _STATE.fullmatch(text, start, end)
        is_delimited = match["separator"] == "=" or bool(is_plain_password and end - start >= 6)
        # After only a space, the next word is usually prose, as in "password policy".
        if text[start] not in "[{" and (separator or _DIGIT.search(text, start, end)):
            yield from _find_value(text, start, end, match, is_delimited)


def _find_near_labels(text: str) -> Iterator[ValueMatch]:
    """Yield the tokens that look like what a label shortly before them names, whatever words or markup lie between."""
    position = 0
    for label in _LABEL.finditer(text):
        if before := _VALUE_BEFORE_LABEL.search(text, max(0, label.start() - _MAX_LABEL_DISTANCE), label.start()):
            yield from _find_labelled_token(text, *before.span(1), label, is_introduced=True)
        if text.endswith("</", 0, label.start()):
            continue
        limit = label.end() + _MAX_LABEL_DISTANCE
        position = max(position, label.end())
        while token := _NEARBY_TOKEN.search(text, position, limit):
            gap = text[label.end() : token.start()]
            if _LABEL_SCOPE_END.search(gap) or _LABEL.search(gap):
                break
            token = _NEARBY_TOKEN.match(text, token.start()) or token
            position = token.end()
            if gap == ">" and text.startswith("</", position):
                yield from _find_value(text, *token.span(), label, is_delimited=True)
            # In "pin it to 2024", the label is a verb.
            if label[0] in ("pin", "Pin") and " to " in gap:
                break
            is_introduced = bool(_CONNECTOR.search(gap) or _TRAILING_CONNECTOR.match(text, position))
            yield from _find_labelled_token(text, *token.span(), label, is_introduced)


def _find_labelled_token(
    text: str, start: int, end: int, label: re.Match[str], is_introduced: bool
) -> Iterator[ValueMatch]:
    """Yield `text[start:end]` if it looks like a credential. Unless `is_introduced`, it has to look random."""
    token = text[start:end].lstrip("*")
    start, token = end - len(token), token.rstrip("*.?")
    end = start + len(token)
    if token.isdigit():
        is_long_enough = len(token) >= (4 if label["code"] else _MIN_NEARBY_PASSWORD_LENGTH)
        is_code = is_long_enough and len(token) <= 8 and not _UNIT.match(text, end)
        is_credential = is_code and is_introduced and bool(label["password"] or label["code"])
    else:
        is_key = not (label["password"] or label["code"])
        is_long_enough = bool(_RANDOM_RUN.search(token)) if is_key else len(token) >= _MIN_NEARBY_PASSWORD_LENGTH
        is_likely = (is_introduced and _DIGIT.search(token)) or (label["password"] and _RANDOM_TOKEN.search(token[:64]))
        is_credential = bool(is_likely) and is_long_enough and not _NOT_PASSWORD.fullmatch(token[:64])
    if is_credential and not _PLACEHOLDER.fullmatch(token):
        yield _create_finding(text, start, end)


def _find_value(text: str, start: int, end: int, name: re.Match[str], is_delimited: bool) -> Iterator[ValueMatch]:
    """Yield `text[start:end]` if it can be what `name` says. An ordinary word counts only if `is_delimited`."""
    if scheme := _SCHEME.match(text, start, end):
        start = scheme.end()
    assigned = text[start:end]
    if name["code"]:
        is_credential = assigned.isdigit() and 3 <= len(assigned) <= 8
    elif name["password"]:
        is_credential = is_delimited or (len(assigned) >= _MIN_PASSWORD_LENGTH and not _WORD.fullmatch(assigned))
    else:
        is_credential = len(assigned) >= _MIN_KEY_LENGTH and (is_delimited or not _WORD.fullmatch(assigned))
    if is_credential and not _PLACEHOLDER.fullmatch(assigned):
        yield _create_finding(text, start, end)


def _create_finding(text: str, start: int, end: int, prefix_length: int = 0) -> ValueMatch:
    characters, indexes = extract_characters(text, start, end)
    return ValueMatch(SensitiveValue("credential", characters, prefix_length=prefix_length), start, end, indexes)
