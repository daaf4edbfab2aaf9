import json
import zlib

import pytest

from tests.support.server import last_user, reply

SETTINGS = """
agent: {model: my-model, prompt: prompt.md}
optimize: {quote_traffic: true}
analysis: {topics_model: lexical}
suites:
  support:
    cases: evals/support.jsonl
    scorers: [{judge: The reply says how soon the customer will hear back.}]
"""
ASKS = [
    "Where is parcel {}? It has not arrived",
    "Refund invoice {}, I was charged twice",
    "Reset the password of account {}",
]


def answer(text, taught=False):
    return "We will reply within a day." if taught or zlib.crc32(text.encode()) % 3 == 0 else "Noted."


def model(request):
    if "hear back" in str(request["messages"]):
        good = "within a day" in last_user(request)
        reason = "It gives a time." if good else "The reply gives no time."
        return reply(json.dumps({"reason": reason, "verdict": "pass" if good else "fail"}))
    return reply(answer(last_user(request), taught="within a day" in str(request["messages"])))


@pytest.mark.slow
def test_a_judge_takes_unlabelled_logs_to_a_suite_and_a_proposal(cli, write, serve, monkeypatch):
    texts = [ASKS[n % 4 % 3].format(1000 + n) for n in range(400)]
    turns = ([{"role": "user", "content": t}, {"role": "assistant", "content": answer(t)}] for t in texts)
    write("logs.jsonl", [{"messages": messages} for messages in turns])
    write("ratchet.yaml", SETTINGS)
    write("prompt.md", "You answer the customers of a shop.")
    monkeypatch.setenv("OPENAI_BASE_URL", serve(model).url)
    cli("import", "logs.jsonl")
    assert "Added 100 cases" in cli("cases", "sample", "--n", 100).out
    assert "Scored 150 episodes" in cli("rescore", "logs", "--sample", 150).out
    analysis = cli("analyze", "logs").out
    assert "The reply gives no time." in analysis and "reference calls" not in analysis  # it has no tools
    proposal = cli("optimize", "--from", "logs")
    assert "100 matched held-out cases" in proposal.err and "Better by at least" in proposal.out
    assert "not seen on the holdout" not in proposal.out  # the judge gave the same reason there
