"""An experiment's standings, and the cases that its variants disagree on."""

from collections.abc import Sequence

from bot.operations.experiments.variant_ranking import VariantAnswer, VariantRanking
from bot.operations.experiments.variants import Variant
from bot.operations.records import Suite
from bot.reports import wording
from bot.reports.wording import experiments
from bot.slack.views import blocks as ui
from bot.slack.views.blocks import Block, SlackMessage
from evaluators.catalogue import translate
from evaluators.text import truncate_text

PAGE_SIZE = 5
# Characters for the answers of one page, and for a table's cells. Slack refuses a message of about 11,000.
MAX_PAGE_CHARS = 6000
MAX_TABLE_CHARS = 6000
MAX_COLUMNS = 20


def render_standings(
    ranking: VariantRanking, suite: Suite | None, run_ids: Sequence[int], ticket: str | None = None
) -> SlackMessage:
    """Return the table and the decision. `run_ids` are the compared runs, or one run of an experiment."""
    heading, decision = experiments.format_experiment_heading(ranking), experiments.describe_decision(ranking)
    blocks = [ui.build_heading(heading), *_build_ranking_table(ranking)]
    blocks += [ui.build_paragraph("\n".join(decision))] if decision else []
    blocks += map(ui.build_note, experiments.list_experiment_footnotes(ranking)[:8])
    if suite and suite.definition and ranking.is_finished:
        current = suite.definition.target
        candidates = [variant for variant in ranking.not_worse if variant.run.request.target not in (None, current)]
        note = translate("experiment.suite_asks", suite=suite.name, target=current or experiments.EMPTY_CELL)
        buttons = [_build_adopt_button(suite, variant, index, run_ids) for index, variant in enumerate(candidates)]
        blocks += [ui.build_note(note), *ui.build_optional_actions(buttons)]
    buttons = [ui.build_button("disagreements", _encode_value(0, run_ids))] if ranking.disagreements else []
    buttons.append(ui.build_button("experiment_file", _encode_value(0, run_ids)))
    if not run_ids[1:] and (ranking.can_retry or not ranking.is_finished):
        action = "retry" if ranking.is_finished else "resume"
        buttons.append(ui.build_button(action if ticket else "resume_run", ticket or run_ids[0], "primary"))
    return SlackMessage(" ".join([heading, *decision[:1]]), [*blocks, ui.build_actions(*buttons)])


def render_disagreements(
    ranking: VariantRanking, page: Sequence[Sequence[VariantAnswer]], start: int, run_ids: Sequence[int]
) -> SlackMessage:
    count = len(ranking.disagreements)
    text = translate("experiment.disagreements", first=start + 1, last=start + len(page), count=count)
    limit = min(250, MAX_PAGE_CHARS // (len(page) * (len(ranking.variants) + 2)))
    blocks = [ui.build_heading(text), *(_build_case_block(sides, limit) for sides in page)]
    more = [ui.build_button_row("more_disagreements", _encode_value(start + len(page), run_ids))]
    return SlackMessage(text, blocks + (more if start + len(page) < count else []))


def get_page_size(ranking: VariantRanking) -> int:
    return max(1, min(PAGE_SIZE, 20 // len(ranking.variants)))


def _build_ranking_table(ranking: VariantRanking) -> list[Block]:
    """Return the table. If it exceeds Slack's limits, omit the last checks' columns and add a note."""
    rows, omitted = [[truncate_text(cell, 70) for cell in row] for row in experiments.build_variant_table(ranking)], 0
    while len(ranking.checks) - omitted > 1 and (
        len(rows[0]) > MAX_COLUMNS or sum(len(cell) for row in rows for cell in row) > MAX_TABLE_CHARS
    ):
        omitted += 1
        rows = [row[: 2 + len(ranking.checks) - omitted] + row[3 + len(ranking.checks) - omitted :] for row in rows]
    notes = [ui.build_note(translate("experiment.more_checks", count=omitted))] if omitted else []
    return [ui.build_table(rows), *notes]


def _build_adopt_button(suite: Suite, variant: Variant, index: int, run_ids: Sequence[int]) -> Block:
    value = f"{suite.id}:{_encode_value(variant.run.id, run_ids)}"
    text = translate("experiment.adopt_text", suite=suite.name, target=variant.run.request.target)
    button = ui.build_button("adopt_variant", value, label=translate("experiment.use", name=variant.name))
    button = ui.add_confirmation(button, translate("experiment.adopt_title"), text, "primary")
    return button | {"action_id": f"adopt_variant_{index}"}


def _build_case_block(sides: Sequence[VariantAnswer], limit: int) -> Block:
    row = sides[0].graded.row
    fields = wording.list_case_fields(row.case)
    for side in sides:
        verdict, text = experiments.format_variant_answer(side)
        fields.append((truncate_text(f"{side.variant.name} ({verdict})", 110), text))
    return ui.build_heading(translate("row.number", row=row.number), ui.quote_fields(fields, limit))


def _encode_value(first: int, run_ids: Sequence[int]) -> str:
    return ":".join(map(str, (first, *run_ids)))
