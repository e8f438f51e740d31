// Where the page's data comes from: the parts embedded in report.html, or the server of `coevo view`.

/**
 * @typedef {object} DataSource
 * @property {boolean} isLive
 * @property {() => Promise<ListedRun[]>} runs
 * @property {() => Promise<Comparison[]>} comparisons Those of the runs that were last listed.
 * @property {(run: Run) => Promise<News | null>} news What the run has gained, if it has changed.
 * @property {(run: Run, id: number) => Promise<CandidateDetail>} candidate
 * @property {(run: Run, sha256: string, item?: number) => Promise<VerdictRow[]>} verdicts
 */

/** @typedef {{name: string, head?: Head, error?: string}} ListedRun */

/** @type {(name: string, what?: string) => Promise<any>} Reads an embedded part. An error calls it `what`. */
async function unpack(name, what = "this") {
  const part = document.getElementById(`part-${name}`);
  if (!part) throw new Error(`To stay small, this file leaves out ${what}. Run \`coevo view\` on the run to see all.`);
  const text = atob(part.textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @param {string} name */
const hasPart = (name) => document.getElementById(`part-${name}`) != null;

/** @type {DataSource} */
const EMBEDDED = {
  isLive: false,
  runs: async () => (hasPart("runs") ? unpack("runs") : [{ name: "" }]),
  comparisons: async () => (hasPart("runs") ? unpack("comparisons") : []),
  news: async () => ({ stamp: "", created: "", head: await unpack("head"), overview: await unpack("overview") }),
  candidate: (_, id) => unpack(`candidate-${id}`, "this candidate's diff, prompts and verdicts"),
  verdicts(_, sha256, item) {
    // A single verdict is asked for only where the list had no room for it.
    if (item != null) return unpack(`trace-${sha256}-${item}`, "this item's trace");
    return unpack(`verdicts-${sha256}`, "this candidate's verdicts");
  },
};

/** @type {(route: string, query?: Record<string, any>) => Promise<any>} */
async function ask(route, query = {}) {
  const response = await fetch(`api/${route}?${new URLSearchParams(query)}`).catch(() => {
    throw new Error("`coevo view` does not answer. The page goes on when it is back.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @type {DataSource} */
const SERVED = {
  isLive: true,
  runs: () => ask("runs"),
  comparisons: () => ask("comparisons"),
  news: (run) => ask("news", { run: run.name, stamp: run.stamp, ...run.seen }),
  candidate: (run, id) => ask("candidate", { run: run.name, id }),
  verdicts: (run, sha256, item) => ask("verdicts", { run: run.name, sha256, ...(item == null ? {} : { item }) }),
};

const source = () => (hasPart("head") || hasPart("runs") ? EMBEDDED : SERVED);
