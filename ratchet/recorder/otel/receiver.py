"""An OTLP/HTTP receiver. It answers 200 only when the spans are durable."""

import asyncio
import hmac
import json
import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from ratchet.errors import CannotJudge, RatchetError
from ratchet.recorder.api import live_run
from ratchet.recorder.listening import TOKEN_VARIABLE, StopSignal, is_loopback, listening
from ratchet.recorder.otel import otlp
from ratchet.recorder.otel.spans import Span
from ratchet.recorder.store.spool import Batch
from ratchet.recorder.store.store import Store
from ratchet.values import TOO_DEEP, BadRecord, first, objects

MAX_BODY = 32 << 20  # after decompression
FLUSH_SECONDS = 10.0

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"


class _Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message

    def reply(self, request: web.Request) -> web.Response:
        """OTLP wants a `google.rpc.Status`, in the request's content type."""
        logging.getLogger("ratchet").warning("Refused a request: %s", self.message)
        if request.content_type != _PROTOBUF:
            return web.json_response({"message": self.message}, status=self.status)
        # Written by hand, since this may be the reply that says protobuf is not installed.
        said = self.message[:2000].encode(errors="replace")
        body = bytes([0x12, len(said) & 0x7F | 0x80, len(said) >> 7]) + said  # field 2, and its length
        return web.Response(body=body, status=self.status, content_type=_PROTOBUF)


def _messages() -> Any:
    try:
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
    except ImportError:
        raise _Refused(415, "Protobuf needs `pip install 'agent-ratchet[otel]'`. Or send JSON.") from None
    return trace_service_pb2


def _too_large() -> _Refused:
    return _Refused(413, f"The body is over {MAX_BODY >> 20} MB. Send smaller batches.")


def _inflated(body: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise _Refused(415, "The content encoding should be gzip, deflate or none.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    with suppress(zlib.error):
        body = inflater.decompress(body, MAX_BODY + 1)
    if len(body) > MAX_BODY:
        raise _too_large()
    if not inflater.eof or inflater.unused_data:
        raise _Refused(400, f"The body is not one whole {encoding} stream.")
    return body


def _document(body: bytes, kind: str) -> dict[str, Any]:
    if kind == _PROTOBUF:
        request = _messages().ExportTraceServiceRequest()
        from google.protobuf.json_format import MessageToDict
        from google.protobuf.message import DecodeError

        try:
            return dict(MessageToDict(request.FromString(body)))
        except DecodeError as error:
            raise _Refused(400, f"The body is not an OTLP trace request: {error}.") from None
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise _Refused(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or (
        document and not {"resourceSpans", "resource_spans"} & set(document)
    ):
        raise _Refused(400, "The body should be an object with `resourceSpans`.")
    return document


def _receive(store: Store, name: str, body: bytes, kind: str) -> list[BadRecord]:
    """Store the good spans, and return what was wrong with the others."""
    document = _document(body, kind)
    try:
        resources = objects(first(document, "resourceSpans", "resource_spans"), "resourceSpans")
        found = [span for resource in resources for span in otlp.read(resource, {})]
        if spans := [span for span in found if isinstance(span, Span)]:
            run = live_run(name)
            store.append(Batch(runs=[run], spans={run.id: spans}))
    except CannotJudge as error:
        raise _Refused(503, str(error)) from None
    except (RatchetError, RecursionError) as error:
        raise _Refused(
            400, f"Cannot read the request: {error if isinstance(error, RatchetError) else TOO_DEEP}."
        ) from None
    return [problem for problem in found if isinstance(problem, BadRecord)]


def _check(request: web.Request, token: str | None) -> None:
    if token:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        given_bytes, wanted = (text.encode(errors="replace") for text in (given.strip(), token))
        if scheme.lower() != "bearer" or not hmac.compare_digest(given_bytes, wanted):
            raise _Refused(401, f"Send the header `Authorization: Bearer <{TOKEN_VARIABLE}>`.")
    elif "Origin" in request.headers:  # any page open in a browser can reach loopback
        raise _Refused(403, f"Web pages may send spans only if {TOKEN_VARIABLE} is set.")
    if request.content_type not in (_JSON, _PROTOBUF):
        raise _Refused(415, f"The content type should be {_PROTOBUF} or {_JSON}.")


def application(store: Store, name: str, token: str | None) -> web.Application:
    async def traces(request: web.Request) -> web.Response:
        try:
            _check(request, token)
            try:
                body = await request.read()
            except web.HTTPRequestEntityTooLarge:
                raise _too_large() from None
            except (web.RequestPayloadError, ConnectionError):
                raise _Refused(400, "The body is cut short.") from None
            body = _inflated(body, request.headers.get("Content-Encoding", "identity").lower())
            bad = await asyncio.to_thread(_receive, store, name, body, request.content_type)
        except _Refused as refused:
            return refused.reply(request)
        if request.content_type == _JSON:
            partial = (
                {"partialSuccess": {"rejectedSpans": len(bad), "errorMessage": str(bad[0])}} if bad else {}
            )
            return web.json_response(partial)
        response = _messages().ExportTraceServiceResponse()
        if bad:
            response.partial_success.rejected_spans = len(bad)
            response.partial_success.error_message = str(bad[0])
        return web.Response(body=response.SerializeToString(), content_type=_PROTOBUF)

    async def elsewhere(request: web.Request) -> web.Response:
        return _Refused(404, "Only traces are received, at /v1/traces.").reply(request)

    app = web.Application(client_max_size=MAX_BODY, handler_args={"auto_decompress": False})
    app.router.add_post("/v1/traces", traces)
    app.router.add_post("/{path:.*}", elsewhere)
    return app


async def serve(
    store: Store, host: str, port: int, name: str, token: str | None, ready: Callable[[str], None]
) -> None:
    """Run until Ctrl-C or SIGTERM. `ready` is told the address once it listens."""
    if not token and not is_loopback(host):
        raise RatchetError(f"Other machines could write to the store through {host!r}. Set {TOKEN_VARIABLE}.")
    runner = web.AppRunner(application(store, name, token), access_log=None, shutdown_timeout=5)
    async with listening(runner, host, port) as address:
        stop = StopSignal()
        ready(address)
        async for _ in stop.ticks(FLUSH_SECONDS):
            await asyncio.to_thread(store.flush, 1.0)
