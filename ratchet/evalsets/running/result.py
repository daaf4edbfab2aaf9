"""What an evaluation gives back."""

from dataclasses import dataclass, field, fields
from typing import Any

from ratchet.evalsets.running.classification import Classification
from ratchet.evalsets.running.report_rows import ReportRow
from ratchet.evalsets.running.run_checks import Check, exit_status
from ratchet.evalsets.running.tally import ScorerRate, SliceRate
from ratchet.recorder.store.store import Store
from ratchet.results import Frame, frame_of, plain
from ratchet.stats.spending import Usage
from ratchet.stats.summary import Summary


@dataclass(frozen=True, kw_only=True)
class EvalResult(Summary):
    """The counts of one run, and how it did at each check. Its episodes are in the store."""

    run_id: str
    name: str | None
    suite: str | None
    agent_hash: str | None
    model: str | None
    planned: int | None  # episodes
    cached: int  # replies that came from the cache, judges' too
    mean_score: float | None
    scorers: dict[str, ScorerRate]
    slices: list[SliceRate]  # the weakest first
    classification: Classification | None  # if the answers are labels
    usage: Usage
    checks: list[Check]
    baseline: dict[str, Any] | None  # the comparison with it, if one was made
    broken: list[str] | None  # must-pass cases, if there are any
    notes: list[str] = field(repr=False)
    examples: dict[str, list[ReportRow]] = field(repr=False)  # a few "failed" and "errored" episodes
    store: Store = field(repr=False)

    @property
    def exit_status(self) -> int:
        """As `ratchet eval` would give: 0 fine, 1 a check failed, 3 could not be judged."""
        return exit_status(self.checks)

    def frame(self) -> Frame:
        """One row for each episode, as in the CSV report."""
        episodes = self.store.run_episodes(self.run_id)
        return frame_of(ReportRow.of(episode, self.store.redact)._asdict() for episode in episodes)

    def to_dict(self) -> dict[str, Any]:
        document = {part.name: getattr(self, part.name) for part in fields(self) if part.repr}
        for name in ("baseline", "broken"):
            if document[name] is None:
                del document[name]
        return plain(document | {"checks": [check._asdict() for check in self.checks]})
