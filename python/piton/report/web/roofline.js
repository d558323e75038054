// The roofline card. It plots FLOP/s against arithmetic intensity, under the chip's peak rates.

function rooflineCard(launch) {
  const { limits } = profile;
  const unit = launch.flops.cube ? "cube" : "vector";
  const flops = launch.flops[unit];
  if (!flops || !limits.cube_tflops) {
    return card("roofline", "Roofline", note("This kernel does no floating-point arithmetic, so only bandwidth bounds it."));
  }
  const peak = limits[`${unit}_tflops`];
  const reached = flops / launch.duration_us / 1e6;
  const levels = [
    { name: "HBM", gbPerS: limits.hbm_gb_per_s, bytes: launch.traffic.hbm_read + launch.traffic.hbm_write, colour: "var(--mte3)" },
    { name: "L2", gbPerS: limits.l2_gb_per_s, bytes: launch.traffic.l2, colour: "var(--mte2)" },
  ].map((level) => ({ ...level, ridge: (peak * 1e3) / level.gbPerS }));
  const points = levels.filter((level) => level.bytes > 0).map((level) => ({ ...level, intensity: flops / level.bytes }));

  // Both axes are logarithmic, and span whole decades.
  const across = [...levels.map((level) => level.ridge), ...points.map((point) => point.intensity)].map(Math.log10);
  const [x0, x1] = [Math.floor(Math.min(...across) - 0.8), Math.ceil(Math.max(...across) + 0.3)];
  const y0 = Math.floor(Math.min(Math.log10(reached) - 0.2, Math.log10(limits.hbm_gb_per_s / 1e3) + x0));
  const y1 = Math.log10(Math.max(peak, reached)) + 0.35;
  const [left, right, top, bottom] = [50, 610, 6, 266];
  const xOf = (value) => left + ((right - left) * (Math.log10(value) - x0)) / (x1 - x0);
  const yOf = (value) => bottom - ((bottom - top) * (Math.log10(value) - y0)) / (y1 - y0);
  const decades = (low, high) => Array.from({ length: Math.floor(high) - low + 1 }, (_, at) => Number(`1e${low + at}`));

  const grid = [
    decades(x0, x1).map((value) => [
      svg("line", { class: "grid", x1: xOf(value), x2: xOf(value), y1: top, y2: bottom }),
      svg("text", { class: "muted", x: xOf(value), y: bottom + 16, "text-anchor": value === 10 ** x1 ? "end" : "middle" }, value),
    ]),
    decades(y0, y1).map((value) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: yOf(value), y2: yOf(value) }),
      svg("text", { class: "muted", x: left - 6, y: yOf(value) + 4, "text-anchor": "end" }, value),
    ]),
  ];
  const roofs = levels.map(({ gbPerS, ridge, colour }) =>
    svg("path", { class: "roof", stroke: colour, d: `M${left} ${yOf((gbPerS / 1e3) * 10 ** x0)}L${xOf(ridge)} ${yOf(peak)}` }));
  const marks = points.map(({ name, intensity, colour, gbPerS }) => {
    const bound = Math.min(peak, (intensity * gbPerS) / 1e3);
    const tip = `${intensity.toPrecision(3)} FLOP for each byte of ${name}; ${percent(reached / bound)} of that roof`;
    return svg("circle", { cx: xOf(intensity), cy: yOf(reached), r: 6, fill: colour, stroke: "var(--card)", tip });
  });
  const name = unit === "cube" ? "Cube, fp16" : "Vector, fp32";
  return card("roofline", "Roofline",
    svg("svg", { viewBox: "0 0 620 306", role: "img", "aria-label": "Roofline" }, grid, roofs,
      svg("path", { class: "roof", stroke: colourOf(unit), d: `M${xOf(levels[1].ridge)} ${yOf(peak)}H${right}` }),
      svg("text", { x: right - 4, y: yOf(peak) - 7, "text-anchor": "end" }, `${name}: ${peak.toPrecision(3)} TFLOP/s`),
      levels.map(({ name: level, gbPerS, colour }, at) =>
        svg("text", { x: left + 8, y: top + 16 + 16 * at, style: `fill: ${colour}` }, `● ${level}: ${whole(gbPerS)} GB/s`)),
      svg("text", { class: "muted", x: (left + right) / 2, y: 302, "text-anchor": "middle" }, "FLOP a byte"),
      marks),
    note(`This launch reaches ${reached.toPrecision(3)} TFLOP/s. It has a point for each level that it moves bytes through.`));
}
