"""The gate: the ledger, the sequential test and the guardrails, for any two arms."""

import time

from ratchet.gating import guardrails, slice_guard
from ratchet.gating.holdout import HoldoutPlan, HoldoutTest
from ratchet.gating.ledger import Ledger, Look, case_key
from ratchet.gating.trials import Evaluator, cases_of
from ratchet.spec import AgentSpec


async def take_look(
    evaluator: Evaluator, base: AgentSpec, new: AgentSpec, plan: HoldoutPlan, ledger: Ledger
) -> HoldoutTest:
    """Record the look, test `new` against `base`, and check the guardrails if it passed."""
    keys = sorted({case_key(case) for case in cases_of(plan.units)})
    ledger.record(
        Look(
            id=plan.look_id,
            at=time.time(),
            suite=plan.suite,
            cases=keys,
            override=plan.override,
            whole_suite=plan.whole_suite,
            repeats=evaluator.repeats,
            against=plan.against,
        )
    )
    test = HoldoutTest(plan, base, new)
    await test.run(evaluator, keep=guardrails.reserve(plan.must_pass))
    if test.verdict in ("better", "equivalent"):
        test.guardrails = await guardrails.check(evaluator, test)
    if test.verdict != "invalid":
        test.slices = slice_guard.compare(test)
    return test
