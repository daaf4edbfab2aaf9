"""Finds near-duplicates: cases that ask the same thing in slightly different words.

Two cases are near-duplicates if they expect the same, in the same setting, name the same numbers, and have
the same content words, give or take a misspelling, one added word or one added clause. A word that is
replaced by another, such as a city or a product, makes a different request.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.grouping.words import WORD
from ratchet.text import normalize

_CLAUSE_END = re.compile(r"[.,:;!?\n()…—–。、]+|\s-+\s")
_NUMBER = re.compile(r"\d+")
_FILLER = frozenset(
    """a about advance afternoon again all also am an and any appreciate appreciated are ask asking at be
    best can cheers could d dear do does evening excuse for good grateful greetings hello help hey hi i if
    in is it just kind kindly know let like ll lot m many me morning much my need of ok okay on one
    please pls question quick quickly re really regards s so sorry team tell thank thanks that the there
    this thx to ve very want was we well what which will wonder wondering would you your""".split()  # noqa: SIM905
)
_FEWEST_ANSWERS = 6  # a word that goes with this many answers, and a third of all, decides none of them
_FEWEST_SHARED = 4  # content words, for one more to make no difference
_SHORTEST_MISSPELT = 5  # letters

Clause = frozenset[str]


class _Request(NamedTuple):
    case: Case
    answer: str  # what is expected
    clauses: list[Clause]
    names: set[str]  # capitalised words within a clause


def near_duplicates(cases: Sequence[Case]) -> list[list[Case]]:
    """The sets of cases, from two units or more, that ask the same. Two of the user's groups never join."""
    requests = [_read(case) for case in cases]
    padding = _Padding(requests)
    comparable: dict[object, list[_Request]] = defaultdict(list)
    for request in requests:
        comparable[request.answer, _context(request.case)].append(request)
    sets = _Sets(cases)
    for alike in comparable.values():
        if len(alike) > 1:
            for one, other in _matches([padding.removed_from(request) for request in alike]):
                sets.join(alike[one].case.own_unit, alike[other].case.own_unit)
    found: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        found[sets.root(case.own_unit)].append(case)
    return [same for same in found.values() if len({case.own_unit for case in same}) > 1]


def with_shared_units(cases: Sequence[Case]) -> list[Case]:
    """The cases, with one `unit` for each set of near-duplicates."""
    shared: dict[str, str] = {}
    for same in near_duplicates(cases):
        unit = next((case.group for case in same if case.group), None) or min(c.own_unit for c in same)
        shared |= {case.own_unit: unit for case in same}
    return [replace(c, shared_unit=shared[c.own_unit]) if c.own_unit in shared else c for c in cases]


def sets_in(cases: Iterable[Case]) -> list[list[Case]]:
    """The sets of near-duplicates among a suite's cases, which already have their units."""
    found: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.shared_unit:
            found[case.shared_unit].append(case)
    return list(found.values())


def rewordings(texts: Sequence[str], cases: Iterable[Case]) -> set[str]:
    """Those of the texts that ask what one of the cases asks, whatever is expected of either."""
    known = [Case("known", case.text) for case in cases]
    asked = [Case("", text) for text in texts]
    requests = {case.request for case in known}
    for same in near_duplicates([*known, *asked]):
        if any(case.id for case in same):
            requests.update(case.request for case in same)
    return {case.text for case in asked if case.request in requests}


def _said(case: Case) -> str:
    return unicodedata.normalize("NFKC", "\n".join([case.text, *case.turns, case.user or ""]))


def _read(case: Case) -> _Request:
    clauses = [words for part in _CLAUSE_END.split(_said(case)) if (words := WORD.findall(part))]
    expected = normalize(case.expected) if isinstance(case.expected, str) else case.expected
    return _Request(
        case,
        answer=repr([expected, case.expected_calls, case.expected_state, case.scorers]),
        clauses=[frozenset(map(str.casefold, words)) for words in clauses],
        names={word.casefold() for words in clauses for word in words[1:] if word.istitle()},
    )


def _context(case: Case) -> str:
    """What must be equal besides the answer: the numbers, the setting, and what others said."""
    others = [] if isinstance(case.input, str) else [s.content for s in case.input if s.kind != "user"]
    given = sorted(item for item in case.vars.items() if item[0] not in case.idle_vars)
    return repr([_NUMBER.findall(_said(case)), others, given, case.tools, case.tool_results, case.state])


class _Padding:
    """What a suite's requests say whatever their answer is: greetings, sign-offs and little words."""

    def __init__(self, requests: Sequence[_Request]) -> None:
        by_answer: dict[str, set[Clause]] = defaultdict(set)
        for request in requests:
            by_answer[request.answer].update(request.clauses)
        clauses = Counter(clause for said in by_answer.values() for clause in said)
        words = Counter(word for said in by_answer.values() for word in frozenset[str]().union(*said))
        enough = max(_FEWEST_ANSWERS, len(by_answer) / 3)
        self._clauses = {clause for clause, answers in clauses.items() if answers > 1}
        self._words = {word for word, answers in words.items() if answers >= enough and word.isalpha()}

    def removed_from(self, request: _Request) -> list[Clause]:
        """The content words of each clause. Less is removed where nothing would be left."""
        padding = _FILLER | (self._words - request.names)
        own = [clause for clause in request.clauses if clause not in self._clauses]
        clauses = own if sum(len(clause - _FILLER) for clause in own) > 1 else request.clauses
        for dropped in (padding, _FILLER):
            if left := [clause - dropped for clause in clauses if clause - dropped]:
                return left
        return request.clauses


def _matches(requests: Sequence[list[Clause]]) -> Iterator[tuple[int, int]]:
    """Positions of requests with the same words, or the same but for one added word or clause.

    A set of words is known by the sum of their hashes, so each shorter form takes one look-up.
    """
    spelling = _spellings({word for clauses in requests for clause in clauses for word in clause})
    spelt = [[{spelling[word] for word in clause} for clause in clauses] for clauses in requests]
    counts = [Counter(word for clause in clauses for word in clause) for clauses in spelt]
    totals = [sum(map(hash, words)) for words in counts]
    first: dict[int, int] = {}
    for position, words in enumerate(counts):
        if words:
            yield position, first.setdefault(totals[position], position)
    for position, (clauses, words) in enumerate(zip(spelt, counts, strict=True)):
        added = [{word for word in clause if words[word] == 1} for clause in clauses]
        added = [extra for extra in added if extra and len(words) - len(extra) >= max(3, len(extra))]
        if len(words) > _FEWEST_SHARED:
            added += [{word} for word in sorted(words)]
        shorter = (totals[position] - sum(map(hash, extra)) for extra in added)
        # Only one is taken, so that a long request does not tie two different short ones together.
        if (other := next((first[total] for total in shorter if total in first), None)) is not None:
            yield position, other


def _spellings(words: set[str]) -> dict[str, str]:
    """One spelling for words that differ by a missing letter or by two swapped ones."""

    def slips(word: str) -> Iterator[str]:
        if word.isalpha() and _SHORTEST_MISSPELT <= len(word) <= 30:
            for i in range(1, len(word)):
                yield word[:i] + word[i + 1 :]
                yield word[:i] + word[i + 1 : i + 2] + word[i] + word[i + 2 :]

    spelling: dict[str, str] = {}
    for word in sorted(words, key=lambda word: (len(word), word)):
        spelling[word] = next((spelling[slip] for slip in slips(word) if slip in spelling), word)
    return spelling


class _Sets:
    """Disjoint sets of units. One that holds a group has that group as its root."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._groups = {case.group for case in cases if case.group}
        self._parent: dict[str, str] = {}

    def root(self, unit: str) -> str:
        while (parent := self._parent.get(unit, unit)) != unit:
            self._parent[unit] = self._parent.get(parent, parent)
            unit = parent
        return unit

    def join(self, one: str, other: str) -> None:
        one, other = self.root(one), self.root(other)
        if one not in self._groups:
            self._parent[one] = other
        elif other not in self._groups:
            self._parent[other] = one
