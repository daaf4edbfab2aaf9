"""An intercepted episode's steps, put together from its model calls."""

from collections.abc import Sequence

from msgspec.structs import replace

from ratchet.recorder.assembler import Assembler
from ratchet.recorder.calls import Call
from ratchet.records import Step, pair_calls


def trace(turns: Sequence[tuple[Sequence[Step], Sequence[Call]]]) -> list[Step]:
    """Each turn is what the user said and the calls that followed. None of them is a side call."""
    assembler, last = Assembler(), None
    for said, calls in turns:
        assembler.say(said)
        for call in calls:
            last = assembler.add(call, last, call.history_length)
    return assembler.steps()


def with_reported_calls(steps: list[Step], reported: Sequence[Step]) -> list[Step]:
    """Add what only the agent's own reply tells: calls that no model asked for, and last results."""
    traced = pair_calls(steps)
    added: list[Step] = []
    for call, _, result in pair_calls(reported):
        same = [pair for pair in traced if pair.call.name == call.name]
        same.sort(key=lambda pair: (pair.call.id != call.id, pair.call.arguments != call.arguments))
        if same:
            traced.remove(same[0])
        else:
            added.append(Step("assistant", calls=(call,)))
        if result is not None and (not same or same[0].result is None):
            added.append(replace(reported[result], call_id=same[0].call.id if same else call.id))
    return steps + added
