"""What the findings on a random sample come to: a failure rate, and each pattern's share."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ratchet.analyzer.audit.filing import MOST_PATTERNS
from ratchet.analyzer.audit.notebook import AuditFinding, AuditPattern, Notebook
from ratchet.asking import Estimate
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.results import Frame, frame_of, plain
from ratchet.stats.rates import Interval, clustered_wilson

_EXAMPLES = 5


@dataclass(frozen=True)
class Audited:
    """A conversation that was read. It has not `failed` if its pattern was marked as not a fault."""

    episode: str
    case: str | None
    split: str
    failed: bool
    confidence: float | None
    step: int | None
    message_index: int | None
    reason: str
    rule: str | None
    pattern: str | None
    shortened: bool


@dataclass(frozen=True)
class PatternShare:
    """A pattern in a sample. `failed`, `passed` and `significant` are known only where there are outcomes."""

    id: str
    title: str
    question: str
    fix: str
    status: str
    by_wording: bool
    rule: str | None  # the sentence of the prompt that most of its findings cite
    conversations: int
    share: float
    interval: Interval | None
    examples: list[Audited]
    failed: int | None = None
    passed: int | None = None
    significant: bool | None = None


@dataclass(frozen=True)
class SampleFindings:
    """All of it is model-labelled."""

    models: list[str]
    read: int
    unread: int  # in the sample, with no readable reply
    shortened: int
    flagged: int
    failure_rate: float | None  # of those that were read
    interval: Interval | None  # allows for the unread going either way
    patterns: list[PatternShare]  # the largest first
    not_faults: list[PatternShare]
    findings: list[Audited]


@dataclass(frozen=True)
class CorrectedFailures:
    """The failure rate that a person would give, from their labels on a random sample and the findings."""

    failure_rate: float
    interval: Interval
    labels: int


@dataclass(frozen=True)
class ReaderAgreement:
    """How often the model's verdict is the label that a person gave, on a random sample."""

    agreement: float
    interval: Interval | None
    episodes: int
    kappa: float | None
    disagreements: list[str]  # episode ids


@dataclass(frozen=True, kw_only=True)
class AuditResult(SampleFindings):
    """What a model found in a random sample of a run's conversations."""

    run_id: str
    conversations: int  # that the sample was drawn from
    corrected: CorrectedFailures | None
    agreement: ReaderAgreement | None
    model_labelled: bool = True
    estimate: Estimate | None = None  # this and the next five: of the command that gave this result
    requests: int = 0
    cost: float | None = 0.0
    capped: bool = False
    outage: str = ""
    why_unread: str = ""
    store: Store = field(repr=False)
    run: Run = field(repr=False)

    def frame(self) -> Frame:
        """One row for each conversation that was read."""
        return frame_of(self.findings)

    def to_dict(self) -> dict[str, Any]:
        return plain({name: value for name, value in vars(self).items() if name not in ("store", "run")})


def sample_findings(notebook: Notebook, sample: Sequence[str]) -> SampleFindings:
    read = [notebook.findings[episode] for episode in sample if episode in notebook.findings]
    unread, filing = len(sample) - len(read), notebook.filing
    members = defaultdict(list)
    for finding in read:
        if finding.failed and (name := filing.placed.get(finding.episode)):
            members[filing.patterns[name]].append(finding)
    ranked = sorted(members, key=lambda pattern: (-len(members[pattern]), pattern.id))
    faults = [pattern for pattern in ranked if pattern.status == "open"][:MOST_PATTERNS]
    not_faults = [pattern for pattern in ranked if pattern.status == "not_a_fault"]
    pattern_of = {f.episode: pattern.id for pattern in (*faults, *not_faults) for f in members[pattern]}
    audited = {
        f.episode: Audited(
            **{name: getattr(f, name) for name in Audited.__annotations__.keys() - {"failed", "pattern"}},
            failed=bool(notebook.fault_in(f.episode)),
            pattern=pattern_of.get(f.episode),
        )
        for f in read
    }

    def share(pattern: AuditPattern) -> PatternShare:
        inside = members[pattern]
        return PatternShare(
            **{
                name: getattr(pattern, name)
                for name in ("id", "title", "question", "fix", "status", "by_wording")
            },
            rule=usual_rule(inside),
            conversations=len(inside),
            share=len(inside) / len(read),
            interval=_interval(read, unread, lambda f: pattern_of.get(f.episode) == pattern.id),
            examples=[audited[finding.episode] for finding in _examples(inside)],
        )

    flagged = sum(finding.failed for finding in audited.values())
    return SampleFindings(
        models=sorted({finding.model for finding in read}),
        read=len(read),
        unread=unread,
        shortened=sum(finding.shortened for finding in read),
        flagged=flagged,
        failure_rate=flagged / len(read) if read else None,
        interval=_interval(read, unread, lambda finding: audited[finding.episode].failed),
        patterns=list(map(share, faults)),
        not_faults=list(map(share, not_faults)),
        findings=list(audited.values()),
    )


def usual_rule(findings: Sequence[AuditFinding]) -> str | None:
    """The sentence of the prompt that is cited most, if a third of the findings cite it."""
    cited = Counter(finding.rule for finding in findings if finding.rule).most_common(1)
    return cited[0][0] if cited and 3 * cited[0][1] >= len(findings) else None


def _interval(
    read: Sequence[AuditFinding], unread: int, counts: Callable[[AuditFinding], bool]
) -> Interval | None:
    """From the low end if none of the unread counts, to the high end if they all do."""
    units = defaultdict(list)
    for finding in read:
        units[finding.unit].append(counts(finding))
    clusters = [(sum(counted), len(counted)) for counted in units.values()]
    low, high = (clustered_wilson(clusters + [(guess, 1)] * unread) for guess in (0, 1))
    return (low[0], high[1]) if low and high else None


def _examples(findings: Sequence[AuditFinding]) -> list[AuditFinding]:
    """The surest that name a step, from different users and tasks as far as possible."""
    surest = sorted(findings, key=lambda finding: (finding.step is None, -(finding.confidence or 0)))
    first_of_unit = {finding.unit: finding for finding in reversed(surest)}
    return sorted(surest, key=lambda finding: first_of_unit[finding.unit] is not finding)[:_EXAMPLES]
