"""Token counts and their prices."""

from dataclasses import dataclass
from functools import cache
from typing import Any

lazy from genai_prices import Usage, calc_price


@dataclass(frozen=True)
class TokenCounts:
    """The token counts of one or more requests. `input` includes those read from or written to a prompt cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @classmethod
    def from_response(cls, response: Any) -> TokenCounts:
        usage = response.get("usage") or {}
        details = usage.get("prompt_tokens_details") or {}
        input_count, output_count = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
        # OpenAI counts reasoning among the completion's tokens. Some servers count it only in the total.
        output_count = max(output_count, int(usage.get("total_tokens") or 0) - input_count)
        cache_counts = (int(details.get(key) or 0) for key in ("cached_tokens", "cache_write_tokens"))
        return cls(input_count, output_count, *cache_counts)

    def __add__(self, other: TokenCounts) -> TokenCounts:
        return TokenCounts(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Price:
    """A model's prices in US dollars per million tokens. Cached tokens default to the input price."""

    input: float
    output: float = 0.0
    cache_read: float | None = None
    cache_write: float | None = None

    def compute_cost(self, tokens: TokenCounts) -> float:
        cost = tokens.input * self.input + tokens.output * self.output
        for count, price in ((tokens.cache_read, self.cache_read), (tokens.cache_write, self.cache_write)):
            cost += 0 if price is None else count * (price - self.input)
        return cost / 1e6


@cache
def get_list_price(model: str, price_list: str = "openai") -> Price | None:
    """Return a provider's price for short requests, if the list has the model."""
    usages = [Usage(input_tokens=1000), Usage(output_tokens=1000)]
    usages += [Usage(input_tokens=1000, cache_read_tokens=1000), Usage(input_tokens=1000, cache_write_tokens=1000)]
    try:
        return Price(*(float(calc_price(usage, model, provider_id=price_list).total_price * 1000) for usage in usages))
    except LookupError:
        return None
