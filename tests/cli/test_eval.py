import csv
import json
import re
import signal
import subprocess
import sys
import threading
import time
from xml.etree import ElementTree

import pytest

from ratchet.analyzer.browse import run_states
from ratchet.recorder.store.store import Store
from tests.evalsets.projects import echo, echo_cases, make_project, number
from tests.support.clock import soon
from tests.support.server import last_user, reply


@pytest.fixture(autouse=True)
def no_flush(monkeypatch, request):
    """Flushing is most of a small run's time, and any test that reads the store does it anyway."""
    if not re.search("contract|flushed", request.node.name):
        monkeypatch.setattr(Store, "flush", lambda self, wait=0: True)


class Model:
    """Echoes, except for the cases numbered in `wrong` and `down`."""

    def __init__(self):
        self.wrong, self.down = (), ()

    def __call__(self, request):
        if number(request) in self.down:
            return 500, {}
        return reply("no") if number(request) in self.wrong else echo(request)


@pytest.fixture
def model(serve, write):
    model = Model()
    model.server = serve(model)
    model.requests = model.server.requests
    make_project(write, echo_cases(20), model.server)
    return model


def statuses(result):
    return {check["name"]: check["status"] for check in result.json["checks"]}


def test_the_contract(cli, model, write, store):
    model.wrong, model.down = range(5), [19]
    make_project(write, [*echo_cases(20), {"input": "say 99"}], model.server, suite={"repeats": 2})
    result = cli("eval", "--json", "--name", "first")
    counts = {name: result.json[name] for name in ("episodes", "passed", "failed", "errored", "unscored")}
    assert counts == {"episodes": 42, "passed": 28, "failed": 10, "errored": 2, "unscored": 2}
    assert (result.status, result.json["pass_rate"], result.json["pass_hat_k"]) == (
        0,
        0.7,
        {"1": 0.7, "2": 0.7},
    )
    assert result.json["interval"][0] < 0.7 < result.json["interval"][1]
    assert not list((store.folder / "spool").glob("*.json"))
    run = store.run("first")
    assert (run.id, run.planned, bool(run.finished_at)) == (result.json["run_id"], 42, True)


def test_filters(cli, model, write):
    cases = [
        case | {"tags": [f"t{i % 3}"], "split": "holdout" if i < 3 else "train"}
        for i, case in enumerate(echo_cases(9))
    ]
    make_project(write, cases, model.server)
    assert cli("eval", "--json", "--tag", "t0", "--tag", "t1", "--split", "train").json["episodes"] == 4
    assert cli("eval", "--json", "--id", "c1", "--repeats", 3).json["episodes"] == 3


@pytest.mark.parametrize(
    "arguments",
    [
        "--tag nothing",
        "--id nothing",
        "--fail-under 80",
        "--fail-under nan",
        "--max-cost 0",
        "--shard 0/2",
        "--executor dask",
        "--replay",
        "--junit .",
        "--csv cases.jsonl",
        "--baseline=",
        "--baseline cases.jsonl",
        "--resume x --tag a",
    ],
)
def test_bad_usage_is_refused_before_anything_is_spent(cli, model, arguments):
    result = cli("eval", *arguments.split())
    assert (result.status, model.requests) == (2, [])
    assert result.err.startswith("Error: ")


@pytest.mark.parametrize(
    ("wrong", "down", "status"),
    [([0], [], 0), ([0, 1], [], 1), ([0], [1], 3), ([0, 1], [2], 1), (range(9), [10, 11], 3)],
)
def test_fail_under_tells_failures_from_errors(cli, model, wrong, down, status):
    model.wrong, model.down = wrong, down
    assert cli("eval", "--fail-under", 0.95).status == status


def test_a_gate_on_nothing_scored_is_not_green(cli, model, write):
    make_project(write, [{"input": "say 1"}], model.server)
    assert (cli("eval").status, cli("eval", "--fail-under", 0).status) == (0, 3)


def test_a_dead_endpoint_is_reported_early(cli, write):
    make_project(write, echo_cases(500), model="m", base_url="http://127.0.0.1:9/v1")
    result = cli("eval", "--json")
    assert (result.status, result.json["failed"]) == (3, 0)
    assert result.json["errored"] < 20
    assert "127.0.0.1:9" in result.err
    assert "base_url" in result.err


def test_a_missing_key_is_reported_at_once(cli, write, serve):
    server = serve(lambda request: (401, {"error": {"message": "No key."}}))
    make_project(write, echo_cases(500), server)
    result = cli("eval")
    assert result.status == 2
    assert "OPENAI_API_KEY" in result.err
    assert len(server.requests) <= 8


def test_resume_runs_only_the_errored_and_refuses_a_changed_experiment(cli, model, write, store):
    model.wrong, model.down = [0], [1, 2]
    assert cli("eval", "--name", "a").status == 3
    model.down = [2]
    assert cli("eval", "--resume", "a").status == 0
    model.down = []
    result = cli("eval", "--resume", "a", "--json")
    assert (result.json["passed"], result.json["failed"], result.json["errored"]) == (19, 1, 0)
    assert sorted(map(number, model.requests[20:])) == [1, 2, 2]
    assert len(store.query("FROM episodes")) == 20
    make_project(write, echo_cases(21), model.server, params={"temperature": 1})
    refused = cli("eval", "--resume", "a")
    assert refused.status == 2
    assert "the agent and the cases changed" in refused.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_keeps_its_episodes_and_resumes(cli, write, serve, store, sent, status):
    reached, release = threading.Event(), threading.Event()

    def script(request):
        if number(request) == 6:
            reached.set()
            release.wait(30)
        return echo(request)

    server = serve(script)
    make_project(write, echo_cases(10), server, suite={"concurrency": 1})
    start = "import signal, ratchet.cli; signal.signal(2, signal.default_int_handler); ratchet.cli.main()"
    with subprocess.Popen(
        [sys.executable, "-c", start, "eval", "--name", "a"], stderr=-1, stdout=-1, text=True
    ) as process:
        assert reached.wait(60)
        running = [state.running for state in run_states(store)]
        process.send_signal(sent)
        out, err = process.communicate(timeout=60)
    release.set()
    assert (process.returncode, "Traceback" in err, "--resume" in out) == (status, False, status == 130)
    assert (running, [state.running for state in run_states(store)]) == ([True], [False])
    assert cli("eval", "--resume", "a", "--json").json["passed"] == 10
    assert [number(request) for request in server.requests] == [*range(7), *range(6, 10)]


def test_a_regression_is_confirmed_on_fresh_episodes(cli, model, store):
    assert cli("eval", "--name", "main", "--save-baseline", "base.json").status == 0
    model.wrong = range(2)
    assert cli("eval", "--baseline", "base.json").status == 0
    model.wrong = range(9)
    for baseline in ("base.json", "main"):
        result = cli("eval", "--baseline", baseline, "--json", "--save-baseline", "base.json")
        found = result.json["baseline"]
        assert (result.status, result.json["episodes"], found["fresh_episodes"]) == (1, 20, 20)
        assert (found["delta"], found["p_value"]) == pytest.approx((-0.45, 0.5**9))
        assert sorted(found["worse"]) == [f"c{i}" for i in range(9)]
        assert "would catch a drop of about" in result.err
    assert store.run().id == result.json["run_id"]


def test_a_drop_that_does_not_come_back_is_green_and_one_hidden_by_an_outage_is_not(cli, write, serve):
    later = echo
    server = serve(
        lambda r: (
            echo
            if len(server.requests) <= 20
            else later
            if len(server.requests) > 40
            else lambda _: reply("no")
        )(r)
    )
    make_project(write, echo_cases(20), server)
    cli("eval", "--save-baseline", "base.json")
    assert "did not confirm" in cli("eval", "--baseline", "base.json").out
    del server.requests[20:]
    later = lambda request: (500, {})  # noqa: E731
    assert cli("eval", "--baseline", "base.json").status == 3


def test_changed_cases_are_listed_and_too_few_or_new_scorers_cannot_be_judged(cli, model, write):
    cli("eval", "--save-baseline", "base.json")
    cases = echo_cases(21)[1:]
    cases[0]["expected"], cases[1]["id"] = "other", "renamed"
    make_project(write, cases, model.server)
    found = cli("eval", "--baseline", "base.json", "--json").json["baseline"]
    assert (found["cases"], found["changed"], found["new"], found["missing"]) == (18, ["c1"], ["c20"], ["c0"])
    assert cli("eval", "--baseline", "base.json", "--id", "c5", "--json").json["baseline"]["cases"] == 1
    model.requests.clear()
    for cases, suite in (
        (echo_cases(9), {}),
        (echo_cases(20, expected="x"), {}),
        (echo_cases(20), {"scorers": ["contains"]}),
    ):
        make_project(write, cases, model.server, suite=suite)
        assert (cli("eval", "--baseline", "base.json").status, model.requests) == (3, [])


def test_a_must_pass_case_is_red_only_when_it_keeps_failing(cli, write, serve):
    answers = []
    server = serve(lambda request: answers.pop(0))
    make_project(write, echo_cases(1, must_pass=True), server)
    right, wrong = reply("say 0"), reply("no")
    for script, status in (([wrong] * 5, 1), ([wrong, right, right], 0), ([wrong] + [(500, {})] * 5, 3)):
        answers += script
        assert (cli("eval").status, answers) == (status, [])


def test_the_cache_keeps_repeats_apart_and_replays_without_an_endpoint(cli, write, serve):
    server = serve(lambda request: echo(request) if len(server.requests) % 2 else reply("no"))
    options = ("eval", "--json", "--cache", "recorded", "--repeats", 2, "--concurrency", 1)
    make_project(write, echo_cases(25), server)
    first = cli(*options).json
    assert (first["passed"], first["pass_hat_k"]["2"], cli(*options).json["passed"]) == (25, 0, 25)
    make_project(write, echo_cases(25)[::-1], model="m")
    assert cli(*options, "--replay").json["pass_hat_k"] == first["pass_hat_k"]
    make_project(write, echo_cases(26), server)
    missed = cli(*options, "--replay")
    assert (missed.status, len(server.requests)) == (3, 50)
    assert "Case c25 made a request that is not in the cache" in missed.err


def test_a_response_that_quotes_a_key_stays_out_of_the_cache(cli, write, serve, folder, monkeypatch, caplog):
    monkeypatch.setenv("SHOP_API_KEY", "Zx81-secret")
    make_project(write, echo_cases(2), serve(lambda r: echo(r) if number(r) else reply("It is Zx81-secret")))
    assert cli("eval", "--cache", "recorded", "--json").json["passed"] == 1
    assert ["say 1" in path.read_text() for path in (folder / "recorded").iterdir()] == [True]
    assert "case c0 holds something that the store redacts" in caplog.text


def test_confirmation_passes_the_cache_by_and_is_recorded_for_replay(cli, model):
    cli("eval", "--save-baseline", "base.json")
    model.wrong, options = range(9), ("eval", "--baseline", "base.json", "--cache", "recorded")
    assert (cli(*options).status, len(model.requests)) == (1, 60)
    assert (cli(*options).status, len(model.requests)) == (1, 80)
    assert (cli(*options, "--replay").status, len(model.requests)) == (1, 80)


def test_an_outside_agent_is_replayed_too(cli, write, serve):
    server = serve(lambda request: {"output": request["input"]})
    make_project(write, echo_cases(3, turns=["say 0"]), url=server.url)
    assert cli("eval", "--cache", "recorded", "--json").json["passed"] == 1
    assert cli("eval", "--cache", "recorded", "--replay", "--json").json["passed"] == 1
    assert len(server.requests) == 6


def test_shards_cover_every_case_once(cli, model):
    assert [cli("eval", "--shard", f"{i}/3", "--json").json["episodes"] for i in (1, 2, 3)] == [7, 7, 6]
    assert sorted(map(number, model.requests)) == list(range(20))


def test_text_stays_text_in_every_report(cli, write, serve, folder, monkeypatch):
    nasty = '=cmd|"x" <script>]]> ![a](http://127.0.0.1/x) \x1b[31m\x00\ufffe\r\n# @me'
    server = serve(lambda request: (500, {}) if last_user(request) == "down" else reply(nasty))
    cases = [
        {"id": "=1+1<b>|", "input": nasty, "expected": "x"},
        {"input": "down", "expected": "x"},
        {"input": "a"},
    ]
    make_project(write, cases, server)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(write("job.md", "earlier\n")))
    result = cli("eval", "--junit", "out/j.xml", "--markdown", "out/s.md", "--csv", "out/e.csv")
    suite = ElementTree.parse(folder / "out/j.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["3", "1", "1", "1"]
    assert [test[0].tag for test in suite.iter("testcase")] == ["failure", "error", "skipped"]
    assert suite.find("testcase").get("name") == "=1+1<b>|"
    summary = (folder / "out/s.md").read_text()
    assert (folder / "job.md").read_text() == "earlier\n" + summary
    assert not any(markup in summary for markup in ("<script>", "![a]", "<b>", "\n# ", " @me"))
    table = (folder / "out/e.csv").read_text(encoding="utf-8-sig")
    row = next(csv.DictReader(table.splitlines(keepends=True)))
    assert (row["case"], row["output"][:5], row["outcome"]) == ("'=1+1<b>|", "'=cmd", "failed")
    assert not set("\x1b\x00") & set(summary + table + result.out + result.err)


def test_what_a_tool_file_prints_stays_out_of_the_json(cli, write):
    write("my_agent.py", "print('loading')\ndef run(q):\n    print('working')\n    return q")
    make_project(write, echo_cases(2), entry="my_agent:run")
    assert json.loads(cli("eval", "--json").out)["passed"] == 2


def test_a_key_that_an_agent_quotes_reaches_no_report(cli, write, folder, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "q7Zp" * 8)
    write("my_agent.py", "import os\ndef run(q): raise ValueError(os.environ['OPENAI_API_KEY'])")
    make_project(write, echo_cases(1), entry="my_agent:run")
    result = cli("eval", "--junit", "r.xml", "--markdown", "r.md", "--csv", "r.csv")
    for text in (result.out + result.err, *(path.read_text() for path in folder.glob("r.*"))):
        assert "ValueError" in text
        assert key not in text


def test_merged_shards_are_gated_as_one_run(cli, model, folder):
    cli("eval", "--save-baseline", "base.json")
    model.wrong = range(9)
    for shard in (1, 2):
        (folder / ".ratchet").rename(folder / f"store{shard - 1}")
        cli("eval", "--shard", f"{shard}/2", "--name", "all")
    assert cli("merge", "store1").status == 0
    result = cli("eval", "--resume", "all", "--baseline", "base.json", "--json")
    assert (result.status, result.json["episodes"], result.json["failed"]) == (1, 20, 9)
    assert len(model.requests) == 60


def test_resume_gives_the_agent_no_second_try_when_a_scorer_broke(cli, write, serve, folder, store):
    write("checks.py", "import os\ndef whole(output): return os.path.exists('mended') or int(output) > 0")
    server = serve(lambda request: reply("1" if len(server.requests) > 1 else "one"))
    make_project(write, [{"input": "a"}], server, suite={"scorers": [{"python": "checks.py:whole"}]})
    assert cli("eval", "--name", "a", "--json").json["errored"] == 1
    assert cli("eval", "--resume", "a", "--json").json["errored"] == 1
    (folder / "mended").touch()
    assert cli("eval", "--resume", "a", "--json").json["passed"] == 1
    assert len(server.requests) == 1
    assert store.query("SELECT output, outcome FROM episodes") == [{"output": "one", "outcome": "passed"}]


def test_copies_of_one_request_are_one_case_for_analyze_too(cli, model, write):
    model.wrong = [0]
    copies = [case | {"id": f"{case['id']}-{n}"} for case in echo_cases(3) for n in range(5)]
    make_project(write, copies, model.server)
    assert cli("eval", "--json").json["interval"] == pytest.approx(cli("analyze", "--json").json["interval"])


def test_a_long_run_is_flushed_as_it_goes(cli, write, serve, store, monkeypatch):
    def script(request):
        return echo(request) if number(request) < 5 or soon(store.path.exists) else reply("no")

    monkeypatch.setattr("ratchet.evalsets.running.evaluation.FLUSH_STEPS", 5)
    make_project(write, echo_cases(8), serve(script))
    assert cli("eval", "--json").json["passed"] == len(store.query("FROM data.episodes")) == 8


@pytest.mark.parametrize("outside", [False, True])
def test_a_replayed_episode_takes_its_recorded_time(cli, write, serve, outside):
    server = serve(lambda request: time.sleep(0.3) or echo(request))
    write("slow.py", "import time\ndef answer(text):\n    time.sleep(0.3)\n    return text\n")
    agent = {"entry": "slow:answer"} if outside else {"server": server}
    make_project(write, echo_cases(1), suite={"scorers": [{"budget": {"seconds": 0.25}}]}, **agent)
    assert cli("eval", "--cache", "c", "--json").json["failed"] == 1
    assert cli("eval", "--cache", "c", "--replay", "--json").json["failed"] == 1


def test_an_unreadable_verdict_is_not_cached(cli, write, serve):
    verdicts = iter(["Hmm.", '{"verdict": "pass"}'])
    server = serve(lambda request: reply(next(verdicts)) if request["model"] == "j" else echo(request))
    make_project(write, echo_cases(1), server, suite={"scorers": [{"judge": "Right"}], "judge_model": "j"})
    assert cli("eval", "--cache", "c", "--json").json["errored"] == 1
    assert cli("eval", "--cache", "c", "--json").json["passed"] == 1
    write("check.py", "def broken(output):\n    return typo\n")
    suite = {"scorers": [{"judge": "Right"}, {"python": "check.py:broken"}], "judge_model": "j"}
    make_project(write, echo_cases(1), server, suite=suite)
    assert [cli("eval", "--cache", "c", "--json").json["errored"] for _ in range(2)] == [1, 1]
    assert [request["model"] for request in server.requests] == ["m", "j", "j"], "a good verdict stays"


def test_resume_does_not_score_a_redacted_answer(cli, write, serve, folder):
    write(
        "check.py",
        """
        import pathlib
        def same(output, expected):
            return pathlib.Path("up").read_text() == "" and output == expected
        """,
    )
    scorers = {"scorers": [{"python": "check.py:same"}]}
    make_project(write, echo_cases(1), serve(echo), scorers, {"store": {"redact": [r"\d"]}})
    assert cli("eval", "--name", "a", "--json").json["errored"] == 1
    write("up", "")
    assert cli("eval", "--resume", "a", "--json").json["passed"] == 1


def test_a_good_baseline_is_not_lost(cli, model, write, folder):
    cli("eval", "--save-baseline", "b.json")
    saved, asked = (folder / "b.json").read_bytes(), len(model.requests)
    assert "19 cases that this run leaves out" in cli("eval", "--id", "c1", "--save-baseline", "b.json").err
    assert "overwrite the baseline" in cli("eval", "--baseline", "b.json", "--junit", "./b.json").err
    assert "two things" in cli("eval", "--save-baseline", "b.json", "--csv", "b.json").err
    assert len(model.requests) == asked
    make_project(write, [{"id": "c0", "input": "say 0"}], model.server)
    assert "nothing was scored" in cli("eval", "--save-baseline", "b.json", "--markdown", "a.md").out
    assert (folder / "a.md").read_text().startswith("## Ratchet: main ran, but nothing was scored")
    assert (folder / "b.json").read_bytes() == saved


def test_a_new_case_with_a_scorer_of_its_own_leaves_the_baseline_usable(cli, model, write):
    cli("eval", "--save-baseline", "b.json")
    write("check.py", "def fine(output):\n    return True\n")
    new = {"id": "new", "input": "say 50", "scorers": [{"python": "check.py:fine"}]}
    make_project(write, [*echo_cases(20), new], model.server)
    result = cli("eval", "--baseline", "b.json", "--save-baseline", "b.json", "--json")
    assert (result.status, result.json["baseline"]["new"]) == (0, ["new"])
    write("check.py", "def fine(output):\n    return False\n")
    assert cli("eval", "--baseline", "b.json", "--json").json["baseline"]["changed"] == ["new"]
    make_project(write, echo_cases(20), model.server)
    assert cli("eval", "--baseline", "b.json", "--json").json["baseline"]["missing"] == ["new"]


def test_a_drop_that_replay_cannot_confirm_is_still_told(cli, model, write):
    make_project(write, echo_cases(40), model.server)
    cli("eval", "--save-baseline", "b.json")
    model.wrong = range(10)
    cli("eval", "--cache", "c")
    result = cli("eval", "--cache", "c", "--replay", "--baseline", "b.json")
    assert (result.status, "fell by 25.0 points" in result.err) == (3, True)


def test_one_request_in_different_settings_is_different_cases(cli, model, write):
    cases = [{"input": "say 1", "expected": "say 1", "vars": {"customer": str(n)}} for n in range(20)]
    make_project(write, cases, model.server, prompt="p.md")
    write("p.md", "Help.")
    assert cli("eval", "--json").json["interval"][0] == pytest.approx(0.207, abs=0.001)
    write("p.md", "Help {{customer}}.")
    assert cli("eval", "--json").json["interval"][0] == pytest.approx(0.839, abs=0.001)
    assert len({case["split"] for case in cli("cases", "list", "--json").json}) == 1


def test_a_misspelt_tag_is_refused_beside_a_good_one(cli, model, write):
    make_project(write, echo_cases(2, tags=["billing"]), model.server)
    result = cli("eval", "--tag", "billing", "--tag", "refnds")
    assert (result.status, "'refnds'. Tags: billing" in result.err, model.requests) == (2, True, [])


def test_unscored_cases_change_neither_the_rate_nor_the_share_of_errors(cli, model, write):
    model.wrong, model.down = range(16), range(16, 20)
    make_project(write, [*echo_cases(20), *({"input": f"say {n}"} for n in range(20, 100))], model.server)
    assert "4 of 20 episodes errored" in cli("eval").err
    report = cli("analyze", "--json").json
    (errored,) = (measure for measure in report["health"]["measures"] if measure["name"] == "errored")
    assert (report["pass_rate"], errored["value"]) == (0, 0.2)


def test_only_the_key_itself_keeps_a_response_out_of_the_cache(cli, write, serve, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    make_project(write, echo_cases(1), serve(lambda _: reply("Use PostgreSQL.")))
    cli("eval", "--cache", "c")
    assert cli("eval", "--cache", "c", "--replay").status == 0
