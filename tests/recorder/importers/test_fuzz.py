"""Damaged files give clear messages and storable episodes, never an exception."""

import copy
import gzip
import json
import random
import re

import pytest
from msgspec.structs import replace

from ratchet.recorder.store.spool import Batch, checked
from tests.recorder.importers.test_coding_agents import CLAUDE, OPENHANDS
from tests.recorder.importers.test_services import LANGFUSE_ROWS, LANGSMITH
from tests.recorder.otel.test_spans import CONVENTIONS, NEW, as_otlp
from tests.recorder.reading import chat, read_file

JUNK = [
    None,
    True,
    0,
    -1,
    2**70,
    1e308,
    float("nan"),
    "",
    "x",
    "\ud800",
    "\0",
    "[",
    '{"a": []}',
    "[{}]",
    "9" * 5000,
]
JUNK += [
    [],
    {},
    [None],
    [[]],
    [{}],
    {"a": {}},
    {"type": []},
    [{"type": "tool_use"}],
    [{"role": "tool"}],
    "tool",
]
MARKS = [b'"', b"{", b"]", b"\0", b"\n"]
CALL = {"id": "1", "function": {"name": "f", "arguments": '{"a": 1}'}}
MESSAGES = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}], "timestamp": "2025-01-01T00:00:00"},
    {"role": "assistant", "tool_calls": [CALL], "usage": {"prompt_tokens": 1}},
    {"role": "tool", "tool_call_id": "1", "content": "Error: no", "error": {"type": "timeout"}},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "2", "name": "f", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "2", "content": "ok"}]},
]
ACTIONS = [{"name": "f", "kwargs": {"a": 1}}]
ANSWER = {"choices": [{"message": MESSAGES[1], "finish_reason": "length"}], "usage": {"total_tokens": 3}}
OBSERVATION = {
    "id": "o",
    "type": "GENERATION",
    "input": MESSAGES,
    "output": ANSWER,
    "usageDetails": {"input": 1},
}
SEEDS = [
    {"request": {"messages": MESSAGES, "tools": [CALL]}, "response": ANSWER, "passed": True, "tags": ["a"]},
    [{"task_id": 1, "trial": 0, "reward": 1, "traj": MESSAGES, "info": {"task": {"actions": ACTIONS}}}],
    {
        "info": {"environment_info": {"policy": "p", "tool_defs": {"f": CALL}}},
        "tasks": [{"id": "1", "evaluation_criteria": {"actions": ACTIONS}}],
        "simulations": [{"task_id": "1", "termination_reason": "x", "messages": MESSAGES, "duration": 1}],
    },
    {
        "eval": {"model": "m"},
        "samples": [
            {"id": 1, "epoch": 1, "target": "t", "messages": MESSAGES, "scores": {"s": {"value": "C"}}}
            | {"events": [{"event": "model", "output": ANSWER, "working_time": 1}], "total_time": 1}
        ],
    },
    {
        "trace": {"id": "t", "scores": [{"name": "thumbs", "value": 1}], "input": "Hi"},
        "observations": [OBSERVATION],
    },
    [{"case_id": "1", "system": "a", "passed": 1, "trial": 0}],
    as_otlp(NEW),
    CLAUDE,
    *OPENHANDS.values(),
    LANGSMITH,
    LANGFUSE_ROWS,
    {"trajectory_format": "mini-swe-agent-1", "info": {"exit_status": "x"}, "messages": MESSAGES},
    {"environment": "e", "trajectory": [], "history": MESSAGES, "info": {"model_stats": {"tokens_sent": 1}}},
    {
        "schema_version": "ATIF-v1.6",
        "steps": [
            {"source": "agent", "tool_calls": [{"function_name": "f"}], "metrics": {"prompt_tokens": 1}}
            | {
                "observation": {
                    "results": [{"content": "x", "subagent_trajectory_ref": [{"trajectory_path": "a"}]}]
                }
            }
        ],
    },
    [
        {"type": "session_meta", "payload": {"id": "s"}},
        {"type": "response_item", "payload": {"type": "function_call", "name": "f", "arguments": "{}"}},
        {"type": "response_item", "payload": {"type": "function_call_output", "output": "x"}},
        {
            "type": "event_msg",
            "payload": {"type": "token_count", "info": {"last_token_usage": {"input_tokens": 1}}},
        },
    ],
    [{"question": "Hi", "answer": "Hello", "label": "good"}],
    *CONVENTIONS.values(),
]


def mutate(value, rng):
    """Replace, drop or transplant one value, at any depth, inside JSON strings too."""
    places = []

    def walk(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            if isinstance(node[key], dict | list):
                walk(node[key])

    walk(value)
    if places:
        node, key = rng.choice(places)
        other, other_key = rng.choice(places)
        roll = rng.random()
        if isinstance(node[key], str) and node[key].startswith(('[{"', '{"')) and roll < 0.8:
            node[key] = json.dumps(mutate(json.loads(node[key]), rng))
        elif roll < 0.15:
            del node[key]
        else:
            node[key] = copy.deepcopy(other[other_key] if roll < 0.35 else rng.choice(JUNK))
    return value


def survive(path, data):
    path.write_bytes(data)
    episodes, problems = read_file(path)
    assert all(problem.startswith(str(path)) and len(problem) < 600 for problem in problems)
    return checked(Batch(episodes=episodes))[0].episodes, problems


def test_mutated_values(tmp_path, store):
    rng, episodes = random.Random(0), []
    for number in range(1500):
        document = json.loads(json.dumps(SEEDS[number % len(SEEDS)]))
        for _ in range(rng.randint(1, 4)):
            mutate(document, rng)
        episodes += survive(tmp_path / "f.json", json.dumps(document).encode())[0]
    assert len(episodes) > 750
    store.write(episodes=[replace(episode, id=str(number)) for number, episode in enumerate(episodes)])
    assert store.query("SELECT count(*) AS n FROM episodes") == [{"n": len(episodes)}]


def damaged(original, rng):
    data = bytearray(original)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 1, 9])] = rng.choice([rng.randbytes(1), *MARKS])
    return bytes(data)


def is_json(data):
    try:
        json.loads(re.sub(r",\s*(?=[\]}])", "", data.decode("latin-1")))
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("kind", ["json", "gzip", "csv", "eval"])
def test_mutated_bytes(tmp_path, kind, request):
    original = json.dumps(SEEDS[:3], indent=1).encode()
    if kind == "eval":
        original = (request.getfixturevalue("shared") / "traces/inspect/popularity.eval").read_bytes()
    elif kind == "csv":
        original = b'case_id,system,passed\n"1",a,1\n' * 3
    elif kind == "gzip":
        original = gzip.compress(original, mtime=0)
    rng, path = random.Random(kind), tmp_path / "f"
    whole, problems = survive(path, original)
    assert whole and not problems
    for data in (damaged(original, rng) for _ in range(120)):
        kept, problems = survive(path, data)
        assert kept or problems, data
        if kind == "gzip":  # which has a checksum, so that no change can go unnoticed
            assert kept == whole or problems, data
        elif kind == "json":
            assert is_json(data) or problems, data


@pytest.mark.parametrize("indent", [None, 2])
def test_damage_to_one_record_is_reported_and_costs_no_other(tmp_path, indent):
    records = [json.dumps(chat(f"q{n}", case_id=f"c{n}"), indent=indent).encode() for n in range(5)]
    rng = random.Random(0)
    for number in range(200):
        hit = 1 + number % 4
        data = damaged(records[hit], rng)
        kept, problems = survive(tmp_path / "f", b"\n".join([*records[:hit], data, *records[hit + 1 :]]))
        read = [(episode.case_id, episode.input) for episode in kept]
        assert all(read.count((f"c{n}", f"q{n}")) == 1 for n in range(5) if n != hit), data
        assert is_json(data) or problems, data
