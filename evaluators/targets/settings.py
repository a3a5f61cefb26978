"""The settings models of targets."""

import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

import jmespath
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, PositiveFloat, PositiveInt

from evaluators.catalogue import translate


def _validate_jmespath(path: str) -> str:
    jmespath.compile(path)
    return path


JmesPath = Annotated[str, AfterValidator(_validate_jmespath)]


def _normalize_tool(tool: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """Return `tool` in the Chat Completions format, from that format or from a name with its parameters."""
    nested = tool.get("function")
    fields = nested if isinstance(nested, dict) else {key: value for key, value in tool.items() if key != "type"}
    if not isinstance(fields.get("name"), str):
        raise ValueError(translate("target.tool_name"))
    function = {"parameters" if key == "input_schema" else key: value for key, value in fields.items()}
    return {"type": "function", "function": function}


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class HttpSettings(_Settings):
    kind: Literal["http"]
    url: str = Field(pattern=r"^(https?://|\$\{)")
    method: Literal["POST", "GET", "PUT"] = "POST"
    headers: dict[str, str] = {}
    body: JsonValue = {"question": "{question}"}
    prediction: JmesPath = "answer"
    retrieved: JmesPath | None = None
    tool_calls: JmesPath | None = None
    cost: JmesPath | None = None
    stream: Literal["sse", "jsonl"] | None = None
    # A condition that is true only for a stream's final event.
    done: JmesPath | None = None
    timeout: PositiveFloat = 60
    concurrency: PositiveInt = 4

    def search_fields(self, reply: Any) -> list[Any]:
        """Return the prediction, retrieved passages, tool calls and cost in `reply`, each None if it is missing."""
        paths = (self.prediction, self.retrieved, self.tool_calls, self.cost)
        return [jmespath.search(path, reply) if path else None for path in paths]


class ModelSettings(_Settings):
    kind: Literal["model"]
    model: str
    system_prompt: str | None = None
    # The target that this variant was expanded from.
    variant_of: str | None = None
    provider: str | None = None
    base_url: str | None = None
    api_key: str | None = None
    temperature: float | None = None
    reasoning_effort: str | None = None
    tools: list[Annotated[dict[str, JsonValue], AfterValidator(_normalize_tool)]] = []
    concurrency: PositiveInt | None = None
    context_tokens: PositiveInt | None = None


class CommandSettings(_Settings):
    kind: Literal["command"]
    command: list[str] = Field(min_length=1)
    timeout: PositiveFloat = 60


class DocsSettings(_Settings):
    kind: Literal["docs"]
    documents: list[Path] = Field(min_length=1)
    passages: PositiveInt = 4


TargetSettings = Annotated[HttpSettings | ModelSettings | CommandSettings | DocsSettings, Field(discriminator="kind")]


def expand_variants(targets: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each target that lists several models or prompts with one target for each combination."""
    expanded: dict[str, Any] = {}
    for name, table in targets.items():
        is_model = isinstance(table, dict) and table.get("kind") == "model"
        axes = {key: _key_by_suffix(key, table.get(key)) for key in ("model", "system_prompt")} if is_model else {}
        axes = {key: values for key, values in axes.items() if values}
        for choices in product(*axes.values()):
            suffixes = [suffix for suffix, options in zip(choices, axes.values(), strict=True) if len(options) > 1]
            if (variant := ".".join([name, *suffixes])) in expanded or (suffixes and variant in targets):
                raise ValueError(translate("target.variant_taken", name=variant))
            values = {key: axes[key][suffix] for key, suffix in zip(axes, choices, strict=True)}
            expanded[variant] = table | values | ({"variant_of": name} if suffixes else {}) if axes else table
    return expanded


def _key_by_suffix(key: str, values: object) -> dict[str, object]:
    """Return the list or table `values`, keyed by the suffix that each adds to a variant's name."""
    if not isinstance(values, list):
        return values if isinstance(values, dict) else {}
    names = [f"prompt{number}" for number in range(1, len(values) + 1)]
    if key == "model":
        names = [re.sub(r"[^\w.-]+", "-", str(value)) for value in values]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise ValueError(translate("target.variant_taken", name=duplicates[0]))
    return dict(zip(names, values, strict=True))
