"""OpenHands: a conversation's events, in one file or one to a file, and the output.jsonl of an evaluation.

Version 0 calls an event an `action` or an `observation`. The SDK of version 1 gives each a `kind`.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from ratchet.llm.wire.blocks import content_text, tool_call
from ratchet.llm.wire.replies import response_steps
from ratchet.recorder.importers.base import Files, Found, Reading
from ratchet.recorder.importers.coding.common import episode_of, joined
from ratchet.recorder.importers.text_actions import command_error
from ratchet.records import ErrorKind, Step, ToolCall
from ratchet.values import (
    BadRecord,
    Json,
    bounded,
    count,
    dig,
    first,
    label,
    mapping,
    moment,
    number,
    objects,
    outcome,
    text,
)

NAME = "openhands"

_NOT_CALLS = ("null", "recall", "change_agent_state", "condensation", "condensation_request")


def _is_event(row: Json) -> bool:
    early = ("action" in row and "args" in row) or ("observation" in row and "extras" in row)
    return "source" in row and (early or text(row.get("kind")).endswith(("Event", "Observation")))


def _history(row: Json) -> list[Json]:
    """Early evaluations list each action with its observation."""
    history = first(row, "history", "trajectory", "events")
    entries = history if isinstance(history, list) else []
    return [event for entry in entries for event in objects(entry if isinstance(entry, list) else [entry])]


def opens(row: Json) -> bool:
    return (
        _is_event(row)
        or ("test_result" in row and "history" in row)
        or any(map(_is_event, _history(row)[:1]))
    )


def read_log(rows: Iterator[Json], path: Path, files: Files) -> Iterator[Reading]:
    for row in rows:
        try:
            yield from _conversation(row, rows, path, files) if _is_event(row) else [_evaluated(row)]
        except BadRecord as error:
            yield error


def _conversation(opening: Json, rest: Iterator[Json], path: Path, files: Files) -> Iterator[Found]:
    events: Iterable[Json] = itertools.chain([opening], rest)
    name, metrics = path.name.partition(".json")[0], {}
    if path.parent.name == "events":
        events, name = list(events), path.parent.parent.name
        in_order = sorted(
            files.beside(path), key=lambda file: int(re.sub(r"\D*(\d{0,9}).*", r"0\1", file.name, count=1))
        )
        events = [event for file in in_order for event in (events if file == path else files.join(file))]
        for state in files.join(path.parent.with_name("base_state.json")):
            metrics = mapping(dig(state, "stats", "usage_to_metrics", "agent"))
    read = _Events(events)
    if any(step.kind == "assistant" for step in read.steps):
        measures = _totals(metrics or read.metrics)
        yield Found(
            episode_of(read.steps, read.status, case_id=name, output=read.answer, **measures), growing=True
        )


def _evaluated(row: Json) -> Found:
    read, result = _Events(_history(row)), mapping(row.get("test_result"))
    steps = read.steps or [Step("user", text(row.get("instruction")))]
    case = label(row.get("instance_id"))
    if not read.steps and not case:
        raise BadRecord("it has no history")
    model = label(dig(row, "metadata", "llm_config", "model") or dig(row, "metadata", "llm", "model"))
    episode = episode_of(
        steps,
        text(row.get("error")) or read.status,
        text(result["git_patch"]) if "git_patch" in result else None,
        case_id=case,
        output=read.answer,
        scores=outcome(row) or outcome(mapping(row.get("report") or result.get("report"))),
        **_totals(mapping(row.get("metrics")) or read.metrics),
    )
    return Found(replace(episode, model=episode.model or model), model or "")


def _totals(metrics: Json) -> Json:
    used = mapping(metrics.get("accumulated_token_usage"))
    return {
        "cost": number(metrics.get("accumulated_cost")) or None,
        "input_tokens": count(used.get("prompt_tokens")) or None,
        "output_tokens": count(used.get("completion_tokens")) or None,
        "cached_tokens": count(used.get("cache_read_tokens")),
    }


class _Events:
    """The steps that events describe, how they end, and the running totals at the last of them."""

    def __init__(self, events: Iterable[Json]) -> None:
        self.steps: list[Step] = []
        self.status, self.metrics = "", mapping(None)
        self.answer: str | None = None  # given to the `finish` tool
        self._replies: dict[str, int] = {}  # by response id: parallel calls are an event each
        self._calls: dict[str, str] = {}  # call ids, by the id of their action
        for event in events:
            self.metrics = mapping(event.get("llm_metrics")) or self.metrics
            read = (
                self._typed if "kind" in event else self._action if "action" in event else self._observation
            )
            if step := read(event):
                self._append(replace(step, started_at=moment(event.get("timestamp"))), event)

    def _append(self, step: Step, event: Json) -> None:
        reply = text(event.get("llm_response_id") or dig(event, "tool_call_metadata", "model_response", "id"))
        if step.kind == "assistant":
            ended = next((call.arguments or {} for call in step.calls if call.name == "finish"), None)
            self.status = "" if ended is None else "finished"
            self.answer = label(first(ended or {}, "message", "final_thought"))
        index = self._replies.get(reply) if step.calls else None
        if index is not None and all(call.id != step.calls[0].id for call in self.steps[index].calls):
            self.steps[index] = joined(self.steps[index], replace(step, content=""))
            return
        if step.calls and reply:
            self._replies[reply] = len(self.steps)
        self.steps.append(step)

    def _typed(self, event: Json) -> Step | None:
        kind, call_id = event["kind"], label(event.get("tool_call_id"))
        if kind == "SystemPromptEvent":
            return Step("system", text(dig(event, "system_prompt", "text")))
        if kind == "MessageEvent":
            said = content_text(dig(event, "llm_message", "content") or "")
            return Step("assistant" if event.get("source") == "agent" else "user", said)
        if kind == "ActionEvent":
            made = {"name": event.get("tool_name"), "arguments": event.get("action")} | mapping(
                event.get("tool_call")
            )
            call = replace(tool_call(made), id=call_id or "")
            return Step("assistant", content_text(event.get("thought") or ""), (call,))
        if kind == "ObservationEvent":
            seen = mapping(event.get("observation"))
            said = content_text(first(seen, "content", "output", "message") or "")
            failed = seen.get("is_error") or seen.get("error")
            return Step("tool", said, call_id=call_id, error="tool_error" if failed else _exit_error(seen))
        if kind == "AgentErrorEvent":
            return Step("tool", text(event.get("error")), call_id=call_id, error="tool_error")
        if kind == "UserRejectObservation":
            return Step("tool", text(event.get("rejection_reason")), call_id=call_id, error="denied")
        if kind == "ConversationErrorEvent":
            self.status = f"{text(event.get('code'))}: {text(event.get('detail'))}"
        return None

    def _action(self, event: Json) -> Step | None:
        action, given = text(event["action"]), mapping(event.get("args"))
        if action == "system":
            return Step("system", text(given.get("content")))
        if action == "message":
            return Step("assistant" if event.get("source") == "agent" else "user", text(given.get("content")))
        if action in _NOT_CALLS or event.get("source") != "agent":
            return None
        about = mapping(event.get("tool_call_metadata"))
        call_id = self._calls[text(event.get("id"))] = text(about.get("tool_call_id") or event.get("id"))
        reply = Step("assistant", text(given.get("thought")))
        if response := mapping(about.get("model_response")):
            reply = replace(response_steps(response)[-1], kind="assistant")
        arguments = {key: value for key, value in given.items() if key != "thought"}
        unlogged = ToolCall(label(about.get("function_name")) or action, bounded(arguments), call_id)
        return replace(reply, calls=(next((call for call in reply.calls if call.id == call_id), unlogged),))

    def _observation(self, event: Json) -> Step | None:
        kind, said, extras = (
            event.get("observation"),
            text(event.get("content")),
            mapping(event.get("extras")),
        )
        if kind == "agent_state_changed" and extras.get("agent_state") == "error":
            self.status = text(extras.get("reason")) or "error"
        call_id = (
            self._calls.pop(text(event.get("cause")), None)
            if kind not in ("null", "agent_state_changed")
            else None
        )
        if call_id is None:
            return Step("event", said, name="error") if kind == "error" else None
        if kind in ("error", "user_rejected"):
            return Step("tool", said, call_id=call_id, error="tool_error" if kind == "error" else "denied")
        return Step(
            "tool", said, call_id=call_id, error=_exit_error(extras) if kind == "run" else command_error(said)
        )


def _exit_error(observation: Json) -> ErrorKind | None:
    """An exit code of -1 means that the command is still running."""
    code = number(first(observation, "exit_code") or dig(observation, "metadata", "exit_code"))
    return "tool_error" if code and code != -1 else None
