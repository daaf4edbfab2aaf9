"""Tools: typed functions that a model may call."""

import inspect
import re
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

from pydantic import PydanticUserError

from ratchet.errors import RatchetError
from ratchet.llm import jsontext, schemas
from ratchet.records import ToolSchema
from ratchet.usercode import load_module

if TYPE_CHECKING:
    from ratchet.config import Project


class TemporaryError(Exception):
    """Raise this from a tool when trying again may work. Timeouts and lost connections count too."""


class ToolContext(ABC):
    """A tool parameter with this annotation is filled in by the runtime and hidden from the model."""

    @property
    @abstractmethod
    def state(self) -> dict[str, Any]:
        """The episode's own data. In an eval it starts as the case's `state`."""

    @property
    @abstractmethod
    def user(self) -> str | None: ...

    @property
    @abstractmethod
    def idempotency_key(self) -> str:
        """The same for the same call within one user turn: across retries, repeats and a resume."""


def _is_context(parameter: inspect.Parameter) -> bool:
    return ToolContext in getattr(parameter.annotation, "__mro__", ())


@dataclass(frozen=True, eq=False)
class Tool:
    """A function that a model may call, with its schema and how to run it. `@tool` makes one."""

    schema: ToolSchema
    function: Callable[..., Any]
    idempotent: bool = False
    timeout: float | None = None
    cost: float | None = None
    needs: tuple[str, ...] = ()
    context_parameter: str | None = None
    convert: Callable[[bytes], dict[str, Any]] = field(default=jsontext.decode, repr=False)
    nests: bool = False  # it runs steps of its own, under its own time limit
    instead: Callable[[dict[str, Any] | None], str | None] | None = None  # a result, so that it need not run

    @property
    def name(self) -> str:
        return self.schema.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @classmethod
    def from_schema(cls, schema: ToolSchema, function: Callable[..., Any], **options: Any) -> "Tool":
        """`function`, sync or async, gets the checked arguments as keywords."""
        options.setdefault("idempotent", schema.mutates is False)
        context = next((p.name for p in _parameters(function) if _is_context(p)), None)
        return cls(schema, function, context_parameter=context, **options)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(function).parameters.values())
    if not any(isinstance(p.annotation, str) for p in parameters):
        return parameters
    hints = typing.get_type_hints(function, include_extras=True)
    return [p.replace(annotation=hints.get(p.name, p.empty)) for p in parameters]


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    mutates: bool | None = None,
    idempotent: bool | None = None,
    timeout: float | None = None,
    cost: float | None = None,
    needs: Sequence[str] = (),
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    mutates: bool | None = None,
    idempotent: bool | None = None,
    timeout: float | None = None,
    cost: float | None = None,
    needs: Sequence[str] = (),
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Turn a typed function, sync or async, into a tool. Its docstring is what the model reads.

    Args:
        name: What the model calls it. Defaults to the function's name.
        mutates: Whether it changes anything.
        idempotent: Whether running it twice is harmless, which allows retries. True if `mutates=False`.
        timeout: Seconds for one attempt. Defaults to `limits.tool_seconds`.
        cost: Of one attempt, counted against `limits.max_cost`.
        needs: Permissions that `permissions.grant` must hold.
    """

    def build(function: Callable[..., Any]) -> Tool:
        called = name or function.__name__
        if not re.fullmatch(r"[\w.-]{1,64}", called):
            raise RatchetError(f"{called!r} cannot be a tool's name. Use up to 64 letters, digits, _ or -.")
        if (timeout is not None and not timeout > 0) or (cost is not None and not cost >= 0):
            raise RatchetError(f"Tool {called}: timeout must be above 0, and cost at least 0.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise RatchetError(f"Tool {called}: it yields, and a tool has one result. Return a list.")
        try:
            shown = [p for p in _parameters(function) if not _is_context(p)]
            if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in shown):
                raise RatchetError(f"Tool {called}: a model passes arguments by name. Remove *args and `/`.")
            adapter = schemas.arguments_adapter(shown)
            parameters = schemas.without(adapter.json_schema(), lambda key, _: key == "title")
        except (PydanticUserError, NameError) as error:
            raise RatchetError(
                f"Tool {called}: a parameter's type has no JSON form ({str(error).split('. ')[0]}). "
                "Use str, int, float, bool, list, dict, Literal, an enum, a dataclass or a pydantic model."
            ) from None
        summary, described = schemas.describe(inspect.getdoc(function) or "", [p.name for p in shown])
        for argument, text in described.items():
            parameters["properties"].get(argument, {}).setdefault("description", text)
        return Tool.from_schema(
            ToolSchema(called, summary, {"type": "object", **parameters}, mutates),
            function,
            idempotent=mutates is False if idempotent is None else idempotent,
            timeout=timeout,
            cost=cost,
            needs=(needs,) if isinstance(needs, str) else tuple(needs),
            convert=adapter.validate_json,
        )

    return build if function is None else build(function)


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for found in tools:
        if named.setdefault(found.name, found).function is not found.function:
            raise RatchetError(f"Two tools are called {found.name}. Rename one: @ratchet.tool(name=...).")
    return named


def load_tools(project: "Project", files: Sequence[str] | None = None) -> list[Tool]:
    """The tools in `files`, or in those that `agent.tools` names, in the order they are defined."""
    tools = []
    for name in project.config.agent.tools if files is None else files:
        found = [value for value in vars(load_module(project.root, name)).values() if isinstance(value, Tool)]
        if not found:
            raise RatchetError(f"{name} has no tools. Put @ratchet.tool above each function to offer.")
        tools += found
    return list(by_name(tools).values())
