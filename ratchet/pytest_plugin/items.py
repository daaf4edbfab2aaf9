"""A project, its suites and their cases, as pytest nodes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ratchet.api.case_by_case import CaseRunner, Plan, plans
from ratchet.cases import Case
from ratchet.errors import RatchetError
from ratchet.text import digest, printable, shorten


class ProjectFile(pytest.File):
    def collect(self) -> Iterator["SuiteNode"]:
        try:
            found = plans(self.path.parent)
        except RatchetError as error:
            raise self.CollectError(str(error)) from None
        for plan in found:
            yield SuiteNode.from_parent(self, name=plan.suite.name, plan=plan)


class SuiteNode(pytest.Collector):
    """Keeps one runner open for its cases. The workers of one xdist session all write to one run."""

    def __init__(self, *, plan: Plan, **options: Any) -> None:
        super().__init__(**options)
        self._plan = plan

    def collect(self) -> Iterator["CaseItem"]:
        for case in self._plan.cases:
            yield CaseItem.from_parent(self, name=printable(case.id), case=case, suite=self)

    def setup(self) -> None:
        session = getattr(self.config, "workerinput", {}).get("testrunuid", self._plan.run.id)
        self.runner = CaseRunner(self._plan, digest([session, self.nodeid], 16), "pytest")
        self.addfinalizer(self.runner.close)


class CaseItem(pytest.Item):
    """Passes if every repeat does. Episodes run in set-up, so an outage is an error, not a failure."""

    def __init__(self, *, case: Case, suite: SuiteNode, **options: Any) -> None:
        super().__init__(**options)
        self._case, self._suite = case, suite
        self.extra_keyword_matches.update((*case.tags, case.split))

    def setup(self) -> None:
        try:
            outcomes, problems = self._suite.runner.run(self._case)
        except RatchetError as error:
            pytest.fail(printable(str(error)), pytrace=False)
        self._report = "\n".join(problems)
        if "errored" in outcomes and "failed" not in outcomes:
            pytest.fail(self._report, pytrace=False)
        if outcomes == {"unscored"}:
            pytest.skip("There is nothing to score this case by.")

    def runtest(self) -> None:
        if self._report:
            pytest.fail(f"{self._report}\nInput: {shorten(self._case.text, 300)}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self._suite.name}: {self.name}"
