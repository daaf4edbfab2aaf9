"""Ratchet's public API. Everything else in the package is internal and may change."""

import importlib
from typing import Any

_HOMES = {
    "Recorder": "ratchet.recorder.api",
    "Agent": "ratchet.service",
    "RatchetError": "ratchet.errors",
    "tool": "ratchet.runtime.tools",
    "ToolContext": "ratchet.runtime.tools",
    "TemporaryError": "ratchet.runtime.tools",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ratchet' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
