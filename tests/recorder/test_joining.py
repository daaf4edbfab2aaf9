"""Which calls make one conversation, and which never do."""

import gc
import itertools
import json
import random
import re

import pytest

from ratchet.config.prices import Prices
from ratchet.recorder import conversations
from ratchet.recorder.conversations import OpenConversations
from ratchet.recorder.fingerprints import fingerprint
from ratchet.recorder.proxy.exchange import Exchange
from tests.recorder.reading import results
from tests.support.server import reply

TOOLS = [{"type": "function", "function": {"name": "find"}}]
LONG = "It left our warehouse on Monday, and the carrier expects to deliver it by Friday at noon."
ASK = "Where is my order number 7?"


class Traffic:
    def __init__(self):
        self.joiner, self.seen, self._clock = OpenConversations(), {}, itertools.count(1)

    def send(self, request, response, status=200, headers=None):
        exchange = Exchange("/", started_at=next(self._clock), status=status, headers=headers or {})
        exchange.keep(json.dumps(response).encode(), 1)
        call = exchange.call(request)
        exchange.answer(call, Prices({}))
        conversation = self.joiner.add(call)
        self.seen[conversation.id] = conversation

    def chat(self, *texts, system="You help with orders.", headers=None, **request):
        """The user and the assistant take turns, and the last text is the reply."""
        roles = itertools.cycle(["user", "assistant"])
        messages = [{"role": role, "content": text} for role, text in zip(roles, texts[:-1], strict=False)]
        messages.insert(0, {"role": "system", "content": system})
        self.send({"messages": messages, **request}, reply(texts[-1]), headers=headers)

    def episodes(self):
        return [conversation.episode("run").totalled() for conversation in self.seen.values()]

    def spoken(self):
        return [
            [step.content for step in episode.steps if step.kind != "system" and step.parent is None]
            for episode in self.episodes()
        ]


@pytest.fixture
def traffic():
    return Traffic()


@pytest.mark.parametrize("seed", range(5))
def test_interleaved_conversations_that_begin_alike_never_mix(traffic, seed):
    talks = [["Hi", "Hello", f"I am {n}", f"Yes, {n}", "Thanks", "Bye"] for n in range(40)]
    order, turns = [n for n in range(40) for _ in range(3)], [0] * 40
    random.Random(seed).shuffle(order)
    for n in order:
        turns[n] += 2
        traffic.chat(*talks[n][: turns[n]])
    assert sorted(traffic.spoken()) == sorted(talks)
    assert {episode.input_tokens for episode in traffic.episodes()} == {30}


def test_a_tools_result_joins_its_call_however_the_client_rewrote_it(traffic):
    asked, first = {"role": "user", "content": "Order 7?"}, reply("Let me see.", ("find", '{ "id":7 }'))
    traffic.send({"messages": [asked]}, first)
    assert traffic.episodes()[0].stop is None
    echoed = reply(None, ("find", {"id": 7}))["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": "call_0", "content": "Error: no such order"}
    traffic.send({"messages": [asked, echoed, result]}, reply("None."))
    (episode,) = traffic.episodes()
    assert [(step.kind, step.error) for step in episode.steps[2:]] == [
        ("tool", "tool_error"),
        ("assistant", None),
    ]
    assert (episode.steps[2].name, episode.stop) == ("find", "answered")


@pytest.mark.parametrize("link", [{"previous_response_id": "r1"}, {"conversation": "c"}])
def test_a_history_that_the_server_keeps_is_followed(traffic, link):
    call = {"type": "function_call", "call_id": "x", "name": "find", "arguments": "{}"}
    opening = link if "conversation" in link else {}
    traffic.send({"input": "Order 7?", **opening}, {"id": "r1", "output": [call]})
    result = {"type": "function_call_output", "call_id": "x", "output": "sent"}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Sent."}]}
    traffic.send({"input": [result], **link}, {"id": "r2", "output": [said]})
    assert traffic.spoken() == [["Order 7?", "", "sent", "Sent."]]


@pytest.mark.parametrize("side", [{"system": "Write a title for this chat."}, {"tools": []}])
def test_a_side_call_never_displaces_the_conversation(traffic, side):
    traffic.chat(ASK, LONG, tools=TOOLS)
    traffic.chat(ASK, LONG, "Title?", "An order", **{"tools": TOOLS} | side)
    assert [episode.output for episode in traffic.episodes()] == [LONG]
    traffic.chat(ASK, LONG, "Order 8?", "Sent.", tools=TOOLS)
    assert traffic.spoken() == [[ASK, LONG, "Order 8?", "Sent."]]
    (episode,) = traffic.episodes()
    assert (episode.output, episode.input_tokens) == ("Sent.", 30)
    offered = [step.data.get("tools") for step in episode.steps if step.kind == "assistant"]
    assert offered == [None, side.get("tools"), None]


def test_a_named_users_edited_message_takes_the_place_of_the_first(traffic):
    traffic.chat("Hi", "Hello", user="u")
    traffic.chat("Hi", "Hello", "Order 6?", "Lost.", user="u")
    traffic.chat("Hi", "Hello", "Order 7?", "Sent.", user="u")
    assert traffic.spoken() == [["Hi", "Hello", "Order 7?", "Sent."]]
    assert traffic.episodes()[0].meta == {"user": "u"}


def test_a_regenerated_answer_takes_the_place_of_the_first(traffic):
    traffic.chat(ASK, LONG)
    traffic.chat(ASK, LONG, "Order 8?", "Lost.")
    traffic.chat(ASK, LONG, "Order 8?", "Sent.")
    assert traffic.spoken() == [[ASK, LONG, "Order 8?", "Sent."]]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("opening", [("Hi", "Hello"), ("Hi", LONG), (ASK, LONG)])
@pytest.mark.parametrize("told", ["prompt", "message", "user"])
def test_users_who_open_alike_never_share_an_episode(traffic, told, opening, seed):
    """Two of them opened before a restart. Only a prompt, a later message or an id tells each apart."""

    def send(n, turns):
        talk = [*opening, "Yes", "Who are you?", f"I am person{n}", f"Hello, person{n}"]
        system = f"You help person{n}." if told == "prompt" else "You help."
        traffic.chat(*talk[: 2 * turns], system=system, **({"user": f"person{n}"} if told == "user" else {}))

    send(0, 1), send(1, 1)
    earlier = [(e.meta.get("user"), fingerprint(e.steps)) for e in traffic.episodes()]
    traffic.joiner = OpenConversations()
    traffic.joiner.hear(earlier)
    order, turns = [0, 1] * 2 + [2, 3, 4] * 3, [1, 1, 0, 0, 0]
    random.Random(seed).shuffle(order)
    for n in order:
        turns[n] += 1
        send(n, turns[n])
    people = [set(re.findall(r"person\d", repr(episode))) for episode in traffic.episodes()]
    assert (max(map(len, people)), len(set().union(*people))) == (1, 5)


@pytest.mark.parametrize("prompt", ["You help with orders.", "You help with orders for Bo."])
def test_a_user_whose_opening_was_never_seen_does_not_join_anothers(traffic, prompt):
    traffic.chat("Hi", LONG)
    traffic.chat("Hi", LONG, "I am Ann", "Yes, Ann")
    traffic.chat("Hi", LONG, "I am Bo", "Yes, Bo", system=prompt)
    assert [talk[-1] for talk in traffic.spoken()] == ["Yes, Ann", "Yes, Bo"]


def test_users_who_start_from_one_stored_response_stay_apart(traffic):
    traffic.send({"input": "Read the handbook."}, {"id": "r0", "output": []})
    for name in ("Ann", "Bo"):
        traffic.send({"input": f"I am {name}", "previous_response_id": "r0"}, {"id": name, "output": []})
    assert [talk[-2] for talk in traffic.spoken()] == ["I am Ann", "I am Bo"]


@pytest.mark.parametrize("where", ["before", "after", "prompt", "note"])
def test_a_chat_that_adds_passages_to_its_latest_request_stays_one(traffic, where):
    history = []
    for turn, answer in enumerate([f"{LONG} Soon.", "Yes.", f"{LONG} Surely."]):
        question, passage = f"Question number {turn}, please?", f"Passage {turn}."
        sent = {"before": f"{passage}\n{question}", "after": f"{question}\n{passage}"}.get(where, question)
        system = {"role": "system", "content": f"Use the passages. {passage if where == 'prompt' else ''}"}
        notes = [{"role": "system", "content": passage}] if where == "note" else []
        traffic.send(
            {"messages": [system, *history, *notes, {"role": "user", "content": sent}]}, reply(answer)
        )
        history += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    (episode,) = traffic.episodes()
    assert re.findall(r"Passage (\d)", " ".join(step.content for step in episode.steps)) == ["0", "1", "2"]
    assert (episode.input_tokens, [step for step in episode.steps if step.parent or step.given]) == (30, [])


@pytest.mark.parametrize(
    "named", [{"headers": {"x-ratchet-session": "s"}}, {"metadata": {"session_id": "s"}}, {"session_id": "s"}]
)
def test_a_session_holds_calls_that_share_no_history(traffic, named):
    traffic.chat("Order 7?", "orders", system="Name the desk for this.", **named)
    traffic.chat("Order 7?", "Sent.", **named)
    traffic.chat("User: Order 7? Agent: Sent.", "An order", system="Write a title.", **named)
    traffic.chat("Order 7?", "Sent.", "Thanks", "Bye", session_id="another")
    episode, _ = traffic.episodes()
    assert (episode.output, episode.input_tokens, episode.meta) == ("Sent.", 30, {"conversation": "s"})
    assert [step.data for step in episode.steps if step.kind == "system" and step.parent is None] == [
        {},
        {"replaces": True},
    ]


def test_a_call_without_an_id_is_answered_under_the_id_that_the_client_made_up(traffic):
    asked, call = {"parts": [{"text": "Order 7?"}]}, {"name": "find", "args": {"id": 7}}
    traffic.send({"contents": [asked]}, {"candidates": [{"content": {"parts": [{"functionCall": call}]}}]})
    echo = {"role": "model", "parts": [{"functionCall": call | {"id": "made-up"}}]}
    result = {"name": "find", "id": "made-up", "response": {"result": "sent"}}
    contents = [asked, echo, {"role": "user", "parts": [{"functionResponse": result}]}]
    traffic.send({"contents": contents}, {"candidates": [{"content": {"parts": [{"text": "Sent."}]}}]})
    (episode,) = traffic.episodes()
    assert results(episode) == [("find", {"id": 7}, '{"result": "sent"}', None)]


def test_a_history_that_refers_to_stored_items_is_followed(traffic):
    said = {"type": "message", "id": "msg_a1b2c3d4", "content": [{"type": "output_text", "text": "Hello"}]}
    hi = {"role": "user", "content": "Hi"}
    traffic.send({"input": [hi]}, {"output": [said]})
    later = [hi, {"type": "item_reference", "id": said["id"]}, {"role": "user", "content": "Bye"}]
    traffic.send({"input": later}, {"output": [said | {"id": "msg_e5f6a7b8"}]})
    assert traffic.spoken() == [["Hi", "Hello", "Bye", "Hello"]]


def test_a_call_with_a_history_of_its_own_is_separate(traffic):
    traffic.chat("Hi", "Hello")
    traffic.chat("User: Hi. Agent: Hello", "Greetings", system="Write a title.")
    assert len(traffic.episodes()) == 2


def test_a_prompt_that_changes_a_little_and_a_trimmed_history_still_join(traffic):
    traffic.chat("Hi", "Hello", system="You help with orders. It is 9:00.")
    traffic.chat("Hi", "Hello", "Order 7?", LONG, system="You help with orders. It is 9:01.")
    traffic.chat("Order 7?", LONG, "Thanks", "Bye", system="You help with orders. It is 9:02.")
    assert traffic.spoken() == [["Hi", "Hello", "Order 7?", LONG, "Thanks", "Bye"]]


def test_examples_and_history_from_before_are_given_and_not_the_agents_work(traffic):
    traffic.chat("Example", "Answer", "Hi", "Hello")
    assert [step.given for step in traffic.episodes()[0].steps[1:]] == [True, True, False, False]


def test_a_retry_mends_the_episode(traffic):
    request = {"messages": [{"role": "user", "content": "Hi"}]}
    traffic.send(request, {"error": "busy"}, 503)
    assert traffic.episodes()[0].outcome == "errored"
    traffic.send(request, reply("Hello"))
    (episode,) = traffic.episodes()
    assert (episode.stop, episode.error, episode.steps[1].name) == ("answered", None, "retry")


@pytest.mark.parametrize(("named", "attempts"), [(True, 1), (False, 1), (True, 3), (False, 3)])
def test_an_outage_is_not_hidden_by_a_later_users_success(traffic, named, attempts):
    def ask(user, statuses):
        request = {"messages": [{"role": "user", "content": "Hi"}]} | ({"user": user} if named else {})
        for attempt, status in enumerate(statuses):
            traffic.send(request, reply("Hello"), status, {"x-stainless-retry-count": str(attempt)})

    for user in "abcd":
        ask(user, [503] * attempts)
    ask("e", [503, 200])
    ask("f", [200])
    assert [episode.stop for episode in traffic.episodes()] == ["provider_error"] * 4 + ["answered"] * 2


def test_memory_is_bounded(traffic, monkeypatch):
    monkeypatch.setattr(conversations, "MAX_OPEN", 3)
    monkeypatch.setattr(conversations, "MAX_CALLS", 2)
    for n in range(50):
        traffic.chat(f"Hi {n}", "Hello")
    assert (len(traffic.joiner._open), sum(map(len, traffic.joiner._nodes.values()))) == (3, 9)
    traffic.chat("Hi 49", "Hello", "a", "b")
    traffic.chat("Hi 49", "Hello", "a", "b", "c", "d")
    *_, full, continued = traffic.episodes()
    assert (full.output, continued.output, continued.input_tokens) == ("b", "d", 10)


def test_a_forgotten_conversation_is_freed_without_the_garbage_collector(traffic, monkeypatch):
    def calls_in_memory():
        return sum(type(each) is conversations._Node for each in gc.get_objects())

    monkeypatch.setattr(conversations, "MAX_OPEN", 3)
    gc.collect()
    gc.disable()
    try:
        before = calls_in_memory()
        for n in range(50):
            traffic.chat(f"Hi {n}", "Hello")
        traffic.seen.clear()
        assert calls_in_memory() - before == 3
    finally:
        gc.enable()
