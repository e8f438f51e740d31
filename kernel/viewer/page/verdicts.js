// What a harness did on each training and validation item.

/**
 * @typedef {object} VerdictRow
 * @property {number} item
 * @property {string} id
 * @property {number} repeat
 * @property {string} split
 * @property {string} status
 * @property {Maybe} score
 * @property {?string} input
 * @property {string} output
 * @property {?string} answer
 * @property {?{input: ?string, answer: ?string, verdict: Record<string, any>}} whole
 */

/** @type {Record<number, {tone: string, arrow: string}>} How a score is shown, by the sign of its change. */
const MOVES = {
  [-1]: { tone: "bad", arrow: "▼ " },
  0: { tone: "same", arrow: "" },
  1: { tone: "good", arrow: "▲ " },
};

/**
 * A verdict beside that of another harness. `move` is 1 where it is better, -1 where worse, and else 0.
 * @typedef {VerdictRow & {move: number, before?: VerdictRow}} ComparedRow
 */

/** @typedef {{run: Run, sha256: string, baseName?: string, rows: ComparedRow[]}} Compared */

/** @type {Record<string, (row: ComparedRow, run: Run) => boolean>} */
const ITEM_FILTERS = {
  all: () => true,
  fixed: ({ move }) => move > 0,
  broken: ({ move }) => move < 0,
  wrong: ({ status, score }, run) => status !== "ok" || run.fitness(score) < run.perfectFitness(),
};

/** @type {(run: Run, candidate: Candidate, detail: CandidateDetail) => Promise<Compared>} */
async function compareVerdicts(run, candidate, { sha256 }) {
  if (!sha256) throw new Error("The proposal gave no harness, so nothing ran.");
  const base = baseOf(run, candidate);
  const readBase = async () => {
    const other = base && (await source().candidate(run, base.id));
    return other?.sha256 ? source().verdicts(run, other.sha256) : [];
  };
  // A report may have left the other's verdicts out.
  const [own, others] = await Promise.all([source().verdicts(run, sha256), readBase().catch(() => [])]);
  const byItem = new Map(others.map((row) => [row.item, row]));
  const rows = own.map((row) => {
    const before = byItem.get(row.item);
    const move = before ? Math.sign(run.fitness(row.score) - run.fitness(before.score)) || 0 : 0;
    return { ...row, move, before };
  });
  return { run, sha256, baseName: base && nameOf(candidate, base), rows };
}

/** @type {Tab} */
async function verdictsOf(run, candidate, detail) {
  const compared = await compareVerdicts(run, candidate, detail);
  if (!compared.rows.length) return note("It has no verdict on a listed training or validation item.");
  const wanted = Object.keys(ITEM_FILTERS).find((name) => name === where().items) ?? "all";
  const passing = (/** @type {string} */ name) => compared.rows.filter((row) => ITEM_FILTERS[name](row, run));
  const filter = (/** @type {string} */ name) => {
    const state = { "aria-current": name === wanted && "true", "data-key": `items/${name}` };
    return h("a", { ...leadsTo({ items: name }), ...state }, name, h("small", {}, whole(passing(name).length)));
  };
  const lists = verdictLists(compared, passing(wanted));
  return [
    baseChooser(run, candidate),
    h("div.against", {}, h("span.muted", {}, "Show"), h("div.switcher", {}, Object.keys(ITEM_FILTERS).map(filter))),
    ...(lists.length ? lists : [note(`No item is ${wanted}.`)]),
  ];
}

/** @type {(compared: Compared, shown: ComparedRow[]) => HTMLElement[]} A list for each split with rows to show. */
function verdictLists(compared, shown) {
  const { run, rows, baseName } = compared;
  const hasAnswers = rows.some(({ answer }) => answer != null);
  const names = ["Item", "Input", "Output", ...(hasAnswers ? ["Expected"] : []), "Score"];
  const [, longestId] = extent(shown.map((row) => itemName(row).length));
  const style = { "--id-width": `${longestId + 1}ch`, "--texts": hasAnswers ? 2 : 1 };
  return [...groupBy(shown, ({ split }) => split)].map(([split, listed]) => {
    const all = rows.filter((row) => row.split === split);
    const fixed = all.filter(({ move }) => move > 0).length;
    const broken = all.filter(({ move }) => move < 0).length;
    const size = `${whole(all.length)} of ${count(run.head.verifier.splits[split].count, "item")}`;
    const moves = fixed + broken > 0 && ` · ${fixed} fixed and ${broken} broken against ${baseName}`;
    // What changed comes first, then what failed.
    const sorted = sortBy(listed, (row) => 2 * Math.abs(row.move) + Number(row.status !== "ok"), true);
    return h(
      "section.verdicts",
      { style },
      h("h3", {}, split, h("span.muted", {}, size, moves)),
      h(
        "div.names",
        {},
        names.map((name) => h("span", {}, name)),
      ),
      sorted.map((row) => verdictLine(compared, row, hasAnswers)),
    );
  });
}

/** @param {VerdictRow} row */
const itemName = ({ id, repeat }) => (repeat ? `${id} (${repeat + 1})` : id);

/** @type {(compared: Compared, row: ComparedRow, hasAnswers: boolean) => HTMLElement} */
function verdictLine({ run, sha256, baseName }, row, hasAnswers) {
  const { tone, arrow } = MOVES[row.move];
  const { before } = row;
  const summary = [
    h("span.muted.item", {}, itemName(row)),
    h("span", {}, row.input),
    row.status === "ok" ? h("code", {}, row.output) : h("span", {}, tag(row.status, "bad")),
    hasAnswers && h("code.expected", {}, row.answer),
    h(`b.${tone}`, {}, arrow, plain(row.score ?? DASH)),
  ];
  const details = async () => {
    const [full] = row.whole ? [row] : await source().verdicts(run, sha256, row.item);
    const earlier = before?.status === "ok" ? before.output : before?.status;
    return trace(full.whole, row.move !== 0 && block(`From ${baseName}`, earlier ?? ""));
  };
  return fold(summary, () => later(details()));
}

/** @type {(detail: VerdictRow["whole"], earlierOutput: Content) => Content[]} */
function trace(detail, earlierOutput) {
  const { input, answer, verdict } = detail ?? { input: null, answer: null, verdict: {} };
  const metrics = Object.entries(verdict.metrics ?? {}).map(
    ([name, value]) => /** @type {[string, string]} */ ([name, plain(value)]),
  );
  return [
    block("Input", input ?? ""),
    (verdict.trace ?? []).flatMap(hostCall),
    verdict.status === "ok" && block("Output", verdict.output),
    block("Expected", answer ?? ""),
    earlierOutput,
    block("Feedback", verdict.feedback),
    block("Standard output", verdict.stdout),
    block("Standard error", verdict.stderr),
    Object.entries(verdict.artifacts ?? {}).map(artifact),
    facts([["Score", score(verdict.score)], ["Fuel", verdict.fuel > 0 && whole(verdict.fuel)], ...metrics]),
  ];
}

/** @type {(event: Record<string, any>) => Content[]} */
function hostCall(event) {
  switch (event.call) {
    case "chat":
      return [block(`Asked the ${event.model}`, event.prompt), block(`Reply (${event.finish})`, event.reply || " ")];
    case "run":
      return [
        block("Ran a solver", event.source),
        ...(event.stdin ? [block("Its standard input", event.stdin)] : []),
        block(`Result (${event.ran.status})`, event.ran.stdout + event.ran.stderr || " "),
      ];
    case "tool":
      return [block(`Called ${event.name}`, event.args), block("Result", event.result)];
    case "note":
      return [block("Note", event.text)];
    default:
      return [block(event.call, plain(event.error ?? event))];
  }
}

/** @param {[string, any]} artifact A drawing is shown as an image, which can run and load nothing. */
function artifact([name, text]) {
  if (!name.endsWith(".svg")) return block(name, text);
  const src = `data:image/svg+xml,${encodeURIComponent(text)}`;
  return h("div.block", {}, h("h4", {}, name), h("img", { src, alt: name }));
}
