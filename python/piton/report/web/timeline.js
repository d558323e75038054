// The timeline card. Two canvases share one zoomable time axis: a core's pipes, and its memories.
//
// A span is [begin, end, label index]. An occupancy is [begin, end, buffer id, address], and says when
// one value occupied one copy of a buffer.

const [GUTTER, AXIS, LANE, MEMORY_GAP] = [96, 20, 22, 10];
const MEMORY_HEIGHTS = { UB: 130, L1: 90 };
const INITIAL_SPANS_PER_LANE = 13;
const MAX_ARROWS = 250;

// Returns the index of the first span that ends after `time`, by binary search.
function firstAfter(spans, time) {
  let [low, high] = [0, spans.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (spans[middle][1] <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

class Timeline {
  constructor(launch, { timeline, buffers }) {
    Object.assign(this, timeline, { launch, buffers: new Map(buffers.map((buffer) => [buffer.id, buffer])) });
    this.order = [...this.lanes].sort((a, b) => a.core.localeCompare(b.core) || byPipe(a.pipe, b.pipe));
    this.laneTops = this.lanes.map((lane) => AXIS + LANE * this.order.indexOf(lane));
    this.layOutMemories();
    this.pipeCanvas = this.makeCanvas("Pipes", AXIS + LANE * this.lanes.length, (time, y) => this.spanAt(time, y));
    this.memoryCanvas = this.makeCanvas("Memories", this.memoryHeight, (time, y) => this.occupancyAt(time, y));

    // For a long launch, the first view shows only its start, so that the spans are readable.
    const work = this.lanes.filter((lane) => shortPipe(lane.pipe) !== "scalar")
      .flatMap((lane) => lane.spans.filter((span) => this.labels[span[2]].name))
      .sort((a, b) => a[0] - b[0]);
    const last = work[INITIAL_SPANS_PER_LANE * this.lanes.length];
    this.to = last?.[1] ?? this.end;
    this.from = last ? Math.max(work[0][0] - (this.to - work[0][0]) / 10, 0) : 0;
  }

  layOutMemories() {
    // "tenancies" is the name that profile.json has for the occupancies.
    const used = Map.groupBy(this.tenancies, (occupancy) => this.buffers.get(occupancy[2]).memory);
    let top = 2;
    this.memories = [...used].sort().map(([name, occupancies]) => {
      const peak = largest(occupancies, (occupancy) => occupancy[3] + this.buffers.get(occupancy[2]).bytes);
      const memory = { name, occupancies, peak, top, height: MEMORY_HEIGHTS[name] ?? 34 };
      top += memory.height + MEMORY_GAP;
      return memory;
    });
    this.memoryHeight = top;
  }

  makeCanvas(title, height, find) {
    const canvas = el("canvas", { style: `height: ${height}px`, tabindex: 0, role: "img", "aria-label": `${title} over time` });
    const on = (name, handle) => canvas.addEventListener(name, handle, { passive: false });
    let dragged = null;
    on("pointerdown", (event) => {
      dragged = this.timeAt(event.offsetX);
      canvas.setPointerCapture(event.pointerId);
    });
    on("lostpointercapture", () => (dragged = null));
    on("pointerleave", hideTip);
    on("pointermove", (event) => {
      if (dragged !== null) return this.pan(dragged - this.timeAt(event.offsetX));
      const text = event.offsetX > GUTTER && find(this.timeAt(event.offsetX), event.offsetY);
      return text ? showTip(event, text) : hideTip();
    });
    on("dblclick", (event) => this.zoom(1 / 3, this.timeAt(event.offsetX)));
    on("wheel", (event) => {
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(event.deltaY / 200), this.timeAt(event.offsetX));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX / this.scale);
      else return;
      event.preventDefault();
    });
    on("keydown", ({ key }) => {
      const step = (this.to - this.from) / 5;
      if (key === "w" || key === "s") this.zoom(key === "w" ? 2 / 3 : 3 / 2);
      if (key === "a" || key === "d") this.pan(key === "a" ? -step : step);
    });
    return canvas;
  }

  get scale() { return (this.width - GUTTER) / (this.to - this.from); }
  timeAt(x) { return this.from + (x - GUTTER) / this.scale; }
  xOf(time) { return GUTTER + (Math.min(Math.max(time, this.from), this.to) - this.from) * this.scale; }

  show(from, length) {
    this.from = Math.min(Math.max(from, 0), this.end - length);
    this.to = this.from + length;
    hideTip();
    this.draw();
  }

  pan(cycles) { this.show(this.from + cycles, this.to - this.from); }

  zoom(factor, around = (this.from + this.to) / 2) {
    const length = Math.min(Math.max((this.to - this.from) * factor, 50), this.end);
    this.show(around - ((around - this.from) * length) / (this.to - this.from), length);
  }

  describeLine({ file = this.launch.file, line }) { return `line ${line}: ${sourceText(file, line)}`; }

  spanAt(time, y) {
    const lane = this.order[Math.floor((y - AXIS) / LANE)];
    const span = lane?.spans[firstAfter(lane.spans, time)];
    if (!span || span[0] > time) return null;
    const label = this.labels[span[2]];
    const cycles = `${whole(span[1] - span[0])} cycles`;
    if (label.name) return `${label.name}, ${cycles}\n${this.describeLine(label)}`;
    const head = `Waits ${cycles} for ${label.waits_for}: ${REASONS[label.reason]}`;
    if (label.reason === "end") return head;
    const cause = this.describeLine({ file: label.cause_file, line: label.cause_line });
    return [head, label.buffer, `at ${this.describeLine(label)}`, `for ${cause}`].filter(Boolean).join("\n");
  }

  boxOf(memory, [, , id, address]) {
    const height = (this.buffers.get(id).bytes / memory.peak) * memory.height;
    return [memory.top + memory.height * (1 - address / memory.peak) - height, height];
  }

  occupancyAt(time, y) {
    for (const memory of this.memories) {
      const occupancy = memory.occupancies.find((each) => {
        const [top, height] = this.boxOf(memory, each);
        return each[0] <= time && time <= each[1] && top - 1 <= y && y <= top + height + 1;
      });
      if (!occupancy) continue;
      const buffer = this.buffers.get(occupancy[2]);
      return `${memory.name} b${buffer.id} ${buffer.tile}, ${size(buffer.bytes)} at ${occupancy[3]}\n${this.describeLine(buffer)}`;
    }
    return null;
  }

  draw() {
    this.width = this.pipeCanvas.clientWidth;
    if (this.width <= GUTTER) return;
    const colours = new Map();
    this.colour = (name) => {
      if (!colours.has(name)) colours.set(name, resolveColour(name));
      return colours.get(name);
    };
    const context = this.prepare(this.pipeCanvas);
    this.drawAxis(context);
    this.lanes.forEach((lane, at) => this.drawLane(context, lane, this.laneTops[at]));
    this.drawArrows(context);
    const memoryContext = this.prepare(this.memoryCanvas);
    for (const memory of this.memories) this.drawMemory(memoryContext, memory);
    this.onDraw?.();
  }

  prepare(canvas) {
    canvas.width = this.width * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    context.textBaseline = "middle";
    return context;
  }

  paint(context, colour, alpha, ...box) {
    [context.fillStyle, context.globalAlpha] = [this.colour(colour), alpha];
    context.fillRect(...box);
    context.globalAlpha = 1;
  }

  write(context, colour, text, x, y, room = Infinity) {
    if (room < 20 || context.measureText(text).width > room) return;
    context.fillStyle = this.colour(colour);
    context.fillText(text, x, y);
  }

  drawAxis(context) {
    const usEach = this.launch.duration_us / this.launch.cycles;
    for (const us of ticks(this.from * usEach, this.to * usEach, this.width / 130)) {
      const x = this.xOf(us / usEach);
      this.paint(context, "var(--rule)", 1, x, 2, 1, this.pipeCanvas.clientHeight);
      this.write(context, "var(--muted)", `${us} us`, x + 4, 8, this.width - x - 4);
    }
  }

  drawLane(context, { core, pipe, spans }, top) {
    this.write(context, "var(--text)", `${core}.${shortPipe(pipe)}`, 0, top + LANE / 2);
    if (shortPipe(pipe) === "scalar") this.paint(context, "var(--rule)", 1, 0, top, this.width, 1);
    for (let at = firstAfter(spans, this.from); at < spans.length && spans[at][0] < this.to; ++at) {
      const label = this.labels[spans[at][2]];
      const x = this.xOf(spans[at][0]);
      const width = this.xOf(spans[at][1]) - x;
      if (label.name) {
        this.paint(context, colourOf(pipe), 1, x, top + 3, width > 3 ? width - 1 : width, LANE - 6);
        this.write(context, "var(--card)", label.name, x + 3, top + LANE / 2, width - 6);
      } else {
        this.paint(context, colourOf(label.waits_for), 0.3, x, top + LANE / 2 - 2, width, 4);
      }
    }
  }

  drawArrows(context) {
    const visible = this.flags.filter(([, set, , seen]) => set >= this.from && seen <= this.to);
    if (visible.length > MAX_ARROWS) return;
    context.strokeStyle = context.fillStyle = this.colour("var(--text)");
    context.globalAlpha = 0.55;
    for (const [fromLane, set, toLane, seen] of visible) {
      const [x0, y0] = [this.xOf(set), this.laneTops[fromLane] + LANE / 2];
      const [x1, y1] = [this.xOf(seen), this.laneTops[toLane] + LANE / 2];
      const angle = Math.atan2(y1 - y0, x1 - x0);
      const barb = (turn) => `L${x1 - 6 * Math.cos(angle + turn)} ${y1 - 6 * Math.sin(angle + turn)}`;
      context.stroke(new Path2D(`M${x0} ${y0}L${x1} ${y1}`));
      context.fill(new Path2D(`M${x1} ${y1}${barb(0.45)}${barb(-0.45)}Z`));
    }
  }

  drawMemory(context, memory) {
    this.paint(context, "var(--wash)", 1, GUTTER, memory.top, this.width - GUTTER, memory.height);
    this.write(context, "var(--text)", memory.name, 0, memory.top + 8);
    this.write(context, "var(--muted)", `0 to ${size(memory.peak)}`, 0, memory.top + 23);
    for (const occupancy of memory.occupancies) {
      if (occupancy[1] <= this.from || occupancy[0] >= this.to) continue;
      const [x, [top, height]] = [this.xOf(occupancy[0]), this.boxOf(memory, occupancy)];
      const [width, buffer] = [this.xOf(occupancy[1]) - x, this.buffers.get(occupancy[2])];
      const colour = `var(--${PIPES[1 + (buffer.id % (PIPES.length - 1))]})`;
      this.paint(context, colour, 0.45, x, top, width > 3 ? width - 1 : width, Math.max(height - 1, 1));
      if (height >= 11) this.write(context, "var(--text)", `line ${buffer.line}`, x + 3, top + height / 2, width - 6);
    }
  }
}

// `signal` is aborted when another launch is chosen, which removes the card's listeners.
function timelineCard(launch, detail, signal) {
  const timeline = new Timeline(launch, detail);
  const range = el("span", { class: "muted small grow", id: "range" });
  timeline.onDraw = () => {
    range.textContent = `core ${timeline.core}, the last to end; cycles ${whole(timeline.from)} to ${whole(timeline.to)} of ${whole(launch.cycles)}`;
  };
  const observer = new ResizeObserver(() => timeline.draw());
  observer.observe(timeline.pipeCanvas);
  signal.addEventListener("abort", () => observer.disconnect());
  addEventListener("themechange", () => timeline.draw(), { signal });
  const button = (text, onclick) => el("button", { type: "button", onclick }, text);
  return el("section", { class: "card", id: "timeline" },
    el("div", { class: "bar-of-tools" }, el("h2", {}, "Timeline"), range,
      button("Zoom in", () => timeline.zoom(1 / 2)),
      button("Zoom out", () => timeline.zoom(2)),
      button("All", () => timeline.show(0, timeline.end))),
    timeline.pipeCanvas,
    note("Drag to pan. Ctrl-scroll or double-click to zoom. A thin line is a wait, in the colour of its cause, and an arrow is the flag that ends it.",
      !timeline.is_whole && ` Only the first ${percent(timeline.end / launch.cycles)} was kept: raise --timeline-events for more.`),
    el("h2", { id: "memory-title" }, "On-chip memory"),
    timeline.memoryCanvas,
    note("Addresses go up. A box is one value in one copy of a buffer, from its first write to its last read."));
}
