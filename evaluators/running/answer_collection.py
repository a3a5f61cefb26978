"""Collect a target's answers for the unanswered rows."""

from collections.abc import Container
from itertools import chain

from evaluators.catalogue import Notice, translate
from evaluators.core.cases import NO_METADATA, Answer, Row, Usage
from evaluators.core.trace import Trace, TraceStep
from evaluators.errors import EndpointDown
from evaluators.models.failures import HaltedError
from evaluators.models.prices import TokenCounts
from evaluators.redaction import find_references, may_contain_reference, redact, seal, unseal, use_column_secrets
from evaluators.running.sink import ResultSink
from evaluators.running.state import RunState
from evaluators.secrets import classify_field, get_secret_name
from evaluators.targets.base import Target
from evaluators.targets.conversation import AnswerCallback, Conversation

# At this count, the target is considered down.
MAX_CONSECUTIVE_ERRORS = 20


async def collect_answers(name: str, target: Target, sink: ResultSink, state: RunState) -> None:
    """Save each answer to `sink` with its secrets sealed. Stop the run if `target` is down."""
    consecutive_errors: list[str] = []
    # The rows of the current page that have a secret, as the sink has them.
    sealed_rows: dict[int, Row] = {}

    async def save_answer(row: Row, answer: Answer, trace: Trace | None) -> None:
        row = sealed_rows.get(row.number, row)
        seconds = trace.seconds if trace and answer.seconds is None else answer.seconds
        answer = answer._replace(prediction_b=row.answer.prediction_b, seconds=seconds)
        if trace and (billed_steps := [step for step in trace.steps if step.input_tokens or step.output_tokens]):
            answer = await _add_usage(answer, billed_steps, sink)
        with use_column_secrets(find_references(row) if row.number in sealed_rows else ()):
            answer, trace = seal(answer._replace(error=redact(answer.error))), redact(trace)
        await sink.save_answer(row._replace(answer=answer), trace)
        state.answered += 1
        # A skipped turn has no trace, and does not show whether the target is down.
        if trace and target.detects_outages:
            consecutive_errors[:] = [*consecutive_errors, answer.error] if answer.error else []
        if len(consecutive_errors) >= MAX_CONSECUTIVE_ERRORS:
            state.halt.set()

    try:
        await target.open()
        async for page in sink.iter_unanswered():
            if state.halt.is_set():
                break
            sealed_rows = {row.number: row for rows in page for row in rows if may_contain_reference(row)}
            if column := _find_missing_column(page, sealed_rows, target):
                state.stop(Notice("secrets.missing_column", column=column, name=name))
                break
            conversations = [
                await _open_conversation(rows, save_answer) if sealed_rows else Conversation(rows, save_answer)
                for rows in page
            ]
            # A reply may quote any row's credential, and an excerpt of it is redacted before it is truncated.
            with use_column_secrets():
                await target.ask_all(conversations, state.halt)
    except HaltedError:
        pass
    except EndpointDown as error:
        state.stop(error.notice)
    finally:
        await target.close()
        await sink.save_grades()
    if len(consecutive_errors) >= MAX_CONSECUTIVE_ERRORS or (consecutive_errors and not await sink.has_answers()):
        state.stop(Notice("target.down", name=name, cause=consecutive_errors[-1]))


def _find_missing_column(page: list[list[Row]], sealed_rows: Container[int], target: Target) -> str | None:
    """Return a column that `target` is sent, and whose credential this process lacks or an export has redacted."""
    for row in chain.from_iterable(page):
        for key, text in row.case.metadata.items():
            is_redacted = text.startswith("${") and classify_field(key) and text == f"${{{get_secret_name(key)}}}"
            is_missing = is_redacted or (row.number in sealed_rows and may_contain_reference(unseal(text)))
            if is_missing and target.receives_column(key):
                return key
    return None


async def _open_conversation(rows: list[Row], deliver: AnswerCallback) -> Conversation:
    """Return the conversation with its real text. If a secret in it is unavailable, its rows get an error instead."""
    rows = unseal(rows)
    cases = (row.case._replace(references=(), reference_json=None, metadata=NO_METADATA) for row in rows)
    if not (unresolved := find_references([case._replace(assertions=(), expected_tools=None) for case in cases])):
        return Conversation(rows, deliver)
    for row in rows:
        if row.answer.prediction is None and not row.answer.error:
            await deliver(row, Answer(error=translate("secrets.unavailable", name=unresolved[0][0])), None)
    return Conversation([], deliver)


async def _add_usage(answer: Answer, billed_steps: list[TraceStep], sink: ResultSink) -> Answer:
    """Return `answer` with the token usage of `billed_steps`, and their cost if the model has a price."""
    step_tokens = (TokenCounts(step.input_tokens, step.output_tokens, *step.cache_tokens) for step in billed_steps)
    tokens = sum(step_tokens, TokenCounts())
    price = await sink.get_price(billed_steps[0].to)
    usage = Usage(len(billed_steps), 0, tokens.input, tokens.output)
    return answer._replace(usage=usage, cost=price.compute_cost(tokens) if price else None)
