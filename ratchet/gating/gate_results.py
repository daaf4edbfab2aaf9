"""The results of `ratchet gate`, kept in .ratchet/gate."""

from collections.abc import Callable

from ratchet.config import Project
from ratchet.files import state_path, write
from ratchet.gating.holdout_result import FILE_NAME, HoldoutResult, encode, read_all


def save(project: Project, result: HoldoutResult) -> None:
    write(state_path(project.root, "gate") / result.id / FILE_NAME, encode(result).encode())


def load_all(project: Project, warn: Callable[[str], None] = lambda _: None) -> list[HoldoutResult]:
    """Newest first."""
    return read_all(state_path(project.root, "gate"), HoldoutResult, warn)
