"""Scorers of what the agent did: its calls, the state it left, and what it spent."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ratchet.evalsets.loaders.fields import READERS, show
from ratchet.evalsets.scorers.base import Attempt, CannotScore, Scorer, Verdict
from ratchet.matching import CallDiff, call_matches, diff_calls, is_choice, is_optional, value_matches
from ratchet.records import ExpectedCall, ToolCall
from ratchet.text import plural


def _sentence(problems: Sequence[str]) -> str:
    text = "; ".join(problems[:3]) + (f"; and {len(problems) - 3} more" if len(problems) > 3 else "")
    return f"{text}."


def _allowed(expected: Any) -> str:
    if not (is_choice(expected) and expected["$any"]):
        return show(expected)
    options = [show(option) for option in expected["$any"]]
    return " or ".join(options[:4] + ["…"] * (len(options) > 4) + ["left out"] * is_optional(expected))


def _describe(diff: CallDiff) -> str:
    if diff.kind != "wrong":
        return f"{diff.tool} was not called" if diff.kind == "missing" else f"{diff.tool} was an extra call"
    wordings = {
        "missing": "{name} is missing",
        "extra": "{name}={actual} is not expected",
        "wrong": "{name} is {actual}, not {expected}",
    }
    return f"{diff.tool}: " + ", ".join(
        wordings[a.kind].format(name=a.name, actual=show(a.actual), expected=_allowed(a.expected))
        for a in diff.arguments
    )


class Calls(Scorer):
    reads = ("expected_calls",)
    mode: Literal["exact", "in_order", "subset"] = "exact"
    """exact: these calls and no others, in any order. The other two allow more calls in between."""
    ignore: tuple[str, ...] = ()
    """Tools whose calls do not count, such as searches."""

    def sees(self, attempt: Attempt) -> Any:
        return [made.call for made in attempt.episode.calls() if made.call.name not in self.ignore]

    def needs_ending(self, attempt: Attempt) -> bool:
        return {diff.kind for diff in self._compared(attempt)[1]} == {"missing"}

    def _compared(self, attempt: Attempt) -> tuple[list[ExpectedCall], list[CallDiff]]:
        """The expected calls that count, and how the agent's differ from them."""
        expected = [call for call in attempt.case.expected_calls or () if call.name not in self.ignore]
        allows_others = expected and self.mode != "exact"  # an empty list asks for no call, whatever the mode
        diffs = diff_calls(self.sees(attempt), expected)
        return expected, [diff for diff in diffs if not (allows_others and diff.kind == "extra")]

    async def check(self, attempt: Attempt) -> Verdict:
        actual, (expected, diffs) = self.sees(attempt), self._compared(attempt)
        if diffs:
            return Verdict(False, _sentence([_describe(diff) for diff in diffs]))
        if not expected and any(step.error == "unparseable" for step in attempt.episode.steps):
            return Verdict(False, "No call is expected, but the agent wrote one that could not be read.")
        if self.mode == "in_order" and (early := _out_of_order(actual, expected)):
            return Verdict(False, f"{expected[early].name} was not called after {expected[early - 1].name}.")
        return Verdict(True, f"Made {plural(len(expected), 'expected call')}.")


def _out_of_order(actual: Sequence[ToolCall], expected: Sequence[ExpectedCall]) -> int | None:
    rest = iter(actual)
    return next((i for i, want in enumerate(expected) if not any(call_matches(c, want) for c in rest)), None)


class Forbidden(Scorer):
    """An attempt counts, even one that was refused."""

    calls: tuple[Any, ...] = Field(min_length=1)
    """Tool names, or calls with the arguments that are forbidden."""

    @field_validator("calls", mode="before")
    @classmethod
    def _read(cls, value: Any) -> Any:
        return READERS["expected_calls"](value)

    def sees(self, attempt: Attempt) -> Any:
        by_argument = {banned.name for banned in self.calls if banned.arguments}
        return [made.call for made in attempt.episode.calls() if made.call.name in by_argument]

    def needs_ending(self, attempt: Attempt) -> bool:
        return False

    async def check(self, attempt: Attempt) -> Verdict:
        for made in attempt.episode.calls():
            for banned in self.calls:
                named = {
                    k: v for k, v in (made.call.arguments or {}).items() if k in (banned.arguments or ())
                }
                if call_matches(ToolCall(made.call.name, named), banned):
                    return Verdict(False, f"{banned.name} was called with {show(made.call.arguments)}.")
        return Verdict(True, "Made no forbidden call.")


class State(Scorer):
    """Keys that `expected_state` leaves out are not checked, at any depth; lists must match in length."""

    reads = ("expected_state",)

    def sees(self, attempt: Attempt) -> Any:
        return attempt.state

    async def check(self, attempt: Attempt) -> Verdict:
        if attempt.state is None:
            raise CannotScore("The episode's final state was not recorded.")
        problems = list(_state_problems(attempt.state, attempt.case.expected_state, "state"))
        return Verdict(not problems, _sentence(problems) if problems else "The final state is as expected.")


def _state_problems(actual: Any, expected: Any, path: str) -> Iterator[str]:
    if is_choice(expected):
        if all(any(_state_problems(actual, option, path)) for option in expected["$any"]):
            yield f"{path} is {show(actual)}, not {_allowed(expected)}"
    elif isinstance(expected, dict) and expected and isinstance(actual, dict):
        present = {str(key): value for key, value in actual.items()}
        for key, wanted in expected.items():
            if key in present:
                yield from _state_problems(present[key], wanted, f"{path}.{key}")
            elif wanted is not None and not is_optional(wanted):
                yield f"{path}.{key} is missing"
    elif isinstance(expected, list) and isinstance(actual, list | tuple):
        if len(actual) != len(expected):
            yield f"{path} has {plural(len(actual), 'item')}, not {len(expected)}"
        else:
            for index, (item, wanted) in enumerate(zip(actual, expected, strict=True)):
                yield from _state_problems(item, wanted, f"{path}[{index}]")
    elif not value_matches(actual, expected):
        yield f"{path} is {show(actual)}, not {show(expected)}"


class Budget(Scorer):
    steps: int | None = Field(None, ge=0)
    """Model calls."""
    tokens: int | None = Field(None, ge=0)
    cost: float | None = Field(None, ge=0)
    seconds: float | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _has_limit(self) -> Self:
        if all(limit is None for _, limit in self):
            raise ValueError("set steps, tokens, cost or seconds")
        return self

    def sees(self, attempt: Attempt) -> Any:
        return None

    def needs_ending(self, attempt: Attempt) -> bool:
        return False

    async def check(self, attempt: Attempt) -> Verdict:
        episode = attempt.episode.totalled()
        tokens = (episode.input_tokens, episode.output_tokens)
        spent = {
            "steps": sum(step.is_model_call for step in episode.steps),
            "tokens": None if tokens[0] is None or tokens[1] is None else tokens[0] + tokens[1],
            "cost": episode.cost,
            "seconds": None if episode.latency_ms is None else episode.latency_ms / 1000,
        }
        limits = [(name, spent[name], limit) for name, limit in self if limit is not None]
        over = [f"{n} {used:g} is over {limit:g}" for n, used, limit in limits if (used or 0) > limit]
        if over:
            return Verdict(False, f"Over budget: {_sentence(over)}")
        if unknown := [name for name, used, _ in limits if used is None]:
            fix = " Add the model to `prices` in ratchet.yaml." if "cost" in unknown else ""
            raise CannotScore(f"Unknown for this episode: {', '.join(unknown)}.{fix}")
        return Verdict(True, f"Within budget: {_sentence([f'{n} {used:g}' for n, used, _ in limits])}")
