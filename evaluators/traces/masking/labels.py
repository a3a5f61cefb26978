"""Classify a number by the text before it or by the name of its field."""

import re

_MAX_LABEL_DISTANCE = 32
_REFERENCE_LABEL = re.compile(
    r"(?:(?<![a-z])(?:order|invoice|tracking|ticket|serial|sku|isbn|ean|jan|timestamp)|注文|伝票|追跡|受付|订单|运单|快递单)"
    r"""(?:[\s_"'\\:#=.-]|id|no|number|code|is|番号|コ-ド|编号|号|[はが是为]){0,10}$""",
    re.I,
)
_AFTER_LAST_NUMBER = re.compile(r"[^0-9]*$")


def has_label(label: re.Pattern[str], text: str, start: int, field_name: str) -> bool:
    """Return whether `label` is in `field_name`, or shortly before `start` with no other number in between."""
    preceding = _AFTER_LAST_NUMBER.search(text[max(0, start - _MAX_LABEL_DISTANCE) : start])
    return bool(label.search(field_name) or (preceding and label.search(preceding[0])))


def is_reference_number(text: str, start: int, field_name: str) -> bool:
    """Return whether the number at `start` is introduced as that of an order, a parcel or the like."""
    return bool(_REFERENCE_LABEL.search(text[max(0, start - _MAX_LABEL_DISTANCE) : start] if start else field_name))
