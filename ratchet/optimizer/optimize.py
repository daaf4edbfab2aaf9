"""One `optimize` from start to finish: plan, search, one look at the holdout, and a proposal."""

import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from filelock import FileLock, Timeout

from ratchet.analyzer.report import Scope, analyze
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.runner import Runner
from ratchet.evalsets.suite import Suite
from ratchet.optimizer import guardrails, plan, proposals, proposers, report
from ratchet.optimizer.apply import fingerprints
from ratchet.optimizer.bench import Purse, StoreBench
from ratchet.optimizer.files import changes_for, git_patch, write_exact
from ratchet.optimizer.gate import Contest, gate
from ratchet.optimizer.ledger import Ledger
from ratchet.optimizer.proposals import Arm, Proposal, Target
from ratchet.optimizer.race import Candidate
from ratchet.optimizer.screen import Screen
from ratchet.optimizer.search import Round, Search
from ratchet.optimizer.session import Session
from ratchet.optimizer.training import imported_episodes
from ratchet.optimizer.trials import Trials, Unit, cases_of, pair, trials_in, usage
from ratchet.recorder.store import Store
from ratchet.spec import AgentSpec
from ratchet.stats.paired import difference, rates
from ratchet.stats.power import cases_needed
from ratchet.text import digest, plural

Progress = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]


@dataclass(frozen=True)
class Options:
    budget: int | None = None
    max_cost: float | None = None
    seed: int = 0
    from_run: str | None = None
    use_worn: bool = False
    concurrency: int | None = None
    executor: str = "local"


@dataclass(frozen=True)
class Outcome:
    episodes: int  # spent
    budget: int
    candidates: int  # raced
    refused: dict[str, int]  # edits, by reason
    proposals: list[Proposal]
    message: str


class Optimizer:
    def __init__(
        self, project: Project, suite: Suite, options: Options, say: Callable[[str], None] = print
    ) -> None:
        self.project, self.suite, self.options, self.say = project, suite, options, say
        self.config = project.config.optimize
        self.base = project.spec()
        self.store = Store(project)

    async def run(self, progress: Progress = lambda *_: nullcontext(lambda: None)) -> Outcome:
        (self.project.root / ".ratchet").mkdir(exist_ok=True)
        lock = FileLock(self.project.root / ".ratchet" / "optimize.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise RatchetError(
                "Another `ratchet optimize` is running in this project. Wait for it to end."
            ) from None
        try:
            return await self._run(progress)
        finally:
            lock.release()

    async def _run(self, progress: Progress) -> Outcome:
        project, suite, options, config = self.project, self.suite, self.options, self.config
        earlier = proposals.load_all(project)
        rejected = [edit for p in earlier if p.status == "rejected" for edit in p.edits]
        accepted = [edit for p in reversed(earlier) if p.status == "accepted" for edit in p.edits]
        proposers.check(config, self.base)
        screen = Screen(project, self.base, suite, rejected)
        settings = [
            options.budget,
            options.max_cost,
            options.seed,
            options.from_run,
            options.use_worn,
            config,
        ]
        cases = [suite.name, suite.repeats, fingerprints(self.base, suite), [case.id for case in suite.cases]]
        session = Session(project, [self.base.hash, cases, settings, [edit.id for edit in rejected]])
        ledger = Ledger(project)
        splits = plan.split(suite, config, ledger, session.id, options.seed, options.use_worn)
        budget = options.budget or config.budget or splits.default_budget(config.rounds)
        self._announce(splits, budget, session)
        imported: list[str] = []
        if options.from_run:
            imported, dropped = imported_episodes(
                self.store, self.store.run(options.from_run), suite, screen.held_out
            )
            self.say(
                f"Learning from {plural(len(imported), 'episode')} of {options.from_run}; "
                f"{dropped} matched held-out cases and are left out."
            )

        purse = Purse(session, budget, options.max_cost or config.max_cost)
        async with Runner(project, suite, self.store, options.concurrency, options.executor) as runner:
            with progress("Episodes, of at most", budget) as advance:
                bench = StoreBench(runner, self.store, suite, session, purse, config, advance)
                holdout = await self._holdout(splits, bench, purse, session, budget)
                search = Search(
                    project, self.base, suite, self.store, bench, purse, session, screen, splits,
                    splits.reserve(holdout), imported, accepted, options.seed, self.say,
                )  # fmt: skip
                found = []
                if finalist := await search.run():
                    self.say(f"Testing the finalist ({plural(len(finalist.edits), 'edit')}) on the holdout.")
                    ledger.record(
                        session.id,
                        suite.name,
                        cases_of(holdout),
                        override=options.use_worn and splits.worn > 0,
                    )
                    found.append(
                        await self._judge(bench, finalist, holdout, splits, search.rounds, ledger, session)
                    )
                bench.close()
        session.finish()
        self.store.fold()
        refused = sum((Counter(round_.refused) for round_ in search.rounds), Counter[str]())
        message = report.headline(found[0]) if found else _nothing_found(search)
        return Outcome(purse.episodes, budget, len(search.tried), dict(refused), found, message)

    def _announce(self, splits: plan.Splits, budget: int, session: Session) -> None:
        holdout = splits.holdout_for(budget)
        counts = (
            f"{len(splits.train)} train, {len(splits.validation)} validation and {len(splits.holdout)} "
            "holdout cases"
        )
        self.say(f"Suite {self.suite.name}: {counts}. Budget: {plural(budget, 'episode')}.")
        if splits.worn:
            self.say(
                f"{plural(splits.worn, 'worn holdout case')} "
                f"{'used by override' if self.options.use_worn else 'left out'}."
            )
        self.say(plan.power_advice(len(holdout)))
        if session.resumed:
            self.say("Resuming the interrupted run. Its episodes are not run again.")

    async def _holdout(
        self, splits: plan.Splits, bench: StoreBench, purse: Purse, session: Session, budget: int
    ) -> list[Unit]:
        """The units to test on, shuffled. With a cost limit, a first episode shows how many it covers."""

        async def choose() -> list[str]:
            units = splits.holdout_for(budget)
            if self.options.max_cost or self.config.max_cost:
                await bench.measure("train", [self.base], splits.train[:1], repeats=1)
                # Patched agents tend to cost more than the current one.
                if (
                    covered := purse.episodes + purse.left() * 2 // 3
                ) < budget and purse.left() < budget - purse.episodes:
                    units = splits.holdout_for(covered)
                    self.say(
                        f"The cost limit covers about {plural(covered, 'episode')}. "
                        f"{plan.power_advice(len(units))}"
                    )
            return [unit[0].unit for unit in random.Random(self.options.seed).sample(units, len(units))]

        by_key = {unit[0].unit: unit for unit in splits.holdout}
        return [by_key[key] for key in await session.remember("holdout", list[str], choose) if key in by_key]

    async def _judge(
        self,
        bench: StoreBench,
        finalist: Candidate,
        holdout: Sequence[Unit],
        splits: plan.Splits,
        rounds: Sequence[Round],
        ledger: Ledger,
        session: Session,
    ) -> Proposal:
        project, base, new = self.project, self.base, finalist.spec
        keep = guardrails.reserve(splits.must_pass)
        contest = await gate(bench, base, new, holdout, self.config, project.config.max_errored, keep)
        guards = []
        if contest.verdict in ("better", "equivalent"):
            guards = await guardrails.check(bench, base, new, contest, splits.must_pass, self.config)
        gains = {
            case.id: difference(pair(contest.base, contest.new, [case])) or 0
            for case in cases_of(contest.seen)
        }
        scores = rates(contest.pairs)
        proposal = Proposal(
            format=proposals.FORMAT,
            id=digest([session.id, new.hash], 8),
            created_at=time.time(),
            suite=self.suite.name,
            fingerprints=fingerprints(base, self.suite),
            edits=finalist.edits,
            diff=git_patch(project, changes_for(project, new)),
            verdict=contest.verdict,
            metric=self.config.metric,
            margin=self.config.margin,
            planned=len(holdout),
            trail=tuple(contest.trail()),
            base=_arm(bench, base, contest.base, scores[0]),
            new=_arm(bench, new, contest.new, scores[1]),
            fixed=tuple(sorted(case for case, gain in gains.items() if gain > 0)),
            broken=tuple(sorted(case for case, gain in gains.items() if gain < 0)),
            targets=self._targets(finalist, rounds, contest),
            guardrails=tuple(guards),
            wear=ledger.wear(self.suite.select(split="holdout")),
            worn_override=ledger.looks[session.id].override,
            out_of_budget=contest.out_of_budget,
            cases_needed=_cases_needed(contest, self.config.margin),
        )
        folder = proposals.path_of(project, proposal.id).parent
        write_exact(folder / "change.patch", proposal.diff)
        write_exact(folder / "README.md", report.markdown(proposal))
        proposals.save(project, proposal)
        return proposal

    def _targets(self, finalist: Candidate, rounds: Sequence[Round], contest: Contest) -> tuple[Target, ...]:
        known = {key: value for round_ in reversed(rounds) for key, value in round_.patterns.items()}
        aimed = [key for key in known if any(edit.pattern == key for edit in finalist.edits)]
        counts: list[Counter[str]] = []
        for arm in (contest.base, contest.new):
            ids = [trial.episode_id for trial in trials_in(arm, cases_of(contest.seen))]
            patterns = (
                analyze(self.store, Scope(episodes=ids), self.project.config).patterns
                if aimed and ids
                else []
            )
            counts.append(Counter({pattern.id: pattern.failed for pattern in patterns}))
        return tuple(Target(key, *known[key], counts[0][key], counts[1][key]) for key in aimed)


def _arm(bench: StoreBench, spec: AgentSpec, trials: Trials, score: float | None) -> Arm:
    every = [trial for found in trials.values() for trial in found]
    errored = sum(trial.score is None for trial in every)
    return Arm(spec.hash, bench.run_id("holdout", spec), len(every), errored, score, *usage(every))


def _cases_needed(contest: Contest, margin: float | None) -> int | None:
    if contest.verdict != "inconclusive" or not contest.pairs:
        return None
    last = contest.result()
    needed = cases_needed((last.delta or 0) + (margin or 0), (last.wins + last.losses) / last.cases)
    return needed and max(needed, last.cases + 1)


def _nothing_found(search: Search) -> str:
    untouched = "The holdout was not used."
    if search.tried:
        return (
            f"Found nothing: none of {plural(len(search.tried), 'candidate')} beat the current agent on "
            f"validation. {untouched}"
        )
    if any(round_.patches for round_ in search.rounds) or not any(
        round_.episodes for round_ in search.rounds
    ):
        return f"Found nothing: the budget ran out before a candidate could be tried. Raise it. {untouched}"
    if not any(round_.failures for round_ in search.rounds):
        return (
            f"Found nothing: the agent passed every training case that was run. Add harder cases. {untouched}"
        )
    return (
        "Found nothing: no proposer had an edit that was allowed. "
        f"Try `optimize.reflection` or `optimize.ranges`. {untouched}"
    )
