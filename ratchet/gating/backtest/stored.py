"""Where the replies of unfinished backtests wait, and what `prune` takes out of those and of results."""

from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.files import state_path
from ratchet.gating import gate_results
from ratchet.gating.backtest.figures import ChangedDecision, Shift
from ratchet.gating.holdout_result import HoldoutResult

_PRUNED = "(pruned)"


def journal_path(project: Project, checkpoint_id: str) -> Path:
    return _folder(project) / f"{checkpoint_id}.jsonl"


def forget(project: Project, episode_ids: Collection[str]) -> None:
    """Remove what was quoted from these conversations. Verdicts and figures stay."""
    for journal in _folder(project).glob("*.jsonl"):  # a reply does not say which conversation it is to
        journal.unlink(missing_ok=True)
    for result in gate_results.load_all(project, kind="backtests"):
        if (unquoted := _unquoted(result, episode_ids)) != result:
            gate_results.save(project, unquoted)


def _unquoted(result: HoldoutResult, gone: Collection[str]) -> HoldoutResult:
    def by_case(texts: dict[str, str]) -> dict[str, str]:
        return {case: _PRUNED if case in gone else text for case, text in texts.items()}

    def of_shift(shift: Shift) -> Shift:
        examples = (
            ChangedDecision(one.episode, one.step, _PRUNED, _PRUNED, _PRUNED) if one.episode in gone else one
            for one in shift.examples
        )
        return replace(shift, examples=tuple(examples))

    figures = result.backtest
    return replace(
        result,
        asks=by_case(result.asks),
        new_errors=by_case(result.new_errors),
        example=None if any(case in gone for case in result.fixed) else result.example,
        backtest=figures and replace(figures, shifts=tuple(map(of_shift, figures.shifts))),
    )


def _folder(project: Project) -> Path:
    return state_path(project.root, "backtests")
