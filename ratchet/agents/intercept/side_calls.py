"""Tells an intercepted agent's own turns from other model calls of its program, by where each reply went."""

from collections.abc import Sequence
from typing import Literal

from ratchet.llm import jsontext
from ratchet.recorder.calls import Call

Role = Literal["agent", "simulated user", "side call"]

_VERDICTS = {"yes", "no", "true", "false", "ok", "safe", "unsafe", "pass", "fail", "allow", "block"}


def roles_of(calls: Sequence[Call], answers: Sequence[str]) -> list[Role]:
    """`answers` are what the agent gave its user. A router or a step of a pipeline is part of the agent."""
    answered = [n for n, call in enumerate(calls) if any(_holds(answer, _said(call)) for answer in answers)]
    own = [n for n, call in enumerate(calls) if call.tools] or answered
    users = [call.system for call in calls if not call.tools and any(_talks_to(call, calls[n]) for n in own)]
    roles: list[Role] = []
    for n, call in enumerate(calls):
        if n in own or not own:
            roles.append("agent")
        elif any(_same_prompt(call.system, user) for user in users):
            roles.append("simulated user")
        elif n in answered or any(_holds(s.content, _said(call)) for c in calls[n + 1 :] for s in c.given):
            roles.append("agent")
        else:  # nothing reads it but the program: a guardrail, or work done once the answer stands
            roles.append("side call" if _is_verdict(_said(call)) or n > max(answered, default=n) else "agent")
    return roles


def _said(call: Call) -> str:
    return call.reply[-1].content.strip() if call.answered else ""


def _holds(text: str, reply: str) -> bool:
    """A verdict is too short to be looked for inside other text."""
    text, reply = "".join(text.split()), "".join(reply.split())
    return bool(reply) and (text == reply or (len(reply) > 12 and reply in text))


def _talks_to(user: Call, agent: Call) -> bool:
    """Whether it spoke first and the two take turns, each with the other's words in the user's role."""
    heard = [step.content.strip() for step in agent.given if step.kind == "user"]
    spoken = [step.content.strip() for step in user.given if step.kind == "assistant"]
    listened = [step.content.strip() for step in user.given if step.kind == "user"]
    return bool(heard and spoken) and heard[0] == spoken[0] and _said(agent) in listened


def _same_prompt(prompt: str, other: str) -> bool:
    """Apart from values that were filled in."""
    lines, others = set(prompt.splitlines()), set(other.splitlines())
    return prompt == other or 2 * len(lines & others) > len(lines | others)


def _is_verdict(reply: str) -> bool:
    try:
        value = jsontext.parse_whole(reply)
    except ValueError:
        value = None
    if isinstance(value, dict):
        return any(isinstance(field, bool) for field in value.values())
    return reply.strip(" .!").lower() in _VERDICTS
