"""Refuses patches that must not be tried, before anything is spent on them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import to_builtins
from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.config.optimize import OptimizeConfig
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import Suite
from ratchet.keys import BLANK
from ratchet.optimizer import edits, prompt_text
from ratchet.optimizer.edits import Edit, Refused
from ratchet.optimizer.proposals.spec_changes import changes_for, sources_of
from ratchet.optimizer.search.quoting import TrafficText, runs_of, words_of
from ratchet.optimizer.search.race import Candidate
from ratchet.personal import disguise
from ratchet.recorder.redaction import Redactor
from ratchet.records import Episode
from ratchet.runtime.agent import first_request
from ratchet.runtime.tools.tool import Tool, load_tools
from ratchet.spec import TEMPLATE_VARIABLE, AgentSpec
from ratchet.text import normalize

_PARTS = ("prompt", "examples", "descriptions")
_RUN = 8  # words in a row that count as copied
_SINGLE_BRACES = re.compile(r"(?<!\{)\{([A-Za-z_]\w*)\}(?!\})|\$\{(\w+)\}")


def _texts(case: Case) -> Iterator[str]:
    yield from edits.strings([case.text, case.turns, case.user, case.expected, case.vars])
    yield from edits.strings([call.arguments for call in case.expected_calls or ()])


class HeldOutText:
    """Phrases that only validation and holdout cases contain, as written and as the store would hold them."""

    def __init__(self, held_out: Sequence[Case], seen: Iterable[str], redact: Callable[[str], str]) -> None:
        def forms(texts: Iterable[str]) -> Iterator[tuple[str, ...]]:
            return (words_of(form) for text in texts for form in {text, redact(text)})

        self._requests = set(forms(case.text for case in held_out))
        self._phrases: set[tuple[str, ...]] = set()
        for words in forms(text for case in held_out for text in _texts(case)):
            if len(words) >= 3:
                self._phrases.update(runs_of(words, min(_RUN, len(words))))
        for words in forms(seen):
            self._phrases.difference_update(self._found(words))

    def _found(self, words: Sequence[str]) -> list[tuple[str, ...]]:
        return [
            run for length in range(3, _RUN + 1) for run in runs_of(words, length) if run in self._phrases
        ]

    def is_request(self, text: str) -> bool:
        return any(words and words in self._requests for words in map(words_of, {text, disguise(text)}))

    def found_in(self, text: str) -> bool:
        return bool(self._found(words_of(text)))


def held_out_text(suite: Suite, base: AgentSpec) -> HeldOutText:
    return _held_out_text(suite.project, suite.cases, base)


def _held_out_text(project: Project, cases: Sequence[Case], base: AgentSpec) -> HeldOutText:
    train = [case for case in cases if case.split == "train"]
    hidden = [case for case in cases if case.split != "train"]
    seen = [*edits.strings(base.to_dict()), *(text for case in train for text in _texts(case))]
    if not train:  # which would have shown what is only a template or a label
        seen += _common_phrases(hidden)
    return HeldOutText(hidden, seen, Redactor(project.config).text)


def _common_phrases(cases: Iterable[Case]) -> list[str]:
    """Those that several different cases have."""
    owners: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for case in cases:
        for words in filter(None, map(words_of, _texts(case))):
            for run in runs_of(words, min(_RUN, len(words))):
                owners[run].add(case.unit)
    return [" ".join(run) for run, units in owners.items() if len(units) > 1]


class TextRules:
    """What any patch must satisfy, whoever proposed it. A check raises `Refused` with the reason."""

    def __init__(
        self, project: Project, base: AgentSpec, cases: Sequence[Case], rejected: Iterable[Edit] = ()
    ) -> None:
        self._project, self._base, self._cases = project, base, cases
        self._config = project.config.optimize
        self.held_out = _held_out_text(project, cases, base)
        self._traffic = self._traffic_in(())
        self.rejected = {edit.id: edit for edit in rejected}
        for name in self._config.frozen:
            if not _frozen(base, name) and name not in _PARTS:
                raise RatchetError(
                    f"ratchet.yaml: optimize.frozen names {name!r}, which is not a heading of the prompt "
                    f"(a line such as `# {name}`) or one of {', '.join(_PARTS)}."
                )

    def learn(self, episodes: Sequence[Episode]) -> None:
        """What proposers are about to read."""
        self._traffic = self._traffic_in(episodes)

    def _traffic_in(self, episodes: Sequence[Episode]) -> TrafficText:
        cases = [case for case in self._cases if case.from_traffic and case.split == "train"]
        written = [case for case in self._cases if not case.from_traffic]
        hashes = {case.hash for case in written}
        tools = {tool.name: tool for episode in episodes for tool in episode.tools}.values()
        own = [self._base.to_dict(), to_builtins(list(tools)), [list(_texts(case)) for case in written]]
        traffic = [episode for episode in episodes if episode.case_hash not in hashes]
        return TrafficText(cases, traffic, list(edits.strings(own)))

    def trimmed(self, edit: Edit) -> Edit:
        """A pool loses the examples that would be refused on their own, and keeps the rest.

        Where traffic may be quoted, its addresses and numbers give way to made-up ones. A reason goes into
        the pull request, so one that quotes traffic is dropped.
        """
        if self._traffic.found_in(edit.reason):
            edit = replace(edit, reason="")
        if self._config.quote_traffic and edit.kind != "remove_example":
            edit = replace(edit, value=self._traffic.disguise(edit.value))
        if edit.kind != "retrieve":
            return edit
        kept = []
        for example in edit.value["examples"]:
            with suppress(Refused):
                self.check_edit(Edit("add_example", example))
                kept.append(example)
        return replace(edit, value=edit.value | {"examples": kept})

    def check_edit(self, edit: Edit) -> None:
        if edit.id in self.rejected:
            raise Refused("it was rejected before")
        is_example = edit.kind == "add_example" and self.held_out.is_request(edit.value["input"])
        added = () if edit.kind == "remove_example" else list(edits.strings(edit.value))
        if is_example or any(map(self.held_out.found_in, added)):
            raise Refused("it contains validation or holdout text")
        if any(BLANK in text for text in added):
            raise Refused("it quotes redacted text")
        is_example = edit.kind == "add_example" and self._traffic.is_message(edit.value["input"])
        if not self._config.quote_traffic and (is_example or any(map(self._traffic.found_in, added))):
            raise Refused("it quotes traffic, which needs `optimize.quote_traffic: true`")

    def candidate(self, patch: Sequence[Edit]) -> Candidate:
        spec = edits.apply(self._base, patch)
        check_text(self._base, spec, self._config)
        if self._effect(spec) == self._effect(self._base):
            raise Refused("it leaves the request to the model unchanged")
        return Candidate(spec, edits.tidy(self._base, patch))

    def _effect(self, spec: AgentSpec) -> object:
        return spec


class Constraints(TextRules):
    """For the project's own agent, whose files must be able to hold the patch."""

    def __init__(
        self, project: Project, base: AgentSpec, suite: Suite, rejected: Iterable[Edit] = ()
    ) -> None:
        self._external = project.config.agent.external
        self._sources = sources_of(project) if project.config.agent.intercept else None
        if base.prompts and not self._sources:
            raise RatchetError(
                "ratchet.yaml: edits to agent.prompts need `agent.intercept: true` to be tried."
            )
        tools = () if self._external else load_tools(project, suite.config.tools)
        self._tools = {tool.schema.name: tool for tool in tools}
        super().__init__(project, base, suite.cases, rejected)

    def learn(self, episodes: Sequence[Episode]) -> None:
        """A case's or a server's tools are known only once offered."""
        super().learn(episodes)
        for schema in (
            schema for episode in episodes if episode.split == "train" for schema in episode.tools
        ):
            if schema.name not in self._tools and (self._sources or not self._external):
                self._tools[schema.name] = Tool.from_schema(schema, lambda **_: None)

    def check_edit(self, edit: Edit) -> None:
        if edit.kind == "retrieve" and self._external:
            raise Refused("only an agent on Ratchet's runtime can retrieve examples")
        super().check_edit(edit)

    def candidate(self, patch: Sequence[Edit]) -> Candidate:
        if self._sources:
            offered = [tool.schema for tool in self._tools.values()]
            patch = [edit if edit.was is not None else self._sources.located(edit, offered) for edit in patch]
        found = super().candidate(patch)
        changes_for(self._project, found.spec)
        return found

    def _effect(self, spec: AgentSpec) -> object:
        if self._external:
            return spec
        settings = spec.model_dump(exclude={*_PARTS, "params"})
        return settings, first_request(
            self._project, spec, "", vars=_as_written(spec), tools=self._tools.values()
        )


def check_text(base: AgentSpec, spec: AgentSpec, config: OptimizeConfig) -> None:
    """The checks that need nothing but the two agents."""
    if lost := _variables(base.prompt) - _variables(spec.prompt):
        raise Refused(f"it drops the template variable {min(lost)}")
    if new := set(TEMPLATE_VARIABLE.findall(spec.prompt)) - _variables(base.prompt):
        raise Refused(f"it adds the template variable {min(new)}, which has no value")
    for name in config.frozen:
        if _frozen(spec, name) != _frozen(base, name):
            raise Refused(f"it touches {name}, which is frozen")
    if edits.size(spec) - edits.size(base) > config.max_growth:
        raise Refused(f"it adds more than optimize.max_growth ({config.max_growth:,} characters)")


def _frozen(spec: AgentSpec, name: str) -> object:
    if name == "prompt":
        return spec.prompt, spec.prompts
    if name == "examples":
        return spec.examples, spec.retrieval, spec.pool
    if name in _PARTS or name in spec.prompts:
        return getattr(spec, name) if name in _PARTS else [spec.prompts[name]]
    sections = []
    for prompt in (spec.prompt, *spec.prompts.values()):
        marks = prompt_text.headings(prompt)
        for i, mark in enumerate(marks):
            if normalize(mark["title"]) == normalize(name.lstrip("# ")):
                end = next((m.start() for m in marks[i + 1 :] if m["marks"] <= mark["marks"]), None)
                sections.append(prompt[mark.start() : end].strip())
    return sections


def _as_written(spec: AgentSpec) -> dict[str, str]:
    return {name: f"<{name}>" for name in TEMPLATE_VARIABLE.findall(spec.prompt)}


def _variables(prompt: str) -> set[str]:
    """Ours, and the `{name}` and `${name}` that an external agent may fill in."""
    return {*TEMPLATE_VARIABLE.findall(prompt), *(a or b for a, b in _SINGLE_BRACES.findall(prompt))}
