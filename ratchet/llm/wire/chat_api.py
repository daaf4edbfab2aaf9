"""A request in the chat completions format."""

from typing import Any

from ratchet.llm.request import EXAMPLE_RESULT, Request, with_numbers
from ratchet.records import ToolSchema

_OF_OTHER_APIS = {"reasoning_items", "thinking_blocks"}  # from a model that spoke another


def function(tool: ToolSchema) -> dict[str, Any]:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def body(request: Request, stream: bool) -> dict[str, Any]:
    messages: list[dict[str, Any]] = []
    for message in request.messages:
        if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
            # Mistral's servers and chat templates refuse a user's turn straight after a tool's result.
            filler = "(end of example)" if messages[-1]["content"] == EXAMPLE_RESULT else "(interrupted)"
            messages.append({"role": "assistant", "content": filler})
        if not _OF_OTHER_APIS.isdisjoint(message):
            message = {key: value for key, value in message.items() if key not in _OF_OTHER_APIS}
        messages.append(message)
    return settings(request, stream) | {"messages": messages}


def settings(request: Request, stream: bool) -> dict[str, Any]:
    """All of the body but the messages."""
    sent = {**with_numbers(request.params), "model": request.model}
    if "max_completion_tokens" in sent:
        sent.pop("max_tokens", None)  # some servers refuse the two together
    if request.tools:
        sent["tools"] = [{"type": "function", "function": function(tool)} for tool in request.tools]
    else:  # servers refuse these without tools
        sent.pop("tool_choice", None)
        sent.pop("parallel_tool_calls", None)
    if stream or sent.get("stream"):
        sent |= {"stream": True, "stream_options": {"include_usage": True}}
    return sent
