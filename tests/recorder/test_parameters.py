"""A reply keeps its request's API and parameters, wherever the log has them."""

import json

import pytest

from ratchet.config.prices import Prices
from ratchet.recorder.proxy.exchange import Exchange
from tests.recorder.otel.test_spans import ASK, model, said, span
from tests.recorder.reading import chat, read_one
from tests.support.server import reply

PARAMS = {"temperature": 0, "tool_choice": "required", "response_format": {"type": "json_object"}}
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": False, "user": "u"}
KEPT = {"api": "chat", "requested_model": "m", "params": PARAMS}


def test_a_relayed_request():
    exchange = Exchange("/v1/chat/completions", status=200)
    exchange.keep(json.dumps(reply("Hello")).encode(), 1)
    call = exchange.call(REQUEST | PARAMS)
    exchange.answer(call, Prices({}))
    assert call.reply[-1].data == KEPT


def traced(attributes):
    return [span(1, model([ASK], said("assistant", "Wet.")) | attributes)]


@pytest.mark.parametrize(
    ("log", "kept"),
    [
        ({"request": REQUEST | PARAMS, "response": reply("Hello")}, KEPT),
        ({"request": REQUEST, "response": reply("Hello")}, KEPT | {"params": {}}),
        (chat("Hi", **PARAMS, stop="answered", reasoning="It was fine.", n=3), {"params": PARAMS}),
        (chat("Hi"), {}),
        (
            traced({"gen_ai.request.model": "m", "gen_ai.request.stop_sequences": ["END"]}),
            {"requested_model": "m", "params": {"stop": ["END"]}},
        ),
        (traced({"llm.invocation_parameters": json.dumps(PARAMS)}), {"params": PARAMS}),
        (traced({}), {}),
    ],
)
def test_an_imported_log(tmp_path, log, kept):
    assert read_one(tmp_path, log).steps[-1].data == kept
