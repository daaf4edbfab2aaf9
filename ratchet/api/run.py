"""What `ratchet run` needs besides `service.Agent`, which runs only Ratchet's own agent."""

import time

from msgspec.structs import replace

from ratchet.agents import Task, agent_for
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.llm.request import Token
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Run
from ratchet.runtime.durable.journal import Answer, resumable
from ratchet.runtime.session import Event
from ratchet.runtime.tools.threads import in_thread

__all__ = ["Answer", "Event", "Token", "in_thread", "resumable", "run_external"]


async def run_external(project: Project, request: str) -> Episode:
    spec = project.spec()
    run = Run(kind="run", agent_hash=spec.hash, planned=1)
    async with agent_for(project) as agent:
        episode = await agent.run(Task(Case("task", request), spec))
    episode = replace(episode, run_id=run.id, agent_hash=spec.hash)
    Store(project).write(episodes=[episode], runs=[replace(run, finished_at=time.time())], specs=[spec])
    return episode
