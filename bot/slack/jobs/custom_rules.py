"""Try a rule on a suite's last answers, in one message that then offers to save it."""

from typing import Literal

from pydantic import computed_field

from bot.operations.records import CustomRule, RunStatus, Suite
from bot.operations.runtime.context import Context
from bot.operations.runtime.spending import SpendingDeclined
from bot.operations.suites import custom_rules, suites
from bot.reports.wording.suites import describe_custom_rule
from bot.slack.jobs.base import SlackJob, SlackJobState
from bot.slack.jobs.progress import show_progress
from bot.slack.views import custom_rules as views
from bot.slack.views.blocks import Block, build_message
from evaluators import InputError
from evaluators.catalogue import translate


class RuleTrialJob(SlackJobState):
    kind = "try_rule"

    suite: int
    rule: CustomRule
    # The version of the saved rule that this one is to replace.
    replaces: str | None = None
    decision: Literal["save", "discard"] | None = None

    @computed_field
    def run(self) -> int:
        """The run whose answers are used. Deleting a run deletes the jobs whose stored `run` is its id."""
        return int(self.checkpoints.get("runs", [0])[0])


async def run_rule_trial_job(job: SlackJob[RuleTrialJob]) -> None:
    state, save_error = job.state, None
    if state.decision == "discard":
        return await job.show(build_message(translate("rule.discarded"), describe_custom_rule(state.rule)))
    suite = await suites.find_editable_suite(job.context, state.suite)
    if state.decision == "save" and not (save_error := await _save_rule(job.context, state, suite)):
        return await job.show(views.render_saved_rule(suite, state.rule))
    if not state.checkpoints:
        await job.show(translate("rule.trying", name=state.rule.name, suite=suite.name))
    try:
        async with show_progress(job):
            trial = await custom_rules.try_rule(job.context, suite.id, state.rule)
        buttons = _build_buttons(job, can_resume=trial.summary.run.status is not RunStatus.FINISHED)
        message = views.render_rule_trial(state.rule, trial, buttons, save_error)
    except SpendingDeclined as declined:
        cause = f"⚠️ {save_error}" if save_error else str(declined)
        message = views.render_untried_rule(state.rule, cause, _build_buttons(job))
    except InputError as error:
        if state.checkpoints:
            message = views.render_untried_rule(state.rule, f"⚠️ {error}", _build_buttons(job))
        else:
            message = build_message(f"⚠️ {error}", describe_custom_rule(state.rule))
    return await job.show(message)


async def _save_rule(context: Context, state: RuleTrialJob, suite: Suite) -> str | None:
    """Save the rule, or return why that cannot be done."""
    try:
        await custom_rules.save_rule(context, suite, state.rule, state.replaces)
    except custom_rules.RuleConflict as conflict:
        # The message now shows the other rule, so pressing Save again is a choice to replace it.
        state.decision, state.replaces = None, conflict.stored_rule.version
        return translate("rule.conflict", rule=describe_custom_rule(conflict.stored_rule))
    except InputError as error:
        state.decision = None
        return str(error)
    return None


def _build_buttons(job: SlackJob[RuleTrialJob], can_resume: bool = False) -> Block:
    edit_value = f"{job.state.suite} {job.state.checkpoints['runs'][1]} {job.ticket} {job.state.replaces or '-'}"
    return views.build_trial_buttons(job.ticket, edit_value, can_resume)
