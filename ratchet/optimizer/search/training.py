"""Gathers the evidence for a round: training episodes, and imported ones that match no held-out case."""

from collections.abc import Sequence

from msgspec.structs import replace

from ratchet.analyzer.audit.notebook import load_notebook
from ratchet.analyzer.report import Report, Scope
from ratchet.cases import Case
from ratchet.evalsets.duplicates import rewordings
from ratchet.evalsets.suite import Suite
from ratchet.evalsets.traffic.sampling import origin_of, origins
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.optimizer.search.constraints import HeldOutText
from ratchet.personal import disguise
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Run
from ratchet.spec import AgentSpec

MOST_IMPORTED = 2000


def evidence_from(
    store: Store, suite: Suite, spec: AgentSpec, train: Sequence[Case], episodes: Sequence[Episode]
) -> Evidence:
    config = suite.project.config
    report = Report(store, Scope(episodes=[episode.id for episode in episodes]), config, for_proposer=True)
    return Evidence(
        config=config.optimize,
        spec=spec,
        cases=[replace(case, place="") for case in train],
        episodes=episodes,
        patterns=[p for p in report.patterns if p.primary or p.unexplained or p.unscored],
        failures=[*report.failures, *report.flagged],
        tool_stats=report.tools,
        no_answer={case.hash for case in train if not suite.expects_an_answer(case)},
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
