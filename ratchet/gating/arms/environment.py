"""Points a process at a copy of the project, where its settings or an editable install name the original."""

import os
import re
import shutil
import site
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ratchet.config import Project
from ratchet.gating.arms.copies import Tree


def moved_project(project: Project, tree: Tree, copy: Path) -> Project:
    """With absolute paths in the agent's command leading into the copy."""
    agent = project.config.agent
    if not agent.command:
        return project
    command = tuple(_moved(part, tree, copy) for part in agent.command)
    settings = {"agent": agent.model_copy(update={"command": command})}
    return replace(project, config=project.config.model_copy(update=settings))


def environment_for(project: Project, tree: Tree, copy: Path) -> dict[str, str]:
    given = [str(Path(path).resolve()) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    editable = [path for path in _editable(project, tree) if _moved(path, tree, copy) != path]
    paths = dict.fromkeys(_moved(path, tree, copy) for path in (*given, *editable))
    # Without UV_NO_SYNC, `uv run` would point the user's environment at the copy.
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), "UV_NO_SYNC": "1"}


def _moved(path: str, tree: Tree, copy: Path) -> str:
    """The same place in the copy, if the path leads to source files."""
    if not Path(path).is_relative_to(tree.top):
        return path
    inner = Path(path).relative_to(tree.top)
    return path if any(map(inner.is_relative_to, tree.shared)) else str(copy / inner)


def _editable(project: Project, tree: Tree) -> Iterator[str]:
    """The folders that editable installs add to the import path of any interpreter that may run the agent."""
    agent = project.config.agent
    programs = [shutil.which(name) for name in (agent.python, *(agent.command or ())[:1]) if name]
    prefixes = [tree.top / name for name in tree.shared] + [
        Path(p).parents[1] for p in programs if p and Path(p).is_absolute()
    ]
    folders = [Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())]
    for prefix in prefixes:
        folders += [*prefix.glob("lib/python*/site-packages"), *prefix.glob("Lib/site-packages")]
    for folder in folders:
        for file in folder.glob("*.pth"):
            yield from file.read_text(errors="replace").splitlines()
        for file in folder.glob("_*editable*.py"):  # an import hook, which names each package's own path
            packages = re.findall(r"""['"]([^'"\n]*[/\\][^'"\n]*)['"]""", file.read_text(errors="replace"))
            yield from (str(Path(package.removesuffix("__init__.py")).parent) for package in packages)
