"""LangSmith and Langfuse 4, in the shapes that their SDKs give."""

import json

import pandas as pd
import pytest

import ratchet
from ratchet.splits import conversation_unit
from tests.recorder.reading import chat, outline, read_file, read_one, results


def _message(kind, content, **more):
    path = ["langchain", "schema", "messages", f"{kind}Message"]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": {"content": content} | more}


def _run(run_id, kind, inputs, outputs, **more):
    about = {"id": run_id, "trace_id": "0", "run_type": kind, "start_time": f"2026-01-01T00:00:0{run_id}"}
    return (
        about | {"parent_run_id": None if run_id == "0" else "0", "inputs": inputs, "outputs": outputs} | more
    )


ASKED = [_message("Human", "Weather?")]
CALLED = _message("AI", "", tool_calls=[{"name": "sky", "args": {"city": "Oslo"}, "id": "c"}])
ANSWERED = _message("Tool", "No such city", tool_call_id="c", status="error")
USED = {"prompt_tokens": 10, "completion_tokens": 2, "total_cost": "0.5"}
LANGSMITH = [
    _run("0", "chain", {"messages": ASKED}, {}, feedback_stats={"correctness": {"n": 1, "avg": 0}}),
    _run("1", "llm", {"messages": [ASKED]}, {"generations": [[{"message": CALLED}]]}, **USED),
    _run("2", "tool", {"input": "{'city': 'Oslo'}"}, {"output": ANSWERED}, name="sky"),
    _run(
        "3",
        "llm",
        {"messages": [*ASKED, CALLED, ANSWERED]},
        {"choices": [{"message": {"content": "No."}}]},
        **USED,
    ),
]


@pytest.mark.parametrize("layout", ["flat", "nested", "parquet"])
def test_langsmith(tmp_path, layout):
    path = tmp_path / "runs"
    if layout == "parquet":
        rows = [{k: json.dumps(v) if isinstance(v, dict) else v for k, v in run.items()} for run in LANGSMITH]
        pd.DataFrame(rows).to_parquet(path)
    else:
        nested = LANGSMITH[0] | {"child_runs": LANGSMITH[1:]}
        path.write_text(json.dumps(LANGSMITH if layout == "flat" else nested))
    (episode,), problems = read_file(path)
    assert (episode.input, episode.output, episode.outcome, problems) == ("Weather?", "No.", "failed", [])
    assert results(episode) == [("sky", {"city": "Oslo"}, "No such city", "tool_error")]
    assert (episode.input_tokens, episode.cost) == (20, 1.0)


def _observation(number, kind, parent, **more):
    about = {"id": str(number), "traceId": "t", "type": kind, "startTime": f"2026-01-01T00:00:0{number}Z"}
    return about | {"parentObservationId": parent} | more


def _score(name, value, **subject):
    return {"id": f"{name} {value}", "name": name, "dataType": "BOOLEAN", "value": value, "subject": subject}


REPLY = {
    "role": "assistant",
    "tool_calls": [{"id": "c", "function": {"name": "get_time", "arguments": "{}"}}],
}
OBSERVATIONS = [
    _observation(0, "SPAN", None, input="Time?", tags=["a"]),
    _observation(1, "GENERATION", "0", output=json.dumps(REPLY), model="m", usageDetails={"input": 5}),
    _observation(2, "TOOL", "1", name="tool call: get_time", output="noon"),
]
SCORES = [
    _score("passed", True, kind="observation", id="0", traceId="t"),
    _score("passed", False, kind="observation", id="2", traceId="t"),
    _score("polite", True, kind="trace", id="t"),
    _score("brief", False, kind="trace", id="t"),
]
LANGFUSE_ROWS = {"data": OBSERVATIONS + SCORES}


def test_langfuse_observations_and_scores(tmp_path):
    episode = read_one(tmp_path, LANGFUSE_ROWS)
    assert outline(episode) == [("user", "Time?"), ("assistant", "", "get_time"), ("tool", "noon")]
    assert (episode.outcome, episode.model, episode.input_tokens, episode.tags) == ("passed", "m", 5, ("a",))
    assert episode.meta["scores"] == {"polite": 1, "brief": 0}


def test_langfuse_scores_may_be_imported_later(tmp_path, write):
    for name, rows in (("observations", OBSERVATIONS), ("scores", SCORES)):
        result = ratchet.import_traces(write(f"{name}.json", json.dumps({"data": rows})), folder=tmp_path)
        assert result.problems == []
    assert list(ratchet.Recorder(folder=tmp_path).frame("SELECT outcome FROM episodes").outcome) == ["passed"]


def test_the_spans_of_langfuses_sdk(tmp_path):
    attributes = {
        "langfuse.observation.type": "generation",
        "langfuse.observation.model.name": "m",
        "langfuse.observation.usage_details": '{"input": 10, "input_cache_read": 90, "output": 3}',
        "langfuse.observation.cost_details": '{"input": 0.25, "output": 0.5}',
    }
    episode = read_one(tmp_path, [{"trace_id": "ab", "span_id": "cd", "attributes": attributes}])
    assert (episode.model, episode.input_tokens, episode.cached_tokens, episode.cost) == ("m", 100, 90, 0.75)


def test_langsmiths_runs_with_a_list_of_parents(tmp_path):
    runs = [{key: value for key, value in run.items() if key != "parent_run_id"} for run in LANGSMITH]
    runs[1:] = [run | {"parent_run_ids": ["0"], "metadata": {"ls_model_name": "m"}} for run in runs[1:]]
    runs[3] |= {
        "feedback_stats": {"correctness": {"avg": 0}},
        "prompt_token_details": {"raw": {"cache_read": 8}},
    }
    runs[0] |= {"feedback_stats": {"correctness": {"avg": 1}}, "run_type": "CHAIN", "thread_id": "t"}
    episode = read_one(tmp_path, {"items": runs})
    assert (episode.outcome, episode.model, episode.meta["session"]) == ("passed", "m", "t")
    assert episode.steps[-1].cached_tokens == 8


@pytest.mark.parametrize("layout", ["download", "rows", "spans"])
@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        ("Time?", "Noon."),
        ({"args": ["Time?"], "kwargs": {}}, {"answer": "Noon.", "sources": []}),
        (
            {"args": [], "kwargs": {"user": "u", "question": "Time?"}},
            {"role": "assistant", "content": "Noon."},
        ),
    ],
)
def test_a_langfuse_trace_has_the_request_and_answer_of_its_root(tmp_path, layout, asked, answer):
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Clock: 12. Time?"}]
    rows = [
        _observation(0, "SPAN", None, input=json.dumps(asked), output=json.dumps(answer)),
        _observation(1, "GENERATION", "0", input=json.dumps(prompt), output="12"),
    ]
    spans = [
        {"trace_id": "ab", "span_id": f"a{row['id']}", "parent_span_id": "a0" if row["id"] == "1" else None}
        | {"attributes": {f"langfuse.observation.{key}": row[key] for key in ("type", "input", "output")}}
        for row in rows
    ]
    download = {"trace": {"id": "t", "input": None}, "observations": rows}
    episode = read_one(tmp_path, {"download": download, "rows": rows, "spans": spans}[layout])
    assert (episode.input, episode.output) == ("Time?", "Noon.")
    assert [step.content for step in episode.steps] == ["Be brief.", "Time?", "Clock: 12. Time?", "12"]


def _span(attributes):
    return [{"trace_id": "ab", "span_id": "cd", "attributes": {"gen_ai.request.model": "m"} | attributes}]


@pytest.mark.parametrize(
    "document",
    [
        {"trace": {"id": "t", "userId": "ann"}, "observations": OBSERVATIONS},
        [OBSERVATIONS[1] | {"user_id": "ann"}],
        [LANGSMITH[0] | {"extra": {"metadata": {"user_id": "ann"}}}],
        [LANGSMITH[0], LANGSMITH[1] | {"metadata": {"user_id": "ann"}}],
        _span({"user.id": "ann"}),
        _span({"enduser": {"id": "ann"}}),
        _span({"traceloop.association.properties.user_id": "ann"}),
        {"request": chat("Hi", metadata={"user_id": "ann"}), "passed": True},
        chat("Hi", end_user="ann"),
        chat("Hi", metadata={"user_id": "ann"}),
    ],
)
def test_the_user_is_kept_so_that_their_conversations_count_as_one_unit(tmp_path, document):
    assert conversation_unit(read_one(tmp_path, document)) == "user ann"
