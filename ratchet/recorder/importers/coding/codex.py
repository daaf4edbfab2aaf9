"""Codex's session logs (rollouts), and what `codex exec --json` prints."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.llm.wire.blocks import content_text
from ratchet.llm.wire.usage import read_usage
from ratchet.recorder.importers.base import Files, FoundEpisode, Reading, each_row
from ratchet.recorder.importers.coding.common import episode_of, joined
from ratchet.recorder.importers.text_actions import command_error
from ratchet.records import Step, ToolCall, known_sum, model_error
from ratchet.values import Json, bounded, dig, first, label, mapping, moment, text

NAME = "codex"

# What Codex itself writes in the user's name.
_NOT_TYPED = re.compile(r"\s*(?:<(?:[a-z]+_[a-z_]+|skill)[ >]|# AGENTS\.md instructions)")
# The calls that `codex exec --json` prints.
_ACTIONS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "web_search")


def opens(row: Json) -> bool:
    if row.get("type") in ("session_meta", "response_item", "turn_context", "event_msg"):
        return "payload" in row
    early = "instructions" in row and "id" in row and row.keys() <= {"id", "timestamp", "instructions", "git"}
    return early or row.get("type") == "thread.started"


def read_log(rows: Iterator[Json], path: Path, files: Files) -> Iterator[Reading]:
    session = _Session()

    def read(row: Json) -> Iterator[FoundEpisode]:
        nonlocal session
        if session.ends_at(row):
            yield from session.found()
            session = _Session()
        session.add(row)

    yield from each_row(rows, read)
    yield from session.found()


def _about_session(row: Json) -> Json:
    is_start = row.get("type") in ("session_meta", "thread.started") or "instructions" in row
    return (mapping(row.get("payload")) or row) if is_start else {}


class _Session:
    """Builds the steps from the rows. Most events repeat an item, so only those that add to one are read."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._id: str | None = None
        self._model: str | None = None
        self._when: float | None = None
        self._used: list[Json] = []  # tokens, by model call
        self._total: object = None
        self._failed: set[str] = set()  # call ids

    def ends_at(self, row: Json) -> bool:
        """Whether another session begins, as in logs that were joined. A fork names its parent at once."""
        other = label(first(_about_session(row), "id", "thread_id")) not in (None, self._id)
        return other and any(step.kind == "assistant" or step.error for step in self.steps)

    def add(self, row: Json) -> None:
        kind, payload = row.get("type"), mapping(row.get("payload"))
        self._when = moment(row.get("timestamp"))
        if about := _about_session(row):
            self._start(about)
        elif kind == "turn_context":
            self._model = label(payload.get("model"))
        elif kind == "compacted":
            self._append(Step("event", text(payload.get("message")), name="compaction"))
        elif kind == "item.completed":
            self._completed(mapping(row.get("item")))
        elif kind == "turn.completed":
            self._used = [_tokens(row.get("usage"))]  # the whole thread's so far
        elif kind in ("event_msg", "turn.failed"):
            self._event(payload or row)
        elif kind == "response_item" or (kind and "payload" not in row and messages.is_message(row)):
            self._item(payload or row)

    def _start(self, about: Json) -> None:
        self._id = self._id or label(first(about, "id", "thread_id"))
        prompt = dig(about, "base_instructions", "text") or about.get("instructions")
        if prompt and not self.steps:
            self._append(Step("system", text(prompt)))

    def _append(self, step: Step) -> None:
        """The items of one reply come one after another, and then its token count."""
        step = replace(step, started_at=self._when, model=self._model if step.kind == "assistant" else None)
        last = self.steps[-1] if self.steps else Step("event")
        if step.kind == last.kind == "assistant" and last.input_tokens is None:
            self.steps[-1] = joined(last, step)
        else:
            self.steps.append(step)

    def _item(self, item: Json) -> None:
        if item.get("type") == "tool_search_output":
            item = item | {"type": "function_call_output", "output": item.get("tools")}
        if isinstance(output := item.get("output"), dict) and "text" in output:
            item = item | {"output": [output]}
        if not messages.is_message(item):
            return
        for step in messages.message_steps(item):
            if step.kind == "tool":
                step = replace(step, error=command_error(step.content) or step.error)
            elif step.kind == "user" and _NOT_TYPED.match(step.content):
                step = replace(step, kind="event", name="context")
            self._append(step)

    def _event(self, event: Json) -> None:
        kind, result = text(event.get("type")), mapping(event.get("result"))
        if kind == "token_count" and (info := mapping(event.get("info"))):
            self._count(info)
        elif kind == "turn_aborted":
            self._append(Step("event", text(event.get("reason")), name="interrupted"))
        elif kind == "error" or (kind in ("task_complete", "turn.failed") and event.get("error")):
            said = text(dig(event, "error", "message") or event.get("message"))
            self._append(model_error(said))
        elif kind.endswith("_end"):
            refused = event.get("success") is False or "Err" in result or dig(result, "Ok", "isError")
            if refused or event.get("exit_code"):
                self._failed.add(text(event.get("call_id")))

    def _count(self, info: Json) -> None:
        """The same count is logged again whenever the rate limits are."""
        if (total := info.get("total_token_usage") or info) == self._total:
            return
        self._total, tokens = total, _tokens(info.get("last_token_usage"))
        self._used.append(tokens)
        for index in reversed(range(len(self.steps))):
            if self.steps[index].kind == "assistant":
                if self.steps[index].input_tokens is None:
                    self.steps[index] = replace(self.steps[index], **tokens)
                break

    def _completed(self, item: Json) -> None:
        kind, call_id = text(first(item, "type", "item_type")), text(item.get("id"))
        if kind in ("agent_message", "assistant_message"):
            self._append(Step("assistant", text(item.get("text"))))
        elif kind in _ACTIONS:
            given = {key: item[key] for key in ("command", "changes", "query", "prompt") if key in item}
            call = ToolCall(
                label(item.get("tool")) or kind, bounded(mapping(item.get("arguments")) or given), call_id
            )
            failed = item.get("exit_code") or item.get("status") in ("failed", "declined")
            said = dig(item, "error", "message") or dig(item, "result", "content")
            output = content_text(said or first(item, "aggregated_output", "error", "result"))
            self._append(Step("assistant", calls=(call,)))
            self._append(Step("tool", output, call_id=call_id, error="tool_error" if failed else None))

    def found(self) -> Iterator[FoundEpisode]:
        if not any(step.kind == "assistant" or step.error for step in self.steps):
            return
        steps = [
            replace(step, error=step.error or "tool_error") if step.call_id in self._failed else step
            for step in self.steps
        ]
        names = ("input_tokens", "output_tokens", "cached_tokens") if self._used else ()
        totals: Json = {name: known_sum(used.get(name) for used in self._used) for name in names}
        yield FoundEpisode(
            episode_of(steps, case_id=self._id, meta={"session": self._id}, **totals), growing=True
        )


def _tokens(usage: object) -> Json:
    """Its input includes the cached tokens, and its output the thinking."""
    known = mapping(usage)
    sides = {name: known.get(name) for name in ("input_tokens", "output_tokens")}
    return read_usage(sides | {"cached_tokens": known.get("cached_input_tokens")})
