"""The sequential test: two agents on fresh episodes of cases that no proposer saw."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ratchet.cases import Case
from ratchet.config.optimize import OptimizeConfig
from ratchet.gating.holdout_result import Guardrail, Measure
from ratchet.gating.trials import Evaluator, OutOfBudget, Trial, Unit, cases_of, pair, trials_in
from ratchet.spec import AgentSpec
from ratchet.stats import sequential
from ratchet.stats.paired import Pair, Verdict, differences
from ratchet.stats.slice_drops import Slice
from ratchet.text import shorten


@dataclass(frozen=True, kw_only=True)
class HoldoutPlan:
    """One look at the holdout, fixed before any of its results is known."""

    look_id: str
    suite: str
    units: Sequence[Unit]  # in a random order
    config: OptimizeConfig
    holdout: Sequence[Case] = ()  # whose wear is reported, worn cases included; by default the units'
    must_pass: Sequence[Case] = ()
    spare: Sequence[Case] = ()  # training and validation cases, for a closer look at a rare slice
    max_errored: float = 0.05
    override: bool = False  # worn cases are among the units
    whole_suite: bool = False
    against: str | None = None  # the commit that the base arm comes from
    unit: str = "case"  # what the report calls a `Case`
    measure: Measure | None = None  # what a score is, if not `config.metric`


@dataclass
class HoldoutTest:
    """A test of one agent against another, as far as it went."""

    plan: HoldoutPlan
    base_spec: AgentSpec
    new_spec: AgentSpec
    verdict: Verdict = "inconclusive"
    out_of_budget: bool = False
    unsound: str = ""  # why the arms could not be compared
    pairs: list[Pair] = field(default_factory=list)  # of the plan's leading units
    base: dict[str, Sequence[Trial]] = field(default_factory=dict)
    new: dict[str, Sequence[Trial]] = field(default_factory=dict)
    guardrails: Sequence[Guardrail] = ()
    slices: Sequence[Slice] = ()

    @property
    def seen(self) -> Sequence[Unit]:
        return self.plan.units[: len(self.pairs)]

    @property
    def unreached(self) -> bool:
        """Whether the patch changed none of the requests that the agent sent to its model."""
        return {trial.reached for trial in trials_in(self.new, cases_of(self.seen))} - {None} == {False}

    @property
    def passed(self) -> bool:
        return self.verdict in ("better", "equivalent") and all(guardrail.ok for guardrail in self.guardrails)

    def void(self, why: str) -> None:
        """Take back the verdict. `why` is one or more sentences."""
        self.verdict, self.unsound, self.guardrails, self.slices = "invalid", why, (), ()

    def trail(self) -> list[sequential.Peek]:
        """The evidence at each peek. The last is the result."""
        total = len(self.plan.units)
        points = [n for n in sequential.schedule(total) if n <= len(self.pairs)]
        return [sequential.evidence(self.pairs[:n], total) for n in points]

    async def run(self, evaluator: Evaluator, keep: int) -> None:
        """Run blocks of units until there is a verdict, leaving `keep` episodes of the budget."""
        units, max_errored, specs = self.plan.units, self.plan.max_errored, [self.base_spec, self.new_spec]
        for point in sequential.schedule(len(units)):
            so_far = units[:point]
            later = 2 * evaluator.repeats * len(cases_of(units[point:]))
            try:
                base, new = await evaluator.measure("holdout", specs, cases_of(so_far), keep=keep + later)
                # Rather than end as invalid, spend the later cases' episodes on retries.
                if differences([pair(base, new, unit) for unit in so_far]).errored > max_errored:
                    base, new = await evaluator.measure("holdout", specs, cases_of(so_far), keep=keep)
            except OutOfBudget:
                self.out_of_budget = True
                return
            self.base |= base
            self.new |= new
            self.pairs = [pair(base, new, unit) for unit in so_far]
            margin = self.plan.config.margin
            if verdict := sequential.decide(self.pairs, len(units), margin=margin, max_errored=max_errored):
                self.verdict = "invalid" if self.unreached else verdict
                if all(crashes := [trial.crash for trial in trials_in(base, cases_of(so_far))]):
                    why = "the agent as it was crashed on every case, so any agent that runs would win"
                    self.void(f"{why}. {shorten(crashes[0] or '', 300)}")
                return
