"""Ratchet's public API. Everything else in the package is internal and may change."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ratchet.api.analyze import analyze
    from ratchet.api.audit import audit
    from ratchet.api.backtest import backtest
    from ratchet.api.compare import compare
    from ratchet.api.compare_models import compare_models
    from ratchet.api.evaluate import evaluate
    from ratchet.api.gate import gate
    from ratchet.api.import_traces import import_traces
    from ratchet.api.optimize import optimize
    from ratchet.api.service import Agent
    from ratchet.api.watch import watch
    from ratchet.errors import RatchetError
    from ratchet.recorder.api import Recorder
    from ratchet.runtime.tools.tool import TemporaryError, ToolContext, tool

__all__ = ["Agent", "RatchetError", "Recorder", "TemporaryError", "ToolContext", "tool"]
__all__ += [
    "analyze",
    "audit",
    "backtest",
    "compare",
    "compare_models",
    "evaluate",
    "gate",
    "import_traces",
    "optimize",
    "watch",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Recorder": "ratchet.recorder.api",
    "Agent": "ratchet.api.service",
    "RatchetError": "ratchet.errors",
    "tool": "ratchet.runtime.tools.tool",
    "ToolContext": "ratchet.runtime.tools.tool",
    "TemporaryError": "ratchet.runtime.tools.tool",
    "analyze": "ratchet.api.analyze",
    "audit": "ratchet.api.audit",
    "backtest": "ratchet.api.backtest",
    "compare": "ratchet.api.compare",
    "compare_models": "ratchet.api.compare_models",
    "evaluate": "ratchet.api.evaluate",
    "gate": "ratchet.api.gate",
    "import_traces": "ratchet.api.import_traces",
    "optimize": "ratchet.api.optimize",
    "watch": "ratchet.api.watch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ratchet' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
