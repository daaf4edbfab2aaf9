"""One episode's model calls on their way through the proxy: patched, limited, cached and recorded."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ratchet.agents.cache import Meter
from ratchet.agents.connection import provider_failure
from ratchet.agents.intercept.guard import Guard
from ratchet.config.prices import Prices
from ratchet.errors import RatchetError
from ratchet.llm import jsontext
from ratchet.llm.errors import ProviderError
from ratchet.llm.patching import Patch
from ratchet.llm.request import Request
from ratchet.llm.wire.usage import cost_of, usage_of
from ratchet.llm.wire.writing import write_document
from ratchet.recorder.calls import UNREADABLE, Call
from ratchet.recorder.proxy.exchange import Exchange, fetched_id, is_model_request
from ratchet.recorder.proxy.relay import Incoming, Rejected
from ratchet.recorder.proxy.upstream import Upstream
from ratchet.records import Record, Step, known_sum
from ratchet.runtime.budget import EpisodeBudget
from ratchet.runtime.decisions import Halt
from ratchet.text import digest
from ratchet.values import Json, mapping, text

_ALSO_CACHED = ("/embeddings", "/count_tokens")
_VOLATILE = ("user", "metadata", "prompt_cache_key", "safety_identifier")  # they do not change a reply
_BOOKKEEPING = ("id", "created", "created_at", "completed_at", "usage", "system_fingerprint")
_FREE = re.compile(r"count.?tokens|/(input_tokens|moderations|files|uploads|conversations|traces)\b", re.I)
_OUTPUT = {"completion_tokens", "output_tokens"}
_AGENTS_FAULT = ("overflow", "bad_call", "refused")
_ON_THE_SERVER = re.compile(r"/conversations\b|/responses/(?!compact|input_tokens)")
_NO_REPLAY = (
    "The agent keeps its conversation on the provider's server, which a replay does not have. "
    "Run it without --replay."
)
_SLOW_MS = 1000
_LAST_BYTES_SECONDS = 0.5  # for a stream to close after the agent has read its last event


class Recorded(Record, frozen=True):
    """A reply in the cache."""

    content_type: str
    body: str
    latency_ms: float
    first_token_ms: float | None = None
    cost: float | None = None


class _NoReply(Exception):
    """Whatever the upstream sent has gone to the agent, and there is no whole reply to keep."""


class Tap:
    """The proxy's handler for one episode. `upstream_for` gives a provider's server, or None in a replay."""

    def __init__(
        self,
        patch: Patch,
        budget: EpisodeBudget,
        meter: Meter,
        *,
        upstream_for: Callable[[str], Upstream | None],
        prices: Prices,
        embedded: str | None,
        on_call: Callable[[], None],
        guard: Guard | None,
        new_model: Callable[[str, str], str],  # for a request's model and provider
    ) -> None:
        self.budget = budget
        self.calls: list[Call] = []  # in the order in which they were made
        self.requests: list[Json] = []
        self.other_paths: list[str] = []
        self.reached = False  # whether the patch changed a request
        self.saved_seconds = 0.0  # by the cache
        self.foreign_reply: str | None = None  # the previous episode's, in the same process
        self.leaked = False  # whether a request had that in its history
        self.other_costs: list[float | None] = []  # of embeddings and the like
        self.refusal: RatchetError | None = None  # which ends the whole run
        self.halt: Halt | None = None
        self.halted = asyncio.Event()
        self._patch, self._meter, self._upstream_for = patch, meter, upstream_for
        self._guard, self._new_model = guard, new_model
        self._prices, self._embedded, self._on_call = prices, embedded, on_call
        self._tasks: set[asyncio.Task[None]] = set()
        self._times_sent: Counter[str] = Counter()
        self._failed: dict[str, tuple[ProviderError, float]] = {}  # by request, until it is answered
        self._abandoned: dict[str, float] = {}  # the same, with the milliseconds that the agent waited
        self._pending: dict[str, tuple[Call, float, str]] = {}  # background calls, by response id

    async def __call__(self, incoming: Incoming, provider: str) -> None:
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        try:
            if self.halt:
                raise self.halt
            if is_model_request(incoming.method, incoming.path):
                await self._model_request(incoming, provider)
            elif pending := self._pending.pop(fetched_id(incoming.method, incoming.path), None):
                await self._poll(incoming, self._upstream_for(provider), *pending)
            else:
                await self._other_request(incoming, self._upstream_for(provider))
        except Halt as halt:
            raise self._end(halt) from None
        except RatchetError as refusal:
            self.refusal = self.refusal or refusal
            raise self._end(Halt("harness_error", str(refusal))) from None
        finally:
            self._tasks.discard(task)

    def _end(self, halt: Halt) -> Rejected:
        self.halt = self.halt or halt
        self.halted.set()
        return Rejected(400, f"Ratchet ended the episode. {halt.stop.error}")  # SDKs retry a 5xx

    async def close(self) -> bool:
        """End the requests that are still under way, and say whether there were any."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_LAST_BYTES_SECONDS)
        unfinished, abandoned = list(self._tasks), dict(self._abandoned)
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        self._abandoned = abandoned  # the agent did not give these up
        return bool(unfinished)

    def provider_error(self) -> Exception | None:
        """A failure that no retry made good. The agent may have hidden it behind an answer."""
        for error, _ in self._failed.values():
            if error.kind not in _AGENTS_FAULT:
                self._meter.failure = error.kind
                return provider_failure(error.kind, str(error)) if error.kind in ("auth", "quota") else error
        return None

    def overflowed(self) -> bool:
        return any(error.kind == "overflow" for error, _ in self._failed.values())

    def timed_out(self) -> bool:
        """Whether the agent gave a request up for its slowness, and not because it no longer needed it."""
        answered = [call.reply[-1].latency_ms or 0 for call in self.calls if call.answered]
        return max(self._abandoned.values(), default=0) > max(_SLOW_MS, 2 * max(answered, default=0))

    async def _model_request(self, incoming: Incoming, provider: str) -> None:
        exchange = await incoming.read()
        try:
            sent = jsontext.decode(exchange.request_body())
            applied = self._patch.apply(sent)
            given = exchange.call(exchange.read_request()).given
        except UNREADABLE as error:
            raise Halt("harness_error", f"Cannot read the agent's request: {error}.") from None
        self._on_call()
        own = {step.content for earlier in self.calls for step in earlier.reply}
        if self.foreign_reply in {step.content for step in given if step.kind == "assistant"} - own:
            self.leaked = True
            raise Halt("harness_error", "The request holds another episode's conversation.")
        body, model = applied.body, text(applied.body.get("model"))
        if model and (new_model := self._new_model(model, provider)) != model:
            body = body | {"model": new_model}
        self.reached |= body is not sent
        # A retry may name another model, so it is known by its messages.
        asked = digest([(step.kind, step.content) for step in given])

        async def ask(request: Json) -> tuple[Call, Exchange]:
            one = exchange if request is sent else _rewritten(incoming, request)
            call = await self._model_call(incoming, self._upstream_for(provider), one, asked)
            if applied.prompts:
                call.annotate({"prompts": list(applied.prompts)})
            return call, one

        await (_guarded(self._guard, incoming, body, ask) if self._guard else ask(body))

    async def _model_call(
        self, incoming: Incoming, upstream: Upstream | None, exchange: Exchange, asked: str
    ) -> Call:
        self.budget.check()
        body = exchange.read_request()
        call = exchange.call(body)
        if self._guard:
            self._guard.mark_errors(call)
        self.calls.append(call)
        self.requests.append(body)
        if asked in self._failed:  # the wait before a retry is lost to the provider too
            self.budget.lost += time.monotonic() - self._failed[asked][1]
        with suppress(_NoReply):
            answering = self._answer(call, body, incoming, upstream, exchange)
            await self.budget.metered(Request(call.model or "", [body]), answering)
        self._settle(call, exchange, asked)
        return call

    async def _poll(
        self, incoming: Incoming, upstream: Upstream | None, call: Call, sent_at: float, asked: str
    ) -> None:
        """The agent asks whether a background call has its reply."""
        exchange, call.error = incoming.exchange(), None
        exchange.continue_from(sent_at)
        with suppress(_NoReply):
            await self._answer(call, {}, incoming, upstream, exchange)
        if call.error:  # the next poll may work
            exchange.pending_id = exchange.fetched_id
        self._settle(call, exchange, asked)

    def _settle(self, call: Call, exchange: Exchange, asked: str) -> None:
        for step in call.reply:
            self.budget.charge(step)
        if exchange.pending_id:
            self._pending[exchange.pending_id] = call, exchange.started_at, asked
        if call.answered or call.error:
            self._note_result(asked, call.error)
        elif not exchange.pending_id:
            self._abandoned[asked] = exchange.latency_ms

    async def _answer(
        self, call: Call, body: Json, incoming: Incoming, upstream: Upstream | None, exchange: Exchange
    ) -> Step:
        """Fill in the call's reply, from the cache or the upstream."""

        async def relay() -> Recorded:
            await _forward(incoming, upstream, exchange)
            exchange.answer(call, self._prices)
            if call.answered and exchange.abandoned:
                self._meter.costs.append(None)
            if call.error or exchange.abandoned:
                raise _NoReply
            cost = known_sum(step.cost for step in call.reply if step.is_model_call)
            return _recorded(exchange, call.reply[-1].first_token_ms, 0.0 if exchange.pending_id else cost)

        def contents() -> object:
            """A stream cuts a secret into pieces, and ids and times may look like one by chance."""
            reply = exchange.response()[0]
            return call.reply, {key: value for key, value in reply.items() if key not in _BOOKKEEPING}

        if body.get("conversation"):  # the server would lack a turn that came from the cache
            if upstream is None:
                raise RatchetError(_NO_REPLAY)
            self._meter.costs.append((await relay()).cost)
        elif recorded := await self._fetch(incoming, body, relay, contents):
            exchange.status, exchange.content_type = 200, recorded.content_type
            exchange.latency_ms = recorded.latency_ms
            exchange.keep(recorded.body.encode(), recorded.first_token_ms or 0)
            exchange.answer(call, self._prices)
            call.annotate({"cached": True})
        if not call.answered:
            raise _NoReply
        return call.reply[-1]

    async def _other_request(self, incoming: Incoming, upstream: Upstream | None) -> None:
        """Untouched, but its cost and an outage count, and what a replay would need is cached."""
        if upstream is None and _ON_THE_SERVER.search(incoming.path):
            raise RatchetError(_NO_REPLAY)
        self.other_paths.append(incoming.path)
        cached = incoming.method == "POST" and incoming.path.endswith(_ALSO_CACHED)
        exchange = await incoming.read() if cached else incoming.exchange()

        async def relay() -> Recorded:
            await _forward(incoming, upstream, exchange)
            cost = other_cost(incoming.method, exchange, self._prices)
            self.other_costs.append(cost)
            self.budget.cost += cost or 0
            if not (cached and self._meter.cache) or exchange.abandoned or exchange.status_error():
                self._meter.costs.append(cost)
                raise _NoReply
            return _recorded(exchange, None, cost)

        with suppress(_NoReply):
            request = {"body": digest(exchange.request)}
            if not cached:
                await relay()
            elif recorded := await self._fetch(incoming, request, relay, lambda: None):  # only numbers
                self.other_costs.append(recorded.cost)
        error = exchange.status_error()
        is_probe = error and error.kind == "not_found"  # clients try routes that a server may lack
        if incoming.method == "POST" and not is_probe:
            self._note_result(incoming.path, error)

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
        request = digest([self._meter.case_id, self._embedded, incoming.path, kept], 32)
        times = self._times_sent[request]  # an agent that asks twice wants two samples
        self._times_sent[request] += 1
        try:
            recorded, cached = await self._meter.fetch([request, times], Recorded, relay, contents=contents)
        except _NoReply:
            self._times_sent[request] -= 1
            return None
        except ProviderError as miss:
            raise Halt("provider_error", str(miss)) from None
        if not cached:
            return None
        self.saved_seconds += recorded.latency_ms / 1000
        incoming.answer(200, recorded.content_type, recorded.body.encode())
        return recorded

    def _note_result(self, request: str, error: ProviderError | None) -> None:
        self._abandoned.pop(request, None)
        if error:
            self._failed[request] = (error, time.monotonic())
        else:
            self._failed.pop(request, None)


async def _guarded(
    guard: Guard, incoming: Incoming, body: Json, ask: Callable[[Json], Awaitable[tuple[Call, Exchange]]]
) -> None:
    """Ask until the model makes no call that the relay answers. Only then does the agent get a reply."""
    incoming.holds_reply = True
    request: Json | None = guard.prepared(body)
    calls: list[Call] = []
    hidden: list[Json] = []
    while request:
        call, exchange = await ask(request)
        if not call.answered or exchange.abandoned:
            if (exchange.status or 0) < 300:  # what could not be read may yet hold a call
                raise Rejected(502, call.reply[-1].content)
            return
        reply = exchange.response()[0]
        review = guard.review(request, call, reply)
        calls.append(call)
        hidden += review.hidden
        request = review.ask_again
    guard.remember(calls[0], hidden, call, reply)
    if review.reply:
        is_stream = "event-stream" in exchange.content_type
        incoming.answer(200, *write_document(incoming.path, review.reply, stream=is_stream))


def _rewritten(incoming: Incoming, request: Json) -> Exchange:
    incoming.replace_body(encoded := jsontext.encode(request))
    exchange = incoming.exchange()
    exchange.request = encoded
    return exchange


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


async def _forward(incoming: Incoming, upstream: Upstream | None, exchange: Exchange) -> None:
    """A hang-up does not end the handler: the reply may be whole, and is to be paid for and kept."""
    if upstream is None:
        raise Rejected(404, "A replay has no server, and this kind of request is not cached.")
    with suppress(asyncio.CancelledError):
        await incoming.forward(upstream, exchange)


def _recorded(exchange: Exchange, first_token_ms: float | None, cost: float | None) -> Recorded:
    try:
        body = exchange.without_keys(exchange.reply_body()).decode(errors="replace")
    except ValueError:
        raise _NoReply from None
    return Recorded(exchange.content_type, body, exchange.latency_ms, first_token_ms, cost)
