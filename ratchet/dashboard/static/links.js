// Follows the dashboard's own links without loading Streamlit again, which takes seconds.
if (!window.ratchetLinks) {
  window.ratchetLinks = true;
  const redraw = () => dispatchEvent(new PopStateEvent("popstate"));
  let fromTop = false;

  document.addEventListener("click", (event) => {
    const link = event.target.closest(".r a[href]");
    if (!link || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    if (link.hasAttribute("data-refresh")) return redraw();
    if (link.hash) return document.getElementById(link.hash.slice(1))?.scrollIntoView({ block: "center" });
    if (link.href !== location.href) history.pushState(null, "", link.href);
    fromTop = !link.closest(".tabs, .keep-place");
    redraw();
  });

  // A transcript opens at the step that matters.
  const centred = new WeakSet();
  new MutationObserver(() => {
    if (fromTop && document.querySelector("[data-drawn]")?.dataset.drawn === location.pathname + location.search) {
      fromTop = false;
      document.querySelector("[data-testid=stMain]")?.scrollTo(0, 0);
    }
    for (const step of document.querySelectorAll(".r .pane .focus")) {
      if (centred.has(step)) continue;
      centred.add(step);
      const pane = step.closest(".pane");
      pane.scrollTop = step.offsetTop - Math.max(40, (pane.clientHeight - step.offsetHeight) / 2);
    }
  }).observe(document.body, { childList: true, subtree: true });
}
