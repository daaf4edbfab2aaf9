"""What the search and the gate know of episodes: a few numbers each, and a way to ask for more."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from ratchet.cases import Case
from ratchet.records import known_sum
from ratchet.spec import AgentSpec
from ratchet.stats.paired import Pair
from ratchet.stats.pairing import pooled
from ratchet.stats.spending import Usage
from ratchet.text import digest

Stage = Literal["train", "validation", "holdout", "guard"]
Unit = Sequence[Case]  # the cases of one group, or the copies of one request


class Trial(NamedTuple):
    episode_id: str
    score: float | None  # None if it errored
    cost: float | None = None
    tokens: int | None = None
    latency_ms: float | None = None
    retried: bool = False
    error: str | None = None  # why it errored
    passed: bool = False
    crash: str | None = None  # the agent's own error, if that is why it failed
    reached: bool | None = None  # whether the patch changed a request, if Ratchet relayed them
    answer: str = ""  # what it said last, or else the calls that it made


Trials = Mapping[str, Sequence[Trial]]  # one agent's, by case id


class OutOfBudget(Exception):
    """The episodes that were asked for cannot all be paid for."""


class Evaluator(Protocol):
    """Runs agents on cases for the search and the gate."""

    repeats: int

    async def measure(
        self, stage: Stage, specs: Sequence[AgentSpec], cases: Sequence[Case], keep: int = 0, repeats: int = 0
    ) -> list[Trials]:
        """Each agent's trials on the cases, running only those that this stage does not have yet.

        `keep` episodes of the budget are left untouched. `repeats` overrides the suite's.
        """
        ...


def run_id(experiment: str, stage: Stage, spec: AgentSpec) -> str:
    """Each stage of each agent is a run of its own, so no result crosses from one stage to another."""
    return digest([experiment, stage, spec.hash], 16)


def units_of(cases: Iterable[Case]) -> list[Unit]:
    units: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        units[case.unit].append(case)
    return [units[key] for key in sorted(units)]


def cases_of(units: Iterable[Unit]) -> list[Case]:
    return [case for unit in units for case in unit]


def within(units: Sequence[Unit], cases: int) -> list[Unit]:
    """The leading units that hold at most this many cases."""
    taken = []
    for unit in units:
        if (cases := cases - len(unit)) < 0:
            break
        taken.append(unit)
    return taken


def trials_in(trials: Trials, cases: Iterable[Case]) -> list[Trial]:
    return [trial for case in cases for trial in trials[case.id]]


def pair(base: Trials, new: Trials, unit: Unit) -> Pair:
    return pooled([Pair(*([trial.score for trial in arm[case.id]] for arm in (base, new))) for case in unit])


def usage(trials: Iterable[Trial]) -> Usage:
    """Errored episodes are left out. A figure that any other lacks is unknown, as limits go by it."""
    done = [trial for trial in trials if trial.score is not None]
    if not done:
        return Usage(None, None, None, None)
    cost, tokens = known_sum(t.cost for t in done), known_sum(t.tokens for t in done)
    times = [t.latency_ms for t in done if t.latency_ms is not None]
    return Usage(
        None if cost is None else cost / len(done),
        None if tokens is None else tokens / len(done),
        statistics.median(times) if len(times) == len(done) else None,
        None,
    )


def spend(base: Usage, new: Usage) -> tuple[float, float] | None:
    """What each arm spends: money if both know it and it is not free, else tokens."""
    for before, after in ((base.cost, new.cost), (base.tokens, new.tokens)):
        if before is not None and after is not None and before + after > 0:
            return before, after
    return None
