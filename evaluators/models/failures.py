"""Classify a model server's errors: specific to one request, temporary, or fatal to every request."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from evaluators.catalogue import Notice
from evaluators.errors import EndpointDown, ModelError, NoReply
from evaluators.limits import MB

_NO_QUOTA = ("insufficient_quota", "billing_hard_limit_reached", "billing_not_active", "credit balance")
_NO_MODEL = ("model_not_found", "deploymentnotfound", "invalid model", "unknown model", "no such model")
_BAD_KEY = ("invalid_api_key", "api key not valid")
_FILTERED = ("content_filter", "content_policy", "moderation", "flagged")
_TOO_LONG = ("context_length", "context length", "context size", "context window", "too long", "too large")
_MAX_TOKENS_OVER_LIMIT = re.compile(r"max_\w*tokens.{0,80}(?:less than|at most|exceed|greater than|range|<=|> \d)")


class RequestRejectedError(ModelError):
    """The server rejected this request's content. `error_text` is its error codes and message, in lower case."""

    def __init__(self, message: Notice, error_text: str) -> None:
        super().__init__(message)
        self.error_text = error_text
        is_too_long = any(marker in error_text for marker in _TOO_LONG)
        self.is_content_error = is_too_long or any(marker in error_text for marker in _FILTERED)
        # Whether the output token limit, alone or with the prompt, exceeds the server's capacity.
        self.is_size_error = is_too_long or bool(_MAX_TOKENS_OVER_LIMIT.search(error_text))


class ReplyTooLargeError(ModelError):
    """The reply exceeds Gradebot's size limit."""

    def __init__(self, limit: int) -> None:
        super().__init__("limit.reply", limit=limit // MB)


class ThrottledError(ModelError):
    """The server responded with HTTP 429."""


class UnreachableError(NoReply):
    """The connection failed or was dropped."""


class HaltedError(Exception):
    """The job was stopped before this request was sent."""


def classify_http_error(status: int, detail: str, codes: str, model: str, key_variable: str) -> ModelError:
    error_text = f"{codes} {detail}".lower()
    if status == 402 or any(marker in error_text for marker in _NO_QUOTA):
        return EndpointDown("model.quota", detail=detail)
    rejection = RequestRejectedError(Notice("model.rejected", status=status, detail=detail), error_text)
    if rejection.is_content_error:
        return rejection
    if status == 429:
        return ThrottledError("model.throttled", detail=detail)
    if status == 404 or any(marker in error_text for marker in _NO_MODEL):
        return EndpointDown("model.unknown", model=model, detail=detail)
    if status == 401 or any(marker in error_text for marker in _BAD_KEY):
        # OpenAI's message repeats part of the key, so it is left out.
        return EndpointDown("model.key", status=status, variable=key_variable)
    if status == 403:
        return EndpointDown("model.forbidden", detail=detail, variable=key_variable)
    if status >= 500 or status in (408, 409):
        return NoReply("model.server_error", status=status, detail=detail)
    return rejection


def can_affect_every_row(error: Exception) -> bool:
    return isinstance(error, NoReply) or (isinstance(error, RequestRejectedError) and not error.is_content_error)


def parse_retry_after(headers: Mapping[str, str]) -> float:
    """Return the retry delay in seconds that `headers` specify, or 0."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0
