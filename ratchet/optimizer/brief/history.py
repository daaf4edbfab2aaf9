"""What a brief says of the project: the agent's files, and the changes that have been tried."""

from collections.abc import Iterable, Iterator

from ratchet.config import Project
from ratchet.config.project import FILE_NAME
from ratchet.gating import gate_results
from ratchet.optimizer.proposals import proposals
from ratchet.optimizer.proposers.evidence import Tried
from ratchet.optimizer.search.constraints import HeldOutText
from ratchet.text import fenced

_MOST = 20  # earlier changes
_LONGEST = 6000  # characters of a diff


def agent_files(project: Project) -> list[str]:
    return list(dict.fromkeys([FILE_NAME, *project.prompt_files(), *project.code_files()]))


def tried(project: Project, held_out: HeldOutText, attempts: Iterable[Tried] = ()) -> list[str]:
    """Markdown sections, the latest first. Of a test, only the verdict is told."""

    def safe(text: str) -> str:
        return "(Left out: it quotes a held-out case.)" if held_out.found_in(text) else text

    def sections() -> Iterator[str]:
        for attempt in reversed([a for a in attempts if a.outcome != "rejected by a person"]):
            edits = "\n".join(map(str, attempt.edits))
            yield f"## On validation: {attempt.outcome}\n\n{fenced(safe(edits)[:_LONGEST])}"
        earlier = [*proposals.load_all(project), *gate_results.load_all(project)]
        for found in sorted(earlier, key=lambda found: -found.created_at)[:_MOST]:
            title = f"{'Passed' if found.passed else 'Did not pass'} the gate ({found.verdict})"
            decided = found.history[-1:] if isinstance(found, proposals.Proposal) else ()
            parts = [f"## {title}, and was {decided[0].status}" if decided else f"## {title}"]
            parts += [f"Reason:\n\n{fenced(safe(d.reason))}" for d in decided if d.reason]
            yield "\n\n".join([*parts, fenced(safe(found.diff)[:_LONGEST], "diff")])

    return list(sections())
