"""Rounds of: run training cases, analyze, propose, race on validation, keep the winner."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from ratchet.config import Project
from ratchet.gating.allowance import Allowance
from ratchet.gating.design import power_advice
from ratchet.gating.trials import Evaluator, OutOfBudget, Unit, cases_of
from ratchet.optimizer import proposers
from ratchet.optimizer.edits import Edit, Refused, apply, size
from ratchet.optimizer.plan import MOST_TRAIN, Splits
from ratchet.optimizer.proposers.evidence import Evidence, Tried
from ratchet.optimizer.proposers.reflector import Reflector
from ratchet.optimizer.search.constraints import TextRules
from ratchet.optimizer.search.race import (
    ENDINGS,
    FEWEST_CASES,
    Candidate,
    Ending,
    Entrant,
    Race,
    episodes_to_race,
)
from ratchet.optimizer.search.ranking import by_expected_gain
from ratchet.optimizer.search.training import Training
from ratchet.records import Record
from ratchet.spec import AgentSpec
from ratchet.text import plural

_SOUND_ROUND = 240  # episodes. The budget is divided among rounds only if each gets as many.
_SMALLEST_ROUND = 120  # with what an earlier one has left
_MOST_CANDIDATES = 12  # in a round
_FAIR_TRAIN, _FAIR_FIELD = 24, 4  # the training cases and candidates of a round that is not cut short
_FEWEST_TESTED = 30  # holdout units, when the search takes over part of their budget

Patch = tuple[Edit, ...]


class Round(Record, frozen=True):
    patches: list[Patch] = []  # from the current agent; each has passed the constraints
    episodes: int = 0  # for racing them
    patterns: dict[str, tuple[str, int]] = {}  # title and failures, by id
    refused: dict[str, int] = {}  # by reason
    failures: int = 0
    reflection_failed: bool = False


@dataclass(kw_only=True)
class Search:
    """Looks for the best patch to `base`. It runs training and validation cases, never the holdout."""

    base: AgentSpec
    project: Project
    training: Training
    evaluator: Evaluator
    budget: Allowance
    constraints: TextRules
    splits: Splits
    holdout: list[Unit]  # for the test, whose episodes the search leaves; it may shorten the list
    accepted: Sequence[Edit]
    seed: int
    say: Callable[[str], None]
    plugins: Sequence[proposers.Proposer]
    reflector: Reflector
    rounds: list[Round] = field(default_factory=list)
    ending: Ending = "budget"  # of the race

    def __post_init__(self) -> None:
        self.config = self.project.config.optimize
        self.race = Race(self.evaluator, self.base, self.splits.validation, self.config.margin)
        self._leaders: dict[str, Entrant] = {}  # that each candidate was made from, by its hash

    @property
    def keep(self) -> int:
        return self.splits.reserve(self.holdout)

    async def run(self) -> Candidate | None:
        """The best candidate on validation, if any beat the current agent.

        A resumed search repeats the race from its stored episodes. What depended on the budget is remembered.
        """
        self._advise_on_the_budget()
        checkpoint = self.budget.checkpoint
        if not checkpoint.resumed:
            self._announce_reflection()
        for number in range(self.config.rounds):
            is_over = any(key in checkpoint for key in (f"round {number + 1}", "the rest"))
            self.rounds.append(plan := await self._round(number, is_over=is_over))
            if not plan.patches:
                break
            offered = plural(len(plan.patches), "candidate")
            self.say(f"Round {number + 1}: {plural(plan.failures, 'failure')} to learn from, {offered}.")
            await self._race(plan)
        await self._race_on("the rest")
        if self.ending == "budget" and self.race.best is self.race.current and self._shorten_the_test():
            await self._race_on("the test's half")
        patch = await checkpoint.remember("finalist", Patch, self._finalist)
        return Candidate(apply(self.base, patch), patch) if patch else None

    async def run_unraced(self) -> Candidate | None:
        """One patch from the imported episodes alone, for when every case is kept for the test."""
        self.rounds.append(plan := await self._round(0, is_over=True))
        return next((Candidate(apply(self.base, patch), patch) for patch in plan.patches), None)

    def why_it_ended(self) -> str:
        if not self.race.started:
            return ""
        waiting = len(self.race.waiting)
        untried = f", with {plural(waiting, 'candidate')} untried" if waiting else ""
        return f"The search ended because {ENDINGS[self.ending]}{untried}."

    def why_nothing_was_found(self) -> str:
        started, current = self.race.started, self.race.current
        shorter = (one for one in started if size(one.candidate.spec) < size(self.base))
        if not self.splits.validation:
            return "Found nothing: the traffic gave no edit that was allowed. Try --no-whole-suite."
        if self.config.goal == "better" and any(one.gain_on(current) == 0 for one in shorter):
            return (
                "Found nothing better, but a shorter agent did as well on validation. To test that, "
                "set `optimize.goal: cheaper` and a `margin`."
            )
        if started:
            raced = plural(len(started), "candidate")
            return f"Found nothing: none of {raced} beat the current agent on validation."
        if self.race.waiting or not any(one.episodes for one in self.rounds):
            return "Found nothing: the budget ran out before a candidate could be tried. Raise it."
        if not any(one.failures for one in self.rounds):
            return "Found nothing: the agent passed every training case that was run. Add harder cases."
        return "Found nothing: no proposer had an edit that was allowed. Try `analyst` or `optimize.ranges`."

    async def _round(self, number: int, *, is_over: bool) -> Round:
        """A resumed search asks a failed reflection again, unless later work was built on its round."""
        checkpoint, key = self.budget.checkpoint, f"round {number}"
        is_resumed = key in checkpoint
        plan = await checkpoint.remember(key, Round, partial(self._propose, number))
        if not (is_resumed and plan.reflection_failed):
            return plan
        if not is_over and (again := await self._propose(number)).patches:
            checkpoint.update(**{key: again})
            return again
        self.say(f"Reflection had failed in round {number + 1}, and the search went on without it.")
        return plan

    async def _finalist(self) -> Patch:
        return self.race.best.candidate.edits

    async def _spare(self) -> int:
        return self.budget.left() - self.keep

    async def _race(self, plan: Round) -> None:
        """When the budget allows, a part is held back to try the best candidates together."""
        race, repeats, leader = self.race, self.splits.repeats, self.race.best
        self._enter([Candidate(apply(self.base, patch), patch) for patch in plan.patches], leader)
        limit = race.episodes + plan.episodes
        together = repeats * len(cases_of(self.splits.validation))
        held_back = min(together, plan.episodes // 5) if plan.episodes >= 100 * repeats else 0
        await race.run(plan.episodes - held_back, self.keep)
        if held_back and (joint := self._combined(leader.candidate)):
            self._enter([joint], race.best)
        await race.run(limit - race.episodes, self.keep)

    async def _race_on(self, name: str) -> None:
        """With all that the test does not need."""
        episodes = await self.budget.checkpoint.remember(name, int, self._spare)
        self.ending = await self.race.run(episodes, self.keep)

    def _enter(self, candidates: Sequence[Candidate], leader: Entrant) -> None:
        self._leaders |= {candidate.spec.hash: leader for candidate in candidates}
        self.race.enter(candidates)

    def _combined(self, leader: Candidate) -> Candidate | None:
        """The best with the edits of up to two other proposers that fixed cases which it did not."""
        best = self.race.best
        joint, added = best.candidate, 0
        for other in self.race.ahead():
            own = _added(leader, other.candidate.edits)
            is_new = {_approach(edit) for edit in own}.isdisjoint(map(_approach, joint.edits))
            if is_new and other.fixes(best) and added < 2:
                joint, added = self._allowed(joint, own, Counter()) or joint, added + 1
        return None if joint is best.candidate else joint

    def _shorten_the_test(self) -> bool:
        """With no finalist, the test's budget would go unused. So half of it goes to the search."""
        fewer = max(_FEWEST_TESTED, len(self.holdout) // 2)
        freed = self.keep - self.splits.reserve(self.holdout[:fewer])
        too_few = freed < self.splits.repeats * episodes_to_race(1, self.splits.validation)
        if too_few or self.config.goal != "better":
            return False
        self.holdout = self.holdout[:fewer]
        self.say(f"No gain yet, so the test gives up {plural(freed, 'episode')} to try more candidates.")
        self.say(power_advice(self.holdout, None))
        return True

    def _advise_on_the_budget(self) -> None:
        """If the budget is too small for one sound round, says what would do, before any is spent."""
        splits = self.splits
        known = self.training.known(self.base)
        train = max(0, min(len(splits.train), _FAIR_TRAIN) - known)
        needed = train + splits.repeats * episodes_to_race(_FAIR_FIELD, splits.validation)
        limit, spare = self.budget.episodes + self.budget.left(), self.budget.left() - self.keep
        if spare < needed and not self.budget.checkpoint.resumed:
            enough = next(n for n in count(limit // 10 * 10 + 10, 10) if self._spare_of(n) >= needed)
            self.say(
                f"This leaves {plural(max(0, spare), 'episode')} for the search, so few "
                f"candidates will be compared. --budget {enough} would compare {_FAIR_FIELD}."
            )

    def _announce_reflection(self) -> None:
        """Once, as soon as its model is known. An intercepted agent's shows only in its episodes."""
        if "reflection" in proposers.names(self.config) and not self.reflector.why_off:
            self.reflector.note(self.reflector.forecast(self.config.rounds if self.splits.validation else 1))

    def _spare_of(self, limit: int) -> int:
        return limit - self.splits.reserve(self.splits.holdout_for(limit))

    async def _propose(self, number: int) -> Round:
        """New candidates, made from the best so far. One sound race is worth more than several short ones."""
        leader, spare, repeats = self.race.best.candidate, await self._spare(), self.splits.repeats
        if number and spare < _SMALLEST_ROUND * repeats:
            return Round()
        share = spare // max(1, min(self.config.rounds - number, spare // (_SOUND_ROUND * repeats)))
        before, failed_before = self.budget.episodes, self.reflector.failures
        try:
            evidence = await self._evidence(leader, number, share)
        except OutOfBudget:
            return Round()
        offers = await self._offers(evidence)
        refused: Counter[str] = Counter()
        return Round(
            patches=self._patches(leader, offers if self.splits.validation else _as_one(offers), refused),
            episodes=share - (self.budget.episodes - before),
            patterns={p.id: (p.title, p.primary or p.unexplained) for p in evidence.patterns},
            refused=dict(refused),
            failures=len(evidence.failures),
            reflection_failed=self.reflector.failures > failed_before,
        )

    async def _offers(self, evidence: Evidence) -> list[list[Edit]]:
        self._announce_reflection()
        own = proposers.chosen(self.config, self.reflector, external=self.project.config.agent.external)
        return by_expected_gain([await propose(evidence) for propose in (*self.plugins, *own)], evidence)

    def _patches(
        self, leader: Candidate, offers: Iterable[Iterable[Edit]], refused: Counter[str]
    ) -> list[Patch]:
        patches = {}
        for offer in offers:
            candidate = self._allowed(leader, offer, refused)
            if candidate and candidate.spec.hash not in self._leaders:
                patches[candidate.spec.hash] = candidate.edits
        return list(patches.values())[:_MOST_CANDIDATES]

    async def _evidence(self, leader: Candidate, number: int, share: int) -> Evidence:
        most = min(MOST_TRAIN, max(FEWEST_CASES, share // 4))
        found = await self.training.evidence(leader.spec, most, self.keep)
        if self.project.config.agent.intercept:
            self.reflector.logged = next((episode.model for episode in found.episodes if episode.model), None)
        rejected = [Tried((edit,), "rejected by a person") for edit in self.constraints.rejected.values()]
        return replace(
            found,
            earlier=[*self.accepted, *leader.edits],
            patch=leader.edits,
            tried=[*rejected, *map(self._tried, self.race.started)],
            random=random.Random(f"{self.seed} {number}"),
        )

    def _tried(self, entrant: Entrant) -> Tried:
        leader = self._leaders[entrant.candidate.spec.hash]
        edits, gain = _added(leader.candidate, entrant.candidate.edits), entrant.gain_on(leader)
        return Tried(edits, "helped" if gain > 0 else "hurt" if gain < 0 else "no change")

    def _allowed(self, leader: Candidate, offer: Iterable[Edit], refused: Counter[str]) -> Candidate | None:
        """The leader with those of the offered edits that are allowed."""
        candidate, parts = leader, [list(map(self.constraints.trimmed, offer))]
        while parts:
            part = parts.pop(0)
            try:
                for edit in part:
                    self.constraints.check_edit(edit)
                candidate = self.constraints.candidate([*candidate.edits, *part])
            except Refused as why:
                if len(part) > 1:
                    parts += [[edit] for edit in part]
                else:
                    refused[str(why)] += 1
        return candidate if candidate.spec != leader.spec else None


def _as_one(offers: Iterable[list[Edit]]) -> list[list[Edit]]:
    """The best of each approach, without the guesses that need a race.

    With no race, examples and stock rules cannot earn their tokens, so they only stand in for reflection.
    """
    best: dict[str, list[Edit]] = {}
    for offer in offers:
        if offer[0].proposer not in ("parameters", "pruning"):
            best.setdefault(_approach(offer[0]), offer)
    edits = [edit for offer in best.values() for edit in offer]
    if "reflection" not in best:
        return [edits]
    return [[edit for edit in edits if not edit.is_stock and _approach(edit) != "examples"], edits]


def _added(leader: Candidate, patch: Patch) -> Patch:
    return tuple(edit for edit in patch if edit not in leader.edits)


def _approach(edit: Edit) -> str:
    """Its proposer. Those that show examples count as one, since a patch needs only one kind of them."""
    return "examples" if edit.proposer in ("retrieval", "trajectories") else edit.proposer
