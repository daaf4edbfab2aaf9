import pytest

from ratchet.analyzer import browse
from ratchet.analyzer.episode_search import EpisodeSearch, find
from ratchet.analyzer.report import Report
from ratchet.analyzer.scope import Scope
from ratchet.config import Project
from ratchet.recorder.store.store import Store
from ratchet.records import Run, Score, Step
from tests.analyzer.shop import exchange
from tests.dashboard.traces import attempt, write_refunds


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    store = Store(Project.load(tmp_path_factory.mktemp("browse"), required=False))
    episodes = [attempt(f"a{n}", "a", f"c{n}", n % 3 == 0, tags=(f"t{n % 2}",)) for n in range(30)]
    episodes += [attempt(f"b{n}", "b", f"c{n}", n < 2) for n in range(30)]
    episodes += [
        attempt("retried", "other", "c1", False),
        attempt("retry", "other", "c1", False, supersedes="retried"),
        attempt("namesake", "other", "c2", True, steps=(Step("user", "100% unrelated, O'Hare"),)),
    ]
    store.write(runs=[Run(name, name, "import") for name in ("a", "b", "other")], episodes=episodes)
    return store


def ids(store, scope=None, among_first=None, text="", everywhere=False, **options):
    found = find(store, scope or Scope(), EpisodeSearch(q=text, deep=everywhere, **options), among_first)
    return len(found), found


def test_lists_keep_their_order_unless_sorted(filled):
    scope = Scope(runs=["a"])
    assert ids(filled, scope) == (30, [f"a{n}" for n in range(30)])
    assert ids(filled, scope, outcome="passed", descending=True)[1][:2] == ["a27", "a24"]
    assert ids(filled, case="c1") == (3, ["a1", "b1", "retry"])
    assert ids(filled, sort="steps")[1][0] == "namesake"


def test_search_is_literal_and_ignores_case(filled):
    assert ids(filled, text="o'hare") == ids(filled, text="%") == (1, ["namesake"])
    assert ids(filled, text="_") == ids(filled, text="' OR true --") == (0, [])
    assert ids(filled, text="done")[0] == 0
    assert (
        ids(filled, text="DONE", everywhere=True)[0] == ids(filled, text="amount", everywhere=True)[0] == 61
    )


def test_search_needs_all_words_in_any_order_and_covers_tool_errors_and_comments(store):
    broken = (Step("user", "Refund my kettle"), *exchange("refund", {}, "Gateway timed out", "tool_error"))
    store.write(
        runs=[Run("a")], episodes=[attempt("x", "a", "c", False, steps=broken), attempt("y", "a", "d", True)]
    )
    store.write(scores=[("y", Score("comment", reason="Oddly terse", source="feedback", at=1.0))])
    for text in ("KETTLE refund", "gateway  kettle", '"timed out" my'):
        assert ids(store, text=text) == (1, ["x"])
    assert ids(store, text="terse oddly") == (1, ["y"])
    assert ids(store, text="kettle terse") == ids(store, text='"out timed"') == (0, [])


def test_a_search_can_stop_early_and_folds_any_alphabet(filled, store):
    assert ids(filled, text="done refund", everywhere=True, among_first=2) == (2, ["a0", "a1"])
    steps = (Step("user", "Верните ЧАЙНИК (a+b)"),)
    store.write(runs=[Run("a")], episodes=[attempt("x", "a", "c", False, steps=steps)])
    assert ids(store, text='"чайник (A+B)" верните') == (1, ["x"])
    assert ids(store, text="a.b") == (0, [])


def test_a_report_on_one_tools_episodes_agrees_with_a_fresh_analysis(store):
    write_refunds(store)
    config = store.project.config
    narrowed = Report(store, Scope(), config).narrowed(Scope(tool="get_user"))
    fresh = Report(store, Scope(tool="get_user"), config)
    assert narrowed.summary.episodes == 20
    assert narrowed.patterns and (narrowed.patterns, narrowed.failures) == (fresh.patterns, fresh.failures)
    assert narrowed.sizes("run") == {point.key: point.summary.episodes for point in fresh.trend("run")}


def test_search_reaches_the_end_of_a_long_error(store):
    traceback = "Traceback\n" + "  File x.py\n" * 100 + "KeyError: kettle"
    steps = exchange("run", {}, traceback, "tool_error")
    store.write(runs=[Run("a")], episodes=[attempt("x", "a", "c", False, steps=tuple(steps))])
    assert ids(store, text="keyerror") == (1, ["x"])


def test_search_reaches_the_end_of_a_long_request(store):
    steps = (Step("user", "Read this. " * 100 + "Refund the kettle."), Step("user", "And the toaster."))
    store.write(runs=[Run("a")], episodes=[attempt("x", "a", "c", False, steps=steps)])
    assert (ids(store, text="kettle"), ids(store, text="toaster")) == ((1, ["x"]), (0, []))


def test_a_request_that_only_starts_alike_is_another_task(store):
    def asked(episode_id, passed, end):
        return attempt(episode_id, episode_id, "c", passed, steps=(Step("user", "x" * 600 + end),))

    episodes = [asked("own", False, "a"), asked("same", True, "a"), asked("other", True, "b")]
    store.write(runs=[Run(episode.id) for episode in episodes], episodes=episodes)
    assert browse.passing_attempt(store, episodes[0]) == "same"


def test_a_passing_attempt_is_of_the_same_task(filled):
    assert browse.passing_attempt(filled, filled.episode("a1")) == "b1"
    assert browse.passing_attempt(filled, filled.episode("a2")) is None  # another data set has a case c2


def test_runs_without_a_suite_repeat_each_other_if_their_cases_are_the_same(filled):
    states = {state.run.id: state for state in browse.run_states(filled)}
    assert {name: state.episodes for name, state in states.items()} == {"a": 30, "b": 30, "other": 2}
    assert states["a"].repeats(states["b"])
    assert not states["a"].repeats(states["other"])
    assert browse.facets(filled, ["a"]) == (["t0", "t1"], ["refund"], False)


def test_a_version_changes_with_its_own_run_only(store):
    def versions():
        return {state.run.id: (state.version, state.labels) for state in browse.run_states(store)}

    store.write(
        runs=[Run("a"), Run("b")], episodes=[attempt("x", "a", "c", False), attempt("y", "b", "c", False)]
    )
    before = versions()
    store.write(scores=[("x", Score("comment", reason="hm", source="feedback", at=1.0))])
    assert versions() == before
    store.write(scores=[("x", Score("label", True, source="label", at=1.0))])
    assert versions()["a"][0] == before["a"][0]
    assert versions()["a"][1] != before["a"][1]
    store.write(scores=[("x", Score("calls", True, at=2.0))])
    assert versions()["a"][0] != before["a"][0]
    assert versions()["b"] == before["b"]
