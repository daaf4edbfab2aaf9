"""A project, its suites and their cases, as pytest nodes."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.running.plan import Plan, Selection, new_plan
from ratchet.evalsets.running.rows import reason
from ratchet.evalsets.running.runner import Job, Runner
from ratchet.recorder.store.store import Store
from ratchet.records import Episode
from ratchet.text import digest, printable, shorten


class ProjectFile(pytest.File):
    def collect(self) -> Iterator["SuiteNode"]:
        try:
            project = Project.load(self.path.parent)
            names: list[str | None] = [*project.config.suites] or [None]
            plans = [new_plan(project, name, Selection()) for name in names]
        except RatchetError as error:
            raise self.CollectError(str(error)) from None
        for plan in plans:
            yield SuiteNode.from_parent(self, name=plan.suite.name, plan=plan)


class SuiteNode(pytest.Collector):
    """Keeps one runner open for its cases. The workers of one xdist session all write to one run."""

    def __init__(self, *, plan: Plan, **options: Any) -> None:
        super().__init__(**options)
        session = getattr(self.config, "workerinput", {}).get("testrunuid", plan.run.id)
        self._plan, self.store = plan, Store(plan.project)
        self._run = replace(plan.run, id=digest([session, self.nodeid], 16), name="pytest", planned=None)
        self._fatal: RatchetError | None = None

    def collect(self) -> Iterator["CaseItem"]:
        for case in self._plan.cases:
            yield CaseItem.from_parent(self, name=printable(case.id), case=case, suite=self)

    def setup(self) -> None:
        self._loop = asyncio.Runner(loop_factory=asyncio.new_event_loop)  # the current loop stays as it is
        self.addfinalizer(self._loop.close)
        self._runner = Runner(self._plan.project, self._plan.suite, self.store)
        try:
            self._loop.run(self._runner.__aenter__())
        except RatchetError as error:
            self._fatal = error
            return
        self.addfinalizer(self._finish)
        self.store.write(runs=[self._run])

    def _finish(self) -> None:
        self._loop.run(self._runner.__aexit__())
        self.store.write(runs=[replace(self._run, finished_at=time.time())])
        self.store.flush()

    def run_case(self, case: Case) -> list[Episode]:
        """After a fatal error, such as a bad key, nothing more is sent."""

        async def repeats() -> list[Episode]:
            jobs = (Job(case, self._plan.spec, self._run.id, n) for n in range(self._plan.suite.repeats))
            return [episode async for _, episode in self._runner.run(jobs)]

        if not self._fatal:
            try:
                return self._loop.run(repeats())
            except RatchetError as error:
                self._fatal = error
        pytest.fail(printable(str(self._fatal)), pytrace=False)


class CaseItem(pytest.Item):
    """Passes if every repeat does. Episodes run in set-up, so an outage is an error, not a failure."""

    def __init__(self, *, case: Case, suite: SuiteNode, **options: Any) -> None:
        super().__init__(**options)
        self._case, self._suite = case, suite
        self.extra_keyword_matches.update((*case.tags, case.split))

    def setup(self) -> None:
        episodes = self._suite.run_case(self._case)
        outcomes = {episode.outcome for episode in episodes}
        self._report = "\n".join(
            f"{e.outcome}: {shorten(self._suite.store.redact(reason(e)), 1000)} (episode {e.id})"
            for e in episodes
            if reason(e)
        )
        if "errored" in outcomes and "failed" not in outcomes:
            pytest.fail(self._report, pytrace=False)
        if outcomes == {"unscored"}:
            pytest.skip("There is nothing to score this case by.")

    def runtest(self) -> None:
        if self._report:
            pytest.fail(f"{self._report}\nInput: {shorten(self._case.text, 300)}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self._suite.name}: {self.name}"
