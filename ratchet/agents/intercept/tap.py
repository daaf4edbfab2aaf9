"""One episode's model calls on their way through the proxy: patched, limited, cached and recorded."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from ratchet.agents.intercept.courier import Courier, NoReply
from ratchet.agents.intercept.environment import PROVIDERS
from ratchet.agents.intercept.guard import ToolGuard
from ratchet.agents.intercept.model_swap import renamed
from ratchet.agents.intercept.unanswered import Unanswered
from ratchet.errors import RatchetError
from ratchet.llm import jsontext
from ratchet.llm.address import Provider
from ratchet.llm.patching import Patch
from ratchet.llm.request import Request
from ratchet.llm.wire.writing import write_document
from ratchet.recorder.calls import UNREADABLE, Call
from ratchet.recorder.proxy.exchange import Exchange, fetched_id, is_model_request
from ratchet.recorder.proxy.relay import Incoming, Rejected
from ratchet.recorder.proxy.upstream import Upstream
from ratchet.runtime.budget import EpisodeBudget
from ratchet.runtime.decisions import Halt
from ratchet.text import digest
from ratchet.values import Json, text

# The server for a base-URL variable and a request's keys. A replay has none.
Upstreams = Callable[[str, Sequence[str]], Upstream | None]
_LAST_BYTES_SECONDS = 0.5  # for a stream to close after the agent has read its last event


class Tap:
    """The proxy's handler for one episode."""

    def __init__(
        self,
        patch: Patch,
        budget: EpisodeBudget,
        courier: Courier,
        *,
        upstream_for: Upstreams,
        on_call: Callable[[], None],
        guard: ToolGuard | None,
        swap: Callable[[str, Provider], str] | None,  # gives the model to use in place of a request's
    ) -> None:
        self.budget, self.courier = budget, courier
        self.calls: list[Call] = []  # in the order in which they were made
        self.requests: list[Json] = []
        self.other_paths: list[str] = []
        self.reached = False  # whether the patch changed a request
        self.unanswered = Unanswered()
        self.foreign_reply: str | None = None  # the previous episode's, in the same process
        self.leaked = False  # whether a request had that in its history
        self.other_costs: list[float | None] = []  # of embeddings and the like
        self.refusal: RatchetError | None = None  # which ends the whole run
        self.halt: Halt | None = None
        self.halted = asyncio.Event()
        self._patch, self._upstream_for, self._on_call = patch, upstream_for, on_call
        self._guard, self._swap = guard, swap
        self._tasks: set[asyncio.Task[None]] = set()
        self._pending: dict[str, tuple[Call, float, str]] = {}  # background calls, by response id

    async def __call__(self, incoming: Incoming, variable: str) -> None:
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        try:
            if self.halt:
                raise self.halt
            upstream = self._upstream_for(variable, incoming.exchange().keys)
            if is_model_request(incoming.method, incoming.path):
                await self._model_request(incoming, upstream, PROVIDERS[variable])
            elif pending := self._pending.pop(fetched_id(incoming.method, incoming.path), None):
                await self._poll(incoming, upstream, *pending)
            else:
                await self._other_request(incoming, upstream)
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
        unfinished, abandoned = list(self._tasks), dict(self.unanswered.abandoned)
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        self.unanswered.abandoned = abandoned  # the agent did not give these up
        return bool(unfinished)

    async def _model_request(self, incoming: Incoming, upstream: Upstream | None, provider: Provider) -> None:
        exchange = await incoming.read()
        try:
            sent = jsontext.decode(exchange.request_body())
            read = exchange.read_request()
            model, given = text(read.get("model")), exchange.call(read).given
            named = sent | {"model": model} if model else sent  # it may be in the path alone
            applied = self._patch.apply(named)
        except UNREADABLE as error:
            raise Halt("harness_error", f"Cannot read the agent's request: {error}.") from None
        self._on_call()
        own = {step.content for earlier in self.calls for step in earlier.reply}
        if self.foreign_reply in {step.content for step in given if step.kind == "assistant"} - own:
            self.leaked = True
            raise Halt("harness_error", "The request holds another episode's conversation.")
        body, wanted = sent, text(applied.body.get("model"))
        if self._swap and model:
            wanted = self._swap(model, provider)
        if applied.reached or wanted != model:
            self.reached = True
            incoming.path, body = renamed(incoming.path, applied.body, sent, model, wanted)
        # A retry may name another model, so it is known by its messages.
        asked = digest([(step.kind, step.content) for step in given])

        async def ask(request: Json) -> tuple[Call, Exchange]:
            one = exchange if request is sent else _rewritten(incoming, request)
            call = await self._model_call(incoming, upstream, one, asked)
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
        self.budget.lost += self.unanswered.seconds_since_failure(asked)  # the wait before a retry
        with suppress(NoReply):
            answering = self.courier.model_request(call, body, incoming, upstream, exchange)
            await self.budget.metered(Request(call.model or "", [body]), answering)
        self._settle(call, exchange, asked)
        return call

    async def _poll(
        self, incoming: Incoming, upstream: Upstream | None, call: Call, sent_at: float, asked: str
    ) -> None:
        """The agent asks whether a background call has its reply."""
        exchange, call.error = incoming.exchange(), None
        exchange.continue_from(sent_at)
        with suppress(NoReply):
            await self.courier.model_request(call, {}, incoming, upstream, exchange)
        if call.error:  # the next poll may work
            exchange.pending_id = exchange.fetched_id
        self._settle(call, exchange, asked)

    def _settle(self, call: Call, exchange: Exchange, asked: str) -> None:
        for step in call.reply:
            self.budget.charge(step)
        if exchange.pending_id:
            self._pending[exchange.pending_id] = call, exchange.started_at, asked
        if call.answered or call.error:
            self.unanswered.note(asked, call.error)
        elif not exchange.pending_id:
            self.unanswered.abandoned[asked] = exchange.latency_ms

    async def _other_request(self, incoming: Incoming, upstream: Upstream | None) -> None:
        """Untouched, but its cost and an outage count."""
        self.other_paths.append(incoming.path)
        error, cost = await self.courier.other_request(incoming, upstream)
        self.other_costs.append(cost)
        self.budget.cost += cost or 0
        is_probe = error and error.kind == "not_found"  # clients try routes that a server may lack
        if incoming.method == "POST" and not is_probe:
            self.unanswered.note(incoming.path, error)


async def _guarded(
    guard: ToolGuard, incoming: Incoming, body: Json, ask: Callable[[Json], Awaitable[tuple[Call, Exchange]]]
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
