"""A suite's custom rules: the form, the trial result and the list."""

from collections.abc import Sequence
from typing import get_args

from bot.operations.records import CustomRule, GradedRow, RuleKind, Suite
from bot.operations.suites.custom_rules import MAX_RULE_NAME_LENGTH, MAX_RULE_TEXT_LENGTH, RuleTrial
from bot.reports import wording
from bot.reports.wording.suites import describe_custom_rule
from bot.slack.form_values import FormMetadata
from bot.slack.views import blocks as ui
from bot.slack.views.blocks import Block, SlackMessage, build_field
from evaluators.catalogue import translate
from evaluators.core.cases import Row

MAX_FIELD_CHARS = 250


def render_rule_form(suite: Suite, rule: CustomRule, metadata: FormMetadata, row: Row | None = None) -> Block:
    """Return the form, filled in from `rule`. `row` is the flagged row that the rule is started from."""
    kinds = {
        kind: ui.build_option(kind, translate(f"rule.kind.{kind}"), translate(f"rule.kind_hint.{kind}"))
        for kind in get_args(RuleKind)
    }
    radios = ui.build_element("radio_buttons", "kind", options=list(kinds.values()), initial_option=kinds[rule.kind])
    fields = wording.list_row_fields(row, brief=True, max_length=MAX_FIELD_CHARS) if row else []
    minimum = f"{rule.min_pass_rate * 100:g}%" if rule.min_pass_rate else None
    blocks = [
        ui.build_paragraph(translate("rule.form.intro", suite=suite.name)),
        *([ui.build_rich(ui.quote_fields(fields, 2 * MAX_FIELD_CHARS))] if row else []),
        build_field("rule.form.kind", radios),
        build_field("rule.form.text", ui.build_text_box("text", rule.text, True, MAX_RULE_TEXT_LENGTH)),
        build_field("rule.form.name", ui.build_text_box("name", rule.name, limit=MAX_RULE_NAME_LENGTH)),
        build_field("rule.form.minimum", ui.build_text_box("minimum", minimum, limit=10), optional=True),
    ]
    return ui.build_modal("own_rule", blocks, metadata)


def render_rule_trial(rule: CustomRule, result: RuleTrial, buttons: Block, error: str | None) -> SlackMessage:
    """`error` is why the rule could not be saved."""
    summary, tally = result.summary, result.summary.tally
    rate = wording.format_pass_rate(tally, interval=False)
    title = translate("rule.tried", name=rule.name, run=result.source_run_id, suite=result.suite.name, rate=rate)
    is_below_minimum = tally.graded and tally.worst_rate < (rule.min_pass_rate or 0)
    stop_reason = wording.explain_unfinished_run(summary)
    details = [describe_custom_rule(rule), stop_reason, translate("rule.under_minimum") if is_below_minimum else None]
    omitted = tally.failed - len(result.failures)
    blocks = [
        ui.build_heading(title, *(ui.build_line(*ui.clip_text(text, 1200)) for text in details if text)),
        *(_build_row_block(graded, "❌") for graded in result.failures),
        *(_build_row_block(graded, "⚠️") for graded in result.ungraded if not stop_reason),
        *([ui.build_note(translate("rule.more_failures", count=omitted, run=summary.run.id))] if omitted else []),
        ui.build_note(f"{wording.format_outcome_counts(summary, rule.name)}\n{wording.format_footer(summary)}"),
        ui.build_paragraph(f"⚠️ {error}" if error else translate("rule.unsaved")),
        buttons,
    ]
    return SlackMessage(title, blocks)


def _build_row_block(graded: GradedRow, icon: str) -> Block:
    row = graded.row
    heading = ui.build_bold(f"{icon} {translate('row.number', row=row.number)}  ")
    texts = {"question": row.case.question, "prediction": row.answer.prediction}
    fields = [(translate(f"field.{name}"), text or translate("row.blank")) for name, text in texts.items()]
    reason = ui.clip_text(graded.results[0].grade.reasoning or "", MAX_FIELD_CHARS)
    return ui.build_rich(ui.build_line(heading, *reason), ui.quote_fields(fields, MAX_FIELD_CHARS))


def render_untried_rule(rule: CustomRule, cause: str, buttons: Block) -> SlackMessage:
    return ui.build_message(cause, describe_custom_rule(rule), translate("rule.unsaved"), blocks=[buttons])


def build_trial_buttons(ticket: str, edit_value: str, can_resume: bool = False) -> Block:
    buttons = [ui.build_button("save_rule", ticket, "primary"), ui.build_button("edit_rule", edit_value)]
    buttons += [ui.build_button("resume", ticket)] if can_resume else []
    return ui.build_actions(*buttons, ui.build_button("discard_rule", ticket))


def render_saved_rule(suite: Suite, rule: CustomRule) -> SlackMessage:
    text = translate("rule.saved", name=rule.name, suite=suite.name)
    return ui.build_message(text, describe_custom_rule(rule), buttons=[ui.build_button("list_rules", suite.id)])


def build_rule_buttons(suite: Suite) -> Sequence[Block]:
    names = ["add_rule"] * bool(suite.definition) + ["list_rules"] * bool(suite.custom_rules)
    return [ui.build_button(name, suite.id) for name in names]


def render_rules(suite: Suite) -> SlackMessage:
    title = translate("rule.list" if suite.custom_rules else "rule.none", suite=suite.name)
    blocks = [ui.build_heading(title)]
    for rule in suite.custom_rules:
        value = f"{suite.id} {rule.version}"
        remove = ui.build_button("remove_rule", value, "danger")
        remove = ui.add_confirmation(remove, translate("button.remove_rule"), translate("rule.removal", name=rule.name))
        blocks.append(ui.build_paragraph(describe_custom_rule(rule, MAX_FIELD_CHARS), MAX_FIELD_CHARS + 100))
        blocks.append(ui.build_actions(ui.build_button("edit_saved_rule", value), remove))
    return SlackMessage(title, [*blocks, ui.build_button_row("add_rule", suite.id)])
