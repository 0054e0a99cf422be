// The browser lays out rows of boxes, and the edges are then drawn between them. No string is ever parsed as HTML.
"use strict";

const facts = JSON.parse(document.getElementById("facts").textContent);
const { boxes, edges, folds, listings } = facts;
const graph = document.getElementById("graph");
const MOST_IN_A_ROW = 3, LANE_WIDTH = 9, BEND = 12;

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const range = (start, count) => Array.from({ length: count }, (_, at) => start + at);
const secondsOf = (ids) => sum(ids.map((id) => boxes[id].seconds));
const kernelIds = range(0, boxes.length).filter((id) => "seconds" in boxes[id]);
const totalSeconds = secondsOf(kernelIds);
const longest = kernelIds.reduce((best, id) => (boxes[id].seconds > boxes[best].seconds ? id : best), kernelIds[0]);
const sources = boxes.map(() => []);
for (const [source, target] of edges) sources[target].push(source);
const foldOf = new Map(folds.flatMap((fold) => range(fold.start, fold.length * fold.copies).map((id) => [id, fold])));

const shown = new Map(); // The element of each box that is not folded away.
let chosen = longest ?? 0, language = "Kernel IR";

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const button = (className, onclick, ...children) => Object.assign(element("button", className, ...children), { onclick });
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const share = (seconds) => `${((100 * seconds) / (totalSeconds || 1)).toFixed(1)}%`;

function duration(seconds) {
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(3))} ${unit}`;
}

// Boxes

function standIn(id) {
  const fold = foldOf.get(id);
  return fold && !fold.isOpen ? fold.start + ((id - fold.start) % fold.length) : id;
}

function drawBox(id) {
  const box = boxes[id], fold = foldOf.get(id);
  const made = button(`box ${box.kind}`, () => choose(id), element("span", "summary", box.summary));
  made.append(...box.gives.map((type) => element("span", "shape", type)));
  if ("seconds" in box) {
    const twins = fold && !fold.isOpen ? range(0, fold.copies).map((copy) => id + copy * fold.length) : [id];
    const seconds = secondsOf(twins) / twins.length, bar = element("span", "");
    const time = !seconds ? "did not run" : duration(seconds) + (twins.length > 1 ? ` × ${twins.length}` : "");
    const kind = element("span", "kind", `${box.number} ${box.kind}`);
    bar.style.width = `${(100 * seconds) / (boxes[longest].seconds || 1)}%`;
    made.prepend(element("span", "line", kind, time));
    if (box.place) made.append(element("span", "faint", box.place));
    made.append(element("span", "origin", originOf(box)), element("span", "meter", bar));
  }
  shown.set(id, made);
  return made;
}

// The end of a node's name says most.
function originOf(box) {
  const name = (box.locations.at(-1) ?? "").replace(/^node '(.*)' \(.*\)$/, "$1");
  return name.length > 30 ? `…${name.slice(-29)}` : name;
}

function drawFold(fold) {
  const seconds = secondsOf(range(fold.start, fold.length * fold.copies));
  const about = `${counted(fold.length, "kernel")} each\n${duration(seconds)}, ${share(seconds)}`;
  const toggle = button("toggle", () => toggleFold(fold), fold.isOpen ? "Fold" : "Expand");
  toggle.setAttribute("aria-expanded", Boolean(fold.isOpen));
  fold.toggle = toggle;
  const label = element("span", "", element("b", "", `× ${fold.copies}`), element("span", "faint", about));
  const copies = range(0, fold.isOpen ? fold.copies : 1).map((copy) => {
    const items = range(fold.start + copy * fold.length, fold.length).map((id) => [[id], drawBox(id)]);
    return element("div", "copy", ...inRows(items));
  });
  return element("section", fold.isOpen ? "fold" : "fold closed", element("div", "fold-title", label, toggle), ...copies);
}

function toggleFold(fold) {
  fold.isOpen = !fold.isOpen;
  drawGraph();
  fold.toggle.focus();
}

// An item is the ids that it covers, and its element. It goes in the first row below its sources that has room.
function inRows(items) {
  const rows = [], rowOf = new Map();
  let floor = 0; // Nothing rises above a fold that runs before it.
  for (const [ids, made] of items) {
    const { kind } = boxes[ids[0]], isFold = ids.length > 1;
    const below = ids.flatMap((id) => sources[id]).map((source) => (rowOf.get(source) ?? -1) + 1);
    let at = isFold ? rows.length : Math.max(floor, ...below);
    while (rows[at] && rows[at].childElementCount >= MOST_IN_A_ROW) at++;
    if (kind !== "input" && boxes[ids[0] - 1]?.kind === "input") floor = at = rows.length;
    if (kind === "output" && boxes[ids[0] - 1]?.kind !== "output") floor = at = rows.length;
    if (isFold) floor = at + 1;
    (rows[at] ??= element("div", "row")).append(made);
    for (const id of ids) rowOf.set(id, at);
  }
  return rows;
}

function drawGraph() {
  shown.clear();
  const items = boxes.flatMap((_, id) => {
    const fold = foldOf.get(id);
    if (!fold) return [[[id], drawBox(id)]];
    return id === fold.start ? [[range(id, fold.length * fold.copies), drawFold(fold)]] : [];
  });
  graph.replaceChildren(...inRows(items));
  drawEdges();
}

// Edges

function drawEdges() {
  graph.querySelector("svg")?.remove();
  const origin = graph.getBoundingClientRect(), places = new Map(), lanes = [], drawn = new Set(), paths = [];
  for (const [id, made] of shown) {
    const { left, right, top, bottom } = made.getBoundingClientRect(), { x, y } = origin;
    places.set(id, { left: left - x, right: right - x, top: top - y, bottom: bottom - y, x: (left + right) / 2 - x });
  }
  const all = [...places.values()];
  for (const [source, target] of edges.toSorted((a, b) => a[1] - a[0] - (b[1] - b[0]))) {
    const ends = [standIn(source), standIn(target)], [from, to] = ends.map((id) => places.get(id));
    const isAgain = foldOf.has(source) && foldOf.get(source) === foldOf.get(target) && source - ends[0] !== target - ends[1];
    if (drawn.has(`${ends} ${isAgain}`)) continue;
    drawn.add(`${ends} ${isAgain}`);
    const [top, bottom] = [Math.min(from.bottom, to.top), Math.max(from.bottom, to.top)];
    const between = all.filter((place) => place.bottom > top + 1 && place.top < bottom - 1);
    const isClear = !isAgain && between.every((place) => !isInTheWay(place, from, to));
    const d = isClear ? direct(from, to) : around(from, to, laneFor(from, to, between, lanes, isAgain, origin.width / 2));
    paths.push(Object.assign(shape("path", { class: isAgain ? "edge again" : "edge", d }), { ends }));
  }
  const size = { viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse" };
  const arrow = shape("marker", { id: "arrow", orient: "auto", ...size }, shape("path", { d: "M0 0L8 4L0 8z" }));
  graph.append(shape("svg", { "aria-hidden": true }, arrow, ...paths));
  highlight();
}

const isInTheWay = (place, from, to) => place.right + BEND > Math.min(from.x, to.x) && place.left - BEND < Math.max(from.x, to.x);

function direct(from, to) {
  const x = to.x + Math.max(-60, Math.min(60, (from.x - to.x) / 4)), end = to.top - 8;
  const start = Math.max(from.bottom, end - 34), middle = (start + end) / 2;
  return `M${from.x} ${from.bottom}V${start}C${from.x} ${middle} ${x} ${middle} ${x} ${end}V${to.top}`;
}

// The nearest free line beside the boxes in between. Edges from one box may share it.
function laneFor(from, to, between, lanes, isAgain, centre) {
  const side = isAgain || from.x + to.x > 2 * centre + 1 ? 1 : -1;
  const outermost = Math.max(...between.map((place) => (side > 0 ? place.right : -place.left)), side * from.x, side * to.x);
  const top = Math.min(from.bottom, to.top - BEND), bottom = Math.max(from.bottom + BEND, to.top);
  const rivals = lanes.filter((lane) => lane.from !== from && lane.top < bottom && lane.bottom > top);
  let x = side * (outermost + 2 * LANE_WIDTH);
  while (rivals.some((lane) => Math.abs(lane.x - x) < LANE_WIDTH)) x += side * LANE_WIDTH;
  lanes.push({ from, top, bottom, x });
  return x;
}

function around(from, to, lane) {
  const [leave, enter] = [from, to].map((place) => place.x + Math.sign(lane - place.x) * Math.min(90, Math.abs(lane - place.x)));
  const low = from.bottom + BEND, high = to.top - BEND - 5;
  const points = [[leave, from.bottom], [leave, low], [lane, low], [lane, high], [enter, high], [enter, to.top]];
  const toward = ([x, y], [otherX, otherY]) => {
    const part = Math.min(0.5, 8 / (Math.hypot(otherX - x, otherY - y) || 1));
    return [x + (otherX - x) * part, y + (otherY - y) * part];
  };
  const corners = points.slice(1, -1).map((point, at) => `L${toward(point, points[at])}Q${point} ${toward(point, points[at + 2])}`);
  return `M${points[0]}${corners.join("")}L${points.at(-1)}`;
}

// Details

function highlight() {
  const id = standIn(chosen);
  for (const [each, made] of shown) made.classList.toggle("chosen", each === id);
  for (const path of graph.querySelectorAll(".edge")) path.classList.toggle("chosen", path.ends.includes(id));
}

function choose(id) {
  chosen = id;
  highlight();
  const box = boxes[id], isKernel = "seconds" in box;
  const rates = box.gb_per_second == null ? [] : [`${box.gflop_per_second.toFixed(1)} GFLOP/s, ${box.gb_per_second.toFixed(1)} GB/s`];
  const entries = !isKernel ? { type: [box.type], "in this call": box.gives } : {
    time: [`${duration(box.seconds)}, ${share(box.seconds)} of all`, ...rates],
    reads: box.reads,
    holds: box.holds,
    writes: box.writes.map(([type, reason]) => `${type}, because ${reason}`),
    from: box.locations,
  };
  const terms = Object.entries(entries).filter(([, lines]) => lines.length).flatMap(([name, lines]) => [
    element("dt", "", name),
    element("dd", "", ...lines.map((line) => element("div", "", line))),
  ]);
  const kind = element("p", `kind ${box.kind}`, isKernel ? `kernel ${box.number}: ${box.kind}` : box.kind);
  const heading = element("div", "", kind, element("h2", "", box.summary));
  document.querySelector("aside").replaceChildren(heading, element("dl", "", ...terms), ...(isKernel ? drawCode(listings[box.listing]) : []));
}

function drawCode(listing) {
  const code = element("pre", ""), tabs = Object.keys(listing).map((name) => button("tab", () => show(name), name));
  function show(name) {
    code.textContent = listing[(language = name)];
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.textContent === name);
  }
  show(language);
  return [element("div", "tabs", ...tabs), code];
}

function drawHeader() {
  document.title = document.querySelector("h1").textContent = facts.title;
  document.getElementById("subtitle").textContent = [
    `${counted(kernelIds.length, "kernel")}, ${listings.length} distinct`,
    `${duration(totalSeconds)} on ${facts.device}${facts.threads ? ` with ${counted(facts.threads, "thread")}` : ""}`,
    ...facts.sizes.slice(0, 6).map(([name, size]) => `${name} = ${size}`),
  ].join(" · ");
  const byKind = [...Map.groupBy(kernelIds, (id) => boxes[id].kind)].map(([kind, ids]) => [kind, secondsOf(ids)]);
  for (const [kind, seconds] of byKind.sort((a, b) => b[1] - a[1])) {
    const part = element("span", kind);
    part.style.width = share(seconds);
    document.getElementById("share-bar").append(part);
    document.getElementById("legend").append(element("span", kind, `${kind} ${share(seconds)}`));
  }
}

drawHeader();
drawGraph();
choose(standIn(chosen));
addEventListener("resize", drawEdges);
