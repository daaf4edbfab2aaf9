"""What a page can do to labels, samples and proposals, and how any action is performed."""

import logging
from typing import Literal

import msgspec

from ratchet.api import judges, proposals, review
from ratchet.api.review import Seen
from ratchet.dashboard.action import Done, PageAction, Typed
from ratchet.dashboard.audit_actions import MarkPattern, MergePattern, RenamePattern, StartAudit, StopAudit
from ratchet.dashboard.visit import Site, Visit
from ratchet.errors import RatchetError
from ratchet.records import Record
from ratchet.reporting.judges import LABELLED
from ratchet.reporting.markup import tag, ticked
from ratchet.reporting.verdict_wording import decided
from ratchet.text import plural

ProposalStep = Literal["accept", "force", "revert", "reject"]


class GiveLabel(PageAction, frozen=True):
    seen: Seen
    name: str  # of the episode, for the message
    verdict: bool | None

    def run(self, visit: Visit, typed: Typed) -> Done:
        review.label(visit, self.seen, typed.author, self.verdict, typed.comment, typed.answer)
        return Done(f"Labelled {LABELLED[self.verdict]}: {self.name}", ("comment", "answer"))


class JudgeFinding(PageAction, frozen=True):
    seen: Seen
    finding: str  # the audit's words
    right: bool

    def run(self, visit: Visit, typed: Typed) -> Done:
        review.judge_finding(
            visit, self.seen, typed.author, self.finding, self.right, typed.comment, typed.answer
        )
        return Done(f"{'Confirmed' if self.right else 'Rejected'} the finding.", ("comment", "answer"))


class Comment(PageAction, frozen=True):
    seen: Seen

    def run(self, visit: Visit, typed: Typed) -> Done:
        review.comment(visit, self.seen, typed.author, typed.comment)
        return Done("Saved the comment.", ("comment",))


class RemoveLabel(PageAction, frozen=True):
    seen: Seen

    def run(self, visit: Visit, typed: Typed) -> Done:
        review.remove_label(visit, self.seen, typed.author)
        return Done("Removed the label.")


class AddToSuite(PageAction, frozen=True):
    seen: Seen

    def run(self, visit: Visit, typed: Typed) -> Done:
        found = review.add_to_suite(visit, self.seen, typed.author, typed.suite, typed.comment, typed.answer)
        saved = ("comment", "answer") if typed.answer.strip() else ()
        if not found.added:
            return Done(f"Not added: {found.skipped[self.seen.id]}.", saved, "warn")
        advice = " Nothing scores it yet: add `expected` or `expected_calls` there." if found.unscored else ""
        return Done(f"Added case `{found.added[0]}` to `{found.file}`.{advice}", saved)


class DrawSample(PageAction, frozen=True):
    run_id: str
    size: int

    def run(self, visit: Visit, typed: Typed) -> Done:
        sample = review.review_sample(visit.store, self.run_id, self.size)
        return Done(f"The sample has {plural(len(sample), 'episode')}.")


class RenewSample(PageAction, frozen=True):
    run_id: str

    def run(self, visit: Visit, typed: Typed) -> Done:
        review.renew_sample(visit.store, self.run_id)
        return Done("The sample is now of the whole run. The labels are kept.")


class Prefer(PageAction, frozen=True):
    pair: str
    choice: judges.Pick
    said: str

    def run(self, visit: Visit, typed: Typed) -> Done:
        judges.save_pick(visit.store, self.pair, self.choice)
        return Done(self.said)


class Decide(PageAction, frozen=True):
    proposal: str
    seen: int  # its state
    decision: ProposalStep

    def run(self, visit: Visit, typed: Typed) -> Done:
        project, name = visit.project, self.proposal
        if self.decision == "reject":
            return Done(decided(proposals.reject(project, name, typed.comment, seen=self.seen)), ("comment",))
        if self.decision == "revert":
            return Done(decided(proposals.revert(project, name, seen=self.seen)))
        return Done(decided(proposals.accept(project, name, force=self.decision == "force", seen=self.seen)))


_OnEpisodes = (
    GiveLabel | JudgeFinding | Comment | RemoveLabel | AddToSuite | DrawSample | RenewSample | Prefer
)
_OnAudits = StartAudit | StopAudit | RenamePattern | MergePattern | MarkPattern


class _Request(Record, frozen=True):
    action: _OnEpisodes | _OnAudits | Decide
    typed: Typed


def perform(site: Site, body: bytes) -> dict[str, object]:
    """The reply for static/page.js."""
    try:
        if not site.writable:
            raise RatchetError("This dashboard is read-only.")
        request = msgspec.json.decode(body, type=_Request)
        done = request.action.run(Visit(site), request.typed)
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
