"""Runs the optimizer's episodes within a hard budget, and never pays twice for one."""

import random
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ratchet.config.optimize import OptimizeConfig
from ratchet.errors import RatchetError
from ratchet.evalsets.cases import Case
from ratchet.evalsets.runner import Job, Runner
from ratchet.evalsets.suite import Suite
from ratchet.optimizer.session import Session
from ratchet.optimizer.trials import OutOfBudget, Stage, Trial, Trials
from ratchet.recorder.store import Store
from ratchet.records import OUTSIDE_FAULTS, Episode, Run, known_sum
from ratchet.spec import AgentSpec
from ratchet.text import digest

_RETRIES = 2
_HEADROOM = 2  # an episode starts only if the money left covers this many times the dearest so far


class Purse:
    """What may still be spent, in episodes and money."""

    def __init__(self, session: Session, episodes: int, cost: float | None) -> None:
        self._session, self._most, self._cap = session, episodes, cost
        self.episodes = 0
        self.cost, self._dearest = session.get("cost", 0.0), session.get("dearest", 0.0)

    def left(self) -> int:
        """The episodes to plan for."""
        left = self._most - self.episodes
        if self._cap is None or not self.cost:
            return left
        usable = self._cap - self.cost - _HEADROOM * self._dearest
        return max(0, min(left, int(usable / (self.cost / max(1, self.episodes)))))

    def at_once(self) -> int:
        """The episodes that may start now."""
        left = self._most - self.episodes
        if self._cap is None:
            return left
        return min(left, int((self._cap - self.cost) / (_HEADROOM * self._dearest)) if self._dearest else 1)

    def covers(self, cost: float) -> bool:
        return self._cap is None or self.cost + cost <= self._cap

    def pay(self, cost: float | None, dearest: float = 0.0) -> None:
        if self._cap is None:
            return
        if cost is None:
            raise RatchetError(
                "A cost is unknown, so the cost limit cannot be kept. Give every model a price under "
                "`prices` in ratchet.yaml, and check that the endpoint or the agent reports its usage."
            )
        self.cost += cost
        self._dearest = max(self._dearest, dearest)
        self._session.set("dearest", self._dearest)
        self._session.set("cost", self.cost)


class StoreBench:
    """Each stage of each agent is a run of its own, so no result crosses from one stage to another."""

    def __init__(
        self,
        runner: Runner,
        store: Store,
        suite: Suite,
        session: Session,
        purse: Purse,
        config: OptimizeConfig,
        on_episode: Callable[[], None],
    ) -> None:
        self.repeats = suite.repeats
        self._runner, self._store, self._suite, self._session, self._purse = (
            runner,
            store,
            suite,
            session,
            purse,
        )
        self._by_score = config.metric == "score"
        self._on_episode = on_episode
        self._order = random.Random(session.id)
        self._billed = 0.0
        self._runs = {run.id: run for run in store.runs() if run.meta.get("optimize") == session.id}
        paid = store.query(
            "SELECT id FROM data.episodes WHERE run_id IN (SELECT unnest(?))", [[*self._runs, ""]]
        )
        self._trials = {e.id: self._trial(e) for e in store.episodes([row["id"] for row in paid])}
        purse.episodes = len(self._trials)
        for _ in self._trials:
            on_episode()

    def run_id(self, stage: Stage, spec: AgentSpec) -> str:
        return digest([self._session.id, stage, spec.hash], 16)

    async def measure(
        self,
        stage: Stage,
        specs: Sequence[AgentSpec],
        cases: Sequence[Case],
        *,
        keep: int = 0,
        repeats: int = 0,
    ) -> list[Trials]:
        runs = [self.run_id(stage, spec) for spec in specs]
        jobs = []
        for case in cases:
            mixed = [
                Job(case, s, run, n)
                for s, run in zip(specs, runs, strict=True)
                for n in range(repeats or self.repeats)
            ]
            jobs += self._order.sample(mixed, len(mixed))  # interleaved, so that drift hits every arm alike
        unpaid = [job for job in jobs if job.episode_id not in self._trials]
        if unpaid and len(unpaid) > self._purse.left() - (keep if stage in ("train", "validation") else 0):
            raise OutOfBudget
        await self._play(stage, unpaid)
        for _ in range(_RETRIES):
            jobs = [self._latest(job) for job in jobs]
            errored = [j for j in jobs if self._trials[j.episode_id].score is None and j.attempt < _RETRIES]
            await self._play(stage, [_retry(job) for job in errored][: max(0, self._purse.left() - keep)])
        found: dict[str, dict[str, list[Trial]]] = {run: {} for run in runs}
        for job in sorted(map(self._latest, jobs), key=lambda job: job.repeat):
            found[job.run_id].setdefault(job.case.id, []).append(self._trials[job.episode_id])
        return [found[run] for run in runs]

    def _latest(self, job: Job) -> Job:
        return self._latest(_retry(job)) if _retry(job).episode_id in self._trials else job

    async def _play(self, stage: Stage, jobs: list[Job]) -> None:
        for job in jobs:
            if job.run_id not in self._runs:
                self._open_run(stage, job)
        while jobs:
            if (room := self._purse.at_once()) < 1:
                raise OutOfBudget
            batch, jobs, before = jobs[:room], jobs[room:], self._runner.budget.spent
            async for _, episode in self._runner.run(batch):
                self._trials[episode.id] = self._trial(episode)
                self._purse.episodes += 1
                self._on_episode()
                self._pay(episode, (self._runner.budget.spent - before) / len(batch))

    def _pay(self, episode: Episode, mean: float) -> None:
        """The runner's total is used, since it also holds what judges and simulated users cost."""
        billed, self._billed = self._billed, self._runner.budget.spent
        unknown = episode.cost is None and episode.stop not in (*OUTSIDE_FAULTS, "crashed", "max_seconds")
        self._purse.pay(None if unknown else self._billed - billed, max(episode.cost or 0, mean))

    def _open_run(self, stage: Stage, job: Job) -> None:
        meta = {"optimize": self._session.id, "stage": stage, "scorer_hash": self._suite.scorer_hash}
        name = f"{stage}-{job.spec.hash[:6]}-{self._session.id[:4]}"
        self._runs[job.run_id] = Run(job.run_id, name, "optimize", self._suite.name, job.spec.hash, meta=meta)
        self._session.set("started", True)
        self._store.write(runs=[self._runs[job.run_id]])

    def close(self) -> None:
        self._store.write(runs=[replace(run, finished_at=time.time()) for run in self._runs.values()])

    def _trial(self, episode: Episode) -> Trial:
        score = episode.score
        if score is not None:
            score = min(1.0, max(0.0, score)) if self._by_score else float(episode.outcome == "passed")
        tokens = known_sum([episode.input_tokens, episode.output_tokens])
        return Trial(episode.id, score, episode.cost, tokens, episode.latency_ms)


def _retry(job: Job) -> Job:
    return job._replace(attempt=job.attempt + 1)
