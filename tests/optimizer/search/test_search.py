"""Retrieved examples from proposal to request, and how the search uses its budget."""

import json
import re

import pytest

from ratchet.config import Project
from ratchet.errors import RatchetError
from tests.support.server import last_user, reply
from tests.support.shop import answer, has_examples, order_number, shop_cases

RETRIEVAL = "optimize: {rounds: 1, proposers: [retrieval]}\n"


@pytest.fixture(autouse=True)
def by_wording(monkeypatch):
    monkeypatch.setattr("ratchet.optimizer.proposers.retrieval._models", lambda *_: [None])


def test_a_pool_is_proposed_accepted_used_and_reverted(shop, cli, folder):
    server = shop(cases=shop_cases(train=20), extra=RETRIEVAL)
    settings, pool = (folder / "ratchet.yaml").read_bytes(), folder / "prompts/examples.jsonl"
    (proposal,) = cli("optimize", "--budget", 90, "--json").json["proposals"]
    assert (proposal["verdict"], pool.exists()) == ("better", False)
    assert cli("proposals", "accept", proposal["id"]).status == 0
    pooled = sorted(json.loads(line)["input"] for line in pool.read_text().splitlines())
    assert pooled == [case["input"] for case in shop_cases(20, 0, 0)]
    assert cli("eval", "--split", "train", "--json").json["pass_rate"] == 1
    for request in filter(has_examples, server.requests):
        shown = [message["content"] for message in request["messages"][:-1] if message["role"] == "user"]
        assert last_user(request) not in shown
        assert len(shown) in (4, 8)
        assert set(shown) <= set(pooled)
    assert cli("proposals", "revert", proposal["id"]).status == 0
    assert ((folder / "ratchet.yaml").read_bytes(), pool.exists()) == (settings, False)


@pytest.mark.parametrize(
    ("settings", "files", "reason"),
    [
        ("frozen: [examples]", {}, "frozen"),
        ("max_growth: 50", {}, "max_growth"),
        ("", {"prompts/examples.jsonl": "mine"}, "does not name it"),
    ],
)
def test_a_pool_is_refused_like_any_edit(shop, cli, write, settings, files, reason):
    shop(cases=shop_cases(train=20), extra=RETRIEVAL if files else RETRIEVAL.replace("rounds: 1", settings))
    for name, text in files.items():
        write(name, text)
    result = cli("optimize", "--budget", 60, "--json").json
    assert (result["candidates"], reason in " ".join(result["refused"])) == (0, True)


def test_the_pool_is_part_of_the_agent_and_a_bad_line_is_named(folder, write):
    write("ratchet.yaml", "agent: {model: m, retrieval: {file: pool.jsonl}}\n")
    line = '{"input": "Grüße", "output": "b"}'

    def spec(data):
        (folder / "pool.jsonl").write_bytes(data)
        return Project.load().spec()

    assert spec(line.encode()) == spec(f"{line}\r\n\r\n".encode("utf-16"))
    assert spec(line.encode()).hash != spec(line.replace("b", "c").encode()).hash
    with pytest.raises(RatchetError, match=r"pool\.jsonl, line 2: input: Field required"):
        spec(f'{line}\n{{"output": "b"}}'.encode())


def test_a_small_budget_is_told_what_would_do_and_that_does(shop, cli):
    shop(lambda request: answer(request, order_number(request) % 2), extra="optimize: {rounds: 1}\n")
    said = cli("optimize", "--budget", 60).err
    enough = int(re.search(r"--budget (\d+) would compare 4", said)[1])
    assert said.index("would compare") < said.index("Round 1")
    result = cli("optimize", "--budget", enough, "--json")
    assert (result.json["candidates"] >= 4, "would compare" in result.err) == (True, False)


def test_examples_as_text_follow_the_prompt_in_one_system_message(serve, write, cli):
    server = serve(lambda request: reply("billing"))
    write("prompt.md", "Route it.")
    write(
        "pool.jsonl",
        '{"input": "Charged twice", "output": "billing"}\n{"input": "Lost box", "output": "post"}',
    )
    retrieval = "{file: pool.jsonl, count: 1, form: text}"
    write(
        "ratchet.yaml",
        f"agent: {{model: m, base_url: '{server.url}', prompt: prompt.md, retrieval: {retrieval}}}",
    )
    assert cli("run", "Why was I charged so much?").status == 0
    system, user = server.requests[0]["messages"]
    assert system["content"] == (
        "Route it.\n\nSimilar requests, and the right response to each:\n"
        "Example request: Charged twice\nRight response: billing"
    )
    assert user == {"role": "user", "content": "Why was I charged so much?"}


@pytest.mark.parametrize(
    ("form", "shown"),
    [
        ("turns", "user: Hello\nassistant: none\n\nuser: Charged twice\nassistant: billing"),
        ("text", "Example request: Charged twice\nRight response: billing\n\nuser: Hello\nassistant: none"),
    ],
)
def test_the_stored_trace_has_the_examples_that_the_model_was_sent(serve, write, cli, form, shown):
    server = serve(lambda request: reply("billing"))
    write("pool.jsonl", [{"input": "Charged twice", "output": "billing"}, {"input": "Box", "output": "post"}])
    agent = {"model": "m", "base_url": server.url, "examples": [{"input": "Hello", "output": "none"}]}
    agent["retrieval"] = {"file": "pool.jsonl", "count": 1, "form": form}
    write("ratchet.yaml", json.dumps({"agent": agent}))
    assert cli("run", "Why was I charged so much?").status == 0
    (event,) = cli("sql", "SELECT name, content FROM steps WHERE kind = 'event'", "--json").json
    assert (event["name"], event["content"].endswith(shown)) == ("examples", True)


def test_with_no_gain_the_search_takes_over_half_of_the_tests_budget(shop, cli, write):
    def needs_the_last(request):
        return answer(request, "Last" in request["messages"][0]["content"])

    shop(needs_the_last, cases=shop_cases(20, 40, 100), extra="optimize: {proposers: ['mine.py:propose']}\n")
    write(
        "mine.py",
        "def propose(e):\n    return [e.spec.prompt + s for s in (' 1.', ' 2.', ' 3.', ' 4.', ' Last.')]\n",
    )
    result = cli("optimize", "--budget", 240, "--json")
    before, _, after = result.err.partition("the test gives up 79 episodes")
    assert ("With 76 held-out" in before, "With 38 held-out" in after) == (True, True)
    (proposal,) = result.json["proposals"]
    assert (proposal["verdict"], "on 38 held-out cases" in result.json["message"]) == ("better", True)
    assert result.json["episodes"] <= 240
