"""Find card numbers, IBANs, and US, Chinese and Japanese identity numbers."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

lazy from stdnum import iban, luhn
lazy from stdnum.cn import ric
lazy from stdnum.jp import in_ as my_number
lazy from stdnum.us import itin, ssn

from evaluators.traces.masking.labels import has_label, is_reference_number
from evaluators.traces.masking.values import SensitiveKind, SensitiveValue, ValueMatch, extract_characters


class _Format(NamedTuple):
    """A number is sensitive if it matches `pattern`, and either is valid or follows `label`."""

    kind: SensitiveKind
    pattern: re.Pattern[str]
    is_valid: Callable[[str], bool]
    label: re.Pattern[str] | None = None
    prefix_length: int = 0
    suffix_length: int = 0
    # Sets a candidate's check digits, where too few random candidates would be valid.
    set_check_digits: Callable[[str], str] = str

    def repair(self, characters: str, candidate: str) -> str | None:
        """Return a candidate that is valid exactly if `characters` is, and is a number exactly if that is."""
        is_valid = self.is_valid(characters)
        candidate = self.set_check_digits(candidate) if is_valid else candidate
        is_equivalent = self.is_valid(candidate) == is_valid and candidate.isdigit() == characters.isdigit()
        return candidate if is_equivalent else None


def _compile_number(shape: str) -> re.Pattern[str]:
    # A lookahead finds overlapping matches, since other digits may come right before the number.
    return re.compile(rf"(?<![0-9])(?<![0-9]\.)(?=({shape})(?![0-9]))")


def _compile_identity(shape: str) -> re.Pattern[str]:
    """Unlike a card's, an identity number's check is too weak to find it inside a longer number or an id."""
    return re.compile(rf"(?<![0-9])(?<![0-9][.A-Za-z-])(?<![0-9]{{4}} )({shape})(?![0-9A-Za-z]|[.-][1-9]| [0-9]{{4}})")


def _is_us_taxpayer_number(number: str) -> bool:
    return ssn.is_valid(number) or itin.is_valid(number)


def _is_resident_number(number: str) -> bool:
    """The table of counties is not consulted, since a number from a county that it lacks is as sensitive."""
    return ric.calc_check_digit(number) == number[-1].upper()


def _complete_resident_number(number: str) -> str:
    """Wrap the parts of the birth date into range, and set the check character."""
    year = int(number[8:10]) % 20 if number[6:8] == "20" else int(number[8:10])
    month, day = (int(number[10:12]) - 1) % 12 + 1, (int(number[12:14]) - 1) % 28 + 1
    number = f"{number[:8]}{year:02}{month:02}{day:02}{number[14:]}"
    return number[:-1] + ric.calc_check_digit(number).lower()


_SSN_LABEL = re.compile(r"(?<![a-z])(?:ssn|itin)(?![a-z])|social.?security|社会保障|社会安全", re.I)
# The first digit tells an SSN from an ITIN.
_SSN = _Format("identity", _compile_identity("[0-9]{3}-[0-9]{2}-[0-9]{4}"), _is_us_taxpayer_number, _SSN_LABEL, 1)
_BIRTH_DATE = "(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])"
# An earlier format has priority over a later one that matches the same digits.
_FORMATS = (
    _Format(
        "identity",
        _compile_identity(f"[1-8][0-9]{{5}}[ -]?{_BIRTH_DATE}[ -]?[0-9]{{3}}[0-9Xx]"),
        _is_resident_number,
        re.compile(r"身份证|身分證|身份證|身分証|id.?(?:card|number|no)|identity", re.I),
        prefix_length=8,
        set_check_digits=_complete_resident_number,
    ),
    *(
        # The issuer's digits and the last four stay, as on a receipt, so that "ending in 1111" is still true.
        _Format("card", _compile_number("[2-6]" + shape), lambda number: luhn.is_valid(number), None, 4, 4)
        for shape in (
            "[0-9]{12,18}",
            "[0-9]{3}(?:[ .-][0-9]{4}){3}",
            "[0-9]{3}(?:[ -][0-9]{4}){3}[ -][0-9]{3}",
            "[0-9]{3}[ -][0-9]{6}[ -][0-9]{4,5}",
        )
    ),
    _Format(
        "identity",
        _compile_identity("[0-9]{12}|[0-9]{4}[ -][0-9]{4}[ -][0-9]{4}"),
        lambda number: my_number.is_valid(number),
        re.compile(r"マイナンバ|個人番号|my.?number|individual.?number", re.I),
    ),
    _SSN,
)
# Any nine digits are likely to be valid, so this format counts only after its label.
_UNFORMATTED_SSN = _SSN._replace(pattern=_compile_identity("[0-9]{3} ?[0-9]{2} ?[0-9]{4}"))
_IBAN = re.compile(r"(?<![A-Za-z0-9])(?=([A-Za-z]{2}[0-9]{2}(?:[ -]?[A-Za-z0-9]){11,30}))")
_MIN_IBAN_LENGTH = 15


def find_identity_and_card_numbers(text: str, field_name: str) -> Iterator[ValueMatch]:
    for number_format in (*_FORMATS, _UNFORMATTED_SSN):
        for match in number_format.pattern.finditer(text):
            start, end = match.span(1)
            characters, indexes = extract_characters(text, start, end)
            is_sensitive = number_format.label and has_label(number_format.label, text, start, field_name)
            if not is_sensitive and number_format is not _UNFORMATTED_SSN and number_format.is_valid(characters):
                is_spaced_card = number_format.kind == "card" and not match[1].isdigit()
                is_sensitive = is_spaced_card or not is_reference_number(text, start, field_name)
            if is_sensitive:
                lengths = number_format.prefix_length, number_format.suffix_length
                value = SensitiveValue(number_format.kind, characters.lower(), "", *lengths, number_format.repair)
                yield ValueMatch(value, start, end, indexes)


def find_ibans(text: str) -> Iterator[ValueMatch]:
    for match in _IBAN.finditer(text):
        characters, indexes = extract_characters(text, *match.span(1))
        # The match may run on into the next words.
        for length in range(len(characters), _MIN_IBAN_LENGTH - 1, -1):
            end = indexes[length - 1] + 1
            if not text[end : end + 1].encode().isalnum() and iban.is_valid(characters[:length], check_country=False):
                # The country and the start of the bank's code stay. `_repair_iban` replaces the check digits.
                value = SensitiveValue("iban", characters[:length].lower(), prefix_length=8, repair=_repair_iban)
                yield ValueMatch(value, match.start(), end, indexes[:length])
                break


def _repair_iban(characters: str, candidate: str) -> str | None:
    candidate = candidate[:2] + iban.calc_check_digits(candidate) + candidate[4:]
    return candidate if iban.is_valid(candidate) == iban.is_valid(characters) else None
