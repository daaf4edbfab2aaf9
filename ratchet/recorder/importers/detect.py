"""Which importer reads a record."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ratchet.llm.wire.messages import is_message
from ratchet.recorder.importers import (
    chat,
    exchanges,
    inspect_log,
    langfuse,
    langsmith,
    table,
    tau2,
    tau_bench,
)
from ratchet.recorder.importers.base import Importer, Log
from ratchet.recorder.importers.coding import atif, claude_code, codex, mini_swe_agent, openhands, swe_agent
from ratchet.recorder.importers.json_records import LISTS, Item
from ratchet.recorder.otel import flat_spans, otlp
from ratchet.values import BadRecord

# The first that accepts a record reads it, so the more particular come first.
IMPORTERS: tuple[Importer, ...] = (
    tau_bench,
    tau2,
    inspect_log,
    otlp,
    langfuse,
    langsmith,
    flat_spans,
    mini_swe_agent,
    chat,
)
LOGS: tuple[Log, ...] = (atif, swe_agent, openhands, codex, claude_code)
TABLES: tuple[Importer, ...] = (exchanges, table)


class Detected(NamedTuple):
    """With neither an importer nor a log, the item's value is a BadRecord."""

    item: Item
    importer: Importer | None = None
    log: Log | None = None


def is_header(names: list[str]) -> bool:
    """Whether a table with these columns can be read."""
    return any(importer.accepts(dict.fromkeys(names), {}) for importer in (*IMPORTERS, *TABLES))


def detect(item: Item, depth: int = 0) -> Iterator[Detected]:
    """The records in an item."""
    value, place, header = item = item.parsed()
    if isinstance(value, list) and value and is_message(value[0]):
        value = {"messages": value}
    inner: Any = value
    if isinstance(value, dict):
        if found := _format(Item(value, place, header)):
            yield found
            return
        key = next((key for key in LISTS if isinstance(value.get(key), list)), "")
        inner, header, place = value.get(key), value, key if place == "line 1" else f"{place}, {key}"
    if isinstance(inner, list) and depth < 3:
        for index, record in enumerate(inner):
            yield from detect(Item(record, f"{place}[{index}]", header), depth + 1)
    elif isinstance(value, BadRecord):
        yield Detected(item)
    else:
        keys = f"its keys are {', '.join(list(value)[:6])[:200]}" if value and isinstance(value, dict) else ""
        cause = f"it is in no format that Ratchet imports ({keys or 'it should be an object with messages'})"
        yield Detected(Item(BadRecord(cause), item.place, header))


def _format(item: Item) -> Detected | None:
    for importer in IMPORTERS:
        if importer.accepts(item.value, item.header):
            return Detected(item, importer)
    for log in LOGS:
        if log.opens(item.value):
            return Detected(item, log=log)
    return next((Detected(item, plain) for plain in TABLES if plain.accepts(item.value, item.header)), None)
