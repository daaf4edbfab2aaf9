from typing import Annotated

import typer

from ratchet.cli._options import HostOption, PortOption
from ratchet.cli._output import note


def command(
    port: PortOption = 4318,
    host: HostOption = "127.0.0.1",
    name: Annotated[str, typer.Option(help="The run that new traces join.")] = "live",
) -> None:
    """Receive OpenTelemetry traces over OTLP/HTTP."""
    from ratchet.api.serve import receive_traces

    def ready(address: str) -> None:
        note(f"Receiving traces at {address}/v1/traces, into the run {name}. Ctrl-C stops.")
        note(f"For your agent: export OTEL_EXPORTER_OTLP_ENDPOINT={address}")

    receive_traces(host, port, name, ready)
