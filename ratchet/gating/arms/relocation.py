"""Points a process at a copy, where settings, variables or an editable install name the original."""

import os
import re
import shutil
import site
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ratchet.config import Project
from ratchet.config.agent import AgentConfig
from ratchet.files import write
from ratchet.gating.arms.copies import Tree, is_installed, walk
from ratchet.gating.git import plain_environment
from ratchet.spec import McpServer

_SETTINGS = (".env", ".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".conf", ".properties")
_LARGEST = 1_000_000  # bytes of such a file

_Runs = TypeVar("_Runs", AgentConfig, McpServer)


def moved_project(project: Project, tree: Tree, copy: Path) -> Project:
    """With absolute paths in the commands of the agent and its MCP servers leading into the copy."""

    def moved(section: _Runs) -> _Runs:
        command = section.command and tuple(_moved(part, tree, copy) for part in section.command)
        return section.model_copy(update={"command": command})

    agent = project.config.agent
    agent = moved(agent).model_copy(update={"mcp": {name: moved(one) for name, one in agent.mcp.items()}})
    return replace(project, config=project.config.model_copy(update={"agent": agent}))


def environment_for(project: Project, tree: Tree, copy: Path) -> dict[str, str]:
    given = [str(Path(path).resolve()) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    editable = [path for path in _editable(project, tree) if _moved(path, tree, copy) != path]
    paths = dict.fromkeys(_moved(path, tree, copy) for path in (*given, *editable))
    variables = {name: _moved(value, tree, copy) for name, value in plain_environment().items()}
    # Without UV_NO_SYNC, `uv run` would point the user's environment at the copy.
    return variables | {"PYTHONPATH": os.pathsep.join(paths), "UV_NO_SYNC": "1"}


def move_settings(tree: Tree, copy: Path) -> None:
    """Full paths in the copy's settings files, such as a database's, then lead into the copy."""
    for path in (copy / name for name in walk(copy)):
        is_settings = path.suffix in _SETTINGS or path.name.startswith(".env")
        if is_settings and path.is_file() and not path.is_symlink() and path.stat().st_size <= _LARGEST:
            text = os.fsdecode(path.read_bytes())
            if (moved := _moved(text, tree, copy)) != text:
                write(path, os.fsencode(moved))


def _moved(text: str, tree: Tree, copy: Path) -> str:
    """With each path into the tree leading to the same place in the copy, but for installed packages."""

    def moved(found: re.Match[str]) -> str:
        path = Path(f"{tree.top}{found[1] or ''}")
        stays = path.is_relative_to(copy) or any(map(is_installed, [path, *path.parents]))
        return found[0] if stays else f"{copy}{found[1] or ''}"

    spellings = [str(tree.top)]
    if (home := Path.home().resolve()) in tree.top.parents:
        spellings += [f"{start}/{tree.top.relative_to(home)}" for start in ("~", "$HOME", "${HOME}")]
    top, rest = "|".join(map(re.escape, spellings)), r"""(/[^\s"':;]*)?(?![^\s"':;])"""
    return re.sub(rf"(?<![\w.-])(?:{top}){rest}", moved, text)


def _editable(project: Project, tree: Tree) -> Iterator[str]:
    """The folders that editable installs add to the import path of any interpreter that may run the agent."""
    agent = project.config.agent
    programs = [shutil.which(name) for name in (agent.python, *(agent.command or ())[:1]) if name]
    prefixes = tree.environments() + [Path(p).parents[1] for p in programs if p and Path(p).is_absolute()]
    folders = [Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())]
    for prefix in prefixes:
        folders += [*prefix.glob("lib/python*/site-packages"), *prefix.glob("Lib/site-packages")]
    for folder in folders:
        for file in folder.glob("*.pth"):
            yield from file.read_text(errors="replace").splitlines()
        for file in folder.glob("_*editable*.py"):  # an import hook, which names each package's own path
            packages = re.findall(r"""['"]([^'"\n]*[/\\][^'"\n]*)['"]""", file.read_text(errors="replace"))
            yield from (str(Path(package.removesuffix("__init__.py")).parent) for package in packages)
