"""Scripts for the scripted server that speak whichever API they are asked in, streamed or not."""

from msgspec.structs import replace

from ratchet.llm.wire.messages import request_steps, tool_schemas
from ratchet.llm.wire.writing import write_reply
from ratchet.records import Step, ToolCall


def says(text):
    return Step("assistant", text)


def calls(name, **arguments):
    return Step("assistant", calls=(ToolCall(name, arguments),))


def any_api(model):
    """`model(steps, tools)` gives an assistant step. Each reply costs 10 tokens in and 5 out."""

    def script(request):
        step = model(request_steps(request), tool_schemas(request.get("tools")))
        step = replace(step, model=request.get("model"), input_tokens=10, output_tokens=5)

        def send(handler):
            kind, body = write_reply(
                handler.path.partition("?")[0], step, stream=request.get("stream", False)
            )
            handler.send_response(200)
            handler.send_header("Content-Type", kind)
            handler.send_header("Content-Length", str(len(body)))
            handler.end_headers()
            handler.wfile.write(body)

        return send

    return script
