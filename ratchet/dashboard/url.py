"""The address holds the whole state of a view, so that it can be pasted to a colleague."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import date
from urllib.parse import urlencode

import msgspec

from ratchet.api.episodes import CHOICES, Wanted
from ratchet.errors import RatchetError
from ratchet.text import shorten

PAGE_SIZE = 25
FILTERS = ("run", "suite", "tag", "tool", "since", "until")
WANTED = Wanted.__struct_fields__  # what narrows a list of episodes
EVERY_RUN = "all"

Value = str | int | None


@dataclass
class PageAddress:
    path: str  # without the slash
    values: dict[str, str]
    pinned: dict[str, str] = field(default_factory=dict)  # for the browser's address to gain


_current: ContextVar[PageAddress] = ContextVar("address")


@contextmanager
def at(address: PageAddress) -> Iterator[None]:
    token = _current.set(address)
    try:
        yield
    finally:
        _current.reset(token)


def path() -> str:
    return _current.get().path


def get(name: str) -> str | None:
    return _current.get().values.get(name) or None


def number(name: str) -> int | None:
    value = get(name)
    if value is not None and not (value.isascii() and value.isdigit() and len(value) < 10):
        raise _bad(name, "a whole number")
    return None if value is None else int(value)


def day(name: str) -> date | None:
    try:
        return date.fromisoformat(value) if (value := get(name)) else None
    except ValueError:
        raise _bad(name, "a date such as 2026-01-31") from None


def wanted() -> Wanted:
    for name, allowed in CHOICES.items():
        if get(name) not in (None, *allowed):
            raise _bad(name, f"{', '.join(allowed[:-1])} or {allowed[-1]}")
    flags = {one.name for one in msgspec.structs.fields(Wanted) if one.type is bool}
    return msgspec.convert({name: name in flags or get(name) for name in WANTED if get(name)}, Wanted)


def _bad(name: str, expected: str) -> RatchetError:
    return RatchetError(f"The address has {name}={shorten(get(name) or '', 40)}, which should be {expected}.")


def offset(name: str = "page", size: int = PAGE_SIZE) -> int:
    return (max(1, number(name) or 1) - 1) * size


def assume(**parameters: str | None) -> dict[str, str]:
    """Give this page's links what the page chose by default. Returns what the address lacked."""
    lacking = {name: value for name, value in parameters.items() if value and not get(name)}
    _current.get().values.update(lacking)
    return lacking


def override(**parameters: str | None) -> None:
    """Draw the page as if the address said this."""
    values = _current.get().values | parameters
    _current.get().values = {name: value for name, value in values.items() if value}


def pin(**parameters: str | None) -> None:
    """Also write it into the browser's address, so that the page shows the same when it is drawn again."""
    _current.get().pinned.update(assume(**parameters))


def to(page: str, /, **parameters: Value) -> str:
    return f"/{page}{_query(parameters)}".removesuffix("?")


def filtered(page: str, /, **parameters: Value) -> str:
    """An address that keeps the filters of this one."""
    return to(page, **{name: get(name) for name in FILTERS} | parameters)


def narrowed(page: str, /, **parameters: Value) -> str:
    """An address about the same list of episodes as this one."""
    return filtered(page, **{name: get(name) for name in WANTED} | parameters)


def here(**changes: Value) -> str:
    return to(path(), **{**_current.get().values, **changes})


def _query(parameters: Mapping[str, Value]) -> str:
    return "?" + urlencode({k: v for k, v in parameters.items() if v is not None}, errors="replace")
