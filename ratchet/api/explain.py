"""`analyze --explain`: an audit of the failures that no detector explains, and of some passes."""

from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ratchet.analyzer.audit.auditing import Audit
from ratchet.analyzer.audit.notebook import load_notebook
from ratchet.analyzer.audit.shares import sample_findings
from ratchet.analyzer.patterns import scorer_for
from ratchet.analyzer.report import Report
from ratchet.api.audit import run_audit
from ratchet.api.terminal import note
from ratchet.config.analyst import Analyst
from ratchet.errors import RatchetError
from ratchet.recorder.store.store import Store
from ratchet.text import digest, plural

_FEWEST_PASSES = 20


@dataclass(frozen=True)
class Explanation:
    """What `--explain` did. The counts include episodes that were read before."""

    model: str
    asked: int  # episodes that it read
    labelled: int  # those in which it found a fault
    modes: list[dict[str, Any]]  # the `title`, `question` and `scorer` of each pattern
    requests: int  # sent this time
    cost: float | None


def explain(
    store: Store, report: Report, analyst: Analyst, max_requests: int, max_cost: float | None
) -> Explanation:
    if max_requests < 2:
        raise RatchetError("--max-requests must be at least 2: one to read, and one to group.")
    queue = _failures_and_passes(report)
    reading = Audit(store, analyst, queue, max_cost=max_cost, most=max_requests - 1)
    run_audit(reading)
    found = sample_findings(load_notebook(store.project.root), reading.covered)
    note(f"It found a fault in {found.flagged:,} of {plural(found.read, 'episode')}.")
    if len(reading.covered) < len(queue):
        note(f"{reading.outage or 'It stopped at the cap.'} Run it again to read more episodes.")
    modes = [
        {"title": p.title, "question": p.question, "scorer": scorer_for(p.question)} for p in found.patterns
    ]
    return Explanation(analyst.model, found.read, found.flagged, modes, reading.requests, reading.cost)


def _failures_and_passes(report: Report) -> list[str]:
    """In turn, so that a cap leaves some of each, with one episode of each case before a second of any."""
    wanted = {failure.episode for failure in report.without_cause}
    seen: Counter[tuple[str, int]] = Counter()
    turns = {}
    for episode, outcome, unit in sorted(report.traced(), key=lambda row: digest(row[0])):
        if episode in wanted or outcome == "passed":
            seen[outcome, unit] += 1
            turns[episode] = seen[outcome, unit]
    ordered = sorted(turns, key=turns.__getitem__)
    if not (failures := [episode for episode in ordered if episode in wanted]):
        raise RatchetError("--explain has nothing to read: the unexplained failures have no steps.")
    passes = [episode for episode in ordered if episode not in wanted][: max(_FEWEST_PASSES, len(failures))]
    return [episode for pair in zip_longest(failures, passes) for episode in pair if episode]
