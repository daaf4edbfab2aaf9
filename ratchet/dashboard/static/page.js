// Moving between pages, and actions. A page is one element, drawn at once, so what a button does is always
// about what is shown beside it.
const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => document.querySelectorAll(selector);

let page = null; // the one that is drawn
let waiting = false; // for the next one, during which nothing can be done to this one
let scrolls = null; // of its panes, to be kept by the next one
let fromTop = false;
let said = ""; // about the last action
let focusedField = null;
const afterDrawing = [];

function wait() {
  waiting = true;
  page?.setAttribute("aria-busy", "true");
  for (const form of $$(".r [data-form]")) form.inert = true;
}
addEventListener("popstate", wait);

// Loading Streamlit again would take seconds. Without an address, the same page is drawn afresh.
function go(address, { top = true } = {}) {
  scrolls = address ? null : [...$$(".r .pane")].map((pane) => pane.scrollTop);
  fromTop = Boolean(address) && top;
  if (address && new URL(address, location).href !== location.href) history.pushState(null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

async function act(button) {
  const fields = [...$$(".r [data-field]")];
  const typed = Object.fromEntries(fields.map((field) => [field.dataset.field, field.value]));
  const body = JSON.stringify({ action: JSON.parse(button.dataset.act), typed });
  wait();
  let reply = { done: false, saved: [], said: page.querySelector("[data-unreachable]").innerHTML };
  try {
    const headers = { "Ratchet-Token": page.dataset.token };
    reply = await (await fetch("/act", { method: "POST", headers, body })).json();
  } catch {
    say(reply.said);
  }
  for (const field of fields) if (reply.saved.includes(field.dataset.field)) forget(field);
  said = reply.said;
  const movesOn = reply.done && button.dataset.then;
  if (!reply.done || (button.hasAttribute("data-moves-on") && !movesOn)) cancelTypedAhead();
  go(movesOn || null);
}

const say = (markup) => ($(".r [data-said]") ?? $(".r main")).insertAdjacentHTML("afterbegin", markup);

addEventListener("click", (event) => {
  const target = event.target.closest(".r a[href]:not([download]), .r [data-act]");
  if (!target || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (target.dataset.act) {
    if (!waiting && event.detail < 2) act(target); // a second click could land on the next page's button
  } else if (target.hasAttribute("data-refresh")) go(null);
  else if (target.hash) reveal(document.getElementById(target.hash.slice(1)));
  else go(target.href, { top: !target.closest(".tabs, .keep-place, th") });
});

addEventListener("change", ({ target }) => {
  if (target.matches(".r select[data-goes]")) return go(target.value, { top: false });
  if (!target.matches(".r [data-parameter]") || (target.type === "date" && /^0/.test(target.value))) return;
  const address = new URL(target.dataset.from, location);
  const value = target.type === "checkbox" ? target.checked && "1" : target.value;
  if (value) address.searchParams.set(target.dataset.parameter, value);
  go(address.href, { top: false });
});
addEventListener("keydown", ({ key, target }) => {
  if (key === "Enter" && target.matches?.(".r input[data-field]")) target.closest(".controls").querySelector("button")?.click();
});
addEventListener("focusin", ({ target }) => (focusedField = target.dataset?.field ?? target.dataset?.parameter));
addEventListener("pointerdown", () => (focusedField = null), true);

// A conversation opens at the step that matters. In a new tab the styles and fonts arrive after the steps
// and move them, so it is placed again whenever a size changes, until the person does something.
const CONTEXT = 90; // pixels of the steps before it
function scrollToStep(step) {
  const pane = step.closest(".pane");
  const target = step.offsetHeight > pane.clientHeight - CONTEXT ? (step.querySelector("mark") ?? step) : step;
  pane.scrollTop += target.getBoundingClientRect().top - pane.getBoundingClientRect().top - CONTEXT;
  if (target.getBoundingClientRect().top > innerHeight - 2 * CONTEXT) pane.scrollIntoView({ block: "nearest" });
}
const resized = new ResizeObserver(() => [...$$(".r .pane .focus")].reverse().forEach(scrollToStep));
for (const input of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(input, () => resized.disconnect(), { capture: true, passive: true });
}

function reveal(target) {
  resized.disconnect();
  target?.closest("details")?.setAttribute("open", "");
  if (target?.closest(".pane")) scrollToStep(target);
  (target?.closest(".pane") ?? target)?.scrollIntoView({ block: "nearest" });
}

function arrived() {
  resized.disconnect();
  if (fromTop) $("[data-testid=stMain]").scrollTo(0, 0);
  $$(".r .pane").forEach((pane, place) => {
    if (scrolls) pane.scrollTop = scrolls[place] ?? 0;
    else for (const part of [pane, ...pane.children]) resized.observe(part, { box: "border-box" });
  });
  say(said);
  page.setAttribute("aria-busy", "false");
  [waiting, scrolls, fromTop, said] = [false, null, false, ""];
  // Someone who was typing goes on typing, and their letters do not turn into keys.
  const field = $(`.r [data-field="${focusedField}"], .r [data-parameter="${focusedField}"]`);
  (field ?? $(".r:has([data-keys]) .pane"))?.focus({ preventScroll: true });
  if (field?.type === "search") field.setSelectionRange(field.value.length, field.value.length);
  for (const listener of afterDrawing) listener();
}

// A page that follows the store is drawn again when that has changed, unless the person is busy with it.
function follow() {
  const now = $(".r.strip")?.dataset;
  const busy = waiting || document.activeElement?.matches("input, select") || !getSelection().isCollapsed;
  if (now?.of === page?.dataset.turn && now?.changed && !busy) go(null);
}

function observe() {
  const drawn = $(".r[data-turn]");
  if (drawn && drawn.dataset.turn !== page?.dataset.turn) {
    page = drawn;
    arrived();
  }
  follow();
}
new MutationObserver(observe).observe(document.body, { childList: true, subtree: true });
setInterval(observe, 1000);
queueMicrotask(observe);
