// Views, the theme and the keyboard. The address holds all state, so every screen has a link.

const tabs = [...document.querySelectorAll("nav a")];
const visits = new Map();
let currentView = null;

function showView(name) {
  const focused = document.activeElement;
  if (currentView) visits.set(currentView, { focused, top: scrollY });
  for (const tab of tabs) {
    tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
    byId(tab.dataset.view).hidden = tab.dataset.view !== name;
  }
  // Coming back from a cell's cases returns to that cell.
  const visit = name === "results" ? null : visits.get(name);
  scrollTo(0, visit?.top ?? Math.min(scrollY, document.querySelector("header").offsetHeight));
  if (currentView && !tabs.includes(focused)) {
    const target = byId(name).contains(visit?.focused) ? visit.focused : byId(name);
    target.focus({ preventScroll: true });
  }
  currentView = name;
}

function route() {
  const wanted = state();
  const view = (tabs.find((tab) => tab.dataset.view === wanted.view) ?? tabs[0]).dataset.view;
  for (const tab of tabs) tab.href = address({ view: tab.dataset.view, case: "", on: "" });
  byId("only-divergent").checked = Boolean(wanted.only);
  if (view === "results") showResults(wanted);
  if (view !== currentView) showView(view);
  showCase(wanted);
}

// The links in the tables were written before any filter was set.
function follow(event) {
  const node = event.target.closest("main a, header a, dialog a");
  if (!node || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const wanted = new URLSearchParams(node.getAttribute("href").slice(1));
  if (wanted.has("case")) {
    const href = address({ case: wanted.get("case"), on: wanted.get("on") });
    return go(href, { replace: byId("case").open, mark: "case" });
  }
  if (state().only) wanted.set("only", state().only);
  go(`#${wanted}`);
}

const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

function neighbour(grid, cell, [down, across]) {
  const rows = [...grid.rows].filter((row) => row.offsetParent);
  let [row, column] = [rows.indexOf(cell.parentElement), cell.cellIndex];
  while ((cell = rows[(row += down)]?.cells[(column += across)])) {
    if (cell.querySelector("summary, a")) return cell.querySelector("summary, a");
  }
  return null;
}

// A grid is one stop for the Tab key, not a thousand.
function makeGridNavigable(grid) {
  const links = [...grid.querySelectorAll("summary, a:not(.fold a)")];
  let stop = links[0];
  const moveStop = (node) => {
    stop.tabIndex = -1;
    stop = Object.assign(node, { tabIndex: 0 });
  };
  for (const node of links.slice(1)) node.tabIndex = -1;
  grid.addEventListener("focusin", ({ target }) => target.matches(".fold a") || moveStop(target));
  // Hiding rows may hide the stop.
  grid.closest("section").addEventListener("change", () => stop && moveStop(links[0]));
  grid.addEventListener("keydown", (event) => {
    if (!STEPS[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    neighbour(grid, event.target.closest("td, th"), STEPS[event.key])?.focus();
  });
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
}

function searchOnSlash(event) {
  const isTyping = event.target.matches("input[type=search], select");
  if (event.key !== "/" || isTyping || byId("case").open) return;
  event.preventDefault();
  go(address({ view: "results" }), { replace: currentView === "results" });
  byId("filters").elements.text.focus();
}

history.scrollRestoration = "manual";
document.querySelectorAll(".wide table").forEach(labelCells);
document.querySelectorAll(".grid").forEach(makeGridNavigable);
byId("theme").onclick = switchTheme;
byId("only-divergent").onchange = ({ target }) => go(address({ only: target.checked && "divergent" }));
for (const node of document.querySelectorAll(".command:has(pre)")) node.append(copyButton("Copy", () => node.querySelector("pre").textContent));
addEventListener("click", follow);
addEventListener("keydown", searchOnSlash);
addEventListener("hashchange", route);
route();
