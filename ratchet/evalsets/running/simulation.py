"""The user of a case with several turns: scripted, and then simulated by a model."""

from collections.abc import Sequence

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.recorded_path import departure
from ratchet.evalsets.suite import Suite
from ratchet.llm.errors import ProviderError
from ratchet.llm.jsontext import without_thinking
from ratchet.llm.models import ask
from ratchet.records import Step
from ratchet.runtime.agent import NextUser

MOST_USER_TURNS = 30
DONE = "###STOP###"
_USER_PROMPT = f"""You play a person who is talking to an assistant. These are your instructions:

{{instructions}}

Write only your next message, in your own words. Do not invent facts that your instructions do not give.
When your goal is met, or clearly cannot be, write only {DONE}"""


def user_for(project: Project, suite: Suite, case: Case) -> NextUser | None:
    """The case's scripted turns come first, and then its simulated user."""
    if not (case.turns or case.user):
        return None
    model = suite.config.user_model or project.config.agent.model
    if case.user and not model:
        raise RatchetError(
            f"ratchet.yaml: set suites.{suite.name}.user_model; {case.id} has a simulated user."
        )
    scripted, simulated = iter(case.turns), iter(range(MOST_USER_TURNS))

    has_left = False

    async def next_user(steps: Sequence[Step]) -> str | None:
        nonlocal has_left
        if departure(case, steps):
            return None
        if (said := next(scripted, None)) is not None:
            return said
        if not case.user or has_left or next(simulated, None) is None:
            return None
        reply = await ask(project, model, _USER_PROMPT.format(instructions=case.user), _heard(steps))
        said = without_thinking(reply.content).strip()
        if not said:
            raise ProviderError(f"The simulated user ({model}) said nothing.")
        said, marker, _ = said.partition(DONE)
        has_left = bool(marker)
        return said.strip() if not has_left or any(map(str.isalnum, said)) else None

    return next_user


def _heard(steps: Sequence[Step]) -> str:
    """The conversation as the user saw it: no prompt, calls or results."""
    names = {"user": "You", "assistant": "Assistant"}
    spoken = [s for s in steps if s.kind in names and s.content and not s.calls and s.parent is None]
    return "\n\n".join([*(f"{names[step.kind]}: {step.content}" for step in spoken), "Your next message:"])
