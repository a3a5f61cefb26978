"""Helpers shared by the forms' listeners."""

from collections.abc import Iterable, Sequence

from bot.operations.datasets import datasets
from bot.operations.records import RunRequest
from bot.operations.runs.preparation import apply_defaults
from bot.operations.runs.targets import group_variants_by_target, list_target_names
from bot.operations.runtime.context import Context
from bot.slack.form_values import FormMetadata, FormValues
from bot.slack.router import SlackRequest, route
from bot.slack.views import forms
from bot.slack.views.blocks import Block
from evaluators import InputError
from evaluators.scoring.checks import parse_checks, parse_evaluator_name
from evaluators.scoring.defaults import DEFAULT_EVALUATORS
from evaluators.scoring.registry import get_permitted_kind, validate_options


def build_initial_values(context: Context, specs: Sequence[str], texts: Iterable[tuple[str, str]] = ()) -> FormValues:
    """Return a new form's values. Raises `InputError` for an evaluator that does not exist."""
    named = context.settings.named_checks
    options = {f"options.{parse_evaluator_name(spec)}": spec.partition(":")[2] for spec in specs}
    specs = specs or DEFAULT_EVALUATORS
    names = [spec if spec in named else get_permitted_kind(parse_evaluator_name(spec)).name for spec in specs]
    return FormValues({"evaluators": list(dict.fromkeys(names)), **options, **dict(texts)})


def validate_evaluators(context: Context, inputs: FormValues) -> dict[str, str]:
    """Return errors by block, so that the form stays open with what was typed in it."""
    errors = {}
    for name in inputs.evaluators:
        try:
            apply_defaults(context, RunRequest([inputs.get_spec(name)], inputs.get_choice("judge")))
        except InputError as error:
            is_option = f"options.{name}" in inputs.values and _has_bad_options(inputs.get_spec(name))
            errors[f"options.{name}" if is_option else "evaluators"] = str(error)
    return errors


def _has_bad_options(spec: str) -> bool:
    try:
        (check,) = parse_checks([spec]).values()
        if check.is_known:
            validate_options(check.kind, check.options)
    except InputError:
        return True
    return False


async def load_evaluate_form(context: Context, inputs: FormValues, metadata: FormMetadata) -> Block:
    available, named = await datasets.list_datasets(context), context.settings.named_checks
    targets = [*group_variants_by_target(context), *list_target_names(context)]
    return forms.render_evaluate_form(inputs, metadata, available, targets, named)


@route("action", "evaluators|target|more_targets")
async def update_form(request: SlackRequest) -> None:
    form = request.body["view"]
    if form["callback_id"] == "grade":
        view = forms.render_grade_form(*request.read_form(), request.context.settings.named_checks)
    else:
        view = await load_evaluate_form(request.context, *request.read_form())
    await request.bot.sender.update_form(form["id"], view)
