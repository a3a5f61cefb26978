"""Derive a value's substitute from a key.

A substitute comes from a keyed hash, so it cannot be decrypted. Whoever has the key can still test guesses, and there
are few phone numbers to guess, so the key must never be stored with the substitutes.
"""

import hashlib
import string
from collections.abc import Collection, Iterator

from evaluators.traces.masking.values import SensitiveValue

MAX_ATTEMPTS = 1000
# Hashing would often give two values of up to this many characters the same substitute, so they are permuted.
MAX_PERMUTED_LENGTH = 4
# A shorter run of the letters a to f may be a word.
MIN_HEX_LENGTH = 16

# The first and the last character of each alphabet.
_BOUNDS = ("09", "az", "AZ", "ぁん", "ァン", "一龥", "가힣", "ая", "АЯ")
_ALPHABETS = ["".join(map(chr, range(ord(bounds[0]), ord(bounds[1]) + 1))) for bounds in _BOUNDS]


def derive_substitute(key: bytes, value: SensitiveValue, fragments: Collection[str]) -> str:
    """Return characters of the same classes as the value's, valid if it is, with `fragments` at the same indexes."""
    characters = value.characters
    occurrences = _find_fragments(characters, fragments)
    variable_indexes = range(value.prefix_length, len(characters) - value.suffix_length)
    pinned = {index for span in occurrences for index in span}
    if value.kind != "domain" and 2 * len(pinned.intersection(variable_indexes)) > len(variable_indexes):
        # Many short fragments together must not disclose a value that none of them spells out.
        pinned = set(max(occurrences, key=lambda span: (len(span), span.start)))
    free_indexes = [index for index in variable_indexes if index not in pinned]
    if not free_indexes:
        return characters
    first_candidate = first_valid = None
    for candidate in _generate_candidates(key, value, free_indexes):
        first_candidate = first_candidate or candidate
        valid = value.repair(characters, candidate) if value.repair else candidate
        if valid and valid != characters:
            first_valid = first_valid or valid
            keeps_pinned = all(valid[index] == characters[index] for index in pinned)
            if keeps_pinned and _find_fragments(valid, fragments) <= occurrences:
                return valid
    return first_valid or first_candidate or characters


def _find_fragments(characters: str, fragments: Collection[str]) -> set[range]:
    spans, lowered = set(), characters.lower()
    for fragment in fragments:
        start = lowered.find(fragment)
        while start >= 0:
            spans.add(range(start, start + len(fragment)))
            start = lowered.find(fragment, start + 1)
    return spans


def _generate_candidates(key: bytes, value: SensitiveValue, free_indexes: list[int]) -> Iterator[str]:
    characters = value.characters
    is_long = len(free_indexes) >= MIN_HEX_LENGTH
    is_hex = is_long and all(characters[index] in string.hexdigits for index in free_indexes)
    alphabets = [_select_alphabet(characters, index, is_hex) for index in free_indexes]
    for attempt in range(MAX_ATTEMPTS):
        candidate, seed = list(characters), f"{attempt}\0{value.context}\0"
        if len(free_indexes) <= MAX_PERMUTED_LENGTH:
            # Each character is rotated by an amount that depends on those before it, which is one-to-one.
            for index, alphabet in zip(free_indexes, alphabets, strict=True):
                (number,) = _hash_to_numbers(key, f"{seed}{len(characters)}\0{characters[:index]}", 1)
                shift = 1 + number % max(1, len(alphabet) - 1)
                candidate[index] = alphabet[(alphabet.find(characters[index]) + shift) % len(alphabet)]
        else:
            numbers = _hash_to_numbers(key, seed + characters, len(free_indexes))
            for index, alphabet, number in zip(free_indexes, alphabets, numbers, strict=True):
                # A fragment may be a JSON number, which cannot start with 0. Some formats need a 0, though.
                alphabet = alphabet.removeprefix("0") if attempt < MAX_ATTEMPTS // 2 else alphabet
                candidate[index] = alphabet[number % len(alphabet)]
        yield "".join(candidate)


def _select_alphabet(characters: str, index: int, is_hex: bool) -> str:
    character = characters[index]
    # JSON has no number that starts with 0.
    if index == 0 and character in "123456789":
        return "123456789"
    if is_hex and not character.isdigit():
        return "abcdef" if character.islower() else "ABCDEF"
    fallback = string.ascii_uppercase if character.isupper() else string.ascii_lowercase
    return next((alphabet for alphabet in _ALPHABETS if alphabet[0] <= character <= alphabet[-1]), fallback)


def _hash_to_numbers(key: bytes, message: str, count: int) -> list[int]:
    stream = hashlib.shake_256(hashlib.blake2b(message.encode(), key=key).digest()).digest(3 * count)
    return [int.from_bytes(stream[offset : offset + 3]) for offset in range(0, len(stream), 3)]
