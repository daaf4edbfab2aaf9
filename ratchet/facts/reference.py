"""Differences from the case's reference calls, for every tool.

The kinds are `missing`, `extra` and `wrong` (one for each argument), and `one_shot`, which marks an episode
whose whole answer was a single turn: its calls are what is judged, whether or not they change state.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from ratchet.facts.errors import REJECTIONS
from ratchet.facts.fact import Fact, as_json, clip, is_recorded, last_turn
from ratchet.matching import ArgumentDiff, diff_calls, example_value, value_matches
from ratchet.records import CallResult, Episode, ExpectedCall


def reference_facts(episode: Episode, calls: Sequence[CallResult]) -> Iterator[Fact]:
    expected, steps = episode.expected_calls, episode.steps
    if expected is None:
        return
    last = last_turn(episode)
    turns = sum(step.kind == "assistant" and not step.given and not step.error for step in steps)
    one_shot = episode.stop in ("first_call", "held_back") or turns <= 1
    if one_shot:
        yield Fact(last, "one_shot")
    # A call that failed changed nothing. In one shot there is no second try, so it still is the answer.
    errors = [None if pair.result is None else steps[pair.result].error for pair in calls]
    names = {call.name for call in expected}
    made = [
        pair
        for pair, error in zip(calls, errors, strict=True)
        if not error
        or (one_shot and error not in REJECTIONS)
        or (one_shot and error == "invalid_arguments" and pair.call.name not in names)  # the wrong tool
    ]
    missed = []
    for diff in diff_calls([pair.call for pair in made], expected):
        if diff.actual is None:
            missed.append(wanted := expected[diff.expected or 0])
            yield Fact(
                last, "missing", diff.tool, detail="expected " + _call_text(diff.tool, wanted.arguments)
            )
        elif diff.expected is None:
            call, step, _ = made[diff.actual]
            yield Fact(step, "extra", diff.tool, detail="called " + _call_text(diff.tool, call.arguments))
        else:
            yield from _wrong(made[diff.actual], expected[diff.expected], diff.arguments, one_shot)
    # A call may be missing because it was tried with a wrong argument, which the tool turned down.
    failed = [
        pair
        for pair, error in zip(calls, errors, strict=True)
        if missed and error and error not in REJECTIONS and not one_shot
    ]
    for diff in diff_calls([pair.call for pair in failed], missed):
        if diff.actual is not None and diff.expected is not None:
            yield from _wrong(failed[diff.actual], missed[diff.expected], diff.arguments, one_shot)


def _wrong(
    made: CallResult, wanted: ExpectedCall, arguments: Sequence[ArgumentDiff], one_shot: bool
) -> Iterator[Fact]:
    call, step, _ = made
    if not is_recorded(call):
        return
    first = next(iter(wanted.arguments or ()), None)
    if not one_shot and arguments[0].name == first and first.endswith(("_id", "Id", "ID")):
        arguments = arguments[:1]  # a call about another object: its other arguments differ as a result
    for argument in arguments:
        yield Fact(step, "wrong", call.name, argument.name, *_describe(argument, wanted.loose))


def _call_text(tool: str, arguments: Any) -> str:
    text = as_json(arguments) if arguments else ""
    return f"{tool}({clip(as_json(example_value(arguments)) if '$any' in text else text, 120)})"


def _describe(diff: ArgumentDiff, loose: bool) -> tuple[str, str]:
    """How the argument differs (missing, extra, type, format, order, fields or value), and in words."""
    if diff.kind == "extra":
        return "extra", f"{diff.name}: not expected, got {clip(as_json(diff.actual), 80)}"
    wanted = example_value(diff.expected)
    if diff.kind == "missing":
        return "missing", f"{diff.name}: left out, expected {clip(as_json(wanted), 80)}"
    actual, key = diff.actual, "value"
    if isinstance(actual, list | dict) and type(actual) is type(wanted):
        if value_matches(trimmed := _only_fields_of(actual, wanted), diff.expected, loose):
            key = "fields"
        elif isinstance(actual, list) and sorted(map(as_json, actual)) == sorted(map(as_json, wanted)):
            key = "order"
        else:
            actual = trimmed
    elif type(actual) is not type(wanted) and _bare(actual) == _bare(wanted):
        key = "type"
    elif isinstance(actual, str) and value_matches(actual, diff.expected, loose=True):
        key = "format"
    path, actual, wanted = _narrow(diff.name, actual, wanted)
    return key, f"{path}: expected {clip(as_json(wanted), 90)}, got {clip(as_json(actual), 90)}"


def _bare(value: Any) -> str:
    return as_json(value).strip('["]').lower().removesuffix(".0")


def _only_fields_of(actual: Any, wanted: Any) -> Any:
    """`actual` without the nested fields that `wanted` lacks."""
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return {name: _only_fields_of(item, wanted[name]) for name, item in actual.items() if name in wanted}
    if isinstance(actual, list) and isinstance(wanted, list) and len(actual) == len(wanted):
        return [_only_fields_of(*pair) for pair in zip(actual, wanted, strict=True)]
    return actual


def _narrow(path: str, actual: Any, wanted: Any) -> tuple[str, Any, Any]:
    """The first place inside two values where they part."""
    if isinstance(actual, list) and isinstance(wanted, list) and len(actual) == len(wanted):
        parts = [(f"{path}[{i}]", *pair) for i, pair in enumerate(zip(actual, wanted, strict=True))]
    elif isinstance(actual, dict) and isinstance(wanted, dict) and actual.keys() == wanted.keys():
        parts = [(f"{path}.{name}", actual[name], wanted[name]) for name in wanted]
    else:
        parts = []
    return next((_narrow(*part) for part in parts if part[1] != part[2]), (path, actual, wanted))
