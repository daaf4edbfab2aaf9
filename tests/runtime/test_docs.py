"""Runs the runtime page's examples, and the settings that it only names, in this process."""

import json
import shlex
import shutil

import pytest

from tests.llm.test_servers import delta, stream
from tests.support.docs import blocks
from tests.support.server import reply

CALLS = {
    "Ask the clerk": [("clerk", {"task": "Find order 7"})],
    "Refund": [("refund", {"order": 7})],
    "order 7": [("order_status", {"order": 7})],
    "my order": [("ask_user", {"question": "Which order?"})],
    "Remember": [("remember", {"text": "Likes tea."})],
    "script": [
        ("write_file", {"path": "a.py", "content": "print(6 * 7)"}),
        ("run_python", {"code": "import a"}),
    ],
}
ASIDES = {
    "goal": {"goal": "Find it", "success_criteria": []},
    "plan": {"tasks": [{"id": 1, "task": "Look it up"}]},
    "validation": {"reason": "", "ok": True},
}


def model(request):
    """Makes the call that the task suggests. Its answer is the result, or else all that it was told."""
    if "encoding_format" in request:
        return {"data": [{"embedding": [1.0]}]}
    if "input" in request:
        return {"output": [{"type": "message", "content": [{"text": "Responded."}]}]}
    if "response_format" in request:
        return reply(json.dumps(ASIDES[request["response_format"]["json_schema"]["name"]]))
    messages, last = request["messages"], request["messages"][-1]
    if last["role"] == "tool" or "<tool_response>" in last["content"]:
        answer = '{"shipped": true,}' if "schema" in messages[0]["content"] else last["content"]
        return stream(delta(content=answer), delta("stop")) if request.get("stream") else reply(answer)
    if "stop" in request:
        return reply('<tool_call>[{"name": "order_status", "arguments": {"order": 7}}]')
    made = next((calls for words, calls in CALLS.items() if words in last["content"]), [])
    return reply(None if made else " ".join(m["content"] or "" for m in messages), *made)


SHIPPED = "Order 7 has shipped."
PRINTED = [SHIPPED, "Refunded, with the key", SHIPPED, SHIPPED, SHIPPED, "fact: Likes tea."]


def test_the_examples_do_what_the_page_says(cli, write, serve, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", serve(model).url)
    printed = []
    for language, options, body, _ in blocks("runtime.md"):
        if "title" in options:
            write(options.split('"')[1], body)
        elif "run" in options and language == "python":
            exec(body, {})
            printed.append(capsys.readouterr().out)
        elif "run" in options:
            done = [cli(*shlex.split(line)[1:]) for line in body.splitlines()]
            assert [result.status for result in done] == [0] * len(done), done
            printed.append(done[-1].out)
    for text, expected in zip(printed, PRINTED, strict=True):
        assert expected in text


SCHEMA = {"type": "object", "properties": {"shipped": {"type": "boolean"}}}
WHERE = ["Where is order 7?"]


@pytest.mark.parametrize(
    ("settings", "turns", "printed"),
    [
        ({"protocol": "text"}, WHERE, SHIPPED),
        ({"stream": True}, WHERE, SHIPPED),
        ({"api": "responses"}, ["Hello"], "Responded."),
        ({"cheap_model": "small", "fallback_model": "other"}, WHERE, SHIPPED),
        ({"output_schema": SCHEMA}, WHERE, '{"shipped": true}'),
        ({"may_ask": ["clarification"]}, ["Where is my order?"], "Which order?"),
        ({"tool_cache_seconds": 60, "circuit_breaker": {}}, WHERE, SHIPPED),
        ({"strategy": "plan", "limits": {"max_steps": 40}}, WHERE, SHIPPED),
        ({}, ["I am Ada.", "Who am I?"], "I am Ada. I am Ada. Who am I?"),
        ({"context": {"window": 8192, "max_messages": 4}}, ["a", "b", "c"], "Summary of the conversation"),
        pytest.param(
            {"builtins": ["files", "todo", "python"], "workspace": "workspace"},
            ["Write a script that prints 6 * 7, and run it."],
            "42",
            marks=pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed"),
        ),
    ],
)
def test_the_settings_that_the_page_names(settings, turns, printed, cli, write, serve):
    write("tools.py", next(body for _, options, body, _ in blocks("runtime.md") if "tools.py" in options))
    agent = {"model": "my-model", "base_url": serve(model).url, "tools": ["tools.py"]}
    write("ratchet.yaml", json.dumps({"agent": agent | settings}))
    *_, last = (cli("run", said, "--conversation", "c") for said in turns)
    assert (last.status, printed in last.out) == (0, True), last
