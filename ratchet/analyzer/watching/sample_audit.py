"""What the analyst adds to a look: it reads a sample of each side, and answers patterns' questions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from ratchet.analyzer.audit.auditing import Audit, put_question
from ratchet.analyzer.audit.notebook import AuditPattern, Notebook, load_notebook
from ratchet.analyzer.watching.alerts import ANY_FAULT, Sides
from ratchet.analyzer.watching.timeline import Timeline
from ratchet.config.analyst import Analyst
from ratchet.errors import CannotJudge
from ratchet.recorder.store.store import Store
from ratchet.splits import shuffled

SAMPLE = 200  # of each side


def sample_of(traffic: Timeline, size: int = SAMPLE) -> list[str]:
    """The draw goes by a hash of the id, so as a window slides, only what is new in its sample is read."""
    return shuffled("", traffic.where(traffic.table["readable"]).ids, "watch")[:size]


def in_turn(one: Timeline, other: Timeline, size: int) -> list[str]:
    """From each side in turn, so that a cap leaves a random sample of both."""
    return list(filter(None, chain(*zip_longest(sample_of(one, size), sample_of(other, size)))))


class Sampler:
    """One look's requests, under one cap. A failure of the analyst is noted in `errors`, and not raised."""

    def __init__(self, store: Store, analyst: Analyst, max_cost: float | None) -> None:
        self._store, self._analyst, self._max_cost = store, analyst, max_cost
        self.spent = 0.0
        self.capped = False
        self.errors: list[str] = []

    @property
    def left(self) -> float | None:
        return self._max_cost and max(1e-12, self._max_cost - self.spent)

    def set_aside(self, cost: float) -> None:
        """Takes what was spent elsewhere off the cap."""
        self._max_cost = self._max_cost and max(1e-12, self._max_cost - cost)

    async def read(self, now: Timeline, before: Timeline) -> None:
        """It may take half of the cap. The rest is for questions and proposals."""
        if not (sample := in_turn(now, before, SAMPLE)):
            return
        audit = Audit(self._store, self._analyst, sample, max_cost=self._max_cost and self._max_cost / 2)
        try:
            await audit.run()
        except CannotJudge as error:
            self.errors.append(str(error))
        self.errors += filter(None, [audit.outage])
        self.spent, self.capped = self.spent + (audit.cost or 0), audit.capped

    async def ask(self, pattern: str, episode_ids: Sequence[str]) -> dict[str, bool]:
        try:
            answers, cost = await put_question(
                self._store, self._analyst, pattern, episode_ids, max_cost=self.left
            )
        except CannotJudge as error:
            self.errors.append(str(error))
            return {}
        self.spent += cost or 0
        return answers


def read_by_audits(notebook: Notebook, now: Timeline, before: Timeline) -> tuple[list[str], list[str]]:
    """The conversations of each side that were in an audit's random sample.

    Only one model's count, since another would flag more or fewer of the same conversations.
    """
    drawn = {episode for sample in notebook.samples.values() for episode in sample}
    readers = {episode: finding.model for episode, finding in notebook.findings.items() if episode in drawn}
    sides = now.ids, before.ids
    read_now, read_before = (Counter(readers[e] for e in side if e in readers) for side in sides)
    if not (on_both := read_now & read_before):
        return [], []
    ((model, _),) = on_both.most_common(1)
    ours, theirs = ([e for e in side if readers.get(e) == model] for side in sides)
    return ours, theirs


def audited(store: Store, now: Timeline, before: Timeline, *, sampled: bool = True) -> Iterator[Sides]:
    """From the stored findings: on the look's own samples if it has `sampled`, and else on the audits'.

    A yes to a pattern's question counts on the earlier side only.
    """
    notebook = load_notebook(store.project.root)
    filing, findings = notebook.filing, notebook.findings
    if sampled:
        read_now, read_before = ([e for e in sample_of(side) if e in findings] for side in (now, before))
    else:
        read_now, read_before = read_by_audits(notebook, now, before)
    now, before = now.among({*read_now}), before.among({*read_before})
    faulty = {e: bool(notebook.fault_in(e)) for e in (*read_now, *read_before)}
    for pattern in filing.patterns.values():
        if pattern.status == "open":
            answers = notebook.answers.get(pattern.id, {})
            shows = {e: filing.placed.get(e) == pattern.id for e in faulty}
            shows |= {e: True for e in read_before if answers.get(e, False) is not False}
            faulty |= {e: True for e in read_before if shows[e]}
            yield Sides(
                "pattern", pattern.id, audit_title(pattern), now.showing(shows), before.showing(shows)
            )
    title = "Model-labelled: faults of any kind"
    yield Sides("pattern", ANY_FAULT, title, now.showing(faulty), before.showing(faulty))


def audit_title(pattern: AuditPattern) -> str:
    """Until a model or a person names a pattern, its title is one finding's words, which may quote a user."""
    return f"Model-labelled: {'a fault with no name yet' if pattern.by_wording else pattern.title}"
