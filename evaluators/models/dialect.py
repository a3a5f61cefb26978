"""Adapt a chat request to the parameters that one model on one server accepts."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

from evaluators.models.failures import RequestRejectedError
from evaluators.models.providers import COMPATIBLE, Provider
from evaluators.models.requests import estimate_prompt_tokens

MAX_TOKENS_PARAMETER = "max_completion_tokens"
# The output token limit for a server whose context is too small for the default. A verdict needs far less.
REDUCED_MAX_TOKENS = 1024

# Each optional parameter, with a pattern that matches it in an error message.
_OPTIONAL_PARAMETERS = {
    "temperature": "temperature",
    "reasoning_effort": "reasoning.effort|thinking",
    "response_format": "response_format|schema|structured output|grammar",
    "store": r"\bstore\b",
    MAX_TOKENS_PARAMETER: "max_(?:completion_)?tokens",
}
# If an unknown server rejects a request without naming a parameter, each is omitted in turn, and then all.
_OMISSION_CANDIDATES = [frozenset([name]) for name in reversed(_OPTIONAL_PARAMETERS)]
_OMISSION_CANDIDATES.append(frozenset(_OPTIONAL_PARAMETERS))


@dataclass(frozen=True)
class Dialect:
    """The request format that a model accepts. It starts from the provider's defaults and adapts to rejections."""

    provider: Provider
    token_parameter: str
    # The parameters that the server named in rejections, and those that are omitted as a guess.
    rejected: frozenset[str] = frozenset()
    suspected: frozenset[str] = frozenset()
    # 0 omits the limit, so that the server uses its remaining context.
    max_output_tokens: int | None = None
    # Whether the model accepts a temperature only with reasoning disabled.
    disables_reasoning: bool = False

    @property
    def omitted_parameters(self) -> frozenset[str]:
        return self.rejected | self.suspected

    def adapt_request(self, body: dict[str, Any], can_disable_reasoning: bool) -> dict[str, Any]:
        effort = {"reasoning_effort": "none"} if self.disables_reasoning and can_disable_reasoning else {}
        payload = {name: value for name, value in (effort | body).items() if name not in self.omitted_parameters}
        if not self.provider.supports_store:
            payload.pop("store", None)
        if "response_format" in payload and not self.provider.supports_max_length:
            payload["response_format"] = _strip_max_length(payload["response_format"])
        if (token_limit := payload.pop(MAX_TOKENS_PARAMETER, None)) and self.max_output_tokens != 0:
            payload[self.token_parameter] = min(token_limit, self.max_output_tokens or token_limit)
        return payload

    def get_fallback(
        self, rejection: RequestRejectedError, payload: dict[str, Any], can_disable_reasoning: bool
    ) -> Self | None:
        """Return the dialect to try next, or None if another form of the request would not help."""
        token_limit = payload.get(self.token_parameter)
        if token_limit and rejection.is_size_error:
            return replace(self, max_output_tokens=REDUCED_MAX_TOKENS if token_limit > REDUCED_MAX_TOKENS else 0)
        if rejection.is_content_error:
            return None
        present = {*payload, *([MAX_TOKENS_PARAMETER] if token_limit else [])}
        named = (name for name, pattern in _OPTIONAL_PARAMETERS.items() if re.search(pattern, rejection.error_text))
        rejected_parameter = next((name for name in named if name in present), None)
        has_tried_no_reasoning = "reasoning_effort" in {*payload, *self.omitted_parameters}
        if rejected_parameter == "temperature" and can_disable_reasoning and not has_tried_no_reasoning:
            return replace(self, disables_reasoning=True)
        if rejected_parameter == MAX_TOKENS_PARAMETER and self.token_parameter == MAX_TOKENS_PARAMETER:
            return replace(self, token_parameter="max_tokens")
        # Disabling reasoning was a guess, so a rejection that names no parameter is attributed to it.
        if not rejected_parameter and self.disables_reasoning and "reasoning_effort" in payload:
            rejected_parameter = "reasoning_effort"
        if rejected_parameter:
            return replace(self, rejected=self.rejected | {rejected_parameter})
        start_index = _OMISSION_CANDIDATES.index(self.suspected) + 1 if self.suspected else 0
        suspected = next((names for names in _OMISSION_CANDIDATES[start_index:] if names & present), None)
        return replace(self, suspected=suspected) if suspected and self.provider is COMPATIBLE else None

    def merge_learned(self, other: Self, payload: dict[str, Any]) -> Self:
        """Return this dialect merged with `other`, with which `payload` succeeded.

        A token limit that was lowered because of a long prompt applies only to that request, and is discarded.
        """
        is_server_limit = other.max_output_tokens and estimate_prompt_tokens(payload) <= REDUCED_MAX_TOKENS
        token_limit = other.max_output_tokens if is_server_limit else self.max_output_tokens
        return replace(other, rejected=self.rejected | other.rejected, max_output_tokens=token_limit)


def _strip_max_length(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {key: _strip_max_length(value) for key, value in schema.items() if key != "maxLength"}
