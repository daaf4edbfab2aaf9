"""A model that calls `look_up` until its last turn. The path sets the calls in an episode and the latency."""

import asyncio
import json
import socket
import time

from aiohttp import web

seen = {"calls": 0, "first": None, "last": None}


async def complete(request):
    seen["first"] = seen["first"] or time.perf_counter()
    turn = (await request.read()).count(b'"tool_call_id"') + 1
    message, finish = {"role": "assistant", "content": "done"}, "stop"
    if turn < int(request.match_info["calls"]):
        function = {
            "name": "look_up",
            "arguments": json.dumps({"key": f"item-{seen['calls']}", "limit": turn}),
        }
        call = {"id": f"call_{seen['calls']}", "type": "function", "function": function}
        message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    seen["calls"] += 1
    await asyncio.sleep(float(request.match_info["latency"]))
    seen["last"] = time.perf_counter()
    return web.json_response(
        {
            "id": "c",
            "object": "chat.completion",
            "created": 1,
            "model": "bench",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120},
        }
    )


async def report(_):
    answer = {"calls": seen["calls"], "seconds": seen["last"] - seen["first"]}
    seen.update(calls=0, first=None)
    return web.json_response(answer)


app = web.Application()
app.add_routes([web.post("/{calls}/{latency}/v1/chat/completions", complete), web.get("/seen", report)])
listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
web.run_app(app, sock=listener, print=None, access_log=None)
