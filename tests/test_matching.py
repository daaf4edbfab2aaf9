import pytest

from ratchet.matching import diff_calls, example_value, value_matches
from ratchet.records import ExpectedCall, ToolCall


@pytest.mark.parametrize(
    ("actual", "expected", "strict", "loose"),
    [
        (1.0, 1, True, True),
        (True, 1, False, False),
        ("7", 7, False, False),
        ("New  york.", "New York", False, True),
        ("1.5", "15", False, False),
        ("-5", "5", False, False),
        ([1, 2], [2, 1], False, False),
        ({"a": 2}, {"a": {"$any": [1, 2]}, "b": {"$any": [0], "$optional": True}}, True, True),
        ({"a": 1, "c": 1}, {"a": 1}, False, False),
    ],
)
def test_values(actual, expected, strict, loose):
    assert (value_matches(actual, expected), value_matches(actual, expected, loose=True)) == (strict, loose)
    assert value_matches(example_value(expected), expected)


def test_a_flexible_expectation_does_not_take_the_call_that_a_strict_one_needs():
    calls = [ToolCall("f", {"x": 1}), ToolCall("f", {"x": 2})]
    assert diff_calls(calls, [ExpectedCall("f"), ExpectedCall("f", {"x": 1})]) == []


def test_differences_go_down_to_the_argument():
    calls = [ToolCall("f", {"x": 9, "y": 9}), ToolCall("f", {"x": 1, "y": 9})]
    found = diff_calls(calls, [ExpectedCall("f", {"x": 1, "y": 2}), ExpectedCall("g")])
    assert [(d.kind, d.tool, d.actual) for d in found] == [
        ("wrong", "f", 1),
        ("extra", "f", 0),
        ("missing", "g", None),
    ]
    assert found[0].arguments == (("wrong", "y", 2, 9),)
