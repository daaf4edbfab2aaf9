"""Serves the embedded model over HTTP, so that an agent written for a hosted model can run on it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.llm import jsontext
from ratchet.llm.errors import ContextOverflow
from ratchet.llm.models import open_model, uses_text_protocol
from ratchet.llm.wire import text_protocol
from ratchet.llm.wire.messages import request_steps, tool_schemas
from ratchet.llm.wire.replies import TOKEN_LIMITS
from ratchet.llm.wire.writing import write_reply
from ratchet.recorder.calls import UNREADABLE
from ratchet.recorder.proxy.exchange import is_model_request
from ratchet.recorder.proxy.relay import Incoming, Rejected, listen
from ratchet.runtime.history import History
from ratchet.runtime.hooks.output import with_schema
from ratchet.spec import AgentSpec
from ratchet.values import dig, first

_SCHEMA_PATHS = (  # where each API has the schema that the answer must fit
    ("response_format", "json_schema", "schema"),
    ("text", "format", "schema"),
    ("output_config", "format", "schema"),
    ("generationConfig", "responseJsonSchema"),
    ("generationConfig", "responseSchema"),
)


@asynccontextmanager
async def serve_embedded(project: Project, name: str) -> AsyncIterator[str]:
    """Gives the base URL. The model `name` answers, whichever one a request asks for."""

    async def answer(incoming: Incoming) -> None:
        if not is_model_request(incoming.method, incoming.path):
            raise Rejected(404, f"{name} serves only model calls.")
        try:
            body = (await incoming.read()).read_request()
            steps, tools = request_steps(body), tool_schemas(body.get("tools"))
        except UNREADABLE as error:
            raise Rejected(400, f"The request cannot be read: {error}.") from None
        if body.get("previous_response_id") or body.get("conversation"):
            raise Rejected(400, f"{name} keeps no conversations. Send the whole history.")
        params = {
            key: body.get(key)
            for key in ("temperature", "top_p", "seed", "tool_choice", "parallel_tool_calls")
        }
        params |= {"max_tokens": first(body, *TOKEN_LIMITS), "stop": first(body, "stop", "stop_sequences")}
        spec = AgentSpec(params={key: value for key, value in params.items() if value is not None})
        system = "\n\n".join(step.content for step in steps if step.kind == "system")
        if schema := next(filter(None, (dig(body, *path) for path in _SCHEMA_PATHS)), None):
            system = with_schema(system, schema)
        is_text = uses_text_protocol(project, name, project.config.agent.protocol)
        transcript = History(spec, name, system, tools, is_text=is_text)
        try:
            reply = await model.complete(transcript.request([s for s in steps if s.kind != "system"]))
        except ContextOverflow as error:
            raise Rejected(400, f"The prompt is too long. {error}") from None
        if tools and is_text:
            reply = text_protocol.read(reply, [tool.name for tool in tools])
        if schema and not reply.calls:
            reply = replace(reply, content=_bare_json(reply.content))
        incoming.answer(200, *write_reply(incoming.path, reply, stream=bool(body.get("stream"))))

    async with open_model(project, name) as model, listen(answer) as address:
        yield f"{address}/v1"


def _bare_json(text: str) -> str:
    """A hosted model would have sent it without a fence or a remark."""
    try:
        return max((jsontext.encode(value).decode() for value in jsontext.values(text)), key=len)
    except ValueError:
        return text
