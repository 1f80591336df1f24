"use strict";
// Trajectory text reaches the page only as text nodes, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const BEFORE = 0, WRITTEN = 1, FIRST_THRESHOLD = 2; // Indices into every list of token counts.
const LINES_AT_ONCE = 2000;
let version = WRITTEN, selected = data.trajectories[0];

const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const number = (n) => n.toLocaleString("en-US");
const removed = (before, after) => `${(before ? 100 * (1 - after / before) : 0).toFixed(1)}%`;

function make(tag, attributes, ...children) {
  const isSvg = ["svg", "line", "polyline", "text"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function messageTokens(trajectory, which) {
  const tokens = [...trajectory.messageTokens];
  for (const output of trajectory.outputs) tokens[output.message] = output.tokens[which];
  return tokens;
}

function drawTotals() {
  const [before, after] = [BEFORE, version].map((v) => sum(data.tools.map((tool) => tool.tokens[v])));
  const figure = (value, caption) => make("div", {}, make("strong", {}, value), caption);
  const change = (title, a, b) => figure(removed(a, b), `of ${title} removed: ${number(a)} → ${number(b)} tokens`);
  byId("totals").replaceChildren(
    change("tool output", before, after),
    change("all text", before + data.otherTokens, after + data.otherTokens),
    figure(number(data.count), data.count === 1 ? "trajectory" : "trajectories"),
  );
}

function drawTable(id, title, rows) {
  const head = [title, "Outputs", "Tokens", "Pruned to", "Removed"].map((text) => make("th", {}, text));
  const body = rows.map(({ label, outputs, before, after, current }) =>
    make("tr", { "aria-current": Boolean(current) },
      ...[label, ...[outputs, before, after].map(number)].map((cell) => make("td", {}, cell)),
      make("td", { class: "bar", style: `--share: ${removed(before, after)}` }, removed(before, after))));
  byId(id).replaceChildren(make("tr", {}, ...head), ...body);
}

function drawTables() {
  drawTable("trajectories", "Trajectory", data.trajectories.map((trajectory) => {
    const label = make("button", { type: "button", title: trajectory.place }, trajectory.name);
    label.onclick = () => { selected = trajectory; listOutputs(); draw(); };
    const [before, after] = [BEFORE, version].map((v) => sum(messageTokens(trajectory, v)));
    return { label, outputs: trajectory.results, before, after, current: trajectory === selected };
  }));
  const tools = [...data.tools].sort((a, b) => b.tokens[BEFORE] - a.tokens[BEFORE]);
  drawTable("tools", "Tool", tools.map(({ name, outputs, tokens }) =>
    ({ label: name, outputs, before: tokens[BEFORE], after: tokens[version] })));
}

// The prompt of each assistant turn. As in the paper, a turn reads the newest outputs whole.
function prompts(trajectory, which) {
  const pruned = messageTokens(trajectory, which), whole = trajectory.messageTokens;
  let earlier = 0, done = 0;
  return trajectory.turns.map((turn) => {
    const prompt = earlier + sum(whole.slice(done, turn));
    earlier += sum(pruned.slice(done, turn));
    done = turn;
    return prompt;
  });
}

function drawChart(id, title, original, pruned) {
  const [left, right, top, bottom] = [48, 552, 8, 160];
  const most = Math.max(4, original.at(-1) ?? 0), unit = 10 ** Math.floor(Math.log10(most / 4));
  const step = Math.ceil(most / 4 / unit) * unit;
  const x = (turn) => left + ((right - left) * turn) / Math.max(original.length - 1, 1);
  const y = (tokens) => bottom - ((bottom - top) * tokens) / (4 * step);
  const curve = (values, name) => make("polyline", { class: name, points: values.map((v, n) => `${x(n)},${y(v)}`).join(" ") });
  const grid = [0, 1, 2, 3, 4].flatMap((n) => [
    make("line", { x1: left, x2: right, y1: y(n * step), y2: y(n * step) }),
    make("text", { x: left - 6, y: y(n * step) + 4, "text-anchor": "end" }, (n * step).toLocaleString("en-US", { notation: "compact" })),
  ]);
  const [before, after] = [original, pruned].map((values) => values.at(-1) ?? 0);
  byId(id).replaceChildren(
    make("figcaption", {}, `${title}: ${number(before)} (dashed) → ${number(after)}, ${removed(before, after)} less`),
    make("svg", { viewBox: "0 0 560 184", role: "img", "aria-label": title }, ...grid,
      make("text", { x: left, y: 178 }, "turn 1"),
      make("text", { x: right, y: 178, "text-anchor": "end" }, `turn ${original.length}`),
      curve(original, "original"), curve(pruned, "pruned")),
  );
}

function drawCharts() {
  const [original, pruned] = [BEFORE, version].map((v) => prompts(selected, v));
  const running = (values, total = 0) => values.map((value) => (total += value));
  drawChart("prompt", "Prompt tokens at each turn", original, pruned);
  drawChart("cumulative", "Cumulative prompt tokens", running(original), running(pruned));
}

const isDropped = (output, line) => Boolean(output.dropped[line] & (1 << version));

function addLines(output, box) {
  const first = box.querySelectorAll(".line").length, guarded = new Set(output.guarded);
  output.lines.slice(first, first + LINES_AT_ONCE).forEach((text, offset) => {
    const line = first + offset, score = output.scores?.[line];
    const title = data.reasons[output.reasons[line]] ?? "";  // Why the written file kept it.
    box.append(make("div", { class: "line", title, style: `--score: ${score ?? 0}`, "data-mark": guarded.has(line) ? "◆" : "" },
      make("i", {}, line + 1), make("i", {}, score?.toFixed(2) ?? ""), make("i", {}), make("span", {}, text)));
  });
  const rest = output.lines.length - first - LINES_AT_ONCE;
  if (rest > 0) {
    const more = box.appendChild(make("button", { type: "button" }, `Show more (${number(rest)} lines left)`));
    more.onclick = () => { more.remove(); addLines(output, box); markOutputs(); };
  }
}

function listOutputs() {
  byId("name").textContent = selected.name;
  const notes = selected.notes.map((note) => `It ${note}.`);
  if (selected.outputs.some((output) => !output.lines)) notes.push("Its text is left out, to keep the page small.");
  byId("place").textContent = [selected.place, ...notes].join(" · ");
  const first = selected.outputs.find((output) => output.scores);
  byId("outputs").replaceChildren(...selected.outputs.filter((output) => output.lines).map((output) => {
    const box = make("details", {}, make("summary", {}, make("code", {}, output.call), make("span", { class: "quiet" })));
    box.output = output;
    box.ontoggle = () => { if (box.children.length === 1) addLines(output, box); markOutputs(); };
    box.open = output === first;
    return box;
  }));
}

function markOutputs() {
  for (const box of byId("outputs").children) {
    const { output } = box, [before, after] = [output.tokens[BEFORE], output.tokens[version]];
    const kept = output.lines.filter((_, line) => !isDropped(output, line)).length;
    box.querySelector("summary span").textContent = kept === output.lines.length
      ? `whole, ${number(before)} tokens`
      : `kept ${number(kept)} of ${number(output.lines.length)} lines, ${number(before)} → ${number(after)} tokens`;
    box.querySelectorAll(".line").forEach((row, line) => {
      row.children[2].textContent = row.classList.toggle("dropped", isDropped(output, line)) ? "−" : row.dataset.mark;
    });
  }
}

function draw() {
  const written = data.budget ? `budget ${number(data.budget)}` : data.threshold.toFixed(2);
  const isWritten = version === WRITTEN;
  byId("setting").value = isWritten ? `${written}, as written` : `${data.thresholds[version - FIRST_THRESHOLD].toFixed(2)}, a preview`;
  byId("reset").disabled = isWritten;
  if (isWritten) byId("threshold").value = Math.round(data.threshold * (data.thresholds.length - 1));
  drawTotals();
  drawTables();
  if (selected) { drawCharts(); markOutputs(); }
}

byId("threshold").max = data.thresholds.length - 1;
byId("threshold").oninput = (event) => { version = FIRST_THRESHOLD + Number(event.target.value); draw(); };
byId("reset").onclick = () => { version = WRITTEN; draw(); };
if (data.count > data.trajectories.length) {
  byId("omitted").textContent = `The first ${number(data.trajectories.length)} of ${number(data.count)}.`;
}
if (selected) listOutputs();
draw();
