"""Runs each job in the copy of its own arm, and scores them all by the same scorers."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ratchet.config import Project
from ratchet.errors import CannotJudge
from ratchet.evalsets.running.runner import Executor
from ratchet.evalsets.running.worker import Job, JobResult, Worker
from ratchet.evalsets.suite import Suite
from ratchet.gating.arms.copies import Tree
from ratchet.gating.arms.originals import OriginalData
from ratchet.gating.arms.process import Setup, WorkerProcess
from ratchet.gating.arms.relocation import environment_for, move_settings, moved_project
from ratchet.records import known_sum
from ratchet.spec import AgentSpec


class Copy(NamedTuple):
    """A version of the project on disk."""

    label: str  # starts a message about it
    project: Project
    top: Path  # what stands for the tree's top


class _Running(NamedTuple):
    agent: WorkerProcess
    scorer: Executor


class ArmExecutor(AsyncExitStack):
    """An `Executor`. An agent is whatever its copy's files say.

    `copy_of` is asked once for each agent. Scorers are read from `scorers`, where no agent runs.
    For a search, every agent may be run in the copy of `host`, with its settings patched on the way.
    """

    def __init__(
        self,
        suite: Suite,
        tree: Tree,
        copy_of: Callable[[AgentSpec], Copy],
        scorers: Callable[[], Copy],
        host: AgentSpec | None = None,
    ) -> None:
        super().__init__()
        self._suite, self._tree, self._copy_of, self._scorers = suite, tree, copy_of, scorers
        self._host, self._originals = host, OriginalData(tree)
        self._arms: dict[str, _Running] = {}

    async def start(self, base: AgentSpec, new: AgentSpec, advice: str) -> None:
        """Load both agents now, so that a broken one costs no look. `advice` is for a broken `base`."""
        starts = [self._arm(spec).agent.start() for spec in (base, new)]
        before, after = await asyncio.gather(*starts, return_exceptions=True)
        if after:
            raise after
        if before:
            raise CannotJudge(f"{str(before).rstrip('.')}. {advice}")

    async def run_job(self, job: Job) -> JobResult:
        agent, scorer = self._arm(job.spec)
        if job.to_rescore and not self._suite.blinded(job.case, job.to_rescore):
            return await scorer.run_job(job)
        task = structs.replace(job.case, expected=None, expected_calls=None, expected_state=None, scorers=())
        ran = await agent.run_job(job._replace(case=task, to_rescore=None))
        self._originals.refuse_if_changed()
        scored = await scorer.run_job(job._replace(to_rescore=ran.episode))
        return scored._replace(
            spent=known_sum([ran.spent, scored.spent]), failure=ran.failure or scored.failure
        )

    def _arm(self, spec: AgentSpec) -> _Running:
        spec = self._host or spec
        if spec.hash not in self._arms:
            copy = self._copy_of(spec)
            agent = agent_process(copy, self._suite, self._tree, patched=bool(self._host))
            self._arms[spec.hash] = _Running(self.push_async_exit(agent), self._scorer_for(copy))
        return self._arms[spec.hash]

    def _scorer_for(self, arm: Copy) -> Executor:
        """Scorers in the project's own files work in the arm's folder, where they find what it wrote."""
        suite = self._suite
        in_files = any(scorer.source() for case in suite.cases for scorer in suite.scorers(case).values())
        if not in_files or any(map(callable, suite.config.scorers)):
            return Worker(suite.project, suite, None)
        label, project, top = self._scorers()
        setup = Setup(project, suite.name, suite.config, runs_agent=False)
        environment = environment_for(project, self._tree, top)
        return self.push_async_exit(WorkerProcess(label, setup, environment, arm.project.root))


def agent_process(copy: Copy, suite: Suite, tree: Tree, *, patched: bool = False) -> WorkerProcess:
    """The tools are the copy's own; the simulated user and the prices are the suite's."""
    label, project, top = copy
    judging = suite.project.config
    settings = {
        "scorers": (),
        "tools": project.config.suites.get(suite.name, suite.config).tools,
        "user_model": suite.config.user_model or judging.agent.model or None,
    }
    priced = project.config.model_copy(update={"prices": project.config.prices | judging.prices})
    project = moved_project(replace(project, config=priced), tree, top)
    move_settings(tree, top)
    setup = Setup(
        project, suite.name, suite.config.model_copy(update=settings), runs_agent=True, patched=patched
    )
    return WorkerProcess(label, setup, environment_for(project, tree, top), project.root)
