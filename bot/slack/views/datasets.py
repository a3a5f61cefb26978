"""The saved datasets of a channel, their stale cases, and the messages about saving one."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

from bot.operations.datasets.saving import SavePreview, describe_older_versions
from bot.operations.datasets.stale import Staleness
from bot.operations.records import Dataset
from bot.reports import wording
from bot.reports.export import DATASET_FORMATS
from bot.reports.wording.pairs import describe_renewal
from bot.slack.views import blocks as ui
from bot.slack.views.blocks import Block, SlackMessage
from evaluators.catalogue import translate
from evaluators.text import truncate_text

PAGE_SIZE = 8
# A page has a menu for each dataset, and has to fit in one message.
MAX_MENU_TARGETS = 10
_UNDO_BLOCK = "undo"
STALE_CASES_PER_PAGE = 6


def render_datasets(datasets: Sequence[Dataset], targets: Sequence[str], start: int = 0) -> SlackMessage:
    if not datasets[start:]:
        return ui.build_message(translate("datasets.none_here"))
    blocks = []
    for dataset in datasets[start : start + PAGE_SIZE]:
        latest = dataset.latest
        title, warning = translate("datasets.delete_title"), wording.describe_dataset_deletion(dataset)
        delete = ui.add_confirmation(ui.build_button("delete_dataset", latest.dataset_id), title, warning)
        download = ui.build_format_menu("download", latest.id, DATASET_FORMATS)
        blocks.append(ui.build_rich(ui.build_titled_line(latest.name or "", f"  {wording.describe_dataset(dataset)}")))
        blocks.append(ui.build_actions(build_target_menu(latest.id, targets), download, delete))
    more = ui.build_page_button("more_datasets", datasets, start + PAGE_SIZE)
    return SlackMessage(translate("datasets.title"), blocks + more)


def render_delete_prompt(dataset: Dataset) -> SlackMessage:
    delete = ui.build_button("delete_dataset", dataset.latest.dataset_id, "danger")
    return ui.build_message(wording.describe_dataset_deletion(dataset), buttons=[delete])


def render_save_prompt(preview: SavePreview, ticket: str, is_stale: bool, notes: Sequence[str]) -> SlackMessage:
    base, cases = preview.base, translate("datasets.cases", count=preview.base.case_count)
    question = translate("saving.question", name=base.name, version=base.number, cases=cases)
    lines = [ui.build_line(translate("saving.changed_meanwhile"))] if is_stale else []
    lines.append(ui.build_line(question))
    for mode, effects in preview.choices.items():
        changes = effects[0].changes
        label = ui.build_bold(f"{translate(f'button.save_{mode}')}: ")
        examples = "\n".join([*wording.list_change_examples(changes), *map(str, describe_older_versions(effects)[:5])])
        lines += [ui.build_line(label, wording.summarize_changes(changes)), ui.build_quote(examples)]
    affected_suites = f"{wording.describe_affected_suites(preview)} {translate('saving.kept')}"
    lines.append(ui.build_line(*ui.clip_text(affected_suites, 1000)))
    modes = (*preview.choices, "elsewhere", "nothing")
    buttons = [ui.build_button(f"save_{mode}", ticket, "danger" if mode == "replace" else None) for mode in modes]
    return SlackMessage(question, [ui.build_rich(*lines), *map(ui.build_note, notes[:5]), ui.build_actions(*buttons)])


def render_save_result(
    texts: Sequence[str], version_id: int, targets: Sequence[str], save_id: int | None
) -> SlackMessage:
    menus = [ui.build_actions(build_target_menu(version_id, targets))] if version_id else []
    return ui.build_message(*texts, blocks=[*menus, *build_undo_blocks(save_id)])


def build_undo_blocks(save_id: int | None) -> list[Block]:
    return [ui.build_button_row("undo_save", save_id) | {"block_id": _UNDO_BLOCK}] if save_id else []


def remove_undo_button(message: Mapping[str, Any]) -> SlackMessage:
    """Return a message, as Slack sent it with a click, without the block of `build_undo_blocks`."""
    blocks = [block for block in message["blocks"] if block.get("block_id") != _UNDO_BLOCK]
    return SlackMessage(html.unescape(message["text"]), blocks)


def build_target_menu(version_id: int, targets: Sequence[str]) -> Block:
    """Return the menu that runs a dataset. Its last choice opens the form, if there are more targets than fit."""
    labels = {f"{version_id}:{name}": name for name in targets[:MAX_MENU_TARGETS]}
    more = {f"{version_id}:": translate("button.more_targets")} if targets[MAX_MENU_TARGETS:] else {}
    return ui.build_menu("ask_target", translate("button.ask_target"), labels | more)


def render_stale_cases(staleness: Staleness, start: int, ticket: str, notes: Sequence[str]) -> SlackMessage:
    """Return one page of stale cases. `notes` has the last action's outcome and what could not be checked."""
    if not staleness.stale:
        return ui.build_message(*notes, translate("stale.none", name=staleness.version.name))
    title = translate("stale.count", count=len(staleness.stale), name=staleness.version.name)
    blocks = [*([ui.build_note("\n".join(notes))] if notes else []), ui.build_heading(f"⚠️ {title}")]
    for index, entry in enumerate(staleness.stale[start : start + STALE_CASES_PER_PAGE], start):
        question = ui.build_bold(truncate_text(entry.case.question or entry.case.id, 200))
        # A case id may exceed the limit of a button's value, so the value has the case's index.
        update = [ui.build_button("update_case", f"{ticket}|{index}")] if entry.renewed else []
        blocks.append(ui.build_rich(ui.build_quote(question, f"\n{describe_renewal(entry)}")))
        blocks.append(ui.build_actions(*update, ui.build_button("retire_case", f"{ticket}|{index}")))
    updatable, retirable, buttons = staleness.updatable_ids, staleness.retirable_ids, []
    for action, style, ids in ("update_cases", "primary", updatable), ("retire_cases", "danger", retirable):
        if ids:
            buttons.append(ui.build_button(action, f"{ticket}|", style, translate(f"stale.{action}", count=len(ids))))
    buttons += [ui.build_button("previous_cases", f"{ticket}|{start - STALE_CASES_PER_PAGE}")] if start else []
    if staleness.stale[start + STALE_CASES_PER_PAGE :]:
        buttons.append(ui.build_button("next_cases", f"{ticket}|{start + STALE_CASES_PER_PAGE}"))
    blocks.append(ui.build_note(translate("stale.explained")))
    return SlackMessage(title, blocks + ui.build_optional_actions(buttons))
