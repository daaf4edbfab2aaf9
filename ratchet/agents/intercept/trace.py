"""An intercepted episode's steps, put together from its model calls."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ratchet.recorder.proxy.calls import Call
from ratchet.records import Step, ToolCall, pair_calls


def trace(turns: Sequence[tuple[Sequence[Step], Sequence[Call]]]) -> list[Step]:
    """Each turn is what the user said and the calls that followed. Only what is new in a call is added.

    The first system prompt leads, and another appears before each call that changes it. Text that the agent
    itself sends in the user's role becomes an event, so that `user` steps are the case's alone.
    """
    steps: list[Step] = []
    system, seen = "", set[str]()
    unanswered: list[ToolCall] = []
    for said, calls in turns:
        steps += said
        seen.update(step.content.strip() for step in said)
        for call in calls:
            steps += _results(call.given, unanswered)
            if call.system and call.system != system:
                steps.insert(len(steps) if system else 0, Step("system", call.system))
                system = call.system
            answered = max((n for n, step in enumerate(call.given) if step.kind == "assistant"), default=-1)
            for step in call.given[answered + 1 :]:
                if step.kind == "user" and step.content.strip() not in seen:
                    seen.add(step.content.strip())
                    steps.append(Step("event", step.content, name="request"))
            steps += call.reply
            unanswered += [made for made, _, result in pair_calls(call.reply) if result is None]
    return steps


def _results(given: Sequence[Step], unanswered: list[ToolCall]) -> Iterator[Step]:
    """The results that a request brings for calls in `unanswered`, which are taken off it."""
    pairs = pair_calls(given)
    names = {result: call.name for call, _, result in pairs}
    found = []
    for index in range(len(given) - 1, -1, -1):  # from the end, since ids may be reused
        step = given[index]
        name = names.get(index, step.name)
        fits = [c for c in unanswered if c.id == (step.call_id or "") and name in (None, c.name)]
        if step.kind == "tool" and fits:
            unanswered.remove(fits[-1])
            found.append(replace(step, name=fits[-1].name, source_index=None))
    return reversed(found)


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
