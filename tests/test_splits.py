from collections import Counter

import pytest

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import load_suite
from ratchet.records import Episode
from ratchet.splits import conversation_split


@pytest.fixture
def splits(write):
    def load(rows, settings=""):
        write("ratchet.yaml", f"suites: {{main: {{cases: a.jsonl, {settings}}}}}")
        write("a.jsonl", rows)
        return [case.split for case in load_suite(Project.load()).cases]

    return load


def requests(count):
    return [{"input": f"Request {n}"} for n in range(count)]


def test_shares_hold_and_adding_cases_moves_none(splits):
    many = splits(requests(2000))
    shares = {split: count / 2000 for split, count in Counter(many).items()}
    assert shares == pytest.approx({"train": 0.3, "validation": 0.2, "holdout": 0.5}, abs=0.03)
    assert splits(requests(50)[::-1]) == many[49::-1]


def test_the_hash_never_changes(splits):
    """A new one would move users' train cases into their holdout."""
    assert "".join(split[0] for split in splits(requests(20))) == "hvthvvhtvhvthhhthhhh"


def test_only_the_folded_input_or_the_group_counts(splits):
    edited = [{"input": f" REQUEST\t{n} ", "id": n, "expected": "x"} for n in range(50)]
    assert splits(edited) == splits(requests(50))
    grouped = splits([row | {"group": n // 10} for n, row in enumerate(requests(200))])
    assert all(len(set(grouped[start : start + 10])) == 1 for start in range(0, 200, 10))
    assert len(set(grouped)) == 3


def test_shares_can_be_set_and_an_explicit_split_wins(splits):
    rows = [*requests(20), {"input": "Mine", "split": "train"}]
    assert splits(rows, "splits: {train: 0, validation: 0, holdout: 1}") == ["holdout"] * 20 + ["train"]
    with pytest.raises(RatchetError, match="add up to 1"):
        splits(rows, "splits: {train: 0.6}")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"input": "Hi you"}, {"input": "hi  YOU"}),
        ({"input": "Hi", "group": "a"}, {"input": "Hi", "group": "b"}),
        ({"input": "Hi", "group": "a"}, {"input": "Bye", "group": "a"}),
    ],
)
def test_straddling_splits_is_refused(splits, one, other):
    with pytest.raises(RatchetError, match=r"line 1 and a.jsonl, line 2 .* train and the other in holdout"):
        splits([one | {"split": "train"}, other | {"split": "holdout"}])


def test_the_conversations_of_one_user_or_one_task_share_a_split():
    for shared in ({"meta": {"user_id": 7}}, {"case_id": "refund"}, {"group": "g"}):
        alike = [Episode(**{"case_id": f"chat {n}"} | shared) for n in range(20)]
        assert len(set(map(conversation_split, alike))) == 1
    splits = [conversation_split(Episode(str(n))) for n in range(1000)]
    assert [round(splits.count(name), -2) for name in ("train", "validation", "holdout")] == [300, 200, 500]
    assert {conversation_split(Episode(split="holdout")) for _ in range(20)} == {"holdout"}
