"""Reading single values out of other people's JSON, whatever type they turn out to have."""

import json
import math
import re
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ratchet.errors import RatchetError
from ratchet.records import Score

MAX_DEPTH = 100
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"

Json = dict[str, Any]

_VERDICTS = dict.fromkeys(("true", "yes", "y", "t", "pass", "passed", "success", "correct"), True)
_VERDICTS |= dict.fromkeys(("resolved", "good", "ok", "right", "up", "thumbs up", "👍", "✓", "✔", "✅"), True)
_VERDICTS |= dict.fromkeys(("unresolved", "bad", "wrong", "down", "thumbs down", "👎", "✗", "✘", "❌"), False)
_VERDICTS |= dict.fromkeys(("false", "no", "n", "f", "fail", "failed", "failure", "incorrect"), False)
# The first four always hold an outcome. The others are passed over if they hold something else.
OUTCOME_NAMES: tuple[str, ...] = (
    "passed",
    "success",
    "reward",
    "score",
    "resolved",
    "correct",
    "is_correct",
    "pass",
)
OUTCOME_NAMES += ("utility", "label", "outcome", "verdict")


class BadRecord(RatchetError):
    """One record cannot be read. Whoever catches this adds the file and the position."""


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def first(record: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := record.get(key)) is not None:
            return value
    return None


def objects(value: Any, what: str | None = None) -> list[Json]:
    """The objects in a list. Anything else is passed over, or refused if `what` names the list."""
    found = [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
    if what and value is not None and (not isinstance(value, list) or len(found) < len(value)):
        raise BadRecord(f"`{what}` should be a list of objects")
    return found


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def texts(value: Any) -> tuple[str, ...]:
    """Of a list, such as tags."""
    return tuple(map(text, value)) if isinstance(value, list) else ()


def label(value: Any) -> str | None:
    """A name or an id."""
    return text(value) or None


def number(value: Any) -> float | None:
    if value is None or isinstance(value, bool):
        return None
    try:
        found = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return found if math.isfinite(found) else None


def count(value: Any) -> int | None:
    found = number(value)
    return int(found) if found is not None and 0 <= found < 2**53 else None


def moment(value: Any) -> float | None:
    """Unix seconds, from ISO 8601 (UTC unless it says) or from a count of s, ms, µs or ns."""
    if (found := number(value)) is not None:
        while found > 1e11:
            found /= 1000
        return found if found > 0 else None
    try:
        when = datetime.fromisoformat(value)
        return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None


def elapsed_ms(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None or end < start else round((end - start) * 1000, 3)


def unwrap(value: Any) -> Any:
    """The JSON inside a string, however often it was encoded; any other value as it is."""
    while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            break
    return value


def bounded(value: Any) -> Any:
    """The value, unless it is nested so deep that code which walks it could overflow the stack."""
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for item in level
            if isinstance(item, dict | list)
            for inner in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return value
    raise BadRecord(TOO_DEEP)


def verdict(value: Any) -> bool | None:
    if isinstance(value, bool):
        return value
    if (found := number(value)) is not None:
        return {0.0: False, 1.0: True}.get(found)
    if not isinstance(value, str) or len(value) > 40:
        return None
    return _VERDICTS.get(unicodedata.normalize("NFKC", value).casefold().replace("_", " ").strip(" .!\t\r\n"))


def outcome(record: Json) -> tuple[Score, ...]:
    """What `passed`, `reward` or the like says. A bare number is judged once its scale is known."""
    for name in OUTCOME_NAMES:
        value = record.get(name)
        if value is None or value == "" or value != value:
            continue
        if name in ("reward", "score", "utility", "label") and (found := number(value)) is not None:
            return (Score(name, value=found),)
        if (passed := verdict(value)) is not None:
            return (Score(name, passed),)
        if name in OUTCOME_NAMES[:4]:
            raise BadRecord(f"`{name}` is {text(value)[:40]!r}; write true or false, or 1 or 0")
    return ()


def seconds_in(duration: str, option: str) -> int:
    """Of a duration such as 12h, 30d or 8w. A bare number is days."""
    if not (found := re.fullmatch(r"([0-9]{1,6})([hdw]?)", duration)):
        raise RatchetError(f"{option} {duration} should be hours, days or weeks, such as 12h, 30d or 8w.")
    return int(found[1]) * 3600 * {"h": 1, "d": 24, "": 24, "w": 7 * 24}[found[2]]
