"""A model's response as steps, whether Ratchet sent the request, relayed it or imported it."""

from typing import Any

from msgspec.structs import replace

from ratchet.llm import jsontext
from ratchet.llm.wire.blocks import read_call
from ratchet.llm.wire.messages import finished, is_message, joined, message_steps, named, reply_steps
from ratchet.llm.wire.usage import read_usage, usage_of
from ratchet.metadata import StepData, unchecked
from ratchet.records import FILTERED, ErrorKind, Step, ToolCall, pair_calls
from ratchet.values import Json, count, dig, first, label, mapping, objects, text

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# Servers want these on later turns.
SENT_BACK = ("reasoning_content", "reasoning_details", "reasoning_items", "thinking_blocks")


def response_steps(response: Any) -> list[Step]:
    """What a model answered, from a response body, a message, a list of messages or plain text."""
    if not isinstance(response, dict):
        return reply_steps(response)
    choice = _choice(response) or response
    reason = first(choice, "finish_reason", "stop_reason", "finishReason")
    reason = reason or dig(response, "promptFeedback", "blockReason")
    inner = choice.get("message") or dig(choice, "output", "message")
    if isinstance(inner := inner or choice.get("content"), dict):
        steps = message_steps({"role": "assistant"} | inner)
    elif isinstance(response.get("output"), list):
        steps = _item_steps(response["output"])
        reason = dig(response, "incomplete_details", "reason")
    elif not choice.keys().isdisjoint(("content", "parts", "tool_calls", "function_call", "kwargs")):
        steps = message_steps(choice if is_message(choice) else choice | {"role": "assistant"})
    elif is_reply(response):  # a filter left nothing of it, or it is of the older text completions
        steps = [Step("assistant", text(choice.get("text")))]
    else:
        return [Step("assistant", text(response))]
    if is_reply(response) and not any(step.kind == "assistant" for step in steps):
        steps.append(Step("assistant"))
    # Where the provider ran tools, one response is several turns. Its tokens are counted on the last.
    *earlier, last = [n for n, step in enumerate(steps) if step.kind == "assistant"] or [-1]
    model = label(first(response, "model", "modelVersion"))
    tokens = read_usage(usage_of(response))
    for n in earlier:
        steps[n] = finished(steps[n], None, **{name: 0 for name in tokens if tokens[name] is not None})
    steps[last] = finished(steps[last], reason, model=model, **tokens)
    return steps


def _choice(response: Json) -> Json:
    return next(iter(objects(first(response, "choices", "candidates"))), {})


def _item_steps(items: list[Any]) -> list[Step]:
    """The Responses API's items, as few turns. What the model says on the way is apart from its answer."""
    if not items or not all(isinstance(item, dict) and "type" in item for item in items):
        return reply_steps(items or "")
    steps: list[Step] = []
    phase = None
    for item in items:
        is_new_phase = phase is not None and item.get("phase") not in (None, phase)
        phase = item.get("phase") or phase
        for step in message_steps({"role": "assistant"} | item if item["type"] == "message" else item):
            if step.kind == "assistant" and steps and steps[-1].kind == "assistant" and not is_new_phase:
                step = joined(steps.pop(), step)
            steps.append(step)
    return named(steps)


def is_reply(response: Json) -> bool:
    """Whether it has the shape of a provider's response."""
    is_gemini = not response.keys().isdisjoint(("candidates", "promptFeedback", "usageMetadata"))
    has_blocks = isinstance(response.get("content"), list) and "stop_reason" in response
    return bool(_choice(response)) or is_gemini or has_blocks or isinstance(response.get("output"), list)


def is_pending(response: Json) -> bool:
    """A background response, which the client fetches later."""
    return response.get("status") in ("queued", "in_progress")


def read_reply(response: Json, sent: Json) -> list[Step]:
    """The steps of a provider's response to the request `sent`. Raises ValueError if it is not one."""
    if not is_reply(response) and response.get("type") != "message":
        raise ValueError("it is not a model's reply")
    steps = response_steps(response)
    last = max(n for n, step in enumerate(steps) if step.kind == "assistant")
    step = replace(steps[last], data=steps[last].data | _sent_back(response))
    steps[last] = _with_call_errors(step, response, sent) if step.calls else step
    return steps


def own_reply(response: Json, sent: Json) -> Step:
    """The reply to a request of ours, as one step with the finish reasons of chat completions."""
    if response.get("status") not in (None, "complete", "completed", "incomplete"):
        raise ValueError(f"its status is {response['status']}")
    steps = read_reply(response, sent)
    turns = [step for step in steps if step.kind == "assistant"]
    said = next((step.content for step in reversed(turns) if step.content), "")
    calls = tuple(call for call, _, result in pair_calls(steps) if result is None)
    finish = turns[-1].finish_reason
    if "choices" not in response:
        usual = "length" if turns[-1].error == "truncated" else "tool_calls" if calls else "stop"
        finish = "content_filter" if finish in FILTERED else usual
    return replace(turns[-1], content=said, calls=calls, finish_reason=finish)


def _sent_back(response: Json) -> StepData:
    """What the server wants to see again with this turn, such as signed thinking."""
    message = mapping(_choice(response).get("message"))
    parts = objects(dig(_choice(response), "content", "parts"))
    signatures = [part.get("thoughtSignature") for part in parts if "functionCall" in part]
    extras = [call.get("extra_content") for call in objects(message.get("tool_calls"))]
    extras += [signature and {"google": {"thought_signature": signature}} for signature in signatures]
    found = {
        "reasoning_content": message.get("reasoning_content"),
        "reasoning_details": message.get("reasoning_details"),
        "reasoning_items": [
            _phased(item) if item.get("phase") else item
            for item in objects(response.get("output"))
            if item.get("encrypted_content") or item.get("phase")
        ],
        "thinking_blocks": [
            block
            for block in objects(response.get("content"))
            if text(block.get("type")).endswith("thinking")
        ],
        "extra_content": any(extras) and extras,
    }
    data: StepData = unchecked({key: value for key, value in found.items() if value})
    return data


def _phased(message: Json) -> Json:
    said = "".join(text(first(part, "text", "refusal")) for part in objects(message.get("content")))
    return {"type": "message", "role": "assistant", "content": said, "phase": message["phase"]}


def reported_error(response: Json) -> Any:
    """The error in a response that came with the status 200, if there is one."""
    choice = _choice(response)
    if error := response.get("error") or choice.get("error"):
        return error
    names = ("finish_reason", "native_finish_reason", "finishReason")
    reasons = " ".join(text(choice[name]) for name in names if choice.get(name))
    if choice.get("finish_reason") == "error" and dig(choice, "message", "tool_calls"):
        broken = any(
            read_call("", dig(call, "function", "arguments")).arguments is None
            for call in choice["message"]["tool_calls"]
        )
        if broken:  # so it is the model's doing, and `read_reply` marks the call
            return None
    failed = choice.get("finish_reason") == "error" or "malformed" in reasons.lower()
    return f"its finish_reason is {reasons}" if failed else None


def ran_out_thinking(reply: Step) -> bool:
    """Whether the token limit came before any of the answer."""
    return reply.error == "truncated" and not (
        reply.calls or jsontext.without_thinking(reply.content).strip()
    )


def _with_call_errors(step: Step, response: Json, sent: Json) -> Step:
    """Servers may label a cut-off call `tool_calls`, so the token limit is checked too."""
    limit = count(first(sent, *TOKEN_LIMITS))
    cut = step.error == "truncated" or bool(limit and (step.output_tokens or 0) >= limit)
    *calls, last = step.calls
    if cut and last.arguments == {} and "{" not in (written := _last_arguments(response)):
        last = replace(last, arguments=None, raw=written)  # it was cut before they began
    errors = [*map(call_error, calls), call_error(last, cut)]
    return replace(step, calls=(*calls, last), error=next(filter(None, errors), None))


def _last_arguments(response: Json) -> str:
    """Those of the last call, as they were written."""
    message = mapping(_choice(response).get("message"))
    made = [call.get("function") for call in objects(message.get("tool_calls"))]
    last = (made or objects(response.get("output")) or [message.get("function_call")])[-1]
    written = dig(last, "arguments")
    return "null" if written is None else text(written)


def call_error(call: ToolCall, cut: bool = False) -> ErrorKind | None:
    """What is wrong with a call's syntax. `cut` says that the reply ran out of tokens in it."""
    if call.arguments is not None:
        return None
    return "truncated" if cut or jsontext.is_cut_off(call.raw or "") else "unparseable"
