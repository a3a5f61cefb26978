"""Assemble a trace's spans into one case and its answer."""

from collections import Counter
from collections.abc import Sequence

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case, Chat, Message, ToolCall
from evaluators.text import truncate_text
from evaluators.traces.spans import Span

MAX_ATTRIBUTE_COUNT = 60
MAX_ATTRIBUTE_LENGTH = 200


def assemble_trace(trace_id: str, spans: Sequence[Span]) -> tuple[Case, Answer]:
    """Return the trace's case and answer. `spans` may be in any order, and one must have `is_request`.

    The outermost step with a question supplies the question and the answer, because a model's prompt is often a
    template. Without such a step, the last model call supplies them.
    """
    outermost_first = sorted(spans, key=lambda span: (not span.is_root, span.start, -span.end))
    metadata, first = _collect_metadata(outermost_first), outermost_first[0]
    seconds = max(0, (first.end if first.is_root else max(span.end for span in spans)) - first.start) / 1e9
    if not any(span.has_question for span in spans):
        cause = next(span.error for span in outermost_first if span.is_request)
        return Case(trace_id, metadata=metadata), Answer(error=cause, seconds=seconds)
    models = sorted((span for span in spans if span.kind == "model" and span.has_question), key=lambda span: span.end)
    steps = [span for span in outermost_first if span.kind == "step" and _encloses_models(span, models)]
    step = next((span for span in steps if span.has_question and not span.is_asked_raw), None)
    step_output = next((text for span in steps if (text := _get_step_output(span)) is not None), None)
    # A later call, such as a guardrail's, did not write the answer.
    answering_models = [span for span in models if step_output and _get_assistant_text(span.replied) == step_output]
    model = (answering_models or models)[-1] if models else None
    source = step or model or next(span for span in outermost_first if span.has_question)
    before, question, after = _split_at_question(source.asked)
    if step and model:
        history, prompt, after = _split_at_question(model.asked)
        before = before or (history if question in prompt else ())

    calls = _merge_tool_calls(spans, models, after)
    # A failed step returned nothing to the user, whatever a model generated inside it.
    root_steps = [span for span in steps if span.is_root]
    step_error = next((span.error for span in (*root_steps, source) if span.error), None)
    prediction = error = None
    if not step_error and step_output != "":
        prediction = step_output or _get_assistant_text((model or source).replied)
    if prediction is None and (step_error or not calls):
        error = step_error or next((span.error for span in spans if span.error), None)
        # A step or a model that returned an empty message has answered, and a check can fail that.
        error = error or (None if step_output == "" or (model and model.replied) else translate("traffic.no_answer"))
    prediction = None if error else prediction or ""
    passages, chat = _collect_passages(spans), Chat(after=after) if after else None
    answer = Answer(prediction, retrieved=passages, error=error, tool_calls=calls, seconds=seconds, chat=chat)
    return Case(trace_id, question, metadata=metadata, messages=before), answer


def _encloses_models(step: Span, models: Sequence[Span]) -> bool:
    """Return whether `step` covers the whole request, and not a part such as query rewriting."""
    return step.is_root or all(step.start <= model.start and model.end <= step.end for model in models)


def _split_at_question(messages: Sequence[Message]) -> tuple[tuple[Message, ...], str, tuple[Message, ...]]:
    index = max(index for index, message in enumerate(messages) if message.role == "user" and message.content.strip())
    return tuple(messages[:index]), messages[index].content, tuple(messages[index + 1 :])


def _get_step_output(step: Span) -> str | None:
    """Return the step's output text, which may be empty, or None if it was not recorded."""
    if step.is_replied_raw or not step.replied:
        return None
    return _get_assistant_text(step.replied) or (None if step.replied[-1].tool_calls else "")


def _get_assistant_text(messages: Sequence[Message]) -> str | None:
    texts = (message.content for message in reversed(messages) if message.role == "assistant")
    return next(filter(None, texts), None)


def _merge_tool_calls(spans: Sequence[Span], models: Sequence[Span], after: Sequence[Message]) -> tuple[ToolCall, ...]:
    """Return each call once, though a model's reply, the tool's own span and the next prompt may all record it."""
    sources = (
        [call for model in models for message in model.replied for call in message.tool_calls],
        [span.call for span in sorted(spans, key=lambda span: span.start) if span.call],
        [call for message in after for call in message.tool_calls],
    )
    calls: list[ToolCall] = []
    for source_calls in sources:
        unmatched_counts = Counter(call.name for call in calls)
        for call in source_calls:
            unmatched_counts[call.name] -= 1
            if unmatched_counts[call.name] < 0:
                calls.append(call)
    return tuple(calls)


def _collect_passages(spans: Sequence[Span]) -> tuple[str, ...] | None:
    retrievals = [span.passages for span in sorted(spans, key=lambda span: span.end) if span.passages is not None]
    return tuple(dict.fromkeys(text for passages in retrievals for text in passages)) if retrievals else None


def _collect_metadata(outermost_first: Sequence[Span]) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for span in outermost_first:
        for key, value in span.attributes.items():
            if len(metadata) < MAX_ATTRIBUTE_COUNT or key == "session":
                metadata.setdefault(key, truncate_text(value, MAX_ATTRIBUTE_LENGTH))
    return metadata
