"""About how much a suite's episodes will cost, and whether a look at them can be paid for."""

import json
from collections.abc import Sequence
from statistics import fmean

from ratchet.errors import CannotJudge
from ratchet.evalsets.scorers.judge import ModelScorer
from ratchet.evalsets.suite import Suite
from ratchet.gating.evaluator import StoreEvaluator
from ratchet.gating.holdout import HoldoutPlan
from ratchet.gating.trials import OutOfBudget, cases_of, spend, usage
from ratchet.llm.request import CHARS_PER_TOKEN
from ratchet.recorder.store.store import Store
from ratchet.spec import AgentSpec
from ratchet.stats.sequential import passing_point
from ratchet.text import money, plural

_REPLY_TOKENS = 100
# This agent's own episodes come first, then the latest.
_EARLIER = """
SELECT avg(cost) AS cost FROM (
    SELECT cost FROM data.episodes e JOIN data.runs r ON r.id = e.run_id
    WHERE r.suite = $suite AND cost IS NOT NULL AND error IS NULL
    ORDER BY e.agent_hash = $agent DESC, ep DESC LIMIT 100)
"""


def forecast(store: Store, suite: Suite, spec: AgentSpec, episodes: int) -> str:
    """A sentence. It goes by the suite's stored episodes, or else by the length of one request."""
    rows = store.query(_EARLIER, {"suite": suite.name, "agent": spec.hash}) if store.exists() else []
    each, basis = rows[0]["cost"] if rows else None, "going by earlier ones"
    if each is None:
        each, basis = _one_request(suite, spec), "if each makes one short model call"
    planned = f"Up to about {plural(episodes, 'episode')} will run"
    if each is None:
        return f"{planned}. Their cost is unknown, as no earlier one has a price."
    scorers = (scorer for case in suite.cases for scorer in suite.scorers(case).values())
    judges = ", without the judges" if any(isinstance(scorer, ModelScorer) for scorer in scorers) else ""
    return f"{planned}, and cost about {money(each * episodes, 2)}{judges}, {basis}."


def _one_request(suite: Suite, spec: AgentSpec) -> float | None:
    if not (price := suite.project.config.prices.get(spec.model)):
        return None
    examples = json.dumps(spec.to_dict().get("examples", ""), ensure_ascii=False)
    characters = sum(map(len, (spec.prompt, *spec.prompts.values(), examples)))
    characters += int(fmean(len(case.text) for case in suite.cases))
    return price.cost(characters // CHARS_PER_TOKEN, _REPLY_TOKENS, None)


async def refuse_unaffordable(
    evaluator: StoreEvaluator, look: HoldoutPlan, arms: Sequence[AgentSpec]
) -> None:
    """Runs one episode of each arm, and raises if their cost shows that the look could not end in a pass."""
    per_case = 2 * evaluator.repeats
    if evaluator.budget.most < per_case * len(cases_of(look.units)) + len(arms):
        return  # there is no episode to spare
    needed = per_case * len(cases_of(look.units[: passing_point(len(look.units))]))
    too_low = CannotJudge(
        f"The cost limit does not cover the {needed:,} episodes that a pass takes. Raise it. "
        "No look was used."
    )
    case = (look.spare or look.units[0])[0]
    try:
        trials = [arm[case.id][0] for arm in await evaluator.measure("guard", arms, [case], repeats=1)]
    except OutOfBudget:
        raise too_low from None
    if evaluator.budget.left() < needed:
        raise too_low
    finished = all(trial.score is not None for trial in trials)
    if look.config.margin and finished and not spend(*(usage([trial]) for trial in trials)):
        raise CannotJudge(
            "The agent reports no cost and no tokens, so it cannot be shown to be cheaper. Have it "
            "return its usage, or set agent.intercept. No look was used."
        )
