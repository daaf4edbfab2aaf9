"""Writes a reply and its tool results into a request, in each API's own shape, so that nothing is lost."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, ClassVar

from ratchet.records import Step
from ratchet.values import Json, dig, mapping, objects

_CHOICES = ("tool_choice", "function_call")
_DECLARATIONS = ("functionDeclarations", "function_declarations")  # Gemini takes both


class Splicer:
    """For one API. A call here is the API's own object for a function that the client is to run."""

    history: ClassVar[str]  # the request's list of messages

    def parts(self, reply: Json) -> list[Json]:
        """The list in the reply that holds its calls."""
        raise NotImplementedError

    def is_call(self, part: Json) -> bool:
        raise NotImplementedError

    def with_parts(self, reply: Json, parts: list[Json]) -> Json:
        raise NotImplementedError

    def turn(self, reply: Json) -> list[Json]:
        """The reply as a later request holds it."""
        raise NotImplementedError

    def results(self, answered: Sequence[tuple[Json, Step]]) -> list[Json]:
        raise NotImplementedError

    def calls(self, reply: Json) -> list[Json]:
        return [part for part in self.parts(reply) if self.is_call(part)]

    def split(self, reply: Json, calls: Sequence[Json]) -> tuple[Json, Json]:
        """The reply without these calls, and a reply of these calls alone."""
        rest = [part for part in self.parts(reply) if not any(part is call for call in calls)]
        return self.with_parts(reply, rest), self.with_parts(reply, list(calls))

    def items(self, request: Json) -> list[Any]:
        given = request.get(self.history) or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


class _Chat(Splicer):
    history = "messages"

    def _message(self, reply: Json) -> Json:
        return mapping(reply["choices"][0]["message"])

    def parts(self, reply: Json) -> list[Json]:
        message = self._message(reply)
        return objects(message.get("tool_calls")) or objects([message.get("function_call") or None])

    def is_call(self, part: Json) -> bool:
        return True

    def with_parts(self, reply: Json, parts: list[Json]) -> Json:
        message = self._message(reply) | {"tool_calls": parts}
        return reply | {"choices": [reply["choices"][0] | {"message": message}]}

    def turn(self, reply: Json) -> list[Json]:
        return [{"role": "assistant"} | {key: value for key, value in self._message(reply).items() if value}]

    def results(self, answered: Sequence[tuple[Json, Step]]) -> list[Json]:
        return [
            {"role": "function", "name": call["name"], "content": result.content}  # the older form
            if "name" in call
            else {"role": "tool", "tool_call_id": call.get("id"), "content": result.content}
            for call, result in answered
        ]


class _Responses(Splicer):
    history = "input"

    def parts(self, reply: Json) -> list[Json]:
        return objects(reply.get("output"))

    def is_call(self, part: Json) -> bool:
        return part.get("type") in ("function_call", "custom_tool_call")

    def with_parts(self, reply: Json, parts: list[Json]) -> Json:
        return reply | {"output": parts}

    def turn(self, reply: Json) -> list[Json]:
        return self.parts(reply)

    def results(self, answered: Sequence[tuple[Json, Step]]) -> list[Json]:
        return [
            {"type": f"{call['type']}_output", "call_id": call.get("call_id"), "output": result.content}
            for call, result in answered
        ]


class _Messages(Splicer):
    history = "messages"

    def parts(self, reply: Json) -> list[Json]:
        return objects(reply.get("content"))

    def is_call(self, part: Json) -> bool:
        return part.get("type") == "tool_use"

    def with_parts(self, reply: Json, parts: list[Json]) -> Json:
        return reply | {"content": parts}

    def turn(self, reply: Json) -> list[Json]:
        return [{"role": "assistant", "content": self.parts(reply)}]

    def results(self, answered: Sequence[tuple[Json, Step]]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.get("id"), "content": result.content}
            | ({"is_error": True} if result.error else {})
            for call, result in answered
        ]
        return [{"role": "user", "content": blocks}]


class _Gemini(Splicer):
    history = "contents"

    def parts(self, reply: Json) -> list[Json]:
        return objects(mapping(reply["candidates"][0].get("content")).get("parts"))

    def is_call(self, part: Json) -> bool:
        return "functionCall" in part

    def with_parts(self, reply: Json, parts: list[Json]) -> Json:
        return reply | {
            "candidates": [reply["candidates"][0] | {"content": {"role": "model", "parts": parts}}]
        }

    def turn(self, reply: Json) -> list[Json]:
        return [{"role": "model", "parts": self.parts(reply)}]

    def results(self, answered: Sequence[tuple[Json, Step]]) -> list[Json]:
        parts = []
        for call, result in answered:
            named = {key: value for key, value in call["functionCall"].items() if key in ("id", "name")}
            response = {"error" if result.error else "output": result.content}
            parts.append({"functionResponse": named | {"response": response}})
        return [{"role": "user", "parts": parts}]


def splicer_for(reply: Json) -> Splicer:
    kinds = {"choices": _Chat, "output": _Responses, "candidates": _Gemini}
    return next((kind for key, kind in kinds.items() if key in reply), _Messages)()


def without_tools(request: Json, names: Collection[str]) -> Json:
    """The request, in any API, with these tools no longer offered."""

    def kept(entries: Any) -> Iterator[Json]:
        for entry in objects(entries):
            if group := next((key for key in _DECLARATIONS if key in entry), None):
                if declared := list(kept(entry[group])):
                    yield entry | {group: declared}
            elif _name_in(entry) not in names:
                yield entry

    if not names:
        return request
    key = "tools" if "tools" in request else "functions"
    if tools := list(kept(request[key])):
        return unforced(request, names) | {key: tools}
    unneeded = (key, *_CHOICES, "parallel_tool_calls", "toolConfig")
    return {name: value for name, value in request.items() if name not in unneeded}


def unforced(request: Json, names: Collection[str]) -> Json:
    """The request without its demand for one of these tools, if it makes one."""
    return {
        key: value for key, value in request.items() if key not in _CHOICES or _name_in(value) not in names
    }


def _name_in(tool: Any) -> Any:
    return dig(tool, "function", "name") or dig(tool, "custom", "name") or dig(tool, "name")
