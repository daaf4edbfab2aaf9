"""One model call: the steps that the model was given, and those it answered with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import Any

from msgspec.structs import replace

from ratchet.config.prices import Prices
from ratchet.errors import RatchetError
from ratchet.llm import jsontext
from ratchet.llm.errors import ProviderError, classify
from ratchet.llm.models import LOCAL
from ratchet.llm.wire.messages import request_steps, tool_schemas
from ratchet.llm.wire.parameters import Api, parameters, request_data
from ratchet.llm.wire.replies import is_reply, read_reply, reported_error
from ratchet.llm.wire.usage import cost_of, usage_of
from ratchet.metadata import StepData
from ratchet.records import Step, ToolSchema, model_error
from ratchet.text import shorten
from ratchet.values import Json, count, dig, first, label, mapping, objects, text

# What reading a body of any shape can raise.
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, RatchetError)

SESSION_HEADER = "x-ratchet-session"
_SESSION_HEADERS = (
    *(SESSION_HEADER, "x-session-id", "session-id", "session_id", "x-conversation-id", "conversation_id"),
    *("x-claude-code-session-id", "x-litellm-session-id", "helicone-session-id", "x-openwebui-chat-id"),
)
_USER_HEADERS = ("x-user-id", "helicone-user-id", "x-openwebui-user-id")
_SESSION_FIELDS = ("session_id", "litellm_session_id", "conversation_id", "thread_id", "chat_id")
_USER_FIELDS = ("safety_identifier", "user", "user_id")


@dataclass(slots=True)
class Sender:
    """What a request says of where it belongs."""

    user: str | None = None
    session: str | None = None  # the client's name for the conversation, or the server's
    previous_id: str | None = None  # of the response that it follows, which the server keeps
    attempt: int = 0  # how often the client's SDK has sent it before

    @classmethod
    def of(cls, request: Json, headers: Mapping[str, str]) -> "Sender":
        fields = mapping(request.get("labels")) | mapping(request.get("metadata")) | request
        kept = dig(request, "conversation", "id") or request.get("conversation")
        return cls(
            label(first(fields, *_USER_FIELDS) or first(headers, *_USER_HEADERS)),
            label(first(headers, *_SESSION_HEADERS) or kept or first(fields, *_SESSION_FIELDS)),
            label(request.get("previous_response_id")),
            count(headers.get("x-stainless-retry-count")) or 0,
        )


@dataclass(slots=True)
class Call:
    """One request to a model. Unless it was answered, `reply` is a single event that says why not."""

    given: list[Step]
    model: str | None = None  # as requested
    tools: tuple[ToolSchema, ...] = ()
    params: Json | None = None
    api: Api | None = None
    sender: Sender = field(default_factory=Sender)
    reply: list[Step] = field(default_factory=list)
    error: ProviderError | None = None
    ids: list[str] = field(default_factory=list)  # of the response and its items, which a server may keep
    usage: Json = field(default_factory=dict)  # as the response gave it

    @classmethod
    def of(cls, request: Json, api: Api | None = None, headers: Mapping[str, str] = {}) -> "Call":
        """The call before its reply. Raises one of `UNREADABLE` if the request has no known shape."""
        return cls(
            request_steps(request),
            label(request.get("model")),
            tool_schemas(request.get("tools") or request.get("functions")),
            parameters(request),
            api,
            Sender.of(request, headers),
        )

    @property
    def answered(self) -> bool:
        return bool(self.reply) and self.reply[-1].kind != "event"

    @property
    def prompt(self) -> list[Step]:
        """The system messages that lead the request. A later one is a message like any other."""
        return list(takewhile(lambda step: step.kind == "system", self.given))

    @property
    def system(self) -> str:
        return "\n\n".join(step.content for step in self.prompt)

    @property
    def history_length(self) -> int:
        """How many of the given steps lead up to the assistant's last turn, and include it."""
        return max((n + 1 for n, step in enumerate(self.given) if step.kind == "assistant"), default=0)

    def answer(self, response: Json, **measures: Any) -> None:
        """Read the provider's response. `measures` are fields for the reply, such as its latency.

        Raises one of `UNREADABLE` if the response is an error, or no reply.
        """
        if problem := reported_error(response):
            if classify(text(problem)) != "bad_call" or not is_reply(response):
                raise unusable(problem)
            measures["error"] = "unparseable"  # the model's mistake, and billed like any reply
        steps = read_reply(response, self.params or {})
        last = max(n for n, step in enumerate(steps) if step.kind == "assistant")
        model = steps[last].model or self.model
        steps[last] = replace(steps[last], **measures)
        self.reply = [replace(step, model=model) if step.kind == "assistant" else step for step in steps]
        self.usage = usage_of(response)
        self.annotate(request_data(self.api, self.model, self.params))
        self.ids = [
            text(held["id"]) for held in (response, *objects(response.get("output"))) if held.get("id")
        ]

    def price(self, prices: Prices) -> None:
        model = next(step.model or "" for step in self.reply if step.kind == "assistant")
        # A server may name a dated version of the requested model, which has no price of its own.
        names = [model] if model.startswith(LOCAL) else [model, self.model or ""]
        found = chain(map(prices.root.get, names), map(prices.get, names))  # the user's own come first
        self.charge(cost_of(self.usage, next(filter(None, found), None), prices))

    def charge(self, cost: float | None) -> None:
        """Where the provider ran tools, the reply has several turns. The last bears the cost."""
        if cost is not None:
            turns = [n for n, step in enumerate(self.reply) if step.kind == "assistant"]
            for n in turns:
                self.reply[n] = replace(self.reply[n], cost=cost if n == turns[-1] else 0.0)

    def fail(self, error: ProviderError, **measures: Any) -> None:
        self.error = error
        self.reply = [model_error(str(error), **measures)]

    def annotate(self, data: StepData) -> None:
        self.reply = [replace(s, data=s.data | data) if s.is_model_call else s for s in self.reply]


def unusable(problem: Any) -> ProviderError:
    said = problem if isinstance(problem, str) else jsontext.encode(problem).decode()
    return ProviderError(f"The upstream sent an unusable reply: {shorten(said, 300)}", classify(said))
