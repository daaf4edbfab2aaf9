"""Which of an agent's tool calls really run: one rule, for the runtime and for the relay."""

from typing import Any

from ratchet.agents.protocol import Task
from ratchet.cases import ToolResult
from ratchet.config import Project
from ratchet.matching import value_matches
from ratchet.runtime.decisions import Halt


def is_read_only(project: Project, tool: str, mutates: bool | None = None) -> bool:
    """By the user's list, or else by what its author declared. A name is never a permission."""
    return project.config.analysis.mutates.get(tool, mutates) is False


class ToolRules:
    """For one episode. Results that fit the same call are given in order, and the last from then on."""

    def __init__(self, project: Project, task: Task) -> None:
        self._project, self._case = project, task.case
        self._used: set[int] = set()
        self.holds_back = task.holds_tools_back

    def has_results(self, tool: str) -> bool:
        return any(result.name == tool for result in self._case.tool_results)

    def answer(self, tool: str, arguments: Any, mutates: bool | None = None) -> ToolResult | None:
        """What the call gets in place of running, or None if it may run. Halts if it may do neither."""
        if recorded := self.recorded(tool, arguments):
            return recorded
        if self.holds_back and not is_read_only(self._project, tool, mutates):
            raise Halt("held_back", f"The call to {tool} was held back, and has no recorded result.")
        if self.has_results(tool) and not self._case.from_traffic:
            return no_result(tool)
        return None

    def recorded(self, tool: str, arguments: Any) -> ToolResult | None:
        results = self._case.tool_results
        fits = [
            index
            for index, result in enumerate(results)
            if result.name == tool
            and (result.arguments is None or value_matches(arguments, result.arguments))
        ]
        if not fits:
            return None
        chosen = next((index for index in fits if index not in self._used), fits[-1])
        self._used.add(chosen)
        return results[chosen]


def no_result(tool: str) -> ToolResult:
    return ToolResult(tool, f"{tool} has no result for these arguments.", error=True)
