"""Puts a finished run through the CI checks, and runs the fresh episodes that they ask for."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ratchet.errors import CannotJudge
from ratchet.evalsets.running.eval_plan import Plan
from ratchet.evalsets.running.evaluation import Evaluation
from ratchet.evalsets.running.run_checks import Check, exit_status
from ratchet.evalsets.running.runner import Job, Runner, why_errored
from ratchet.gating.ci import drops
from ratchet.gating.ci.baseline import Baseline, Overlap, differences
from ratchet.gating.ci.broken_slices import check_slices
from ratchet.gating.ci.build import Counts, Fresh, check_must_pass, check_rate
from ratchet.metadata import RunMeta
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.stats.summary import CaseCounts
from ratchet.text import listed, plural, quoted_request, shorten


class FreshEpisodes:
    """They form a run of their own, and leave the first one's counts alone."""

    def __init__(self, plan: Plan, store: Store, runner: Runner, announce: Callable[[str], None]) -> None:
        self._plan, self._store, self._runner, self._announce = plan, store, runner, announce
        first = plan.run
        name = f"{first.title}-confirmation"
        meta: RunMeta = {"confirms": first.id}
        self._run = Run(name=name, kind="run", suite=first.suite, agent_hash=first.agent_hash, meta=meta)
        self._cases = {case.id: case for case in plan.cases}
        self._repeats: dict[str, int] = dict.fromkeys(self._cases, first.meta["repeats"])
        self.error: str | None = None

    async def __call__(self, ids: Sequence[str]) -> Counts:
        self._announce(f"Confirming on {plural(len(ids), 'fresh episode')}.")
        jobs = [Job(self._cases[i], self._plan.spec, self._run.id, self._repeats[i], fresh=True) for i in ids]
        self._store.write(runs=[self._run])
        counts = {}
        async for job, episode in self._runner.run(jobs):
            self._repeats[job.case.id] += 1
            counts[job.case.id] = CaseCounts(job.case.unit, 0, 0, 0, 0).with_one(episode.outcome)
            if episode.outcome == "errored":
                self.error = why_errored(episode)
        self._store.write(runs=[replace(self._run, finished_at=time.time())])
        return counts


class Checker:
    """Makes the checks of one evaluation, and adds what they found to it."""

    def __init__(self, evaluation: Evaluation, fail_under: float | None, baseline: Baseline | None) -> None:
        """Refuses a baseline that does not fit, before anything is spent."""
        self.evaluation, self.fail_under = evaluation, fail_under
        self.plan, self.tally, self.redact = evaluation.plan, evaluation.tally, evaluation.store.redact
        self.checks, self.notes = evaluation.checks, evaluation.notes
        self.max_errored = self.plan.project.config.max_errored
        self.overlap = baseline and baseline.overlap(self.plan.suite, self.plan.cases, self.max_errored)

    async def judge(self, runner: Runner, announce: Callable[[str], None]) -> None:
        if not self.plan.cases or exit_status(self.checks):
            return
        fresh = FreshEpisodes(self.plan, self.evaluation.store, runner, announce)
        if self.fail_under is not None:
            self.checks.append(check_rate(self.tally.summary, self.fail_under))
        name = "must-pass"
        try:
            if ids := [case.id for case in self.plan.cases if case.must_pass]:
                check, broken = await check_must_pass(ids, self.tally.counts, fresh, self._names)
                self.evaluation.broken = broken
                self.checks.append(check)
            name = "baseline"
            if self.overlap:
                await self._compare(self.overlap, fresh)
        except CannotJudge as error:
            self.checks.append(Check(name, "unjudged", self.redact(str(error))))
        if fresh.error and exit_status(self.checks) == 3:
            self.notes.append(f"A fresh episode errored: {shorten(self.redact(fresh.error), 400)}")

    async def _compare(self, overlap: Overlap, fresh: Fresh) -> None:
        self.notes += differences(overlap, self._names)
        if labels := overlap.labels + self.tally.labels:
            self.notes.append(
                f"The baseline check left out {plural(labels, 'label')}: scorers judge both runs."
            )
        before = overlap.counts
        counts, erroring = await drops.retry_errors(
            before, self.tally.unlabelled, fresh, self.tally.unscorable
        )
        if erroring:
            self.checks.append(drops.check_new_errors(erroring, before, counts, self._names))
        found = await drops.find_regression(before, counts, fresh, self.max_errored)
        self.checks.append(drops.check_regression(found, self._names, self._remedy(overlap)))
        slices = found.drop.slices(self.tally.slices)
        broken = None
        if found.finding != "confirmed":
            broken = await check_slices(self.tally.slices | self._groups(), slices, before, counts, fresh)
            self.checks += [broken] if broken else []
        if not broken:
            worse = [one for one in slices if one.worse][:5]
            self.notes += [f"Clearly worse in this run: {one.name}, {one}." for one in worse]
        drop = found.detectable_drop
        self.notes.append(
            f"This suite would catch a drop of about {drop * 100:.0f} points or more, 4 times in 5."
            if drop
            else "This suite is too small to catch a drop reliably. Add cases, or use `must_pass`."
        )
        self.evaluation.baseline = {
            "regression": found.finding == "confirmed" or bool(broken and broken.status == "failed"),
            "cases": len(found.drop.differences),
            "wins": sum(difference > 0 for difference in found.drop.differences),
            "losses": sum(difference < 0 for difference in found.drop.differences),
            "delta": found.drop.delta,
            "p_value": found.drop.p_value,
            "detectable_drop": drop,
            "fresh_episodes": found.fresh_episodes,
            "worse": found.drop.worse,
            "slices": slices,
            "new_errors": erroring,
            "labels_left_out": labels,
            "changed": overlap.changed,
            "new": overlap.new,
            "missing": overlap.missing,
        }

    def _groups(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for case in self.plan.cases:
            if case.group:
                groups[f"group {self.redact(case.group)}"].append(case.id)
        return groups

    def _names(self, ids: Sequence[str]) -> str:
        cases = {case.id: case for case in self.plan.cases}
        return listed(ids, 5, lambda case: quoted_request(case, self.redact(cases[case].text)))

    def _remedy(self, overlap: Overlap) -> str:
        """How to give the baseline check more units."""
        cases = self.plan.cases
        advice = []
        if "shard" in self.plan.run.meta:
            advice.append("Merge the shards, and check the merged run with --resume.")
        elif len(cases) < len(self.plan.suite.cases):
            advice.append("Select more of the suite.")
        if overlap.changed or overlap.new:
            advice.append("Save a baseline that has today's cases.")
        if (units := len({case.unit for case in cases})) < len(cases):
            advice.append(
                f"A `group` or a set of duplicates counts once, so {len(cases):,} cases are "
                f"{plural(units, 'group')}: add different cases, or split groups whose cases are independent."
            )
        return " ".join(advice or ["Add cases, or check these with `must_pass` or --fail-under."])
