"""Recorded results in place of tools."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ratchet.cases import Case, ToolResult
from ratchet.errors import RatchetError
from ratchet.matching import value_matches
from ratchet.records import ToolSchema
from ratchet.runtime.tools.calls import ToolFailure
from ratchet.runtime.tools.tool import Tool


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
