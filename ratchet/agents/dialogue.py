"""Runs a case against an external agent, one user turn at a time."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from ratchet.agents.connection import Crash
from ratchet.agents.protocol import Task
from ratchet.agents.replies import Reply
from ratchet.llm.errors import ProviderError
from ratchet.records import Episode, Step, StopReason, known_sum, model_error
from ratchet.runtime.decisions import Halt
from ratchet.runtime.history import History
from ratchet.spec import AgentSpec
from ratchet.variables import fill

TOTALS = ("input_tokens", "output_tokens", "cached_tokens", "cost")
# Takes a request and the steps so far. Gives the reply, and the seconds that the cache saved.
Ask = Callable[[dict[str, Any], list[Step]], Awaitable[tuple[Reply, float]]]


class Dialogue:
    """One episode as the user sees it. The agent is told the task, and never what is expected of it."""

    def __init__(self, task: Task, spec: AgentSpec) -> None:
        """`spec` holds the settings that the agent is told."""
        self.case = case = task.case
        self._state, self._next_user = task.state, task.next_user
        self._model = spec.model
        values = {**spec.vars, **case.vars}
        prompt = fill(spec.prompt, values)  # it may fill the rest
        self._steps = [Step("system", prompt)] if prompt else []
        self._steps += [Step("user", case.input)] if isinstance(case.input, str) else case.input
        self._settings = {
            "prompt": prompt,
            "model": spec.model or None,
            "params": spec.params,
            "examples": [example.model_dump(mode="json") for example in spec.examples],
            "descriptions": {name: text.model_dump() for name, text in spec.descriptions.items()},
            "vars": values,
            "tools": msgspec.to_builtins(case.tools),
            "tool_results": msgspec.to_builtins(case.tool_results),
        }
        self._replies: list[Reply] = []
        self._seconds = 0.0  # the agent's own, without the simulated user's

    async def run(self, ask: Ask, limit: float) -> Episode:
        stop: StopReason = "answered"
        error, started_at = None, time.time()
        try:
            await self._take_turns(ask, limit)
        except TimeoutError:
            stop, error = "max_seconds", f"No answer after {limit:g} s (limits.max_seconds)."
        except Crash as crash:
            stop, error = "crashed", str(crash)
        except Halt as halt:
            stop, error = halt.stop.reason, halt.stop.error
        except ProviderError as outage:
            stop, error = "provider_error", str(outage)
            self._steps.append(model_error(error))
        totals: dict[str, Any] = {name: known_sum(getattr(r, name) for r in self._replies) for name in TOTALS}
        retrieved = [reply.contexts for reply in self._replies if reply.contexts is not None]
        return Episode(
            steps=tuple(self._steps),
            stop=stop,
            error=error,
            output=None if error else self._replies[-1].output,
            tools=self.case.tools or (),
            model=self._model or next((step.model for step in self._steps if step.model), None),
            started_at=started_at,
            latency_ms=self._seconds * 1000,
            meta={"contexts": [passage for turn in retrieved for passage in turn]} if retrieved else {},
            **({} if error else totals),
        )

    async def _take_turns(self, ask: Ask, limit: float) -> None:
        steps, transcript = self._steps, History(AgentSpec(), "", "", ())
        while True:
            said = next((step.content for step in reversed(steps) if step.kind == "user"), self.case.text)
            messages = transcript.request([step for step in steps if step.kind != "event"]).messages
            request = {"input": said, "messages": messages, "state": self._state, **self._settings}
            began = time.monotonic()
            try:
                async with asyncio.timeout(limit - self._seconds):
                    reply, saved = await ask(request, steps)
            finally:
                self._seconds += time.monotonic() - began
            self._seconds += saved
            self._replies.append(reply)
            steps += reply.steps
            self._state.clear()
            self._state.update(reply.state)
            if not self._next_user or (turn := await self._next_user(steps)) is None:
                return
            steps.append(Step("user", turn))
