// OpenEvolve: each island's MAP-Elites grid, and the migrations between them.

/** @typedef {{candidate: Candidate, cell: number[], isMigrant: boolean}} Elite */

/** @param {Run} run */
function openevolveView(run) {
  const [grid] = run.eventsOf("grid");
  if (!grid) return note("The islands appear once the initial harness is scored.");
  const moves = run.events.flatMap(({ kind, after, data }) =>
    kind === "migration" ? data.moves.map((/** @type {any} */ move) => ({ ...move, after })) : [],
  );
  /** @type {string[]} */
  const features = grid.features;
  const [across, acrossSwitcher] = switcher("Across", features);
  const [up, upSwitcher] = switcher(
    "Up",
    features.filter((name) => name !== across),
  );
  const axes = [across, up].map((name) => features.indexOf(name));
  const islands = Array.from({ length: grid.islands }, (_, island) =>
    islandGrid(run, island, elites(run, grid, moves, island), grid, axes),
  );
  const migrations = table(
    "migrations",
    moves.reverse(),
    [
      { name: "Candidate", show: ({ candidate }) => idLink(candidate) },
      numbers("Score", ({ candidate }) => run.get(candidate)?.validation),
      numbers("From island", ({ from }) => from, whole),
      numbers("To island", ({ to }) => to, whole),
      numbers("Proposals", ({ after }) => after, whole),
    ],
    { size: 10, candidate: ({ candidate }) => candidate },
  );
  const key = h("figcaption", {}, shadeKey(run), h("span.key", {}, h("i.swatch.dots"), "A round cell holds a migrant"));
  const choice = features.length > 2 && ["Across", acrossSwitcher, "Up", upSwitcher];
  return [
    card("MAP-Elites grids", choice, h("figure", {}, h("div.islands", {}, islands), key)),
    card("Migrations", "", migrations),
    additions(run),
  ];
}

/** @type {(run: Run, grid: any, moves: any[], island: number) => Elite[]} All that came to an island, in order. */
function elites(run, grid, moves, island) {
  const startsHere = (/** @type {Candidate} */ candidate) => candidate.labels.island === island || isAdded(candidate);
  const born = run.candidates.filter((c) => c.id === 0 || (c.kind === "scored" && startsHere(c)));
  const added = run.eventsOf("added");
  const arrivals = [
    ...born.map((candidate) => ({ candidate, after: candidate.after, isMigrant: false })),
    ...moves
      .filter(({ to }) => to === island)
      .map(({ candidate, after }) => ({ candidate: run.get(candidate), after, isMigrant: true })),
  ];
  return sortBy(arrivals, ({ after }) => after, false).flatMap(({ candidate, isMigrant }) => {
    // An added harness joins every island, and an event gives its cell.
    const addedCell = added.find((event) => event.candidate === candidate?.id)?.cell;
    const cell = candidate?.id === 0 ? grid.root : (candidate?.labels.cell ?? addedCell);
    return candidate && cell ? [{ candidate, cell, isMigrant }] : [];
  });
}

/**
 * An island's grid along two of its features, whose indexes are `axes`. A cell shows the fittest that came to it.
 * @type {(run: Run, island: number, arrivals: Elite[], grid: any, axes: number[]) => HTMLElement}
 */
function islandGrid(run, island, arrivals, grid, axes) {
  const fitness = (/** @type {Elite} */ { candidate }) => run.fitness(candidate.validation);
  const fittest = (/** @type {Elite[]} */ all) =>
    all.reduce((best, next) => (fitness(next) > fitness(best) ? next : best));
  const holders = [...groupBy(arrivals, ({ cell }) => String(axes.map((axis) => cell[axis]))).values()].map(fittest);
  const [columns, rows] = axes.map((axis) => grid.bins[axis] ?? 1);
  const cells = holders.map(({ candidate: { id, validation }, cell, isMigrant }) => {
    const [x, y] = axes.map((axis) => cell[axis] ?? 0);
    const style = { ...run.shade(validation), left: `${(100 * x) / columns}%`, bottom: `${(100 * y) / rows}%` };
    const state = { "data-candidate": id, "data-key": `cell/${island}/${id}`, title: `#${id} · ${score(validation)}` };
    return h(isMigrant ? "a.migrant" : "a", { ...leadsTo({ candidate: id }), style, ...state });
  });
  const best = holders.length ? fittest(holders).candidate : undefined;
  return h(
    "div.island",
    {},
    h(
      "h3",
      {},
      `Island ${island}`,
      h("span.muted", {}, `${count(holders.length, "cell")} · ${score(best?.validation)}`),
    ),
    h("span.up", {}, axes[1] >= 0 && `${grid.features[axes[1]]} →`),
    h("div.grid", { style: { "--columns": columns, "--rows": rows } }, cells),
    h("span.across", {}, `${grid.features[axes[0]]} →`),
  );
}
