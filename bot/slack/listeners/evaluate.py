"""/evaluate, its form, and the buttons on a run's message."""

from typing import Any

from bot.operations.datasets import datasets
from bot.operations.experiments.evaluation import find_resumable_run
from bot.operations.runs import runner
from bot.operations.runs.options import RunOptions
from bot.reports import wording
from bot.slack import parsing
from bot.slack.form_values import FormValues
from bot.slack.jobs.evaluate import EvaluateJob
from bot.slack.listeners.forms import build_initial_values, load_evaluate_form, validate_evaluators
from bot.slack.router import FormErrors, SlackRequest, route
from evaluators.catalogue import translate
from evaluators.datasets.names import Role
from evaluators.errors import InputError
from evaluators.scoring.defaults import DEFAULT_EVALUATORS

_STATE_CHANGES: dict[str, dict[str, object]] = {
    "approve": {"approved": True, "request": "resume"},
    "decline": {"request": "decline"},
    "resume": {"request": "resume"},
    "retry": {"request": "resume"},
    "try_again": {},
    "adopt_examples": {"adopt": True},
}


def _find_source_errors(inputs: FormValues) -> dict[str, str]:
    has_dataset = bool(inputs.get_choice("dataset"))
    if bool(inputs.get_choices("file")) == has_dataset:
        return {"file": translate("form.file_or_dataset")}
    return {"target": translate("form.target_needed")} if has_dataset and not inputs.get_choice("target") else {}


@route("command", "/evaluate")
async def open_evaluate_form(request: SlackRequest) -> None:
    specs = parsing.parse_evaluators(request.text, request.context.settings.named_checks)
    inputs = build_initial_values(request.context, specs)
    await request.open_form(await load_evaluate_form(request.context, inputs, request.build_metadata()))


@route("view", "evaluate")
async def submit_evaluation(request: SlackRequest) -> None:
    inputs, _ = request.read_form()
    if errors := validate_evaluators(request.context, inputs) | _find_source_errors(inputs):
        raise FormErrors(errors)
    await request.accept()
    cases: dict[str, Any]
    if files := await request.bot.get_file_names(inputs.get_choices("file")):
        file_id, name = next(iter(files.items()))
        cases = {"file_id": file_id, "name": name}
    else:
        latest = (await datasets.get_dataset_by_id(request.context, int(inputs.get_choice("dataset") or 0))).latest
        cases = {"version": latest.id, "name": latest.name}
    options = RunOptions(
        # The default is preselected, so leaving it is the same as naming no evaluator in a mention.
        evaluators=[] if tuple(inputs.specs) == DEFAULT_EVALUATORS else inputs.specs,
        judge=inputs.get_choice("judge"),
        target=inputs.get_choice("target"),
        more_targets=inputs.get_choices("more_targets"),
        repeats=int(inputs.get_choice("repeats") or 1),
        suite=inputs.get_text("suite"),
        label=inputs.get_text("label"),
        trial=bool(inputs.get_choices("trial")),
    )
    documents = [file["id"] for file in inputs.get_choices("documents")]
    state = EvaluateJob(**cases, run_request=options, documents=documents, save_as=inputs.get_text("save_as"))
    await request.submit_job(state)


@route("action", "|".join(_STATE_CHANGES))
async def restart_job(request: SlackRequest) -> None:
    await request.restart_job(request.value, **_STATE_CHANGES[request.action_id])


@route("action", "ask_target")
async def evaluate_dataset(request: SlackRequest) -> None:
    context = request.context
    version_id, _, target = request.value.partition(":")
    # The menu may be on an old message, so use the dataset's latest version.
    dataset_id = (await datasets.get_version_by_id(context, int(version_id))).dataset_id
    latest = (await datasets.get_dataset_by_id(context, dataset_id)).latest
    if target:
        options = RunOptions(target=target)
        await request.submit_job(EvaluateJob(name=latest.name or "", version=latest.id, run_request=options))
    else:
        inputs = FormValues({**build_initial_values(context, []).values, "dataset": [str(dataset_id)]})
        await request.open_form(await load_evaluate_form(context, inputs, request.build_metadata()))


@route("action", "resume_run")
async def resume_run(request: SlackRequest) -> None:
    run = await find_resumable_run(request.context, int(request.value))
    state = EvaluateJob(name=wording.get_run_title(run), run=run.id, request="resume")
    if not await request.submit_job(state, group=f"resume {run.id} "):
        raise InputError("error.already_running", run=run.id)


@route("action", "column")
async def ignore_column_selection(request: SlackRequest) -> None:
    """Slack needs only the acknowledgement. `apply_columns` reads the menus."""


@route("action", "use_columns")
async def apply_columns(request: SlackRequest) -> None:
    selected = FormValues.from_state(request.body["state"]).by_name
    # A role that is None is removed from the job's state, so that no earlier choice outlives its menu.
    positions = {role: selected.get_choice(role) for role in Role}
    await request.restart_job(request.value, positions=positions, redraw=False)


@route("action", "choose_(sheet|header)")
async def select_table(request: SlackRequest) -> None:
    ticket, _, value = request.value.partition(" ")
    is_sheet = request.action_id == "choose_sheet"
    table = {"sheet": value, "header_line": None} if is_sheet else {"header_line": int(value)}
    await request.restart_job(ticket, redraw=True, **table)


@route("action", "cancel")
async def cancel_run(request: SlackRequest) -> None:
    if not await runner.cancel_run(request.context, int(request.value)):
        await request.reply(translate("run.already_ended", run=request.value))
