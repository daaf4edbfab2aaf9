"""What a coding agent did in its shell and editor.

`coding` facts have the keys `no_change`, `untested`, `stale_tests` and `failing_tests`. The helpers tell the
other facts which calls run a command and which edit a file.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ratchet.facts.fact import Fact, clip, last_turn
from ratchet.records import CallResult, Episode, Step, ToolCall

NO_MATCH = "no match"

_SHELL_TOOL = re.compile(r"bash|shell|exec|terminal|command|cmd|^(?:run|sh)$", re.IGNORECASE)
_EDIT_TOOL = re.compile(
    r"^(?:(?:multi|notebook)?edit|write|create|insert|replace)$|str_replace|apply_(?:patch|diff)|editor"
    r"|(?:edit|write|create)_(?:to_)?file|file_(?:edit|write)",
    re.IGNORECASE,
)
_HEREDOC = re.compile(
    r"<<-?\s*['\"]?(\w+)['\"]?([^\n]{0,300})\n.*?(?:^\s*\1\s*$|\Z)", re.DOTALL | re.MULTILINE
)
_QUOTED = re.compile(r"""'[^']*'|(?<!\\)"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_SEPARATOR = re.compile(r"&&|\|\||[;\n]")
_PREAMBLE = re.compile(r"^(?:[\s(]+|\w+=\S*|(?:sudo|time|env|npx|timeout \S+|(?:uv|poetry) run)\s)+")
_SEARCHES = ("grep", "egrep", "rg", "git grep", "which", "test")  # these fail when they find nothing
_VIEWERS = (*_SEARCHES, "cat", "head", "tail", "sed", "awk", "nl", "less", "find", "git", "diff", "curl")
_SETUP = ("cd", "export", "source", ".", "set", "echo", "")
_SUBCOMMANDS = ("git", "npm", "yarn", "pnpm", "cargo", "go", "pip", "docker", "make", "dotnet")
_EDITS = re.compile(
    r"(?:sed|perl)\b.* -\w*i"
    r"|(?:patch|apply_patch|git apply|edit|create|insert|tee|mv|cp|str_replace\w*)\b(?! view)"
    r"|(?:cat|echo|printf)\b.*(?<![\d&])>\s*(?!/dev/|&)"
)
_WRITES_FILE = re.compile(r"""\.write(?:_text|lines|FileSync)?\(""")
_TESTS = re.compile(
    r"(?:\S*/)?(?:pytest|py\.test|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|run_?tests\S*)(?: |$)"
    r"|\S*(?:npm|yarn|pnpm|cargo|go|make|mvn|gradlew?|dotnet|bun) (?:run )?(?:test|check)"
    r"|\S*(?:python|node|ruby|bash)[\d.]* (?:-\S+ )*(?:\S*(?:test|repro|check|verif)|manage\.py test)"
)
_TESTS_FAILED = re.compile(
    r"^(?:FAILED\b|FAIL\b|=* ?(?:\d+ passed, )?[1-9]\d* (?:failed|errors? in)\b|Tests: +[1-9]\d* failed"
    r"|.{0,40}tests finished: .*\b[1-9]\d* (?:failed|exceptions)|test result: FAILED"
    r"|--- FAIL: | *[1-9]\d* failing$"
    r"|\d+ (?:examples?|runs?), (?:\d+ assertions?, )?[1-9]\d* failures?|Tests run: \d+, Failures: [1-9])",
    re.MULTILINE,
)
# The summaries of pytest, unittest, SymPy, Jest, Vitest, Mocha, Cargo, Go, RSpec, Minitest and JUnit.
_TEST_SUMMARY = re.compile(
    r"^(?:=* ?\d+ (?:passed|failed|errors?)\b.* in \d|Ran \d+ tests? in \d|.{0,40}tests finished: \d"
    r"| *Tests:? +\d+ (?:passed|failed)| *\d+ passing \(|test result: \w+\. \d"
    r"|(?:ok|FAIL) *\t\S+\t|--- (?:PASS|FAIL): "
    r"|\d+ (?:examples?|runs?), (?:\d+ assertions?, )?\d+ failures?|Tests run: \d+, Failures: )",
    re.MULTILINE,
)
_TRACEBACK = re.compile(
    r"^(?:Traceback \(most recent call last\):|Exception in thread |panic: |thread '.*' panicked at"
    r"|\w*Error: .*\n +at .*:\d+)",
    re.MULTILINE,
)
_EXCEPTION = re.compile(r"^(?:E +)?(?:\w+\.)*(\w*(?:Error|Exception)\b.*)", re.MULTILINE)
_COMPLAINT = re.compile(
    r"^.{0,200}\b(?:error|fatal|failed|not found|no such|no module|denied|cannot|can't|invalid"
    r"|timed out)\b.*",
    re.IGNORECASE | re.MULTILINE,
)
_WRAPPER = re.compile(
    r"<returncode>.*?</returncode>|</?(?:output|warning)\w*>|^Exit code:? \d+", re.MULTILINE
)
_NAMES = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*"|`[^`]*`)|\S*[/\\]\S*|\b\w+\.[a-z]{1,4}\b""")


def command_of(call: ToolCall) -> str | None:
    """The shell command that a call runs, if it runs one."""
    command = call.arguments and (call.arguments.get("command") or call.arguments.get("cmd"))
    if not command or not _SHELL_TOOL.search(call.name):
        return None
    if isinstance(command, list):  # such as ["bash", "-lc", "ls"]
        words = [str(word) for word in command]
        return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else " ".join(words)
    return command if isinstance(command, str) else None


@lru_cache(256)  # several facts ask about each command
def _statements(command: str) -> tuple[str, ...]:
    """The commands of a command line, less what is quoted, here-documents and variables set for them."""
    bare = _QUOTED.sub("''", _HEREDOC.sub(r"\2", command[:20_000]))
    return tuple(_PREAMBLE.sub("", part[:300]).strip() for part in _SEPARATOR.split(bare))


def program(command: str) -> str:
    """The last program of a command line that does real work, such as `pytest` or `git apply`."""
    name = "shell"
    for statement in _statements(command):
        first, second, third = [*statement.split(), "", "", ""][:3]
        first = first.rpartition("/")[2]
        if first.startswith("python"):
            name = third if second == "-m" and third else "python"
        elif first in _SUBCOMMANDS and second.isalpha():
            name = f"{first} {second}"
        elif first not in _SETUP and not first.startswith("#"):
            name = first
    return clip(name, 40)


@lru_cache(256)
def _is_edit_tool(name: str) -> bool:
    return bool(_EDIT_TOOL.search(name))


def is_edit(call: ToolCall) -> bool:
    if (command := command_of(call)) is None:
        return _is_edit_tool(call.name) and (call.arguments or {}).get("command") != "view"
    return any(map(_EDITS.match, _statements(command))) or bool(_WRITES_FILE.search(command))


def only_edits(call: ToolCall) -> bool:
    """Whether a failure of this call is the edit's, and not that of something run after it."""
    command = command_of(call)
    if command is None:
        names = " ".join([call.name, *(call.arguments or ())]).lower()
        return is_edit(call) and any(word in names for word in ("edit", "patch", "path"))  # not any `create`
    return bool(_EDITS.match(next(filter(None, reversed(_statements(command))), "")))


def runs_tests(call: ToolCall, output: str = "") -> bool:
    """By its command line, or by the summary that a test runner printed."""
    if (command := command_of(call)) is None:
        return False
    by_name = any(map(_TESTS.match, _statements(command)))
    return by_name or (bool(_TEST_SUMMARY.search(output[-4000:])) and not _only_shows(command))


def tests_failed(output: str) -> bool:
    return bool(_TESTS_FAILED.search(output[-4000:]))


def command_failed(call: ToolCall, result: Step) -> bool:
    """A pipe or a later command can hide a failure's exit status, so what it printed counts too."""
    if result.error or (command := command_of(call)) is None:
        return bool(result.error)
    if runs_tests(call, result.content):
        if tests_failed(result.content):
            return True
        if _TEST_SUMMARY.search(result.content[-4000:]):  # passing tests may log tracebacks
            return False
    return bool(_TRACEBACK.search(result.content[-20_000:])) and not _only_shows(command)


def _only_shows(command: str) -> bool:
    """Whether what it printed came from files, as with `cat test.log`, and not from a program that ran."""
    programs = {statement.partition(" ")[0] for statement in _statements(command)}
    return programs <= {*_VIEWERS, *_SETUP}


def failure_line(output: str, program: str) -> str:
    """The line of a failed command's output that says what went wrong, with names and paths masked."""
    text = _WRAPPER.sub("", output[-4000:]).strip()
    if _TESTS_FAILED.search(text):
        return "tests failed"
    if program in _SEARCHES and not text:
        return NO_MATCH
    lines = _EXCEPTION.findall(text)[-1:] or _COMPLAINT.findall(text)[:1]
    return _NAMES.sub("*", lines[0][:200]) if lines else "non-zero exit status"


def coding_facts(episode: Episode, calls: Sequence[CallResult]) -> Iterator[Fact]:
    commands = sum(command_of(pair.call) is not None for pair in calls)
    if not commands:
        return
    steps, end = episode.steps, last_turn(episode)
    edits = [
        number
        for number, pair in enumerate(calls)
        if is_edit(pair.call) and not (_failed(steps, pair) and only_edits(pair.call))
    ]
    patch = episode.meta.get("patch")
    if patch == "" or (not edits and not patch and commands >= 3):
        yield Fact(end, "coding", key="no_change", detail="the patch is empty" if patch == "" else None)
    elif edits:
        outputs = ["" if pair.result is None else steps[pair.result].content for pair in calls]
        tested = next((n for n in reversed(range(len(calls))) if runs_tests(calls[n].call, outputs[n])), None)
        if tested is None or tested < edits[-1]:
            yield Fact(calls[edits[-1]].step, "coding", key="untested" if tested is None else "stale_tests")
        elif (result := calls[tested].result) is not None and command_failed(
            calls[tested].call, steps[result]
        ):
            command = command_of(calls[tested].call) or ""
            detail = f"{clip(command, 100)}: {failure_line(outputs[tested], program(command))}"
            yield Fact(calls[tested].step, "coding", key="failing_tests", detail=detail)


def _failed(steps: Sequence[Step], pair: CallResult) -> bool:
    return pair.result is not None and bool(steps[pair.result].error)
