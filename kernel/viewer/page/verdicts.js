// What a harness did on each training and validation item.

/**
 * @typedef {object} VerdictRow
 * @property {number} item
 * @property {string} id
 * @property {string} split
 * @property {string} status
 * @property {Maybe} score
 * @property {?string} input
 * @property {string} output
 * @property {?{input: ?string, verdict: Record<string, any>}} whole
 */

/** @type {Record<number, {tone: string, arrow: string}>} How a score is shown, by the sign of its change. */
const MOVES = {
  [-1]: { tone: "bad", arrow: "▼ " },
  0: { tone: "same", arrow: "" },
  1: { tone: "good", arrow: "▲ " },
};

/** @type {(run: Run, detail: CandidateDetail) => Promise<Content>} */
async function verdictsOf(run, { sha256, parent_sha256 }) {
  if (!sha256) return note("The proposal gave no harness, so nothing ran.");
  const ofParent = parent_sha256 ? source().verdicts(run, parent_sha256) : Promise.resolve([]);
  // A report may have left the parent's verdicts out.
  const [rows, parents] = await Promise.all([source().verdicts(run, sha256), ofParent.catch(() => [])]);
  if (!rows.length) return note("It has no verdict on a listed training or validation item.");
  const before = new Map(parents.map(({ item, score }) => [item, score]));
  /** 1 where the item scored better than under the parent, -1 where worse, and else 0. */
  const moved = (/** @type {VerdictRow} */ { item, score }) =>
    before.has(item) ? Math.sign(run.fitness(score) - run.fitness(before.get(item))) || 0 : 0;

  const line = (/** @type {VerdictRow} */ row) => {
    const { tone, arrow } = MOVES[moved(row)];
    const summary = [
      h("span.muted", {}, row.id),
      h("span", {}, row.input),
      row.status === "ok" ? h("code", {}, row.output) : h("span", {}, tag(row.status, "bad")),
      h(`b.${tone}`, {}, arrow, plain(row.score ?? DASH)),
    ];
    const details = async () => {
      const [full] = row.whole ? [row] : await source().verdicts(run, sha256, row.item);
      return trace(full.whole);
    };
    return fold(summary, () => later(details()));
  };
  return [...groupBy(rows, ({ split }) => split)].map(([split, all]) => {
    const better = all.filter((row) => moved(row) > 0).length;
    const worse = all.filter((row) => moved(row) < 0).length;
    const size = `${whole(all.length)} of ${count(run.head.verifier.splits[split].count, "item")}`;
    const compared = better + worse > 0 && ` · ${better} better and ${worse} worse than its parent`;
    const names = h(
      "div.names",
      {},
      ["Item", "Input", "Output", "Score"].map((name) => h("span", {}, name)),
    );
    // What changed comes first, then what failed.
    const sorted = sortBy(all, (row) => 2 * Math.abs(moved(row)) + Number(row.status !== "ok"), true);
    return h("section.verdicts", {}, h("h3", {}, split, h("span.muted", {}, size, compared)), names, sorted.map(line));
  });
}

/** @param {VerdictRow["whole"]} detail */
function trace(detail) {
  const { input, verdict } = detail ?? { input: null, verdict: {} };
  const metrics = Object.entries(verdict.metrics ?? {}).map(
    ([name, value]) => /** @type {[string, string]} */ ([name, plain(value)]),
  );
  return [
    block("Input", input ?? ""),
    (verdict.trace ?? []).flatMap(hostCall),
    verdict.status === "ok" && block("Output", verdict.output),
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
