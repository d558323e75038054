// The card that shows each core's time, number of programs and L2 hit rate.

function coresCard(launch, { cores }) {
  const groups = Map.groupBy(cores, (core) => core.core);
  const chipCores = launch.kind === "vector" ? profile.limits.vector_cores : profile.limits.ai_cores;
  const [left, width, height, row] = [74, 1270, 110, 17];
  const step = Math.min((width - left) / Math.max(chipCores, groups.size), 60);
  const yOf = (cycles) => 8 + height * (1 - cycles / launch.cycles);
  const usPerCycle = launch.duration_us / launch.cycles;
  const text = (x, line, words, attributes = {}) =>
    svg("text", { x, y: height + 8 + row * line, class: "muted", ...attributes }, words);

  function column(number) {
    const x = left + number * step;
    const middle = { "text-anchor": "middle" };
    const own = groups.get(number);
    if (!own) return text(x + step / 2, 1, number, middle);
    const [{ start, end, cycles, starting, programs }] = own;
    const read = sum(own, (core) => core.read_bytes);
    const hits = read ? percent(1 - sum(own, (core) => core.missed_bytes) / read) : "–";
    const busy = own.flatMap((core) => Object.entries(core.busy).map(([pipe, taken]) =>
      `${core.kind}${own.length > 1 ? core.instance : ""}.${pipe} busy ${percent(taken / cycles)}`));
    const tip = [`Core ${number}: ${count(programs, "program")} in ${(cycles * usPerCycle).toFixed(2)} us`, ...busy].join("\n");
    const bar = (from, to, opacity) =>
      svg("rect", { x: x + 2, y: yOf(to), width: Math.max(step - 4, 1), height: yOf(from) - yOf(to), fill: "var(--accent)", opacity });
    return svg("g", { tip, class: "core" }, bar(start, end, 0.2), bar(start + starting, end, 0.75),
      text(x + step / 2, 1, number, middle),
      [whole(programs), hits].map((words, at) => text(x + step / 2, 2 + at, words, { ...middle, class: "", style: "font-size: 10.5px" })));
  }

  const axis = ticks(0, launch.duration_us, 4).slice(1).map((us) => [
    svg("line", { class: "grid", x1: left, x2: width, y1: yOf(us / usPerCycle), y2: yOf(us / usPerCycle) }),
    svg("text", { class: "muted", x: 0, y: yOf(us / usPerCycle) + 4 }, `${us} us`),
  ]);
  return card("cores", "Cores",
    svg("svg", { viewBox: `0 0 ${width} ${height + 14 + 3 * row}`, role: "img", "aria-label": "Time on each core" },
      axis, ["core", "programs", "L2 hits"].map((words, at) => text(0, 1 + at, words)),
      Array.from({ length: Math.max(chipCores, groups.size) }, (_, number) => column(number))),
    note("A bar runs from a core's first program to the end of its last. Its pale part is the time spent starting them."));
}
