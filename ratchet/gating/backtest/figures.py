"""What a backtest showed besides its verdict, as it is stored."""

from ratchet.records import Record
from ratchet.text import plural


class ChangedDecision(Record, frozen=True):
    """Personal data is replaced."""

    episode: str
    step: int
    asked: str  # the user's last message
    before: str
    after: str
    fault_before: str = ""
    fault_after: str = ""


class Shift(Record, frozen=True, omit_defaults=False):
    """One way in which the change acts differently, such as "stopped calling `refund`"."""

    title: str
    decisions: int
    fixed: int  # of them, wrong before and right now
    broken: int
    clear: bool  # False if the control's noise could explain it
    examples: tuple[ChangedDecision, ...]


class SliceShift(Record, frozen=True, omit_defaults=False):
    """The conversations with one tag, or those in which the log writes with one tool."""

    name: str
    units: int
    noun: str  # what a unit is: a conversation or a group
    better: float  # the share with fewer wrong decisions
    worse: float
    clearly_worse: bool

    def __str__(self) -> str:
        shares = f"{self.worse:.0%} got worse and {self.better:.0%} better"
        return f"of {plural(self.units, self.noun)}, {shares}"


class BacktestFigures(Record, frozen=True, omit_defaults=False, kw_only=True):
    run_id: str
    change: str  # in a few words
    scored_by: str
    model_labelled: bool
    conversations: int
    decisions: int
    resolved: int  # in both arms; the next two are of these
    wrong_before: int
    wrong_after: int
    unresolved_before: int
    unresolved: int
    dropped: int
    fidelity: float | None
    shifts: tuple[Shift, ...]
    slices: tuple[SliceShift, ...]
    left_out: dict[str, int]  # conversations, by reason
    notes: tuple[str, ...]
    requests: int
    cost: float | None

    @property
    def decisions_changed(self) -> int:
        """Beyond the control's own noise."""
        return sum(shift.decisions for shift in self.shifts if shift.clear)
