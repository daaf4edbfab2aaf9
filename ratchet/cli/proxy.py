"""`ratchet proxy`."""

from typing import Annotated

import typer

from ratchet.cli._options import HostOption, PortOption
from ratchet.cli._output import note


def command(
    upstream: Annotated[
        str,
        typer.Option(
            metavar="URL", help="The provider's base URL, such as https://api.openai.com/v1, or local:MODEL."
        ),
    ],
    port: PortOption = 4319,
    host: HostOption = "127.0.0.1",
    name: Annotated[str, typer.Option(help="The run that new conversations join.")] = "live",
) -> None:
    """Relay an application's model requests, and record its conversations."""
    from ratchet.api.proxy import proxy
    from ratchet.reporting.proxying import ready_lines, summary_lines

    recorder = proxy(upstream, name, host, port, lambda at: note("\n".join(ready_lines(at, upstream, name))))
    note("\n".join(summary_lines(recorder)))
