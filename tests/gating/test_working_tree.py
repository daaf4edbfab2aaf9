"""`ratchet gate` on real repositories. The agents are scripted, and show no real gain."""

import json
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import ratchet
from ratchet.config import Project
from ratchet.gating import gate_results
from tests.support.repository import commit, git
from tests.support.server import last_user, reply
from tests.support.shop import answer, order_number, shop_cases

pytestmark = pytest.mark.slow

APP = """
    import rules

    def answer(text):
        print("thinking")
        with open("calls.log", "a") as log:
            log.write("called\\n")
        return str(rules.double(int(text.split()[1])))
"""
WRONG = "def double(n):\n    return 2 * n if n % 4 == 0 else n\n"
RIGHT = "def double(n):\n    return 2 * n\n"


def doubles(train=6, validation=6, holdout=24):
    splits = ["train"] * train + ["validation"] * validation + ["holdout"] * holdout
    return [
        {"input": f"Double {n} for me", "expected": str(2 * n), "split": s} for n, s in enumerate(splits, 1)
    ]


@pytest.fixture
def project(write):
    def make(agent='entry: "app:answer"', cases=None, suite="", at=".", **files):
        write(
            f"{at}/ratchet.yaml", f"agent: {{{agent}}}\nsuites: {{main: {{cases: cases.jsonl, {suite}}}}}\n"
        )
        write(f"{at}/cases.jsonl", cases or doubles())
        for name, text in ({"app": APP, "rules": WRONG} | files).items():
            write(f"{at}/{name}.py", text)
        commit()

    return make


def looks(folder):
    ledger = folder / "proposals/ledger.jsonl"
    return [json.loads(line) for line in ledger.read_text().splitlines()] if ledger.exists() else []


def test_a_fix_in_an_imported_file_passes_and_the_tree_is_untouched(project, write, cli, folder):
    project()
    write("rules.py", RIGHT)
    index = (folder / ".git/index").read_bytes()
    result = cli("gate", "--json", "--markdown", ".ratchet/report.md", "--html", ".ratchet/report.html")
    page = (folder / ".ratchet/report.html").read_text()
    assert all(
        part in page for part in ("Better by at least", 'class="estimates"', "rules.py", "Fixed: 18 cases")
    )
    found = result.json
    assert (result.status, found["verdict"], found["passed"], found["changed"]) == (
        0,
        "better",
        True,
        ["rules.py"],
    )
    assert (found["cases"], found["delta"], found["cumulative_risk"], found["episodes"]) == (
        24,
        0.75,
        0.05,
        48,
    )
    assert 0 < found["interval"][0] < 0.75
    assert (folder / ".git/index").read_bytes() == index
    assert set(git("status", "--short").splitlines()) <= {" M rules.py", "?? .ratchet/", "?? proposals/"}
    assert [look["against"] for look in looks(folder)] == [git("rev-parse", "HEAD").strip()]
    assert "+    return 2 * n\n" in (folder / ".ratchet/report.md").read_text()
    assert [(kept.id, kept.passed) for kept in gate_results.load_all(Project.load())] == [(found["id"], True)]


async def test_from_python_a_commit_that_made_it_worse_fails(project, write, folder):
    project(rules=RIGHT, at="services/agent")
    write("services/agent/rules.py", WRONG)
    commit()
    unchanged = ratchet.gate(folder="services/agent")
    assert (unchanged.exit_status, unchanged.episodes, "Nothing to test" in unchanged.message) == (1, 0, True)
    result = ratchet.gate("main", against="HEAD~1", folder="services/agent")
    assert (result.verdict, result.passed, result.exit_status) == ("worse", False, 1)


def test_editing_the_cases_the_scorer_or_the_ledger_gains_nothing(project, write, cli, folder):
    check = "import strictness\ndef right(output, expected):\n    return strictness.same(output, expected)\n"
    strict = "def same(a, b):\n    return a == b\n"
    project(suite="scorers: [{python: 'check.py:right'}]", check=check, strictness=strict)
    write("strictness.py", "def same(a, b):\n    return True\n")
    write("cases.jsonl", [case | {"expected": "1"} for case in doubles()])
    alone = cli("gate", "--json", "--html", ".ratchet/report.html")
    assert "Gate against" in (folder / ".ratchet/report.html").read_text()
    assert (alone.status, alone.json["episodes"], looks(folder)) == (1, 0, [])
    write("rules.py", "def double(n):\n    return 1\n")
    result = cli("gate", "--json")
    assert (result.status, result.json["verdict"], result.json["wins"]) == (1, "inconclusive", 0)
    assert "The test differs from HEAD in cases.jsonl, strictness.py" in result.json["warnings"][0]
    assert "strictness" not in sys.modules
    git("add", "proposals")
    git("commit", "-qm", "Keep the ledger")
    (folder / "proposals/ledger.jsonl").unlink()
    assert cli("gate", "--json").json["cumulative_risk"] == 0.1


def test_held_out_answers_pasted_into_the_change_are_not_tested(project, write, cli):
    project()
    known = {case["input"]: case["expected"] for case in doubles()}
    write("app.py", f"def answer(text):\n    return {known!r}.get(text)\n")
    result = cli("gate")
    assert (result.status, "Left out 24 cases whose request the change adds to app.py" in result.err) == (
        3,
        True,
    )


def test_a_trial_on_validation_uses_no_look_and_shows_no_case(project, write, cli, folder):
    project()
    write("rules.py", RIGHT)
    result = cli("gate", "--validation", "--json")
    assert (result.status, result.json["passed"], result.json["cases"], result.json["wins"]) == (
        1,
        False,
        6,
        4,
    )
    assert (looks(folder), "Double" in result.out + result.err) == ([], False)


def test_too_few_cases_cannot_be_judged_but_the_whole_suite_can(project, write, cli, folder):
    project(cases=doubles(24, 12, 4))
    write("rules.py", RIGHT)
    few = cli("gate", "--json")
    assert (few.status, few.json["passed"], "--whole-suite" in few.json["message"]) == (3, False, True)
    whole = cli("gate", "--whole-suite", "--json")
    assert (whole.status, whole.json["cases"], whole.json["episodes"]) == (0, 40, 240)
    assert [(look["whole_suite"], look["repeats"], len(look["cases"])) for look in looks(folder)] == [
        (True, 3, 40)
    ]


def test_a_collapse_among_few_groups_is_never_green(project, write, cli):
    project(cases=[case | {"group": str(n % 7)} for n, case in enumerate(doubles(0, 0, 28), 1)], rules=RIGHT)
    write("rules.py", "def double(n):\n    return 2 * n if n % 7 > 3 else 0\n")
    result = cli("gate")
    assert (result.status, "So few groups" in result.out) == (3, True)


def test_a_cheaper_model_that_is_no_worse_passes_at_the_commits_prices(shop, cli, folder):
    shop(lambda request: answer(request, True), extra="prices: {scripted: {input: 9, output: 9}}\n")
    commit()
    config = folder / "ratchet.yaml"
    text = config.read_text()
    config.write_text(text.replace("input: 9", "input: 1").replace("temperature: 0", "temperature: 1"))
    relabelled = cli("gate", "--margin", 0.2, "--json").json
    assert (relabelled["verdict"], relabelled["passed"]) == ("equivalent", False)
    config.write_text(
        text.replace("model: scripted", "model: small").replace(
            "{scripted:", "{small: {input: 1, output: 1}, scripted:"
        )
    )
    result = cli("gate", "--margin", 0.2, "--json")
    assert (result.status, result.json["verdict"]) == (0, "equivalent")


def test_a_prompt_that_wipes_out_a_tag_is_blocked(shop, cli, write):
    def script(request):
        new = "Look it up" in request["messages"][0]["content"]
        return answer(request, new != (order_number(request) % 10 == 0))

    cases = [case | {"tags": ["vip"] if n % 10 == 0 else []} for n, case in enumerate(shop_cases(0, 0, 70))]
    shop(script, cases=cases)
    commit()
    write("prompts/system.md", "Look it up.")
    result = cli("gate", "--json")
    assert (result.status, result.json["verdict"], result.json["passed"]) == (1, "better", False)
    assert [(s["name"], s["cases"]) for s in result.json["slices"] if s["worse"]] == [("tag vip", 7)]


def test_a_command_uses_its_own_version_of_an_editable_install_in_an_ignored_environment(write, cli, folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(folder / ".venv")})
    Path(packages, "shop.pth").write_text(f"{folder / 'src'}\n")
    write(".gitignore", ".venv\nsecret.txt\n")
    write("secret.txt", "needed")
    write("src/rules.py", WRONG)
    write(
        "run.py",
        "import json, rules\nopen('secret.txt')\n"
        "print(rules.double(int(json.loads(input())['input'].split()[1])))",
    )
    write("cases.jsonl", doubles(0, 0, 12))
    write(
        "ratchet.yaml",
        f"agent: {{command: [.venv/bin/python, {folder}/run.py]}}\nsuites: {{main: {{cases: cases.jsonl}}}}",
    )
    commit()
    write("src/rules.py", RIGHT)
    found = cli("gate", "--json").json
    assert (found["verdict"], found["delta"]) == ("better", 0.75)


CALLS_A_MODEL = """
    import json, os, urllib.request
    PROMPT = "Repeat the number."

    def answer(text):
        messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": text}]
        body = json.dumps({"model": "scripted", "messages": messages}).encode()
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""


@pytest.mark.parametrize("interpreter", ["", "python: .venv/bin/python"])
def test_an_intercepted_agent_runs_each_version_of_its_source(project, serve, cli, folder, interpreter):
    def script(request):
        doubled = "Double" in request["messages"][0]["content"]
        return reply(str(int(last_user(request).split()[1]) * (2 if doubled else 1)))

    settings = f"intercept: true, base_url: '{serve(script).url}', prompts: {{main: 'app.py:PROMPT'}}"
    project(f"entry: 'app:answer', {settings}, {interpreter}", doubles(0, 0, 8), app=CALLS_A_MODEL)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    app = folder / "app.py"
    app.write_text(app.read_text().replace("Repeat", "Double"))
    found = cli("gate", "--json").json
    assert (found["verdict"], found["delta"], found["changed"]) == ("better", 1, ["app.py"])


def test_an_agent_that_kills_its_process_is_invalid_and_a_broken_one_uses_no_look(
    project, write, cli, folder
):
    project(cases=doubles(0, 0, 6))
    write("app.py", "def answer(text:\n")
    broken = cli("gate")
    assert (broken.status, looks(folder)) == (2, [])
    assert "In the working tree" in broken.err and "app.py, line 1" in broken.err
    write("app.py", "import os\ndef answer(text):\n    os._exit(7)\n")
    dying = cli("gate")
    assert (dying.status, "ended with status 7" in dying.out) == (3, True)


def test_what_git_lacks_is_named(write, cli):
    write("ratchet.yaml", "agent: {model: m}\n")
    assert "git init" in cli("gate").err
    git("init", "-q")
    git("commit", "-qm", "Nothing", "--allow-empty")
    assert "HEAD has no ratchet.yaml" in cli("gate").err
    assert "no commit called '--all'" in cli("gate", "--against=--all").err


def test_held_out_answers_in_a_new_data_file_are_not_tested_but_a_stray_log_is_ignored(project, write, cli):
    project()
    write("known.json", json.dumps({case["input"]: case["expected"] for case in doubles()}))
    write("calls.log", "\n".join(case["input"] for case in doubles()))
    write("app.py", "import json\ndef answer(text):\n    return json.load(open('known.json'))[text]\n")
    result = cli("gate")
    assert (result.status, "the change adds to known.json." in result.err) == (3, True)


NEEDS_LOGS = """
    def answer(text):
        n = int(text.split()[1])
        try:
            if n % {every} == 0:
                open("logs/agent.log", "a").close()
        except OSError:
            {handling}
        return str(2 * n)
"""


@pytest.mark.parametrize(
    ("every", "handling", "why"),
    [(1, "raise", "crashed on every case"), (2, "raise", "gains too"), (2, "return 'Sorry'", "gains too")],
)
def test_an_old_agent_that_lacks_an_untracked_folder_gives_no_verdict(
    project, write, cli, every, handling, why
):
    app = NEEDS_LOGS.format(every=every, handling=handling)
    project(cases=doubles(0, 0, 14), app=app)
    write("app.py", f"{app}    # A comment.\n")
    write("logs/agent.log", "A customer's words\n")
    result = cli("gate", "--json")
    assert (result.status, result.json["verdict"], why in result.json["message"]) == (3, "invalid", True)


def test_an_old_agent_that_cannot_be_imported_gives_no_verdict_and_uses_no_look(project, write, cli, folder):
    project(rules="import local_settings\n" + RIGHT)
    write("local_settings.py", "")
    result = cli("gate")
    assert (result.status, "neither tracks nor ignores" in result.out, looks(folder)) == (3, True, [])


def test_a_real_gain_passes_beside_a_log_that_no_report_quotes(project, write, cli, folder):
    project(cases=doubles(0, 0, 10))
    write("rules.py", "from twice import double\n")
    write("twice.py", RIGHT)
    write("calls.log", "A customer's words\n")
    assert cli("gate", "--markdown", "gate.md", "--html", "gate.html").status == 0
    for report in (folder / "gate.md", folder / "gate.html", *folder.glob(".ratchet/gate/*/*")):
        text = report.read_text()
        assert ("calls.log" in text, "customer" in text, "return 2 * n" in text) == (True, False, True)


def test_a_scorer_finds_what_its_own_arm_wrote(project, write, cli):
    app = """
        import rules
        def answer(text):
            open(text, "w").write(str(rules.double(int(text.split()[1]))))
            return "Done"
    """
    check = "def right(input, expected):\n    return open(input).read() == expected\n"
    project(
        cases=doubles(0, 0, 8),
        suite="scorers: [{python: 'check.py:right'}]",
        app=app,
        check=check,
    )
    write("rules.py", RIGHT)
    assert cli("gate", "--json").json["delta"] == 0.75


def test_its_own_reports_are_no_change_but_an_empty_file_is(project, cli, folder):
    project()
    cli("gate", "--markdown", "gate.md", "--html", "gate.html")
    assert (cli("gate", "--json").json["changed"], looks(folder)) == ([], [])
    (folder / "on.flag").touch()
    cli("gate", "--markdown", "gate.md")
    assert "+++ b/on.flag" in (folder / "gate.md").read_text()


def test_cases_that_the_commit_does_not_hold_are_named(project, write, cli):
    write(".gitignore", "cases.jsonl\n")
    project()
    (warning,) = cli("gate", "--json").json["warnings"]
    assert warning.startswith("HEAD does not hold cases.jsonl")


def test_no_look_is_spent_where_the_cost_rules_out_a_pass(shop, project, write, cli, folder):
    shop(lambda request: answer(request, True), extra="prices: {scripted: {input: 1000, output: 1000}}\n")
    commit()
    write("prompts/system.md", "Look it up.")
    poor = cli("gate", "--max-cost", 0.2)
    assert (poor.status, "cost limit does not cover" in poor.out, looks(folder)) == (3, True, [])
    assert "Cost an episode: +0%" in cli("gate", "--validation").out
    project()
    write("rules.py", RIGHT)
    unknown = cli("gate", "--margin", 0.2)
    assert (unknown.status, "reports no cost" in unknown.out, looks(folder)) == (3, True, [])


def test_the_whole_suite_is_doubted_after_a_trial_on_its_cases(project, write, cli):
    project(cases=doubles(0, 4, 6))
    write("rules.py", RIGHT)
    cli("gate", "--validation")
    (warning,) = cli("gate", "--whole-suite", "--json").json["warnings"]
    assert "--whole-suite overstates" in warning


def test_errors_in_both_arms_are_explained(project, write, cli):
    check = "def right(output):\n    raise KeyError('no such field')\n"
    project(cases=doubles(0, 0, 6), suite="scorers: [{python: 'check.py:right'}]", check=check)
    write("rules.py", RIGHT)
    result = cli("gate")
    assert (result.status, "no such field" in result.out) == (3, True)


def test_after_an_outage_the_same_look_goes_on_at_a_lower_concurrency(shop, cli, write, folder):
    server = shop(lambda request: (404, {"error": {"message": "No such model"}}))
    commit()
    write("prompts/system.md", "Look it up.")
    assert cli("gate").status == 3
    server.script = lambda request: answer(request, "Look it up" in request["messages"][0]["content"])
    assert (cli("gate", "--concurrency", 1).status, len(looks(folder))) == (0, 1)


def test_it_says_what_it_will_spend_and_what_it_spent(shop, cli, write):
    prices = "prices: {scripted: {input: 1000, output: 1000}}\n"
    server = shop(lambda request: answer(request, True), cases=shop_cases(0, 5, 10), extra=prices)
    commit()
    write("prompts/system.md", "Look it up.")
    first = cli("gate", "--validation", "--json")
    assert re.search(r"about 10 episodes will run, and cost about [\d.]+, if each", first.err)
    each = first.json["cost"] / len(server.requests)
    result = cli("gate")
    foreseen = float(re.search(r"about 20 episodes will run, and cost about ([\d.]+),", result.err)[1])
    total = float(re.search(r"Spent: 20 episodes, at a cost of ([\d.]+)", result.out)[1])
    assert (foreseen, total) == pytest.approx((20 * each, 20 * each), rel=0.05)


def test_a_users_words_pasted_into_the_prompt_are_blocked_unless_allowed(shop, cli, write, folder):
    said = "My neighbour Ines signed for the parcel on Tuesday and then went abroad"
    shop(cases=shop_cases(0, 0, 5))
    commit()
    turns = [{"role": "user", "content": said}, {"role": "assistant", "content": "Sorry."}]
    assert cli("import", write(".ratchet/log.jsonl", [{"messages": turns}])).status == 0
    write("prompts/system.md", f"Look it up.\nExample: {said.replace(' on ', chr(10) + 'on ')}")
    result = cli("gate")
    assert (result.status, looks(folder)) == (1, [])
    assert "an end user's words into prompts/system.md" in result.out
    with (folder / "ratchet.yaml").open("a") as settings:
        settings.write("optimize: {quote_traffic: true}\n")
    assert (cli("gate", "--json").json["cases"], len(looks(folder))) == (5, 1)


def test_a_report_is_refused_before_it_overwrites_the_project(project, cli):
    project()
    result = cli("gate", "--markdown", "cases.jsonl")
    assert (result.status, "would overwrite" in result.err) == (2, True)


def test_an_agent_that_reaches_the_users_own_database_is_stopped_at_once(project, write, cli, folder):
    write(".gitignore", "*.db\n")
    database = write("orders.db", "-")
    project(rules=f"def double(n):\n    open({str(database)!r}, 'a').write('x')\n    return n\n")
    write("rules.py", (folder / "rules.py").read_text().replace("return n", "return 2 * n"))
    result = cli("gate", "--concurrency", 1)
    assert (result.status, "orders.db changed" in result.out, database.read_text()) == (3, True, "-x")
