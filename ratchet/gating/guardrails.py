"""Checks that can stop a patch whatever its verdict. One that cannot be measured counts as broken."""

from collections.abc import Sequence
from itertools import count

from ratchet.cases import Case
from ratchet.gating import slice_guard
from ratchet.gating.holdout import HoldoutTest
from ratchet.gating.holdout_result import Guardrail
from ratchet.gating.must_pass import TRIES, MustPass, Results, confirm
from ratchet.gating.trials import Evaluator, OutOfBudget, cases_of, pair, spend, trials_in, usage
from ratchet.slices import SAME
from ratchet.spec import AgentSpec
from ratchet.stats.bounded import p_greater
from ratchet.stats.paired import differences
from ratchet.stats.sequential import schedule
from ratchet.text import listed, plural


def reserve(must_pass: Sequence[Case]) -> int:
    """Episodes to set aside: one for each case, and a closer look at a tenth of them."""
    return len(must_pass) + (2 * TRIES + 1) * (len(must_pass) // 10 + 1) if must_pass else 0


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
    """A case that the current agent has broken already does not count against the new one."""
    cases = {case.id: case for case in test.plan.must_pass}

    async def tried(spec: AgentSpec, ids: Sequence[str]) -> MustPass:
        repeats = count(1)

        async def again(ids: Sequence[str]) -> Results:
            chosen = [cases[case] for case in ids]
            (trials,) = await evaluator.measure("guard", [spec], chosen, repeats=next(repeats))
            return {case: None if last.score is None else last.passed for case, (*_, last) in trials.items()}

        return await confirm(await again(ids), again)

    after = await tried(test.new_spec, list(cases))
    before = await tried(test.base_spec, [*after.broken, *after.unknown])
    for verb, ids in (("broke", after.broken), ("could not score", after.unknown)):
        if lost := [case for case in ids if case not in before.broken]:
            return Guardrail("must-pass", False, f"{verb} {listed(lost)}")
    return Guardrail("must-pass", True, f"broke none of {plural(len(cases), 'case')}")
