"""Checks where reports are to be written."""

import os
from pathlib import Path

from ratchet.config import Project
from ratchet.config.project import FILE_NAME
from ratchet.errors import RatchetError
from ratchet.results import PathLike


def prepare(
    project: Project, compared_with: PathLike | None = None, **named: PathLike | None
) -> dict[str, Path]:
    """The files that are named, by kind.

    It checks, before anything is spent, that they can be written and are not the project's own.
    """
    files = {kind: Path(path) for kind, path in named.items() if path}
    config = project.config
    own = [FILE_NAME, config.agent.prompt, *config.agent.tools, *(s.cases for s in config.suites.values())]
    written = [path.resolve() for path in files.values()]
    for kind, path in files.items():
        if compared_with and kind != "baseline" and path.resolve() == Path(compared_with).resolve():
            raise RatchetError(
                f"A report would overwrite the baseline, {compared_with}. Choose another path."
            )
        if written.count(path.resolve()) > 1:
            raise RatchetError(f"{path} is named for two things. Give each its own file.")
        if path.resolve() in {(project.root / name).resolve() for name in own if name}:
            raise RatchetError(
                f"That would overwrite {path}, which is part of the project. Choose another path."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise RatchetError(f"Cannot write the file {path}. Choose another path.")
    return files
