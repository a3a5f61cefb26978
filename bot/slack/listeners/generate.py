"""/genqa, and reviewing its pairs."""

from collections.abc import Mapping

from bot.operations.datasets import generate, pair_reviews
from bot.operations.datasets.pair_reviews import EditConflict, PairEdit, digest_text, get_editable_texts
from bot.slack.form_values import FormMetadata, FormValues
from bot.slack.jobs.generate import GenerateJob, rerender_generation
from bot.slack.router import FormErrors, SlackRequest, route
from bot.slack.views import forms, pairs
from bot.slack.views.blocks import INPUT_LIMIT
from evaluators.catalogue import translate
from evaluators.errors import InputError
from evaluators.generation.kinds import QUESTION_KINDS
from evaluators.text import replace_surrogates


async def _show_page(request: SlackRequest, generation_id: int, number: int, replace: bool = True) -> None:
    generation = await generate.find_generation(request.context, generation_id)
    passages = await generate.load_generation_passages(request.context, generation)
    await request.reply(pairs.render_pair_page(generation, passages, number), replace)


def _read_edit(number: int, inputs: FormValues, metadata: FormMetadata) -> PairEdit:
    """Return the changed fields. Text that the form truncated keeps its full value unless edited."""
    digests = metadata.shown_digests
    submitted = {name: replace_surrogates(inputs.get_text(name) or "") for name in digests}
    texts = {name: text.strip() for name, text in submitted.items() if digest_text(text) != digests[name]}
    return PairEdit(number, texts, metadata.base_digests, True if inputs.get_choices("keep") else None)


def _add_digests(metadata: FormMetadata, texts: Mapping[str, str]) -> FormMetadata:
    """Return a copy of `metadata` with the digests of `texts`, both in full and as displayed."""
    shown_digests = metadata.shown_digests | {name: digest_text(text[:INPUT_LIMIT]) for name, text in texts.items()}
    base_digests = metadata.base_digests | {name: digest_text(text) for name, text in texts.items()}
    return metadata.model_copy(update={"shown_digests": shown_digests, "base_digests": base_digests})


async def _save_edit(request: SlackRequest, generation_id: int, edit: PairEdit) -> None:
    await pair_reviews.save_pair_edit(request.context, generation_id, edit)
    await _show_page(request, generation_id, edit.number)
    await rerender_generation(request.bot, request.context, generation_id)


@route("command", "/genqa")
async def open_generate_form(request: SlackRequest) -> None:
    has_model = request.context.settings.models.is_available
    await request.open_form(forms.render_generate_form(request.build_metadata(), has_model))


@route("view", "generate")
async def submit_generation(request: SlackRequest) -> None:
    inputs, _ = request.read_form()
    count = (inputs.get_text("count") or "").strip()
    if not (count.isdecimal() and 1 <= int(count) <= generate.MAX_PAIRS):
        raise FormErrors({"count": translate("generate.count", most=generate.MAX_PAIRS)})
    await request.accept()
    files = await request.bot.get_file_names(inputs.get_choices("documents"))
    language, by_rule = inputs.get_choice("language"), bool(inputs.get_choices("by_rule"))
    kinds = [kind for kind in QUESTION_KINDS if kind in inputs.get_choices("kinds")]
    state = GenerateJob(files=files, count=int(count), language=language, by_rule=by_rule, kinds=kinds)
    await request.submit_job(state)


@route("action", "use_header")
async def apply_header(request: SlackRequest) -> None:
    line = FormValues.from_state(request.body["state"]).by_name.get_choice("header")
    await request.restart_job(request.value, header_line=line and int(line))


@route("action", "cancel_pairs")
async def cancel_generation(request: SlackRequest) -> None:
    await generate.cancel_generation(request.context, int(request.value))


@route("action", "(resume|fill)_pairs")
async def continue_pairs(request: SlackRequest) -> None:
    generation_id, mode = int(request.value), request.action_id.removesuffix("_pairs")
    if not (stored := await generate.find_generation_job_state(request.context, generation_id)):
        raise InputError("generate.gone")
    # The new job updates the original job's message, but inherits neither its approval nor its checkpoints.
    fields = GenerateJob.model_validate_json(stored).model_dump(exclude={"approved", "request", "checkpoints"})
    state = GenerateJob.model_validate(fields | {"generation": generation_id, "continuing": mode})
    if not await request.bot.jobs.submit_exclusive(request.context, f"generation {generation_id} ", request.key, state):
        raise InputError("generate.at_work")


@route("action", "(update|retire)_cases?|(previous|next)_cases")
async def handle_stale_action(request: SlackRequest) -> None:
    verb, (ticket, _, number) = request.action_id.partition("_")[0], request.value.partition("|")
    if verb in ("previous", "next"):
        await request.restart_job(ticket, start=int(number))
    else:
        await request.restart_job(ticket, choice=verb, position=int(number) if number else None)


@route("action", "(review|previous|next)_pairs|(drop|keep|edit)_pair")
async def review_pair(request: SlackRequest) -> None:
    name, (generation_id, number) = request.action_id, request.ids
    if name == "edit_pair":
        draft = (await generate.find_generation(request.context, generation_id)).drafts[number - 1]
        texts = get_editable_texts(draft.pair)
        metadata = _add_digests(request.build_metadata(request.value), texts)
        await request.open_form(forms.render_pair_form(draft, texts, metadata))
    elif name in ("drop_pair", "keep_pair"):
        await _save_edit(request, generation_id, PairEdit(number, is_kept=name == "keep_pair"))
    else:
        await _show_page(request, generation_id, number, replace=name != "review_pairs")


@route("view", "edit_pair")
async def submit_pair_edit(request: SlackRequest) -> None:
    inputs, metadata = request.read_form()
    generation_id, number = map(int, metadata.about.split(":"))
    edit = _read_edit(number, inputs, metadata)
    try:
        errors = await pair_reviews.validate_pair_edit(request.context, generation_id, edit)
    except EditConflict as conflict:
        # The form now shows the other person's text, so submitting it again is a choice to replace that.
        submitted = {name: inputs.get_text(name) or "" for name in metadata.shown_digests}
        form = forms.render_pair_form(conflict.draft, submitted, _add_digests(metadata, conflict.texts), conflict.texts)
        return await request.accept(response_action="update", view=form)
    except InputError as error:
        errors = {"question": error.notice}
    if errors:
        raise FormErrors(errors)
    await request.accept()
    return await _save_edit(request, generation_id, edit)
