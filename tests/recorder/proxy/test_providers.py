"""Providers' habits, through the proxy."""

import gzip
import json
from itertools import groupby

import pytest
from aiohttp import web
from yarl import URL

from ratchet.config.prices import Prices
from ratchet.llm.wire.writing import write_reply
from ratchet.recorder.calls import Call
from ratchet.recorder.conversations import OpenConversations
from ratchet.recorder.proxy.exchange import Exchange
from ratchet.records import Step, pair_calls
from tests.recorder.proxy.test_live import CHAT, HELLO
from tests.support.server import reply

MESSAGES, RESPONSES, GEMINI = "/v1/messages", "/v1/responses", "/v1beta/models/m:generateContent"
ASKED = {RESPONSES: {"model": "m", "input": "Hi"}, GEMINI: {"contents": [{"parts": [{"text": "Hi"}]}]}}
PRICES = """
prices:
  m: {input: 1000000, output: 2000000, cached: 100000, cache_write: 1250000}
  big: {input: 5000000, output: 0}
"""


def sending(*documents):
    """A handler that sends each in turn. A list is streamed."""
    left = list(documents)

    async def handler(request):
        if isinstance(document := left.pop(0), list):
            events = "".join(f"data: {json.dumps(event)}\n\n" for event in document)
            return web.Response(text=events, content_type="text/event-stream")
        return web.json_response(document)

    return handler


@pytest.fixture
def relayed(proxied, write):
    async def relay(path, document):
        write("ratchet.yaml", PRICES)
        proxy = await proxied(sending(document), "")
        await (await proxy.client.post(path, json=ASKED.get(path, HELLO))).read()
        (episode,) = await proxy.episodes()
        return episode

    return relay


def message(*blocks, **fields):
    return {
        "type": "message",
        "role": "assistant",
        "content": list(blocks),
        "stop_reason": "end_turn",
    } | fields


def candidate(*parts, finish="STOP", **fields):
    return {
        "candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}]
    } | fields


def said(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


@pytest.fixture
def rows(shared):
    with gzip.open(shared / "wire/exchanges.jsonl.gz") as lines:
        return list(map(json.loads, lines))


def test_real_follow_up_requests_stay_in_their_conversations(rows):
    """A follow-up holds a reply or names one, and is not its recording's first request."""
    split = []
    for _, recording in groupby(rows, lambda row: row["cassette"]):
        conversations, known = OpenConversations(), set()
        for row in recording:
            exchange = Exchange(row["path"], status=row["status"], content_type=row["content_type"])
            exchange.keep(row["body"].encode(), 1)
            exchange.answer(call := exchange.call(row["request"]), Prices({}))
            conversation = conversations.add(call)
            if known and (call.history_length or call.sender.previous_id):
                split.append(conversation.id not in known)
            known.add(conversation.id)
    assert len(split) > 150
    assert sum(split) < 0.02 * len(split)


async def test_recorded_exchanges_of_real_providers(proxied, rows):
    async def handler(request):
        row = rows[int(request.headers["row"])]
        return web.Response(
            status=row["status"], body=row["body"], headers={"Content-Type": row["content_type"]}
        )

    proxy = await proxied(handler, "")
    for n, row in enumerate(rows):
        headers = {"row": str(n), "x-ratchet-session": str(n)}
        await (await proxy.client.post(row["path"], json=row["request"], headers=headers)).read()
    wrong = []
    for episode in (episodes := await proxy.episodes()):
        row = rows[int(episode.meta["conversation"])]
        own = [step for step in episode.steps if step.is_model_call]
        read = {
            "error": episode.error is not None,
            "text": "".join(step.content for step in own),
            "calls": [[call.name, call.arguments] for call, _, result in episode.calls() if result is None],
            "input_tokens": episode.input_tokens,
            "output_tokens": episode.output_tokens,
        }
        if not row["right"].items() <= read.items():
            wrong.append(row["cassette"].rpartition("/")[2])
    assert len(episodes) == len(rows)
    assert sorted(wrong) == [
        "test_google_validated_accepts_strict_incompatible_schema.yaml",  # a password is redacted
        "test_invalid_response.yaml",  # it is no reply, and so an error
        "test_openai_execution_client_round_trip.yaml",  # `right` lacks a call that the client is to run
    ]


CACHED = {
    "input_tokens": 10,
    "cache_read_input_tokens": 100,
    "cache_creation_input_tokens": 20,
    "output_tokens": 5,
}
PASS = {"input_tokens": 10, "output_tokens": 5}
PLAIN = {"prompt_tokens": 10, "completion_tokens": 5}


@pytest.mark.parametrize(
    ("usage", "tokens", "cost"),
    [
        (CACHED, 130, 10 + 10 + 25 + 10),
        (CACHED | {"cache_creation": {"ephemeral_1h_input_tokens": 20}}, 130, 10 + 10 + 40 + 10),
        (PASS | {"iterations": [PASS, PASS | {"model": "big"}]}, 20, 20 + 50),
        (PASS | {"iterations": [PASS, PASS | {"model": "unpriced"}]}, 20, None),
        (PLAIN | {"prompt_tokens_details": {"cache_write_tokens": 8}}, 10, 2 + 10 + 10),
        (PLAIN | {"cost": 0.5}, 10, 0.5),
        (PLAIN | {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 10, 2.25),
        (PLAIN | {"cost_in_usd_ticks": 5 * 10**9}, 10, 0.5),
    ],
)
async def test_cost(relayed, usage, tokens, cost):
    episode = await relayed(MESSAGES, message({"type": "text", "text": "Hello"}, usage=usage))
    assert (episode.input_tokens, episode.cost) == (tokens, cost)


SEARCH = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search"}}


@pytest.mark.parametrize(
    ("path", "plain", "searches"),
    [
        (
            MESSAGES,
            message(model="claude-sonnet-4-5", usage=PASS),
            {"usage": PASS | {"server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 1}}},
        ),
        (
            RESPONSES,
            {"model": "gpt-5", "output": [], "usage": PASS},
            {"output": [SEARCH, SEARCH, SEARCH | {"action": {"type": "open_page"}}]},
        ),
    ],
)
def test_a_providers_own_searches_cost_their_list_price(path, plain, searches):
    def cost(response):
        call = Call.of(ASKED.get(path, HELLO))
        call.answer(response)
        call.price(Prices({}))
        return sum(step.cost for step in call.reply if step.is_model_call)

    assert cost(plain | searches) - cost(plain) == pytest.approx(0.02)


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


NO = "I cannot help."
REFUSAL = {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": NO}]}


@pytest.mark.parametrize(
    ("path", "document", "text", "finish"),
    [
        (CHAT, {"choices": [{"message": {"content": None, "refusal": NO}}]}, NO, None),
        (CHAT, [delta(refusal=NO[:4]), delta("stop", refusal=NO[4:])], NO, "stop"),
        (CHAT, [{"choices": []}, delta(content="The"), delta("content_filter")], "The", "content_filter"),
        (CHAT, {"choices": [{"finish_reason": "content_filter"}]}, "", "content_filter"),
        (RESPONSES, {"output": [REFUSAL]}, NO, None),
        (
            RESPONSES,
            [{"type": "response.refusal.delta", "delta": NO}, {"type": "response.completed"}],
            NO,
            None,
        ),
        (RESPONSES, {"output": [], "incomplete_details": {"reason": "content_filter"}}, "", "content_filter"),
        (MESSAGES, message(stop_reason="refusal"), "", "refusal"),
        (GEMINI, {"candidates": [{"finishReason": "SAFETY"}]}, "", "SAFETY"),
        (GEMINI, {"promptFeedback": {"blockReason": "BLOCKLIST"}}, "", "BLOCKLIST"),
        (GEMINI, [{"promptFeedback": {"blockReason": "BLOCKLIST"}}], "", "BLOCKLIST"),
    ],
)
async def test_a_refusal_is_a_reply(relayed, path, document, text, finish):
    episode = await relayed(path, document)
    assert (episode.stop, episode.steps[-1].content, episode.steps[-1].finish_reason) == (
        "answered",
        text,
        finish,
    )


async def test_an_unknown_item_is_kept_beside_the_answer(relayed):
    new = {"type": "hologram", "id": "h", "state": "x" * 9000}
    episode = await relayed(
        RESPONSES,
        {
            "output": [
                said("Looking.") | {"phase": "commentary"},
                new,
                said("Hello") | {"phase": "final_answer"},
            ]
        },
    )
    ((kept,),) = [step.data["items"] for step in episode.steps if "items" in step.data]
    assert (episode.output, kept["type"], len(kept["state"]) < 3000) == ("Hello", "hologram", True)


async def test_cited_text_is_one_sentence(relayed):
    blocks = [{"type": "text", "text": "It is "}, {"type": "text", "text": "wet", "citations": [{}]}]
    assert (await relayed(MESSAGES, message(*blocks))).output == "It is wet"


async def test_geminis_stream(relayed):
    usage = {
        "promptTokenCount": 7,
        "toolUsePromptTokenCount": 3,
        "candidatesTokenCount": 1,
        "thoughtsTokenCount": 4,
    }
    city = {"jsonPath": "$.stops[0].city", "stringValue": "Os"}
    parts = [
        {"text": "Hmm.", "thought": True},
        {"executableCode": {"code": "1 / 0"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "No."}},
        {"text": "One "},
        {"text": "moment."},
        {"functionCall": {"name": "plan", "willContinue": True}, "thoughtSignature": "signed"},
        {"functionCall": {"partialArgs": [city], "willContinue": True}},
        {
            "functionCall": {
                "partialArgs": [city | {"stringValue": "lo"}, {"jsonPath": "$.n", "numberValue": 2}]
            }
        },
    ]
    episode = await relayed(
        GEMINI, [*(candidate(part, finish=None) for part in parts), candidate(usageMetadata=usage)]
    )
    last = episode.steps[-1]
    assert (episode.steps[1].data["reasoning"], episode.steps[2].error) == ("Hmm.", "tool_error")
    assert (last.content, last.calls[0].arguments) == ("One moment.", {"stops": [{"city": "Oslo"}], "n": 2})
    assert (episode.model, episode.cost, episode.stop, last.data["api"]) == ("m", 20, None, "gemini")
    assert last.data["extra_content"] == [{"google": {"thought_signature": "signed"}}]


async def test_a_call_that_gemini_could_not_read_is_the_models_mistake(relayed):
    usage = {"promptTokenCount": 7}
    episode = await relayed(GEMINI, candidate(finish="MALFORMED_FUNCTION_CALL", usageMetadata=usage))
    assert (episode.error, episode.steps[-1].error, episode.cost) == (None, "unparseable", 7)


async def test_geminis_schema_becomes_a_json_schema_and_a_key_in_the_query_is_not_stored(proxied):
    async def handler(request):
        return web.Response(status=400, text=f"Bad key {request.query['key']}")

    proxy = await proxied(handler, "")
    listed = {"type": "ARRAY", "nullable": True, "max_items": 2, "items": {"type": "STRING"}}
    tool = {"name": "find", "parameters": {"type": "OBJECT", "properties": {"order_ids": listed}}}
    body = ASKED[GEMINI] | {"tools": [{"functionDeclarations": [tool]}]}
    await proxy.client.post(URL(GEMINI).with_query(key="made-up-123"), json=body)
    (episode,) = await proxy.episodes()
    plain = {"type": ["array", "null"], "maxItems": 2, "items": {"type": "string"}}
    assert episode.tools[0].parameters == {"type": "object", "properties": {"order_ids": plain}}
    assert ("Bad key" in episode.error, "made-up-123" in episode.error) == (True, False)


async def test_azures_deployment_is_the_requested_model(relayed):
    episode = await relayed("/openai/deployments/desk/chat/completions", reply("Hello") | {"model": "m"})
    assert (episode.model, episode.steps[-1].data["requested_model"], episode.cost) == ("m", "desk", 20)


async def test_a_background_response_is_recorded_once_when_it_is_fetched(proxied):
    queued = {"id": "r1", "status": "queued", "output": []}
    done = queued | {"status": "completed", "output": [said("Hello")], "usage": PASS}
    proxy = await proxied(
        sending(queued, queued | {"status": "in_progress"}, done, done, queued | {"id": "r2"})
    )
    await proxy.client.post(RESPONSES, json=ASKED[RESPONSES] | {"background": True})
    for _ in range(3):
        await proxy.client.get(f"{RESPONSES}/r1")
    await proxy.client.post(RESPONSES, json=ASKED[RESPONSES] | {"background": True})
    await proxy.recorder.close()
    fetched, left = await proxy.episodes()
    assert (fetched.input, fetched.output, fetched.input_tokens) == ("Hi", "Hello", 10)
    assert (left.input, left.steps[-1].name, left.stop) == ("Hi", "pending", None)


@pytest.mark.parametrize(
    ("call", "result", "name"),
    [
        ({"toolCall": {"toolType": "SEARCH"}}, {"toolResponse": {"response": "sun"}}, "search"),
        ({"toolCall": {"tool_type": "SEARCH"}}, {"toolResponse": {"response": "sun"}}, "search"),
        ({"tool_call": {"tool_type": "SEARCH"}}, {"tool_response": {"response": "sun"}}, "search"),
        ({"executable_code": {"code": "1"}}, {"code_execution_result": {"output": "sun"}}, "code_execution"),
        ({"text": None, "function_call": {"name": "f"}}, {"function_response": {"response": "sun"}}, "f"),
    ],
)
async def test_geminis_history_in_either_spelling(proxied, call, result, name):
    proxy = await proxied(sending(candidate({"text": "Yes."})), "")
    asked = ASKED[GEMINI]["contents"]
    await proxy.client.post(
        GEMINI, json={"contents": [*asked, {"role": "model", "parts": [call, result]}, *asked]}
    )
    (episode,) = await proxy.episodes()
    assert [(made.name, episode.steps[at].content) for made, _, at in pair_calls(episode.steps)] == [
        (name, "sun")
    ]


async def test_calls_that_are_not_read_are_counted_by_path_across_restarts(proxied, store, caplog):
    for _ in range(2):
        proxy = await proxied(sending(*[{}] * 4), "")
        for path in ("/v1/completions", "/model/m/converse", "/v1/messages/count_tokens", "/v1/completions"):
            await proxy.client.post(path, json={})
        await proxy.recorder.write()
    assert store.run("live").meta["unrecorded"] == {"/v1/completions": 4, "/model/m/converse": 2}
    assert caplog.text.count("/v1/completions") == 2


async def test_a_reply_from_before_a_restart_identifies_nobody(proxied):
    def talk(name, *more):
        turns = [("system", f"You help {name}."), ("user", "What is your refund policy?"), *more]
        return {"model": "m", "messages": [{"role": role, "content": text} for role, text in turns]}

    policy = "You can send anything back within thirty days, and we refund the price in full."
    before = await proxied(sending(reply(policy)))
    await before.client.post(CHAT, json=talk("Ann"))
    await before.recorder.write()
    after = await proxied(sending(reply(policy), reply("Done.")))
    await after.client.post(CHAT, json=talk("Bo"))
    await after.client.post(CHAT, json=talk("Ann", ("assistant", policy), ("user", "Refund me.")))
    assert ["Ann" in repr(e) and "Bo." in repr(e) for e in await after.episodes()] == [False] * 3


def test_a_client_that_hangs_up_was_billed_for_its_input():
    _, body = write_reply(MESSAGES, Step("assistant", "Once", input_tokens=700, output_tokens=1), stream=True)
    exchange = Exchange(MESSAGES, status=200, content_type="text/event-stream", abandoned=True)
    exchange.keep(body.partition(b"event: content_block_stop")[0], 5)
    exchange.answer(call := exchange.call(HELLO), Prices({}))
    (step,) = call.reply
    assert (step.content, step.input_tokens, step.output_tokens, step.cost) == ("Once", 700, None, None)
