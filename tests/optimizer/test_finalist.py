"""The finalist is tested as `accept` would write it. The model is scripted, and shows no real gain."""

import pytest

from tests.support.server import last_user, reply

pytestmark = pytest.mark.slow

ASKS = """
import functools, json, os, urllib.request
PROMPT = "Repeat the number that you are given."

def ask(text):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": text}]
    body = json.dumps({"model": "scripted", "messages": messages}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""


@pytest.fixture
def optimize(write, serve, cli):
    """The patch makes the model right on every case, where it was right on one in four."""

    def script(request):
        n = int(last_user(request).split()[1])
        return reply(str(2 * n if "Double" in request["messages"][0]["content"] or n % 4 == 0 else n))

    def run(answer):
        splits = ["train"] * 2 + ["validation"] * 8 + ["holdout"] * 12
        write(
            "cases.jsonl",
            [{"input": f"Number {n}", "expected": str(2 * n), "split": s} for n, s in enumerate(splits, 1)],
        )
        write("app.py", ASKS + answer)
        write("mine.py", "def propose(evidence):\n    return ['Double the number that you are given.']\n")
        write("ratchet.yaml", f"""
            agent:
              entry: app:answer
              intercept: true
              base_url: {serve(script).url}
              prompts: {{main: "app.py:PROMPT"}}
            suites: {{main: {{cases: cases.jsonl}}}}
            optimize: {{rounds: 1, proposers: ["mine.py:propose"]}}
        """)  # fmt: skip
        return cli("optimize", "--concurrency", 1, "--json")

    return run


def test_a_patch_that_wins_in_flight_and_breaks_the_source_is_not_better(optimize):
    answer = "def answer(text):\n    return ask(text) if PROMPT.startswith('Repeat') else ask(text) + '?!x'\n"
    (proposal,) = optimize(answer).json["proposals"]
    assert (proposal["passed"], proposal["wins"], proposal["losses"]) == (False, 0, 3)


def test_a_patch_that_the_written_source_never_sends_is_invalid(optimize):
    answer = "globals()['PROMPT'] = ' '.join('Repeat the number that you are given.'.split())\nanswer = ask\n"
    result = optimize(answer)
    assert (result.status, "none of the requests" in result.json["message"]) == (3, True)


def test_an_agent_that_memoises_its_answers_hides_no_gain(optimize):
    (proposal,) = optimize("answer = functools.cache(ask)\n").json["proposals"]
    assert (proposal["passed"], proposal["delta"]) == (True, 0.75)


def test_neither_the_search_nor_the_test_changes_the_users_data(optimize, folder):
    answer = "def answer(text):\n    open(text, 'w').close()\n    return ask(text)\n"
    (proposal,) = optimize(answer).json["proposals"]
    assert (proposal["passed"], proposal["delta"]) == (True, 0.75)
    assert list(folder.glob("Number *")) == []
