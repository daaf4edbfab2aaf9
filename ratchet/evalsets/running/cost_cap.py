"""`CostCap`: keeps work that runs concurrently within --max-cost."""

import math

from ratchet.records import OUTSIDE_FAULTS, Episode
from ratchet.text import money

UNBILLED = (*OUTSIDE_FAULTS, "crashed", "max_seconds")  # these can end before any usage is reported


class CostCap:
    """Lets episodes start only while those in flight, at the dearest price yet, would fit under the cap."""

    def __init__(self, cap: float | None) -> None:
        self.spent = 0.0
        self.cap = cap
        self._dearest: float | None = None
        self._unknown = False

    def add(self, spent: float | None, episode: Episode) -> None:
        if spent is not None:
            self.spent += spent
            if spent or episode.outcome != "errored":
                self._dearest = max(self._dearest or 0.0, spent)
        elif episode.stop not in UNBILLED:
            self._unknown = True

    def room(self, concurrency: int) -> int:
        if self.cap is None:
            return concurrency
        if self._unknown or self.spent >= self.cap:
            return 0
        if not self._dearest:
            return 1
        return min(concurrency, math.floor(round((self.cap - self.spent) / self._dearest, 9)))

    def reason(self) -> str:
        if self._unknown:
            return (
                "Stopped: an episode's cost is unknown, so the cost cap cannot be kept. Give every model a "
                "price under `prices` in ratchet.yaml, and check that the endpoint or agent reports usage."
            )
        return f"Stopped at the cost cap: {money(self.spent)} of {money(self.cap or 0)} is spent."
