"""Why a model request failed. Responses, SDKs' exceptions and logged messages are all classified here."""

import re
from collections.abc import Iterator
from typing import Literal

from ratchet.errors import CannotJudge, RatchetError
from ratchet.records import StopReason

FailureKind = Literal[
    # The agent's fault:
    "overflow",  # the request is longer than the model's window
    "bad_call",  # the server could not read the model's tool call
    # One refused request:
    "moderated",
    "refused",
    # Waiting may help:
    "rate_limit",
    "outage",
    # The address or the model's name is probably wrong:
    "unreachable",
    "not_found",
    # The end of the run:
    "auth",
    "quota",
]

_OVERFLOW = re.compile(
    "context[_ ](length|size|window)|maximum context|(prompt|input) is too long|input token count"
    "|max_model_len|input tokens exceeded",
    re.I,
)
_BAD_CALL = re.compile("tool_use_failed|error parsing tool call|malformed_function_call", re.I)
_QUOTA = re.compile("insufficient_quota|insufficient (credit|balance)|credit balance|billing_hard", re.I)
_BAD_KEY = re.compile("invalid_api_key|API key not valid|API_KEY_INVALID", re.I)
_MODERATED = re.compile("moderation|flagged|content_(filter|policy)", re.I)
_THROTTLED = re.compile(r"rate.?limit|quota|per.?min|too many requests|\b429\b(?! tokens)", re.I)
# Providers' SDKs and HTTP clients agree on these names, and none of them need be installed.
_CLASS_NAMES: dict[FailureKind, str] = {
    "rate_limit": "RateLimitError",
    "outage": "APITimeoutError|(Read|Connect)Timeout|InternalServerError|OverloadedError"
    "|ServiceUnavailableError|ConnectionResetError|ProviderError|AuthenticationError",
    "unreachable": "APIConnectionError|ConnectError|ConnectionRefusedError|ClientConnectorError|gaierror",
}


class ProviderError(CannotJudge):
    """A model request failed, retries included. Code decides by `kind`, never by the message."""

    def __init__(self, message: str, kind: FailureKind = "outage", cost: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.cost = cost  # if the provider bills for it all the same


class ContextOverflow(ProviderError):
    """The request is longer than the model's window."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "overflow")


class FatalProviderError(RatchetError):
    """A missing or bad key, or an exhausted quota. No later request can work, so the whole run ends."""

    def __init__(self, message: str, kind: FailureKind = "auth") -> None:
        super().__init__(message)
        self.kind = kind


def classify(body: str, status: int | None = None) -> FailureKind:
    """The kind of an error response. Logged errors, and errors inside a stream, have no status."""
    if _BAD_CALL.search(body):  # first, since it quotes the model, which may have written anything
        return "bad_call"
    if status == 403 and _MODERATED.search(body):
        return "moderated"
    if status in (401, 403) or _BAD_KEY.search(body):
        return "auth"
    if status == 402 or _QUOTA.search(body):
        return "quota"
    if status == 429 or (status in (None, 413) and _THROTTLED.search(body)):  # these speak of tokens too
        return "rate_limit"
    if status == 413 or _OVERFLOW.search(body):
        return "overflow"
    if status in (404, 405):
        return "not_found"
    if status is None or status >= 500 or status in (408, 409, 425):
        return "outage"
    return "moderated" if _MODERATED.search(body) else "refused"


def classify_class_names(names: str) -> FailureKind | None:
    """The kind that an exception's class stands for, or None if it is not about a provider."""
    found = (kind for kind, pattern in _CLASS_NAMES.items() if re.search(rf"\b({pattern})\b", names))
    return next(found, "outage" if re.search(r"\bConnectionError\b", names) else None)


def classify_exception(error: BaseException) -> FailureKind | None:
    """The kind of provider failure behind an exception from the user's code, or None if there is none."""
    for cause in _causes(error):
        if isinstance(cause, ProviderError | FatalProviderError):
            return cause.kind
        status = getattr(cause, "status_code", None) or getattr(cause, "status", None)
        status = status or getattr(getattr(cause, "response", None), "status_code", None)
        if status == 403 and type(cause).__name__ != "PermissionDeniedError":
            return "outage"  # not from a provider's SDK, so it may concern one resource and not the key
        if isinstance(status, int) and status >= 400:
            return classify(str(cause), status)
        if kind := classify_class_names(" ".join(base.__name__ for base in type(cause).__mro__)):
            return kind
    return None


def _causes(error: BaseException | None, depth: int = 10) -> Iterator[BaseException]:
    if error and depth:
        yield error
        for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _causes(inner, depth - 1)
        reason = getattr(error, "reason", None)  # urllib
        yield from _causes(error.__cause__ or (reason if isinstance(reason, OSError) else None), depth - 1)


def provider_stop(message: str) -> StopReason:
    """How a recorded episode ends when its last request fails. An overflow is the agent's own doing."""
    said = message.partition("Traceback (most")[0] or message.rstrip().rpartition("\n")[2]
    return "context_overflow" if classify(said) == "overflow" else "provider_error"
