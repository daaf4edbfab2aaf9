"""`ratchet watch` on stored traffic. The analyst is scripted, so this tests the plumbing only."""

import json
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

import ratchet
from ratchet.api.watch import stored_watches
from ratchet.records import Episode, Run, Step
from ratchet.splits import conversation_split
from tests.analyzer.shop import exchange
from tests.support import auditor, desk
from tests.support.apis import any_api, says
from tests.support.server import last_user, reply

HOUR, DAY = 3600, 86400
THURSDAY = 1_798_675_200 + 12 * HOUR  # at noon
SECRET = "my daughter Ottoline"


def chat(n, *, error=False, tool="get_order", **fields):
    result = (f"Error: nothing for {SECRET}", "tool_error") if error else ("found",)
    steps = [Step("user", f"About {SECRET}."), *exchange(tool, {}, *result), Step("assistant", "I looked.")]
    return Episode(steps=tuple(steps), **{"stop": "answered"} | fields)


def failing(every, **fields):
    return lambda n: chat(n, error=n % every == 0, **fields)


class Site:
    """A run that grows, a clock, and a webhook."""

    def __init__(self, store, cli, hook):
        self.now, self.store, self.cli, self.hook = THURSDAY, store, cli, hook
        self.status, self.count = 200, 0

    def add(self, make, count=200, seconds=DAY, run="live", kind="live"):
        """Time moves on, and the conversations are spread over it."""
        times = [self.now + (n + 1) * seconds / count for n in range(count)]
        episodes = [
            replace(make(n), id=f"e{self.count + n}", run_id=run, started_at=at) for n, at in enumerate(times)
        ]
        self.now, self.count = self.now + seconds, self.count + count
        self.store.write(runs=[Run(run, run, kind, finished_at=self.now)], episodes=episodes)

    def watch(self, *options, run="live"):
        options = options if "--baseline" in options else ("--window", "1d", *options)
        return self.cli("watch", run, "--webhook", f"{self.hook.url}/T0KEN", "--json", *options)

    def names(self, *options, **named):
        return [alert["name"] for alert in self.watch(*options, **named).json["alerts"]]

    @property
    def messages(self):
        return [request["text"] for request in self.hook.requests]


@pytest.fixture
def site(store, cli, serve, monkeypatch):
    site = Site(store, cli, serve(lambda _: (site.status, {}, {"Location": "/v1/elsewhere"})))
    monkeypatch.setattr(time, "time", lambda: site.now)
    return site


def test_an_alert_is_posted_once_and_lasts_as_long_as_the_problem(site):
    site.add(failing(50))
    site.add(failing(40))
    calm = site.watch()
    assert (calm.status, calm.json["alerts"], site.messages) == (0, [], [])

    site.add(failing(4))
    found = site.watch()
    (alert,) = found.json["alerts"]
    assert (found.status, alert["kind"], alert["name"]) == (1, "tool", "get_order")
    assert (alert["now"], alert["before"]) == ([50, 200], [5, 200])
    assert site.store.episode(alert["example"]).steps[2].error
    assert site.hook.requests == [{"text": f"Ratchet: 1 new alert in live.\n- {alert['text']}"}]
    assert "`get_order`: 50 of 200 calls (25.0%), up from 5 of 200" in alert["text"]
    assert "Ottoline" not in found.out

    site.add(failing(4))  # now both windows hold the fault
    assert site.watch().status == 1 and len(site.messages) == 1

    site.add(failing(50), 150, 3 * HOUR)  # most of the window still holds it
    assert site.watch().status == site.watch().status == 0
    site.add(failing(1), 150, 3 * HOUR)
    assert site.watch().status == 1 and len(site.messages) == 2
    assert [bool(a.ended) for a in stored_watches(site.store.project)[0].alerts] == [True, False]


@pytest.mark.parametrize(("every", "alerts"), [(1, ["refund"]), (50, [])])
def test_a_new_tool_is_set_against_all_earlier_calls(site, every, alerts):
    site.add(failing(50))
    site.add(lambda n: failing(every, tool="refund")(n // 2) if n % 2 else chat(n))
    assert site.names() == alerts


@pytest.mark.parametrize("status", [500, 302])
def test_a_failed_post_is_an_error_and_is_tried_again(site, status):
    site.add(failing(50))
    site.add(failing(4))
    site.status = status
    failed = site.watch()
    assert failed.status == 3 and f"it answered {status}" in failed.err and failed.json["alerts"]
    assert "T0KEN" not in failed.out + failed.err + (site.store.folder / "watch.json").read_text()
    site.status = 200
    site.add(failing(50))
    assert site.watch().status == site.watch().status == 0
    assert len(site.messages) == 2 and "It ended" in site.messages[1]


def test_a_webhook_that_is_down(site):
    site.add(failing(50))
    site.add(failing(4))
    site.hook.close()
    failed = site.watch()
    assert failed.status == 3 and "could not be reached" in failed.err and "T0KEN" not in failed.err


def slow(n):
    episode = chat(n)
    return replace(episode, steps=(*episode.steps[:-1], Step("assistant", "Done.", latency_ms=9000 + n)))


def usual(n):
    episode = chat(n, cost=0.01 + n % 7 / 1000)
    return replace(episode, steps=(*episode.steps[:-1], Step("assistant", "Done.", latency_ms=900 + n)))


@pytest.mark.parametrize(
    ("make", "kinds"),
    [
        (usual, []),
        (slow, ["latency"]),
        (lambda n: replace(usual(n), cost=0.03 + n % 5 / 100), ["cost"]),
        (lambda n: replace(usual(n), cost=50.0) if n == 7 else usual(n), []),
        (lambda n: usual(n) if n % 5 else replace(usual(n), stop="provider_error"), ["outage"]),
        (lambda n: usual(n) if n % 5 else replace(usual(n), stop="crashed", error=SECRET), ["pattern"]),
        (lambda n: usual(n) if n % 3 else chat(n, error=True, meta={"user": "one"}), []),
        (lambda n: usual(n) if n % 3 else chat(n, error=True, meta={"user": f"u{n}"}), ["tool"]),
    ],
    ids=["calm", "slow", "dear", "one runaway", "outage", "crashes", "one user", "many users"],
)
def test_against_a_baseline(site, make, kinds):
    site.add(usual, run="old", kind="import")
    site.add(make, run="new", kind="import")
    site.now += 30 * DAY
    found = site.watch("--baseline", "old", run="new")
    assert ([alert["kind"] for alert in found.json["alerts"]], found.status) == (kinds, len(kinds))
    assert "ottoline" not in (found.out + "".join(site.messages)).lower()


def test_one_account_for_all_traffic_is_not_one_user(site):
    site.add(failing(50, meta={"user": "backend"}))
    site.add(failing(4, meta={"user": "backend"}))
    assert site.names() == ["get_order"]


def test_a_name_cannot_mention_or_link(site):
    site.add(failing(50, tool="<!channel> @all [x](https://a.example)"))
    site.add(failing(4, tool="<!channel> @all [x](https://a.example)"))
    site.watch()
    assert "channel" in site.messages[0] and not any(s in site.messages[0] for s in ("<", "@", "[", "://"))


@pytest.mark.parametrize("kind", ["live", "import"])
def test_traffic_that_stops(site, kind):
    site.add(chat, 300, 3 * DAY, kind=kind)
    site.now += 12 * HOUR
    assert site.names() == (["traffic"] if kind == "live" else [])  # a log may be behind
    site.now += 9 * DAY
    assert site.watch().status == 1 and len(site.messages) == 1 and "has stopped" in site.messages[0]
    site.add(chat, 10, HOUR, kind=kind)
    assert site.watch().status == 0


def test_dismissing_makes_it_the_new_normal(site):
    site.add(failing(50))
    site.add(failing(4), 100, DAY / 2)
    assert site.watch().status == 1 and site.watch("--dismiss").status == 0
    for _ in range(3):
        site.add(failing(4), 150, 0.75 * DAY)
        assert site.watch().status == 0


def test_with_nothing_to_compare_it_does_not_say_that_all_is_well(site):
    site.add(chat, 20, HOUR)
    found = site.cli("watch", "live")
    assert (found.status, found.out) == (3, "") and "no earlier conversations" in found.err
    assert "no timestamps" in found.err and "--window" not in found.err
    site.add(chat, 20, DAY)
    assert "shorter --window" in site.cli("watch", "live").err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--window", "soon"], "such as 12h"),
        (["--window", "0d"], "an hour or more"),
        (["--webhook", ""], "--webhook is not a URL"),
        (["--baseline", "live"], "the run itself"),
        (["--baseline", "none"], "No single run"),
        (["--max-cost", "0"], "more than 0"),
    ],
)
def test_bad_usage(site, options, said):
    site.add(chat, 1)
    found = site.cli("watch", "live", *options)
    assert found.status == 2 and said in found.err


@pytest.mark.parametrize(("text", "said"), [("{", "is damaged"), ('{"format": 2}', "Upgrade it")])
def test_a_file_that_cannot_be_read(site, write, text, said):
    site.add(chat, 1)
    write(".ratchet/watch.json", text)
    assert said in site.watch().err


def test_a_file_of_the_first_format_opens(store, write):
    write(".ratchet/watch.json", (Path(__file__).parents[2] / "fixtures/watch-1.json").read_text())
    (record,) = stored_watches(store.project)
    assert (record.run, record.window) == ("production", DAY)
    assert [(alert.now, alert.message) for alert in record.alerts] == [((30, 90), "sent")]


def refunding(every):
    return lambda n: auditor.talk(f"n{time.time() + n:.0f}", "Gladly" if n % every else "Gift card refunded")


@pytest.fixture
def analyst(site, serve, write):
    """Asked a pattern's question, it says yes to the words in `analyst.yes`."""

    def script(request):
        if "You answer one question" in request["messages"][0]["content"]:
            return reply(json.dumps({"answer": server.yes in last_user(request)}))
        return auditor.analyst(request)

    server = serve(script)
    server.yes = "Gift card refunded"
    prices = "prices: {m: {input: 1, output: 1}}"
    write("ratchet.yaml", f"analyst: {{model: m, base_url: '{server.url}'}}\n{prices}")
    return server


def test_the_analyst_reads_only_what_is_new(site, analyst):
    site.add(refunding(1000), 40)
    site.add(refunding(1000), 40)
    assert site.watch().status == 0 and len(analyst.requests) == 80 + 1  # one groups
    assert site.watch().status == 0 and len(analyst.requests) == 81
    site.add(refunding(2), 40)
    (alert,) = site.watch().json["alerts"]
    assert alert["title"] == "Model-labelled: Refunds gift cards" and alert["now"] == [20, 40]
    assert len(analyst.requests) == 81 + 41 + 40  # the question was put to the day before
    assert site.watch().status == 1 and len(analyst.requests) == 162 and len(site.messages) == 1
    site.cli("audit", "--not-a-fault", alert["name"])
    assert site.watch().status == 0


def test_a_pattern_that_is_over_does_not_come_back_as_faults_of_any_kind(site, analyst):
    site.add(refunding(1000), 40)
    site.add(refunding(1), 40)
    assert site.watch().status == 1
    site.add(refunding(1000), 40, HOUR)
    assert site.watch().status == site.watch().status == 0 and len(site.messages) == 1


def test_a_pattern_is_not_new_if_its_question_finds_it_in_the_baseline(site, analyst):
    analyst.yes = "gift card"  # as the prompt of every conversation says
    site.add(refunding(1000), 40)
    site.add(refunding(2), 40)
    assert site.names() == []


def test_the_cap_holds(site, analyst):
    site.add(refunding(1000), 40)
    site.add(refunding(1000), 40)
    found = ratchet.watch("live", window="1d", max_cost=0.02)
    assert 0 < found.cost <= 0.02 and len(analyst.requests) < 20


def test_an_analyst_that_is_down_hides_no_other_alert(site, analyst):
    analyst.script = lambda _: (404, {"error": {"message": "No such model."}})
    site.add(failing(50), 100)
    site.add(failing(50), 100)
    assert site.watch().status == 3
    site.add(failing(2), 100)
    assert site.watch().status == 1 and len(site.messages) == 1


def test_with_no_analyst_no_model_is_called(site, serve, write):
    server = serve(auditor.analyst)
    write("ratchet.yaml", f"agent: {{model: m, base_url: '{server.url}'}}")
    site.add(refunding(1000), 40)
    site.add(refunding(2), 40)
    assert site.watch().status == 0 and not server.requests


def test_with_no_analyst_one_model_s_audits_of_both_sides_are_compared(site, serve, monkeypatch):
    server = serve(auditor.analyst)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    site.add(refunding(1000), 40, run="old", kind="import")
    site.add(refunding(2), 40, run="new", kind="import")
    for run, model in (("old", "m"), ("new", "another")):
        site.cli("audit", run, "--model", model)
        found = site.watch("--baseline", "old", run="new")
        assert found.status == 0 and "patterns were not compared" in found.err
    site.cli("audit", "new", "--model", "m")
    server.requests.clear()
    found = site.watch("--baseline", "old", run="new")
    (alert,) = found.json["alerts"]
    assert (found.status, alert["now"], alert["before"]) == (1, [20, 40], [1, 40])
    assert not server.requests and "not compared" not in found.err


def at_the_desk(site, prompt, run="live"):
    """A day of the order desk's conversations, in which every third order has shipped."""
    first, site.count = site.count, site.count + 90
    lines = [desk.conversation(first + n, prompt) for n in range(90)]
    lines = [line | {"started_at": site.now + (n + 1) * DAY / 90} for n, line in enumerate(lines)]
    site.now += DAY
    path = site.store.project.root / f"day{first}.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))
    assert site.cli("import", path, "--name", run).status == 0


@pytest.mark.parametrize("found_by", ["detector", "analyst"])
def test_from_an_alert_to_a_patch_and_whether_it_held(site, serve, write, monkeypatch, found_by):
    def model(steps, tools):
        if "You answer one question" in steps[0].content:
            return says(json.dumps({"answer": json.loads(desk.analyst(steps).content)["failed"]}))
        return desk.model(steps, tools)

    monkeypatch.setenv("OPENAI_BASE_URL", serve(any_api(model)).url)
    write("checks.py", desk.DETECTOR)
    settings = {
        "detector": "analysis: {detectors: ['checks.py:cancels_shipped']}",
        "analyst": "analyst: {model: m}",
    }
    write("ratchet.yaml", settings[found_by])
    at_the_desk(site, desk.PROMPT + desk.FIX)
    at_the_desk(site, desk.PROMPT)
    (alert,) = [a for a in site.watch("--propose").json["alerts"] if a["proposal"]]
    assert f"passed its backtest (better): proposals/{alert['proposal']}/README.md" in site.messages[0]

    site.now += 1
    assert site.cli("proposals", "accept", alert["proposal"]).status == 0
    assert [one["finding"] for one in site.watch().json["follow_ups"]] == ["unmeasured"]
    at_the_desk(site, desk.PROMPT + desk.FIX)
    found = site.watch().json
    (followed,) = found["follow_ups"]
    assert (followed["pattern"], followed["finding"], followed["since"]) == (alert["name"], "fell", [0, 90])
    days = list(site.store.run_episodes(found["run_id"]))[90:180]
    assert followed["before"][1] == sum(conversation_split(episode) == "holdout" for episode in days)
    assert "no controlled test" in followed["text"] and alert["name"] not in site.names()


def test_with_no_analyst_a_patch_is_followed_up_once_the_new_traffic_is_audited(site, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", serve(desk.script).url)
    at_the_desk(site, desk.PROMPT, "old")
    (pattern,) = ratchet.audit("old", model="m").patterns
    (proposal,) = ratchet.optimize(backtest="old", pattern=pattern.id).proposals
    site.now += 1
    assert site.cli("proposals", "accept", proposal.id).status == 0
    at_the_desk(site, desk.PROMPT + desk.FIX, "new")
    (followed,) = site.watch("--baseline", "old", run="new").json["follow_ups"]
    assert followed["finding"] == "unmeasured" and "Set `analyst` in ratchet.yaml" in followed["text"]
    ratchet.audit("new", model="m")
    (followed,) = site.watch("--baseline", "old", run="new").json["follow_ups"]
    assert (followed["finding"], followed["since"]) == ("fell", [0, 90])


def test_a_proposal_counts_in_the_cost_of_a_look(site, serve, write, monkeypatch):
    server = serve(any_api(desk.model))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    write("checks.py", desk.DETECTOR)
    at_the_desk(site, desk.PROMPT + desk.FIX)
    at_the_desk(site, desk.PROMPT)
    (logged,) = site.store.query("SELECT DISTINCT model FROM episodes")
    prices = {logged["model"]: {"input": 1, "output": 1}}
    write(
        "ratchet.yaml",
        json.dumps({"analysis": {"detectors": ["checks.py:cancels_shipped"]}, "prices": prices}),
    )
    assert 0 < site.watch("--propose", "--max-cost", 1).json["cost"] <= 1


def test_an_alert_is_sent_though_no_patch_can_be_proposed(site):
    site.add(chat)
    site.add(lambda n: chat(n, stop="answered" if n % 4 else "max_steps"))
    found = site.watch("--propose")
    assert found.status == 1 and "No patch was proposed. " in found.err
    assert "Hit the step limit" in site.messages[0] and "No patch was proposed" in site.messages[0]
