"""The copy that the proxy keeps of one request and its reply, and how it is read as a model call."""

import logging
import re
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from ratchet.config.prices import Prices
from ratchet.keys import BLANK
from ratchet.llm import jsontext
from ratchet.llm.errors import ProviderError, classify
from ratchet.llm.wire.parameters import api_at
from ratchet.llm.wire.replies import is_pending
from ratchet.llm.wire.streams import StreamJoiner
from ratchet.recorder.calls import UNREADABLE, Call, unusable
from ratchet.records import Step
from ratchet.text import shorten
from ratchet.values import Json, mapping

MAX_BODY = 64 << 20  # of a request or a reply, compressed or not

_MODEL_IN_PATH = re.compile(r"/deployments/([^/]+)/chat/|/models/([^/:]+):")  # Azure's, and Gemini's
_NO_MODEL = re.compile(r"count.?tokens|/input_tokens$|/(files|uploads|conversations|vector_stores)\b", re.I)
_ID = re.compile(r"/[a-z]+_(?=[A-Za-z]*\d)[A-Za-z0-9]{8,}")
_FETCH = re.compile(r"/responses/([^/]+)(/cancel)?/?$")
_MAX_PATHS = 50
_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "gzip", "br": "brotli", "zstd": "zstd"}


def is_model_request(method: str, path: str) -> bool:
    return method == "POST" and api_at(path) is not None


def fetched_id(method: str, path: str) -> str:
    """That of the stored response which the request asks for, as it may after a background call."""
    found = _FETCH.search(path)
    return found[1] if found and method == ("POST" if found[2] else "GET") else ""


def count_unrecorded(counts: Counter[str], path: str) -> bool:
    """Count a POST that is not read, unless it is known to call no model. Warn of each new path."""
    if _NO_MODEL.search(path):
        return False
    shown = _ID.sub("/{id}", shorten(path, 200))
    shown = shown if shown in counts or len(counts) < _MAX_PATHS else "other paths"
    if shown not in counts:
        logging.getLogger("ratchet").warning("Requests to %s are relayed, but not recorded.", shown)
    counts[shown] += 1
    return True


@dataclass(slots=True)
class Exchange:
    """What passed through the proxy. Nothing here is parsed while a client waits."""

    path: str
    request: bytes = b""
    request_encoding: str = ""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # the client's, never stored
    keys: list[str] = field(default_factory=list, repr=False)  # the client's, to blank out of the copy
    started_at: float = field(default_factory=time.time)
    status: int | None = None
    content_type: str = ""
    reply_encoding: str = ""
    pieces: list[tuple[bytes, float]] = field(default_factory=list)  # each with its milliseconds
    reply_size: int = 0
    latency_ms: float = 0.0
    failure: ProviderError | None = None  # why the upstream gave no whole reply
    whole: bool = False  # the last piece has come
    abandoned: bool = False  # the client hung up before that
    pending_id: str | None = None  # of a background response, which the client is to fetch later
    fetched_id: str = ""  # of the response that this request asks for

    def continue_from(self, sent_at: float) -> None:
        """Time it from when the background call was sent."""
        self.latency_ms += (self.started_at - sent_at) * 1000
        self.started_at = sent_at

    def keep(self, piece: bytes, milliseconds: float) -> None:
        self.reply_size += len(piece)
        if self.reply_size <= MAX_BODY:
            self.pieces.append((piece, milliseconds))

    def request_body(self) -> bytes:
        """Raises ValueError if it cannot be decompressed."""
        return _decompressed(self.request, self.request_encoding)

    def reply_body(self) -> bytes:
        """Raises ValueError if it is too large or cannot be decompressed."""
        if self.reply_size > MAX_BODY:
            raise ValueError(f"the reply is over {MAX_BODY >> 20} MB")
        return _decompressed(b"".join(piece for piece, _ in self.pieces), self.reply_encoding)

    def without_keys(self, body: bytes) -> bytes:
        """Servers quote a bad key back. A placeholder such as `ollama` may be an ordinary word, and stays."""
        for key in self.keys:
            if len(key) >= 20 or (len(key) >= 6 and not key.isalpha()):
                body = body.replace(key.encode(errors="replace"), BLANK.encode())
        return body

    def read_request(self) -> Json:
        """Raises one of `UNREADABLE`. A model that is named in the path becomes the body's."""
        body = jsontext.decode(self.without_keys(self.request_body()))
        if not isinstance(body, dict):
            raise ValueError("the request is not a JSON object")
        named = _MODEL_IN_PATH.search(unquote(self.path))
        return body | {"model": named[1] or named[2]} if named else body

    def call(self, request: Json) -> Call:
        return Call.of(request, api_at(self.path), self.headers)

    def status_error(self) -> ProviderError | None:
        """The failure that shows without reading a reply as a model's."""
        if self.failure:
            return self.failure
        if self.status is None or self.status < 300:
            return None
        try:
            said = self.without_keys(self.reply_body()).decode(errors="replace")
        except ValueError as error:
            said = str(error)
        message = f"The upstream answered {self.status} to {self.path}: {shorten(said, 300)}"
        return ProviderError(message, classify(said, self.status))

    def answer(self, call: Call, prices: Prices) -> None:
        """Give the call its reply. This never raises: one that cannot be read is the provider's failure."""
        timing: dict[str, Any] = {"started_at": self.started_at, "latency_ms": self.latency_ms}
        try:
            response, first_token_ms = self.response()
            is_waiting = is_pending(response) and (response.get("background") or not self.abandoned)
            if is_waiting or (self.fetched_id and self.abandoned):
                self.pending_id = self.fetched_id or response["id"]
                call.reply = [Step("event", "The reply was never fetched.", name="pending", **timing)]
            elif not self.abandoned:
                call.answer(response, first_token_ms=first_token_ms, **timing)
                call.price(prices)
            elif first_token_ms is None and not response.get("usage"):
                call.reply = [
                    Step("event", "The client hung up before any reply.", name="cancelled", **timing)
                ]
            else:  # the input is billed as stated, but the model may have gone on writing
                unknown = {"finish_reason": "cancelled", "output_tokens": None}
                call.answer(response, first_token_ms=first_token_ms, **unknown, **timing)
        except ProviderError as error:
            call.fail(error, **timing)
        except UNREADABLE as error:
            said = f"The upstream's reply cannot be read: {shorten(str(error), 300)}."
            call.fail(ProviderError(said), **timing)

    def response(self) -> tuple[Json, float | None]:
        """The reply as if it had not been streamed and, if it was, when its first token came."""
        if error := self.status_error():
            raise error
        streamed = "event-stream" in self.content_type
        if self.abandoned and not streamed:
            return {}, None
        body, joiner = self.without_keys(self.reply_body()), StreamJoiner()
        if streamed:
            joiner.feed(body)
        elif isinstance(whole := jsontext.decode(body), list):  # Gemini's stream, without `alt=sse`
            for event in whole:
                joiner.add(event)
        else:
            return mapping(whole), None
        response = joiner.close()
        self.abandoned &= not joiner.complete  # many clients hang up at the last event
        if not self.abandoned and (joiner.error or not joiner.complete):
            raise unusable(joiner.error or "the stream stopped early")
        return response, None if self.reply_encoding else self._first_token_ms()

    def _first_token_ms(self) -> float | None:
        joiner = StreamJoiner()
        return next((milliseconds for piece, milliseconds in self.pieces if joiner.feed(piece)), None)


def _decompressed(body: bytes, encoding: str) -> bytes:
    if encoding.lower() in ("", "identity") or not body:
        return body
    if encoding.lower() not in _CODECS:
        raise ValueError(f"the content encoding {encoding!r} is unknown")
    import pyarrow as pa

    try:
        plain: bytes = pa.input_stream(pa.py_buffer(body), _CODECS[encoding.lower()]).read(MAX_BODY + 1)
    except OSError as error:
        raise ValueError(f"the body is not valid {encoding} ({error})") from None
    if len(plain) > MAX_BODY:
        raise ValueError(f"the body is over {MAX_BODY >> 20} MB")
    return plain
