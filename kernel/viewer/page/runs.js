// Runs side by side.

/** @typedef {{name: string, head: Head, group: string, colour: string}} ComparedRun */

/** @type {(listed: ListedRun[], comparisons: Comparison[]) => Content} */
function runsView(listed, comparisons) {
  if (!listed.length) return card("Runs", "", note("This folder holds no run. One that starts will appear here."));
  // `coevo compare` puts the seeds of one setting in one folder, and they share a colour.
  const groupOf = (/** @type {string} */ name) => name.replace(/\/seed-\d+$/, "");
  const groups = [...new Set(listed.map(({ name }) => groupOf(name)))];
  /** @type {ComparedRun[]} */
  const runs = listed.flatMap(({ name, head }) =>
    head ? [{ name, head, group: groupOf(name), colour: hue(groups.indexOf(groupOf(name))) }] : [],
  );
  // Scores of different tasks share no axis.
  const byTask = tasksOf(runs);
  const [task, tasks] = switcher("Task", [...byTask.keys()]);
  const ofTask = byTask.get(task) ?? [];
  const folders = new Set(ofTask.map(({ group }) => group.replace(/\/?[^/]*$/, "")));
  const shown = ofTask.filter(({ name }) => !chosen.get(`hide/${name}`));

  const isPriced = shown.every(({ head }) => head.cost.dollars != null);
  const [measure, measures] = switcher("Cost", isPriced ? ["dollars", "tokens", "seconds"] : ["tokens", "seconds"]);
  const byProposals = curves(shown, "proposals", ({ after }) => after);
  const byCost = curves(shown, measure, ({ cost }) => cost[measure] ?? 0, COSTS[measure]);
  const tested = shown.flatMap(({ name, colour, head: { best } }) =>
    best.test == null ? [] : [{ label: name, value: best.test, interval: best.test_interval, colour }],
  );
  return [
    listed.map(({ name, error }) => error && h("p.caution", {}, `${name}: ${error}`)),
    ofTask.length > 0 && [
      ...comparisons.filter(({ name }) => folders.has(name)).map(comparisonCard),
      card("Runs", tasks, runsTable(ofTask)),
      h(
        "div.columns",
        {},
        card("Best score against proposals", direction(ofTask[0].head), byProposals),
        card("Best score against cost", measures, byCost),
      ),
      tested.length > 0 &&
        card("Test scores", "95% intervals over items", intervals(tested, { range: ofTask[0].head.verifier.range })),
    ],
  ].flat();
}

/**
 * The runs of each task, by a name that tells it from the others. Tasks with one name may still differ in what
 * their scores mean, or in their data.
 * @type {(runs: ComparedRun[]) => Map<string, ComparedRun[]>}
 */
function tasksOf(runs) {
  const identity = (/** @type {ComparedRun} */ { head: { task, verifier } }) =>
    JSON.stringify([task, verifier.direction, verifier.kind, verifier.aggregate, Object.values(verifier.files)]);
  const tasks = [...groupBy(runs, identity).values()];
  const nameOfTask = (/** @type {ComparedRun[]} */ [{ head, group }]) => {
    const isShared = tasks.filter(([other]) => other.head.task === head.task).length > 1;
    const { direction, aggregate = "mean" } = head.verifier;
    return isShared ? `${head.task} (${direction} ${aggregate}, as in ${group})` : head.task;
  };
  return new Map(tasks.map((ofTask) => [nameOfTask(ofTask), ofTask]));
}

/** @param {string} name The attributes of a link to a run. Without a server, that is its own report. */
function linkToRun(name) {
  if (source().isLive) return leadsTo({ run: name, view: undefined });
  return { href: `./${name.split("/").map(encodeURIComponent).join("/")}/report.html` };
}

/** @param {ComparedRun[]} runs */
function runsTable(runs) {
  const name = (/** @type {ComparedRun} */ { name, colour }) => {
    const key = `hide/${name}`;
    const state = { type: "checkbox", checked: !chosen.get(key), "data-key": key, "aria-label": `Plot ${name}` };
    const style = { "accent-color": `var(--${colour})` };
    return [
      h("input", { ...state, style, onchange: () => choose(key, !chosen.get(key)) }),
      h("a", { ...linkToRun(name), "data-key": `run/${name}` }, name),
    ];
  };
  return table("runs", runs, [
    { name: "Run", order: (run) => run.name, show: name },
    { name: "Method", order: ({ head }) => head.method, show: ({ head }) => head.method },
    { name: "Status", order: ({ head }) => head.status, show: ({ head }) => statusTag(head) },
    numbers("Candidates", ({ head }) => head.candidates, whole),
    numbers("Validation", ({ head }) => head.best.validation),
    numbers("Test", ({ head }) => head.best.test),
    numbers("Test gain", ({ head }) => head.gain?.mean, change),
    numbers("Tokens", ({ head }) => head.cost.tokens, whole),
    runs.some(({ head }) => head.cost.dollars != null) && numbers("Dollars", ({ head }) => head.cost.dollars, dollars),
    numbers(
      "Time",
      ({ head }) => head.cost.seconds,
      (seconds) => duration(seconds ?? 0),
    ),
  ]);
}

/** @param {Head} head */
const statusTag = ({ status }) => tag(status, { running: "accent", complete: "good", failed: "bad" }[status]);

/**
 * Each run's best validation score, from its first to where the run has come. The seeds of one setting share a line
 * for their mean, and a band from the lowest to the highest.
 * @param {ComparedRun[]} runs
 * @param {string} x
 * @param {(point: {after: number, cost: Cost}) => number} xOf
 * @param {(x: number) => string} [writeX]
 */
function curves(runs, x, xOf, writeX) {
  const endOf = (/** @type {Head} */ { proposals, candidates, budget, cost }) =>
    Math.max(0, xOf({ after: proposals ?? Math.min(budget, candidates - 1), cost }));
  const xs = [...new Set(runs.flatMap(({ head }) => [...head.leaders.map(xOf), endOf(head)]))].sort((a, b) => a - b);
  /** @type {(head: Head, end: number) => Maybe[]} A run that has ended keeps its score up to `end`. */
  const bests = (head, end) => {
    const bestAt = new Map(head.leaders.map((leader) => [xOf(leader), leader.validation]));
    /** @type {Maybe[]} */
    const values = [];
    for (const at of xs) {
      const best = bestAt.get(at) ?? values.at(-1) ?? null;
      values.push(at <= end ? best : null);
    }
    return values;
  };
  /** @type {(seeds: ComparedRun[]) => Series} */
  const curve = (seeds) => {
    const [, end] = extent(seeds.map(({ head }) => endOf(head)));
    const begun = seeds.filter(({ head }) => head.leaders.length > 0);
    const bySeed = begun.map(({ head }) => bests(head, end));
    /** @type {(combine: (scores: number[]) => number) => Maybe[]} It waits until every seed has a score. */
    const over = (combine) =>
      xs.map((_, at) => {
        const scores = bySeed.flatMap((values) => values[at] ?? []);
        return scores.length > 0 && scores.length === begun.length ? combine(scores) : null;
      });
    const values = over((scores) => scores.reduce((sum, value) => sum + value) / scores.length);
    const band = { low: over((scores) => Math.min(...scores)), high: over((scores) => Math.max(...scores)) };
    const [{ group, colour }] = seeds;
    return { label: group, colour, shape: "steps", values, band: seeds.length > 1 ? band : undefined };
  };
  const series = [...groupBy(runs, ({ group }) => group).values()].map(curve);
  const explanation = series.some(({ band }) => band) && note("A line is the mean of its seeds, and a band their range.");
  return [chart({ x, xs, writeX, height: 300, series }), explanation];
}
