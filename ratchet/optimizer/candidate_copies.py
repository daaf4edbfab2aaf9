"""Copies of the project with a candidate applied: to run one that edits code, or for a command to edit."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.running.worker import Worker
from ratchet.evalsets.suite import Suite
from ratchet.gating.arms.copies import Tree, scratch_folder
from ratchet.gating.arms.executor import ArmExecutor, agent_process
from ratchet.gating.arms.process import WorkerProcess
from ratchet.gating.changes import write_exact
from ratchet.optimizer.proposals.files import changes_for
from ratchet.spec import AgentSpec


def copy_with(project: Project, spec: AgentSpec, tree: Tree, copy: Path) -> Path:
    """Returns the project's folder in the copy."""
    tree.copy_to(copy)
    root = copy / project.root.relative_to(tree.top)
    for name, change in changes_for(project, spec).items():
        if not (root / name).parent.resolve().is_relative_to(copy):
            raise RatchetError(
                f"{name} is outside the project's own files, so an edit to it cannot be tried."
            )
        if (root / name).is_symlink():
            (root / name).unlink()  # or the original would be written
        write_exact(root / name, change.after)
    return root


@asynccontextmanager
async def executor(suite: Suite) -> AsyncIterator[ArmExecutor]:
    """A candidate that edits files gets a process of its own. This one runs the others, and scores all."""
    project, tree = suite.project, Tree.around(suite.project.root)
    processes: dict[str, WorkerProcess] = {}

    async def process_for(spec: AgentSpec) -> WorkerProcess | None:
        if spec.files and spec.hash not in processes:
            copy = scratch / spec.hash
            copied = Project.load(copy_with(project, spec, tree, copy))
            processes[spec.hash] = agent_process("The candidate", copied, suite, tree, copy)
            stack.push_async_exit(processes[spec.hash])
        return processes.get(spec.hash)

    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        yield ArmExecutor(await stack.enter_async_context(Worker(project, suite, None)), process_for)
