"""The buttons and forms on a flagged row, and on /gradebot judge."""

from bot.operations.records import ReviewKind
from bot.operations.reviews import failure_cases, judge_calibration, reviews
from bot.operations.reviews.reviews import ReviewSubject
from bot.operations.runtime.context import Context
from bot.operations.suites import suites
from bot.slack.form_values import FormValues
from bot.slack.jobs.export import ExportJob
from bot.slack.jobs.review import CommentJob, ExampleTrialJob, ReferenceFixJob
from bot.slack.jobs.thread import NextPageJob
from bot.slack.router import FormErrors, SlackRequest, route
from bot.slack.views import reviews as views
from bot.slack.views.blocks import INPUT_LIMIT
from bot.slack.views.datasets import build_undo_blocks
from evaluators import InputError
from evaluators.catalogue import translate
from evaluators.text import truncate_text

_PASSING_ACTIONS = ("actually_correct", "spot_correct", "spot_pass")
_FAILING_ACTIONS = ("actually_incorrect", "spot_incorrect", "spot_fail")


async def _load_subject(context: Context, value: str) -> ReviewSubject:
    return await reviews.load_review_subject(context, *map(int, value.split(":")[:3]))


def _read_references(original: list[str], inputs: FormValues) -> list[str]:
    """Return the edited references. Those that the form could not show stay as they were."""
    edited = [
        inputs.get_text(f"reference.{index}")
        or (text if index >= views.MAX_REFERENCES or len(text) > INPUT_LIMIT else "")
        for index, text in enumerate(original)
    ]
    return list(dict.fromkeys(text for text in (*edited, inputs.get_text("another") or "") if text.strip()))


@route("action", "|".join(["agree", "undo_review", *_PASSING_ACTIONS, *_FAILING_ACTIONS]))
async def record_review(request: SlackRequest) -> None:
    action, subject = request.action_id, await _load_subject(request.context, request.value)
    if is_undo := action == "undo_review":
        await reviews.withdraw_review(request.context, subject)
    else:
        passed = request.value.endswith(":1") if action == "agree" else action in _PASSING_ACTIONS
        kind: ReviewKind = "spot_check" if action.startswith("spot_") else "review"
        await reviews.submit_review(request.context, subject, passed, kind)
    # An ephemeral message cannot be re-rendered.
    if request.body["container"].get("is_ephemeral"):
        code = "review.undone" if is_undo else "review.recorded"
        await request.reply(translate(code, row=subject.graded.row.number))


@route("action", "comment|add_reason", in_thread=True)
async def open_text_form(request: SlackRequest) -> None:
    name, subject = request.action_id.removeprefix("add_"), await _load_subject(request.context, request.value)
    row_reviews = subject.summary.get_row_reviews(subject.graded.row.number, subject.result.evaluator)
    if name == "reason" and all(review.person != request.dest.user for review in row_reviews):
        raise InputError("review.not_yours")
    await request.open_form(views.render_text_form(name, subject, request.build_metadata(request.value)))


@route("view", "comment|reason")
async def submit_text(request: SlackRequest) -> None:
    await request.accept()
    inputs, metadata = request.read_form()
    subject, text = await _load_subject(request.context, metadata.about), inputs.get_text("text") or ""
    if request.body["view"]["callback_id"] == "reason":
        await reviews.set_review_reason(request.context, subject, text)
    else:
        await request.submit_job(CommentJob(run=subject.summary.run.id, row=subject.graded.row.number, text=text))


@route("action", "fix_reference", in_thread=True)
async def open_fix_form(request: SlackRequest) -> None:
    subject = await _load_subject(request.context, request.value)
    case = await reviews.load_editable_case(request.context, subject)
    suite_names = list(map(str, await reviews.list_affected_suites(request.context, subject)))
    metadata = request.build_metadata(f"{request.value}:{case.fingerprint}")
    await request.open_form(views.render_fix_form(subject, case, suite_names, metadata))


@route("view", "fix")
async def submit_fix(request: SlackRequest) -> None:
    inputs, metadata = request.read_form()
    should_retire = inputs.get_choices("retire")
    submitted = [text for name, text in inputs.values.items() if name.startswith(("reference.", "another")) and text]
    initial = [block.get("element", {}).get("initial_value") for block in request.body["view"]["blocks"]]
    if not should_retire and (not "".join(submitted).strip() or submitted == list(filter(None, initial))):
        raise FormErrors({"reference.0": translate("form.reference_needed")})
    result_key, _, fingerprint = metadata.about.rpartition(":")
    try:
        subject = await _load_subject(request.context, result_key)
        case = await reviews.load_editable_case(request.context, subject, fingerprint)
    except InputError as error:
        raise FormErrors({"another" if "another" in inputs.values else "retire": error}) from None
    await request.accept()
    references = [] if should_retire else _read_references(views.get_editable_references(subject, case) or [], inputs)
    run, row, evaluator = map(int, result_key.split(":"))
    state = ReferenceFixJob(run=run, row=row, evaluator=evaluator, references=references, base_fingerprint=fingerprint)
    await request.submit_job(state)


@route("action", "more_rows")
async def show_more_rows(request: SlackRequest) -> None:
    dest, ts = request.dest, request.body["container"]["message_ts"]
    state = NextPageJob(run=int(request.value), button_ts=ts).with_destination(dest)
    await request.bot.jobs.submit(request.context, f"more {dest.channel} {ts}", state)


@route("action", "export_reviews|try_examples|drop_examples|judge_check")
async def handle_judge_action(request: SlackRequest) -> None:
    suite_id, check = request.value.split(":", 1)
    suite = await suites.find_suite(request.context, int(suite_id))
    agreement = await judge_calibration.load_judge_agreement(request.context, suite, check)
    check_id = agreement.check.id
    if request.action_id == "judge_check":
        await request.reply(views.render_agreement(agreement), replace=True)
    elif request.action_id == "export_reviews":
        await request.submit_job(ExportJob(format="csv", reviews_of=suite.id, check=check_id))
    elif request.action_id == "try_examples":
        await request.submit_job(ExampleTrialJob(suite=suite.id, check=check_id), f"lesson {suite.id} {check_id} ")
    elif await judge_calibration.set_judge_examples(request.context, suite.id, check, []):
        await request.announce(translate("learning.dropped", name=agreement.title))


@route("action", "add_to_suite", in_thread=True)
async def open_case_form(request: SlackRequest) -> None:
    subject = await reviews.load_review_subject(request.context, *request.ids)
    if not (candidates := [suite for suite, _ in await failure_cases.list_extendable_suites(request.context)]):
        raise InputError("monitor.case.no_suite")
    await request.open_form(views.render_new_case_form(subject, candidates, request.build_metadata(request.value)))


@route("view", "new_case")
async def submit_case(request: SlackRequest) -> None:
    inputs, metadata = request.read_form()
    run, row, check_index = map(int, metadata.about.split(":"))
    question, reference = inputs.get_stripped_text("question"), inputs.get_stripped_text("reference")
    flags = (bool(inputs.get_choices(name)) for name in ("decline", "check"))
    suite_id = int(inputs.get_choice("suite") or 0)
    new_case = failure_cases.NewCaseRequest(run, row, check_index, suite_id, question, reference, *flags)
    try:
        await failure_cases.validate_new_case(request.context, new_case)
    except InputError as error:
        raise FormErrors({getattr(error, "field", "suite"): error}) from None
    await request.accept()
    added = await failure_cases.add_case_to_suite(request.context, new_case)
    name, answer = added.suite.name, truncate_text(reference, 300) or translate("monitor.case.decline")
    sentences = [
        translate("monitor.case.added" if added.is_new else "monitor.case.updated", row=row, suite=name, answer=answer),
        translate("monitor.case.check_added", check=added.added_check) if added.added_check else "",
        "" if suites.can_run_suite(added.suite) else translate("monitor.case.no_target", suite=name),
        translate("saving.followed", suites=[name, *added.other_suites]) if added.other_suites else "",
    ]
    await request.announce(" ".join(filter(None, sentences)), build_undo_blocks(added.save_id))
