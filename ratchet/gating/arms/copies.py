"""Copies of the user's files: as they are now, or at a commit. The originals are only read."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from ratchet.errors import RatchetError

_NEVER_COPIED = {".git", ".ratchet", "__pycache__"}
_MOST_FILES, _MOST_BYTES = 200, 20 << 20  # of something untracked that is copied and not linked


def git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    """With `index`, git uses that file in place of the repository's own."""
    env = os.environ | {"GIT_OPTIONAL_LOCKS": "0"} | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True, check=False)
    except FileNotFoundError:
        raise RatchetError("git is not installed, or not on the PATH") from None
    if done.returncode:
        raise RatchetError(done.stderr.decode(errors="replace").strip().removeprefix("fatal: "))
    return os.fsdecode(done.stdout).rstrip("\n")


def commit_of(folder: Path, ref: str) -> str:
    try:
        git(folder, "rev-parse", "--show-toplevel")
    except RatchetError as error:
        raise RatchetError(
            f"`ratchet gate` compares your files with a git commit, but: {str(error).rstrip('.')}. "
            "Run `git init` and commit the project as it was before your change."
        ) from None
    try:
        return git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    except RatchetError:
        raise RatchetError(
            f"git has no commit called {ref!r}. Commit the project, or fetch that branch (in CI, check out "
            "with `fetch-depth: 0`)."
        ) from None


@dataclass(frozen=True)
class Tree:
    """The files around a project: its git repository, or else its own folder. Names start at `top`."""

    top: Path
    files: list[str]  # the source, whether or not it is committed
    untracked: frozenset[str]  # those of `files` that git has not been told of
    shared: list[str]  # what belongs to no version: ignored files, virtual environments and submodules

    @classmethod
    def around(cls, root: Path) -> "Tree":
        def listed(*options: str) -> list[str]:
            return [name.rstrip("/") for name in git(top, "ls-files", "-z", *options).split("\0") if name]

        try:
            top = Path(git(root, "rev-parse", "--show-toplevel")).resolve()
        except RatchetError:
            return cls._sorted(root, [], list(walk(root)), [])
        ignored = listed("--others", "--ignored", "--exclude-standard", "--directory")
        if any(root.is_relative_to(top / name) for name in ignored):
            return cls._sorted(root, [], list(walk(root)), [])
        return cls._sorted(top, listed("--cached"), listed("--others", "--exclude-standard"), ignored)

    @classmethod
    def _sorted(cls, top: Path, tracked: list[str], untracked: list[str], ignored: list[str]) -> "Tree":
        shared = set(ignored)
        shared |= {name.removesuffix("/pyvenv.cfg") for name in untracked if name.endswith("/pyvenv.cfg")}
        shared |= {name for name in untracked if Path(name).name.startswith(".env")}
        shared |= {
            n.partition("node_modules/")[0] + "node_modules" for n in untracked if "node_modules/" in n
        }
        shared |= {n for n in (*tracked, *untracked) if (top / n).is_dir() and not (top / n).is_symlink()}

        def wanted(name: str) -> bool:
            inside_shared = any(folder.as_posix() in shared for folder in Path(name).parents)
            return not inside_shared and _NEVER_COPIED.isdisjoint(Path(name).parts)

        source = sorted({*tracked, *untracked} - shared)
        files = [name for name in source if wanted(name) and os.path.lexists(top / name)]
        return cls(top, files, frozenset(untracked).intersection(files), sorted(filter(wanted, shared)))

    def copy_to(self, folder: Path) -> None:
        """The files as they are now."""
        for name in self.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.top / name, folder / name, follow_symlinks=False)
        self._share(folder)

    def export_to(self, folder: Path, commit: str) -> list[str]:
        """The files as they were at the commit. Returns their names."""
        folder.mkdir(parents=True)
        index = folder.with_name(f"{folder.name}.index")
        git(self.top, "-c", "core.sparseCheckout=false", "read-tree", commit, index=index)
        git(self.top, "checkout-index", "--all", f"--prefix={folder.as_posix()}/", index=index)
        names = [name for name in git(self.top, "ls-files", "-z", index=index).split("\0") if name]
        for name in names:
            if (folder / name).is_dir() and not (folder / name).is_symlink():
                (folder / name).rmdir()  # a submodule, which is shared
        files = [name for name in names if os.path.lexists(folder / name)]
        self._share(folder)
        return [name for name in files if _NEVER_COPIED.isdisjoint(Path(name).parts)]

    def _share(self, folder: Path) -> None:
        """What is small is copied, so that an agent's logs and databases are its own. The rest is linked."""
        for name in self.shared:
            source, target = self.top / name, folder / name
            if os.path.lexists(target) or not source.exists():
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if not _small(source):
                target.symlink_to(source, source.is_dir())
            elif source.is_dir():
                shutil.copytree(source, target, symlinks=True, ignore=lambda *_: _NEVER_COPIED)
            else:
                shutil.copy2(source, target)


def walk(top: Path, inner: str = "") -> Iterator[str]:
    """Files, and the folders of installed packages in place of their files."""
    for path in sorted((top / inner).iterdir()):
        installed = path.name == "node_modules" or (path / "pyvenv.cfg").exists()
        if path.name in _NEVER_COPIED:
            continue
        if path.is_dir() and not path.is_symlink() and not installed:
            yield from walk(top, path.relative_to(top).as_posix())
        elif path.is_file() or path.is_dir():
            yield path.relative_to(top).as_posix()


def _small(path: Path) -> bool:
    if path.is_symlink() or (path / "pyvenv.cfg").exists():
        return False
    inside = list(islice(path.rglob("*"), _MOST_FILES + 1)) if path.is_dir() else [path]
    plain = all(item.is_file() or item.is_dir() for item in inside)
    return plain and len(inside) <= _MOST_FILES and sum(item.stat().st_size for item in inside) <= _MOST_BYTES


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. Whatever this process imports from it is forgotten with it."""
    with TemporaryDirectory(prefix="ratchet-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        try:
            yield folder
        finally:
            sys.path[:] = [path for path in sys.path if not Path(path).is_relative_to(folder)]
            for key, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                    del sys.modules[key]
