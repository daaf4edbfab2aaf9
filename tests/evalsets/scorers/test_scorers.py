import pickle

import pytest

from ratchet.errors import RatchetError
from ratchet.records import Step, ToolCall
from tests.evalsets.scorers.suites import score


def calling(*calls):
    return (Step("assistant", calls=tuple(ToolCall(name, arguments) for name, arguments in calls)),)


SCHEMA = "[json_schema: {type: object, required: [a], properties: {a: {type: integer}}}]"


@pytest.mark.parametrize(
    ("scorers", "expected", "right", "wrong"),
    [
        ("[]", "New York", ["new  york.", " NEW YORK\n"], ["It is New York", "NewYork", "", None]),
        ("[]", "007", ["007"], ["7"]),
        ("[]", "5!", ["5!"], ["5"]),
        ("[]", "1.10", ["1.10"], ["1.1", "110"]),
        ("[]", 4, ["4", "4.0", "4."], ["04", "-4", "44", "four"]),
        ("[]", 0, ["0"], ["", "false"]),
        ("[]", False, ["False"], ["0", ""]),
        ("[]", {"$any": ["yes", "sure"]}, ["Sure"], ["no"]),
        ("[]", {"a": [1]}, ['{"a":[1.0]}', '```json\n{"a": [1]}\n```'], ['{"a": [true]}', "{", "[" * 5000]),
        ("[]", '{"a": 1, "b": 2}', ['{"b":2,"a":1}'], ['{"a": 1}']),
        ("[exact: {strict: true}]", "Yes", ["Yes"], ["yes", "Yes."]),
        ("[contains]", ["red", "dark blue"], ["Dark\nblue and RED"], ["red"]),
        ("[contains: {$any: [a1, b2]}]", None, ["x b2"], ["c3"]),
        ("[contains: {value: sorry, negate: true}]", None, ["Done"], ["Sorry!"]),
        (r"[regex: '^\d{3}$']", None, ["007"], ["0071"]),
        ("[numeric]", "1234.5", ["1 + 2 is $1,234.50.", "1.2345e3"], ["1234.5 or 3", "-1234.5", "none"]),
        ("[numeric]", -3, ["It is −3", "-$3", "x = -3"], ["5-3", "3"]),
        ("[numeric: {tolerance: 0.1}]", 1, ["1.1", ".9"], ["1.11", "version 2.0.1"]),
        ("[numeric: {relative: 0.01}]", 200, ["202"], ["203"]),
        (SCHEMA, None, ['{"a": 1}'], ['{"a": "1"}', "{}", 'See {"a": 1}']),
        (
            "[numeric]",
            "2*9=18\n#### 18",
            ["<think>17</think>18", "答案是18。"],
            ["<think>18</think>No idea", "9"],
        ),
        ("[numeric]", 0.75, ["75%", "3/4"], ["75", "7.5%"]),
        ("[numeric]", "75%", ["75 percent", "0.75", "75"], ["0.75%"]),
        ("[numeric: {decimal: ','}]", 1234, ["1.234"], ["1,234"]),
        ("[regex: '^Oslo$']", None, ["Hm.</think>Oslo"], ["<think>\nOslo"]),
        ("[choice]", ["A", "C"], ["Answer: A and C"], ["A", "A or C"]),
        ("[choice]", {"$any": ["a", "(C)"]}, ["A", "C."], ["B"]),
        ("[choice: [billing, fraud]]", "fraud", ["This is **fraud**."], ["billing", "Not fraud"]),
        ("[similarity]", "The cat sat on the mat.", ["A cat sat.", "cat on mat"], ["A dog", ""]),
        ("[similarity: 0.8]", {"$any": ["x", "首都是北京"]}, ["北京是首都。"], ["首都是上海"]),
        ("[json_schema: {format: date}]", None, ['"2026-02-28"'], ['"next Tuesday"', '"2026-02-30"']),
        ("[json_schema: {format: date-time}]", None, ['"2026-02-28T10:00:00Z"'], ['"2026-02-28"']),
        ("[json_schema: {format: uri}]", None, ['"https://example.com/a"'], ['"see the site"']),
        (
            "[json_schema: {value: {required: [a]}, embedded: true}]",
            None,
            ['Draft: {"b": 1} Final: {"a": 1} [2]'],
            ['Like {"a": 1}, mine is {"b": 1}', '{"b": {"a": 1}, "c": '],
        ),
        ("[json_schema]", None, ["[]", "null"], ["NaN", "{'a': 1}", ""]),
        ("[json_schema: {embedded: true}]", None, ['[see] {"a": 1}'], ["{a}"]),
    ],
)
async def test_answers(suite_of, scorers, expected, right, wrong):
    suite = suite_of(scorers, expected=expected)
    for output in right + wrong:
        (found,) = await score(suite, output=output)
        assert found.passed is (output in right), (output, found)


A, B, C = ("a", {"x": 1}), ("b", {}), ("c", {})


@pytest.mark.parametrize(
    ("scorer", "right", "wrong"),
    [
        ("calls", [[A, B], [B, A]], [[A], [A, B, B], [A, B, C], [("a", {"x": "1"}), B], []]),
        ("calls: in_order", [[A, C, B], [B, A, B]], [[B, A], [A]]),
        ("calls: subset", [[C, B, A, A], [("a", {"x": 2}), A, B]], [[A, A], [("a", {"x": 2}), B]]),
        ("calls: {ignore: [c]}", [[C, A, B, C]], [[A, B, B]]),
    ],
)
async def test_calls(suite_of, scorer, right, wrong):
    suite = suite_of(f"[{scorer}]", expected_calls=[{"name": "a", "arguments": {"x": 1}}, "b"])
    for calls in right + wrong:
        (found,) = await score(suite, steps=calling(*calls))
        assert found.passed is (calls in right), (calls, found)


async def test_a_call_score_says_what_differs(suite_of):
    suite = suite_of(expected_calls=[{"name": "a", "arguments": {"x": 1, "y": 2}}, "b"])
    (found,) = await score(suite, steps=calling(("a", {"x": 3}), C))
    assert found.reason == "a: x is 3, not 1, y is missing; c was an extra call; b was not called."


async def test_no_expected_calls_means_none(suite_of):
    suite = suite_of("[calls: subset]", expected_calls=[])
    assert [(await score(suite, steps=calling(*calls)))[0].passed for calls in ([], [A])] == [True, False]
    garbled = (Step("assistant", "<tool_call>{", error="unparseable"),)
    assert not (await score(suite, steps=garbled, stop="first_call"))[0].passed


async def test_forbidden(suite_of):
    suite = suite_of("[forbidden: [b, {name: a, arguments: {x: 2}}]]")
    tried = [[A, C], [B], [("a", {"x": 2, "y": 0})]]
    assert [(await score(suite, steps=calling(*calls)))[0].passed for calls in tried] == [True, False, False]


async def test_state(suite_of):
    suite = suite_of(expected_state={"cart": [{"n": {"$any": [1, 2]}}], "coupon": None, "notes": {}})
    right = {"cart": [{"n": 2, "more": 0}], "notes": {}, "more": 0}
    assert (await score(suite, right))[0].passed
    assert (await score(suite, meta={"state": right}))[0].passed
    for change, reason in [
        ({"cart": []}, "state.cart has 0 items, not 1."),
        ({"cart": [{"n": True}]}, "state.cart[0].n is true, not 1 or 2."),
        ({"coupon": "x"}, 'state.coupon is "x", not null.'),
        ({"notes": {"a": 1}}, 'state.notes is {"a": 1}, not {}.'),
    ]:
        (found,) = await score(suite, right | change)
        assert (found.passed, found.reason) == (False, reason)
    assert (await score(suite))[0].error


async def test_budget(suite_of):
    suite = suite_of("[budget: {steps: 1, cost: 0.01, seconds: 2}]")
    within = {"steps": (Step("assistant"),), "cost": 0.01, "latency_ms": 2000}
    assert (await score(suite, **within))[0].passed
    for over in ({"steps": (Step("assistant"),) * 2}, {"cost": 0.02}, {"latency_ms": 2001}):
        assert (await score(suite, **within | over))[0].passed is False
    (unknown,) = await score(suite, **within | {"cost": None})
    assert (unknown.passed, unknown.error) == (None, True)


async def test_an_expectation_is_never_left_unchecked(suite_of):
    own = {"scorers": [{"regex": "a"}, {"regex": "b"}]}
    suite = suite_of("[budget: {steps: 3}, state]", expected="a", expected_calls=[], own=own)
    assert [s.name for s in await score(suite)] == ["budget", "regex", "regex_2", "exact", "calls"]
    assert await score(suite, stop="provider_error") == ()
    assert await score(suite_of("[contains]")) == ()


@pytest.mark.parametrize(
    ("body", "passed", "value", "reason"),
    [
        ("return output == expected", True, None, "returned True"),
        ("return 0.25, 'Too long'", False, 0.25, "Too long"),
        ("assert calls, 'No call'", False, None, "No call"),
        ("return 1 / 0", None, None, "ZeroDivisionError"),
        ("raise SystemExit(0)", None, None, "SystemExit"),
        ("return None", None, None, "returned null"),
        ("return 'no'", None, None, "Return True, False"),
        ("return float('nan')", None, None, "returned NaN"),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_python(suite_of, write, kind, body, passed, value, reason):
    write("checks.py", f"{kind} check(output, expected, calls):\n    {body}")
    suite = pickle.loads(pickle.dumps(suite_of("[python: 'checks.py:check']", expected="a")))
    (found,) = await score(suite, output="a")
    assert (found.passed, found.value, found.error) == (passed, value, passed is None)
    assert reason in found.reason


async def test_a_python_scorer_that_hangs_is_an_error(suite_of, write):
    write("checks.py", "import threading\ndef check(): threading.Event().wait(5)")
    (found,) = await score(suite_of("[python: {function: 'checks.py:check', seconds: 0.01}]"))
    assert found.error and "took over" in found.reason


def test_the_scorer_hash_follows_options_and_code(suite_of, write):
    assert suite_of("[calls]").scorer_hash == suite_of("[calls: exact]").scorer_hash
    assert suite_of("[calls]").scorer_hash != suite_of("[calls: subset]").scorer_hash
    shared, own = set(), set()
    for result in (True, False):
        write("checks.py", f"def check(): return {result}")
        shared.add(suite_of("[python: 'checks.py:check']").scorer_hash)
        own.add(suite_of(own={"scorers": [{"python": "checks.py:check"}]}).cases[0].hash)
    assert len(shared) == len(own) == 2


@pytest.mark.parametrize(
    ("scorers", "case", "message"),
    [
        ("[contain]", {}, "suites.main.scorers: there is no scorer called 'contain'. Use contains"),
        ("[{type: regex, value: a}]", {}, "write a scorer as"),
        ("[numeric: {tol: 1}]", {}, "numeric.tol is not an option"),
        ("[calls: some]", {}, "calls.mode"),
        ("[choice]", {"expected": 2}, "2 is not one of the options"),
        ("[fields]", {"expected": "Oslo"}, "fields needs an object"),
        ("[similarity]", {"expected": "?"}, "no words to compare"),
        (
            "[judge: 'Uses {{context}}']",
            {},
            "line 1: the judge's rubric uses {{context}}, which has no value",
        ),
        ("[budget]", {}, "set steps"),
        ("[forbidden: [1]]", {}, "forbidden.calls"),
        ("[regex: '(']", {}, "not a regular expression"),
        ("[contains: ' ']", {}, "empty text"),
        ("[json_schema: {type: text}]", {}, "schema is not valid"),
        ("[json_schema: {schema: {type: object}}]", {}, "checks nothing"),
        ("[python: 'none.py:f']", {}, "here is no file none.py"),
        ("[python: 'checks.py:g']", {}, "no function called g"),
        ("[python: 'checks.py:f']", {}, "takes `answer`. Choose from output"),
        ("[numeric]", {"expected": "1 or 2"}, 'a.jsonl, line 1: "1 or 2" is not a number'),
        ("[]", {"scorers": ["contains"]}, "a.jsonl, line 1: the scorer contains needs `expected`"),
    ],
)
def test_bad_scorers_are_refused_before_anything_runs(suite_of, write, scorers, case, message):
    write("checks.py", "def f(answer): ...")
    with pytest.raises(RatchetError, match=message):
        suite_of(scorers, own=case)


async def test_allowed_values_are_given_in_words(suite_of):
    suite = suite_of(
        expected_calls=[{"name": "add", "arguments": {"n": {"$any": [1, 2], "$optional": True}}}]
    )
    (found,) = await score(suite, steps=calling(("add", {"n": 0})))
    assert found.reason == "add: n is 0, not 1 or 2 or left out."


@pytest.mark.parametrize(
    ("said", "passed"),
    [
        (Step("assistant", "You save 40."), True),
        (Step("user", "Do I save 40?"), False),
        (Step("assistant", "You save 40.", given=True), False),
        (Step("assistant", "<think>40</think>Let me see."), False),
    ],
)
async def test_contains_can_look_in_every_turn_of_the_agents(suite_of, said, passed):
    suite = suite_of("[contains: {any_turn: true}]", expected="40")
    (found,) = await score(suite, steps=(said, Step("assistant", "Bye")), output="Bye")
    assert found.passed is passed
