"""Claude Code's session logs, and what `claude -p --output-format stream-json` prints."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.llm.wire.blocks import content_text
from ratchet.recorder.importers.base import Files, Found, Reading
from ratchet.recorder.importers.coding.common import MAX_NESTING, episode_of, joined, nest
from ratchet.records import Step
from ratchet.values import BadRecord, Json, dig, first, label, mapping, moment, number, objects, text

NAME = "claude-code"

_SUBAGENT_TOOLS = ("Task", "Agent")
# What Claude Code itself writes in the user's name.
_NOT_TYPED = re.compile(
    r"\s*(?:<(?:command-name|local-command-|system-reminder|task-notification|bash-)|\[Request interrupted)"
)


def opens(row: Json) -> bool:
    marks = ("sessionId", "leafUuid", "snapshot", "parentUuid")
    streamed = "session_id" in row and ("subtype" in row or isinstance(row.get("message"), dict))
    return "type" in row and (streamed or any(mark in row for mark in marks))


def read_log(rows: Iterator[Json], path: Path, files: Files) -> Iterator[Reading]:
    session = _Session(path, files)
    for row in rows:
        is_first = row.get("subtype") == "init" or (
            row.get("type") == "user" and row.get("parentUuid", "") is None and not row.get("isSidechain")
        )
        if is_first and session.id not in (None, _session_id(row)):  # logs that were joined
            yield from session.found()
            session = _Session(path, files)
        try:
            session.add(row)
        except BadRecord as error:
            yield error
    yield from session.found()


def _session_id(row: Json) -> str | None:
    return label(first(row, "sessionId", "session_id"))


class _Session:
    """Builds the steps of one agent from its rows."""

    def __init__(self, path: Path, files: Files, depth: int = 0) -> None:
        self._path, self._files, self._depth = path, files, depth
        self.id: str | None = None
        self._agent: str | None = None  # if these are a subagent's rows
        self.steps: list[Step] = []
        self._result: Json = {}
        self._seen: set[tuple[str, str]] = set()
        self._replies: dict[str, int] = {}  # by message id: one reply spans several rows
        self._subagents: dict[str, tuple[int, str, list[Json]]] = {}  # by call id: its step, tool and rows

    def add(self, row: Json) -> None:
        kind, message = row.get("type"), mapping(row.get("message"))
        when = moment(row.get("timestamp"))
        if kind == "result" and "subtype" in row:
            self._result = row
        elif kind == "system" and row.get("subtype") == "compact_boundary":
            self.steps.append(Step("event", text(row.get("content")), name="compaction", started_at=when))
        elif kind in ("user", "assistant") and message and not self._for_subagent(row) and self._is_new(row):
            if self.id is None:
                self.id, self._agent = _session_id(row), label(row.get("agentId"))
            if kind == "assistant":
                self._reply(row, message, when)
            else:
                self._turn(row, message, when)

    def _for_subagent(self, row: Json) -> bool:
        """Older logs and the stream hold a subagent's rows among its parent's."""
        call = text(row.get("parent_tool_use_id"))
        if row.get("isSidechain") and not self._agent and not self._depth:
            call = next(reversed(self._subagents), "")
        if call in self._subagents:
            self._subagents[call][2].append(row)
        return call in self._subagents

    def _is_new(self, row: Json) -> bool:
        """A resumed session may write its earlier rows again."""
        key = (text(row.get("uuid")), text(row["message"].get("content")))
        new = not key[0] or key not in self._seen
        self._seen.add(key)
        return new

    def _reply(self, row: Json, message: Json, when: float | None) -> None:
        if row.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
            said = content_text(message.get("content"))
            failed = Step("event", said, name="model_error", error="provider", started_at=when)
            self.steps.append(failed if row.get("isApiErrorMessage") else Step("event", said, name="notice"))
            return
        reply_id = text(message.get("id"))
        for step in messages.message_steps(message | {"role": "assistant"}):
            step = replace(step, started_at=when, cost=number(row.get("costUSD")))
            index = self._replies.get(reply_id) if step.kind == "assistant" else None
            if index is None:
                index = len(self.steps)
                self.steps.append(step)
            else:
                self.steps[index] = joined(self.steps[index], step)
            if reply_id and step.kind == "assistant":
                self._replies[reply_id] = index
            self._subagents |= {c.id: (index, c.name, []) for c in step.calls if c.name in _SUBAGENT_TOOLS}

    def _turn(self, row: Json, message: Json, when: float | None) -> None:
        content = message.get("content")
        if blocks := objects(content):  # every failure is flagged, so a result's wording decides nothing
            reminders = [b for b in blocks if text(b.get("text")).startswith("<system-reminder>")]
            content = [{"is_error": False} | block for block in blocks if block not in reminders] or blocks
        for step in messages.message_steps({"role": "user", "content": content}):
            if step.kind == "tool":
                self._subagent(step.call_id or "", label(dig(row, "toolUseResult", "agentId")))
                refused = row.get("toolDenialKind") or step.content.startswith("The user doesn't want to")
                step = replace(step, error="denied") if step.error and refused else step
            elif row.get("isCompactSummary"):
                step = replace(step, kind="event", name="summary")
            elif row.get("isMeta") or _NOT_TYPED.match(step.content):
                step = replace(step, kind="event", name="notice")
            self.steps.append(replace(step, started_at=when))

    def _subagent(self, call_id: str, agent_id: str | None) -> None:
        if call_id not in self._subagents or self._depth >= MAX_NESTING:
            return
        parent, name, rows = self._subagents.pop(call_id)
        folder = self._path.parent
        for place in (folder / self._path.name.partition(".")[0] / "subagents", folder) if agent_id else ():
            rows = rows or self._files.join(place / f"agent-{agent_id}.jsonl")
        inner = _Session(self._path, self._files, self._depth + 1)
        for row in rows:
            inner.add(row)
        nest(self.steps, inner.steps, parent, name)

    def found(self) -> Iterator[Found]:
        for call_id in list(self._subagents):
            self._subagent(call_id, None)
        if any(step.kind == "assistant" or step.error for step in self.steps):
            episode = episode_of(
                self.steps,
                text(self._result.get("subtype")) if self.steps[-1].error != "provider" else "",
                case_id=self.id and "/".join(filter(None, (self.id, self._agent))),
                cost=number(self._result.get("total_cost_usd")),
                meta={"session": self.id},
            )
            yield Found(episode, growing=True)
