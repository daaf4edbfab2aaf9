"""Proposals as files: proposals/<id>/proposal.json holds the edits, the evidence and what people decided."""

from collections import Counter
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.gating.file_changes import Change, read_exact, write_exact
from ratchet.gating.holdout_result import FILE_NAME, HoldoutResult, encode, read, read_all
from ratchet.gating.ledger import FOLDER
from ratchet.optimizer.edits import Edit
from ratchet.records import Record

_ALIKE = 0.55  # the share of characters that a line keeps when it is only reworded
UNDONE = "its changes were taken out of the files by other means"

Status = Literal["open", "accepted", "rejected", "reverted"]


class Target(Record, frozen=True):
    """A failure pattern that the edits aim at, and the failed holdout episodes of each arm that show it."""

    id: str
    title: str
    train: int
    before: int
    after: int


class StatusChange(Record, frozen=True):
    status: Status
    at: float
    reason: str = ""
    forced: bool = False
    files: dict[str, Change] = {}  # what was written


class Proposal(HoldoutResult, frozen=True, omit_defaults=False, kw_only=True):
    """The optimizer's edits, what the holdout test showed of them, and what people then decided."""

    fingerprints: dict[str, str]  # of what the verdict depends on, besides the agent
    edits: tuple[Edit, ...]
    targets: tuple[Target, ...]
    new_prompts: tuple[str, ...] = ()  # files in its folder, if it was made from logs with no source to edit
    history: tuple[StatusChange, ...] = ()

    @property
    def state(self) -> int:
        """Changes with each decision. Pass it to the next one, so that it acts on what was seen."""
        return len(self.history)

    @property
    def status(self) -> Status:
        return self.history[-1].status if self.history else "open"


def path_of(project: Project, proposal_id: str) -> Path:
    return project.root / FOLDER / proposal_id / FILE_NAME


def save(project: Project, proposal: Proposal) -> None:
    write_exact(path_of(project, proposal.id), encode(proposal))


def publish(project: Project, proposal: Proposal) -> None:
    """Write a new proposal's folder."""
    write_exact(path_of(project, proposal.id).with_name("change.patch"), proposal.diff)
    save(project, proposal)


def _as_it_stands(project: Project, proposal: Proposal) -> Proposal:
    """One that was accepted and then undone, say by `git apply -R`, counts as reverted."""
    if proposal.status != "accepted":
        return proposal
    accepted = proposal.history[-1]
    if not accepted.files or not all(_undone(project.root / n, c) for n, c in accepted.files.items()):
        return proposal
    return replace(proposal, history=(*proposal.history, StatusChange("reverted", accepted.at, UNDONE)))


def _undone(path: Path, change: Change) -> bool:
    """Whether all the lines that it removed are back, and none that it added is left, even reworded."""
    try:
        text = read_exact(path)
    except (RatchetError, OSError):
        return False
    before, after, now = (
        Counter(filter(str.strip, (t or "").splitlines())) for t in (change.before, change.after, text)
    )
    if before == after:
        return text == change.before
    added, removed = after - before, before - after
    since = list(now - before)
    back = all(now[line] >= before[line] for line in removed)
    return back and not any(get_close_matches(line, since, 1, _ALIKE) for line in added)


def load_all(project: Project, warn: Callable[[str], None] = lambda _: None) -> list[Proposal]:
    found = read_all(project.root / FOLDER, Proposal, warn)
    return [_as_it_stands(project, proposal) for proposal in found]


def load(project: Project, reference: str) -> Proposal:
    """By id, or by the start of one."""
    paths = sorted((project.root / FOLDER).glob(f"*/{FILE_NAME}"))
    found = [path for path in paths if reference and path.parent.name.startswith(reference)]
    if len(found) != 1:
        raise RatchetError(f"No single proposal is called {reference!r}. See `ratchet proposals list`.")
    return _as_it_stands(project, read(found[0], Proposal))
