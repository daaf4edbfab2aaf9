"""Reads the labels that `analyze --explain` kept in .ratchet/explanations as the start of a notebook."""

from pathlib import Path
from typing import Any

import msgspec

from ratchet.analyzer.patterns import audit_pattern_id
from ratchet.files import read_state, state_path


class _Mode(msgspec.Struct):
    title: str
    question: str


class _Explained(msgspec.Struct):
    modes: list[_Mode]
    sample: list[str]
    answers: dict[str, list[bool | int]] = {}  # by episode id, one for each mode


def from_explanations(root: Path) -> dict[str, Any]:
    patterns: dict[str, dict[str, Any]] = {}
    answers: dict[str, dict[str, bool | int]] = {}
    for path in sorted(state_path(root, "audit").with_name("explanations").glob("*.json")):
        explained = read_state(path, _Explained) or _Explained([], [])
        for number, mode in enumerate(explained.modes):
            name = audit_pattern_id(mode.title)
            new = {"id": name, "title": mode.title, "question": mode.question, "drawn_from": []}
            patterns.setdefault(name, new)["drawn_from"] += explained.sample
            known = answers.setdefault(name, {})
            for episode, found in explained.answers.items():
                if known.get(episode, False) is False:
                    known[episode] = found[number]
    return {"filing": {"patterns": patterns}, "answers": answers}
