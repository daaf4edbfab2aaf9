"""What an external agent returned, as steps."""

import copy
import json
import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ratchet.agents.connection import Connection, Crash
from ratchet.agents.frameworks import unwrap_result
from ratchet.errors import RatchetError
from ratchet.llm import jsontext
from ratchet.llm.errors import ProviderError, classify
from ratchet.llm.wire import messages
from ratchet.llm.wire.blocks import tool_call
from ratchet.llm.wire.replies import response_steps
from ratchet.llm.wire.results import result_error
from ratchet.llm.wire.usage import read_usage
from ratchet.records import Episode, Record, Step
from ratchet.runtime.decisions import Halt
from ratchet.text import shorten
from ratchet.values import Json, bounded, dig, first, number, objects

_FENCED = re.compile(r"^```.*?^```", re.M | re.S)
_REPLY_START = re.compile(r'^[ \t]*(?P<json>\{\s*"|\[\s*\{)|\{(?=\s*"(output|tool_calls|messages)")', re.M)
_MOST_MISSES = 200  # each takes time in proportion to the output
_DECODER = json.JSONDecoder()
_STATUS_KEYS = ("code", "status", "status_code", "statusCode")
_REPORT_KEYS = {"error", "errors", "message", "detail", "details", "type", "code", "status", "statuscode"}
_REPORT_KEYS |= {
    "id",
    "requestid",
    "traceid",
    "conversationid",
    "jsonrpc",
    "timestamp",
    "retryafter",
    "usage",
}


class Reply(Record, frozen=True):
    """The agent's side of one turn."""

    steps: tuple[Step, ...]
    output: str
    state: dict[str, Any] = {}
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost: float | None = None
    latency_ms: float = 0
    contexts: tuple[str, ...] | None = None  # the passages that it retrieved, if it says


async def ask_agent(connection: Connection, request: Json, history: Sequence[Step]) -> Reply:
    # A function may change its arguments, even after its time is up.
    sent: Json = copy.deepcopy(request) | {"conversation_id": connection.id}
    value = await connection.send(sent)
    return read_reply(value, history, sent["state"])


def read_reply(value: Any, history: Sequence[Step], state: dict[str, Any]) -> Reply:
    """`state` stands unless the reply has one. A value that is no conversation is itself the answer."""
    try:
        envelope = _envelope(value)
        said = (
            response_steps(envelope)
            if _is_completion(envelope)
            else messages.conversation(envelope.get("messages") or [])
        )
        steps = _new_steps(said, history)
        for call in envelope.get("tool_calls") or ():
            steps += _call_steps(call)
        usage = read_usage(envelope.get("usage"))
        output = envelope.get("output")
        output = messages.last_answer(steps) or "" if output is None else _as_text(output)
    except ProviderError:
        raise
    except (RatchetError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise Crash(f"The agent's reply cannot be read: {error}.") from None
    summed = Episode(steps=tuple(steps), cost=number(envelope.get("cost")), **usage).totalled()
    if not steps or (output and not messages.last_answer(steps)):
        steps.append(Step("assistant", output))
    final = envelope["state"] if isinstance(envelope.get("state"), dict) else state
    tokens = summed.input_tokens, summed.output_tokens, summed.cached_tokens
    retrieved = first(envelope, "contexts", "retrieved_contexts")
    passages = retrieved if isinstance(retrieved, list) else [retrieved]
    contexts = None if retrieved is None else tuple(map(_as_text, passages))
    return Reply(tuple(steps), output, final, *tokens, summed.cost, contexts=contexts)


def _envelope(value: Any) -> Json:
    value = unwrap_result(value)
    if isinstance(value, str):
        return {"output": value}
    if not isinstance(value, bytes):
        plain = bounded(jsontext.decode(jsontext.encode(value)))
        _check_for_outage(plain)
        return _conversation(plain) or {"output": plain}
    text = value.decode("utf-8-sig", "replace").strip()
    try:
        parsed = jsontext.decode(text)
    except (ValueError, RecursionError):
        return _among_log_lines(text) or {"output": text}
    _check_for_outage(parsed)
    # JSON that is the answer stays as it was written: 1.50 must not become 1.5.
    return _conversation(bounded(parsed)) or {"output": parsed if isinstance(parsed, str) else text}


def _among_log_lines(text: str) -> Json | None:
    """A reply in JSON that other output surrounds. JSON in a code fence is part of an answer."""
    text, found, end, misses = _FENCED.sub("", text), [], 0, 0
    for start in _REPLY_START.finditer(text):
        if start.start() < end or misses > _MOST_MISSES:
            continue
        try:
            value, end = _DECODER.raw_decode(text, start.start("json") if start["json"] else start.start())
        except (ValueError, RecursionError):
            misses += 1
            continue
        _check_for_outage(value)
        if envelope := _conversation(bounded(value)):
            found.append(envelope)
    if len(found) > 1:
        problem = f"The agent printed {len(found)} replies in JSON. Print one, and log to standard error."
        raise Halt("harness_error", problem)
    return found[0] if found else None


def error_report(value: Any) -> str | None:
    """The text of a reply that holds an error and no answer, as some servers send with status 200."""
    if not isinstance(value, dict):
        return None
    filled = {key.lower().replace("_", "") for key, item in value.items() if item}
    failed = value.get("status") in ("error", "failed") or value.get("type") == "error"
    is_report = (failed or filled & {"error", "errors"}) and filled <= _REPORT_KEYS
    return _as_text(value) if is_report else None


def _check_for_outage(value: Any) -> None:
    """An agent may catch its provider's error and report it, with or without an answer beside it."""
    if not (error_report(value) or (isinstance(value, dict) and value.get("error") and _conversation(value))):
        return
    said = _as_text(value.get("error") or value)
    codes = [dig(holder, key) for holder in (value, value.get("error")) for key in _STATUS_KEYS]
    status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", str(code))), None)
    kind = classify(said, status)
    if kind == "rate_limit" or (status and kind == "outage"):
        raise ProviderError(f"The agent reported an error: {shorten(said, 300)}", kind)


def _conversation(plain: Any) -> Json | None:
    if isinstance(plain, list) and plain and all(map(messages.is_message, plain)):
        return {"messages": plain}
    if not isinstance(plain, dict):
        return None
    if _is_completion(plain):
        return {key: plain.get(key) for key in ("choices", "usage", "model")}
    if plain.get("role") == "assistant":
        return {"messages": [plain]}
    is_envelope = "output" in plain or isinstance(plain.get("messages") or plain.get("tool_calls"), list)
    return plain if is_envelope else None


def _is_completion(plain: Json) -> bool:
    return any("message" in choice for choice in objects(plain.get("choices"))[:1])


def _new_steps(steps: list[Step], history: Sequence[Step]) -> list[Step]:
    """An agent may return the whole conversation, with a prompt and examples of its own in front."""
    said = next((step.content for step in reversed(history) if step.kind == "user"), "")
    asked = [index for index, step in enumerate(steps) if step.kind == "user"]
    echoes = [i for i in asked if steps[i].content == said] or [i for i in asked if said in steps[i].content]
    new = steps[echoes[-1] + 1 :] if echoes else steps
    return [replace(step, source_index=None) for step in new if step.kind != "system"]


def _call_steps(entry: Json) -> list[Step]:
    call = tool_call(entry)
    steps = [Step("assistant", calls=(call,))]
    if error := entry.get("error"):
        steps.append(Step("tool", _as_text(error), name=call.name, call_id=call.id, error="tool_error"))
    elif "result" in entry:
        result = _as_text(entry["result"])
        steps.append(Step("tool", result, name=call.name, call_id=call.id, error=result_error(result)))
    return steps


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.encode(value).decode()
