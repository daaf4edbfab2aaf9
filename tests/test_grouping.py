from collections import defaultdict

from ratchet.analyzer.audit.filing import file_by_wording
from ratchet.analyzer.audit.notebook import AuditFinding, Filing
from ratchet.analyzer.report import Report, Scope
from ratchet.analyzer.topics import find_topics
from ratchet.cases import Case
from ratchet.evalsets.duplicates import near_duplicates
from ratchet.grouping.mistakes import group_faults
from ratchet.records import Episode, Score, Step
from tests.analyzer.shop import stored

SUBJECTS = [
    "refund went to another gift card",
    "parcel tracking link stays broken",
    "invoice shows double tax",
]
TEXTS = [
    f"{start}{subject}{end}"
    for subject in SUBJECTS
    for start in ("", "the ", "so the ")
    for end in ("", " again")
]


def partition(pairs):
    groups = defaultdict(set)
    for text, group in pairs:
        groups[group].add(text)
    return sorted(map(sorted, groups.values()))


def test_topics_reasons_findings_and_near_duplicates_group_the_same_texts_alike(folder):
    store = stored(
        folder,
        asked=[Episode(f"q {text}", steps=(Step("user", text),)) for text in TEXTS],
        judged=[
            Episode(t, steps=(Step("assistant", "Hm."),), scores=(Score("judge", False, reason=t),))
            for t in TEXTS
        ],
    )
    topics = find_topics(store.project, store, Scope(runs=["asked"]), lexical=True).assignments
    reasons = Report(store, Scope(runs=["judged"]), store.project.config).failures
    findings = {t: AuditFinding(t, None, t, "train", "m", "", failed=True, reason=t) for t in TEXTS}
    file_by_wording(filing := Filing(), findings, TEXTS)
    duplicates = near_duplicates([Case(text, text) for text in TEXTS])
    assert (
        partition((text, n // 6) for n, text in enumerate(TEXTS))
        == partition((one.episode[2:], one.topic) for one in topics)
        == partition((failure.episode, failure.pattern) for failure in reasons)
        == partition(filing.placed.items())
        == partition((case.id, n) for n, same in enumerate(duplicates) for case in same)
    )


def test_one_shared_word_does_not_join_two_faults():
    faults = ["Refunded an order twice without checking", "Ignored the delivery status of an order"] * 3
    assert sorted(map(sorted, group_faults(faults))) == [[0, 2, 4], [1, 3, 5]]


def test_faults_in_a_script_without_spaces():
    faults = ["没有确认就取消了订单", "没有确认就取消订单", "退款金额计算错误", "退款的金额计算错误了"]
    assert sorted(map(sorted, group_faults(faults))) == [[0, 1], [2, 3]]
