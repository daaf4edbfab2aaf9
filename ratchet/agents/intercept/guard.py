"""Applies the tool rules in the relay, which sees each tool call before the agent does.

A call that may not run never reaches the agent. The relay answers it and asks the model again, and then puts
that hidden turn back into the agent's later requests, so that the model sees one whole conversation.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace

from ratchet.agents.protocol import Task
from ratchet.agents.tool_rules import ToolRules
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.llm.wire import text_protocol
from ratchet.llm.wire.messages import request_steps, tool_schemas
from ratchet.llm.wire.splicing import Splicer, splicer_for, unforced, without_tools
from ratchet.recorder.calls import Call
from ratchet.records import ErrorKind, Step, ToolCall, ToolSchema, pair_calls
from ratchet.runtime.decisions import Halt
from ratchet.runtime.history import shown
from ratchet.runtime.hooks.permissions import is_denied, listed
from ratchet.values import Json, dig, objects

# ReAct's form, and OpenHands'.
_WRITTEN_CALL = re.compile(
    r"^\W*Action\W*:\W*(.+?)\W*(?:\n\W*Action Input|\[.*\]\s*\Z)|<function=([\w.-]+)>", re.M
)
_COMMAND = re.compile(r"^\s*```\w*(?:bash|shell|\bsh\b)|<(?:\w*bash_\w+|execute_\w+)>", re.M)


class _HiddenTurns(NamedTuple):
    """What passed between the relay and the model, from one of the agent's requests to the reply it got."""

    splicer: Splicer
    after: Step  # the last of that request
    items: list[Json]
    before: Sequence[Step]  # that reply


class Ruling(NamedTuple):
    """With no field set, the reply goes to the agent as it is."""

    hidden: Sequence[Json] = ()  # what the agent is not to see, as later requests must hold it
    ask_again: Json | None = None  # the next request, if the agent is not to see the reply
    reply: Json | None = None  # what the agent gets, if only some of the calls may run


def needs_guard(task: Task) -> bool:
    rules = task.spec.permissions
    is_limited = rules.deny or rules.approve or rules.allow is not None
    return bool(task.holds_tools_back or task.case.tool_results or is_limited)


class ToolGuard:
    """For one episode."""

    def __init__(self, project: Project, task: Task) -> None:
        self._rules, self._permissions = ToolRules(project, task), task.spec.permissions
        self._logged = {tool.name: tool for tool in task.case.tools or ()}
        logged = [one.name for one in task.case.tool_results] + [
            one.name for one in task.case.expected_calls or ()
        ]
        self._ran_commands = "bash" in logged  # as importers name such an action
        self._hidden: list[_HiddenTurns] = []
        self._owed: dict[str | None, list[Json]] = {}  # results for a server that keeps the conversation
        self._errors: dict[tuple[str | None, str], ErrorKind] = {}  # of the results given, by call and text

    def prepared(self, request: Json) -> Json:
        """The agent's request with the hidden turns, and without the tools that it may not use."""
        if reason := _out_of_reach(request):
            raise RatchetError(f"Ratchet cannot hold back this agent's tool calls, since {reason}.")
        offered = tool_schemas(request.get("tools") or request.get("functions"))
        request = without_tools(request, [tool.name for tool in offered if self._is_denied(tool)])
        start = 0
        for hidden in self._hidden:
            items = hidden.splicer.items(request)
            if (place := _place(hidden, items, start)) is not None:
                request = request | {hidden.splicer.history: items[:place] + hidden.items + items[place:]}
                start = place + len(hidden.items)
        if owed := self._owed.get(request.get("previous_response_id")) or self._owed.pop(
            _kept(request), None
        ):
            request = request | {"input": owed + splicer_for({"output": []}).items(request)}
        return request

    def mark_errors(self, call: Call) -> None:
        """Most APIs cannot say that a result is an error, so the request does not show it."""
        call.given = [replace(s, error=self._errors.get((s.call_id, s.content), s.error)) for s in call.given]

    def review(self, request: Json, call: Call, reply: Json) -> Ruling:
        """Halts if a call may neither run nor be answered."""
        tools = {tool.name: tool for tool in call.tools}
        made = [made for made, _, result in pair_calls(call.reply) if result is None]
        if not made and not tools:
            self._check_text(call)
        results = [self._result(one, tools.get(one.name)) for one in made]
        if not any(results):
            return Ruling()
        splicer = splicer_for(reply)
        if len(written := splicer.calls(reply)) != len(made):
            raise Halt("held_back", f"The call to {made[0].name} was held back: it is no function call.")
        answered = [(one, result) for one, result in zip(written, results, strict=True) if result]
        to_run = [one for one, result in zip(written, results, strict=True) if not result]
        self._errors |= {(r.call_id, r.content): r.error for _, r in answered if r.error}
        answers = splicer.results(answered)
        if to_run:
            hidden, delivered = splicer.split(reply, to_run)
            self._owed[_kept(request) or reply.get("id", "-")] = answers
            return Ruling(reply=delivered, hidden=splicer.turn(hidden) + answers)
        turn = splicer.turn(reply) + answers
        items = answers if _kept(request) else splicer.items(request) + turn
        again = unforced(request, [one.name for one in made]) | {splicer.history: items}
        return Ruling(ask_again=again, hidden=turn)

    def remember(self, first: Call, hidden: list[Json], last: Call, reply: Json) -> None:
        """The agent asked `first`, and got the reply of `last`."""
        if hidden and first.given:
            self._hidden.append(_HiddenTurns(splicer_for(reply), first.given[-1], hidden, last.reply))

    def _is_denied(self, tool: ToolSchema) -> bool:
        if only_steers(tool):
            return listed(tool.name, self._permissions.deny)
        return is_denied(tool.name, self._permissions)

    def _result(self, call: ToolCall, offered: ToolSchema | None) -> Step | None:
        """None if the call may run."""
        tool = offered or ToolSchema(call.name)
        if self._is_denied(tool):
            return Step("tool", f"Error: You may not use {call.name}.", call_id=call.id, error="denied")
        if listed(call.name, self._permissions.approve):
            raise Halt("awaiting_approval", f"The call to {call.name} waits for a person's approval.")
        if only_steers(tool):
            return None
        mutates = self._logged.get(call.name, tool).mutates if tool.mutates is None else tool.mutates
        if not (recorded := self._rules.answer(call.name, call.arguments, mutates)):
            return None
        result = Step(
            "tool", recorded.result, call_id=call.id, error="tool_error" if recorded.error else None
        )
        return replace(result, content=shown(result))

    def _check_text(self, call: Call) -> None:
        """An agent that offers no tools may read calls from the reply's text. Those cannot be answered."""
        reply = call.reply[-1]
        written = list(text_protocol.read(reply, self._logged).calls)
        written += [ToolCall(react or tagged) for react, tagged in _WRITTEN_CALL.findall(reply.content)]
        if _COMMAND.search(reply.content) and (self._ran_commands or _COMMAND.search(call.system)):
            written.append(ToolCall("bash"))
        for one in written:
            if self._result(one, None):
                raise Halt("held_back", f"The call to {one.name} was held back: it is written as text.")


def only_steers(tool: ToolSchema) -> bool:
    """A tool that a framework adds by itself and that has no code: a hand-off, or the final answer."""
    is_handoff = tool.name.startswith("transfer_to_") and tool.description.startswith("Handoff to the ")
    return is_handoff or re.fullmatch(r"final_result(_\w+)?", tool.name) is not None


def _out_of_reach(request: Json) -> str | None:
    if request.get("mcp_servers") or any(tool.get("type") == "mcp" for tool in objects(request.get("tools"))):
        return "its provider calls an MCP server by itself"
    if request.get("background"):
        return "it fetches replies in the background"
    if (
        request.get("tools")
        and (request.get("n") or dig(request, "generationConfig", "candidateCount") or 1) != 1
    ):
        return "it asks for several replies at once"
    return None


def _kept(request: Json) -> Any:
    """The id of a conversation that the server keeps."""
    return dig(request, "conversation", "id") or request.get("conversation") or ""


def _place(hidden: _HiddenTurns, items: list[Any], start: int) -> int | None:
    """Between the last message of that request and the reply to it, if this request holds both."""
    read = [(index, request_steps({hidden.splicer.history: [item]})) for index, item in enumerate(items)]
    messages = [(index, steps) for index, steps in read[start:] if steps and _says_something(steps)]
    for (index, steps), (_, following) in pairwise(messages):
        if same_message(steps[-1], hidden.after) and any(
            same_message(following[0], reply) for reply in hidden.before
        ):
            return index + 1
    return None


def _says_something(steps: list[Step]) -> bool:
    return any(step.content or step.calls or step.kind == "tool" for step in steps)


def same_message(step: Step, other: Step) -> bool:
    """An agent may send a reply back with only its text, or only some of its calls."""
    if step.kind != other.kind:
        return False
    if step.calls:
        return any((a.name, a.id) == (b.name, b.id) for a in step.calls for b in other.calls)
    said = step.content.strip()
    return said == other.content.strip() or bool(said and step.kind == "assistant" and said in other.content)
