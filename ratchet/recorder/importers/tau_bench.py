"""tau-bench results: a list of `{task_id, reward, info, traj, trial}`."""

from collections.abc import Iterator

from ratchet.llm.wire import messages
from ratchet.metadata import unchecked
from ratchet.recorder.importers.base import FoundEpisode, repeat_of
from ratchet.recorder.importers.chat import reference_calls
from ratchet.records import Episode, StopReason
from ratchet.values import Json, bounded, dig, label, mapping, objects, outcome, text

NAME = "tau-bench"


def accepts(record: Json, header: Json) -> bool:
    return "traj" in record


def read(record: Json, header: Json) -> Iterator[FoundEpisode]:
    steps = messages.conversation(objects(record["traj"], "traj"))
    info = mapping(record.get("info"))
    task = mapping(info.get("task"))
    scores = outcome(record)
    stop: StopReason | None = None
    if not any(score.value or score.passed for score in scores):
        if info.get("error"):
            stop = "crashed"
        elif "reward_info" in info and info["reward_info"] is None:
            stop = "max_steps"  # the environment computes a reward only when the conversation ends
    said = mapping(dig(info, "reward_info", "info", "outputs"))
    meta = {"instruction": text(task.get("instruction")), "missing_outputs": [k for k in said if not said[k]]}
    episode = Episode(
        "",
        steps=tuple(steps),
        stop=stop,
        error=label(info.get("error")),
        output=messages.last_answer(steps),
        scores=scores,
        case_id=label(record.get("task_id")),
        repeat=repeat_of(record),
        expected=bounded(task.get("outputs")) or None,
        expected_calls=reference_calls(task.get("actions", dig(info, "reward_info", "actions"))),
        meta=unchecked({key: value for key, value in meta.items() if value}),
    )
    yield FoundEpisode(episode)
