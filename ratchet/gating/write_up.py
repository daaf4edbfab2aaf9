"""Writes up a finished holdout test."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ratchet.cases import Case
from ratchet.gating.holdout import HoldoutTest
from ratchet.gating.holdout_result import Arm, FixedCase, HoldoutResult
from ratchet.gating.ledger import Ledger
from ratchet.gating.trials import cases_of, pair, run_id, trials_in, usage
from ratchet.personal import disguise
from ratchet.spec import AgentSpec
from ratchet.stats.paired import difference, differences, rates
from ratchet.stats.power import cases_to_settle
from ratchet.text import digest, shorten

_ASK_WIDTH = 120
_ERROR_WIDTH = 300
_EXAMPLE_WIDTH = 200


def write_up(
    test: HoldoutTest, ledger: Ledger, redact: Callable[[str], str], earlier: Sequence[HoldoutResult] = ()
) -> HoldoutResult:
    """The evidence alone. The caller adds the diff, and what it knows of the judges."""

    def quoted(text: str, width: int) -> str:
        return shorten(disguise(redact(text)), width)

    plan, base, new = test.plan, test.base_spec, test.new_spec
    by_case = {case.id: pair(test.base, test.new, [case]) for case in cases_of(test.seen)}
    gains = {case: difference(scores) or 0 for case, scores in by_case.items()}

    def arm(side: int, spec: AgentSpec) -> Arm:
        trials = trials_in((test.base, test.new)[side], cases_of(test.seen))
        used = usage(trials)
        return Arm(
            agent_hash=spec.hash,
            run_id=run_id(plan.look_id, "holdout", spec),
            episodes=len(trials),
            errored=sum(trial.score is None for trial in trials),
            retried=sum(trial.retried for trial in trials),
            score=rates(test.pairs)[side],
            score_by_case=rates(list(by_case.values()))[side],
            cost=used.cost,
            tokens=used.tokens,
            latency_ms=used.latency_ms,
        )

    needed = cases_to_settle(differences(test.pairs).seen, plan.config.margin or 0)
    errors = _new_errors(test)
    base_errors = [trial.error for trial in trials_in(test.base, cases_of(test.seen)) if trial.error]
    changed = [case for case in cases_of(test.seen) if gains[case.id] or case.id in errors]
    own_id = digest([plan.look_id, new.hash], 8)
    return HoldoutResult(
        id=own_id,
        created_at=time.time(),
        suite=plan.suite,
        verdict=test.verdict,
        metric=plan.measure or plan.config.metric,
        unit=plan.unit,
        margin=plan.config.margin,
        planned=len(plan.units),
        cases_run=len(by_case),
        earlier=tuple(
            p.verdict
            for p in reversed(earlier)
            if p.id != own_id and (p.base.agent_hash, p.new.agent_hash) == (base.hash, new.hash)
        ),
        trail=tuple(test.trail()),
        base=arm(0, base),
        new=arm(1, new),
        fixed=tuple(sorted(case for case, gain in gains.items() if gain > 0)),
        broken=tuple(sorted(case for case, gain in gains.items() if gain < 0)),
        guardrails=disguise(tuple(test.guardrails)),
        wear=ledger.wear(plan.holdout or cases_of(plan.units)),
        worn_override=plan.override,
        out_of_budget=test.out_of_budget,
        cases_needed=needed if test.verdict == "inconclusive" else None,
        slices=tuple(replace(one, name=disguise(one.name)) for one in test.slices),
        asks={case.id: quoted(case.text, _ASK_WIDTH) for case in changed},
        example=_example(test, [case for case in changed if gains[case.id] > 0], quoted),
        new_errors={case: quoted(why, _ERROR_WIDTH) for case, why in errors.items()},
        base_error=quoted(next(iter(base_errors), ""), _ERROR_WIDTH),
        unreached=test.unreached,
        unsound=disguise(redact(test.unsound)),
        whole_suite=plan.whole_suite,
        against=plan.against,
    )


def _example(test: HoldoutTest, fixed: Sequence[Case], quoted: Callable[[str, int], str]) -> FixedCase | None:
    """A written case if there is one, and then the shortest."""
    if not fixed:
        return None
    case = min(fixed, key=lambda case: (case.from_traffic, len(case.text), case.id))
    before = min(test.base[case.id], key=lambda trial: 1 if trial.score is None else trial.score)
    after = max(test.new[case.id], key=lambda trial: trial.score or 0)
    texts = [case.text] if case.from_traffic else [case.text, before.answer, after.answer]
    return FixedCase(*(quoted(text, _EXAMPLE_WIDTH) for text in texts))


def _new_errors(test: HoldoutTest) -> dict[str, str]:
    """Why, by case id, for cases that only the new agent errored on. Outages have been retried by now."""
    found = {}
    for case in cases_of(test.seen):
        before, after = ([t.error for t in arm[case.id] if t.error] for arm in (test.base, test.new))
        if after and not before:
            found[case.id] = after[0]
    return found
