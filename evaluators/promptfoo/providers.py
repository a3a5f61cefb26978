"""Convert promptfoo's providers into the tables of targets."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from evaluators.catalogue import translate
from evaluators.datasets.promptfoo.templates import is_external_reference, is_template_free
from evaluators.errors import InputError
from evaluators.promptfoo.variables import SecretVariables

# The vendor may be followed by an API type. Only a chat model can be a target.
_MODEL = re.compile(
    r"(openai|anthropic|ollama|openrouter|google):(?:(?:chat|messages|responses):)?+"
    r"(?!(?:embeddings?|completion|image|video|audio|assistant|realtime|live|moderation|transcription|agents|chatkit"
    r"|codex[\w-]*|claude-(?:agent-sdk|code))(?::|$))(.+)"
)
_ENV_PLACEHOLDER = re.compile(r"\{\{\s*env\.(\w+)\s*\}\}")
_PROMPT_PLACEHOLDER = re.compile(r"\{\{\s*prompt\s*\}\}")
_RESPONSE_PATH = re.compile(r"json((?:\.[A-Za-z_]\w*|\[\d+\])*);?", re.A)
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.I)


@dataclass(frozen=True)
class ConvertedTable:
    """A table for `gradebot.toml`, its suggested name, and notes on the omitted settings."""

    name: str
    table: dict[str, Any]
    notes: list[str] = field(default_factory=list)


def format_provider_id(provider: object) -> str:
    """Return the provider's id for a message, without any URL credentials or query string."""
    return re.sub(r"(?<=//)[^/@]*@|\?.*", "", _split_provider(provider)[0])


def convert_provider(provider: object, variables: SecretVariables) -> ConvertedTable:
    """Return the target that is equivalent to `provider`. Raise `InputError` if there is none."""
    name, settings = _split_provider(provider)
    config = dict(settings["config"]) if isinstance(settings.get("config"), dict) else {}
    if code_keys := [key for key in ("transform", "transformRequest") if key in settings or key in config]:
        raise InputError("promptfoo.has_code", name=code_keys[0])
    if model_match := _MODEL.fullmatch(name):
        table, suggested_name = _build_model_table(model_match[1], model_match[2], config, variables), model_match[2]
    elif name in ("http", "https") or name.startswith(("http://", "https://")):
        table, suggested_name = _build_http_table(str(config.pop("url", name)), config, variables), "http"
    else:
        raise InputError("promptfoo.no_such_target")
    table = variables.replace_literals(table)
    notes = variables.describe_used(table)
    if unused_keys := [*config, *(key for key in settings if key not in ("id", "label", "config"))]:
        notes.append(translate("promptfoo.unused", names=", ".join(unused_keys)))
    return ConvertedTable(str(settings.get("label") or suggested_name), table, notes)


def _split_provider(provider: object) -> tuple[str, Mapping[str, Any]]:
    """Return the id and the settings of a provider that is written as an id, an object, or an object under its id."""
    if not isinstance(provider, dict):
        return str(provider), {}
    if len(provider) == 1 and "id" not in provider:
        ((name, settings),) = provider.items()
        return name, settings if isinstance(settings, dict) else {}
    return str(provider.get("id")), provider


def _build_model_table(vendor: str, model: str, config: dict[str, Any], variables: SecretVariables) -> dict[str, Any]:
    """Return a model target's table, and remove the consumed keys from `config`."""
    provider = "gemini" if vendor == "google" else vendor
    table = {"kind": "model", "model": _convert_placeholders(model), "provider": provider}
    if "apiHost" in config:
        config.setdefault("apiBaseUrl", f"https://{config.pop('apiHost')}/v1")
    if "apiBaseUrl" in config:
        table["base_url"] = _convert_placeholders(config.pop("apiBaseUrl"))
    if "apiKeyEnvar" in config:
        table["api_key"] = f"${{{config.pop('apiKeyEnvar')}}}"
    if _ENV_PLACEHOLDER.fullmatch(key := str(config.pop("apiKey", ""))):
        table["api_key"] = _convert_placeholders(key)
    elif key:
        table["api_key"] = variables.assign(f"{vendor}_api_key", key)
    if "temperature" in config:
        table["temperature"] = _convert_placeholders(config.pop("temperature"))
    return table


def _build_http_table(url: str, config: dict[str, Any], variables: SecretVariables) -> dict[str, Any]:
    """Return an HTTP target's table, and remove the consumed keys from `config`."""
    if unsupported_keys := [key for key in ("request", "queryParams", "auth", "signatureAuth") if key in config]:
        raise InputError("promptfoo.no_such_setting", name=unsupported_keys[0])
    transform = config.pop("transformResponse", None) or config.pop("responseParser", "json")
    if not (path := _RESPONSE_PATH.fullmatch(str(transform).strip())):
        raise InputError("promptfoo.has_code", name="transformResponse")
    method = str(config.pop("method", "POST" if "body" in config else "GET")).upper()
    table = {"kind": "http", "url": _convert_placeholders(url), "method": method}
    if isinstance(config.get("headers"), dict):
        table["headers"] = {
            name: variables.assign(f"target_{name}", str(value))
            if _SECRET_HEADER.search(name) and not _ENV_PLACEHOLDER.search(str(value))
            else _convert_placeholders(str(value), allows_prompt=False)
            for name, value in config.pop("headers").items()
        }
    if isinstance(body := config.pop("body", {}), str):
        try:
            body = json.loads(body)
        except ValueError:
            raise InputError("promptfoo.body") from None
    return table | {"body": _convert_placeholders(body), "prediction": path[1].removeprefix(".") or "@"}


def _convert_placeholders(value: Any, allows_prompt: bool = True) -> Any:
    """Return `value` with Gradebot's placeholders. Raise `InputError` for an unsupported placeholder."""
    if isinstance(value, dict):
        return {key: _convert_placeholders(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_convert_placeholders, value))
    if value is None:
        raise InputError("promptfoo.body")
    if not isinstance(value, str):
        return float(value) if isinstance(value, float) else value
    text = _ENV_PLACEHOLDER.sub(r"${\1}", _PROMPT_PLACEHOLDER.sub("{question}", value) if allows_prompt else value)
    if not is_template_free(text):
        raise InputError("assertions.file" if is_external_reference(text) else "promptfoo.placeholder")
    return text
