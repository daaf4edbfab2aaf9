import json

import pytest

from ratchet.cases import Case
from ratchet.evalsets.duplicates import near_duplicates, rewordings, with_shared_units
from tests.support.wordings import ENGLISH, GERMAN, UNPUNCTUATED, quiz


def cases_from(rows):
    return [Case(str(n), **row) for n, row in enumerate(rows)]


def units(cases):
    return len({case.unit for case in with_shared_units(cases)})


@pytest.mark.parametrize("wordings", [ENGLISH, GERMAN, UNPUNCTUATED])
def test_each_question_is_one_unit_whatever_surrounds_it(wordings):
    found = near_duplicates(cases_from(quiz(wordings)))
    assert [(len(same), len({case.expected for case in same})) for same in found] == [(len(wordings), 1)] * 16


@pytest.mark.parametrize("answers", [[None], ["yes", "no"]])
def test_courtesies_are_known_without_distinct_answers(answers):
    rows = [row | {"expected": answers[n // 10 % len(answers)]} for n, row in enumerate(quiz())]
    assert units(cases_from(rows)) == 16


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("How do I reset my password?", "HOW CAN I RESET MY PASSWORD", True),
        ("How do I reset my password?", "How do I reset my pasword?", True),
        ("How do I reset my password?", "How do I reset my password? Sent from my phone", True),
        ("我的订单在哪里？", "你好，我的订单在哪里？", True),
        ("Refund order A17, it came broken", "Refund order A18, it came broken", False),
        ("Send $20 to my landlord today", "Send $20.50 to my landlord today", False),
        ("Send five dollars to my landlord today", "Send nine dollars to my landlord today", False),
        ("Book me a flight to Paris for next week", "Book me a flight to Rome for next week", False),
        ("What is 2 + 2?", "What is 2 * 2?", False),
        ("Play music", "Play jazz music", False),
        ("?", "!", False),
    ],
)
def test_pairs_with_the_same_label(one, other, same):
    assert units([Case("a", one, "label"), Case("b", other, "label")]) == (1 if same else 2)


def test_templates_with_another_name_stay_apart():
    verbs = ["book", "cancel", "move", "price", "rate", "find", "share", "print"]
    cities = ["Oslo", "Lima", "Rome", "Baku", "Kyiv"]
    rows = [{"input": f"Please {v} my trip to {city}", "expected": v} for v in verbs for city in cities]
    assert units(cases_from(rows)) == 40


@pytest.mark.parametrize("difference", [{"expected": "b"}, {"vars": {"plan": "pro"}}, {"state": {"n": 1}}])
def test_another_answer_or_setting_is_another_case(difference):
    other = Case("b", "Hi, what is my limit?", **{"expected": "a"} | difference)
    assert units([Case("a", "What is my limit?", "a"), other]) == 2


def test_a_group_takes_in_its_rewordings_but_never_another_group():
    texts = {"one": "What is my limit?", None: "Hi, what is my limit?", "two": "What is my limit? Thanks"}
    cases = with_shared_units([Case(text, text, group=group) for group, text in texts.items()])
    assert [case.unit for case in cases] == ["one", "one", "two"]


def test_rewordings_of_known_cases_are_found_in_plain_texts():
    texts = ["Hello! Where is order 12? Thanks", "Where is order 13?", "where is order 12?"]
    assert rewordings(texts, [Case("a", "Where is order 12?", "shipped")]) == {texts[0], texts[2]}


def test_check_names_them_and_no_case_moves(cli, write):
    write("quiz.jsonl", quiz())
    checked = cli("cases", "check", "quiz.jsonl", "--json").json
    assert [len(same) for same in checked["near_duplicates"]] == [10] * 16
    assert "Near-duplicates cross the splits" in checked["warnings"][-1]
    listed = cli("cases", "list", "quiz.jsonl", "--json").json
    for case in listed[:10]:
        write("alone.jsonl", [{"input": case["input"], "expected": case["expected"]}])
        assert cli("cases", "list", "alone.jsonl", "--json").json == [case]


def test_most_real_requests_of_one_intent_stay_apart(shared):
    data = json.loads((shared / "evalsets/clinc/data_small.json").read_text())
    cases = [Case(str(n), *row) for n, row in enumerate(data["test"][:480])]  # 16 intents
    assert 0.75 * len(cases) < units(cases) < len(cases)
