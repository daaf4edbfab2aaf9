"""Finds variables that would reach a model unfilled, before anything is spent."""

from collections.abc import Sequence

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.config.project import FILE_NAME
from ratchet.config.suites import SuiteConfig
from ratchet.errors import RatchetError
from ratchet.spec import AgentSpec
from ratchet.text import listed
from ratchet.variables import foreign_expressions, unfilled, variable_names


def rubric_variables(config: SuiteConfig) -> list[str]:
    return variable_names(_rubrics(config))


def refuse_unfilled(project: Project, spec: AgentSpec, cases: Sequence[Case]) -> None:
    """An agent of the user's own may fill variables itself, so it gets only a warning."""
    if project.config.agent.external:
        return
    for case in cases:
        if missing := unfilled(spec.prompt, spec.vars | case.vars):
            raise RatchetError(
                f"{case.place or case.id}: the prompt uses {missing[0]}, which has no value. "
                f"Set it under agent.vars in {FILE_NAME}, or in the case's vars."
            )


def template_warnings(project: Project, config: SuiteConfig, prompt: str, cases: Sequence[Case]) -> list[str]:
    agent = project.config.agent
    left = {"The prompt": foreign_expressions(prompt), "A rubric": foreign_expressions(_rubrics(config))}
    if agent.external and variable_names(prompt):
        left["The prompt"] += [one for case in cases for one in unfilled(prompt, agent.vars | case.vars)]
    return [
        f"{place} has {listed(sorted(set(found)))}, which Ratchet leaves unfilled."
        for place, found in left.items()
        if found
    ]


def _rubrics(config: SuiteConfig) -> str:
    """The suite's judges as they are written, since cases are read before scorers are."""
    return str([written.get("judge") for written in config.scorers if isinstance(written, dict)])
