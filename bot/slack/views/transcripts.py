"""A conversation in a message or a form."""

from collections.abc import Collection

from bot.reports import wording
from bot.slack.views.blocks import Block, build_bold, build_quote, build_text
from evaluators.core.cases import Row


def quote_transcript(row: Row, failing: Collection[int], limit: int) -> Block:
    """Return a quotation with a line for each message, in about `limit` characters."""
    elements = []
    for line in wording.build_transcript_lines(row, failing, limit):
        style = {"call": {"code": True}, "tool": {"italic": True}, "gap": {"italic": True}}.get(line.kind, {})
        speaker = [build_bold(f"{line.speaker}  ")] if line.speaker else []
        elements += [build_text("\n"), *speaker, build_text(line.text, **style)]
    return build_quote(*elements[1:])


def is_truncated(row: Row, limit: int) -> bool:
    return wording.build_transcript_lines(row, (), limit) != wording.build_transcript_lines(row)
