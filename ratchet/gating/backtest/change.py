"""The change that a backtest tries, and what it does to a logged request."""

import difflib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from msgspec import structs

from ratchet.agents.logged import LoggedDecision
from ratchet.config import Project
from ratchet.errors import CannotJudge, RatchetError
from ratchet.files import read_text
from ratchet.gating.backtest.logs import Logs
from ratchet.gating.git import commit_of, git
from ratchet.llm.wire.replies import SENT_BACK
from ratchet.records import Step, ToolSchema
from ratchet.source import prompts
from ratchet.source.filled import Form, Rewrite, forms_of, readable
from ratchet.text import digest, shorten

_CLEARLY_NEARER = 4  # words


@dataclass(frozen=True)
class RequestChange:
    """The default changes nothing."""

    prompts: Mapping[str, str] = field(default_factory=dict)  # the new text, by the logged one
    model: str | None = None
    tools: tuple[ToolSchema, ...] = ()
    diff: str = ""  # of the prompts, for people

    def __call__(self, decision: LoggedDecision) -> LoggedDecision:
        model = self.model or decision.model

        def changed(step: Step) -> Step:
            if step.kind == "system":
                return structs.replace(step, content=self.prompts.get(step.content, step.content))
            if model == decision.model:
                return step
            # One model's thinking is signed, and another refuses it.
            return structs.replace(step, data={k: v for k, v in step.data.items() if k not in SENT_BACK})

        tools = (self.tools or decision.tools) if decision.tools else ()
        return replace(decision, history=tuple(map(changed, decision.history)), model=model, tools=tools)

    @property
    def version(self) -> str:
        return digest([self.diff, self.model, self.tools])

    def alters(self, decision: LoggedDecision) -> bool:
        return self(decision) != decision


def rewriting(rewrites: Iterable[tuple[Rewrite, Iterable[str]]]) -> dict[str, str]:
    """The new text of each logged prompt that its rewrite fits. One prompt may take several rewrites."""
    edited: dict[str, str] = {}
    for rewrite, logged in rewrites:
        edited |= {
            prompt: new for prompt in logged if (new := rewrite(edited.get(prompt, prompt))) is not None
        }
    return edited


def to_prompt(form: Form, text: str) -> RequestChange:
    """The change that makes `text` of every prompt of this form."""
    rewrite = form.rewrite(text)
    diff = _diff("prompt", readable(rewrite.old), readable(rewrite.new))
    return RequestChange(rewriting([(rewrite, form.prompts)]), diff=diff)


def forms_in(logs: Logs, which: str | None) -> list[Form]:
    """The run's different prompts, or those that hold the words `which`."""
    if not (logged := logs.prompts()):
        raise RatchetError(
            "The log has no system prompt, so there is none to change. Import logs that have it, or record "
            "some with `ratchet proxy`."
        )
    if forms := forms_of([prompt for prompt in logged if not which or which in prompt]):
        return forms
    raise RatchetError(f"No logged prompt holds {which!r}. {_choices(forms_of(logged))}")


def meant_by(forms: list[Form], text: str) -> Form:
    """The prompt of which `text` is a new version."""
    if len(forms) == 1:
        return forms[0]
    (best, form), (second, _), *_ = sorted(((f.likeness(text), f) for f in forms), key=lambda x: -x[0])
    if best <= 0 or best - second < _CLEARLY_NEARER:
        raise RatchetError(
            "The run has several prompts, and it is unclear which one the new text replaces. Give words "
            f"that only that one holds, as in --which 'billing agent'. {_choices(forms)}"
        )
    return form


def since_commit(project: Project, ref: str, logs: Logs) -> RequestChange:
    """The working tree's edits to the project's prompts. The source is read, and never run."""
    if not (places := prompt_places(project)):
        raise RatchetError(
            "--against needs ratchet.yaml to name the prompts, under agent.prompt or agent.prompts. "
            "Or give the new text with --prompt FILE."
        )
    commit, logged = commit_of(project.root, ref), set(logs.prompts())
    rewrites, diff = [], ""
    for name, new in prompts_in_source(project).items():
        old, place = new, places[name]
        with suppress(RatchetError):  # a prompt that is new was sent in no logged request
            old = _prompt_at(place, git(project.root, "show", f"{commit}:./{place.file}"))
        if old == new:
            continue
        try:
            rewrite = Rewrite.of_template(old, new)
        except ValueError as error:
            raise CannotJudge(f"The prompt {name} now uses {error}, whose value is not in the log.") from None
        if not any(rewrite(prompt) for prompt in logged):
            raise CannotJudge(
                f"No logged request holds the prompt {name} as it was at {ref}, so its edit cannot be "
                "tested. Name the commit that wrote the logs."
            )
        rewrites.append((rewrite, logged))
        diff += _diff(str(place), old, new)
    if not rewrites:
        raise RatchetError(f"Nothing to test: the prompts are as they were at {ref}.")
    return RequestChange(rewriting(rewrites), diff=diff)


def prompt_places(project: Project) -> dict[str, prompts.Place]:
    """The named prompts, or else the built-in agent's one."""
    file = project.config.agent.prompt
    return project.prompt_places() or ({"system": prompts.Place(file)} if file else {})


def prompts_in_source(project: Project) -> dict[str, str]:
    """The text of each, by name."""
    places = prompt_places(project).items()
    return {name: _prompt_at(place, read_text(project.root, place.file)) for name, place in places}


def _prompt_at(place: prompts.Place, source: str) -> str:
    return prompts.read(place, source.removeprefix("\ufeff")).replace("\r\n", "\n")


def _diff(name: str, old: str, new: str) -> str:
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), f"a/{name}", f"b/{name}", lineterm="")
    return "".join(f"{line}\n" for line in lines)


def _choices(forms: list[Form]) -> str:
    """Each by its first line that no other has."""
    lines = [readable(form.text).splitlines() for form in forms]
    shown = []
    for own in lines[:8]:
        apart = (line for line in own if line.strip() and sum(line in other for other in lines) == 1)
        shown.append(f"\n  {shorten(next(apart, own[0]), 100)}")
    return f"The prompts:{''.join(shown)}"
