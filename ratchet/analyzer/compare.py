"""Whether one stored run beats another, on the cases that they share."""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from ratchet.analyzer.browse import RunState
from ratchet.analyzer.paired_runs import Metric, Pairing, pair_runs
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.results import Frame, frame_of, plain
from ratchet.stats.bounded import p_greater
from ratchet.stats.paired import Pair, Paired, compare_pairs, difference, differences, mean, rates
from ratchet.stats.power import cases_to_settle
from ratchet.stats.regression import LARGE_DROP
from ratchet.stats.slice_drops import Slice, compare_slices
from ratchet.stats.spending import Usage, usage_of
from ratchet.text import plural

_ALPHA = 0.025  # for each end of the interval


@dataclass(frozen=True, kw_only=True)
class Comparison(Paired):
    """The verdict on two runs, the figures behind it, and which cases changed."""

    base: str  # run ids
    new: str
    base_rate: float | None  # over the paired cases, errored episodes aside
    new_rate: float | None
    interval_level: float
    cannot_judge: str | None  # why not
    errored: dict[str, int]  # on the paired cases, by "base" and "new", as are the next two
    cached: dict[str, int]  # replies
    usage: dict[str, Usage]
    slices: list[Slice]  # the likeliest drop first
    fixed: list[str]  # case ids
    broken: list[str]
    left_out: dict[str, list[str]]  # case ids, by the reason
    labels_left_out: int
    noun: str  # what `cases`, `wins` and `losses` count: "case" or "group"
    cases_needed: int | None
    warnings: list[str]
    pairs: dict[str, Pair] = field(repr=False)  # by case id, as is the next
    requests: dict[str, str] = field(repr=False)

    @property
    def exit_status(self) -> int:
        return 3 if self.cannot_judge else 1 if self.verdict == "worse" else 0

    def to_dict(self) -> dict[str, Any]:
        return plain({part.name: getattr(self, part.name) for part in fields(self) if part.repr})

    def frame(self) -> Frame:
        """One row for each paired case, with its mean in each run."""
        return frame_of(
            {"case": case, "input": self.requests[case], "base": mean(pair.base), "new": mean(pair.new)}
            for case, pair in self.pairs.items()
        )


def compare_runs(
    store: Store,
    base: Run,
    new: Run,
    max_errored: float = 0.05,
    *,
    margin: float | None = None,
    metric: Metric = "pass",
) -> Comparison:
    pairing = pair_runs(store, base, new, metric)
    cases, units = pairing.cases, pairing.units(pairing.cases)
    noun = "group" if len(units) < len(cases) else "case"
    attempts = {
        name: [attempt for case in cases for attempt in side.cases[case]]
        for name, side in (("base", pairing.base), ("new", pairing.new))
    }
    errored = {name: sum(a.outcome == "errored" for a in side) for name, side in attempts.items()}
    paired = compare_pairs(units, max_errored, margin, _ALPHA)
    needed = None
    if why := _unfair(base, new):
        paired = replace(paired, verdict="invalid", interval=None, p_value=None)
    elif why := _spoilt_by_errors(paired, units, errored):
        paired = replace(paired, verdict="invalid")
    elif paired.verdict == "inconclusive":
        why = _too_few_fell(paired, cases.values(), noun)
        seen = differences(units).seen
        needed = cases_to_settle(seen if margin or seen.mean() > 0 else -seen, margin or 0, alpha=_ALPHA)
    changes = {case: difference(pair) or 0 for case, pair in cases.items()}
    base_rate, new_rate = rates(units)
    return Comparison(
        **asdict(paired),
        base=base.id,
        new=new.id,
        base_rate=base_rate,
        new_rate=new_rate,
        interval_level=1 - 2 * _ALPHA,
        cannot_judge=why,
        errored=errored,
        cached={name: sum(a.cached for a in side) for name, side in attempts.items()},
        usage={
            name: usage_of([a.spent for a in side if a.outcome != "errored"])
            for name, side in attempts.items()
        },
        slices=[] if paired.interval is None else compare_slices(pairing.slices()),
        fixed=[case for case, change in changes.items() if change > 0],
        broken=[case for case, change in changes.items() if change < 0],
        left_out=pairing.left_out,
        labels_left_out=pairing.labels_left_out,
        noun=noun,
        cases_needed=needed,
        warnings=[*_pairing_warnings(pairing, base, new), *_unit_warnings(cases.values(), len(units))],
        pairs=cases,
        requests={case: pairing.new.cases[case][0].input or "" for case in cases},
    )


def _unfair(base: Run, new: Run) -> str | None:
    if "optimize" in (base.kind, new.kind):
        return (
            "the optimizer chose its runs by their scores or stopped them early, so a test of them would "
            "overstate a gain. No verdict is given here: its own test is in the proposal."
        )
    before, after = map(_scorers_of, (base, new))
    if before and after and before.isdisjoint(after):
        return (
            "the runs were scored by different scorers, so any difference may be theirs. Score the earlier "
            "one again with `ratchet rescore`."
        )
    return None


def _scorers_of(run: Run) -> set[str]:
    """Their hashes. A `rescore` counts even if it skipped edited cases, as those do not pair."""
    if "scorer_hash" not in run.meta:
        return set()
    return {run.meta["scorer_hash"], *run.meta.get("rescored", {}).get("by", ())[1:]}


def _spoilt_by_errors(paired: Paired, units: list[Pair], errored: dict[str, int]) -> str | None:
    if paired.delta is None:
        return "the runs have no scored case in common."
    counts = f"{errored['base']:,} in the base run and {errored['new']:,} in the new one"
    if paired.verdict == "invalid":
        return f"too many episodes errored ({counts}). Run them again."
    if paired.verdict == "inconclusive" and errored["new"]:
        as_failures = [Pair(*([score or 0 for score in arm] for arm in pair)) for pair in units]
        if p_greater(-differences(as_failures).seen) <= _ALPHA:
            return (
                f"the new run is worse if errored episodes count as failures ({counts}). Run them again with "
                "`ratchet eval --resume`. If they error again, the change may be their cause."
            )
    return None


def _too_few_fell(paired: Paired, cases: Collection[Pair], noun: str) -> str | None:
    """A large drop that the test could not have found, however the units that differ had gone."""
    drop = -min(paired.delta or 0, differences(list(cases)).delta or 0)
    if round(drop, 9) <= LARGE_DROP or 0.5 ** (paired.wins + paired.losses) <= _ALPHA:
        return None
    more = "different cases, or split groups whose cases are independent" if noun == "group" else "cases"
    return f"too few {noun}s differ for even a large drop to be significant. Add {more}."


def _pairing_warnings(pairing: Pairing, base: Run, new: Run) -> Iterator[str]:
    sides = pairing.base, pairing.new
    if nameless := sum(side.nameless for side in sides):
        yield f"Left out {plural(nameless, 'episode')} with no case id and no user message."
    if (
        pairing.cases
        and pairing.base.has_scorers != pairing.new.has_scorers
        and any(s.labelled for s in sides)
    ):
        yield "Labels judged one run and scorers the other. Rescore the first to compare the agents alone."
    if pairing.labels_left_out:
        yield (
            f"Left out {plural(pairing.labels_left_out, 'label')} on cases that are not labelled in both "
            "runs, so that the same scorers judge both."
        )
    if (unlike := pairing.unlike_requests()) > len(pairing.cases) / 2:
        yield (
            f"{unlike:,} of {plural(len(pairing.cases), 'case')} open with a different request in each run. "
            "Unless a simulated user or a template words them, they share only ids and the verdict "
            "means nothing."
        )
    for run in (base, new):
        if run.kind == "eval" and run.planned and run.finished_at is None:
            yield f"{run.title} is unfinished, so this may change."


def _unit_warnings(cases: Collection[Pair], units: int) -> Iterator[str]:
    if units < len(cases) and (by_case := rates(list(cases)))[0] is not None:
        yield (
            f"{plural(len(cases), 'case')} form {plural(units, 'group')}, and each group weighs the same "
            f"whatever its size. Counted by case, the base run has {by_case[0]:.1%} and the new one "
            f"{by_case[1]:.1%}."
        )
    if units and 0.5**units > _ALPHA:
        yield "With so few to compare, no difference could have been significant."


def previous_run(states: Collection[RunState], run_id: str) -> RunState | None:
    """The default baseline: the latest finished run before this one of the same suite, or the same cases."""
    this = next(state for state in states if state.run.id == run_id)
    alike = [state for state in states if state.episodes and not state.unfinished and state.repeats(this)]
    earlier = [state for state in alike if state.run.created_at < this.run.created_at]
    return max(earlier, key=lambda state: state.run.created_at, default=None)
