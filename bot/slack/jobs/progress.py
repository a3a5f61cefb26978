"""Show a job's progress in its message."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from bot.operations.datasets.model_generation import GenerationProgress
from bot.operations.runs.runner import Progress
from bot.operations.runtime.jobs import TransientError
from bot.slack.jobs.base import SlackJob
from bot.slack.sender import SlackError
from bot.slack.views import pairs, runs
from bot.slack.views.blocks import SlackMessage, build_message
from evaluators.catalogue import Notice

# Seconds between updates, for each job that is showing progress. Slack allows 50 a minute in all.
UPDATE_INTERVAL_SECONDS = 1.5


@asynccontextmanager
async def show_progress(job: SlackJob) -> AsyncIterator[None]:
    """Keep the job's message at the latest progress that its operations report. They never wait for Slack."""
    latest: Progress | GenerationProgress | Notice | None = None
    done = asyncio.Event()

    async def update_message() -> None:
        displayed = None
        while not done.is_set():
            if latest and (message := _render_progress(latest)) != displayed:
                displayed = message
                if job.state.ts:
                    await job.bot.sender.try_update(job.actor.channel, job.state.ts, message)
                else:
                    # The job's result reports the failure if it persists.
                    with suppress(TransientError, SlackError):
                        await job.show(message)
            with suppress(TimeoutError):
                interval = UPDATE_INTERVAL_SECONDS * len(job.bot.progress_job_ids) if displayed else 0.1
                await asyncio.wait_for(done.wait(), interval)

    def set_progress(progress: Progress | GenerationProgress | Notice) -> None:
        nonlocal latest
        latest = progress

    job.report_progress = set_progress
    job.bot.progress_job_ids.add(job.id)
    task = asyncio.create_task(update_message())
    try:
        yield
    finally:
        # Cancelling the task could let an in-flight update overwrite the summary.
        done.set()
        await task
        job.bot.progress_job_ids.discard(job.id)


def _render_progress(progress: Progress | GenerationProgress | Notice) -> SlackMessage:
    if isinstance(progress, Notice):
        return build_message(str(progress))
    return runs.render_progress(progress) if isinstance(progress, Progress) else pairs.render_pair_progress(*progress)
