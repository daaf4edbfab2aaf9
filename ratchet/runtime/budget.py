"""What an episode has spent against its limits. Subagents and planning draw on the same budget."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from ratchet.config.prices import Prices
from ratchet.llm.jsontext import encode
from ratchet.llm.request import CHARS_PER_TOKEN, Request
from ratchet.records import Step
from ratchet.runtime.decisions import Halt
from ratchet.spec import COST_CEILING, TOKEN_CEILING, Limits
from ratchet.text import money


class EpisodeBudget:
    def __init__(self, limits: Limits, prices: Prices) -> None:
        self.limits, self._prices = limits, prices
        self.max_cost = limits.max_cost or COST_CEILING
        self.steps = self.tokens = 0
        self.cost = 0.0
        self._seconds = 0.0
        self._since: float | None = None
        self._asking = 0
        self._slowest_reply = 0.0
        self.lost = 0.0  # seconds that went to the provider's failures

    @property
    def seconds(self) -> float:
        return self._seconds + (0 if self._since is None else time.monotonic() - self._since)

    @seconds.setter
    def seconds(self, spent: float) -> None:
        self._seconds = spent

    def charge(self, step: Step) -> None:
        if step.is_model_call:
            self.steps += 1
            self.tokens += (step.input_tokens or 0) + (step.output_tokens or 0)
        if step.is_model_call or step.is_embedding:
            self.cost += step.cost or 0

    def check(self) -> None:
        """Halts unless there is room for another model call."""
        limits = self.limits
        if self.steps + self._asking >= limits.max_steps:
            raise Halt("max_steps", f"No answer after {limits.max_steps} model calls (limits.max_steps).")
        if self.tokens >= (limits.max_tokens or TOKEN_CEILING):
            raise Halt("max_tokens", f"Used {self.tokens:,} tokens (limits.max_tokens).")
        if self.cost >= self.max_cost:
            raise Halt("max_cost", f"Spent {money(self.cost)} of {money(self.max_cost)} (limits.max_cost).")

    def pay(self, tool: str, cost: float) -> None:
        """Halts before a tool call that would go over the limit."""
        if self.cost + cost > self.max_cost + 1e-9:
            raise Halt(
                "max_cost", f"{tool} would take the cost over {money(self.max_cost)} (limits.max_cost)."
            )
        self.cost += cost

    async def metered(self, request: Request, pending: Awaitable[Step]) -> Step:
        began = time.monotonic()
        self._asking += 1
        try:
            reply = await pending
        except BaseException:
            if (waited := time.monotonic() - began) > 2 * self._slowest_reply:
                self.lost += waited
            raise
        finally:
            self._asking -= 1
        if reply.retries:
            self.lost += time.monotonic() - began
        else:
            self._slowest_reply = max(self._slowest_reply, time.monotonic() - began)
        self.estimate(request, reply)
        return reply

    def estimate(self, request: Request, reply: Step) -> None:
        """Limits hold when a server reports no usage. The trace still says that it is unknown."""
        if reply.input_tokens is not None and reply.output_tokens is not None:
            return
        read = request.characters() // CHARS_PER_TOKEN
        written = len(encode([reply.content, reply.calls])) // CHARS_PER_TOKEN
        self.tokens += read * (reply.input_tokens is None) + written * (reply.output_tokens is None)
        if price := self._prices.get(request.model):
            self.cost += price.cost(read, written, None) or 0

    def blame_provider(self, limit: float, lost_before: float = 0) -> None:
        """Time is up. If the provider's failures took over a tenth of it, the agent is not at fault."""
        if (lost := self.lost - lost_before) > limit / 10:
            problem = f"The endpoint stalled or failed for {lost:.1f} s of the {limit:g} s allowed."
            raise Halt("provider_error", problem)

    @asynccontextmanager
    async def clock(self) -> AsyncIterator[None]:
        """The agent's time runs only in here, so waiting for a user costs it nothing."""
        limit = self.limits.max_seconds
        self._since = time.monotonic()
        try:
            async with asyncio.timeout(limit - self._seconds) as timer:
                yield
        except TimeoutError:
            if not timer.expired():
                raise
            self.blame_provider(limit)
            raise Halt("max_seconds", f"No answer after {limit:g} s (limits.max_seconds).") from None
        finally:
            self._seconds, self._since = self.seconds, None
