import pytest

import ratchet
from ratchet.analyzer.report import Report, Scope
from ratchet.errors import RatchetError
from ratchet.evalsets.judges.reviewing import (
    labels_by_author,
    remove_label,
    save_comment,
    save_label,
)
from ratchet.evalsets.judges.sample import review_sample, sample_progress
from ratchet.evalsets.traffic.conversion import correction_of
from ratchet.records import Score
from ratchet.stats.rates import wilson
from tests.dashboard.reviewed import conversation, human_scores, write_judged, write_traffic


def test_saving_again_adds_nothing_and_keeps_the_reason(store):
    write_traffic(store, 1)
    for _ in range(2):
        save_comment(store, "live-0", "odd")
        save_label(store, "live-0", False, "wrong day", "Tuesday")
    save_label(store, "live-0", False)
    assert len(human_scores(store, "live-0")) == 3
    assert store.episode("live-0").label().reason == "wrong day"


def test_a_label_outranks_one_from_a_clock_that_was_ahead(store):
    write_traffic(store, 1)
    store.write(scores=[("live-0", Score("label", True, source="label", at=4e9))])
    save_label(store, "live-0", False)
    assert store.query("SELECT outcome FROM episodes") == [{"outcome": "failed"}]


def test_a_pass_withdraws_the_correction_and_removal_keeps_comments(store):
    write_judged(store, count=2)
    save_comment(store, "judged-1", "odd")
    save_label(store, "judged-1", False, correction="Tuesday")
    assert correction_of(store.episode("judged-1")) == "Tuesday"
    with pytest.raises(RatchetError, match="goes with a fail"):
        save_label(store, "judged-1", True, correction="Monday")
    save_label(store, "judged-1", True)
    assert correction_of(store.episode("judged-1")) == ""
    remove_label(store, "judged-1")
    assert human_scores(store, "judged-1") == [("feedback", None, "odd")]
    assert store.episode("judged-1").outcome == "failed"


def rate(store, **filters):
    summary = Report(store, Scope(**filters), store.project.config).summary
    return summary.pass_rate, summary.interval


def test_only_a_random_sample_gives_analyze_a_pass_rate(store, cli):
    write_traffic(store)
    sample = review_sample(store, "live")
    for name in [f"live-{n}" for n in range(0, 200, 8) if f"live-{n}" not in sample] + sample[21:]:
        save_label(store, name, False)
    assert ratchet.analyze().pass_rate is None
    assert "A pass rate comes from the random sample" in cli("analyze").out
    assert "sampled" not in cli("analyze", "--json").json
    for n, name in enumerate(sample[:20]):
        save_label(store, name, n >= 4)
    store.write(episodes=[conversation(n, stop="crashed") for n in range(200, 210)])
    assert rate(store) == (0.8, pytest.approx(wilson(16, 20)))
    assert sample_progress(store, "live").estimate == (0.8, pytest.approx(wilson(16, 20)))


def test_no_filter_makes_picked_labels_count(store):
    write_traffic(store)
    picked = [f"live-{n}" for n in range(0, 200, 8)]
    for name in picked:
        save_label(store, name, False)
    assert rate(store, episodes=picked) == (None, None)


def test_cant_tell_leaves_no_gap_and_widens_the_interval(store):
    write_traffic(store)
    for name, verdict in zip(
        review_sample(store, "live"), [None] * 5 + [True] * 15 + [False] * 5, strict=False
    ):
        save_label(store, name, verdict)
    expected = 0.75, pytest.approx((wilson(15, 25)[0], wilson(20, 25)[1]))
    assert rate(store) == expected
    assert sample_progress(store, "live").estimate == expected


def test_cant_tell_withdraws_only_the_authors_verdict(store):
    write_traffic(store, 1)
    save_label(store, "live-0", True, author="ana")
    save_label(store, "live-0", False, author="bo")
    assert store.episode("live-0").outcome == "failed"
    save_label(store, "live-0", None, author="bo")
    given = labels_by_author(store.episode("live-0"))
    assert {author: label.passed for author, label in given.items()} == {"ana": True, "bo": None}
    assert store.episode("live-0").outcome == "passed"


def test_nobody_removes_anothers_label_but_anyone_an_unsigned_one(store):
    write_traffic(store, 1)
    save_label(store, "live-0", True)
    save_label(store, "live-0", False, author="ana")
    remove_label(store, "live-0", "bo")
    with pytest.raises(RatchetError, match="Only ana can remove"):
        remove_label(store, "live-0", "bo")
    assert store.query("SELECT author, passed FROM scores") == [{"author": "ana", "passed": False}]


def test_a_run_that_is_labelled_in_full_has_a_rate_however_it_was_gone_through(store):
    write_traffic(store, 4)
    for n in range(4):
        save_label(store, f"live-{n}", n > 0)
    assert ratchet.analyze().pass_rate == 0.75
    review_sample(store, "live")
    progress = sample_progress(store, "live")
    assert (progress.needed, progress.estimate.rate) == (0, 0.75)
