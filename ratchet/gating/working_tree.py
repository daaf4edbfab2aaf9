"""`ratchet gate`: puts the working tree through the gate, against a git commit."""

import dataclasses
import random
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.config.prices import Prices
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.judges.trust import describe_judges
from ratchet.evalsets.running.runner import Runner
from ratchet.evalsets.templating import refuse_unfilled
from ratchet.gating import design, gate_results, untracked
from ratchet.gating.added_text import AddedText
from ratchet.gating.allowance import Allowance
from ratchet.gating.arms.untested import refuse_untested
from ratchet.gating.arms.versions import NEEDS_A_FILE, Versions
from ratchet.gating.evaluator import Progress, StoreEvaluator
from ratchet.gating.forecast import forecast, refuse_unaffordable
from ratchet.gating.holdout import HoldoutPlan
from ratchet.gating.holdout_result import HoldoutResult
from ratchet.gating.ledger import Ledger
from ratchet.gating.look import take_look
from ratchet.gating.resuming import Checkpoint
from ratchet.gating.trials import OutOfBudget, Unit, cases_of, pair, spend, trials_in, usage, within
from ratchet.gating.write_up import write_up
from ratchet.recorder.store.store import Store
from ratchet.splits import describe_leaks
from ratchet.stats.paired import Verdict, differences
from ratchet.stats.rates import Interval
from ratchet.stats.slice_drops import Slice
from ratchet.text import listed, plural

_TRIES = 3  # of an episode at most, so that the default budget covers every retry
_OF_THE_RECORD = ("verdict", "passed", "judged", "cases", "wins", "losses", "delta", "interval", "slices")

Cases = Literal["holdout", "validation", "all"]


@dataclass(frozen=True, kw_only=True)
class GateOptions:
    on: Cases = "holdout"
    margin: float | None = None
    budget: int | None = None
    max_cost: float | None = None
    seed: int = 0
    use_worn: bool = False
    concurrency: int | None = None


@dataclass(frozen=True, kw_only=True)
class GateOutcome:
    """What the gate found. Only a change that passed a look at held-out cases has `passed`."""

    verdict: Verdict = "inconclusive"
    passed: bool = False
    judged: bool = True  # False if the test could not be made, or could not have shown even a large change
    message: str  # why there was no look
    cases: int = 0  # a group counts once
    wins: int = 0
    losses: int = 0
    delta: float | None = None
    interval: Interval | None = None  # each end holds with 95% confidence
    cumulative_risk: float  # that any look at these cases so far passed a change with no gain
    slices: Sequence[Slice] = ()
    against: str  # the commit
    changed: Sequence[str]  # files
    episodes: int = 0
    cost: float | None = None
    warnings: Sequence[str] = ()
    record: HoldoutResult | None = field(default=None, repr=False)  # the whole evidence, if there was a look


class ChangeGate:
    """Tests one change. It writes only to the project's store and ledger."""

    def __init__(
        self, project: Project, versions: Versions, options: GateOptions, say: Callable[[str], None]
    ) -> None:
        self.project, self.versions, self.options, self.say = project, versions, options, say
        self.suite = versions.suite
        if options.on == "all":
            self.suite = design.all_held_out(self.suite, versions.candidate, options.budget)
        self.config = versions.old.config.optimize
        if options.margin:
            self.config = self.config.model_copy(update={"goal": "cheaper", "margin": options.margin})
        self.store, self.ledger = Store(project), Ledger(project)
        self.ledger.looks = Ledger(versions.old).looks | self.ledger.looks  # deleting the file resets nothing
        self.added = AddedText(versions)
        self.warnings: list[str] = []
        settings = repr(dataclasses.replace(options, concurrency=None))  # it may be lowered on resuming
        self.checkpoint = Checkpoint.of(project, self.suite, versions.candidate, [versions.commit, settings])
        self.budget = Allowance(self.checkpoint, 0, None, Prices({}))

    async def run(self, progress: Progress) -> GateOutcome:
        versions = self.versions
        for warning in (*self.suite.warnings, *versions.warnings()):
            self._warn(warning)
        if not versions.changed:
            advice = "To test a commit, name the one before it with --against."
            return self._outcome(f"Nothing to test: the agent is as it was at {versions.ref}. {advice}")
        self.say(f"Changed since {versions.ref} ({versions.commit[:8]}): {listed(versions.changed)}.")
        refuse_unfilled(versions.new, versions.candidate, self.suite.cases)
        may_quote = self.config.quote_traffic or versions.new.config.optimize.quote_traffic
        if not may_quote and (files := self.added.files_quoting_traffic(self.store, self.suite.cases)):
            return self._outcome(
                f"Blocked: the change copies an end user's words into {listed(files)}, where other users' "
                "requests would meet them. Put it in your own words, or set `optimize.quote_traffic: true`."
            )
        try:
            refuse_untested(versions)
            outcome = await (self._try(progress) if self.options.on == "validation" else self._look(progress))
        except CannotJudge as error:
            return self._outcome(f"Could not be judged. {error}", verdict="invalid", judged=False)
        self.checkpoint.finish()
        return outcome

    async def _look(self, progress: Progress) -> GateOutcome:
        versions = self.versions
        try:
            look, limit = self._plan()
        except RatchetError as error:  # too few cases, fresh cases or episodes for a verdict
            unused = any(case.split != "holdout" for case in self.suite.cases)
            hint = " If the change was not learnt from the cases, --whole-suite tests on them all."
            raise CannotJudge(f"{error}{hint if unused else ''}") from None
        async with self._evaluator(cases_of(look.units), limit, progress) as evaluator:
            money_matters = self.options.max_cost or self.config.max_cost or self.config.margin
            if money_matters and look.look_id not in self.ledger.looks:
                await refuse_unaffordable(evaluator, look, [versions.base, versions.candidate])
            test = await take_look(evaluator, versions.base, versions.candidate, look, self.ledger)
            if test.passed and versions.untracked:
                await untracked.check(evaluator, test, versions)
            elif test.unsound:
                test.void(f"{test.unsound.rstrip('.')}. {NEEDS_A_FILE}")
        earlier = gate_results.load_all(self.project)
        record = write_up(test, self.ledger, self.store.redact, earlier)
        judges = describe_judges(self.store, self.suite, record.base.run_id, record.new.run_id)
        record = replace(record, diff=versions.diff(), judges=judges, warnings=tuple(self.warnings))
        gate_results.save(self.project, record)
        return self._outcome("", record=record, **{key: getattr(record, key) for key in _OF_THE_RECORD})

    def _plan(self) -> tuple[HoldoutPlan, int]:
        """The look, and the most episodes that it may take."""
        suite, options = self.suite, self.options
        units = self._units("holdout")
        counts = self.ledger.counts(besides=self.checkpoint.id)
        units, worn = design.unworn(suite, units, counts, use_worn=options.use_worn)
        must_pass = design.must_pass_cases(suite)
        extra = untracked.EPISODES if self.versions.untracked else 0
        limit = options.budget or _TRIES * (design.episodes_for(units, suite.repeats, must_pass) + extra)
        usable = design.affordable(units, limit, suite.repeats, must_pass, extra)
        if worn:
            self._warn(design.worn_note(worn, options.use_worn))
        if options.on == "all" and self._was_learnt_from_the_cases():
            self._warn(
                f"Training or validation cases were run for a change to the agent at {self.versions.ref}. If "
                "this change drew on them, --whole-suite overstates its gain: test it without that option."
            )
        self.say(design.power_advice(usable, self.config.margin))
        shuffled = random.Random(options.seed).sample(usable, len(usable))
        look = design.look_at(
            suite, shuffled, look_id=self.checkpoint.id, override=options.use_worn and worn > 0
        )
        return dataclasses.replace(
            look, config=self.config, whole_suite=options.on == "all", against=self.versions.commit
        ), limit

    async def _try(self, progress: Progress) -> GateOutcome:
        """Only counts are given, so that whoever wrote the change learns nothing of the cases."""
        units = self._units("validation")
        if self.options.budget:
            units = within(units, self.options.budget // (2 * self.suite.repeats))
        if not units:
            raise CannotJudge("There is no validation case to run. Add cases, or raise the budget.")
        cases, specs = cases_of(units), [self.versions.base, self.versions.candidate]
        limit = self.options.budget or _TRIES * 2 * self.suite.repeats * len(cases)
        async with self._evaluator(cases, limit, progress) as evaluator:
            try:
                base, new = await evaluator.measure("validation", specs, cases)
            except OutOfBudget:
                raise CannotJudge("The cost limit does not cover the validation cases. Raise it.") from None
        found = differences([pair(base, new, unit) for unit in units])
        if found.delta is None or found.errored > self.suite.project.config.max_errored:
            raise CannotJudge(f"{found.errored:.0%} of one arm's episodes errored. {evaluator.why_errored()}")
        amounts = spend(usage(trials_in(base, cases)), usage(trials_in(new, cases)))
        cost = f" Cost an episode: {amounts[1] / amounts[0] - 1:+.0%}." if amounts and amounts[0] else ""
        message = (
            f"On {plural(len(units), f'validation {design.noun(units)}')}: {found.delta * 100:+.1f} points, "
            f"{found.wins} better and {found.losses} worse.{cost} This is a trial, not a verdict, and it "
            "used no look. For a verdict, run `ratchet gate`."
        )
        return self._outcome(
            message, cases=len(units), wins=found.wins, losses=found.losses, delta=found.delta
        )

    def _was_learnt_from_the_cases(self) -> bool:
        """As far as the store can tell: by `brief`, `optimize` or a trial on validation."""
        return any(
            (run.suite, run.agent_hash) == (self.suite.name, self.versions.base.hash)
            and run.meta.get("stage") in ("train", "validation")
            for run in self.store.runs()
        )

    def _units(self, split: Literal["holdout", "validation"]) -> list[Unit]:
        """In a random order, without those that the change could have copied."""
        if leaks := describe_leaks(self.suite.cases):
            self._warn(leaks)
        units = design.scored_units(self.suite, split)
        quoted = {case.unit: file for case in cases_of(units) if (file := self.added.file_quoting(case))}
        if quoted:
            files = listed(sorted(set(quoted.values())))
            self._warn(
                f"Left out {plural(len(quoted), 'case')} whose request the change adds to {files}. "
                "If that is only a log, have git ignore it."
            )
        units = [unit for unit in units if unit[0].unit not in quoted]
        return random.Random(self.options.seed).sample(units, len(units))

    @asynccontextmanager
    async def _evaluator(
        self, cases: Sequence[Case], limit: int, progress: Progress
    ) -> AsyncIterator[StoreEvaluator]:
        suite, options = self.suite, self.options
        prices = self.versions.new.config.prices | suite.project.config.prices
        self.budget = Allowance(self.checkpoint, limit, options.max_cost or self.config.max_cost, prices)
        self.say(forecast(self.store, suite, self.versions.base, 2 * suite.repeats * len(cases)))
        if self.checkpoint.resumed:
            self.say("Resuming the interrupted run. Its episodes are not run again.")
        async with Runner(
            suite.project, suite, self.store, options.concurrency, self.versions.executor()
        ) as runner:
            with progress("Episodes", None) as tick:
                evaluator = StoreEvaluator(
                    runner, suite, self.store, budget=self.budget, seed=options.seed, tick=tick
                )
                try:
                    yield evaluator
                finally:
                    evaluator.close()
        self.store.flush()

    def _warn(self, warning: str) -> None:
        self.warnings.append(warning)
        self.say(f"Warning: {warning}")

    def _outcome(self, message: str, **found: Any) -> GateOutcome:
        return GateOutcome(
            message=message,
            cumulative_risk=self.ledger.wear(self.suite.select(split="holdout")).risk,
            against=self.versions.commit,
            changed=self.versions.changed,
            episodes=self.budget.episodes,
            cost=self.budget.cost,
            warnings=self.warnings,
            **found,
        )
