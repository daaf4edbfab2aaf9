"""Proposers of the user's own, through `ratchet optimize`. The agents are scripted, and show no real gain."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.optimizer.edits import apply
from ratchet.optimizer.file_edits import apply_file_edit, file_edit
from ratchet.optimizer.proposers.plugins import rewritten
from ratchet.spec import AgentSpec, FileEdit
from tests.support.repository import commit
from tests.support.server import last_user, reply
from tests.support.shop import answer, shop_cases


def needs_a_rule(request):
    return answer(request, "look the order up" in request["messages"][0]["content"])


def using(*proposers, more=""):
    return f"optimize: {{rounds: 1, proposers: {json.dumps(proposers)}, {more}}}\n"


def test_a_function_meets_the_same_constraints_and_gate(shop, cli, write):
    shop(needs_a_rule, extra=using("mine.py:propose"))
    write("mine.py", """
        def propose(evidence):
            assert {case.split for case in evidence.cases} == {"train"} and evidence.failures
            evidence.cases.clear()
            copied = {"kind": "add_rule", "value": "Where is my order A0030?"}
            return [[copied], evidence.spec.prompt + "\\nAlways look the order up."]
    """)  # fmt: skip
    result = cli("optimize", "--json").json
    assert result["refused"] == {"it contains validation or holdout text": 1}
    shown = cli("proposals", "show", result["proposals"][0]["id"], "--json").json
    assert (shown["passed"], shown["edits"][0]["proposer"]) == (True, "mine.py:propose")


@pytest.mark.parametrize(
    ("proposer", "body", "message", "spends"),
    [
        ("mine.py:other", "1", "no function called other", False),
        ("exampels", "1", "examples", False),
        ({"command": ["no-such-program"]}, "1", "is not a program", False),
        ("mine.py:propose", "1 / 0", "raised ZeroDivisionError", True),
        ("mine.py:propose", "[{'kind': 'add_rule', 'value': 7}]", "which is not an edit", True),
    ],
)
def test_a_broken_proposer_is_named(shop, cli, write, proposer, body, message, spends):
    server = shop(extra=using(proposer))
    write("mine.py", f"def propose(evidence):\n    return {body}\n")
    result = cli("optimize")
    assert (result.status, message in result.err, bool(server.requests)) == (2, True, spends)


@pytest.fixture
def coded(write):
    """A project whose fault is in code, with `script` as its proposer."""

    def make(script):
        write(
            "app.py", "import rules\ndef answer(text):\n    return str(rules.double(int(text.split()[1])))\n"
        )
        write("rules.py", "# Arithmetic.\ndef double(n):\n    return n\n")
        write("check.py", "def right(output, expected):\n    return output == expected\n")
        splits = ["train"] * 4 + ["validation"] * 4 + ["holdout"] * 8
        write(
            "cases.jsonl",
            [{"input": f"Double {n}", "expected": str(2 * n), "split": s} for n, s in enumerate(splits, 101)],
        )
        write("propose.py", "import os, sys\nfrom pathlib import Path\n" + script)
        suite = "suites: {main: {cases: cases.jsonl, scorers: [{python: 'check.py:right'}]}}\n"
        command = {"command": ["python", "propose.py", "{{brief}}"], "seconds": 60}
        write("ratchet.yaml", "agent: {entry: 'app:answer'}\n" + suite + using(command))

    return make


@pytest.mark.slow
@pytest.mark.parametrize("in_git", [False, True])
def test_a_commands_edit_to_code_is_tested_accepted_and_reverted(coded, cli, folder, in_git):
    coded(
        "paths = [*Path(sys.argv[1]).rglob('*'), *Path().rglob('*')]\n"
        "seen = ' '.join(path.read_text() for path in paths if path.is_file())\n"
        "assert f'Double {101}' in seen and not any(f'Double {n}' in seen for n in range(105, 117))\n"
        "assert os.environ['RATCHET_BRIEF'] == sys.argv[1] and 'scratch copy' in sys.stdin.read()\n"
        "Path('factor.py').write_text('TWO = 2\\n')\n"
        "Path('rules.py').write_text('from factor import TWO\\ndef double(n):\\n    return TWO * n\\n')\n"
    )
    if in_git:
        commit()
    before = (folder / "rules.py").read_text()
    result = cli("optimize", "--json")
    (proposal,) = result.json["proposals"]
    assert (proposal["passed"], proposal["delta"], (folder / "rules.py").read_text()) == (True, 1, before)
    subprocess.run(["git", "apply", "--check", f"proposals/{proposal['id']}/change.patch"], check=True)
    (folder / "factor.py").write_text("MINE = 1\n")
    assert "factor.py changed" in cli("proposals", "list", "--json").json[0]["stale"]
    (folder / "factor.py").unlink()
    assert cli("proposals", "accept", proposal["id"]).status == 0
    assert "TWO * n" in (folder / "rules.py").read_text()
    assert cli("proposals", "revert", proposal["id"]).status == 0
    assert ((folder / "rules.py").read_text(), (folder / "factor.py").exists()) == (before, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("sys.exit('out of ideas')", "exited with status 1. out of ideas"),
        ("", "it changed no file"),
        ("Path('check.py').write_text('right = lambda output: True')", "check.py, which is part of the test"),
        ("open('ratchet.yaml', 'a').write('max_errored: 1')", "more in ratchet.yaml than can be tuned"),
        ("Path('rules.py').write_text('def (')", "With its edits"),
    ],
)
def test_a_command_that_fails_or_edits_the_test_gives_no_candidate(coded, cli, script, why):
    coded(script)
    result = cli("optimize")
    assert (result.status, why in result.err, "Found nothing" in result.out) == (0, True, True)


@pytest.mark.slow
def test_a_commands_edits_to_the_prompt_and_settings_are_ordinary_edits(shop, cli, write):
    shop(needs_a_rule, extra=using({"command": ["python", "propose.py"]}, more="frozen: [examples]"))
    write("propose.py", """
        open("prompts/system.md", "a").write("Always look the order up.\\n")
        text = open("ratchet.yaml").read()
        text = text.replace("  tools:", "  examples: [{input: a, output: b}]\\n  tools:")
        open("ratchet.yaml", "w").write(text)
    """)  # fmt: skip
    result = cli("optimize", "--json").json
    assert result["refused"] == {"it touches examples, which is frozen": 1}
    shown = cli("proposals", "show", result["proposals"][0]["id"], "--json").json
    assert (shown["passed"], [edit["kind"] for edit in shown["edits"]]) == (True, ["replace_text"])


def test_gepa_sees_training_cases_only_and_keeps_the_budget(shop, serve, cli):
    pytest.importorskip("gepa")
    reflector = serve(lambda request: reply("```\nHelp customers, and always look the order up.\n```"))
    settings = f"reflection: {{model: wise, base_url: '{reflector.url}'}}"
    server = shop(needs_a_rule, cases=shop_cases(holdout=12), extra=using("gepa", more=settings))
    result = cli("optimize", "--budget", 110, "--json").json
    assert (result["proposals"][0]["passed"], result["episodes"]) == (True, len(server.requests))
    assert result["episodes"] <= 110
    asked = " ".join(map(last_user, reflector.requests))
    assert "Where is my order" in asked
    assert not any(f"A{n:04d}" in asked for n in range(12, 34))


texts = st.lists(st.sampled_from(["a\n", "b\n", "\n", "c d", "- e\n"]), max_size=6).map("".join)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(texts, texts)
def test_an_edit_gives_exactly_the_new_text(old, new):
    assert apply_file_edit("f", old, FileEdit(**file_edit("f", old, new).value)) == new
    if new.strip():
        assert apply(AgentSpec(prompt=old.strip()), [rewritten(old.strip(), new)]).prompt == new.strip()


@pytest.mark.slow
def test_a_command_finds_no_report_that_quotes_held_out_cases(coded, cli, write):
    coded(
        "assert not Path('run.csv').exists() and not Path('faq.txt').exists() and Path('notes.md').exists()\n"
        "Path('rules.py').write_text('open(\"faq.txt\")\\ndef double(n):\\n    return 2 * n\\n')\n"
    )
    splits = ["train"] * 4 + ["validation"] * 4 + ["holdout"] * 8
    write(
        "cases.jsonl",
        [{"input": f"Double {n} now", "expected": str(2 * n), "split": s} for n, s in enumerate(splits, 101)],
    )
    write("faq.txt", "Double 110 now: the agent needs this file.")
    write("notes.md", "Double 101 now is a training case.")
    cli("eval", "--csv", "run.csv")
    (proposal,) = cli("optimize", "--json").json["proposals"]
    assert proposal["passed"]
    assert "faq.txt\n" not in cli("proposals", "show", proposal["id"], "--patch").out
