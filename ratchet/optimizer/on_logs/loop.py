"""Learns from a run's training conversations, races on its validation ones, and tests once on the rest."""

import dataclasses
import random
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import asdict, replace

from ratchet.asking import Estimate
from ratchet.config import Project
from ratchet.errors import CannotJudge, RatchetError
from ratchet.gating.allowance import Allowance
from ratchet.gating.backtest.logs import Logs
from ratchet.gating.backtest.session import UNIT, Backtest, BacktestOptions
from ratchet.gating.design import FEWEST_HOLDOUT, BudgetTooSmall, power_advice
from ratchet.gating.evaluator import Progress
from ratchet.gating.file_changes import git_patch, write_exact
from ratchet.gating.holdout import HoldoutPlan
from ratchet.gating.trials import cases_of
from ratchet.optimizer.on_logs.editable import EditablePrompts, PromptRules
from ratchet.optimizer.on_logs.replays import BudgetedReplays, LoggedTraining
from ratchet.optimizer.optimize import Outcome
from ratchet.optimizer.plan import Splits
from ratchet.optimizer.proposals import proposals
from ratchet.optimizer.proposals.of_logs import fingerprints_of
from ratchet.optimizer.proposals.proposals import Proposal
from ratchet.optimizer.proposers.plugins import from_function
from ratchet.optimizer.proposers.reflector import Reflector
from ratchet.optimizer.search.race import Candidate
from ratchet.optimizer.search.search import Search
from ratchet.recorder.store.store import Store
from ratchet.source.filled import moments_in
from ratchet.splits import SPLITS
from ratchet.text import listed, plural

_ON_TEXT = ("reflection", "rules", "pruning")  # the proposers that need no right answers


class LogOptimizer:
    """One `optimize --backtest`. No tool runs, and none of the agent's code."""

    def __init__(
        self,
        project: Project,
        logs: Logs,
        options: BacktestOptions,
        say: Callable[[str], None],
        *,
        budget: int | None = None,
        seed: int = 0,
        pattern: str | None = None,
    ) -> None:
        self.project = project = _for_logs(project, options.detectors, say)
        self.say, self._budget, self._seed, self._pattern = say, budget, seed, pattern
        self.prompts = EditablePrompts.of(project, logs, say)
        self.logs = logs.under(self.prompts.logged)
        earlier = proposals.load_all(project, warn=say)
        rejected = [edit for one in earlier if one.status == "rejected" for edit in one.edits]
        self._rules = PromptRules(self.prompts, self.logs, rejected)
        self._check_the_splits()
        settings = project.config.optimize.model_dump(mode="json", exclude={"max_cost"})
        purpose = [self.prompts.base.hash, settings, budget, seed, pattern, [edit.id for edit in rejected]]
        self.session = Backtest(project, self.logs, options, purpose, say, base=self.prompts.base)

    async def run(self, announce: Callable[[Estimate], None], progress: Progress) -> Outcome:
        """`announce` is told the most that it may cost, before anything is spent."""
        session = self.session
        plan = await session.plan("holdout")
        splits = self._splits(plan)
        both_arms, look = (session.estimate(self.prompts.base, plan, rare_tools=b) for b in (False, True))
        replays = 2 * len(cases_of(plan.units))
        each = both_arms.cost and both_arms.cost / replays
        for_rare_tools = (look.cost or 0) - (both_arms.cost or 0)
        limit = await session.checkpoint.remember(
            "budget", int, partial(self._limit, splits, each, for_rare_tools)
        )
        budget = Allowance(session.checkpoint, limit, None, self.project.config.prices)
        search = self._search(splits, budget, limit)
        sizes = [len(splits.train), len(cases_of(splits.validation)), len(cases_of(search.holdout))]
        self.say("Conversations: {:,} to learn from, {:,} to race on and {:,} to test on.".format(*sizes))
        self.say(f"Budget: {plural(limit, 'episode')}, each one conversation replayed with one prompt.")
        if len(search.holdout) < len(plan.units):
            self.say(f"The budget covers fewer. {power_advice(search.holdout, plan.config.margin, UNIT)}")
        requests = look.requests + both_arms.requests * (limit - replays) // replays
        tokens = look.input_tokens + both_arms.input_tokens * (limit - replays) // replays
        announce(Estimate(requests, input_tokens=tokens, cost=each and each * limit + for_rare_tools))
        async with session.asker:
            session.asker.cap_every_ask()
            with progress("Conversations", None) as session.replayer.tick:
                finalist = await search.run()
                found = [await self._test(search, plan, finalist)] if finalist else []
        if not found:
            session.discard()
            self._refuse_if_unheard(budget)
        session.finish()
        tested = sum(one.base.episodes + one.new.episodes for one in found)
        return Outcome.of(search, found, episodes=budget.episodes + tested, cost=session.asker.spent)

    def _check_the_splits(self) -> None:
        units = [{case.unit for case, _ in self.logs.conversations if case.split == one} for one in SPLITS]
        train, validation, holdout = map(len, units)
        if not train or not validation or holdout < FEWEST_HOLDOUT:
            raise RatchetError(
                f"The logs have {train} train, {validation} validation and {holdout} holdout conversations "
                f"that share a prompt and can be sent again, counting one user's or task's as one. "
                f"Optimizing needs 1, 1 and {FEWEST_HOLDOUT}, and works best with 100 in all. Import more."
            )

    def _splits(self, plan: HoldoutPlan) -> Splits:
        train, validation = self.session.units("train"), self.session.units("validation")
        validation = random.Random(self._seed).sample(validation, len(validation))
        return Splits(cases_of(train), validation, list(plan.units), [], repeats=1, worn=0)

    async def _limit(self, splits: Splits, each: float | None, besides: float) -> int:
        """The most conversations to replay, if one costs `each` and the test also costs `besides`."""
        config, cap = self.project.config.optimize, self.session.max_cost
        limit = self._budget or config.budget or splits.default_budget(config.rounds)
        covered = min(limit, max(0, int((cap - besides) / each))) if cap and each else limit
        try:
            splits.holdout_for(covered)
        except BudgetTooSmall as error:
            self.session.discard()
            raise (error.in_money(each, besides) if each and covered < limit else error) from None
        if covered < limit:
            self.say(f"The cost limit covers about {plural(covered, 'episode')}.")
        return covered

    def _search(self, splits: Splits, budget: Allowance, limit: int) -> Search:
        project, session = self.project, self.session
        replays = BudgetedReplays(session, self.prompts, budget)
        training = LoggedTraining(
            store=Store(project),
            conversations=[one for one in self.logs.conversations if one.case.split == "train"],
            replays=replays,
            rules=self._rules,
            pattern=self._pattern,
        )
        if project.config.optimize.goal == "better" and not training.has_faults():
            session.discard()
            run, count = self.logs.run, plural(len(training.conversations), "training conversation")
            fault = f"shows {self._pattern}" if self._pattern else "is known to have a fault"
            raise RatchetError(
                f"None of the {count} {fault}, so there is nothing to learn from. "
                f"Run `ratchet audit {run.title}`, or audit a larger sample."
            )
        functions = [name for name in map(str, project.config.optimize.proposers or ()) if ":" in name]
        with_analyst = project.config.model_copy(update={"analyst": session.analyst})
        return Search(
            project=project,
            base=self.prompts.base,
            training=training,
            evaluator=replays,
            budget=budget,
            constraints=self._rules,
            splits=splits,
            holdout=splits.holdout_for(limit),
            accepted=(),
            seed=self._seed,
            say=self.say,
            plugins=[from_function(project, name) for name in functions],
            reflector=Reflector(dataclasses.replace(project, config=with_analyst), self.say),
        )

    async def _test(self, search: Search, plan: HoldoutPlan, finalist: Candidate) -> Proposal:
        """Puts the finalist through the backtest, and writes its proposal."""
        project, prompts, session = self.project, self.prompts, self.session

        async def size() -> int:
            return len(search.holdout)

        edits = plural(len(finalist.edits), "edit")
        self.say(f"Testing the finalist ({edits}) on the held-out conversations.")
        units = await session.checkpoint.remember("size", int, size)  # the search may have shortened the test
        plan = dataclasses.replace(plan, units=plan.units[:units])
        files = prompts.files(finalist.spec)
        change = dataclasses.replace(prompts.change(finalist.spec), diff=git_patch(project, files))
        session.replayer.forget()
        session.replayer.changes[finalist.spec.hash] = change
        result = await session.look(finalist.spec, plan, f"the optimizer's {edits}")
        frozen = [
            f"{name} has {listed(moments)} as fixed text, from the logs. "
            "If your code fills in a date or a time there, keep doing so."
            for name, file in files.items()
            if not prompts.in_source and (moments := moments_in(file.after or ""))
        ]
        proposal = Proposal(
            **asdict(replace(result, diff=change.diff, warnings=(*result.warnings, *frozen))),
            fingerprints=fingerprints_of(prompts.base.prompts) if prompts.in_source else {},
            edits=tuple(replace(edit, pattern=edit.pattern or self._pattern) for edit in finalist.edits),
            targets=(),
            new_prompts=() if prompts.in_source else tuple(files),
        )
        for name in proposal.new_prompts:
            write_exact(proposals.path_of(project, proposal.id).with_name(name), files[name].after)
        proposals.publish(project, proposal)
        return proposal

    def _refuse_if_unheard(self, budget: Allowance) -> None:
        """Finding nothing means little if the model did not answer."""
        asker = self.session.asker
        if asker.stopped or len(asker.errors) > self.project.config.max_errored * budget.episodes:
            why = asker.stopped or f"{plural(len(asker.errors), 'replay')} errored: {asker.errors[0]}"
            raise CannotJudge(f"The candidates could not be judged, and the holdout was not used. {why}")


def _for_logs(project: Project, detectors: Sequence[str], say: Callable[[str], None]) -> Project:
    """With the proposers that can work on logs, and with the detectors' findings to learn from."""
    optimize, analysis = project.config.optimize, project.config.analysis
    named = optimize.proposers or (("pruning",) if optimize.goal == "cheaper" else ("reflection", "rules"))
    usable = [one for one in named if isinstance(one, str) and (one in _ON_TEXT or ":" in one)]
    if unusable := [one if isinstance(one, str) else "a command" for one in named if one not in usable]:
        say(f"Left out of optimize.proposers, for want of cases: {listed(unusable)}.")
    if not usable:
        raise RatchetError(f"On logs, optimize.proposers can be {listed(_ON_TEXT)} or file.py:name.")
    settings = {
        "optimize": optimize.model_copy(update={"proposers": tuple(usable)}),
        "analysis": analysis.model_copy(
            update={"detectors": (*dict.fromkeys([*analysis.detectors, *detectors]),)}
        ),
    }
    return dataclasses.replace(project, config=project.config.model_copy(update=settings))
