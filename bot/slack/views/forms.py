"""Forms. A form is re-rendered whenever its evaluators or target change."""

from collections.abc import Mapping, Sequence

from bot.operations.datasets.datasets import MAX_NAME_LENGTH
from bot.operations.datasets.generate import DEFAULT_PAIR_COUNT
from bot.operations.records import Dataset, Draft
from bot.operations.runs.single_grade import FIELDS, get_required_fields
from bot.operations.runs.targets import DOCS_TARGET
from bot.slack.form_values import FormMetadata, FormValues
from bot.slack.views import blocks as ui
from bot.slack.views.blocks import INPUT_LIMIT, OPTIONS_LIMIT, Block, build_field
from evaluators import Criteria
from evaluators.catalogue import find_template, translate
from evaluators.generation.kinds import EXTRACTION_SHARES, QUESTION_KINDS
from evaluators.generation.languages import LANGUAGE_NAMES
from evaluators.judges import JUDGES
from evaluators.scoring.checks import NamedChecks
from evaluators.scoring.registry import get_evaluator_kind, get_public_kinds
from evaluators.text import truncate_text

PREVIEW_CHARS = 120
REPEAT_OPTIONS = (1, 2, 3, 5, 10)
_FILE_INPUT = ui.build_element("file_input", "file", max_files=1)
_DOCUMENTS_INPUT = ui.build_element("file_input", "documents", max_files=10)


def render_grade_form(inputs: FormValues, metadata: FormMetadata, named: NamedChecks) -> Block:
    blocks = _build_evaluator_inputs(inputs, named)
    # While evaluators are being swapped none is selected, and a removed field would lose its text.
    entered = [field for field in FIELDS if inputs.get_text(field) or field in metadata.held]
    required = {*(get_required_fields(inputs.specs, named) or entered), "prediction"}
    for field in (field for field in FIELDS if field in required):
        if field in metadata.held:
            heading = ui.build_titled_line(translate(f"field.{field}"), f"  {translate('form.held')}")
            blocks.append(ui.build_rich(heading, ui.build_quote(metadata.held[field])))
        else:
            box = ui.build_text_box(field, inputs.get_text(field), multiline=field != "question")
            hints = [code for name in inputs.evaluators if find_template(code := f"form.{field}_for.{name}")]
            blocks.append(ui.build_input(translate(f"field.{field}"), box, " ".join(map(translate, hints))))
    if metadata.thread_messages is None:
        blocks.append(ui.build_note(translate("form.thread_unread")))
    elif metadata.thread_messages:
        blocks.append(ui.build_note(translate("form.thread_history", count=metadata.thread_messages)))
    private = ui.build_checkbox("private", translate("form.private"))
    blocks.append(build_field("form.reply", private, optional=True))
    return ui.build_modal("grade", blocks, metadata)


def render_evaluate_form(
    inputs: FormValues, metadata: FormMetadata, datasets: Sequence[Dataset], targets: Sequence[str], named: NamedChecks
) -> Block:
    target = inputs.get_choice("target")
    target_fields = ("prediction", "retrieved") if target else ()
    columns = [column for column in get_required_fields(inputs.specs, named) if column not in target_fields]
    hint = translate("form.file_hint", columns=columns or "question")
    blocks = [ui.build_input(translate("form.file"), _FILE_INPUT, hint, optional=bool(datasets))]
    if datasets:
        select = _build_dataset_menu(datasets, inputs.get_choice("dataset"))
        blocks.append(build_field("form.dataset", select, optional=True))
    select = ui.build_name_menu("target", translate("form.no_target"), targets, target)
    blocks.append(build_field("form.target", select, optional=True, dispatch_action=True))
    if target:
        blocks += _build_experiment_inputs(inputs, [name for name in targets if name != target])
    if DOCS_TARGET in (target, *inputs.get_choices("more_targets")):
        hint = translate("form.search_hint")
        blocks.append(ui.build_input(translate("form.documents"), _DOCUMENTS_INPUT, hint, optional=True))
    blocks += _build_evaluator_inputs(inputs, named)
    judges = ui.build_name_menu("judge", translate("form.default_judge"), JUDGES, inputs.get_choice("judge"))
    blocks.append(build_field("form.judge", judges, optional=True))
    for name in ("save_as", "suite", "label"):
        box = ui.build_text_box(name, inputs.get_text(name), limit=MAX_NAME_LENGTH)
        blocks.append(build_field(f"form.{name}", box, optional=True))
    blocks.append(build_field("form.trial_label", ui.build_checkbox("trial", translate("form.trial")), optional=True))
    return ui.build_modal("evaluate", blocks, metadata)


def _build_experiment_inputs(inputs: FormValues, targets: Sequence[str]) -> list[Block]:
    options = [ui.build_option(name, name) for name in targets[:OPTIONS_LIMIT]]
    select = ui.build_multi_menu("more_targets", options, inputs.get_choices("more_targets"))
    repeats = ui.build_name_menu("repeats", "1", REPEAT_OPTIONS, inputs.get_choice("repeats"))
    blocks = [build_field("form.more_targets", select, optional=True, dispatch_action=True)] if targets else []
    return [*blocks, build_field("form.repeats", repeats, optional=True)]


def _build_evaluator_inputs(inputs: FormValues, named: NamedChecks) -> list[Block]:
    """Return the menu of the operator's checks and the evaluators, and the options of each chosen evaluator."""
    kinds = get_public_kinds()
    evaluators = [ui.build_option(name, name, kind.summary) for name, kind in kinds.items() if name not in named]
    # Slack's menu may not hold every check, so those that are chosen come first.
    names = sorted(named, key=lambda name: name not in inputs.evaluators)[: OPTIONS_LIMIT - len(evaluators)]
    checks = [ui.build_option(name, name, translate("form.named_check", kind=named[name]["kind"])) for name in names]
    select = ui.build_multi_menu("evaluators", checks + evaluators, inputs.evaluators)
    blocks = [build_field("form.evaluators", select, dispatch_action=True)]
    for kind in (get_evaluator_kind(name) for name in inputs.evaluators if name not in named):
        if "criteria" in kind.options:
            name, criteria = f"criteria.{kind.name}", [ui.build_option(key, key) for key in Criteria]
            select = ui.build_multi_menu(name, criteria, inputs.get_choices(name))
            blocks.append(ui.build_input(translate("form.criteria", evaluator=kind.name), select, optional=True))
        if kind.specific_options:
            box = ui.build_text_box(f"options.{kind.name}", inputs.get_text(f"options.{kind.name}"))
            hint_code = "form.criteria_hint" if "criteria" in kind.options else "form.options_hint"
            hint = translate(hint_code, options=", ".join(kind.options))
            blocks.append(ui.build_input(translate("form.options", evaluator=kind.name), box, hint, optional=True))
    return blocks


def render_generate_form(metadata: FormMetadata, has_model: bool) -> Block:
    count = ui.build_text_box("count", str(DEFAULT_PAIR_COUNT), limit=6)
    blocks = [build_field("form.documents", _DOCUMENTS_INPUT), build_field("form.count", count)]
    available_kinds = [kind for kind in QUESTION_KINDS if has_model or kind in EXTRACTION_SHARES]
    kinds = [ui.build_option(kind, translate(f"kind.{kind}")) for kind in available_kinds]
    blocks.append(build_field("form.kinds", ui.build_element("checkboxes", "kinds", options=kinds), optional=True))
    if has_model:
        languages = ui.build_menu("language", translate("form.same_language"), LANGUAGE_NAMES)
        by_rule = ui.build_checkbox("by_rule", translate("form.by_rule"))
        blocks.append(build_field("form.language", languages, optional=True))
        blocks.append(build_field("form.method", by_rule, optional=True))
    else:
        blocks.append(ui.build_note(translate("form.no_writer")))
    return ui.build_modal("generate", blocks, metadata)


def render_pair_form(
    draft: Draft, texts: Mapping[str, str], metadata: FormMetadata, conflicts: Mapping[str, str] | None = None
) -> Block:
    """Return the form with `texts` in its inputs. `conflicts` has the text that someone else has saved, by field."""
    pair, blocks = draft.pair, []
    for name, text in texts.items():
        box = ui.build_text_box(name, text[:INPUT_LIMIT], multiline=True)
        blocks.append(ui.build_input(translate(f"field.{name}"), box))
        if conflicts and name in conflicts:
            conflict = translate("edit.conflict", theirs=truncate_text(conflicts[name], 2000))
            blocks.append(ui.build_paragraph(f"⚠️ {conflict}", INPUT_LIMIT))
    if draft.flaw:
        keep = ui.build_checkbox("keep", translate("form.keep_pair"))
        blocks.append(build_field("form.keep_pair_label", keep, optional=True))
    blocks += [ui.build_note(f"“{quote}”") for quote in (pair.quote, pair.second_quote) if quote]
    return ui.build_modal("edit_pair", blocks, metadata)


def render_save_form(datasets: Sequence[Dataset], name: str | None, metadata: FormMetadata) -> Block:
    box = ui.build_text_box("name", name, limit=MAX_NAME_LENGTH)
    blocks = [build_field("form.new_dataset", box, optional=bool(datasets))]
    if datasets:
        blocks.append(build_field("form.merge", _build_dataset_menu(datasets), optional=True))
    return ui.build_modal("save", blocks, metadata)


def _build_dataset_menu(datasets: Sequence[Dataset], selected: str | None = None) -> Block:
    choices = {dataset.latest.dataset_id: dataset.latest.name or "" for dataset in datasets}
    return ui.build_menu("dataset", translate("form.choose"), choices, selected)
