"""How often the CI gate goes red, simulated through its real code.

    python benchmarks/ci_gate.py [--trials 1000] [--baselines 100] [--json FILE]

Each case has its own chance of passing. Every trial draws a baseline, a run, and whatever fresh episodes
the gate asks for. The last table holds each baseline fixed, as a committed file is, and builds many times.
"""

import argparse
import asyncio
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ratchet.errors import CannotJudge
from ratchet.evalsets.running.run_checks import Check, check_errors, exit_status
from ratchet.gating.ci import drops
from ratchet.gating.ci.broken_slices import check_slices
from ratchet.gating.ci.build import check_must_pass
from ratchet.stats.regression import detectable_drop
from ratchet.stats.summary import CaseCounts, summarise


class World(NamedTuple):
    """`kinds` lists (cases, chance before, chance after). The must-pass cases come on top."""

    kinds: list
    baseline_repeats: int = 1
    repeats: int = 1
    must_pass: tuple = (0, 1.0, 1.0)
    errors: float = 0.0
    group: int = 1
    erroring: tuple = (0, 0.0)  # the first cases, and the chance that their answers now break a scorer
    tags: int = 0  # each case has one of this many, in runs of neighbours
    outage: float = 0.0  # errors in the run that are over before it is retried

    def slices(self, cases):
        """The tags, and the groups."""
        sizes = {"tag": self.tags and len(cases) // self.tags, "group": self.group > 1 and self.group}
        return [
            {f"{kind} {n}": cases[n : n + size] for n in range(0, len(cases), size)} if size else {}
            for kind, size in sizes.items()
        ]

    def chances(self, column):
        return np.concatenate([np.full(kind[0], kind[column]) for kind in (self.must_pass, *self.kinds)])


def draw_baseline(world, rng):
    passes = rng.binomial(world.baseline_repeats, world.chances(1)).tolist()
    repeats = world.baseline_repeats
    return {str(n): CaseCounts(str(n // world.group), k, repeats - k, 0, 0) for n, k in enumerate(passes)}


async def build(world, rng, before=None):
    """One build: (its exit status, the fresh episodes it spent)."""
    before = before or draw_baseline(world, rng)
    chances, spent = world.chances(2), []

    def attempt(ids, repeats, errors):
        numbers = np.array(ids, dtype=int)
        errored = rng.binomial(repeats, np.where(numbers < world.erroring[0], world.erroring[1], errors))
        passed = rng.binomial(repeats - errored, chances[numbers])
        rows = zip(ids, (numbers // world.group).tolist(), passed.tolist(), errored.tolist(), strict=True)
        return {case: CaseCounts(str(unit), p, repeats - p - e, e, 0) for case, unit, p, e in rows}

    async def fresh(ids):
        spent.append(len(ids))
        return attempt(ids, 1, world.errors)

    counts = attempt(list(before), world.repeats, world.errors + world.outage)
    errored = any(case.errored for case in counts.values())
    if errored and check_errors(summarise(counts.values()), 0.05).status != "passed":
        return 3, 0
    checks = [(await check_must_pass(list(before)[: world.must_pass[0]], counts, fresh))[0]]
    try:
        counts, erroring = await drops.retry_errors(before, counts, fresh, list(before)[: world.erroring[0]])
        if erroring:
            checks.append(drops.check_new_errors(erroring, before, counts))
        found = await drops.find_regression(before, counts, fresh, 0.05)
        checks.append(drops.check_regression(found))
        tags, groups = world.slices(list(before))
        if (tags or groups) and found.finding != "confirmed":
            checks += filter(
                None, [await check_slices(tags | groups, found.drop.slices(tags), before, counts, fresh)]
            )
    except CannotJudge as error:
        checks.append(Check("baseline", "unjudged", str(error)))
    return exit_status(checks), sum(spent)


async def simulate(world, trials, seed=0, before=None):
    rng = np.random.default_rng(seed)
    statuses, spent = np.array([await build(world, rng, before) for _ in range(trials)]).T
    return {"red": (statuses == 1).mean(), "unjudged": (statuses == 3).mean(), "fresh_episodes": spent.mean()}


async def fixed_baselines(world, baselines, builds):
    """Of many baselines, the share that turn an unchanged agent red in over 5% and over 20% of builds."""
    rng = np.random.default_rng(1)
    rates = [
        (await simulate(world, builds, seed, draw_baseline(world, rng)))["red"] for seed in range(baselines)
    ]
    return {
        "mean": np.mean(rates),
        "over_5": np.mean(np.array(rates) > 0.05),
        "over_20": np.mean(np.array(rates) > 0.2),
    }


async def stated_drop(cases, chance, trials):
    """The drop that the gate typically says it could see, and how often it then sees one of that size."""
    rng = np.random.default_rng(2)
    draws = rng.binomial(1, chance, (21, cases)) - rng.binomial(1, chance, (21, cases))
    drop = float(np.median([detectable_drop(draw.tolist(), drops.BOTH_ALPHA) for draw in draws]))
    return {"drop": drop, **await simulate(World([(cases, chance, chance - drop)]), trials)}


NOISY = [(200, 0.7, 0.7)]
SURE = [(200, 1, 1)]
MIXED = [(90, 1, 1), (80, 0.5, 0.5), (30, 0, 0)]
FLIPS = [(50, 1, 0), (20, 0, 1), (130, 1, 1)]
UNCHANGED = {
    "200 cases at 70% (42% discordant)": World(NOISY),
    "200 cases, 80 of them coin flips (20% discordant)": World(MIXED),
    "30 cases at 70%": World([(30, 0.7, 0.7)]),
    "200 cases at 70%, 3 repeats": World(NOISY, 3, 3),
    "200 cases at 70%, groups of 5": World(NOISY, group=5),
    "200 cases at 70%, 2% errored": World(NOISY, errors=0.02),
    "200 cases at 70% and 10 must-pass at 98%": World(NOISY, must_pass=(10, 0.98, 0.98)),
    "200 cases at 70% and 50 must-pass at 90%": World(NOISY, must_pass=(50, 0.9, 0.9)),
    "200 cases at 70%, 20% errored": World(NOISY, errors=0.2),
    "200 cases at 100%, 2% errored": World(SURE, errors=0.02),
    "200 cases at 100%, a passing outage hits 3%": World(SURE, outage=0.03),
    "210 cases at 90% in 7 groups": World([(210, 0.9, 0.9)], group=30),
    "200 cases at 70%, 4 tags": World(NOISY, tags=4),
    "200 cases at 70%, 40 tags": World(NOISY, tags=40),
    "200 cases, 80 of them coin flips, 20 tags": World(MIXED, tags=20),
    "200 cases at 30%, 10 tags and groups of 5": World([(200, 0.3, 0.3)], tags=10, group=5),
    "10 cases at 90%": World([(10, 0.9, 0.9)]),
    "4 cases at 90%": World([(4, 0.9, 0.9)]),
}
FEW_OR_ERRORED = {
    "210 cases in 7 groups, 4 groups break": World([(120, 1, 0), (90, 1, 1)], group=30),
    "210 cases at 90% in 7 groups, 1 group breaks": World([(30, 0.9, 0), (180, 0.9, 0.9)], group=30),
    "120 cases in 4 groups, all break": World([(120, 1, 0)], group=30),
    "8 cases, 3 break": World([(3, 1, 0), (5, 1, 1)]),
    "10 of 200 answers always break a scorer": World(SURE, erroring=(10, 1.0)),
    "the same, with the other 190 at 70%": World([(10, 1, 1), (190, 0.7, 0.7)], erroring=(10, 1.0)),
    "any of 200 answers breaks a scorer 4% of the time": World(SURE, erroring=(200, 0.04)),
}
BROKEN_SLICE = {
    "30 of 200 break and 20 are fixed, 20 tags": World([(30, 1, 0), (20, 0, 1), (150, 1, 1)], tags=20),
    "one tag of 20 falls from 90% to 0%, 200 cases": World([(10, 0.9, 0), (190, 0.9, 0.9)], tags=20),
    "one tag of 10 falls from 70% to 10%, 200 cases": World([(20, 0.7, 0.1), (180, 0.7, 0.7)], tags=10),
    "one group of 40 breaks, 200 cases": World([(5, 1, 0), (195, 1, 1)], group=5),
}
DROPPED = {
    "every case 86% to 71% (35% discordant)": World([(200, 0.86, 0.71)]),
    "every case 95% to 80% (23% discordant)": World([(200, 0.95, 0.8)]),
    "30 cases break, 80 are coin flips (35% discordant)": World([(30, 1, 0), (80, 0.5, 0.5), (90, 1, 1)]),
    "50 cases break, 20 are fixed (35% discordant)": World(FLIPS),
    "every case 86% to 71%, baseline of 3 repeats": World([(200, 0.86, 0.71)], 3),
    "every case 86% to 71%, 3 repeats": World([(200, 0.86, 0.71)], 3, 3),
    "one must-pass case falls from 100% to 5%": World(NOISY, must_pass=(1, 1, 0.05)),
}


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000, help="a quarter as many for a changed agent")
    parser.add_argument("--baselines", type=int, default=100, help="each is met by 100 builds")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    results, fewer = {}, max(1, options.trials // 4)
    tables = {"unchanged": UNCHANGED, "dropped": DROPPED, "slice": BROKEN_SLICE, "broken": FEW_OR_ERRORED}
    for title, worlds in tables.items():
        for name, world in worlds.items():
            trials = options.trials if worlds is UNCHANGED else fewer
            row = results[f"{title}: {name}"] = await simulate(world, trials)
            print(
                f"{title:10}{name:55} red {row['red']:6.1%}  exit 3 {row['unjudged']:6.1%}  "
                f"fresh episodes {row['fresh_episodes']:4.0f}",
                flush=True,
            )
    for cases, chance in ((30, 0.9), (100, 0.8), (200, 0.7), (200, 1.0)):
        name = f"stated drop: {cases} cases at {chance:.0%}"
        row = results[name] = await stated_drop(cases, chance, fewer)
        print(f"{name}: says {row['drop'] * 100:.0f} points, and such a drop is red {row['red']:.1%}")
    for repeats in (1, 3) if options.baselines else ():
        name = f"fixed baselines of {repeats} repeat(s), 200 cases at 70%"
        row = results[name] = await fixed_baselines(World(NOISY, repeats), options.baselines, 100)
        print(f"{name}: {row['over_5']:.1%} are red in over 5% of builds, {row['over_20']:.1%} in over 20%")
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    asyncio.run(main())
