"""Ratchet's public API. Everything else in the package is internal and may change."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ratchet.errors import RatchetError
    from ratchet.recorder.api import Recorder
    from ratchet.runtime.tools import TemporaryError, ToolContext, tool
    from ratchet.service import Agent

__all__ = ["Agent", "RatchetError", "Recorder", "TemporaryError", "ToolContext", "tool"]

# Imported on first use, so that the command line starts quickly.

