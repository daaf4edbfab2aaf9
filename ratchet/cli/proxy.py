import os
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Annotated

import typer

from ratchet.cli._output import note


def command(
    upstream: Annotated[
        str,
        typer.Option(
            metavar="URL", help="The provider's base URL, such as https://api.openai.com/v1, or local:MODEL."
        ),
    ],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 4319,
    host: Annotated[str, typer.Option(help="Any but loopback needs RATCHET_TOKEN.")] = "127.0.0.1",
    name: Annotated[str, typer.Option(help="The run that new conversations join.")] = "live",
) -> None:
    """Relay an application's model requests, and record its conversations."""
    import asyncio

    from ratchet.config import Project
    from ratchet.recorder.otel.receiver import TOKEN_VARIABLE
    from ratchet.recorder.proxy.live import LiveRecorder, serve
    from ratchet.recorder.proxy.upstream import Upstream
    from ratchet.text import plural

    def ready(address: str) -> None:
        note(f"Relaying {address}/v1 to {upstream.partition('?')[0]}, into the run {name}. Ctrl-C stops.")
        note(f"For your agent: export OPENAI_BASE_URL={address}/v1")
        note(f"            or: export ANTHROPIC_BASE_URL={address}")

    async def run() -> None:
        server: AbstractAsyncContextManager[str] = nullcontext(upstream)
        if upstream.startswith("local:"):
            from ratchet.agents.intercept.embedded import serve_embedded

            server = serve_embedded(project, upstream)
        async with server as url:
            await serve(Upstream(url, "--upstream"), recorder, host=host, port=port, token=token, ready=ready)

    project = Project.load(required=False)
    recorder, token = LiveRecorder(project, name), os.environ.get(TOKEN_VARIABLE, "").strip()
    asyncio.run(run())
    lost = f" Another {recorder.lost:,} could not be recorded." if recorder.lost else ""
    note(f"Recorded {plural(recorder.recorded, 'model call')}.{lost}")
