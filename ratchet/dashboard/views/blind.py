"""Two runs' changed cases side by side, without saying which attempt is whose."""

from ratchet.api import judges
from ratchet.api.judges import BlindReview, Pick
from ratchet.dashboard import controls, url
from ratchet.dashboard.actions import Prefer
from ratchet.dashboard.charts import share_bar
from ratchet.dashboard.views.compare import two_runs
from ratchet.dashboard.visit import Visit
from ratchet.errors import RatchetError
from ratchet.reporting.judges import preferred
from ratchet.reporting.markup import Content, badge, empty, heading, muted, notice, tag
from ratchet.text import plural

_CHOICES: dict[Pick, tuple[str, str]] = {
    "A": ("a", "A is better"),
    "same": ("s", "About the same"),
    "B": ("b", "B is better"),
}
_ONE_RUN = empty(
    "A blind review takes two runs",
    "It shows the cases whose verdict changed, so that you can check that a gain is real and does not only "
    "please the judge. Choose two runs of one suite, or change the agent and run it again.",
    "ratchet eval --name after",
)
_NO_CHANGE = empty("Nothing to review", "No case's verdict changed between these runs.")


def view(visit: Visit) -> Content:
    runs, bar = two_runs(visit, ("pair",))
    if runs is None:
        return bar, _ONE_RUN
    visit.follows = None
    review = judges.blind_review(visit, *runs)
    return bar, _review(visit, review, [visit.run_name(run) for run in runs]) if review.pairs else _NO_CHANGE


def _review(visit: Visit, review: BlindReview, names: list[str]) -> Content:
    picks, ids = review.picks, [pair.id for pair in review.pairs]
    waiting = [name for name in ids if name not in picks]
    url.pin(pair=(waiting or ids)[0])
    if (current := url.get("pair") or "") not in ids:
        raise RatchetError("These two runs have no such pair.")
    place, done = ids.index(current), len(ids) - len(waiting)
    following = next((name for name in ids[place + 1 :] + ids[:place] if name not in picks), None)
    then = following and url.here(pair=following)
    buttons = (
        controls.act(
            label, Prefer(current, choice, f"Pair {place + 1}: {label}."), key=key, then=then, moves_on=True
        )
        for choice, (key, label) in _CHOICES.items()
    )
    keys = {"a": "A", "s": "same", "b": "B"} if visit.site.writable else {}
    progress = tag(
        ".progress",
        tag("span", f"{done:,} of {plural(len(ids), 'pair')} reviewed"),
        share_bar(done, len(ids), "info"),
        muted("Sides are shuffled. The runs are named once every pair has a pick."),
    )
    sides = (
        tag(
            "",
            tag("h3", side, " ", picks.get(current) == side and badge("your pick", "info")),
            tag(".pane.prose", text, tabindex="0"),
        )
        for side, text in zip("AB", review.sides(place), strict=True)
    )
    return (
        heading(
            "Which attempt is better?", controls.stepper(place, len(ids), lambda n: url.here(pair=ids[n]))
        ),
        progress if waiting else notice("info", " ".join(preferred(review.preference(), *names))),
        controls.form(controls.row(buttons)) if visit.site.writable else controls.READ_ONLY,
        controls.legend(keys | {"j": "next", "k": "previous"}),
        picks.get(current) == "same" and notice("plain", "You found these about the same."),
        tag(".pair", sides),
    )
