"""One `optimize` from start to finish: plan, search, one look at the holdout, and a proposal."""

import dataclasses
import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from ratchet.config import Project
from ratchet.config.optimize import CommandProposer
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.judges.trust import describe_judges
from ratchet.evalsets.running.runner import Executor, Runner
from ratchet.evalsets.suite import Suite
from ratchet.evalsets.templating import refuse_unfilled
from ratchet.gating import design
from ratchet.gating.allowance import Allowance
from ratchet.gating.arms.copies import Tree
from ratchet.gating.evaluator import Progress, StoreEvaluator
from ratchet.gating.file_changes import git_patch
from ratchet.gating.forecast import forecast
from ratchet.gating.ledger import Ledger, one_look_at_a_time
from ratchet.gating.look import take_look
from ratchet.gating.resuming import Checkpoint, fingerprints
from ratchet.gating.trials import Stage, Unit
from ratchet.gating.write_up import write_up
from ratchet.optimizer import candidate_copies, plan, proposers
from ratchet.optimizer.proposals import proposals
from ratchet.optimizer.proposals.proposals import Proposal
from ratchet.optimizer.proposals.spec_changes import changes_for
from ratchet.optimizer.proposals.targets import targets_of
from ratchet.optimizer.proposers import Proposer
from ratchet.optimizer.proposers.command import Command
from ratchet.optimizer.proposers.plugins import from_function
from ratchet.optimizer.proposers.reflector import Reflector
from ratchet.optimizer.proposers.with_gepa import Gepa
from ratchet.optimizer.search.constraints import Constraints, held_out_text
from ratchet.optimizer.search.race import Candidate
from ratchet.optimizer.search.search import Search
from ratchet.optimizer.search.training import SuiteTraining, imported_episodes
from ratchet.recorder.store.store import Store
from ratchet.splits import describe_leaks
from ratchet.text import money, plural

_FEW_CASES = 200  # in a suite, below which half of it shows only large gains
_FEWEST_IMPORTED = 10


@dataclass(frozen=True, kw_only=True)
class Options:
    budget: int | None = None
    max_cost: float | None = None
    seed: int = 0
    from_run: str | None = None
    use_worn: bool = False
    concurrency: int | None = None
    executor: str = "local"
    whole_suite: bool | None = None  # None leaves it to the numbers of cases and imported episodes


@dataclass(frozen=True)
class Outcome:
    episodes: int  # spent
    cost: float | None
    budget: int
    candidates: int  # raced
    refused: dict[str, int]  # edits, by reason
    proposals: list[Proposal]
    message: str  # why nothing was proposed
    ended: str  # why the search ended

    @classmethod
    def of(cls, search: Search, found: list[Proposal], *, episodes: int, cost: float | None) -> "Outcome":
        return cls(
            episodes=episodes,
            cost=cost,
            budget=search.budget.most,
            candidates=len(search.race.started),
            refused=dict(sum((Counter(one.refused) for one in search.rounds), Counter[str]())),
            proposals=found,
            message="" if found else f"{search.why_nothing_was_found()} The holdout was not used.",
            ended=search.why_it_ended(),
        )


class Optimizer:
    """Searches for a patch to the project's agent, puts the best through the gate, and proposes it."""

    def __init__(
        self, project: Project, suite: Suite, options: Options, say: Callable[[str], None] = print
    ) -> None:
        self.project, self.suite, self.options, self.say = project, suite, options, say
        self.config = project.config.optimize
        self.base = project.spec()
        self.store = Store(project)
        self._as_written = suite  # `suite` may become one whose every case is held out

    @property
    def whole_suite(self) -> bool:
        return self.suite is not self._as_written

    async def run(self, progress: Progress = lambda *_: nullcontext(lambda: None)) -> Outcome:
        with one_look_at_a_time(self.project):
            return await self._run(progress)

    async def _run(self, progress: Progress) -> Outcome:
        project, options, config, seed = self.project, self.options, self.config, self.options.seed
        refuse_unfilled(project, self.base, self.suite.cases)
        proposers.check(config, self.base)
        if candidate_copies.has_source_to_copy(self.suite):
            Tree.around(project)  # one that is too large to copy is refused before anything is spent
        imported = self._choose_the_design()
        suite, ledger, earlier = self.suite, Ledger(project), proposals.load_all(project, warn=self.say)
        rejected = [edit for p in earlier if p.status == "rejected" for edit in p.edits]
        constraints = Constraints(project, self.base, suite, rejected)
        settings = [options.budget, options.max_cost, seed, options.from_run, options.use_worn, config]
        checkpoint = Checkpoint.of(project, suite, self.base, [settings, [edit.id for edit in rejected]])
        splits = self._splits(ledger, checkpoint.id)
        limit = options.budget or config.budget or splits.default_budget(config.rounds)
        self._announce(splits, limit, checkpoint)
        budget = Allowance(checkpoint, limit, options.max_cost or config.max_cost, project.config.prices)
        async with Runner(project, suite, self.store, options.concurrency, self._executor()) as runner:
            with progress("Episode budget", limit) as advance:
                evaluator = StoreEvaluator(runner, suite, self.store, budget=budget, seed=seed, tick=advance)
                holdout = await self._holdout(splits, evaluator, limit)
                reflector = Reflector(project, self.say, budget)
                training = SuiteTraining(
                    store=self.store,
                    suite=suite,
                    cases=splits.train,
                    imported=imported,
                    evaluator=evaluator,
                    budget=budget,
                    rules=constraints,
                )
                search = Search(
                    base=self.base,
                    project=project,
                    training=training,
                    evaluator=evaluator,
                    budget=budget,
                    constraints=constraints,
                    splits=splits,
                    holdout=holdout,
                    accepted=[edit for p in reversed(earlier) if p.status == "accepted" for edit in p.edits],
                    seed=seed,
                    say=self.say,
                    plugins=list(self._plugins(evaluator, constraints, reflector, splits.reserve(holdout))),
                    reflector=reflector,
                )
                found = []
                if finalist := await (search.run_unraced() if self.whole_suite else search.run()):
                    found.append(await self._test(search, evaluator, finalist, ledger))
                evaluator.close()
        checkpoint.finish()
        self.store.flush()
        if not found and len(evaluator.errored) > project.config.max_errored * budget.episodes:
            raise CannotJudge(
                f"{len(evaluator.errored)} of {plural(budget.episodes, 'episode')} errored, so the "
                f"candidates could not be judged. The holdout was not used. {evaluator.why_errored()}"
            )
        return Outcome.of(search, found, episodes=budget.episodes, cost=budget.cost)

    def _choose_the_design(self) -> list[str]:
        """The imported episodes to learn from. With enough of them and few cases, all cases are held out."""
        options, suite = self.options, self.suite
        if not options.from_run:
            if options.whole_suite:
                raise RatchetError("--whole-suite needs traffic to learn from. Name a run with --from.")
            return []
        run = self.store.run(options.from_run)
        suits = len(suite.cases) < _FEW_CASES and self.config.goal == "better"
        if options.whole_suite or (options.whole_suite is None and suits):
            whole = design.all_held_out(suite, self.base, options.budget or self.config.budget)
            imported, dropped = imported_episodes(self.store, run, whole, held_out_text(whole, self.base))
            if options.whole_suite or len(imported) >= _FEWEST_IMPORTED:
                self.suite = whole
        if not self.whole_suite:
            imported, dropped = imported_episodes(self.store, run, suite, held_out_text(suite, self.base))
        self.say(
            f"Learning from {plural(len(imported), 'episode')} of {options.from_run}; "
            f"{dropped} matched held-out cases and are left out."
        )
        return imported

    def _splits(self, ledger: Ledger, look_id: str) -> plan.Splits:
        suite, seed, use_worn = self.suite, self.options.seed, self.options.use_worn
        if not self.whole_suite:
            return plan.split(suite, ledger, look_id=look_id, seed=seed, use_worn=use_worn)
        units = design.scored_units(suite, "holdout")
        units = random.Random(seed).sample(units, len(units))
        return plan.without_search(suite, units, ledger.counts(besides=look_id), use_worn=use_worn)

    def _executor(self) -> str | AbstractAsyncContextManager[Executor]:
        edits_files = any(isinstance(proposer, CommandProposer) for proposer in self.config.proposers or ())
        needs_copies = edits_files or candidate_copies.has_source_to_copy(self.suite)
        if self.options.executor == "local" and needs_copies:
            return candidate_copies.for_the_race(self.suite)
        if edits_files:
            raise RatchetError("A command's edits are tried on this machine only. Leave out --executor.")
        return self.options.executor

    def _plugins(
        self, evaluator: StoreEvaluator, constraints: Constraints, reflector: Reflector, keep: int
    ) -> Iterator[Proposer]:
        for named in self.config.proposers or ():
            if isinstance(named, CommandProposer):
                yield Command(named, self.suite, constraints.held_out, self.say)
            elif named == "gepa":
                yield Gepa(evaluator, constraints, reflector, keep)
            elif ":" in named:
                yield from_function(self.project, named)

    async def _test(
        self, search: Search, evaluator: StoreEvaluator, finalist: Candidate, ledger: Ledger
    ) -> Proposal:
        """Puts the finalist through the gate, and writes its proposal."""
        project, look_id = self.project, search.budget.checkpoint.id
        where = "the whole suite" if self.whole_suite else "the holdout"
        self.say(f"Testing the finalist ({plural(len(finalist.edits), 'edit')}) on {where}.")
        override = self.options.use_worn and search.splits.worn > 0
        look = design.look_at(self.suite, search.holdout, look_id=look_id, override=override)
        look = dataclasses.replace(look, whole_suite=self.whole_suite)
        async with AsyncExitStack() as stack:
            if finalist.spec.files or candidate_copies.has_source_to_copy(self.suite):
                copies = candidate_copies.for_the_test(self.suite, self.base, finalist.spec)
                runner = Runner(project, self.suite, self.store, self.options.concurrency, copies)
                evaluator.runner = await stack.enter_async_context(runner)
            test = await take_look(evaluator, self.base, finalist.spec, look, ledger)
        patterns = {key: value for r in reversed(search.rounds) for key, value in r.patterns.items()}
        result = write_up(test, ledger, self.store.redact, proposals.load_all(project))
        result = replace(
            result,
            diff=git_patch(project, changes_for(project, finalist.spec)),
            judges=describe_judges(self.store, self.suite, result.base.run_id, result.new.run_id),
        )
        proposal = Proposal(
            **asdict(result),
            fingerprints=fingerprints(self.base, self._as_written),
            edits=finalist.edits,
            targets=targets_of(finalist.edits, patterns, test, self.store, project.config),
        )
        proposals.publish(project, proposal)
        return proposal

    def _announce(self, splits: plan.Splits, limit: int, checkpoint: Checkpoint) -> None:
        holdout = splits.holdout_for(limit)
        cases = plural(len(splits.holdout), f"holdout {design.noun(splits.holdout)}")
        if self.whole_suite:
            cases = f"every split is held out, which makes {cases}"
        else:
            cases = f"{len(splits.train)} train, {len(splits.validation)} validation and {cases}"
        self.say(f"Suite {self.suite.name}: {cases}.")
        cap = self.options.max_cost or self.config.max_cost
        capped = f" It stops before the cost passes {money(cap)}." if cap else ""
        self.say(forecast(self.store, self.suite, self.base, limit) + capped)
        if leaks := describe_leaks(self.suite.cases):
            self.say(leaks)
        if splits.worn:
            self.say(design.worn_note(splits.worn, self.options.use_worn))
        self.say(design.power_advice(holdout, self.config.margin))
        if checkpoint.resumed:
            self.say("Resuming the interrupted run. Its episodes are not run again.")

    async def _holdout(self, splits: plan.Splits, evaluator: StoreEvaluator, limit: int) -> list[Unit]:
        """The units to test on, shuffled. With a cost limit, a first episode shows how many it covers."""

        async def choose() -> list[str]:
            units, budget = splits.holdout_for(limit), evaluator.budget
            if self.options.max_cost or self.config.max_cost:
                stage: Stage = "guard" if self.whole_suite else "train"
                await evaluator.measure(stage, [self.base], (splits.train or units[0])[:1], repeats=1)
                # Patched agents tend to cost more than the current one.
                covered = budget.episodes + budget.left() * 2 // 3
                if covered < limit and budget.left() < limit - budget.episodes:
                    try:
                        units = splits.holdout_for(covered)
                    except design.BudgetTooSmall as error:
                        raise error.in_money((budget.cost or 0) / max(1, budget.episodes) * 3 / 2) from None
                    self.say(
                        f"The cost limit covers about {plural(covered, 'episode')}. "
                        f"{design.power_advice(units, self.config.margin)}"
                    )
            return [unit[0].unit for unit in random.Random(self.options.seed).sample(units, len(units))]

        by_key = {unit[0].unit: unit for unit in splits.holdout}
        chosen = await evaluator.budget.checkpoint.remember("holdout", list[str], choose)
        return [by_key[key] for key in chosen if key in by_key]
