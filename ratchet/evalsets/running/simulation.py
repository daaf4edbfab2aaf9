"""What a case puts in place of the world: recorded tools, and a scripted or simulated user."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ratchet.cases import Case, ToolResult
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import Suite
from ratchet.llm.errors import ProviderError
from ratchet.llm.jsontext import without_thinking
from ratchet.llm.models import ask
from ratchet.matching import value_matches
from ratchet.records import Step, ToolSchema
from ratchet.runtime.agent import NextUser
from ratchet.runtime.tools.calls import ToolFailure
from ratchet.runtime.tools.tool import Tool

MOST_USER_TURNS = 30
DONE = "###STOP###"
_USER_PROMPT = f"""You play a person who is talking to an assistant. These are your instructions:

{{instructions}}

Write only your next message, in your own words. Do not invent facts that your instructions do not give.
When your goal is met, or clearly cannot be, write only {DONE}"""


def tools_for(case: Case, own: Sequence[Tool]) -> list[Tool] | None:
    """None if the agent's own tools will do. A tool with a recorded result is never really run."""
    if case.tools is None and not case.tool_results:
        return None
    recorded: dict[str, list[ToolResult]] = {}
    for result in case.tool_results:
        recorded.setdefault(result.name, []).append(result)
    if case.tools is not None:
        return [_recorded(schema, recorded.get(schema.name, [])) for schema in case.tools]
    if unknown := sorted(recorded.keys() - {tool.name for tool in own}):
        raise RatchetError(
            f"{case.place or case.id}: tool_results names {unknown[0]}, but the agent has no such tool. "
            "Correct the name, or give the case its own `tools`."
        )
    return [
        dataclasses.replace(_recorded(tool.schema, recorded[tool.name]), needs=tool.needs)
        if tool.name in recorded
        else tool
        for tool in own
    ]


def _recorded(schema: ToolSchema, results: list[ToolResult]) -> Tool:
    """Results that fit the same call are given in order, and the last of them from then on."""
    used: set[int] = set()

    async def answer(**arguments: Any) -> str:
        if not results:
            return "ok"
        fits = [
            i for i, r in enumerate(results) if r.arguments is None or value_matches(arguments, r.arguments)
        ]
        if not fits:
            raise ToolFailure(f"{schema.name} has no result for these arguments.")
        chosen = next((index for index in fits if index not in used), fits[-1])
        used.add(chosen)
        if results[chosen].error:
            raise ToolFailure(results[chosen].result)
        return results[chosen].result

    return Tool(schema, answer)


def user_for(project: Project, suite: Suite, case: Case) -> NextUser | None:
    """The case's scripted turns come first, and then its simulated user."""
    if not (case.turns or case.user):
        return None
    model = suite.config.user_model or project.config.agent.model
    if case.user and not model:
        raise RatchetError(
            f"ratchet.yaml: set suites.{suite.name}.user_model; {case.id} has a simulated user."
        )
    scripted, simulated = iter(case.turns), iter(range(MOST_USER_TURNS))

    async def next_user(steps: Sequence[Step]) -> str | None:
        if (said := next(scripted, None)) is not None:
            return said
        if not case.user or next(simulated, None) is None:
            return None
        reply = await ask(project, model, _USER_PROMPT.format(instructions=case.user), _heard(steps))
        said = without_thinking(reply.content).strip()
        if not said:
            raise ProviderError(f"The simulated user ({model}) said nothing.")
        return None if DONE in said else said

    return next_user


def _heard(steps: Sequence[Step]) -> str:
    """The conversation as the user saw it: no prompt, calls or results."""
    names = {"user": "You", "assistant": "Assistant"}
    spoken = [s for s in steps if s.kind in names and s.content and not s.calls and s.parent is None]
    return "\n\n".join([*(f"{names[step.kind]}: {step.content}" for step in spoken), "Your next message:"])
