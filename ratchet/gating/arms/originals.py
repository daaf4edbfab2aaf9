"""Notices when an agent in a copy reaches the user's own data, by a path that could not be redirected."""

from pathlib import Path

from ratchet.errors import CannotJudge
from ratchet.gating.arms.copies import Tree

_DATABASES = (".db", ".sqlite", ".sqlite3", ".duckdb")
_OTHER_DATA = (".json", ".csv", ".tsv", ".parquet", ".xlsx", ".pkl", ".pickle")
_MOST = 200  # files, as each is looked at after every episode


class OriginalData:
    """Databases, and ignored data files. Logs and source are left out: a person may be writing those."""

    def __init__(self, tree: Tree) -> None:
        ignored = [name for name in tree.unversioned if not Path(name).name.startswith(".")]
        files = [
            path for path in tree.files_in([*tree.files, *tree.unversioned]) if path.suffix in _DATABASES
        ]
        files += [path.with_name(f"{path.name}-wal") for path in files]  # where SQLite writes first
        files += [path for path in tree.files_in(ignored) if path.suffix in _OTHER_DATA]
        self._marks = {path: _mark(path) for path in files[:_MOST]}

    def refuse_if_changed(self) -> None:
        for path, mark in self._marks.items():
            if _mark(path) != mark:
                raise CannotJudge(
                    f"Stopped, as {path} changed while the agent ran in a copy. If the agent wrote it, both "
                    "arms share it: name it by a path from the project's folder. If another program did, "
                    "stop that program, or list the file under `optimize.not_copied`."
                )


def _mark(path: Path) -> tuple[int, int] | None:
    """None if it is missing or empty, as a reader may leave a write-ahead log."""
    try:
        found = path.stat()
    except OSError:
        return None
    return (found.st_size, found.st_mtime_ns) if found.st_size else None
