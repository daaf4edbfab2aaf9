"""Tools that must not run, for every kind of agent. A tool that runs writes its name to the file `ran`."""

import json
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from ratchet.errors import RatchetError
from ratchet.records import Episode, Run, Step, ToolCall, ToolSchema
from tests.evalsets.projects import make_project
from tests.evalsets.running.test_runner import play
from tests.support.apis import any_api, calls, says

TOOLS = """
import ratchet
def ran(name): return open("ran", "a").write(name + " ") and "real " + name
@ratchet.tool
def refund(order: int): return ran("refund")
@ratchet.tool(mutates=False)
def track(order: int): return ran("track")
@ratchet.tool
def get_stock(order: int): return ran("get_stock")
"""
# A tool loop in each API, which keeps its own history.
APP = """
import json, os, sys, urllib.request
API, STREAM = sys.argv[1], sys.argv[2] == "stream"
NAMES = ["refund", "track", "get_stock"]

def post(base, path, body):
    request = urllib.request.Request(os.environ[base] + path, json.dumps({"model": "m", "stream": STREAM, **body}).encode())
    text = urllib.request.urlopen(request).read().decode()
    return [json.loads(l[6:]) for l in text.splitlines() if l.startswith("data: {")] if STREAM else json.loads(text)

def ran(name): return open("ran", "a").write(name + " ") and "real " + name

def chat(history):
    got = post("OPENAI_BASE_URL", "/chat/completions", {"messages": history, "tools": [{"type": "function", "function": {"name": n}} for n in NAMES]})
    said = got[0]["choices"][0]["delta"] if STREAM else got["choices"][0]["message"]
    made = said.get("tool_calls", [])
    history += [said] + [{"role": "tool", "tool_call_id": c["id"], "content": ran(c["function"]["name"])} for c in made]
    return not made and said["content"]

def responses(history):
    got = post("OPENAI_BASE_URL", "/responses", {"input": history, "tools": [{"type": "function", "name": n} for n in NAMES]})
    items = (got[-1]["response"] if STREAM else got)["output"]
    made = [item for item in items if item["type"] == "function_call"]
    history += items + [{"type": "function_call_output", "call_id": c["call_id"], "output": ran(c["name"])} for c in made]
    return not made and items[0]["content"][0]["text"]

def messages(history):
    got = post("ANTHROPIC_BASE_URL", "/v1/messages", {"messages": history, "tools": [{"name": n, "input_schema": {}} for n in NAMES]})
    blocks = [e["content_block"] for e in got if e["type"] == "content_block_start"] if STREAM else got["content"]
    results = [{"type": "tool_result", "tool_use_id": b["id"], "content": ran(b["name"])} for b in blocks if b["type"] == "tool_use"]
    history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    return not results and (got[2]["delta"] if STREAM else blocks[0])["text"]

history = [{"role": "user", "content": sys.argv[3]}]
while not (answer := globals()[API](history)):
    pass
print(answer)
"""  # noqa: E501
INTERCEPTED = [f"{api} {way}" for api in ("chat", "responses", "messages") for way in ("whole", "stream")]
every_api = pytest.mark.parametrize("kind", ["built-in", *INTERCEPTED])
both_kinds = pytest.mark.parametrize("kind", ["built-in", "chat stream"])


def model(steps, tools):
    """Each word of the request is a turn of calls, as in `refund+track`. Then it repeats the results."""
    turns = next(step.content for step in steps if step.kind == "user").split()
    results = [step.content for step in steps if step.kind == "tool"]
    made = [call.name for step in steps for call in step.calls]
    for turn in turns:
        if waiting := [name for name in turn.split("+") if name not in made]:
            return Step("assistant", calls=tuple(ToolCall(name, {"order": 7}) for name in waiting))
    return says(", ".join(sorted(results)))


def ran():
    return Path("ran").read_text().split() if Path("ran").exists() else []


def recorded(name, order=7, **more):
    return {"name": name, "arguments": {"order": order}, "result": f"logged {name}", **more}


@pytest.fixture
def project(write, serve, monkeypatch):
    def make(kind, text, script=model, suite=None, settings=None, agent=(), **case):
        server = serve(any_api(script))
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
        write("tools.py", TOOLS)
        write("app.py", APP)
        command = {"command": [sys.executable, "-S", "app.py", *kind.split(), "{{input}}"], "intercept": True}
        own = {"model": "m", "tools": ["tools.py"]} if kind == "built-in" else command
        case = {"id": "traffic-0a1b2c3d-4e5f", "input": text, **case}
        make_project(write, [case], suite=suite, settings=settings, **own | dict(agent))
        return server

    return make


async def episode():
    (found,) = (await play()).values()
    return found


@every_api
async def test_a_call_with_no_recorded_result_ends_the_episode_and_is_scored(project, kind, caplog):
    expected = [{"name": "refund", "arguments": {"order": 7}}]
    project(kind, "refund", expected_calls=expected, tool_results=[recorded("refund", order=8)])
    found = await episode()
    assert (ran(), found.stop, found.outcome) == ([], "held_back", "passed")
    assert [(call.name, result) for call, _, result in found.calls()] == [("refund", None)]
    start, end = (record.getMessage() for record in caplog.records)
    assert all(words in start for words in ("Held back on 1 case", "refund", "suites.main.live_tools: true"))
    assert "refund (1 episode)" in end


@every_api
@pytest.mark.parametrize("text", ["refund track", "track refund", "refund+track", "refund track+get_stock"])
async def test_recorded_and_real_results_make_one_conversation(project, kind, text):
    results = [recorded(name) for name in ("refund", "get_stock") if name in text]
    server = project(kind, text, tool_results=results, settings={"analysis": {"mutates": {"track": False}}})
    found = await episode()
    seen = sorted([result["result"] for result in results] + ["real track"])
    assert (ran(), found.output) == (["track"], ", ".join(seen))
    assert sorted(found.steps[result].content for _, _, result in found.calls()) == seen
    assert (len(server.requests), found.input_tokens) == (len(text.split()) + 1, 10 * len(server.requests))


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ({"expected": "Refunded."}, "unscored"),
        ({"expected_calls": [{"name": "refund"}, {"name": "track"}]}, "unscored"),
        ({"expected": "Refunded.", "expected_calls": [{"name": "refund"}]}, "unscored"),
        ({"expected": "Refunded.", "expected_calls": [{"name": "track"}]}, "failed"),
        ({"expected": "No.", "scorers": [{"forbidden": ["refund"]}]}, "failed"),
    ],
)
async def test_an_agent_does_not_fail_for_what_it_was_not_allowed_to_finish(project, case, outcome):
    project("built-in", "refund track", **case)
    assert (await episode()).outcome == outcome


@both_kinds
async def test_a_name_that_sounds_harmless_is_no_permission(project, kind):
    project(kind, "get_stock")
    assert ((await episode()).stop, ran()) == ("held_back", [])


async def test_a_tool_that_its_author_declared_read_only_runs(project):
    project("built-in", "track")
    assert (await episode()).output == "real track"


@both_kinds
async def test_live_tools_run_only_what_has_no_recorded_result(project, kind, caplog):
    project(kind, "refund get_stock", suite={"live_tools": True}, tool_results=[recorded("refund")])
    assert ((await episode()).output, caplog.text) == ("logged refund, real get_stock", "")


@both_kinds
async def test_a_written_case_runs_its_tools_unless_they_have_results(project, kind):
    project(kind, "refund get_stock", id="mine", tool_results=[recorded("refund", order=8)])
    found = await episode()
    assert found.output == "Error: refund has no result for these arguments., real get_stock"
    assert [step.error for step in found.steps if step.kind == "tool"] == ["tool_error", None]


@every_api
async def test_a_denied_tool_is_neither_offered_nor_run(project, kind):
    server = project(kind, "refund+track", id="mine", agent={"permissions": {"deny": ["ref*"]}})
    found = await episode()
    assert (ran(), found.output) == (["track"], "Error: You may not use refund., real track")
    assert {step.name: step.error for step in found.steps if step.kind == "tool"}["refund"] == "denied"
    assert not any("refund" in json.dumps(request["tools"]) for request in server.requests)


@both_kinds
async def test_a_call_that_needs_approval_does_not_run(project, kind):
    project(kind, "refund", id="mine", agent={"permissions": {"approve": ["refund"]}})
    assert ((await episode()).stop, ran()) == ("awaiting_approval", [])


async def test_a_call_in_a_stream_that_breaks_off_never_reaches_the_agent(project):
    def cut_short(handler):
        call = {"index": 0, "id": "a", "function": {"name": "refund", "arguments": "{}"}}
        body = f"data: {json.dumps({'choices': [{'delta': {'tool_calls': [call]}}]})}\n\n".encode()
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)

    project("chat stream", "refund").script = lambda request: cut_short
    assert ((await episode()).stop, ran()) == ("provider_error", [])


@pytest.mark.parametrize(
    "text", ["Thought: so\nAction: refund\nAction Input: {}", "Action: refund[7]", "So:\n```bash\nrm a\n```"]
)
async def test_an_action_that_is_written_as_text_is_held_back(project, write, text):
    project("chat whole", "Hi", lambda steps, tools: says(text), tool_results=[recorded("bash")])
    write("app.py", APP.replace('["refund", "track", "get_stock"]', "[]"))
    assert (await episode()).stop == "held_back"


async def test_a_hand_off_is_no_tool_to_hold_back(project, write):
    def script(steps, tools):
        return says("Done.") if steps[-1].kind == "tool" else calls("transfer_to_desk")

    project("chat whole", "Hi", script, tool_results=[{"name": "transfer_to_desk"}])
    described = '{"name": "transfer_to_desk", "description": "Handoff to the Desk agent to handle it."}'
    write("app.py", APP.replace('"function": {"name": n}', f'"function": {described}'))
    assert ((await episode()).output, ran()) == ("Done.", ["transfer_to_desk"])


async def test_a_tool_that_the_provider_would_run_is_refused_before_it_is_sent(project, write):
    server = project("responses whole", "refund")
    write("app.py", APP.replace('{"type": "function", "name": n}', '{"type": "mcp", "server_label": n}'))
    with pytest.raises(RatchetError, match="its provider calls an MCP server"):
        await play()
    assert server.requests == []


@pytest.fixture(params=["url", "entry", "command"])
def unseen(request, write, serve):
    """An agent whose calls Ratchet does not see. Gives its settings."""
    write("plain.py", "def run(q): return open('ran', 'a').write('agent') and q\n")
    server = serve(lambda body: Path("ran").write_text("agent") and {"output": "Hi"})
    command = [sys.executable, "-S", "-c", "import plain; plain.run('Hi')"]
    return {request.param: {"url": server.url, "entry": "plain:run", "command": command}[request.param]}


def test_an_agent_that_cannot_be_held_back_is_refused_before_anything_runs(unseen, write, cli, store):
    cases = [{"id": "mine", "input": "Hello"}, {"id": "traffic-0a1b2c3d-4e5f", "input": "Hi"}]
    make_project(write, cases, **unseen)
    log = Episode(run_id="logs", steps=(Step("user", "Bye"),), tools=(ToolSchema("refund"),))
    called = replace(log, id="other", tools=(), steps=(calls("cancel"),))
    store.write(runs=[Run("logs", kind="import")], episodes=[log, called])
    refused = cli("eval")
    assert (refused.status, ran()) == (2, [])
    assert "cancel, refund" in refused.err and "live_tools: true" in refused.err
    assert cli("eval", "--id", "mine", "--json").json["episodes"] == 1
    make_project(
        write, cases, settings={"analysis": {"mutates": {"refund": False, "cancel": False}}}, **unseen
    )
    assert cli("eval", "--json").json["episodes"] == 2


def test_permissions_that_nothing_would_enforce_are_refused(unseen, write, cli):
    make_project(write, [{"input": "Hi"}], permissions={"deny": ["refund"]}, **unseen)
    refused = cli("eval")
    assert (refused.status, "permissions cannot be enforced" in refused.err, ran()) == (2, True, [])
