"""Attach a file to a job's thread, or say why that could not be done."""

import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bot.operations.runtime.jobs import RetriesExhausted, run_with_retries
from bot.slack.jobs.base import TOKEN_ERRORS, SlackJob
from bot.slack.sender import SlackError
from bot.slack.views.blocks import build_message
from evaluators.catalogue import translate

# The catalogue's reason for each error code of Slack's upload methods.
_REASONS = {
    "file_uploads_disabled": "disabled",
    "file_uploads_except_images_disabled": "images_only",
    **dict.fromkeys(("file_type_not_allowed", "blocked_file_type", "slack_connect_blocked_file_type"), "file_type"),
    "file_upload_size_restricted": "too_large",
    "storage_limit_reached": "storage_full",
    "slack_connect_file_upload_sharing_blocked": "slack_connect",
    **dict.fromkeys(("restricted_action", "posting_to_channel_denied", "ekm_access_denied"), "restricted"),
    "missing_scope": "scope",
}


class Attachment(NamedTuple):
    name: str
    write: Callable[[Path], Awaitable[None]]
    comment: str
    # How to get the file if the upload fails.
    fallback_hint: str


async def send_file(job: SlackJob, step: str, file: Attachment, by_dm: bool = False) -> None:
    """Upload once to the job's thread, or with `by_dm` to its creator.

    If the upload fails, a note is posted instead and the job continues.
    """
    channel = await job.bot.sender.open_dm(job.actor.user) if by_dm else job.actor.channel
    key, thread_ts = f"{step} under {job.state.ts}", None if by_dm else job.thread_ts
    with tempfile.TemporaryDirectory(prefix="gradebot-") as directory:
        await file.write(path := Path(directory) / file.name)
        try:
            await run_with_retries(partial(job.bot.outbox.upload, job, key, channel, path, file.comment, thread_ts))
            return
        except RetriesExhausted as cause:
            reason = translate("attachment.reason.unreachable", code=cause)
        except SlackError as error:
            if str(error) in TOKEN_ERRORS:
                raise
            reason = translate(f"attachment.reason.{_REASONS.get(str(error), 'unknown')}", code=error)
    note = build_message(translate("attachment.failed", name=file.name, reason=reason), file.fallback_hint)
    if by_dm:
        await job.send_once(f"note for {step}", partial(job.post_ephemeral, note))
    else:
        await job.post_reply(f"note for {step}", note)
