"""A server, and one drawing of one of its pages."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ratchet.api.audited import AuditJobs
from ratchet.api.workspace import Memo, Workspace
from ratchet.reporting.markup import Content

Follows = Literal["results", "writes", None]


@dataclass(frozen=True)
class Site:
    root: Path
    writable: bool
    memo: Memo = field(default_factory=Memo)
    audits: AuditJobs = field(default_factory=AuditJobs)
    # Only this server's own pages know it, so no other site can act in the person's name.
    token: str = field(default_factory=secrets.token_urlsafe)


class Visit(Workspace):
    """`tab` lasts as long as the browser's tab. `meanwhile` shows something while a slow page is drawn."""

    def __init__(
        self,
        site: Site,
        tab: dict[str, Any] | None = None,
        meanwhile: Callable[[Content], object] = lambda content: None,
    ) -> None:
        super().__init__(site.root, site.memo)
        self.site = site
        self.tab = {} if tab is None else tab
        self.meanwhile = meanwhile
        # What redraws the page. Nothing may while a person reads to decide.
        self.follows: Follows = "results"
