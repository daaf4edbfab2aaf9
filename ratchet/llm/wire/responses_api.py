"""A request in the Responses API's format. Nothing is stored on the server."""

from collections.abc import Iterator
from typing import Any

from ratchet.llm.request import Request
from ratchet.llm.wire import chat_api
from ratchet.llm.wire.images import Content
from ratchet.values import dig

_NESTED = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}


def body(request: Request, stream: bool) -> dict[str, Any]:
    sent = chat_api.settings(request, stream)
    for name in ("stop", "stream_options"):
        sent.pop(name, None)
    for name in ("max_tokens", "max_completion_tokens"):
        if name in sent:
            sent["max_output_tokens"] = sent.pop(name)
    if wanted := sent.pop("response_format", None):
        sent["response_format"] = {"type": wanted["type"], **wanted.get("json_schema", {})}
    for name, (group, key) in _NESTED.items():
        if name in sent:
            sent[group] = {**sent.get(group, {}), key: sent.pop(name)}
    if name := dig(sent, "tool_choice", "function", "name"):
        sent["tool_choice"] = {"type": "function", "name": name}
    if request.tools:  # this API's default is strict, which makes every argument required
        sent["tools"] = [{"type": "function", "strict": False, **tool["function"]} for tool in sent["tools"]]
    items = [item for message in request.messages for item in _items(message)]
    return {"store": False, **sent, "input": items}


def _content(content: Content) -> Content:
    if not isinstance(content, list):
        return content
    return [
        {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
        if (image := part.get("image_url"))
        else {"type": "input_text", "text": part["text"]}
        for part in content
    ]


def _items(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if message["role"] == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": message["content"],
        }
        return
    kept = message.get("reasoning_items", ())  # with the model's messages too, if it gave them a `phase`
    yield from kept
    has_text = message["content"] or "tool_calls" not in message
    if has_text and not any(item["type"] == "message" for item in kept):
        yield {"type": "message", "role": message["role"], "content": _content(message["content"])}
    for call in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}
