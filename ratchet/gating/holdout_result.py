"""What a holdout test showed: the verdict and its evidence, as they are stored."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from ratchet.errors import RatchetError
from ratchet.gating.backtest.figures import BacktestFigures
from ratchet.gating.ledger import HoldoutUse
from ratchet.gating.migrations import upgraded_result
from ratchet.records import Record
from ratchet.stats.paired import Verdict
from ratchet.stats.rates import Interval
from ratchet.stats.sequential import Peek
from ratchet.stats.slice_drops import Slice

FORMAT = 1
FILE_NAME = "proposal.json"
_FEW = 10  # units; a verdict takes at least five that differ

Measure = Literal["pass", "score", "decisions"]  # of `decisions`, only the difference means anything


class Guardrail(Record, frozen=True):
    name: str
    ok: bool
    detail: str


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


class FixedCase(Record, frozen=True):
    """The start of a request, and of each arm's answer. Answers to real users are not kept."""

    request: str
    before: str = ""
    after: str = ""


class HoldoutResult(Record, frozen=True, omit_defaults=False, kw_only=True):
    """A change to the agent, and what the holdout test showed of it."""

    format: int = FORMAT
    id: str
    created_at: float
    suite: str
    diff: str = ""
    verdict: Verdict
    metric: Measure
    margin: float | None
    unit: str = "case"  # what was run: a case or a conversation
    planned: int  # like the counts in `trail`, it counts a group of cases once
    cases_run: int
    earlier: tuple[Verdict, ...]  # of this same change to this same agent
    trail: tuple[Peek, ...]  # the last one is the result
    base: Arm
    new: Arm
    fixed: tuple[str, ...]
    broken: tuple[str, ...]
    guardrails: tuple[Guardrail, ...]
    wear: HoldoutUse  # this look included
    worn_override: bool
    out_of_budget: bool
    cases_needed: int | None  # to settle an inconclusive verdict
    slices: tuple[Slice, ...] = ()  # the likeliest drop first
    asks: dict[str, str] = {}  # the start of the request of each case that is named here
    example: FixedCase | None = None
    new_errors: dict[str, str] = {}  # why, for the cases that errored only after the change
    base_error: str = ""  # why the current agent first errored
    unreached: bool = False  # the change was in none of the agent's requests to its model
    unsound: str = ""  # why the arms could not be compared, if neither errors nor `unreached` say so
    whole_suite: bool = False
    against: str | None = None  # the commit, if the base arm came from one
    judges: tuple[str, ...] = ()  # how far each judge can be trusted
    warnings: tuple[str, ...] = ()
    backtest: BacktestFigures | None = None  # if it was tested on logs, whose run is then `suite`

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
    def delta(self) -> float | None:
        return self.trail[-1].delta if self.trail else None

    @property
    def interval(self) -> Interval | None:
        return self.trail[-1].interval if self.trail else None

    @property
    def interval_level(self) -> float:
        """Two-sided: each end of the interval holds with 95% confidence."""
        return 0.9

    @property
    def cumulative_risk(self) -> float:
        return self.wear.risk

    @property
    def noun(self) -> str:
        """What the test counted."""
        return "group" if self.trail and self.cases_run != self.cases else self.unit

    @property
    def passed(self) -> bool:
        return self.verdict in ("better", "equivalent") and not self.blocked

    @property
    def blocked(self) -> bool:
        return not all(guardrail.ok for guardrail in self.guardrails)

    @property
    def too_few(self) -> bool:
        """Whether the test was inconclusive on so few units that half of them could change unseen."""
        return self.verdict == "inconclusive" and self.planned < _FEW

    @property
    def judged(self) -> bool:
        """False if the test could not be made, or could not have shown even a large change."""
        return self.verdict != "invalid" and (self.blocked or not (self.out_of_budget or self.too_few))

    @property
    def exit_status(self) -> int:
        return 0 if self.passed else 1 if self.judged else 3


_Result = TypeVar("_Result", bound=HoldoutResult)


def encode(result: HoldoutResult) -> str:
    return msgspec.json.format(msgspec.json.encode(result)).decode() + "\n"


def read(path: Path, kind: type[_Result]) -> _Result:
    """Its folder's name is its id."""
    place = "/".join(path.parts[-3:])
    try:
        data = msgspec.json.decode(path.read_bytes(), type=dict)
        if data.get("format", 0) > FORMAT:
            raise RatchetError(
                f"{place} has format {data['format']}; this Ratchet reads {FORMAT}. Upgrade it."
            )
        return msgspec.convert(upgraded_result(data) | {"id": path.parent.name}, kind)
    except (ValueError, TypeError, OSError) as error:
        raise RatchetError(
            f"{place} is damaged: {error}. Restore it from git, or delete its folder."
        ) from None


def read_all(folder: Path, kind: type[_Result], warn: Callable[[str], None]) -> list[_Result]:
    """Newest first. Any that cannot be read is left out, and `warn` is told why."""
    found = []
    for path in sorted(folder.glob(f"*/{FILE_NAME}")):
        try:
            found.append(read(path, kind))
        except RatchetError as error:
            warn(str(error))
    return sorted(found, key=lambda result: result.created_at, reverse=True)
