"""Allow and deny lists, and tools that need a permission. A withheld tool is neither offered nor run."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from ratchet import spec
from ratchet.runtime.session import Hook, Session


def listed(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def is_denied(name: str, rules: spec.Permissions) -> bool:
    return listed(name, rules.deny) or (rules.allow is not None and not listed(name, rules.allow))


class Withholding(Hook):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        rules = session.spec.permissions
        for name, tool in session.tools.items():
            if is_denied(name, rules):
                session.withheld[name] = f"You may not use {name}."
            elif missing := [need for need in tool.needs if need not in rules.grant]:
                session.withheld[name] = f"{name} needs a permission that you lack: {', '.join(missing)}."
        for name in session.withheld:
            del session.tools[name]
