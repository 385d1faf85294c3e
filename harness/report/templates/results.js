// The filtered list of results. Only a page of rows is drawn, however many match.

const PAGE = 100;
const CASELESS_SHOWN = 5;

const FILTERS = {
  op: (result, op) => result.item.op === op || (isModel && layersOf(result.item).some(({ type }) => type === op)),
  layer: ({ item }, name) => item.title === name || layersOf(item).some((layer) => layer.name === name),
  backend: (result, name, { versus }) => result.backend === name || result.backend === versus,
  verdict: (result, wanted) =>
    [
      result.outcome,
      ...(result.decides ?? []).map(({ status }) => `layer-${status}`),
      result.fails && "failing",
      result.rightIn && "by-precision",
      result.findings && (result.onlyGradient ? "gradient" : "forward"),
    ].includes(wanted),
  mode: (result, mode) => result.modes.includes(mode),
  document: (result, name) => layersOf(result.item).some((origin) => origin.document === name),
  cause: (result, id) => result.findings?.some((finding) => finding.known?.id === id),
  versus: (result, other, { backend }) => {
    const pair = [backend, other].map((name) => result.peers.get(name));
    return pair.every((one) => one && (hasRun(one) || isModel)) && !pair.every(isRight);
  },
  text: (result, text) => holds(text, words(result), caseWords(result.item)),
};

function holds(text, ...sources) {
  return text.toLowerCase().split(" ").every((word) => sources.some((source) => source.includes(word)));
}

// The filters that links set, and that have no field in the form.
const NARROWED = {
  document: (name) => `from ${name}`,
  layer: (name) => `with the layer ${name}`,
  cause: (id) => `with the cause ${id}`,
  versus: (other, { backend }) =>
    other === backend ? `that ${other} got wrong` : `where ${backend} and ${other} are not both right`,
};

const GRAVITY = { "known wrong": 4, "known failure": 3, unsupported: 2, untested: 2, "right only alone": 3.5, "invalid layer": 3.5, composed: 1, pass: 0 };
const ORDERS = {
  "": (result) => GRAVITY[result.outcome] ?? (result.verdict === "mismatch" ? 6 : 5),
  share: ({ findings, share }) =>
    findings?.some(({ verdict }) => verdict === "mismatch") ? Math.max(share ?? Number.MAX_VALUE, 1) : (share ?? -1),
  seconds: (result) => result.seconds ?? 0,
  case: () => 0,
};

let listed = { key: null, matches: [], draw: resultRow };

function words(result) {
  result.words ??= [
    result.on,
    result.outcome,
    result.verdict,
    result.onlyGradient,
    result.stale,
    result.detail,
    result.allowances,
    result.findings?.map(({ detail, spelling, known }) => [detail, spelling, known?.id, known?.cause]),
  ].join(" ").toLowerCase();
  return result.words;
}

function caseWords(item) {
  item.words ??= [
    item.id,
    item.signature,
    item.steps,
    layersOf(item).map((origin) => [`${origin.document}:${origin.line}`, origin.name, origin.type]),
  ].join(" ").toLowerCase();
  return item.words;
}

const staleness = (entry) => `The known divergence ${entry} no longer shows: remove that entry.`;

function note(result) {
  const cause = result.known && result.findings?.[0].known?.cause;
  const text = result.stale?.map(staleness).join(" ") || result.layer || cause || result.detail;
  return text && element("p", text.length > 260 ? `${text.slice(0, 260)}…` : text);
}

function summary(item) {
  const type = isModel && item.origins[0]?.type;
  return element("code", type && `${type}: `, item.signature);
}

function pairRow(peers, names) {
  const { item, mode } = peers.get(names[0]);
  const side = (result) => {
    const opener = link(address({ case: item.id, on: result.on }), badge(result));
    return element("td.side", opener, " ", result.share !== null && meter(result.share, isFaulty(result)), note(result));
  };
  const title = link(address({ case: item.id, on: "" }), item.title);
  const sides = names.map((name) => side(peers.get(name)));
  return element("tr", element("td.main", title, " ", mode && element("span.tag", mode), summary(item)), sides);
}

function resultRow(result) {
  const name = link(address({ case: result.case, on: result.on }), result.item.title);
  const row = element(
    "tr",
    element("td", badge(result), tags(result)),
    element("td.main", name, " ", summary(result.item), note(result)),
    element("td.name", result.backend, result.mode && element("small", result.mode)),
    element("td", meter(result.share, isFaulty(result))),
  );
  row.onclick = ({ target }) => {
    if (target === name || !getSelection().isCollapsed) return;
    name.focus();
    name.click();
  };
  return row;
}

function showMore() {
  const rows = byId("rows");
  const start = rows.children.length;
  rows.append(...listed.matches.slice(start, start + PAGE).map(listed.draw));
  byId("more").hidden = rows.children.length >= listed.matches.length;
  return rows.children[start];
}

// A layer that became no case has no row, and a search for it must not come back empty.
function showCaseless({ text, layer }) {
  const found = Object.entries(data.caseless).filter(([name, [type]]) =>
    layer ? name === layer : text && holds(text, `${name} ${type}`.toLowerCase()),
  );
  const notice = ([name, [type, reason]]) => element("p.notice", element("b", name), ` (${type}) has no result: ${reason}`);
  const more = found.length > CASELESS_SHOWN && element("p.quiet", `and ${grouped(found.length - CASELESS_SHOWN)} more; the matrix has all`);
  byId("caseless").replaceChildren(element("div", found.slice(0, CASELESS_SHOWN).map(notice), more));
}

function showResults(wanted) {
  const active = Object.keys(FILTERS).filter((name) => wanted[name]);
  const key = JSON.stringify([wanted.order, active.map((name) => [name, wanted[name]])]);
  if (key === listed.key) return;
  for (const field of byId("filters").elements) field.value = wanted[field.name] ?? "";
  const rank = ORDERS[Object.hasOwn(ORDERS, wanted.order) ? wanted.order : ""];
  const matches = data.results
    .filter((result) => active.every((name) => FILTERS[name](result, wanted[name], wanted)))
    .sort((one, other) => rank(other) - rank(one));
  const pair = wanted.versus && wanted.versus !== wanted.backend && [wanted.backend ?? "", wanted.versus];
  listed = pair
    ? { key, matches: [...new Set(matches.map((result) => result.peers))], draw: (peers) => pairRow(peers, pair) }
    : { key, matches, draw: resultRow };
  const subject = isModel ? "Layer" : "Case";
  const heads = pair ? [subject, ...pair] : ["Outcome", subject, "Back end", "Error / bound"];
  byId("heads").replaceChildren(...heads.map((text) => Object.assign(element("th", text), { scope: "col" })));
  byId("listing").classList.toggle("pairs", Boolean(pair));
  const total = pair ? `${grouped(new Set(data.results.map(({ peers }) => peers)).size)} cases` : `${grouped(data.results.length)} results`;
  byId("count").textContent = `${grouped(listed.matches.length)} of ${total}`;
  byId("narrowed").textContent = active.map((name) => NARROWED[name]?.(wanted[name], wanted)).join(" ");
  showCaseless(wanted);
  byId("rows").replaceChildren();
  showMore();
}

byId("more").onclick = () => showMore().querySelector("a").focus();
byId("filters").onsubmit = (event) => event.preventDefault();
byId("filters").oninput = ({ target }) => {
  const changes = { [target.name]: target.value };
  if (target.name === "backend") changes.versus = "";
  // A text is one step of the history, however many keys it took.
  const mark = target.name === "text" ? "typing" : null;
  go(address(changes), { replace: Boolean(mark) && history.state === mark, mark });
};
