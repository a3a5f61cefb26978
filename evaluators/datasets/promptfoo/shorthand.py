"""Read an assertion that is written in one cell, as `[not-]TYPE[(THRESHOLD)][:VALUE]`."""

import re
from typing import Any

LIST_TYPES = ("contains-any", "contains-all", "icontains-any", "icontains-all")

# The types that Gradebot lacks are here too, or their cells would be compared with the answer as plain text.
_TYPES = re.compile(
    r"i?contains(?:-any|-all)?|(?:contains|is)-(?:html|json|sql|xml)|equals|regex|starts-with|word-count|levenshtein"
    r"|latency|cost|similar|(?:llm|agent|search)-rubric|(?:model-graded-)?factuality|model-graded-closedqa|g-eval|pi"
    r"|javascript|python|ruby|webhook|bleu|gleu|meteor|rouge-n|perplexity(?:-score)?|classifier|moderation|guardrails"
    r"|(?:answer|context|conversation)-relevance|context-(?:faithfulness|recall)|finish-reason|is-refusal"
    r"|is-valid-(?:function|openai-function|openai-tools)-call|tool-call-f1|skill-used"
    r"|trace-(?:error-spans|span-count|span-duration)"
    r"|trajectory:(?:goal-success|step-count|tool-args-match|tool-sequence|tool-used)"
)
_CELL = re.compile(rf"(not-)?({_TYPES.pattern})(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.S | re.A)
_ALIASES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
# Of the types that Gradebot grades, only these take a threshold from a cell. The defaults are not those of YAML.
_DEFAULT_THRESHOLDS = {"similar": 0.8, "levenshtein": 0.75, "latency": 0.75, "cost": 0.75}
_ITEM = re.compile(r'[\s,]*+(?:"((?:\\["\\]|""|[^"])*+)"\s*+(?=,|\Z)|([^",][^,]*+)|\Z)')


def parse_shorthand(cell: str) -> dict[str, Any] | None:
    """Return the assertion's fields as YAML would give them, or None if the cell names no type."""
    prefix, colon, rest = cell.partition(":")
    if colon and prefix in _ALIASES:
        return {"type": _ALIASES[prefix], "value": rest.strip()}
    if not (match := _CELL.fullmatch(cell)):
        return None
    negation, kind, threshold, value = match.groups()
    fields: dict[str, Any] = {"type": (negation or "") + kind, "value": value and value.strip()}
    if kind in LIST_TYPES and value:
        fields["value"] = split_items(value) or value
    if kind in _DEFAULT_THRESHOLDS:
        fields["threshold"] = float(threshold) if threshold else _DEFAULT_THRESHOLDS[kind]
    return fields


def split_items(text: str) -> list[str] | None:
    """Return the items between commas, where double quotes protect a comma. Return None if a quote is misplaced."""
    items, offset = [], 0
    while offset < len(text):
        if not (match := _ITEM.match(text, offset)):
            return None
        if match[1] is not None:
            items.append(re.sub(r'\\(["\\])|"(")', r"\1\2", match[1]))
        elif match[2]:
            items.append(match[2].strip())
        offset = match.end()
    return items
