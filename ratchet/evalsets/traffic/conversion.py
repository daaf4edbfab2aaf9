"""Turns a trace into a case: the user's turns become a script, and the tools' results a recording."""

import math
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from ratchet.cases import Case, ToolResult
from ratchet.evalsets.suite import Suite
from ratchet.matching import value_matches
from ratchet.personal import disguise
from ratchet.records import Episode, Step, ToolSchema
from ratchet.runtime.tools.tool import load_tools

CORRECTION = "correction"  # the name of the feedback whose reason is the right answer
ALL_EXPECTED_CALLS = {"calls": "subset"}
_LONGEST_EXACT = 5  # words. Nobody expects a longer answer to be repeated word for word.
_STEP_ROUNDING = 25
_MOST_STEPS = 500


def correction_of(episode: Episode) -> str:
    """The latest answer that a reviewer gave as the right one. It is empty if that was withdrawn."""
    corrections = [score for score in episode.scores if score.name == CORRECTION]
    return max(corrections, key=lambda score: score.at).reason.strip() if corrections else ""


class Converter:
    """Makes cases for one suite. `read_only` names the tools whose calls change nothing."""

    def __init__(self, suite: Suite, read_only: Collection[str]) -> None:
        self._suite, self._agent = suite, suite.project.config.agent
        self._own = {tool.name: tool.schema for tool in load_tools(suite.project, suite.config.tools)}
        self._settings = suite.project.spec().to_dict()
        declared = {name for name, tool in self._own.items() if tool.mutates is False}
        self.read_only = {*read_only, *declared} - {name for name, t in self._own.items() if t.mutates}

    def disguised(self, episode: Episode, source: Case | None = None) -> Episode:
        """With made-up addresses and numbers, but for those that the agent or the episode's case holds."""
        return disguise(episode, keep=[self._settings, episode.tools, source])

    def case_from(self, episode: Episode) -> Case | None:
        """None if the user said nothing. Whatever the agent said before the user spoke is given."""
        episode = self.disguised(episode)
        steps = [s for s in episode.steps if s.kind != "event" and not s.data.get("subagent")]
        spoke = next((i for i, s in enumerate(steps) if s.kind == "user" and s.content.strip()), None)
        if spoke is None:
            return None
        replies = (i for i, s in enumerate(steps) if i > spoke and s.kind == "assistant" and not s.given)
        first = next(replies, len(steps))
        history = [s for s in steps[:first] if s.kind != "system" or s.given]
        case = Case(
            "",
            history[0].content if len(history) == 1 else tuple(map(_given, history)),
            expected_calls=episode.expected_calls,
            tags=episode.tags,
            group=episode.group,
            turns=tuple(s.content for s in steps[first:] if s.kind == "user" and s.content.strip()),
            max_steps=self._steps_for(episode),
            from_traffic=True,
        )
        case = _with_recording(case, episode, self._own)
        return self.reviewed(self._with_references(case, episode), episode)

    def reviewed(self, case: Case, episode: Episode) -> Case:
        """The case expects the reviewer's correction or, if nothing else scores it, an approved answer."""
        answer = correction_of(episode)
        approved = episode.outcome == "passed" and episode.label() is not None
        if not answer and approved and case.expected is None and not self._suite.scorers(case):
            answer = (episode.output or "").strip()
        if not answer:
            return case
        case = replace(case, expected=answer)
        by_default = "exact" not in self._suite.config.scorers and "exact" not in case.scorers
        if by_default and "exact" in self._suite.scorers(case) and len(answer.split()) > _LONGEST_EXACT:
            return replace(case, scorers=(*case.scorers, "fields" if answer[0] == "{" else "similarity"))
        return case

    def _with_references(self, case: Case, episode: Episode) -> Case:
        expected = None if episode.expected == [] else episode.expected
        case = replace(case, expected=expected)
        if episode.case_hash:  # it ran a case, whose references were written for the suite's scorers
            return case
        # An imported benchmark lists what had to be done and said, not every harmless look-up.
        scorers: list[object] = []
        if isinstance(expected, list):
            scorers.append({"contains": {"any_turn": True}} if case.turns else "contains")
        if case.expected_calls is not None and self.read_only:
            scorers.append({"calls": {"ignore": sorted(self.read_only)}})
        if case.expected_calls and all(call.name in self.read_only for call in case.expected_calls):
            scorers.append(ALL_EXPECTED_CALLS)  # the look-ups are the task
        return replace(case, scorers=tuple(scorers))

    def _steps_for(self, episode: Episode) -> int | None:
        """Twice what the trace needed, if the agent's own limit is less. Hitting a limit earns no more."""
        needed = sum(step.is_model_call for step in episode.steps) + len(episode.expected_calls or ())
        hit_our_limit = episode.stop == "max_steps" and episode.agent_hash
        if 2 * needed <= self._agent.limits.max_steps or hit_our_limit:
            return None
        return min(_MOST_STEPS, math.ceil(2 * needed / _STEP_ROUNDING) * _STEP_ROUNDING)


def _with_recording(case: Case, episode: Episode, own_tools: Mapping[str, ToolSchema]) -> Case:
    results = [
        ToolResult(call.name, step.content, call.arguments, bool(step.error))
        for call, _, index in episode.calls()
        if index is not None
        and (step := episode.steps[index]).error in (None, "tool_error")
        and not step.data.get("subagent")
    ]
    needed = {result.name for result in results} | {call.name for call in episode.expected_calls or ()}
    if own := needed <= own_tools.keys():
        # A look-up that only ever failed is run for real, or a corrected call would have no answer.
        answered = {result.name for result in results if not result.error}
        results = [r for r in results if r.name in answered or own_tools[r.name].mutates]
    for wanted in episode.expected_calls or ():  # the right call must not fail for want of a recording
        recorded = [result.arguments for result in results if result.name == wanted.name]
        if recorded and wanted.arguments and not any(value_matches(r, wanted.arguments) for r in recorded):
            results.append(ToolResult(wanted.name, "ok", wanted.arguments))
    offered = {tool.name for tool in episode.tools}
    tools = (*episode.tools, *(ToolSchema(name) for name in sorted(needed - offered)))
    return replace(case, tools=None if own else tools, tool_results=tuple(results))


def _given(step: Step) -> Step:
    return Step(step.kind, step.content, step.calls, step.name, step.call_id, given=True)
