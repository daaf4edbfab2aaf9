"""Everything that has been tested: proposals, gated changes, backtests, and runs or models compared."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ratchet.analyzer.audit.notebook import notebook_version
from ratchet.analyzer.compare import Comparison
from ratchet.analyzer.model_runs import against_first, differ_only_in_model, latest_by_model, run_usage
from ratchet.api.compare import compare
from ratchet.api.proposals import list_proposals, show_proposal
from ratchet.api.workspace import RunState, Workspace
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.files import state_path
from ratchet.gating import gate_results
from ratchet.gating.gate_results import ResultKind
from ratchet.gating.holdout_result import FILE_NAME, HoldoutResult
from ratchet.gating.ledger import FOLDER
from ratchet.optimizer.proposals.proposals import Proposal, load_all
from ratchet.reporting.comparison import of_comparison
from ratchet.reporting.verdict import VerdictReport
from ratchet.reporting.verdict_wording import of_holdout
from ratchet.stats.spending import Usage
from ratchet.text import shorten

__all__ = ["Comparison", "ModelRun", "Proposal", "Tested"]

_MOST_MODELS = 12
_STORED: tuple[ResultKind, ...] = ("gate", "backtests")


@dataclass(frozen=True)
class Tested:
    """A change, and its verdict as it stands now."""

    kind: str  # "proposals", or one of `_STORED`
    result: HoldoutResult
    report: VerdictReport
    stale: bool = False  # the files that it was tested on have changed


def tested_changes(project: Project, warn: Callable[[str], None]) -> list[Tested]:
    """Newest first. `warn` is told of any that is damaged."""
    found = [
        Tested("proposals", v.proposal, v.report(), bool(v.stale)) for v in list_proposals(project, warn)
    ]
    found += [one for kind in _STORED for one in _stored(project, kind, warn)]
    return sorted(found, key=lambda one: -one.result.created_at)


def tested_change(project: Project, kind: str, reference: str) -> Tested:
    """By the start of its id."""
    if kind not in _STORED:
        view = show_proposal(project, reference)
        return Tested("proposals", view.proposal, view.report(), bool(view.stale))
    named = [one for one in _stored(project, kind, lambda _: None) if one.result.id.startswith(reference)]
    if len(named) != 1:
        raise RatchetError(f"No single result is called {shorten(reference, 40)!r}.")
    return named[0]


def _stored(project: Project, kind: ResultKind, warn: Callable[[str], None]) -> list[Tested]:
    return [Tested(kind, one, of_holdout(one)) for one in gate_results.load_all(project, warn, kind=kind)]


def _result_files(project: Project) -> list[Path]:
    root = project.root
    folders = root / FOLDER, state_path(root, "gate"), state_path(root, "backtests")
    return [path for folder in folders for path in folder.glob(f"*/{FILE_NAME}")]


def count_tested(project: Project) -> int:
    return len(_result_files(project))


def results_version(project: Project) -> Hashable:
    """Differs once a change has been tested or decided on, an audit has found more, or a watch has looked."""
    files = [*_result_files(project), state_path(project.root, "watch.json")]
    stamps = frozenset((path, path.stat().st_mtime_ns) for path in files if path.exists())
    return stamps, notebook_version(project.root)


def all_proposals(project: Project) -> list[Proposal]:
    """Newest first. Unlike `tested_changes`, it runs none of the project's code."""
    return load_all(project, lambda damage: None)


def live_proposals(project: Project) -> list[Proposal]:
    """Those that were not rejected, the ones that passed first."""
    return sorted(
        (one for one in all_proposals(project) if one.status != "rejected"), key=lambda one: not one.passed
    )


def patch_for(proposals: Sequence[Proposal], patterns: Collection[str]) -> Proposal | None:
    """The first that aims at one of the patterns, by id."""
    return next((one for one in proposals if any(target.id in patterns for target in one.targets)), None)


def default_base(workspace: Workspace, new: RunState) -> RunState | None:
    """The run before it, or else the next run of the same suite."""
    same = workspace.history(new, later=True)
    return workspace.previous(new) or next(iter(same[same.index(new) + 1 :]), None)


def comparison(workspace: Workspace, base_id: str, new_id: str) -> Comparison:
    compute = partial(compare, base_id, new_id, folder=workspace.project.root)
    return workspace.keep("comparison", (base_id, new_id), None, compute)


def comparison_report(found: Comparison) -> VerdictReport:
    """Without the cases that changed, which a page lists in full."""
    report = of_comparison(found)
    return replace(report, facts=[fact for fact in report.facts if fact[0] not in ("Fixed", "Broken")])


@dataclass(frozen=True)
class ModelRun:
    model: str
    state: RunState
    usage: Usage
    against_first: Comparison | None


def latest_models(workspace: Workspace, like: RunState, suite: str | None) -> dict[str, RunState]:
    """Each model's latest finished run of the suite or, without one, of the cases of the run `like`."""
    alike = (s for s in workspace.runs.values() if (s.run.suite == suite if suite else s.repeats(like)))
    finished = [s.run for s in alike if s.whole and s.episodes and not s.unfinished]
    found = list(latest_by_model(workspace.store, finished).items())[-_MOST_MODELS:]
    return {model: workspace.runs[run.id] for model, run in found}


def compare_latest(workspace: Workspace, states: dict[str, RunState]) -> tuple[list[ModelRun], bool]:
    """Each against the first, and whether the agents differ only in their models."""
    store, runs = workspace.store, [state.run for state in states.values()]

    def compute() -> tuple[list[ModelRun], bool]:
        found = [None, *against_first(store, runs, workspace.project.config.max_errored)]
        return [
            ModelRun(model, state, run_usage(store, state.run.id), against)
            for (model, state), against in zip(states.items(), found, strict=True)
        ], differ_only_in_model(store, runs)

    return workspace.keep("models", [run.id for run in runs], None, compute)
