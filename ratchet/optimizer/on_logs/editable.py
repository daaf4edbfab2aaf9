"""The prompts that a search on logs may edit, and what an edit does to the logged requests and to files."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.gating.backtest.change import RequestChange, forms_in, prompts_in_source, rewriting
from ratchet.gating.backtest.logs import LoggedConversation, Logs
from ratchet.gating.design import FEWEST_HOLDOUT
from ratchet.gating.file_changes import Change
from ratchet.optimizer import edits
from ratchet.optimizer.edits import PROMPT_EDITS, Edit, Refused
from ratchet.optimizer.proposals.of_logs import source_changes
from ratchet.optimizer.search.constraints import TextRules
from ratchet.optimizer.search.race import Candidate
from ratchet.records import Episode
from ratchet.source.filled import Form, Rewrite, readable
from ratchet.source.templates import unsafe_change
from ratchet.spec import AgentSpec

_MOST_PROMPTS = 6


@dataclass(frozen=True)
class EditablePrompts:
    """The project's own prompts if the logs hold them, and else what the logged prompts have in common."""

    project: Project
    base: AgentSpec  # it holds nothing but the prompts
    sent_as: dict[str, Form]  # by name
    in_source: bool

    @classmethod
    def of(cls, project: Project, logs: Logs, say: Callable[[str], None]) -> "EditablePrompts":
        logged, texts = list(dict.fromkeys(logs.prompts())), prompts_in_source(project)
        forms = {}
        for name, text in texts.items():
            unchanged = Rewrite.of_template(text, text)
            if text and (sent := [prompt for prompt in logged if unchanged(prompt)]):
                forms[name] = Form(unchanged.old, sent)
        if forms:
            return cls(project, AgentSpec(prompts={name: texts[name] for name in forms}), forms, True)
        if texts:
            say("The logs do not hold the project's prompts as they are now, so the logged ones are edited.")
        found = [form for form in forms_in(logs, None) if _can_be_tested(form, logs)][:_MOST_PROMPTS]
        forms = {f"system-{n}" if n > 1 else "system": form for n, form in enumerate(found, 1)}
        texts = {name: readable(form.text).replace("\r\n", "\n") for name, form in forms.items()}
        return cls(project, AgentSpec(prompts=texts), forms, False)

    @property
    def logged(self) -> set[str]:
        return {prompt for form in self.sent_as.values() for prompt in form.prompts}

    def edited(self, spec: AgentSpec) -> dict[str, str]:
        """The new text of each prompt that differs, by name."""
        return {name: text for name, text in spec.prompts.items() if text != self.base.prompts[name]}

    def change(self, spec: AgentSpec) -> RequestChange:
        rewrites = [
            (Rewrite.of_template(self.base.prompts[name], text), self.sent_as[name].prompts)
            if self.in_source
            else (self.sent_as[name].rewrite(text), self.sent_as[name].prompts)
            for name, text in self.edited(spec).items()
        ]
        return RequestChange(rewriting(rewrites))

    def files(self, spec: AgentSpec) -> dict[str, Change]:
        """The source's files, or else one file for each edited prompt."""
        if self.in_source:
            return source_changes(self.project, self.base, spec)
        return {
            f"{name}.md": Change(f"{self.base.prompts[name]}\n", f"{text}\n")
            for name, text in self.edited(spec).items()
        }

    def named(self, conversation: LoggedConversation) -> Episode:
        """Each decision names the prompts that it was made under, as an intercepted agent's calls do."""
        episode = conversation.decisions[0].episode
        steps = list(episode.steps)
        for one in conversation.decisions:
            names = [name for name, form in self.sent_as.items() if set(one.prompts) & set(form.prompts)]
            steps[one.step] = replace(steps[one.step], data=steps[one.step].data | {"prompts": names})
        return replace(episode, steps=tuple(steps))


class PromptRules(TextRules):
    """A patch may only edit the text of the prompts, and must leave their values where they are."""

    def __init__(self, prompts: EditablePrompts, logs: Logs, rejected: Iterable[Edit]) -> None:
        super().__init__(prompts.project, prompts.base, [one.case for one in logs.conversations], rejected)
        self._prompts = prompts

    def check_edit(self, edit: Edit) -> None:
        if edit.kind not in PROMPT_EDITS or not edit.prompt:
            raise Refused("a search on logs edits only the prompts")
        super().check_edit(edit)

    def candidate(self, patch: Sequence[Edit]) -> Candidate:
        prompts, spec = self._prompts, edits.apply(self._prompts.base, patch)
        for name, text in prompts.edited(spec).items():
            if why := unsafe_change(prompts.base.prompts[name], text):
                raise Refused(why)
        prompts.files(spec)
        return super().candidate(patch)


def _can_be_tested(form: Form, logs: Logs) -> bool:
    """A rarer prompt could get no verdict, and may be one held-out conversation's own text."""
    sent = set(form.prompts)
    users = {
        case.unit
        for case, decisions in logs.conversations
        if any(not sent.isdisjoint(decision.prompts) for decision in decisions)
    }
    return len(users) >= FEWEST_HOLDOUT
