"""A model with a system prompt and tools."""

from collections.abc import Sequence
from typing import Any

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case, Message
from evaluators.core.conversations import build_input_messages, build_request_messages
from evaluators.datasets.calls import MalformedCellError, parse_actual_calls
from evaluators.datasets.thinking import strip_thinking
from evaluators.models.session import Models
from evaluators.targets.base import Target, TargetError
from evaluators.targets.settings import ModelSettings


class ModelTarget(Target):
    def __init__(self, settings: ModelSettings, models: Models) -> None:
        self.concurrency = models.config.concurrency
        self._settings = settings
        self._models = models

    async def ask(self, case: Case, session: str = "") -> Answer:
        """Return the model's first reply. Gradebot runs no tool, so a reply that calls one ends the turn."""
        settings = self._settings
        sampling = {"temperature": settings.temperature, "reasoning_effort": settings.reasoning_effort}
        options = sampling | {"tools": settings.tools or None}
        parameters = {key: value for key, value in options.items() if value is not None}
        chat = build_input_messages(case)
        return await request_model_answer(self._models, settings.model, settings.system_prompt, chat, **parameters)


async def request_model_answer(
    models: Models, model: str, system_prompt: str | None, chat: Sequence[Message], **parameters: Any
) -> Answer:
    """Return the model's answer. The cache is bypassed, since the current behaviour is under test."""
    if system_prompt and chat[0].role in ("system", "developer"):
        # Many chat templates refuse a second system message.
        system_prompt, chat = f"{system_prompt}\n\n{chat[0].content}", chat[1:]
    messages = build_request_messages([Message("system", system_prompt), *chat] if system_prompt else chat)
    reply = await models.chat({"model": model, "messages": messages, "store": False, **parameters})
    text = strip_thinking(reply.text).strip()
    if reply.is_truncated and (reply.tool_calls or not text):
        raise TargetError(translate("target.cut_off"))
    try:
        return Answer(text, tool_calls=parse_actual_calls(reply.tool_calls) if "tools" in parameters else None)
    except MalformedCellError as error:
        raise TargetError(str(error)) from None
