"""A model behind an endpoint. It learns what the server refuses, and works around it."""

import time
from typing import Any

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.llm.endpoint import BadReply, Endpoint, RefusedRequest, Response
from ratchet.llm.errors import ProviderError
from ratchet.llm.jsontext import decode
from ratchet.llm.request import Request, Token, listener
from ratchet.llm.wire import chat_api, gemini_api, messages_api, responses_api
from ratchet.llm.wire.images import text_of
from ratchet.llm.wire.parameters import Api
from ratchet.llm.wire.replies import own_reply, ran_out_thinking, reported_error
from ratchet.llm.wire.streams import StreamJoiner
from ratchet.llm.wire.usage import cost_of, usage_of
from ratchet.llm.workarounds import USE_RESPONSES, adapted, mentions, suggested
from ratchet.records import Step
from ratchet.values import BadRecord, Json

_APIS = {"chat": chat_api, "responses": responses_api, "messages": messages_api, "gemini": gemini_api}
_UNREADABLE_CALL = "Your tool call could not be read, so nothing was run. Send it again, with valid JSON."


class RemoteModel:
    """Sends requests in the form that this server takes, and turns its responses into steps."""

    def __init__(self, project: Project, endpoint: Endpoint) -> None:
        self._config = project.config
        self._endpoint = endpoint

    async def complete(self, request: Request) -> Step:
        names = {tool.name for tool in request.tools}
        # OpenAI refuses the dots in names such as `math.factorial`, which MCP and public suites allow.
        aliases = {n: n.replace(".", "_") for n in names if "." in n and n.replace(".", "_") not in names}
        if not aliases:
            return await self._negotiate(request)
        reply = await self._negotiate(_renamed(request, aliases))
        back = {alias: name for name, alias in aliases.items()}
        return replace(reply, calls=tuple(replace(c, name=back.get(c.name, c.name)) for c in reply.calls))

    async def _negotiate(self, request: Request) -> Step:
        """A workaround is kept only if it makes the request work: a refusal may name a thing in passing."""
        endpoint = self._endpoint
        tried = list(endpoint.workarounds.get(request.model, ()))
        refusal: RefusedRequest | None = None
        while True:
            api: Api = "responses" if USE_RESPONSES in tried else endpoint.address.api
            stream = self._config.agent.stream or bool(request.params.get("stream"))
            body = adapted(_APIS[api].body(request, stream), tried)
            try:
                reply = await self._send(request, api, body, stream)
                break
            except RefusedRequest as error:
                if error.kind == "bad_call":
                    return self._unreadable_call(request, error)
                if refusal and error.kind == "not_found":  # a gateway that lacks the API which it named
                    raise _with_advice(refusal, request) from None
                if not (workaround := suggested(error.body, body, tried)):
                    raise _with_advice(error, request) from None
                refusal = error
                tried.append(workaround)
                note = f"{refusal} Ratchet now {workaround.action}."
                listener.get()(Step("event", note, name="retry", error="provider", started_at=time.time()))
        if refusal:
            endpoint.workarounds[request.model] = tried
            for workaround in tried:
                endpoint.warn_once(f"{request.model} refused a request. Ratchet now {workaround.action}.")
        self._check(request, reply)
        return reply

    def _unreadable_call(self, request: Request, refusal: RefusedRequest) -> Step:
        """The server reports it as an error, but it is the model's mistake, and the model is told so."""
        return Step(
            "assistant",
            "(a tool call that could not be read)",
            error="unparseable",
            model=request.model,
            cost=0.0 if request.model in self._config.prices else None,
            data={"problem": _UNREADABLE_CALL, "raw": str(refusal)},
        )

    def _check(self, request: Request, reply: Step) -> None:
        """Notice the replies that would otherwise pass for the agent's wrong answers."""
        if reply.finish_reason == "content_filter":
            problem = f"The content filter at {self._endpoint.shown} stopped the reply."
            raise ProviderError(problem, "moderated", reply.cost)
        if ran_out_thinking(reply):
            self._endpoint.warn_once(
                f"{request.model} reached its token limit before it answered. "
                "Thinking counts against the limit: raise or remove max_tokens under `params`."
            )
        if _was_cut(request, reply.input_tokens or 0):
            self._endpoint.warn_once(
                f"{self._endpoint.shown} counted too few tokens in a prompt for {request.model}, so "
                "it probably cut the prompt. Raise the server's window (in Ollama, OLLAMA_CONTEXT_LENGTH), "
                "or set agent.context.window."
            )

    async def _send(self, request: Request, api: Api, body: Json, stream: bool) -> Step:
        started_at, began = time.time(), time.perf_counter()
        first_token: list[float] = []
        prices = self._config.prices
        price = prices.get(request.model)

        async def join(response: Response) -> Json:
            joiner = StreamJoiner()
            async for data in response.aiter_bytes():
                for text in joiner.feed(data):
                    if not first_token:
                        first_token.append((time.perf_counter() - began) * 1000)
                    if text:
                        listener.get()(Token(text))
            document = joiner.close()
            return document | {"error": joiner.error or (not joiner.complete and "the stream stopped early")}

        async def read(response: Response) -> Step:
            first_token.clear()
            try:
                streamed = "event-stream" in response.headers.get("content-type", "")
                document = await join(response) if streamed else decode(await response.aread())
                if error := reported_error(document):
                    raise BadReply(error)
                return replace(own_reply(document, body), cost=cost_of(usage_of(document), price, prices))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError, BadRecord) as error:
                raise BadReply(f"it is not a completion ({type(error).__name__}: {error})") from None

        url = self._endpoint.address.request_url(api, request.model, stream)
        reply, retries = await self._endpoint.post(url, body, read, stream=stream)
        return replace(
            reply,
            model=request.model,
            started_at=started_at,
            latency_ms=(time.perf_counter() - began) * 1000,
            first_token_ms=first_token[0] if first_token else None,
            retries=retries,
        )


def _renamed(request: Request, aliases: dict[str, str]) -> Request:
    def rename(call: dict[str, Any]) -> dict[str, Any]:
        name = call["function"]["name"]
        return {**call, "function": {**call["function"], "name": aliases.get(name, name)}}

    messages = [
        {**message, "tool_calls": list(map(rename, message["tool_calls"]))}
        if "tool_calls" in message
        else message
        for message in request.messages
    ]
    tools = tuple(replace(tool, name=aliases.get(tool.name, tool.name)) for tool in request.tools)
    return replace(request, messages=messages, tools=tools)


def _with_advice(refusal: RefusedRequest, request: Request) -> RefusedRequest:
    """The refusal, with the setting to change if it points to one."""
    named = [name for name in request.params if mentions(refusal.body, name)]
    if mentions(refusal.body, USE_RESPONSES.named):
        advice = "It needs `api: responses`, on a server that has that API."
    elif named and refusal.kind == "refused":
        refusal.parameter = named[0]
        advice = f"Remove or change {named[0]} under `params` in ratchet.yaml."
    else:
        return refusal
    refusal.args = (f"{refusal} {advice}",)
    return refusal


def _was_cut(request: Request, counted: int) -> bool:
    """Ollama cuts a long prompt with no error. A token is about 4 characters, and a window a power of 2."""
    if counted < 200:
        return False
    most = counted * (5 if any(n.bit_count() == 1 for n in range(counted, counted + 8)) else 8)
    texts = [text_of(message["content"]) for message in request.messages]
    return sum(map(len, texts)) > most and sum(len(" ".join(text.split())) for text in texts) > most
