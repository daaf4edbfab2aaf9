"""The copy that the proxy keeps of one request and its reply, as bytes."""

import time
from dataclasses import dataclass, field

from ratchet.keys import BLANK
from ratchet.llm.wire.parameters import Api

MAX_BODY = 64 << 20  # of a request or a reply, compressed or not

_APIS: dict[str, Api] = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}
_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "gzip", "br": "brotli", "zstd": "zstd"}


def is_model_request(method: str, path: str) -> bool:
    """Chat completions, Responses or Anthropic's messages. A thread's messages are only stored."""
    return method == "POST" and path.rstrip("/").endswith(tuple(_APIS)) and "/threads/" not in path


def api_at(path: str) -> Api | None:
    return next((api for end, api in _APIS.items() if path.rstrip("/").endswith(end)), None)


@dataclass(slots=True)
class Exchange:
    """What passed through the proxy. Nothing here is parsed while a client waits."""

    path: str
    request: bytes = b""
    request_encoding: str = ""
    keys: list[str] = field(default_factory=list, repr=False)  # the client's, to blank out of the copy
    started_at: float = field(default_factory=time.time)
    status: int | None = None
    content_type: str = ""
    reply_encoding: str = ""
    pieces: list[tuple[bytes, float]] = field(default_factory=list)  # each with its milliseconds
    reply_size: int = 0
    latency_ms: float = 0.0
    failure: str | None = None  # why the upstream gave no whole reply
    unreachable: bool = False
    whole: bool = False  # the last piece has come
    abandoned: bool = False  # the client hung up before that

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
