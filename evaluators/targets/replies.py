"""Build an `Answer` from the text and tool calls in a target's reply."""

from collections.abc import Mapping
from typing import Any

from evaluators.catalogue import translate
from evaluators.core.cases import Answer
from evaluators.datasets.answers import as_answer, extract_message_text
from evaluators.datasets.calls import MalformedCellError, parse_actual_calls
from evaluators.datasets.cells import as_amount, as_passages, as_text
from evaluators.datasets.chats import extract_reply_calls

METRIC_KEYS = ("seconds", "first_token_seconds", "cost")


def build_answer(prediction: object, calls: object, reports_calls: bool) -> Answer:
    """`prediction` may be a whole message with its own tool calls. Raise `MalformedCellError` for an invalid call.

    A reply with only tool calls has an empty prediction, and one with neither has None.
    """
    message_calls = () if isinstance(prediction, str) else extract_reply_calls(prediction)
    tool_calls = parse_actual_calls(calls) or message_calls
    has_no_text = (prediction is None and tool_calls) or (message_calls and extract_message_text(prediction) is None)
    text = "" if has_no_text else as_answer(prediction)
    return Answer(text, tool_calls=tool_calls if tool_calls or reports_calls else None)


def parse_answer_fields(fields: Mapping[str, object], reply_text: str) -> Answer:
    """Return the answer in the `fields` that a command or function returned. An error quotes `reply_text`."""
    try:
        answer = build_answer(fields.get("prediction"), fields.get("tool_calls"), "tool_calls" in fields)
    except MalformedCellError as error:
        answer = Answer(error=str(error))
    if answer.prediction is None or fields.get("error"):
        cause = as_text(fields.get("error")) or answer.error
        return Answer(error=cause or translate("target.no_prediction", path="prediction", reply=reply_text))
    metrics: dict[str, Any] = {key: as_amount(fields.get(key)) for key in METRIC_KEYS}
    return answer._replace(retrieved=as_passages(fields.get("retrieved")), **metrics)
