"""Writes each reply and result to the journal, and reads them back on a resume in place of redoing them.

A resume runs the episode from its start. So plans, subagents and summaries need no saved state of their own.
"""

from contextlib import nullcontext, suppress
from itertools import accumulate, count

from msgspec import convert

from ratchet.llm.errors import ContextOverflow
from ratchet.llm.jsontext import encode
from ratchet.records import Step, ToolCall
from ratchet.runtime.decisions import Halt
from ratchet.runtime.session import Ask, Call, Hook, Session
from ratchet.runtime.tools.calls import result
from ratchet.runtime.tools.tool import Tool


class _AsFarAsItGot(Exception):
    """A subagent that was stopped the first time has been replayed up to that point."""


class Journaling(Hook):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        assert session.episode.journal
        self._journal = session.episode.journal
        self._path = session.nesting.path
        self._replies = count()
        self._over = any(key in self._journal for key in accumulate(self._path.split("/"), "{}/{}".format))

    def _write(self, key: str, value: object, **more: object) -> None:
        episode = self.session.episode
        self._journal.write(key, value, {"seconds": episode.budget.seconds, "notes": episode.notes, **more})

    async def on_model(self, model: str, proceed: Ask) -> Step:
        session, key = self.session, f"{self._path}:reply{next(self._replies)}"
        in_vain = convert(self._journal.get(f"{key}:paid", []), list[Step])  # such as a cheap model's reply
        for event in in_vain:
            session.add(event)
        if key in self._journal:
            if isinstance(self._journal[key], str):
                raise ContextOverflow(self._journal[key])
            *events, reply = convert(self._journal[key], list[Step])
            for event in events:
                session.add(event)
            session.episode.budget.estimate(session.request(model), reply)
            return reply
        if self._over:
            raise _AsFarAsItGot
        before = len(session.added)
        try:
            reply = await proceed(model)
        except Exception as error:
            if paid := [event for event in session.added[before:] if event.is_model_call]:
                self._write(f"{key}:paid", in_vain + paid)
            if isinstance(error, ContextOverflow):  # it leads to a compaction, so it must happen again
                self._write(key, str(error))
            raise
        self._write(key, [*session.added[before:], reply])
        return reply

    async def on_tool(self, tool: Tool, call: ToolCall, proceed: Call) -> Step:
        key = self.session.checkpoint_key(call)
        if key in self._journal:
            if tool.nests:  # to put its steps in the trace
                with suppress(_AsFarAsItGot):
                    await self.session.invoke(tool, call)
            step = convert(self._journal[key], Step)
            self.session.episode.budget.cost += step.cost or 0
            return step
        if self._over:
            raise _AsFarAsItGot
        # Calls that may change the state take turns, or one's checkpoint would hold half of another's work.
        # Look-ups may note something there too, but they can be redone, so they wait only to be written.
        stateful = tool.context_parameter and not tool.nests
        looked_up = await self._run(key, tool, call, proceed) if tool.schema.mutates is False else None
        async with self._journal.state_lock if stateful else nullcontext():
            step = looked_up or await self._run(key, tool, call, proceed)
            self._write(key, step, **({"state": self.session.episode.state} if stateful else {}))
        return step

    async def _run(self, key: str, tool: Tool, call: ToolCall, proceed: Call) -> Step:
        settled = None if tool.idempotent or tool.nests else self._begin(key, call)
        return settled or await proceed(tool, call)

    def _begin(self, key: str, call: ToolCall) -> Step | None:
        """Note that the call starts. If it started before and never finished, a person decides."""
        for attempt in count():
            if (begun := f"{key}:begun{attempt}") not in self._journal:
                self._write(begun, True)
                break
            question = (
                f"{call.name} {encode(call.arguments).decode()} was running when the episode died, "
                "and may have taken effect. Run it again?"
            )
            answer = self._journal.answer(f"{key}:again{attempt}", question)
            self.session.add(Step("event", question, name="unknown_result", data={"answer": answer}))
            if answer is None:
                raise Halt("awaiting_approval", output=question)
            if answer is False:
                problem = (
                    "This call was interrupted and may have taken effect. A person chose not to repeat it."
                )
                return result(call, problem, "denied", data={"outcome_unknown": True})
            if isinstance(answer, str):
                return result(call, answer, data={"from_person": True})
        return None
