import random

import numpy as np
import pytest

from ratchet.analyzer.topics import vectors
from ratchet.errors import RatchetError
from ratchet.grouping import clustering
from ratchet.records import Episode, Step
from tests.analyzer.clinc import nmi_of_sample
from tests.analyzer.shop import judged, stored

SUBJECTS = {
    "refund": ["refund my purchase", "I want a refund for this purchase", "a purchase to refund"],
    "password": ["reset my password", "forgot the password, reset it", "password reset link"],
    "parcel": ["track my parcel", "parcel tracking is stuck", "where to track the parcel"],
}


def traffic(count=150):
    rng = random.Random(0)
    for n in range(count):
        subject = list(SUBJECTS)[n % 3]
        name = "".join(rng.choices("bcdfghjklmnpqrstvwxz", k=5))
        request = Step("user", f"{rng.choice(SUBJECTS[subject])} {name} #{n}")
        yield judged(subject != "refund" or n % 15 == 0, request, case_id=f"{subject}{n}")


def test_topics_and_their_failure_rates(cli, folder):
    stored(folder, live=[*traffic(), Episode(id="blank")])
    document = cli("topics", "--lexical", "--json").json
    titles = {topic["id"]: topic["title"] for topic in document["topics"]}
    *assigned, blank = document["assignments"]
    assert blank == {"episode": "blank", "case": None, "topic": None}
    subjects = {(one["topic"], one["case"].rstrip("0123456789")) for one in assigned}
    assert len(subjects) == len(titles) and all(subject in titles[topic] for topic, subject in subjects)
    failing = [topic for topic in document["topics"] if topic["significant"]]
    assert all("refund" in topic["title"] for topic in failing) and sum(t["failed"] for t in failing) == 40
    assert all(t["interval"][0] < t["failure_rate"] == t["failed"] / t["episodes"] for t in failing)
    assert cli("topics", "--lexical", "--json").json == document
    assert "* Fails more often" in cli("topics", "--lexical").out


def test_without_the_model_it_falls_back_and_says_so(cli, folder, monkeypatch):
    def absent(source, extra):
        raise RatchetError(f"Install {extra}.")

    monkeypatch.setattr(vectors, "local_encoder", absent)
    stored(folder, live=traffic(30))
    document = cli("topics", "--json").json
    assert document["method"] == "lexical" and document["notes"][0].endswith("Install topics.")


def test_each_request_is_embedded_once_and_those_beyond_the_sample_are_placed(cli, folder, monkeypatch):
    embedded = []

    def encode(texts):
        embedded.extend(texts)
        return np.array([[subject in text for subject in SUBJECTS] for text in texts], np.float32)

    monkeypatch.setattr(vectors, "local_encoder", lambda source, extra: encode)
    monkeypatch.setattr(clustering, "SAMPLE", 40)
    monkeypatch.setattr(clustering, "_BATCH", 20)
    stored(folder, live=traffic())
    first = cli("topics", "--json").json
    assert [topic["episodes"] for topic in first["topics"]] == [50] * 3
    assert cli("topics", "--json").json == first and len(embedded) == 150
    (folder / ".ratchet/embeddings.sqlite").write_text("damaged" * 100)
    assert cli("topics", "--json").json == first


def test_a_greeting_is_not_the_request(cli, folder):
    talks = [
        [Step("user", "Hi there!"), Step("assistant", "Hi"), Step("user", text)] for text in ("Pay", "Go")
    ]
    stored(folder, live=[judged(None, steps) for steps in talks])
    assert {topic["title"] for topic in cli("topics", "--lexical", "--json").json["topics"]} == {"Pay", "Go"}


@pytest.mark.parametrize(
    "texts", [[], ["a"], ["1", "2", "3", "4", "5"], ["?", "!", "…", "--"], list("你好吗我很")]
)
def test_too_little_to_group(cli, folder, texts):
    stored(folder, live=[judged(False, Step("user", text)) for text in texts])
    assert sum(t["episodes"] for t in cli("topics", "--lexical", "--json").json["topics"]) == len(texts)


@pytest.mark.model
def test_topics_match_the_intents_of_real_requests(shared, folder):
    assert nmi_of_sample(shared, folder, intents=12, each=20, seed=0)[0] >= 0.8


def test_a_long_template_does_not_hide_the_request(cli, folder):
    rules = "Be brief and kind. " * 40
    wrapped = [judged(None, Step("user", f"{rules}\nMessage: {episode.input}")) for episode in traffic()]
    stored(folder, bare=traffic(), wrapped=wrapped)
    bare, wrapped = (cli("topics", run, "--lexical", "--json").json["topics"] for run in ("bare", "wrapped"))
    assert {(t["id"], t["episodes"]) for t in bare} == {(t["id"], t["episodes"]) for t in wrapped}


def test_a_script_that_the_default_model_cannot_read_is_grouped_by_wording_under_whole_words(cli, folder):
    subjects = ["पार्सल कहाँ", "पासवर्ड बदलना", "पैसे वापसी"]
    texts = [f"{subject} {end}" for subject in subjects for end in ("अभी", "कृपया", "जल्दी", "आज", "कल", "फिर")]
    stored(folder, live=[judged(None, Step("user", text)) for text in texts])
    document = cli("topics", "--json").json
    assert document["method"] == "lexical" and "cannot read their script" in document["notes"][0]
    assert {topic["title"] for topic in document["topics"]} >= set(subjects)
