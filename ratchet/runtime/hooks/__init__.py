"""Optional behaviours, one to a file. An agent gets only those that its settings and tools call for."""

from collections.abc import Iterator

from ratchet.runtime.hooks.first_call import FirstCall
from ratchet.runtime.session import Hook, Session


def hooks_for(session: Session) -> Iterator[type[Hook]]:
    """Outermost first."""
    if session.spec.stop_at_first_call:
        yield FirstCall
