"""Asks git about the repository that a folder is in."""

import os
import subprocess
from pathlib import Path

from ratchet.errors import CannotJudge, RatchetError

# Git gives these to a hook. They hold only for the folder in which the hook starts.
_REPOSITORY_VARIABLES = {"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX"}
_SUBMODULE = "160000"  # the mode of its entry


def plain_environment() -> dict[str, str]:
    """This process's, without what would point git at one repository from any folder."""
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    """With `index`, git uses that file in place of the repository's own."""
    env = (
        plain_environment() | {"GIT_OPTIONAL_LOCKS": "0"} | ({"GIT_INDEX_FILE": str(index)} if index else {})
    )
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True, check=False)
    except FileNotFoundError:
        raise RatchetError("git is not installed, or not on the PATH") from None
    if done.returncode:
        raise RatchetError(done.stderr.decode(errors="replace").strip().removeprefix("fatal: "))
    return os.fsdecode(done.stdout).rstrip("\n")


def list_files(folder: Path, *options: str, index: Path | None = None) -> list[str]:
    listing = git(folder, "ls-files", "-z", *options, index=index)
    return [name.rstrip("/") for name in listing.split("\0") if name]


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


def export(repository: Path, commit: str, folder: Path) -> list[str]:
    """Write the commit's files, and those of its submodules as they were then. Returns their names."""
    folder.mkdir(parents=True, exist_ok=True)
    index = folder.with_name(f".{folder.name}.index")
    try:
        git(repository, "-c", "core.sparseCheckout=false", "read-tree", commit, index=index)
        git(repository, "checkout-index", "--all", f"--prefix={folder.as_posix()}/", index=index)
        entries = [entry.split("\t", 1) for entry in list_files(repository, "--stage", index=index)]
    finally:
        index.unlink(missing_ok=True)
    names = []
    for about, name in entries:
        mode, version, _ = about.split()
        if mode != _SUBMODULE:
            names.append(name)
        elif (repository / name / ".git").exists():
            try:
                names += [f"{name}/{inner}" for inner in export(repository / name, version, folder / name)]
            except RatchetError:
                raise CannotJudge(
                    f"The submodule {name} does not hold its earlier commit, {version[:8]}. Fetch it there."
                ) from None
    return names
