"""A local program that reads and writes JSON lines."""

import asyncio
import json
import os
import re
import shutil
import signal
import tempfile
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from evaluators import limits
from evaluators.catalogue import translate
from evaluators.core.cases import Answer
from evaluators.core.trace import MAX_TRACE_TEXT_LENGTH, Trace, TraceStep
from evaluators.datasets.cells import as_text
from evaluators.errors import EndpointDown, InputError
from evaluators.redaction import redact
from evaluators.secrets import resolve_variables, substitute_variables
from evaluators.subprocesses import WATCHDOG_COMMAND, build_subprocess_environment
from evaluators.targets.base import Target
from evaluators.targets.conversation import Conversation
from evaluators.targets.fields import build_request_fields, parse_json_or_text
from evaluators.targets.replies import METRIC_KEYS, parse_answer_fields
from evaluators.targets.settings import CommandSettings
from evaluators.text import truncate_text

_ID_PATTERN = re.compile(r""""id"\s*:\s*("(?:[^"\\]|\\.)*"|\d+)""")
# The bytes at each end of an oversized line that are searched for its id.
_ID_SEARCH_BYTES = 4096
_ANSWER_KEYS = {"prediction", "error", "retrieved", "tool_calls"}


class CommandTarget(Target):
    """Sends every conversation's first question at once, and each later turn after the previous reply.

    stdin is closed after the last question, so the program may answer line by line or after EOF. If it exits or times
    out, the first unanswered question gets the error, and the program is restarted for the rest.
    """

    def __init__(self, settings: CommandSettings, working_directory: Path) -> None:
        self._timeout = settings.timeout
        self._working_directory = working_directory
        # For the latest process: the number of answers, the time of the last one, and the wait since then.
        self._answer_count = 0
        self._last_answer_time = self._wait_seconds = 0.0
        self._command = [substitute_variables(argument, resolve_variables(settings)) for argument in settings.command]
        if not (shutil.which(self._command[0]) or shutil.which(working_directory / self._command[0])):
            raise InputError("target.no_program", program=settings.command[0])

    def receives_column(self, column: str) -> bool:
        return True

    async def ask_all(self, conversations: Sequence[Conversation], halt: asyncio.Event) -> None:
        while not halt.is_set():
            unfinished = [conversation for conversation in conversations if not conversation.is_finished]
            if not unfinished:
                return
            pending = {conversation.case.id: conversation for conversation in unfinished}
            if not (cause := await self._run_process(pending, halt)):
                continue
            failed = pending.pop(next(iter(pending)))
            # A program that reads all input first may have failed on a later question, so retry this one alone.
            if pending and not self._answer_count:
                cause = await self._run_process({failed.case.id: failed}, halt)
            if cause:
                step = TraceStep("command", _build_traced_request(failed), "", self._wait_seconds, error=cause)
                await failed.record(Answer(error=cause), Trace(step.seconds, [step]))
            if not self.is_restarted_between_turns:
                # The program's session state is lost.
                for conversation in unfinished:
                    conversation.restart()

    async def _run_process(self, pending: dict[str, Conversation], halt: asyncio.Event) -> str | None:
        """Run the program on `pending`, which is keyed by case id. Return the cause if it failed.

        On return, `pending` has the questions that were sent and not answered.
        """
        start_process = partial(asyncio.create_subprocess_exec, stdin=PIPE, start_new_session=True)
        environment = build_subprocess_environment() | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        options: dict[str, Any] = {"cwd": self._working_directory, "env": environment, "limit": limits.MAX_REPLY_BYTES}
        with tempfile.TemporaryFile() as stderr_file:
            try:
                process = await start_process(*self._command, stdout=PIPE, stderr=stderr_file, **options)
            except OSError as error:
                raise EndpointDown("target.cannot_start", cause=error.strerror) from None
            self._last_answer_time, self._answer_count, watchdog = time.monotonic(), 0, None
            try:
                if os.name == "posix":
                    watchdog = await start_process(*WATCHDOG_COMMAND, str(process.pid), env={})
                await self._exchange_lines(process, pending, halt)
                # Give the program time to exit cleanly.
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), 0 if pending else 2)
                return None
            except TimeoutError:
                cause = translate("target.timeout", seconds=self._timeout)
            except EOFError:
                stderr_file.seek(max(0, stderr_file.seek(0, os.SEEK_END) - 2000))
                # Redact before truncating, since a partial secret would not be detected.
                stderr_tail = redact(stderr_file.read().decode(errors="replace")).strip()[-400:]
                cause = translate("target.exited", status=process.returncode, stderr=stderr_tail).strip()
            finally:
                self._wait_seconds = time.monotonic() - self._last_answer_time
                if watchdog and watchdog.returncode is None:
                    watchdog.kill()
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
                await process.communicate()
                if watchdog:
                    await watchdog.communicate()
        return cause

    async def _exchange_lines(self, process: Process, pending: dict[str, Conversation], halt: asyncio.Event) -> None:
        stdin = cast(asyncio.StreamWriter, process.stdin)
        stdin.write("".join(f"{_serialize_request(conversation)}\n" for conversation in pending.values()).encode())
        while pending and not halt.is_set():
            is_last_turn = all(conversation.is_on_last_turn for conversation in pending.values())
            if self.is_restarted_between_turns or is_last_turn:
                stdin.close()
            conversation, answer, line = await self._wait_for_answer(process, stdin, pending)
            seconds, self._last_answer_time = time.monotonic() - self._last_answer_time, time.monotonic()
            self._answer_count += 1
            self.has_approximate_latency |= answer.seconds is None and not answer.error
            seconds = seconds if answer.seconds is None else answer.seconds
            traced_reply = truncate_text(line, MAX_TRACE_TEXT_LENGTH)
            step = TraceStep("command", _build_traced_request(conversation), traced_reply, seconds)
            await conversation.record(answer, Trace(seconds, [step]))
            if not (conversation.is_finished or self.is_restarted_between_turns):
                pending[conversation.case.id] = conversation
                stdin.write(b"" if stdin.is_closing() else f"{_serialize_request(conversation)}\n".encode())
        stdin.close()

    async def _wait_for_answer(
        self, process: Process, stdin: asyncio.StreamWriter, pending: dict[str, Conversation]
    ) -> tuple[Conversation, Answer, str]:
        """Return the next answer. A program that answers only after EOF is run once per turn instead."""
        try:
            return await asyncio.wait_for(_read_answer(process, pending), self._timeout)
        except TimeoutError:
            if self._answer_count or stdin.is_closing():
                raise
        stdin.close()
        self._last_answer_time = time.monotonic()
        reply = await asyncio.wait_for(_read_answer(process, pending), self._timeout)
        self.is_restarted_between_turns = True
        return reply


async def _read_answer(process: Process, pending: dict[str, Conversation]) -> tuple[Conversation, Answer, str]:
    """Return the next answer. Lines that answer no pending question are ignored as log output."""
    while process.stdout:
        raw_line, is_complete = await _read_line(process.stdout)
        if not raw_line:
            break
        line = raw_line.decode(errors="replace").strip()
        if not is_complete:
            id_tokens = set(_ID_PATTERN.findall(line))
            for key in pending:
                if id_tokens & {key, json.dumps(key), json.dumps(key, ensure_ascii=False)}:
                    error = translate("limit.reply", limit=limits.MAX_REPLY_BYTES // limits.MB)
                    return pending.pop(key), Answer(error=error), ""
            continue
        reply = parse_json_or_text(line)
        is_answer = isinstance(reply, dict) and bool(reply.keys() & _ANSWER_KEYS)
        if is_answer and (conversation := pending.pop(as_text(reply.get("id")) or "", None)):
            answer = parse_answer_fields(reply, line)
            return conversation, Answer(error=truncate_text(answer.error, 500)) if answer.error else answer, line
    await process.wait()
    raise EOFError


def _build_traced_request(conversation: Conversation) -> dict[str, str]:
    """Return the request to store. A single-turn request omits the session and the row's own fields."""
    is_single_turn = not (conversation.case.messages or conversation.case.turn)
    return {"request": _serialize_request(conversation, ("session", "messages", "context") if is_single_turn else ())}


async def _read_line(output: asyncio.StreamReader) -> tuple[bytes, bool]:
    """Return the next line and whether it is complete. A line over the limit is reduced to its head and tail."""
    head = tail = b""
    while True:
        try:
            line = await output.readuntil()
        except asyncio.IncompleteReadError as error:
            line = error.partial
        except asyncio.LimitOverrunError as overrun:
            chunk = await output.readexactly(overrun.consumed)
            head, tail = head or chunk[:_ID_SEARCH_BYTES], (tail + chunk)[-_ID_SEARCH_BYTES:]
            continue
        return (head + (tail + line)[-_ID_SEARCH_BYTES:], False) if head else (line, True)


def _serialize_request(conversation: Conversation, omitted_keys: Collection[str] = ()) -> str:
    """Return the request's JSON line. It has no answer key, so that a program may log it or extend it."""
    fields = build_request_fields(conversation.case, conversation.session)
    excluded_keys = {*_ANSWER_KEYS, *METRIC_KEYS, *omitted_keys}
    return json.dumps({key: value for key, value in fields.items() if key not in excluded_keys})
