// The tree of candidates, from left to right in their order. Each node's best line of descent runs straight on.

/** A larger run shows only this many of its best, with their ancestors, until all are asked for. */
const TREE_NODES = 400;

/**
 * @typedef {object} TreeNode
 * @property {Candidate} candidate
 * @property {TreeNode[]} children The one with the best line of descent comes first.
 * @property {number} bestFitness The best fitness among it and its descendants.
 * @property {number} column
 * @property {number} row
 */

/** @param {Run} run */
function lineageView(run) {
  const isLarge = run.candidates.length > TREE_NODES;
  const [scope, scopes] = switcher("Candidates shown", isLarge ? ["best", "valid", "all"] : ["all", "valid"]);
  const [zoom, zooms] = switcher("Zoom", ["fit", "large"]);
  const shown = scope === "best" ? bestLines(run) : run.candidates.filter((c) => scope === "all" || isValid(c));
  const nodes = layOut(run, shown);
  const scrollKey = `tree/${run.name}/${scope}/${zoom}`;
  const onscroll = () => chosen.set(scrollKey, { left: frame.scrollLeft, top: frame.scrollTop });
  const frame = h("div.tree", { onscroll });
  const key = h(
    "figcaption",
    {},
    shadeKey(run),
    h("span.key", {}, swatch({ colour: "accent", shape: "line" }), "Path to the best"),
    h("span.key", {}, h("i.swatch.dashed"), "Crossover or merge"),
    run.candidates.some(({ train }) => train != null) &&
      h("span.key", {}, swatch({ colour: "dot", shape: "dots" }), "Scored on a shard"),
    run.candidates.some(isDropped) && h("span.key", {}, h("i.swatch.hollow.dropped"), "Dropped"),
    h("span.key", {}, h("i.swatch.hollow"), "Not valid"),
    h("span.axis", {}, `${whole(nodes.size)} of ${count(run.candidates.length, "candidate")}`),
  );
  sized(frame, (width) => {
    fill(frame, tree(run, nodes, zoom === "fit" ? width - 18 : Infinity));
    frame.scrollTo(chosen.get(scrollKey));
    markSelection();
  });
  return card("Lineage", [scopes, zooms], h("figure", {}, frame, key));
}

/** @param {Run} run The best candidates and their ancestors, until there are `TREE_NODES`. */
function bestLines(run) {
  const shown = run.ancestry(run.head.best.id);
  for (const candidate of sortBy(run.candidates.filter(isValid), (c) => run.fitness(scoreOf(c)), true)) {
    if (shown.size >= TREE_NODES) break;
    run.ancestry(candidate.id).forEach((ancestor) => shown.add(ancestor));
  }
  return run.candidates.filter((candidate) => shown.has(candidate));
}

/**
 * Gives each candidate a column and a row. Parents must come before their children.
 * @type {(run: Run, candidates: Candidate[]) => Map<number, TreeNode>}
 */
function layOut(run, candidates) {
  /** @type {Map<number, TreeNode>} */
  const nodes = new Map();
  /** @type {TreeNode[]} */
  const roots = [];
  for (const candidate of candidates) {
    const bestFitness = candidate.id === run.head.best.id ? Infinity : run.fitness(scoreOf(candidate));
    const node = { candidate, children: [], bestFitness, column: nodes.size, row: 0 };
    const parent = nodes.get(candidate.parent ?? -1);
    if (parent) parent.children.push(node);
    else roots.push(node);
    nodes.set(candidate.id, node);
  }
  // Going backwards reaches each node after all of its descendants.
  for (const node of [...nodes.values()].reverse()) {
    node.children = sortBy(node.children, ({ bestFitness }) => bestFitness, true);
    node.bestFitness = Math.max(node.bestFitness, node.children[0]?.bestFitness ?? -Infinity);
  }
  // Depth first, each leaf ends a row. So a node shares its row with its first child.
  const stack = [...roots];
  let row = 0;
  for (let node = stack.pop(); node; node = stack.pop()) {
    node.row = row;
    if (!node.children.length) row += 1;
    for (const child of [...node.children].reverse()) stack.push(child);
  }
  return nodes;
}

/**
 * Draws the tree to fit `width`. With an infinite width, it has its full size.
 * @type {(run: Run, nodes: Map<number, TreeNode>, width: number) => SVGElement}
 */
function tree(run, nodes, width) {
  const all = [...nodes.values()];
  const lastColumn = all.reduce((last, { column }) => Math.max(last, column), 0);
  const lastRow = all.reduce((last, { row }) => Math.max(last, row), 0);
  // All sizes are in pixels. Fitting leaves room for the labels at the right, and for the page above and below.
  const columnWidth = width === Infinity ? 30 : Math.max(1, Math.min(90, (width - 100) / lastColumn));
  const rowHeight = width === Infinity ? 30 : Math.max(10, Math.min(30, (innerHeight - 270) / lastRow));
  const radius = Math.min(7, 0.38 * rowHeight, 2 + 0.4 * columnWidth);
  const hasLabels = columnWidth >= 9 && rowHeight >= 12;
  const centre = (/** @type {TreeNode} */ node) => ({
    x: 24 + node.column * columnWidth,
    y: 26 + node.row * rowHeight,
  });

  /** The path from a node's parent: down, round a corner, and across. */
  const edge = (/** @type {TreeNode} */ node) => {
    const parent = nodes.get(node.candidate.parent ?? -1);
    if (!parent) return "";
    const from = centre(parent);
    const to = centre(node);
    const bend = Math.min(8, to.y - from.y, to.x - from.x);
    return `M${from.x} ${from.y}V${to.y - bend}q0 ${bend} ${bend} ${bend}H${to.x}`;
  };
  /** The sagging curve from a second parent to its child. */
  const crossing = (/** @type {Crossing} */ ids) => {
    const donor = nodes.get(ids.donor);
    const child = nodes.get(ids.child);
    if (!donor || !child || donor === child) return "";
    const from = centre(donor);
    const to = centre(child);
    const middle = (from.x + to.x) / 2;
    return `M${from.x} ${from.y}C${middle} ${from.y + 14} ${middle} ${to.y + 14} ${to.x} ${to.y}`;
  };
  const dot = (/** @type {TreeNode} */ node) => {
    const { candidate } = node;
    const { id, kind } = candidate;
    const { x, y } = centre(node);
    const value = scoreOf(candidate);
    const isBest = id === run.head.best.id;
    const state = value == null ? { class: unscoredClass(candidate) } : { style: run.shade(value) };
    // A leaf's label goes beside it. Any other goes above, where the row before must leave it room.
    const isLeaf = !node.children.length;
    const hasRoom = hasLabels && (isLeaf || node.row === 0 || rowHeight >= 20);
    const position = isLeaf ? { x: x + radius + 4, y: y + 3.5 } : { x, y: y - radius - 2, "text-anchor": "middle" };
    return svg(
      "g",
      { "data-candidate": id, class: isBest ? "best" : null },
      svg("title", {}, `#${id} · ${kind}`, value != null && ` · ${score(value)}`, isAdded(candidate) && " · added"),
      svg("circle", { cx: x, cy: y, r: isValid(candidate) ? radius : 0.62 * radius, ...state }),
      (isBest || hasRoom) && svg("text", position, id, isAdded(candidate) && " · added", isBest && " · best"),
    );
  };

  const ancestorsOfBest = run.ancestry(run.head.best.id);
  const pathToBest = all.filter(({ candidate }) => ancestorsOfBest.has(candidate));
  const size = { width: lastColumn * columnWidth + 100, height: lastRow * rowHeight + 46 };
  return svg(
    "svg",
    { ...size, role: "img", "aria-label": "The tree of candidates" },
    svg("path", { class: "edges", d: all.map(edge).join("") }),
    svg("path", { class: "crossings", d: crossings(run).map(crossing).join("") }),
    svg("path", { class: "edges path", d: pathToBest.map(edge).join("") }),
    all.map(dot),
  );
}

/** @param {Candidate} candidate How the node of a candidate with no validation score is drawn. */
function unscoredClass(candidate) {
  if (isDropped(candidate)) return "dropped";
  return isValid(candidate) ? "unranked" : "invalid";
}

/** @typedef {{donor: number, child: number}} Crossing */

/** @type {(run: Run) => Crossing[]} Each second parent of a crossover or a merge, with its child. */
function crossings(run) {
  const all = run.candidates.flatMap(({ id, donor }) => (donor == null ? [] : [{ donor, child: id }]));
  for (const merge of run.eventsOf("merge")) {
    for (const client of merge.clients) all.push({ donor: client.candidate, child: merge.candidate });
  }
  return all;
}
