"""Hands the stored findings to an analysis, as those of one more detector."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from ratchet.analyzer.audit.filing import file_by_wording, with_ids_of
from ratchet.analyzer.audit.notebook import AuditFinding, Filing, Notebook, load_notebook
from ratchet.analyzer.audit.shares import usual_rule
from ratchet.analyzer.detectors.base import Computed
from ratchet.analyzer.scope import create_table, rows
from ratchet.recorder.store.store import StoreConnection


def audit_findings(connection: StoreConnection, root: Path, for_proposer: bool) -> list[Computed]:
    """Also makes the tables `audited`, of the patterns, and `asked`: the episodes that could show each."""
    notebook = load_notebook(root)
    eps = dict(rows(connection, "SELECT id, ep FROM scope")) if notebook.findings or notebook.answers else {}
    if for_proposer:
        notebook = _for_proposer(notebook, eps.keys())
    filing = notebook.filing
    patterns = [pattern for pattern in filing.patterns.values() if pattern.status == "open"]
    read = [finding for episode, finding in notebook.findings.items() if episode in eps]
    members: dict[str | None, list[AuditFinding]] = defaultdict(list)
    for finding in read:
        if notebook.fault_in(finding.episode):
            members[filing.placed.get(finding.episode)].append(finding)
    found = [
        Computed("model", eps[finding.episode], finding.step, variant=name, detail=finding.reason)
        for name, inside in members.items()
        for finding in inside
    ]
    asked: list[tuple[int, str | None, bool]] = [(eps[finding.episode], None, False) for finding in read]
    for pattern in patterns:
        answers = {e: answer for e, answer in notebook.answers.get(pattern.id, {}).items() if e in eps}
        seen = answers.keys() | {finding.episode for finding in read}
        asked += [(eps[episode], pattern.id, episode in pattern.drawn_from) for episode in seen]
        for episode, answer in answers.items():
            if answer is not False and filing.placed.get(episode) != pattern.id:
                step = None if answer is True else answer
                found.append(
                    Computed("model", eps[episode], step, variant=pattern.id, detail=pattern.question)
                )
    create_table(connection, "asked", "ep BIGINT, mode VARCHAR, in_sample BOOLEAN", asked)
    described = [(p.id, p.title, p.question, p.fix, usual_rule(members[p.id])) for p in patterns]
    columns = "mode VARCHAR, title VARCHAR, question VARCHAR, fix VARCHAR, rule VARCHAR"
    create_table(connection, "audited", columns, described)
    return found


def _for_proposer(notebook: Notebook, allowed: Collection[str]) -> Notebook:
    """Training conversations only, under titles that were written from nothing but the `allowed` ones."""
    flagged = [finding.episode for finding in notebook.training_findings(allowed)]
    is_clean = all(episode in allowed for episode in notebook.training.placed)
    filing = notebook.training if is_clean else Filing()
    file_by_wording(
        filing, notebook.findings, [episode for episode in flagged if episode not in filing.placed]
    )
    filing = with_ids_of(notebook.filing, filing, notebook.filing.patterns)
    answers = {}
    for name, pattern in notebook.filing.patterns.items():
        if pattern.drawn_from and all(episode in allowed for episode in pattern.drawn_from):
            filing.patterns.setdefault(name, pattern)
            answers[name] = notebook.answers.get(name, {})
    findings = {
        episode: finding
        for episode, finding in notebook.findings.items()
        if finding.split == "train" and not notebook.filing.is_dismissed(episode)
    }
    return Notebook(findings, filing, answers=answers)
