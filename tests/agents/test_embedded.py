from contextlib import asynccontextmanager

import openai
import pytest

from ratchet.agents.intercept import embedded
from ratchet.config import Project
from ratchet.llm.errors import ContextOverflow
from ratchet.records import Step

ASKED = [{"role": "user", "content": "What is the weather in Oslo?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "The weather in a city.", "parameters": CITY}


@asynccontextmanager
async def client_of(name):
    async with (
        embedded.serve_embedded(Project.load(required=False), name) as url,
        openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client,
    ):
        yield client


class Plain:
    """A model with no tool calls in its chat template."""

    async def complete(self, request):
        if request.params.get("max_tokens") == 1:
            raise ContextOverflow("The prompt has 9,000 tokens.")
        if "fits this schema" in request.messages[0]["content"]:
            return Step("assistant", 'Here:\n```json\n{"city": "Oslo"}\n```')
        assert "weather" in request.messages[0]["content"] and not request.tools
        return Step("assistant", '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}')


async def test_a_model_without_native_calls_makes_them_in_text(folder, monkeypatch):
    @asynccontextmanager
    async def open_model(project, name):
        yield Plain()

    monkeypatch.setattr(embedded, "open_model", open_model)
    monkeypatch.setattr(embedded, "uses_text_protocol", lambda *_: True)
    async with client_of("local:plain") as client:
        response = await client.responses.create(
            model="x", input=ASKED, tools=[{"type": "function", **WEATHER}]
        )
        assert [(item.name, item.arguments) for item in response.output] == [("weather", '{"city":"Oslo"}')]
        wanted = {"format": {"type": "json_schema", "name": "city", "schema": CITY}}
        assert (
            await client.responses.create(model="x", input=ASKED, text=wanted)
        ).output_text == '{"city":"Oslo"}'
        with pytest.raises(openai.BadRequestError, match="prompt is too long"):
            await client.responses.create(model="x", input="Hi", max_output_tokens=1)
        with pytest.raises(openai.BadRequestError, match="whole history"):
            await client.responses.create(model="x", input="Hi", previous_response_id="r")
        with pytest.raises(openai.NotFoundError, match="serves only"):
            await client.embeddings.create(model="x", input="Hi")


@pytest.mark.model
async def test_a_real_model_calls_a_tool_through_the_sdk(folder):
    async with client_of("local:ibm-granite/granite-4.0-350m") as client:
        tools = [{"type": "function", "function": WEATHER}]
        completion = await client.chat.completions.create(model="x", messages=ASKED, tools=tools)
    (call,) = completion.choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("weather", '{"city":"Oslo"}')
    assert completion.usage.prompt_tokens > 50
