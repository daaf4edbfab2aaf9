"""What `ratchet serve` does."""

import asyncio
from collections.abc import Callable

from ratchet.config import Project
from ratchet.recorder.listening import given_token
from ratchet.recorder.otel import receiver
from ratchet.recorder.store.store import Store


def receive_traces(host: str, port: int, run_name: str, on_ready: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM. `on_ready` gets the address."""
    store, token = Store(Project.load(required=False)), given_token()
    asyncio.run(receiver.serve(store, host, port, run_name, token, on_ready))
