"""What a model found in a random sample of a run, and starting an audit once its cost has been seen."""

from collections.abc import Sequence

from ratchet.api import audited, review
from ratchet.api.audited import AuditJob, AuditResult, PatternShare
from ratchet.api.episodes import FLAGGED, READ, UNFILED
from ratchet.api.workspace import RunState
from ratchet.dashboard import controls, url
from ratchet.dashboard.audit_actions import StartAudit, StopAudit
from ratchet.dashboard.charts import count, rate_bar
from ratchet.dashboard.filters import one_run, run_options
from ratchet.dashboard.visit import Visit
from ratchet.errors import RatchetError
from ratchet.reporting import amounts
from ratchet.reporting.audit import audit_facts, estimate_sentence
from ratchet.reporting.markup import (
    Content,
    Html,
    Tile,
    button,
    heading,
    link,
    muted,
    notice,
    stats,
    table,
    tag,
    ticked,
)
from ratchet.text import listed, plural, shorten

_ABOUT = (
    "A model reads a random sample of the conversations, says what went wrong in each, and groups that into "
    "patterns. It sees what rules cannot, such as an action that the agent's instructions forbid. "
    "Use a strong model."
)
_NO_MODEL = "Name the model to see what it would cost. To keep it, set `analyst.model` in ratchet.yaml."
_HEADROOM = 2  # the cap that is offered, over the estimate


def address(run_id: str, **parameters: url.Value) -> str:
    return url.to("audit", run=run_id, **parameters)


def among(run_id: str, which: str, page: str = "episodes") -> str:
    """The address of some of the conversations that were read."""
    return url.to(page, run=run_id, audit=which)


def failure_tile(visit: Visit, run_id: str) -> Tile | None:
    if not (found := audited.findings_of(visit, run_id)):
        return None
    counts = count(found.flagged, among(run_id, FLAGGED)), " of ", count(found.read, among(run_id, READ))
    note = counts, f" read; {amounts.interval_note(found.interval)}"
    return "Look failed (model-labelled)", amounts.percent(found.failure_rate), note


def view(visit: Visit) -> Content:
    state = one_run(visit)
    run_id = state.run.id
    url.pin(run=run_id)
    bar = controls.row(controls.select("Run", "run", run_options(visit), run_id, resets=("sample",)))
    job = visit.site.audits.by_run.get(run_id)
    if job and job.running:
        return bar, _under_way(visit, job)
    ended = job is not None and job.problem and notice("warn", ticked(f"The last audit: {job.problem}"))
    found = None if url.get("sample") else audited.audit_of(visit, run_id)
    if found is None:
        visit.meanwhile((bar, tag("p.muted", "Working out the cost…")))
    return bar, ended, _findings(visit, found) if found else _offer(visit, state)


def _under_way(visit: Visit, job: AuditJob) -> Content:
    stop = controls.act("Stop", StopAudit(job.quote.run_id), enabled=not job.stopping)
    return (
        heading(f"{shorten(job.quote.model, 60)} is reading", level=1),
        tag("p", "What it finds will appear here. You can leave this page meanwhile."),
        visit.site.writable and controls.form(stop),
    )


def _offer(visit: Visit, state: RunState) -> Content:
    run_id = state.run.id
    url.assume(model=audited.default_model(visit, run_id), sample=str(min(audited.SAMPLE, state.episodes)))
    choices = controls.row(
        controls.parameter("The model that reads", "model", "text"),
        controls.parameter("Conversations to read", "sample", "number"),
    )
    about = heading(f"Audit {visit.run_name(run_id)}", level=1), tag("p", _ABOUT), choices
    if not (model := (url.get("model") or "").strip()):
        return about, notice("plain", ticked(_NO_MODEL))
    try:
        quote = audited.quote(visit, run_id, model, max(1, url.number("sample") or 1))
    except RatchetError as error:
        return about, notice("warn", ticked(str(error)))
    where = f"The conversations are sent to {quote.host}." if quote.host else "It runs on this machine."
    cost = quote.estimate.cost
    cap = bool(cost) and controls.field("Stop at a cost of", "cap", f"{_HEADROOM * (cost or 0):.2g}")
    start = controls.act(
        "Start the audit", StartAudit(run_id, model, quote.sample), then=address(run_id), primary=True
    )
    return (
        about,
        notice("info", ticked(estimate_sentence(quote.estimate)), " ", where),
        controls.form(controls.row(cap, start)) if visit.site.writable else controls.READ_ONLY,
    )


def _findings(visit: Visit, found: AuditResult) -> Content:
    run_id, fixed, agreed = found.run_id, found.corrected, found.agreement
    size = min(found.conversations, 2 * (found.read + found.unread))
    more = size > found.read and button(
        address(run_id, sample=size, model=next(iter(found.models), None)), "Read more"
    )
    check = found.flagged > 0 and button(among(run_id, FLAGGED, "review"), "Check the findings", primary=True)
    unfiled = sum(one.failed and not one.pattern for one in found.findings)
    random = link(url.to("review", run=run_id, queue="random"), "label the random sample")
    read = f"{listed(found.models)} read {found.read:,} of {plural(found.conversations, 'conversation')}"
    return (
        heading(read, more, check, level=1),
        stats(
            failure_tile(visit, run_id),
            (
                "Failed, corrected by your labels",
                amounts.percent(fixed.failure_rate if fixed else None),
                amounts.interval_note(fixed.interval) if fixed else random,
            ),
            agreed is not None
            and (
                "The model agrees with you",
                amounts.percent(agreed.agreement),
                f"on {plural(agreed.episodes, 'random label')}",
            ),
        ),
        tag("p.muted", " ".join(audit_facts(found))),
        _patterns(visit, found, "Pattern (model-labelled)", found.patterns),
        unfiled > 0
        and tag("p", "Findings in none of these patterns: ", count(unfiled, among(run_id, UNFILED))),
        _patterns(visit, found, "Marked as not a fault, and not counted", found.not_faults),
    )


def _patterns(visit: Visit, found: AuditResult, title: str, patterns: Sequence[PatternShare]) -> Html | None:
    verdicts = review.label_verdicts(visit.store)

    def cells(pattern: PatternShare) -> list[Content]:
        given = [verdicts.get(one.episode) for one in found.findings if one.pattern == pattern.id]
        checked = f"{given.count(False):,} failed, {given.count(True):,} passed"
        return [
            (
                link(url.to("failures", run=found.run_id, pattern=pattern.id), pattern.title),
                pattern.rule and tag(".muted.small", f"The prompt says: “{pattern.rule}”"),
            ),
            count(pattern.conversations, among(found.run_id, pattern.id)),
            rate_bar(pattern.share, pattern.interval),
            link(
                among(found.run_id, pattern.id, "review"), checked if {True, False} & set(given) else "Check"
            ),
        ]

    header = [f"*{title}", ">Found in", "Share, with its 95% interval", "Your labels"]
    return table(header, map(cells, patterns)) if patterns else None


def summary(visit: Visit, state: RunState) -> Html:
    """Above the patterns: whether a model has had its say in them."""
    run_id = state.run.id
    if found := audited.findings_of(visit, run_id):
        read = link(address(run_id), f"the audit's random sample of {found.read:,}")
        return muted("Model-labelled patterns come from ", read, ".")
    return muted(
        "Rules cannot see an action that is well formed but wrong. ",
        link(address(run_id), "An audit can"),
        ".",
    )
