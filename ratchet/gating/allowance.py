"""What one `optimize` or `gate` may still spend, in episodes and in money."""

from collections.abc import Sequence

from ratchet.config.prices import Prices
from ratchet.errors import RatchetError
from ratchet.gating.resuming import Checkpoint
from ratchet.spec import AgentSpec

_HEADROOM = 2  # an episode starts only if the money left covers this many times what it is likely to cost


class Allowance:
    """Counts episodes and money as they are spent, and says how many more episodes may start."""

    def __init__(self, checkpoint: Checkpoint, episodes: int, cost: float | None, prices: Prices) -> None:
        self.checkpoint, self.most, self._cap, self._prices = checkpoint, episodes, cost, prices
        self.episodes = 0
        self.cost: float | None = checkpoint.get("cost", 0.0)  # None once any part is unknown
        self._costliest: dict[str, tuple[str, float]] = checkpoint.get("dearest", {})  # by agent: model, cost

    def left(self) -> int:
        """The episodes to plan for, at the mean cost so far."""
        left = self.most - self.episodes
        if self._cap is None or not self.cost:
            return left
        return max(0, min(left, int((self._cap / self.cost - 1) * self.episodes) - _HEADROOM))

    def room(self, specs: Sequence[AgentSpec]) -> int:
        """How many of these episodes may start now. An agent's first ends the batch, to learn its cost."""
        specs = specs[: self.most - self.episodes]
        if self._cap is None:
            return len(specs)
        total = 0.0
        for count, spec in enumerate(specs):
            if not self.covers(total := total + _HEADROOM * self._likely(spec)):
                return count
            if spec.hash not in self._costliest:
                return count + 1
        return len(specs)

    def _likely(self, spec: AgentSpec) -> float:
        """The agent's costliest episode; for a new agent, the costliest of any at its model's prices."""
        if spec.hash in self._costliest:
            return self._costliest[spec.hash][1]

        def ratio(model: str) -> float:
            old, new = self._prices.get(model), self._prices.get(spec.model)
            pairs = [(new.input, old.input), (new.output, old.output)] if old and new else []
            return max((mine / theirs for mine, theirs in pairs if theirs), default=1)

        return max((cost * ratio(model) for model, cost in self._costliest.values()), default=0)

    def covers(self, cost: float) -> bool:
        return self._cap is None or (self.cost or 0) + cost <= self._cap

    def note(self, spec: AgentSpec, cost: float) -> None:
        """What one of the agent's episodes cost."""
        self._costliest[spec.hash] = spec.model, max(cost, self._costliest.get(spec.hash, ("", 0))[1])

    def pay(self, cost: float | None) -> None:
        if cost is None and self._cap is not None:
            raise RatchetError(
                "A cost is unknown, so the cost limit cannot be kept. Give every model a price under "
                "`prices` in ratchet.yaml, and check that the endpoint or the agent reports its usage."
            )
        if self.cost is not None and cost != 0:
            self.cost = None if cost is None else self.cost + cost
            self.checkpoint.update(cost=self.cost, dearest=self._costliest)
