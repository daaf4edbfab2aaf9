"""Short, seeded versions of benchmarks/backtest.py."""

import json

import pytest

import ratchet
from tests.support import airline_logs
from tests.support import simulated_logs as desk


def passes(habits, conversations, runs, **more):
    return sum(desk.backtest(habits, conversations, seed, **more).passed for seed in range(runs))


@pytest.mark.parametrize("logged", [desk.USUAL, desk.OLDER_MODEL], ids=["same model", "older model"])
def test_a_change_with_no_effect_seldom_passes(logged):
    assert passes(desk.USUAL, 40, 12, logged=logged) <= 2  # at 5%, more would come once in 50


def test_a_real_fix_mostly_passes():
    assert passes(desk.FIXED, 100, 5) >= 4


@pytest.mark.parametrize("habits", [desk.DOES_NOTHING, desk.STALLS, desk.GIVES_UP_VOUCHERS])
def test_doing_less_does_not_pass(habits):
    assert passes(habits, 50, 2, in_the_run=250) == 0


def test_each_airline_call_is_answered_from_the_log_or_ends_its_decision(shared, server, folder):
    rows = json.loads((shared / "traces/tau-bench/gpt-4o-airline.json").read_text())[20:32]
    server.script = model = airline_logs.LoggedModel(rows)
    result = ratchet.backtest("logs", **airline_logs.set_up(rows, folder))
    assert (result.passed, result.fidelity, result.conversations) == (False, 1, 12)
    assert model.seen["made-up results"] == 0 < model.seen["reads answered"]
    assert model.seen["reads asked"] - model.seen["reads answered"] == result.unresolved > 0
