"""The requests of one episode that got no reply, and whether that is the provider's fault."""

import time

from ratchet.llm.errors import ProviderError

_AGENTS_FAULT = ("overflow", "bad_call", "refused")
_SLOW_MS = 1000


class Unanswered:
    """Each request is known by a key that its retries share. It is forgotten once one of them is answered."""

    def __init__(self) -> None:
        self._failed: dict[str, tuple[ProviderError, float]] = {}  # with the time of the failure
        self.abandoned: dict[str, float] = {}  # with the milliseconds that the agent waited

    def note(self, request: str, error: ProviderError | None) -> None:
        self.abandoned.pop(request, None)
        if error:
            self._failed[request] = (error, time.monotonic())
        else:
            self._failed.pop(request, None)

    def seconds_since_failure(self, request: str) -> float:
        return time.monotonic() - self._failed[request][1] if request in self._failed else 0

    def providers_fault(self) -> ProviderError | None:
        """The agent may have hidden it behind an answer."""
        return next((error for error, _ in self._failed.values() if error.kind not in _AGENTS_FAULT), None)

    def overflowed(self) -> bool:
        return any(error.kind == "overflow" for error, _ in self._failed.values())

    def timed_out(self, slowest_reply_ms: float) -> bool:
        """Whether the agent gave a request up for its slowness, and not because it no longer needed it."""
        return max(self.abandoned.values(), default=0) > max(_SLOW_MS, 2 * slowest_reply_ms)
