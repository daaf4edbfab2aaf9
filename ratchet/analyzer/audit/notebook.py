"""What audits have found, as it is stored: findings, the patterns that they are filed under, and answers."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from filelock import FileLock
from msgspec import Struct, field
from msgspec.structs import replace

from ratchet.analyzer.audit import migration
from ratchet.errors import RatchetError
from ratchet.files import read_state, state_path, write
from ratchet.records import Record, Split
from ratchet.text import listed

_Value = TypeVar("_Value")


class AuditFinding(Record, frozen=True):
    """A model's reading of one conversation."""

    episode: str
    case: str | None
    unit: str  # shared by conversations that are not independent
    split: Split
    model: str
    asked: str  # a hash of the request: the conversation is read again if that changes
    failed: bool
    confidence: float | None = None  # the chance that it failed
    step: int | None = None  # this and the next: the first wrong message
    message_index: int | None = None
    reason: str = ""
    fault: str = ""  # the reason without what is particular to the conversation
    rule: str | None = None  # the sentence of the agent's prompt that was broken
    shortened: bool = False


class AuditPattern(Record, frozen=True):
    """A way of failing, and the yes/no question that finds it in a conversation."""

    id: str
    title: str
    question: str
    fix: str = ""
    status: Literal["open", "not_a_fault", "merged"] = "open"
    merged_into: str | None = None
    by_wording: bool = False  # no model or person has named it, so its title is one finding's own words
    edited: bool = False  # by a person
    drawn_from: tuple[str, ...] = ()  # known failures that it was written to fit, which cannot test it

    @property
    def is_stopgap(self) -> bool:
        """The next model that can will group its findings again."""
        return self.by_wording and not self.edited


class Filing(Struct):
    """Patterns, and the pattern of each flagged conversation: None if a model saw that it fits none."""

    patterns: dict[str, AuditPattern] = {}
    placed: dict[str, str | None] = {}

    def find(self, reference: str) -> AuditPattern:
        """By its id, or the part after the dash. A merged pattern leads to the one that took it in."""
        for pattern in self.patterns.values():
            if reference in (pattern.id, pattern.id.rpartition("-")[2]):
                return self.find(pattern.merged_into) if pattern.merged_into else pattern
        known = listed([pattern.id for pattern in self.patterns.values() if not pattern.merged_into])
        raise RatchetError(f"No audit has found a pattern {reference!r}. Their patterns: {known or 'none'}.")

    def is_dismissed(self, episode_id: str) -> bool:
        """Whether a person has said that what was found here is not a fault."""
        pattern = self.placed.get(episode_id)
        return pattern is not None and self.patterns[pattern].status == "not_a_fault"


class Notebook(Struct):
    findings: dict[str, AuditFinding] = {}  # by episode id
    filing: Filing = field(default_factory=Filing)  # what people see
    training: Filing = field(default_factory=Filing)  # what a proposer sees
    # By pattern id, then episode id: False if the answer to its question is no, else the step, or True.
    answers: dict[str, dict[str, bool | int]] = {}
    samples: dict[str, list[str]] = {}  # by run id: the random sample that was audited

    def rename(self, reference: str, title: str) -> AuditPattern:
        if not title.strip():
            raise RatchetError("A pattern's title cannot be empty.")
        pattern = self.filing.find(reference)
        return self._edit(replace(pattern, title=" ".join(title.split()), by_wording=False))

    def mark(self, reference: str, *, is_fault: bool) -> AuditPattern:
        return self._edit(replace(self.filing.find(reference), status="open" if is_fault else "not_a_fault"))

    def merge(self, reference: str, into: str) -> AuditPattern:
        """Returns the pattern that remains."""
        merged, kept = self.filing.find(reference), self.filing.find(into)
        if merged.id == kept.id:
            raise RatchetError(f"{reference} and {into} are one pattern already.")
        self._edit(replace(merged, status="merged", merged_into=kept.id))
        placed = self.filing.placed
        placed |= {episode: kept.id for episode, pattern in placed.items() if pattern == merged.id}
        yes = {e: step for e, step in self.answers.pop(merged.id, {}).items() if step is not False}
        self.answers[kept.id] = self.answers.get(kept.id, {}) | yes
        # An audit's title comes from every split, and must not pass for one drawn from known failures.
        drawn_from = kept.drawn_from and (*kept.drawn_from, *merged.drawn_from)
        return self._edit(replace(kept, drawn_from=drawn_from))

    def _edit(self, pattern: AuditPattern) -> AuditPattern:
        self.filing.patterns[pattern.id] = replace(pattern, edited=True)
        return self.filing.patterns[pattern.id]

    def add(self, finding: AuditFinding) -> None:
        """It replaces an earlier reading, and has to be filed again if it says something else."""
        earlier = self.findings.get(finding.episode)
        if earlier and (earlier.failed, earlier.reason) != (finding.failed, finding.reason):
            self.filing.placed.pop(finding.episode, None)
            if finding.episode in self.training.placed:
                self.training = Filing()
        self.findings[finding.episode] = finding

    def fault_in(self, episode_id: str) -> AuditFinding | None:
        """What was found wrong in the episode, unless a person has said that its pattern is no fault."""
        finding = self.findings.get(episode_id)
        return finding if finding and finding.failed and not self.filing.is_dismissed(episode_id) else None

    def training_findings(self, episode_ids: Iterable[str]) -> list[AuditFinding]:
        """The faults that were found in the training conversations among these."""
        return [fault for fault in map(self.fault_in, episode_ids) if fault and fault.split == "train"]

    def keep_only(self, episode_ids: Collection[str]) -> None:
        """Forgets every other conversation. Patterns stay, unless their title is one's own words."""

        def kept(by_episode: dict[str, _Value]) -> dict[str, _Value]:
            return {episode: value for episode, value in by_episode.items() if episode in episode_ids}

        self.findings, self.filing.placed = kept(self.findings), kept(self.filing.placed)
        self.answers = {name: kept(answers) for name, answers in self.answers.items()}
        used = set(self.filing.placed.values())
        self.filing.patterns = {
            k: p for k, p in self.filing.patterns.items() if k in used or not p.by_wording
        }
        self.training = Filing()
        self.samples = {run: [e for e in ids if e in episode_ids] for run, ids in self.samples.items()}


def _path(root: Path) -> Path:
    return state_path(root, "audit") / "notebook.json"


def journal_path(root: Path, name: str) -> Path:
    """Where replies wait that were paid for."""
    return state_path(root, "audit") / "replies" / f"{name}.jsonl"


def notebook_version(root: Path) -> int:
    """Changes whenever the notebook does."""
    return _path(root).stat().st_mtime_ns // 1000 if _path(root).exists() else 0


def load_notebook(root: Path) -> Notebook:
    return read_state(_path(root), Notebook) or msgspec.convert(migration.from_explanations(root), Notebook)


@contextmanager
def editing(root: Path) -> Iterator[Notebook]:
    """The notebook, which no one else can change meanwhile. It is saved unless the block raises."""
    path = _path(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        notebook = load_notebook(root)
        yield notebook
        write(path, msgspec.json.encode(notebook))


def forget_all_but(root: Path, episode_ids: Collection[str]) -> None:
    """Findings and replies quote their conversations, so they go when those are pruned."""
    if _path(root).exists():
        with editing(root) as notebook:
            notebook.keep_only(episode_ids)
        shutil.rmtree(journal_path(root, "any").parent, ignore_errors=True)
