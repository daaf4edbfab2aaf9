"""What a model is: anything that turns a request into an assistant step."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from ratchet.llm.jsontext import encode
from ratchet.llm.wire.images import text_of
from ratchet.records import Record, Step, ToolSchema
from ratchet.values import number

CHARS_PER_TOKEN = 3  # for estimates; on the safe side for English and for JSON
EXAMPLE_RESULT = "(an example: not run)"  # stands for the result of an example's call
_NUMERIC = re.compile(r"temperature|(top|min)_[pk]|seed|n|\w+_penalty|max_\w*tokens")


class Request(Record, frozen=True):
    """One model call, whatever API it goes to. Its fields are the key of the replay cache."""

    model: str
    messages: list[dict[str, Any]]  # in the shape of OpenAI's chat completions
    tools: tuple[ToolSchema, ...] = ()  # empty under the text protocol, which lists them in a message
    params: dict[str, Any] = {}
    shared: int = 0  # how many leading messages are the same for every case

    def characters(self) -> int:
        """Its size, for an estimate of its tokens. Images are left out."""
        plain = [
            m | {"content": text_of(c)} if isinstance(c := m.get("content"), list) else m
            for m in self.messages
        ]
        return len(encode([plain, self.tools]))


def with_numbers(params: dict[str, Any]) -> dict[str, Any]:
    """The parameters, with a number that was written in quotes, as in `temperature: "0.5"`, made a number."""
    fixed = dict(params)
    for name, value in params.items():
        if isinstance(value, str) and _NUMERIC.fullmatch(name) and (found := number(value)) is not None:
            fixed[name] = int(found) if found.is_integer() else found
    return fixed


class Token(NamedTuple):
    """A piece of a reply as it streams in. After a `retry` event, the reply starts again."""

    text: str


class Model(Protocol):
    async def complete(self, request: Request) -> Step: ...


# Hears of tokens and retries while a request is under way, through any wrappers around the model.
listener: ContextVar[Callable[[Step | Token], object]] = ContextVar("listener", default=lambda _: None)
