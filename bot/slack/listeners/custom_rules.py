"""The form for a suite's custom rule, and the buttons that open it, save the rule and remove it."""

from dataclasses import asdict
from typing import cast

from bot.operations.records import CustomRule, RuleKind, Suite
from bot.operations.reviews import reviews
from bot.operations.runs import history
from bot.operations.suites import custom_rules, suites
from bot.reports.wording.suites import describe_custom_rule
from bot.slack.context import is_replay
from bot.slack.form_values import FormValues
from bot.slack.jobs.custom_rules import RuleTrialJob
from bot.slack.router import FormErrors, SlackRequest, route
from bot.slack.views import custom_rules as views
from evaluators import InputError
from evaluators.catalogue import translate
from evaluators.core.cases import Row


def _read_rule(inputs: FormValues) -> tuple[CustomRule, dict[str, object]]:
    """Return the form's rule, and an error if `minimum` is not a valid pass rate."""
    name, text, minimum_text = map(inputs.get_stripped_text, ("name", "text", "minimum"))
    minimum, errors = None, dict[str, object]()
    try:
        minimum = suites.parse_pass_rate(minimum_text) if minimum_text else None
    except InputError as error:
        errors["minimum"] = error
    return CustomRule(name, cast(RuleKind, inputs.get_choice("kind")), text, minimum or None), errors


async def _open_form(
    request: SlackRequest,
    suite: Suite,
    rule: CustomRule | None = None,
    ticket: str = "",
    replaces: str = "",
    row: Row | None = None,
) -> None:
    """`ticket` restarts the trial being edited, and `replaces` is the saved version being edited."""
    rule = rule or custom_rules.build_blank_rule(request.context, suite)
    metadata = request.build_metadata(f"{suite.id} {ticket} {replaces}")
    await request.open_form(views.render_rule_form(suite, rule, metadata, row))


@route("action", "add_rule")
async def add_rule(request: SlackRequest) -> None:
    await _open_form(request, await suites.find_editable_suite(request.context, int(request.value)))


@route("action", "rule_from_row", in_thread=True)
async def add_rule_from_row(request: SlackRequest) -> None:
    subject = await reviews.load_review_subject(request.context, *request.ids)
    suite = await suites.find_editable_suite(request.context, subject.summary.run.suite_id)
    await _open_form(request, suite, row=subject.graded.row)


@route("action", "edit_rule")
async def edit_trial_rule(request: SlackRequest) -> None:
    suite_id, trial, ticket, replaces = request.value.split(" ")
    suite = await suites.find_editable_suite(request.context, int(suite_id))
    rule = custom_rules.get_trial_rule(await history.find_run(request.context, int(trial)))
    await _open_form(request, suite, rule, ticket, replaces.removesuffix("-"))


@route("action", "edit_saved_rule")
async def edit_saved_rule(request: SlackRequest) -> None:
    suite_id, version = request.value.split(" ")
    suite = await suites.find_editable_suite(request.context, int(suite_id))
    rule = custom_rules.find_rule(suite, version)
    await _open_form(request, suite, rule, replaces=rule.version)


@route("view", "own_rule")
async def submit_rule(request: SlackRequest) -> None:
    inputs, metadata = request.read_form()
    suite_id, ticket, replaces = metadata.about.split(" ")
    rule, errors = _read_rule(inputs)
    try:
        suite = await suites.find_editable_suite(request.context, int(suite_id))
        errors |= custom_rules.find_rule_errors(request.context, suite, rule, replaces)
    except InputError as error:
        errors["name"] = error
    if errors:
        raise FormErrors(errors)
    await request.accept()
    # `changes` is a JSON merge patch, in which null deletes a key.
    changes = {"rule": asdict(rule), "checkpoints": None, "approved": False}
    # If someone else has used the trial's buttons meanwhile, this edit gets a message of its own.
    if not ticket or not (await request.bot.jobs.restart(request.context, ticket, changes) or is_replay.get()):
        await request.submit_job(RuleTrialJob(suite=suite.id, rule=rule, replaces=replaces or None))


@route("action", "(save|discard)_rule")
async def save_or_discard_rule(request: SlackRequest) -> None:
    await request.restart_job(request.value, decision=request.action_id.removesuffix("_rule"))


@route("action", "list_rules")
async def list_rules(request: SlackRequest) -> None:
    await request.reply(views.render_rules(await suites.find_suite(request.context, int(request.value))))


@route("action", "remove_rule")
async def remove_rule(request: SlackRequest) -> None:
    suite_id, version = request.value.split(" ")
    suite = await suites.find_suite(request.context, int(suite_id))
    rule = await custom_rules.remove_rule(request.context, suite, version)
    await request.announce(translate("rule.removed", suite=suite.name, rule=describe_custom_rule(rule, 600)))
    await request.reply(views.render_rules(await suites.find_suite(request.context, suite.id)), replace=True)
