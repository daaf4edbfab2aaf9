"""Asks the model that writes edits, within the cost limit, and says why if that gives nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ratchet.config import Project
from ratchet.config.analyst import Analyst
from ratchet.config.optimize import Reflection
from ratchet.config.prices import context_window
from ratchet.errors import RatchetError
from ratchet.gating.allowance import Allowance
from ratchet.llm.errors import ContextOverflow
from ratchet.llm.jsontext import without_thinking
from ratchet.llm.models import LOCAL, ask
from ratchet.llm.request import with_numbers
from ratchet.text import money, plural
from ratchet.values import count, first

# Under a cost limit, the model gets the largest of these that fits. Thinking counts against it.
_REPLY_TOKENS = (16_000, 4000, 600)
_USUAL_REPLY = 4000  # tokens, with some thinking
_INPUT_TOKENS, _IF_WINDOW_UNKNOWN = 32_000, 12_000


@dataclass
class Reflector:
    """The analyst, with `optimize.reflection` laid over it. `logged` is the model that the agent asks for."""

    project: Project
    say: Callable[[str], None]
    budget: Allowance | None = None
    logged: str | None = None
    failures: int = 0  # requests
    _said: set[str] = field(default_factory=set)

    @property
    def _own(self) -> Reflection:
        return self.project.config.optimize.reflection or Reflection()

    @property
    def model(self) -> Analyst:
        """A key, parameters and a window belong to one server or model, and are not carried to another."""
        config, own = self.project.config, self._own
        analyst = config.analyst
        name = own.model or analyst.model or config.agent.model or self.logged or ""
        if own.base_url:
            analyst = Analyst()
        elif own.model not in ("", analyst.model):
            analyst = analyst.model_copy(update={"params": {}, "window": None})
        overrides = own.model_dump(exclude={"input_tokens"}, exclude_defaults=True)
        return analyst.model_copy(update=overrides | {"model": name})

    @property
    def input_tokens(self) -> int:
        """About how much it reads in one request."""
        window = self.model.window or context_window(self.model.model)
        return self._own.input_tokens or (min(_INPUT_TOKENS, window // 2) if window else _IF_WINDOW_UNKNOWN)

    @property
    def why_off(self) -> str | None:
        """A local model is too small to write a good edit, so it is asked only if the settings say so."""
        config, name = self.project.config.optimize, self.model.model
        is_wanted = config.reflection or {"reflection", "gepa"}.intersection(config.proposers or ())
        if not name:
            return "no model is named"
        return f"{name} is a local model" if name.startswith(LOCAL) and not is_wanted else None

    def forecast(self, requests: int) -> str:
        name = self.model.model
        planned = f"Reflection asks {name} for edits in up to {plural(requests, 'request')}"
        if not (price := self.project.config.prices.get(name)):
            return f"{planned}, at an unknown cost."
        cost = requests * (price.cost(self.input_tokens, _USUAL_REPLY, 0) or 0)
        return f"{planned}, which cost up to about {money(cost, 2)}."

    def note(self, message: str) -> None:
        """Says it once."""
        if message not in self._said:
            self._said.add(message)
            self.say(message)

    async def ask(self, system: str, user: str) -> str | None:
        """The reply without its thinking, or None once it has said why there is none."""
        if why := self.why_off:
            self.note(f"Reflection is off, as {why}. For edits written by a model, set analyst.model.")
            return None
        try:
            reply = await ask(self.project, self.model, system, user, **self._params(system + user))
        except RatchetError as error:
            self.failures += 1
            fix = " Lower optimize.reflection.input_tokens." if isinstance(error, ContextOverflow) else ""
            self.note(f"Reflection failed, so the search goes on without it: {error}{fix}")
            return None
        if self.budget:
            self.budget.pay(reply.cost)
        if reply.error == "truncated":
            place = "optimize.reflection" if self._own.params or self._own.model else "analyst"
            self.note(
                "The reflection model's reply was cut off, so edits may be lost. Thinking counts against its "
                f"token limit: raise max_tokens under {place}.params."
            )
        return without_thinking(reply.content)

    def _params(self, text: str) -> dict[str, Any]:
        """Under a cost limit, with a token limit that keeps to it."""
        name, params = self.model.model, with_numbers(self.model.params)
        if not self.budget or self.budget.covers(math.inf):
            return params
        if not (price := self.project.config.prices.get(name)):
            raise RatchetError(f"the cost limit needs the price of {name}. Add it under `prices`.")
        own = count(first(params, "max_completion_tokens", "max_tokens", "max_output_tokens"))
        for tokens in [own] if own else _REPLY_TOKENS:
            if self.budget.covers(price.cost(len(text.encode()), tokens, 0) or 0):
                return params if own else params | {"max_tokens": tokens}
        raise RatchetError("its reply could pass the cost limit.")
