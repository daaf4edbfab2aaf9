"""Calls a framework's own object as if it were a function, and reads the frameworks' results.

Like `entry_point`, it runs in the agent's interpreter: Python 3.8, the standard library, and no Ratchet.
"""

from __future__ import annotations

import dataclasses
import datetime
import importlib
import inspect
import json
import typing
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

_MOST_CONVERSATIONS = 2048  # at a time, which is above the highest concurrency
_ROLES = ("user", "assistant", "tool")


def as_function(agent: Any) -> Any:
    """A function that runs the object, or the object itself if no framework here made it."""
    if getattr(agent, "is_crew_class", False):
        return _Crew(lambda: (agent() if callable(agent) else agent).crew()).run
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(agent).__mro__}
    if ("crewai", "Crew") in kinds:
        return _Crew(agent.copy).run
    if ("langgraph", "StateGraph") in kinds:
        return _LangGraph(agent.compile()).run
    if ("langgraph", "Pregel") in kinds:
        return _LangGraph(agent).run
    if ("agents", "Agent") in kinds:
        return _AgentsSdk(agent).run
    if ("pydantic_ai", "AbstractAgent") in kinds:
        return _PydanticAi(agent).run
    return _with_typer_defaults(agent) if inspect.isfunction(agent) else agent


def _with_typer_defaults(function: Any) -> Any:
    """A command's defaults are inside `typer.Option(...)`, and only Typer takes them out."""
    options = {
        name: parameter.default.default
        for name, parameter in list(inspect.signature(function).parameters.items())[1:]
        if type(parameter.default).__module__.startswith("typer.")
    }
    given = {
        name: value() if callable(value) else value for name, value in options.items() if value is not ...
    }
    return partial(function, **given) if given else function


class _Conversing:
    def __init__(self, agent: Any) -> None:
        self._agent = agent
        # What the framework keeps between the turns of a conversation, by its id.
        self._kept: Any = lru_cache(_MOST_CONVERSATIONS)(lambda conversation_id: {})


class _LangGraph(_Conversing):
    async def run(self, messages: list[Any], vars: dict[str, str], conversation_id: str) -> Any:
        graph, kept = self._agent, self._kept(conversation_id)
        fields = _fields(graph.builder.input_schema) if hasattr(graph, "builder") else {"messages": None}
        given = {name: _converted(vars[name], kind) for name, kind in fields.items() if name in vars}
        if "messages" not in fields:
            texts = [name for name, kind in fields.items() if kind is str and name not in given]
            if not texts:
                raise ValueError("the graph's input has neither `messages` nor a text field for the request")
            given[texts[0]] = _text(messages[-1])
        elif not kept:
            given["messages"] = _langchain_messages(messages)
        elif graph.checkpointer:
            given = {"messages": _langchain_messages(messages[-1:])}
        else:
            given = {**kept, "messages": [*kept["messages"], *_langchain_messages(messages[-1:])]}
        schema = getattr(graph, "context_schema", None)
        context = {"context": build(schema, vars)} if schema else {}
        config = {"configurable": {**vars, "thread_id": conversation_id}}
        state = await graph.ainvoke(given, config, **context)
        if "messages" not in fields:
            written = {name: value for name, value in state.items() if name not in given}
            return list(written.values())[-1] if written else state
        kept.update(state)
        return {"messages": state["messages"], "output": state.get("structured_response")}


def _langchain_messages(messages: list[Any]) -> Any:
    return importlib.import_module("langchain_core.messages").convert_to_messages(messages)


class _AgentsSdk(_Conversing):
    async def run(self, messages: list[Any], vars: dict[str, str], conversation_id: str) -> Any:
        """After a hand-off, the next turn goes to the agent that took over."""
        sdk, kept = importlib.import_module("agents"), self._kept(conversation_id)
        if not kept:
            kinds = typing.get_args(getattr(self._agent, "__orig_class__", None)) or [
                self._context_of_tools()
            ]
            items = [item for message in messages[:-1] for item in _response_items(message)]
            kept.update(agent=self._agent, items=items, context=build(kinds[0], vars))
        items = [*kept["items"], *_response_items(messages[-1])]
        try:
            result = await sdk.Runner.run(kept["agent"], items, context=kept["context"])
        except (sdk.InputGuardrailTripwireTriggered, sdk.OutputGuardrailTripwireTriggered) as tripped:
            return f"Stopped by the guardrail {tripped.guardrail_result.guardrail.get_name()}."
        kept.update(agent=result.last_agent, items=result.to_input_list())
        return result

    def _context_of_tools(self) -> Any:
        """The T in `RunContextWrapper[T]`, for an agent that was not written `Agent[T]`."""
        for function in (
            self._agent.instructions,
            *(getattr(t, "__wrapped__", None) for t in self._agent.tools),
        ):
            for kind in _fields(function).values() if callable(function) else ():
                if "Context" in getattr(typing.get_origin(kind), "__name__", ""):
                    return typing.get_args(kind)[0]
        return None


def _response_items(message: Any) -> Iterator[dict[str, Any]]:
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": _text(message)}
    elif message.get("content"):
        yield {"role": message["role"], "content": _text(message)}
    for call in message.get("tool_calls") or ():
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


class _PydanticAi(_Conversing):
    async def run(self, messages: list[Any], vars: dict[str, str], conversation_id: str) -> Any:
        kept = self._kept(conversation_id)
        if not kept:
            kept.update(
                history=list(_pydantic_ai_history(messages[:-1])), deps=build(self._agent.deps_type, vars)
            )
        result = await self._agent.run(
            _text(messages[-1]), message_history=kept["history"], deps=kept["deps"]
        )
        kept["history"] = result.all_messages()
        return result


def _pydantic_ai_history(messages: list[Any]) -> Iterator[Any]:
    types, names = importlib.import_module("pydantic_ai.messages"), {}
    for message in messages:
        if message["role"] == "assistant":
            parts = [types.TextPart(_text(message))] if message.get("content") else []
            for call in message.get("tool_calls") or ():
                names[call["id"]] = call["function"]["name"]
                parts.append(types.ToolCallPart(names[call["id"]], call["function"]["arguments"], call["id"]))
            yield types.ModelResponse(parts)
        elif message["role"] == "tool":
            answered = message["tool_call_id"]
            yield types.ModelRequest([types.ToolReturnPart(names[answered], _text(message), answered)])
        else:
            part = types.UserPromptPart if message["role"] == "user" else types.SystemPromptPart
            yield types.ModelRequest([part(_text(message))])


class _Crew:
    """Each turn gets a fresh crew, since running one fills in its templates."""

    def __init__(self, fresh: Any) -> None:
        self._fresh = fresh

    def run(self, input: str, vars: dict[str, str]) -> Any:
        crew = self._fresh()
        open_names = sorted(crew.fetch_inputs() - set(vars))
        if len(open_names) != 1:
            raise ValueError(
                f"the request goes into the crew's one open placeholder, and it has {open_names or 'none'}. "
                "Give the others values under agent.vars, or with `init --var`"
            )
        result = crew.kickoff(inputs={**vars, open_names[0]: input})
        return result.pydantic or result.json_dict or result.raw


def _text(message: Any) -> str:
    if not isinstance(message["content"], str):
        raise ValueError("Ratchet gives this framework only text. To pass images, write a function")
    return message["content"]


def build(kind: Any, values: dict[str, str]) -> Any:
    """A context or dependencies of this type. A field has its value, else its default, else an empty one."""
    origin = typing.get_origin(kind) or kind
    if origin is dict:
        return dict(values)
    if origin in (str, int, float, bool, list, set, tuple):
        return origin()
    if origin is datetime.datetime:
        return datetime.datetime.now()
    if dataclasses.is_dataclass(origin):
        required = {p.name for p in inspect.signature(origin).parameters.values() if p.default is p.empty}  # type: ignore[arg-type]
    elif hasattr(origin, "model_fields"):
        required = {name for name, field in origin.model_fields.items() if field.is_required()}
    elif hasattr(origin, "__required_keys__"):  # a TypedDict
        required = set(origin.__required_keys__)
    else:
        return None
    fields = {
        name: _converted(values[name], kind) if name in values else build(kind, values)
        for name, kind in _fields(origin).items()
        if name in values or name in required
    }
    return getattr(origin, "model_construct", origin)(**fields)


def _fields(owner: Any) -> dict[str, Any]:
    """The annotated names of a class or a function, with their types."""
    if hasattr(owner, "model_fields"):
        return {name: field.annotation for name, field in owner.model_fields.items()}
    try:
        return typing.get_type_hints(owner)
    except (NameError, TypeError):  # a type that is imported only for checking
        return dict.fromkeys(getattr(owner, "__annotations__", ()))


def _converted(text: str, kind: Any) -> Any:
    """A case's variables are text."""
    if kind is not None and str not in (kind, *typing.get_args(kind)):
        with suppress(ValueError):
            return json.loads(text.lower() if kind is bool else text)
    return text


def unwrap_result(value: Any) -> Any:
    """A framework's result object as an answer with its messages. Any other value is left as it is."""
    if hasattr(value, "new_messages") and hasattr(value, "output"):  # pydantic-ai
        return {"output": value.output, "messages": list(_pydantic_ai_turn(value.new_messages()))}
    if hasattr(value, "final_output") and hasattr(value, "new_items"):  # OpenAI Agents SDK
        return {"output": value.final_output, "messages": [item.to_input_item() for item in value.new_items]}
    if isinstance(getattr(value, "messages", None), list) and repr(value) == object.__repr__(value):
        # The agent itself, which would be printed as its address in memory.
        return {"messages": [m for m in value.messages if isinstance(m, dict) and m.get("role") in _ROLES]}
    return value


def _pydantic_ai_turn(history: Sequence[Any]) -> Iterator[dict[str, Any]]:
    for message in history:
        if message.kind == "response":
            yield {
                "role": "assistant",
                "content": "".join(part.content for part in message.parts if part.part_kind == "text"),
                "tool_calls": [
                    {"id": part.tool_call_id, "name": part.tool_name, "arguments": part.args}
                    for part in message.parts
                    if part.part_kind == "tool-call"
                ],
                "model": message.model_name,
                "finish_reason": message.finish_reason,
                "usage": {  # it reports unknown usage as zero
                    "prompt_tokens": message.usage.input_tokens or None,
                    "completion_tokens": message.usage.output_tokens or None,
                },
            }
            continue
        for part in message.parts:
            if part.part_kind in ("tool-return", "retry-prompt") and part.tool_name:
                failed = part.part_kind == "retry-prompt" or getattr(part, "outcome", "success") != "success"
                yield {
                    "role": "tool",
                    "tool_call_id": part.tool_call_id,
                    "content": part.content,
                    "is_error": failed,
                }
