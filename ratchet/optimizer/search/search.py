"""Rounds of: run training cases, analyze, propose, race on validation, keep the winner."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from ratchet.errors import CannotJudge
from ratchet.evalsets.running.runner import why_errored
from ratchet.evalsets.suite import Suite
from ratchet.gating.allowance import Allowance
from ratchet.gating.design import power_advice
from ratchet.gating.trials import Evaluator, OutOfBudget, Unit, cases_of
from ratchet.optimizer import proposers
from ratchet.optimizer.edits import Edit, Refused, apply
from ratchet.optimizer.plan import MOST_TRAIN, Splits
from ratchet.optimizer.proposers.evidence import Attempt, Evidence
from ratchet.optimizer.search.constraints import Constraints
from ratchet.optimizer.search.race import FEWEST_CASES, Candidate, Standing, episodes_to_race, race
from ratchet.optimizer.search.ranking import by_expected_gain
from ratchet.optimizer.search.reflector import reflect
from ratchet.optimizer.search.training import evidence_from, stored_episodes
from ratchet.recorder.store.store import Store
from ratchet.records import Record
from ratchet.spec import AgentSpec
from ratchet.text import plural

_ROUND_EPISODES = 120  # a round is not worth starting with fewer, unless it is the first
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
    analyzed: bool = True  # or else its patches were left over from the round before


class Result(Record, frozen=True):
    winner: Patch | None = None
    gained: bool = False  # and did not just tie with less text
    tried: list[str] = []  # agent hashes
    attempts: list[Attempt] = []


@dataclass(kw_only=True)
class Search:
    """Looks for the best patch to `base`. It runs training and validation cases, never the holdout."""

    base: AgentSpec
    suite: Suite
    store: Store
    evaluator: Evaluator
    budget: Allowance
    constraints: Constraints
    splits: Splits
    holdout: list[Unit]  # for the test, whose episodes the search leaves; it may shorten the list
    imported: Sequence[str]  # episode ids
    accepted: Sequence[Edit]
    seed: int
    say: Callable[[str], None]
    plugins: Sequence[proposers.Proposer] = ()
    rounds: list[Round] = field(default_factory=list)
    tried: set[str] = field(default_factory=set)
    attempts: list[Attempt] = field(default_factory=list)
    tied: bool = False  # a shorter agent did as well, which a test for a gain could not pass
    shortened: bool = False  # the holdout

    @property
    def keep(self) -> int:
        return self.splits.reserve(self.holdout)

    async def run(self) -> Candidate | None:
        """The best candidate on validation, if any beat the current agent."""
        leader, gained, remember = Candidate(self.base), False, self.budget.checkpoint.remember
        self._advise_on_the_budget()
        waiting: list[Patch] = []  # offers that the budget of their round did not cover
        for number in count():
            step = partial(self._propose, leader, number, waiting)
            plan = await remember(f"round {number}", Round, step)
            self.rounds.append(plan)
            if not plan.patches:
                if waiting and not gained and self._shorten_the_test():
                    continue
                break
            learnt = (
                f"{plural(plan.failures, 'failure')} to learn from" if plan.analyzed else "what is left over"
            )
            raced = sum(bool(one.patches) for one in self.rounds)
            self.say(f"Round {raced}: {learnt}, {plural(len(plan.patches), 'candidate')}.")
            result = await remember(f"race {number}", Result, partial(self._race, leader, plan))
            self.tried.update(result.tried)
            self.attempts += result.attempts
            if not result.tried:
                break
            if waiting := [_added(leader, patch) for patch in plan.patches[len(result.tried) :]]:
                lost = {a.edits[0].proposer for a in self.attempts if a.edits and a.outcome != "helped"}
                waiting.sort(key=lambda patch: all(edit.proposer in lost for edit in patch))
                self.say(f"The budget covered the likeliest {len(result.tried)} of them.")
            if result.winner:
                leader = Candidate(apply(self.base, result.winner), result.winner)
                gained |= result.gained
        self.tied = bool(leader.edits) and not gained
        return leader if leader.edits and gained else None

    async def run_unraced(self) -> Candidate | None:
        """One patch from the imported episodes alone, for when every case is kept for the test."""
        step = partial(self._propose, Candidate(self.base), 0, ())
        self.rounds.append(plan := await self.budget.checkpoint.remember("round 0", Round, step))
        return next((Candidate(apply(self.base, patch), patch) for patch in plan.patches), None)

    def _shorten_the_test(self) -> bool:
        """With no finalist, the test's budget would go unused. So once, half of it goes to the search."""
        fewer = max(_FEWEST_TESTED, len(self.holdout) // 2)
        freed = self.keep - self.splits.reserve(self.holdout[:fewer])
        too_few = freed < self.splits.repeats * episodes_to_race(1, self.splits.validation)
        if self.shortened or too_few or self.suite.project.config.optimize.goal != "better":
            return False
        self.holdout, self.shortened = self.holdout[:fewer], True
        self.say(f"No gain yet, so the test gives up {plural(freed, 'episode')} to try more candidates.")
        self.say(power_advice(self.holdout, None))
        return True

    def _advise_on_the_budget(self) -> None:
        """If the budget is too small for one sound round, says what would do, before any is spent."""
        splits = self.splits
        known = len(stored_episodes(self.store, self.suite, self.base, splits.train))
        train = max(0, min(len(splits.train), _FAIR_TRAIN) - known)
        needed = train + splits.repeats * episodes_to_race(_FAIR_FIELD, splits.validation)
        limit, spare = self.budget.episodes + self.budget.left(), self.budget.left() - self.keep
        if spare < needed and not self.budget.checkpoint.resumed:
            enough = next(n for n in count(limit // 10 * 10 + 10, 10) if self._spare_of(n) >= needed)
            self.say(
                f"This leaves {plural(max(0, spare), 'episode')} for the search, so few "
                f"candidates will be compared. --budget {enough} would compare {_FAIR_FIELD}."
            )

    def _spare_of(self, limit: int) -> int:
        return limit - self.splits.reserve(self.splits.holdout_for(limit))

    async def _propose(self, leader: Candidate, number: int, waiting: Sequence[Patch]) -> Round:
        """New candidates. After the last round, the waiting ones get what is left of the budget."""
        config = self.suite.project.config.optimize
        spare = self.budget.left() - self.keep
        rounds_left = min(config.rounds - number, spare // (_ROUND_EPISODES * self.splits.repeats))
        if number and rounds_left < 1:
            worthwhile = spare >= self.splits.repeats * episodes_to_race(1, self.splits.validation)
            return Round(
                self._patches(leader, waiting if worthwhile else (), Counter()), spare, analyzed=False
            )
        share = spare // max(1, rounds_left)
        before = self.budget.episodes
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
        )

    async def _offers(self, evidence: Evidence) -> list[list[Edit]]:
        project = self.suite.project
        ask = partial(reflect, project, self.budget, self.say)
        own = proposers.chosen(evidence.config, ask, external=project.config.agent.external)
        return by_expected_gain([await propose(evidence) for propose in (*self.plugins, *own)], evidence)

    def _patches(
        self, leader: Candidate, offers: Iterable[Iterable[Edit]], refused: Counter[str]
    ) -> list[Patch]:
        patches = {}
        for offer in offers:
            candidate = self._allowed(leader, offer, refused)
            if candidate and candidate.spec.hash not in self.tried:
                patches[candidate.spec.hash] = candidate.edits
        return list(patches.values())[:_MOST_CANDIDATES]

    async def _evidence(self, leader: Candidate, number: int, share: int) -> Evidence:
        train = self.splits.train
        ids = stored_episodes(self.store, self.suite, leader.spec, train)
        wanted = min(MOST_TRAIN, max(FEWEST_CASES, share // 4)) - len(ids)
        fresh = [case for case in train if case.id not in ids][: max(0, wanted)]
        before = self.budget.episodes
        (trials,) = await self.evaluator.measure("train", [leader.spec], fresh, keep=self.keep, repeats=1)
        ids |= {case: found[0].episode_id for case, found in trials.items()}
        own = self.store.episodes(list(ids.values()))
        if train and all(episode.outcome == "errored" for episode in own):
            if not number:
                self.budget.checkpoint.finish()  # or the errors would count against the next attempt's budget
            elif self.budget.episodes == before:  # resumed, with no retry left
                raise OutOfBudget
            raise CannotJudge(f"Every training episode errored. {why_errored(own[0])}")
        read = set(ids.values())  # `--from` may name the run that these came from
        episodes = own + self.store.episodes([name for name in self.imported if name not in read])
        self.constraints.learn(episodes)
        rejected = [Attempt((edit,), "rejected by a person") for edit in self.constraints.rejected.values()]
        return replace(
            evidence_from(self.store, self.suite, leader.spec, train, episodes),
            earlier=[*self.accepted, *leader.edits],
            patch=leader.edits,
            tried=[*rejected, *self.attempts],
            random=random.Random(f"{self.seed} {number}"),
        )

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

    async def _race(self, leader: Candidate, plan: Round) -> Result:
        config, units = self.suite.project.config.optimize, self.splits.validation
        # When the budget allows, a part is held back to try the best candidates together.
        together = self.splits.repeats * len(cases_of(units))
        held_back = min(together, plan.episodes // 5) if plan.episodes >= 100 * self.splits.repeats else 0
        candidates = [Candidate(apply(self.base, patch), patch) for patch in plan.patches]
        halve = partial(race, self.evaluator, units=units, config=config, keep=self.keep)
        standings = await halve(leader, candidates, episodes=plan.episodes - held_back)
        tried = [standing.candidate.spec.hash for standing in standings]
        attempts = [_attempt(leader, standing) for standing in standings]
        if held_back and standings and standings[0].ahead and (joint := self._combined(leader, standings)):
            # Most of the winner's validation episodes are paid for, so the combination's are what is new.
            final = await halve(standings[0].candidate, [joint], episodes=2 * held_back)
            standings = [standing for standing in final if standing.ahead] + standings
        winner = standings[0].candidate.edits if standings and standings[0].ahead else None
        gained = config.goal == "cheaper" or any(standing.rank[0] > 0 for standing in standings[:2])
        return Result(winner, gained, tried, attempts)

    def _combined(self, leader: Candidate, standings: Sequence[Standing]) -> Candidate | None:
        """The winner with the edits of up to two others that fixed cases which it did not."""
        best, *others = standings
        joint, fixed, added = best.candidate, best.fixed, 0
        for other in others:
            if other.ahead and other.fixed - fixed and added < 2:
                own = _added(leader, other.candidate.edits)
                joint = self._allowed(joint, own, Counter()) or joint
                fixed, added = fixed | other.fixed, added + 1
        return None if joint is best.candidate else joint


def _as_one(offers: Iterable[list[Edit]]) -> list[list[Edit]]:
    """Each proposer's best, with one kind of example only. Guesses that need a race are left out."""
    best: dict[str, list[Edit]] = {}
    for offer in offers:
        name = offer[0].proposer
        if name not in ("parameters", "pruning"):
            best.setdefault("examples" if name in ("retrieval", "trajectories") else name, offer)
    return [[edit for offer in best.values() for edit in offer]]


def _added(leader: Candidate, patch: Patch) -> Patch:
    return tuple(edit for edit in patch if edit not in leader.edits)


def _attempt(leader: Candidate, standing: Standing) -> Attempt:
    edits = _added(leader, standing.candidate.edits)
    if standing.rank[0] == 0:
        return Attempt(edits, "no change")
    return Attempt(edits, "helped" if standing.rank[0] > 0 else "hurt")
