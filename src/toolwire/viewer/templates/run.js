// Stepping, formats and links. It follows wire.js in one script.
const getElement = (id) => document.getElementById(id);
const steps = [...getElement("steps").children];
const rows = [...getElement("requests").tBodies[0].rows];
const replies = steps.filter((step) => step.dataset.messageCount);
const formats = [...document.querySelectorAll("button[data-format]")];
const main = document.querySelector("main");
let position = 0; // the 1-based current step; 0 shows all steps
let targetId = ""; // the element that the last link led to

function goToStep(newPosition, { scroll = true } = {}) {
  position = newPosition;
  const visibleCount = position || steps.length;
  const current = steps[position - 1];
  const { messageCount = 0, resentCount = 0 } = current?.dataset ?? {};
  steps.forEach((step, index) => {
    step.hidden = index >= visibleCount;
    step.classList.toggle("current", step === current);
    const number = Number(step.dataset.number);
    if (number <= messageCount) step.dataset.sent = number <= resentCount ? "resent" : "new";
    else delete step.dataset.sent;
  });
  rows.forEach((row, index) => {
    row.classList.toggle("current", replies[index] === current);
    row.classList.toggle("later", replies[index].hidden);
  });
  getElement("slider").value = visibleCount;
  getElement("position").value = position ? `Step ${position} of ${steps.length}` : "Whole run";
  getElement("next").textContent = position ? "Next →" : "Step through →";
  // A disabled button would lose the keyboard's focus.
  getElement("back").ariaDisabled = position === 1;
  getElement("next").ariaDisabled = position === steps.length;
  getElement("all").ariaDisabled = position === 0;
  if (scroll) current?.scrollIntoView({ block: "nearest" });
  if (current) scrollToRow(rows[replies.findLastIndex((reply) => !reply.hidden)] ?? rows[0]);
}

// Only the table scrolls: at phone width it is below the steps, and the page must not scroll.
function scrollToRow(row) {
  const container = getElement("requests").parentElement;
  if (row) container.scrollTop = row.offsetTop - container.clientHeight / 2;
}

function setFormat(format, { scroll = true } = {}) {
  const firstVisibleStep = steps.find((step) => step.getBoundingClientRect().bottom > 100);
  const isPastHeader = main.getBoundingClientRect().top < 0;
  if (format !== "plain" && format !== main.dataset.format) showMessageJson(format);
  main.dataset.format = format;
  for (const button of formats) button.ariaPressed = button.dataset.format === format;
  if (scroll && isPastHeader) (steps[position - 1] ?? firstVisibleStep)?.scrollIntoView({ block: "nearest" });
}

// The URL holds the view, so that Back, reload and a copied link restore it.
function saveView({ isNewEntry = false } = {}) {
  const view = new URLSearchParams();
  if (position) view.set("step", position);
  if (main.dataset.format !== "plain") view.set("format", main.dataset.format);
  if (targetId) view.set("target", targetId);
  try {
    history[isNewEntry ? "pushState" : "replaceState"](null, "", `#${view}`);
  } catch {
    // Some browsers limit the rate of these calls, and a sandboxed frame forbids them.
  }
}

function restoreView() {
  const view = new URLSearchParams(location.hash.slice(1));
  const format = formats.find((button) => button.dataset.format === view.get("format"));
  setFormat(format?.dataset.format ?? "plain", { scroll: false });
  goToStep(Math.min(Math.max(parseInt(view.get("step")) || 0, 0), steps.length));
  targetId = "";
  const target = getElement(view.get("target") ?? location.hash.slice(1));
  if (target?.closest("#steps")) revealTarget(target);
}

function revealTarget(target) {
  const step = target.closest("#steps > li");
  if (step.hidden) goToStep(steps.indexOf(step) + 1, { scroll: false });
  for (let element = target; element; element = element.parentElement) {
    if (element.matches("details")) element.open = true;
  }
  target.querySelector(":scope > .collapsed")?.setAttribute("open", "");
  // A JSON view hides the boxes of calls and results, so their message stands in for them.
  const visible = target.getClientRects().length ? target : target.closest("li");
  visible.focus({ preventScroll: true });
  visible.scrollIntoView();
  targetId = target.id;
}

function selectStep(newPosition) {
  targetId = "";
  goToStep(newPosition);
  saveView();
}

const showNextStep = () => selectStep(Math.min(position + 1, steps.length));
const showPreviousStep = () => selectStep(position ? Math.max(position - 1, 1) : steps.length);
const keyHandlers = {
  ArrowRight: showNextStep,
  ArrowLeft: showPreviousStep,
  Home: () => selectStep(1),
  End: () => selectStep(steps.length),
  Escape: () => selectStep(0),
};
formats.forEach((button, index) => {
  button.onclick = () => {
    setFormat(button.dataset.format);
    saveView();
  };
  keyHandlers["123"[index]] = keyHandlers["১২৩"[index]] = button.onclick;
});
getElement("next").onclick = showNextStep;
getElement("back").onclick = showPreviousStep;
getElement("all").onclick = keyHandlers.Escape;
getElement("slider").max = steps.length;
getElement("slider").oninput = (event) => selectStep(Number(event.target.value));

addEventListener("keydown", (event) => {
  if (!keyHandlers[event.key] || event.ctrlKey || event.altKey || event.metaKey) return;
  if (event.shiftKey && event.key.length > 1) return; // it extends a selection
  event.preventDefault();
  keyHandlers[event.key]();
});

addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  const target = link && getElement(link.getAttribute("href").slice(1));
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.closest("#requests")) goToStep(steps.indexOf(target) + 1, { scroll: false });
  // The new entry comes first, so that the previous one keeps its scroll position.
  saveView({ isNewEntry: true });
  revealTarget(target);
  saveView();
});
addEventListener("popstate", restoreView);

getElement("controls").hidden = false;
restoreView();
