"""Normalize numbers and units in English, Japanese and Chinese."""

import re
from decimal import Decimal

_BELOW_20 = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth "
    "fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_ROMAN_ONES = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_MONTHS = "january february march april may june july august september october november december"

_VALUES = (
    {word: value for value, word in enumerate(_BELOW_20.split())}
    | {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
    | {char: value for value, char in enumerate("〇一二三四五六七八九")}
    | {"零": 0, "两": 2, "兩": 2}
)
_SCALES = {
    "dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12,
    "十": 10, "百": 100, "千": 10**3, "万": 10**4, "萬": 10**4, "億": 10**8, "亿": 10**8, "兆": 10**12,
}  # fmt: skip
_ORDINAL_VALUES = {word: value for value, word in enumerate(_ORDINALS.split(), 1)} | {"thirtieth": 30}
ROMAN = {"x" * (value // 10) + _ROMAN_ONES[value % 10]: value for value in range(1, 40)}
# A lone I, V or X is more often a letter.
NUMBER_WORDS = _ORDINAL_VALUES | {"twice": 2} | {word: value for word, value in ROMAN.items() if len(word) > 1}
# The year before each Japanese era's first.
ERAS = {"明治": 1867, "大正": 1911, "昭和": 1925, "平成": 1988, "令和": 2018}
MONTHS = {name: month for month, word in enumerate(_MONTHS.split(), 1) for name in (word, word[:3])} | {"sept": 9}

_UNIT_NAMES = {
    "second": "s sec secs second seconds 秒 秒钟 秒間",
    "minute": "min mins minute minutes 分 分钟 分間",
    "hour": "h hr hrs hour hours 時間 小时 个小时",
    "day": "day days 日 日間 天",
    "working day": "business_day business_days working_day working_days workdays 営業日 工作日 个工作日",
    "calendar day": "calendar_day calendar_days 暦日 自然日 个自然日",
    "week": "week weeks 週 週間 周 星期 个星期",
    "month": "month months ヶ月 ケ月 か月 カ月 ヵ月 箇月 个月 個月",
    "year": "yr yrs year years 年 年間",
    "mm": "mm millimeter millimeters millimetre millimetres ミリ ミリメートル 毫米",
    "cm": "cm centimeter centimeters centimetre centimetres センチ センチメートル 厘米",
    "m": "m meter meters metre metres メートル 米",
    "km": "km kilometer kilometers kilometre kilometres キロメートル 公里 千米",
    "inch": "inch inches インチ 英寸",
    "foot": "ft foot feet フィート 英尺",
    "mile": "mile miles マイル 英里",
    "mg": "mg milligram milligrams ミリグラム 毫克",
    "g": "g gram grams グラム 克",
    "kg": "kg kilogram kilograms キログラム 公斤 千克",
    "tonne": "tonne tonnes ton tons トン 吨",
    "lb": "lb lbs 磅",
    "ounce": "oz ounce ounces オンス 盎司",
    "ml": "ml milliliter milliliters millilitre millilitres ミリリットル 毫升",
    "l": "l liter liters litre litres リットル 升",
    "kb": "kb kilobyte kilobytes キロバイト",
    "mb": "mb megabyte megabytes メガバイト",
    "gb": "gb gigabyte gigabytes ギガバイト",
    "tb": "tb terabyte terabytes テラバイト",
    "mbps": "mbps",
    "gbps": "gbps",
    "mph": "mph miles_per_hour miles_an_hour",
    "km/h": "km/h kph kilometers_per_hour kilometres_per_hour",
    "mah": "mah 毫安时 毫安",
    "volt": "volt volts ボルト 伏 伏特",
    "watt": "w watt watts ワット 瓦",
    "kw": "kw kilowatt kilowatts キロワット 千瓦",
    "celsius": "°c celsius degrees_celsius degrees_centigrade degrees_c 摄氏度",
    "fahrenheit": "°f fahrenheit degrees_fahrenheit degrees_f 华氏度",
    "percent": "% percent per_cent パーセント",
    "cent": "cent cents セント 美分",
    "dollar": "usd dollar dollars ドル 美元",
    "euro": "eur euro euros ユーロ 欧元",
    "yen": "jpy yen 円 日元",
    "yuan": "cny rmb yuan 元",
    "sterling": "gbp 英镑",
    "bc": "bc bce b.c",
    "ad": "ad ce a.d",
}
UNITS = {name.replace("_", " "): unit for unit, names in _UNIT_NAMES.items() for name in names.split()}
CURRENCIES = {"$": "dollar", "€": "euro", "£": "sterling"}
# Only exact conversions are listed, so months do not convert to days.
_CONVERSION_FACTORS = {
    "time": {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800},
    "months": {"month": 1, "year": 12},
    "length": {"mm": 10, "cm": 100, "m": 10**4, "km": 10**7, "inch": 254, "foot": 3048, "mile": 16093440},
    "mass": {"mg": 1, "g": 10**3, "kg": 10**6, "tonne": 10**9},
    "volume": {"ml": 1, "l": 1000},
    "data": {"kb": 1, "mb": 10**3, "gb": 10**6, "tb": 10**9},
    "power": {"watt": 1, "kw": 1000},
    "dollars": {"cent": 1, "dollar": 100},
}
_CONVERSIONS = {unit: (measure, size) for measure, sizes in _CONVERSION_FACTORS.items() for unit, size in sizes.items()}
_UNITS_BY_DIMENSION = {
    "time": [*_CONVERSION_FACTORS["time"], *_CONVERSION_FACTORS["months"], "working day", "calendar day"],
    "money": ["cent", "dollar", "euro", "yen", "yuan", "sterling"],
    "mass": ["lb", "ounce"],
    "heat": ["celsius", "fahrenheit"],
    "speed": ["mph", "km/h"],
    "clock": ["am", "pm", "clock"],
}
_DIMENSION_BY_UNIT = {unit: measure for unit, (measure, _) in _CONVERSIONS.items()}
_DIMENSION_BY_UNIT |= {unit: dimension for dimension, units in _UNITS_BY_DIMENSION.items() for unit in units}
# Maps a unit to the less specific unit that it is compatible with.
_GENERIC_UNITS = {"working day": "day", "calendar day": "day", "am": "clock", "pm": "clock", "ad": "year", "bc": "year"}


def _build_union(words: list[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))


_DIGITS = r"\d{1,3}(?:,\d{3}){1,9}(?!\d)(?:\.\d{1,30})?|\d{1,30}(?:\.\d{1,30})?"
_SCALE_WORD = _build_union([word for word in _SCALES if word.isascii()])
_ONES = _build_union(_BELOW_20.split()[1:10])
_BELOW_100 = rf"(?:{_build_union(_TENS.split())})(?:[ -](?:{_ONES})\b)?|{_build_union(_BELOW_20.split())}"
KANJI = "".join(char for char in _VALUES | _SCALES if not char.isascii())
_CJK_UNIT = _build_union([name for name in UNITS if not name.isascii()])
# A kanji numeral is also part of ordinary words (一般, 九州), so it is a number only before a counter or alone.
_BEFORE_COUNTER = (
    rf"(?={_CJK_UNIT}|[个個人名位本枚回次倍歳岁月時点种種类件台つ条只张層层階章代世号度割折泊冊部颗项]|で|[^\w]|$)"
)

NUMBER = (
    rf"(?:(?<![\w)-])[-−])?(?:(?:{_DIGITS})(?:[十百万萬億亿兆]|千(?![米克]))+){{1,4}}(?:{_DIGITS})?"
    rf"|(?:(?<![\w)-])[-−])?(?:{_DIGITS})(?:st\b|nd\b|rd\b|th\b|k\b|(?: (?:{_SCALE_WORD})\b){{1,2}})?"
    rf"|\b(?:eighteen|nineteen|twenty) (?=\w+(?:ty|teen)\b)(?:{_BELOW_100})\b"
    rf"|\b(?:twenty|thirty)[ -](?:{_build_union(_ORDINALS.split()[:9])})\b"
    rf"|\b(?:{_BELOW_100}|a(?= (?:{_SCALE_WORD})\b))\b"
    rf"(?:(?: (?:{_SCALE_WORD})\b){{1,2}}(?:(?: and)? (?:{_BELOW_100})\b)?){{0,4}}"
    rf"|[{KANJI}]{{1,20}}?(?=千[米克])|[{KANJI}]{{1,20}}{_BEFORE_COUNTER}"
)
_DENOMINATORS = {"half": 2, "third": 3, "quarter": 4, "fifth": 5, "tenth": 10}
FRACTION = (
    rf"\b(?:a|{_ONES})[ -](?:{_build_union(list(_DENOMINATORS))})s?\b(?= of|\W*$)|\bhalf(?= of|\W*$)(?<![a-z] half)"
    r"|(?:(?<![\w)-])-)?(?<![\d/⁄.,])(?:\d{1,3} (?=\d[/⁄]))?\d{1,3}[/⁄][1-9]\d{0,2}(?![\d/]|[.,]\d)"
    r"|(?:[1-9]\d{0,2}|[二三四五六七八九十]{1,3})分[之の][\d一二三四五六七八九十]{1,3}|半分|一半"
)
UNIT = rf"(?:{_build_union([name for name in UNITS if name.isascii()])})(?![a-z])|{_CJK_UNIT}"

_NUMBER_TOKEN = re.compile(rf"{_DIGITS}|[a-z]+|[{KANJI}]")


def normalize_number(number: str) -> str:
    """Return the value of text that `NUMBER` matched: "3,500", "3.5 thousand" and "三千五百" all give "3500"."""
    if number.isascii() and number.isdigit():
        return number.lstrip("0") or "0"
    if year := re.fullmatch(r"(\w+teen|twenty) ((?:\w+ty|\w+teen)\b.*)", number):
        return normalize_number(year[1]) + normalize_number(year[2])
    total = group = current = Decimal(0)
    for part in _NUMBER_TOKEN.findall(number):
        if scale := _SCALES.get(part):
            if scale < 1000 or part == "千":
                group += (current or 1) * scale
            else:
                total += ((group + current) or 1) * scale
                group = Decimal(0)
            current = Decimal(0)
        elif part in _VALUES:
            # Words add up (twenty one), and kanji in a row are digits (二〇一九).
            current = (current if part.isascii() else current * 10) + _VALUES[part]
        elif part in _ORDINAL_VALUES:
            current += _ORDINAL_VALUES[part]
        elif part == "k":
            current *= 1000
        elif part[0].isdigit():
            current = Decimal(part.replace(",", ""))
    value = (total + group + current).normalize()
    return f"{-value if number[0] in '-−' else value:f}"


def normalize_fraction(fraction: str) -> str:
    """Return the value of text that `FRACTION` matched, to six decimal places."""
    if fraction in ("half", "半分", "一半"):
        return "0.5"
    *whole, first, second = re.split("[ /⁄-]|分[之の]", fraction.removeprefix("-"))
    numerator, denominator = (second, first) if "分" in fraction else (first.replace("a", "1"), second)
    divisor = _DENOMINATORS.get(denominator.removesuffix("s")) or Decimal(normalize_number(denominator))
    value = round(sum(map(Decimal, whole)) + Decimal(normalize_number(numerator)) / divisor, 6).normalize()
    return f"{-value if fraction[0] == '-' else value:f}"


def to_base_unit(value: str, unit: str | None) -> str | None:
    """Return a quantity in its base unit, so that 2 years equals 24 months, or None if the unit does not convert.

    A percentage gives a plain number, so that 40%, 0.4 and 2/5 are one value.
    """
    if unit == "percent":
        return f"{(Decimal(value) / 100).normalize():f}"
    if unit not in _CONVERSIONS:
        return None
    dimension, factor = _CONVERSIONS[unit]
    return f"{(Decimal(value) * factor).normalize():f} {dimension}"


def are_units_compatible(unit: str | None, other_unit: str | None) -> bool:
    if not (unit and other_unit):
        return True
    return other_unit in (unit, _GENERIC_UNITS.get(unit)) or _GENERIC_UNITS.get(other_unit) == unit


def get_dimension(unit: str) -> str:
    """Return what `unit` measures, such as time or money. Quantities of one dimension answer the same question."""
    return _DIMENSION_BY_UNIT.get(unit, unit)
