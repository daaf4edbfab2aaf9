"""An assistant step as a server would send it. Only the embedded model needs this; a relay writes nothing."""

import time
from collections.abc import Iterator

from ratchet.llm import jsontext
from ratchet.llm.wire.parameters import api_at
from ratchet.records import Step, ToolCall, new_id
from ratchet.values import Json


def write_reply(path: str, step: Step, *, stream: bool) -> tuple[str, bytes]:
    """The content type and the body, in the format of the API at `path`."""
    writers = {"chat": _completion, "responses": _response, "messages": _message, "gemini": _candidates}
    return write_document(path, writers[api_at(path) or "chat"](step), stream=stream)


def write_document(path: str, document: Json, *, stream: bool) -> tuple[str, bytes]:
    """The same, for a reply that is in that format already. A stream's text is one piece."""
    api = api_at(path) or "chat"
    as_events = {
        "chat": _chunks,
        "responses": _response_events,
        "messages": _message_events,
        "gemini": _as_one_event,
    }[api]
    if not stream and "streamGenerate" not in path:
        return "application/json", jsontext.encode(document)
    events = [
        (f"event: {event['type']}\n".encode() if "type" in event else b"")
        + b"data: "
        + jsontext.encode(event)
        for event in as_events(document)
    ]
    return "text/event-stream", b"\n\n".join([*events, *([b"data: [DONE]"] if api == "chat" else []), b""])


def _function(call: ToolCall) -> Json:
    arguments = call.raw if call.arguments is None else jsontext.encode(call.arguments).decode()
    return {"name": call.name, "arguments": arguments or ""}


def _completion(step: Step) -> Json:
    message: Json = {"role": "assistant", "content": step.content}
    if step.calls:
        message["tool_calls"] = [
            {"index": n, "id": f"call_{new_id()}", "type": "function", "function": _function(call)}
            for n, call in enumerate(step.calls)
        ]
    finish = "length" if step.finish_reason == "length" else "tool_calls" if step.calls else "stop"
    read, written = step.input_tokens or 0, step.output_tokens or 0
    return {
        "id": f"chatcmpl-{new_id()}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": step.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def _chunks(completion: Json) -> Iterator[Json]:
    (choice,) = completion["choices"]
    chunk, delta = completion | {"object": "chat.completion.chunk"}, choice["message"]
    if calls := delta.get("tool_calls"):
        delta = delta | {"tool_calls": [call | {"index": n} for n, call in enumerate(calls)]}
    yield chunk | {
        "choices": [{"index": 0, "delta": delta, "finish_reason": None}],
        "usage": None,
    }
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}


def _response(step: Step) -> Json:
    output: list[Json] = []
    if step.content or not step.calls:
        content = [{"type": "output_text", "text": step.content, "annotations": []}]
        output.append({"type": "message", "id": f"msg_{new_id()}", "role": "assistant", "content": content})
    output += [
        {"type": "function_call", "id": f"fc_{new_id()}", "call_id": f"call_{new_id()}", **_function(call)}
        for call in step.calls
    ]
    cut, read, written = step.finish_reason == "length", step.input_tokens or 0, step.output_tokens or 0
    return {
        "id": f"resp_{new_id()}",
        "object": "response",
        "created_at": int(time.time()),
        "model": step.model,
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": [item | {"status": "completed"} for item in output],
        "usage": {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _response_events(response: Json) -> Iterator[Json]:
    begun: Json = response | {"status": "in_progress", "output": [], "usage": None}
    events: list[Json] = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item.get("id")}
        if item["type"] == "message":
            part, at = item["content"][0], at | {"content_index": 0}
            events += [
                {"type": "response.output_item.added", "item": item | {"content": []}, **at},
                {"type": "response.content_part.added", "part": part | {"text": ""}, **at},
                {"type": "response.output_text.delta", "delta": part["text"], **at},
            ]
        elif item["type"] == "function_call":
            events += [
                {"type": "response.output_item.added", "item": item | {"arguments": ""}, **at},
                {"type": "response.function_call_arguments.delta", "delta": item["arguments"], **at},
            ]
        else:
            events.append({"type": "response.output_item.added", "item": item, **at})
        events.append({"type": "response.output_item.done", "item": item, **at})
    events.append({"type": f"response.{response['status']}", "response": response})
    return (event | {"sequence_number": number} for number, event in enumerate(events))


def _message(step: Step) -> Json:
    content: list[Json] = [{"type": "text", "text": step.content}] if step.content or not step.calls else []
    content += [
        {"type": "tool_use", "id": f"toolu_{new_id()}", "name": call.name, "input": call.arguments or {}}
        for call in step.calls
    ]
    stop = "max_tokens" if step.finish_reason == "length" else "tool_use" if step.calls else "end_turn"
    return {
        "id": f"msg_{new_id()}",
        "type": "message",
        "role": "assistant",
        "model": step.model,
        "content": content,
        "stop_reason": stop,
        "usage": {"input_tokens": step.input_tokens or 0, "output_tokens": step.output_tokens or 0},
    }


def _message_events(message: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": jsontext.encode(block["input"]).decode()}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"]},
        "usage": message["usage"],
    }
    yield {"type": "message_stop"}


def _candidates(step: Step) -> Json:
    parts: list[Json] = [{"text": step.content}] if step.content or not step.calls else []
    parts += [{"functionCall": {"name": call.name, "args": call.arguments or {}}} for call in step.calls]
    finish = "MAX_TOKENS" if step.finish_reason == "length" else "STOP"
    read, written = step.input_tokens or 0, step.output_tokens or 0
    return {
        "responseId": new_id(),
        "modelVersion": step.model,
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": finish}],
        "usageMetadata": {
            "promptTokenCount": read,
            "candidatesTokenCount": written,
            "totalTokenCount": read + written,
        },
    }


def _as_one_event(response: Json) -> Iterator[Json]:
    yield response
