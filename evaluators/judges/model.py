"""Request one verdict from a model."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from evaluators.catalogue import translate
from evaluators.core.cases import Answer, Case
from evaluators.core.conversations import is_conversation, number_messages_by_turn, serialize_tool_call
from evaluators.judges.verdicts import Choice, Verdict, parse_verdict
from evaluators.text import truncate_text
lazy from evaluators.models.session import Models

# Reasoning tokens count towards this limit, so a low one leaves the reply empty.
MAX_TOKENS = 4096
# Small local models never close the string unless the schema makes them.
MAX_REASONING_CHARACTERS = 1500


class UnreadableReplyError(Exception):
    def __init__(self, message: str, raw_reply: str) -> None:
        super().__init__(message)
        self.raw_reply = raw_reply


@dataclass(frozen=True)
class Example:
    """A person's correction of a verdict, shown to the judge. It is stored as JSON, so a new field needs a default."""

    question: str
    references: list[str]
    answer: str
    passes: bool
    reason: str | None = None


@dataclass(frozen=True)
class Prompt:
    """A judge's prompt: the files from `prompts/` that it joins, and the verdicts that it allows."""

    parts: tuple[str, ...]
    choices: tuple[Choice, ...]
    examples: tuple[Example, ...] = ()
    # Whether the judge is also asked which turn of a conversation decided its verdict.
    asks_for_turn: bool = False

    @cached_property
    def text(self) -> str:
        parts = (*self.parts, *(["examples"] if self.examples else []), "reply")
        return self._fill_choices("\n\n".join(map(load_prompt, parts)))

    @cached_property
    def version(self) -> str:
        """The name and a hash of the prompt and its examples, so that it changes with them."""
        content = self.text + "".join(map(repr, self.examples))
        return f"{self.parts[-1]}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"

    @cached_property
    def _reminder(self) -> str:
        return self._fill_choices(load_prompt("reminder"))

    def _fill_choices(self, template: str) -> str:
        return template.replace("$verdicts", ", ".join(map(json.dumps, self.choices)))

    async def request_verdict(self, models: Models, inputs: Mapping[str, object]) -> Verdict:
        schema: dict[str, object] = {
            "reasoning": {"type": "string", "maxLength": MAX_REASONING_CHARACTERS},
            "verdict": {"type": "integer" if isinstance(self.choices[0], int) else "string", "enum": self.choices},
        }
        if self.asks_for_turn:
            schema["turn"] = {"type": "integer"}
        if self.examples:
            inputs = {"reviewed_examples": list(map(asdict, self.examples)), **inputs}
        # Appended only for conversations, so that other rows keep their cache keys.
        has_conversation = not self.asks_for_turn and ("conversation" in inputs or "tool_calls" in inputs)
        text = f"{self.text}\n\n{load_prompt('conversation')}" if has_conversation else self.text
        # As JSON, an answer cannot close its own field and pose as the reference or as an instruction.
        user_message = json.dumps(inputs, ensure_ascii=False)
        body = build_json_request(models.config.judge_model, text, user_message, "verdict", schema)
        outcome = await models.request_parsed_reply(
            body, lambda reply: parse_verdict(reply.text, self.choices, reply.is_truncated), self._reminder
        )
        if isinstance(outcome, Verdict):
            return outcome
        cause = "cut_off" if outcome.is_truncated else "unreadable" if outcome.text.strip() else "empty"
        raise UnreadableReplyError(translate(f"judge.{cause}", reply=truncate_text(outcome.text, 500)), outcome.text)


def build_json_request(model: str, system: str, user: str, name: str, fields: Mapping[str, object]) -> dict[str, Any]:
    """Build a chat request for one JSON object with these fields, in this order."""
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {
        "model": model,
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": user}],
        "response_format": {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}},
        "temperature": 0,
        "max_completion_tokens": MAX_TOKENS,
        "store": False,
    }


@cache
def load_prompt(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.txt").read_text("utf-8").strip()


def build_conversation_inputs(case: Case, answer: Answer) -> dict[str, object]:
    """Return the judge's inputs for the messages and tool calls of `answer`. Empty if it has neither."""
    if not is_conversation(case, answer):
        return {"tool_calls": list(map(serialize_tool_call, answer.tool_calls))} if answer.tool_calls else {}
    messages = [
        {"turn": turn, "role": message.role, "content": message.content}
        | ({"tool_calls": list(map(serialize_tool_call, message.tool_calls))} if message.tool_calls else {})
        for turn, message in number_messages_by_turn(case, answer)
    ]
    return {"conversation": messages}
