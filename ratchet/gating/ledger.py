"""proposals/ledger.jsonl: every look at holdout cases, written before the look starts."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.files import state_path
from ratchet.gating.git import git
from ratchet.records import Record
from ratchet.stats.sequential import ALPHA
from ratchet.text import digest, normalize

FOLDER = "proposals"
FILE = f"{FOLDER}/ledger.jsonl"
WORN_AFTER = 5  # looks
_CI_BRANCH = "origin/ratchet-ledger"  # where a workflow keeps the looks of pull requests


class Look(Record, frozen=True):
    id: str
    at: float
    suite: str
    cases: list[str]
    override: bool = False  # worn cases were used all the same
    whole_suite: bool = False  # training and validation cases too, as the change was learnt elsewhere
    repeats: int = 1
    against: str | None = None  # the commit, for a look by `ratchet gate`


@dataclass(frozen=True)
class HoldoutUse:
    """How much a holdout has been looked at."""

    looks: int
    cases: int
    worn: int  # cases

    @property
    def risk(self) -> float:
        """A bound on the chance that at least one of the looks passed a patch with no true gain."""
        return min(1.0, round(self.looks * ALPHA, 6))


def case_key(case: Case) -> str:
    """By the user's words alone, so that renaming, regrouping or relabelling it resets nothing."""
    return digest(normalize(" ".join([case.text, *case.turns, case.user or ""])), 10)


@contextmanager
def one_look_at_a_time(project: Project) -> Iterator[None]:
    """Two commands at once would each miss the other's look."""
    lock = FileLock(state_path(project.root, "optimize.lock", create=True))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RatchetError(
            "Another `ratchet optimize`, `gate` or `brief` is running in this project. Wait for it to end."
        ) from None
    try:
        yield
    finally:
        lock.release()


class Ledger:
    """The looks so far, from which the cumulative risk and the worn cases follow.

    The file is for the team, through git. A second one in git's own folder keeps what a checkout, a stash or
    a deleted branch takes from the first, for every worktree.
    """

    def __init__(self, project: Project) -> None:
        self._files, from_ci = [project.root / FILE], ""
        with suppress(RatchetError):  # there is no repository, or no such branch
            found = git(project.root, "rev-parse", "--git-common-dir", "--show-prefix")
            git_folder, _, inner = found.partition("\n")
            self._files.append(project.root / git_folder / "ratchet" / inner / "ledger.jsonl")
            from_ci = git(project.root, "show", f"{_CI_BRANCH}:./{FILE}")
        looks = [
            *_parse(from_ci.encode(), _CI_BRANCH),
            *(look for file in self._files for look in _read(file)),
        ]
        self.looks = {look.id: look for look in looks}

    def counts(self, *, besides: str | None = None) -> Counter[str]:
        """Looks by case key."""
        return Counter(key for look in self.looks.values() if look.id != besides for key in look.cases)

    def wear(self, holdout: Iterable[Case]) -> HoldoutUse:
        keys = [case_key(case) for case in holdout]
        counts, wanted = self.counts(), set(keys)
        looks = sum(not wanted.isdisjoint(look.cases) for look in self.looks.values())
        return HoldoutUse(looks, len(keys), sum(counts[key] >= WORN_AFTER for key in keys))

    def record(self, look: Look) -> None:
        """Each file also gets the looks that it lacks. A resumed run continues its look, and adds none."""
        self.looks.setdefault(look.id, look)
        for file in self._files:
            held = {known.id for known in _read(file)}
            _append(file, [known for known in self.looks.values() if known.id not in held])
        if not (attributes := self._files[0].with_name(".gitattributes")).exists():
            attributes.write_text("ledger.jsonl merge=union\n")  # two branches' looks never conflict


def _read(path: Path) -> Iterator[Look]:
    return _parse(path.read_bytes() if path.exists() else b"", str(path))


def _parse(data: bytes, place: str) -> Iterator[Look]:
    for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        try:
            if line.strip():
                yield msgspec.json.decode(line, type=Look)
        except ValueError as error:
            raise RatchetError(
                f"{place}, line {number}: {error}. After a merge conflict, keep the lines of both sides."
            ) from None


def _append(path: Path, looks: Sequence[Look]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unended = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("ab") as file:
        file.write(b"\n" * unended + b"".join(msgspec.json.encode(look) + b"\n" for look in looks))
        file.flush()
        os.fsync(file.fileno())
