"""mini-swe-agent's trajectories. Version 1 writes commands in code fences, and version 2 may call a tool."""

from collections.abc import Iterator

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.llm.wire.blocks import content_text
from ratchet.llm.wire.replies import response_steps
from ratchet.recorder.importers.base import FoundEpisode, repeat_of
from ratchet.recorder.importers.coding.common import episode_of
from ratchet.recorder.importers.text_actions import with_text_actions
from ratchet.records import ErrorKind, Step, ToolCall
from ratchet.values import BadRecord, Json, dig, first, label, mapping, moment, number, objects, outcome, text

NAME = "mini-swe-agent"


def accepts(record: Json, header: Json) -> bool:
    if "trajectory_format" in record:
        return text(record["trajectory_format"]).startswith(NAME)
    return "info" in record and "messages" in record and "model_stats" in mapping(record["info"])


def read(record: Json, header: Json) -> Iterator[FoundEpisode]:
    logged = objects(record.get("messages"), "messages")
    if not logged:
        raise BadRecord("it has no messages")
    info = mapping(record.get("info"))
    steps = [
        replace(step, source_index=index, started_at=moment(dig(message, "extra", "timestamp")))
        for index, message in enumerate(logged)
        for step in _steps(message)
    ]
    status, cost = text(info.get("exit_status")), number(dig(info, "model_stats", "instance_cost"))
    if status == "LimitsExceeded" and 0 < (number(dig(info, "config", "agent", "cost_limit")) or 0) <= (
        cost or 0
    ):
        status += " (cost)"
    model = label(dig(info, "config", "model", "model_name"))
    # Version 1 leaves the exception's message in `submission`.
    patch = text(info.get("submission")) if status == "Submitted" else None
    episode = episode_of(
        with_text_actions(steps, one_command=True),
        status,
        patch,
        model=model,
        cost=cost or None,
        case_id=label(first(record, "instance_id", "case_id", "task_id")),
        repeat=repeat_of(record),
        scores=outcome(record) or outcome(info),
    )
    yield FoundEpisode(episode, text(model).rpartition("/")[2])  # whichever provider served it


def _steps(message: Json) -> list[Step]:
    extra = mapping(message.get("extra"))
    if extra.get("interrupt_type") == "FormatError":  # version 2 logs the complaint and drops the reply
        reply = _measured(Step("assistant", text(extra.get("model_response"))), extra)
        complaint = Step("event", content_text(message.get("content")), name="format_error")
        return [replace(reply, error="unparseable"), complaint]
    steps = (
        response_steps(message) if message.get("object") == "response" else messages.message_steps(message)
    )
    last = steps[-1]
    if last.kind == "assistant":
        written = (
            ToolCall("bash", {"command": text(a.get("command"))}) for a in objects(extra.get("actions"))
        )
        steps[-1] = _measured(replace(last, calls=last.calls or tuple(written)), extra)
    elif "returncode" in extra:
        steps[-1] = replace(last, kind="tool", error=_error(extra))
    return steps


def _error(extra: Json) -> ErrorKind | None:
    if "timed out" in text(extra.get("exception_info")):
        return "timeout"
    return "tool_error" if extra["returncode"] else None


def _measured(step: Step, extra: Json) -> Step:
    """The step with what the provider's response says of it."""
    response = mapping(extra.get("response"))
    if not response:
        return replace(step, cost=number(extra.get("cost")) or None)
    reply = response_steps(response)[-1]
    cost = number(extra.get("cost")) or number(dig(response, "usage", "cost"))
    content = step.content or reply.content
    return replace(reply, kind="assistant", content=content, calls=step.calls, cost=cost or None)
