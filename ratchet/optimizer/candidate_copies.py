"""Copies of the project with a candidate written into them, by the code that `accept` uses."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.running.runner import Executor
from ratchet.evalsets.running.worker import Job, JobResult, Worker
from ratchet.evalsets.suite import Suite
from ratchet.gating.arms.copies import Tree
from ratchet.gating.arms.executor import ArmExecutor, Copy
from ratchet.gating.arms.scratch import scratch_folder
from ratchet.gating.file_changes import write_exact
from ratchet.optimizer.proposals.spec_changes import changes_for
from ratchet.spec import AgentSpec


def has_source_to_copy(suite: Suite) -> bool:
    """Whether any of the project's code runs in an episode.

    If not, the agent is its settings, and `changes_for` has read those back from what it would write.
    """
    project = suite.project
    agent = project.config.agent
    if project.function or agent.url:
        return False
    has_tools = agent.tools or suite.config.tools or agent.mcp or agent.builtins or agent.memory
    return bool(agent.external or (has_tools and not agent.stop_at_first_call))


def copy_with(project: Project, spec: AgentSpec, tree: Tree, copy: Path) -> Path:
    """Returns the project's folder in the copy."""
    tree.copy_to(copy)
    root = copy / project.root.relative_to(tree.top)
    for name, change in changes_for(project, spec).items():
        if not (root / name).resolve().is_relative_to(copy):
            raise RatchetError(
                f"{name} is outside the project's own files, so an edit to it cannot be tried."
            )
        write_exact(root / name, change.after)
    return root


@asynccontextmanager
async def _in_copies(suite: Suite, host: AgentSpec | None = None) -> AsyncIterator[ArmExecutor]:
    project, tree = suite.project, Tree.around(suite.project)
    base = project.spec()

    def copy_of(spec: AgentSpec) -> Copy:
        label, top = "The current agent" if spec == base else "The patched agent", scratch / spec.hash
        return Copy(label, Project.load(copy_with(project, spec, tree, top)), top)

    with scratch_folder() as scratch:
        scorers = Copy("The scorers", project, tree.top)
        async with ArmExecutor(suite, tree, copy_of, lambda: scorers, host) as arms:
            yield arms


@dataclass
class _RaceExecutor:
    shared: Executor
    copies: Executor
    relays: bool
    remembers: bool = False

    async def run_job(self, job: Job) -> JobResult:
        """A relayed agent that answers with no model call may be repeating another candidate's answer."""
        if job.spec.files or self.remembers:
            return await self.copies.run_job(job)
        result = await self.shared.run_job(job)
        episode = result.episode
        if self.relays and not (episode.error or any(step.model for step in episode.steps)):
            self.remembers = True
            return await self.copies.run_job(job)
        return result


@asynccontextmanager
async def for_the_race(suite: Suite) -> AsyncIterator[Executor]:
    """Candidates share one copy, patched on the way, unless they edit files or the agent memoises."""
    project, base = suite.project, suite.project.spec()
    async with AsyncExitStack() as stack:
        shared: Executor
        if in_a_copy := has_source_to_copy(suite):
            shared = host = await stack.enter_async_context(_in_copies(suite, base))
            await host.start(base, base, "")
        else:
            shared = await stack.enter_async_context(Worker(project, suite, None))
        copies = await stack.enter_async_context(_in_copies(suite))
        yield _RaceExecutor(shared, copies, relays=in_a_copy and project.config.agent.intercept)


@dataclass(frozen=True)
class _FinalExecutor:
    copies: Executor
    base: AgentSpec

    async def run_job(self, job: Job) -> JobResult:
        """Of a patch that edits only named prompts, it notes whether the agent sent one of them."""
        result, spec = await self.copies.run_job(job), job.spec
        edited = {name for name, text in spec.prompts.items() if text != self.base.prompts[name]}
        if not edited or spec.model_copy(update={"prompts": self.base.prompts}) != self.base:
            return result
        episode = result.episode
        reached = any(edited.intersection(step.data.get("prompts", ())) for step in episode.steps)
        return result._replace(episode=replace(episode, meta=episode.meta | {"reached": reached}))


@asynccontextmanager
async def for_the_test(suite: Suite, base: AgentSpec, finalist: AgentSpec) -> AsyncIterator[Executor]:
    """Each of the two runs in a copy of its own, from the files that a user would have."""
    if suite.project.spec() != base:
        raise CannotJudge("The agent's files changed during the search. The holdout was not used.")
    async with _in_copies(suite) as copies:
        try:
            await copies.start(
                base, finalist, "It runs in a copy of its git repository, or else of its folder."
            )
        except RatchetError as error:
            raise CannotJudge(f"{str(error).rstrip('.')}. The holdout was not used.") from None
        yield _FinalExecutor(copies, base)
