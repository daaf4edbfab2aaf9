"""Selected episodes by tool, by topic and by expected label."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

from ratchet.analyzer import browse
from ratchet.analyzer.browse import Reach, ToolError
from ratchet.analyzer.confusions import LabelResults, results_by_label
from ratchet.analyzer.roles import NO_SUCH_TOOL
from ratchet.analyzer.tools import ToolStats
from ratchet.analyzer.topics import Topic, Topics, find_topics
from ratchet.analyzer.topics.vectors import LEXICAL
from ratchet.api.workspace import Selected
from ratchet.llm.embeddings import is_downloaded
from ratchet.llm.models import local_source

__all__ = ["LabelResults", "ToolError", "ToolUse", "Topic", "by_label", "by_tool", "by_topic"]

_NO_MODEL = (
    "Requests were grouped by their wording, which is less accurate than by meaning. The dashboard downloads "
    "nothing: run `ratchet topics` once to fetch the embedding model."
)


@dataclass(frozen=True)
class ToolUse:
    stats: ToolStats
    episodes: Reach
    errors: list[ToolError]  # all of them, the commonest first
    invented: bool  # the agent has no such tool


def by_tool(selected: Selected) -> list[ToolUse]:
    """The most errors first."""
    report, reach = selected.report, selected.keep("reach", None, browse.tool_reach)
    errors = defaultdict(list)
    for error in selected.keep("errors", None, browse.tool_errors):
        errors[error.tool].append(error)
    return [
        ToolUse(tool, reach[tool.name], errors[tool.name], report.roles[tool.name] == NO_SUCH_TOOL)
        for tool in report.tools
    ]


def by_topic(selected: Selected) -> Topics:
    """By wording if the embedding model is not on this machine."""
    project = selected.workspace.project
    model = project.config.analysis.topics_model
    absent = model != LEXICAL and not is_downloaded(local_source(project, model))
    found = selected.keep("topics", absent, partial(find_topics, project, lexical=absent))
    return replace(found, notes=[*found.notes, _NO_MODEL]) if absent else found


def by_label(selected: Selected) -> list[LabelResults]:
    """For a classifier. The most failures first."""
    return selected.keep("confusions", None, partial(results_by_label, report=selected.report))
