import pytest
from msgspec.structs import replace

from ratchet.records import Episode, Score, Step
from tests.analyzer.shop import exchange, judged, shop_episode, stored

FAULTS = ["extra_call"] * 3 + ["tool_error"] + [None] * 6


@pytest.fixture(scope="module")
def shop_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    now = [shop_episode(n, fault)[0] for n, fault in enumerate(FAULTS)]
    stored(folder, before=[shop_episode(n, "wrong_argument")[0] for n in range(5)], now=now)
    return folder


@pytest.fixture
def analyze(cli, shop_folder, monkeypatch):
    monkeypatch.chdir(shop_folder)
    return lambda *arguments: cli("analyze", *arguments)


def test_invented_tools_do_not_bury_the_real_ones(cli, folder):
    calls = [exchange(f"made_up_{n}", {}, "No.", "unknown_tool") for n in range(20)]
    stored(folder, run=[judged(False, Step("user", "Go."), *calls, exchange("real", {}))])
    out = cli("analyze").out
    assert "20 calls to tools that do not exist: made_up_0" in out
    assert "\nreal " in out and "\nmade_up" not in out


def test_the_json_contract(analyze):
    status, document = (result := analyze("--json")).status, result.json
    assert (status, document["run_id"], document["episodes"], document["pass_rate"]) == (0, "now", 10, 0.6)
    assert {"passed", "failed", "errored", "unscored", "interval", "pass_hat_k"} <= set(document)
    assert {"name", "calls", "errors", "success_rate", "interval"} <= set(document["tools"][0])
    first = document["patterns"][0]
    assert (first["kind"], first["failed"], first["passed"]) == ("extra_call", 3, 0) and first["title"]
    failure = document["failures"][0]
    step = shop_episode(0, "extra_call")[1]
    assert [failure[key] for key in ("case", "pattern", "step", "message_index")] == [
        "0",
        first["id"],
        step,
        step,
    ]
    assert [pattern["kind"] for pattern in document["changes"]["vanished"]] == ["wrong_argument"]


def test_the_first_screen_says_what_to_fix(analyze):
    out = analyze().out
    screen = "\n".join(out.splitlines()[:24])
    assert "Fix first: `cancel_order` called when it should not have been" in screen
    assert "main cause of 3 of 4 failures" in screen and "ratchet analyze --pattern 1" in screen
    assert "Gone (5 episodes): `refund_order` called with the wrong `amount`" in out
    assert "Change state (inferred): cancel_order, refund_order." in out


def test_one_pattern_is_shown_with_its_steps(analyze):
    out = analyze("--pattern", "2").out
    assert "gateway refused * after * ms" in out and "assistant: refund_order(" in out


def test_an_inference_can_be_corrected_without_a_project(analyze):
    document = analyze("--read-only", "cancel_order", "--json").json
    assert [failure["pattern"] for failure in document["failures"][:3]] == [None] * 3


def test_all_runs(analyze):
    assert analyze("--all", "--json").json["episodes"] == 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nope"], "No single run"),
        (["now", "--all"], "not both"),
        (["--mutates", "cancel_ordr"], "Did you mean cancel_order?"),
        (["--mutates", "get_order", "--read-only", "get_order"], "Keep one"),
        (["--pattern", "99"], "a rank from 1"),
        (["--tag", "nope"], "has the tag"),
        (["--explain"], "Give --model"),
    ],
)
def test_bad_usage(analyze, arguments, message):
    result = analyze(*arguments)
    assert result.status == 2 and message in result.err


def test_trace_text_is_only_text(cli, folder):
    nasty = "\x1b[2J[bold]{tool}'; DROP TABLE x; --"
    steps = [Step("user", nasty), *exchange(nasty, {nasty: nasty}, nasty, "tool_error")]
    stored(folder, run=[judged(False, steps, case_id=nasty), judged(False), judged(False, stop="crashed")])
    for out in (cli("analyze").out, cli("analyze", "--pattern", 1).out + cli("analyze", "--pattern", 2).out):
        assert "\x1b" not in out and "[bold]{tool}'; DROP" in out


def test_a_few_crashes_do_not_hide_what_unlabelled_traffic_shows(cli, folder):
    episodes = [replace(shop_episode(n, "false_success", referenced=False)[0], scores=()) for n in range(40)]
    episodes += [Episode(stop="crashed", error="KeyError"), Episode(stop="provider_error")]
    stored(folder, live=episodes)
    out = cli("analyze").out
    assert "first: Claimed success" in out or "first: `refund_order` failed" in out
    assert ("Pass rate" in out, "errored episodes" in out, "KeyError" in out) == (False, False, True)


@pytest.mark.parametrize(("labelled", "rate"), [(1, None), (19, None), (20, 20 / 22)])
def test_a_few_labels_give_unlabelled_traffic_no_pass_rate(cli, folder, labelled, rate):
    episodes = [Episode(scores=(Score("label", True, source="label"),) * (n < labelled)) for n in range(300)]
    stored(folder, live=[*episodes, Episode(stop="crashed"), Episode(stop="crashed")])
    assert cli("analyze", "--json").json["pass_rate"] == rate


def test_without_outcomes_the_headline_is_a_sign_of_a_fault(cli, folder):
    refusal = Step("user", "Refund it."), Step("assistant", "I'm sorry, but I cannot refund that order.")
    broken = Step("user", "Pay."), *exchange("pay", {}, "Error: gateway down", "tool_error")
    refusals = [judged(None, *refusal) for _ in range(9)]
    stored(folder, calm=refusals, rough=[judged(None, *steps) for steps in [refusal] * 9 + [broken] * 3])
    calm = cli("analyze", "calm").out
    assert "Nothing here is a clear sign of a fault." in calm and "ratchet audit" in calm
    assert "at first:" not in calm and "could not do something" in calm
    assert "Look at first: `pay` failed" in cli("analyze", "rough").out
