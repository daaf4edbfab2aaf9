"""What a run says about the tools that cases made from traffic may not reach."""

import logging
from collections import Counter
from collections.abc import Sequence

import msgspec

from ratchet.agents.tool_rules import is_read_only
from ratchet.cases import Case
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import Suite
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, ToolSchema
from ratchet.runtime.tools.tool import load_tools
from ratchet.text import listed, plural

_TRAFFIC = "data.episodes WHERE run_id IN (SELECT id FROM runs WHERE kind IN ('import', 'live', 'run'))"

log = logging.getLogger("ratchet")


class HeldTools:
    def __init__(self, suite: Suite, cases: Sequence[Case], store: Store) -> None:
        self._suite, self._store = suite, store
        self._cases = [] if suite.config.live_tools else [case for case in cases if case.from_traffic]
        self._ended = Counter[str]()  # episodes, by the tool

    def announce(self, *, replay: bool) -> None:
        """Say which tools are held back. Raises RatchetError if the agent is of a kind where none can be."""
        if not self._cases:
            return
        project, agent = self._suite.project, self._suite.project.config.agent
        names = sorted(
            name for name, mutates in self._tools().items() if not is_read_only(project, name, mutates)
        )
        cases = f"{plural(len(self._cases), 'case')} made from traffic"
        if agent.external and not agent.intercept:
            if names and not replay:  # which does not run such an agent
                intercept = "" if agent.url else "Set agent.intercept: true, so that it can. "
                raise RatchetError(
                    f"Nothing was run. On {cases}, the agent could really call {listed(names, 20)}, and "
                    f"Ratchet cannot hold its calls back. {intercept}{self._how_to_allow()}"
                )
        elif names or agent.intercept or agent.mcp:
            others = "any tool that is not known to be read-only"
            unlisted = agent.intercept or agent.mcp  # such tools show only once the agent runs
            tools = ", and ".join(filter(None, [listed(names, 20), others if unlisted else ""]))
            log.warning(
                "Held back on %s: %s. A call gets its recorded result, or else ends the episode. %s",
                *(cases, tools, self._how_to_allow()),
            )

    def note(self, episode: Episode) -> None:
        if episode.stop == "held_back":
            self._ended.update({call.name for call, _, result in episode.calls() if result is None})

    def report(self) -> None:
        if self._ended:
            counts = [f"{name} ({plural(count, 'episode')})" for name, count in self._ended.most_common()]
            log.warning(
                "Ended at a held-back call, and scored only if the calls so far settle it: %s. %s",
                *(listed(counts, 10), self._how_to_allow()),
            )

    def _how_to_allow(self) -> str:
        return (
            f"If the tools are safe to run here, set suites.{self._suite.name}.live_tools: true. "
            "Or list those that only read, as in analysis.mutates: {NAME: false}."
        )

    def _tools(self) -> dict[str, bool | None]:
        """Whether each is declared to change state. An external agent's tools are those seen in traffic."""
        project = self._suite.project
        if not project.config.agent.external:
            return {tool.name: tool.schema.mutates for tool in load_tools(project, self._suite.config.tools)}
        offered = [tool for case in self._cases for tool in case.tools or ()]
        called = {result.name for case in self._cases for result in case.tool_results}
        called |= {call.name for case in self._cases for call in case.expected_calls or ()}
        if self._store.exists():
            query = self._store.query
            for row in query(f"FROM data.texts WHERE hash IN (SELECT tools_hash FROM {_TRAFFIC})"):
                offered += msgspec.json.decode(row["text"], type=list[ToolSchema])
            calls = query(
                f"SELECT DISTINCT name FROM data.tool_calls WHERE ep IN (SELECT ep FROM {_TRAFFIC})"
            )
            called.update(row["name"] for row in calls)
        # Where declarations differ, one that says it changes state comes last, and wins.
        offered.sort(key=lambda tool: (tool.mutates is not None, bool(tool.mutates)))
        return dict.fromkeys(called) | {tool.name: tool.mutates for tool in offered}
