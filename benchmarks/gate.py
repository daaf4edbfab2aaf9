"""Calibrates the optimizer's race and holdout gate on simulated agents whose true gain is known.

python benchmarks/gate.py [--trials 1000] [--only TEXT]
python benchmarks/gate.py --end-to-end 20    # `ratchet gate` itself, on real repositories
"""

import argparse
import asyncio
import json
import random
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import ratchet
from ratchet.cases import Case
from ratchet.config.optimize import OptimizeConfig
from ratchet.evalsets.duplicates import with_shared_units
from ratchet.gating.holdout import HoldoutPlan
from ratchet.gating.look import take_look
from ratchet.gating.trials import Trial, cases_of, units_of
from ratchet.optimizer.search.race import Candidate, Race
from ratchet.spec import AgentSpec
from ratchet.splits import leaks
from ratchet.stats import bounded, sequential
from ratchet.stats.paired import differences

BASE, NEW = AgentSpec(prompt="base"), AgentSpec(prompt="new")
NO_LEDGER = SimpleNamespace(record=lambda look: None)


def discordant(gain):
    """A fifth of the cases are decided one way for one agent and the other way for the other."""

    def unit(rng, case):
        draw = rng.random()
        base, new = (0, 1) if draw < 0.1 + gain / 2 else (1, 0) if draw < 0.2 else (rng.randint(0, 1),) * 2
        return lambda spec: base if spec is BASE else new

    return unit


def noisy(rng, case):
    """Every agent passes a case with the same chance."""
    chance = rng.betavariate(1, 1)
    return lambda spec: float(rng.random() < chance)


def lopsided(rng, case):
    """Each unit clearly favours one agent, so treating its episodes as independent would find gains."""
    favoured = rng.random() < 0.5
    return lambda spec: float(rng.random() < (0.9 if (spec is BASE) == favoured else 0.1))


def skewed(rng, case):
    """+0.1 on nine cases in ten, and -0.9 on the tenth."""
    new = 1.0 if rng.random() < 0.9 else 0.0
    return lambda spec: 0.9 if spec is BASE else new


def continuous(rng, case):
    return lambda spec: rng.betavariate(0.5, 0.5)


def errors_in(arm):
    """Both agents pass nearly always, and 4% of one arm's episodes error for good."""

    def unit(rng, case):
        return lambda spec: (
            None if (spec is BASE) == (arm == "base") and rng.random() < 0.04 else float(rng.random() < 0.98)
        )

    return unit


def new_errors(rng, case):
    """The new agent fixes 4% of the cases, and its answers to another 4% crash the scorer."""
    draw = rng.random()
    base, new = (0, 1) if draw < 0.04 else (1, None) if draw < 0.08 else (1, 1)
    return lambda spec: base if spec is BASE else new


def memorises(rng, case):
    """Like `lopsided`, but the new agent gets every wording of a training question right."""
    usual = lopsided(rng, case)
    return lambda spec: 1.0 if spec is NEW and case.expected.startswith("seen") else usual(spec)


def wipes_out(rng, case):
    """Twenty points better on most cases, and always wrong on a class that the old agent mostly got."""
    if "tag0" not in case.tags:
        return discordant(0.2)(rng, case)
    base = float(rng.random() < 0.8)
    return lambda spec: base if spec is BASE else 0.0


def spares_one_class(rng, case):
    """Thirty points better on most cases. On one class, both agents toss a coin."""
    return (lambda spec: float(rng.random() < 0.5)) if "tag0" in case.tags else better_odds(0.3)(rng, case)


def better_odds(gain):
    """Both agents sample. The old one's chance on a case is uniform, and the new one's is higher."""

    def unit(rng, case):
        chance = rng.random()
        raised = chance + 2 * gain * (1 - chance)
        return lambda spec: float(rng.random() < (chance if spec is BASE else raised))

    return unit


@dataclass
class Scenario:
    name: str
    cases: int  # holdout units
    unit: Callable  # draws a unit: a function from an agent to one episode's score
    gain: float = 0.0
    repeats: int = 1
    group: int = 1  # cases in a unit
    candidates: int = 0  # race this many first, on 40 validation cases
    margin: float | None = None
    tags: int = 0  # each unit has one of this many, in turn
    spare: int = 0  # training and validation units
    reworded: bool = False  # `cases` questions in five wordings, and as many again that training has too


SCENARIOS = [
    *(Scenario(f"no gain, n={n}", n, discordant(0)) for n in (20, 50, 200)),
    Scenario("no gain, n=50, 3 repeats", 50, lopsided, repeats=3),
    Scenario("no gain, 50 groups of 4", 50, lopsided, group=4),
    *(Scenario(f"no gain, skewed scores, n={n}", n, skewed) for n in (50, 200)),
    Scenario("no gain, continuous scores, n=200", 200, continuous),
    *(
        Scenario(f"no gain, 4% errors in the {arm} arm, n=200", 200, errors_in(arm))
        for arm in ("base", "new")
    ),
    Scenario("no gain, best of 20 candidates, n=100", 100, noisy, candidates=20),
    Scenario("loss equal to a 5-point margin, n=200", 200, discordant(-0.05), gain=-0.05, margin=0.05),
    *(Scenario(f"+{gain * 100:.0f} points, n=200", 200, discordant(gain), gain) for gain in (0.05, 0.1, 0.2)),
    *(Scenario(f"few groups: no gain, {n} groups of 30", n, lopsided, group=30) for n in (5, 7, 12)),
    Scenario("new errors: no gain, n=200", 200, new_errors),
    Scenario("near-duplicates: no gain, 50 new and 50 memorised questions", 50, memorises, reworded=True),
    Scenario("slices: one class in 12 wiped out, n=200", 200, wipes_out, 1.4 / 12, tags=12, spare=200),
    Scenario("slices: one class in 20 wiped out, n=140", 140, wipes_out, 0.15, tags=20, spare=140),
    Scenario("slices: +30 points on 19 of 20, n=140", 140, spares_one_class, 0.285, tags=20, spare=140),
    Scenario("slices: +10 points on all 12, n=200", 200, discordant(0.1), 0.1, tags=12, spare=200),
    Scenario("whole suite: no gain, n=40", 40, noisy),
    Scenario("whole suite: no gain, n=40, 3 repeats", 40, noisy, repeats=3),
    Scenario("whole suite: no gain, n=40, 3 repeats, lopsided", 40, lopsided, repeats=3),
    *(
        Scenario(f"whole suite: +{gain * 100:.0f} points, n=40, repeats={n}", 40, better_odds(gain), gain, n)
        for gain in (0.2, 0.3)
        for n in (1, 3)
    ),
]


class SimulatedEvaluator:
    def __init__(self, scenario, rng):
        self.repeats = scenario.repeats
        self._draw, self._rng = scenario.unit, rng
        self._units, self._done = {}, {}

    async def measure(self, stage, specs, cases, keep=0, repeats=0):
        return [{case.id: self._trials(stage, spec, case) for case in cases} for spec in specs]

    def _trials(self, stage, spec, case):
        key = stage, spec.prompt, case.id
        if key not in self._done:
            truth = case.group or case.expected  # what the case really asks
            if truth not in self._units:
                self._units[truth] = self._draw(self._rng, case)
            self._done[key] = [Trial("", self._units[truth](spec)) for _ in range(self.repeats)]
        return self._done[key]


def units(name, count, size=1, tags=0):
    return [
        [
            Case(f"{name}{u}-{i}", "", group=f"{name}{u}", tags=(f"tag{u % tags}",) if tags else ())
            for i in range(size)
        ]
        for u in range(count)
    ]


def reworded_units(count):
    """What Ratchet makes of a suite with no groups, in which half of the holdout rewords training cases."""
    wordings = ["{}", "Good morning, {}", "{} Many thanks", "Hi! {} Sent from my phone", "Quick one: {}"]
    cases = [
        Case(
            f"{kind}{n}-{w}",
            wording.format(f"When is {kind} parcel {n} due?"),
            f"{kind}{n}",
            split="train" if kind == "seen" and not w else "holdout",
        )
        for kind in ("seen", "new")
        for n in range(count)
        for w, wording in enumerate(wordings)
    ]
    cases = with_shared_units(cases)
    leaked = {case.id for case, _ in leaks(cases)}
    return units_of(case for case in cases if case.split == "holdout" and case.id not in leaked)


async def simulate(scenario, trials, *, with_bounds=True):
    """Checking the interval too takes several times as long as the verdicts."""
    config = OptimizeConfig(goal="cheaper", margin=scenario.margin) if scenario.margin else OptimizeConfig()
    holdout, validation = units("h", scenario.cases, scenario.group, scenario.tags), units("v", 40)
    if scenario.reworded:
        holdout = reworded_units(scenario.cases)
    spare = cases_of(units("t", scenario.spare, tags=scenario.tags))
    field = [Candidate(AgentSpec(prompt=f"new {n}")) for n in range(scenario.candidates)]
    total = Counter()
    for seed in range(trials):
        evaluator = SimulatedEvaluator(scenario, random.Random(f"{scenario.name} {seed}"))
        finalist = NEW
        if field:
            race = Race(evaluator, BASE, validation)
            race.enter(field)
            await race.run(500)
            if race.best is race.current:
                continue
            finalist = race.best.candidate.spec
        order = random.Random(seed).sample(holdout, len(holdout)) if scenario.tags else holdout
        plan = HoldoutPlan(look_id="", suite="", units=order, config=config, spare=spare)
        test = await take_look(evaluator, BASE, finalist, plan, NO_LEDGER)
        delta = differences(test.pairs).delta
        # Simulated episodes have no cost, so the check for a saving would block every test with a margin.
        blocked = any(not guard.ok for guard in test.guardrails if guard.name != "cheaper")
        passed = test.verdict in ("better", "equivalent") and not blocked
        total["looks"] += 1
        total["accepted"] += passed
        total["blocked"] += blocked
        total["cases"] += len(test.pairs)
        total["delta"] += delta
        total["accepted delta"] += delta * passed
        if with_bounds:
            low, high = sequential.evidence(test.pairs, len(holdout)).interval
            total["lower bound too high"] += low > scenario.gain
            total["upper bound too low"] += high < scenario.gain
    return {
        "scenario": scenario.name,
        "trials": trials,
        "accepted": total["accepted"] / trials,
        "blocked": total["blocked"] / trials,
        **{
            key: round(total[key] / total["looks"], 4)
            for key in ("cases", "delta", "lower bound too high", "upper bound too low")
        },
        "delta when accepted": round(total["accepted delta"] / total["accepted"], 4)
        if total["accepted"]
        else None,
    }


def remembered_p_values():
    """Pass/fail trials keep giving the same tallies, so this saves time and changes no result."""
    work_out, known = bounded._chance_not_positive, {}

    def remembered(values, counts):
        key = values.tobytes(), counts.tobytes()
        if key not in known:
            known[key] = work_out(values, counts)
        return known[key]

    return remembered


def end_to_end(seed):
    """Whether `ratchet gate` passes a new seed for an agent that guesses, on 50 cases."""
    agent = "import random\ndef answer(text):\n    return random.Random(text + '{}').choice('ab')\n"
    cases = [{"input": f"Case {n}", "expected": "a", "split": "holdout"} for n in range(50)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "ratchet.yaml").write_text(
            "agent: {entry: 'app:answer'}\nsuites: {main: {cases: cases.json}}\n"
        )
        (folder / "cases.json").write_text(json.dumps(cases))
        (folder / "app.py").write_text(agent.format(f"old {seed}"))
        git = ["git", "-C", name, "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Before"]):
            subprocess.run([*git, *command], check=True)
        (folder / "app.py").write_text(agent.format(f"new {seed}"))
        return ratchet.gate(folder=folder).passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", default="")
    parser.add_argument("--end-to-end", type=int, metavar="RUNS")
    options = parser.parse_args()
    if options.end_to_end:
        print(
            json.dumps(
                {"runs": options.end_to_end, "accepted": sum(map(end_to_end, range(options.end_to_end)))}
            )
        )
        raise SystemExit
    bounded._chance_not_positive = remembered_p_values()
    for chosen in SCENARIOS:
        if options.only in chosen.name:
            trials = max(1, options.trials // 4) if chosen.tags else options.trials  # slices are slow
            print(json.dumps(asyncio.run(simulate(chosen, trials))), flush=True)
