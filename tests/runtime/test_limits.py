import asyncio
import itertools
import time

import pytest
from pydantic import ValidationError

from ratchet import RatchetError, tool
from ratchet.runtime.agent import Runtime
from ratchet.spec import Limits
from tests.support.server import reply


@tool(cost=0.4)
async def look(n: int):
    if n < 0:
        raise ValueError(n)
    return n


def calling(numbers, **options):
    numbers = iter(numbers)
    return lambda _: reply(None, ("look", {"n": next(numbers)}), **options)


@pytest.mark.parametrize(
    ("limits", "stop", "requests", "ran"),
    [
        ({}, "max_steps", 15, 15),
        ({"max_tokens": 40}, "max_tokens", 3, 3),
        ({"max_cost": 1}, "max_cost", 3, 2),
    ],
)
async def test_each_limit_has_its_own_stop(play, limits, stop, requests, ran):
    prices = {"m": {"input": 0, "output": 0}}
    episode, sent = await play(calling(itertools.count()), [look], limits=limits, prices=prices)
    assert (episode.stop, episode.outcome, len(sent)) == (stop, "failed", requests)
    assert episode.cost == pytest.approx(0.4 * ran)
    assert all(pair.result for pair in episode.calls())


async def test_the_models_cost_counts(play):
    prices = {"m": {"input": 1e5, "output": 0}}
    episode, sent = await play([reply(None, ("gone", {}))], limits={"max_cost": 2}, prices=prices)
    assert (episode.stop, len(sent)) == ("max_cost", 2)


async def test_a_cost_limit_with_no_price_is_refused(play):
    with pytest.raises(RatchetError, match="max_cost cannot count m"):
        await play([], limits={"max_cost": 1})


async def test_the_token_limit_holds_when_the_server_reports_no_usage(play):
    episode, _ = await play(calling(itertools.count(), usage=None), [look], limits={"max_tokens": 300})
    assert (episode.stop, episode.input_tokens) == ("max_tokens", None)


async def test_a_slow_tool_is_the_agents_time_and_finished_results_are_kept(play, clock):
    @tool
    async def wait():
        clock.skip(21)
        await asyncio.sleep(60)

    episode, _ = await play(
        [reply(None, ("wait", {}), ("look", {"n": 1}))], [wait, look], limits={"max_seconds": 20}
    )
    assert (episode.stop, [step.error for step in episode.steps[3:]]) == ("max_seconds", ["timeout", None])


@pytest.mark.parametrize("settings", [{"limits": {"max_seconds": 20}}, {"request_seconds": 20}])
async def test_a_stall_is_the_providers_fault(play, clock, settings):
    episode, _ = await play(lambda _: clock.skip(21) or time.sleep(60), **settings)
    assert (episode.stop, episode.outcome) == ("provider_error", "errored")


async def test_many_steady_replies_are_the_agents_time(play, clock):
    script = calling(itertools.count())
    limits = {"max_seconds": 250}
    episode, _ = await play(lambda request: clock.skip(30) or script(request), [look], limits=limits)
    assert episode.stop == "max_seconds"


async def test_waiting_for_the_user_costs_no_time(play, clock):
    turns = [None, "More."]

    async def slow_user(steps):
        clock.skip(1000)
        await asyncio.sleep(0)
        return turns.pop()

    episode, _ = await play([reply("ok")], options={"next_user": slow_user})
    assert episode.stop == "answered"


@pytest.mark.parametrize("name", ["max_steps", "max_tokens", "max_seconds", "max_cost", "tool_retries"])
def test_no_setting_or_patch_passes_a_ceiling(setup, name):
    with pytest.raises(ValidationError):
        Limits(**{name: 10**9})
    project, _ = setup([])
    patched = project.spec().model_copy(update={"limits": Limits().model_copy(update={name: 10**9})})
    with pytest.raises(ValidationError):
        Runtime(project, patched)


@pytest.mark.parametrize(
    ("numbers", "stop", "requests"),
    [([1] * 15, "loop", 5), ([1, 2] * 8, "loop", 6), (range(-20, 0), "no_progress", 4)],
)
async def test_one_nudge_and_then_a_named_stop(play, numbers, stop, requests):
    episode, sent = await play(calling(numbers), [look])
    assert (episode.stop, len(sent)) == (stop, requests)
    assert [step.content for step in episode.steps if step.name == "nudge"] == [
        sent[-1]["messages"][-1]["content"]
    ]


async def test_a_nudge_that_works_and_polling_are_left_alone(play):
    episode, _ = await play(calling([1, 1, 1, 1, *range(2, 20)]), [look])
    assert episode.stop == "max_steps"
    ticks = itertools.count()
    episode, _ = await play([reply(None, ("poll", {}))], [tool(name="poll")(lambda: next(ticks))])
    assert episode.stop == "max_steps"
