"""Answers and assertions to run through promptfoo. Its echo provider returns the question as the answer."""

_ORDER_SCHEMA = {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer", "minimum": 1}}}

# An assertion type, its other fields, and passing and failing answers. Each also runs with the `not-` prefix.
_ASSERTION_CASES = [
    ("equals", {"value": "Yes"}, ["Yes", "yes", "Yes ", " Yes", "Yes."]),
    ("equals", {"value": 42}, ["42", "42.0", "forty-two"]),
    ("equals", {"value": 2.0}, ["2", "2.0"]),
    ("equals", {"value": "café"}, ["café", "cafe\u0301"]),
    (
        "equals",
        {"value": {"a": 1, "b": [1, 2]}},
        ['{"b":[1,2],"a":1.0}', '{"a":1,"b":[2,1]}', '{"a":true,"b":[1,2]}', "a=1"],
    ),
    ("equals", {"value": ["x", "y"]}, ['["x", "y"]', "x", '["y","x"]']),
    ("contains", {"value": "refund"}, ["No refunds here.", "Refund denied", "re fund", "refund"]),
    ("contains", {"value": "返金"}, ["返金できます。", "返品できます。"]),
    ("contains", {"value": 30}, ["Within 30 days", "Within thirty days", "1300 yen"]),
    ("contains", {"value": 0}, ["0 left", "none left"]),
    ("contains", {"value": " a.b "}, ["see a.b now", "see a.b", "see axb now"]),
    ("contains", {"value": "{{ city }}"}, ["Ships from Osaka.", "Ships from city."]),
    ("contains", {"value": "{{firm}} x{{units}}"}, ["Order: A&B <Ltd> x3", "Order: A&amp;B x3"]),
    ("contains", {"value": "{{shop.floor}}F"}, ["On 2F.", "On 3F."]),
    ("icontains", {"value": "Sorry"}, ["SORRY!", "so sorry", "apologies"]),
    ("icontains", {"value": "straße"}, ["STRASSE 5", "STRAßE 5"]),
    ("icontains", {"value": "ΟΔΟΣ"}, ["οδος", "οδοσ"]),
    ("icontains", {"value": "faq"}, ["ＦＡＱ", "our FAQ"]),
    ("contains-any", {"value": ["card", "cash"]}, ["By card.", "Cash only.", "card or cash", "By cheque."]),
    ("contains-any", {"value": 'red, "dark, blue"'}, ["red hat", "dark hat", "a dark, blue hat"]),
    ("contains-any", {"value": [7, "{{city}}"]}, ["Aisle 7", "In Osaka", "In Kyoto"]),
    ("contains-all", {"value": ["退款", "30"]}, ["30天内可退款", "可以退款", "不行"]),
    ("contains-all", {"value": "name,address"}, ["name and address", "name only"]),
    ("icontains-any", {"value": ["Visa", "Amex"]}, ["VISA works", "amex works", "JCB works"]),
    ("icontains-all", {"value": ["Mon", "Fri"]}, ["MON to FRI", "monday", "Closed"]),
    ("starts-with", {"value": "Dear"}, ["Dear Sir", "dear Sir", " Dear Sir", "My Dear", "Dea"]),
    ("regex", {"value": r"\d{3}-\d{4}"}, ["Call 555-0100 now", "５５５-０１００", "55-0100"]),
    ("regex", {"value": "^ok$"}, ["ok", "OK", "so\nok", "ok\nthen"]),
    ("regex", {"value": "a.b"}, ["a-b", "a\nb", "a\u2028b", "a😀b"]),
    ("regex", {"value": "^.{2}$"}, ["😀", "はい", "x"]),
    ("regex", {"value": r"^\w+$"}, ["plain_1", "naïve"]),
    ("regex", {"value": r"x\sy"}, ["x\u3000y", "x\xa0y", "x\x1fy"]),
    ("regex", {"value": r"\bcat\b"}, ["a cat.", "concat", "猫cat猫"]),
    ("regex", {"value": r"^\p{L}"}, ["Word", "p{L}"]),
    ("regex", {"value": r"\Aend\Z"}, ["end", "AendZ"]),
    ("regex", {"value": "^a{,2}$"}, ["aa", "a{,2}"]),
    ("regex", {"value": r"^[\w-.]+@[^]+$"}, ["a-b.c@shop", "a b@shop"]),
    ("regex", {"value": r"(?<=\$\d+)\.99"}, ["$12.99", "12.99"]),
    ("regex", {"value": r"(?<w>\w+) \k<w>"}, ["the the", "one two"]),
    ("regex", {"value": r"\ud83d\ude00|\u3042"}, ["😀", "あ", "い"]),
    ("regex", {"value": "/yes/i"}, ["yes", "/yes/i"]),
    ("regex", {"value": "(?i)yes"}, ["YES"]),
    ("regex", {"value": "(open"}, ["(open"]),
    (
        "is-json",
        {},
        ['{"a": 1}', "[1]", "12", "null", '"hi"', "{'a': 1}", '{"a": 1,}', "NaN", '```json\n{"a": 1}\n```'],
    ),
    ("is-json", {"value": _ORDER_SCHEMA}, ['{"id": 4}', '{"id": 4.0}', '{"id": 0}', '{"id": "4"}', "{}", "id 4"]),
    ("is-json", {"value": "required: [id]\ntype: object"}, ['{"id": 1}', '{"no": 1}']),
    ("is-json", {"value": {"type": "string", "format": "date"}}, ['"2026-02-03"', '"3 February"']),
    ("contains-json", {}, ['Here: {"a": [1]} done', '```json\n{"a": 1}\n```', "[1, 2]", "No data", "Here: {a: 1}"]),
    (
        "contains-json",
        {"value": _ORDER_SCHEMA},
        ['{"x": 1} and {"id": 2}', 'See {"id": -1}', 'See {"o": {"id": 2}}', "None"],
    ),
    ("levenshtein", {"value": "kitten"}, ["kitten", "sitting", "kitten12345", "kitten123456"]),
    ("levenshtein", {"value": "form", "threshold": 1}, ["farm", "from", "Form", "form😀"]),
    ("levenshtein", {"value": "東京", "threshold": 0}, ["東京", "東京都"]),
    ("word-count", {"value": 3}, ["one two three", " one\ttwo  three ", "one two", "一\u3000二\u3000三"]),
    ("word-count", {"value": {"min": 2, "max": 3}}, ["a", "a b", "a b c", "a b c d"]),
    ("word-count", {"value": {"max": 1}}, ["句子没有空格", "two words"]),
    ("latency", {"threshold": 600_000}, ["In time"]),
    ("cost", {"threshold": 0.01}, ["For nothing"]),
    ("contains", {"value": ""}, ["No value"]),
    ("latency", {}, ["No threshold"]),
]


def _build_contains_assertion(text, **fields):
    return {"type": "contains", "value": text, **fields}


_ASSERT_SET = {"type": "assert-set", "assert": [_build_contains_assertion("tea"), _build_contains_assertion("milk")]}
_COMBINED_TESTS = [
    {"assert": [_build_contains_assertion("tea"), _build_contains_assertion("milk")]},
    {"assert": [_build_contains_assertion("tea"), _build_contains_assertion("milk")], "threshold": 0.5},
    {"assert": [_build_contains_assertion("tea"), _build_contains_assertion("milk")], "threshold": 0},
    {
        "assert": [
            _build_contains_assertion("tea", weight=3),
            _build_contains_assertion("milk"),
            _build_contains_assertion("jam"),
        ],
        "threshold": 0.6,
    },
    {
        "assert": [
            _build_contains_assertion("tea", weight=0.1),
            _build_contains_assertion("milk", weight=0.2),
            _build_contains_assertion("jam", weight=0.7),
        ],
        "threshold": 0.3,
    },
    {"assert": [_build_contains_assertion("tea"), _build_contains_assertion("milk", weight=0)]},
    {"assert": [_build_contains_assertion("tea", weight=0)]},
    {"assert": [_build_contains_assertion("tea", weight=0)], "threshold": 0.5},
    {"assert": [_ASSERT_SET, _build_contains_assertion("jam")]},
    {"assert": [_ASSERT_SET | {"threshold": 0.5}, _build_contains_assertion("jam")]},
    {"assert": [_ASSERT_SET | {"threshold": 0.5, "weight": 2}, _build_contains_assertion("jam")], "threshold": 0.65},
    {"assert": [_ASSERT_SET | {"weight": 0}, _build_contains_assertion("jam")]},
]
_VARIABLES = {"city": "Osaka", "firm": "A&B <Ltd>", "units": 3, "shop": {"floor": 2}}

TESTS = [
    {
        "vars": {"question": answer, **(_VARIABLES if "{{" in str(fields.get("value")) else {})},
        "assert": [{"type": negation + kind, **fields}],
    }
    for kind, fields, answers in _ASSERTION_CASES
    for answer in answers
    for negation in ("", "not-")
] + [
    {"vars": {"question": answer}, **test}
    for test in _COMBINED_TESTS
    for answer in ("tea, milk and jam", "tea and milk", "tea and jam", "just tea", "milk and jam", "water")
]

_ANSWERS_BY_CELL = {
    "Paris": ["Paris", "Paris, France"],
    "  Paris  ": ["Paris"],
    "Note: closed": ["Note: closed", "closed"],
    "Contains: a": ["a", "Contains: a"],
    "contains : a": ["a", "contains : a"],
    "equals: 10:30": ["10:30", "10"],
    "contains: two words ": ["in two words.", "two  words"],
    "not-icontains:As an AI": ["as an ai, no", "Sure"],
    "contains-any: a1, b2 ,,c3": ["b2", "d4"],
    'contains-all:"1,000",yen': ["1,000 yen", "1 000 yen"],
    'contains-any:"say ""hi""","a\\"b"': ['say "hi"', 'a"b', "say hi"],
    "icontains-all:A,B": ["b a", "a"],
    "starts-with: Hi": ["Hi there", "Oh Hi"],
    "regex:^\\d+(,\\d+)*$": ["1,2", "1;2"],
    "is-json": ["{}", "{"],
    "not-is-json": ["{}", "plain"],
    'is-json:{"type": "array"}': ["[]", "{}"],
    "levenshtein:colour": ["colour", "color"],
    "levenshtein(2):colour": ["color", "cooler!"],
    "contains(0.9):x": ["x", "y"],
    "word-count:2": ["a b", "a"],
    "latency(600000)": ["In time"],
    "contains:{{question}}": ["itself"],
}
CELLS = [(answer, cell) for cell, answers in _ANSWERS_BY_CELL.items() for answer in answers]
