"""The least an agent can do with the SDK: nothing is validated, recorded or stored."""

import asyncio
import json
import sys

from openai import AsyncOpenAI

url, episodes, concurrency = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
client = AsyncOpenAI(base_url=url)
PROPERTIES = {
    "key": {"type": "string", "description": "What to look up."},
    "limit": {"type": "integer", "description": "How many results."},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["key", "limit"]}
TOOL = {"name": "look_up", "description": "Look something up.", "parameters": PARAMETERS}


async def look_up(key, limit):
    return f"{key} is in stock at {limit} shops. " * 5


async def episode(number, room):
    messages = [
        {"role": "system", "content": "Look things up until you are done."},
        {"role": "user", "content": f"Task {number}"},
    ]
    async with room:
        while True:
            response = await client.chat.completions.create(
                model="bench", messages=messages, tools=[{"type": "function", "function": TOOL}]
            )
            message = response.choices[0].message
            if not message.tool_calls:
                return message.content == "done"
            messages.append(message.model_dump(exclude_none=True))
            for call in message.tool_calls:
                result = await look_up(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def main():
    room = asyncio.Semaphore(concurrency)
    assert all(await asyncio.gather(*(episode(number, room) for number in range(episodes))))


asyncio.run(main())
