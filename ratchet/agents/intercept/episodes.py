"""One episode of an intercepted agent: the dialogue gives its answer, and the wire gives the rest."""

import asyncio
from typing import Any

from msgspec.structs import replace

from ratchet.agents.connection import Connection, provider_failure
from ratchet.agents.dialogue import TOTALS, Dialogue
from ratchet.agents.intercept.side_calls import Role, roles_of
from ratchet.agents.intercept.tap import Tap
from ratchet.agents.intercept.trace import trace, with_reported_calls
from ratchet.agents.replies import Reply, ask_agent
from ratchet.records import Episode, Step, StopReason, known_sum
from ratchet.runtime.decisions import Halt

_GIVE_UP_SECONDS = 1.0  # for an agent to end by itself after a limit, which spares its process


class InterceptedEpisode:
    """Attaches a tap to the connection's route for as long as the dialogue lasts."""

    def __init__(self, connection: Connection, tap: Tap) -> None:
        self._connection, self._tap = connection, tap
        self._turns: list[tuple[list[Step], int]] = []  # what the user said, and the first call after it
        self._reported: list[Step] = []  # by the agent, in its replies
        self.roles: list[Role] = []  # of the tap's calls, once the episode has ended

    async def run(self, dialogue: Dialogue) -> Episode:
        route, tap = self._connection.route, self._tap
        route.handler, route.used = tap, True
        try:
            episode = await dialogue.run(self._ask, tap.budget.limits.max_seconds)
        finally:
            route.handler = None
            route.retired |= await tap.close()
        said = (call.reply[-1].content for call in reversed(tap.calls) if call.answered)
        route.last_reply = next(filter(None, said), route.last_reply)
        answers = [step.content for step in self._reported if step.kind == "assistant"]
        self.roles = roles_of(tap.calls, [*answers, episode.output or ""])
        calls = list(zip(tap.calls, self.roles, strict=True))
        ends = [first for _, first in self._turns[1:]] + [len(calls)]
        steps = trace(
            [(said, calls[first:end]) for (said, first), end in zip(self._turns, ends, strict=True)]
        )
        asked = [step for step in steps if step.is_model_call]
        totals: dict[str, Any] = {name: known_sum(getattr(step, name) for step in asked) for name in TOTALS}
        totals["cost"] = known_sum([totals["cost"], *tap.other_costs])
        stop, error = self._ending(episode)
        return replace(
            episode,
            steps=tuple(with_reported_calls(steps, self._reported)),
            stop=stop,
            error=error,
            output=None if error else episode.output,
            tools=tuple({tool.name: tool for call in tap.calls for tool in call.tools}.values()),
            model=next((step.model for step in asked if step.kind == "assistant"), episode.model),
            **totals,
        )

    def _ending(self, episode: Episode) -> tuple[StopReason | None, str | None]:
        """What the wire shows counts for more than what the agent made of it."""
        tap = self._tap
        if tap.refusal:
            raise tap.refusal
        if failure := tap.unanswered.providers_fault():
            tap.courier.meter.failure = failure.kind
            if failure.kind in ("auth", "quota"):
                raise provider_failure(failure.kind, str(failure)) or failure
            return "provider_error", str(failure)
        if tap.halt:
            return tap.halt.stop.reason, tap.halt.stop.error
        if episode.stop == "crashed" and tap.unanswered.overflowed():
            return "context_overflow", episode.error
        latencies = [call.reply[-1].latency_ms or 0 for call in tap.calls if call.answered]
        if episode.stop == "max_seconds":
            try:
                tap.budget.blame_provider(tap.budget.limits.max_seconds)
            except Halt as halt:
                return halt.stop.reason, halt.stop.error
        elif tap.unanswered.timed_out(max(latencies, default=0)):
            return "provider_error", "The agent stopped waiting for the upstream's reply."
        return episode.stop, episode.error

    async def _ask(self, request: dict[str, Any], history: list[Step]) -> tuple[Reply, float]:
        tap = self._tap
        opening = [step for step in history if step.kind != "system" or step.given]
        last_reply = self._connection.route.last_reply
        is_own = self._turns or any(step.content == last_reply for step in history)
        tap.foreign_reply = None if is_own else last_reply
        self._turns.append((history[-1:] if self._turns else opening, len(tap.calls)))
        saved = tap.courier.saved_seconds
        asking = asyncio.create_task(ask_agent(self._connection, request, history))
        halted = asyncio.create_task(tap.halted.wait())
        try:
            await asyncio.wait([asking, halted], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([asking], timeout=_GIVE_UP_SECONDS)
        finally:
            asking.cancel()
            halted.cancel()
            await asyncio.gather(asking, halted, return_exceptions=True)
        if tap.halt:
            raise tap.halt
        reply = asking.result()
        self._reported += reply.steps
        return reply, tap.courier.saved_seconds - saved
