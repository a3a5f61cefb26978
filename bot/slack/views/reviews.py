"""A row's reviews, the forms on a flagged row, and the judge's agreement with reviewers."""

from collections.abc import Sequence
from itertools import compress

from bot.operations.records import (
    GradedRow,
    Review,
    StoredResult,
    Suite,
    get_consensus,
    get_verdict_after_fix,
    is_disputed,
)
from bot.operations.reviews.failure_cases import build_failure_case, find_failed_turn, list_failed_checks
from bot.operations.reviews.judge_calibration import ExampleTrial, JudgeAgreement
from bot.operations.reviews.reviews import ReviewSubject
from bot.reports import wording
from bot.slack.form_values import FormMetadata
from bot.slack.views import blocks as ui
from bot.slack.views import transcripts
from bot.slack.views.blocks import INPUT_LIMIT, Block, SlackMessage, build_field
from evaluators.catalogue import translate
from evaluators.core.cases import Case
from evaluators.text import truncate_text

MAX_REVIEWS = 6
MAX_REFERENCES = 20
MAX_PASSAGES = 3


def encode_result_key(run_id: int, graded: GradedRow, result: StoredResult) -> str:
    """Return the value that a review's button carries."""
    return f"{run_id}:{graded.row.number}:{graded.results.index(result)}"


def format_review_heading(result: StoredResult, reviews: Sequence[Review], prefix: str) -> str | None:
    """Return the row's title if people's verdict differs from the judge's, and otherwise None."""
    judge_verdict, consensus = wording.format_judge_verdict(result), get_consensus(reviews)
    if any(review.kind == "retired" for review in reviews):
        return f"🗑️ {prefix}{translate('review.is_retired', judged=judge_verdict)}"
    if is_disputed(reviews):
        return f"⚖️ {prefix}{translate('review.disputed', judged=judge_verdict)}"
    if consensus is None or result.outcome == result.grade.outcome:
        return None
    verdict = translate("outcome.CORRECT" if consensus else "outcome.INCORRECT")
    icon = "✅" if consensus else "❌"
    return f"{icon} {prefix}{translate('review.by_people', verdict=verdict, judged=judge_verdict)}"


def build_review_notes(reviews: Sequence[Review], limit: int = MAX_REVIEWS) -> list[Block]:
    """Return a line for each review. If there are too many, those shown still include both sides."""
    minority_first = sorted(reviews, key=lambda review: sum(other.passed == review.passed for other in reviews))
    more = [ui.build_note(translate("review.more", count=len(reviews) - limit))] if reviews[limit:] else []
    return [ui.build_note(wording.describe_review(review), review.person) for review in minority_first[:limit]] + more


def build_review_buttons(
    result: StoredResult, reviews: Sequence[Review], value: str, can_fix: bool, can_comment: bool = True
) -> list[Block]:
    verdicts = {"failed": ["agree", "actually_correct"], "passed": ["agree", "actually_incorrect"]}
    verdicts |= {outcome: ["actually_correct", "actually_incorrect"] for outcome in ("undecided", "ungraded")}
    # After a new reference, the verdict to agree or disagree with is the one against that.
    fixed = get_verdict_after_fix(reviews)
    outcome = result.grade.outcome if fixed is None else "passed" if fixed else "failed"
    names = [*verdicts.get(outcome, []), *["fix_reference"] * can_fix, *["comment"] * can_comment]
    can_undo = any(review.kind in ("review", "spot_check") for review in reviews)
    # Agreeing is with the verdict that was on the screen, even if the row has been graded again since.
    values = {"agree": f"{value}:{int(outcome == 'passed')}"}
    names += ["add_reason", "undo_review"] if can_undo else []
    return [ui.build_button(name, values.get(name, value)) for name in names]


def get_editable_references(subject: ReviewSubject, case: Case) -> list[str] | None:
    """Return the references that the form offers to edit, or None for an evaluator that takes no reference."""
    check = subject.summary.run.request.checks[subject.result.evaluator]
    if "reference" not in check.needs:
        return None
    return [case.reference or ""] if check.kind.startswith("json") else list(case.references) or [""]


def render_fix_form(subject: ReviewSubject, case: Case, suite_names: Sequence[str], metadata: FormMetadata) -> Block:
    blocks, references = [_build_row_block(subject)], get_editable_references(subject, case)
    if suite_names:
        blocks.append(ui.build_paragraph(translate("edit.applies_to", suites=suite_names)))
    for index, text in enumerate((references or [])[:MAX_REFERENCES]):
        fits = len(text) <= INPUT_LIMIT
        box = ui.build_text_box(f"reference.{index}", text if fits else None, multiline=True)
        hint = None if fits else translate("form.too_long_to_edit")
        blocks.append(ui.build_input(translate("field.reference"), box, hint, optional=True))
    if references is not None:
        box = ui.build_text_box("another")
        blocks.append(ui.build_input(translate("form.other_reference"), box, translate("form.fix_hint"), optional=True))
    retire = ui.build_checkbox("retire", translate("form.retire"))
    blocks.append(build_field("form.retire_label", retire, optional=bool(references)))
    return ui.build_modal("fix", blocks, metadata)


def render_text_form(name: str, subject: ReviewSubject, metadata: FormMetadata) -> Block:
    """Return the form for a comment or a reason, whichever `name` says."""
    hint = translate("form.reason_hint") if name == "reason" else None
    box = ui.build_input(translate(f"form.{name}_text"), ui.build_text_box("text", multiline=True), hint)
    return ui.build_modal(name, [_build_row_block(subject), box], metadata)


def render_comment(user: str, row: int, text: str) -> SlackMessage:
    author = ui.build_note(translate("review.comment", row=row), user)
    return SlackMessage(text, [author, ui.build_paragraph(text, INPUT_LIMIT)])


def render_more_rows(run_id: int, remaining: int) -> SlackMessage:
    return ui.build_message(translate("review.left", count=remaining), buttons=[ui.build_button("more_rows", run_id)])


def render_agreement(agreement: JudgeAgreement) -> SlackMessage:
    actions = ("export_reviews", "try_examples", "drop_examples")
    available = agreement.reviewed, agreement.can_learn, agreement.examples
    value = f"{agreement.suite.id}:{agreement.check.id}"
    elements = [ui.build_button(name, value) for name in compress(actions, available)]
    checks = {f"{agreement.suite.id}:{check.id}": name for name, check in agreement.latest.run.request.checks.items()}
    if len(checks) > 1:
        elements.append(ui.build_menu("judge_check", translate("agreement.other_check"), checks))
    return ui.build_message(*wording.describe_judge_agreement(agreement), buttons=elements)


def render_example_trial(result: ExampleTrial, ticket: str | None) -> SlackMessage:
    """Return the result of trying examples. Without a ticket, it says that they have been adopted."""
    examples = []
    for example in result.examples:
        answer, question = truncate_text(example["answer"], 150), truncate_text(example["question"], 150)
        verdict = translate("review.correct" if example["passes"] else "review.incorrect")
        reason = truncate_text(example["reason"] or "", 200)
        text = translate("learning.example", answer=answer, question=question, verdict=verdict, reason=reason)
        examples.append(ui.build_note(text))
    adopted = ui.build_paragraph(translate("learning.adopted"))
    footer = ui.build_button_row("adopt_examples", ticket) if ticket else adopted
    return ui.build_message(*wording.describe_example_trial(result), blocks=[*examples, footer])


def _build_row_block(subject: ReviewSubject) -> Block:
    row = subject.graded.row
    fields = wording.list_row_fields(row, brief=True, max_length=400)
    lines = [f"{label}: {truncate_text(text, 500)}" for label, text in fields]
    return ui.build_paragraph("\n".join([translate("row.number", row=row.number), *lines]))


def render_new_case_form(subject: ReviewSubject, suites: Sequence[Suite], metadata: FormMetadata) -> Block:
    failed = list_failed_checks(subject.graded)
    row, turn = subject.graded.row, find_failed_turn(subject.graded, failed)
    question = build_failure_case(subject.summary.run, subject.graded, failed).question or ""
    if wording.has_transcript(row):
        blocks = [ui.build_rich(transcripts.quote_transcript(row, {turn} if turn and failed else set(), 2500))]
    else:
        blocks = [ui.build_rich(ui.quote_fields(wording.list_row_fields(row, brief=True), 700))]
    if passages := wording.list_passage_sections(row)[:MAX_PASSAGES]:
        blocks.append(ui.build_rich(ui.quote_fields(passages, 400)))
    for result in subject.graded.results:
        if result.evaluator in failed:
            check, reason = truncate_text(result.evaluator, 60), truncate_text(result.grade.reasoning or "", 400)
            blocks.append(ui.build_paragraph(translate("monitor.case.failed", check=check, reason=reason)))
    labels = {suite.id: suite.name for suite in suites}
    select = ui.build_menu("suite", translate("monitor.case.suite"), labels, suites[0].id)
    blocks.append(build_field("monitor.case.suite", select))
    if len(question) <= INPUT_LIMIT:
        blocks.append(build_field("monitor.case.question", ui.build_text_box("question", question, multiline=True)))
    blocks.append(build_field("monitor.case.answer", ui.build_text_box("reference", multiline=True), optional=True))
    decline = ui.build_checkbox("decline", translate("monitor.case.decline"))
    blocks.append(build_field("monitor.case.or", decline, optional=True))
    if subject.result.evaluator in failed:
        label = translate("monitor.case.add_check", check=truncate_text(subject.result.evaluator, 30))
        blocks.append(build_field("monitor.case.check", ui.build_checkbox("check", label), optional=True))
    return ui.build_modal("new_case", [*blocks, ui.build_note(translate("monitor.case.kept"))], metadata)
