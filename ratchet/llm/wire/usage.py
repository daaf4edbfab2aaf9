"""Token counts and cost, under every name that providers, frameworks and tracing conventions give them."""

from collections import Counter
from typing import Any

from ratchet.config.prices import Price, Prices
from ratchet.records import known_sum
from ratchet.values import Json, count, dig, first, mapping, number, objects, text

_NAMES = {
    "input": """prompt_tokens input_tokens inputTokens promptTokens promptTokenCount prompt_token_count
        prompt prompt_eval_count""",
    "output": """completion_tokens output_tokens outputTokens completionTokens candidatesTokenCount
        candidates_token_count completion eval_count""",
    "total": "total_tokens totalTokens totalTokenCount total_token_count total",
    "cached": """cached_tokens cache_read cache_read_tokens cachedInputTokens prompt_cache_hit_tokens
        num_cached_tokens cachedContentTokenCount cached_content_token_count cache_read.input_tokens
        prompt_details.cache_read details.cache_read_tokens""",
    "written": "cache_write_tokens cache_creation.input_tokens prompt_details.cache_write",
    # Anthropic, Bedrock and Inspect count these apart from the input, and Gemini these apart from the output.
    "cached_apart": "cache_read_input_tokens cacheReadInputTokens input_tokens_cache_read",
    "written_apart": "cache_creation_input_tokens cacheWriteInputTokens input_tokens_cache_write",
    "tool_input": "toolUsePromptTokenCount tool_use_prompt_token_count",
    "thinking": "thoughtsTokenCount thoughts_token_count",
}
_MEANING = {name: meaning for meaning, names in _NAMES.items() for name in names.split()}
_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_SEARCHES = {"web_search_call": "web_search_requests", "file_search_call": "file_search_requests"}
_SPAN_PREFIXES = ("gen_ai.usage.", "llm.token_count.", "llm.usage.", "ai.usage.")


def read_usage(usage: Any, *, cache_in_input: bool = False) -> Json:
    """A step's token fields. Input includes cached tokens, and output includes thinking.

    Pass `cache_in_input` for a source that uses Anthropic's names but counts as OpenAI does.
    """
    if not isinstance(usage, dict):
        return {}
    if passes := objects(usage.get("iterations")):  # Anthropic's totals leave out advisors and compaction
        each = [read_usage(one) for one in passes]
        return {name: known_sum(tokens[name] for tokens in each) for name in each[0]}
    found = _counts(usage)
    taken, made = found.get("input"), found.get("output")
    if "thinking" in found or "promptTokenCount" in usage:  # Gemini leaves out a count of 0
        made = (made or 0) + found.get("thinking", 0)
    if taken is not None:
        taken += found.get("tool_input", 0)
        apart = found.get("cached_apart", 0) + found.get("written_apart", 0)
        # What the total holds beyond input and output is cached input or else thinking.
        extra = found.get("total", 0) - taken - (made or 0)
        if "total" not in found:
            taken += 0 if cache_in_input or "prompt_tokens" in usage else apart
        elif extra > 0:
            cache = found.get("cached", 0) + found.get("written", 0)
            uncounted = extra if extra == cache and cache > taken else apart if apart <= extra else 0
            taken, made = taken + uncounted, (made or 0) + extra - uncounted
    cached = found.get("cached_apart", found.get("cached"))
    return {"input_tokens": taken, "output_tokens": made, "cached_tokens": cached}


def _counts(usage: Json) -> dict[str, int]:
    """By their meaning."""
    found: dict[str, int] = {}
    for source in (usage, *(usage[key] for key in _DETAILS if key in usage)):
        for name, value in mapping(source).items():
            if name in _MEANING and (tokens := count(value)) is not None:
                found[_MEANING[name]] = found.get(_MEANING[name]) or tokens
    return found


def usage_of(response: Json) -> Json:
    """With the searches that are billed, which Anthropic counts there and OpenAI lists as items."""
    usage = mapping(first(response, "usage", "usageMetadata", "usage_metadata"))
    searches = [
        _SEARCHES[item["type"]]
        for item in (objects(response.get("output")) if usage else ())
        if text(item.get("type")) in _SEARCHES and dig(item, "action", "type") in (None, "search")
    ]
    return usage | {"server_tool_use": Counter(searches)} if searches else usage


def stated_cost(usage: Json) -> float | None:
    """In US dollars, as OpenRouter, Perplexity, DeepInfra and xAI give it."""
    if (ticks := number(usage.get("cost_in_usd_ticks"))) is not None:
        return ticks / 1e10
    cost = number(dig(usage, "cost", "total_cost") or first(usage, "cost", "estimated_cost"))
    if cost is not None and usage.get("is_byok"):  # OpenRouter's fee. The provider bills the user's own key
        return known_sum([cost, number(dig(usage, "cost_details", "upstream_inference_cost"))])
    return cost


def cost_of(usage: Json, price: Price | None, prices: Prices) -> float | None:
    """What the reply states, or else its tokens at `price`. `prices` is for an advisor's model."""
    if (stated := stated_cost(usage)) is not None:
        return stated
    passes = objects(usage.get("iterations")) or [usage]
    costs = [_priced(one, prices.get(text(one["model"])) if one.get("model") else price) for one in passes]
    uses = mapping(usage.get("server_tool_use"))
    return known_sum([*costs, *(price.fee(use) * (count(n) or 0) for use, n in uses.items() if price)])


def _priced(usage: Json, price: Price | None) -> float | None:
    if price is None:
        return None
    tokens, found = read_usage(usage), _counts(usage)
    written = found.get("written_apart") or found.get("written") or 0
    for_an_hour = count(dig(usage, "cache_creation", "ephemeral_1h_input_tokens")) or 0
    cost = price.cost(**tokens, written_tokens=written - for_an_hour)
    # Anthropic charges twice the input price for those.
    return cost and cost + for_an_hour * price.for_length(tokens["input_tokens"]).input / 1e6


def span_usage(attributes: Json) -> Json:
    """The same, from the attributes of an OpenTelemetry span."""
    usage = {
        name.removeprefix(prefix): value
        for name, value in attributes.items()
        if name.startswith(_SPAN_PREFIXES)
        for prefix in _SPAN_PREFIXES
        if name.startswith(prefix)
    }
    return read_usage(usage, cache_in_input=True)


def itemized_usage(usage: Json) -> Json:
    """The same, from Langfuse, which takes details such as `input_cache_read` out of `input` and `output`."""
    if not any(map(count, usage.values())):
        return {}
    sides = {
        f"{side}_tokens": known_sum(count(usage[key]) for key in usage if side in key.split("_"))
        for side in ("input", "output")
        if side in usage
    }
    cached = next((usage[key] for key in usage if "cache_read" in key or "cached" in key), None)
    return read_usage(sides | {"cached_tokens": cached, "total": usage.get("total")} if sides else usage)
