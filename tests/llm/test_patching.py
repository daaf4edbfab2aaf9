import copy

import pytest

from ratchet.llm.patching import Patch
from ratchet.spec import AgentSpec

OLD, NEW = "You help with billing.", "You help with billing. Be brief."
BASE = AgentSpec(prompts={"billing": OLD, "router": "You route tickets."})
SCHEMA = {"type": "object", "properties": {"id": {"type": "string", "description": "An id."}}}


def requests(prompt, description, argument):
    schema = copy.deepcopy(SCHEMA)
    schema["properties"]["id"]["description"] = argument
    tool = {"name": "refund", "description": description}
    echo = {"role": "assistant", "content": OLD}
    return [
        {
            "messages": [{"role": "developer", "content": [{"type": "text", "text": prompt}]}, echo],
            "tools": [{"type": "function", "function": tool | {"parameters": schema}}],
        },
        {
            "instructions": prompt,
            "input": "Hi",
            "tools": [{"type": "web_search"}, tool | {"parameters": schema}],
        },
        {
            "system": [{"type": "text", "text": prompt, "cache_control": {"type": "ephemeral"}}],
            "messages": [{"role": "user", "content": [{"type": "tool_result", "content": OLD}]}],
            "tools": [tool | {"input_schema": schema}],
        },
        {
            "systemInstruction": {"parts": [{"text": prompt}]},
            "contents": [{"role": "model", "parts": [{"text": OLD}]}],
            "tools": [
                {"googleSearch": {}},
                {"functionDeclarations": [tool | {"parametersJsonSchema": schema}]},
            ],
        },
    ]


@pytest.mark.parametrize("api", range(4))
def test_only_the_edits_change_in_each_wire_format(api):
    candidate = AgentSpec(
        prompts=BASE.prompts | {"billing": NEW},
        descriptions={"refund": {"description": "Refunds once.", "arguments": {"id": "Like A1."}}},
    )
    body = requests(OLD, "Refunds.", "An id.")[api]
    assert Patch(BASE, candidate).apply(body) == (
        requests(NEW, "Refunds once.", "Like A1.")[api],
        ("billing",),
        True,
    )
    assert body == requests(OLD, "Refunds.", "An id.")[api]
    assert Patch(BASE, BASE).apply(body).body is body


def system(text):
    return {"messages": [{"role": "system", "content": text}]}


def test_a_request_without_the_edited_prompt_is_not_reached():
    applied = Patch(BASE, AgentSpec(prompts=BASE.prompts | {"billing": NEW})).apply(
        system("You route tickets.")
    )
    assert (applied.prompts, applied.reached) == (("router",), False)


def test_a_prompt_is_not_found_inside_a_longer_one():
    base = AgentSpec(prompts={"short": OLD, "long": f"{OLD} You also refund."})
    applied = Patch(base, AgentSpec(prompts=base.prompts | {"short": NEW})).apply(
        system(base.prompts["long"])
    )
    assert (applied.prompts, applied.reached) == (("long",), False)


def test_text_that_could_be_in_two_places_is_left_alone():
    old = "Look at this: {a} and also {b} Thanks."
    patch = Patch(AgentSpec(prompts={"p": old}), AgentSpec(prompts={"p": old.replace("and also", "then")}))
    assert patch.apply(system("Look at this: x and also y Thanks.")).body == system(
        "Look at this: x then y Thanks."
    )
    assert not patch.apply(system("Look at this: x and also y and also z Thanks.")).reached


def test_a_setting_changes_where_the_source_set_it():
    candidate = AgentSpec(params={"max_tokens": 200}, replaces={"params.max_tokens": 50})
    patch = Patch(AgentSpec(), candidate)
    assert patch.apply({"max_completion_tokens": 50}).body == {"max_completion_tokens": 200}
    assert not patch.apply({"max_tokens": 7}).reached
    assert Patch(AgentSpec(), AgentSpec(model="b")).apply({"model": "a"}).body == {"model": "b"}


def test_a_parameter_goes_where_gemini_has_it():
    candidate = AgentSpec(params={"temperature": 0.5, "max_tokens": 9})
    body = {"contents": [], "generationConfig": {"temperature": 1, "topK": 3}}
    patched = Patch(AgentSpec(), candidate).apply(body).body
    assert patched == {
        "contents": [],
        "generationConfig": {"temperature": 0.5, "topK": 3, "maxOutputTokens": 9},
    }
