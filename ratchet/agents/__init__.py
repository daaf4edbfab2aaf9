"""The agents that Ratchet tests. Each takes a case and gives an episode: see `protocol`."""

from ratchet.agents.kinds import agent_for
from ratchet.agents.protocol import AgentUnderTest, Task

__all__ = ["AgentUnderTest", "Task", "agent_for"]
