"""The one rule for resuming: what must not have changed, and which episodes are left to run."""

from collections.abc import Iterable, Iterator

from ratchet.cases import Case
from ratchet.evalsets.running.worker import Job
from ratchet.evalsets.suite import Suite
from ratchet.files import read_text
from ratchet.records import Episode
from ratchet.spec import AgentSpec
from ratchet.text import digest

PARTS = {
    "agent_hash": "the agent",
    "cases_hash": "the cases",
    "scorer_hash": "the scorers",
    "setup_hash": "the suite's tools or simulated user",
    "repeats": "the number of repeats",
}


def experiment_of(suite: Suite, spec: AgentSpec, cases: Iterable[Case], repeats: int) -> dict[str, str | int]:
    """What must be equal for episodes to belong to one experiment, by the keys of PARTS."""
    files = suite.config.tools or ()
    tools = [read_text(suite.project.root, file, f"suites.{suite.name}.tools") for file in files]
    return {
        "agent_hash": spec.hash,
        "cases_hash": digest(sorted((case.id, case.hash, case.group or "") for case in cases)),
        "scorer_hash": suite.scorer_hash,
        "setup_hash": digest([tools, suite.config.user_model]),
        "repeats": repeats,
    }


class Finished:
    """The latest attempt at each job. One that was scored stands, and one that errored is made again."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str | None, str | None, int], tuple[int, str]] = {}  # with the attempt
        self.errored: dict[str, Episode] = {}  # by id, those that no later attempt has replaced

    def add(self, episode: Episode) -> None:
        slot, attempt = (episode.run_id, episode.case_id, episode.repeat), episode.meta.get("attempt", 0)
        latest, replaced = self._ids.get(slot, (-1, ""))
        if attempt < latest:
            return
        self.errored.pop(replaced, None)
        self._ids[slot] = attempt, episode.id
        if episode.outcome == "errored":
            self.errored[episode.id] = episode

    def id_of(self, job: Job) -> str:
        """Empty if it has no episode."""
        return self._ids.get((job.run_id, job.case.id, job.repeat), (0, ""))[1]

    def remaining(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Those that have no episode, and the next attempt at those that errored."""
        for job in jobs:
            if not (latest := self.id_of(job)):
                yield job
            elif latest in self.errored:
                yield job.again(self.errored[latest])
