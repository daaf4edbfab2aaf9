// Keys for reviewing, and what has been typed and not yet saved.
const ALIASES = { arrowright: "j", arrowleft: "k" };
const PATIENCE = 30_000; // ms; keys that have waited longer were not meant for what then appears

// While the next page is on its way, keys wait their turn. They then do what they would have done there.
const typedAhead = [];
// If an action did not go as they expected, they do nothing, but for the text that they put in a box.
const cancelTypedAhead = () => typedAhead.forEach((press) => (press.cancelled = true));

const openBox = () => document.activeElement?.closest(".r textarea");

// Returns whether the key was one of ours.
function pressKey({ key, control, cancelled }) {
  const box = openBox();
  const use = (name) => cancelled || $(`.r [data-key="${name}"]`)?.click();
  if (box) {
    if (key !== "Escape" && !(key === "Enter" && control)) return false;
    box.blur();
    focusedField = null;
    if (key === "Enter") use(box.dataset.savedBy);
    return true;
  }
  const name = ALIASES[key.toLowerCase()] ?? key.toLowerCase();
  const target = !control && /^[a-z]$/.test(name) && $(`.r:has([data-keys]) [data-key="${name}"]`);
  if (target?.matches?.("textarea")) target.focus();
  else if (target) use(name);
  return Boolean(target);
}

function typeInBox({ key, control, text }) {
  if (key === "Backspace") document.execCommand("delete");
  else if (key === "Enter") document.execCommand("insertLineBreak");
  else if (text || (!control && [...key].length === 1)) document.execCommand("insertText", false, text ?? key);
}

afterDrawing.push(restoreDrafts, () => {
  if (performance.now() - typedAhead[0]?.at > PATIENCE) cancelTypedAhead();
  while (typedAhead.length && !waiting) {
    const press = typedAhead.shift();
    if (!pressKey(press) && openBox()) typeInBox(press);
  }
});

const isAhead = (event) => waiting && page?.querySelector("[data-keys]") && !event.target.matches?.("input, select");

addEventListener("keydown", (event) => {
  if (event.isComposing || event.target.matches?.("input, select")) return;
  const control = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  const press = { key: event.key, control, at: performance.now(), cancelled: event.repeat };
  if (isAhead(event) && !/^(F\d+|Tab)$/.test(event.key) && (!control || event.key === "Enter")) {
    if (!event.repeat) typedAhead.push(press);
  } else if (!pressKey(press)) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

addEventListener("paste", (event) => {
  if (isAhead(event)) typedAhead.push({ key: "Paste", text: event.clipboardData.getData("text"), at: performance.now() });
});

// A draft stays in this browser until the server says that it has saved it.
const drafts = (() => {
  try {
    return localStorage;
  } catch {
    return {}; // the browser keeps no site data
  }
})();
const forget = (field) => delete drafts[field.dataset.draft];

addEventListener("input", ({ target }) => {
  if (!target.matches(".r [data-draft]")) return;
  if (target.value) drafts[target.dataset.draft] = target.value;
  else forget(target);
}, true);

function restoreDrafts() {
  // People who share a server share its login name, so each browser adds a mark of its own.
  const reviewer = $(".r [data-field=author]");
  if (reviewer) drafts.reviewer ??= `${reviewer.value}-${Math.random().toString(16).slice(2, 6)}`;
  for (const field of $$(".r [data-draft]")) field.value = drafts[field.dataset.draft] ?? "";
}
