"""The hashes of cases and scorers in baselines, proposals and runs of format 1.

Format 1 left a case's `contexts` out of its hash, hashed the scorers both whole and in parts, and took a
judge's temperature of 0 for its default. Most suites have none of these, and their hashes are unchanged.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ratchet.asking import Journal
from ratchet.cases import Case
from ratchet.evalsets.migrations.replies import first_params
from ratchet.evalsets.scorers.judge import Judge
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.text import digest
from ratchet.values import dig, mapping

if TYPE_CHECKING:
    from ratchet.evalsets.suite import LoadedScorer, Suite


def upgraded_baseline(document: Any, suite: "Suite") -> Any:
    if dig(document, "format") != 1:
        return document
    if _has_same_scorers(document, suite):
        document = document | {"scorer_hash": suite.scorer_hash}
    cases = {_case_hash(case): case for case in suite.cases}
    for entry in mapping(document.get("cases")).values():
        if case := cases.get(str(dig(entry, "hash"))):
            is_same = entry.pop("contexts", None) in (None, digest(case.contexts))
            entry["hash"] = case.hash if is_same else "changed"
    return document | {"format": 2}


def upgraded_fingerprints(
    stored: Mapping[str, str], now: Mapping[str, str], suite: "Suite"
) -> dict[str, str]:
    """A proposal's, with each that still describes the suite as it is written `now`."""
    cases = sorted((_case_hash(case), case.split, case.own_unit, case.must_pass) for case in suite.cases)
    then = {"scorers": _scorer_hash(suite), "cases": digest(cases)}
    return {name: now[name] if then.get(name) == mark else mark for name, mark in stored.items()}


def upgrade_runs(suite: "Suite") -> None:
    """Rewrite the suite's runs in the store. One whose scorers are not the present ones waits for them."""
    renamed = {then: case.hash for case in suite.cases if (then := _case_hash(case)) != case.hash}
    store, scorers = Store(suite.project), _scorer_hash(suite)
    if not (renamed or scorers != suite.scorer_hash) or not store.exists():
        return
    for run in store.runs():
        meta: dict[str, Any] = dict(run.meta)
        if scorers != suite.scorer_hash and meta.get("rescored", {}).get("by") == [suite.name, scorers]:
            meta["rescored"] = meta["rescored"] | {"by": [suite.name, suite.scorer_hash]}
        if run.suite == suite.name and meta.get("scorers") and _has_same_scorers(meta, suite):
            _rename_cases(store, run, renamed)
            del meta["scorers"]
            meta |= {"scorer_hash": suite.scorer_hash} | _selected_cases(meta, suite)
        if meta != run.meta:
            _rename_rescored(store, run, suite)
            store.write(runs=[replace(run, meta=meta)])


def _case_hash(case: Case) -> str:
    return replace(case, contexts=(), scorer_code=()).hash if case.contexts or case.scorer_code else case.hash


def _options(loaded: "LoadedScorer") -> tuple[str, dict[str, Any]]:
    options = loaded.scorer.options()
    if isinstance(judge := loaded.scorer, Judge):
        options.pop("params", None)
        options |= {} if first_params(judge) == {"temperature": 0} else {"params": judge.params}
    return loaded.kind, options


def _own_scorers(suite: "Suite") -> list["LoadedScorer"]:
    return [suite.load(written) for case in suite.cases for written in case.scorers]


def _scorer_hash(suite: "Suite") -> str:
    every = [*suite.shared, *_own_scorers(suite)]
    code = {*(one.code for one in every if one.code), *suite.helpers(every).values()}
    return digest([list(map(_options, suite.shared)), sorted(code)])


def _has_same_scorers(stored: Mapping[str, Any], suite: "Suite") -> bool:
    own = _own_scorers(suite)
    parts = {digest(_options(one)): one.code for one in own if one.code} | suite.helpers(
        [*suite.shared, *own]
    )
    parts["suite"] = digest([list(map(_options, suite.shared)), [one.code for one in suite.shared]])
    if isinstance(then := stored.get("scorers"), dict) and then:
        return all(parts.get(name, mark) == mark for name, mark in then.items())
    return stored.get("scorer_hash") == _scorer_hash(suite)


def _selected_cases(meta: Mapping[str, Any], suite: "Suite") -> dict[str, str]:
    """The hash by which a run that was cut short is resumed."""
    chosen = meta.get("selection", {})
    cases = [
        case
        for case in suite.cases
        if chosen.get("split") in (None, case.split)
        and case.id in chosen.get("ids", [case.id])
        and (not chosen.get("tags") or not set(chosen["tags"]).isdisjoint(case.tags))
    ]
    if meta.get("cases_hash") != digest(sorted((c.id, _case_hash(c), c.group or "") for c in cases)):
        return {}
    return {"cases_hash": digest(sorted((c.id, c.hash, c.group or "") for c in cases))}


def _rename_cases(store: Store, run: Run, renamed: Mapping[str, str]) -> None:
    changed = (episode for episode in store.run_episodes(run.id) if episode.case_hash in renamed)
    store.write(
        episodes=[replace(e, case_hash=renamed[e.case_hash or ""], revision=e.revision + 1) for e in changed]
    )


def _rename_rescored(store: Store, run: Run, suite: "Suite") -> None:
    """The verdicts that an unfinished `rescore` has paid for."""
    from ratchet.evalsets.running.rescoring import journal_key, journal_path, questions_about

    if not (path := journal_path(store, run)).exists():
        return
    journal, scorers = Journal(suite.project, path), _scorer_hash(suite)
    for episode in store.run_episodes(run.id):
        case = suite.case_of(episode) or Case(episode.id, episode.input)
        asked = questions_about(suite, case, episode)
        if scores := journal.get(journal_key(episode, scorers, _case_hash(case), asked), list[Any]):
            journal.add(journal_key(episode, suite.scorer_hash, case.hash, asked), scores)
