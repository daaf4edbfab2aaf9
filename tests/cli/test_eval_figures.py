"""What eval reports beside the pass rate, and its comparison of models."""

import pytest

import ratchet
from ratchet.recorder.store.store import Store
from tests.evalsets.projects import echo, echo_cases, make_project, number
from tests.support.server import reply


@pytest.fixture(autouse=True)
def no_flush(monkeypatch):
    monkeypatch.setattr(Store, "flush", lambda self, wait=0: True)


def tickets(count):
    """One in five is fraud, and one in five a refund."""
    labels = ["fraud", "refund", "ok", "ok", "ok"]
    return [{"input": f"ticket {n}", "expected": labels[n % 5], "tags": [f"t{n % 2}"]} for n in range(count)]


def test_the_mean_score_and_each_scorers_rate(folder):
    def tenths(output):
        return int(output.split()[1]) / 10

    run = ratchet.evaluate(agent=lambda text: text, cases=echo_cases(10), scorers=[tenths])
    assert (run.pass_rate, run.mean_score, run.classification) == (0.5, pytest.approx((1 + 0.45) / 2), None)
    assert {name: scorer.pass_rate for name, scorer in run.scorers.items()} == {"tenths": 0.5, "exact": 1}
    assert run.scorers["tenths"].mean_score == pytest.approx(0.45)


def test_a_classifier_gets_accuracy_macro_f1_and_its_confusions(folder):
    said = ["ok", "**Refund**", "ok", "It is ok, I think.", "Who knows?"]
    run = ratchet.evaluate(agent=lambda text: said[int(text.split()[1]) % 5], cases=tickets(10))
    found = run.classification
    assert (run.pass_rate, found.accuracy) == (0.4, 0.6)
    assert [label.f1 for label in found.labels] == pytest.approx([0, 2 / 3, 1])  # fraud, ok, refund
    assert found.macro_f1 == pytest.approx(5 / 9)
    assert [tuple(vars(pair).values()) for pair in found.confused] == [("fraud", "ok", 2), ("ok", None, 2)]
    assert (run.slices[0].name, run.slices[0].pass_rate, len(run.slices)) == ("expected fraud", 0, 5)


def test_a_rare_class_that_is_wiped_out_is_named(cli, write, serve):
    wiped = False

    def script(request):
        """It learns the refunds as it forgets the frauds, so the pass rate stays."""
        return reply(
            ["ok" if wiped else "fraud", "refund" if wiped else "ok", "ok"][min(2, number(request) % 5)]
        )

    make_project(write, tickets(40), serve(script))
    assert "Confused: refund as ok (8)." in cli("eval", "--name", "a").out
    wiped = True
    result = cli("eval", "--name", "b", "--baseline", "a")
    assert result.status == 1 and "expected fraud (100% to 0% on 8 cases)" in result.err, result.err
    assert "expected fraud: 100% to 0% on 8 cases, CLEARLY WORSE" in cli("compare", "a", "b").out


def test_models_are_compared_in_one_table_under_one_judge(cli, write, serve):
    def script(request):
        if "verdict" in str(request["messages"]).lower():
            judges.add(request["model"])
            return reply('{"verdict": "pass"}')
        return reply("no") if request["model"] == "small" and number(request) < 7 else echo(request)

    judges = set()
    prices = {"prices": {"small": {"input": 1, "output": 1}, "large": {"input": 100, "output": 100}}}
    make_project(write, echo_cases(8), serve(script), {"scorers": ["exact", {"judge": "Polite"}]}, prices)
    found = cli("eval", "--model", "small", "--model", "large", "--json").json
    small, large = found["runs"]
    assert [(run["model"], run["passed"]) for run in found["runs"]] == [("small", 1), ("large", 8)]
    assert large["usage"]["cost"] == pytest.approx(100 * small["usage"]["cost"])
    assert (found["comparisons"][0]["verdict"], judges) == ("better", {"m"})
    assert cli("eval", "--resume", "small", "--json").json["model"] == "small"
    result = cli("eval", "--model", "large", "--model", "small", "--model", "other")
    header, *rows = result.out.splitlines()[:4]
    assert all(word in header for word in ("pass rate", "cost", "latency"))
    assert (result.status, "worse: -87.5 points" in rows[1], "inconclusive" in rows[2]) == (0, True, True)


def test_models_from_python_must_reach_the_function(folder):
    def answer(text, model):
        return text if model == "good" else "no"

    found = ratchet.compare_models(["bad", "good"], agent=answer, cases=echo_cases(2))
    assert list(found.frame().pass_rate) == [0, 1]
    with pytest.raises(ratchet.RatchetError, match="`model` parameter"):
        ratchet.compare_models(["a", "b"], agent=lambda text: text, cases=echo_cases(2))
    with pytest.raises(ratchet.RatchetError, match="each once"):
        ratchet.compare_models(["a", "a"], agent=answer, cases=echo_cases(2))
