// Runs side by side.

/** @typedef {{name: string, head: Head, group: string, colour: string}} ComparedRun */

/** @param {ListedRun[]} listed */
function runsView(listed) {
  if (!listed.length) return card("Runs", "", note("This folder holds no run. One that starts will appear here."));
  // `coevo compare` puts the seeds of one setting in one folder, and they share a colour.
  const groupOf = (/** @type {string} */ name) => name.replace(/\/seed-\d+$/, "");
  const groups = [...new Set(listed.map(({ name }) => groupOf(name)))];
  /** @type {ComparedRun[]} */
  const runs = listed.flatMap(({ name, head }) =>
    head ? [{ name, head, group: groupOf(name), colour: hue(groups.indexOf(groupOf(name))) }] : [],
  );
  // Scores of different tasks share no axis.
  const [task, tasks] = switcher("Task", [...new Set(runs.map(({ head }) => head.task))]);
  const ofTask = runs.filter(({ head }) => head.task === task);
  const shown = ofTask.filter(({ name }) => !chosen.get(`hide/${name}`));

  const isPriced = shown.every(({ head }) => head.cost.dollars != null);
  const [measure, measures] = switcher("Cost", isPriced ? ["dollars", "tokens", "seconds"] : ["tokens", "seconds"]);
  const byProposals = curves(shown, "proposals", ({ after }) => after);
  const byCost = curves(shown, measure, ({ cost }) => cost[measure] ?? 0, COSTS[measure]);
  const tested = shown.flatMap(({ name, colour, head: { best } }) =>
    best.test == null ? [] : [{ label: name, value: best.test, interval: best.interval, colour }],
  );
  return [
    listed.map(({ name, error }) => error && h("p.caution", {}, `${name}: ${error}`)),
    ofTask.length > 0 && [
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

/** @param {ComparedRun[]} runs */
function runsTable(runs) {
  const name = (/** @type {ComparedRun} */ { name, colour }) => {
    const key = `hide/${name}`;
    const state = { type: "checkbox", checked: !chosen.get(key), "data-key": key, "aria-label": `Plot ${name}` };
    const style = { "accent-color": `var(--${colour})` };
    return [
      h("input", { ...state, style, onchange: () => choose(key, !chosen.get(key)) }),
      h("a", { ...leadsTo({ run: name, view: undefined }), "data-key": `run/${name}` }, name),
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
 * Each run's best validation score, from its first to where the run has come.
 * @param {ComparedRun[]} runs
 * @param {string} x
 * @param {(point: {after: number, cost: Cost}) => number} xOf
 * @param {(x: number) => string} [writeX]
 */
function curves(runs, x, xOf, writeX) {
  const endOf = (/** @type {Head} */ { proposals, candidates, budget, cost }) =>
    Math.max(0, xOf({ after: proposals ?? Math.min(budget, candidates - 1), cost }));
  const xs = [...new Set(runs.flatMap(({ head }) => [...head.leaders.map(xOf), endOf(head)]))].sort((a, b) => a - b);
  /** @type {(run: ComparedRun) => Series} */
  const curve = ({ name, head, group, colour }) => {
    const bestAt = new Map(head.leaders.map((leader) => [xOf(leader), leader.validation]));
    const end = endOf(head);
    /** @type {Maybe[]} */
    const values = [];
    for (const at of xs) {
      const best = bestAt.get(at) ?? values.at(-1) ?? null;
      values.push(at <= end ? best : null);
    }
    return { name, label: group, colour, shape: "steps", values };
  };
  return chart({ x, xs, writeX, height: 300, series: runs.map(curve) });
}
