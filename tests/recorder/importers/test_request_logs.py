"""Logs of one model call to a row."""

import json

from ratchet.llm.wire.writing import write_reply
from ratchet.recorder.importers.importing import import_files
from ratchet.records import Step
from tests.recorder.reading import outline, read_file
from tests.support.server import reply


def row(*texts, **fields):
    """The user and the assistant take turns, and the last text is the reply."""
    messages = [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(texts[:-1])]
    return {"request": {"model": "m", "messages": messages}, "response": reply(texts[-1])} | fields


def test_the_rows_of_each_conversation_are_one_episode_and_each_is_counted_once(write):
    rows = [
        row("Hi", "Hello", response_cost=1, user="ann", timestamp=1_700_000_000),
        row("Hi", "Hello", response_cost=2, user="bo"),
        row("Hi", "Hello", "Order 7?", "Sent.", response_cost=4, user="ann", timestamp=1_700_000_009),
    ]
    episodes, problems = read_file(write("log.jsonl", rows))
    found = [(e.meta["user"], e.output, e.cost, e.input_tokens) for e in episodes]
    assert (found, problems) == ([("ann", "Sent.", 5, 20), ("bo", "Hello", 2, 10)], [])
    assert (episodes[0].started_at, episodes[0].latency_ms) == (1_700_000_000, 9000)


def test_rows_that_are_cases_stay_apart(write):
    rows = [row("Hi", "Hello", passed=True), row("Hi", "Hello", "Order 7?", "Sent.", case_id="b")]
    assert [episode.output for episode in read_file(write("log.jsonl", rows))[0]] == ["Hello", "Sent."]


def test_a_log_that_grows_updates_its_conversations(write, store):
    talk = ["Hi", "Hello", "Order 7?", "Sent.", "Thanks", "Bye"]
    for turns in (1, 2, 3, 3):
        import_files(store, [write("log.jsonl", [row(*talk[: 2 * n + 2]) for n in range(turns)])])
        assert store.query("SELECT output, input_tokens FROM episodes") == [
            {"output": talk[2 * turns - 1], "input_tokens": 10 * turns}
        ]


def test_a_gemini_request_with_its_stream_as_text(write):
    _, body = write_reply("/models/m:streamGenerateContent", Step("assistant", "Hello"), stream=True)
    request = {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [{"parts": [{"text": "Hi"}]}],
    }
    (episode,), _ = read_file(write("log.json", json.dumps({"request": request, "response": body.decode()})))
    assert outline(episode) == [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello")]
    assert episode.steps[-1].data["api"] == "gemini"
