"""Write the registry into the table of docs/evaluators.md: python -m tests.support.evaluator_table"""

import re

from evaluators.scoring.registry import get_all_kinds
from tests.support.data import ROOT

PAGE_PATH = ROOT / "docs" / "evaluators.md"
_HEADER = "| Name | What it does | Needs, beside the answer | Options |"


def render_page():
    lines = [_HEADER, "|---|---|---|---|"]
    for name, kind in get_all_kinds().items():
        needs = ", ".join(need for need in kind.implementation.needs if need != "prediction")
        options = ", ".join(f"`{option}`" for option in kind.specific_options)
        lines.append(f"| `{name}` | {kind.summary} | {needs} | {options} |")
    prefix, suffix = re.split(rf"{re.escape(_HEADER)}\n(?:\|.*\n)*", PAGE_PATH.read_text("utf-8"))
    return prefix + "\n".join(lines) + "\n" + suffix


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), "utf-8")
