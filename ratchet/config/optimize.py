"""The `optimize` block of ratchet.yaml."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from ratchet.config.analyst import ServedModel
from ratchet.spec import Section

ProposerName = Literal[
    "retrieval", "trajectories", "examples", "rules", "descriptions", "parameters", "pruning", "reflection"
]

_FUNCTION = r"^.+:\w+$"
FunctionName = Annotated[str, Field(pattern=_FUNCTION)]


class CommandProposer(Section):
    """A program that gets the brief and a scratch copy of the project. Its edits become a candidate."""

    command: tuple[str, ...] = Field(min_length=1)
    """`{{brief}}` in an argument stands for the brief's folder."""
    seconds: float = Field(1800, gt=0)


class Reflection(ServedModel):
    """What differs from `analyst` for the model that reads failing training episodes and suggests edits."""

    input_tokens: int | None = Field(None, ge=1000)
    """About how much it reads in one request. By default half its window, up to 32,000; or else 12,000."""


class Guardrails(Section):
    """What a patch may not do, whatever it gains. Cases marked `must_pass` are always guarded."""

    max_cost_increase: float | None = Field(None, ge=0)
    """0.2 allows 20% more per episode: money if it is known, else tokens."""
    max_latency_increase: float | None = Field(None, ge=0)
    """The same for the median time of an episode."""
    tags: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    """The largest drop allowed on the holdout cases with each tag; 0.05 is five points."""
    slices: bool = True
    """Block a patch if the cases with any one tag, expected label or expected tool clearly got worse."""


class OptimizeConfig(Section):
    budget: int | None = Field(None, ge=1)
    """The most episodes to run. By default, enough for the whole holdout and a few rounds of search."""
    max_cost: float | None = Field(None, gt=0)
    """The most money to spend, in the unit of `prices`."""
    rounds: int = Field(3, ge=1, le=20)
    goal: Literal["better", "cheaper"] = "better"
    margin: float | None = Field(None, gt=0, lt=1)
    """For the goal `cheaper`: the largest loss that still counts as no worse; 0.05 is five points."""
    metric: Literal["pass", "score"] = "pass"
    """Compare pass rates, or the scorers' mean values."""
    proposers: tuple[ProposerName | Literal["gepa"] | FunctionName | CommandProposer, ...] | None = None
    """By default, all of Ratchet's own that apply. Add yours as `file.py:name` or `{command: [...]}`."""
    reflection: Reflection | None = None
    ranges: dict[str, tuple[float, float]] = {}
    """Settings that may be tuned, as in `params.temperature: [0, 1]`."""
    models: tuple[str, ...] = ()
    """Models that may be tried."""
    frozen: tuple[str, ...] = ()
    """What no patch may change: headings, named prompts, or `prompt`, `examples` or `descriptions`."""
    max_growth: int = Field(3000, ge=0)
    """Characters that one patch may add to the prompt, the examples and the descriptions together."""
    quote_traffic: bool = False
    """Text from traffic may go into the agent's prompt and examples, where other users' requests meet it."""
    guardrails: Guardrails = Guardrails()
    not_copied: tuple[str, ...] = ()
    """Files and folders that the agent does not need, to leave out of the copies in which it is tested."""

    @field_validator("proposers", mode="before")
    @classmethod
    def _named_well(cls, proposers: Any) -> Any:
        """Says once what is wrong, where the union would give a reason for each of its kinds."""
        names = (*get_args(ProposerName), "gepa")
        for one in proposers if isinstance(proposers, list) else ():
            if isinstance(one, dict) and isinstance(one.get("command"), list):
                CommandProposer.model_validate(one)
            elif not isinstance(one, str) or not (one in names or re.match(_FUNCTION, one)):
                raise ValueError(
                    f"{one!r} is not a proposer. Use {', '.join(names)}, file.py:name, or "
                    "{command: [program, argument]}"
                )
        return proposers

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.goal == "cheaper") != (self.margin is not None):
            raise ValueError(
                "`goal: cheaper` and `margin` go together; set both (say margin: 0.05) or neither"
            )
        for name, (low, high) in self.ranges.items():
            if low > high:
                raise ValueError(f"the range of {name} must be [lowest, highest]")
        return self
