"""Validate messages and views against Block Kit's limits, and reject blocks that the sandbox cannot render."""

from collections.abc import Iterator
from typing import Any

from bot.sandbox.workspace import Json, SandboxApiError

# Slack does not document this limit. It is the low end of the sizes reported to cause msg_blocks_too_long.
MAX_MESSAGE_CHARACTERS = 11_000

# The maximum length of each field, in characters or items.
_LIMITS_BY_TYPE: dict[str, dict[str, int]] = {
    "section": {"text": 3000, "fields": 10},
    "header": {"text": 150},
    "context": {"elements": 10},
    "actions": {"elements": 25},
    "input": {"label": 2000, "hint": 2000},
    "plain_text": {"text": 3000},
    "mrkdwn": {"text": 3000},
    "button": {"text": 75, "value": 2000},
    "static_select": {"options": 100, "placeholder": 150},
    "multi_static_select": {"options": 100, "placeholder": 150},
    "checkboxes": {"options": 10},
    "radio_buttons": {"options": 10},
    "plain_text_input": {"initial_value": 3000, "placeholder": 150},
    "data_visualization": {"title": 50},
    "table": {"rows": 100},
    "line": {"series": 12},
    "home": {"blocks": 100},
    "modal": {"title": 24, "submit": 24, "close": 24, "private_metadata": 3000, "blocks": 100},
}
# The supported types that have no limit of their own.
_CONTENT_TYPES = ("divider", "rich_text", "rich_text_section", "rich_text_quote", "text", "channel", "raw_text")
_INPUT_TYPES = ("file_input", "timepicker", "conversations_select", "multi_users_select")
_LIMITS_BY_TYPE |= {name: {} for name in (*_CONTENT_TYPES, *_INPUT_TYPES)}
_OPTION_LIMITS = {"text": 75, "value": 150, "description": 75}
_CONFIRM_LIMITS = {"title": 100, "text": 300, "confirm": 30, "deny": 30}
_NON_EMPTY_FIELDS = ("text", "elements", "options", "initial_options")


def check_message(blocks: list[Json]) -> None:
    if len(blocks) > 50:
        raise SandboxApiError("invalid_blocks", "more than 50 blocks")
    if sum(block["type"] == "data_visualization" for block in blocks) > 2:
        raise SandboxApiError("invalid_blocks", "more than 2 charts")
    tables = [block["rows"] for block in blocks if block["type"] == "table"]
    if len(tables) > 1 or any(len(row) > 20 for rows in tables for row in rows):
        raise SandboxApiError("invalid_blocks", "a message may have one table, of up to 20 columns")
    _check_blocks(blocks, "invalid_blocks")
    text_length = sum(len(node["text"]) for node in _walk_nodes(blocks) if isinstance(node.get("text"), str))
    if text_length > MAX_MESSAGE_CHARACTERS:
        raise SandboxApiError("msg_blocks_too_long")


def check_view(view: Json) -> None:
    _check_blocks(view["blocks"], "invalid_arguments")
    _check_lengths(view, _LIMITS_BY_TYPE[view["type"]], "invalid_arguments")
    if "submit" not in view and any(block["type"] == "input" for block in view["blocks"]):
        raise SandboxApiError("invalid_arguments", "a view with inputs needs submit")


def _check_blocks(blocks: list[Json], code: str) -> None:
    _check_unique([block["block_id"] for block in blocks if "block_id" in block], code)
    for block in blocks:
        _check_unique([node["action_id"] for node in _walk_nodes(block) if "action_id" in node], code)
    for node in _walk_nodes(blocks):
        if node.get("type") == "line":
            _check_chart(node, code)
        if "type" not in node:
            _check_lengths(node, _CONFIRM_LIMITS if "deny" in node else _OPTION_LIMITS if "text" in node else {}, code)
        elif node["type"] in _LIMITS_BY_TYPE:
            _check_lengths(node, _LIMITS_BY_TYPE[node["type"]] | {"block_id": 255, "action_id": 255}, code)
        else:
            raise SandboxApiError(code, f"unsupported type {node['type']}")
        if empty_fields := [key for key in _NON_EMPTY_FIELDS if key in node and not node[key]]:
            raise SandboxApiError(code, f"{empty_fields[0]} is empty")
        initial_options = [*node.get("initial_options", []), *filter(None, [node.get("initial_option")])]
        if any(option not in node["options"] for option in initial_options):
            raise SandboxApiError(code, "an initial option is not among the options")


def _check_chart(chart: Json, code: str) -> None:
    categories = chart["axis_config"]["categories"]
    _check_unique(categories, code)
    for series in chart["series"]:
        if [point["label"] for point in series["data"]] != categories:
            raise SandboxApiError(code, "a series needs one point for each category")
        if len(categories) > 20 or max(map(len, [series["name"], *categories])) > 20:
            raise SandboxApiError(code, "a chart has at most 20 points, and names of 20 characters")


def _check_lengths(node: Json, max_lengths: dict[str, int], code: str) -> None:
    for key, limit in max_lengths.items():
        value = node.get(key, "")
        if len(value["text"] if isinstance(value, dict) else value) > limit:
            raise SandboxApiError(code, f"{key} of {node.get('type', 'an option')} is over {limit}")


def _check_unique(ids: list[str], code: str) -> None:
    if len(set(ids)) < len(ids):
        raise SandboxApiError(code, "an id is used twice")


def _walk_nodes(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _walk_nodes(child)
