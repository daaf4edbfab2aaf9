"""An intercepted episode's steps, put together from its model calls."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from ratchet.agents.intercept.guard import same_message
from ratchet.agents.intercept.side_calls import Role
from ratchet.metadata import unchecked
from ratchet.recorder.assembler import Assembler
from ratchet.recorder.calls import Call
from ratchet.records import Step, pair_calls
from ratchet.runtime.history import as_prose


def trace(turns: Sequence[tuple[Sequence[Step], Sequence[tuple[Call, Role]]]]) -> list[Step]:
    """Each turn is what the user said and the calls that followed. Those not the agent's become events."""
    assembler, last = Assembler(), None
    given = (step for _, calls in turns for call, role in calls if role == "agent" for step in call.given)
    heard = {step.content.strip() for step in given if step.kind == "user"}
    past: list[Step] = []  # of the conversation
    shown: list[str] = []  # examples
    for said, calls in turns:
        assembler.say(said)
        past += said
        for call, role in calls:
            if role == "agent":
                if (examples := _examples(call, past)) and not any(examples in text for text in shown):
                    shown.append(examples)
                    assembler.say([Step("event", examples, name="examples")])
                last = assembler.add(call, last, call.history_length)
                past += call.reply
            elif role == "simulated user" and (words := call.reply[-1].content).strip() in heard:
                assembler.say([replace(_event(call.reply[-1], role), content=""), Step("user", words)])
            else:
                assembler.say([_event(step, role) for step in call.reply[-1:]])
    return assembler.steps()


def _examples(call: Call, past: Sequence[Step]) -> str:
    """The turns that the request has between its prompt and the conversation."""

    def is_made_up(step: Step) -> bool:
        return not any(same_message(step, real) for real in past)

    turns = list(takewhile(is_made_up, call.given[len(call.prompt) : call.history_length]))
    while turns and turns[-1].kind == "user":
        turns.pop()
    return as_prose(turns)


def _event(reply: Step, role: Role) -> Step:
    """It keeps its tokens and cost. No fault is put down to its prompt."""
    if reply.kind == "event":
        return reply
    data = unchecked({key: value for key, value in reply.data.items() if key != "prompts"})
    return replace(reply, kind="event", name=role.replace(" ", "_"), calls=(), error=None, data=data)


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
