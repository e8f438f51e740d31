// PACEvolve: each island's idea pool, its momentum, and what was done when it stalled.

/** @param {Run} run */
function pacevolveView(run) {
  const states = run.eventsOf("island");
  const islands = sortBy([...groupBy(states, ({ island }) => island)], ([island]) => island, false);
  const xs = [...new Set(states.map(({ step }) => step))];
  const plot = (/** @type {string} */ measure) => {
    /** @type {Series[]} */
    const series = islands.map(([island, all]) => {
      const byStep = new Map(all.map((state) => [state.step, state[measure]]));
      return {
        label: `Island ${island}`,
        values: xs.map((x) => byStep.get(x) ?? null),
        colour: hue(island),
        shape: "line",
      };
    });
    return chart({ x: "step", xs, series, height: 180 });
  };
  const stalls = run.events.filter(({ kind }) => kind === "backtrack" || kind === "crossover").reverse();
  const interventions = table(
    "interventions",
    stalls,
    [
      { name: "Step", show: ({ data }) => data.step },
      { name: "Island", show: ({ data }) => data.island },
      { name: "Action", show: ({ kind }) => tag(kind) },
      {
        name: "Detail",
        kind: "text",
        show: ({ kind, data }) =>
          kind === "backtrack"
            ? ["Went back to ", idLink(data.candidate)]
            : `Took ${count(data.ideas.length, "idea")} from island ${data.donor}`,
      },
    ],
    { size: 10 },
  );
  return [
    h("div.columns", {}, card("Each island's best", "", plot("score")), card("Momentum", "", plot("momentum"))),
    ...islands.map(([, all]) => ideaPool(run, all.at(-1))),
    card("Interventions", "When an island stalls", interventions),
    additions(run),
  ];
}

/** @type {(run: Run, state: any) => HTMLElement} */
function ideaPool(run, { island, best, pool }) {
  const experiment = (/** @type {any} */ { candidate, text, outcome, score: value }) => {
    const title = `#${candidate} · ${value == null ? outcome : score(value)} · ${text}`;
    const state = { ...leadsTo({ candidate }), "data-candidate": candidate, title, style: run.shade(value) };
    if (outcome === "dropped") return h("a.trial.dropped", state);
    return h(value == null ? "a.trial.invalid" : "a.trial", state);
  };
  /** @type {any[]} */
  const ideas = pool ?? [];
  const listed = table(`pool/${island}`, ideas, [
    { name: "Idea", order: ({ id }) => id, show: ({ id }) => id },
    numbers("Best", (idea) => idea.best),
    { name: "Experiments", show: ({ history }) => (history.length ? history.map(experiment) : DASH) },
    {
      name: "Description",
      kind: "text",
      show: ({ description, summary }) => [description, summary && h("div.muted", {}, summary)],
    },
  ]);
  return card(`Idea pool of island ${island}`, ["Its best is ", idLink(best)], listed);
}
