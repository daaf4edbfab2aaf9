"""What every kind of agent is to the rest of Ratchet: a case goes in, and an episode comes out."""

from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from ratchet.agents.cache import Meter
from ratchet.cases import Case
from ratchet.records import Episode, new_id
from ratchet.runtime.agent import NextUser
from ratchet.spec import AgentSpec


@dataclass(frozen=True)
class Task:
    """One attempt at a case, by one version of the agent."""

    case: Case
    spec: AgentSpec
    meter: Meter = field(default_factory=Meter)  # every request goes through it, to the cache or the bill
    id: str = field(default_factory=new_id)  # of the episode
    state: dict[str, Any] = field(default_factory=dict)  # the agent's tools change it in place
    next_user: NextUser | None = None  # asked after each answer
    live_tools: bool = False  # whether a case made from traffic may reach tools that change state
    capped: bool = False  # whether the run has a cost cap, so that nothing may be spent unseen

    @property
    def holds_tools_back(self) -> bool:
        return self.case.from_traffic and not self.live_tools


class AgentUnderTest(Protocol):
    """Open it with `async with`, which reports a broken setting or file. Episodes may run concurrently."""

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exception: Any) -> None: ...

    async def run(self, task: Task) -> Episode:
        """The episode, unscored. A fault of the agent or its provider is the episode's `stop`.

        Raises RatchetError only for what would spoil every episode, such as a refused key.
        """
        ...
