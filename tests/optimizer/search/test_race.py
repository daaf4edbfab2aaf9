"""The race, on agents whose results are written out."""

import asyncio

import pytest

from ratchet.cases import Case
from ratchet.gating.trials import Trial
from ratchet.optimizer.edits import Edit
from ratchet.optimizer.search.race import Candidate, Race
from ratchet.spec import AgentSpec


class Scripted:
    """Each agent is a function from a case's number to its score."""

    repeats = 1

    def __init__(self, agents):
        self.agents, self.ran = agents, []

    async def measure(self, stage, specs, cases, keep=0, repeats=0):
        self.ran += [(spec.prompt, case.id) for spec in specs for case in cases]
        return [{c.id: [Trial("", self.agents[spec.prompt](int(c.id)))] for c in cases} for spec in specs]

    def cases_of(self, name):
        return sum(prompt == name for prompt, _ in self.ran)


def raced(agents, episodes, cases=64, kinds=None):
    """The first agent is the current one."""
    world = Scripted(agents)
    current, *names = agents
    race = Race(world, AgentSpec(prompt=current), [[Case(str(n), "")] for n in range(cases)])
    edits = {name: Edit((kinds or {}).get(name, "add_rule"), proposer=name) for name in names}
    race.enter([Candidate(AgentSpec(prompt=name), (edits[name],)) for name in names])
    ending = asyncio.run(race.run(episodes))
    assert len(world.ran) == len(set(world.ran)) == race.episodes <= episodes
    return race.best.candidate.spec.prompt, ending, world


def test_a_candidate_that_starts_with_a_tie_is_kept_and_wins():
    agents = {
        "now": lambda n: n % 4 == 0,
        "slow": lambda n: n % 4 == 0 or n >= 28,
        "fast": lambda n: n % 8 < 3,
    }
    assert raced(agents, 300)[0] == "slow"


def test_a_clear_loser_costs_little_and_a_clear_winner_ends_the_race():
    best, ending, world = raced({"now": lambda n: n % 2, "bad": lambda n: 0, "good": lambda n: 1}, 300)
    assert (best, ending) == ("good", "clear")
    assert world.cases_of("bad") <= 16


@pytest.mark.parametrize(("episodes", "ending", "spent"), [(100, "budget", 99), (300, "cases", 192)])
def test_close_candidates_run_until_the_budget_or_the_cases_end(episodes, ending, spent):
    agents = {"now": lambda n: n % 2, "one": lambda n: n % 2 == 0, "two": lambda n: n % 4 < 2}
    _, ended, world = raced(agents, episodes)
    assert (ended, len(world.ran) >= spent) == (ending, True)


@pytest.mark.parametrize(("fixes", "winner"), [(1, "rule"), (12, "examples")])
def test_examples_have_to_earn_their_place(fixes, winner):
    agents = {"now": lambda n: 0, "examples": lambda n: n % 2 or n < 2 * fixes, "rule": lambda n: n % 2}
    assert raced(agents, 300, kinds={"examples": "add_example"})[0] == winner


def test_of_two_that_tie_the_shorter_wins():
    assert (
        raced({"now": lambda n: 0, "longer rule": lambda n: n % 2, "rule": lambda n: n % 2}, 300)[0] == "rule"
    )


def test_of_two_that_tie_a_written_edit_beats_a_stock_one():
    assert (
        raced({"now": lambda n: 0, "rules": lambda n: n % 2, "reflection": lambda n: n % 2}, 300)[0]
        == "reflection"
    )


def test_an_error_never_counts_for_a_candidate():
    assert raced({"now": lambda n: None if n % 2 else 1, "new": lambda n: 1}, 300)[0] == "now"
    assert raced({"now": lambda n: n % 2, "new": lambda n: 1 if n % 2 else None}, 300)[0] == "now"
