"""promptfoo's CSV: `__expected` columns hold assertions and the other columns are variables."""

import csv
import re
from typing import Any

from ratchet.evalsets.loaders.columns import Columns, squash
from ratchet.evalsets.loaders.fields import as_text
from ratchet.evalsets.loaders.rows import BadValue, Row
from ratchet.spec import TEMPLATE_VARIABLE

_ASSERTION = re.compile(r"(not-)?([a-z][a-z0-9-]*)(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_JAVASCRIPT = ("fn", "eval", "javascript")
# Other text is an expected answer, as it is for promptfoo.
_OTHER_TYPES = re.compile(
    r"python|ruby|file|webhook|similar|levenshtein|perplexity.*|bleu|gleu|meteor|rouge-.*|factuality|moderation"
    r"|classifier|guardrails|g-eval|pi|select-best|max-score|finish-reason|word-count|.*-relevance|skill-used"
    r"|(is|contains|context|model-graded|trace|tool-call|trajectory|search|agent)-.*|trajectory"
)
_CONTAINS = re.compile(r"(i?)contains(?:-(any|all))?")
_OWN_FIELDS = ("id", "tags", "split", "group")


def is_promptfoo(row: Row) -> bool:
    return any(key.lower().startswith("__expected") for key in row.fields)


def convert(fields: dict[str, Any], columns: Columns) -> dict[str, Any]:
    case: dict[str, Any] = {squash(key): value for key, value in fields.items() if squash(key) in _OWN_FIELDS}
    special = {key.lower(): as_text(value) for key, value in fields.items() if key[:2] == "__" and value}
    variables = {k: as_text(v) for k, v in fields.items() if k[:2] != "__" and squash(k) not in _OWN_FIELDS}
    scorers = []
    for key, cell in special.items():
        if re.fullmatch(r"__expected\d*", key):
            scorers.append(_scorer(TEMPLATE_VARIABLE.sub(lambda m: variables.get(m[1], m[0]), cell)))
        elif not re.fullmatch(r"__(description|metric|prefix|suffix|metadata.*)", key):
            raise BadValue(f"promptfoo's {key} column is not supported. Remove it")
    if any(value.startswith("file://") for value in variables.values()):
        raise BadValue("promptfoo's file:// variables are not supported. Put the text in the cell")
    text = columns.input_of(variables)
    if text is None:
        lines = [value if len(variables) == 1 else f"{name}: {value}" for name, value in variables.items()]
        text = "\n".join(lines)
    text = " ".join(filter(None, (special.get("__prefix"), text, special.get("__suffix"))))
    return {**case, "input": text, "vars": variables, "scorers": scorers}


def _scorer(cell: str) -> dict[str, Any]:
    match = _ASSERTION.fullmatch(cell)
    negate, kind, threshold, value = match.groups() if match else (None, "", None, None)
    value = (value or "").strip()
    if value.startswith("file://"):
        raise BadValue(f"promptfoo's {kind} assertion from a file is not supported. Put the text in the cell")
    if comparison := _comparison(kind, value):
        name, options = comparison
        return {name: options | ({"negate": True} if negate else {})}
    if not negate:
        if kind in ("is-json", "contains-json") and not value:
            return {"json_schema": {"value": {}, "embedded": kind == "contains-json"}}
        if kind in ("llm-rubric", "grade") and value:
            return {"judge": value}
        if kind in ("cost", "latency") and threshold:
            return {
                "budget": {"cost": float(threshold)}
                if kind == "cost"
                else {"seconds": float(threshold) / 1e3}
            }
    checked = kind in (*_JAVASCRIPT, "cost", "latency", "llm-rubric", "grade") or _OTHER_TYPES.fullmatch(kind)
    # A bare word such as "python" is an answer; "is-xml" and "python:..." are assertions.
    if checked and (value or threshold or "-" in kind):
        name = f"JavaScript ({kind}:)" if kind in _JAVASCRIPT else f"{negate or ''}{kind}"
        raise BadValue(f"promptfoo's {name} assertion is not supported. Replace it with a `python` scorer")
    return {"exact": {"value": cell, "strict": True}}


def _comparison(kind: str, value: str) -> tuple[str, dict[str, Any]] | None:
    if not value:
        return None
    if contains := _CONTAINS.fullmatch(kind):
        parts = [part.strip() for part in next(csv.reader([value.replace("\n", " ")], skipinitialspace=True))]
        wanted = {None: value, "all": parts, "any": {"$any": parts}}[contains[2]]
        return "contains", {"value": wanted, "strict": not contains[1]}
    if kind in ("regex", "starts-with"):
        return "regex", {"value": value if kind == "regex" else f"^{re.escape(value)}"}
    return ("exact", {"value": value, "strict": True}) if kind == "equals" else None
