"""Reads a case file into cases with ids and splits."""

import json
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ratchet.config.project import read_text
from ratchet.config.suites import SuiteConfig
from ratchet.errors import RatchetError
from ratchet.evalsets.cases import Case
from ratchet.evalsets.loaders.fields import READERS
from ratchet.evalsets.loaders.rows import BadValue, Row
from ratchet.evalsets.splits import refuse_leaks, split_of


def load_cases(root: Path, config: SuiteConfig) -> tuple[list[Case], list[str]]:
    """The cases, and warnings about them."""
    cases = []
    for number, line in enumerate(read_text(root, config.cases, "the suite's `cases`").split("\n"), 1):
        if line.strip():
            place = f"{config.cases}, line {number}"
            try:
                fields = json.loads(line)
            except ValueError as error:
                raise RatchetError(f"{place} is not valid JSON: {error}. Write one case a line.") from None
            if not isinstance(fields, dict):
                raise RatchetError(f'{place}: write a case as an object, such as {{"input": "Hi"}}.')
            cases.append(_case(Row(place, fields), config))
    refuse_leaks(cases)
    return cases, []


def _case(row: Row, config: SuiteConfig) -> Case:
    fields: dict[str, Any] = {}
    for name, value in row.fields.items():
        try:
            if name in READERS and value is not None:
                fields[name] = READERS[name](value)
        except BadValue as error:
            raise RatchetError(f"{row.place}: `{name}` {error}.") from None
    if not fields.get("input"):
        raise RatchetError(f"{row.place}: the case has no `input`. Add what the user asks, or remove it.")
    if config.loose and "expected_calls" in fields:
        fields["expected_calls"] = tuple(replace(call, loose=True) for call in fields["expected_calls"])
    case = Case(**{"id": "", **fields}, place=row.place)
    split = fields.get("split") or split_of(case.unit, config.splits)
    return replace(case, id=case.id or case.task, split=split)
