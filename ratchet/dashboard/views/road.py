"""The road from logs to a fix that held, and how far along it a run is."""

from ratchet.api import audited, changes, review
from ratchet.api.episodes import FLAGGED
from ratchet.api.workspace import RunState
from ratchet.dashboard import url
from ratchet.dashboard.filters import run_argument
from ratchet.dashboard.views import audit
from ratchet.dashboard.visit import Visit
from ratchet.reporting.markup import Content, button, heading, link, tag
from ratchet.text import plural


def steps(visit: Visit, state: RunState) -> Content:
    run_id, run = state.run.id, run_argument(visit)
    found, verdicts = audited.findings_of(visit, run_id), review.label_verdicts(visit.store)
    flagged = [one.episode for one in found.findings if one.failed] if found else []
    checked = sum(name in verdicts for name in flagged)
    tested = changes.count_tested(visit.project)

    finding: Content = (
        "A model can read a sample. You see the cost first. ",
        button(audit.address(run_id), "Audit these logs", primary=True),
    )
    if found:
        faults = f"{plural(found.flagged, 'fault')} in {plural(found.read, 'conversation')}"
        finding = link(audit.address(run_id), "The audit"), f" found {faults}, model-labelled."
    checking: Content = "Confirm or reject each finding with one key."
    if flagged:
        check = button(audit.among(run_id, FLAGGED, "review"), "Check the findings", primary=not checked)
        checking = f"You have checked {checked:,} of {len(flagged):,}. ", checked < len(flagged) and check
    testing = (
        tag("code", f"ratchet optimize --backtest {run}"),
        " proposes a patch and tests it on these logs. ",
        tested > 0 and link(url.filtered("changes"), f"See {plural(tested, 'tested change')}"),
    )
    holding = (
        tag("code", f"ratchet watch {run}"),
        " checks new traffic. See ",
        link(url.filtered("watch"), "what it found"),
        ".",
    )
    road = {
        "See what is wrong": finding,
        "Check that it is true": checking,
        "Decide on a fix": testing,
        "See that it held": holding,
    }
    return heading("What to do next"), tag(
        "ol.road", (tag("li", tag("b", name), tag("", how)) for name, how in road.items())
    )
