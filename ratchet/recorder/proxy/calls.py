"""Reads an exchange as a model call: the steps that the model was given, and those it answered with."""

from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from ratchet.config.prices import Price, Prices
from ratchet.errors import RatchetError
from ratchet.llm import jsontext
from ratchet.llm.errors import ProviderError, classify
from ratchet.llm.models import LOCAL
from ratchet.llm.wire.messages import request_steps, tool_schemas
from ratchet.llm.wire.parameters import parameters, request_data
from ratchet.llm.wire.replies import call_error, response_steps
from ratchet.llm.wire.streams import StreamJoiner
from ratchet.metadata import StepData
from ratchet.recorder.proxy.exchange import Exchange, api_at
from ratchet.records import Step, ToolSchema
from ratchet.text import shorten
from ratchet.values import Json, dig, label, mapping

# What reading a body of any shape can raise.
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, RatchetError)


@dataclass(slots=True)
class Call:
    """One request to a model. Unless it was answered, `reply` is a single event that says why not."""

    given: list[Step]
    model: str | None = None  # as requested
    tools: tuple[ToolSchema, ...] = ()
    params: Json = field(default_factory=dict)
    reply: list[Step] = field(default_factory=list)
    error: ProviderError | None = None
    conversation: str | None = None  # its id, if the server keeps it
    previous_id: str | None = None
    response_id: str | None = None

    @classmethod
    def of(cls, request: Json) -> "Call":
        """The call before its reply. Raises one of `UNREADABLE` if the request has no known shape."""
        return cls(
            request_steps(request),
            label(request.get("model")),
            tool_schemas(request.get("tools") or request.get("functions")),
            parameters(request),
            conversation=label(dig(request, "conversation", "id") or request.get("conversation")),
            previous_id=label(request.get("previous_response_id")),
        )

    @property
    def answered(self) -> bool:
        return bool(self.reply) and self.reply[-1].kind != "event"

    @property
    def system(self) -> str:
        return "\n\n".join(step.content for step in self.given if step.kind == "system")

    def read_reply(self, exchange: Exchange, prices: Prices) -> None:
        """This never raises: a reply that cannot be read is the provider's failure."""
        timing: dict[str, Any] = {"started_at": exchange.started_at, "latency_ms": exchange.latency_ms}
        try:
            document, first_token_ms = _document(exchange)
            steps = response_steps(document)
            last = max(n for n, step in enumerate(steps) if step.kind == "assistant")
        except _Abandoned:
            self.reply = [Step("event", "The client hung up before any reply.", name="cancelled", **timing)]
        except UNREADABLE as error:
            unreadable = ProviderError(f"The upstream's reply cannot be read: {shorten(str(error), 300)}.")
            self.error = error if isinstance(error, ProviderError) else unreadable
            self.reply = [Step("event", str(self.error), name="model_error", error="provider", **timing)]
        else:
            finish = "cancelled" if exchange.abandoned else steps[last].finish_reason
            steps[last] = replace(steps[last], first_token_ms=first_token_ms, finish_reason=finish, **timing)
            model = steps[last].model or self.model or ""
            # A server may name a dated version of the requested model, which has no price of its own.
            price = prices.get(model) or (None if model.startswith(LOCAL) else prices.get(self.model or ""))
            self.reply = [_finished(step, model or None, price) for step in steps]
            self.annotate(request_data(api_at(exchange.path), self.model, self.params))
            self.response_id = label(document.get("id"))

    def annotate(self, data: StepData) -> None:
        self.reply = [replace(s, data=s.data | data) if s.is_model_call else s for s in self.reply]


def read_request(exchange: Exchange) -> Json:
    body = jsontext.decode(exchange.without_keys(exchange.request_body()))
    if not isinstance(body, dict):
        raise ValueError("the request is not a JSON object")
    return body


def _finished(step: Step, model: str | None, price: Price | None) -> Step:
    if step.kind != "assistant":
        return step
    cost = price.cost(step.input_tokens, step.output_tokens, step.cached_tokens) if price else step.cost
    error = step.error or next(filter(None, map(call_error, step.calls)), None)
    return replace(step, model=model, cost=cost, error=error)


class _Abandoned(Exception):
    """The client did not wait for the reply."""


def status_error(exchange: Exchange) -> ProviderError | None:
    """The failure that shows without reading a reply as a model's."""
    if exchange.failure:
        return ProviderError(exchange.failure, "unreachable" if exchange.unreachable else "outage")
    if exchange.status is None or exchange.status < 300:
        return None
    try:
        said = exchange.without_keys(exchange.reply_body()).decode(errors="replace")
    except ValueError as error:
        said = str(error)
    message = f"The upstream answered {exchange.status} to {exchange.path}: {shorten(said, 300)}"
    return ProviderError(message, classify(said, exchange.status))


def _document(exchange: Exchange) -> tuple[Json, float | None]:
    """The reply as if it had not been streamed and, if it was, when its first token came."""
    if error := status_error(exchange):
        raise error
    streamed, first_token_ms = "event-stream" in exchange.content_type, None
    if exchange.abandoned and not streamed:
        raise _Abandoned
    body = exchange.without_keys(exchange.reply_body())
    if streamed:
        joiner = StreamJoiner()
        joiner.feed(body)
        document, problem = joiner.close(), joiner.error
        first_token_ms = None if exchange.reply_encoding else _first_token_ms(exchange)
        exchange.abandoned &= not joiner.complete  # many clients hang up at the last event
        if exchange.abandoned:
            if first_token_ms is None:
                raise _Abandoned
            return document | {"usage": None}, first_token_ms  # what was billed is unknown
        problem = problem or (None if joiner.complete else "the stream stopped early")
    else:
        document = mapping(jsontext.decode(body))
        problem = document.get("error")
        if not (problem or document.get("choices") or document.keys() & {"output", "content"}):
            problem = "it is not a model's reply"
    if dig(next(iter(document.get("choices") or ()), None), "finish_reason") == "error":
        problem = problem or "its finish_reason is `error`"
    if problem:
        said = problem if isinstance(problem, str) else jsontext.encode(problem).decode()
        raise ProviderError(f"The upstream sent an unusable reply: {shorten(said, 300)}", classify(said))
    return document, first_token_ms


def _first_token_ms(exchange: Exchange) -> float | None:
    joiner = StreamJoiner()
    return next((milliseconds for piece, milliseconds in exchange.pieces if joiner.feed(piece)), None)
