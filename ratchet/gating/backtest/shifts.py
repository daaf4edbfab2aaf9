"""Groups the decisions in which the arms differ.

Chance moves a decision one way as often as the other. So each kind of difference is counted less its
opposite, and what is left is beyond the control's own noise.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ratchet.gating.backtest.figures import ChangedDecision, Shift
from ratchet.gating.backtest.outcomes import Action, Compared
from ratchet.personal import Disguise
from ratchet.stats.bounded import p_greater
from ratchet.stats.sequential import ALPHA
from ratchet.text import shorten
from ratchet.transcript import call_text

_EXAMPLES = 5
_WIDTH = 600


class _Move(NamedTuple):
    before: tuple[bool, tuple[str, ...]]  # whether it is resolved, and the tools that it calls
    after: tuple[bool, tuple[str, ...]]
    gain: int  # 1 if it became right, -1 if it became wrong
    from_log: int  # where nothing else tells the directions apart: 1 if it left the log, -1 if it returned

    @property
    def opposite(self) -> "_Move":
        return _Move(self.after, self.before, -self.gain, -self.from_log)

    @property
    def title(self) -> str:
        (was_resolved, before), (resolved, after) = self.before, self.after
        stopped, started = (
            " and ".join(f"`{name}`" for name in one if name not in other)
            for one, other in ((before, after), (after, before))
        )
        if not resolved:
            return f"asked for {_names(after)}, with no answer in the log" if after else "said nothing"
        if not was_resolved:
            return "decided where the control did not"
        if stopped and started:
            return f"called {started} instead of {stopped}"
        if stopped or started:
            return f"stopped calling {stopped}" if stopped else f"started calling {started}"
        return f"called {_names(after)} with other arguments" if after else "wrote a different message"


def shifts(compared: Sequence[Compared]) -> list[Shift]:
    """The largest first."""
    moves: dict[_Move, list[Compared]] = defaultdict(list)
    for one in compared:
        if move := _move(one):
            moves[move].append(one)
    nets = {move: len(same) - len(moves.get(move.opposite, ())) for move, same in moves.items()}
    by_title: dict[str, list[_Move]] = defaultdict(list)
    for move in sorted((move for move in moves if nets[move] > 0), key=lambda move: move.gain):
        by_title[move.title].append(move)
    no_noise = all(_is_same(one.control, one.logged) for one in compared)
    found = []
    for title, kinds in by_title.items():
        forward = [one for move in kinds for one in moves[move]]
        net = sum(nets[move] for move in kinds)
        fixed, broken = (sum(nets[move] for move in kinds if move.gain == gain) for gain in (1, -1))
        signs = [1] * len(forward) + [-1] * (len(forward) - net)
        clear = no_noise or p_greater(signs) < ALPHA / len(by_title)
        found.append(Shift(title, net, fixed, broken, clear, tuple(map(_example, forward[:_EXAMPLES]))))
    return sorted(found, key=lambda shift: (not shift.clear, -shift.decisions))


def _move(one: Compared) -> _Move | None:
    before, after = (
        (arm.resolved, tuple(sorted({c.name for c in (arm.writes if arm.resolved else arm.reply.calls)})))
        for arm in (one.control, one.change)
    )
    if not (one.control.resolved or one.change.resolved):
        return None
    gain = bool(one.control.fault) - bool(one.change.fault) if one.resolved else 0
    if before != after or gain:
        return _Move(before, after, gain, 0)
    from_log = _is_same(one.control, one.logged) - _is_same(one.change, one.logged)
    return _Move(before, after, 0, from_log) if from_log else None


def _is_same(arm: Action, logged: Action) -> bool:
    return arm.is_like(logged) and (bool(arm.writes) or arm.text == logged.text)


def _example(one: Compared) -> ChangedDecision:
    decision, arms = one.decision, (one.control, one.change)
    asked = next(step.content for step in reversed(decision.history) if step.kind == "user")
    said = ["\n".join(filter(None, [arm.text, *map(call_text, arm.reply.calls)])) for arm in arms]
    hide = Disguise([decision.history, [arm.reply for arm in arms]])
    texts = (shorten(hide(text), _WIDTH) for text in (asked, *said, *(arm.fault for arm in arms)))
    return ChangedDecision(decision.episode.id, decision.step, *texts)


def _names(tools: Sequence[str]) -> str:
    return " and ".join(f"`{name}`" for name in tools)
