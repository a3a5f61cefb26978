"""Generated pairs: the summary, and the pages on which they are reviewed."""

from collections.abc import Callable, Sequence

from bot.operations.datasets.generate import GenerationResult
from bot.operations.records import Draft, Generation
from bot.reports.wording import pairs as wording
from bot.slack.views import blocks as ui
from bot.slack.views.blocks import Block, SlackMessage
from evaluators.catalogue import translate
from evaluators.documents.passages import Passage
from evaluators.models.prices import Price
from evaluators.text import truncate_text

PAGE_SIZE = 8
SAMPLE_SIZE = 3


def render_pair_progress(generation_id: int, kept_count: int, total: int) -> SlackMessage:
    text = f"⏳ {translate('generate.progress', kept=kept_count, wanted=total)}"
    return ui.build_message(text, buttons=[ui.build_button("cancel_pairs", generation_id)])


def render_generation(
    result: GenerationResult, price: Callable[[str], Price | None], error: str | None = None
) -> SlackMessage:
    """Return the generation's summary so far. `error` is why it stopped, if it failed."""
    generation, coverage, _ = result
    first, *rest = wording.describe_generation(generation, price)
    rest = [f"⚠️ {error}", *(text for text in rest if error not in text)] if error else rest
    details = ui.build_line(*ui.clip_text("\n".join(rest), 3000))
    buttons = [] if generation.is_finished else [ui.build_button("resume_pairs", generation.id, "primary")]
    if generation.kept_drafts:
        buttons.append(ui.build_button("save_pairs", generation.id, "primary" if generation.is_finished else None))
    buttons += [ui.build_button("review_pairs", f"{generation.id}:1")] if generation.drafts else []
    sample = map(_build_pair_block, generation.kept_drafts[:SAMPLE_SIZE])
    blocks = [ui.build_heading(f"📝 {generation.request.name}\n{first}", details, *sample)]
    blocks.append(ui.build_note(wording.describe_coverage_gaps(coverage)))
    if generation.is_finished and coverage.gaps:
        if generation.can_fill:
            buttons.append(ui.build_button("fill_pairs", generation.id))
        elif generation.request.only is None:
            blocks.append(ui.build_note(translate("generate.gaps_need_model")))
    return SlackMessage(first, [*blocks, *ui.build_optional_actions(buttons)])


def render_pair_page(generation: Generation, passages: Sequence[Passage], number: int) -> SlackMessage:
    """Return the page that contains draft `number`."""
    start = (number - 1) // PAGE_SIZE * PAGE_SIZE
    drafts = generation.drafts[start : start + PAGE_SIZE]
    total, kept_count = len(generation.drafts), len(generation.kept_drafts)
    title = translate("generate.page", first=start + 1, last=start + len(drafts), made=total, kept=kept_count)
    blocks = [ui.build_heading(title)]
    for draft in drafts:
        value, source = f"{generation.id}:{draft.number}", truncate_text(passages[draft.pair.passage].source, 100)
        dropped = [wording.explain_dropped_draft(draft)] if draft.flaw else []
        toggle = [ui.build_button("keep_pair" if draft.flaw else "drop_pair", value)] if draft.pair.question else []
        quotes = [f"“{truncate_text(text, 120)}”" for text in (draft.pair.quote, draft.pair.second_quote) if text]
        note = " · ".join([f"#{draft.number}", translate(f"kind.{draft.pair.kind}"), *dropped, source, *quotes])
        actions = ui.build_actions(ui.build_button("edit_pair", value), *toggle)
        blocks += [ui.build_rich(_build_pair_block(draft)), ui.build_note(note), actions]
    buttons = [ui.build_button("previous_pairs", f"{generation.id}:{start}")] if start else []
    if generation.drafts[start + PAGE_SIZE :]:
        buttons.append(ui.build_button("next_pairs", f"{generation.id}:{start + PAGE_SIZE + 1}"))
    buttons.append(ui.build_button("save_pairs", generation.id, "primary"))
    return SlackMessage(title, [*blocks, ui.build_actions(*buttons)])


def _build_pair_block(draft: Draft) -> Block:
    turns, parts = wording.list_pair_turns(draft.pair), []
    limit = 250 // len(turns)
    for question, expected in turns:
        heading = ui.build_bold(truncate_text(question, limit) or translate("row.blank"))
        parts += [ui.build_text("\n"), heading, ui.build_text("\n"), *ui.clip_text(expected, limit)]
    return ui.build_quote(*parts[1:])
