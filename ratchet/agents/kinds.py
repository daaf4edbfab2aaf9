"""Which kind of agent a project's settings describe."""

from collections.abc import Sequence

from ratchet.agents.builtin import BuiltInAgent
from ratchet.agents.command import CommandAgent
from ratchet.agents.external import CachedAgent
from ratchet.agents.function import FunctionAgent
from ratchet.agents.interpreters import InterpreterAgent
from ratchet.agents.protocol import AgentUnderTest
from ratchet.config import Project


def agent_for(
    project: Project, tools: Sequence[str] | None = None, *, replay: bool = False
) -> AgentUnderTest:
    """`tools` are files in place of `agent.tools`. With `replay`, every response comes from the cache."""
    agent = project.config.agent
    if not agent.external:
        return BuiltInAgent(project, tools)
    if agent.intercept:
        from ratchet.agents.intercept.interceptor import InterceptedAgent

        return InterceptedAgent(project, replay=replay)
    if replay:
        return CachedAgent(project)
    if agent.url:
        from ratchet.agents.web import HttpAgent

        return HttpAgent(project)
    if agent.command:
        return CommandAgent(project)
    return InterpreterAgent(project) if agent.python else FunctionAgent(project)
