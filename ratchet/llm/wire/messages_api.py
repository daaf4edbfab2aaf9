"""A request in the format of Anthropic's messages."""

import re
from collections.abc import Iterator

from ratchet.llm.jsontext import decode
from ratchet.llm.request import Request
from ratchet.llm.wire import chat_api
from ratchet.llm.wire.images import Content, as_parts, inline, text_of
from ratchet.values import Json, dig

DEFAULT_MAX_TOKENS = 8192  # this API requires a limit
_CACHED = {"cache_control": {"type": "ephemeral"}}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def body(request: Request, stream: bool) -> Json:
    sent = _settings(chat_api.settings(request, stream))
    system: list[Json] = []
    turns: list[Json] = []
    for position, message in enumerate(request.messages, 1):
        blocks = list(_blocks(message))
        if blocks and position == request.shared:  # this provider caches only what it is asked to
            blocks[-1] |= _CACHED
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] in ("system", "developer") and not turns:
            system += blocks
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return sent | ({"system": system} if system else {}) | {"messages": turns}


def _settings(sent: Json) -> Json:
    """Those of chat completions, under this API's names. Its own pass as they are."""
    sent.pop("stream_options", None)
    sent.setdefault("max_tokens", sent.pop("max_completion_tokens", DEFAULT_MAX_TOKENS))
    if stop := sent.pop("stop", None):
        sent["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if schema := dig(sent.pop("response_format", None), "json_schema", "schema"):
        sent["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    if name := dig(sent, "tool_choice", "function", "name"):
        sent["tool_choice"] = {"type": "tool", "name": name}
    elif isinstance(choice := sent.get("tool_choice"), str):
        sent["tool_choice"] = {"type": _CHOICES.get(choice, choice)}
    if sent.pop("parallel_tool_calls", None) is False:
        sent["tool_choice"] = sent.get("tool_choice", {"type": "auto"}) | {"disable_parallel_tool_use": True}
    if "tools" in sent:
        sent["tools"] = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in (one["function"] for one in sent["tools"])
        ]
    return sent


def _blocks(message: Json) -> Iterator[Json]:
    if message["role"] == "tool":
        result = text_of(message["content"])
        yield {"type": "tool_result", "tool_use_id": _id(message["tool_call_id"]), "content": result}
        return
    yield from map(dict, message.get("thinking_blocks", ()))
    yield from _content(message.get("content") or "")
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], decode(call["function"]["arguments"] or "{}")
        yield {"type": "tool_use", "id": _id(call["id"]), "name": name, "input": arguments}


def _content(content: Content) -> Iterator[Json]:
    for part in as_parts(content):
        if url := dig(part, "image_url", "url"):
            image = inline(url)
            source = {"type": "base64", "media_type": image["type"], "data": image["data"]} if image else None
            yield {"type": "image", "source": source or {"type": "url", "url": url}}
        elif part["text"].strip():  # a blank text block is refused
            yield {"type": "text", "text": part["text"]}


def _id(call_id: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", call_id)
