import json
from importlib.resources import files

from ratchet.matching import example_value
from tests.support.server import last_user, reply
from tests.support.shop import has_examples


def test_the_demo_runs_the_ordinary_commands_on_a_users_endpoint(cli, serve, folder):
    lines = (files("ratchet.evalsets") / "bundled/assistant/evals/assistant.jsonl").read_text().splitlines()
    calls = {case["input"]: case["expected_calls"][0] for case in map(json.loads, lines)}

    def script(request):
        call = calls[last_user(request)]
        return (
            reply(None, (call["name"], example_value(call["arguments"])))
            if has_examples(request)
            else reply("No.")
        )

    server = serve(script)
    result = cli("demo", "d", "--model", "mine", "--base-url", server.url, "--json")
    (proposal,) = result.json["proposals"]
    assert (result.status, proposal["verdict"]) == (0, "better")
    assert len(server.requests) <= 226
    for command in (f"proposals show {proposal['id']}", f"proposals accept {proposal['id']}", "dashboard"):
        assert f"ratchet {command}" in result.err
    assert (
        json.loads((folder / "d/proposals" / proposal["id"] / "proposal.json").read_text())["planned"] >= 50
    )


def test_the_demo_leaves_a_folder_with_other_files_alone(cli, write):
    write("mine/ratchet.yaml", "agent: {model: costly}\n")
    assert "not empty" in cli("demo", "mine").err
