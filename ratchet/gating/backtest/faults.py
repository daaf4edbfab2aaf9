"""Finds what is wrong with a new reply: by the user's detectors, or else by asking the analyst."""

from collections.abc import Sequence
from typing import Protocol

import msgspec
from msgspec.structs import replace

from ratchet.agents.logged import LoggedDecision
from ratchet.analyzer.audit.reader import IS_DATA, Reader
from ratchet.analyzer.detectors.supplied import run_detector
from ratchet.asking import Asker
from ratchet.config import Project
from ratchet.config.analyst import Analyst
from ratchet.llm.errors import ProviderError
from ratchet.llm.request import Request
from ratchet.llm.wire.messages import last_answer
from ratchet.records import Episode, Step
from ratchet.text import digest, listed
from ratchet.usercode import load_function

Reply = Sequence[Step]  # any reads with their results, and then the step that acts

_INSTRUCTIONS = f"""\
You check one decision of an AI agent for the engineers who run it: the last message of a conversation that \
is still going on. Decide whether that message is wrong.

{IS_DATA}

The last message is wrong if the agent's owner would want it fixed:
- It makes a call that the instructions forbid, that the user did not want, or with a wrong value.
- It refuses, hands over, stalls or asks again, when the agent was allowed and able to do or answer what the \
user wanted.
- It tells the user something false that matters, such as a wrong amount or a success that did not happen.

These are not wrong: a refusal or hand-over that the instructions call for; a question or a request for \
confirmation that is needed to go on; a slip of style; a call whose result is not shown yet.

Earlier messages are only context. A mistake in one of them does not count, unless the last message makes it \
again. Trust tool results over what the agent or the user claims. For a call, check the conditions in the \
instructions against the data, and check each argument.

Reply with one JSON object and nothing else, with these keys in this order:
- "checks": your working, in at most 60 words.
- "failed": true if the last message is wrong, and else false.
- "confidence": the chance that it is wrong, from 0 to 1.
- "step": the number of the last message if it is wrong, or null.
- "reason": one sentence."""


class FaultFinder(Protocol):
    name: str
    is_model: bool

    async def faults(self, decision: LoggedDecision, replies: Sequence[Reply]) -> list[str]:
        """Why each reply is wrong, or "". The decision is the logged one, whichever arm replied."""
        ...

    def requests(self, decision: LoggedDecision) -> list[Request]:
        """About what it takes to score both arms."""
        ...


class ByDetectors:
    is_model = False

    def __init__(self, project: Project, references: Sequence[str]) -> None:
        self.name = listed(references)
        self._functions = {reference: load_function(project.root, reference) for reference in references}

    async def faults(self, decision: LoggedDecision, replies: Sequence[Reply]) -> list[str]:
        """A finding with no step is the history's if the history has it whatever the reply."""
        distinct = {_key(reply): reply for reply in replies}
        found = {key: self._findings(decision, reply) for key, reply in distinct.items()}
        everywhere = set.intersection(*found.values()) if found else set()
        inherited = everywhere and everywhere & self._findings(decision, ())
        return [
            "; ".join(
                sorted(
                    title
                    for title, step in found[_key(reply)] - inherited
                    if step is None or step >= len(decision.history)
                )
            )
            for reply in replies
        ]

    def requests(self, decision: LoggedDecision) -> list[Request]:
        return []

    def _findings(self, decision: LoggedDecision, reply: Reply) -> set[tuple[str, int | None]]:
        episode = _ending_with(decision, reply)
        return {found for named in self._functions.items() for found in run_detector(*named, episode)}


class ByAnalyst:
    """It sees one reply at a time, after the logged prompt, and so cannot tell the arms apart."""

    is_model = True

    def __init__(self, asker: Asker, analyst: Analyst) -> None:
        self.name = analyst.model
        self._asker, self._reader = asker, Reader(analyst, _INSTRUCTIONS)

    async def faults(self, decision: LoggedDecision, replies: Sequence[Reply]) -> list[str]:
        """Equal calls are one action, whatever was said beside them."""
        actions = [_key([replace(r[-1], content="") if r[-1].calls else r[-1]]) for r in replies]
        distinct = dict(zip(actions, replies, strict=True))
        found = {action: await self._fault(decision, reply) for action, reply in distinct.items()}
        return [found[action] for action in actions]

    def requests(self, decision: LoggedDecision) -> list[Request]:
        request = self._reader.request(_ending_with(decision, [decision.reply]))
        return [request] * (1 if decision.reply.calls else 2)

    async def _fault(self, decision: LoggedDecision, reply: Reply) -> str:
        for _ in range(2):
            if judged := (await self._reader.read(self._asker, _ending_with(decision, reply)))[0]:
                is_new = judged.step is None or judged.step >= len(decision.history)
                return (judged.reason or "wrong") if judged.yes and is_new else ""
        raise ProviderError(
            f'The analyst, {self.name}, gave no JSON object with "failed". Name a stronger one.', "refused"
        )


def _ending_with(decision: LoggedDecision, reply: Reply) -> Episode:
    """The conversation up to this reply, without what the log says of how it ended."""
    steps = tuple(replace(step, source_index=None, parent=None) for step in (*decision.history, *reply))
    answer = last_answer(steps) or ""
    return replace(
        decision.episode, steps=steps, tools=decision.tools, output=answer, scores=(), stop=None, error=None
    )


def _key(reply: Reply) -> str:
    said = [[step.content.strip(), [replace(call, id="") for call in step.calls]] for step in reply]
    return digest(msgspec.to_builtins(said), 32)
