import csv
import json

import pytest

from ratchet.config import Project
from ratchet.evalsets.judges.agreement import cohens_kappa
from ratchet.evalsets.judges.sample import review_sample
from ratchet.evalsets.judges.trust import describe_judges
from ratchet.evalsets.suite import load_suite
from ratchet.records import Episode, Run, Score, Step
from tests.evalsets.projects import make_project
from tests.support.server import last_user, reply


@pytest.fixture
def project(write, serve):
    def make(script, rows, rubric="Polite"):
        server = serve(script)
        make_project(
            write, rows, server, {"judge_model": "grader", "scorers": [{"judge": rubric}]}, model="agent"
        )
        return server

    return make


def read_sheet(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines(keepends=True)))


def fill_sheet(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def test_kappa():
    pairs = [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    assert cohens_kappa(pairs) == pytest.approx(0.4)  # (0.7 - 0.5) / (1 - 0.5)
    assert cohens_kappa([(True, True), (False, True)]) == 0
    assert cohens_kappa([(True, True)] * 3) is None


def test_agreement_with_a_labelled_csv(project, cli, write, folder):
    def script(request):
        if request["model"] == "agent":
            return reply(last_user(request))
        number = int(json.loads(last_user(request))["answer"])
        return reply("?" if number == 9 else "pass" if number < 5 else "fail")

    project(script, [{"id": f"c{n}", "input": str(n)} for n in range(11)])
    cli("eval", "--csv", "run.csv")
    assert "No episode has both" in cli("agreement").err
    rows = list(csv.DictReader((folder / "run.csv").read_text("utf-8-sig").splitlines()))
    labels = ["Pass.", "ｐａｓｓ", "TRUE", "fail", "0", "yes", "fail", "fail", "fail", "pass", ""]
    lines = [f"{row['episode']};{label}" for row, label in zip(rows, labels, strict=True)]
    write("labels.csv", "\n".join(["episode;Label", *lines]))
    found = cli("agreement", "--labels", "labels.csv", "--json").json
    assert found["confusion"] == {"true_pass": 3, "false_fail": 1, "false_pass": 2, "true_fail": 3}
    assert (found["episodes"], found["no_verdict"]) == (9, 1)
    assert found["kappa"] == pytest.approx(14 / 41)
    assert found["disagreements"] == [rows[n]["episode"] for n in (3, 4, 5)]

    write("labels.jsonl", [{"case": "c0", "label": True}, {"case": "c8", "label": False}])
    assert "kappa is 1.00" in cli("agreement", "--labels", "labels.jsonl").out
    write("labels.jsonl", [{"case": "c0", "label": "meh"}])
    assert "line 1: the label is 'meh'" in cli("agreement", "--labels", "labels.jsonl").err
    assert "It has: judge" in cli("agreement", "--scorer", "exact").err


def test_agreement_with_stored_labels(store, cli):
    scores = [(Score("judge", True), Score("label", label, source="label")) for label in (True, False)]
    store.write(runs=[Run("r")], episodes=[Episode(run_id="r", scores=pair) for pair in scores])
    found = cli("agreement", "--json").json
    assert (found["agreement"], found["confusion"]["false_pass"]) == (0.5, 1)


def traffic(numbers):
    """Half are good. The judge passes those, and two in five of the bad ones."""
    return [
        Episode(
            str(n), "r", (Step("user", f"Ask {n}"),), output=f"={n}", scores=(Score("judge", n % 10 < 7),)
        )
        for n in numbers
    ]


def label(store, ids):
    store.write(scores=[(name, Score("label", int(name) % 10 < 5, source="label")) for name in ids])


def test_only_a_random_sample_corrects_the_pass_rate(store, cli):
    store.write(runs=[Run("r", kind="live")], episodes=traffic(range(1000)))
    label(store, [str(n) for n in range(100) if n % 10 >= 7])  # the failures, as people review them
    assert cli("agreement", "--json").json["corrected"] is None
    assert "from a random sample.\nTo draw one, use --sample" in cli("agreement").out

    sample = review_sample(store, "r", 60)
    store.write(episodes=traffic(range(1000, 1500)))
    assert review_sample(store, "r", 30) == sample[:30]
    label(store, sample[:5] + sample[6:])
    with_gap = cli("agreement", "--json").json
    assert (with_gap["corrected"], with_gap["to_label"]) == (None, [sample[5]])

    label(store, [sample[5]])
    found = cli("agreement", "--json").json["corrected"]
    assert (found["episodes"], found["labels"], found["judge_rate"]) == (1000, 60, 0.7)
    judged_passes = [int(name) % 10 < 5 for name in sample if int(name) % 10 < 7]
    assert found["rate"] == pytest.approx(0.7 * sum(judged_passes) / len(judged_passes))
    assert found["interval"][0] < 0.5 < found["interval"][1] < 0.7
    assert "corrected with 60 random labels" in cli("agreement").out


def test_a_sample_as_a_sheet(store, cli, folder):
    store.write(runs=[Run("r", kind="import")], episodes=traffic(range(200)))
    offered = cli("agreement", "--sample", "30", "--json").json
    rows = read_sheet(sheet := folder / offered["file"])
    assert [row["episode"] for row in rows] == [f"id:{name}" for name in offered["sample"]]
    assert rows[0]["conversation"] == "[0] user: Ask {0}\n[-] assistant (final answer): ={0}".format(
        offered["sample"][0]
    )
    fill_sheet(sheet, [row | {"label": "pass" if row["episode"][-1] < "5" else "fail"} for row in rows])
    assert "already holds" in cli("agreement", "--sample", "30").out
    assert cli("agreement", "--labels", sheet.name, "--json").json["corrected"]["labels"] == 30


def test_labels_that_the_user_drew_at_random(store, cli):
    store.write(runs=[Run("r")], episodes=traffic(range(100)))
    label(store, map(str, range(20)))
    assert cli("agreement", "--random", "--json").json["corrected"]["rate"] == pytest.approx(0.5)
    label(store, map(str, range(20, 100)))  # all of them need no sample
    assert cli("agreement", "--json").json["corrected"]["labels"] == 100


def numbers(request):
    """The agent echoes. The rubric "Even" passes even numbers, and any other rubric passes all."""
    system = request["messages"][0]["content"]
    if request["model"] == "agent":
        return reply(last_user(request))
    if system.startswith("You write the rubric"):
        return reply('<think>Hm</think>{"rubric": "Even {{answer}}"}')
    return reply("fail" if "Even" in system and int(json.loads(last_user(request))["answer"]) % 2 else "pass")


CASES = [{"id": f"c{n}", "input": str(n)} for n in range(24)]
LABELS = [{"case": f"c{n}", "label": n % 2 == 0, "comment": "Odd" * (n % 2)} for n in range(24)]


def test_a_drafted_rubric_is_measured_on_other_labels(project, cli, write):
    server = project(numbers, CASES)
    cli("eval", "--repeats", "1")
    write("labels.jsonl", LABELS[:6])
    assert "at least 10 different requests" in cli("rubric", "--labels", "labels.jsonl").err
    write("labels.jsonl", LABELS)
    server.requests.clear()
    draft = cli("rubric", "--labels", "labels.jsonl", "--json").json
    assert (draft["rubric"], draft["drafted_from"], draft["majority"]) == ("Even {answer}", 12, 0.5)
    assert (draft["held_out"]["agreement"], draft["current"]["agreement"]) == (1, 0.5)
    examples, *tests = (json.loads(last_user(request)) for request in server.requests)
    shown = {example["conversation"].split()[-1] for example in examples}
    assert len(tests) == 12 and shown.isdisjoint(test["answer"] for test in tests)
    assert examples[0]["comment"] == "Odd"
    assert '- judge: "Even {answer}"' in cli("rubric", "--labels", "labels.jsonl").out

    assert cli("agreement", "--labels", "labels.jsonl", "--json").json["episodes"] == 24  # the old judge
    project(numbers, CASES, draft["rubric"])
    cli("rescore")
    adopted = cli("agreement", "--labels", "labels.jsonl", "--json").json
    assert (adopted["episodes"], adopted["drafted_from"]) == (12, 12)


def test_what_is_known_of_a_judge_holds_for_that_judge_only(project, cli, write, store):
    def described():
        return describe_judges(store, load_suite(Project.load()), "a", "b")

    project(numbers, CASES)
    cli("eval")
    assert "is unknown" in described()[0] and "`ratchet review a b`" in described()[1]
    write("labels.jsonl", LABELS)
    cli("agreement", "--labels", "labels.jsonl")
    assert described()[0] == (
        "`judge` agrees with 50% of 24 labels (95% interval 31% to 69%). "
        "It passed 12 of the 12 labelled as failed."
    )
    project(numbers, CASES, "Even")
    assert "is unknown" in described()[0]
    cli("rescore")
    assert "agrees with 100% of 24 labels" in described()[0]
    make_project(write, [{"input": "1", "expected": "1"}])
    assert described() == ()


def test_a_blind_review(store, cli, folder, write):
    def attempts(run, passes):
        return [
            Episode(
                f"{n}{len(run)}",
                run,
                output=f"{run} text",
                case_id=f"c{n}",
                scores=(Score("judge", n < passes),),
            )
            for n in range(20)
        ]

    store.write(
        runs=[Run("short"), Run("flattering")], episodes=attempts("short", 5) + attempts("flattering", 17)
    )
    sheet = folder / cli("review", "short", "flattering", "--json").json["file"]
    rows = read_sheet(sheet)
    assert len(rows) == 12 and list(rows[0]) == ["pair", "better", "A", "B"]
    assert {row["A"].split(": ")[1] for row in rows} == {"short text", "flattering text"}
    assert "has no picks" in cli("review", "short", "flattering", "--picks", sheet.name).err

    picks = [row | {"better": "a" if "short" in row["A"] else "B"} for row in rows[:10]]
    fill_sheet(sheet, [*picks, rows[10] | {"better": "Same"}, rows[11]])
    found = cli("review", "short", "flattering", "--picks", sheet.name, "--json").json
    assert found == {
        "pairs": 12, "reviewed": 11, "after": 0, "before": 10, "same": 1, "with_scorers": 0,
        "p_value": pytest.approx(2 / 2**10),
    }  # fmt: skip
    assert cli("review", "flattering", "short", "--picks", sheet.name, "--json").json["after"] == 10
    assert "nothing to review" in cli("review", "short", "short").out
    write("other.csv", "pair,better\npair-0,A")
    assert "names no pair" in cli("review", "short", "flattering", "--picks", "other.csv").err
