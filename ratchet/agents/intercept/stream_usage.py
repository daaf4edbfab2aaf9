"""Chat completions report a stream's tokens only if asked. The relay asks where the agent does not."""

import re

from ratchet.llm import jsontext
from ratchet.llm.wire.parameters import api_at
from ratchet.recorder.proxy.exchange import Exchange
from ratchet.recorder.proxy.relay import Incoming
from ratchet.recorder.proxy.upstream import Upstream
from ratchet.values import Json, dig, mapping

_WITHOUT_CHOICES = re.compile(rb'^data:[^\n]*"choices": *\[\][^\n]*\n\r?\n', re.M)


def is_unasked(path: str, request: Json) -> bool:
    is_stream = api_at(path) == "chat" and bool(request.get("stream"))
    return is_stream and not dig(request, "stream_options", "include_usage")


async def forward_asking(incoming: Incoming, upstream: Upstream, exchange: Exchange) -> None:
    """The reply is held for `hide`. A server that refuses the option gets the request as it was."""
    unchanged = exchange.request_body()
    request = jsontext.decode(unchanged)
    options = mapping(request.get("stream_options")) | {"include_usage": True}
    incoming.holds_reply = True
    incoming.replace_body(jsontext.encode(request | {"stream_options": options}))
    await incoming.forward(upstream, exchange)
    if exchange.status in (400, 422) and re.search(rb"stream_options|include_usage", exchange.reply_body()):
        exchange.pieces.clear()
        incoming.replace_body(unchanged)
        await incoming.forward(upstream, exchange)


def hide(incoming: Incoming, exchange: Exchange) -> None:
    """The chunk with the usage has no choices, and a client that did not ask for it may read the first."""

    def kept(chunk: re.Match[bytes]) -> bytes:
        return b"" if re.search(rb'"usage": *\{', chunk[0]) else chunk[0]

    incoming.answer(200, exchange.content_type, _WITHOUT_CHOICES.sub(kept, exchange.reply_body()))
