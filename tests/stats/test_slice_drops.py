import random

from ratchet.cases import Case
from ratchet.records import ExpectedCall
from ratchet.slices import slices_of
from ratchet.stats.paired import Pair
from ratchet.stats.slice_drops import compare_slices


def pairs(losses=0, wins=0, ties=0):
    return [Pair([1], [0])] * losses + [Pair([0], [1])] * wins + [Pair([1], [1])] * ties


def worse(slices, **options):
    return [found.name for found in compare_slices(slices, **options) if found.worse]


def test_the_drop_comes_first_with_its_rates():
    first, second = compare_slices({"ok": pairs(wins=40, ties=100), "fraud": pairs(losses=8, ties=2)})
    assert (first.name, first.before, first.after, first.worse, second.worse) == (
        "fraud",
        1,
        0.2,
        True,
        False,
    )
    assert abs(first.p_value - 0.5**8) < 1e-9


def test_other_slices_raise_the_bar_only_if_they_could_have_been_significant():
    assert worse({"rare": pairs(losses=5)} | {f"tiny {n}": pairs(1, 1, 50) for n in range(40)}) == ["rare"]
    assert worse({"rare": pairs(losses=5)} | {f"large {n}": pairs(9, 9) for n in range(3)}) == []


def test_errors_count_against_the_new_agent_and_a_margin_is_allowed():
    assert worse({"a": [Pair([1], [None])] * 6}) == ["a"]
    slight = {"a": pairs(losses=8, ties=192)}
    assert (worse(slight), worse(slight, margin=0.05)) == (["a"], [])


def test_among_many_unchanged_slices_one_is_rarely_called_worse():
    rng = random.Random(0)

    def noise():
        return [Pair([rng.randint(0, 1)], [rng.randint(0, 1)]) for _ in range(24)]

    assert sum(bool(worse({str(n): noise() for n in range(12)})) for _ in range(60)) <= 3


def test_tags_labels_fields_and_tools_are_slices_but_free_answers_are_not():
    labelled = [Case(str(n), "", "Fraud" if n < 1 else "ok", tags=("eu",)) for n in range(4)]
    assert {k: len(v) for k, v in slices_of(labelled).items()} == {
        "tag eu": 4,
        "expected fraud": 1,
        "expected ok": 3,
    }
    fields = [Case(str(n), "", {"id": n, "urgent": True}, (ExpectedCall("refund"),)) for n in range(4)]
    assert sorted(slices_of(fields)) == ["call refund = expected urgent=true"]
