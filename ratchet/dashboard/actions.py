"""Everything that a page can change. A button holds its action, which names exactly what was shown."""

import logging
from typing import Literal, NamedTuple

import msgspec

from ratchet.api import judges, proposals, review
from ratchet.api.review import Seen
from ratchet.api.workspace import Workspace
from ratchet.dashboard.visit import Site
from ratchet.errors import RatchetError
from ratchet.records import Record
from ratchet.reporting.judges import LABELLED
from ratchet.reporting.markup import Tone, tag, ticked
from ratchet.reporting.verdict_wording import decided
from ratchet.text import plural

Decision = Literal["accept", "force", "revert", "reject"]


class Typed(Record, frozen=True):
    """What the page's boxes held."""

    author: str = ""
    comment: str = ""
    answer: str = ""
    suite: str = ""


class Done(NamedTuple):
    said: str
    saved: tuple[str, ...] = ()  # the boxes to empty
    tone: Tone = "good"


class Action(Record, frozen=True, tag=True):
    def run(self, workspace: Workspace, typed: Typed) -> Done:
        raise NotImplementedError


class GiveLabel(Action, frozen=True):
    seen: Seen
    name: str  # of the episode, for the message
    verdict: bool | None

    def run(self, workspace: Workspace, typed: Typed) -> Done:
        review.label(workspace, self.seen, typed.author, self.verdict, typed.comment, typed.answer)
        return Done(f"Labelled {LABELLED[self.verdict]}: {self.name}", ("comment", "answer"))


class Comment(Action, frozen=True):
    seen: Seen

    def run(self, workspace: Workspace, typed: Typed) -> Done:
        review.comment(workspace, self.seen, typed.author, typed.comment)
        return Done("Saved the comment.", ("comment",))


class RemoveLabel(Action, frozen=True):
    seen: Seen

    def run(self, workspace: Workspace, typed: Typed) -> Done:
        review.remove_label(workspace, self.seen, typed.author)
        return Done("Removed the label.")


class AddToSuite(Action, frozen=True):
    seen: Seen

    def run(self, workspace: Workspace, typed: Typed) -> Done:
        found = review.add_to_suite(
            workspace, self.seen, typed.author, typed.suite, typed.comment, typed.answer
        )
        saved = ("comment", "answer") if typed.answer.strip() else ()
        if not found.added:
            return Done(f"Not added: {found.skipped[self.seen.id]}.", saved, "warn")
        advice = " Nothing scores it yet: add `expected` or `expected_calls` there." if found.unscored else ""
        return Done(f"Added case `{found.added[0]}` to `{found.file}`.{advice}", saved)


class DrawSample(Action, frozen=True):
    run_id: str
    size: int

    def run(self, workspace: Workspace, typed: Typed) -> Done:
        return Done(
            f"The sample has {plural(review.draw_sample(workspace, self.run_id, self.size), 'episode')}."
        )


class RenewSample(Action, frozen=True):
    run_id: str

    def run(self, workspace: Workspace, typed: Typed) -> Done:
        review.renew_sample(workspace, self.run_id)
        return Done("The sample is now of the whole run. The labels are kept.")


class Prefer(Action, frozen=True):
    pair: str
    choice: judges.Pick
    said: str

    def run(self, workspace: Workspace, typed: Typed) -> Done:
        judges.pick(workspace, self.pair, self.choice)
        return Done(self.said)


class Decide(Action, frozen=True):
    proposal: str
    seen: int  # its state
    decision: Decision

    def run(self, workspace: Workspace, typed: Typed) -> Done:
        project, name = workspace.project, self.proposal
        if self.decision == "reject":
            return Done(decided(proposals.reject(project, name, typed.comment, seen=self.seen)), ("comment",))
        if self.decision == "revert":
            return Done(decided(proposals.revert(project, name, seen=self.seen)))
        return Done(decided(proposals.accept(project, name, force=self.decision == "force", seen=self.seen)))


class _Request(Record, frozen=True):
    action: GiveLabel | Comment | RemoveLabel | AddToSuite | DrawSample | RenewSample | Prefer | Decide
    typed: Typed


def perform(site: Site, body: bytes) -> dict[str, object]:
    """The reply for static/page.js."""
    try:
        if not site.writable:
            raise RatchetError("This dashboard is read-only.")
        request = msgspec.json.decode(body, type=_Request)
        done = request.action.run(Workspace(site.root, site.memo), request.typed)
    except (RatchetError, OSError, msgspec.DecodeError) as error:
        done = Done(str(error), tone="bad")
    except Exception:
        logging.getLogger("ratchet").exception("An action failed.")
        done = Done("Ratchet could not do that. Its terminal has the details.", tone="bad")
    return reply(done)


def reply(done: Done) -> dict[str, object]:
    said = tag(
        f".notice.said.{done.tone}", ticked(done.said), role="alert" if done.tone == "bad" else "status"
    )
    return {"done": done.tone == "good", "saved": done.saved, "said": said}
