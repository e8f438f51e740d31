// The table of `coevo compare`, from its comparison.json.

/** @typedef {{mean: number, low: ?number, high: ?number}} SeedMean With an interval where there are several seeds. */

/**
 * @typedef {object} ComparisonRow
 * @property {string} name
 * @property {?SeedMean} initial
 * @property {?SeedMean} test
 * @property {?SeedMean} difference
 * @property {?SeedMean} validation
 * @property {number} tokens
 * @property {?number} dollars
 */

/** @typedef {{name: string, table: {task: string, budget: number, seeds: number[], rows: ComparisonRow[]}}} Comparison */

/** @param {Comparison} comparison */
function comparisonCard({ name, table: { task, budget, seeds, rows } }) {
  /** @type {(title: string, value: (row: ComparisonRow) => ?SeedMean, write: typeof score) => Column<ComparisonRow>} */
  const withInterval = (title, value, write) => ({
    ...numbers(title, (row) => value(row)?.mean),
    show(row) {
      const { mean, low, high } = value(row) ?? {};
      return [write(mean), low != null && h("span.muted", {}, ` [${write(low)}, ${write(high)}]`)];
    },
  });
  const listed = table(`comparison/${name}`, rows, [
    { name: "Row", show: (row) => row.name },
    numbers("Initial", ({ initial }) => initial?.mean),
    withInterval("Test [95%]", ({ test }) => test, score),
    withInterval("Less the first row [95%]", ({ difference }) => difference, signed),
    numbers("Validation", ({ validation }) => validation?.mean),
    numbers("Tokens", ({ tokens }) => Math.round(tokens), whole),
    rows.some((row) => row.dollars != null) && numbers("Dollars", (row) => row.dollars, dollars),
  ]);
  const about = `${task} at a budget of ${whole(budget)} · means over ${count(seeds.length, "seed")}`;
  const method = note("The difference is paired by seed. A cost is what one run would have cost without a cache.");
  return card(name ? `Comparison ${name}` : "Comparison", about, h("div.comparison", {}, listed, method));
}
