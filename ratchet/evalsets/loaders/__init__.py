"""Reads a case file into cases with ids and splits: bytes, then rows, then fields, then cases."""

import io
import unicodedata
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from ratchet.cases import MADE_FROM_EPISODE, Case
from ratchet.config.project import FILE_NAME
from ratchet.config.suites import GivenSuite, SuiteConfig
from ratchet.errors import RatchetError
from ratchet.evalsets.loaders import bfcl, checks, promptfoo, promptfoo_config, pydantic_evals
from ratchet.evalsets.loaders.choices import with_options
from ratchet.evalsets.loaders.columns import Columns
from ratchet.evalsets.loaders.documents import as_row, read_json, read_yaml
from ratchet.evalsets.loaders.fields import READERS, read_input
from ratchet.evalsets.loaders.rows import BadValue, Row, Source
from ratchet.evalsets.loaders.tables import read_csv
from ratchet.evalsets.loaders.workbooks import read_workbook
from ratchet.files import NotText, decode, unfenced
from ratchet.splits import refuse_leaks, split_of
from ratchet.values import BadRecord

_MAX_BYTES = 256 << 20
_T = TypeVar("_T")


def load_cases(
    root: Path, config: SuiteConfig, variables: Collection[str] = (), *, may_be_empty: bool = False
) -> tuple[list[Case], list[str]]:
    """The cases, and warnings about them. `variables` are those of the prompt."""
    source = Source(config)

    def beside(name: str) -> list[Case]:
        added = Source(
            SuiteConfig(cases=name, loose=config.loose, splits=config.splits), warnings=source.warnings
        )
        return _read_cases(root, added, Columns(added)) if (root / name).exists() else []

    added = beside(config.sampled) + [replace(case, split="train") for case in beside(config.regressions)]
    not_written_yet = (may_be_empty or added) and not (root / source.name).exists()
    cases = added if not_written_yet else _read_cases(root, source, Columns(source, variables)) + added
    if not (cases or may_be_empty):
        raise RatchetError(
            f'{source.name} has no cases. Add one, such as {{"input": "Hi"}}, '
            "or draw some from traffic with `ratchet cases sample`."
        )
    units = {case.own_unit for case in cases if case.from_traffic}  # a draft is in its source's unit
    cases = [
        replace(case, from_traffic=True) if case.id.startswith("draft-") and case.group in units else case
        for case in cases
    ]
    cases = checks.with_ids(cases)
    refuse_leaks(cases)
    return cases, [*source.warnings.values(), *checks.warnings(cases)]


def read_rows(root: Path, source: Source, columns: Columns) -> list[Row]:
    if isinstance(source.config, GivenSuite):
        return list(read_json(source.config.text, source))
    path = root / source.name
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise RatchetError(
                f"{source.name} is over {_MAX_BYTES >> 20} MB. Divide it among several suites."
            )
        data = path.read_bytes()
    except OSError as error:
        raise RatchetError(
            f"Cannot read {source.name}: {error.strerror}. Create it, or correct its name in {FILE_NAME}."
        ) from None
    suffix = path.suffix.lower()
    if data.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise RatchetError(
            f"{source.name} is an old or protected workbook, or another binary file. Save it as xlsx or CSV."
        )
    try:
        if data.startswith(b"PAR1") or suffix == ".parquet":
            return _read_parquet(data, source)
        if data.startswith(b"PK\x03\x04") or suffix == ".xlsx":
            return list(read_workbook(data, source, columns))
        text = _text(data, source)
        if suffix in (".yaml", ".yml"):
            return list(read_yaml(text, source))
        if suffix in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(('{"', "[{")):
            return list(read_json(text, source))
        return list(read_csv(text, source, columns))
    except RecursionError:
        raise RatchetError(f"{source.name} is nested too deeply, or refers to itself. Flatten it.") from None


def _read_parquet(data: bytes, source: Source) -> list[Row]:
    from ratchet.recorder.importers.tabular import parquet_rows

    try:
        rows = parquet_rows(io.BytesIO(data), most=_MAX_BYTES)
        return [as_row(f"{source.name}, {place}", row) for row, place in rows]
    except BadRecord as error:
        raise RatchetError(f"{source.name}: {error}.") from None


def _text(data: bytes, source: Source) -> str:
    """With composed accents, and without a code fence around it."""
    declared = source.config.encoding
    fix = "Or set the suite's `encoding` (cp1252, cp1251, shift_jis, ...)."
    try:
        text = decode(data, source.name, declared, lambda guess: source.warn("encoding", f"{guess} {fix}"))
    except LookupError:
        raise RatchetError(
            f"{source.name}: {declared!r} is not an encoding. Use one such as cp1252."
        ) from None
    except NotText as error:
        raise RatchetError(f"{error} {fix}") from None
    text = unicodedata.normalize("NFC", text).lstrip("\ufeff").replace("\n\ufeff", "\n")  # joined files
    return unfenced(text)


def _read_cases(root: Path, source: Source, columns: Columns) -> list[Case]:
    rows = read_rows(root, source, columns)
    if not rows:
        return []
    folders = ((root / source.name).parent, root)
    by_field = with_options(_by_field(root, rows, source, columns), source)
    return [_at(row.place, _case, row, source.config, folders) for row in by_field]


def _at(place: str, read: Callable[..., _T], *given: Any) -> _T:
    """What `read` gives, with the place added to its errors."""
    try:
        return read(*given)
    except BadValue as error:
        raise RatchetError(f"{place}: {error}.") from None
    except RecursionError:
        raise RatchetError(f"{place} is nested too deeply. Flatten it.") from None


def _by_field(root: Path, rows: list[Row], source: Source, columns: Columns) -> list[Row]:
    """The rows with their values under the names of a case's fields."""

    def read_tests(name: str) -> list[Row]:
        beside = Source(SuiteConfig(cases=name, encoding=source.config.encoding), warnings=source.warnings)
        return read_rows(root, beside, promptfoo_config.AnyColumns(beside))

    def configured(config: dict[str, Any]) -> list[Row]:
        return list(promptfoo_config.PromptfooTests(root, source, columns, read_tests, config).rows())

    if promptfoo_config.is_config(rows[0]):
        return _at(source.name, configured, rows[0].fields)
    if promptfoo_config.is_test(rows[0]):
        tests = promptfoo_config.PromptfooTests(root, source, columns, read_tests, {})
        return [case for row in rows for case in tests.rows_of(row)]
    columns.check_mapping(rows)
    fields_of = _dialect(root, rows[0], source, columns)
    return [Row(row.place, _at(row.place, fields_of, row)) for row in rows]


def _dialect(root: Path, first: Row, source: Source, columns: Columns) -> Callable[[Row], dict[str, Any]]:
    """How this file's rows become fields. The first row tells which tool it was written for."""
    if promptfoo.is_promptfoo(first):
        return lambda row: promptfoo.convert(row.fields, columns)
    if pydantic_evals.is_pydantic_evals(first) and "input" not in source.config.columns:
        return lambda row: columns.apply(Row(row.place, pydantic_evals.convert(row.fields, source)))
    if bfcl.is_bfcl(first):
        answers = None
        if "irrelevance" not in source.name and "function" in first.fields:
            beside = Source(SuiteConfig(cases=bfcl.answers_file(source.name)))
            if not (root / beside.name).exists():
                raise RatchetError(f"{source.name} is a BFCL file. Put its answers in {beside.name}.")
            answers = {str(r.get("id")): r.get("ground_truth") for _, r in read_rows(root, beside, columns)}
        return lambda row: bfcl.convert(row.fields, answers)
    for key in source.shared.keys() & {*READERS, "evaluators"} - {"id"}:
        source.warn(key, f"{source.name}: `{key}` beside `cases` was not read. Put it in each case.")
    return columns.apply


def _case(row: Row, config: SuiteConfig, folders: tuple[Path, ...]) -> Case:
    fields: dict[str, Any] = {"id": ""}
    for name, value in row.fields.items():
        try:
            if value not in (None, ""):
                fields[name] = read_input(value, folders) if name == "input" else READERS[name](value)
        except BadValue as error:
            raise BadValue(f"`{name}` {error}") from None
    if config.loose and "expected_calls" in fields:
        fields["expected_calls"] = tuple(replace(call, loose=True) for call in fields["expected_calls"])
    is_made = config.cases.endswith(".sampled.jsonl") or MADE_FROM_EPISODE.fullmatch(fields["id"])
    fields.setdefault("from_traffic", bool(is_made))
    case = Case(**{"input": "", **fields}, place=row.place)
    if not case.text.strip():
        raise BadValue("`input` is empty. Add what the user asks, or remove the row")
    if "split" in fields:
        return case
    return replace(case, split=split_of(case.group or case.request, config.splits))
