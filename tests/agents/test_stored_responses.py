"""Intercepted agents whose replies or history stay on the provider's server."""

import pytest

from tests.support.server import _Handler

pytestmark = pytest.mark.slow

CASES = [{"id": "c0", "input": "Pick", "expected": "one"}]
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "one"}]}
USAGE = {"input_tokens": 10, "output_tokens": 1}
DONE = {"id": "r1", "status": "completed", "output": [SAID], "usage": USAGE}
QUEUED = {"id": "r1", "status": "queued", "output": []}
AGENT = """
def run(q):
    reply = post("/responses", {"model": "m", "input": q, %s})
    while reply["status"] != "completed":
        reply = json.load(urllib.request.urlopen(BASE + "/responses/" + reply["id"]))
    return reply["output"][0]["content"][0]["text"]
"""


def test_a_background_response_is_paid_for_once_and_replays(project, cli, store, monkeypatch):
    monkeypatch.setattr(_Handler, "do_GET", _Handler.do_POST, raising=False)
    answers = [QUEUED, QUEUED, DONE]
    server = project(AGENT % '"background": True', lambda _: answers.pop(0), CASES)
    for options in ([], ["--replay"]):
        assert cli("eval", "--cache", "cache", "--json", *options).json["passed"] == 1
        (episode,) = store.run_episodes(store.run().id)
        assert ([step.content for step in episode.steps], episode.cost) == (["Pick", "one"], 1)
    assert len(server.requests) == 3


@pytest.mark.parametrize("conversation", ['"conv_1"', 'post("/conversations", {})["id"]'])
def test_a_conversation_on_the_server_gets_every_turn_and_is_not_replayed(project, cli, folder, conversation):
    (folder / "cache").mkdir()
    server = project(AGENT % f'"conversation": {conversation}', lambda _: DONE, CASES)
    for _ in range(2):
        assert cli("eval", "--cache", "cache", "--json").json["passed"] == 1
    assert sum("input" in request for request in server.requests) == 2
    refused = cli("eval", "--cache", "cache", "--replay")
    assert (refused.status, "on the provider's server" in refused.err) == (2, True), refused.err
