import pytest

from tests.evalsets.projects import make_project
from tests.support.server import last_user, reply

pytestmark = pytest.mark.slow

WEATHER = """
    from pydantic_ai import Agent

    agent = Agent()

    @agent.tool_plain
    def forecast(city: str) -> str:
        return "rain"

    async def answer(text, prompt, model, params):
        return await agent.run(text, instructions=prompt, model=f"openai-chat:{model}", model_settings=params)
"""


def test_a_pydantic_ai_agent_that_takes_the_settings_as_arguments(write, serve, cli, store, monkeypatch):
    def script(request):
        is_answered = request["messages"][-1]["role"] == "tool"
        return reply("Yes.") if is_answered else reply(None, ("forecast", {"city": "Oslo"}))

    monkeypatch.setenv("OPENAI_BASE_URL", serve(script).url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    write("weather_agent.py", WEATHER)
    write("prompt.md", "Answer questions about the weather.")
    calls = [{"name": "forecast", "arguments": {"city": "Oslo"}}]
    cases = [{"input": "Do I need an umbrella in Oslo?", "expected_calls": calls}]
    make_project(write, cases, entry="weather_agent:answer", model="gpt-5.4-mini", prompt="prompt.md")
    assert "1 passed" in cli("eval", "--fail-under", 1).out
    assert store.query("SELECT arguments FROM tool_calls") == [{"arguments": '{"city":"Oslo"}'}]


def test_the_ci_recipe_from_an_empty_folder(folder, serve, cli, monkeypatch):
    def script(request):
        if request["messages"][-1]["role"] == "tool":
            return reply(request["messages"][-1]["content"])
        orders = [
            ("order_status", {"order_id": order})
            for order in ("A100", "A101", "A102")
            if order in last_user(request)
        ]
        stock = [
            ("check_stock", {"product": name}) for name in ("kettle", "toaster") if name in last_user(request)
        ]
        return reply("You're welcome.", *orders, *stock)

    monkeypatch.setenv("OPENAI_BASE_URL", serve(script).url)
    baseline = "evals/support.baseline.json"
    cli("init", "--github")
    assert "18 passed, 0 failed" in cli("eval", "--repeats", 3, "--save-baseline", baseline).out
    checked = cli("eval", "support", "--baseline", baseline, "--junit", "reports/support.xml")
    assert "No regression found" in checked.out
    assert (folder / "reports/support.xml").exists()
    assert "--baseline evals/support.baseline.json" in (folder / ".github/workflows/ratchet.yml").read_text()
