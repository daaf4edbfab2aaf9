"""What `ratchet serve` does."""

import asyncio
import os
from collections.abc import Callable

from ratchet.config import Project
from ratchet.recorder.otel import receiver
from ratchet.recorder.store.store import Store


def receive_traces(host: str, port: int, run_name: str, on_ready: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM. `on_ready` gets the address."""
    store, token = Store(Project.load(required=False)), os.environ.get(receiver.TOKEN_VARIABLE, "").strip()
    asyncio.run(receiver.serve(store, host, port, run_name, token, on_ready))
