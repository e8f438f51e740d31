// The tree of candidates, from left to right in their order. Each node's best line of descent runs straight on.

/** A larger run shows only this many of its best, with their ancestors, until all are asked for. */
const TREE_NODES = 400;

/** @typedef {{candidate: Candidate, children: Twig[], top: number, column: number, row: number}} Twig */

/** @param {Run} run */
function lineageView(run) {
  const isLarge = run.candidates.length > TREE_NODES;
  const [scope, scopes] = switcher("Candidates shown", isLarge ? ["best", "valid", "all"] : ["all", "valid"]);
  const [zoom, zooms] = switcher("Zoom", ["fit", "large"]);
  const twigs = layOut(
    run,
    scope === "best" ? bestLines(run) : run.candidates.filter((c) => scope === "all" || isValid(c)),
  );
  const place = `tree/${run.name}/${scope}/${zoom}`;
  const frame = h("div.tree", { onscroll: () => chosen.set(place, { left: frame.scrollLeft, top: frame.scrollTop }) });
  const key = h(
    "figcaption",
    {},
    shadeKey(run),
    h("span.key", {}, swatch({ colour: "accent", shape: "line" }), "Path to the best"),
    h("span.key", {}, h("i.swatch.dashed"), "Crossover or merge"),
    run.candidates.some(({ train }) => train != null) &&
      h("span.key", {}, swatch({ colour: "dot", shape: "dots" }), "Scored on a shard"),
    h("span.key", {}, h("i.swatch.hollow"), "Not valid"),
    h("span.axis", {}, `${whole(twigs.size)} of ${count(run.candidates.length, "candidate")}`),
  );
  sized(frame, (width) => {
    fill(frame, tree(run, twigs, zoom === "fit" ? width - 18 : Infinity));
    frame.scrollTo(chosen.get(place));
    markSelection();
  });
  return card("Lineage", [scopes, zooms], h("figure", {}, frame, key));
}

/** @param {Run} run */
function bestLines(run) {
  const shown = run.ancestry(run.head.best.id);
  for (const candidate of sortBy(run.candidates.filter(isValid), (c) => run.fitness(scoreOf(c)), true)) {
    if (shown.size >= TREE_NODES) break;
    run.ancestry(candidate.id).forEach((ancestor) => shown.add(ancestor));
  }
  return run.candidates.filter((candidate) => shown.has(candidate));
}

/** @type {(run: Run, candidates: Candidate[]) => Map<number, Twig>} Parents come before their children. */
function layOut(run, candidates) {
  /** @type {Map<number, Twig>} */
  const twigs = new Map();
  /** @type {Twig[]} */
  const waiting = [];
  for (const candidate of candidates) {
    const parent = twigs.get(candidate.parent ?? -1);
    const top = candidate.id === run.head.best.id ? Infinity : run.fitness(scoreOf(candidate));
    const twig = { candidate, children: [], top, column: twigs.size, row: 0 };
    (parent?.children ?? waiting).push(twig);
    twigs.set(candidate.id, twig);
  }
  for (const twig of [...twigs.values()].reverse()) {
    twig.children = sortBy(twig.children, ({ top }) => top, true);
    twig.top = Math.max(twig.top, twig.children[0]?.top ?? -Infinity);
  }
  for (let row = 0, twig; (twig = waiting.pop());) {
    twig.row = twig.children.length ? row : row++;
    for (let at = twig.children.length; at--;) waiting.push(twig.children[at]);
  }
  return twigs;
}

/** @type {(run: Run, twigs: Map<number, Twig>, width: number) => SVGElement} */
function tree(run, twigs, width) {
  const all = [...twigs.values()];
  const [columns, rows] = [all.map(({ column }) => column), all.map(({ row }) => row)].map((at) =>
    Math.max(0, extent(at)[1]),
  );
  const across = width === Infinity ? 30 : Math.max(1, Math.min(90, (width - 100) / columns));
  const down = width === Infinity ? 30 : Math.max(10, Math.min(30, (innerHeight - 270) / rows));
  const radius = Math.min(7, 0.38 * down, 2 + 0.4 * across);
  const hasLabels = across >= 9 && down >= 12;
  const at = (/** @type {Twig} */ twig) => [24 + twig.column * across, 26 + twig.row * down];

  const edge = (/** @type {Twig} */ twig) => {
    const parent = twigs.get(twig.candidate.parent ?? -1);
    if (!parent) return "";
    const [[x0, y0], [x, y]] = [at(parent), at(twig)];
    const bend = Math.min(8, y - y0, x - x0);
    return `M${x0} ${y0}V${y - bend}q0 ${bend} ${bend} ${bend}H${x}`;
  };
  const crossing = (/** @type {number[]} */ ids) => {
    const [from, to] = ids.map((id) => twigs.get(id));
    if (!from || !to || from === to) return "";
    const [[x0, y0], [x, y]] = [at(from), at(to)];
    return `M${x0} ${y0}C${(x0 + x) / 2} ${y0 + 14} ${(x0 + x) / 2} ${y + 14} ${x} ${y}`;
  };
  const node = (/** @type {Twig} */ twig) => {
    const { candidate, children } = twig;
    const [[x, y], { id, kind }] = [at(twig), candidate];
    const value = scoreOf(candidate);
    const isBest = id === run.head.best.id;
    const state = value == null ? { class: isValid(candidate) ? "unranked" : "invalid" } : { style: run.shade(value) };
    const name = isBest ? `${id} · best` : id;
    const side = children.length
      ? { x, y: y - radius - 2, "text-anchor": "middle" }
      : { x: x + radius + 4, y: y + 3.5 };
    return svg(
      "g",
      { "data-candidate": id, class: isBest ? "best" : null },
      svg("title", {}, `#${id} · ${kind}`, value != null && ` · ${score(value)}`),
      svg("circle", { cx: x, cy: y, r: isValid(candidate) ? radius : 0.62 * radius, ...state }),
      (isBest || (hasLabels && (!children.length || !twig.row || down >= 20))) && svg("text", side, name),
    );
  };

  const path = run.ancestry(run.head.best.id);
  return svg(
    "svg",
    { width: columns * across + 100, height: rows * down + 46, role: "img", "aria-label": "The tree of candidates" },
    svg("path", { class: "edges", d: all.map(edge).join("") }),
    svg("path", { class: "crossings", d: crossings(run).map(crossing).join("") }),
    svg("path", {
      class: "edges path",
      d: all
        .filter(({ candidate }) => path.has(candidate))
        .map(edge)
        .join(""),
    }),
    all.map(node),
  );
}

/** @type {(run: Run) => number[][]} Each second parent, with its child. */
function crossings(run) {
  const donors = run.candidates.flatMap(({ id, donor }) => (donor == null ? [] : [[donor, id]]));
  const merged = (/** @type {any} */ merge) =>
    merge.clients.map((/** @type {any} */ from) => [from.candidate, merge.candidate]);
  return donors.concat(run.happened("merge").flatMap(merged));
}
