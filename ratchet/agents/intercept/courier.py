"""Gets an intercepted agent's requests answered, from the cache or the server, and puts them on the bill."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ratchet.agents.cache import Meter
from ratchet.agents.intercept import stream_usage
from ratchet.config.prices import Prices
from ratchet.errors import RatchetError
from ratchet.llm import jsontext
from ratchet.llm.errors import ProviderError
from ratchet.llm.wire.usage import cost_of, usage_of
from ratchet.recorder.calls import UNREADABLE, Call
from ratchet.recorder.proxy.exchange import Exchange
from ratchet.recorder.proxy.relay import Incoming, Rejected
from ratchet.recorder.proxy.upstream import Upstream
from ratchet.records import Record, Step, known_sum
from ratchet.runtime.decisions import Halt
from ratchet.text import digest
from ratchet.values import Json, mapping, text

_ALSO_CACHED = ("/embeddings", "/count_tokens", ":embedContent", ":batchEmbedContents", ":countTokens")
_VOLATILE = ("user", "metadata", "prompt_cache_key", "safety_identifier")  # they do not change a reply
_BOOKKEEPING = ("id", "created", "created_at", "completed_at", "usage", "system_fingerprint")
_FREE = re.compile(r"count.?tokens|/(input_tokens|moderations|files|uploads|conversations|traces)\b", re.I)
_OUTPUT = {"completion_tokens", "output_tokens"}
_ON_THE_SERVER = re.compile(r"/conversations\b|/responses/(?!compact|input_tokens)")
_NO_REPLAY = (
    "The agent keeps its conversation on the provider's server, which a replay does not have. "
    "Run it without --replay."
)


class Recorded(Record, frozen=True):
    """A reply in the cache."""

    content_type: str
    body: str
    latency_ms: float
    first_token_ms: float | None = None
    cost: float | None = None


class NoReply(Exception):
    """Whatever the upstream sent has gone to the agent, and there is no whole reply to keep."""


class Courier:
    """For one episode. An upstream of None means a replay."""

    def __init__(self, meter: Meter, prices: Prices, embedded: str | None) -> None:
        self.meter, self._prices, self._embedded = meter, prices, embedded
        self._times_sent: Counter[str] = Counter()
        self.saved_seconds = 0.0  # by the cache

    async def model_request(
        self, call: Call, body: Json, incoming: Incoming, upstream: Upstream | None, exchange: Exchange
    ) -> Step:
        """Fill in the call's reply, from the cache or the upstream."""
        asks_for_usage = stream_usage.is_unasked(incoming.path, body)

        async def relay() -> Recorded:
            await _forward(incoming, upstream, exchange, asks_for_usage=asks_for_usage)
            exchange.answer(call, self._prices)
            if call.answered and exchange.abandoned:
                self.meter.costs.append(None)
            if call.error or exchange.abandoned:
                raise NoReply
            cost = known_sum(step.cost for step in call.reply if step.is_model_call)
            return _recorded(exchange, call.reply[-1].first_token_ms, 0.0 if exchange.pending_id else cost)

        def contents() -> object:
            """A stream cuts a secret into pieces, and ids and times may look like one by chance."""
            reply = exchange.response()[0]
            return call.reply, {key: value for key, value in reply.items() if key not in _BOOKKEEPING}

        if body.get("conversation"):  # the server would lack a turn that came from the cache
            if upstream is None:
                raise RatchetError(_NO_REPLAY)
            self.meter.costs.append((await relay()).cost)
        elif recorded := await self._fetch(incoming, body, relay, contents):
            exchange.status, exchange.content_type = 200, recorded.content_type
            exchange.latency_ms = recorded.latency_ms
            exchange.keep(recorded.body.encode(), recorded.first_token_ms or 0)
            exchange.answer(call, self._prices)
            call.annotate({"cached": True})
        if not call.answered:
            raise NoReply
        if asks_for_usage and not exchange.abandoned:
            stream_usage.hide(incoming, exchange)
        return call.reply[-1]

    async def other_request(
        self, incoming: Incoming, upstream: Upstream | None
    ) -> tuple[ProviderError | None, float | None]:
        """Its failure, if any, and its cost. What a replay would need is cached."""
        if upstream is None and _ON_THE_SERVER.search(incoming.path):
            raise RatchetError(_NO_REPLAY)
        cached = incoming.method == "POST" and incoming.path.endswith(_ALSO_CACHED)
        exchange = await incoming.read() if cached else incoming.exchange()
        cost: float | None = 0.0

        async def relay() -> Recorded:
            nonlocal cost
            await _forward(incoming, upstream, exchange)
            cost = other_cost(incoming.method, exchange, self._prices)
            if not (cached and self.meter.cache) or exchange.abandoned or exchange.status_error():
                self.meter.costs.append(cost)
                raise NoReply
            return _recorded(exchange, None, cost)

        with suppress(NoReply):
            request = {"body": digest(exchange.request)}
            if not cached:
                await relay()
            elif recorded := await self._fetch(incoming, request, relay, lambda: None):  # only numbers
                cost = recorded.cost
        return exchange.status_error(), cost

    async def _fetch(
        self,
        incoming: Incoming,
        body: Json,
        relay: Callable[[], Awaitable[Recorded]],
        contents: Callable[[], object],
    ) -> Recorded | None:
        """Answer from the cache, and give that answer; or relay the request, and give None."""
        kept = {key: value for key, value in body.items() if key not in _VOLATILE}
        # Another case's answer cannot be taken once this one's has been streamed, so no two share an entry.
        request = digest([self.meter.case_id, self._embedded, incoming.path, kept], 32)
        times = self._times_sent[request]  # an agent that asks twice wants two samples
        self._times_sent[request] += 1
        try:
            recorded, cached = await self.meter.fetch([request, times], Recorded, relay, contents=contents)
        except NoReply:
            self._times_sent[request] -= 1
            return None
        except ProviderError as miss:
            raise Halt("provider_error", str(miss)) from None
        if not cached:
            return None
        self.saved_seconds += recorded.latency_ms / 1000
        incoming.answer(200, recorded.content_type, recorded.body.encode())
        return recorded


def other_cost(method: str, exchange: Exchange, prices: Prices) -> float | None:
    """Of a request that is no model call, such as one for embeddings. None if it may have cost anything."""
    if method != "POST" or exchange.status_error() or _FREE.search(exchange.path):
        return 0.0
    try:
        reply = mapping(jsontext.decode(exchange.reply_body()))
        model = text(exchange.read_request().get("model")) if exchange.request else ""
    except UNREADABLE:
        return None
    price = prices.get(model) or prices.get(text(reply.get("model")))
    usage = usage_of(reply)
    return cost_of(usage if usage.keys() & _OUTPUT else usage | {"completion_tokens": 0}, price, prices)


async def _forward(
    incoming: Incoming, upstream: Upstream | None, exchange: Exchange, *, asks_for_usage: bool = False
) -> None:
    """A hang-up does not end the handler: the reply may be whole, and is to be paid for and kept."""
    if upstream is None:
        raise Rejected(404, "A replay has no server, and this kind of request is not cached.")
    with suppress(asyncio.CancelledError):
        if asks_for_usage:
            await stream_usage.forward_asking(incoming, upstream, exchange)
        else:
            await incoming.forward(upstream, exchange)


def _recorded(exchange: Exchange, first_token_ms: float | None, cost: float | None) -> Recorded:
    try:
        body = exchange.without_keys(exchange.reply_body()).decode(errors="replace")
    except ValueError:
        raise NoReply from None
    return Recorded(exchange.content_type, body, exchange.latency_ms, first_token_ms, cost)
