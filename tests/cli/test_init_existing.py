import sys

import pytest

from ratchet.config import Project
from tests.support.server import reply

pytestmark = pytest.mark.slow

APP = """\
import json, os, sys, urllib.request
from texts import ROUTER_PROMPT

TOOLS = [{"type": "function", "function": {"name": "refund", "description": "Refund an order."}}]


def ask(system, **more):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": sys.argv[1]}]
    body = json.dumps({"model": "m", "messages": messages, **more}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]


ask(ROUTER_PROMPT.format(teams="billing"))
ask("".join(reversed("made up at run time")))
print(ask(open("prompts/billing.md").read(), tools=TOOLS))
"""
TEXTS = """\
ROUTER_PROMPT = "Choose one of these teams: {teams}. Say its name."
SHIPPING_PROMPT = "You track parcels for the shop."
GREETING = "Choose one of these teams"
"""


@pytest.fixture
def init(write, cli, serve):
    write("app.py", APP)
    write("texts.py", TEXTS)
    write("prompts/billing.md", "You handle the shop's bills.\n")
    write("README.md", "An agent that is not sent to any model.")

    def run(script, *more):
        command = f"{sys.executable} app.py {{{{input}}}}"
        return cli(
            "init", "--command", command, "--input", "Refund me", "--base-url", serve(script).url, *more
        )

    return run


def test_it_finds_the_prompts_and_tools_and_writes_settings_that_run(init, cli, folder):
    result = init(lambda _: reply("Done."), "--json")
    assert result.json == {
        "written": ["evals/cases.jsonl", "ratchet.yaml"],
        "kept": [],
        "prompts": {
            "billing": "prompts/billing.md",
            "router": "texts.py:ROUTER_PROMPT",
        },
        "tools": {"refund": "app.py, line 4"},
        "wrapper": None,
    }
    assert "emit nur ta pu edam" in result.err
    assert Project.load(folder).spec().prompts["billing"] == "You handle the shop's bills."
    assert cli("eval", "--json").json["episodes"] == 1
    assert "exists already" in init(lambda _: reply("Done.")).err


def test_nothing_is_written_during_an_outage(init, folder):
    assert init(lambda _: (503, {"error": {"message": "down"}})).status == 3
    assert not (folder / "ratchet.yaml").exists()


def test_it_asks_for_a_request(cli):
    result = cli("init", "--command", "python app.py")
    assert result.status == 2
    assert "--input" in result.err
