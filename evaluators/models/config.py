"""The configuration of the model server and its models."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self
from urllib.parse import quote, urlsplit

from evaluators.errors import InputError
from evaluators.models.providers import PROVIDERS, Provider, detect_provider
from evaluators.secrets import VARIABLE_PATTERN, substitute_variables

# OpenAI's models from 5.1 on reason unless told not to, and take a temperature only when they do not.
_REASONS_BY_DEFAULT = re.compile(r"(?:^|/)gpt-(?:5\.\d|[6-9])")
LOCAL_EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclass(frozen=True)
class ModelConfig:
    api_key: str | None = field(default=None, repr=False)
    base_url: str | None = None
    # A key of `PROVIDERS`. Without one, the provider is recognised by its address.
    provider_name: str | None = None
    judge_model: str = "gpt-6-luna"
    # Whether the operator set the judge model explicitly, and so expects a model judge.
    is_judge_named: bool = False
    reasoning_effort: str | None = None
    writer_model: str | None = None
    embedding_model: str = "text-embedding-3-small"
    concurrency: int = 16
    timeout: float = 60.0
    # Set for a server that silently truncates longer prompts.
    context_tokens: int | None = None
    # The models of the `local` extra, each a Hugging Face hub name or a directory.
    entailment_model: str = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
    local_embedding_model: str | None = None

    def __post_init__(self) -> None:
        if self.provider_name and self.provider_name not in PROVIDERS:
            raise InputError("model.provider", name=self.provider_name, known=", ".join(PROVIDERS))
        try:
            url_parts = urlsplit(self.url)
            is_valid_url = url_parts.scheme in ("http", "https") and url_parts.hostname and url_parts.port != 0
        except ValueError:
            is_valid_url = False
        if not is_valid_url:
            raise InputError("model.address")
        if "@" in url_parts.netloc:
            raise InputError("model.password")
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise InputError("model.key_text")

    @classmethod
    def from_environment(cls) -> Self:
        context_tokens = _get_env("GRADEBOT_CONTEXT_TOKENS") or "0"
        if not context_tokens.isdecimal():
            raise InputError("model.context_setting")
        name, url = (_get_env("GRADEBOT_PROVIDER") or "").lower(), _get_env("OPENAI_BASE_URL")
        # OPENAI_API_KEY is used for a named provider only if OPENAI_BASE_URL is set too.
        provider_key = _get_env(PROVIDERS[name].key_variable) if name in PROVIDERS else None
        key = provider_key or (_get_env("OPENAI_API_KEY") if url or not name else None)
        server = cls().with_server(name or None, url, key)
        return replace(
            server,
            judge_model=_get_env("GRADEBOT_JUDGE_MODEL") or cls.judge_model,
            is_judge_named=bool(_get_env("GRADEBOT_JUDGE_MODEL")),
            reasoning_effort=(_get_env("GRADEBOT_REASONING_EFFORT") or "").lower() or None,
            writer_model=_get_env("GRADEBOT_WRITER_MODEL"),
            embedding_model=_get_env("GRADEBOT_EMBEDDING_MODEL") or server.provider.embedding_model,
            context_tokens=int(context_tokens) or server.context_tokens,
            entailment_model=_get_env("GRADEBOT_ENTAILMENT_MODEL") or cls.entailment_model,
            local_embedding_model=_get_env("GRADEBOT_LOCAL_EMBEDDING_MODEL"),
        )

    def with_server(self, provider_name: str | None, base_url: str | None, api_key: str | None) -> Self:
        """Return this config for another server, with that provider's limits and its default address and key."""
        if provider := PROVIDERS.get(provider_name or ""):
            base_url, api_key = base_url or _resolve_provider_url(provider), api_key or _get_env(provider.key_variable)
        config = replace(self, provider_name=provider_name, base_url=base_url, api_key=api_key)
        # A limit that the operator has changed stays, unless the new provider has a limit of its own.
        limits = {name: getattr(config.provider, name) for name in ("concurrency", "timeout", "context_tokens")}
        changed_limits = {name: value for name, value in limits.items() if value != getattr(self.provider, name)}
        return replace(config, **changed_limits)

    @cached_property
    def provider(self) -> Provider:
        return PROVIDERS.get(self.provider_name or "") or detect_provider(self.url)

    def require_key(self) -> None:
        if self.provider_name and self.provider.needs_key and not self.api_key:
            raise InputError("model.no_key", provider=self.provider_name, variable=self.provider.key_variable)

    def get_reasoning_effort(self, model: str) -> str | None:
        """Return the `reasoning_effort` to send for a judge or writer `model`. None uses the server's default."""
        if self.reasoning_effort:
            return None if self.reasoning_effort == "default" else self.reasoning_effort
        return "none" if _REASONS_BY_DEFAULT.search(model) else None

    def build_request_url(self, path: str, model: str) -> str:
        """Return a request's URL. `path` goes before any query string, such as Azure's api-version."""
        base, separator, query = self.url.partition("?")
        base = re.sub("/(?:chat/completions|embeddings)$", "", base.rstrip("/"))
        if path == "/embeddings":
            # An Azure deployment serves one model, so the embedding model is a deployment of its own.
            base = re.sub("(?<=/openai/deployments/)[^/]+$", quote(model, safe=""), base)
        return f"{base}{path}{separator}{query}"

    @property
    def is_judge_ignored(self) -> bool:
        """Return whether a judge model is named, but no key or server is configured to call it with."""
        return self.is_judge_named and not self.is_available

    def get_local_embedding_model(self, judge: str | None) -> str | None:
        """Return the name of the local embedding model, or None. It is opt-in, since it is a large download."""
        return self.local_embedding_model or (LOCAL_EMBEDDING_MODEL if judge == "local" else None)

    @property
    def is_available(self) -> bool:
        return bool(self.api_key or self.base_url)

    @property
    def writer(self) -> str:
        return self.writer_model or self.judge_model

    @property
    def url(self) -> str:
        return (self.base_url or PROVIDERS["openai"].address).rstrip("/")


def _get_env(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _resolve_provider_url(provider: Provider) -> str:
    variables = {name: (_get_env(name) or "").rstrip("/") for name in re.findall(VARIABLE_PATTERN, provider.address)}
    if unset := [name for name, value in variables.items() if not value]:
        raise InputError("model.no_key", provider=provider.name, variable=unset[0])
    # Azure's portal shows both a bare endpoint and full URLs.
    full_url = next((value for value in variables.values() if "/openai/" in value), None)
    return full_url or substitute_variables(provider.address, variables)
