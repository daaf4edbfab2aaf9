"""Where a person corrects the audit: a finding to confirm or reject, and a pattern to edit."""

from ratchet.api import audited, review
from ratchet.api.audited import AuditFinding, AuditPattern
from ratchet.api.review import Seen
from ratchet.dashboard import controls
from ratchet.dashboard.actions import JudgeFinding
from ratchet.dashboard.audit_actions import MarkPattern, MergePattern, RenamePattern
from ratchet.dashboard.controls import act, row
from ratchet.dashboard.visit import Visit
from ratchet.records import Episode
from ratchet.reporting.markup import Content, Html, badge, details, muted, tag
from ratchet.text import shorten

KEYS = {"y": "the finding is right", "n": "it is wrong"}


def question(visit: Visit, episode: Episode, finding: AuditFinding, then: str | None) -> Html:
    """It stands at the step that the finding marks. An answer leads on to the address `then`."""
    rejection = "No, not this fault" if review.failed_anyway(episode) else "No, it passed"
    answers = (
        act(label, JudgeFinding(Seen.of(episode), finding.reason, right), key=key, then=then, moves_on=True)
        for label, key, right in (("Yes, it failed", "y", True), (rejection, "n", False))
    )
    return tag(
        ".finding",
        tag("", badge("model-labelled", "warn", f"By {finding.model}"), " ", finding.reason),
        finding.rule and tag(".muted.small", f"The prompt says: “{finding.rule}”"),
        visit.site.writable and row(muted("Is that right?"), answers),
    )


def editing(visit: Visit, pattern: AuditPattern) -> Content:
    if not visit.site.writable:
        return None
    if pattern.status != "open":
        return controls.form(act("Count it as a fault again", MarkPattern(pattern.id, True)))
    others = {p.id: shorten(p.title, 80) for p in audited.patterns(visit).values() if p.id != pattern.id}
    return details(
        "Rename it, merge it, or mark it as not a fault",
        tag(
            ".panel",
            row(
                controls.field("Title", "title", pattern.title, grow=True),
                act("Rename", RenamePattern(pattern.id)),
            ),
            bool(others)
            and row(
                controls.choice("The same mistake as", "into", {"": "Choose a pattern"} | others),
                act("Merge for good", MergePattern(pattern.id)),
            ),
            row(act("Not a fault", MarkPattern(pattern.id, False)), muted("It is then no longer counted.")),
        ),
    )
