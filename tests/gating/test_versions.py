"""What the gate makes of a change before it runs anything."""

import json
from contextlib import nullcontext

import pytest

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import CannotJudge
from ratchet.gating.added_text import AddedText
from ratchet.gating.arms.untested import refuse_untested
from ratchet.gating.arms.versions import Versions
from tests.support.repository import commit, git


@pytest.fixture
def project(write):
    def make(agent="model: m, prompt: prompt.md", **files):
        write("ratchet.yaml", f"agent: {{{agent}}}\nsuites: {{main: {{cases: cases.jsonl}}}}\n")
        write("cases.jsonl", [{"input": "Hello", "expected": "Hi"}])
        write("prompt.md", "Complaints go to help@shop.com.\n")
        for name, text in files.items():
            write(name, text)
        commit()

    return make


@pytest.fixture
def versions(tmp_path_factory):
    return lambda: Versions(Project.load(), "HEAD", None, tmp_path_factory.mktemp("copies"))


def test_a_log_that_the_change_stops_tracking_is_not_quoted(project, versions, write):
    project(**{"calls.log": "Started\n"})
    git("rm", "-q", "--cached", "calls.log")
    write(".gitignore", "calls.log\n")
    write("calls.log", "A customer's words\n")
    diff = versions().diff()
    assert ("b/calls.log" in diff, "customer" in diff) == (True, False)


def test_the_diff_replaces_an_address_that_the_change_adds(project, versions, write):
    project()
    write("prompt.md", "Complaints go to help@shop.com.\nAs with ines@post.pt.\n")
    diff = versions().diff()
    assert ("help@shop.com" in diff, "ines@post.pt" in diff, "@example.com" in diff) == (True, False, True)


def test_a_request_is_found_in_a_large_file_and_behind_escapes(project, versions, write):
    project(**{"known.json": "{}"})
    request = "Où est\nma commande ?"
    write("known.json", json.dumps({request: "Ici", "more": "x" * 300_000}))
    found = versions()
    assert AddedText(found).file_quoting(Case("c", request)) == "known.json"
    assert len(found.diff()) < 300


def test_only_a_long_and_rare_run_of_a_users_words_counts_as_theirs(project, versions, write, store):
    project()
    form = "I am writing to you about the order that I placed"
    texts = [*(f"{form} on day {n}" for n in range(4)), "cancel my order", "one two three four 5 6 7 8"]
    cases = [Case(text, text, from_traffic=True) for text in texts]
    write("prompt.md", f"They may say: {form}. Or: cancel my order.")
    assert AddedText(versions()).files_quoting_traffic(store, cases) == []
    write("prompt.md", "Count: One, two, three, four, 5, 6, 7, 8.")
    added = AddedText(versions())
    assert added.files_quoting_traffic(store, cases) == ["prompt.md"]
    assert added.files_quoting_traffic(store, [*cases, Case("written", texts[-1])]) == []


def test_code_behind_one_address_gets_no_verdict_but_its_prompt_does(project, versions, write):
    project("url: 'http://127.0.0.1:9/agent', prompt: prompt.md", **{"server.py": "x = 1\n"})
    write("prompt.md", "Be brief.")
    refuse_untested(versions())
    write("server.py", "x = 2\n")
    with pytest.raises(CannotJudge, match=r"server\.py would not be tested"):
        refuse_untested(versions())


def test_source_whose_build_is_ignored_gets_no_verdict(project, versions, write):
    project("command: [node, dist/app.js]", **{".gitignore": "dist\n", "dist/app.js": "", "app.ts": "1"})
    write("app.ts", "2")
    with pytest.raises(CannotJudge, match=r"dist/app\.js, which git ignores"):
        refuse_untested(versions())


@pytest.mark.parametrize(("main", "refused"), [("./dist/index.js", True), ("./src/index.ts", False)])
def test_a_workspace_package_is_tested_only_if_its_source_is_what_runs(
    project, versions, write, main, refused
):
    files = {"app.js": "", "units/src/index.ts": "1", "units/dist/index.js": "", ".gitignore": "dist\n"}
    manifest = json.dumps({"exports": {".": {"import": main}}})
    project("command: [node, app.js]", **files, **{"units/package.json": manifest})
    write("units/src/index.ts", "2")
    with pytest.raises(CannotJudge, match=r"units/dist/index\.js") if refused else nullcontext():
        refuse_untested(versions())


@pytest.mark.parametrize(
    ("file", "before", "after", "refused"),
    [
        ("requirements.txt", "openai==1.2\n", "openai==2.0\n", True),
        ("requirements.txt", "openai==1.2\n", "httpx==0.28\nopenai==1.2\n", False),
        ("package.json", '{"dependencies": {"ai": "^4"}}', '{"dependencies": {"ai": "^5"}}', True),
        ("package.json", '{"version": "1.0.0"}', '{"version": "1.0.1"}', False),
        ("uv.lock", 'name = "ai"\nversion = "1.0"\n', 'name = "ai"\nversion = "1.1"\n', True),
    ],
)
def test_a_dependencys_new_version_gets_no_verdict(project, versions, write, file, before, after, refused):
    project("entry: 'app:answer'", **{"app.py": "", file: before})
    write(file, after)
    with pytest.raises(CannotJudge, match="installed now") if refused else nullcontext():
        refuse_untested(versions())
