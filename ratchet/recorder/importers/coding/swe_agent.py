"""SWE-agent's .traj files."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.recorder.importers.base import Files, FoundEpisode, Reading, each_row
from ratchet.recorder.importers.coding.common import episode_of
from ratchet.recorder.importers.text_actions import command_error, shell_call
from ratchet.records import Step
from ratchet.values import BadRecord, Json, count, dig, label, mapping, number, objects, outcome, text, unwrap

NAME = "swe-agent"


def opens(row: Json) -> bool:
    actions = objects(row.get("trajectory"))[:1]
    return "trajectory" in row and (
        "environment" in row or any("observation" in a and "thought" in a for a in actions)
    )


def read_log(rows: Iterator[Json], path: Path, files: Files) -> Iterator[Reading]:
    return each_row(rows, lambda row: [_episode(row, path)])


def _episode(record: Json, path: Path) -> FoundEpisode:
    info, config = mapping(record.get("info")), unwrap(record.get("replay_config"))
    stats = mapping(info.get("model_stats"))
    steps = _history(objects(record.get("history"))) or _trajectory(objects(record.get("trajectory")))
    if not steps:
        raise BadRecord("it has no history and no trajectory")
    model = label(dig(config, "agent", "model", "name"))
    case = label(record.get("instance_id") or dig(config, "problem_statement", "id"))
    episode = episode_of(
        steps,
        text(info.get("exit_status")),
        text(info.get("submission")),
        model=model,
        case_id=case or path.name.partition(".traj")[0],
        scores=outcome(record) or outcome(info),
        # It writes 0 for what it did not count.
        cost=number(stats.get("instance_cost")) or None,
        input_tokens=count(stats.get("tokens_sent")) or None,
        output_tokens=count(stats.get("tokens_received")) or None,
    )
    return FoundEpisode(episode)


def _history(history: list[Json]) -> list[Step]:
    steps: list[Step] = []
    for index, message in enumerate(history):
        if message.get("is_demo"):
            continue
        before = steps[-1] if steps else Step("event")
        step = replace(messages.message_steps(message)[-1], source_index=index)
        if step.kind == "assistant" and not step.calls and text(message.get("action")).strip():
            step = replace(step, calls=(shell_call(text(message["action"])),))
        elif step.kind == "tool" or (step.kind == "user" and before.calls):
            step = replace(step, kind="tool", error=command_error(step.content))
        elif step.kind == "user" and before.kind == "assistant":
            steps[-1] = replace(before, error="unparseable")
            step = replace(step, kind="event", name="format_error")
        steps.append(step)
    return steps


def _trajectory(actions: list[Json]) -> list[Step]:
    """For a file that was saved without the messages."""
    steps = []
    for entry in actions:
        action, output = text(entry.get("action")).strip(), text(entry.get("observation"))
        steps.append(Step("assistant", text(entry.get("response")), (shell_call(action),) if action else ()))
        if action:
            steps.append(Step("tool", output, error=command_error(output)))
    return steps
