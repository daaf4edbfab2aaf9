"""Claude Code's session logs, and what `claude -p --output-format stream-json` prints."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.llm.wire.blocks import content_text
from ratchet.llm.wire.usage import read_usage
from ratchet.recorder.importers.base import Files, FoundEpisode, Reading, each_row
from ratchet.recorder.importers.coding.common import MAX_NESTING, episode_of, joined, nest
from ratchet.records import Step, known_sum, model_error
from ratchet.values import Json, count, dig, first, label, mapping, moment, number, objects, text

NAME = "claude-code"

_SUBAGENT_TOOLS = ("Task", "Agent")
_INJECTED = ("task-notification", "auto-continuation", "observer", "observer-activity", "coordinator", "peer")
_MODEL_USAGE = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheCreationInputTokens": "cache_creation_input_tokens",
}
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

    def read(row: Json) -> Iterator[FoundEpisode]:
        nonlocal session
        is_first = row.get("subtype") == "init" or (
            row.get("type") == "user" and row.get("parentUuid", "") is None and not row.get("isSidechain")
        )
        if is_first and session.id not in (None, _session_id(row)):  # logs that were joined
            yield from session.found()
            session = _Session(path, files)
        session.add(row)

    yield from each_row(rows, read)
    yield from session.found()


def _session_id(row: Json) -> str | None:
    return label(first(row, "sessionId", "session_id"))


def _is_injected(row: Json) -> bool:
    return bool(first(row, "isMeta", "isSynthetic")) or dig(row, "origin", "kind") in _INJECTED


class _Session:
    """Builds the steps of one agent from its rows."""

    def __init__(self, path: Path, files: Files, depth: int = 0) -> None:
        self._path, self._files, self._depth = path, files, depth
        self.id: str | None = None
        self._agent: str | None = None  # if these are a subagent's rows
        self.steps: list[Step] = []
        self._results: list[Json] = []  # the stream has one after each of the user's turns
        self._seen: set[tuple[str, str]] = set()
        self._replies: dict[str, int] = {}  # by message id: one reply spans several rows
        self._subagents: dict[str, tuple[int, str, list[Json]]] = {}  # by call id: its step, tool and rows

    def add(self, row: Json) -> None:
        kind, message = row.get("type"), mapping(row.get("message"))
        when = moment(row.get("timestamp"))
        if kind == "result" and "subtype" in row:
            self._ended(row)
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
        failed = first(row, "isApiErrorMessage", "is_api_error_message", "error")
        if failed or message.get("model") == "<synthetic>":
            said = content_text(message.get("content"))
            self.steps.append(
                model_error(said, started_at=when) if failed else Step("event", said, name="notice")
            )
            return
        if "session_id" in row and not message.get("stop_reason"):  # streamed before its tokens were counted
            message = message | {"usage": mapping(message.get("usage")) | {"output_tokens": None}}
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
            elif _is_injected(row) or _NOT_TYPED.match(step.content):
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

    def _ended(self, result: Json) -> None:
        """`--output-format json` prints nothing else. A failed request is a `success` with `is_error`."""
        self.id = self.id or _session_id(result)
        self._results.append(result)
        denied = {text(denial.get("tool_use_id")) for denial in objects(result.get("permission_denials"))}
        self.steps = [
            replace(s, error="denied") if s.error and s.call_id in denied else s for s in self.steps
        ]
        said = text(result.get("result"))
        if result["subtype"] == "success" and result.get("is_error"):
            if not (self.steps and self.steps[-1].error == "provider"):
                self.steps.append(model_error(said))
        elif not self.steps:
            self.steps.append(Step("assistant", said))

    def found(self) -> Iterator[FoundEpisode]:
        for call_id in list(self._subagents):
            self._subagent(call_id, None)
        if any(step.kind == "assistant" or step.error for step in self.steps):
            last = self._results[-1] if self._results else {}
            stopped = self.steps[-1].error == "provider" or text(last.get("terminal_reason")).startswith(
                "aborted"
            )
            episode = episode_of(
                self.steps,
                "" if stopped else text(last.get("subtype")),
                case_id=self.id and "/".join(filter(None, (self.id, self._agent))),
                output=label(last.get("structured_output")),
                meta={"session": self.id},
                **_totals(self._results),
            )
            if episode.stop == "crashed" and last.get("errors"):
                episode = replace(episode, error=f"{episode.error}: {text(last['errors'])}")
            yield FoundEpisode(episode, growing=True)


def _totals(results: list[Json]) -> Json:
    """A result's `usage` is its turn's. Its cost and `modelUsage` run on from the start of its process."""
    processes: list[Json] = []  # the latest totals of each
    for result in results:
        turn = read_usage(result.get("usage"))
        models = [mapping(used) for used in mapping(result.get("modelUsage")).values()]
        summed = {
            ours: known_sum(count(m.get(name, 0)) for m in models) for name, ours in _MODEL_USAGE.items()
        }
        used = (read_usage(summed) if models else turn) | {"cost": number(result.get("total_cost_usd"))}
        if models and processes and _size(used) >= _size(processes[-1]) + _size(turn):
            processes.pop()
        processes.append(used)
    names = ("input_tokens", "output_tokens", "cached_tokens", "cost") if results else ()
    totals: Json = {name: known_sum(used.get(name) for used in processes) for name in names}
    return totals | {"latency_ms": known_sum(number(result.get("duration_ms")) for result in results) or None}


def _size(tokens: Json) -> int:
    return sum(tokens.get(side) or 0 for side in ("input_tokens", "output_tokens"))
