"""What can only be seen across cases: ids, repeats, contradictions and near-identical labels."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.errors import RatchetError
from ratchet.text import digest, normalize

_SHOWN = 5


def with_ids(cases: Sequence[Case]) -> list[Case]:
    """A case without an id is named after its task, so the id survives moving it or editing its answer."""
    first: dict[str, Case] = {}
    for case in cases:
        if case.id and (other := first.setdefault(case.id, case)) is not case:
            raise RatchetError(f"{case.place}: duplicate id {case.id!r}, as in {other.place}. Change one.")
    tasks = Counter(case.likeness for case in cases if not case.id)
    taken = Counter(first.keys())
    named = []
    for case in cases:
        if not case.id:
            name = case.likeness if tasks[case.likeness] == 1 else f"{case.likeness}-{case.hash[:6]}"
            taken[name] += 1
            case = replace(case, id=name if taken[name] == 1 else f"{name}-{taken[name]}")
        named.append(case)
    return named


def warnings(cases: Sequence[Case]) -> Iterator[str]:
    repeats, contradictions = [], []
    first: dict[tuple[str, str], Case] = {}
    requests = Counter(case.request for case in cases)
    for case in (case for case in cases if requests[case.request] > 1):
        for name in ("expected", "expected_calls", "expected_state"):
            if getattr(case, name) is not None:
                other = first.setdefault((case.likeness, name), case)
                if _mark(getattr(other, name)) != _mark(getattr(case, name)):
                    why = f"the same input with a different `{name}`"
                    contradictions.append(f"{case.place} contradicts {other.place}: {why}.")
        other = first.setdefault((case.likeness, replace(case, input="").hash), case)
        if other is not case:
            repeats.append(f"{case.place} is a duplicate of {other.place}. Remove one.")
    yield from first_few(contradictions) + first_few(repeats)
    yield from _lookalikes("tag", {tag: case for case in cases for tag in case.tags})
    yield from _lookalikes("group", {case.group: case for case in cases if case.group})
    for case in [case for case in cases if case.user and len(case.user.split()) < 3][:1]:
        yield (
            f"{case.place}: `user` is read as instructions for a simulated user. "
            "If it is something else, set `columns: {user: null}` in the suite."
        )


def first_few(messages: list[str]) -> list[str]:
    more = len(messages) - _SHOWN
    return messages[:_SHOWN] + ([f"... and {more:,} more like that."] if more > 0 else [])


def _mark(expectation: object) -> str:
    return (
        normalize(expectation) if isinstance(expectation, str) else digest(msgspec.to_builtins(expectation))
    )


def _lookalikes(kind: str, labels: dict[str, Case]) -> Iterator[str]:
    first: dict[str, str] = {}
    for label, case in labels.items():
        other = first.setdefault(normalize(unicodedata.normalize("NFKC", label)).rstrip("."), label)
        if other != label:
            yield f"{case.place}: the {kind}s {label!r} and {other!r} count as different. Spell them alike."
