"""Checks that a regression case fails on the recorded fault and passes once it is corrected.

No model is called: the case's scorers are shown the recorded episode, and a copy that does what is expected.
"""

from contextlib import suppress

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.evalsets.loaders.fields import as_text
from ratchet.evalsets.scorers.base import Attempt, Scorer
from ratchet.evalsets.scorers.judge import ModelScorer
from ratchet.evalsets.suite import Suite
from ratchet.evalsets.traffic.conversion import ALL_EXPECTED_CALLS
from ratchet.matching import example_value
from ratchet.records import AGENT_FAULTS, Episode, Step, ToolCall


async def made_to_hold(suite: Suite, case: Case, episode: Episode) -> tuple[Case, str | None]:
    """The case, made stricter if that is what it takes to catch the fault; and why it cannot, if so."""
    if not suite.scorers(case):
        return case, None  # it is reported as unscored
    variants = [case]
    if case.expected_calls and not episode.case_hash:  # the fault may be in a look-up
        variants.append(replace(case, scorers=(*case.scorers, ALL_EXPECTED_CALLS)))
    stopped_by_us = episode.stop in AGENT_FAULTS and episode.agent_hash
    for variant in variants:
        if stopped_by_us or await _failures(suite, variant, episode, list(suite.scorers(variant).values())):
            return variant, await _fails_when_corrected(suite, variant)
    judges = {name for name, scorer in suite.scorers(case).items() if isinstance(scorer, ModelScorer)}
    if any(score.name in judges and score.passed is False for score in episode.current_scores()):
        return case, None
    if judges:
        return case, "only a judge can catch the fault, and none has been seen to"
    return case, "the recorded fault passes it. Add an expectation or a scorer that the fault breaks"


async def _fails_when_corrected(suite: Suite, case: Case) -> str | None:
    calls = [ToolCall(c.name, example_value(c.arguments or {})) for c in case.expected_calls or ()]
    answer = as_text(example_value(case.expected))
    steps = (
        Step("user", case.text),
        *(Step("assistant", calls=(c,)) for c in calls),
        Step("assistant", answer),
    )
    # Only what the case spells out can be corrected here: a rubric or a budget does not say how to pass.
    scorers = [
        scorer
        for scorer in suite.scorers(case).values()
        if {"expected", "expected_calls"} & set(scorer.covers()) and scorer.wants_expected()
    ]
    failures = await _failures(suite, case, Episode(steps=steps, output=answer), scorers)
    return f"it fails even when the agent does what is expected. {failures[0]}" if failures else None


async def _failures(suite: Suite, case: Case, episode: Episode, scorers: list[Scorer]) -> list[str]:
    attempt, reasons = Attempt(suite.project, case, episode, episode.meta.get("state")), []
    for scorer in scorers:
        with suppress(Exception):  # a scorer that cannot score this episode has not failed it
            if not isinstance(scorer, ModelScorer) and not (verdict := await scorer.check(attempt)).passed:
                reasons.append(verdict.reason)
    return reasons
