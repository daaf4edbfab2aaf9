import json
from collections import Counter

import pytest

from ratchet.config import Project
from ratchet.evalsets.suite import load_suite
from ratchet.optimizer.search.constraints import HeldOutText
from ratchet.optimizer.search.training import imported_episodes
from ratchet.records import Episode, Run, Score, Step, ToolCall
from tests.support.server import reply

SETTINGS = (
    "agent: {{model: m, base_url: '{url}'}}\nanalysis: {{topics_model: lexical}}\nsuites: {{main: {suite}}}"
)


@pytest.fixture
def traffic(write, store):
    """traffic(conversations, suite's settings) stores them as a run, and gives its episodes."""

    def make(conversations, suite="{cases: main.jsonl}", url="http://127.0.0.1:9/v1", scores=lambda n: ()):
        write("ratchet.yaml", SETTINGS.format(suite=suite, url=url))
        episodes = [
            Episode(f"e{n}", "day", steps=tuple(steps), output=steps[-1].content, scores=scores(n))
            for n, steps in enumerate(conversations)
        ]
        store.write(runs=[Run("day", kind="import")], episodes=episodes)
        return episodes

    return make


def chat(text):
    return [Step("user", text), Step("assistant", "Done")]


SHOP = [chat(f"Where is my parcel {n}?") for n in range(150)] + [
    chat(f"Refund invoice {n}") for n in range(50)
]


def cases():
    return load_suite(Project.load()).cases


@pytest.mark.parametrize(
    "empty", [None, ("main.jsonl", ""), ("main.csv", "input,expected\n"), ("main.csv", "")]
)
def test_an_empty_suite_gets_topics_in_proportion(traffic, cli, write, empty):
    traffic(SHOP, f"{{cases: {empty[0] if empty else 'main.jsonl'}, scorers: [{{contains: Done}}]}}")
    if empty:
        write(*empty)
    result = cli("cases", "sample", "--n", 40, "--json").json
    assert Counter(case.text.split()[0] for case in cases()) == {"Where": 30, "Refund": 10}
    assert result["splits"] == Counter(case.split for case in cases())
    assert (result["added"], result["unscored"]) == ([case.id for case in cases()], [])


def test_outcomes_do_not_change_what_is_drawn(traffic, cli, folder, store):
    traffic(SHOP)
    before = cli("cases", "sample", "--n", 30, "--json").json["added"]
    (folder / "main.sampled.jsonl").unlink()
    store.write(scores=[(f"e{n}", Score("review", n % 3 == 0, source="label", at=1)) for n in range(200)])
    assert sorted(cli("cases", "sample", "--n", 30, "--json").json["added"]) == sorted(before)
    assert {case.expected for case in cases()} == {"Done", None}  # an approved answer is a reference


def test_what_is_left_out_is_counted(traffic, cli, write):
    wordings = [
        "Cancel my magazine subscription",
        "Good morning, cancel my magazine subscription. Many thanks",
    ]
    others = [chat("Book table 4"), chat("book table 5"), [Step("assistant", "Anyone there?")]]
    traffic([*map(chat, wordings * 20), *others])
    write("main.jsonl", [{"input": "Book table 5 please"}])
    result = cli("cases", "sample", "--n", 10, "--json").json
    assert Counter(result["skipped"].values()) == {
        "it asks what another episode that was drawn asks": 39,
        "it asks what an existing case asks": 1,
        "it has no user message": 1,
    }
    assert len(result["added"]) == 2
    assert "no more distinct requests" in cli("cases", "sample").out


def test_the_agent_may_speak_first_and_held_out_episodes_never_teach(traffic, cli, serve, store):
    server = serve(lambda _: reply("Done"))
    greeted = [[Step("assistant", "Hello!"), Step("user", "Hi"), *chat(f"No {n}")] for n in range(30)]
    episodes = traffic(greeted, "{cases: main.jsonl, scorers: [{contains: Done}]}", server.url)
    cli("cases", "sample", "--n", 20)
    assert cli("eval", "--json").json["passed"] == 20
    greeting, request = (message["content"] for message in server.requests[0]["messages"])
    assert (greeting, request.split()[:2]) == ("Hello!", ["Hi", "No"])
    suite = load_suite(Project.load())
    hidden = {case.text.removeprefix("Hi\n") for case in suite.cases if case.split != "train"}
    taught, _ = imported_episodes(store, store.run("day"), suite, HeldOutText([], [], str))
    assert hidden
    assert hidden == {e.steps[2].content for e in episodes if e.id not in taught}


def test_drafts_wait_for_review_and_share_their_sources_group(traffic, cli, write, serve, folder):
    drafted = ["Track parcel 1 for me", "Has parcel 1 shipped?", "Where is my parcel 2?"]
    server = serve(lambda _: reply(f"Sure:\n```json\n{json.dumps(drafted)}\n```"))
    traffic(SHOP, url=server.url)
    splits = {1: "train", 2: "holdout"}
    write(
        "main.jsonl",
        [{"input": f"Where is my parcel {n}?", "expected": n, "split": s} for n, s in splits.items()],
    )
    topic = cli("topics", "--json").json["topics"][0]
    printed = cli("cases", "draft", topic["title"], "--n", 3).out
    assert drafted[0] in printed and "Left out 1" in printed and len(cases()) == 2
    assert len(server.requests) == 1 and "parcel 2" not in json.dumps(server.requests)
    file = folder / "main.drafts.jsonl"
    file.write_text(file.read_text().splitlines()[1])
    cli("cases", "add", "--drafts")
    source, _, new = cases()
    assert (new.text, new.expected, new.split, new.tags) == (drafted[1], 1, "train", ("model-written",))
    assert new.unit == source.unit
    assert "Its topics" in cli("cases", "draft", "nothing").err


def cancelling(order):
    def call(name):
        made = ToolCall(name, {"order": order}, name)
        return [Step("assistant", calls=(made,)), Step("tool", "ok", name=name, call_id=name)]

    return [
        *(Step("assistant", "Hello, how can I help?"), Step("user", f"Cancel order {order}")),
        *(*call("get_order"), Step("assistant", "Are you sure?"), Step("user", "Yes")),
        *(*call("cancel_order"), Step("assistant", "Cancelled."), Step("user", "Thanks")),
        Step("assistant", "Bye"),
    ]


def test_a_conversation_that_leaves_the_recorded_path_is_counted_and_not_scored(traffic, cli, serve, store):
    def agent(request):
        order, last = int(request["messages"][1]["content"].split()[-1]), request["messages"][-1]
        if last["role"] == "tool":
            return reply("Done.")
        if last["content"].startswith("Cancel"):  # it looks nothing up, which is no departure
            return reply("I will not." if order == 1 else "Shall I go ahead?")
        if last["content"] == "Yes":
            calls = {2: [], 3: [("cancel_order", {"order": 99})]}.get(
                order, [("cancel_order", {"order": order})]
            )
            return reply("Noted.", *calls)
        return reply("Bye")

    server = serve(agent)
    traffic(map(cancelling, range(8)), "{cases: main.jsonl, scorers: [{contains: Bye}]}", server.url)
    assert "In 8 of them the user speaks again" in cli("cases", "sample").out
    result = cli("eval")
    assert result.status == 3 and "3 of 8 conversations left the recorded path" in result.out + result.err
    episodes = {e.input: e for e in store.run_episodes(store.run(None).id)}
    assert Counter(episode.outcome for episode in episodes.values()) == {"passed": 5, "unscored": 3}
    for order, turns, why in (
        (1, 1, "asked nothing"),
        (2, 2, "the log wrote with cancel_order"),
        (3, 2, "other arguments"),
    ):
        left = episodes[f"Cancel order {order}"]
        assert sum(step.kind == "user" for step in left.steps) == turns and why in left.scores[0].reason
