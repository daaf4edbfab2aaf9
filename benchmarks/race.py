"""How often the optimizer's race picks a candidate within 3 points of the best, on simulated agents.

python benchmarks/race.py [--trials 500]

Cases differ in difficulty, and the candidates of one proposer tend to pass the same ones. Candidates are
offered in an order that is only loosely related to their worth. The current agent counts as one of them.
"""

import argparse
import asyncio
import random
from statistics import NormalDist, fmean

from ratchet.cases import Case
from ratchet.gating.trials import Trial
from ratchet.optimizer.edits import Edit
from ratchet.optimizer.search.race import Candidate, Race
from ratchet.spec import AgentSpec

PROPOSERS, VARIANTS = 4, 3
SIZES = [(24, 80), (64, 130), (64, 300), (200, 600)]  # validation cases, and episodes for the race
FIELDS = {  # the current agent's pass rate, and each proposer's gain
    "One proposer gains 20 points, the others 0 to 12": lambda rng: (
        0.25,
        [0.2, *(rng.uniform(0, 0.12) for _ in range(3))],
    ),
    "One gains 15, the others do harm": lambda rng: (0.6, [0.15, *(rng.uniform(-0.4, 0) for _ in range(3))]),
    "All are within about 10 points": lambda rng: (0.7, [rng.gauss(0.03, 0.05) for _ in range(4)]),
}


class Simulated:
    """An evaluator whose agents have known pass rates."""

    repeats = 1

    def __init__(self, field, rng):
        rate, gains = field(rng)
        agents = [
            (min(0.98, rate + gain + rng.gauss(0, 0.03)), proposer)
            for proposer, gain in enumerate(gains)
            for _ in range(VARIANTS)
        ]
        agents.sort(key=lambda agent: rng.gauss(0, 0.2) - agent[0])
        self.agents = {str(n): agent for n, agent in enumerate([(rate, PROPOSERS), *agents])}
        self.specs = [AgentSpec(prompt=name.zfill(2)) for name in self.agents]
        self._rng, self._luck, self.trials = rng, {}, {}

    def rate(self, spec):
        return self.agents[str(int(spec.prompt))][0]

    def _trial(self, spec, case):
        if (spec.prompt, case) not in self.trials:
            rate, proposer = self.agents[str(int(spec.prompt))]
            parts = ((0.5, case), (0.25, (case, proposer)), (0.25, (case, spec.prompt)))
            luck = sum(share**0.5 * self._luck.setdefault(key, self._rng.gauss(0, 1)) for share, key in parts)
            self.trials[spec.prompt, case] = Trial("", float(NormalDist().cdf(luck) < rate))
        return self.trials[spec.prompt, case]

    async def measure(self, stage, specs, cases, keep=0, repeats=0):
        return [{case.id: [self._trial(spec, case.id)] for case in cases} for spec in specs]


async def pick(world, units, episodes):
    race = Race(world, world.specs[0], units)
    edits = [Edit("add_rule", proposer=str(proposer)) for _, proposer in world.agents.values()]
    race.enter([Candidate(spec, (edit,)) for spec, edit in zip(world.specs, edits, strict=True)][1:])
    await race.run(episodes)
    return race.best.candidate.spec


async def simulate(name, cases, episodes, trials, pick=pick):
    """The share of picks within 3 points, the mean points lost, and the mean episodes spent."""
    units, lost, spent = [[Case(str(n), "")] for n in range(cases)], [], []
    for seed in trials:
        world = Simulated(FIELDS[name], random.Random(f"{name} {seed}"))
        picked = await pick(world, units, episodes)
        lost.append(max(map(world.rate, world.specs)) - world.rate(picked))
        spent.append(len(world.trials))
    return fmean(loss <= 0.03 for loss in lost), 100 * fmean(lost), fmean(spent)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    trials = range(parser.parse_args().trials)
    print("| Field | Cases | Episodes | Within 3 points | Points lost | Spent |\n" + "|---" * 6 + "|")
    for name in FIELDS:
        for cases, episodes in SIZES:
            near, lost, spent = asyncio.run(simulate(name, cases, episodes, trials))
            print(f"| {name} | {cases} | {episodes} | {near:.0%} | {lost:.1f} | {spent:.0f} |", flush=True)


if __name__ == "__main__":
    main()
