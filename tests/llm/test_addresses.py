"""Which server a model is asked at, in which API, and with which key."""

import pytest

from ratchet.config import Project
from ratchet.config.analyst import ServedModel
from ratchet.config.project import parse_config
from ratchet.llm.address import locate
from ratchet.llm.models import ask, open_model
from ratchet.llm.request import Request
from ratchet.records import ToolSchema
from tests.support.apis import any_api, calls, says

OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
OWN, OTHER = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"
GEMINI = "https://generativelanguage.googleapis.com"
AZURE = {"AZURE_OPENAI_ENDPOINT": OTHER, "AZURE_OPENAI_API_KEY": "k"}


def project(folder, text):
    return Project(folder, parse_config(text))


@pytest.mark.parametrize(
    ("agent", "served", "variables", "right"),
    [
        ("{}", {}, {}, (OPENAI, "OPENAI_API_KEY", "chat")),
        (f"{{base_url: '{OWN}'}}", {}, {}, (OWN, "OPENAI_API_KEY", "chat")),
        (f"{{base_url: '{OWN}', api_key_env: MINE}}", {"base_url": f"{OWN}/"}, {}, (OWN, "MINE", "chat")),
        (f"{{base_url: '{OWN}', api_key_env: MINE}}", {"base_url": OTHER}, {}, (OTHER, None, "chat")),
        ("{}", {"base_url": OTHER}, {}, (OTHER, None, "chat")),
        ("{}", {"base_url": OTHER, "api_key_env": "THEIRS"}, {}, (OTHER, "THEIRS", "chat")),
        (
            f"{{base_url: '{OWN}', api_key_env: MINE}}",
            {"base_url": OPENAI},
            {},
            (OPENAI, "OPENAI_API_KEY", "chat"),
        ),
        (
            "{}",
            {"base_url": "http://api.openai.com/v1"},
            {"OPENAI_BASE_URL": OWN},
            ("http://api.openai.com/v1", None, "chat"),
        ),
        ("{}", {"base_url": ANTHROPIC}, {}, (ANTHROPIC, "ANTHROPIC_API_KEY", "messages")),
        (f"{{base_url: '{ANTHROPIC}/v1'}}", {}, {}, (f"{ANTHROPIC}/v1", "ANTHROPIC_API_KEY", "chat")),
        ("{}", {"api": "messages"}, {"OPENAI_BASE_URL": OWN}, (ANTHROPIC, "ANTHROPIC_API_KEY", "messages")),
        (
            "{api_key_env: MINE}",
            {"api": "messages"},
            {"ANTHROPIC_BASE_URL": OTHER},
            (OTHER, "ANTHROPIC_API_KEY", "messages"),
        ),
        ("{}", {"api": "messages", "base_url": OTHER}, {}, (OTHER, None, "messages")),
        ("{api: messages}", {}, {}, (ANTHROPIC, "ANTHROPIC_API_KEY", "messages")),
        ("{api: messages}", {"api": "chat"}, {}, (OPENAI, "OPENAI_API_KEY", "chat")),
        ("{}", {"model": "claude-x"}, {}, (ANTHROPIC, "ANTHROPIC_API_KEY", "messages")),
        ("{}", {"model": "claude-x"}, {"OPENAI_BASE_URL": OWN}, (OWN, "OPENAI_API_KEY", "chat")),
        ("{}", {"model": "gemini-x"}, {}, (GEMINI, "GEMINI_API_KEY", "gemini")),
        ("{}", {"base_url": GEMINI}, {"GOOGLE_API_KEY": "k"}, (GEMINI, "GOOGLE_API_KEY", "gemini")),
        ("{}", {}, AZURE, (OTHER, "AZURE_OPENAI_API_KEY", "chat")),
        ("{}", {}, AZURE | {"OPENAI_API_KEY": "k"}, (OPENAI, "OPENAI_API_KEY", "chat")),
        ("{}", {"base_url": OWN}, AZURE, (OWN, None, "chat")),
        (f"{{endpoints: {{m: {{base_url: '{OTHER}'}}}}}}", {}, {}, (OTHER, None, "chat")),
    ],
)
def test_a_key_goes_only_to_its_own_server(folder, monkeypatch, agent, served, variables, right):
    monkeypatch.delenv("OPENAI_BASE_URL")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert locate(project(folder, f"agent: {agent}"), ServedModel(**{"model": "m"} | served))[:3] == right


def hearing(heard, model):
    def script(request):
        send = any_api(model)(request)
        return lambda handler: (heard.append((handler.path, handler.headers)), send(handler))

    return script


@pytest.mark.parametrize("stream", [False, True])
async def test_anthropics_messages_carry_tools_results_and_its_own_key(folder, serve, monkeypatch, stream):
    heard = []
    server = serve(hearing(heard, lambda steps, tools: calls(tools[0].name, seen=steps[-1].content)))
    monkeypatch.setenv("OPENAI_API_KEY", "the-other-key")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "its-own-key")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    call = {"id": "a.1", "type": "function", "function": {"name": "find", "arguments": '{"n": 1}'}}
    messages = [
        {"role": "system", "content": "Rules."},
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a.1", "content": "found"},
    ]
    request = Request("m", messages, (ToolSchema("find"),), {"tool_choice": "required", "stop": "END"}, 1)
    served = ServedModel(model="m", api="messages")
    async with open_model(project(folder, f"agent: {{stream: {stream}}}"), served) as model:
        reply = await model.complete(request)
    assert [(c.name, c.arguments) for c in reply.calls] == [("find", {"seen": "found"})]
    assert (reply.input_tokens, reply.output_tokens, reply.finish_reason) == (10, 5, "tool_calls")
    ((path, headers),), (sent,) = heard, server.requests
    assert (path, headers["x-api-key"], headers["authorization"]) == ("/v1/messages", "its-own-key", None)
    assert sent["system"] == [{"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral"}}]
    assert sent["messages"][1]["content"] == [
        {"type": "tool_use", "id": "a_1", "name": "find", "input": {"n": 1}}
    ]
    assert (sent["tool_choice"], sent["stop_sequences"], sent["max_tokens"]) == (
        {"type": "any"},
        ["END"],
        8192,
    )


async def test_another_server_never_sees_the_agents_key(folder, serve, monkeypatch):
    heard = []
    server = serve(hearing(heard, lambda *_: says("ok")))
    monkeypatch.setenv("OPENAI_API_KEY", "the-agents-key")
    await ask(project(folder, "{}"), ServedModel(model="m", base_url=server.url), "", "Hello.")
    assert heard and "the-agents-key" not in str(heard[0][1])


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_doctor_tries_an_analyst_that_is_the_whole_project(write, serve, cli, api):
    server = serve(any_api(lambda *_: says("ok")))
    write("ratchet.yaml", f"analyst: {{model: big, base_url: '{server.url}', api: {api}}}")
    result = cli("doctor")
    assert (result.status, len(server.requests)) == (0, 1)
    assert "ok       analyst big: answered" in result.out


@pytest.mark.parametrize(
    ("stream", "method"), [(False, "generateContent"), (True, "streamGenerateContent?alt=sse")]
)
async def test_geminis_own_api(folder, serve, monkeypatch, stream, method):
    heard = []
    server = serve(hearing(heard, lambda steps, tools: calls(tools[0].name, seen=steps[-1].content)))
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("GEMINI_API_KEY", "its-own-key")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url.removesuffix("/v1"))
    call = {"id": "", "type": "function", "function": {"name": "find", "arguments": '{"n": 1}'}}
    messages = [
        {"role": "system", "content": "Rules."},
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": None, "content": "found"},
    ]
    params = {"tool_choice": "required", "stop": "END", "generationConfig": {"topK": 3}}
    async with open_model(project(folder, f"agent: {{stream: {stream}}}"), "gemini-x") as model:
        reply = await model.complete(Request("gemini-x", messages, (ToolSchema("find"),), params))
    assert (reply.calls[0].arguments, reply.input_tokens) == ({"seen": '{"output": "found"}'}, 10)
    ((path, headers),), (body,) = heard, server.requests
    assert path == f"/v1beta/models/gemini-x:{method}"
    assert (headers["x-goog-api-key"], headers["authorization"]) == ("its-own-key", None)
    assert body.keys() == {"systemInstruction", "contents", "tools", "toolConfig", "generationConfig"}
    assert body["generationConfig"] == {"topK": 3, "stopSequences": ["END"]}
    assert body["contents"][2]["parts"][0]["functionResponse"]["name"] == "find"


@pytest.mark.parametrize(
    ("version", "right"),
    [("", "/openai/v1/chat/completions"), ("9", "/openai/deployments/desk/chat/completions?api-version=9")],
)
async def test_azure_gets_the_deployment_the_version_and_its_own_key(
    folder, serve, monkeypatch, version, right
):
    heard = []
    server = serve(hearing(heard, lambda steps, tools: says("Hello")))
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url.removesuffix("v1"))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "its-own-key")
    monkeypatch.setenv("OPENAI_API_VERSION", version)
    assert (await ask(project(folder, "{}"), "desk", "", "Hi")).content == "Hello"
    ((path, headers),) = heard
    assert (path, headers["api-key"], headers["authorization"]) == (right, "its-own-key", None)
