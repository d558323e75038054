// Helpers that all of Piton's pages share. Text is only ever added as a text node, never as HTML.

// Sets a node's attributes and appends its children. An attribute named `tip` adds a tooltip, and one
// named `onclick` or the like adds a listener. A child that is false, null or "" is skipped.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === false) continue;
    if (name === "tip") node.addEventListener("pointermove", (event) => showTip(event, value));
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  if (attributes.tip) node.addEventListener("pointerleave", hideTip);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const tooltip = document.getElementById("tooltip");

function showTip(event, text) {
  tooltip.textContent = text;
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const below = event.clientY + 16 + height < innerHeight;
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - width - 20))}px`;
  tooltip.style.top = `${below ? event.clientY + 16 : event.clientY - height - 8}px`;
}

function hideTip() {
  tooltip.hidden = true;
}

// Returns the current value of a CSS colour such as `var(--text)`, which a canvas cannot use directly.
function resolveColour(colour) {
  tooltip.style.outlineColor = colour;
  return getComputedStyle(tooltip).outlineColor;
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => dispatchEvent(new Event("themechange")));
document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : prefersDark.matches;
  dataset.theme = isDark ? "light" : "dark";
  dispatchEvent(new Event("themechange"));
});

const sum = (items, value = (item) => item) => items.reduce((total, item) => total + value(item), 0);
const largest = (items, value) => items.reduce((most, item) => Math.max(most, value(item)), 0);
const whole = (number) => Math.round(number).toLocaleString("en-US");
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const count = (number, one, many = `${one}s`) => `${whole(number)} ${number === 1 ? one : many}`;

function size(bytes) {
  for (const unit of ["B", "KiB", "MiB"]) {
    if (bytes < 10 * 1024) return `${Math.round(bytes)} ${unit}`;
    bytes /= 1024;
  }
  return `${Math.round(bytes)} GiB`;
}

// Returns about `wanted` round numbers between two bounds, for the ticks of an axis.
function ticks(low, high, wanted) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const found = [];
  for (let n = Math.ceil(low / step); n * step <= high; ++n) found.push(Number((n * step).toPrecision(12)));
  return found;
}
