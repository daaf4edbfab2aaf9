import json
import shutil

import pytest

from ratchet.asking import Asker
from ratchet.config import Project
from ratchet.config.project import parse_config
from ratchet.errors import RatchetError
from ratchet.llm.models import question
from tests.support import desk
from tests.support.apis import any_api, says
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


async def test_a_cheap_request_does_not_pass_one_that_the_cap_refused(folder, serve):
    server = serve(lambda _: reply("Yes", usage=(100, 0)))
    async with asker(folder, server, max_cost=0.01) as asking:
        texts = ["first", "long " * 100_000, "short"]
        await asking.each(texts, lambda text: asking.ask("m", question("m", "Rules.", text)))
    assert list(map(last_user, server.requests)) == ["first"]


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


@pytest.mark.parametrize(
    "command",
    [
        ["audit", "logs"],
        ["rescore", "logs", "--suite", "desk"],
        ["backtest", "logs", "--prompt", "new.md", "--detector", "checks.py:cancels_shipped"],
    ],
    ids=lambda command: command[0],
)
def test_every_command_keeps_to_its_cap_and_pays_for_nothing_twice(cli, write, serve, command):
    def model(steps, tools):
        return (
            says("pass") if "Is polite." in steps[0].content + steps[-1].content else desk.model(steps, tools)
        )

    def requests(*caps):
        """In a new store, how many had been sent after each run."""
        server = serve(any_api(model))  # a reply has 15 tokens, and so costs 0.15
        shutil.rmtree(".ratchet", ignore_errors=True)
        settings = {
            "agent": {"model": "desk-large", "base_url": server.url},
            "suites": {"desk": {"cases": "cases.jsonl", "scorers": [{"judge": "Is polite."}]}},
            "prices": {"desk-large": {"input": 10_000, "output": 10_000}},
        }
        write("ratchet.yaml", json.dumps(settings))
        assert cli("import", "logs.jsonl").status == 0
        for cap in caps:
            assert cli(*command, "--max-cost", cap).status in (0, 3)
            yield len(server.requests)

    write("logs.jsonl", desk.logs(150))
    write("cases.jsonl", [{"input": "Hello"}])
    write("checks.py", desk.DETECTOR)
    write("new.md", f"{desk.PROMPT}{desk.FIX}\n")
    (whole,) = requests(10_000)
    capped, resumed = requests(20, 10_000)
    assert 0 < capped <= 20 / 0.15 and capped < resumed == whole
