"""The results of `ratchet gate` and `ratchet backtest`, kept under .ratchet."""

from collections.abc import Callable
from typing import Literal

from ratchet.config import Project
from ratchet.files import state_path, write
from ratchet.gating.holdout_result import FILE_NAME, HoldoutResult, encode, read_all

ResultKind = Literal["gate", "backtests"]


def save(project: Project, result: HoldoutResult) -> None:
    folder = state_path(project.root, "backtests" if result.backtest else "gate")
    write(folder / result.id / FILE_NAME, encode(result).encode())


def load_all(
    project: Project, warn: Callable[[str], None] = lambda _: None, *, kind: ResultKind = "gate"
) -> list[HoldoutResult]:
    """Newest first."""
    return read_all(state_path(project.root, kind), HoldoutResult, warn)
