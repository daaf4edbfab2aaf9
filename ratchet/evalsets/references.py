"""Checks expected calls against the tools, to catch cases that no agent could pass."""

import difflib
from collections.abc import Iterator

from ratchet.cases import Case
from ratchet.errors import RatchetError
from ratchet.evalsets.loaders.checks import first_few
from ratchet.evalsets.suite import Suite
from ratchet.llm.schemas import violations
from ratchet.matching import example_value
from ratchet.records import ToolSchema
from ratchet.runtime.tools.tool import load_tools
from ratchet.text import shorten


def misfits(suite: Suite) -> list[str]:
    """Warnings. This runs the project's tool files."""
    cases = [case for case in suite.cases if case.expected_calls]
    own = [tool.schema for tool in load_tools(suite.project, suite.config.tools)] if cases else []
    return first_few([problem for case in cases for problem in _problems(case, own)])


def _problems(case: Case, own: list[ToolSchema]) -> Iterator[str]:
    tools = {tool.name: tool for tool in (own if case.tools is None else case.tools)}
    for call in case.expected_calls or ():
        if call.name not in tools:
            # Other tools may come from an MCP server or an external agent, so only a likely typo is reported.
            for close in difflib.get_close_matches(call.name, tools, 1, 0.8):
                yield f"{case.place}: there is no tool {call.name!r} to expect. Did you mean {close}?"
        elif call.arguments is not None:
            try:
                problem = violations(tools[call.name].parameters, example_value(call.arguments))
            except Exception as error:  # such as a `$ref` to nowhere
                raise RatchetError(
                    f"{case.place}: the parameters of {call.name} are not a usable JSON Schema "
                    f"({shorten(str(error), 120)}). Correct them."
                ) from None
            if problem:
                yield f"{case.place}: {call.name} would refuse the expected call: {shorten(problem, 200)}"
