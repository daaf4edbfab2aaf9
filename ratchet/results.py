"""What the verbs' arguments and results share."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import msgspec

if TYPE_CHECKING:
    from pandas import DataFrame

Frame: TypeAlias = "DataFrame"  # pandas is imported only when one is made
PathLike = str | os.PathLike[str]


class _OfRun(Protocol):
    @property
    def run_id(self) -> str: ...


RunReference = str | _OfRun  # a name, an id, or what `evaluate` returned


def plain(document: dict[str, Any]) -> dict[str, Any]:
    """With records and dataclasses as dicts."""
    return dict(msgspec.to_builtins(document, enc_hook=str))


def frame_of(rows: Iterable[Any]) -> Frame:
    """A table of dicts, records or dataclasses."""
    import pandas

    return pandas.DataFrame(msgspec.to_builtins(list(rows), enc_hook=str))
