"""An agent that does nothing breaks no rule. These guardrails block a change that gains by doing less."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from ratchet.agents.logged import LoggedDecision
from ratchet.gating.backtest.logs import Logs
from ratchet.gating.backtest.outcomes import Compared, good_calls_by_tool
from ratchet.gating.holdout_result import Guardrail
from ratchet.records import ToolCall
from ratchet.splits import conversation_unit
from ratchet.stats.paired import Pair
from ratchet.stats.slice_drops import compare_slices
from ratchet.text import plural

_ENOUGH = 20  # conversations with a good call to one tool
_GIVEN_UP = 3  # conversations: too few for a test, but enough if the change makes none of the calls


def rare_writes(logs: Logs, compared: Sequence[Compared]) -> list[LoggedDecision]:
    """More logged calls of each tool that was seen too seldom to tell whether the change gives it up.

    They may come from any split. They can only block a change, so it does not matter who has seen them.
    """
    good = {tool: len({one.unit for one, _ in calls}) for tool, calls in good_calls_by_tool(compared).items()}
    return _more_writes(logs, {one.decision.id for one in compared}, Counter(good))


def likely_rare_writes(logs: Logs, planned: Sequence[LoggedDecision]) -> list[LoggedDecision]:
    """What `rare_writes` will give after the planned test, if half of its writes are good."""
    uses = {(tool, conversation_unit(one.episode)) for one in planned for tool in _writes(logs, one)}
    good = {tool: units // 2 for tool, units in Counter(tool for tool, _ in uses).items()}
    return _more_writes(logs, {one.id for one in planned}, Counter(good))


def _writes(logs: Logs, decision: LoggedDecision) -> set[str]:
    return {call.name for call in decision.reply.calls if not logs.is_read(call.name)}


def _more_writes(logs: Logs, seen: Collection[str], good: Counter[str]) -> list[LoggedDecision]:
    """`good` counts the conversations with a good call of each tool."""
    taken, found = Counter[str](), []
    for decision in logs.decisions:
        tools = _writes(logs, decision)
        # Twice what is missing, since some will turn out to be faults.
        short = {t for t in tools if taken[t] < 2 * (_ENOUGH - good[t])}
        if short and decision.id not in seen and not decision.failed:
            taken.update(tools)
            found.append(decision)
    return found


def kept_good_actions(compared: Sequence[Compared]) -> Iterator[Guardrail]:
    """One for each tool that lost some, or else one for all of them."""
    if not (by_tool := good_calls_by_tool(compared)):
        return
    pairs = {tool: _by_unit(map(_repeats, calls)) for tool, calls in by_tool.items()}
    lost = {found.name for found in compare_slices(pairs) if found.worse}
    for tool, calls in by_tool.items():
        in_control = {one.unit for one, call in calls if one.control.repeats(call)}
        if len(in_control) >= _GIVEN_UP and not any(one.change.repeats(call) for one, call in calls):
            lost.add(tool)
    for tool in sorted(lost):
        yield Guardrail(f"good `{tool}` calls", False, _kept(by_tool[tool]))
    if not lost:
        every = [pair for calls in by_tool.values() for pair in calls]
        yield Guardrail("good actions", not _clearly_fell(map(_repeats, every)), _kept(every))


def no_unjudged_writes(compared: Sequence[Compared]) -> Guardrail:
    """A detector knows one fault. It cannot vouch for a write that the log did not have."""
    counts = [
        (one.unit, one.unjudged_writes(one.control), one.unjudged_writes(one.change)) for one in compared
    ]
    before, after = sum(count[1] for count in counts), sum(count[2] for count in counts)
    detail = f"{plural(after, 'write')} that the log did not have, against the control's {before:,}"
    return Guardrail("new writes", not _clearly_fell((u, -a, -b) for u, a, b in counts), detail)


def _repeats(good: tuple[Compared, ToolCall]) -> tuple[str, float, float]:
    one, call = good
    return one.unit, one.control.repeats(call), one.change.repeats(call)


def _by_unit(amounts: Iterable[tuple[str, float, float]]) -> list[Pair]:
    """In each unit, the arm with the smaller total loses."""
    gains: dict[str, float] = {}
    for unit, before, after in amounts:
        gains[unit] = gains.get(unit, 0) + after - before
    return [Pair([float(gain <= 0)], [float(gain >= 0)]) for gain in gains.values()]


def _clearly_fell(amounts: Iterable[tuple[str, float, float]]) -> bool:
    return compare_slices({"": _by_unit(amounts)})[0].worse


def _kept(calls: Sequence[tuple[Compared, ToolCall]]) -> str:
    control = sum(one.control.repeats(call) == 1 for one, call in calls)
    change = sum(one.change.repeats(call) == 1 for one, call in calls)
    return f"of {len(calls):,} in the log, the change makes {change:,} and the unchanged agent {control:,}"
