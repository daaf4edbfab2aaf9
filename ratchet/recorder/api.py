"""Recording from any Python code."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.keys import hide_keys
from ratchet.llm.errors import provider_stop
from ratchet.llm.wire import messages
from ratchet.llm.wire.replies import is_reply, response_steps
from ratchet.llm.wire.streams import StreamJoiner
from ratchet.metadata import unchecked
from ratchet.recorder.importers.chat import reference_calls
from ratchet.recorder.store.spool import encode
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Run, Score, Step, StopReason, new_id
from ratchet.text import digest
from ratchet.values import Json, elapsed_ms

if TYPE_CHECKING:
    import pandas as pd

_PROVIDERS = ("openai", "anthropic", "litellm")


def live_run(name: str) -> Run:
    """The run that everything recorded or received under this name joins."""
    return Run(digest(["live", name], 16), name, "live", finished_at=time.time())


class Recording:
    """An episode that is under way."""

    def __init__(self, episode_id: str, guarded: Callable[[], AbstractContextManager[None]]) -> None:
        self.id = episode_id
        self._guarded = guarded
        self.passed: bool | None = None
        """Set this if the outcome is known before the episode ends."""
        self._steps: list[Step] = []
        self._since = time.time()
        self._stream: StreamJoiner | None = None

    def add(self, *items: Any) -> None:
        """Add messages, model responses or streamed chunks, as dicts or SDK objects, or lists of them.

        A response or a tool result that is added alone is timed from the addition before it.
        """
        with self._guarded():
            self._add(items)

    def _add(self, items: Sequence[Any]) -> None:
        plain = [_plain(item) for given in items for item in (given if isinstance(given, list) else [given])]
        began, self._since = self._since, time.time()
        for item in plain:
            if not isinstance(item, dict):
                raise RatchetError('Add a message such as {"role": "user", "content": "..."}, or a response.')
            if item.get("object") == "chat.completion.chunk":
                self._add_chunk(item, began)
                continue
            if item.get("choices") == []:  # Azure opens a stream with its content filter's results
                continue
            self._stream = None
            for step in (
                response_steps(item)
                if is_reply(item) and "role" not in item
                else messages.message_steps(item)
            ):
                if len(plain) == 1 and step.kind in ("assistant", "tool"):
                    step = replace(step, started_at=began, latency_ms=(self._since - began) * 1000)
                self._steps.append(step)

    def _add_chunk(self, chunk: Json, began: float) -> None:
        first_token_ms = (self._since - began) * 1000
        if self._stream and self._stream.document().get("id") == (chunk.get("id") or None):
            so_far = self._steps.pop()
            began, first_token_ms = so_far.started_at or began, so_far.first_token_ms or first_token_ms
        else:
            self._stream = StreamJoiner()
        self._stream.add(chunk)
        step, latency_ms = response_steps(self._stream.document())[-1], (self._since - began) * 1000
        self._steps.append(
            replace(step, started_at=began, latency_ms=latency_ms, first_token_ms=first_token_ms)
        )


def _plain(item: Any) -> Any:
    def dumped(value: Any) -> Any:
        if hasattr(value, "model_dump"):
            return value.model_dump(mode="json", exclude_none=True)
        if isinstance(value, dict):
            return {key: dumped(inner) for key, inner in value.items()}
        return [dumped(inner) for inner in value] if isinstance(value, list | tuple) else value

    return msgspec.json.decode(encode(dumped(item)))


class Recorder:
    """Records episodes into the store of the project in `folder`. Threads and processes may share a store.

    With `strict=False`, a fault in recording, such as a full disk, is logged and counted in `faults`, and
    never raised. Use that in production.
    """

    def __init__(self, run: str = "live", folder: str | Path = ".", *, strict: bool = True) -> None:
        self._run, self._folder, self._strict = run, Path(folder).absolute(), strict
        self._counting = threading.Lock()
        self.faults = 0
        """How many faults were logged and not raised."""
        with self._guarded():
            _ = self._store

    @cached_property
    def _store(self) -> Store:
        """While the settings cannot be read, nothing is stored, since they say what to redact."""
        return Store(Project.load(self._folder, required=False))

    @contextmanager
    def _guarded(self, *, may_raise: bool = True) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._strict and may_raise:
                raise
            with self._counting:
                self.faults += 1
            cause = hide_keys(f"{type(error).__name__}: {error}")
            logging.getLogger("ratchet").warning("Could not record (fault %d). %s", self.faults, cause)

    @contextmanager
    def episode(
        self,
        *,
        id: str | None = None,
        case_id: str | None = None,
        tools: Sequence[Any] = (),
        expected_calls: Sequence[Any] | None = None,
        tags: Sequence[str] = (),
        meta: dict[str, Any] | None = None,
    ) -> Iterator[Recording]:
        """The episode is durable when the block ends. An exception is recorded, then raised as it was."""
        recording = Recording(str(id or new_id()), self._guarded)
        episode = Episode(
            recording.id,
            live_run(self._run).id,
            stop="answered",
            case_id=None if case_id is None else str(case_id),
            started_at=time.time(),
            revision=time.time_ns(),
            meta=unchecked(meta or {}),
        )
        with self._guarded():
            episode = replace(
                episode,
                tools=messages.tool_schemas(_plain(tools)),
                tags=(tags,) if isinstance(tags, str) else tuple(map(str, tags)),
                expected_calls=reference_calls(_plain(expected_calls)),
            )
            self._store.note_start(episode.id, episode.run_id, episode.case_id)
        try:
            yield recording
        except BaseException as error:
            with self._guarded(may_raise=False):  # the application's own exception comes first
                self._write(_ended_by(error, episode), recording)
            raise
        with self._guarded():
            self._write(episode, recording)
            if recording.passed is not None:
                _truth(recording.passed)  # only now, so that a wrong value does not lose the episode

    def _write(self, episode: Episode, recording: Recording) -> None:
        steps = messages.named(recording._steps)
        episode = replace(
            episode,
            steps=tuple(steps),
            output=messages.last_answer(steps),
            model=next((step.model for step in steps if step.model), None),
            scores=(Score("passed", bool(recording.passed)),) if recording.passed in (True, False) else (),
            latency_ms=elapsed_ms(episode.started_at, time.time()),
        )
        self._store.write(episodes=[episode], runs=[live_run(self._run)])

    def label(self, episode_id: str, passed: bool, reason: str = "") -> None:
        """Say whether an episode passed. The latest label overrides every scorer."""
        with self._guarded():
            score = Score("label", _truth(passed), reason=reason, source="label", at=time.time())
            self._store.write(scores=[(episode_id, score)])

    def feedback(self, episode_id: str, value: float, comment: str = "") -> None:
        """How satisfied the user was: True or False, or from 0 to 1. It never changes the outcome."""
        with self._guarded():
            if not isinstance(value, int | float) or not 0 <= value <= 1:
                raise RatchetError(f"Feedback should be True, False or a number from 0 to 1, not {value!r}.")
            passed = value if isinstance(value, bool) else None
            score = Score("feedback", passed, float(value), comment, source="feedback", at=time.time())
            self._store.write(scores=[(episode_id, score)])

    def frame(self, query: str = "episodes") -> "pd.DataFrame":
        """A view by name, or the result of a SELECT, over every run in the store."""
        from ratchet.recorder.store.query import select

        sql = f"FROM {query}" if query.isidentifier() else query
        frame: pd.DataFrame = select(self._store, sql).to_pandas()
        return frame


def _ended_by(error: BaseException, episode: Episode) -> Episode:
    stop: StopReason = "crashed" if isinstance(error, Exception) else "harness_error"
    if type(error).__module__.partition(".")[0] in _PROVIDERS:
        stop = provider_stop(str(error))
    return replace(episode, stop=stop, error=f"{type(error).__name__}: {error}")


def _truth(passed: Any) -> bool:
    if passed not in (True, False):
        raise RatchetError(f"`passed` should be True or False, not {passed!r}.")
    return bool(passed)
