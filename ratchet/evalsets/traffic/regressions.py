"""Makes cases out of failed episodes. They are always train, and never copy a held-out case."""

from collections.abc import Iterable

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.evalsets.suite import Suite
from ratchet.evalsets.traffic.case_files import Added, every_case
from ratchet.evalsets.traffic.conversion import Converter, correction_of
from ratchet.evalsets.traffic.replay import made_to_hold
from ratchet.evalsets.traffic.sampling import origin_of, origins
from ratchet.personal import disguise
from ratchet.records import Episode
from ratchet.text import normalize

_TAG = "regression"


async def add_regressions(suite: Suite, episodes: Iterable[Episode], converter: Converter) -> Added:
    """Append the new cases to the suite's regressions file. Doing it again adds nothing."""
    result, known, cases = Added(suite.config.regressions), _Known(suite, converter), []
    for episode in episodes:
        source = known.source_of(episode)
        made = known.admit(episode, source)
        if isinstance(made, str):
            result.skipped[episode.id] = made
            continue
        case, doubt = await made_to_hold(suite, made, converter.disguised(episode, source))
        cases.append(case)
        if doubt:
            result.doubts[case.id] = doubt
    result.save(suite, cases)
    return result


class _Known:
    """The cases that the project has already."""

    def __init__(self, suite: Suite, converter: Converter) -> None:
        every = every_case(suite)
        self._converter = converter
        self._by_hash = {case.hash: case for case in every}
        self._by_id = {(case.id, _opening(case)): case for case in every}
        held_out = [case for case in every if case.split != "train"]
        self._held_out_openings = {_opening(case) for case in held_out}
        self._held_out_groups = {case.group for case in held_out if case.group}
        self._held_out_origins = origins(held_out)
        self._present = {disguise(case).request for case in suite.cases}

    def source_of(self, episode: Episode) -> Case | None:
        by_id = self._by_id.get((episode.case_id or "", _plain(episode.input)))
        return self._by_hash.get(episode.case_hash or "") or by_id

    def admit(self, episode: Episode, source: Case | None) -> Case | str:
        """The case to add, or the reason not to."""
        corrected = bool(correction_of(episode))
        if episode.outcome in ("passed", "errored") and not corrected:
            return f"it {episode.outcome}, which is no failure of the agent's"
        seen = self._converter.disguised(episode, source)
        case = self._converter.reviewed(source, seen) if source else self._converter.case_from(seen)
        if case is None:
            return "it has no user message"
        if (
            episode.split in ("validation", "holdout")
            or origin_of(episode) in self._held_out_origins
            or not self._held_out_openings.isdisjoint((_opening(case), *map(_plain, case.turns)))
            or not self._held_out_groups.isdisjoint((case.group, episode.group))
        ):
            return "its request or group is in validation or holdout, and must stay out of train"
        if (request := disguise(case).request) in self._present:
            return "the suite has that case already" + ("; correct `expected` there" if corrected else "")
        self._present.add(request)
        tags = tuple(dict.fromkeys((*case.tags, _TAG)))
        # The recorded path may hold the fault, and then a corrected agent has to leave it.
        return replace(case, id=f"{_TAG}-{case.likeness}", split="train", tags=tags, recorded_path=None)


def _opening(case: Case) -> str:
    """The first user message: later ones differ from run to run under a simulated user."""
    said = (
        [case.input] if isinstance(case.input, str) else [s.content for s in case.input if s.kind == "user"]
    )
    return _plain(said[0] if said else case.text)


def _plain(text: str) -> str:
    """The same for a request and for the case that was made of it."""
    return normalize(disguise(text))
