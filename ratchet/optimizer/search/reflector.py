"""Asks the reflection model, within the cost limit, and says why if that gives nothing."""

import math
from collections.abc import Callable

from ratchet.config import Project
from ratchet.gating.allowance import Allowance
from ratchet.llm.errors import ContextOverflow, ProviderError
from ratchet.llm.jsontext import without_thinking
from ratchet.llm.models import ask
from ratchet.llm.request import with_numbers
from ratchet.values import count, first

# Under a cost limit, the model gets the largest of these that fits. Thinking counts against it.
_REPLY_TOKENS = (16_000, 4000, 600)


async def reflect(
    project: Project, budget: Allowance, say: Callable[[str], None], system: str, user: str
) -> str | None:
    if not (settings := project.config.optimize.reflection):
        return None
    params = with_numbers(settings.params)
    price = project.config.prices.get(settings.model)
    if price and not budget.covers(math.inf):
        own = count(first(params, "max_completion_tokens", "max_tokens", "max_output_tokens"))
        costs = {
            n: price.cost(len((system + user).encode()), n, 0) or 0 for n in ([own] if own else _REPLY_TOKENS)
        }
        if not (affordable := [n for n, cost in costs.items() if budget.covers(cost)]):
            say("Reflection is skipped: its reply could pass the cost limit.")
            return None
        params |= {} if own else {"max_tokens": affordable[0]}
    try:
        reply = await ask(project, settings, system, user, **params)
    except ProviderError as error:
        fix = " Lower optimize.reflection.input_tokens." if isinstance(error, ContextOverflow) else ""
        say(f"Reflection failed, so the search goes on without it: {error}{fix}")
        return None
    budget.pay(reply.cost)
    if reply.error == "truncated":
        say(
            "The reflection model's reply was cut off, so edits may be lost. Thinking counts against its "
            "token limit: raise max_tokens under optimize.reflection.params."
        )
    return without_thinking(reply.content)
