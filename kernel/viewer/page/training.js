// Rewards, and the steps that the policy took on them.

const STEP_MEASURES = { reward: "Mean reward", loss: "Loss", gradient_norm: "Gradient norm", entropy: "Entropy" };

/** @param {Run} run */
function trainingView(run) {
  const phases = [...new Set(run.steps.map(({ phase }) => phase.toUpperCase()))];
  const [shown, choice] = switcher("Phase", phases.length > 1 ? ["both", ...phases] : ["both"]);
  const steps = run.steps
    .map((step, index) => /** @type {Step} */ ({ ...step, number: index + 1 }))
    .filter(({ phase }) => shown === "both" || shown === phase.toUpperCase());
  const xs = steps.map(({ number }) => number);
  const plot = (/** @type {string[]} */ [name, title]) => {
    /** @type {(phase: string, colour: string) => Series} */
    const seriesOf = (phase, colour) => {
      const values = steps.map((step) => (step.phase === phase ? step[name] : null));
      return { label: phase.toUpperCase(), values, colour, shape: "line" };
    };
    const unit = { gradient_norm: "Before clipping", entropy: "Nats a token" }[name];
    const series = [seriesOf("sft", "hue-1"), seriesOf("rl", "accent")];
    return card(title, unit, chart({ x: "step", xs, height: 180, series }));
  };
  const listed = table("steps", steps, [
    numbers("Step", ({ number }) => number, whole),
    { name: "Phase", show: ({ phase, updated }) => [phase.toUpperCase(), !updated && tag("skipped")] },
    numbers("Proposals", ({ after }) => after, whole),
    ...Object.entries(STEP_MEASURES).map(([name, title]) => numbers(title, (/** @type {Step} */ step) => step[name])),
    numbers("Tokens", ({ tokens }) => tokens, whole),
  ]);
  const isWaiting = run.head.status === "running" && !steps.length;
  const message = isWaiting ? "No training step has been taken so far." : run.head.training.note;
  return [
    h("section", {}, h("header", {}, note(message), phases.length > 1 && h("div.aside.raised", {}, choice))),
    steps.length > 0 && h("div.columns", {}, Object.entries(STEP_MEASURES).map(plot)),
    card("Reward of each proposal", "", rewards(run)),
    steps.length > 0 && card("Steps", "", listed),
  ];
}

/** @param {Run} run */
function rewards(run) {
  const rewarded = run.candidates.filter(({ proposed, reward }) => proposed && reward != null);
  const values = rewarded.map(({ reward }) => reward ?? 0);
  const span = Math.max(8, Math.round(values.length / 20));
  const means = movingAverage(values, span);
  return chart({
    x: "proposals",
    xs: rewarded.map(({ after }) => after),
    candidate: (at) => rewarded[at].id,
    series: [
      { label: "Reward", values, colour: "dot", shape: "dots" },
      { label: `Mean of the last ${span}`, values: means, colour: "accent", shape: "line" },
    ],
  });
}

/** @type {(values: number[], span: number) => number[]} For each value, the mean of the last `span` up to it. */
function movingAverage(values, span) {
  const means = [];
  let sum = 0;
  for (const [index, value] of values.entries()) {
    const leaving = values[index - span] ?? 0;
    sum += value - leaving;
    means.push(sum / Math.min(span, index + 1));
  }
  return means;
}
