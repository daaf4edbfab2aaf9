"""Lets a proposer that knows of one prompt work on an agent with several, one prompt at a time."""

import dataclasses
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from itertools import chain, zip_longest

from msgspec.structs import replace

from ratchet.optimizer.edits import PROMPT_EDITS, Edit
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.records import Episode, Step
from ratchet.text import normalize

Proposer = Callable[[Evidence], Awaitable[list[list[Edit]]]]


def for_each_prompt(propose: Proposer) -> Proposer:
    """Prompts take turns, starting with the one that most failures are traced to."""

    async def run(evidence: Evidence) -> list[list[Edit]]:
        if not evidence.spec.prompts:
            return await propose(evidence)
        offers = []
        for name in by_blame(evidence):
            if (own := narrowed(evidence, name)).episodes:
                offers.append([[_aimed(edit, name) for edit in patch] for patch in await propose(own)])
        return [patch for patch in chain.from_iterable(zip_longest(*offers)) if patch]

    return run


def _aimed(edit: Edit, name: str) -> Edit:
    return replace(edit, prompt=name) if edit.kind in PROMPT_EDITS and not edit.prompt else edit


def prompts_in_force(episode: Episode, step: int | None) -> Sequence[str]:
    """The named prompts of the agent's last reply up to this step. A guardrail's call is no reply."""
    until = episode.steps[: None if step is None else step + 1]
    call = next((step for step in reversed(until) if _is_reply(step)), None)
    return call.data.get("prompts", ()) if call else ()


def _is_reply(step: Step) -> bool:
    return step.kind == "assistant" and not step.given


def by_blame(evidence: Evidence, pattern: str | None = None) -> list[str]:
    """The prompts' names, first the one that most failures, or most of this pattern's, are traced to."""
    episodes = {episode.id: episode for episode in evidence.episodes}
    failures = [f for f in evidence.failures if pattern and f.pattern == pattern] or evidence.failures
    blame = Counter(name for f in failures for name in prompts_in_force(episodes[f.episode], f.step))
    return sorted(evidence.spec.prompts, key=lambda name: -blame[name])


def narrowed(evidence: Evidence, name: str) -> Evidence:
    """The evidence as if the calls made with this prompt were the whole agent.

    What a case expects is kept only where these calls are the ones that should give it. A router, say,
    learns from its own replies in passing episodes, and not from the answer that a later call gives.
    """
    used = [episode for episode in evidence.episodes if _replies(episode, name)]
    hidden: dict[str, None] = {}
    if 2 * sum(_gives_the_answer(episode, name) for episode in used) < len(used):
        hidden["expected"] = None
        if not any(step.calls for episode in used for step in _replies(episode, name)):
            hidden["expected_calls"] = None
    ids, hashes = {episode.id for episode in used}, {episode.case_hash for episode in used}
    failures = [failure for failure in evidence.failures if failure.episode in ids]
    episodes = {episode.id: episode for episode in used}
    blamed = (f for f in failures if f.step is None or name in prompts_in_force(episodes[f.episode], f.step))
    its_own = {failure.pattern for failure in blamed}
    patterns = [pattern for pattern in evidence.patterns if pattern.id in its_own]
    always = len(used) == len(evidence.episodes)
    cases = [case for case in evidence.cases if always or case.hash in hashes]
    return dataclasses.replace(
        evidence,
        spec=evidence.spec.model_copy(update={"prompt": evidence.spec.prompts[name], "prompts": {}}),
        cases=[] if hidden else cases,
        episodes=[replace(episode, steps=_own_steps(episode, name), **hidden) for episode in used],
        failures=failures,
        patterns=patterns,
        prompt_name=name,
    )


def _replies(episode: Episode, name: str) -> list[Step]:
    return [step for step in episode.steps if name in step.data.get("prompts", ())]


def _gives_the_answer(episode: Episode, name: str) -> bool:
    """Whether it made the last call, or a reply that the agent passed on as its answer."""
    own = _replies(episode, name)[-1]
    last = next((step for step in reversed(episode.steps) if _is_reply(step)), None)
    return own is last or normalize(own.content) == normalize(episode.output or "")


def _own_steps(episode: Episode, name: str) -> tuple[Step, ...]:
    """What the user said, this prompt's replies, and the results of their calls."""
    kept, mine = [], False
    for step in episode.steps:
        if step.is_model_call:
            mine = name in step.data.get("prompts", ())
        if step.kind == "user" or (mine and step.kind in ("assistant", "tool")):
            kept.append(replace(step, parent=None))
    return tuple(kept)
