// Validation score against the cost of an item, and the front: the harnesses that no other beats on both.

/** @typedef {{id: number, validation: number, cost: number}} Priced A harness with its cost for an item. */

/** The most harnesses of the front that are linked below its chart. */
const FRONT_LINKS = 12;

/** @param {number} value One item often costs less than a hundredth of a cent. */
const itemDollars = (value) => `$${MEAN.format(value)}`;

/** @param {Usage} usage */
function usageOf({ calls, tokens, dollars }) {
  const price = dollars ? `, ${itemDollars(dollars)}` : "";
  return `${MEAN.format(calls)} ${calls === 1 ? "call" : "calls"}, ${MEAN.format(tokens)} tokens${price}`;
}

/** @param {Run} run There is no card where no harness calls a model. */
function frontCard(run) {
  const measured = run.candidates
    .filter(isValid)
    .flatMap(({ id, validation, usage }) => (validation != null && usage ? [{ id, validation, ...usage }] : []));
  if (!measured.some(({ tokens }) => tokens > 0)) return null;
  const isPriced = measured.every(({ dollars }) => dollars != null) && measured.some(({ dollars }) => dollars);
  const harnesses = measured.map((one) => ({ ...one, cost: isPriced ? (one.dollars ?? 0) : one.tokens }));
  // This is the order of the front in `result.json`.
  harnesses.sort(
    (a, b) =>
      a.cost - b.cost ||
      a.tokens - b.tokens ||
      a.calls - b.calls ||
      run.fitness(b.validation) - run.fitness(a.validation),
  );

  const front = frontOf(run, harnesses);
  const scores = (/** @type {boolean} */ onFront) =>
    harnesses.map((harness) => (front.has(harness) === onFront ? harness.validation : null));
  const plot = chart({
    x: `${isPriced ? "dollars" : "tokens"} for an item`,
    xs: harnesses.map(({ cost }) => cost),
    writeX: isPriced ? itemDollars : WHOLE.format,
    series: [
      { label: "Candidate", values: scores(false), colour: "dot", shape: "dots" },
      { label: "Front", values: scores(true), colour: "accent", shape: "dots" },
      { label: "Best at that cost", values: scores(true), colour: "accent", shape: "steps" },
    ],
    candidate: (at) => harnesses[at].id,
  });
  const links = [...front].slice(0, FRONT_LINKS).flatMap(({ id }) => [" ", idLink(id)]);
  const more = front.size > FRONT_LINKS && ` +${front.size - FRONT_LINKS}`;
  const listed = h("p.note.front", {}, "No other harness is both better and cheaper than", links, more);
  return card("Score against the cost of an item", "On validation", plot, listed);
}

/**
 * Those of `harnesses` that score better than all before them. They come cheapest first, and then best first.
 * @type {(run: Run, harnesses: Priced[]) => Set<Priced>}
 */
function frontOf(run, harnesses) {
  const front = new Set();
  let best = -Infinity;
  for (const harness of harnesses) {
    const fitness = run.fitness(harness.validation);
    if (fitness > best) front.add(harness);
    best = Math.max(best, fitness);
  }
  return front;
}
