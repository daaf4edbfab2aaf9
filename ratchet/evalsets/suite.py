"""`Suite`: the cases of one entry under `suites`, and how their episodes are scored."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.collector import without_collector
from ratchet.config import Project
from ratchet.config.project import FILE_NAME, suite_name
from ratchet.config.suites import SuiteConfig
from ratchet.errors import RatchetError
from ratchet.evalsets.duplicates import with_shared_units
from ratchet.evalsets.loaders import load_cases
from ratchet.evalsets.migrations.hashes import upgrade_runs
from ratchet.evalsets.recorded_path import LEFT, why_left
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


class LoadedScorer(NamedTuple):
    kind: str
    scorer: Scorer
    code: str | None  # a hash of its source, or of its model and instructions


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
        self.repeats = config.repeats
        self.warnings = list(warnings)  # about the case file; commands print them
        self._loaded: dict[str, LoadedScorer] = {}
        self._imported: dict[frozenset[str], set[str]] = {}
        self._plans: dict[str, dict[str, Scorer]] = {}
        try:
            self.shared = [self.load(written) for written in config.scorers]
        except ValueError as error:
            raise RatchetError(f"{FILE_NAME}: suites.{name}.scorers: {error}.") from None
        self.cases = tuple(map(self._with_scorer_code, with_shared_units(cases)))
        for case in self.cases:
            self.scorers(case)
        options = [(one.kind, one.scorer.options()) for one in self.shared]
        self.scorer_hash = digest([options, self._code(self.shared)])  # a case's own are in the case's hash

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
            with _about(case):
                self._plans[case.hash] = self._plan(case)
        return self._plans[case.hash]

    @cached_property
    def scorer_files(self) -> set[str]:
        """The files of the scorers and of what they import, but for those that the agent uses too."""
        return self._files(self._loaded.values())

    def _files(self, scorers: Iterable[LoadedScorer]) -> set[str]:
        named = frozenset(file for one in scorers if (file := one.scorer.source()))
        if named and named not in self._imported:
            root, tools = self.project.root, self.config.tools or ()
            agents = {*self.project.code_files(), *tools, *imported_files(root, tools)}
            self._imported[named] = {*named, *imported_files(root, named)} - agents
        return self._imported.get(named, set())

    def helpers(self, scorers: Sequence[LoadedScorer]) -> dict[str, str]:
        """A hash of each file that only scorers import. There are none if the agent's own are not known."""
        project, helpers = self.project, self._files(scorers) - {one.scorer.source() for one in scorers}
        external = project.config.agent.external
        if helpers and external and not any(name.endswith(".py") for name in project.code_files()):
            return {}
        return {name: digest(read_text(project.root, name)) for name in sorted(helpers)}

    def _code(self, scorers: Sequence[LoadedScorer]) -> list[str]:
        return sorted({*(one.code for one in scorers if one.code), *self.helpers(scorers).values()})

    def _with_scorer_code(self, case: Case) -> Case:
        with _about(case):
            code = self._code([self.load(written) for written in case.scorers]) if case.scorers else ()
        return replace(case, scorer_code=tuple(code)) if code else case

    def load(self, written: Any) -> LoadedScorer:
        """A scorer as the settings or a case write it."""
        key = repr(written)
        if key not in self._loaded:
            kind, scorer = parse_scorer(written)
            code = scorer.load(self.project, self.config)
            self._loaded[key] = LoadedScorer(kind, scorer, digest(code) if code else None)
        return self._loaded[key]

    def _plan(self, case: Case) -> dict[str, Scorer]:
        chosen = [one for one in self.shared if one.scorer.applies(case)]
        for own in map(self.load, case.scorers):
            if not own.scorer.applies(case):
                raise ValueError(
                    f"the scorer {own.kind} needs `{own.scorer.covers()[0]}`. Add it to the case"
                )
            chosen.append(own)
        covered = {name for one in chosen for name in one.scorer.covers()}
        chosen += [
            self.load("choice" if name == "expected" and case.choices else default)
            for name, default in DEFAULTS.items()
            if name not in covered and getattr(case, name) is not None
        ]
        for one in chosen:
            one.scorer.prepare(case)
        return _named(chosen)

    def judges(self) -> dict[str, ModelScorer]:
        """The scorers that ask a model, by score name. Of cases' own, the first of each name."""
        plans = [_named(self.shared), *self._plans.values()]
        found = {name: scorer for plan in reversed(plans) for name, scorer in plan.items()}
        return {name: one for name, one in sorted(found.items()) if isinstance(one, ModelScorer)}

    def rubrics(self, case: Case | None = None) -> dict[str, str]:
        """By score name, as written. Without a case, those that every case has."""
        scorers = self.scorers(case) if case else _named(self.shared)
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
        if why := why_left(case, episode):
            return (Score(LEFT, reason=f"It left the recorded path. {why}", at=time.time()),)
        state = episode.meta.get("state") if state is None else state
        attempt = Attempt(self.project, case, episode, state)
        at = time.time()
        scores, is_open = [], False
        for name, scorer in self.scorers(case).items():
            if episode.stop == "held_back" and scorer.needs_ending(attempt):
                is_open = True
                continue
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
        if is_open and all(score.passed for score in scores):
            return (
                Score(
                    LEFT, reason="A call was held back, and the verdict depends on what follows it.", at=at
                ),
            )
        return tuple(scores)


@contextmanager
def _about(case: Case) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise RatchetError(f"{case.place or case.id}: {error}.") from None


def _named(scorers: Sequence[LoadedScorer]) -> dict[str, Scorer]:
    """A second scorer of one kind is called `<kind>_2`."""
    named, seen = {}, Counter[str]()
    for kind, scorer, _ in scorers:
        seen[kind] += 1
        named[kind if seen[kind] == 1 else f"{kind}_{seen[kind]}"] = scorer
    return named


def load_suite(project: Project, name: str | None = None, *, may_be_empty: bool = False) -> Suite:
    """The suite of that name, or the only one."""
    name = suite_name(project.config.suites, name)
    suite = open_suite(project, name, project.config.suites[name], may_be_empty=may_be_empty)
    upgrade_runs(suite)
    return suite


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
