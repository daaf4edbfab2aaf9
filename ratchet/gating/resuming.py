"""One `optimize` or `gate`, remembered on disk so that a killed one goes on where it stopped."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from ratchet.config import Project
from ratchet.evalsets.running.experiment import experiment_of
from ratchet.evalsets.suite import Suite
from ratchet.files import read_text, state_path, write
from ratchet.records import new_id
from ratchet.spec import AgentSpec
from ratchet.text import digest

T = TypeVar("T")


def fingerprints(spec: AgentSpec, suite: Suite) -> dict[str, str]:
    cases = sorted((case.hash, case.split, case.own_unit, case.must_pass) for case in suite.cases)
    own = [read_text(suite.project.root, name) for name in suite.config.tools or ()]
    return {"tool source": digest([spec.code, own]), "scorers": suite.scorer_hash, "cases": digest(cases)}


class Checkpoint:
    """`experiment` names everything that must be the same for a run to count as the same one."""

    def __init__(self, project: Project, experiment: object) -> None:
        self.path = state_path(project.root, "optimize") / f"{digest(experiment)}.json"
        self.resumed = self.path.exists()
        self._data: dict[str, Any] = (
            msgspec.json.decode(self.path.read_bytes()) if self.resumed else {"id": new_id()}
        )
        self.id: str = self._data["id"]

    @classmethod
    def of(cls, project: Project, suite: Suite, spec: AgentSpec, settings: object) -> "Checkpoint":
        """For work on a suite. It resumes where an eval would, given the same splits and `settings`."""
        roles = [(case.id, case.split, case.must_pass) for case in suite.cases]
        return cls(
            project, [suite.name, experiment_of(suite, spec, suite.cases, suite.repeats), roles, settings]
        )

    def __contains__(self, key: str) -> bool:
        return key in self._data

    def get(self, key: str, default: T) -> T:
        value: T = self._data.get(key, default)
        return value

    def update(self, **values: object) -> None:
        self._data |= msgspec.to_builtins(values)
        write(self.path, msgspec.json.encode(self._data))

    async def remember(self, key: str, kind: type[T], decide: Callable[[], Awaitable[T]]) -> T:
        """What `decide` gave the first time."""
        if key not in self._data:
            self.update(**{key: await decide()})
        return msgspec.convert(self._data[key], kind)

    def finish(self) -> None:
        self.path.unlink(missing_ok=True)
