"""One `ratchet eval`: run a plan, count the outcomes, and put them through the gate."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from ratchet.evalsets.running.checks import Checker, FreshEpisodes
from ratchet.evalsets.running.plan import Plan
from ratchet.evalsets.running.result import EvalResult
from ratchet.evalsets.running.runner import Job, Runner, Stopped
from ratchet.evalsets.running.tally import Tally
from ratchet.gating.ci import build as gate
from ratchet.gating.ci.baseline import Baseline
from ratchet.gating.ci.build import Check
from ratchet.recorder.store.store import Store
from ratchet.records import Episode
from ratchet.stats.usage import usage_of
from ratchet.text import listed, plural

FLUSH_STEPS = 10_000


class Evaluation:
    """Runs a plan's episodes, counts their outcomes as they come, and then makes the checks."""

    def __init__(
        self,
        plan: Plan,
        store: Store,
        *,
        fail_under: float | None,
        baseline: Baseline | None,
        keep_rows: bool,
    ) -> None:
        self.plan, self.store = plan, store
        self.tally = Tally(plan, store.redact, keep_rows=keep_rows)
        self._max_errored = plan.project.config.max_errored
        overlap = baseline.overlap(plan.suite, plan.cases, self._max_errored) if baseline else None
        self._checker = Checker(plan, self.tally, store.redact, fail_under, overlap)
        self.checks, self.notes = self._checker.checks, self._checker.notes
        self._earlier: dict[tuple[str | None, int], Episode | None] = {}  # only errored ones are kept

    def load_finished(self) -> None:
        """Count what the run already holds. Its errored episodes will be run again."""
        for episode in self.store.run_episodes(self.plan.run.id):
            errored = episode.outcome == "errored"
            self._earlier[episode.case_id, episode.repeat] = episode if errored else None
            if not errored:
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
            baseline=self._checker.baseline,
            broken=self._checker.broken,
            notes=self.notes,
            examples=self.tally.examples,
            store=self.store,
        )

    async def run(self, runner: Runner, advance: Callable[[], None], announce: Callable[[str], None]) -> None:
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
        self.checks.append(gate.check_errors(summary, self._max_errored))
        if summary.pass_rate is None and self._checker.fail_under is None:
            self.notes.append("Give the cases `expected` or `expected_calls`, or give the suite scorers.")
        if summary.errored:
            self.notes.append(f"To run only the errored episodes again: {self.resume_command}")
        if not self._checker.status:
            await self._checker.judge(FreshEpisodes(self.plan, self.store, runner, announce))

    async def _run_jobs(self, runner: Runner, advance: Callable[[], None]) -> None:
        """The spool is flushed along the way, since one flush at the end would take memory in proportion."""
        unflushed, flushing = 0, None
        with ThreadPoolExecutor(1) as background:
            async for _, episode in runner.run(self._jobs()):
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

    def _jobs(self) -> Iterator[Job]:
        for job in self.plan.jobs():
            if (key := (job.case.id, job.repeat)) not in self._earlier:
                yield job
            elif errored := self._earlier[key]:
                yield job.again(errored)
