"""A quick run of benchmarks/ci_gate.py, which holds the simulated agents."""

import runpy
from itertools import count
from pathlib import Path

import pytest

from ratchet.gating.ci.broken_slices import check_slices
from ratchet.gating.ci.drops import find_regression
from ratchet.stats.summary import CaseCounts

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "ci_gate.py"))
World, simulate = SCRIPT["World"], SCRIPT["simulate"]


async def test_an_unchanged_agent_is_rarely_red_even_after_a_lucky_baseline():
    world = World([(200, 0.7, 0.7)], must_pass=(10, 0.98, 0.98))
    assert (await simulate(world, 200))["red"] <= 0.05
    one_in_18 = {  # 150 passed where 140 is usual
        str(n): CaseCounts(str(n), int(n < 160), int(n >= 160), 0, 0) for n in range(210)
    }
    assert (await simulate(world, 200, before=one_in_18))["red"] <= 0.05


@pytest.mark.slow
async def test_a_15_point_drop_is_red():
    assert (await simulate(World([(200, 0.86, 0.71)]), 1000))["red"] >= 0.95


async def test_the_drop_that_a_suite_says_it_can_see_is_seen():
    assert (await SCRIPT["stated_drop"](100, 0.8, 200))["red"] >= 0.8


async def test_slices_catch_a_broken_tag_and_add_few_false_alarms():
    assert (await simulate(World([(10, 0.9, 0), (190, 0.9, 0.9)], tags=20), 20))["red"] >= 0.9
    assert (await simulate(World([(100, 0.6, 0.6)], tags=10), 100))["red"] <= 0.02


async def test_an_outage_is_never_a_verdict():
    assert (await simulate(World([(200, 0.9, 0.5)], errors=0.2), 20))["unjudged"] == 1


async def test_repeats_and_groups_add_no_cases():
    before = {str(case): CaseCounts(str(case // 10), 10, 0, 0, 0) for case in range(60)}
    counts = {
        str(case): CaseCounts(str(case // 10), *((0, 10) if case < 20 else (10, 0)), 0, 0)
        for case in range(60)
    }

    async def fresh(ids):
        return {
            case: counts[case]._replace(passed=int(int(case) >= 20), failed=int(int(case) < 20))
            for case in ids
        }

    found = await find_regression(before, counts, fresh, 0.05)
    assert (len(found.drop.differences), found.drop.p_value, found.finding) == (
        6,
        pytest.approx(0.25),
        "narrow",
    )


@pytest.mark.parametrize(
    ("tags", "in_turn", "status"), [(15, False, "failed"), (200, False, "failed"), (200, True, "unjudged")]
)
async def test_a_small_slice_that_stays_down_is_never_green(tags, in_turn, status):
    """One of a tag's five cases still passes: always the same one, or each in turn."""
    slices = {f"tag {tag}": [f"{tag}-{n}" for n in range(5)] for tag in range(tags)}
    before = {case: CaseCounts(case, 1, 0, 0, 0) for cases in slices.values() for case in cases}
    rounds = count()

    def results(ids, passing):
        return {case: CaseCounts(case, int(case in passing), int(case not in passing), 0, 0) for case in ids}

    async def fresh(ids):
        return results(ids, {f"0-{next(rounds) % 5}" if in_turn else "0-0"})

    counts = before | results(slices["tag 0"], {"0-0"})
    assert (await check_slices(slices, [], before, counts, fresh)).status == status


@pytest.mark.parametrize("size", [4, 5])
async def test_a_label_that_loses_its_four_passes_is_red(size):
    slices = {f"expected {label}": [f"{label}-{n}" for n in range(size)] for label in range(16)}
    before = {case: CaseCounts(case, 1, 0, 0, 0) for cases in slices.values() for case in cases}
    failing = {case: CaseCounts(case, 0, 1, 0, 0) for case in slices["expected 0"]}
    before |= {case: counts for case, counts in failing.items() if case == "0-4"}

    async def fresh(ids):
        return failing

    assert (await check_slices(slices, [], before, before | failing, fresh)).status == "failed"
