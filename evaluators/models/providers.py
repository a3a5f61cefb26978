"""The providers that Gradebot knows, all called through the openai SDK. docs/providers.md has their sources."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    name: str
    # May contain `${NAME}` for an environment variable.
    address: str = ""
    # Identifies the provider from a base URL.
    url_pattern: str = "(?!)"
    key_variable: str = "OPENAI_API_KEY"
    needs_key: bool = True
    # A header that carries the key in addition to Authorization.
    key_header: str | None = None
    token_parameter: str = "max_completion_tokens"
    supports_store: bool = False
    # Whether a reply's schema may limit the length of a string.
    supports_max_length: bool = True
    embedding_model: str = "text-embedding-3-small"
    # The maximum number of texts per request. 0 means that embeddings are unsupported.
    embedding_batch_size: int = 256
    concurrency: int = 16
    timeout: float = 60.0
    # Set for a server that silently truncates longer prompts.
    context_tokens: int | None = None
    # Its id in the genai-prices list.
    price_list: str | None = None


# An unknown server gets OpenAI's request format, and its rejections show which parameters to omit.
COMPATIBLE = Provider("compatible", needs_key=False, supports_store=True)

_PROVIDERS = (
    Provider("openai", "https://api.openai.com/v1", r"//api\.openai\.com/", supports_store=True),
    Provider(
        "azure",
        "${AZURE_OPENAI_ENDPOINT}/openai/v1",
        r"\.azure\.com/openai|/openai/deployments/",
        key_variable="AZURE_OPENAI_API_KEY",
        key_header="api-key",
        supports_max_length=False,
    ),
    Provider(
        "anthropic",
        "https://api.anthropic.com/v1",
        r"//api\.anthropic\.com/",
        key_variable="ANTHROPIC_API_KEY",
        supports_max_length=False,
        embedding_batch_size=0,
        price_list="anthropic",
    ),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        r"//generativelanguage\.googleapis\.com/",
        key_variable="GEMINI_API_KEY",
        token_parameter="max_tokens",
        embedding_model="gemini-embedding-001",
        embedding_batch_size=100,
        price_list="google",
    ),
    Provider(
        "bedrock",
        "https://bedrock-runtime.${AWS_REGION}.amazonaws.com/openai/v1",
        r"//bedrock-(?:runtime|mantle)\.",
        key_variable="AWS_BEARER_TOKEN_BEDROCK",
        supports_max_length=False,
        embedding_batch_size=0,
        price_list="aws",
    ),
    Provider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        r"//openrouter\.ai/",
        key_variable="OPENROUTER_API_KEY",
        embedding_model="openai/text-embedding-3-small",
        price_list="openrouter",
    ),
    Provider(
        "ollama",
        "http://localhost:11434/v1",
        r":11434/",
        key_variable="OLLAMA_API_KEY",
        needs_key=False,
        token_parameter="max_tokens",
        embedding_model="nomic-embed-text",
        embedding_batch_size=32,
        concurrency=1,
        timeout=300.0,
        context_tokens=4096,
    ),
    Provider("vllm", "http://localhost:8000/v1", key_variable="VLLM_API_KEY", needs_key=False),
)
PROVIDERS = {provider.name: provider for provider in _PROVIDERS}


def detect_provider(url: str) -> Provider:
    return next((provider for provider in _PROVIDERS if re.search(provider.url_pattern, f"{url}/")), COMPATIBLE)
