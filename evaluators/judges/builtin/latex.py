"""Convert the numbers in LaTeX to plain text."""

import re

_GROUP = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
# The order matters: each pattern relies on the ones before it.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d{3})", ","),
        (r"(?<![\\\w])\$\$?(?=[^\s$])([^$\n]{0,200}?[\\=^][^$\n]{0,200}?|[\d.,]+)(?<=[^\s\\])\$\$?(?!\d)", r"\1"),
        (r" (?=\\(?:text\w*|math\w+|mbox)\{ )", ""),
        (rf"\\(?:text\w*|math\w+|mbox){_GROUP}", r"\1"),
        (r"((?:[{=]|^) *-) +(?=\d|\\[dt]?frac)", r"\1"),
        (r"(\d)\s*(?=\\[dt]?frac)", r"\1 "),
        (r"\\[dt]?frac\s*(?:(\d)|\{\s*(-?[\d.,]+)\s*\})\s*(?:(\d)|\{\s*([\d.,]+)\s*\})", r"\1\2/\3\4"),
        (r"\^\{?\\circ\}?", "°"),
        (r"\\(?:times|cdot)(?![a-z])", "×"),
        (r"\\([%$])", r"\1"),
        (r"\\(?:left|right|displaystyle|q?quad)(?![a-z])|\\[][(),;! ]", " "),
    )
]
BOXED = re.compile(rf"\\(?:boxed|fbox){_GROUP}")


def strip_latex(text: str) -> str:
    """Return `text` with fractions as 2/5, and without math delimiters and spacing. Boxes are preserved."""
    if "\\" not in text and "{,}" not in text and text.count("$") < 2:
        return text
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text
