"""Training cases and episodes as worked examples: a first response, a plan, or a whole trajectory."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ratchet.cases import Case
from ratchet.matching import example_value
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.records import Episode, ExpectedCall
from ratchet.spec import Example, ExampleCall

_LONGEST = 800  # characters in a first response with its request
_LONGEST_TRAJECTORY = 2400


class Lesson(NamedTuple):
    """An example, with the training case and the episode that it comes from, if any."""

    example: Example
    case: Case | None
    episode: Episode | None

    @property
    def data(self) -> dict[str, Any]:
        return self.example.model_dump(mode="json", exclude_defaults=True)


def first_responses(evidence: Evidence) -> list[Lesson]:
    lessons: dict[str, Lesson] = {}
    for case, episode in _sources(evidence):
        source = case or episode
        assert source and isinstance(source.input, str)
        case_hash = case.hash if case else episode and episode.case_hash
        expected = None if case_hash in evidence.no_answer else source.expected
        example = _first_response(
            source.input, expected, source.expected_calls, episode, evidence.spec.stop_at_first_call
        )
        if example and len(example.model_dump_json()) <= _LONGEST:
            lessons.setdefault(example.input, Lesson(example, case, episode))
    return _new(evidence, lessons)


def plans(evidence: Evidence) -> list[Lesson]:
    """For cases that take several calls: their order, in words.

    A plan has no values, which a model would copy instead of looking them up. And unlike a trajectory, it can
    show what the agent has never got right. It is for use as text, and not as a turn of the model's own.
    """
    lessons: dict[str, Lesson] = {}
    for case, episode in _sources(evidence):
        if case and _takes_steps(case.expected_calls, evidence.spec.stop_at_first_call):
            first, *later = case.expected_calls or ()
            steps = [f"call {first.name}", *(_later_step(call, case.text) for call in later)]
            example = Example(input=case.text, output=", then ".join(steps))
            if len(example.model_dump_json()) <= _LONGEST:
                lessons.setdefault(example.input, Lesson(example, case, episode))
    return _new(evidence, lessons)


def _takes_steps(calls: Sequence[ExpectedCall] | None, one_turn: bool) -> bool:
    return len(calls or ()) > 1 and not one_turn


def _later_step(call: ExpectedCall, request: str) -> str:
    values = example_value(call.arguments or {}).values()
    is_given = all(str(value).casefold() in request.casefold() for value in values)
    return f"call {call.name}" if is_given else f"call {call.name} with its result"


def trajectories(evidence: Evidence) -> list[Lesson]:
    lessons: dict[str, Lesson] = {}
    for case, episode in _sources(evidence):
        example = episode and trajectory(episode)
        if example and len(example.model_dump_json()) <= _LONGEST_TRAJECTORY:
            lessons.setdefault(example.input, Lesson(example, case, episode))
    return _new(evidence, lessons)


def trajectory(episode: Episode) -> Example | None:
    """A passing episode's calls, their results and its answer. Calls that failed are left out."""
    if episode.outcome != "passed" or episode.stop not in ("answered", None):
        return None
    calls = tuple(
        ExampleCall(name=call.name, arguments=call.arguments or {}, result=episode.steps[result].content)
        for call, step, result in episode.calls()
        if result is not None and not episode.steps[result].error and episode.steps[step].parent is None
    )
    return Example(input=episode.input, calls=calls, output=episode.output) if calls else None


def _sources(evidence: Evidence) -> Iterator[tuple[Case | None, Episode | None]]:
    """Training cases, then imported episodes, in which the user speaks once."""
    runs = {episode.case_hash: episode for episode in evidence.episodes}
    for case in evidence.cases:
        if isinstance(case.input, str) and not (case.turns or case.user):
            yield case, runs.get(case.hash)
    hashes = {case.hash for case in evidence.cases}
    for episode in evidence.episodes:
        if episode.case_hash not in hashes and sum(step.kind == "user" for step in episode.steps) == 1:
            yield None, episode


def _new(evidence: Evidence, lessons: dict[str, Lesson]) -> list[Lesson]:
    shown = {example.input for example in evidence.spec.examples}
    return [lesson for request, lesson in lessons.items() if request not in shown]


def _first_response(
    text: str, expected: Any, calls: tuple[ExpectedCall, ...] | None, episode: Episode | None, one_turn: bool
) -> Example | None:
    """The right first response: what the case expects, or what a passing episode began with."""
    if _takes_steps(calls, one_turn):  # the first step alone would teach the model to stop there
        return None
    first = None
    if episode and episode.outcome == "passed":
        first = next((step for step in episode.steps if step.kind == "assistant" and not step.given), None)
    if first and first.calls and not first.error and not (one_turn and calls):
        return Example(
            input=text,
            calls=tuple(ExampleCall(name=c.name, arguments=c.arguments or {}) for c in first.calls),
        )
    if calls:
        if any(call.arguments is None for call in calls):
            return None
        return Example(
            input=text,
            calls=tuple(ExampleCall(name=c.name, arguments=example_value(c.arguments)) for c in calls),
        )
    expected = example_value(expected)
    if isinstance(expected, str | int | float):
        return Example(input=text, output=str(expected))
    return Example(input=text, output=first.content) if first and first.content else None
