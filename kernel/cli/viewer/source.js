// Where data comes from: the parts of this file, or `coevo view`.

/**
 * @typedef {object} Source
 * @property {boolean} isLive
 * @property {() => Promise<Listed[]>} runs
 * @property {(run: Run) => Promise<News | null>} news What the run has gained, if it has changed.
 * @property {(run: Run, id: number) => Promise<Detail>} candidate
 * @property {(run: Run, sha256: string, item?: number) => Promise<Glance[]>} verdicts
 */

/** @typedef {{name: string, head?: Head, error?: string}} Listed */

/** @type {(name: string, what?: string) => Promise<any>} */
async function unpack(name, what = "this") {
  const part = document.getElementById(`part-${name}`);
  if (!part) throw new Error(`To stay small, this file leaves out ${what}. Run \`coevo view\` on the run to see all.`);
  const text = atob(part.textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @type {Source} */
const EMBEDDED = {
  isLive: false,
  runs: async () => [{ name: "" }],
  news: async () => ({ stamp: "", birth: "", head: await unpack("head"), overview: await unpack("overview") }),
  candidate: (_, id) => unpack(`candidate-${id}`, "this candidate's diff, prompts and verdicts"),
  verdicts: (_, sha256, item) =>
    item == null ? unpack(`verdicts-${sha256}`, "this candidate's verdicts") : unpack("", "this item's trace"),
};

/** @type {(route: string, question?: Record<string, any>) => Promise<any>} */
async function ask(route, question = {}) {
  const response = await fetch(`api/${route}?${new URLSearchParams(question)}`).catch(() => {
    throw new Error("`coevo view` does not answer. The page goes on when it is back.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @type {Source} */
const SERVED = {
  isLive: true,
  runs: () => ask("runs"),
  news: (run) => ask("news", { run: run.name, stamp: run.stamp, ...run.seen }),
  candidate: (run, id) => ask("candidate", { run: run.name, id }),
  verdicts: (run, sha256, item) => ask("verdicts", { run: run.name, sha256, ...(item == null ? {} : { item }) }),
};

const source = () => (document.getElementById("part-head") ? EMBEDDED : SERVED);
