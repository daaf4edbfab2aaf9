"""Blanks out secrets before anything is stored.

Most records hold none, so each rule has clues: plain substrings, one of which must be in a record's JSON
before its strings are looked at one by one.
"""

import json
import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from ratchet.config import Config
from ratchet.keys import BLANK, environment_keys, named
from ratchet.recorder.secrets import BUILT_IN, HEADERS, SECRET_MEMBER, Rule
from ratchet.recorder.store.spool import Batch, encode
from ratchet.records import Episode, Step

_LARGE, _FEW = 8 << 20, 100  # bytes, and episodes
_PIECE, _LONGEST_CLUE = 1 << 20, 10_000
_T = TypeVar("_T")

RedactMany = Callable[[list[Episode], Sequence[bytes]], list[Episode]]  # takes their JSON too


# Fields that records are joined or grouped by.
_KEPT = {"id", "run_id", "call_id", "case_id", "case_hash", "group", "agent_hash", "supersedes", "trace"}
_KEPT |= {"parent", "name", "model", "suite", "kind", "stop", "split", "source", "finish_reason", "measures"}


def _environment(config: Config) -> list[Rule]:
    return [
        Rule(re.compile(re.escape(key)), (msgspec.json.encode(key)[1:-1].lower(),))
        for key in environment_keys(config.agent.api_key_env)
    ]


class Redactor:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._own = tuple(Rule(re.compile(pattern), ()) for pattern in config.store.redact)
        self._rules: tuple[Rule, ...] = ()
        self._variables = -1

    def _current(self) -> tuple[Rule, ...]:
        if self._variables != len(os.environ) + len(named):
            self._rules = (*_environment(self._config), *BUILT_IN, *self._own)
            self._variables = len(os.environ) + len(named)
        return self._rules

    def text(self, text: str) -> str:
        return _text(text, self._current())

    def value(self, value: _T) -> _T:
        """Any record, list or mapping, without its secrets."""
        cleaned: _T = _clean(value, self._current())
        return cleaned

    def for_many(self) -> RedactMany:
        """A function that cleans many episodes at once. It can be sent to another process."""
        return partial(_episodes, self._current(), True)

    def finds(self, value: object) -> bool:
        """Whether anything in it would be blanked."""
        rules = _suspected(self._current(), encode(value))
        return bool(rules) and _clean(value, rules) != value

    def batch(self, batch: Batch, encoded: bytes) -> Batch:
        """The batch without its secrets: the same object if it has none. `encoded` is its JSON."""
        rules = self._current()
        large = len(encoded) > _LARGE and (len(batch.episodes) > _FEW or bool(batch.spans))
        if not large and not (rules := _suspected(rules, encoded)):
            return batch
        # A run's meta holds hashes, which a user's pattern could match by chance.
        built_in = tuple(rule for rule in rules if rule.clues)
        cleaned = replace(
            batch,
            runs=_clean(batch.runs, built_in),
            episodes=_episodes(rules, large, batch.episodes),
            scores=[(episode_id, _clean(score, rules)) for episode_id, score in batch.scores],
            specs={key: _clean(spec, rules) for key, spec in batch.specs.items()},
            spans={run_id: _each(spans, rules, large) for run_id, spans in batch.spans.items()},
        )
        return batch if cleaned == batch else cleaned


def _episodes(
    rules: tuple[Rule, ...], large: bool, episodes: list[Episode], encoded: Sequence[bytes] = ()
) -> list[Episode]:
    return list(map(_marked, episodes, _each(episodes, rules, large, encoded)))


def _marked(original: Episode, cleaned: Episode) -> Episode:
    """Rescoring must know whether a suite's episode is still what its scorers saw."""
    if not original.case_hash or cleaned is original:
        return cleaned
    if "task" in original.meta:  # a hash, which a user's pattern could match by chance
        cleaned = replace(cleaned, meta=cleaned.meta | {"task": original.meta["task"]})
    return original if cleaned == original else replace(cleaned, meta=cleaned.meta | {"redacted": True})


def _suspected(rules: Sequence[Rule], encoded: bytes) -> tuple[Rule, ...]:
    found: set[Rule] = set()
    for start in range(0, len(encoded), _PIECE):  # so that a large record is not copied whole
        lower = encoded[start : start + _PIECE + _LONGEST_CLUE].lower()
        found.update(rule for rule in rules if any(map(lower.__contains__, rule.clues)))
    return tuple(rule for rule in rules if not rule.clues or rule in found)


def _each(records: list[_T], rules: tuple[Rule, ...], large: bool, encoded: Sequence[bytes] = ()) -> list[_T]:
    if len(records) == 1 and not large:
        return [_clean(records[0], rules)]
    encoded = encoded or [encode(record) for record in records]
    hits = [True] * len(records)
    if large:  # Arrow looks for all the clues in one pass, which repays loading it
        import pyarrow as pa
        import pyarrow.compute as pc

        clues = (clue for rule in rules for clue in rule.clues)
        pattern = "(?i)" + "|".join("".join(f"\\x{byte:02x}" for byte in clue) for clue in clues)
        hits = pc.match_substring_regex(pa.array(encoded, pa.large_binary()), pattern).to_pylist()
    own = tuple(rule for rule in rules if not rule.clues)
    return [
        _clean(record, _suspected(rules, data) if hit else own) if hit or own else record
        for record, data, hit in zip(records, encoded, hits, strict=True)
    ]


def _clean(value: Any, rules: tuple[Rule, ...]) -> Any:
    if isinstance(value, str):
        return (_cached_text if len(value) < 50_000 else _text)(value, rules)
    if isinstance(value, list | tuple):
        if len(value) == 2 and _is_credential(*value):  # a header as a pair
            return value[0], BLANK
        return type(value)(_clean(item, rules) for item in value)
    if isinstance(value, dict):
        members: dict[str, Any] = {}
        for key, item in value.items():
            name = _cached_text(key, rules)
            about = value.get("name", value.get("key")) if key == "value" else key  # as in a HAR file
            secret = _is_credential(about, item) or (
                item and isinstance(item, str) and SECRET_MEMBER.fullmatch(key)
            )
            members[f"{name} {len(members)}" if name in members else name] = (
                BLANK if secret else _clean(item, rules)
            )
        return members
    if isinstance(value, msgspec.Struct):
        return _record(value, rules)
    if isinstance(value, int) and abs(value) > 999:  # such as a card number, sent as a number
        digits = _cached_text(str(value), rules)
        return digits if BLANK in digits else value
    return value


def _is_credential(name: Any, value: Any) -> bool:
    """Whether this would be blanked if it were written as a header."""
    if not (isinstance(name, str) and isinstance(value, str) and len(name) < 60 and len(value) > 7):
        return False
    if not name.lower().endswith(("authorization", "key", "cookie", "token", "credential", "credentials")):
        return False
    header = f"{name}: {value[:300]}"
    return any((found := rule.pattern.search(header)) and found.start() < len(name) for rule in HEADERS)


def _record(record: msgspec.Struct, rules: tuple[Rule, ...]) -> msgspec.Struct:
    changes = {}
    for name in record.__struct_fields__ if rules else ():
        value = getattr(record, name)
        kept = name in _KEPT or (name == "error" and isinstance(record, Step))
        if value and not kept and not isinstance(value, int | float):
            changes[name] = _clean(value, rules)
    return replace(record, **changes)


def _blank(match: re.Match[str]) -> str:
    start, end = match.span("secret") if match.groupdict().get("secret") else match.span()
    if start == end:
        return ""
    return f"{match.string[match.start() : start]}{BLANK}{match.string[end : match.end()]}"


def _text(text: str, rules: tuple[Rule, ...]) -> str:
    for rule in rules:
        cleaned = rule.pattern.sub(_blank, text)
        if cleaned != text and (parsed := _json(text)) and _json(cleaned) is None:
            # JSON stays JSON, unless the pattern matches only across its punctuation.
            inside = _clean(parsed, (rule,))
            separators = None if '": ' in text else (",", ":")
            cleaned = (
                cleaned if inside == parsed else json.dumps(inside, ensure_ascii=False, separators=separators)
            )
        text = cleaned
    return text


def _json(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip()[:1] in ("{", "[") else None
    except (ValueError, RecursionError):
        return None


_cached_text = lru_cache(maxsize=512)(_text)
