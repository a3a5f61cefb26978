"""One row with its verdicts."""

from collections.abc import Mapping, Sequence

from bot.operations.records import CaseOutcomeRecord, GradedRow, Review, StoredResult, StoredRun
from bot.operations.reports.run_report import RunReport
from bot.operations.reviews.flags import select_primary_result
from bot.reports import wording
from bot.reports.wording.certainty import describe_row_proof
from bot.slack.views import blocks as ui
from bot.slack.views import reviews, transcripts
from bot.slack.views.blocks import Block, SlackMessage
from evaluators.catalogue import translate
from evaluators.core.cases import Usage
from evaluators.core.trace import Trace
from evaluators.datasets.rows import SkippedRow
from evaluators.scoring.registry import coerce_options, get_evaluator_kind
from evaluators.text import truncate_text

# Slack rejects a message of about 11,000 characters. Half of that is the most that stays readable.
MAX_MESSAGE_CHARS = 5000
MAX_TRACE_CHARS = 20_000
MAX_FIELD_CHARS = 700
# How many checks besides the first can be reviewed on one row's message.
MAX_OTHER_CHECKS = 4

_CORRECTNESS_KINDS = ("qa", "context_qa", "cot_qa")
_OUTCOME_ORDER = ("failed", "undecided", "ungraded", "passed", "not_applicable")

ICONS = {"passed": "✅", "failed": "❌", "undecided": "❔", "ungraded": "⚠️", "not_applicable": "➖"}


def render_grade(summary: RunReport, graded: GradedRow) -> SlackMessage:
    run, body = summary.run, _render_body(graded, select_primary_result(summary, graded), numbered=False)
    can_save = graded.row.case.question and not run.request.private
    has_trace = graded.has_trace or summary.spending.usage != Usage()
    buttons = [ui.build_button("add_to_dataset", run.id)] if can_save else []
    buttons += [ui.build_button("trace", f"{run.id}:1")] if has_trace else []
    footer = ui.build_note(wording.format_footer(summary), run.scope.creator or None)
    warnings = map(ui.build_note, wording.format_warnings(run))
    return body.with_blocks(*warnings, footer, *ui.build_optional_actions(buttons))


def render_row(
    summary: RunReport, graded: GradedRow, baseline: Sequence[CaseOutcomeRecord] = (), budget: int = MAX_MESSAGE_CHARS
) -> SlackMessage:
    """Return a row's message with its review buttons. `baseline` has the case's results in the baseline runs."""
    run, number = summary.run, graded.row.number
    result = select_primary_result(summary, graded)
    row_reviews = summary.get_row_reviews(number, result.evaluator)
    previous = _find_previous_answer(graded, baseline) if result.grade.outcome != "passed" else None
    history = _describe_history(summary, number, baseline)
    body = _render_body(graded, result, True, budget, history, row_reviews, previous)
    value, buttons = reviews.encode_result_key(run.id, graded, result), []
    if graded.row.answer.prediction is not None:
        buttons = reviews.build_review_buttons(result, row_reviews, value, can_fix=bool(run.version.name))
        buttons += [ui.build_button("rule_from_row", value)] if run.suite_id else []
    if run.is_traffic and graded.row.case.question:
        buttons.insert(0, ui.build_button("add_to_suite", value, "primary"))
    has_details = graded.has_trace or graded.row.answer.retrieved or wording.has_transcript(graded.row)
    if run.request.target or has_details or any(map(_is_model_graded, graded.results)):
        buttons.append(ui.build_button("trace", f"{run.id}:{number}"))
    label = graded.row.answer.label
    notes = [] if label is None else [ui.build_note(translate(f"row.label.{str(label).lower()}"))]
    proofs = [proof for comparison in summary.comparisons.values() for proof in comparison.proofs]
    notes += [ui.build_note(describe_row_proof(proof)) for proof in proofs if proof.row == number][:1]
    notes += reviews.build_review_notes(row_reviews)
    return body.with_blocks(*notes, *ui.build_optional_actions(buttons), *_build_other_reviews(summary, graded, result))


def _find_previous_answer(graded: GradedRow, baseline: Sequence[CaseOutcomeRecord]) -> str | None:
    """Return the last answer that passed, or for a case that broke from undecided, the last different answer."""
    passed = [entry.prediction for entry in baseline if entry.passed]
    different = [entry.prediction for entry in baseline if entry.prediction != graded.row.answer.prediction]
    return next(reversed(passed or different), None)


def _build_other_reviews(summary: RunReport, graded: GradedRow, first: StoredResult) -> list[Block]:
    """Return the reviews and buttons of the row's other checks that failed, are undecided or have reviews."""
    if graded.row.answer.prediction is None:
        return []
    sections = []
    for result in graded.results:
        row_reviews = summary.get_row_reviews(graded.row.number, result.evaluator)
        if result is not first and (row_reviews or result.outcome in ("failed", "undecided")):
            name = f"{truncate_text(result.evaluator, 60)}: "
            title = reviews.format_review_heading(result, row_reviews, name) or _format_heading(result, name)
            value = reviews.encode_result_key(summary.run.id, graded, result)
            buttons = reviews.build_review_buttons(result, row_reviews, value, can_fix=False, can_comment=False)
            notes = reviews.build_review_notes(row_reviews, 2)
            sections.append([ui.build_note(title), *notes, ui.build_actions(*buttons)])
    return [block for section in sections[:MAX_OTHER_CHECKS] for block in section]


def render_spot_check(run: StoredRun, graded: GradedRow, name: str) -> SlackMessage:
    """Return the row as a question about check `name`, without revealing the judge's verdict."""
    check, row = run.request.checks[name], graded.row
    result = next(result for result in graded.results if result.evaluator == name)
    value = reviews.encode_result_key(run.id, graded, result)
    kind = get_evaluator_kind(check.kind)
    is_negated = coerce_options(kind, check.options).get("negate")
    if check.kind in _CORRECTNESS_KINDS and not is_negated:
        text = translate("review.spot_check", row=row.number)
        text += f" ({truncate_text(name, 60)})" if graded.results[1:] else ""
        fields = wording.list_non_transcript_fields(row, brief=bool(row.case.references))
        buttons = [ui.build_button("spot_correct", value), ui.build_button("spot_incorrect", value)]
    else:
        text = translate("review.spot_check_of", row=row.number, check=truncate_text(name, 60))
        options = ", ".join(f"{key}={setting}" for key, setting in check.options.items() if key != "negate")
        rule = str(check.options["value"]) if check.kind == "rubric" else f"{kind.summary} {options}"
        label = translate("review.negated_rule" if is_negated else "review.rule")
        fields = [(label, rule), *wording.list_non_transcript_fields(row)]
        buttons = [ui.build_button("spot_pass", value), ui.build_button("spot_fail", value)]
    has_transcript = wording.has_transcript(row)
    budget = MAX_MESSAGE_CHARS // (4 if has_transcript else 1)
    quoted = [ui.quote_fields(fields, budget // len(fields))] if fields else []
    blocks = [ui.build_heading(text, *quoted)]
    if has_transcript:
        blocks.append(ui.build_rich(transcripts.quote_transcript(row, (), MAX_MESSAGE_CHARS * 3 // 4)))
    return SlackMessage(text, [*blocks, ui.build_note(translate("review.spot_check_why")), ui.build_actions(*buttons)])


def render_trace(run: StoredRun, graded: GradedRow, traces: Mapping[str | None, Trace]) -> Block:
    passages = wording.list_passage_sections(graded.row)[:50]
    parts = [*wording.list_overview_sections(graded), *passages, *wording.list_trace_sections(traces)][:97]
    chat_limit = MAX_TRACE_CHARS // 2 if wording.has_transcript(graded.row) else 0
    limit = min(2500, (MAX_TRACE_CHARS - chat_limit) // max(1, len(parts)))
    blocks = [ui.build_rich(_quote_graded_transcript(graded, chat_limit))] if chat_limit else []
    for heading, text in parts:
        blocks.append(ui.build_heading(truncate_text(heading, 200), ui.build_quote(*ui.clip_text(text, limit))))
    blocks.append(ui.build_note(translate("trace.whole", run=run.id, row=graded.row.number)))
    return ui.build_modal("trace", blocks, submit=False)


def _quote_graded_transcript(graded: GradedRow, limit: int) -> Block:
    return transcripts.quote_transcript(graded.row, wording.get_failing_turns(graded), limit)


def _is_model_graded(result: StoredResult) -> bool:
    return result.judge not in (None, "builtin", "local") and result.grade.decided_by != "builtin"


def _describe_history(summary: RunReport, number: int, baseline: Sequence[CaseOutcomeRecord]) -> list[str]:
    if not (comparison := summary.get_row_comparison(number)):
        return []
    passed = sum(entry.passed for entry in baseline)
    was_already_down = comparison.incident.down_since not in (None, summary.run.id)
    key = "before_drop" if was_already_down else "broke" if passed == len(baseline) else "mostly"
    is_proved = any(proof.row == number for proof in comparison.proofs)
    lines = [translate(f"change.row.{key}", passed=passed, count=len(baseline))] if passed and not is_proved else []
    flags = {"flaky": comparison.flaky, "must_pass": comparison.violations.must_pass}
    return lines + [translate(f"change.row.{flag}") for flag, rows in flags.items() if number in rows]


def _render_body(
    graded: GradedRow,
    first: StoredResult,
    numbered: bool,
    budget: int = MAX_MESSAGE_CHARS,
    history: Sequence[str] = (),
    row_reviews: Sequence[Review] = (),
    previous: str | None = None,
) -> SlackMessage:
    fields = wording.list_non_transcript_fields(graded.row, brief=numbered)
    fields += [(translate("change.row.before"), previous)] if previous else []
    chat_limit = budget // 2 if wording.has_transcript(graded.row) else 0
    texts = [text for _, text in fields] + [result.grade.reasoning or "" for result in graded.results]
    limit = min(MAX_FIELD_CHARS, (budget - chat_limit) // len(texts))
    prefix = f"{translate('row.number', row=graded.row.number)}: " if numbered else ""
    title = reviews.format_review_heading(first, row_reviews, prefix) or _format_heading(first, prefix)
    rest = [other for other in graded.results if other is not first]
    rest.sort(key=lambda result: _OUTCOME_ORDER.index(result.grade.outcome))
    # A flagged row is about what failed, so several plain passes share a line.
    passes = [other for other in rest if numbered and other.outcome == other.grade.outcome == "passed"]
    passes = passes if len(passes) > 1 else []
    rest, lines = [other for other in rest if other not in passes], []
    headings = [", ".join([title, *history]), *(_format_heading(other, "") for other in rest)]
    for result, heading in zip([first, *rest], headings, strict=True):
        source = ui.build_text(f"  {wording.format_result_source(result)}\n")
        lines.append(ui.build_titled_line(heading, source, *ui.clip_text(result.grade.reasoning or "", limit)))
    if passes:
        names = ", ".join(truncate_text(other.evaluator, 40) for other in passes)
        heading = f"{ICONS['passed']} {translate('outcome.passed').upper()}"
        lines.append(ui.build_titled_line(heading, *ui.clip_text(f"  {names}", MAX_FIELD_CHARS)))
    if graded.cause:
        lines.append(ui.build_line(ui.build_text(translate(f"cause.{graded.cause}.long"), italic=True)))
    is_truncated = any(len(text) > limit for text in texts)
    is_truncated = is_truncated or bool(chat_limit and transcripts.is_truncated(graded.row, chat_limit))
    chat = [ui.build_rich(*lines, _quote_graded_transcript(graded, chat_limit))] if chat_limit else []
    others = [ui.build_rich(*([] if chat_limit else lines), ui.quote_fields(fields, limit))] if fields else []
    return SlackMessage(title, chat + others or [ui.build_rich(*lines)], is_truncated=is_truncated)


def render_skipped(rows: Sequence[SkippedRow], count: int) -> SlackMessage:
    more = [translate("summary.more_skipped", count=count - len(rows))] if count > len(rows) else []
    return ui.build_message(translate("summary.skipped", count=count), *map(wording.describe_skipped_row, rows), *more)


def _format_heading(result: StoredResult, prefix: str) -> str:
    return f"{ICONS[result.grade.outcome]} {prefix}{wording.format_judge_verdict(result)}"
