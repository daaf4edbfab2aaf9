"""The agent loop. Everything optional is a hook: see `ratchet.runtime.hooks`."""

from ratchet.runtime.calls import run_calls
from ratchet.runtime.decisions import (
    CallTools,
    Clarify,
    Correct,
    Halt,
    RequestApproval,
    Respond,
    Stop,
    decide,
)
from ratchet.runtime.session import Session


async def react(session: Session) -> Stop:
    """Ask the model and run its calls until it has something to say to the user."""
    while True:
        reply = await session.ask()
        decision = decide(reply)
        for hook in session.hooks:
            decision = hook.on_decision(decision)
        results = []
        match decision:
            case Stop():
                return decision
            case Respond(text):
                return Stop("answered", text)
            case Clarify(question):
                return Stop("clarification", question)
            case RequestApproval(question):
                raise Halt("awaiting_approval", output=question)
            case Correct(problem):
                session.tell("correction", problem)
            case CallTools(calls):
                results = await run_calls(session, calls, cut=reply.error == "truncated")
        for hook in session.hooks:
            if stop := hook.after_step(reply, results):
                return stop
