"""`ratchet.analyze`."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ratchet.analyzer.browse import run_states
from ratchet.analyzer.compare import previous_run
from ratchet.analyzer.prevalence import Changes
from ratchet.analyzer.report import Pattern, Report, Scope
from ratchet.analyzer.trends import Point
from ratchet.api.terminal import note
from ratchet.config import Config, Project
from ratchet.errors import RatchetError
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.reporting.paths import prepare
from ratchet.results import Frame, PathLike, RunReference, frame_of
from ratchet.stats.summary import Summary

if TYPE_CHECKING:
    from ratchet.api.explain import Explanation


@dataclass(frozen=True)
class Analysis(Summary):
    """Why a run's episodes failed. It also has `tools`, `failures`, `health` and the report's other parts."""

    run_id: str | None = None  # None for all runs
    baseline: str | None = None  # the id of the run that `changes` starts from
    explanation: "Explanation | None" = None
    store: Store = field(kw_only=True, repr=False)
    runs: list[Run] = field(kw_only=True, repr=False)
    report: Report = field(kw_only=True, repr=False)
    before: Report | None = field(kw_only=True, repr=False)

    @property
    def title(self) -> str:
        return f"Run {self.runs[0].title}" if self.run_id else f"All runs ({len(self.runs):,})"

    @property
    def patterns(self) -> list[Pattern]:
        return self.report.patterns

    def pattern(self, reference: str) -> Pattern:
        if pattern := self.report.pattern(reference):
            return pattern
        fix = (
            f"Give its id, or a rank from 1 to {len(self.patterns)}." if self.patterns else "None was found."
        )
        raise RatchetError(f"There is no pattern {reference!r} in these episodes. {fix}")

    @property
    def base_run(self) -> Run | None:
        return self.store.run(self.baseline) if self.baseline else None

    @cached_property
    def changes(self) -> Changes | None:
        return self.report.changes(self.before) if self.before else None

    @property
    def trends(self) -> dict[str, list[Point]]:
        return {"day": self.report.trend("day"), "agent": self.report.trend("agent")}

    def __getattr__(self, part: str) -> Any:
        if part.startswith("_") or not hasattr(Report, part):
            raise AttributeError(f"An analysis has no {part!r}.")
        return getattr(self.report, part)

    def frame(self) -> Frame:
        """One row for each pattern."""
        return frame_of(self.patterns)

    def to_dict(self) -> dict[str, Any]:
        optional = {name: getattr(self, name) for name in ("explanation", "baseline", "changes")}
        return {"run_id": self.run_id} | {k: v for k, v in optional.items() if v} | self.report.to_dict()


def analyze(
    run: RunReference | None = None,
    *,
    folder: PathLike = ".",
    all_runs: bool = False,
    tag: str | None = None,
    baseline: str | None = None,
    mutates: Sequence[str] = (),
    read_only: Sequence[str] = (),
    explain: bool = False,
    model: str | None = None,
    max_requests: int = 120,
    max_cost: float | None = None,
    detectors: Sequence[str] = (),
    html: PathLike | None = None,
) -> Analysis:
    """Find the failure patterns of a run, by default the latest. The arguments are `ratchet analyze`'s."""
    if all_runs and run is not None:
        raise RatchetError("Give a RUN or --all, not both.")
    project = Project.load(Path(folder), required=False)
    analyst = project.analyst(model) if explain else None
    prepare(project, html=html)
    store = Store(project)
    chosen = store.run(run)
    runs = [one for one in store.runs() if one.kind != "optimize"] if all_runs else [chosen]
    base = store.run(baseline) if baseline else None
    if not (base or all_runs) and (previous := previous_run(run_states(store), chosen.id)):
        base = previous.run
    corrections = dict.fromkeys(mutates, True) | dict.fromkeys(read_only, False)
    config = _corrected(project.config, corrections, detectors)
    scope = Scope(runs=[one.id for one in runs], tag=tag)
    report = Report(store, scope, config)
    if tag is not None and not report.summary.episodes:
        raise RatchetError(
            f'No episode here has the tag {tag!r}. List them: ratchet sql "SELECT tags FROM episodes"'
        )
    _check_tools(report, mutates, read_only)
    explanation = None
    if analyst and report.without_cause:
        from ratchet.api.explain import explain as ask_model

        explanation = ask_model(store, report, analyst, max_requests, max_cost)
        report = Report(store, scope, config)  # with the findings that were just stored
    elif explain:
        note("No failure lacks a cause, so no model was asked.")
    found = Analysis(
        **vars(report.summary),
        run_id=None if all_runs else chosen.id,
        baseline=base.id if base else None,
        explanation=explanation,
        store=store,
        runs=runs,
        report=report,
        before=Report(store, Scope(runs=[base.id], tag=tag), config) if base else None,
    )
    if html:
        from ratchet.reporting import page, pages  # these load the runner and the optimizer

        page.save(html, pages.of_analysis(found.title + (f", tag {tag}" if tag else ""), report, store))
    return found


def _corrected(config: Config, mutates: dict[str, bool], detectors: Sequence[str]) -> Config:
    given = config.analysis
    update = {"mutates": given.mutates | mutates, "detectors": (*given.detectors, *detectors)}
    analysis = given.model_copy(update=update)
    return config.model_copy(update={"analysis": analysis})


def _check_tools(report: Report, mutates: Sequence[str], read_only: Sequence[str]) -> None:
    for name in (*mutates, *read_only):
        if name in mutates and name in read_only:
            raise RatchetError(f"{name} is given as both --mutates and --read-only. Keep one.")
        if name not in report.roles:
            close = difflib.get_close_matches(name, report.roles, n=1)
            fix = (
                f"Did you mean {close[0]}?"
                if close
                else f"They use: {', '.join(list(report.roles)[:20]) or 'none'}."
            )
            raise RatchetError(f"These episodes neither call nor expect a tool named {name!r}. {fix}")
