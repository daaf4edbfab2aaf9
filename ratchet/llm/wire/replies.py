"""A model's response as steps, whether Ratchet sent the request, relayed it or imported it."""

from typing import Any

from msgspec.structs import replace

from ratchet.llm import jsontext
from ratchet.llm.wire.messages import (
    finished,
    is_message,
    message_steps,
    read_call,
    reply_steps,
    split_content,
)
from ratchet.llm.wire.usage import read_usage
from ratchet.metadata import unchecked
from ratchet.records import ErrorKind, Step, ToolCall
from ratchet.values import Json, count, dig, first, label, mapping, objects, text

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# Servers want these on later turns.
SENT_BACK = ("reasoning_content", "reasoning_details", "reasoning_items", "thinking_blocks")


def response_steps(response: Any) -> list[Step]:
    """What a model answered, from a response body, a message, a list of messages or plain text."""
    if not isinstance(response, dict):
        return reply_steps(response)
    choice = next(iter(objects(first(response, "choices", "candidates"))), response)
    reason = first(choice, "finish_reason", "stop_reason", "finishReason")
    inner = choice.get("message") or dig(choice, "output", "message")
    if isinstance(inner := inner or choice.get("content"), dict):
        steps = message_steps({"role": "assistant"} | inner)
    elif isinstance(response.get("output"), list):
        items = [item for item in response["output"] if mapping(item).get("type") != "mcp_list_tools"]
        steps = reply_steps(items or "")
        reason = dig(response, "incomplete_details", "reason")
    elif not choice.keys().isdisjoint(("content", "parts", "tool_calls", "function_call", "kwargs")):
        steps = message_steps(choice if is_message(choice) else choice | {"role": "assistant"})
    else:
        return [Step("assistant", text(response))]
    # Where the provider ran tools, one response is several turns. Its tokens are counted on the last.
    *earlier, last = [n for n, step in enumerate(steps) if step.kind == "assistant"] or [-1]
    model = label(response.get("model"))
    tokens = read_usage(first(response, "usage", "usageMetadata", "usage_metadata"))
    for n in earlier:
        steps[n] = finished(steps[n], None, **{name: 0 for name in tokens if tokens[name] is not None})
    steps[last] = finished(steps[last], reason, model=model, **tokens)
    return steps


def own_reply(response: Json, sent: Json) -> Step:
    """The reply to a request of ours, with what must go back to the server on the next turn.

    Raises ValueError, LookupError, TypeError or AttributeError if the response is not a reply.
    """
    read = _chat_message if "choices" in response else _responses_message
    message, finish = (_anthropic_message if "stop_reason" in response else read)(response)
    said, thought = split_content(message.get("content") or message.get("refusal"))
    made = message.get("tool_calls") or ([{"function": old}] if (old := message.get("function_call")) else [])
    functions = [(call["function"], text(call.get("id"))) for call in made]
    # A call with no name is the model's mistake, and is answered like one to an unknown tool.
    calls = tuple(read_call(text(f.get("name")), f.get("arguments"), call_id) for f, call_id in functions)
    data = unchecked({key: message[key] for key in SENT_BACK if message.get(key)})
    if "reasoning_content" not in data and (thought := thought or text(message.get("reasoning"))):
        data["reasoning"] = thought
    if any(extras := [call.get("extra_content") for call in made]):  # such as Gemini's thought signatures
        data["extra_content"] = extras
    step = finished(Step("assistant", said, calls, data=data), finish, **read_usage(response.get("usage")))
    return _with_call_errors(step, made[-1]["function"].get("arguments"), sent) if calls else step


def reported_error(response: Json) -> Any:
    """The error in a response that came with the status 200, if there is one."""
    choice = next(iter(objects(response.get("choices"))), {})
    if error := response.get("error") or choice.get("error"):
        return error
    reasons = f"{text(choice.get('finish_reason'))} {text(choice.get('native_finish_reason'))}".strip()
    if choice.get("finish_reason") == "error" and dig(choice, "message", "tool_calls"):
        broken = any(
            read_call("", dig(call, "function", "arguments")).arguments is None
            for call in choice["message"]["tool_calls"]
        )
        if broken:  # so it is the model's doing, and `own_reply` marks the call
            return None
    failed = choice.get("finish_reason") == "error" or "malformed" in reasons.lower()
    return f"its finish_reason is {reasons}" if failed else None


def ran_out_thinking(reply: Step) -> bool:
    """Whether the token limit came before any of the answer."""
    return reply.error == "truncated" and not (
        reply.calls or jsontext.without_thinking(reply.content).strip()
    )


def _chat_message(response: Json) -> tuple[Json, Any]:
    choice = response["choices"][0]
    return choice["message"], choice.get("finish_reason")


def _anthropic_message(response: Json) -> tuple[Json, Any]:
    blocks = response["content"]
    calls = [
        {"id": block.get("id"), "function": {"name": block.get("name"), "arguments": block.get("input")}}
        for block in blocks
        if block["type"] == "tool_use"
    ]
    message = {
        "content": "".join(block["text"] for block in blocks if block["type"] == "text"),
        "tool_calls": calls,
        "thinking_blocks": [block for block in blocks if block["type"].endswith("thinking")],
    }
    reasons = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "content_filter"}
    return message, reasons.get(response["stop_reason"], "tool_calls" if calls else "stop")


def _responses_message(response: Json) -> tuple[Json, str]:
    """The Responses API's items as one chat message, and its finish reason."""
    if response.get("status") not in (None, "completed", "incomplete"):
        raise ValueError(f"its status is {response['status']}")
    items = response["output"]
    said = [item for item in items if item["type"] == "message"]
    final = [item for item in said if item.get("phase") == "final_answer"]
    calls = [
        {"id": item.get("call_id"), "function": item} for item in items if item["type"] == "function_call"
    ]
    message = {
        "content": "".join(map(_item_text, final or said)),
        "tool_calls": calls,
        "reasoning_items": [
            item
            if item["type"] != "message"
            else {"type": "message", "role": "assistant", "content": _item_text(item), "phase": item["phase"]}
            for item in items
            if item.get("encrypted_content") or (item in said and item.get("phase"))
        ],
    }
    if response.get("status") == "incomplete":
        filtered = dig(response, "incomplete_details", "reason") == "content_filter"
        return message, "content_filter" if filtered else "length"
    return message, "tool_calls" if calls else "stop"


def _item_text(item: Json) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])


def _with_call_errors(step: Step, last_arguments: Any, sent: Json) -> Step:
    """Servers may label a cut-off call `tool_calls`, so the token limit is checked too."""
    limit = count(first(sent, *TOKEN_LIMITS))
    cut = step.error == "truncated" or bool(limit and (step.output_tokens or 0) >= limit)
    *calls, last = step.calls
    if cut and last.arguments == {} and "{" not in str(last_arguments):  # cut before the arguments began
        last = replace(last, arguments=None, raw="null" if last_arguments is None else last_arguments)
    errors = [*map(call_error, calls), call_error(last, cut)]
    return replace(step, calls=(*calls, last), error=next(filter(None, errors), None))


def call_error(call: ToolCall, cut: bool = False) -> ErrorKind | None:
    """What is wrong with a call's syntax. `cut` says that the reply ran out of tokens in it."""
    if call.arguments is not None:
        return None
    return "truncated" if cut or jsontext.is_cut_off(call.raw or "") else "unparseable"
