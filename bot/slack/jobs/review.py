"""Jobs that reviewers start: a comment, a reference fix, a question in a thread, or a trial of examples."""

from bot.assistant.answers import answer_question
from bot.operations.discussion import discussion
from bot.operations.records import ThreadMessage
from bot.operations.reviews import judge_calibration, reviews
from bot.operations.runs import history
from bot.reports import wording
from bot.slack.jobs.base import SlackJob, SlackJobState
from bot.slack.jobs.progress import show_progress
from bot.slack.jobs.thread import use_run_thread
from bot.slack.views import reviews as views
from bot.slack.views.blocks import build_message
from bot.slack.views.datasets import build_undo_blocks
from evaluators import InputError
from evaluators.catalogue import translate


class CommentJob(SlackJobState):
    kind = "comment"

    run: int
    row: int
    text: str


class ReferenceFixJob(SlackJobState):
    """New references for a row. With none, its question is retired."""

    kind = "fix"

    run: int
    row: int
    evaluator: int
    references: list[str]
    # The fingerprint of the case that the form showed.
    base_fingerprint: str | None = None
    outcome: list[str] = []
    save_id: int | None = None


class QuestionJob(SlackJobState):
    kind = "question"

    run: int
    text: str
    # The rows that have a message in the thread.
    shown: list[int]
    answer: list[str] = []
    # The rows that the answer is about.
    about: list[int] = []


class ExampleTrialJob(SlackJobState):
    kind = "lesson"

    suite: int
    # The id of the check whose judge gets the examples. None means the first.
    check: str | None = None
    adopt: bool = False


async def run_comment_job(job: SlackJob[CommentJob]) -> None:
    state, user = job.state, job.actor.user
    await history.find_run(job.context, state.run)
    await use_run_thread(job, state.run)
    ts = await job.post_reply("comment", views.render_comment(user, state.row, state.text))
    await discussion.store_thread_message(job.context, state.run, ThreadMessage(ts, user, state.text, [state.row]), ts)


async def run_fix_job(job: SlackJob[ReferenceFixJob]) -> None:
    context, state = job.context, job.state
    if not state.outcome:
        subject = await reviews.load_review_subject(context, state.run, state.row, state.evaluator)
        change = await reviews.fix_case(context, subject, state.references, state.base_fingerprint)
        state.outcome = [_describe_case_change(change, state.row)]
        state.outcome += [translate("saving.followed", suites=change.suites)] if change.suites else []
        state.save_id = change.save_id
        await job.save()
    await use_run_thread(job, state.run)
    await job.post_reply("outcome", build_message(*state.outcome, blocks=build_undo_blocks(state.save_id)))


async def run_question_job(job: SlackJob[QuestionJob]) -> None:
    context, state = job.context, job.state
    if not state.answer:
        try:
            summary = await history.summarise_run(context, state.run)
            response = await answer_question(context, summary, state.text, state.shown, job.id)
            state.answer, state.about = response.lines, list(response.rows)
        except InputError as error:
            state.answer = [str(error)]
        await job.save()
    ts = await job.post_reply("answer", build_message(*state.answer))
    await discussion.store_bot_reply(context, state.run, ts, discussion.DiscussionReply(state.answer, state.about))
    # The stored remarks follow the messages' edits and their deletion. These copies would not.
    state.text, state.answer = "", []


def _describe_case_change(change: reviews.CaseChange, row: int) -> str:
    dataset = translate("summary.dataset", name=change.version.name, version=change.version.number)
    if not (regraded := change.regraded):
        return translate("review.question_retired", row=row, dataset=dataset)
    verdict, reasoning = wording.format_judge_verdict(regraded.result), regraded.result.grade.reasoning or ""
    run = regraded.summary.run.id
    return translate("review.reference_fixed", row=row, dataset=dataset, run=run, verdict=verdict, reasoning=reasoning)


async def run_example_trial_job(job: SlackJob[ExampleTrialJob]) -> None:
    state = job.state
    try:
        async with show_progress(job):
            trial = await judge_calibration.try_judge_examples(job.context, state.suite, state.check)
    except InputError as error:
        # If the trial did not start, only the user is told.
        if not state.checkpoints:
            raise
        return await job.show(f"⚠️ {error}")
    if state.adopt:
        await judge_calibration.set_judge_examples(job.context, state.suite, state.check, trial.examples)
    return await job.show(views.render_example_trial(trial, None if state.adopt else job.ticket))
