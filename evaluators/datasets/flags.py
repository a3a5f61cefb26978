"""Columns that mark a case, such as `must_pass`. A blank cell is false, and an unknown value is an error."""

from evaluators.datasets.cells import as_label, as_stripped_text
from evaluators.datasets.names import normalize_name

_MUST_PASS_COLUMNS = {normalize_name(name) for name in ("must_pass", "必須", "必須合格", "必须通过")}
_FLAG_VALUES = dict.fromkeys(["x", "✓", "✔", "〇", "はい", "是"], True)
_FLAG_VALUES |= dict.fromkeys(["", "-", "いいえ", "否"], False)


def is_must_pass_column(name: str) -> bool:
    return normalize_name(name) in _MUST_PASS_COLUMNS


def parse_flag(cell: object) -> bool | None:
    """Return None if `cell` is neither true, false nor blank."""
    text = as_stripped_text(cell).lower()
    return _FLAG_VALUES.get(text, as_label(text))
