// One case in a dialog: its result on a back end, the evidence, and what the case is.

const ORIGINS_SHOWN = 8;
const YARDSTICKS = {
  bound: "each element's worst-case bound",
  typical: "the typical error of the whole tensor",
};
const WRITTEN = "written: ";
const WRITTEN_STEPS = "written steps: ";

function facts(pairs) {
  const stated = pairs.filter(([, value]) => value);
  return element("dl.facts", stated.map(([name, value]) => [element("dt", name), element("dd", value)]));
}

function table(kind, heads, rows) {
  const head = element("thead", element("tr", heads.map((text) => element("th", text))));
  const body = element("tbody", rows.map((cells) => element("tr", cells)));
  return element("div.wide", labelCells(element(`table.list.${kind}`, head, body)));
}

function copyButton(label, text) {
  const node = button(label, async () => {
    try {
      await navigator.clipboard.writeText(text());
      node.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard.
      prompt("Copy this:", text());
    }
  });
  node.onblur = () => (node.textContent = label);
  return node;
}

function axes(shape, from, to) {
  if (from >= to) return "one";
  const names = to - from > 1 ? `axes ${from} to ${to - 1}` : `axis ${from}`;
  return `${names} (${shape.slice(from, to).join(" × ")})`;
}

function errorMap({ map, shape, wrong, output }, isGradient) {
  const size = shape.reduce((product, extent) => product * extent, 1);
  const rowAxes = Math.max(0, Math.min(2, shape.length - 1));
  const title = `${grouped(wrong)} of ${grouped(size)} elements of ${isGradient ? "the gradient of input" : "output"} ${output} are wrong`;
  const cells = [...map.join("")].map((digit) => {
    const cell = element("span");
    cell.style.setProperty("--wrong", `${digit === "0" ? 0 : 46 + 6 * digit}%`);
    return cell;
  });
  const grid = Object.assign(element("div", cells), { role: "img", ariaLabel: title });
  grid.style.gridTemplateColumns = `repeat(${map[0].length}, minmax(0, 30px))`;
  grid.style.gridAutoRows = `${map.length > 8 ? 10 : 18}px`;
  const key = `Down: ${axes(shape, 0, rowAxes)}. Across: ${axes(shape, rowAxes, shape.length)}.`;
  const caption = element("small", `${key} The stronger a block, the more of it is wrong.`);
  return element("figure.map", element("b", title), grid, caption);
}

function elementsTable({ elements }) {
  if (elements.every(({ expected, actual }) => expected === data.withheld && actual === expected)) {
    const places = elements.map(({ index }) => `[${index.join(", ")}]`).join(", ");
    return element("p.quiet", `Wrong at ${places}, the worst first. The values are withheld; --keep-values keeps them.`);
  }
  const rows = elements.map(({ index, expected, actual, bound }) => [
    element("td", `[${index.join(", ")}]`),
    element("td.expected", expected),
    element("td.actual", actual),
    element("td", bound),
  ]);
  return table("elements", ["Index, the worst first", "Expected", "Actual", "Bound"], rows);
}

function writtenText({ spelling }) {
  if (spelling.startsWith(WRITTEN)) return spelling.slice(WRITTEN.length);
  if (!spelling.startsWith(WRITTEN_STEPS)) return "";
  const texts = JSON.parse(spelling.slice(WRITTEN_STEPS.length));
  return texts.map((text, at) => text && `${at + 1}. ${text}`).filter(Boolean).join("\n");
}

function stepsPart({ steps, chains }, result) {
  const failing = new Set(result.findings?.flatMap((finding) => finding.steps));
  const isLocated = result.findings?.every((finding) => finding.located);
  const rows = steps.map((text, at) => {
    const names = [...new Set(chains.map((chain) => chain[at]?.name).filter(Boolean))];
    const more = names.length > 3 && ` and ${grouped(names.length - 3)} more`;
    return [
      element("td", String(at + 1)),
      element("td.main", element("code", text)),
      chains.length && element("td", names.slice(0, 3).join(", "), more),
      element("td", failing.has(at) && element("span.badge.bad", isLocated ? "fails" : "suspect")),
    ];
  });
  const heads = ["Step", "Computes", ...(chains.length ? ["Layer"] : []), ""];
  return [element("h3", "Steps"), table("steps", heads, rows)];
}

function findingCard(finding, position) {
  const { verdict, detail, spelling, dataset, weights, share, evidence, known, gradient, kind, located } = finding;
  const written = writtenText(finding);
  const how = written ? "as written" : `spelling “${spelling}”`;
  const name = known ? (verdict === "mismatch" ? "known wrong" : `known failure (${verdict})`) : verdict;
  const card = element(
    "details.finding",
    element("summary", `${kind === "overflow" ? kind : name}${gradient.length ? " in the gradient" : ""}`, element("span.quiet", how)),
    known && element("p.notice", element("b", `${known.id} (${known.kind}): `), known.cause),
    kind === "overflow" && element("p.notice", "The true values do not fit the model's own precision."),
    !located && element("p.notice", "The fault was not located. These steps are the smallest stretch known to hold it."),
    element("pre.message", detail),
    facts([
      ["Decided by", kind === "values" && YARDSTICKS[finding.yardstick]],
      ["Data set", `${dataset}, with ${weights} weights`],
      ["Gradient of input", gradient.length && `${gradient.join(", ")}; the forward pass is right`],
      ["Error / bound", share !== null && meter(share, true)],
      ["Fewest failing steps", located && finding.steps.map((at) => at + 1).join(", ")],
      ["Written", written && element("pre", written)],
    ]),
    evidence && [errorMap(evidence, gradient.length), elementsTable(evidence)],
  );
  return Object.assign(card, { open: position === 0 });
}

function commandLine({ purpose, before, after }, item) {
  const text = `${before} ${item.quoted} ${after}`;
  return element("div.command", element("small", purpose), element("pre", text), copyButton("Copy", () => text));
}

function histogram(digits, range) {
  const bars = [...digits].map((digit) => {
    const bar = element("span");
    bar.style.height = `${(100 * digit) / 9}%`;
    return bar;
  });
  const ends = range ? `From ${range.map((end) => end.toPrecision(3)).join(" to ")}.` : "The range is withheld; --keep-values keeps it.";
  return [Object.assign(element("div.histogram", bars), { role: "img", ariaLabel: "A histogram of its values" }), element("small", ends)];
}

// In `compare`: the source's layer and the converted one, side by side.
function pairPart({ pair, item }) {
  const { histograms } = pair;
  const side = (role, name, layer, digits) =>
    element("figure", element("small", role), element("b", name), element("code", layer), digits && histogram(digits, histograms.range));
  return [
    element(
      "div.pair",
      side("Source", pair.source, pair.source_layer, histograms?.source),
      side("Converted", item.title, `${item.origins[0].type}: ${item.op}`, histograms?.converted),
    ),
    facts([
      ["Its own ratio", `${pair.snr} dB`],
      ["The outputs, with this loss alone", pair.effect !== null && `${pair.effect} dB`],
      ["Cause", pair.cause],
    ]),
  ];
}

function resultPart(result) {
  const backend = data.backends[result.backend];
  const allowance = (name) => element("p", element("b", `${name}: `), backend.allowances[name]);
  if (result.pair?.lossy) return [element("p.verdict", element("span.badge.composed", "lossy")), pairPart(result)];
  const verdict = [badge(result), tags(result), element("b", result.on), backend.version];
  return [
    element("p.verdict", verdict, element("span.quiet", data.outcomes[result.outcome].meaning)),
    result.layer && element(`p.notice${result.fails ? ".bad" : ""}`, result.layer),
    result.sample && element("p", "For the sample ", element("b", result.sample)),
    result.pair && pairPart(result),
    result.stale?.map((entry) => element("p.notice", staleness(entry))),
    isPartlyJudged(result) &&
      element("p.notice", `${percent(result.unjudged)} of the output could not be judged.`),
    result.item.steps && stepsPart(result.item, result),
    result.findings?.map(findingCard) ?? [
      facts([
        ["Data set", result.dataset],
        ["Decided by", result.share !== null && YARDSTICKS[result.yardstick ?? "bound"]],
        ["Error / bound", result.share !== null && meter(result.share)],
      ]),
      result.detail && element("pre.message", result.detail),
    ],
    result.allowances && [element("h3", "Allowances it needed"), result.allowances.map(allowance)],
    data.commands[result.mode ?? ""][result.backend].length && element("h3", "Repeat it"),
    data.commands[result.mode ?? ""][result.backend].slice(result.drawn ? -1 : 0).map((command) => commandLine(command, result.item)),
  ];
}

function originsPart(all) {
  const origins = all.filter((origin) => origin.document);
  const rows = origins.map((origin) =>
    [origin.document, String(origin.line), origin.name].map((text) => element("td", text)),
  );
  const part = (some) => table("origins", ["Document", "Line", isModel ? "Layer" : "Node"], some);
  const rest = rows.slice(ORIGINS_SHOWN);
  return [
    element("h3", "Origins"),
    rows.length ? part(rows.slice(0, ORIGINS_SHOWN)) : element("p.quiet", "No document: a designed or a drawn case, or the witness of a known divergence."),
    rest.length && element("details", element("summary", `${grouped(rest.length)} more`), part(rest)),
  ];
}

function casePart(item) {
  const code = (text) => text && element("code", text);
  return [
    element("h3", "Attributes"),
    facts([
      ["Inputs", code(item.inputs)],
      ["Outputs", code(item.outputs)],
      ["Invalid", item.invalid && `${item.invalid}. The right answer is a refusal.`],
      ...Object.entries(item.attrs).map(([name, value]) => [name, code(value)]),
      ["Assumed", item.assumed.length && item.assumed.map((note) => element("p", note))],
    ]),
    originsPart(layersOf(item)),
  ];
}

function backendLinks(item, shown) {
  const links = [...item.results.values()].map((result) => {
    const node = link(address({ on: result.on }), badge(result, result.on));
    node.ariaLabel = `${result.on}: ${result.outcome}`;
    if (result === shown) node.ariaCurrent = "true";
    return node;
  });
  return element("div.backends", links);
}

function showCase({ case: id, on }) {
  const dialog = byId("case");
  if (!id) return dialog.close();
  const item = cases.get(id);
  const results = [...(item?.results.values() ?? [])].sort((a, b) => ORDERS[""](b) - ORDERS[""](a));
  const result = item?.results.get(on) ?? results.find(({ backend }) => backend === on) ?? results[0];
  const gradient = result?.onlyGradient && element("span.bad", `: ${result.onlyGradient}`);
  const title = Object.assign(element("h2", item?.title ?? id, gradient), { id: "case-title" });
  const buttons = [copyButton("Copy link", () => location.href), button("Close", () => dialog.close())];
  const body = result
    ? [
        element("code.signature", `${item.op}(${item.signature})`, isModel && `, the case ${id}`),
        !result.pair && backendLinks(item, result),
        on && ![result.on, result.backend].includes(on) && element("p.notice", `This case has no result on ${on}.`),
        resultPart(result),
        casePart(item),
      ]
    : element("p.empty", "This report has no such case.");
  dialog.replaceChildren(element("div", element("div.masthead", title, buttons), body));
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[aria-current]")?.focus();
}

byId("case").onclick = ({ target, currentTarget }) => {
  if (target === currentTarget) currentTarget.close();
};
byId("case").onclose = ({ target }) => {
  // The event comes late: another case may have opened since, or Back may have closed this one.
  if (target.open || !state().case) return;
  if (history.state === "case") history.back();
  else go(address({ case: "", on: "" }), { replace: true });
};
