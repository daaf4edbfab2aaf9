"""Whether the pattern that an accepted patch aimed at fell in the traffic since."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from ratchet.analyzer.audit.notebook import load_notebook
from ratchet.analyzer.watching.alerts import WEEK
from ratchet.analyzer.watching.looking import Watching
from ratchet.analyzer.watching.sample_audit import Sampler, audit_title, in_turn, read_by_audits, sample_of
from ratchet.analyzer.watching.timeline import Timeline, rule_patterns
from ratchet.recorder.store.store import Store
from ratchet.records import Record
from ratchet.stats.association import Share
from ratchet.stats.rises import Observations, share_of, share_rise

_FOR_RULES, _FOR_THE_ANALYST = 5000, 100  # conversations on each side
_LEVEL = 0.025  # one-sided

Movement = Literal["fell", "rose", "unclear", "unmeasured"]


class Aim(NamedTuple):
    """Of an accepted patch."""

    proposal: str
    pattern: str
    title: str
    accepted_at: float
    logs: str | None  # the id of the run that it was backtested on


class FollowUp(Record, frozen=True, omit_defaults=False):
    """Before and after, and so no controlled test."""

    proposal: str
    pattern: str
    title: str
    accepted_at: float
    finding: Movement
    before: Share
    since: Share
    needs_reading: bool = False  # it is unmeasured because no model has read both sides


async def follow_up(
    store: Store, aim: Aim, watching: Watching, at: float, sampler: Sampler | None
) -> FollowUp:
    """Of the earlier conversations only held-out ones count. Those that led to a patch would flatter it."""
    run, baseline, window = watching
    earlier = list(filter(None, [run.id, baseline.id if baseline else None, aim.logs]))
    notebook = load_notebook(store.project.root)
    if of_audit := notebook.filing.patterns.get(aim.pattern):
        aim = aim._replace(title=audit_title(of_audit))
    with store.read():
        watched = Timeline.load(store, [run.id], at)
        since = watched.where(watched.rows["time"] >= aim.accepted_at)
        before = Timeline.load(store, earlier, at).until(aim.accepted_at).last(window or WEEK).held_out()
        can_compare = bool(aim.pattern and len(since) and len(before))
        if can_compare and not of_audit:
            since, before = (side.among({*sample_of(side, _FOR_RULES)}) for side in (since, before))
            for pattern, seen in rule_patterns(store, since, before):
                if pattern.id == aim.pattern:
                    return _compared(aim._replace(title=pattern.title), since.own(seen), before.own(seen))
    answers = {}
    if can_compare and of_audit and sampler:
        answers = await sampler.ask(aim.pattern, in_turn(since, before, _FOR_THE_ANALYST))
    elif can_compare and of_audit:
        filed_as, placed = notebook.filing.find(aim.pattern).id, notebook.filing.placed
        answers = {
            e: placed.get(e) == filed_as for ids in read_by_audits(notebook, since, before) for e in ids
        }
        return replace(
            _compared(aim, since.showing(answers), before.showing(answers)), needs_reading=not answers
        )
    return _compared(aim, since.showing(answers), before.showing(answers))


def _compared(aim: Aim, since: Observations, before: Observations) -> FollowUp:
    finding: Movement = "unclear"
    if not (len(since) and len(before)):
        finding = "unmeasured"
    elif share_rise(before, since).p_value <= _LEVEL:
        finding = "fell"
    elif share_rise(since, before).p_value <= _LEVEL:
        finding = "rose"
    shares = share_of(before), share_of(since)
    return FollowUp(aim.proposal, aim.pattern, aim.title, aim.accepted_at, finding, *shares)
