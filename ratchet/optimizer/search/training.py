"""Gathers the evidence for a round: training episodes, and imported ones that match no held-out case."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from ratchet.analyzer.audit.notebook import load_notebook
from ratchet.analyzer.report import Report, Scope
from ratchet.cases import Case
from ratchet.config import Config
from ratchet.errors import CannotJudge
from ratchet.evalsets.duplicates import rewordings
from ratchet.evalsets.running.runner import why_errored
from ratchet.evalsets.suite import Suite
from ratchet.evalsets.traffic.sampling import origin_of, origins
from ratchet.gating.allowance import Allowance
from ratchet.gating.trials import Evaluator, OutOfBudget
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.optimizer.search.constraints import HeldOutText, TextRules
from ratchet.personal import disguise
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Run
from ratchet.spec import AgentSpec

MOST_IMPORTED = 2000


class Training(Protocol):
    """Where a search gets its evidence."""

    def known(self, spec: AgentSpec) -> int:
        """The training cases whose episodes cost nothing."""
        ...

    async def evidence(self, spec: AgentSpec, most: int, keep: int) -> Evidence:
        """It runs at most `most` cases, and leaves `keep` episodes of the budget."""
        ...


@dataclass(kw_only=True)
class SuiteTraining:
    """A suite's training cases, and any imported episodes."""

    store: Store
    suite: Suite
    cases: Sequence[Case]
    imported: Sequence[str]  # episode ids
    evaluator: Evaluator
    budget: Allowance
    rules: TextRules

    def known(self, spec: AgentSpec) -> int:
        return len(stored_episodes(self.store, self.suite, spec, self.cases))

    async def evidence(self, spec: AgentSpec, most: int, keep: int) -> Evidence:
        ids = stored_episodes(self.store, self.suite, spec, self.cases)
        fresh = [case for case in self.cases if case.id not in ids][: max(0, most - len(ids))]
        before = self.budget.episodes
        (trials,) = await self.evaluator.measure("train", [spec], fresh, keep=keep, repeats=1)
        ids |= {case: found[0].episode_id for case, found in trials.items()}
        own = self.store.episodes(list(ids.values()))
        if self.cases and all(episode.outcome == "errored" for episode in own):
            if self.budget.checkpoint.get("round 0", None) is None:
                self.budget.checkpoint.finish()  # or the errors would count against the next attempt's budget
            elif self.budget.episodes == before:  # resumed, with no retry left
                raise OutOfBudget
            raise CannotJudge(f"Every training episode errored. {why_errored(own[0])}")
        read = set(ids.values())  # `--from` may name the run that these came from
        episodes = own + self.store.episodes([name for name in self.imported if name not in read])
        self.rules.learn(episodes)
        return evidence_from(self.store, self.suite, spec, self.cases, episodes)


def evidence_from(
    store: Store, suite: Suite, spec: AgentSpec, train: Sequence[Case], episodes: Sequence[Episode]
) -> Evidence:
    return dataclasses.replace(
        evidence_in(episodes, store, suite.project.config, spec),
        cases=[replace(case, place="") for case in train],
        no_answer={case.hash for case in train if not suite.expects_an_answer(case)},
    )


def evidence_in(episodes: Sequence[Episode], store: Store, config: Config, spec: AgentSpec) -> Evidence:
    report = Report(store, Scope(episodes=[episode.id for episode in episodes]), config, for_proposer=True)
    return Evidence(
        config=config.optimize,
        spec=spec,
        cases=(),
        episodes=episodes,
        patterns=[p for p in report.patterns if p.primary or p.unexplained or p.unscored],
        failures=[*report.failures, *report.flagged],
        tool_stats=report.tools,
    )


def stored_episodes(store: Store, suite: Suite, spec: AgentSpec, train: Sequence[Case]) -> dict[str, str]:
    """Ids of episodes that earlier runs of this agent and these scorers already paid for, by case id."""
    runs = [run.id for run in store.runs() if run.meta.get("scorer_hash") == suite.scorer_hash]
    found = store.query(
        """SELECT case_hash, arg_max(id, ep) AS id FROM episodes
        WHERE agent_hash = ? AND split = 'train' AND outcome IN ('passed', 'failed')
            AND run_id IN (SELECT unnest(?))
        GROUP BY ALL""",
        [spec.hash, [*runs, ""]],
    )
    by_hash = {row["case_hash"]: row["id"] for row in found}
    return {case.id: by_hash[case.hash] for case in train if case.hash in by_hash}


def imported_episodes(store: Store, run: Run, suite: Suite, held_out: HeldOutText) -> tuple[list[str], int]:
    """Ids of the run's episodes that may teach, and how many were dropped for matching a held-out case.

    Of a large run, the latest failures, findings and complaints are read, and as many others to compare.
    """
    flagged = [name for name, finding in load_notebook(store.project.root).findings.items() if finding.failed]
    found = store.query(
        """SELECT id FROM (
            SELECT id, ep,
                outcome = 'failed' OR id IN (SELECT unnest(?::VARCHAR[]))
                OR id IN (SELECT episode_id FROM scores WHERE source = 'feedback') AS telling
            FROM episodes WHERE run_id = ? AND outcome <> 'errored')
        QUALIFY row_number() OVER (PARTITION BY telling ORDER BY ep DESC) <= ? ORDER BY ep""",
        [flagged, run.id, MOST_IMPORTED // 2],
    )
    hidden = [case for case in suite.cases if case.split != "train"]
    marks = {mark for case in hidden for mark in (case.id, case.hash)}
    groups = {case.group for case in hidden if case.group}
    sampled = origins(hidden)
    kept = []
    episodes = store.episodes([row["id"] for row in found])
    reworded = rewordings([episode.input for episode in episodes], hidden)
    for episode in episodes:
        said = [step.content for step in episode.steps if step.kind == "user"]
        group = episode.group, disguise(episode.group)
        named = episode.case_id in marks or episode.case_hash in marks or not groups.isdisjoint(group)
        quoted = any(held_out.is_request(text) or held_out.found_in(text) for text in said)
        if not (named or quoted or episode.input in reworded or origin_of(episode) in sampled):
            kept.append(episode.id)
    return kept, len(found) - len(kept)
