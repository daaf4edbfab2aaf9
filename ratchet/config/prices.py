"""What models cost: the `prices` block of ratchet.yaml, and list prices for known models."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict, Field, RootModel

from ratchet.spec import Section

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# A model with open weights costs whatever its host asks, so only closed models are looked up.
_CLOSED = re.compile(r"gpt-(?!oss)|chatgpt|o\d|codex|text-embedding|claude|gemini|grok", re.I)
_FEES = {"web_search_requests": "web_searches_kcount", "file_search_requests": "storage_searches_kcount"}


class Price(Section):
    """What a model costs for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(None, ge=0)
    """For input tokens read from the provider's cache. Defaults to `input`."""
    cache_write: float | None = Field(None, ge=0)
    """For input tokens written to that cache. Defaults to `input`."""

    def cost(
        self,
        input_tokens: int | None,
        output_tokens: int | None,
        cached_tokens: int | None,
        written_tokens: int | None = None,
    ) -> float | None:
        """Of one request. `input_tokens` includes the cached and the written ones."""
        if input_tokens is None or output_tokens is None:
            return None
        price = self.for_length(input_tokens)
        total = input_tokens * price.input + output_tokens * price.output
        for tokens, rate in ((cached_tokens, price.cached), (written_tokens, price.cache_write)):
            if tokens and rate is not None:
                total += tokens * (rate - price.input)
        return total / 1e6

    def for_length(self, input_tokens: int) -> "Price":
        return self

    def fee(self, use: str) -> float:
        """For one use of a provider's own tool, by its name in Anthropic's `usage.server_tool_use`."""
        return 0.0


class _ListPrice(Price):
    above: dict[int, Price]  # some providers charge more for the whole of a long request
    fees: dict[str, float]

    def fee(self, use: str) -> float:
        return self.fees.get(use, 0.0)

    def for_length(self, input_tokens: int) -> Price:
        return self.above.get(max((n for n in self.above if input_tokens > n), default=0), self)


class Prices(RootModel[dict[str, Price]]):
    """By model name. A known model that is not here has its list price, in US dollars."""

    model_config = ConfigDict(frozen=True)

    def get(self, model: str) -> Price | None:
        return self.root.get(model) or _list_price(model)

    def __contains__(self, model: str) -> bool:
        return self.get(model) is not None

    def __or__(self, other: "Prices") -> "Prices":
        return Prices(self.root | other.root)


def context_window(model: str) -> int | None:
    """In tokens, for a known model."""
    known = _known(model)
    return known.context_window if known else None


@lru_cache(1000)
def _known(model: str) -> "ModelInfo | None":
    name = model.rpartition("/")[2]  # gateways put the maker first, as in openai/gpt-4o
    if model.startswith("local:") or not _CLOSED.match(name):
        return None
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(name, None, None, None)[1]
    except LookupError:
        return None


@lru_cache(1000)
def _list_price(model: str) -> Price | None:
    if not (known := _known(model)):
        return None
    listed = known.get_prices(datetime.now(UTC))
    rates: dict[str, Any] = {
        "input": listed.input_mtok,
        "output": listed.output_mtok or 0,  # an embedding model has none
        "cached": listed.cache_read_mtok,
        "cache_write": listed.cache_write_mtok,
    }
    if rates["input"] is None:
        return None

    def from_length(start: int) -> dict[str, Any]:
        return {name: _rate(rate, start) for name, rate in rates.items() if rate is not None}

    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    fees = {use: _rate(getattr(listed, name, 0) or 0, 0) / 1000 for use, name in _FEES.items()}
    above = {start: Price(**from_length(start)) for start in starts}
    return _ListPrice(**from_length(0), above=above, fees=fees)


def _rate(rate: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))
