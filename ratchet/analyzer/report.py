"""The analysis of a set of episodes. Each part is computed when it is first read, then kept."""

from functools import cached_property
from typing import Any

import msgspec

from ratchet.analyzer.findings import detect
from ratchet.analyzer.patterns import Diagnosis, Failure, Pattern, diagnose
from ratchet.analyzer.roles import Role, tool_roles
from ratchet.analyzer.scope import Scope, Selection, rows
from ratchet.analyzer.tools import ToolStats, tool_stats
from ratchet.config import Config
from ratchet.recorder.store import Store
from ratchet.stats.summary import CaseCounts, Summary, summarise

__all__ = ["Failure", "Pattern", "Report", "Scope", "analyze"]


class Report:
    def __init__(self, store: Store, scope: Scope, config: Config) -> None:
        self._config = config
        self._selection = Selection(store, scope)

    @cached_property
    def summary(self) -> Summary:
        with self._selection.open() as connection:
            cases = rows(
                connection,
                """SELECT any_value(unit), count(*) FILTER (outcome = 'passed'),
                    count(*) FILTER (outcome = 'failed'), count(*) FILTER (outcome = 'errored'),
                    count(*) FILTER (outcome = 'unscored')
                FROM scope GROUP BY task ORDER BY min(ep)""",
            )
        return summarise(map(CaseCounts._make, cases))

    @cached_property
    def roles(self) -> dict[str, Role]:
        """Whether each tool that was called or expected changes state, and how that is known."""
        with self._selection.open() as connection:
            return tool_roles(connection, self._config.analysis.mutates)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        roles = self.roles
        with self._selection.open() as connection:
            detect(connection, roles)
            return diagnose(connection)

    @property
    def patterns(self) -> list[Pattern]:
        return self.diagnosis.patterns

    @property
    def failures(self) -> list[Failure]:
        return self.diagnosis.failures

    @cached_property
    def tools(self) -> list[ToolStats]:
        roles = self.roles
        with self._selection.open() as connection:
            return tool_stats(connection, roles)

    def to_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("tools", "patterns", "failures")}
        return self.summary.to_dict() | dict(msgspec.to_builtins(parts))


def analyze(store: Store, scope: Scope, config: Config) -> Report:
    return Report(store, scope, config)
