"""Checks that can stop a patch whatever its verdict. One that cannot be measured counts as broken."""

from collections.abc import Sequence

from ratchet.cases import Case
from ratchet.gating import slice_guard
from ratchet.gating.holdout import HoldoutTest
from ratchet.gating.holdout_result import Guardrail
from ratchet.gating.trials import Evaluator, OutOfBudget, Trial, cases_of, pair, spend, trials_in, usage
from ratchet.slices import SAME
from ratchet.stats.bounded import p_greater
from ratchet.stats.paired import differences
from ratchet.stats.sequential import schedule
from ratchet.text import plural

_CONFIRM = 4  # attempts in all, for each agent, at a must-pass case that the new one failed


def reserve(must_pass: Sequence[Case]) -> int:
    """Episodes to set aside: one for each case, and a closer look at a tenth of them."""
    return len(must_pass) + (2 * _CONFIRM - 1) * (len(must_pass) // 10 + 1) if must_pass else 0


async def check(evaluator: Evaluator, test: HoldoutTest) -> list[Guardrail]:
    config, limits = test.plan.config, test.plan.config.guardrails
    before, after = (usage(trials_in(arm, cases_of(test.seen))) for arm in (test.base, test.new))
    found = []
    if config.goal == "cheaper":
        found.append(_cheaper(test, spend(before, after)))
    if limits.max_cost_increase is not None:
        found.append(_increase("cost", spend(before, after), limits.max_cost_increase))
    if limits.max_latency_increase is not None:
        times = (before.latency_ms, after.latency_ms) if before.latency_ms and after.latency_ms else None
        found.append(_increase("latency", times, limits.max_latency_increase))
    try:
        for tag, allowed in limits.tags.items():
            found.append(await _tag(evaluator, test, tag, allowed))
        if test.plan.must_pass:
            found.append(await _must_pass(evaluator, test))
        if limits.slices:  # last, since it may use whatever is left of the budget
            found += await _slices(evaluator, test)
    except OutOfBudget:
        found.append(Guardrail("budget", False, "the budget ran out before every guardrail was checked"))
    return found


def _increase(name: str, amounts: tuple[float, float] | None, allowed: float) -> Guardrail:
    if not amounts or not amounts[0]:
        return Guardrail(name, False, f"the {name} of these episodes is unknown")
    change = amounts[1] / amounts[0] - 1
    return Guardrail(name, change <= allowed + 1e-9, f"{change:+.0%} an episode; {allowed:+.0%} is allowed")


def _cheaper(test: HoldoutTest, amounts: tuple[float, float] | None) -> Guardrail:
    """The total must fall, and more cases must get cheaper than chance would explain."""
    if not amounts or not amounts[0]:
        return Guardrail("cheaper", False, "the cost of these episodes is unknown")
    by_unit = [spend(*(usage(trials_in(arm, unit)) for arm in (test.base, test.new))) for unit in test.seen]
    signs = [(unit[0] > unit[1]) - (unit[0] < unit[1]) if unit else -1 for unit in by_unit]
    level = schedule(len(test.plan.units))[len(signs)]
    sure = amounts[1] < amounts[0] and p_greater(signs) < level
    counts = f"cheaper on {signs.count(1)} of {plural(len(signs), 'case')}"
    return Guardrail("cheaper", sure, f"{amounts[1] / amounts[0] - 1:+.0%} an episode; {counts}")


async def _slices(evaluator: Evaluator, test: HoldoutTest) -> list[Guardrail]:
    """One broken guardrail for each slice that clearly got worse. A tag with its own limit goes by that."""
    await slice_guard.complete(evaluator, test)
    limited = {f"tag {tag}" for tag in test.plan.config.guardrails.tags}
    return [
        Guardrail(f"slice {found.name}", False, f"clearly worse, {found}")
        for found in slice_guard.compare(test)
        if found.worse and limited.isdisjoint(found.name.split(SAME))
    ]


async def _tag(evaluator: Evaluator, test: HoldoutTest, tag: str, allowed: float) -> Guardrail:
    """On every planned case with the tag, even if the test stopped before reaching them."""
    units = [tagged for unit in test.plan.units if (tagged := [case for case in unit if tag in case.tags])]
    if not units:
        return Guardrail(f"tag {tag}", False, "no tested holdout case has this tag; raise the budget")
    arms = await evaluator.measure("holdout", [test.base_spec, test.new_spec], cases_of(units))
    change = float(differences([pair(arms[0], arms[1], unit) for unit in units]).low.mean())
    detail = (
        f"{change * 100:+.1f} points on {plural(len(units), 'case')}; a drop of {allowed * 100:g} is allowed"
    )
    return Guardrail(f"tag {tag}", change >= -allowed - 1e-9, detail)


async def _must_pass(evaluator: Evaluator, test: HoldoutTest) -> Guardrail:
    """A miss counts once fresh attempts repeat it, unless the current agent does as badly."""

    def total(trials: Sequence[Trial], errored: float) -> float:
        return sum(errored if trial.score is None else trial.score for trial in trials[1:])

    base, new, cases = test.base_spec, test.new_spec, test.plan.must_pass
    (first,) = await evaluator.measure("guard", [new], cases, repeats=1)
    missed = [case for case in cases if first[case.id][0].score != 1]
    before, after = await evaluator.measure("guard", [base, new], missed, repeats=_CONFIRM)
    broken = [case.id for case in missed if total(after[case.id], 0) < total(before[case.id], 1)]
    detail = f"broke {', '.join(broken)}" if broken else f"broke none of {plural(len(cases), 'case')}"
    return Guardrail("must-pass", not broken, detail)
