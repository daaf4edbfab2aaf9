"""Runs a suite one case at a time, for a test framework."""

import asyncio
import time
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.running.eval_plan import EvalSelection, new_plan
from ratchet.evalsets.running.eval_plan import Plan as Plan
from ratchet.evalsets.running.report_rows import reason
from ratchet.evalsets.running.runner import Job, Runner
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Outcome
from ratchet.text import shorten


class CaseResult(NamedTuple):
    outcomes: set[Outcome]  # of its repeats
    problems: list[str]  # a line for each that did not pass


def plans(folder: Path) -> list[Plan]:
    project = Project.load(folder)
    names: list[str | None] = [*project.config.suites] or [None]
    return [new_plan(project, name, EvalSelection()) for name in names]


class CaseRunner:
    """Keeps the agent open between cases. After a fatal error, such as a bad key, nothing more is sent."""

    def __init__(self, plan: Plan, run_id: str, run_name: str) -> None:
        self._plan, self._store = plan, Store(plan.project)
        self._run = replace(plan.run, id=run_id, name=run_name, planned=None)
        self._loop = asyncio.Runner(loop_factory=asyncio.new_event_loop)  # the current loop stays as it is
        self._runner = Runner(plan.project, plan.suite, self._store)
        self._fatal: RatchetError | None = None
        try:
            self._loop.run(self._runner.__aenter__())
            self._store.write(runs=[self._run])
        except RatchetError as error:
            self._fatal = error
        self._is_open = not self._fatal

    def close(self) -> None:
        with self._loop:
            if self._is_open:
                self._loop.run(self._runner.__aexit__())
                self._store.write(runs=[replace(self._run, finished_at=time.time())])
                self._store.flush()

    def run(self, case: Case) -> CaseResult:
        if self._fatal:
            raise self._fatal
        try:
            episodes = self._loop.run(self._repeats(case))
        except RatchetError as error:
            self._fatal = error
            raise
        problems = [
            f"{episode.outcome}: {shorten(self._store.redact(why), 1000)} (episode {episode.id})"
            for episode in episodes
            if (why := reason(episode))
        ]
        return CaseResult({episode.outcome for episode in episodes}, problems)

    async def _repeats(self, case: Case) -> list[Episode]:
        jobs = (Job(case, self._plan.spec, self._run.id, n) for n in range(self._plan.suite.repeats))
        return [episode async for _, episode in self._runner.run(jobs)]
