"""Reply to an unknown or disallowed request. It is a job so that a redelivered request gets only one reply."""

from bot.slack.jobs.base import SlackJob, SlackJobState
from bot.slack.views.help import render_help


class HelpJob(SlackJobState):
    kind = "help"

    refusal: str | None = None


async def run_help_job(job: SlackJob[HelpJob]) -> None:
    await job.post_ephemeral(job.state.refusal or render_help(job.services.settings.models))
