"""What a page can do to an audit: start or stop it, and edit its patterns."""

from ratchet.api import audit, audited
from ratchet.dashboard.action import Done, PageAction, Typed
from ratchet.dashboard.visit import Visit
from ratchet.errors import RatchetError
from ratchet.values import number


class StartAudit(PageAction, frozen=True):
    run_id: str
    model: str
    sample: int

    def run(self, visit: Visit, typed: Typed) -> Done:
        cap = number(typed.cap)
        if typed.cap.strip() and not (cap and cap > 0):
            raise RatchetError("The cost to stop at should be a number above 0, such as 2.50.")
        visit.site.audits.start(visit, audited.quote(visit, self.run_id, self.model, self.sample), cap)
        return Done("Started the audit.")


class StopAudit(PageAction, frozen=True):
    run_id: str

    def run(self, visit: Visit, typed: Typed) -> Done:
        visit.site.audits.stop(self.run_id)
        return Done("It stops at the next reply.")


class RenamePattern(PageAction, frozen=True):
    pattern: str

    def run(self, visit: Visit, typed: Typed) -> Done:
        audit.rename_pattern(visit.project, self.pattern, typed.title)
        return Done("Renamed the pattern.")


class MergePattern(PageAction, frozen=True):
    pattern: str

    def run(self, visit: Visit, typed: Typed) -> Done:
        if not typed.into:
            raise RatchetError("Choose the pattern to merge it into.")
        return Done(
            f"Merged it into “{audit.merge_patterns(visit.project, self.pattern, typed.into).title}”."
        )


class MarkPattern(PageAction, frozen=True):
    pattern: str
    is_fault: bool

    def run(self, visit: Visit, typed: Typed) -> Done:
        audit.mark_pattern(visit.project, self.pattern, is_fault=self.is_fault)
        return Done("It counts as a fault again." if self.is_fault else "It no longer counts as a fault.")
