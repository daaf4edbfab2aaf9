"""Which split a case or a conversation is in. It follows from that one alone, so adding more moves none."""

from collections.abc import Iterable, Sequence

from ratchet.cases import Case
from ratchet.config.suites import Shares
from ratchet.errors import RatchetError
from ratchet.records import Episode, Split
from ratchet.text import digest, plural, shorten

SPLITS: tuple[Split, ...] = ("train", "validation", "holdout")
_SHOWN = 3
_USER_KEYS = ("user", "user_id", "userId", "customer_id")  # in an episode's meta


def split_of(key: str, shares: Shares) -> Split:
    position = int(digest(key, 12), 16) / 16**12
    if position < shares.train:
        return "train"
    return "validation" if position < shares.train + shares.validation else "holdout"


def conversation_unit(episode: Episode) -> str:
    """What conversations share if they are not independent: a group, a user or a task."""
    users = (f"user {user}" for key in _USER_KEYS if (user := episode.meta.get(key)))
    return episode.group or next(users, None) or episode.case_id or episode.id


# The same, of a row of the store's `episodes`.
_USERS = ", ".join(f"nullif(meta::JSON ->> '{key}', '')" for key in _USER_KEYS)
CONVERSATION_UNIT = f"""coalesce("group", 'user ' || coalesce({_USERS}), case_id, id)"""


def conversation_split(episode: Episode) -> Split:
    """An episode of a suite's case has that case's split. Traffic is shared out as cases are by default."""
    return episode.split or split_of(conversation_unit(episode), Shares())


def shuffled(run_id: str, episode_ids: Iterable[str], purpose: str = "review") -> list[str]:
    """The same order at every call, so that drawing again cannot pick a sample that one likes better.

    People and the audit take their samples in one order, so that a person's labels can check the audit.
    """
    return sorted(episode_ids, key=lambda name: digest([purpose, run_id, name]))


def refuse_leaks(cases: Sequence[Case]) -> None:
    """A request or a group in two splits would let a proposer see what it is later tested on."""
    first: dict[tuple[str, str], Case] = {}
    for case in cases:
        keys = [("have the same input", case.request)]
        if case.group:
            keys.append((f"are both in the group {case.group!r}", case.group))
        for key in keys:
            other = first.setdefault(key, case)
            if other.split != case.split:
                raise RatchetError(
                    f"{other.place} and {case.place} {key[0]}, but one is in {other.split} and the other "
                    f"in {case.split}. Give both the same `split` and `group`, or remove one."
                )


def leaks(cases: Sequence[Case]) -> list[tuple[Case, Case]]:
    """Each case that has a near-duplicate in an earlier split, with that one. It is not held out."""
    earliest: dict[str, Case] = {}
    for case in sorted(cases, key=lambda case: SPLITS.index(case.split)):
        earliest.setdefault(case.unit, case)
    return [(case, earliest[case.unit]) for case in cases if case.split != earliest[case.unit].split]


def describe_leaks(cases: Sequence[Case]) -> str | None:
    if not (found := leaks(cases)):
        return None
    pairs = [
        f'{case.id} ("{shorten(case.text, 60)}", {case.split}) is like '
        f'{seen.id} ("{shorten(seen.text, 60)}", {seen.split})'
        for case, seen in list({pair[0].unit: pair for pair in found}.values())[:_SHOWN]
    ]
    return (
        f"Near-duplicates cross the splits, so `optimize` and `gate` leave out {plural(len(found), 'case')}: "
        f"{'; '.join(pairs)}. Give the wordings of a request one `group`, or different groups if they "
        "really differ."
    )
