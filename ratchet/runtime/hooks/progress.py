"""Repeats, cycles and strings of errors all bring no new result. They get one nudge, then a stop."""

import json

from ratchet.records import Step
from ratchet.runtime.decisions import Stop
from ratchet.runtime.session import Hook, Session

_NUDGES = {
    True: "You are repeating calls whose results you already have. Do something else, or give your answer.",
    False: "Your last steps have not worked. Try another way, or answer with what you have.",
}


class Progress(Hook):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._seen: set[int] = set()
        self._stalled = 0
        self._nudged = False

    async def on_turn(self) -> None:
        self._seen, self._stalled, self._nudged = set(), 0, False

    def after_step(self, reply: Step, results: list[Step]) -> Stop | None:
        new = []
        for call, result in zip(reply.calls, results, strict=False):
            mark = hash((call.name, json.dumps(call.arguments, sort_keys=True), result.content))
            if mark not in self._seen:
                self._seen.add(mark)
                new.append(result)
        self._stalled = 0 if any(not result.error for result in new) else self._stalled + 1
        if self._stalled < (self.session.spec.limits.max_stalled_steps or 0):
            return None
        repeating = bool(results) and not new
        if self._nudged:
            problem = f"{self._stalled} steps in a row brought no new result, despite a nudge."
            return Stop("loop" if repeating else "no_progress", error=problem)
        self._nudged = True
        self.session.tell("nudge", _NUDGES[repeating])
        return None
