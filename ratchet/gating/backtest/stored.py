"""The results of backtests, and the replies of unfinished ones, kept in .ratchet/backtests."""

from collections.abc import Callable, Collection
from pathlib import Path

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.files import state_path, write
from ratchet.gating.backtest.figures import ChangedDecision, Shift
from ratchet.gating.holdout_result import FILE_NAME, HoldoutResult, encode, read_all

_PRUNED = "(pruned)"


def journal_path(project: Project, checkpoint_id: str) -> Path:
    return _folder(project) / f"{checkpoint_id}.jsonl"


def save(project: Project, result: HoldoutResult) -> None:
    write(_folder(project) / result.id / FILE_NAME, encode(result).encode())


def load_all(project: Project, warn: Callable[[str], None] = lambda _: None) -> list[HoldoutResult]:
    """Newest first."""
    return read_all(_folder(project), HoldoutResult, warn)


def forget(project: Project, episode_ids: Collection[str]) -> None:
    """Remove what was quoted from these conversations. Verdicts and figures stay."""
    for journal in _folder(project).glob("*.jsonl"):  # a reply does not say which conversation it is to
        journal.unlink(missing_ok=True)
    for result in load_all(project):
        if (unquoted := _unquoted(result, episode_ids)) != result:
            save(project, unquoted)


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
