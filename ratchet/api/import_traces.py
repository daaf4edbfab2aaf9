"""`ratchet.import_traces`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.recorder.importers.importing import import_files
from ratchet.recorder.importers.staging import Converter
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.results import Frame, PathLike, frame_of
from ratchet.usercode import load_function


@dataclass(frozen=True)
class ImportResult:
    runs: int  # that gained episodes
    episodes: int  # new ones
    by_run: list[dict[str, Any]]  # `run_id`, `name` and `episodes`
    already_stored: int
    skipped: int = 0  # bad records
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, runs: Sequence[tuple[Run, int]], **rest: Any) -> "ImportResult":
        by_run = [{"run_id": run.id, "name": run.name, "episodes": added} for run, added in runs]
        return cls(sum(added > 0 for _, added in runs), sum(added for _, added in runs), by_run, **rest)

    def frame(self) -> Frame:
        """One row for each run."""
        return frame_of(self.by_run)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def import_traces(
    files: PathLike | Iterable[PathLike],
    *,
    name: str | None = None,
    outcomes: PathLike | None = None,
    importer: str | Converter | None = None,
    folder: PathLike = ".",
) -> ImportResult:
    """Store traces that other tools recorded, from one file or folder or several. Formats are detected.

    `outcomes` is a table of case ids and whether they passed. `importer` is for a format of your own: a
    function, or its `file.py:name`, that takes a path and yields records such as `{"messages": [...]}`.
    """
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))
    if not paths:
        raise RatchetError("Name a file or folder to import.")
    project = Project.load(Path(folder), required=False)
    convert = load_function(project.root, importer) if isinstance(importer, str) else importer
    table = None if outcomes is None else Path(outcomes)
    done = import_files(Store(project), paths, name, outcomes=table, convert=convert)
    problems = done.problems + done.notes
    return ImportResult.of(done.runs, already_stored=done.known, skipped=done.skipped, problems=problems)
