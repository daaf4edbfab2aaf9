"""Ends the episode at the model's first attempt to call a tool, which makes evals of tool choice cheap."""

from ratchet.records import Step
from ratchet.runtime.decisions import Correct, Decision, Halt, Stop
from ratchet.runtime.session import Hook


class FirstCall(Hook):
    def on_decision(self, decision: Decision) -> Decision:
        if isinstance(decision, Correct) and not self.session.history[-1].data.get("off_schema"):
            raise Halt("invalid_output", "The model's first tool call could not be read.")
        return decision

    def after_step(self, reply: Step, results: list[Step]) -> Stop | None:
        if results:
            raise Halt("first_call", output=reply.content or None)
        return None
