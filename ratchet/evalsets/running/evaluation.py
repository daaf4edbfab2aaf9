"""One `ratchet eval`: run a plan and count the outcomes."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from ratchet.evalsets.running.eval_plan import Plan
from ratchet.evalsets.running.experiment import Finished
from ratchet.evalsets.running.result import EvalResult
from ratchet.evalsets.running.run_checks import Check, check_errors, check_path
from ratchet.evalsets.running.runner import Runner, Stopped
from ratchet.evalsets.running.tally import Tally
from ratchet.recorder.store.store import Store
from ratchet.stats.spending import usage_of
from ratchet.text import listed, plural

FLUSH_STEPS = 10_000


class Evaluation:
    """Runs a plan's episodes, and counts their outcomes as they come. `gating.ci` adds its checks."""

    def __init__(self, plan: Plan, store: Store, *, keep_rows: bool) -> None:
        self.plan, self.store = plan, store
        self.tally = Tally(plan, store.redact, keep_rows=keep_rows)
        self.checks: list[Check] = []
        self.notes: list[str] = []
        self.baseline: dict[str, Any] | None = None  # the comparison with it
        self.broken: list[str] | None = None  # must-pass cases
        self._finished = Finished()

    def load_finished(self) -> None:
        """Count what the run already holds. Its errored episodes will be run again."""
        for episode in self.store.run_episodes(self.plan.run.id):
            self._finished.add(episode)
            if episode.outcome != "errored":
                self.tally.add(episode)

    @property
    def remaining(self) -> int:
        return (self.plan.run.planned or 0) - self.tally.summary.episodes

    def result(self) -> EvalResult:
        run = self.plan.run
        return EvalResult(
            **vars(self.tally.summary),
            run_id=run.id,
            name=run.name,
            suite=run.suite,
            agent_hash=run.agent_hash,
            model=self.plan.spec.model or None,
            planned=run.planned,
            cached=self.tally.cached,
            mean_score=self.tally.mean_score,
            scorers=dict(self.tally.scorers),
            slices=self.tally.slice_rates(),
            classification=self.tally.confusions.result(),
            usage=usage_of(self.tally.spent),
            checks=self.checks,
            baseline=self.baseline,
            broken=self.broken,
            notes=self.notes,
            examples=self.tally.examples,
            store=self.store,
        )

    async def run(self, runner: Runner, advance: Callable[[], None]) -> None:
        run = self.plan.run
        self.store.write(runs=[run])
        try:
            await self._run_jobs(runner, advance)
        except Stopped as stop:
            self.stop(str(stop))
            return
        self.store.write(runs=[msgspec.structs.replace(run, finished_at=time.time())])
        summary = self.tally.summary
        if not self.plan.cases:
            self.notes.append("This shard has no case to run. Merge it with the others as usual.")
            return
        if runner.replays and summary.errored:
            missed = [case for case, counts in self.tally.counts.items() if counts.errored]
            self.checks.append(Check("replay", "unjudged", f"Could not be replayed: {listed(missed)}."))
            return
        self.checks.append(check_errors(summary, self.plan.project.config.max_errored))
        if any(case.recorded_path for case in self.plan.cases):
            left = self.tally.left_the_path
            self.checks.append(check_path(left, summary.episodes, self.plan.project.config.max_errored))
        if summary.pass_rate is None and not self.tally.left_the_path:
            self.notes.append("Give the cases `expected` or `expected_calls`, or give the suite scorers.")
        if summary.errored:
            self.notes.append(f"To run only the errored episodes again: {self.resume_command}")

    async def _run_jobs(self, runner: Runner, advance: Callable[[], None]) -> None:
        """The spool is flushed along the way, since one flush at the end would take memory in proportion."""
        unflushed, flushing = 0, None
        with ThreadPoolExecutor(1) as background:
            async for _, episode in runner.run(self._finished.remaining(self.plan.jobs())):
                self.tally.add(episode)
                advance()
                unflushed += len(episode.steps) + 1
                if unflushed >= FLUSH_STEPS and (flushing is None or flushing.done()):
                    unflushed, flushing = 0, background.submit(self.store.flush)  # a failure loses nothing

    def stop(self, why: str) -> None:
        """An unfinished run is never green."""
        self.checks.append(Check("unfinished", "unjudged", self.store.redact(why)))
        self.notes.append(f"{plural(self.remaining, 'episode')} to go. Continue with: {self.resume_command}")

    @property
    def resume_command(self) -> str:
        return f"ratchet eval --resume {self.plan.run.id}"
