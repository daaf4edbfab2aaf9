"""How well a judge, or any scorer, agrees with the reviewers' labels."""

from ratchet.api import episodes, judges
from ratchet.api.judges import Agreement
from ratchet.api.review import FEWEST_LABELS
from ratchet.dashboard import controls, url
from ratchet.dashboard.charts import count
from ratchet.dashboard.filters import one_run, run_options
from ratchet.dashboard.views import listing, sample
from ratchet.dashboard.visit import Visit
from ratchet.reporting import amounts
from ratchet.reporting import judges as words
from ratchet.reporting.markup import Content, Html, button, empty, heading, stats, table, tag, ticked
from ratchet.text import plural, shorten

_NO_SCORES = empty(
    "Nothing has judged this run",
    "This page sets a judge's verdicts against your own labels. Add `judge` to a suite's scorers, then:",
    "ratchet rescore        # score this run with the suite's scorers",
)
_ADVICE = "Say why in your labels' comments, and `ratchet rubric` drafts a better rubric from them."


def view(visit: Visit) -> Content:
    run_id = one_run(visit).run.id
    url.pin(run=run_id)
    names = visit.scorers(run_id)
    runs = controls.select("Run", "run", run_options(visit), run_id, resets=("scorer",))
    if not names:
        return controls.row(runs), _NO_SCORES
    scorer = url.get("scorer") or next((name for name in names if "judge" in name), names[0])
    bar = controls.row(runs, controls.select("Scorer", "scorer", {name: name for name in names}, scorer))
    if found := judges.run_agreement(visit, run_id, scorer):
        return bar, _agreement(visit, found, run_id)
    about = (
        f"Label {FEWEST_LABELS} episodes or more, picked at random, without seeing the scorer's verdicts. "
        "This page then says how often it agrees with you, and corrects the pass rate for its errors."
    )
    start = button(sample.address(run_id), "Label a random sample", primary=True)
    title = f"How far {shorten(scorer, 40)} can be trusted is unknown"
    return bar, tag(".empty", tag("h2", title), tag("p", about), tag("p", start))


def _agreement(visit: Visit, found: Agreement, run_id: str) -> Content:
    def cell(name: str) -> Html:
        return count(found.confusion[name], url.to("episodes", run=run_id, scorer=found.scorer, cell=name))

    rate, agreed = found.corrected, found.episodes - len(found.disagreements)
    kappa = amounts.UNKNOWN if found.kappa is None else f"{found.kappa:.2f}"
    notes = [*words.corrected(found), *words.left_out(found)]
    if rate is None or found.episodes > rate.labels:
        notes.append("Agreement counts every label, so any that were not picked at random can skew it.")
    rows = ([f"You said {label}", *map(cell, cells)] for label, cells in words.CELLS_BY_LABEL.items())
    return (
        heading(
            f"{shorten(found.scorer, 40)} agrees with {agreed:,} of {plural(found.episodes, 'label')}",
            button(sample.address(run_id), "Label the random sample", primary=rate is None),
            level=1,
        ),
        stats(
            (
                "Agreement",
                amounts.percent(found.agreement),
                amounts.interval_note(found.interval),
            ),
            ("Agreement beyond chance", kappa, "Cohen's kappa: 0 is chance, and 1 is perfect"),
            (
                "Corrected pass rate",
                amounts.percent(rate.rate if rate else None),
                rate is not None and amounts.interval_note(rate.interval),
            ),
        ),
        tag("p.muted", " ".join(notes)),
        tag(".pair", tag(".card", table(["*", ">It said pass", ">It said fail"], rows)), tag("")),
        bool(found.disagreements)
        and (
            heading(plural(len(found.disagreements), "disagreement")),
            tag("p.muted", ticked(_ADVICE)),
            listing.draw(visit, episodes.disagreements(visit, found)),
        ),
    )
