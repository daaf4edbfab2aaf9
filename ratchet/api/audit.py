"""`ratchet.audit`, and what a person can do to its patterns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from ratchet.analyzer.audit.auditing import Audit, in_random_order
from ratchet.analyzer.audit.notebook import AuditPattern, editing, load_notebook
from ratchet.analyzer.audit.shares import (
    AuditResult,
    CorrectedFailures,
    PatternShare,
    ReaderAgreement,
    SampleFindings,
    sample_findings,
)
from ratchet.analyzer.report import Report, Scope
from ratchet.api.terminal import note, progress
from ratchet.api.waiting import wait
from ratchet.config import Project
from ratchet.config.analyst import Analyst
from ratchet.errors import RatchetError
from ratchet.evalsets.judges.agreement import Judged, agreement_of
from ratchet.evalsets.judges.labels import known_labels, unit_of
from ratchet.evalsets.judges.sample import correct, random_labels
from ratchet.recorder.store.reviews import load_review
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Run, Score
from ratchet.reporting.audit import estimate_sentence
from ratchet.results import PathLike, RunReference

SAMPLE = 200
_SCORER = "audit"

Moment = float | datetime | None


def audit(
    run: RunReference | None = None,
    *,
    folder: PathLike = ".",
    model: str | None = None,
    sample: int = SAMPLE,
    max_cost: float | None = None,
    estimate: bool = False,
    since: Moment = None,
    until: Moment = None,
    advance: Callable[[], object] | None = None,
) -> AuditResult:
    """Have the analyst read a random sample of a run, by default the latest, and group what it finds.

    With `estimate`, no model is asked: the result holds the estimate, and what earlier audits found.
    `since` and `until` narrow the run to a window. `advance` is called for each reply, in place of a bar.
    """
    if sample < 1:
        raise RatchetError("--sample should be 1 or more.")
    project = Project.load(Path(folder), required=False)
    store = Store(project)
    chosen = store.run(run)
    analyst = analyst_for(store, chosen, model)
    every = in_random_order(store, Scope(runs=[chosen.id], since=since, until=until))
    if not every:
        raise RatchetError(
            f"Run {chosen.title} has no conversation to read: none that has messages, did not "
            "error and is in the time asked for."
        )
    reading = Audit(store, analyst, every[:sample], max_cost=max_cost)
    if estimate:
        expected = reading.estimate()
        return replace(_result(store, chosen, reading.covered, len(every)), estimate=expected)
    run_audit(reading, advance)
    if since is None and until is None:
        with editing(project.root) as notebook:
            if len(reading.covered) >= len(notebook.samples.get(chosen.id, ())):
                notebook.samples[chosen.id] = reading.covered
    found = _result(store, chosen, reading.covered, len(every))
    return replace(
        found,
        requests=reading.requests,
        cost=reading.cost,
        capped=reading.capped,
        outage=reading.outage,
        why_unread=reading.why_unread if found.unread else "",
    )


def analyst_for(store: Store, run: Run, model: str | None) -> Analyst:
    """An agent of the user's own names its model only in its requests."""
    select = "SELECT mode(model) AS model FROM data.episodes WHERE run_id = ?"
    logged = store.query(select, [run.id])[0]["model"] if store.project.config.agent.external else None
    return store.project.analyst(model, logged=logged)


def run_audit(reading: Audit, advance: Callable[[], object] | None = None) -> None:
    """Says the cost first."""
    expected = reading.estimate()
    if advance or not expected.requests:
        wait(reading.run(advance or (lambda: None)))
        return
    note(estimate_sentence(expected))
    with progress("Reading", expected.requests) as tick:
        wait(reading.run(tick))


def stored_audit(project: Project, run_id: str) -> AuditResult | None:
    """The largest audit of the run so far, under the patterns as they now are. It asks no model."""
    if not (sample := load_notebook(project.root).samples.get(run_id)):
        return None
    store = Store(project)
    select = "SELECT count(*) AS n FROM episodes WHERE run_id = ? AND outcome <> 'errored' AND steps > 0"
    return _result(store, store.run(run_id), sample, store.query(select, [run_id])[0]["n"])


def rename_pattern(project: Project, pattern: str, title: str) -> AuditPattern:
    with editing(project.root) as notebook:
        return notebook.rename(pattern, title)


def merge_patterns(project: Project, pattern: str, into: str) -> AuditPattern:
    with editing(project.root) as notebook:
        return notebook.merge(pattern, into)


def mark_pattern(project: Project, pattern: str, *, is_fault: bool) -> AuditPattern:
    with editing(project.root) as notebook:
        return notebook.mark(pattern, is_fault=is_fault)


def _result(store: Store, run: Run, sample: Sequence[str], conversations: int) -> AuditResult:
    found = sample_findings(load_notebook(store.project.root), sample)
    episodes = [
        Episode(e.id, scores=e.scores, case_id=e.case_id, group=e.group, stop=e.stop)
        for e in store.episodes_in_turn(sample)
    ]
    if {"passed", "failed"} <= {episode.outcome for episode in episodes}:
        found = replace(found, patterns=_against_outcomes(store, sample, found.patterns))
    corrected, agreement = _against_labels(store, run, episodes, found)
    return AuditResult(
        **vars(found),
        run_id=run.id,
        conversations=conversations,
        corrected=corrected,
        agreement=agreement,
        store=store,
        run=run,
    )


def _against_outcomes(
    store: Store, sample: Sequence[str], patterns: Sequence[PatternShare]
) -> list[PatternShare]:
    """With the test that `analyze` gives every pattern. It leaves out one that only passes show."""
    tested = {p.id: p for p in Report(store, Scope(episodes=sample), store.project.config).patterns}
    return [
        replace(p, failed=test.failed, passed=test.passed, significant=test.significant)
        if (test := tested.get(p.id))
        else replace(p, failed=0, passed=p.conversations, significant=False)
        for p in patterns
    ]


def _against_labels(
    store: Store, run: Run, episodes: Sequence[Episode], found: SampleFindings
) -> tuple[CorrectedFailures | None, ReaderAgreement | None]:
    """The audit is taken as a judge of the sample, and checked as one."""
    review = load_review(store, run.id)
    labels = known_labels({episode.id: episode for episode in episodes}, review)
    verdicts = {finding.episode: not finding.failed for finding in found.findings}
    judged = {
        e.id: Episode(e.id, scores=(Score(_SCORER, verdicts.get(e.id)),), case_id=e.case_id, group=e.group)
        for e in episodes
    }
    population, drawn = random_labels(judged, labels, review, _SCORER, declared=False)
    agreed = agreement_of(
        _SCORER, [Judged(e, unit_of(judged[e]), labels[e].passed, verdicts.get(e)) for e in drawn]
    )
    agreement = (
        None
        if agreed is None
        else ReaderAgreement(
            agreed.agreement, agreed.interval, agreed.episodes, agreed.kappa, agreed.disagreements
        )
    )
    passes = correct([judged[e] for e in population], {e: labels[e].passed for e in drawn}, _SCORER)
    if passes is None:
        return None, agreement
    low, high = passes.interval
    return CorrectedFailures(1 - passes.rate, (1 - high, 1 - low), passes.labels), agreement
