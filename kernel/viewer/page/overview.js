// A run's first view, and its settings.

/** @param {Run} run */
function overviewView(run) {
  const { head } = run;
  const known = ["dollars", "tokens", "seconds"].filter((name) => head.cost[/** @type {keyof Cost} */ (name)]);
  const [measure, measures] = switcher("Cost", /** @type {(keyof Cost)[]} */ (known.length ? known : ["seconds"]));
  return [
    h("p.goal", {}, head.settings.goal),
    cautions(run).map((text) => h("p.caution", {}, text)),
    h("div.figures", {}, figures(run)),
    h(
      "div.columns",
      {},
      card(
        "Score against proposals",
        direction(head),
        progress(run, "proposals", (candidate) => candidate.after),
      ),
      card(
        "Score against spend",
        measures,
        progress(run, measure, ({ cost }) => cost[measure] ?? 0, COSTS[measure]),
      ),
      frontCard(run),
      card("Test scores", "95% intervals", testScores(head)),
      card("Failures by kind", h("a", leadsTo({ view: "candidates" }), "All candidates"), outcomes(run)),
      card("Leaders", "Each candidate that took the lead", leaders(run)),
      card("Spend", duration(head.cost.seconds), spend(head)),
      usage(head),
    ),
  ];
}

/** @param {Head} head */
function direction({ verifier }) {
  const name = { "macro-f1": "Macro-F1 · ", script: "The task's own aggregate · " }[String(verifier.aggregate)] ?? "";
  return `${name}${verifier.direction === "minimize" ? "Lower" : "Higher"} is better`;
}

/** @param {Run} run */
function cautions(run) {
  const { head } = run;
  const saved = (/** @type {string} */ part) => document.querySelectorAll(`[id^="part-${part}-"]`).length;
  const isCut = !source().isLive && document.getElementById("part-cut");
  return [
    head.reason && `The run ${head.status}: ${head.reason}.`,
    head.verifier.shared_process && "The tests share a process with the candidate, which could forge its score.",
    head.test_openings > 1 && `The test split has been opened ${head.test_openings} times.`,
    head.baseline?.beats_initial &&
      "Always giving the commonest answer beats the initial harness, so any gain over it flatters the search.",
    head.left_out && "This file leaves out the items' expected answers.",
    isCut &&
      `To stay small, this file has the diffs and prompts of the best ${count(saved("candidate"), "candidate")}, ` +
        `and the verdicts of ${whole(saved("verdicts"))}. Run \`coevo view\` on the run to see all.`,
  ].filter(Boolean);
}

/** @param {Run} run */
function figures(run) {
  const { initial, best, baseline, budget, cost, items_done } = run.head;
  /** @type {(name: string, value: Content, ...below: Content[]) => HTMLElement} */
  const figure = (name, value, ...below) =>
    h("div.card", {}, h("h2", {}, name), h("strong", {}, value), h("span.muted", {}, ...below));
  const tested = best.test != null;
  const valid = run.candidates.filter(({ proposed, kind }) => proposed && kind === "scored").length;
  const dropped = run.candidates.filter(isDropped).length;
  const toDropped = leadsTo({ view: "candidates", kind: "dropped" });
  const toChange = { ...leadsTo({ candidate: best.id, against: 0, tab: "diff" }), "data-key": "winner" };
  const winner = run.get(best.id);
  const constant = (/** @type {Maybe} */ value) => value != null && ` · a constant scores ${score(value)}`;
  return [
    figure(
      "Best validation score",
      score(best.validation),
      `from ${score(initial.validation)} · `,
      idLink(best.id),
      !tested && constant(baseline?.validation),
      winner && failureTag(winner),
      best.id !== 0 && h("a.winner", toChange, "What it changed, and fixed"),
    ),
    figure("Its test score", score(best.test), tested ? `from ${score(initial.test)}` : "not tested", constant(baseline?.test)),
    figure(
      "Proposals",
      [whole(run.proposals), h("small", {}, ` of ${whole(budget)}`)],
      `${whole(valid)} new and valid`,
      dropped > 0 && [" · ", h("a", toDropped, `${whole(dropped)} dropped`)],
      run.head.perfect && " · ended at a perfect score",
    ),
    figure(
      "Spent",
      cost.dollars == null ? [COSTS.tokens(cost.tokens), h("small", {}, " tokens")] : dollars(cost.dollars),
      cost.dollars != null && `${COSTS.tokens(cost.tokens)} tokens `,
      `in ${duration(cost.seconds)}`,
      items_done != null && ` · ${count(items_done, "item")} done`,
    ),
  ];
}

/**
 * The chart of each candidate's score, and of the best so far. `xOf` puts a candidate on the axis called `x`.
 * @type {(run: Run, x: string, xOf: (candidate: Candidate) => number, writeX?: (x: number) => string) => Content}
 */
function progress(run, x, xOf, writeX) {
  const { candidates } = run;
  const leaders = new Map(run.head.leaders.map(({ id, validation }) => [id, validation]));
  /** @type {Maybe[]} */
  const bests = [];
  for (const { id } of candidates) bests.push(leaders.get(id) ?? bests.at(-1));
  const on = (/** @type {"train" | "validation"} */ split) =>
    candidates.map((c) => (isValid(c) ? c[split] : null) ?? null);
  /** @type {Series[]} */
  const series = [
    { label: "On training items", values: on("train"), colour: "hue-1", shape: "dots" },
    { label: "Candidate", values: on("validation"), colour: "dot", shape: "dots" },
    { label: "Best on validation", values: bests, colour: "accent", shape: "steps" },
  ];
  return chart({ x, xs: candidates.map(xOf), writeX, series, candidate: (at) => candidates[at].id });
}

/** @param {Head} head */
function testScores({ initial, best, baseline, gain, verifier }) {
  const { count: verdicts = 0, repeats = 1 } = verifier.splits.test ?? {};
  const items = verdicts / repeats;
  if (initial.test == null || best.test == null) {
    const why = items ? "The test split is opened when the search ends." : "The task has no test split.";
    return note(why, " Validation chose the best harness, so its validation score flatters it.");
  }
  const scores = [
    { label: "Initial", value: initial.test, interval: initial.test_interval, colour: "muted" },
    { label: "Best", value: best.test, interval: best.test_interval, colour: "accent" },
    ...(baseline?.test == null ? [] : [{ label: "A constant", value: baseline.test, colour: "dot" }]),
  ];
  const size = `On ${count(items, "test item")}${repeats > 1 ? `, ${repeats} times each` : ""}.`;
  const doubt = gain && gain.low <= 0 && gain.high >= 0 && " Its interval includes zero.";
  return h(
    "div.stacked",
    {},
    intervals(scores, { range: verifier.range }),
    gain && intervals([{ label: "Gain", value: gain.mean, interval: gain, colour: "accent" }], { zero: true }),
    note(size, gain && " The gain is paired, item by item.", doubt),
  );
}

/** @param {Run} run */
function outcomes(run) {
  const wasted = run.candidates.filter((c) => c.proposed && c.kind !== "scored" && !isDropped(c));
  if (!wasted.length) return note("No proposal has failed.");
  const kinds = sortBy([...groupBy(wasted, ({ kind }) => kind)], ([, all]) => all.length, true);
  const bars = kinds.map(([kind, all]) => [
    h("a", { ...leadsTo({ view: "candidates", kind }), "data-key": `kind/${kind}` }, kind),
    h("span.bar", {}, h("i", { style: { width: `${(100 * all.length) / kinds[0][1].length}%` } })),
    h("b", {}, whole(all.length)),
    h("span.muted", {}, `${Math.round((100 * all.length) / run.proposals)}%`),
  ]);
  return h("div.bars", {}, bars);
}

/** @param {Run} run */
function leaders(run) {
  return table(
    "leaders",
    [...run.head.leaders].reverse(),
    [
      { name: "Candidate", show: ({ id }) => [idLink(id), addedTag(run.get(id))] },
      numbers("Validation", ({ validation }) => validation),
      numbers("Proposals", ({ after }) => after, whole),
      numbers("Tokens", ({ cost }) => cost.tokens, whole),
    ],
    { size: 6, candidate: ({ id }) => id },
  );
}

/** @param {Head} head */
const spend = (head) =>
  table("spend", Object.entries(head.roles), [
    { name: "Role", show: ([role]) => role },
    numbers("Requests", ([, spent]) => spent.requests, whole),
    numbers("Tokens in", ([, spent]) => spent.input_tokens, whole),
    numbers("Tokens out", ([, spent]) => spent.output_tokens, whole),
    Object.values(head.roles).some((spent) => spent.trained_tokens > 0) &&
      numbers("Tokens trained", ([, spent]) => spent.trained_tokens, whole),
    head.cost.dollars != null && numbers("Dollars", ([, spent]) => spent.dollars, dollars),
  ]);

/** @param {Head} head What the initial and the best harness use on one item, where that was measured. */
function usage({ initial, best }) {
  const rows = [
    { name: "Initial", id: initial.id, used: initial.usage },
    { name: "Best", id: best.id, used: best.usage },
  ].flatMap(({ name, id, used }) => (used ? [{ name, id, ...used }] : []));
  if (!rows.length) return null;
  const mean = (/** @type {Maybe} */ value) => (value == null ? DASH : MEAN.format(value));
  const isPriced = rows.some((row) => row.dollars);
  const listed = table("usage", rows, [
    { name: "Harness", show: ({ name, id }) => [`${name} `, idLink(id)] },
    numbers("Model calls", ({ calls }) => calls, mean),
    numbers("Tokens", ({ tokens }) => tokens, mean),
    isPriced &&
      numbers(
        "Dollars",
        (row) => row.dollars,
        (value) => (value == null ? DASH : `$${mean(value)}`),
      ),
  ]);
  return card("Usage", "Mean for one validation item", h("div.usage", {}, listed));
}

/** @param {Run} run */
function settingsView({ head }) {
  /** @type {(value: any, path: string) => [string, string][]} Each leaf of `value`, under its dotted path. */
  const flat = (value, path) =>
    value?.constructor === Object
      ? Object.entries(value).flatMap(([key, inner]) => flat(inner, path ? `${path}.${key}` : key))
      : [[path, typeof value === "string" ? value : JSON.stringify(value)]];
  /** @type {(title: string, aside: string, value: any) => HTMLElement} */
  const pairs = (title, aside, value) => card(title, aside, h("div.listing", {}, facts(flat(value, ""))));
  return [
    pairs("Task", "task.toml, after the command line's changes", head.settings),
    pairs("Models", "The revision of each that was called", head.models),
    pairs("Verifier", "", head.verifier),
  ];
}
