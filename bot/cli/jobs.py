"""Run an operation in the foreground, with its progress and its request for approval."""

import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

import click

from bot.cli.common import UNFINISHED, exit_with_error
from evaluators.catalogue import Notice, translate
lazy from bot.operations.datasets.model_generation import GenerationProgress
lazy from bot.operations.runs.runner import Progress
lazy from bot.operations.runtime.context import Context
lazy from bot.operations.runtime.spending import ApprovalRequired, SpendingDeclined
lazy from bot.reports import wording

LOG_INTERVAL_SECONDS = 10


async def run_job[T](context: Context, call: Callable[[], Awaitable[T]]) -> T:
    """Return the result of `call`. If it needs approval, ask, and call it again with the decision."""
    context.job.report_progress = progress_line = _ProgressLine()
    while True:
        try:
            try:
                return await call()
            finally:
                progress_line.clear()
        except ApprovalRequired as question:
            is_approved = _ask_approval(wording.format_approval_question(question))
            context.job.state.approved, context.job.state.request = is_approved, None if is_approved else "decline"
        except SpendingDeclined as declined:
            exit_with_error(str(declined), UNFINISHED)


def _ask_approval(question: str) -> bool:
    """Return the user's decision. Ctrl-C, SIGTERM and the end of input decline."""
    with ExitStack() as stack:
        # The prompt blocks the event loop, so the loop's handlers would see a signal only after the answer.
        # Only the main thread can replace them.
        with suppress(ValueError):
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(-1))
            for signum in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, signum, signal.signal(signum, signal.default_int_handler))
        try:
            return click.confirm(question, err=True)
        except click.Abort, KeyboardInterrupt:
            click.echo(err=True)
            return False


class _ProgressLine:
    """Rewrites one line on a terminal. Elsewhere it prints a line at most every `LOG_INTERVAL_SECONDS`."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._shown_at: float | None = None

    def __call__(self, progress: Progress | GenerationProgress | Notice) -> None:
        if self._is_terminal or self._shown_at is None or time.monotonic() - self._shown_at > LOG_INTERVAL_SECONDS:
            self._shown_at, line = time.monotonic(), _format_progress(progress)
            click.echo(f"\r{line}\x1b[K" if self._is_terminal else line, err=True, nl=not self._is_terminal)

    def clear(self) -> None:
        if self._is_terminal:
            click.echo("\r\x1b[K", err=True, nl=False)


def _format_progress(progress: Progress | GenerationProgress | Notice) -> str:
    if isinstance(progress, Notice):
        return str(progress)
    if isinstance(progress, Progress):
        stage = translate(f"stage.{progress.stage}", **vars(progress))
        return f"{translate('summary.run', run=progress.run.id)}: {stage}"
    return translate("generate.progress", kept=progress.accepted_count, wanted=progress.target_count)
