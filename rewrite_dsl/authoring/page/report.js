"use strict";

const PAGE = 20; // rewrites drawn at once
const MOST_DRAWN = 150; // nodes on one side of a rewrite
const BOX = { width: 132, height: 34, across: 142, down: 52, letters: 21 };

const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const named = (numbers) => numbers.map((number) => data.names[number]).filter(Boolean);
const toNode = ([name, op, inputs, outputs]) => ({
  name: data.names[name], op: data.names[op], inputs: named(inputs), outputs: named(outputs),
});
const rewrites = data.rewrites.map(([rule, source, values, removed, added, costs], index) => ({
  step: index + 1, rule: data.names[rule], source: data.names[source], values: named(values),
  removed: removed.map(toNode), added: added.map(toNode), costs,
}));

// Control and direction characters are spelled out, so that a name cannot disguise itself.
const visible = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

function add(parent, tag, text = "", attributes = {}) {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = parent.appendChild(document.createElementNS(space, tag));
  element.textContent = visible(text);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

const plural = (number, word) => `${count(number)} ${word}${number === 1 ? "" : "s"}`;
const address = (state) => `#${new URLSearchParams(state)}`;

// Drawing

// Boxes for the nodes and for what they read from outside, each a row above its first reader.
function layOut(nodes) {
  const boxes = nodes.map((node) => ({ node, sources: [], readers: [] }));
  const giving = new Map(boxes.flatMap((box) => box.node.outputs.map((name) => [name, box])));
  for (const box of [...boxes]) {
    for (const name of new Set(box.node.inputs)) {
      if (!giving.has(name)) {
        boxes.push({ value: name, sources: [], readers: [] });
        giving.set(name, boxes.at(-1));
      }
      box.sources.push(giving.get(name));
      giving.get(name).readers.push(box);
    }
  }
  const height = (box) => {
    if (box.height === undefined) {
      box.height = 0;
      box.height = Math.max(-1, ...box.readers.map(height)) + 1;
    }
    return box.height;
  };
  const rows = [];
  for (const box of boxes) (rows[height(box)] ??= []).push(box);
  for (const row of rows.filter(Boolean)) {
    for (const box of row) {
      const near = box.readers.filter((reader) => reader.height === box.height - 1);
      const columns = near.map((r) => (r.column ?? 0) + r.sources.indexOf(box) / 100);
      box.wish = columns.length ? Math.min(...columns) : 0;
    }
    let free = 0;
    for (const box of row.sort((a, b) => a.wish - b.wish)) {
      box.column = Math.max(free, Math.floor(box.wish));
      free = box.column + 1;
    }
  }
  for (const box of boxes) {
    box.x = 30 + box.column * BOX.across;
    box.y = 2 + (rows.length - 1 - box.height) * BOX.down;
  }
  return boxes;
}

function edge(from, to) {
  const [x1, y1] = [from.x + BOX.width / 2, from.y + BOX.height];
  const [x2, y2] = [to.x + BOX.width / 2, to.y];
  if (from.height - to.height === 1) return `M${x1},${y1} C${x1},${y2} ${x2},${y1} ${x2},${y2}`;
  // Down the gap to the left of its reader's column, clear of the boxes on the way.
  const lane = to.column ? to.x - 5 : Math.max(2, 26 - 3 * (from.height - to.height));
  return `M${x1},${y1} v9 H${lane} V${to.y + BOX.height / 2} H${to.x}`;
}

const shortened = (text) =>
  text.length > BOX.letters ? `…${text.slice(1 - BOX.letters)}` : text;

function draw(parent, nodes, isHit) {
  const boxes = layOut(nodes.slice(-MOST_DRAWN));
  const svg = add(parent, "svg", "", {
    width: Math.max(...boxes.map((box) => box.x)) + BOX.across,
    height: Math.max(...boxes.map((box) => box.y)) + BOX.height + 2,
  });
  for (const box of boxes) {
    for (const source of box.sources) add(svg, "path", "", { d: edge(source, box) });
  }
  for (const { node, value, x, y } of boxes) {
    const kind = node ? `node${isHit(node) ? " hit" : ""}` : "value";
    const group = add(svg, "g", "", { class: kind, transform: `translate(${x},${y})` });
    const middle = BOX.width / 2;
    add(group, "title", node ? `${node.op} ${node.name} gives ${node.outputs.join(", ")}` : value);
    add(group, "rect", "", { width: BOX.width, height: BOX.height, rx: node ? 4 : 17 });
    if (node) add(group, "text", node.op.split(".").at(-1), { class: "op", x: middle, y: 15 });
    add(group, "text", shortened(node ? node.name : value), {
      class: "name", x: middle, y: node ? 28 : 21,
    });
  }
  if (nodes.length > MOST_DRAWN) {
    add(parent, "p", `${count(nodes.length - MOST_DRAWN)} more nodes are not drawn.`);
  }
}

function drawRewrite(rewrite, isHit) {
  const card = add($("rewrites"), "article");
  add(add(card, "h3", `${rewrite.step}. ${rewrite.rule} `), "span", rewrite.source, {
    class: "faint",
  });
  if (rewrite.values.length) add(card, "div", `Replaces ${rewrite.values.join(", ")}`);
  if (rewrite.costs) add(card, "div", `Costs ${rewrite.costs}`);
  drawSides(card, rewrite, isHit);
}

function drawSides(card, rewrite, isHit) {
  const sides = add(card, "div", "", { class: "sides" });
  const instead = rewrite.values.length ? "No node: a constant or an existing value." : "Nothing.";
  for (const [title, nodes, none] of [
    ["Before", rewrite.removed, "No node was removed."],
    ["After", rewrite.added, instead],
  ]) {
    const side = add(sides, "div", "", { class: title.toLowerCase() });
    add(side, "h4", title);
    // Hits go last, so that they are drawn even where not every node is.
    const order = nodes.length > MOST_DRAWN ? [...nodes].sort((a, b) => isHit(a) - isHit(b)) : nodes;
    if (nodes.length) draw(side, order, isHit);
    else add(side, "p", none, { class: "faint" });
  }
}

// Searching

const everyNode = rewrites.flatMap((rewrite) => [...rewrite.removed, ...rewrite.added]);
const exactNames = new Set(everyNode.flatMap((node) => [node.name, ...node.outputs]));

// A whole name finds just that node. Either way, what later became of it is found too.
function search(query) {
  if (!query) return { found: rewrites, isHit: () => false };
  const lower = query.toLowerCase();
  const fits = exactNames.has(query)
    ? (text) => text === query
    : (text) => text.toLowerCase().includes(lower);
  const isHit = (node) => fits(node.name) || fits(node.op) || node.outputs.some(fits);
  const descendants = new Set();
  const found = rewrites.filter(({ removed, added, values }) => {
    const takes = removed.some((node) => isHit(node) || descendants.has(node.name));
    if (takes) for (const node of added) descendants.add(node.name);
    return takes || added.some(isHit) || values.some(fits);
  });
  return { found, isHit };
}

// The overview

function drawGroup(group, index) {
  const first = rewrites[group.steps[0]];
  const card = add($(group.kind), "details", "", { class: "group" });
  const head = add(card, "summary");
  const saved = `${plural(Math.abs(group.saved), "node")} ${group.saved < 0 ? "more" : "fewer"}`;
  if (group.saved) add(head, "span", saved, { class: "saved faint" });
  add(head, "strong", `${count(group.steps.length)} × ${first.rule} `);
  add(head, "span", group.change, { class: "faint" });
  // Drawn when it is first opened, as a large model has hundreds.
  card.addEventListener("toggle", () => {
    const line = add(card, "p", `${first.source}. `, { class: "faint" });
    if (group.steps.length > 1) {
      add(line, "span", "This is the first. ");
      add(line, "a", `Show all ${count(group.steps.length)}`, { href: address({ group: index }) });
    }
    drawSides(card, first, () => false);
  }, { once: true });
}

function drawDeclined({ rule, source, node, reason, flags, count: times }) {
  const line = add($(flags.length ? "wishes" : "declined"), "p", "", { title: source });
  add(line, "strong", `${count(times)} × ${rule}`);
  flags.forEach((flag, index) => {
    line.append(index ? " or " : " with ");
    add(line, "code", flag);
  });
  if (!flags.length) add(line, "span", `: ${reason}`);
  add(line, "br");
  add(line, "span", `${times > 1 ? "first " : ""}at ${node}`, { class: "faint" });
}

function summarise() {
  const total = (column) => count(data.operators.reduce((sum, row) => sum + row[column], 0));
  document.title = `${visible(data.title)} – rewrite-dsl`;
  $("title").textContent = visible(data.title);
  $("summary").textContent = `${plural(rewrites.length, "rewrite")} took ${total(1)} nodes to ` +
    `${total(2)}, not counting Constants; ${data.run}.`;
  for (const rule of [...new Set(rewrites.map((rewrite) => rewrite.rule))].sort()) {
    add($("rule"), "option", rule, { value: rule });
  }
  const change = ([, before, after]) => Math.abs(after - before);
  for (const [op, before, after] of data.operators.sort((a, b) => change(b) - change(a))) {
    const row = add($("operators"), "tr", "", { class: before === after ? "same" : "" });
    for (const cell of [op, count(before), count(after)]) add(row, "td", cell);
  }
  data.groups.forEach(drawGroup);
  data.declined.forEach(drawDeclined);
  for (const note of data.notes) add($("notes"), "p", note);
  const edits = rewrites.filter((rewrite) => rewrite.source === "engine pass").length;
  add($("passes").firstChild, "span", ` ${plural(edits, "edit")}`, { class: "faint" });
  if ($("fusions").children.length === 1) add($("fusions"), "p", "None.", { class: "faint" });
  for (const id of ["others", "passes", "wishes", "declined"]) {
    $(id).hidden = $(id).children.length === 1;
  }
  $("fusions").querySelector("details")?.setAttribute("open", "");
}

// The address holds the state, so that a view can be linked to and Back works.
function show() {
  const state = new URLSearchParams(location.hash.slice(1));
  const [query, rule] = [state.get("q") ?? "", state.get("rule") ?? ""];
  if ($("search").value.trim() !== query) $("search").value = query;
  $("rule").value = rule;
  const group = data.groups[parseInt(state.get("group"), 10)];
  const isList = Boolean(query || rule || group || state.has("page"));
  $("overview").hidden = isList;
  $("paging").hidden = !isList;
  $("switch").textContent = isList ? "Overview" : "Every step in order";
  $("switch").href = address(isList ? {} : { page: 1 });
  $("rewrites").replaceChildren();
  if (!isList) return;
  const { found, isHit } = search(query);
  const chosen = group
    ? group.steps.map((step) => rewrites[step])
    : found.filter((rewrite) => !rule || rewrite.rule === rule);
  const pages = Math.max(1, Math.ceil(chosen.length / PAGE));
  const page = Math.min(pages, Math.max(1, parseInt(state.get("page"), 10) || 1));
  const visibleNow = chosen.slice((page - 1) * PAGE, page * PAGE);
  for (const rewrite of visibleNow) drawRewrite(rewrite, isHit);
  const first = (page - 1) * PAGE;
  $("count").textContent = chosen.length
    ? `${count(first + 1)}–${count(first + visibleNow.length)} of ${count(chosen.length)}`
    : "No rewrites";
  for (const [id, other] of [["previous", page - 1], ["next", page + 1]]) {
    $(id).disabled = other < 1 || other > pages;
    $(id).onclick = () => go({ ...Object.fromEntries(state), page: other });
  }
}

function go(state) {
  location.replace(address(state));
  scrollTo(0, 0);
}

summarise();
$("search").oninput = $("rule").onchange = () =>
  go({ q: $("search").value.trim(), rule: $("rule").value });
addEventListener("hashchange", show);
show();
