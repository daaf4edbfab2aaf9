"""Streamlit's part: it carries the pages to the browser, gives the theme, and polls for changes."""

from functools import partial
from importlib.resources import files

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from ratchet.dashboard import places, progress
from ratchet.dashboard.url import PageAddress
from ratchet.dashboard.visit import Site
from ratchet.reporting.markup import Html


def _static(package: str, *names: str) -> str:
    return "\n".join((files(package) / name).read_text("utf-8") for name in names)


_own = partial(_static, "ratchet.dashboard")
_PARTS = _static("ratchet.reporting", "parts.css")
_STYLE = f"<style>{_own('static/frame.css')} .r {{ {_PARTS} {_own('static/style.css')} }}</style>"
_SCRIPT = (
    "<script>if (!window.ratchet) { window.ratchet = true;\n"
    f"{_own('static/page.js', 'static/keys.js')}}}</script>"
)


def show(site: Site) -> None:
    pages = [
        st.Page(partial(_draw, site, path), title=path or "overview", url_path=path or None, default=not path)
        for path in places.VIEWS
    ]
    st.navigation(pages, position="hidden").run()


def _draw(site: Site, path: str) -> None:
    st.set_page_config(f"{places.VIEWS[path].place} · Ratchet", layout="wide")
    st.html(_STYLE)
    with st.container(key="unseen"):
        st.html(_SCRIPT, unsafe_allow_javascript=True)
    address, slot = PageAddress(path, st.query_params.to_dict()), st.container(key="page")
    shown: list[DeltaGenerator] = []

    def put(page: Html) -> None:
        """Each drawing takes the place of the one before, which stays in sight until then."""
        if address.pinned:
            st.query_params.update(address.pinned)
        shown.append((shown[0] if shown else slot).html(page))

    _poll(site, places.draw(site, address, st.session_state.setdefault("tab", {}), put))


@st.fragment(run_every=progress.POLL_SECONDS)
def _poll(site: Site, drawing: progress.Drawing) -> None:
    st.html(progress.strip(site, drawing))
