"""Which of a program's model calls are the agent's turns."""

import pytest

from tests.evalsets.running.test_runner import play
from tests.support.server import reply

pytestmark = pytest.mark.slow

SAYS = {
    "Guard.": '{"reasoning": "fine", "is_safe": true}',
    "Check.": "Yes",
    "Route.": "billing",
    "Rewrite.": "a refund for order seven",
    "Title.": "About a refund",
}


def model(request):
    system, turns = request["messages"][0]["content"], len(request["messages"]) // 2
    if system.startswith("Play a customer."):
        return reply("###STOP###" if turns == 3 else f"Customer's turn {turns}")
    return reply(SAYS.get(system, f"The desk's answer {turns}"))


def spoken(episode):
    steps = [step for step in episode.steps if step.name != "request"]
    return [(step.name or step.kind, step.content) for step in steps]


async def test_a_guardrail_and_a_title_are_side_calls_and_a_router_is_not(project):
    source = """
def run(q):
    chat(q, system="Guard."), chat(q, system="Check."), chat(q, system="Route.")
    answer = chat(chat(q, system="Rewrite.")["content"])["content"]
    chat(answer, system="Title.")
    return answer
"""
    project(source, model, prompts={"desk": "agent.py:PROMPT"})
    episode = (await play())["c0"]
    said = [(kind, text) for kind, text in spoken(episode) if kind not in ("system", "user")]
    kinds = ["side_call", "side_call", "assistant", "assistant", "assistant", "side_call"]
    assert [kind for kind, _ in said] == kinds
    assert [step.content for step in episode.steps if step.kind == "system"][:2] == ["Route.", "Rewrite."]
    assert (episode.input_tokens, episode.cost) == (60, 6)


@pytest.mark.parametrize("tools", ["", ", tools=[{'type': 'function', 'function': {'name': 'refund'}}]"])
async def test_a_simulated_user_inside_the_program_speaks_as_the_user(project, tools):
    source = f"""
def run(q):
    theirs, mine = ["How can I help?"], []
    while "STOP" not in (said := chat(*theirs, system="Play a customer.\\nWant: " + q))["content"]:
        answer = chat(*mine, said["content"]{tools})
        theirs, mine = [*theirs, said, answer["content"]], [*mine, said["content"], answer]
    return answer["content"]
"""
    project(source, model)
    said = spoken((await play())["c0"])
    assert [text for kind, text in said if kind == "assistant"] == [
        "The desk's answer 1",
        "The desk's answer 2",
    ]
    assert [text for kind, text in said if kind == "user"] == [
        "say 0",
        "Customer's turn 1",
        "Customer's turn 2",
    ]
    assert [text for kind, text in said if kind == "system"] == ["You are a helpful weather assistant."]


def test_a_forbidden_call_is_put_down_to_the_prompt_that_made_it(project, cli):
    source = """
DESK = "You work at the refunds desk."
def run(q):
    made = chat(q, system=DESK, tools=[{"type": "function", "function": {"name": "refund"}}])
    return chat(q, made, {"role": "tool", "tool_call_id": "call_0", "content": "ok"})["content"]
"""
    cases = [{"input": f"Item {n * 7919}", "scorers": [{"forbidden": ["refund"]}]} for n in range(3)]
    prompts = {"triage": "agent.py:PROMPT", "desk": "agent.py:DESK"}
    project(
        source,
        lambda body: reply(None, ("refund", {})) if "tools" in body else reply("Bye."),
        cases,
        prompts=prompts,
    )
    cli("eval")
    assert {name for found in cli("analyze", "--json").json["patterns"] for name in found["prompts"]} == {
        "desk"
    }


async def test_examples_that_the_agent_sends_are_in_the_trace_and_are_not_its_turns(project):
    source = """
def run(q):
    asked = ["An example request", {"role": "assistant", "content": "Its answer"}, q]
    return chat(*asked, chat(*asked), "Check that.")["content"]
"""
    project(source, model)
    steps = (await play())["c0"].steps
    examples = [step.content for step in steps if step.name == "examples"]
    assert examples == ["user: An example request\nassistant: Its answer"]
    assert [step.content for step in steps if step.is_model_call] == [
        "The desk's answer 2",
        "The desk's answer 3",
    ]
