// Whatever came from a log reaches the page through text nodes only, never as markup.
const report = JSON.parse(document.getElementById("data").textContent);
const { totals, faults, traces } = report;
const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
const spaced = (name) => name.replaceAll("_", " ");
const sum = (values) => values.reduce((total, value) => total + value, 0);
const PAGE = 100;
const BARS = 5;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.addEventListener("click", value);
    else if (name === "style") Object.assign(node.style, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}
const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const badge = (text, tone = text) => el("span", { class: `badge ${tone}` }, spaced(text));
const note = (text) => el("span", { class: "note" }, text);

// Totals

const tile = (value, label, tone = "") => el("div", { class: `card ${tone}` }, el("b", {}, value), note(label));
const card = (title, wide, ...body) => el("div", { class: wide ? "card wide" : "card" }, el("h2", {}, title), ...body);
const track = (share, tone = "") =>
  el("span", { class: `track ${tone}` }, el("span", { style: { width: `${100 * share}%` } }));

function stack(counts) {
  const part = ([name, count]) =>
    count > 0 && el("span", { class: name, title: `${spaced(name)}: ${number(count)}`, style: { flex: count } });
  return el("div", { class: "stack" }, Object.entries(counts).map(part));
}

function shares(title, counts, filter) {
  const all = sum(Object.values(counts)) || 1;
  const key = ([name, count]) =>
    el("button", { class: name, onclick: () => filterBy(filter, name) },
      `${spaced(name)} ${number(count)} `, note(percent(count / all)));
  return card(title, true, stack(counts), el("div", { class: "legend" }, Object.entries(counts).map(key)));
}

function bars(title, filter, rows) {
  if (!rows.length) return null;
  const most = Math.max(...rows.map((row) => row.count));
  const drawn = rows.map(({ name, count, label = name, text = number(count), tone }) =>
    el("button", { class: "bar", title: label, onclick: () => filterBy(filter, name) },
      el("span", {}, label), track(count / most, tone), el("span", {}, text)));
  const rest = drawn.slice(BARS);
  const more = el("button", { class: "rest", onclick: () => more.replaceWith(...rest) }, `${rest.length} more`);
  return card(title, false, el("div", { class: "bars" }, drawn.slice(0, BARS), rest.length && more));
}

function table(headers, rows) {
  const row = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("div", { class: "scroll" }, el("table", {}, row("th", headers), rows.map((cells) => row("td", cells))));
}

function metricsCard(metrics) {
  const names = {
    function_f1: "F1 of function names", parameter_f1: "F1 of parameter names",
    partial_match: "Partial sequence match", full_match: "Full sequence match",
  };
  const cell = (share, tone) => el("span", { class: "figure" }, percent(share), track(share, tone));
  const rows = Object.entries(names).map(([key, label]) =>
    [label, cell(metrics.before[key], "before"), cell(metrics.after[key]), cell(metrics.confirmed[key], "ask")]);
  return card(`${totals.official ? "Refraction's own measures" : "Against the ground truth"}, in ${number(metrics.scored)} traces`, false,
    table(["", "before", "after repair", "with confirms"], rows),
    note(`Full matches that the repair gained: ${number(metrics.fixed)}, and lost: ${number(metrics.spoiled)}.`));
}

function plansCard(plans) {
  const row = (label, count, all) => all > 0 &&
    el("div", { class: "bar" }, el("span", {}, label), track(count / all), el("span", {}, `${number(count)} of ${number(all)}`));
  return plans.assessed && card("Plans", false, el("div", { class: "bars" },
    row("Sound as written", plans.sound, plans.assessed),
    row("Meet their goals", plans.meets_goals, plans.with_goals),
    row("Meet them with no needless call", plans.shortest, plans.with_goals),
    row("Calls that compression removes", plans.calls - plans.compressed_calls, plans.calls)));
}

function drawAnalysis() {
  const { status } = totals;
  if (totals.official) fill(byId("official"), {}, officialFigures(totals.official)).hidden = false;
  byId("tiles").append(
    tile(number(totals.traces), totals.without_calls ? `traces, ${number(totals.without_calls)} with no call` : "traces"),
    tile(percent(totals.faulty / (totals.traces || 1)), totals.official ? "have a fault, or differ from the gold" : "have a fault"),
    tile(number(status.repaired), "repaired unattended", "repaired"),
    tile(number(status.needs_input), "need an answer", "needs_input"),
    tile(number(status.rejected), "cannot be repaired", "rejected"),
    tile(number(totals.bad_rows), "bad rows"));
  fill(byId("charts"), {}, [
    totals.unchecked_tools?.length && card("Tools with no schemas", true,
      note(`The schemas of these tools are not known, so only the policy was applied to them: ${totals.unchecked_tools.join(", ")}.`)),
    totals.policy && policyCards(totals.policy),
    totals.untrusted && untrustedCard(totals.untrusted),
    shares("Verdicts", status, "status"),
    bars("Error tags", "tag", Object.entries(totals.by_tag).map(([name, count]) => ({ name, count }))),
    bars("Issue codes", "code", totals.by_code.map(({ code, count, severity }) => severity === "warning"
      ? { name: code, count, label: `${code} (warning)`, tone: "warning" } : { name: code, count })),
    bars("Faulty calls by tool", "tool", totals.by_tool.filter((row) => row.faulty).map((row) =>
      ({ name: row.tool, count: row.faulty, text: `${number(row.faulty)} of ${number(row.calls)}` }))),
    bars("Faults by parameter", "parameter", totals.by_parameter.map((row) =>
      ({ name: parameterName(row), count: row.count }))),
    totals.metrics && metricsCard(totals.metrics),
    plansCard(totals.plans)]);
}

function drawInjection() {
  const { all, ...kinds } = faults;
  byId("tiles").append(
    tile(number(all.cases), `broken sequences, by seed ${report.seed}`),
    tile(percent(all.restored), "restored", "repaired"),
    tile(percent(all.hands_free), "hands-free, of those that need no help", "valid"),
    tile(percent(all.harmed), "harmed", "harmed"));
  const rows = Object.entries(kinds).map(([kind, group]) => [kind, number(group.cases), percent(group.restored),
    percent(group.hands_free), percent(group.harmed), stack(group.outcomes)]);
  byId("charts").append(shares("Outcomes", all.outcomes, "outcome"),
    card("By kind of fault", true, table(["fault", "cases", "restored", "hands-free", "harmed", "outcomes"], rows)));
}

// One case

function diffLine(line, next = "") {
  const tone = /^\+ (ask|confirm)\(/.test(line) ? "ask" : { "-": "removed", "+": "added" }[line[0]] || "";
  if (next[0] !== "?") return el("div", { class: tone }, line);
  const letters = Array.from(line); // the guide counts code points
  let end = 0;
  const pieces = [...next.matchAll(/[-+^]+/g)].flatMap(({ index, 0: run }) => {
    const plain = letters.slice(end, index).join("");
    end = index + run.length;
    return [plain, el("mark", {}, letters.slice(index, end).join(""))];
  });
  return el("div", { class: tone }, pieces, letters.slice(end).join(""));
}

const diff = (lines) =>
  el("div", { class: "diff" }, lines.map((line, place) => line[0] !== "?" && diffLine(line, lines[place + 1])));

const placeOf = (trace) => `${trace.file.split(/[\\/]/).pop()}:${trace.line}${trace.id === null ? "" : ` · ${trace.id}`}`;
const isTask = (trace) => Boolean(report.gold_source && trace.request);
const titleOf = (trace) => (isTask(trace) ? trace.request : placeOf(trace));
const stepOf = (item) => (item.step === null ? "" : `step ${item.step}: `);
const parameterName = ({ tool, parameter }) => `${parameter} · ${tool}`;

function facts({ truth, plan, compression }) {
  const said = [];
  if (truth) {
    said.push(truth.before ? `Matches the ground truth as written${truth.after ? "" : ", but not after repair"}.`
      : truth.after ? "Matches the ground truth after repair." : "Differs from the ground truth.");
  }
  if (plan && plan.meets_goals !== null) {
    said.push(plan.shortest ? "The shortest plan that meets its goals." : plan.meets_goals
      ? `Meets its goals, but ${plan.cheapest_calls} calls would do.` : "Does not meet its goals as written.");
  }
  if (compression && compression.after < compression.before) {
    said.push(`Compresses from ${compression.before} calls to ${compression.after}.`);
  }
  return said.join(" ");
}

function show(trace) {
  const part = (title, ...body) => [el("h3", {}, title), ...body];
  const list = (title, items, draw) => items.length && part(title, el("ul", {}, items.map((one) => el("li", {}, draw(one)))));
  const drawn = trace?.flow.nodes.length &&
    el("div", {}, part(trace.edits.length ? "Data flow after repair" : "Data flow", flow(trace.flow)));
  const leadsWithFlow = trace?.untrusted?.length > 0; // it shows at a glance where the value came from
  byId("detail").replaceChildren();
  fill(byId("detail"), {}, !trace ? [note("No case fits.")] : [
    el("h2", {}, badge(trace.outcome || trace.status), titleOf(trace)),
    isTask(trace) ? el("p", { class: "note" }, placeOf(trace)) : trace.request && el("p", {}, trace.request),
    el("p", { class: "note" }, trace.faults ? `Injected: ${trace.faults.join(", ")}` : facts(trace)),
    leadsWithFlow && drawn,
    (trace.findings.length || trace.untrusted?.length) && conversation(trace),
    trace.official && sideBySide(trace.official),
    trace.diff.length && part("Diff", diff(trace.diff)),
    trace.intended && part("Intended", diff(trace.intended.map((line) => `  ${line}`))),
    trace.compression?.calls && part("Compressed", diff(trace.compression.calls.map((line) => `  ${line}`))),
    el("div", { class: "columns" },
      !leadsWithFlow && drawn,
      el("div", {},
        list("Edits", trace.edits, (edit) => [badge(edit.grade), stepOf(edit) + edit.text, note(edit.reason)]),
        list("Questions", trace.questions, (question) => [badge(question.kind), question.message || question.id]))),
    list("Issues", trace.issues, (issue) =>
      [badge(issue.code, issue.severity), stepOf(issue) + (issue.message || issue.parameter || issue.tool || "")]),
    list("Error tags", trace.tags, (tag) =>
      [el("span", { class: "badge" }, tag.tag), stepOf(tag) + (tag.parameter ? parameterName(tag) : tag.tool || "")])]);
}

// The list of cases, and its filters

const FACETS = {
  outcome: (trace) => [trace.outcome],
  fault: (trace) => [trace.kind],
  status: (trace) => [trace.status],
  score: ({ official }) => !official ? [] : [["before", "as written"], ["after", "after repair"]].flatMap(([stage, when]) => [
    `${official[stage].partial_match === 1 ? "full match" : "no full match"} ${when}`,
    official[stage].won !== null && `${official[stage].won ? "won" : "lost"} ${when}`]),
  tag: (trace) => trace.tags.map((tag) => tag.tag),
  finding: (trace) => trace.findings.map((one) => one.name),
  "stopped call": (trace) =>
    trace.findings.filter((one) => ["blocked", "held"].includes(one.effect)).map((one) => spaced(one.outcome)),
  untrusted: (trace) => (trace.untrusted || []).map(parameterName),
  code: (trace) => trace.issues.map((issue) => issue.code),
  tool: (trace) => trace.tags.map((tag) => tag.tool),
  parameter: (trace) => trace.tags.filter((tag) => tag.parameter).map(parameterName),
};
const texts = new Map(traces.map((trace) => [trace, [placeOf(trace), trace.request, ...trace.diff].join("\n").toLowerCase()]));
const selects = {};
const option = (value, label = value) => el("option", { value }, label);

function filterBy(facet, value) {
  byId("search").value = "";
  for (const select of Object.values(selects)) select.value = "";
  const select = selects[facet];
  if (![...select.options].some((known) => known.value === value)) select.append(option(value));
  select.value = value;
  select.hidden = false;
  drawList();
  byId("cases").scrollIntoView();
}

function drawList() {
  const wanted = byId("search").value.toLowerCase();
  const fitting = traces.filter((trace) => texts.get(trace).includes(wanted) &&
    Object.entries(selects).every(([facet, { value }]) => !value || FACETS[facet](trace).includes(value)));
  const all = totals ? totals.traces : faults.all.cases;
  const kept = traces.length < all ? ` The totals count all ${number(all)}.` : "";
  byId("count").textContent = `${number(fitting.length)} of ${number(traces.length)} cases.${kept}`;
  const list = byId("list");
  const choose = (trace, button) => {
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    button?.setAttribute("aria-current", "true");
    show(trace);
  };
  const entry = (trace) => el("button", { class: "case", onclick: (event) => choose(trace, event.currentTarget) },
    el("span", {}, !isTask(trace) && badge(trace.outcome || trace.status), titleOf(trace)),
    el("span", { class: "note" }, isTask(trace) && badge(trace.outcome || trace.status),
      trace.kind || [...new Set([...[...trace.findings, ...unasked(trace)].map((one) => one.name), ...FACETS.tag(trace)])].join(", ") || (isTask(trace) ? placeOf(trace) : trace.request)));
  const addPage = (start) => {
    byId("more")?.remove();
    list.append(...fitting.slice(start, start + PAGE).map(entry));
    if (fitting.length > start + PAGE) list.append(el("button", { id: "more", onclick: () => addPage(start + PAGE) }, "Show more"));
  };
  list.replaceChildren();
  addPage(0);
  choose(fitting[0], list.firstChild);
}

const isFaulty = (trace) => trace.status !== "valid" || trace.tags.length > 0 || trace.untrusted?.length > 0;
traces.sort((one, other) => isFaulty(other) - isFaulty(one));
for (const [facet, values] of Object.entries(FACETS)) {
  const found = [...new Set(traces.flatMap(values))].filter(Boolean).sort();
  selects[facet] = el("select", { "aria-label": facet }, option("", `Any ${facet}`), found.map((value) => option(value)));
  selects[facet].hidden = !found.length;
  byId("selects").append(selects[facet]);
}
byId("filters").addEventListener("input", drawList);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("filters").addEventListener("reset", () => setTimeout(drawList)); // the fields are cleared after the event
if (report.gold_source) fill(byId("source"), {}, [`Gold data: ${report.gold_source}.`]).hidden = false;
(totals ? drawAnalysis : drawInjection)();
drawList();
if (report.bad_rows.length) {
  const listed = report.bad_rows.length, all = totals ? totals.bad_rows : listed;
  fill(byId("bad"), {}, [el("h2", {}, listed < all ? `Bad rows: the first ${listed} of ${number(all)}` : "Bad rows"),
    el("ul", {}, report.bad_rows.map((row) => el("li", {}, `${row.file}, line ${row.line}: ${row.error}`)))]);
  byId("bad").hidden = false;
}
