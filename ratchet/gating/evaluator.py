"""Runs the optimizer's episodes within a hard budget, and never pays twice for one."""

import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.evalsets.running.cost_cap import UNBILLED
from ratchet.evalsets.running.experiment import Finished
from ratchet.evalsets.running.runner import Job, Runner, why_errored
from ratchet.evalsets.scorers.judge import ModelScorer
from ratchet.evalsets.suite import Suite
from ratchet.gating.allowance import Allowance
from ratchet.gating.trials import OutOfBudget, Stage, Trial, Trials, run_id
from ratchet.metadata import RunMeta
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Run, known_sum
from ratchet.spec import AgentSpec
from ratchet.transcript import call_text

Tick = Callable[[], None]  # called for each episode
Progress = Callable[[str, int | None], AbstractContextManager[Tick]]  # shows a bar, given its label and total
_RETRIES = 2


class StoreEvaluator:
    """The `Evaluator` that runs real episodes and keeps them in the store."""

    def __init__(
        self, runner: Runner, suite: Suite, store: Store, *, budget: Allowance, seed: int, tick: Tick
    ) -> None:
        self.suite, self.store, self.budget, self.repeats = suite, store, budget, suite.repeats
        self.runner, self._checkpoint = runner, budget.checkpoint
        self._by_score = suite.project.config.optimize.metric == "score"
        self._tick = tick
        self._order = random.Random(f"arms {seed}")
        self._runs = {run.id: run for run in store.runs() if run.meta.get("optimize") == self._checkpoint.id}
        paid = store.query(
            "SELECT id FROM data.episodes WHERE run_id IN (SELECT unnest(?)) ORDER BY ep", [[*self._runs, ""]]
        )
        self._trials: dict[str, Trial] = {}
        self._tries: Counter[tuple[str, str, int]] = Counter()  # since this command began
        self._finished = Finished()
        self.errored = self._finished.errored
        for episode in store.episodes([row["id"] for row in paid]):
            self._keep(episode)

    async def measure(
        self, stage: Stage, specs: Sequence[AgentSpec], cases: Sequence[Case], keep: int = 0, repeats: int = 0
    ) -> list[Trials]:
        runs = [run_id(self._checkpoint.id, stage, spec) for spec in specs]
        jobs, tries = [], range(repeats or self.repeats)
        for case in cases:
            mixed = [Job(case, spec, run, n) for spec, run in zip(specs, runs, strict=True) for n in tries]
            jobs += self._order.sample(mixed, len(mixed))  # interleaved, so that drift hits every arm alike
        unpaid = [job for job in jobs if not self._finished.id_of(job)]
        if unpaid and len(unpaid) > self.budget.left() - (keep if stage in ("train", "validation") else 0):
            raise OutOfBudget
        await self._run(stage, unpaid)
        for _ in range(_RETRIES):
            retries = list(filter(self._may_retry, self._finished.remaining(jobs)))
            del retries[max(0, self.budget.left() - keep) :]
            self._tries.update(map(_slot, retries))
            await self._run(stage, retries)
        found: dict[str, dict[str, list[Trial]]] = {run: {} for run in runs}
        for job in sorted(jobs, key=lambda job: job.repeat):
            found[job.run_id].setdefault(job.case.id, []).append(self._trials[self._finished.id_of(job)])
        return [found[run] for run in runs]

    def _may_retry(self, retry: Job) -> bool:
        """After an outage, of the agent's model or a judge's. Any other scorer would only break again."""
        if self._tries[_slot(retry)] >= _RETRIES:
            return False
        scores = retry.to_rescore.current_scores() if retry.to_rescore else ()
        scorers = self.suite.scorers(retry.case)
        return all(isinstance(scorers.get(score.name), ModelScorer) for score in scores if score.error)

    async def _run(self, stage: Stage, jobs: list[Job]) -> None:
        for job in jobs:
            if job.run_id not in self._runs:
                self._open_run(stage, job)
        while jobs:
            if not (room := self.budget.room([job.spec for job in jobs])):
                raise OutOfBudget
            batch, jobs = jobs[:room], jobs[room:]
            # The runner's total is used, since it also holds what judges and simulated users cost.
            before = billed = self.runner.budget.spent
            costs = []
            async for job, episode in self.runner.run(batch):
                self._keep(episode)
                if episode.cost is not None:
                    costs.append((job.spec, episode.cost))
                unknown = episode.cost is None and episode.stop not in UNBILLED
                billed, earlier = self.runner.budget.spent, billed
                self.budget.pay(None if unknown else billed - earlier)
            others = (billed - before - sum(cost for _, cost in costs)) / len(batch)
            for spec, cost in costs:
                self.budget.note(spec, cost + max(0, others))

    def _open_run(self, stage: Stage, job: Job) -> None:
        meta: RunMeta = {
            "optimize": self._checkpoint.id,
            "stage": stage,
            "scorer_hash": self.suite.scorer_hash,
        }
        name = f"{stage}-{job.spec.hash[:6]}-{self._checkpoint.id[:4]}"
        self._runs[job.run_id] = Run(job.run_id, name, "optimize", self.suite.name, job.spec.hash, meta=meta)
        self._checkpoint.update()  # its id must be on disk before its runs are
        self.store.write(runs=[self._runs[job.run_id]])

    def why_errored(self) -> str:
        """Of the first episode that errored for good."""
        return next(map(why_errored, self.errored.values()), "")

    def close(self) -> None:
        self.store.write(runs=[replace(run, finished_at=time.time()) for run in self._runs.values()])

    def _keep(self, episode: Episode) -> None:
        score = episode.score
        if score is not None:
            score = min(1.0, max(0.0, score)) if self._by_score else float(episode.outcome == "passed")
        tokens = known_sum([episode.input_tokens, episode.output_tokens])
        self._trials[episode.id] = Trial(
            episode_id=episode.id,
            score=score,
            cost=episode.cost,
            tokens=tokens,
            latency_ms=episode.latency_ms,
            retried=episode.supersedes is not None,
            error=why_errored(episode) if score is None else None,
            passed=episode.outcome == "passed",
            crash=(episode.error or "It crashed.") if episode.stop == "crashed" else None,
            reached=episode.meta.get("reached"),
            answer=_answer(episode),
        )
        self._finished.add(episode)
        self.budget.episodes += 1
        self._tick()


def _answer(episode: Episode) -> str:
    calls = [call for step in episode.steps if not step.given for call in step.calls]
    return episode.output or ", ".join(map(call_text, calls))


def _slot(job: Job) -> tuple[str, str, int]:
    return job.run_id, job.case.id, job.repeat
