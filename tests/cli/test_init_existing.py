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


CHAT = """\
import json, os, urllib.request

def chat(system, text):
    body = {"model": "m", "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return json.load(urllib.request.urlopen(url, json.dumps(body).encode()))["choices"][0]["message"]
"""  # noqa: E501
NEEDS_MORE = {
    "a value of the case": (
        """
def run(shop: str, question: str, history: list):
    return chat(f"You are the assistant of {shop}.", question)["content"]
""",
        "ratchet_entry.py",
    ),
    "a set-up in __main__": (
        """
def run(question, settings):
    return chat(f"You are the assistant of {settings['shop']}.", question)["content"]

if __name__ == "__main__":
    settings = {"shop": "Acme"}
    print(run("Where is my order?", settings))
""",
        "ratchet_entry.py",
    ),
    "a Typer command that returns its agent": (
        """
import typer

class Bot:
    pass

def run(task: str = typer.Option(...), shop: str = typer.Option("Acme")):
    bot = Bot()
    bot.messages = [chat(f"You are the assistant of {shop}.", task), {"role": "exit", "content": ""}]
    return bot
""",
        None,
    ),
}


@pytest.mark.parametrize("kind", NEEDS_MORE)
def test_a_function_that_needs_more_than_the_message_runs_with_no_line_written(kind, write, cli, serve):
    source, wrapper = NEEDS_MORE[kind]
    write("desk/__init__.py", "")
    write("desk/client.py", CHAT)
    write("desk/app.py", f"from .client import chat\n{source}")
    server = serve(lambda _: reply("Done."))
    options = ("--entry", "desk/app.py:run", "--input", "Hi", "--var", "shop=Acme", "--base-url", server.url)
    found = cli("init", *options, "--json").json
    assert (found["wrapper"], len(found["prompts"])) == (wrapper, 1)
    assert [message["content"] for message in server.requests[0]["messages"]] == [
        "You are the assistant of Acme.",
        "Hi",
    ]
    write("evals/cases.jsonl", [{"input": "Hi", "expected": "Done."}])
    assert cli("eval", "--json").json["passed"] == 1
