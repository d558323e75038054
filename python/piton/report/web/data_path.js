// The card that draws the memories and units of an AI Core. Each arrow shows the bytes that moved
// along it, summed over all cores.

// A memory is [x, y, width, height]. A compute unit also has the name of its pipe.
const BOXES = {
  HBM: [0, 20, 50, 290], L2: [135, 20, 50, 290],
  L1: [290, 40, 50, 90], L0A: [420, 40, 50, 34], L0B: [420, 96, 50, 34],
  Cube: [555, 40, 60, 90, "cube"], L0C: [555, 170, 60, 34],
  UB: [290, 236, 50, 74], Vector: [440, 236, 60, 74, "vector"],
};
// An arrow is [pipe, start x, start y, end x, end y, label x, label y].
const EDGES = {
  "HBM->L2": [null, 50, 140, 135, 140, 92, 132], "L2->HBM": [null, 135, 190, 50, 190, 92, 182],
  "GM->L1": ["mte2", 185, 85, 290, 85, 237, 77],
  "L1->L0A": ["mte1", 340, 57, 420, 57, 380, 49], "L1->L0B": ["mte1", 340, 113, 420, 113, 380, 105],
  "L0A->cube": ["cube", 470, 57, 555, 57, 512, 49], "L0B->cube": ["cube", 470, 113, 555, 113, 512, 105],
  "cube->L0C": ["cube", 600, 130, 600, 170, 562, 153], "L0C->GM": ["fixpipe", 555, 187, 185, 187, 370, 179],
  "GM->UB": ["mte2", 185, 252, 290, 252, 237, 244], "UB->GM": ["mte3", 290, 296, 185, 296, 237, 288],
  "UB->vector": ["vector", 340, 252, 440, 252, 390, 244], "vector->UB": ["vector", 440, 296, 340, 296, 390, 288],
};

function dataPathCard(launch, { cores }) {
  const moved = new Map(totals(cores.flatMap((core) => Object.entries(core.paths)), ([path]) => path, ([, bytes]) => bytes));
  moved.set("HBM->L2", launch.traffic.hbm_read).set("L2->HBM", launch.traffic.hbm_write);

  function edge([path, [pipe, x0, y0, x1, y1, x, y]]) {
    const workspaceBytes = path.includes("GM") ? moved.get(path.replace("GM", "workspace")) ?? 0 : 0;
    const bytes = (moved.get(path) ?? 0) + workspaceBytes;
    const [dx, dy] = [Math.sign(x1 - x0), Math.sign(y1 - y0)];
    const [baseX, baseY] = [x1 - 8 * dx, y1 - 8 * dy];
    const tip = `${path.replace("->", " → ")}: ${whole(bytes)} B, ${whole(bytes / launch.duration_us / 1e3)} GB/s`;
    return svg("g", { class: bytes === 0 && "unused", "data-path": path, tip },
      svg("path", { d: `M${x0} ${y0}L${baseX} ${baseY}`, stroke: colourOf(pipe), "stroke-width": 2.5 }),
      svg("polygon", { points: [x1, y1, baseX - 5 * dy, baseY - 5 * dx, baseX + 5 * dy, baseY + 5 * dx], fill: colourOf(pipe) }),
      bytes > 0 && svg("text", { x, y }, size(bytes)),
      workspaceBytes > 0 && svg("text", { x, y: y + 22, class: "muted", style: "font-size: 10px" }, `${percent(workspaceBytes / bytes)} workspace`));
  }

  function box([name, [x, y, width, height, pipe]]) {
    const isUsed = name === "HBM" || name === "L2" || [...moved.keys()].some((path) => path.split("->").includes(pipe ?? name));
    return svg("g", { class: !isUsed && "unused" },
      svg("rect", { x: x + 0.5, y, width, height, rx: 5, style: pipe && `stroke: ${colourOf(pipe)}; stroke-width: 2` }),
      svg("text", { x: x + width / 2, y: y + height / 2 + 4, "font-weight": 600 }, name));
  }

  const others = [...moved].filter(([path]) => !Object.hasOwn(EDGES, path.replace("workspace", "GM")));
  return card("data-path", "Data path",
    svg("svg", { viewBox: "0 12 620 306", role: "img", "aria-label": "Bytes between the memories" },
      Object.entries(BOXES).map(box), Object.entries(EDGES).map(edge)),
    note("Bytes over all cores. The workspace lies in GM, so it passes through L2 too. ",
      others.map(([path, bytes]) => `${path.replace("->", " → ")}: ${size(bytes)}. `)));
}
