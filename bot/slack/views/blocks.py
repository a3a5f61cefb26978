"""Block Kit builders. No other module converts text to blocks.

User text goes into rich text, which Slack never parses, or into plain text with &, < and > escaped. It never goes into
mrkdwn, which has no escape for *, _ and `.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bot.slack.form_values import FormMetadata
from evaluators.catalogue import find_template, translate
from evaluators.redaction import redact_output

Block = dict[str, Any]

INPUT_LIMIT = 3000
OPTIONS_LIMIT = 100


@dataclass(frozen=True)
class SlackMessage:
    """`text` is the notification, and the fallback if Slack rejects `blocks`."""

    text: str
    blocks: list[Block] = field(default_factory=list)
    is_truncated: bool = False

    def with_blocks(self, *blocks: Block) -> SlackMessage:
        return SlackMessage(self.text, [*self.blocks, *blocks], self.is_truncated)


def escape_text(text: str, limit: int) -> str:
    """Escaped text of at most `limit` characters, with an ellipsis where it was cut."""
    escaped = redact_output(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return escaped if len(escaped) <= limit else re.sub(r"&\w*$", "", escaped[: limit - 1]) + "…"


def build_plain(text: str, limit: int = 2000) -> Block:
    return {"type": "plain_text", "text": escape_text(text, limit) or " ", "emoji": False}


def build_text(text: str, **style: bool) -> Block:
    return {"type": "text", "text": text or " ", **({"style": style} if style else {})}


def build_bold(text: str) -> Block:
    return build_text(text, bold=True)


def clip_text(text: str, limit: int) -> list[Block]:
    # Redact first, since the sender cannot recognise a truncated secret.
    text = redact_output(text)
    if len(text) <= limit:
        return [build_text(text)]
    return [build_text(text[:limit]), build_text(translate("row.shortened", count=len(text) - limit), italic=True)]


def _to_elements(elements: Iterable[Block | str]) -> list[Block]:
    return [build_text(element) if isinstance(element, str) else element for element in elements]


def build_line(*elements: Block | str) -> Block:
    return {"type": "rich_text_section", "elements": _to_elements(elements)}


def build_titled_line(title: str, *elements: Block | str) -> Block:
    return build_line(build_bold(title), *elements)


def build_quote(*elements: Block | str) -> Block:
    return {"type": "rich_text_quote", "elements": _to_elements(elements)}


def quote_fields(fields: Sequence[tuple[str, str]], limit: int) -> Block:
    elements: list[Block | str] = []
    for label, text in fields:
        elements += ["\n", build_bold(f"{label}  "), *clip_text(text.strip("\n"), limit)]
    return build_quote(*elements[1:])


def build_rich(*lines: Block | str) -> Block:
    return {"type": "rich_text", "elements": [build_line(line) if isinstance(line, str) else line for line in lines]}


def build_heading(title: str, *lines: Block | str) -> Block:
    return build_rich(build_titled_line(title), *lines)


def build_paragraph(text: str, limit: int = 2500) -> Block:
    return build_rich(build_line(*clip_text(text, limit)))


def build_message(*texts: str, blocks: Sequence[Block] = (), buttons: Sequence[Block] = ()) -> SlackMessage:
    return SlackMessage(texts[0], [build_paragraph("\n".join(texts), 6000), *blocks, *build_optional_actions(buttons)])


def to_message(message: SlackMessage | str) -> SlackMessage:
    return build_message(message) if isinstance(message, str) else message


def build_note(text: str, user: str | None = None, limit: int = 900) -> Block:
    """Return a context block with `text`, after a mention of `user` if given."""
    mention = [{"type": "mrkdwn", "text": f"<@{user}>", "verbatim": True}] if user else []
    return {"type": "context", "elements": [*mention, build_plain(text, limit)]}


def build_user_message(text: str, user: str, name: str, blocks: Sequence[Block] = ()) -> SlackMessage:
    return SlackMessage(f"{name} {text}", [build_note(text, user), *blocks])


def build_mentions(users: Sequence[str]) -> Block:
    """Return a block that mentions `users`. Pass only ids from Slack, never user text."""
    text = " ".join(f"<@{user}>" for user in users[:100])
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}


def build_section(text: str, accessory: Block, limit: int = 2000) -> Block:
    return {"type": "section", "text": build_plain(text, limit), "accessory": accessory}


def build_chart(title: str, series: str, points: Mapping[str, float]) -> Block:
    data = [{"label": label, "value": value} for label, value in points.items()]
    chart = {"type": "line", "series": [{"name": series, "data": data}], "axis_config": {"categories": list(points)}}
    return {"type": "data_visualization", "title": title, "chart": chart}


def build_table(rows: Sequence[Sequence[str]]) -> Block:
    """Return a table whose first row is its header. A message may have only one."""
    return {"type": "table", "rows": [[{"type": "raw_text", "text": cell or " "} for cell in row] for row in rows]}


def remove_charts(blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks without charts, since a workspace that lacks charts rejects the whole message."""
    return [block for block in blocks if block["type"] != "data_visualization"]


def build_actions(*elements: Block) -> Block:
    return {"type": "actions", "elements": list(elements)}


def build_optional_actions(elements: Sequence[Block]) -> list[Block]:
    """Return an actions block, or none without `elements`, since Slack rejects an empty one."""
    return [build_actions(*elements)] if elements else []


def build_button_row(action: str, value: object, style: str | None = None) -> Block:
    return build_actions(build_button(action, value, style))


def build_page_button(action: str, items: Sequence[object], start: int) -> list[Block]:
    """Return the button for the page of `items` at index `start`, or no block if that page is empty."""
    return [build_button_row(action, start)] if items[start:] else []


def build_button(action: str, value: object, style: str | None = None, label: str | None = None) -> Block:
    """Return a button. The default `label` is the catalogue's entry for the action."""
    text = build_plain(label or translate(f"button.{action}"), 75)
    button = {"type": "button", "action_id": action, "text": text, "value": str(value)}
    return button | ({"style": style} if style else {})


def add_confirmation(button: Block, title: str, text: str, style: str = "danger") -> Block:
    """Return `button` with a dialog that has to be confirmed before the click is sent."""
    confirm, deny = (build_plain(translate(f"button.{action}"), 30) for action in (button["action_id"], "keep"))
    dialog = {"title": build_plain(title, 100), "text": build_plain(text, 300), "confirm": confirm, "deny": deny}
    return button | {"confirm": dialog | {"style": style}}


def build_option(value: object, text: str, description: str | None = None) -> Block:
    option = {"value": str(value), "text": build_plain(text, 75)}
    return option | ({"description": build_plain(description, 75)} if description else {})


def build_menu(action: str, placeholder: str, labels: Mapping[Any, str], selected: object = None) -> Block:
    """Return a menu of the first `OPTIONS_LIMIT` entries of `labels`, which maps each value to its text."""
    visible = [build_option(*entry) for entry in list(labels.items())[:OPTIONS_LIMIT]]
    initial = next(({"initial_option": entry} for entry in visible if entry["value"] == str(selected)), {})
    menu = {"type": "static_select", "action_id": action, "placeholder": build_plain(placeholder, 150)}
    return menu | {"options": visible} | initial


def build_name_menu(action: str, placeholder: str, names: Iterable[object], selected: object = None) -> Block:
    return build_menu(action, placeholder, {name: str(name) for name in names}, selected)


def build_format_menu(action: str, source_id: int, formats: Iterable[str]) -> Block:
    labels = {f"{source_id}:{name}": translate(f"format.{name}") for name in formats}
    return build_menu(action, translate(f"button.{action}"), labels)


def build_multi_menu(action: str, options: Sequence[Block], selected: Iterable[str]) -> Block:
    initial = [entry for value in selected for entry in options if entry["value"] == value]
    return build_element("multi_static_select", action, initial_options=initial) | {"options": list(options)}


def build_text_box(name: str, value: str | None = None, multiline: bool = False, limit: int = INPUT_LIMIT) -> Block:
    return build_element("plain_text_input", name, max_length=limit, initial_value=value) | {"multiline": multiline}


def build_element(kind: str, name: str, **settings: object) -> Block:
    """Return an input element of type `kind`, without the `settings` that are empty."""
    return {"type": kind, "action_id": name, **{key: value for key, value in settings.items() if value}}


def build_checkbox(name: str, text: str) -> Block:
    return build_element("checkboxes", name, options=[build_option("yes", text)])


def build_input(label: str, element: Block, hint: str | None = None, **flags: bool) -> Block:
    """Return an input block whose id is its element's action id."""
    block = {"type": "input", "block_id": element["action_id"], "label": build_plain(label), "element": element}
    return block | flags | ({"hint": build_plain(hint)} if hint else {})


def build_field(code: str, element: Block, **flags: bool) -> Block:
    """Return an input block whose label is the catalogue's entry `code`, and whose hint, if any, is `{code}_hint`."""
    hint = translate(f"{code}_hint") if find_template(f"{code}_hint") else None
    return build_input(translate(code), element, hint, **flags)


def build_modal(name: str, blocks: Sequence[Block], metadata: FormMetadata | None = None, submit: bool = True) -> Block:
    """Return a form whose title and submit button are the catalogue's entries for the name."""
    title = build_plain(translate(f"form.{name}.title"), 24)
    view = {"type": "modal", "callback_id": name, "title": title, "blocks": list(blocks)}
    view["private_metadata"] = metadata.model_dump_json() if metadata else ""
    return view | ({"submit": build_plain(translate(f"form.{name}.submit"), 24)} if submit else {})
