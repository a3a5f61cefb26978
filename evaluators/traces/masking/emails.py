"""Find e-mail addresses."""

import re
from collections.abc import Iterator

from evaluators.traces.masking.values import SensitiveValue, ValueMatch, extract_characters

# Japanese and Chinese have no spaces, so an address ends where the Latin letters do.
_LETTER = "A-Za-z0-9À-ÖØ-öø-ɏ"
_RARE_HAN = "\U00020000-\U0003134f"
# A local part in another script begins where that script does, or after the Chinese for "is".
_EMAIL = re.compile(
    rf"""( [{_LETTER}._%+'-]{{1,64}} | (?:(?!是)[一-鿿々{_RARE_HAN}]){{1,16}}
        | (?:[^\W{_LETTER}一-鿿]|[.-]){{1,24}} ) @
    ( (?: (?:[{_LETTER}-]{{1,63}}\.){{1,8}} | (?:[\w-]{{1,63}}\.){{1,8}} ) [A-Za-z]{{2,24}} )""",
    re.X,
)
# `_EMAIL` is slow to rule out a text, so it is tried only around these.
_AT_SIGN = re.compile(r"@(?<=[^\s@]@)(?=[\w-]{1,63}\.[\w-])")
_DOMAIN_SUFFIX = re.compile(r"(?:\.(?:com?|net?|org?|ac|edu|gov?)(?=\.[a-z]{2}$))?\.[a-z]+$", re.I)
_URL_USER = re.compile(r"://[^\s/:@]*:[^\s/]*$")
# The local part and the domain, at their longest.
_MAX_LOCAL_LENGTH, _MAX_DOMAIN_LENGTH = 64, 536


def find_emails(text: str) -> Iterator[ValueMatch]:
    """Yield two findings for each address, so that addresses at one domain still share a domain once masked."""
    position = 0
    while at_sign := _AT_SIGN.search(text, position):
        at_index = at_sign.start()
        match = _EMAIL.search(text, max(position, at_index - _MAX_LOCAL_LENGTH), at_index + _MAX_DOMAIN_LENGTH)
        position = match.end() if match else at_index + 1
        # What precedes the host in scheme://user:password@host is a credential.
        if not match or _URL_USER.search(text, max(0, match.start() - 200), match.end(1)):
            continue
        local_part, local_indexes = extract_characters(text, *match.span(1))
        domain, domain_indexes = extract_characters(text, *match.span(2))
        suffix = _DOMAIN_SUFFIX.search(match[2])
        suffix_length = len(suffix[0].replace(".", "")) if suffix else 0
        local_part, domain = _to_lowercase(local_part), _to_lowercase(domain)
        yield ValueMatch(SensitiveValue("email", local_part, domain), *match.span(), local_indexes)
        yield ValueMatch(SensitiveValue("domain", domain, suffix_length=suffix_length), *match.span(), domain_indexes)


def _to_lowercase(text: str) -> str:
    """Return the text in lower case and at the same length, which `str.lower` does not keep for İ."""
    return "".join(character.lower()[0] for character in text)
