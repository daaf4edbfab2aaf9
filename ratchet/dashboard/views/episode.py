"""One episode: what went wrong, where, and how a passing attempt went."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from ratchet.api import audited, episodes
from ratchet.api.workspace import Finding, Selected
from ratchet.dashboard import controls, url
from ratchet.dashboard.differences import expected_against_actual
from ratchet.dashboard.filters import experiment_note, selection
from ratchet.dashboard.outline import transcript_of
from ratchet.dashboard.transcript import Marks
from ratchet.dashboard.views import findings as audit_findings
from ratchet.dashboard.views import labelling, listing
from ratchet.dashboard.views.changes import patch_button
from ratchet.dashboard.views.step import PART, whole_step
from ratchet.dashboard.visit import Visit
from ratchet.records import AGENT_FAULTS, OUTSIDE_FAULTS, Episode
from ratchet.reporting import amounts
from ratchet.reporting.diff import diff_html
from ratchet.reporting.markup import (
    Content,
    Html,
    Tone,
    details,
    heading,
    joined,
    link,
    muted,
    notice,
    outcome_badge,
    split_badge,
    tag,
    ticked,
)
from ratchet.reporting.steps import as_text
from ratchet.text import plural, shorten

_MOST_PLACES = 20


def view(visit: Visit, episode_id: str) -> Content:
    visit.follows = None
    episode = visit.store.episode(episode_id)
    if url.get("step"):
        return whole_step(visit, episode)
    # The analysis that led here explains the episode too, so that the two pages name the same cause.
    if not url.get("run") or episode.run_id not in selection(visit).scope.runs:
        url.override(**dict.fromkeys(url.FILTERS) | {"run": episode.run_id})
    selected = selection(visit)
    shown, peer = Shown(visit, selected, episode), episodes.passing_attempt(visit, episode)
    panel = tag(".panel", labelling.form(visit, episode), labelling.scores(episode, blind=False))
    patch = patch_button(
        visit, [finding.pattern for finding in shown.leading], visit.runs.get(episode.run_id)
    )
    conversation = shown.transcript.conversation()
    return (
        _way_back(visit, selected, episode),
        heading(title(episode), episode.outcome == "failed" and patch, level=1),
        tag("p.muted.small", _particulars(visit, episode)),
        experiment_note(selected.state),
        shown.what_went_wrong(),
        (
            _beside(visit, conversation, peer, shown.leading),
            tag(".pair.aside", tag("", shown.expectations()), panel),
        )
        if peer
        else tag(".pair.aside", tag(".panel", tag("", conversation), shown.expectations()), panel),
        _submitted_patch(episode),
        shown.transcript.waterfall(),
        _given(visit, episode),
    )


class Shown:
    """An episode with what the address and the analysis point out in it. A `blind` one has no verdicts.

    An answer to the audit's finding leads on to the address `then`.
    """

    def __init__(
        self,
        visit: Visit,
        selected: Selected,
        episode: Episode,
        *,
        blind: bool = False,
        then: str | None = None,
    ) -> None:
        self._selected, self._episode, self._blind = selected, episode, blind
        self._wanted = wanted = url.wanted()
        findings = [] if blind else selected.findings(episode.id)
        # Someone who came from a pattern or a tool's error is shown that, whatever the main cause is.
        self._sought = next(
            (one for one in findings if one.pattern.id in (wanted.pattern, wanted.audit)), None
        )
        self._findings = [one for one in findings if one is self._sought or episode.outcome != "passed"]
        self.leading = [self._sought] if self._sought else self._findings
        self._errors = episodes.error_steps(visit, episode, wanted)
        self._hits = [hit.step for hit in episodes.hits(episode, wanted) if hit.step is not None]
        faults = {step: [self._error] for step in self._errors} or faults_of(self.leading)
        self.audited = found = None if blind else audited.fault_in(visit, episode.id)
        question = audit_findings.question(visit, episode, found, then) if found else None
        at = found.step if found and found.step is not None and found.step < len(episode.steps) else None
        self._unplaced = question if at is None else None
        focuses = [url.number("at"), *self._hits, at if wanted.audit else None, *faults, at]
        focus = next((step for step in focuses if step is not None), None)
        marks = Marks(faults, focus, wanted.highlight, {} if at is None else {at: question})
        self.transcript = transcript_of(episode, "part", marks)

    @property
    def _error(self) -> str:
        failed = f"`{shorten(self._wanted.error_tool or '', 60)}` failed"
        return f"{failed}: {self._wanted.error}" if self._wanted.error else failed

    def _places(self, steps: Sequence[int]) -> Html:
        transcript = self.transcript
        return joined((link(transcript.address(n), transcript.label(n)) for n in steps[:_MOST_PLACES]), ", ")

    def what_went_wrong(self) -> Content:
        episode = self._episode
        explained = self._blind or episode.outcome == "passed" or any(one.primary for one in self._findings)
        against = [s for s in episode.current_scores() if s.reason and (s.error or s.passed is False)]
        return (
            _stop(episode),
            bool(self._hits)
            and notice("info", "The search's words are in ", self._places(sorted(self._hits))),
            bool(self._errors) and notice("warn", ticked(self._error), " at ", self._places(self._errors)),
            self._found(),
            self._unplaced,
            [
                notice(
                    "warn",
                    tag("b", shorten(s.name, 60), " broke: " if s.error else " failed it: "),
                    s.reason[:1000],
                )
                for s in against[: 0 if explained else 5]
            ],
        )

    def _found(self) -> Content:
        def line(finding: Finding) -> Content:
            return (
                link(url.filtered("failures", pattern=finding.pattern.id), ticked(finding.pattern.title)),
                finding.step is not None and (" at ", self._places([finding.step])),
                finding.detail not in (None, "", self.audited and self.audited.reason)  # that is at its step
                and tag(".muted.small", shorten(finding.detail or "", 300)),
            )

        def headline(finding: Finding) -> Html:
            role = "This pattern: " if finding is self._sought else "Found: "
            if finding.primary:
                role = "Best clue: " if finding.pattern.weak else "Main cause: "
            tone: Tone = "plain" if finding is not first else "bad" if finding.primary else "warn"
            return notice(tone, tag("b", role), line(finding))

        if not self._findings:
            return None
        first = self.leading[0]
        leading = [first, *(one for one in self._findings if one.primary and one is not first)]
        others = [one for one in self._findings if one not in leading]
        more = details(plural(len(others), "other finding"), (tag("p", line(one)) for one in others[:30]))
        return map(headline, leading), bool(others) and more

    def expectations(self) -> Content:
        """What it should have done, beside what it did."""
        episode = self._episode
        last = next((step.content for step in reversed(episode.steps) if step.kind == "assistant"), None)
        expected = episode.expected not in (None, [])
        texts = {
            "Expected calls": self._blind and msgspec.to_builtins(episode.expected_calls),
            "Expected answer": expected
            and (as_text(episode.expected) if not isinstance(episode.expected, str) else episode.expected),
            "Actual answer": (expected or episode.output not in (None, last))
            and (episode.output or "(none)"),
        }
        parts: list[Content] = [
            (tag("h3", label), tag(".prose", (text if isinstance(text, str) else as_text(text))[:5000]))
            for label, text in texts.items()
            if text
        ]
        if episode.expected_calls is not None and episode.steps and not self._blind:
            main = [finding.pattern for finding in self.leading[:1]]
            blamed = [name for p in main for name in (p.tool, p.kind == "wrong_tool" and p.variant) if name]
            calls = expected_against_actual(
                episode, self.transcript, self._selected.read_only_tools(), blamed
            )
            parts.insert(0, (tag("h3", "Expected and actual calls"), calls))
        return bool(parts) and tag(".card", parts)


def faults_of(findings: Sequence[Finding]) -> dict[int, list[str]]:
    """Remarks by step: the main cause if there is one, or else every finding."""
    faults = defaultdict(list)
    for finding in findings:
        if finding.step is not None and (finding.primary or not findings[0].primary):
            faults[finding.step].append(finding.pattern.title)
    return faults


def counterpart(episode: Episode, findings: Sequence[Finding]) -> int | None:
    """The step of a passing attempt to set beside another attempt's main fault."""
    if not findings or findings[0].step is None or not episode.steps:
        return None
    same = [call.step for call in episode.calls() if call.call.name == findings[0].pattern.tool]
    return same[-1] if same else min(findings[0].step, len(episode.steps) - 1)


def title(episode: Episode, *, blind: bool = False) -> Html:
    outcome = not blind and episode.outcome != "unscored" and outcome_badge(episode.outcome)
    return joined([listing.name_of(episode, 90), outcome, split_badge(episode.split)], " ")


def _way_back(visit: Visit, selected: Selected, episode: Episode) -> Html:
    """And on through the list that led here."""
    wanted = url.wanted()
    ids = listing.kept(visit, selected, wanted).ids
    place = ids.index(episode.id) if episode.id in ids else None
    page = place // url.PAGE_SIZE + 1 if place and place >= url.PAGE_SIZE else None
    of_pattern = wanted.pattern and not (wanted.cause or wanted.outcome or wanted.q)
    back = link(url.narrowed("failures" if of_pattern else "episodes", page=page), "← Back to the list")
    onward = place is not None and controls.stepper(
        place, len(ids), lambda n: url.narrowed("episodes", id=ids[n])
    )
    return tag(".heading", back, onward)


def _particulars(visit: Visit, episode: Episode) -> Html:
    attempts = url.to("episodes", run=episode.run_id, case=episode.case_id)
    return joined(
        [
            link(url.to("", run=episode.run_id), visit.run_name(episode.run_id)),
            episode.case_id
            and link(attempts, f"case {shorten(episode.case_id, 40)}, attempt {episode.repeat + 1}"),
            episode.model and shorten(episode.model, 60),
            episode.agent_hash and f"agent version {shorten(episode.agent_hash, 20)}",
            plural(len(episode.steps), "step"),
            episode.latency_ms is not None and amounts.duration(episode.latency_ms),
            None not in (episode.input_tokens, episode.output_tokens)
            and f"{episode.input_tokens:,} tokens in, {episode.output_tokens:,} out",
            episode.cost is not None and f"cost {amounts.cost(episode.cost)}",
            episode.started_at is not None and amounts.moment(episode.started_at),
            episode.tags and f"tags: {shorten(', '.join(episode.tags), 100)}",
            ("id ", tag("code", shorten(episode.id, 40))),
        ]
    )


def _stop(episode: Episode) -> Html | None:
    if episode.stop not in (*AGENT_FAULTS, *OUTSIDE_FAULTS):
        return None
    outside = " (not the agent's fault)" * (episode.stop in OUTSIDE_FAULTS)
    why = tag("b", f"Stopped: {(episode.stop or '').replace('_', ' ')}{outside}. ")
    return notice("warn", why, (episode.error or "")[:2000])


def _beside(visit: Visit, conversation: Content, peer: Episode, findings: Sequence[Finding]) -> Html:
    name = "Another attempt at the case ", outcome_badge(peer.outcome), " ", split_badge(peer.split)
    opening = link(
        url.to("episodes", run=peer.run_id, id=peer.id),
        f"Open it in {shorten(visit.run_name(peer.run_id), 30)}",
    )
    other = transcript_of(peer, "peer", Marks(focus=counterpart(peer, findings))).conversation()
    return tag(
        ".pair",
        tag("", heading("This attempt", level=3), conversation),
        tag("", heading(name, opening, level=3), other),
    )


def _submitted_patch(episode: Episode) -> Content:
    """What a coding agent handed in."""
    patch = episode.meta.get("patch")
    if not (isinstance(patch, str) and patch.strip()):
        return None
    cut = len(patch) > PART and muted(f"The first {PART:,} of {len(patch):,} characters")
    return heading("The patch that it submitted", cut), diff_html(patch[:PART].lstrip())


def _given(visit: Visit, episode: Episode) -> Content:
    """What the model was given besides the steps."""
    spec = visit.store.spec(episode.agent_hash) if episode.agent_hash else None
    examples = [example.model_dump(exclude_defaults=True) for example in spec.examples] if spec else []
    return [
        details(f"The model was given {plural(len(items), noun)}", tag("pre", as_text(items[:100])[:PART]))
        for noun, items in (("example", examples), ("tool", msgspec.to_builtins(episode.tools)))
        if items
    ]
