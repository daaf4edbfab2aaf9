"""One episode: what went wrong, where, and how a passing attempt went."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import streamlit as st

from ratchet.analyzer import browse
from ratchet.analyzer.report import Finding, Report, Scope
from ratchet.dashboard import url
from ratchet.dashboard.data import Data
from ratchet.dashboard.differences import expected_against_actual
from ratchet.dashboard.drawing import show
from ratchet.dashboard.filters import caveat, selection, tool_error
from ratchet.dashboard.outline import transcript_of
from ratchet.dashboard.transcript import Transcript, arguments_text, as_text
from ratchet.dashboard.views import review
from ratchet.dashboard.views.pattern import episodes_of, patch_button
from ratchet.errors import RatchetError
from ratchet.records import AGENT_FAULTS, OUTSIDE_FAULTS, Episode
from ratchet.reporting import amounts
from ratchet.reporting.diff import diff_html
from ratchet.reporting.markup import (
    Content,
    Html,
    Tone,
    badge,
    details,
    facts,
    heading,
    joined,
    link,
    muted,
    notice,
    split_badge,
    tag,
    ticked,
)
from ratchet.text import plural, shorten

_PART = 50_000  # characters of one step on a page


def view(data: Data, episode_id: str) -> None:
    episode = data.store.episode(episode_id)
    if (index := url.number("step")) is not None:
        _whole_step(episode, index)
        return
    # The analysis that led here explains the episode too, so that the two pages name the same cause.
    scope = selection(data).scope if url.get("run") else Scope()
    scope = scope if episode.run_id in scope.runs else Scope(runs=[episode.run_id])
    report = data.report(scope, every_label=False)
    pattern = url.get("pattern")
    findings = report.findings(episode.id) if episode.outcome != "passed" or pattern else []
    # Someone who came from a pattern or a tool's error is shown that, whatever the main cause is.
    sought = next((finding for finding in findings if finding.pattern.id == pattern), None)
    findings = [f for f in findings if f is sought or episode.outcome != "passed"]
    leading, errors = [sought] if sought else findings, _tool_errors(data, episode)
    transcript = transcript_of(episode, "part", errors or _faults(leading), url.number("at"))
    filters = {name: url.get(name) for name in url.FILTERS} | {"run": url.get("run") or episode.run_id}
    state = data.runs.get(episode.run_id)
    patch = patch_button(data, [finding.pattern for finding in leading], state)
    show(
        _way_back(data, report, episode, filters),
        heading(_title(episode), episode.outcome == "failed" and patch, level=1),
        tag("p.muted", _particulars(data, episode)),
        (state and state.run.kind == "optimize" and caveat(state)) or None,
        _stop(episode),
        _places(errors, transcript),
        _findings(findings, sought, transcript, filters),
        _reasons(episode) if not findings or not findings[0].primary else None,
    )
    show(_expectations(episode, transcript, report, leading))
    show(_conversations(data, episode, transcript, leading))
    show(_final_patch(episode), _offered(data, episode), transcript.waterfall())
    review.view(data, episode)


def marked_transcript(
    episode: Episode, side: str, findings: Sequence[Finding], focus: int | None
) -> Transcript:
    """It opens at `focus`, or else at the main fault."""
    return transcript_of(episode, side, _faults(findings), focus)


def _faults(findings: Sequence[Finding]) -> dict[int, list[str]]:
    """Remarks by step: the main cause if there is one, or else every finding."""
    faults = defaultdict(list)
    for finding in findings:
        if finding.step is not None and (finding.primary or not findings[0].primary):
            faults[finding.step].append(finding.pattern.title)
    return faults


def _tool_errors(data: Data, episode: Episode) -> dict[int, list[str]]:
    if (error := tool_error()) is None:
        return {}
    remark = f"`{shorten(error.tool, 60)}` failed: {error.template}"
    return {step: [remark] for step in browse.error_steps(data.store, episode.id, error)}


def _places(errors: dict[int, list[str]], transcript: Transcript) -> Html | None:
    if not errors:
        return None
    links = (link(transcript.address(step), transcript.label(step)) for step in list(errors)[:20])
    return notice("warn", ticked(errors[min(errors)][0]), " at ", joined(links, ", "))


def counterpart(episode: Episode, findings: Sequence[Finding]) -> int | None:
    """The step of a passing attempt to set beside another attempt's main fault."""
    if not findings or findings[0].step is None or not episode.steps:
        return None
    same = [call.step for call in episode.calls() if call.call.name == findings[0].pattern.tool]
    return same[-1] if same else min(findings[0].step, len(episode.steps) - 1)


def _way_back(data: Data, report: Report, episode: Episode, filters: dict[str, str | None]) -> Html:
    """Someone who came from a pattern can go through its episodes one by one."""
    pattern = url.get("pattern")
    if pattern is None:
        listing = {name: url.get(name) for name in url.LISTING}
        address = url.to("episodes", **filters, **listing, page=url.get("list_page"))
        return link(address, "← Back to the list" if any(listing.values()) else "← All episodes")
    filters = filters | {"base": url.get("base"), "pattern": pattern}
    ids = [failure.episode for failure in episodes_of(data, report, pattern)]

    def nth(number: int) -> str:
        return url.to("episodes", **filters, id=ids[number - 1])

    place = ids.index(episode.id) if episode.id in ids else None
    page = place // url.PAGE_SIZE + 1 if place and place >= url.PAGE_SIZE else None
    back = link(url.to("failures", **filters, page=page), "← All episodes with this pattern")
    return tag(".crumbs", back, place is not None and url.pager(len(ids), place, 1, nth))


def _reasons(episode: Episode) -> Content:
    against = [s for s in episode.current_scores() if s.reason and (s.error or s.passed is False)]
    return [
        notice("warn", tag("b", shorten(s.name, 60), " broke: " if s.error else " failed: "), s.reason[:1000])
        for s in against[:5]
        if episode.outcome != "passed"
    ]


def _final_patch(episode: Episode) -> Content:
    """What a coding agent handed in."""
    patch = episode.meta.get("patch")
    if not (isinstance(patch, str) and patch.strip()):
        return None
    cut = len(patch) > _PART and muted(f"The first {_PART:,} of {len(patch):,} characters")
    return heading("The patch that it submitted", cut), diff_html(patch[:_PART].lstrip())


def _offered(data: Data, episode: Episode) -> Content:
    """What the model was given besides the steps."""
    spec = data.store.spec(episode.agent_hash) if episode.agent_hash else None
    examples = [example.model_dump(exclude_defaults=True) for example in spec.examples] if spec else []
    return [
        details(f"The model was given {plural(len(items), noun)}", tag("pre", as_text(items[:100])[:_PART]))
        for noun, items in (("example", examples), ("tool", msgspec.to_builtins(episode.tools)))
        if items
    ]


def _title(episode: Episode) -> Html:
    name = f"Case {shorten(episode.case_id, 60)}" if episode.case_id else f"Episode {shorten(episode.id, 40)}"
    return joined([name, badge(episode.outcome), split_badge(episode.split)], " ")


def _particulars(data: Data, episode: Episode) -> Html:
    tokens = None
    if episode.input_tokens is not None and episode.output_tokens is not None:
        tokens = f"{episode.input_tokens:,} tokens in, {episode.output_tokens:,} out"
    attempts = url.to("episodes", run=episode.run_id, case=episode.case_id)
    return joined(
        [
            link(url.to("", run=episode.run_id), data.run_name(episode.run_id)),
            episode.case_id and link(attempts, f"attempt {episode.repeat + 1}"),
            episode.split != "holdout" and episode.split,
            episode.model and shorten(episode.model, 60),
            episode.agent_hash and f"agent {shorten(episode.agent_hash, 20)}",
            plural(len(episode.steps), "step"),
            episode.latency_ms is not None and amounts.duration(episode.latency_ms),
            tokens,
            episode.cost is not None and f"cost {amounts.cost(episode.cost)}",
            episode.started_at is not None and amounts.moment(episode.started_at),
            episode.tags and f"tags: {shorten(', '.join(episode.tags), 100)}",
            episode.case_id and tag("code", shorten(episode.id, 40)),
        ]
    )


def _stop(episode: Episode) -> Html | None:
    if episode.stop not in (*AGENT_FAULTS, *OUTSIDE_FAULTS):
        return None
    outside = " (not the agent's fault)" * (episode.stop in OUTSIDE_FAULTS)
    why = tag("b", f"Stopped: {(episode.stop or '').replace('_', ' ')}{outside}. ")
    return notice("warn", why, (episode.error or "")[:2000])


def _findings(
    findings: Sequence[Finding],
    sought: Finding | None,
    transcript: Transcript,
    filters: dict[str, str | None],
) -> Content:
    def line(finding: Finding) -> Content:
        pattern, step = finding.pattern, finding.step
        return (
            link(url.to("failures", **filters, pattern=pattern.id), ticked(pattern.title)),
            step is not None and (" at ", link(transcript.address(step), transcript.label(step))),
            finding.detail and tag(".muted.small", shorten(finding.detail, 300)),
        )

    def headline(finding: Finding) -> Html:
        role = "This pattern: " if finding is sought else "Found: "
        if finding.primary:
            role = "Best clue: " if finding.pattern.weak else "Main cause: "
        tone: Tone = "plain" if finding is not first else "bad" if finding.primary else "warn"
        return notice(tone, tag("b", role), line(finding))

    if not findings:
        return None
    first = sought or findings[0]
    leading = [first, *(finding for finding in findings if finding.primary and finding is not first)]
    others = [finding for finding in findings if finding not in leading]
    return (
        map(headline, leading),
        bool(others)
        and details(plural(len(others), "other finding"), (tag("p", line(f)) for f in others[:30])),
    )


def _expectations(
    episode: Episode, transcript: Transcript, report: Report, findings: Sequence[Finding]
) -> Content:
    parts: list[Content] = []
    if episode.expected_calls is not None and episode.steps:
        main = [finding.pattern for finding in findings[:1]]
        blamed = [name for p in main for name in (p.tool, p.kind == "wrong_tool" and p.variant) if name]
        parts.append(expected_against_actual(episode, transcript, report.roles, blamed))
    if episode.expected not in (None, []):
        wanted = episode.expected if isinstance(episode.expected, str) else as_text(episode.expected)
        answers = {"Expected answer": wanted, "Actual answer": episode.output or "(none)"}
        parts.append(tag("p"))
        parts.append(facts((label, tag(".prose", shorten(text, 1500))) for label, text in answers.items()))
    if not parts:
        return None
    if episode.outcome == "passed":
        return details("Expected against actual", parts)
    return tag(".card", heading("Expected against actual"), parts)


def _conversations(
    data: Data, episode: Episode, transcript: Transcript, findings: Sequence[Finding]
) -> Content:
    peer_id = None if episode.outcome == "passed" else browse.passing_attempt(data.store, episode)
    if peer_id is None:
        alone = (
            episode.outcome == "failed" and episode.case_id and muted("No attempt at this case has passed")
        )
        return heading("Conversation", alone), transcript.conversation()
    peer = data.store.episode(peer_id)
    origin = peer.run_id != episode.run_id and muted(f"from run {shorten(data.run_name(peer.run_id), 30)}")
    return tag(
        ".pair",
        tag("", heading(("This attempt ", badge(episode.outcome))), transcript.conversation()),
        tag(
            "",
            heading(
                ("Another attempt at the case ", badge("passed"), " ", split_badge(peer.split)),
                origin,
                link(url.to("episodes", run=peer.run_id, id=peer.id), "Open"),
            ),
            transcript_of(peer, "peer", {}, counterpart(peer, findings)).conversation(),
        ),
    )


def _whole_step(episode: Episode, index: int) -> None:
    if index >= len(episode.steps):
        raise RatchetError(f"This episode has {plural(len(episode.steps), 'step')}, counted from 0.")
    step = episode.steps[index]
    calls = (f"{call.name} {arguments_text(call)}" for call in step.calls)
    text = "\n\n".join(filter(None, [step.content, *calls]))
    fields = {k: v for k, v in msgspec.to_builtins(step).items() if k not in ("content", "calls")}
    start = url.offset(size=_PART)
    name = (
        f"{Transcript(episode, 'part').label(index).capitalize()}: {step.kind} {shorten(step.name or '', 60)}"
    )
    show(
        link(url.here(step=None, page=None, part=None, part_only=None, at=index), "← The episode"),
        heading(
            joined([name, split_badge(episode.split)], " "), muted(plural(len(text), "character")), level=1
        ),
        details("What else was recorded", tag("pre", as_text(fields)[:_PART])),
        url.pager(len(text), start, _PART),
        tag("pre.pane", text[start : start + _PART]),
    )
    st.download_button(
        "Download the whole text", lambda: text, f"step-{index}.txt", "text/plain", on_click="ignore"
    )
