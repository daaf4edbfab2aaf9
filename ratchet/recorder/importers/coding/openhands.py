"""OpenHands: a conversation's events, in one file or one to a file, and the output.jsonl of an evaluation.

Version 0 calls an event an `action` or an `observation`. The SDK of version 1 gives each a `kind`.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from ratchet.llm.wire.blocks import content_text, tool_call
from ratchet.llm.wire.replies import response_steps
from ratchet.recorder.importers.base import Files, FoundEpisode, Reading, each_row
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

_BOOKKEEPING = ("meta.json", "metadata.json", "TASKS.json", "init.json")  # beside the events
_NOT_CALLS = ("null", "recall", "change_agent_state", "condensation", "condensation_request")


def _is_event(row: Json) -> bool:
    early = ("action" in row and "args" in row) or ("observation" in row and "extras" in row)
    return "source" in row and (
        early or text(row.get("kind")).endswith(("Event", "Observation", "Condensation"))
    )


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
    return each_row(
        rows, lambda row: _conversation(row, rows, path, files) if _is_event(row) else [_evaluated(row)]
    )


def _conversation(opening: Json, rest: Iterator[Json], path: Path, files: Files) -> Iterator[FoundEpisode]:
    events, name, state = [opening, *rest], path.name.partition(".json")[0], mapping(None)
    if path.parent.name == "events":
        folder = path.parent.parent
        in_order = sorted(files.inside(path.parent), key=_event_number)
        events = [event for file in in_order for event in (events if file == path else files.join(file))]
        name, state = folder.absolute().name, next(iter(files.join(folder / "base_state.json")), {})
        for other in (*(folder / name for name in _BOOKKEEPING), *files.inside(folder / "event_cache")):
            files.join(other)
    # The agent's model, its condenser and its delegates each have metrics of their own.
    metrics = [mapping(one) for one in mapping(dig(state, "stats", "usage_to_metrics")).values()]
    read = _Events(events, metrics)
    status = read.ended(state.get("execution_status"))
    if status or any(step.kind == "assistant" for step in read.steps):
        model, totals = label(dig(state, "agent", "llm", "model")), _totals(metrics or [read.metrics])
        episode = episode_of(read.steps, status, case_id=name, output=read.answer, model=model, **totals)
        yield FoundEpisode(episode, growing=True)


def _event_number(path: Path) -> int:
    found = re.search("[0-9]{1,9}", path.name)
    return int(found[0]) if found else 0


def _evaluated(row: Json) -> FoundEpisode:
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
        **_totals([mapping(row.get("metrics")) or read.metrics]),
    )
    return FoundEpisode(replace(episode, model=episode.model or model), model or "")


def _totals(metrics: list[Json]) -> Json:
    """It writes 0 for what it did not count."""
    used = [_tokens(mapping(one.get("accumulated_token_usage"))) for one in metrics]
    totals: Json = {name: sum(tokens[name] or 0 for tokens in used) for name in used[0]}
    totals["cost"] = sum(number(one.get("accumulated_cost")) or 0 for one in metrics)
    return {
        name: total for name, total in totals.items() if total or (totals["input_tokens"] and name != "cost")
    }


def _tokens(used: Json) -> Json:
    names = {"input": "prompt", "output": "completion", "cached": "cache_read"}
    return {f"{ours}_tokens": count(used.get(f"{theirs}_tokens")) for ours, theirs in names.items()}


class _Events:
    """The steps that events describe, how they end, and the running totals at the last of them."""

    def __init__(self, events: Iterable[Json], metrics: Iterable[Json] = ()) -> None:
        self.steps: list[Step] = []
        self.status, self.metrics = "", mapping(None)
        self.answer: str | None = None  # given to the `finish` tool
        self._replies: dict[str, int] = {}  # by response id: parallel calls are an event each
        self._calls: dict[str, str] = {}  # call ids, by the id of their action
        self._used = {
            text(u.get("response_id")): u for one in metrics for u in objects(one.get("token_usages"))
        }
        for event in events:
            self.metrics = mapping(event.get("llm_metrics")) or self.metrics
            early = self._action if "action" in event else self._observation
            if event.get("kind") == "ACPToolCallEvent":
                self._delegated(event)
            elif step := self._typed(event) if "kind" in event else early(event):
                self._append(replace(step, started_at=moment(event.get("timestamp"))), event)

    def ended(self, state: object) -> str:
        """The status, given the SDK's own word for where the conversation stands."""
        if state == "error" and self.status not in ("", "finished"):
            return self.status  # which says what the error was
        return text(state) if state in ("finished", "stuck", "error") else self.status

    def _append(self, step: Step, event: Json) -> None:
        reply = text(event.get("llm_response_id") or dig(event, "tool_call_metadata", "model_response", "id"))
        if step.kind == "assistant":
            ended = next((call.arguments or {} for call in step.calls if call.name == "finish"), None)
            self.status = "" if ended is None else "finished"
            self.answer = label(first(ended or {}, "message", "final_thought"))
            if used := reply and self._used.get(reply):
                step = replace(step, model=label(used.get("model")), **_tokens(used))
        index = self._replies.get(reply) if step.calls else None
        if index is not None and all(call.id != step.calls[0].id for call in self.steps[index].calls):
            self.steps[index] = joined(self.steps[index], replace(step, content=""))
            return
        if step.calls and reply:
            self._replies[reply] = len(self.steps)
        self.steps.append(step)

    def _delegated(self, event: Json) -> None:
        """Another agent's call, which is logged again as it proceeds, and at last with its result."""
        if event.get("status") in ("completed", "failed"):
            name, call_id = text(first(event, "tool_kind", "title")), text(event.get("tool_call_id"))
            call = ToolCall(name, bounded(mapping(event.get("raw_input"))), call_id)
            failed = event.get("is_error") or event["status"] == "failed"
            said = content_text(event.get("raw_output"))
            self._append(Step("assistant", calls=(call,)), event)
            self._append(Step("tool", said, call_id=call_id, error="tool_error" if failed else None), event)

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
        if kind == "Condensation":
            return Step("event", text(event.get("summary")), name="summary")
        if kind == "ConversationStateUpdateEvent" and event.get("key") == "execution_status":
            self.status = self.ended(event.get("value"))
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
        kind, said = event.get("observation"), text(event.get("content"))
        extras = mapping(event.get("extras"))
        if kind == "agent_state_changed" and extras.get("agent_state") == "error":
            self.status = text(extras.get("reason")) or "error"
        if kind in ("null", "agent_state_changed"):
            return None
        call_id = self._calls.pop(text(event.get("cause")), None)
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
