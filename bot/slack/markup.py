"""Convert Slack's markup and blocks to plain text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from xml.sax.saxutils import unescape

_MARKUP = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")


def strip_markup(text: str) -> str:
    """Return the text as it was typed, without Slack's link markup and HTML entities.

    Links are unwrapped first, while a typed "<" is still an entity and cannot be mistaken for the start of a link.
    """

    def unwrap_link(match: re.Match[str]) -> str:
        target, label = match.groups()
        if target.startswith(("@", "#", "!")):
            return target[0].replace("!", "@") + (label or target[1:]).lstrip("@#")
        return label or target.removeprefix("mailto:")

    return unescape(_MARKUP.sub(unwrap_link, text))


def normalise_quotes(text: str) -> str:
    """Replace smart quotes with ASCII quotes.

    If `text` has an ASCII double quote, its curly double quotes are intentional and kept, as in {"said": "他说“好”"}.
    """
    text = text.replace("‘", "'").replace("’", "'")
    return text if '"' in text else text.replace("“", '"').replace("”", '"')


def extract_text(message: Mapping[str, Any]) -> str:
    """Return a message's plain text, from its blocks if they have any, followed by that of its attachments.

    The `text` field is only a fallback: it has markup added, and in a bot's message it is often just the notification.
    """
    # An attachment with `from_url` is a link preview.
    attachments = [extract_text(part) for part in message.get("attachments", []) if not part.get("from_url")]
    parts = [part for block in message.get("blocks", []) if (part := _extract_block_text(block))]
    return "\n".join(filter(None, [*(parts or [strip_markup(message.get("text") or "")]), *attachments]))


def _extract_block_text(block: Mapping[str, Any]) -> str:
    match block.get("type"):
        case "rich_text":
            return "\n".join(line.removesuffix("\n") for line in _extract_lines(block))
        case "markdown":
            return str(block["text"])
        case "section" | "header":
            texts = filter(None, [block.get("text"), *block.get("fields", [])])
            return "\n".join((strip_markup if text["type"] == "mrkdwn" else unescape)(text["text"]) for text in texts)
    return ""


def _extract_lines(container: Mapping[str, Any]) -> Iterator[str]:
    for part in container.get("elements", []):
        if part["type"] == "rich_text_list":
            yield from _extract_lines(part)
        else:
            yield "".join(map(_extract_inline_text, part.get("elements", [])))


def _extract_inline_text(element: Mapping[str, Any]) -> str:
    match element:
        case {"type": "emoji", "unicode": str(code_points)}:
            return "".join(chr(int(point, 16)) for point in code_points.split("-"))
        case {"type": "emoji", "name": name}:
            return f":{name}:"
        case {"user_id": name} | {"range": name} | {"usergroup_id": name}:
            return f"@{name}"
        case {"channel_id": name}:
            return f"#{name}"
    return str(element.get("text") or element.get("url") or "")
