"""Find phone numbers. A number's value is its national significant number, which all of its formats share."""

import re
from collections.abc import Iterator
from functools import lru_cache

import regex
lazy import phonenumbers

from evaluators.traces.masking.labels import has_label, is_reference_number
from evaluators.traces.masking.values import SensitiveValue, ValueMatch, extract_characters

# The regions whose national numbers are recognised without separators.
_TRUNK_ZERO_REGIONS = ("JP", "CN", "GB", "KR", "TW", "FR", "AU")
# The regions in which a substitute is valid if the real number is.
_VALIDATED_REGIONS = ("US", "CA", *_TRUNK_ZERO_REGIONS, "DE", "IN", "HK", "SG")
_LABEL = re.compile(
    r"phone|(?<![a-z])(?:tel|fax|cell|call(?:ed|ing)?|sms)(?![a-z])|mobile|whatsapp|電話|携帯|連絡先|电话|手机|手機|联系方式",
    re.I,
)
# A number may follow a word, as in TEL090-1234-5678, but not a mix of letters and digits, which is an id.
_START = r"(?=[0-9(])(?<![0-9][A-Za-z]{0,32})(?<![0-9]\.)"
# An extension, or the ".0" that a spreadsheet adds, may follow the number.
_END = r"(?=(?:[ ]?(?i:x|ext\.?)[ ]?[0-9]{1,6}|\.0)?(?![A-Za-z0-9]|\.[0-9]))"
_PHONE = regex.compile(
    rf"""(?P<international> \+[1-9](?:[ .()-]{{0,2}}[0-9]){{7,15}}(?![0-9]) )
    | {_START} (?:
        (?P<american> (?:1[ .-]?)? (?:\([2-9][0-9]{{2}}\)[ .-]?|[2-9][0-9]{{2}}[ .-]) [0-9]{{3}}[ .-][0-9]{{4}} )
        | (?P<chinese> (?:86[ -]?)? 1[3-9][0-9][ -]?[0-9]{{4}}[ -]?[0-9]{{4}} )
        | (?P<international> 00[1-9](?:[ ()-]{{0,2}}[0-9]){{9,14}} )
        | (?P<trunk>
            (?![0-9]{{2}}-[0-9]{{2}}-[0-9]{{4}}[ ]) \(?0[1-9](?:(?:[ (-]|\)[ -]?)?[0-9]){{8,10}}
            | (?=(?:\.?[0-9]){{10}}) 0[1-9][0-9]{{0,3}} (?:\.[0-9]{{2,4}}){{2,4}}
        )
        | (?P<unformatted> [1-9][0-9]{{9,11}} )
    ) {_END}""",
    regex.X,
)


def find_phones(text: str, field_name: str) -> Iterator[ValueMatch]:
    for match in _PHONE.finditer(text):
        start = match.start()
        digits, indexes = extract_characters(text, *match.span())
        is_labelled = has_label(_LABEL, text, start, field_name)
        is_ambiguous = match[0].isdigit() and not is_labelled
        if is_ambiguous and is_reference_number(text, start, field_name):
            continue
        # Unbroken digits after a word are more often a code, such as SKU0123456789.
        if is_ambiguous and not match["chinese"] and text[start - 1 : start].encode().isalpha():
            continue
        national, end = "", len(digits)
        if match["international"]:
            national, end = _parse_international(digits, indexes)
        elif match["american"]:
            national = digits[-10:]
        elif match["chinese"]:
            national = digits[-11:] if not is_ambiguous or _is_valid("CN", digits[-11:]) else ""
        elif match["trunk"]:
            is_phone = not is_ambiguous or _find_regions(digits[1:]).intersection(_TRUNK_ZERO_REGIONS)
            national = digits[1:] if is_phone else ""
        elif is_labelled:
            national = digits[1:] if len(digits) == 11 and digits[0] == "1" else digits
            national = _parse_international(digits, indexes)[0] or digits if len(digits) == 12 else national
        if national:
            prefix_length = min(3, max(1, len(national) - 6))
            value = SensitiveValue("phone", national, prefix_length=prefix_length, repair=_validate_candidate)
            yield ValueMatch(value, start, indexes[end - 1] + 1, indexes[end - len(national) : end])


def _parse_international(digits: str, indexes: list[int]) -> tuple[str, int]:
    """Return the national number, and how many of `digits` the phone number has. Another number may follow it."""
    group_ends = [end for end in range(len(digits) - 1, 7, -1) if indexes[end] > indexes[end - 1] + 1]
    fallback = "", 0
    for end in (len(digits), *group_ends):
        try:
            number = phonenumbers.parse("+" + digits[:end].removeprefix("00"))
        except phonenumbers.NumberParseException:
            continue
        national = str(number.national_number)
        # Parsing can rewrite a number, as it does Argentina's mobile prefix.
        national = national if digits[:end].endswith(national) else digits[3:end]
        if phonenumbers.is_valid_number(number):
            return national, end
        if not fallback[0] and phonenumbers.is_possible_number(number):
            fallback = national, end
    return fallback


def _is_valid(region: str, national: str) -> bool:
    number = phonenumbers.PhoneNumber(phonenumbers.country_code_for_region(region), int(national))
    return phonenumbers.is_valid_number_for_region(number, region)


@lru_cache(maxsize=64)
def _find_regions(national: str) -> frozenset[str]:
    return frozenset(region for region in _VALIDATED_REGIONS if _is_valid(region, national))


def _validate_candidate(national: str, candidate: str) -> str | None:
    """A national format does not name its region, so the substitute has to be valid in each that is possible."""
    return candidate if all(_is_valid(region, candidate) for region in _find_regions(national)) else None
