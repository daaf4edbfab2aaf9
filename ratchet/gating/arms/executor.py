"""Runs each job with the files of its own arm, and has one scorer judge them all."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from ratchet.config import Project
from ratchet.evalsets.running.runner import Executor
from ratchet.evalsets.running.worker import Job, JobResult
from ratchet.evalsets.suite import Suite
from ratchet.gating.arms.copies import Tree
from ratchet.gating.arms.environment import environment_for, moved_project
from ratchet.gating.arms.process import Setup, WorkerProcess
from ratchet.records import known_sum
from ratchet.spec import AgentSpec


@dataclass
class ArmExecutor:
    """An `Executor`. `process_for` gives None for an agent that `scorer` can run by itself."""

    scorer: Executor
    process_for: Callable[[AgentSpec], Awaitable[WorkerProcess | None]]

    async def run_job(self, job: Job) -> JobResult:
        if job.to_rescore or not (process := await self.process_for(job.spec)):
            return await self.scorer.run_job(job)
        task = structs.replace(job.case, expected=None, expected_calls=None, expected_state=None, scorers=())
        ran = await process.run_job(job._replace(case=task))
        scored = await self.scorer.run_job(job._replace(to_rescore=ran.episode))
        return scored._replace(
            spent=known_sum([ran.spent, scored.spent]), failure=ran.failure or scored.failure
        )


def agent_process(label: str, project: Project, suite: Suite, tree: Tree, copy: Path) -> WorkerProcess:
    """For the project in `copy`. The tools are its own; the simulated user and the prices are the suite's."""
    judging = suite.project.config
    settings = {
        "scorers": (),
        "tools": project.config.suites.get(suite.name, suite.config).tools,
        "user_model": suite.config.user_model or judging.agent.model or None,
    }
    priced = project.config.model_copy(update={"prices": project.config.prices | judging.prices})
    project = moved_project(replace(project, config=priced), tree, copy)
    setup = Setup(project, suite.name, suite.config.model_copy(update=settings), runs_agent=True)
    return WorkerProcess(label, setup, environment_for(project, tree, copy))


def scorer_process(label: str, project: Project, suite: Suite, tree: Tree, copy: Path) -> WorkerProcess:
    setup = Setup(project, suite.name, suite.config, runs_agent=False)
    return WorkerProcess(label, setup, environment_for(project, tree, copy))
