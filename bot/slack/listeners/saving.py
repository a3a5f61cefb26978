"""The form and the buttons that save cases to a dataset, or undo a save."""

from contextlib import suppress

from bot.operations.datasets import datasets, generate
from bot.operations.reviews.undo import AlreadyUndone, undo_save
from bot.operations.runs import history
from bot.reports import wording
from bot.slack.context import is_replay
from bot.slack.jobs.save import SaveJob
from bot.slack.router import FormErrors, SlackRequest, route
from bot.slack.sender import ChannelAccessError
from bot.slack.views import forms
from bot.slack.views.datasets import build_undo_blocks, remove_undo_button
from evaluators.catalogue import translate


@route("action", "save_pairs|add_to_dataset|save_elsewhere")
async def open_save_form(request: SlackRequest) -> None:
    context, metadata = request.context, request.build_metadata(f"{request.action_id}:{request.value}")
    is_pairs = request.action_id == "save_pairs"
    name = (await generate.find_generation(context, int(request.value))).request.name if is_pairs else None
    # A dataset shared by another channel is read-only here.
    visible = await datasets.list_datasets(context)
    writable = [dataset for dataset in visible if dataset.latest.scope.channel == context.actor.channel]
    await request.open_form(forms.render_save_form(writable, name, metadata))


@route("view", "save")
async def submit_save(request: SlackRequest) -> None:
    inputs, metadata = request.read_form()
    name, selected = (inputs.get_text("name") or "").strip(), inputs.get_choice("dataset")
    if not (name or selected):
        raise FormErrors({"name": translate("form.name_needed")})
    # A selected dataset overrides a suggested name, but not one that was typed.
    if name and selected and name != request.body["view"]["blocks"][0]["element"].get("initial_value"):
        raise FormErrors({"name": translate("form.name_or_dataset")})
    await request.accept()
    if selected:
        name = (await datasets.get_dataset_by_id(request.context, int(selected))).latest.name or name
    state = SaveJob(name=datasets.validate_name(name), intent="merge" if selected else None)
    action, _, value = metadata.about.partition(":")
    if action == "save_elsewhere":
        await request.restart_job(value, name=state.name, intent=state.intent)
        return
    if action == "save_pairs":
        state.generation = int(value)
    else:
        state.version = (await history.find_run(request.context, int(value))).version.id
    await request.submit_job(state)


@route("action", "save_(merge|add|replace|nothing)")
async def select_save_mode(request: SlackRequest) -> None:
    await request.restart_job(request.value, choice=request.action_id.removeprefix("save_"))


@route("action", "undo_save", in_thread=True)
async def handle_undo(request: SlackRequest) -> None:
    try:
        # Older buttons have a run and a row after the id.
        result = await undo_save(request.context, int(request.value.partition(":")[0]))
        await request.announce(" ".join(wording.describe_undo(result)), build_undo_blocks(result.save_id))
    except AlreadyUndone:
        if not is_replay.get():
            raise
    if message := request.body.get("message"):
        with suppress(ChannelAccessError):
            await request.bot.sender.update(request.dest.channel, message["ts"], remove_undo_button(message))
