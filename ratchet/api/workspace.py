"""A project's runs and their analyses, for a front that asks again and again."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ratchet.analyzer import browse
from ratchet.analyzer.browse import Facets, RunState
from ratchet.analyzer.compare import previous_run
from ratchet.analyzer.health import Measure
from ratchet.analyzer.report import Finding, Pattern, Report, Scope
from ratchet.analyzer.trends import By, Point
from ratchet.config import Project
from ratchet.evalsets.judges.labels import scorer_names
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.text import shorten

__all__ = [
    "HISTORY",
    "By",
    "Finding",
    "Measure",
    "Memo",
    "Pattern",
    "Point",
    "RunState",
    "Selected",
    "Workspace",
]

HISTORY = 12  # runs
_KEPT = {"report": 16, "episodes": 16}  # values of one kind; on 100,000 episodes these take megabytes
_KEPT_OTHERWISE = 64

_Value = TypeVar("_Value")


class Memo:
    """What has been computed so far. Threads may share it."""

    def __init__(self) -> None:
        self._kept: dict[str, OrderedDict[Hashable, tuple[tuple[Hashable, ...], Any]]] = {}
        self._lock = threading.Lock()

    def keep(
        self,
        kind: str,
        key: Hashable,
        version: tuple[Hashable, ...],
        compute: Callable[[], _Value],
        enough: int | None = None,
    ) -> _Value:
        """A new version takes the old one's place, so a growing run does not push out the others.

        With `enough`, a kept value will do if that many leading parts of its version are the same.
        """
        with self._lock:
            kept = self._kept.setdefault(kind, OrderedDict())
            entry = kept.get(key)
        if entry is None or entry[0][:enough] != version[:enough]:
            entry = (version, compute())
        with self._lock:
            kept[key] = entry
            kept.move_to_end(key)
            if len(kept) > _KEPT.get(kind, _KEPT_OTHERWISE):
                kept.popitem(last=False)
        value: _Value = entry[1]
        return value


class Workspace:
    """The project and its store at one moment. An analysis is kept in `memo` until its own runs change."""

    def __init__(self, root: Path, memo: Memo) -> None:
        self.memo = memo
        self.project = Project.load(root, required=False)
        self.store = Store(self.project)
        self._runs: dict[str, RunState] | None = None

    @property
    def runs(self) -> dict[str, RunState]:
        """By id, newest first."""
        if self._runs is None:  # cached_property would hold a lock of all threads while waiting for the store
            self._runs = {state.run.id: state for state in browse.run_states(self.store)}
        return self._runs

    def written(self) -> Hashable:
        """Changes with every write to the store or beside it, and costs no connection."""
        stamps = []
        with suppress(OSError):
            for path in sorted(self.store.folder.glob("*")):
                status = path.stat()
                stamps.append((path.name, status.st_mtime_ns, status.st_size))
        return tuple(stamps)

    def run(self, reference: str | None) -> RunState:
        """By id or name. With none, the latest whole run; failing that, the optimizer's look at train."""
        if reference is not None:
            return self.runs.get(reference) or self.runs[self.store.run(reference).id]
        return min(
            self.runs.values(),
            key=lambda s: (not s.episodes, not s.whole, s.run.meta.get("stage", "train") != "train"),
        )

    def run_name(self, run_id: str) -> str:
        run = self.runs[run_id].run if run_id in self.runs else Run(run_id)
        return shorten(run.name or f"{run.suite or run.kind} {run_id[:6]}", 70)

    def history(self, state: RunState, *, later: bool = False) -> list[RunState]:
        """The runs that this one repeats, oldest first and ending with it, or with some `later` ones."""
        same = [s for s in reversed(self.runs.values()) if s is state or (s.episodes and s.repeats(state))]
        end = same.index(state) + 1
        if later:
            end = max(HISTORY, same.index(state) + HISTORY // 2)
        return same[:end][-HISTORY:]

    def previous(self, state: RunState) -> RunState | None:
        """The run to compare it with by default."""
        return previous_run(self.runs.values(), state.run.id)

    def scorers(self, run_id: str) -> list[str]:
        return self.keep("scorers", [run_id], None, partial(scorer_names, self.store, run_id))

    def select(
        self,
        state: RunState | None,
        suite: str | None = None,
        tag: str | None = None,
        tool: str | None = None,
        since: date | None = None,
        until: date | None = None,
    ) -> "Selected":
        """Of one run, or else of all but the optimizer's. Both days are included."""
        states = [state] if state else [s for s in self.runs.values() if s.run.kind != "optimize"]
        runs = tuple(s.run.id for s in states if suite in (None, s.run.suite))
        scope = Scope(
            runs=runs,
            tag=tag,
            tool=tool,
            since=datetime.combine(since, time.min, UTC) if since else None,
            until=datetime.combine(until, time.max, UTC) if until else None,
            episodes=None if runs else (),
        )
        return Selected(self, state, scope)

    def keep(self, kind: str, runs: Sequence[str], key: Hashable, compute: Callable[[], _Value]) -> _Value:
        """What `compute` gave, until one of the runs changes."""
        return self.memo.keep(kind, (tuple(runs), key), self._version(runs), compute)

    def report(self, scope: Scope, *, every_label: bool = True) -> Report:
        """What shows no rate can do without the latest labels, which keeps labelling a big run quick."""
        scope = replace(scope, runs=tuple(sorted(scope.runs)))
        if scope != (unfiltered := Scope(runs=scope.runs, episodes=scope.episodes)):
            whole = self.report(unfiltered, every_label=every_label)
            return self.memo.keep("report", scope, (whole,), partial(whole.narrowed, scope))
        compute = partial(Report, self.store, scope, self.project.config)
        return self.memo.keep("report", scope, self._version(scope.runs), compute, None if every_label else 2)

    def _version(self, runs: Sequence[str]) -> tuple[Hashable, ...]:
        settings = self.project.config.model_dump_json(include={"analysis", "prices", "max_errored"})
        states = [self.runs[run] for run in runs if run in self.runs]
        return settings, tuple(state.version for state in states), tuple(state.labels for state in states)


@dataclass(frozen=True)
class Selected:
    """Some of a workspace's episodes."""

    workspace: Workspace
    state: RunState | None  # None for several runs
    scope: Scope

    @property
    def report(self) -> Report:
        return self.workspace.report(self.scope)

    @property
    def facets(self) -> Facets:
        compute = partial(browse.facets, self.workspace.store, self.scope.runs)
        return self.workspace.memo.keep("facets", self.scope.runs, self._stored, compute)

    @property
    def _stored(self) -> tuple[Hashable, ...]:
        return tuple(self.workspace.runs[run].version for run in self.scope.runs)

    def over(self, states: Sequence[RunState]) -> Report:
        """The same filters on other runs."""
        return self.workspace.report(replace(self.scope, runs=[state.run.id for state in states]))

    def read_only_tools(self) -> set[str]:
        roles = self.workspace.report(self.scope, every_label=False).roles
        return {name for name, role in roles.items() if not role.mutates}

    def findings(self, episode_id: str) -> list[Finding]:
        return self.workspace.report(self.scope, every_label=False).findings(episode_id)

    def keep(self, kind: str, key: Hashable, compute: Callable[[Store, Scope], _Value]) -> _Value:
        """What `compute` gave for these episodes, until they change."""
        bound = partial(compute, self.workspace.store, self.scope)
        return self.workspace.keep(kind, self.scope.runs, (self.scope, key), bound)
