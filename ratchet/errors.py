"""Errors meant for the user. The command line prints their message without a traceback."""

import re

_OVERFLOW = re.compile(
    "context[_ ](length|size|window)|maximum context|prompt is too long|input token count|max_model_len", re.I
)


class RatchetError(Exception):
    """Bad usage or input. The message names the place and the fix."""

    exit_status = 2


class CannotJudge(RatchetError):
    """Something other than the agent or the input is broken, such as the model's endpoint."""

    exit_status = 3


def is_overflow(message: str) -> bool:
    """Whether a provider is saying that the request is longer than the model's window."""
    return bool(_OVERFLOW.search(message))
