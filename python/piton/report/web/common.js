// The profile's data, and the labels, colours and table helpers that all cards use.

const profile = JSON.parse(document.getElementById("data").textContent);
const sources = new Map(profile.sources);

const PIPES = ["scalar", "mte2", "mte1", "cube", "fixpipe", "vector", "mte3"];
const NOTHING_TO_FIX = ["at-hardware-limit", "launch-bound"];
const REASONS = {
  data: "its data is not ready",
  space: "its buffer is still in use",
  order: "an earlier access to the tensor must finish",
  flag: "a flag stops it, or Scalar, until that pipe catches up",
  queue: "that pipe's queue is full, which stops Scalar",
  drain: "that pipe must finish",
  issue: "Scalar has not yet issued it",
  signal: "another program must signal",
  end: "it has no more work in this program",
};

const shortPipe = (name) => name?.split(".").pop();
const colourOf = (name) => `var(--${PIPES.includes(shortPipe(name)) ? shortPipe(name) : "idle"})`;
const baseName = (file) => file.split("/").pop();

// Pipes are sorted by their kind of core, and then in the order in which data flows through them.
const pipeRank = (name) => `${name.split(".")[0]}${PIPES.indexOf(shortPipe(name))}`;
const byPipe = (a, b) => pipeRank(a).localeCompare(pipeRank(b));

function pipeLabel(name, text = name) {
  const swatch = el("span", { class: "swatch", style: `background: ${colourOf(name)}` });
  return el("span", { class: "pipe" }, swatch, text);
}

// Makes a stacked bar. Each part is [share, pipe, tooltip, whether it is a wait].
const stack = (parts) =>
  el("div", { class: "stack" }, parts.map(([share, pipe, tip, waits]) =>
    el("span", { class: waits && "wait", tip, style: `width: ${100 * share}%; background: ${colourOf(pipe)}` })));

function findingBadge(id) {
  return el("span", { class: `badge ${NOTHING_TO_FIX.includes(id) ? "good" : "warn"}` }, id);
}

// Splits a message into nodes, with the parts between backticks shown as code.
const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? el("code", {}, part) : part));

function sourceText(file, line) {
  const found = sources.get(file)?.find(([number]) => number === line);
  return found ? found[1].map(([, text]) => text).join("").trim() : "";
}

function lineLink(launch, line, file = launch.file) {
  const onclick = (event) => {
    event.preventDefault();
    showLine(file, line);
  };
  const text = file === launch.file ? `line ${line}` : `${baseName(file)}:${line}`;
  return el("a", { href: "#source", class: "pipe", onclick, tip: sourceText(file, line) || undefined }, text);
}

const card = (id, title, ...children) =>
  el("section", { class: "card", id }, el("h2", {}, title), children);
const note = (...text) => el("p", { class: "muted small" }, text);

// Makes a table. A heading that ends in a space marks a column of numbers, which is right-aligned.
function table(headings, rows, attributes = {}) {
  const head = headings.map((text) => el("th", { class: text.endsWith(" ") && "number" }, text));
  return el("table", attributes, el("thead", {}, el("tr", {}, head)), el("tbody", {}, rows));
}

const cell = (...children) => el("td", {}, children);
const numberCell = (text) => el("td", { class: "number" }, text);
