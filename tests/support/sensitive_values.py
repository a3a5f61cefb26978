"""Random personal data and credentials with valid checksums, each in its common formats."""

import base64
import json
import string

import phonenumbers
from stdnum import iban, luhn
from stdnum.cn import ric
from stdnum.jp import in_ as my_number

ALPHANUMERIC = string.ascii_letters + string.digits


def draw_text(rng, length, alphabet=string.digits):
    return "".join(rng.choices(alphabet, k=length))


def to_full_width(text):
    return "".join(chr(ord(character) + 0xFEE0) if "!" <= character <= "~" else character for character in text)


def group_by_four(text):
    return " ".join(text[index : index + 4] for index in range(0, len(text), 4))


def draw_phone(rng):
    prefix, length = rng.choice([("+14152", 6), ("+81905", 7), ("+8135", 7), ("+86138", 8), ("+44207", 7)])
    number = phonenumbers.parse(prefix + draw_text(rng, length))
    formats = phonenumbers.PhoneNumberFormat
    formatted_numbers = [
        phonenumbers.format_number(number, style) for style in (formats.NATIONAL, formats.INTERNATIONAL)
    ]
    return [*formatted_numbers, phonenumbers.format_number(number, formats.E164), to_full_width(formatted_numbers[0])]


def draw_email(rng):
    local_part = rng.choice(["kim.", "wei_", ""]) + draw_text(rng, rng.randint(1, 8), string.ascii_lowercase)
    address = f"{local_part}@{rng.choice(['acme.com', 'mail.example.co.jp', 'qq.com'])}"
    return [address, address.upper(), to_full_width(address)]


def draw_card(rng):
    number = rng.choice("45") + draw_text(rng, 14)
    number += luhn.calc_check_digit(number)
    return [number, group_by_four(number), to_full_width(number)]


def draw_iban(rng):
    account = rng.choice(["DE0037040044" + draw_text(rng, 10), "GB00WEST" + draw_text(rng, 14)])
    account = account[:2] + iban.calc_check_digits(account) + account[4:]
    return [account, group_by_four(account)]


def draw_ssn(rng):
    return [f"{rng.randint(100, 665)}-{rng.randint(10, 99)}-{rng.randint(1000, 9999)}"]


def draw_resident_number(rng):
    number = f"110105{rng.randint(1960, 2005)}{rng.randint(1, 12):02}{rng.randint(1, 28):02}{draw_text(rng, 3)}"
    number += ric.calc_check_digit(number + "0")
    return [number, to_full_width(number)]


def draw_my_number(rng):
    number = rng.choice("123456789") + draw_text(rng, 10)
    number += my_number.calc_check_digit(number)
    return [number, group_by_four(number), to_full_width(number)]


def draw_provider_key(rng):
    formats = [("sk-proj-", 48, ""), ("sk-ant-api03-", 93, "AA"), ("ghp_", 36, ""), ("AIza", 35, ""), ("gsk_", 52, "")]
    prefix, length, suffix = rng.choice(formats)
    return [prefix + draw_text(rng, length, ALPHANUMERIC) + suffix]


def draw_jwt(rng):
    parts = json.dumps({"alg": "HS256"}).encode(), json.dumps({"sub": draw_text(rng, 9)}).encode(), rng.randbytes(32)
    return [".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)]


GENERATORS = (
    draw_phone,
    draw_email,
    draw_card,
    draw_iban,
    draw_ssn,
    draw_resident_number,
    draw_my_number,
    draw_provider_key,
    draw_jwt,
)
