"""ATIF, the Agent Trajectory Interchange Format that Harbor writes for any agent."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.llm.wire.blocks import content_text, tool_call
from ratchet.llm.wire.usage import read_usage
from ratchet.recorder.importers.base import Files, FoundEpisode, Reading, each_row
from ratchet.recorder.importers.coding.common import MAX_NESTING, episode_of, nest
from ratchet.recorder.importers.text_actions import command_error
from ratchet.records import Step, ToolCall
from ratchet.values import (
    BadRecord,
    Json,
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
    unwrap,
)

NAME = "atif"


def opens(row: Json) -> bool:
    return text(row.get("schema_version")).startswith("ATIF")


def read_log(rows: Iterator[Json], path: Path, files: Files) -> Iterator[Reading]:
    return each_row(rows, lambda row: [_Reader(path, files).episode(row)])


class _Reader:
    """Reads a trajectory with the files that it refers to: its continuations and its subagents."""

    def __init__(self, path: Path, files: Files) -> None:
        self._path, self._files = path, files

    def _referred(self, name: object) -> Json:
        """People rename `trajectory.json` and the files beside it by putting something in front."""
        prefix = self._path.name.rpartition("trajectory")[0]
        paths = [self._path.parent / (start + text(name)) for start in (prefix, "")] if name else []
        return next((row for path in paths for row in self._files.join(path)), {})

    def episode(self, trajectory: Json) -> FoundEpisode:
        steps: list[Step] = []
        self._add(steps, trajectory, 0)
        last = trajectory
        while following := self._referred(last.get("continued_trajectory_ref")):
            self._add(steps, last := following, 0)
        if not steps:
            raise BadRecord("it has no steps")
        trial: Json = {}  # Harbor keeps the task and its reward in the folder above
        if self._path.parent.name == "agent":
            trial = next(iter(self._files.join(self._path.parent.with_name("result.json"))), {})
        about, agent = mapping(trajectory.get("extra")) | trial, mapping(trajectory.get("agent"))
        totals = mapping(last.get("final_metrics"))  # a continuation's include what came before
        episode = episode_of(
            steps,
            model=label(agent.get("model_name")),
            tools=messages.tool_schemas(agent.get("tool_definitions")),
            case_id=label(
                first(about, "task_name", "instance_id", "task_id") or trajectory.get("session_id")
            ),
            scores=outcome(mapping(dig(trial, "verifier_result", "rewards")) or trajectory | about),
            input_tokens=count(totals.get("total_prompt_tokens")),
            output_tokens=count(totals.get("total_completion_tokens")),
            cached_tokens=count(totals.get("total_cached_tokens")),
            cost=number(totals.get("total_cost_usd")),
            meta={"agent": label(agent.get("name")), "session": label(trajectory.get("session_id"))},
        )
        return FoundEpisode(episode, f"{text(agent.get('name'))} {text(agent.get('model_name'))}")

    def _add(self, steps: list[Step], trajectory: Json, depth: int) -> None:
        has_context = bool(steps) or depth > 0  # so what was copied from an earlier file is here already
        for entry in objects(trajectory.get("steps"), "steps"):
            copied = bool(entry.get("is_copied_context"))
            if copied and has_context:
                continue
            step = _step(entry, opening=all(step.kind == "system" for step in steps))
            parent = len(steps)
            steps.append(replace(step, given=copied and step.kind == "assistant"))
            results = objects(dig(entry, "observation", "results"))
            for position, result in enumerate(results):
                for reference in (
                    objects(result.get("subagent_trajectory_ref")) if depth < MAX_NESTING else ()
                ):
                    inner: list[Step] = []
                    self._add(inner, self._subagent(reference, trajectory), depth + 1)
                    nest(steps, inner, parent, step.calls[0].name if step.calls else "subagent")
                said = content_text(result.get("content"))
                if step.calls:
                    # Terminus shows one screen after all the commands of a turn.
                    call = step.calls[max(-len(step.calls), position - len(results))]
                    flag = first(mapping(result.get("extra")), "is_error", "tool_result_is_error")
                    error = "tool_error" if flag else command_error(said) if flag is None else None
                    call_id = label(result.get("source_call_id")) or call.id
                    steps.append(Step("tool", said, call_id=call_id, error=error, given=copied))
                elif said:
                    if said.startswith("Previous response had parsing errors"):  # says Terminus
                        steps[parent] = replace(steps[parent], error="unparseable")
                    steps.append(Step("event", said, name="observation"))

    def _subagent(self, reference: Json, trajectory: Json) -> Json:
        embedded = {text(t.get("trajectory_id")): t for t in objects(trajectory.get("subagent_trajectories"))}
        return embedded.get(text(reference.get("trajectory_id"))) or self._referred(
            reference.get("trajectory_path")
        )


def _step(entry: Json, *, opening: bool) -> Step:
    said, when = content_text(entry.get("message")), moment(entry.get("timestamp"))
    if entry.get("source") == "user":
        return Step("user", said, started_at=when)
    if entry.get("source") != "agent":
        return Step(
            "system" if opening else "event", said, name=None if opening else "system", started_at=when
        )
    calls = [tool_call({"name": c.get("function_name")} | c) for c in objects(entry.get("tool_calls"))]
    # Terminus may log its reply as it was written, with the commands inside.
    typed = (text(command.get("keystrokes")) for command in objects(dig(unwrap(said), "commands")))
    calls = calls or [
        ToolCall("bash_command", {"keystrokes": keys}, f"{entry.get('step_id')}-{n}")
        for n, keys in enumerate(typed)
    ]
    metrics, thought = mapping(entry.get("metrics")), text(entry.get("reasoning_content"))
    return Step(
        "assistant",
        said,
        tuple(calls),
        started_at=when,
        model=label(entry.get("model_name")),
        cost=number(metrics.get("cost_usd")),
        data={"reasoning": thought} if thought else {},
        **read_usage(metrics),
    )
