import pytest

from ratchet.asking import Asker
from ratchet.config import Project
from ratchet.config.project import parse_config
from ratchet.errors import RatchetError
from ratchet.llm.models import question
from tests.support.server import last_user, reply

QUESTIONS = [question("m", "Rules.", f"Item {number}") for number in range(20)]


def dear(request):
    """Each reply costs 1, which is far more than its length suggests."""
    return reply(last_user(request), usage=(500_000, 500_000))


def asker(folder, server, prices="{m: {input: 1, output: 1}}", **options):
    settings = f"agent: {{base_url: '{server.url}', request_retries: 0}}\nprices: {prices}"
    return Asker(Project(folder, parse_config(settings)), folder / "journal.jsonl", **options)


async def ask_all(asking, **options):
    answers = []

    async def work(request):
        answers.append((await asking.ask("m", request, **options)).content)

    async with asking:
        await asking.each(QUESTIONS, work)
    return answers


async def test_the_cap_holds_and_the_next_run_pays_only_for_the_rest(folder, serve):
    server = serve(dear)
    first = asker(folder, server, max_cost=5.5)
    assert len(await ask_all(first)) == len(server.requests) == first.spent == 5
    assert first.stopped == "Stopped at the cost cap: 5 of 5.5 is spent."
    second = asker(folder, server)
    estimate = second.estimate(QUESTIONS)
    assert (estimate.requests, estimate.answered) == (15, 5)
    assert sorted(await ask_all(second)) == sorted(f"Item {number}" for number in range(20))
    assert (len(server.requests), second.spent, second.stopped) == (20, 15, "")


async def test_another_draw_and_a_refused_reply_are_asked_again(folder, serve):
    server = serve(dear)
    await ask_all(asker(folder, server), keep=lambda step: step.content != "Item 3")
    await ask_all(asker(folder, server))
    assert len(server.requests) == 21
    await ask_all(asker(folder, server), draw=1)
    assert len(server.requests) == 41


async def test_an_outage_stops_it_and_one_long_item_does_not(folder, serve):
    down = asker(folder, serve(lambda _: (500, {"error": "down"})), concurrency=1)
    assert await ask_all(down) == []
    assert len(down.errors) == 5 and "answered 500" in down.stopped
    too_long = (400, {"error": "maximum context length"})
    long = asker(folder, serve(lambda request: too_long if "1" in last_user(request) else dear(request)))
    assert (len(await ask_all(long)), len(long.errors), long.stopped) == (9, 11, "")


async def test_a_cap_needs_a_price(folder, serve):
    with pytest.raises(RatchetError, match="needs the price of m"):
        asker(folder, serve(dear), "{}", max_cost=1).estimate(QUESTIONS)


async def test_the_journal_holds_no_secret(folder, serve, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-1234567890")
    await ask_all(asker(folder, serve(lambda _: reply("It is tok-1234567890."))))
    kept = (folder / "journal.jsonl").read_text()
    assert "It is [REDACTED]." in kept and "tok-123" not in kept
