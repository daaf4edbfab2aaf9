"""Which of a project's files an agent's code is made of."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ratchet.source import javascript, python

_TEXT = (*javascript.SUFFIXES, ".json")
_INSTALLED = {"site-packages", "node_modules"}


def module_files(folder: Path, module: str) -> list[Path]:
    """The files that importing a dotted name from this folder runs: each package on the way, then itself."""
    found = []
    for part in module.split("."):
        folder = folder / part
        found += [folder / "__init__.py", folder.with_name(f"{folder.name}.py")]
    return [path for path in found if os.path.isfile(path)]  # noqa: PTH113 (False for too long a name)


def imported_files(root: Path, named: Iterable[str]) -> list[str]:
    """The project's other files that the named ones import, directly or not, sorted.

    Installed packages are left out, and so is a module whose name is worked out at run time.
    """
    starts = [Path(os.path.normpath(root / name)) for name in named]
    folders = {root, root / "src", *(path.parent for path in starts)}
    folders |= {path.parent.parent for path in starts if path.name == "__init__.py"}
    seen, waiting = set(starts), list(starts)
    while waiting:
        for found in _imported_by(waiting.pop(), folders):
            path = Path(os.path.normpath(found))
            if path not in seen and _INSTALLED.isdisjoint(Path(os.path.relpath(path, root)).parts):
                seen.add(path)
                waiting.append(path)
    return sorted(Path(os.path.relpath(path, root)).as_posix() for path in seen.difference(starts))


def _imported_by(path: Path, folders: set[Path]) -> Iterator[Path]:
    source = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    if path.suffix in javascript.SUFFIXES:
        for name in javascript.imports(source):
            stems = (name, name.removesuffix(".js"), f"{name}/index")
            files = (
                path.parent / f"{stem}{suffix}" for stem in stems for suffix in ("", *javascript.SUFFIXES)
            )
            yield from (file for file in files if file.suffix in _TEXT and file.is_file())
    elif path.suffix == ".py":
        try:
            modules = python.imports(source)
        except (SyntaxError, ValueError):  # running it will say so, or a newer Python reads it
            return
        for dots, module in modules:
            for folder in path.parents[dots - 1 : dots] if dots else folders:
                yield from module_files(folder, module)
                if dots:
                    yield from filter(Path.is_file, [folder / "__init__.py"])
