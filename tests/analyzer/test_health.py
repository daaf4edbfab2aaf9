from datetime import datetime

import pytest
from msgspec.structs import replace

from ratchet.analyzer.prevalence import Changes
from ratchet.analyzer.report import Scope, analyze
from ratchet.config import Config
from ratchet.records import Score, Step, ToolCall
from tests.analyzer.shop import exchange, judged, report_of, shop_episode, stored

ASK, BYE = Step("user", "Please."), Step("assistant", "Bye.")
DAY = 86400.0


def test_tool_statistics(folder):
    def pay(card, error=None, **fields):
        turn, result = exchange("pay", {"card": card, "note": "x"}, error or "paid", error and "tool_error")
        return [turn, replace(result, **fields)]

    episodes = [judged(True, ASK, pay(f"visa_{n}", latency_ms=10.0 * n), BYE) for n in range(11)]
    episodes += [
        judged(False, ASK, pay(f"gift_{n}", f"Error: gift_{n} is ${n}.50 short", retries=2), BYE)
        for n in range(6)
    ]
    episodes += [judged(True, ASK, pay("gift_7", "Error: HTTP 503"), pay("visa_7"), BYE)]
    episodes += [judged(True, ASK, Step("assistant", calls=(ToolCall("pay", {}),)))]
    (tool,) = report_of(folder, episodes).tools
    assert (tool.calls, tool.errors, tool.unanswered, tool.retries, tool.recovered) == (20, 7, 1, 12, 1)
    assert tool.interval[0] < tool.success_rate == 12 / 19 < tool.interval[1]
    assert (tool.p50_ms, tool.p95_ms) == pytest.approx((50, 95))
    assert [(e.template, e.calls) for e in tool.error_templates] == [("* is * short", 6), ("HTTP 503", 1)]
    (telling,) = tool.telling_arguments
    assert (telling.argument, telling.value, telling.failing, telling.good) == ("card", 'like "gift_*"', 7, 0)
    assert telling.significant


def test_health_figures_and_alerts(folder):
    def turn(**fields):
        spent = {"input_tokens": 1000, "output_tokens": 100, "cached_tokens": 500}
        return Step(
            "assistant", "Hi.", model="m", first_token_ms=200.0, **{"latency_ms": 1000.0} | spent | fields
        )

    retry = Step("event", "429", name="retry", error="provider")
    liked = (Score("reward", True), Score("thumb", True, source="feedback"))
    episodes = [
        judged(True, ASK, retry, turn(), case_id="a", scores=liked),
        judged(False, ASK, turn(error="unparseable"), turn(latency_ms=31000.0), case_id="a"),
        judged(True, ASK, replace(turn(), model="unpriced"), case_id="b"),
        judged(
            True,
            ASK,
            turn(cost=0.5),
            case_id="b",
            scores=(liked[0], Score("stars", value=0.5, source="feedback")),
        ),
    ]
    prices = {"m": {"input": 2, "output": 10, "cached": 1}}
    health = report_of(folder, episodes, prices=prices, analysis={"thresholds": {"max_flaky": 0.2}}).health
    measures = {measure.name: measure for measure in health.measures}
    wanted = {
        "pass_hat_k": 0.5,
        "flaky": 0.5,
        "satisfaction": 0.75,
        "call_success": 5 / 6,
        "tool_success": None,
        "parse_failures": 0.2,
        "call_p50": 1,
        "call_p95": 25,
        "first_token_p95": 0.2,
        "episode_p95": None,
        "input_tokens": 5000,
        "cached_tokens": 2500,
        "cost": 3 * 0.0025 + 0.5,
    }
    assert {name: measures[name].value for name in wanted} == pytest.approx(wanted)
    assert measures["cost"].samples == 3
    assert [alert.name for alert in health.alerts] == ["flaky", "call_success", "parse_failures", "call_p95"]
    assert health.flaky_cases == ("a",)


def test_data_quality(folder):
    steps = [replace(ASK, started_at=20.0), replace(BYE, started_at=10.0), Step("tool", "stray")]
    issues = report_of(folder, [judged(True, steps, id="odd", case_id="c"), judged(None, id="bare")]).quality
    found = {issue.name: (issue.episodes, issue.example) for issue in issues}
    assert found["disordered"] == found["no_call"] == found["no_tokens"] == (1, "odd")
    assert found["no_steps"] == found["no_outcome"] == found["no_case"] == (1, "bare")


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    def run(fault, version, day):
        for n in range(6):
            episode = shop_episode(n, fault if n < day else None)[0]
            tags = ("odd",) * (n % 2)
            yield replace(
                episode, id=f"{version}-{n}", agent_hash=version, started_at=day * DAY + n, tags=tags
            )

    return stored(
        tmp_path_factory.mktemp("runs"), old=run("extra_call", "v1", 2), new=run("false_success", "v2", 3)
    )


def test_trends_and_changes(two_runs):
    report, old, new = (analyze(two_runs, Scope(runs=runs), Config()) for runs in ([], ["old"], ["new"]))
    assert [(p.key, p.summary.passed) for p in report.trend("day")] == [("1970-01-03", 4), ("1970-01-04", 3)]
    assert [(p.key, p.tool_success == 1) for p in report.trend("agent")] == [("v1", True), ("v2", False)]
    assert report.pattern_trend("run")[new.patterns[0].id] == {"new": 3}
    assert new.changes(old) == Changes([], [])  # three of six against none of six could be chance


def test_a_pattern_is_new_only_if_it_could_have_been_seen_before(folder):
    def run(fault, referenced=True):
        return [shop_episode(n, fault if n < 10 else None, referenced=referenced)[0] for n in range(30)]

    def changes(base):
        found = now.changes(analyze(store, Scope(runs=[base]), Config()))
        return [pattern.kind for pattern in found.new], [pattern.kind for pattern in found.vanished]

    store = stored(folder, now=run("extra_call"), calm=run("limit"), blind=run(None, referenced=False))
    now = analyze(store, Scope(runs=["now"]), Config())
    assert changes("calm") == (["extra_call"], ["limit"])
    assert changes("blind") == ([], [])  # without reference calls, an extra call cannot be seen


@pytest.mark.parametrize(
    ("scope", "episodes"),
    [
        (Scope(suite="shop", tag="odd"), 6),
        (Scope(suite="other"), 0),
        (Scope(tool="cancel_order"), 2),
        (Scope(since=3 * DAY + 1), 5),
        (Scope(until=datetime(1970, 1, 4)), 6),
        (Scope(episodes=["v1-0", "v2-5", "none"]), 2),
        (Scope(episodes=[]), 0),
    ],
)
def test_scopes(two_runs, scope, episodes):
    assert analyze(two_runs, scope, Config()).summary.episodes == episodes


def test_an_empty_scope_has_a_whole_report(two_runs):
    document = analyze(two_runs, Scope(episodes=[]), Config()).to_dict()
    assert (document["pass_rate"], document["patterns"], document["tools"]) == (None, [], [])


def test_the_findings_of_one_episode(two_runs):
    report = analyze(two_runs, Scope(), Config())
    found = report.findings("v2-0")
    assert [(f.pattern.kind, f.primary) for f in found] == [
        ("false_success", True),
        ("tool_error", False),
        ("missing_call", False),
    ]
    assert [f.episode for f in report.episodes_with(found[0].pattern.id)] == ["v2-0", "v2-1", "v2-2"]
    assert report.findings("v2-5") == report.findings("none") == []


def test_a_report_keeps_its_episodes_while_the_run_grows(folder):
    store = stored(folder, live=[shop_episode(1, "limit")[0]])
    report = analyze(store, Scope(), Config())
    store.write(episodes=[replace(shop_episode(2, "limit")[0], run_id="live")])
    assert report.summary.failed == len(report.failures) == 1
