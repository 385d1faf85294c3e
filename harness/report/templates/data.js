// The report's data, the state in the address, and small pieces that every view uses.

const data = JSON.parse(document.getElementById("data").textContent);
data.results = data.results.map(([id, share, seconds, kind]) => ({ ...data.kinds[kind], case: id, share, seconds }));
const cases = new Map(data.cases.map((item) => [item.id, { ...item, results: new Map() }]));
// A night has a case in several modes. A result's peers are its case's in the same one, by back end.
for (const result of data.results) {
  const item = (result.item = cases.get(result.case));
  result.on = result.mode ? `${result.backend}, ${result.mode}` : result.backend;
  item.results.set(result.on, result);
  result.peers = ((item.modes ??= {})[result.mode] ??= new Map()).set(result.backend, result);
}
for (const [name, backend, status, id] of data.standings) {
  const result = cases.get(id)?.results.get(backend);
  if (result) (result.decides ??= []).push({ name, status });
}

const DIVERGENT = ["mismatch", "refused", "crash", "timeout"];
const byId = (id) => document.getElementById(id);
const grouped = (count) => count.toLocaleString("en");
const layersOf = (item) => [...item.origins, ...item.chains.flat().filter(Boolean)];
const isModel = data.standings.length > 0;
const hasRun = (result) => result.verdict === "pass" || DIVERGENT.includes(result.verdict) || result.findings;
const isRight = (result) => ["pass", "composed", "stale"].includes(result.outcome) && result.verdict === "pass";
const isFaulty = (result) => Boolean(result.findings || result.layer);
const isPartlyJudged = (result) => result.unjudged >= data.muchUnjudged;
const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function address(changes) {
  const entries = Object.entries({ ...state(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}

// Each step that Back should undo is an entry of the browser's history.
function go(href, { replace = false, mark = null } = {}) {
  if (replace) history.replaceState(history.state, "", href);
  else history.pushState(mark, "", href);
  route();
}

// Strings among the children become text nodes: nothing on this page is parsed as markup.
function element(tagAndClasses, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

function link(href, ...children) {
  return Object.assign(element("a", children), { href });
}

function button(text, onclick) {
  return Object.assign(element("button", text), { type: "button", onclick });
}

function percent(share) {
  if (share > 1) return `${Number(share.toPrecision(3)).toLocaleString("en", notation(share))} ×`;
  if (share < 1e-5) return share ? "<0.001%" : "exact";
  return `${Number((100 * share).toPrecision(2))}%`;
}

function notation(number) {
  return { notation: number < 1e6 ? "standard" : "scientific" };
}

// On a phone a table's rows are stacked, and each cell shows its column's heading.
function labelCells(table) {
  const heads = [...table.rows[0].cells].map((head) => head.firstChild?.textContent.trim() ?? "");
  for (const cell of table.querySelectorAll("td")) cell.dataset.label = heads[cell.cellIndex];
  return table;
}

function badge(result, text = result.outcome) {
  const kind = data.outcomes[result.outcome];
  const symbol = element("i", kind.symbol);
  symbol.ariaHidden = "true";
  const node = element(`span.badge.${kind.tone}`, symbol, ` ${text}`);
  return Object.assign(node, { title: `${result.outcome}: ${kind.meaning}` });
}

function tags(result) {
  const composed = result.composed && result.outcome !== "composed";
  const names = [result.onlyGradient, result.outcome === "known failure" && result.verdict, composed && "composed", result.allowances && "allowance", isPartlyJudged(result) && "partly judged"];
  if (result.yardstick === "typical") names.push("by typical error");
  if (result.findings?.some(({ kind }) => kind === "overflow")) names.push("overflow");
  if (result.findings?.some(({ located }) => !located)) names.push("not located");
  if (result.rightIn) names.push(`right in ${result.rightIn.join(" and ")}`);
  return names.filter(Boolean).map((name) => element("span.tag", name));
}

function meter(share, isWrong) {
  if (share === null) return element("span.quiet", "–");
  const fill = element("span");
  fill.style.width = `${100 * Math.min(share, 1)}%`;
  return element(`span.meter.${isWrong || share > 1 ? "bad" : "pass"}`, element("span", fill), percent(share));
}
