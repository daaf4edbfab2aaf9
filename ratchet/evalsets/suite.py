"""`Suite`: the cases of one entry under `suites`, and how their episodes are scored."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.collector import without_collector
from ratchet.config import Project
from ratchet.config.project import FILE_NAME
from ratchet.config.suites import SuiteConfig
from ratchet.errors import RatchetError
from ratchet.evalsets.duplicates import with_shared_units
from ratchet.evalsets.loaders import load_cases
from ratchet.evalsets.scorers import DEFAULTS, parse_scorer
from ratchet.evalsets.scorers.base import Attempt, CannotScore, Scorer
from ratchet.evalsets.scorers.judge import Judge, ModelScorer
from ratchet.evalsets.templating import rubric_variables, template_warnings
from ratchet.files import read_text
from ratchet.keys import BLANK
from ratchet.personal import disguise, has_stand_in
from ratchet.records import OUTSIDE_FAULTS, Episode, Score
from ratchet.source.imports import imported_files
from ratchet.splits import SPLITS
from ratchet.text import digest, listed, normalize, shorten
from ratchet.variables import variable_names


class Suite:
    """Cases with their scorers. Near-duplicates among the cases are given one unit."""

    def __init__(
        self,
        project: Project,
        name: str,
        config: SuiteConfig,
        cases: Sequence[Case],
        warnings: Sequence[str] = (),
    ) -> None:
        self.project = project
        self.name = name
        self.config = config
        self.cases = tuple(with_shared_units(cases))
        self.repeats = config.repeats
        self.warnings = list(warnings)  # about the case file; commands print them
        self._loaded: dict[str, tuple[str, Scorer]] = {}
        self._external: dict[str, str] = {}  # hashes of scorers' source code and models
        self._plans: dict[str, dict[str, Scorer]] = {}
        try:
            self._shared = [self._load(written) for written in config.scorers]
        except ValueError as error:
            raise RatchetError(f"{FILE_NAME}: suites.{name}.scorers: {error}.") from None
        for case in self.cases:
            self.scorers(case)
        options = list(map(_options, self._shared))
        helpers = self._scorers_helpers()
        self.scorer_hash = digest([options, sorted({*self._external.values(), *helpers.values()})])
        # The same in parts, since a case that is added or removed may have a scorer of its own.
        own = {repr(written) for case in self.cases for written in case.scorers}
        self.scorer_parts = {
            digest(_options(self._loaded[key])): mark for key, mark in self._external.items() if key in own
        }
        self.scorer_parts["suite"] = digest([options, [self._external.get(repr(s)) for s in config.scorers]])
        self.scorer_parts |= helpers

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the scorers' code for itself."""
        return Suite, (self.project, self.name, self.config, self.cases, self.warnings)

    def select(
        self, *, tags: Collection[str] = (), split: str | None = None, ids: Collection[str] = ()
    ) -> list[Case]:
        """The cases that have any of the tags, are in the split and have one of the ids."""
        if split is not None and split not in SPLITS:
            raise RatchetError(f"There is no split {split!r}. Use train, validation or holdout.")
        wanted_tags, wanted_ids = set(tags or ()), set(ids or ())
        if unknown := sorted(wanted_ids - {case.id for case in self.cases}):
            raise RatchetError(f"{self.config.cases} has no case {unknown[0]!r}. See `ratchet cases list`.")
        known = {tag for case in self.cases for tag in case.tags}
        if unknown := sorted(wanted_tags - known):
            raise RatchetError(
                f"No case in {self.config.cases} has the tag {unknown[0]!r}. "
                f"Tags: {listed(sorted(known), 20) or 'none'}."
            )
        return [
            case
            for case in self.cases
            if (not wanted_tags or not wanted_tags.isdisjoint(case.tags))
            and split in (None, case.split)
            and (not wanted_ids or case.id in wanted_ids)
        ]

    def scorers(self, case: Case) -> dict[str, Scorer]:
        """By score name: the suite's, the case's own, and a default for each expectation they leave."""
        if case.hash not in self._plans:
            try:
                self._plans[case.hash] = self._plan(case)
            except ValueError as error:
                raise RatchetError(f"{case.place or case.id}: {error}.") from None
        return self._plans[case.hash]

    @cached_property
    def scorer_files(self) -> set[str]:
        """The files of the scorers and of what they import, but for those that the agent uses too."""
        if not (named := self._scorer_sources()):
            return set()
        root, tools = self.project.root, self.config.tools or ()
        agents = {*self.project.code_files(), *tools, *imported_files(root, tools)}
        return {*named, *imported_files(root, named)} - agents

    def _scorer_sources(self) -> set[str]:
        return {file for _, scorer in self._loaded.values() if (file := scorer.source())}

    def _scorers_helpers(self) -> dict[str, str]:
        """A hash of each file that only scorers import. There are none if the agent's own are not known."""
        project, helpers = self.project, self.scorer_files - self._scorer_sources()
        external = project.config.agent.external
        if helpers and external and not any(name.endswith(".py") for name in project.code_files()):
            return {}
        return {name: digest(read_text(project.root, name)) for name in sorted(helpers)}

    def _load(self, written: Any) -> tuple[str, Scorer]:
        key = repr(written)
        if key not in self._loaded:
            kind, scorer = parse_scorer(written)
            if mark := scorer.load(self.project, self.config):
                self._external[key] = digest(mark)
            self._loaded[key] = kind, scorer
        return self._loaded[key]

    def _plan(self, case: Case) -> dict[str, Scorer]:
        chosen = [(kind, scorer) for kind, scorer in self._shared if scorer.applies(case)]
        for kind, scorer in map(self._load, case.scorers):
            if not scorer.applies(case):
                raise ValueError(f"the scorer {kind} needs `{scorer.covers()[0]}`. Add it to the case")
            chosen.append((kind, scorer))
        covered = {name for _, scorer in chosen for name in scorer.covers()}
        chosen += [
            self._load("choice" if name == "expected" and case.choices else default)
            for name, default in DEFAULTS.items()
            if name not in covered and getattr(case, name) is not None
        ]
        for _, scorer in chosen:
            scorer.prepare(case)
        return _named(chosen)

    def judges(self) -> dict[str, ModelScorer]:
        """The scorers that ask a model, by score name. Of cases' own, the first of each name."""
        plans = [_named(self._shared), *self._plans.values()]
        found = {name: scorer for plan in reversed(plans) for name, scorer in plan.items()}
        return {name: one for name, one in sorted(found.items()) if isinstance(one, ModelScorer)}

    def rubrics(self, case: Case | None = None) -> dict[str, str]:
        """By score name, as written. Without a case, those that every case has."""
        scorers = self.scorers(case) if case else _named(self._shared)
        return {name: one.rubric for name, one in scorers.items() if isinstance(one, Judge)}

    def case_of(self, episode: Episode) -> Case | None:
        """The case that an episode ran or, for traffic, the one with the same input."""
        if episode.case_hash is not None:
            return self._by_id.get(episode.case_id or "")
        if same := self._by_text.get(normalize(episode.input)):
            return same
        # Real traffic cannot be held to a made-up address.
        case = self._by_text.get(normalize(disguise(episode.input)))
        return None if case and has_stand_in([case.expected, case.expected_calls]) else case

    @cached_property
    def _by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self.cases}

    @cached_property
    def _by_text(self) -> dict[str, Case]:
        return {normalize(case.text): case for case in self.cases}

    def expects_an_answer(self, case: Case) -> bool:
        """False if the case's `expected` is a pattern, or something not to say."""
        return all(scorer.wants_expected() for scorer in self.scorers(case).values())

    def blinded(self, case: Case, stored: Episode) -> bool:
        """Whether redaction took something from the episode that one of its scorers would read."""
        if stored.case_hash and not stored.meta.get("redacted"):  # the agent may write the marker itself
            return False
        attempt = Attempt(self.project, case, stored, stored.meta.get("state"))
        return any(BLANK in repr(scorer.sees(attempt)) for scorer in self.scorers(case).values())

    async def score(
        self,
        case: Case,
        episode: Episode,
        state: dict[str, Any] | None = None,
        after_each: Callable[[Score], None] = lambda _: None,
    ) -> tuple[Score, ...]:
        """A scorer that breaks gives a score marked `error`. `state` defaults to `episode.meta["state"]`."""
        if episode.stop in OUTSIDE_FAULTS:
            return ()
        state = episode.meta.get("state") if state is None else state
        attempt = Attempt(self.project, case, episode, state)
        at = time.time()
        scores = []
        for name, scorer in self.scorers(case).items():
            try:
                verdict = await scorer.check(attempt)
                parts = {f"{name}.{part}": one for part, one in verdict.parts.items()}
                for label, one in ({name: verdict} | parts).items():
                    scores.append(Score(label, one.passed, one.value, one.reason, at=at))
            except CannotScore as error:
                scores.append(Score(name, reason=str(error), error=True, at=at))
            except RatchetError:
                raise
            except Exception as error:
                reason = f"The scorer crashed: {type(error).__name__}: {shorten(str(error), 300)}"
                scores.append(Score(name, reason=reason, error=True, at=at))
            after_each(scores[-1])
        return tuple(scores)


def _options(named: tuple[str, Scorer]) -> tuple[str, dict[str, Any]]:
    return named[0], named[1].options()


def _named(scorers: Sequence[tuple[str, Scorer]]) -> dict[str, Scorer]:
    """A second scorer of one kind is called `<kind>_2`."""
    named, seen = {}, Counter[str]()
    for kind, scorer in scorers:
        seen[kind] += 1
        named[kind if seen[kind] == 1 else f"{kind}_{seen[kind]}"] = scorer
    return named


def load_suite(project: Project, name: str | None = None, *, may_be_empty: bool = False) -> Suite:
    """The suite of that name, or the only one."""
    name = suite_name(project.config.suites, name)
    return open_suite(project, name, project.config.suites[name], may_be_empty=may_be_empty)


def suite_name(suites: Collection[str], name: str | None) -> str:
    if not suites:
        raise RatchetError(
            f"{FILE_NAME} has no suite. Add one, such as `suites: {{main: {{cases: evals/main.jsonl}}}}`."
        )
    if name is None and len(suites) == 1:
        (name,) = suites
    if name is None or name not in suites:
        problem = "has several suites" if name is None else f"has no suite {name!r}"
        raise RatchetError(f"{FILE_NAME} {problem}. Name one of: {', '.join(suites)}.")
    return name


@without_collector()
def open_suite(project: Project, name: str, config: SuiteConfig, *, may_be_empty: bool = False) -> Suite:
    prompt = project.config.agent.prompt
    text = read_text(project.root, prompt) if prompt and (project.root / prompt).is_file() else ""
    variables = variable_names(text)
    cases, warnings = load_cases(
        project.root, config, [*variables, *rubric_variables(config)], may_be_empty=may_be_empty
    )
    warnings += template_warnings(project, config, text, cases)
    if any(
        step.data.get("images") for case in cases if not isinstance(case.input, str) for step in case.input
    ):
        if project.config.agent.external:
            warnings.append("The cases' images reach the agent in `messages` only, and not in `input`.")
        elif project.config.agent.strategy == "plan":
            raise RatchetError(
                f"{config.cases} has images, which a planner is not shown. Use `strategy: loop`."
            )
    if not project.config.agent.external:  # which is given every variable
        cases = [
            replace(case, idle_vars=idle) if (idle := tuple(case.vars.keys() - variables)) else case
            for case in cases
        ]
    return Suite(project, name, config, cases, warnings)
