import pytest

from ratchet.facts.coding import command_failed, failure_line, is_edit, program, runs_tests
from ratchet.records import Step, ToolCall
from tests.analyzer.shop import exchange, judged, report_of


def shell(command, output="", failed=False):
    return exchange("bash", {"command": command}, output, "tool_error" if failed else None)


@pytest.mark.parametrize(
    ("command", "name", "edits", "tests"),
    [
        ("cd /app && DEBUG=1 python -m pytest tests -x | tail", "pytest", False, True),
        ("timeout 60 ./tests/runtests.py admin", "runtests.py", False, True),
        ("npm test", "npm test", False, True),
        ("cat tests/test_a.py 2>/dev/null", "cat", False, False),
        ("grep -rn 'a > b; pytest' .", "grep", False, False),
        ("sed -n 1,9p a.py", "sed", False, False),
        ("sed -i 's/a/b/' a.py", "sed", True, False),
        ("cat <<'EOF' > a.py\nimport os\npytest\nEOF", "cat", True, False),
        ("git apply fix.diff && go test ./...", "go test", True, True),
        ("python3 - <<EOF\nopen('a', 'w').write('b')\nEOF", "python", True, False),
    ],
)
def test_what_a_command_does(command, name, edits, tests):
    call = ToolCall("Bash", {"command": command})
    assert (program(command), is_edit(call), runs_tests(call)) == (name, edits, tests)


def test_an_argument_list_is_a_command_and_an_editors_view_is_no_edit():
    assert runs_tests(ToolCall("shell", {"command": ["bash", "-lc", "cargo test"]}))
    editor = [ToolCall("str_replace_editor", {"command": verb, "path": "a"}) for verb in ("view", "create")]
    assert list(map(is_edit, editor)) == [False, True]


@pytest.mark.parametrize(
    ("output", "line"),
    [
        (
            "Traceback:\n  x\nModuleNotFoundError: No module named 'abc'",
            "ModuleNotFoundError: No module named *",
        ),
        ("cat: src/a.py: No such file or directory", "cat: * No such file or directory"),
        ("E  KeyError: 1\n=== 2 failed, 3 passed ===", "tests failed"),
        ("<returncode>1</returncode>\n<output>\n</output>", "non-zero exit status"),
    ],
)
def test_the_line_that_says_why_a_command_failed(output, line):
    assert failure_line(output, "cat") == line
    assert failure_line("<returncode>1</returncode>", "grep") == "no match"


def test_coding_failures_are_told_apart(folder):
    look, edit, good = shell("ls"), shell("sed -i s/a/b/ a.py"), shell("pytest", "3 passed")
    bad = shell("pytest | tail", "FAILED test_a.py::test_b")
    unapplied = exchange("Edit", {"file_path": "a.py"}, "String to replace not found", "tool_error")
    missing = shell("python a.py", "ImportError: cannot import name 'x'", failed=True)
    runs = {
        "Finished without changing any file": [look, shell("pwd"), shell("cat a.py")],
        "The last test run still failed": [edit, bad],
        "Changed files and never ran a test": [look, edit],
        "Did not run the tests after the last change": [good, edit],
        "An edit with `Edit` did not apply": [edit, good, unapplied],
        '`python` failed: "ImportError: cannot import name *"': [missing, edit, good],
    }
    ask = Step("user", "Fix it.")
    episodes = [
        judged(False, ask, *steps, case_id=f"{title}{n}") for title, steps in runs.items() for n in "123"
    ]
    report = report_of(folder, [*episodes, judged(True, ask, edit, good)])
    titles = {pattern.id: pattern.title for pattern in report.patterns}
    assert {(titles[f.pattern], f.case[:-1]) for f in report.failures} == {(title, title) for title in runs}


def test_running_a_check_again_after_each_edit_is_no_loop(folder):
    check = shell("python check.py", "wrong", failed=True)
    working = [step for name in "abc" for step in shell(f"sed -i s/a/b/ {name}.py") + check]
    episodes = [judged(None, working, id="working"), judged(None, check * 3, id="stuck")]
    (loop,) = [pattern for pattern in report_of(folder, episodes).patterns if pattern.kind == "loop"]
    assert [example.episode for example in loop.examples] == ["stuck"]


TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n'


@pytest.mark.parametrize(
    ("command", "output", "tests", "failed"),
    [
        ("bin/test sympy/core", "==== tests finished: 31 passed, in 0.4 seconds ====", True, False),
        ("bin/test | tail", "= tests finished: 30 passed, 1 exceptions, in 0.4 seconds =", True, True),
        ("./ci.sh", "Ran 4 tests in 0.1s\n\nFAILED (errors=1)", True, True),
        ("just all", "test result: ok. 8 passed; 0 failed", True, False),
        ("./ci.sh", "9 examples, 2 failures", True, True),
        ("./ci.sh", f"{TRACEBACK}=== 3 passed in 0.2s ===", True, False),
        ("python a.py 2>&1 | head", TRACEBACK, False, True),
        ("node a.js; echo done", "TypeError: x is null\n    at f (a.js:3:1)\ndone", False, True),
        ("cd logs && cat last.log", f"{TRACEBACK}=== 1 failed in 0.2s ===", False, False),
    ],
)
def test_what_a_command_printed_counts_too(command, output, tests, failed):
    call = ToolCall("bash", {"command": command})
    assert (runs_tests(call, output), command_failed(call, Step("tool", output))) == (tests, failed)


def test_a_traceback_behind_a_pipe_is_a_failed_command_and_any_runner_is_a_test(folder):
    steps = (
        shell("sed -i s/a/b/ a.py"),
        shell("python a.py | head", TRACEBACK),
        shell("bin/test", "Ran 2 tests in 1s"),
    )
    (pattern,) = report_of(folder, [judged(None, Step("user", "Fix it."), *steps)]).patterns
    assert pattern.title == '`python` failed: "KeyError: *"'
