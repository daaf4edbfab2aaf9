"""Whether each tool changes state: set by the user, declared by the tool, or inferred."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from ratchet.analyzer.scope import rows
from ratchet.recorder.store.store import StoreConnection


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READS = _words(
    """analyse analyze ask browse calc calculate calculator can cat check classify compare compute convert
    count describe diff divide estimate evaluate explain extract fetch filter find get glob grep has
    inspect is list load look lookup ls multiply parse peek plan predict preview query read reason
    recall recommend reflect retrieve scan screenshot search see show subtract suggest sum summarise
    summarize think trace track translate locate monitor validate verify view"""
)
_WRITES = _words(
    """activate add append apply approve archive assign block book buy cancel change charge clear close commit
    confirm create deactivate delete deploy deposit disable drop edit enable exchange execute grant insert
    install invite issue kill lock make mark merge modify move patch pay place post publish purchase push put
    refund register reject remove rename replace reply reschedule reserve reset restart resume return revoke
    save schedule sell send set start stop submit subscribe suspend toggle transfer unlock unsubscribe update
    upgrade upload upsert withdraw write dispatch forward notify rebook redeem renew reorder ship
    bash exec shell terminal"""
)
_LOOKUP_NOUNS = _words(
    "balance details eligibility forecast history info information options policy status weather"
)
_ALSO_NOUNS = _words(
    "book charge deposit exchange issue post purchase refund return schedule transfer upgrade"
)
_HANDOFF = re.compile(
    r"\b(?:hand ?off|hand ?over|escalate|delegate)\b|\btransfer\b.* (?:human|agent|operator)s?\b"
)
_USES = """SELECT ep, name, false AS differs, error IS NOT DISTINCT FROM 'unknown_tool' AS unknown
FROM data.tool_calls WHERE NOT given
UNION ALL SELECT ep, tool, true, false FROM data.facts WHERE kind IN ('missing', 'extra', 'wrong')"""


@dataclass(frozen=True)
class Role:
    mutates: bool
    source: Literal["setting", "declared", "inferred"]
    reason: str


UNKNOWN = Role(False, "inferred", "nothing shows that it changes state")
NO_SUCH_TOOL = Role(False, "inferred", "it does not exist")
HANDS_OVER = Role(False, "inferred", "it hands the conversation over")


def role_from_name(name: str) -> Role | None:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name).lower())
    if _HANDOFF.search(" ".join(words)):
        return HANDS_OVER
    # The first verb decides (`get_refund`), but not in `refund_search` or `find_and_replace`.
    verbs = [word for word in words if word in _READS or word in _WRITES]
    if words and words[-1] in ("get", "search", "lookup", "read", "fetch", "find"):
        verbs = words[-1:]
    if {"and", "or"} & set(words):
        verbs = [word for word in words if word in _WRITES] or verbs
    if words and words[-1] in _LOOKUP_NOUNS:  # `refund_status`, but not `update_status`
        verbs = [word for word in verbs if word not in _ALSO_NOUNS or words[-1] == "balance"]
    nouns = [word for word in words if word in _LOOKUP_NOUNS]
    if not (verbs or nouns):
        return None
    word = (verbs or nouns)[0]
    return Role(word in _WRITES, "inferred", f'its name says "{word}"')


def is_read(name: str) -> bool:
    """Whether its name says that the tool only looks something up. A guess, and so never a permission."""
    role = role_from_name(name)
    return role is not None and not role.mutates and role != HANDS_OVER


def tool_roles(connection: StoreConnection, settings: Mapping[str, bool]) -> dict[str, Role]:
    """For each tool that was called or expected."""
    declared: dict[str, bool] = {}
    for (text,) in rows(
        connection,
        """SELECT text FROM data.texts t JOIN (
            SELECT tools_hash, max(ep) AS latest FROM data.episodes SEMI JOIN scope USING (ep) GROUP BY ALL
        ) ON t.hash = tools_hash WHERE contains(text, '"mutates"') ORDER BY latest""",
    ):
        tools = msgspec.json.decode(text)
        declared |= {tool["name"]: tool["mutates"] for tool in tools if tool.get("mutates") is not None}
    roles = {}
    for name, unknown in rows(
        connection,
        f"""SELECT name, bool_and(unknown) FROM ({_USES}) SEMI JOIN scope USING (ep)
        GROUP BY name ORDER BY name""",
    ):
        if name in settings:
            roles[name] = Role(settings[name], "setting", "you said so")
        elif name in declared:
            roles[name] = Role(declared[name], "declared", "the tool says so")
        elif unknown:
            roles[name] = NO_SUCH_TOOL
        else:
            roles[name] = role_from_name(name) or UNKNOWN
    if unclear := [name for name, role in roles.items() if role == UNKNOWN]:
        for name, *counts in rows(
            connection,
            f"""SELECT name, count(DISTINCT ep) FILTER (outcome = 'passed' AND referenced),
                count(DISTINCT ep) FILTER (outcome = 'passed' AND differs),
                count(DISTINCT ep) FILTER (outcome = 'failed' AND differs)
            FROM ({_USES}) JOIN scope USING (ep) WHERE name IN (SELECT unnest(?::VARCHAR[])) GROUP BY name""",
            [unclear],
        ):
            roles[name] = _role_from_outcomes(*counts)
    return roles


def _role_from_outcomes(used: int, differed: int, mattered: int) -> Role:
    if differed >= max(2, used / 4):
        return Role(False, "inferred", f"{differed:,} episodes passed with calls to it that differ")
    if mattered:
        return Role(True, "inferred", f"{mattered:,} episodes failed with calls to it that differ")
    return UNKNOWN
