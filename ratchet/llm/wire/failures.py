"""What a failed request says: its reason, and how long to wait."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

from ratchet.values import dig, first, text, unwrap

_WAIT_IN_BODY = re.compile(r'retryDelay\\?":\s*\\?"(\d+(?:\.\d+)?)s|try again in (\d+(?:\.\d+)?)s', re.I)


def error_message(body: Any) -> str:
    """The reason in a body, or in its `error`. Gemini wraps it in a list, and OpenRouter quotes another's."""
    error = unwrap(body)
    if isinstance(error, list) and error:
        error = error[0]
    if not isinstance(error, dict):
        return text(error)
    if error.get("error") and (isinstance(error["error"], dict) or not error.get("message")):
        return error_message(error["error"])
    said = text(first(error, "message", "detail") or error)
    upstream = dig(error, "metadata", "raw")
    return f"{said}: {error_message(upstream)}" if upstream else said


def retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that the server asks for. Gemini and Groq may say so in the body."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    found = _WAIT_IN_BODY.search(body)
    return float(found[1] or found[2]) if found else None


def why_unreachable(error: BaseException | None) -> str | None:
    """Why no connection was made; None if one was."""
    while error:
        if isinstance(error, aiohttp.ClientSSLError):
            return "TLS failed"
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            return "unknown host"
        if isinstance(error, aiohttp.ClientConnectorError):
            return os.strerror(error.errno).lower() if error.errno else "no connection"
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return "timed out"
        error = error.__cause__
    return None
