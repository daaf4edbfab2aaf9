"""Runs many episodes at once, and makes each durable before anyone hears of it."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Protocol, Self

from msgspec.structs import replace

from ratchet.agents.cache import Cache
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.recorded_path import has_left
from ratchet.evalsets.running.cost_cap import CostCap
from ratchet.evalsets.running.held_tools import HeldTools
from ratchet.evalsets.running.worker import Job, JobResult, Worker
from ratchet.evalsets.suite import Suite
from ratchet.keys import hide_keys
from ratchet.recorder.store.liveness import mark_running
from ratchet.recorder.store.store import Store
from ratchet.records import Episode
from ratchet.text import plural, shorten

__all__ = ["Job", "Runner", "Stopped", "why_errored"]

DEFAULT_CONCURRENCY = 8
_ERRORS_IN_A_ROW = 20
_UNREACHABLE_IN_A_ROW = 3


class Stopped(CannotJudge):
    """Jobs were left unstarted, because of an outage or the cost cap."""


class Executor(Protocol):
    async def run_job(self, job: Job) -> JobResult: ...


class Runner:
    """Runs jobs here or on Ray, and stores each episode. An outage or the cost cap stops it."""

    def __init__(
        self,
        project: Project,
        suite: Suite,
        store: Store,
        concurrency: int | None = None,
        executor: str | AbstractAsyncContextManager[Executor] = "local",
        cache: Cache | None = None,
        max_cost: float | None = None,
        cases: Sequence[Case] | None = None,  # those that may be run, if not the whole suite
    ) -> None:
        if isinstance(executor, str) and not re.fullmatch(r"local|ray(:[1-9]\d{0,3})?", executor):
            raise RatchetError(f"There is no executor {executor!r}. Use local, ray, or ray:N for N workers.")
        self.concurrency = concurrency or suite.config.concurrency or DEFAULT_CONCURRENCY
        self.budget = CostCap(max_cost)
        self.replays = bool(cache and cache.mode == "replay")
        self._store = store
        self._held = HeldTools(suite, suite.cases if cases is None else cases, store)
        self._copied = {unit for unit, n in Counter(case.unit for case in suite.cases).items() if n > 1}
        self._worker: AbstractAsyncContextManager[Executor] = Worker(project, suite, cache)
        if not isinstance(executor, str):
            self._worker = executor
        elif executor != "local":
            from ratchet.evalsets.running.cluster import Cluster

            self._worker = Cluster(project, suite, cache, self.concurrency, int(executor[4:] or 0))
        self._tasks: set[asyncio.Task[JobResult]] = set()
        self._unsaved: dict[str, Episode] = {}
        self._saving = asyncio.Lock()
        self._specs: set[str] = set()
        self._runs: set[str] = set()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._held.announce(replay=self.replays)
        self._stack.callback(self._held.report)
        self._disk = self._stack.enter_context(ThreadPoolExecutor(1))
        self._executor = await self._stack.enter_async_context(self._worker)
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._stack:
            for task in self._tasks:
                task.cancel()
            try:
                await asyncio.gather(*self._tasks, return_exceptions=True)
            finally:
                self._save_the_rest()

    def _save_the_rest(self) -> None:
        """One by one, so that an episode which the store refuses takes no other with it."""
        refused = None
        for episode in self._unsaved.values():
            try:
                self._store.write(episodes=[episode])
            except RatchetError as error:
                refused = error
        if refused:
            raise refused

    async def run(self, jobs: Iterable[Job]) -> AsyncGenerator[tuple[Job, Episode]]:
        """Start jobs in order as there is room, and yield them as they finish, scored and stored."""
        waiting = enumerate(jobs)
        running: dict[asyncio.Task[JobResult], tuple[int, Job]] = {}
        finished: asyncio.Queue[asyncio.Task[JobResult]] = asyncio.Queue()
        outage = _Outage()
        try:
            while True:
                room = 0 if outage.reason else self.budget.room(self.concurrency)
                while len(running) < room and (numbered := next(waiting, None)):
                    task = asyncio.create_task(self._run_job(numbered[1]))
                    running[task] = numbered
                    self._tasks.add(task)
                    task.add_done_callback(self._tasks.discard)
                    task.add_done_callback(finished.put_nowait)
                if not running:
                    break
                task = await finished.get()
                number, job = running.pop(task)
                outage.note(number, task.result())
                yield job, task.result().episode
            if not room and next(waiting, None):
                raise Stopped(outage.reason or self.budget.reason())
        finally:
            for task in running:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # one fatal error has been raised; its twins need no report

    async def _run_job(self, job: Job) -> JobResult:
        self._store.note_start(job.episode_id, job.run_id, job.case.id)
        if job.run_id not in self._runs:
            self._stack.enter_context(mark_running(self._store, job.run_id))
            self._runs.add(job.run_id)
        episode, spent, failure = await self._executor.run_job(
            job._replace(capped=self.budget.cap is not None)
        )
        self._held.note(episode)
        if job.case.unit in self._copied:  # so that whatever reads the store counts the copies as one
            episode = replace(episode, group=job.case.unit)
        self.budget.add(spent, episode)
        self._unsaved[episode.id] = episode
        if episode.agent_hash and episode.agent_hash not in self._specs:
            self._store.write(specs=[job.spec])
            self._specs.add(episode.agent_hash)
        async with self._saving:  # episodes that finish during one write share the next
            if episode.id in self._unsaved:
                batch = list(self._unsaved.values())
                write = partial(self._store.write, episodes=batch)
                await asyncio.get_running_loop().run_in_executor(self._disk, write)
                for saved in batch:
                    self._unsaved.pop(saved.id, None)
        return JobResult(episode, spent, failure)


def why_errored(episode: Episode) -> str:
    if has_left(episode):
        return episode.current_scores()[0].reason
    broken = (f"scorer {score.name}: {score.reason}" for score in episode.current_scores() if score.error)
    return hide_keys(next(broken, None) or episode.error or "no reason was recorded")


class _Outage:
    """Notices a streak of errors. It goes by starting order, since errors are slow and finish in clumps."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._errored: set[int] = set()
        self._last_good = -1

    def note(self, number: int, result: JobResult) -> None:
        if result.episode.outcome != "errored":
            self._last_good = max(self._last_good, number)
            if self.reason and self._last_good > max(self._errored):
                self.reason = None
            return
        self._errored.add(number)
        why = why_errored(result.episode)
        needed = _UNREACHABLE_IN_A_ROW if result.failure in ("unreachable", "not_found") else _ERRORS_IN_A_ROW
        for first in range(max(number - needed, self._last_good) + 1, number + 1):
            if self._errored.issuperset(range(first, first + needed)):
                self.reason = f"Stopped after {plural(needed, 'error')} in a row. {shorten(why, 400)}"
