// A trace's data flow: its calls from top to bottom, and a line to each argument from where its value came.

const OUTSIDE = {
  user: "user", system: "instructions", shown: "the model's earlier reply", context: "catalog or context",
  result: "a result with no call", nowhere: "no visible source",
};
const ROW = 20, GAP = 9, LETTER = 7.6, MAX_LANES_WIDTH = 150;
const short = (text, most) => (text.length > most ? `${Array.from(text).slice(0, most - 1).join("")}…` : text);
const markOf = (edge) => (edge.untrusted ? "untrusted" : edge.source === "ask" ? "asked" : edge.edited ? "repaired" : "");
const sourceOf = (edge) => (edge.source === "call" ? edge.from : `${edge.source}:${edge.from}`);

function outsideName({ source, from }) {
  return OUTSIDE[source] || { past: `${from} (earlier)`, ask: `ask(${from})`, unknown: `no such step: ${from}` }[source] || `memory: ${from}`;
}

function caption(edge, nodes) {
  const giver = edge.source === "call" ? nodes[edge.from].label || nodes[edge.from].tool : outsideName(edge);
  const place = short(giver, 30) + short(/^[^[]/.test(edge.key) ? `.${edge.key}` : edge.key, 26);
  const value = edge.value === null ? "" : ` = ${short(edge.value, 34)}`;
  return `${short(edge.parameter, 24)}${value} ← ${edge.kind === "text" ? "text in " : ""}${place}`;
}

// The boxes by their sources' names. What is no call stands just above its first reader.
function stacked(nodes, edges) {
  const boxes = new Map();
  let top = 1;
  const add = (name, box) => {
    boxes.set(name, { ...box, top, height: ROW * (box.inputs.length + 1) + (box.isCall ? 8 : 4) });
    top += boxes.get(name).height + GAP;
  };
  nodes.forEach((node, place) => {
    const inputs = edges.filter((edge) => edge.to === place);
    for (const edge of inputs) {
      const tone = { ask: "needs_input", unknown: "rejected", nowhere: "rejected" }[edge.source] || "outside";
      if (edge.source !== "call" && !boxes.has(sourceOf(edge))) {
        add(sourceOf(edge), { title: short(outsideName(edge), 60), inputs: [], tone });
      }
    }
    const title = short(`${node.label ? `${node.label} = ` : ""}${node.tool || "(unreadable)"}`, 70);
    const remark = [node.step === null ? "inserted" : `step ${node.step}`, node.status !== "valid" && spaced(node.status)];
    const tone = node.status !== "rejected" && inputs.some((edge) => edge.untrusted) ? "needs_input" : node.status;
    add(place, { title, remark: remark.filter(Boolean).join(" · "), inputs, tone, isCall: true });
  });
  return [boxes, top - GAP + 1];
}

// All lines from one source share a lane. The shortest get the lanes nearest to the boxes, so that few cross.
function lanesOf(lines) {
  const spans = new Map();
  for (const { edge, start, end } of lines) {
    const [first, last] = spans.get(sourceOf(edge)) || [start, start];
    spans.set(sourceOf(edge), [Math.min(first, end), Math.max(last, end)]);
  }
  const taken = [], lanes = new Map();
  for (const [source, [first, last]] of [...spans].sort(([, one], [, other]) => one[1] - one[0] - (other[1] - other[0]))) {
    let lane = taken.findIndex((others) => others.every(([start, end]) => end < first || last < start));
    if (lane < 0) lane = taken.push([]) - 1;
    taken[lane].push([first, last]);
    lanes.set(source, lane);
  }
  return [lanes, taken.length];
}

function flow({ nodes, edges, left_out: leftOut }) {
  const [boxes, height] = stacked(nodes, edges);
  const lines = [...boxes.values()].flatMap((box) => box.inputs.map((edge, row) =>
    ({ edge, text: caption(edge, nodes), start: boxes.get(sourceOf(edge)).top + 13, end: box.top + 14 + ROW * (row + 1) })));
  const [lanes, count] = lanesOf(lines);
  const pitch = Math.min(14, MAX_LANES_WIDTH / count), left = count ? 28 + pitch * (count - 1) : 1;
  const width = 26 + LETTER * Math.max(
    ...[...boxes.values()].map((box) => box.title.length + (box.remark || "").length + 3),
    ...lines.map(({ edge, text }) => text.length + markOf(edge).length + 3));
  const drawBox = (box) => svg("g", { class: `node ${box.tone}` },
    svg("rect", { x: left, y: box.top, width: box.isCall ? width : 22 + LETTER * box.title.length, height: box.height, rx: box.isCall ? 5 : 12 }),
    svg("text", { class: "name", x: left + 11, y: box.top + (box.isCall ? 18 : 16) }, box.title),
    box.remark && svg("text", { class: "remark", x: left + width - 10, y: box.top + 18 }, box.remark));
  const drawLine = ({ edge, text, start, end }) => {
    const x = left - 24 - pitch * lanes.get(sourceOf(edge)), turn = end > start ? 8 : -8, mark = markOf(edge);
    return svg("g", { class: `edge ${mark}` },
      svg("rect", { x: left + 5, y: end - ROW / 2 + 1, width: width - 10, height: ROW - 2, rx: 3 }),
      svg("path", { d: `M${left},${start} H${x + 8} q-8,0 -8,${turn} V${end - turn} q0,${turn} 8,${turn} H${left - 6}` }),
      svg("path", { class: "head", d: `M${left},${end} l-8,-4 v8 z` }),
      svg("text", { class: "caption", x: left + 18, y: end + 4 }, text),
      mark && svg("text", { class: "remark", x: left + width - 10, y: end + 4 }, mark));
  };
  const rank = ({ edge }) => ["", "asked", "repaired", "untrusted"].indexOf(markOf(edge));
  return el("div", {},
    el("div", { class: "scroll" },
      svg("svg", { class: "flow", width: left + width + 2, height, role: "group", "aria-label": "Data flow" },
        [...boxes.values()].map(drawBox), lines.sort((one, other) => rank(one) - rank(other)).map(drawLine))),
    leftOut && note(`${number(leftOut.nodes)} calls and ${number(leftOut.edges)} lines are left out. refraction graph draws them all.`));
}

