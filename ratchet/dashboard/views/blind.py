"""Two runs' changed cases side by side, without saying which attempt is whose."""

from collections.abc import Mapping, Sequence
from functools import partial

import streamlit as st

from ratchet.dashboard import keyboard, url
from ratchet.dashboard.actions import READ_ONLY, action, last_outcome
from ratchet.dashboard.charts import share_bar
from ratchet.dashboard.data import Data
from ratchet.dashboard.drawing import show
from ratchet.dashboard.filters import run_options
from ratchet.dashboard.views.compare import neighbour
from ratchet.errors import RatchetError
from ratchet.evalsets.judges.blind import Pair, Pick, blind_pairs, save_pick, stored_picks, unblind
from ratchet.evalsets.judges.sheets import as_judged
from ratchet.reporting.markup import Content, Tone, badge, empty, heading, muted, notice, stats, tag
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


def view(data: Data) -> None:
    new = data.run(url.get("new"))
    base = data.run(url.get("base")) if url.get("base") else neighbour(data, new)
    for column, name, state in zip(st.columns(2), ("base", "new"), (base, new), strict=True):
        with column:
            label, chosen = f"{name.title()} run", state.run.id if state else None
            url.select(label, name, run_options(data), chosen, placeholder="Choose", resets=("pair",))
    if base is None or base is new:
        show(_ONE_RUN)
        return
    runs = {"base": base.run.id, "new": new.run.id}
    url.pin(**runs)
    pairs = data.keep("pairs", list(runs.values()), None, partial(blind_pairs, data.store, *runs.values()))
    if pairs:
        _review(data, runs, pairs)
    else:
        show(_NO_CHANGE)


def _review(data: Data, runs: dict[str, str], pairs: Sequence[Pair]) -> None:
    picks, ids = stored_picks(data.store), [pair.id for pair in pairs]
    waiting = [name for name in ids if name not in picks]
    current = url.get("pair") or (waiting or ids)[0]
    if current not in ids:
        raise RatchetError("These two runs have no such pair.")
    place, done = ids.index(current), len(ids) - len(waiting)

    def pick(choice: Pick) -> tuple[Tone, str]:
        save_pick(data.store, current, choice)
        following = next((name for name in ids[place + 1 :] + ids[:place] if name in waiting), current)
        st.query_params.from_dict(runs | {"pair": following})
        return "good", f"Pair {place + 1}: {_CHOICES[choice][1]}."

    stepper = keyboard.stepper(place, len(ids), lambda n: url.to("blind", **runs, pair=ids[n]))
    status = tag("span", f"{done:,} of {plural(len(ids), 'pair')} reviewed")
    hidden = muted("Sides are shuffled. The runs are named once every pair has a pick.")
    show(
        heading("Which attempt is better?", stepper),
        tag(".progress", status, share_bar(done, len(ids), "info"), hidden, role="status")
        if waiting
        else _result(data, runs, pairs, picks),
    )
    keys = {"j": "next", "k": "previous"}
    with st.container(horizontal=True, vertical_alignment="center"):
        if data.site.writable:
            for choice, (key, label) in _CHOICES.items():
                st.button(label, f"act-{key}-{current}", on_click=action(data.site, partial(pick, choice)))
            keys = {"a": "A", "s": "same", "b": "B"} | keys
        show(keyboard.legend(keys))
    sides = (
        tag(
            "",
            heading((side, " ", picks.get(current) == side and badge("your pick", "info")), level=3),
            tag(".pane.prose", as_judged(episode), tabindex="0"),
        )
        for side, episode in (("A", pairs[place].a), ("B", pairs[place].b))
    )
    same = picks.get(current) == "same" and notice("info", "You found these about the same.")
    show(tag(".pair", sides), same, last_outcome(), not data.site.writable and READ_ONLY)


def _result(data: Data, runs: dict[str, str], pairs: Sequence[Pair], picks: Mapping[str, Pick]) -> Content:
    found = unblind(pairs, picks)
    whole = f"of {plural(found.reviewed, 'pair')}"
    return stats(
        (f"Preferred {data.run_name(runs['new'])}", found.after, whole),
        (f"Preferred {data.run_name(runs['base'])}", found.before, whole),
        ("About the same", found.same, whole),
        ("Sided with the scorers", found.with_scorers, whole),
        ("p, two-sided", f"{found.p_value:.2g}", "sign test between the runs"),
    )
