"""Proposals as files: proposals/<id>/proposal.json holds the edits, the evidence and what people decided."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.gating.ledger import HoldoutUse
from ratchet.optimizer.edits import Edit
from ratchet.optimizer.proposals.files import Change, read_exact, write_exact
from ratchet.records import Record
from ratchet.stats.paired import Verdict
from ratchet.stats.rates import Interval
from ratchet.stats.sequential import Peek
from ratchet.stats.slices import Slice

FOLDER = "proposals"
FORMAT = 1
_FEW = 10  # units; a verdict takes at least five that differ
UNDONE = "its changes were taken out of the files by other means"

Status = Literal["open", "accepted", "rejected", "reverted"]


class Guardrail(Record, frozen=True):
    name: str
    ok: bool
    detail: str


class Target(Record, frozen=True):
    """A failure pattern that the edits aim at, and the failed holdout episodes of each arm that show it."""

    id: str
    title: str
    train: int
    before: int
    after: int


class Arm(Record, frozen=True):
    """One agent on the holdout cases that were run. Cost and tokens are means, latency a median."""

    agent_hash: str
    run_id: str
    episodes: int
    errored: int
    retried: int
    score: float | None  # the mean over groups, which is what was tested
    score_by_case: float | None
    cost: float | None
    tokens: float | None
    latency_ms: float | None


class Decision(Record, frozen=True):
    status: Status
    at: float
    reason: str = ""
    forced: bool = False
    files: dict[str, Change] = {}  # what was written


class Proposal(Record, frozen=True, omit_defaults=False):
    """A change to the agent, what the holdout test showed of it, and what people then decided."""

    format: int
    id: str
    created_at: float
    suite: str
    fingerprints: dict[str, str]  # of what the verdict depends on, besides the agent
    edits: tuple[Edit, ...]
    diff: str
    verdict: Verdict
    metric: Literal["pass", "score"]
    margin: float | None
    planned: int  # like the counts in `trail`, it counts a group of cases once
    cases_run: int
    earlier: tuple[Verdict, ...]  # of this same patch on this same agent
    trail: tuple[Peek, ...]  # the last one is the result
    base: Arm
    new: Arm
    fixed: tuple[str, ...]
    broken: tuple[str, ...]
    targets: tuple[Target, ...]
    guardrails: tuple[Guardrail, ...]
    wear: HoldoutUse  # this look included
    worn_override: bool
    out_of_budget: bool
    cases_needed: int | None  # to settle an inconclusive verdict
    history: tuple[Decision, ...] = ()
    slices: tuple[Slice, ...] = ()  # the likeliest drop first
    asks: dict[str, str] = {}  # the start of the request of each case that is named here
    new_errors: dict[str, str] = {}  # why, for the cases that errored only after the change
    base_error: str = ""  # why the current agent first errored
    unreached: bool = False  # the change was in none of the agent's requests to its model
    whole_suite: bool = False
    against: str | None = None  # the commit, for a result of `ratchet gate`
    judges: tuple[str, ...] = ()  # how far each judge can be trusted
    warnings: tuple[str, ...] = ()

    @property
    def state(self) -> int:
        """Changes with each decision. Pass it to the next one, so that it acts on what was seen."""
        return len(self.history)

    @property
    def cases(self) -> int:
        return self.trail[-1].cases if self.trail else 0

    @property
    def wins(self) -> int:
        return self.trail[-1].wins if self.trail else 0

    @property
    def losses(self) -> int:
        return self.trail[-1].losses if self.trail else 0

    @property
    def interval_level(self) -> float:
        """Two-sided: each end of the interval holds with 95% confidence."""
        return 0.9

    @property
    def cumulative_risk(self) -> float:
        return self.wear.risk

    @property
    def status(self) -> Status:
        return self.history[-1].status if self.history else "open"

    @property
    def passed(self) -> bool:
        """Whether it may be accepted without force."""
        return self.verdict in ("better", "equivalent") and all(guardrail.ok for guardrail in self.guardrails)

    @property
    def too_few(self) -> bool:
        """Whether the test was inconclusive on so few units that half of them could change unseen."""
        return self.verdict == "inconclusive" and self.planned < _FEW

    @property
    def noun(self) -> str:
        """What the test counted."""
        return "group" if self.trail and self.cases_run != self.trail[-1].cases else "case"

    @property
    def delta(self) -> float | None:
        return self.trail[-1].delta if self.trail else None

    @property
    def interval(self) -> Interval | None:
        return self.trail[-1].interval if self.trail else None


def path_of(project: Project, proposal_id: str) -> Path:
    return project.root / FOLDER / proposal_id / "proposal.json"


def encode(proposal: Proposal) -> str:
    return msgspec.json.format(msgspec.json.encode(proposal)).decode() + "\n"


def save(project: Project, proposal: Proposal) -> None:
    write_exact(path_of(project, proposal.id), encode(proposal))


def read(path: Path) -> Proposal:
    """As it was written."""
    place = "/".join(path.parts[-3:])
    try:
        data = msgspec.json.decode(path.read_bytes(), type=dict)
        if data.get("format", 0) > FORMAT:
            raise RatchetError(
                f"{place} has format {data['format']}; this Ratchet reads {FORMAT}. Upgrade it."
            )
        return msgspec.convert(data | {"id": path.parent.name}, Proposal)
    except (ValueError, TypeError, OSError) as error:
        raise RatchetError(
            f"{place} is damaged: {error}. Restore it from git, or delete its folder."
        ) from None


def _as_it_stands(project: Project, proposal: Proposal) -> Proposal:
    """One that was accepted and then undone, say by `git apply -R`, counts as reverted."""
    if proposal.status != "accepted":
        return proposal
    accepted = proposal.history[-1]
    if not accepted.files or not all(_undone(project.root / n, c) for n, c in accepted.files.items()):
        return proposal
    return replace(proposal, history=(*proposal.history, Decision("reverted", accepted.at, UNDONE)))


def _undone(path: Path, change: Change) -> bool:
    """Whether none of the lines that it added is in the file, and all that it removed are back."""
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
    return all(now[line] <= before[line] for line in added) and all(
        now[line] >= before[line] for line in removed
    )


def read_all(folder: Path, warn: Callable[[str], None]) -> list[Proposal]:
    """Newest first. Any that cannot be read is left out, and `warn` is told why."""
    found = []
    for path in sorted(folder.glob("*/proposal.json")):
        try:
            found.append(read(path))
        except RatchetError as error:
            warn(str(error))
    return sorted(found, key=lambda proposal: proposal.created_at, reverse=True)


def load_all(project: Project, warn: Callable[[str], None] = lambda _: None) -> list[Proposal]:
    return [_as_it_stands(project, proposal) for proposal in read_all(project.root / FOLDER, warn)]


def load(project: Project, reference: str) -> Proposal:
    """By id, or by the start of one."""
    paths = sorted((project.root / FOLDER).glob("*/proposal.json"))
    found = [path for path in paths if reference and path.parent.name.startswith(reference)]
    if len(found) != 1:
        raise RatchetError(f"No single proposal is called {reference!r}. See `ratchet proposals list`.")
    return _as_it_stands(project, read(found[0]))
