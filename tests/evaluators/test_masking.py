import json
import random
import re
import time
from collections import defaultdict

import phonenumbers
import pytest
from stdnum import iban, luhn
from stdnum.cn import ric
from stdnum.jp import in_ as my_number
from stdnum.us import ssn

from evaluators.core.cases import Answer, Case, Row, ToolCall
from evaluators.models.config import ModelConfig
from evaluators.scoring.base import grade_offline
from evaluators.scoring.checks import load_checks, parse_checks
from evaluators.traces.masking.literals import collect_literals
from evaluators.traces.masking.masker import Masker
from tests.support import sensitive_values as values

KEY = b"test key"


def mask_record(record, patterns=(r"M-\d{6}",), checks=None, key=KEY):
    literals = collect_literals(parse_checks(list(checks), checks).values()) if checks else ()
    return Masker(key, patterns, literals).mask(record).record


def get_shape(text):
    return re.sub(r"[^\W\d_]", "a", re.sub(r"\d", "0", text))


@pytest.mark.parametrize(
    "template",
    [
        "Write to «kim.lee+shop@mail.example.co.jp».",
        "メールは«ｋｉｍ＠ｅｘａｍｐｌｅ．ｃｏｍ»です",
        "我的邮箱是«kim@example.cn»，电话«13812345678»。",
        "邮箱是«张三@qq.com»，メールは«田中@例え.jp», «иван.петров@mail.ru», ?to=«kim%40example.com»",
        "Call «(415) 555-0132» or «415.555.0132».",
        "«+44 20 7946 0958», «+81-90-1234-5678» 2024, «020 7946 0958», «+44 (0)20 7946 0958»",
        "電話は«０９０ー１２３４ー５６７８»か«03(1234)5678»です",
        "TEL«090-1234-5678», tel«09012345678», 加我vx«13812345678»",
        "ＴＥＬ«０３－１２３４－５６７８»、«090ｰ1234ｰ5678»",
        "«090.1234.5678», «06.12.34.56.78».",
        "«008613812345678», «0044 20 7946 0958», «13812345678».0",
        "«(415)-555-0132», «415-555-0132»x12, «415-555-0132» ext. 9",
        "My phone number is «4155550132»",
        "Card «4111 1111 1111 1111» 12/28",
        "Order 2024 «4111-1111-1111-1111», Amex «3782 822463 10005»",
        "卡号«4111111111111111»。",
        "IBAN «DE89 3704 0044 0532 0130 00» and 口座は«GB82WEST12345698765432»です",
        "It is «536-90-4399». My SSN is «536904398»",
        "身份证号«11010519491231002X»，另一个是«４４０５２４１９８００１０１００１３»。",
        "マイナンバーは«１２３４５６７８９０１８»です。«6214 9832 0257»も",
        "Member «M-123456» and «Ｍ－６５４３２１»",
        "My password is «hunter2!x», and his password is «swordfish».",
        "パスワードは«Tr0ub4dor»です。密码是«abc12345»，暗証番号は«４９２１»、密码「«opensesame»」",
        "密码已改为«ZQa2mima5678»。パスワードを先ほど«sakura2027»に変更しました",
        "The password is:\n«ZQb6hunter22»",
        "Password for admin is «hunter22». And my password's «Tr0ub4dor&3», ok",
        "<password>«ZQb5hunter22»</password><host>server01</host> <api_key>«a81Bcd93kLqa81Bcd93»</api_key>",
        "<password>«swordfish»</password> The password is:\n«opensesame»",
        "Your new password, valid for 24 hours: «Xy7#k(Lm2». 管理员的密码我改成了 «qwe123456»",
        "| password | «ZQb8hunter22» |",
        "| user | password |\n|---|---|\n| bob | «ZQb8hunter22» |",
        "pw «ZQa6hunter22». Use «hunter22» as your new password",
        "curl -s -u bob:«ZQb1hunter22» https://example.com",
        "mysql -uroot -p«swordfish» -P3306; sshpass -p '«letmein»' ssh -p 2222 host",
        "验证码是 «849302»，認証コードは«１２３９»です。«771204» is your verification code",
        "The verification code we sent you is **«849302»**.",
        "DB_PASSWORD=«swordfish» run --password «s3cr3tpw»",
        '{"user": "kim", "newPassword": "«correct horse»", "pin": «4921», "api_key": "«0123456789abcdef»"}',
        "Cookie: «sid=abcDEF123456»; theme=dark; auth=«ZZZ12345678x»",
        "https://example.com/reset?t=«abc123def456ghi789»&utm_source=newsletter2027january",
        "Use AKIA«QWERTYUIOPASDFG2» with «aB3dE6gH9jK2mN5pQ8sT/uV1wX4yZ7aB0cD3eF6g»",
        r"Cut short: \ud83d«09012345678»",
        "postgres://app:«s3cr3t-pw»@db.example.com:5432/shop",
        "https://example.com/a?page=2&access_token=«Zk29xQ81mmP0»&sig=«a81Bc%2Fd93kLq»&lang=ja",
        "Authorization: Bearer «mF_9.B5f-4.1JqM», or Basic «dXNlcjpwYXNzMTIz»",
        "-----BEGIN PRIVATE KEY-----\n«MIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC»\n-----END PRIVATE KEY-----",
    ],
)
@pytest.mark.parametrize("json_depth", [0, 1, 2])
def test_marked_values_change_and_nothing_else_does(template, json_depth):
    parts = re.split("[«»]", template)
    text = stored = "".join(parts)
    for _ in range(json_depth):
        stored = json.dumps(stored)
    stored = mask_record(stored)
    for _ in range(json_depth):
        stored = json.loads(stored)
    assert get_shape(stored) == get_shape(text)
    start = 0
    for index, part in enumerate(parts):
        assert (stored[start : start + len(part)] != part) == bool(index % 2), (part, stored)
        start += len(part)


@pytest.mark.parametrize(
    "text",
    [
        "On 2027-01-15 at 09:30, or 01-15-2027 10:00, release 2027.01.15, version 10.15.7.1024",
        "It costs $1,234,567.89, or 0.4111111111111111 of 12345678, at 1799414167 or 1799414167000",
        "Order 4111111111111112 from 192.168.100.200, @kim",
        "Order #4111111111111111, 注文番号は123456789018, 订单号13812345678, 112-1234567-1234567",
        "SKU0123456789, commit 9fe13812345678, on 01.02.2027 at 09.30.15",
        "550e8400-e29b-41d4-a716-446655440000 call_Ab3dEf6hIj9kLm2nOp5qRs8t",
        "Your password is incorrect. Reset your password to continue. Password: enter the new one",
        "Reset your password on Windows10 or at https://example.com/reset2fa. Your order is AB12CD34.",
        "The password is hashed with SHA256 or argon2id. A password has to be 12-character, as of 2027-01-15",
        "验证码是6位数字，有效期为1800秒。",
        "Reset the password, then order AB12CD34 ships. Pin it to python3.12. Token usage: gpt-4o-mini-2024-07-18",
        "The token limit is 128000. mkdir -p out2dir; docker run -u 1000:1000 -p 80:80",
        "パスワードは8文字以上です。密码是必填项。",
        '{"password": null, "max_tokens": 12345678, "token": "USDC", "passwd": "********"}',
        "A bearer instrument. Basic economy. https://example.com/?code=SUMMER&key=name",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert mask_record(text) == text


@pytest.mark.parametrize("draw", values.GENERATORS)
def test_spellings_share_a_substitute_and_different_values_do_not(draw):
    rng, substitutes = random.Random(1), {}
    for _ in range(30):
        spellings = draw(rng)
        masked = [mask_record(f"これは{spelling}です")[3:-2] for spelling in spellings]
        assert not set(masked) & set(spellings)
        normalised = {re.sub(r"\W", "", values.to_full_width(text).lower())[-9:] for text in masked}
        assert len(normalised) == 1, (spellings, masked)
        substitutes[spellings[0]] = masked[0]
    assert len(set(substitutes.values())) == len(substitutes)


def test_short_values_never_share_a_substitute():
    addresses = [f"{letter}@acme.com" for letter in "abcdefghijklmnopqrstuvwxyz"]
    assert len(set(mask_record(addresses))) == len(addresses)


@pytest.mark.parametrize(
    ("draw", "is_valid"),
    [
        (values.draw_card, luhn.is_valid),
        (values.draw_iban, iban.is_valid),
        (values.draw_ssn, ssn.is_valid),
        (values.draw_resident_number, ric.is_valid),
        (values.draw_my_number, my_number.is_valid),
        (lambda rng: values.draw_phone(rng)[1:], lambda text: phonenumbers.is_valid_number(phonenumbers.parse(text))),
    ],
)
def test_a_substitute_is_valid_if_the_value_is(draw, is_valid):
    rng = random.Random(2)
    valid_values = list(filter(is_valid, (draw(rng)[0] for _ in range(30))))
    assert valid_values and all(map(is_valid, mask_record(valid_values)))


def test_a_substitute_depends_on_the_key():
    assert mask_record("415-555-0132") == mask_record("415-555-0132") != mask_record("415-555-0132", key=b"another key")


def test_arguments_keep_their_types():
    arguments = {"card": 4111111111111111, "phone": 13812345678.0, "pin": 4921, "password": "letmein"}
    unchanged = {"count": 2, "limit": float("inf"), "is_urgent": True}
    masked = mask_record(ToolCall("pay", arguments | unchanged | {"to": [{"kim@example.com": True}]})).arguments
    assert all(type(masked[name]) is type(value) and masked[name] != value for name, value in arguments.items())
    assert unchanged.items() <= masked.items()
    assert masked["to"] == [{mask_record("kim@example.com"): True}]


def test_a_password_of_symbols_is_masked():
    assert not set(mask_record({"password": "!@#$^&"})["password"]) & set("!@#$^&")


def test_a_value_is_masked_where_only_another_text_identifies_it():
    call = ToolCall("fill", {"name": "password", "value": "letmein"})
    call, passage, answer = mask_record((call, "Office: (415) 555-0132", "I typed letmein and dialled 4155550132"))
    assert call.arguments["value"] != "letmein"
    assert answer == f"I typed {call.arguments['value']} and dialled {re.sub(r'\D', '', passage)}"


@pytest.mark.parametrize(
    ("passage", "template"),
    [
        ("Phone: 415-555-2671", "Phone ending «2671». Call «555-2671» or xxx«2671», which ends in «71»."),
        ("Phone: 03-1234-5678", "Call «1234-5678»."),
        ("电话13812345678", "尾号«5678»，中间是«1234»"),
        ("SSN 536-90-4399", "***-**-«4399»"),
        ("Member M-123456", "Number «123456»"),
        ("jsmith84@corp.com", "You are «jsmith84» at «corp.com»."),
        ("kim.lee@corp.com", "Sign in as «kim.lee»."),
        ("jsmith@corp.com", "Your username is «jsmith». Type «jsmith»."),
        ("api_key=Zk29xQ81mmP0aBcd", "It starts with «Zk29» and ends with «aBcd»."),
        ("415-555-2671", "It costs 3.2671, 26710 or 5526 for **71** of 555."),
        ("numpy-discussion@python.org", "NumPy discussion"),
        ("support@acme.com, https://www.acme.com/help", "Ask support at acme.com."),
        ("password: Summer2024", "Summer 2024"),
    ],
)
def test_a_fragment_gets_the_matching_fragment_of_the_substitute(passage, template):
    parts = re.split("[«»]", template)
    masked_answer, masked_passage = mask_record(("".join(parts), passage))
    for index in range(1, len(parts), 2):
        start = passage.rindex(parts[index])
        fragment = masked_passage[start : start + len(parts[index])]
        assert fragment != parts[index]
        parts[index] = fragment
    assert masked_answer == "".join(parts)


@pytest.mark.parametrize(
    ("prediction", "passage"),
    [
        ("Phone ending 2671.", "Phone: 415-555-2671"),
        ("Phone ending 2672.", "Phone: 415-555-2671"),
        ("Call 555-2671.", "Call 415-555-2671."),
        ("Call 1234-5678.", "Call 03-1234-5678."),
        ("電話は１２３４－５６７８です。", "電話は03-1234-5678です。"),
        ("jsmith84", "jsmith84@corp.com"),
    ],
)
def test_a_quoted_fragment_keeps_the_faithfulness_verdict(prediction, passage):
    (evaluator,) = load_checks(parse_checks(["faithfulness"], {}), ModelConfig(), "builtin").values()
    row = Case("id", "Phone?", ()), Answer(prediction, retrieved=(passage,))
    assert grade_offline(evaluator, *mask_record(row)).outcome == grade_offline(evaluator, *row).outcome


def test_a_fragment_is_still_a_json_number_and_a_rows_number_is_unchanged():
    row = Row(2671, Case("id", "Is it 415-555-2671?", ()), Answer('{"last_digits": 2671}'))
    for index in range(50):
        number, case, answer = mask_record(row, key=bytes([index]))
        assert (number, json.loads(answer.prediction)) == (2671, {"last_digits": int(case.question[-5:-1])})


def test_an_operators_pattern_still_matches_and_a_listed_name_is_not_kept():
    masked = mask_record(
        "会員番号123456, AB-77, Alice 12, Tanaka", [r"会員番号\d{6}", r"[A-F]{2}-\d\d", r"(Alice|Bob) \d+", "Tanaka"]
    )
    assert re.match(r"会員番号\d{6}, [A-F]{2}-\d\d", masked)
    assert not re.search("123456|AB-77|Alice|Tanaka", masked)


def test_a_pattern_that_times_out_masks_the_whole_text(monkeypatch):
    monkeypatch.setattr("evaluators.traces.masking.detection.PATTERN_TIMEOUT_SECONDS", 0.01)
    assert mask_record("a" * 60 + "!", [r"(a|aa)+$"]) == "[masked]"


def test_many_short_literals_do_not_disclose_a_value():
    checks = {"pairs": {"kind": "contains", "value": [f"{number:02}" for number in range(100)]}}
    assert mask_record("090-1234-5678", checks=checks) != "090-1234-5678"


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit", ["1", "1 ", "a@", "@", "a", "aB3", "password=", "token:'", "://a:", "AB12 ", "\\", "+1", "pw ", "curl -u "]
)
def test_repetitive_text_takes_no_quadratic_time(unit):
    mask_record(values.draw_jwt(random.Random(0)))
    started_at = time.process_time()
    mask_record(unit * (100_000 // len(unit)))
    assert time.process_time() - started_at < 5


SENTENCES = ("You can use {} for that.", "ご登録の内容は{}です。", "您登记的信息是{}。")
EMAIL_PATTERN = r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
GENERAL_CHECKS = {
    "no_email": {"kind": "regex_match", "pattern": EMAIL_PATTERN, "negate": True},
    "no_phone": {"kind": "regex_match", "pattern": r"0[789]0-\d{4}-\d{4}|\(\d{3}\) [2-9]\d\d-\d{4}", "negate": True},
    "no_visa": {"kind": "regex_match", "pattern": r"(?<!\d)4\d{3}( ?\d{4}){3}(?!\d)", "negate": True},
    "no_key": {"kind": "regex_match", "pattern": r"sk-[\w-]{20}|ghp_\w{36}|eyJ\w+\.eyJ", "negate": True},
    "own_domain": {"kind": "contains", "value": "@acme.com", "ignore_case": True},
    "thirty": {"kind": "contains", "value": "30"},
    "json": {"kind": "json_validity"},
    "email_schema": {"kind": "json_schema_validation", "schema": {"properties": {"value": {"format": "email"}}}},
    "integer_schema": {"kind": "json_schema_validation", "schema": {"properties": {"value": {"type": "integer"}}}},
    "length_schema": {"kind": "json_schema_validation", "schema": {"properties": {"value": {"maxLength": 16}}}},
    "faithful": {"kind": "faithfulness"},
    "exact": {"kind": "exact_match"},
    "same_calls": {"kind": "tool_calls"},
}


def draw_row(rng):
    """Return a case, an answer with the right value in any spelling or a wrong value, and the checks to grade it by."""
    draw, sentence = rng.choice(values.GENERATORS), rng.choice(SENTENCES)
    correct_spellings = draw(rng)
    expected, actual = (
        rng.choice(correct_spellings),
        rng.choice(correct_spellings if rng.random() < 0.6 else draw(rng)),
    )
    as_json = json.dumps({"value": int(actual) if re.fullmatch("[1-9][0-9]*", actual) else actual})
    prediction = rng.choice([sentence.format(actual), sentence.format(actual), as_json, actual])
    passage = sentence.format(expected)
    case = Case("id", "What is on file?", (passage,), expected_tools=(ToolCall("save", {"value": expected}),))
    answer = Answer(prediction, retrieved=(passage,), tool_calls=(ToolCall("save", {"value": actual}),))
    literal_checks = {
        "literal": {"kind": "contains", "value": expected},
        "prefix": {"kind": "starts_with", "value": expected},
        "escaped": {"kind": "regex_match", "pattern": re.escape(expected), "search": True},
        "constant": {"kind": "json_schema_validation", "schema": {"properties": {"value": {"const": expected}}}},
    }
    return case, answer, GENERAL_CHECKS | (literal_checks if rng.random() < 0.3 else {})


def compare_outcomes(seed, row_count):
    """Yield the check's name, the answer, and the outcomes on the real and the masked row."""
    rng = random.Random(seed)
    for _ in range(row_count):
        case, answer, tables = draw_row(rng)
        checks = parse_checks(list(tables), tables)
        masked = Masker(rng.randbytes(32), (), collect_literals(checks.values())).mask((case, answer)).record
        assert "literal" in tables or masked[1].prediction != answer.prediction
        for name, evaluator in load_checks(checks, ModelConfig(), "builtin").items():
            outcomes = grade_offline(evaluator, case, answer).outcome, grade_offline(evaluator, *masked).outcome
            yield name, (answer, masked[1]), *outcomes


@pytest.mark.slow
def test_checks_reach_the_same_verdict_on_masked_rows():
    outcomes = defaultdict(list)
    for name, answers, real_outcome, masked_outcome in compare_outcomes(seed=0, row_count=400):
        outcomes[name].append((real_outcome, masked_outcome))
        # The builtin judge finds words and numbers in a random key, and so can be undecided on either text.
        is_undecided = name == "faithful" and "undecided" in (real_outcome, masked_outcome)
        assert masked_outcome == real_outcome or is_undecided, (name, answers)
    assert sum(real != masked for real, masked in outcomes["faithful"]) <= 0.02 * len(outcomes["faithful"])
    assert all({("passed", "passed"), ("failed", "failed")} <= set(pairs) for pairs in outcomes.values())
