"""A coding agent's long transcript as one line for each turn, which opens to show its steps."""

from functools import cached_property

from ratchet.dashboard import url
from ratchet.dashboard.transcript import Marks, Transcript
from ratchet.records import Episode
from ratchet.reporting.markup import Content, Html, Tone, badge, muted, tabs, tag
from ratchet.reporting.turns import Turn, needs_outline, turns_in
from ratchet.text import shorten

_FILTERS = {"edit": "Edits", "test": "Test runs", "error": "Errors"}


def transcript_of(episode: Episode, side: str, marks: Marks) -> Transcript:
    return (TurnByTurn if needs_outline(episode) else Transcript)(episode, side, marks)


class TurnByTurn(Transcript):
    WINDOW = 400
    UNFOLDED = ("tool",)

    @cached_property
    def _turns(self) -> list[Turn]:
        return turns_in(self._episode.steps, self._window)

    @cached_property
    def _only(self) -> str | None:
        return chosen if (chosen := url.get(f"{self._side}_only")) in _FILTERS else None

    @cached_property
    def _shown(self) -> list[Turn]:
        return [turn for turn in self._turns if self._only is None or self._only in turn.activities]

    def address(self, index: int) -> str:
        if any(index in turn.steps for turn in self._shown):
            return super().address(index)
        return url.here(**{self._side: None, f"{self._side}_only": None}, at=index)

    def _pane(self) -> Content:
        counts: dict[str | None, str] = {None: f"All turns: {len(self._turns):,}"}
        for activity, name in _FILTERS.items():
            counts[activity] = f"{name}: {sum(activity in turn.activities for turn in self._turns):,}"
        choices = (
            (label, url.here(**{f"{self._side}_only": activity}, at=None), activity == self._only)
            for activity, label in counts.items()
        )
        return (
            tabs(choices),
            tag(".timeline", map(self._tick, self._turns)),
            tag(".pane", [self._line(turn) for turn in self._shown] or muted("None."), tabindex="0"),
        )

    def _remarks(self, turn: Turn) -> list[str]:
        return [remark for index in turn.steps for remark in self._marks.faults.get(index, ())]

    def _tick(self, turn: Turn) -> Html:
        tone: Tone = "info" if "edit" in turn.activities else "good" if "test" in turn.activities else "plain"
        tone = "bad" if self._remarks(turn) else "warn" if turn.problem else tone
        title = f"{self.label(turn.steps[0])}: {turn.title}"
        return tag(f"a.{tone}", href=self.address(turn.steps[0]), title=title, tabindex="-1")

    def _line(self, turn: Turn) -> Html:
        first, remarks = self._episode.steps[turn.steps[0]], self._remarks(turn)
        tested = "test" in turn.activities and badge("test", "warn" if turn.problem else "good")
        intent = first.content.removeprefix("THOUGHT:").partition("```")[0] if first.calls else ""
        note = remarks[0].replace("`", "") if remarks else turn.problem or intent
        tone = "bad" if remarks else "warn" if turn.problem else "plain"
        summary = tag(
            "summary",
            tag("span.number", self.label(turn.steps[0]).split()[-1]),
            tag("span.sort", badge("edit", "info") if "edit" in turn.activities else tested),
            tag("span.name", turn.title),
            tag(f"span.note.{tone}", shorten(note, 120)),
        )
        opened = self._focus is not None and self._focus in turn.steps
        return tag("details.turn", summary, map(self._step, turn.steps), open=opened)
