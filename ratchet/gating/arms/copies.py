"""Copies of the user's files: as they are now, or at a commit. They share only installed packages."""

import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.gating.git import export, git, list_files

_NEVER_COPIED = {".git", ".ratchet", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_MOST_BYTES, _MOST_FILES = 2 * 10**9, 100_000  # that git does not track
_FICLONE = 0x40049409  # Linux's request for a copy that shares blocks with its original until one is written


class _Part(NamedTuple):
    """What stands at `name` in a copy. An `inner link` leads to the copy's own version of `path`."""

    name: str
    kind: Literal["file", "folder", "inner link", "shared"]
    path: Path


class _Listing(NamedTuple):
    tracked: list[str]
    untracked: list[str]
    ignored: list[str]  # files and folders, and folders with no file in them


@dataclass(frozen=True)
class Tree:
    """The files around a project: its git repository, or else its own folder. Names start at `top`."""

    top: Path
    files: list[str]  # the source, whether or not it is committed, and that of submodules
    untracked: frozenset[str]  # those of `files` that git has not been told of
    unversioned: list[str]  # what every version gets as it is now: ignored files and installed packages
    left_out: frozenset[Path]

    @classmethod
    def around(cls, project: Project) -> "Tree":
        """Refuses one that holds too much to copy."""
        top, (tracked, untracked, ignored) = _surroundings(project.root)
        left_out = frozenset(
            Path(os.path.normpath(project.root / n)) for n in project.config.optimize.not_copied
        )
        unversioned = set(ignored)
        unversioned |= {name for name in untracked if Path(name).name.startswith(".env")}
        unversioned |= {name for name in {*tracked, *untracked} if _is_folder(top / name)}
        folders = {folder for name in untracked for folder in Path(name).parents[:-1]}
        unversioned |= {folder.as_posix() for folder in folders if is_installed(top / folder)}

        def wanted(name: str) -> bool:
            path, above = Path(name), Path(name).parents
            return (
                _NEVER_COPIED.isdisjoint(path.parts)
                and not any(folder.as_posix() in unversioned for folder in above)
                and not any(map((top / path).is_relative_to, left_out))
                and os.path.lexists(top / path)
            )

        files = sorted(filter(wanted, {*tracked, *untracked} - unversioned))
        tree = cls(
            top,
            files,
            frozenset(untracked).intersection(files),
            sorted(filter(wanted, unversioned)),
            left_out,
        )
        links = [name for name in tracked if (top / name).is_symlink() and wanted(name)]
        tree._refuse_too_much([*tree.unversioned, *tree.untracked, *links])
        return tree

    def copy_to(self, copy: Path) -> None:
        """The files as they are now."""
        self.add_to(copy, [*self.files, *self.unversioned])

    def export_to(self, copy: Path, commit: str) -> list[str]:
        """The files as they were at the commit. Returns their names."""
        names = export(self.top, commit, copy)
        for name in names:
            if (link := copy / name).is_symlink() and not link.resolve().is_relative_to(copy):
                target = (self.top / name).parent / link.readlink()
                link.unlink()
                self._write(self._linked(name, target.resolve(), ()), copy)
        self.add_to(copy, self.unversioned)
        return [name for name in names if _NEVER_COPIED.isdisjoint(Path(name).parts)]

    def add_to(self, copy: Path, names: Iterable[str]) -> None:
        """As they are now, unless the copy has them."""
        for name in names:
            self._write(self._parts(name, self.top / name, ()), copy)

    def files_in(self, names: Iterable[str]) -> Iterator[Path]:
        """The originals of the files that a copy has under these names."""
        parts = (part for name in names for part in self._parts(name, self.top / name, ()))
        return (part.path for part in parts if part.kind == "file")

    def environments(self) -> list[Path]:
        """The Python environments in it."""
        parts = (part for name in self.unversioned for part in self._parts(name, self.top / name, ()))
        return [part.path for part in parts if part.kind == "shared" and _is_environment(part.path)]

    def _parts(self, name: str, path: Path, followed: tuple[Path, ...]) -> Iterator[_Part]:
        """`followed` are the folders outside the tree that links have led through."""
        if path.name in _NEVER_COPIED or path in self.left_out:
            return
        if path.name == "node_modules" and path.is_dir():
            yield from self._node_packages(name, path)
        elif path.is_symlink():
            yield from self._linked(name, Path(os.path.realpath(path)), followed)
        elif is_installed(path):
            yield _Part(name, "shared", path)
        elif path.is_dir():
            yield _Part(name, "folder", path)
            for child in sorted(path.iterdir()):
                yield from self._parts(f"{name}/{child.name}", child, followed)
        elif path.is_file():
            yield _Part(name, "file", path)

    def _linked(self, name: str, target: Path, followed: tuple[Path, ...]) -> Iterator[_Part]:
        """Data that a link reaches outside the tree is copied like any other. A program is shared."""
        if target.is_relative_to(self.top):
            yield _Part(name, "inner link", target)
        elif target.is_file() and target.parent.name == "bin":
            yield _Part(name, "shared", target)
        elif target.exists() and not any(inner.is_relative_to(target) for inner in (self.top, *followed)):
            yield from self._parts(name, target, (*followed, target))

    def _node_packages(self, name: str, folder: Path) -> Iterator[_Part]:
        """One by one, since a workspace package is a link back into the source."""
        yield _Part(name, "folder", folder)
        for package in sorted(folder.iterdir()):
            inner, target = f"{name}/{package.name}", Path(os.path.realpath(package))
            if package.is_symlink() and target.is_relative_to(self.top):
                yield _Part(inner, "inner link", target)
            elif package.is_dir() and package.name.startswith(("@", ".bin")):
                yield from self._node_packages(inner, package)
            elif package.name != ".cache":
                yield _Part(inner, "shared", package)

    def _write(self, parts: Iterable[_Part], copy: Path) -> None:
        for name, kind, path in parts:
            if os.path.lexists(target := copy / name):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if kind == "folder":
                target.mkdir()
            elif kind == "file":
                _copy_file(path, target)
            else:
                linked = path if kind == "shared" else copy / path.relative_to(self.top)
                target.symlink_to(linked if kind == "shared" else os.path.relpath(linked, target.parent))

    def _refuse_too_much(self, names: Iterable[str]) -> None:
        sizes, counts, size, count = Counter[str](), Counter[str](), 0, 0
        for name in names:
            for part in self._parts(name, self.top / name, ()):
                if part.kind == "file":
                    more = part.path.stat().st_size
                    size, count = size + more, count + 1
                    sizes[part.name] = more
                    counts[name] += 1
                if size > _MOST_BYTES or count > _MOST_FILES:
                    (worst, _), *_ = (sizes if size > _MOST_BYTES else counts).most_common(1)
                    raise RatchetError(
                        "Each arm gets its own copy of the files that git does not track, and there are over "
                        f"{_MOST_BYTES / 1e9:g} GB or {_MOST_FILES:,} of them. The largest is "
                        f"{self.top / worst}. List what the agent does not need under `optimize.not_copied` "
                        "in ratchet.yaml. Keep what it only reads outside the repository, and name it by its "
                        "full path."
                    )


def _surroundings(root: Path) -> tuple[Path, _Listing]:
    with suppress(RatchetError):
        top = Path(git(root, "rev-parse", "--show-toplevel")).resolve()
        listing = _listing(top)
        if not any(root.is_relative_to(top / name) for name in listing.ignored):
            return top, listing
    return root, _Listing([], list(walk(root)), [])


def _listing(top: Path) -> _Listing:
    others = ("--others", "--exclude-standard")
    cached, untracked = list_files(top, "--cached"), list_files(top, *others)
    ignored = list_files(top, *others, "--ignored", "--directory")
    holding = {folder.as_posix() for name in untracked for folder in Path(name).parents}
    ignored += set(list_files(top, *others, "--directory")) - holding - set(untracked)
    submodules = {name for name in cached if _is_folder(top / name) and (top / name / ".git").exists()}
    found = _Listing([name for name in cached if name not in submodules], untracked, ignored)
    for submodule in submodules:
        for names, inner in zip(found, _listing(top / submodule), strict=True):
            names += [f"{submodule}/{name}" for name in inner]
    return found


def walk(top: Path, inner: str = "") -> Iterator[str]:
    """Files and empty folders, and the folders of installed packages in place of their files."""
    for path in sorted((top / inner).iterdir()):
        if path.name in _NEVER_COPIED:
            continue
        if _is_folder(path) and not is_installed(path) and any(path.iterdir()):
            yield from walk(top, path.relative_to(top).as_posix())
        elif path.is_file() or path.is_dir():
            yield path.relative_to(top).as_posix()


def is_installed(path: Path) -> bool:
    """Whether it is a folder of installed packages."""
    return path.name == "node_modules" or _is_environment(path)


def _is_environment(path: Path) -> bool:
    return (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _copy_file(source: Path, target: Path) -> None:
    """On a file system that can clone a file, it takes no time and no space."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), source.open("rb") as original, target.open("wb") as clone:
            fcntl.ioctl(clone, _FICLONE, original.fileno())
            shutil.copystat(source, target)
            return
    shutil.copy2(source, target)
