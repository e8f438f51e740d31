// A candidate's files, and how they differ from its parent's.

/** @typedef {{name: string, text: ?string, changes: {at: number, added: number, removed: string[]}[]}} Edited */
/** @typedef {{mark: "same" | "added" | "removed", number?: number, text: string, pair?: string}} Line */

const CONTEXT_LINES = 4;
/** The most lines that are shown before a click asks for more. */
const LINES_AT_ONCE = 1500;

/** @param {string} text */
const linesOf = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);

/** @param {Edited} file */
function diffOf({ name, text, changes }) {
  const now = linesOf(text ?? "");
  /** @type {(mark: Line["mark"], from: number, to: number) => Line[]} */
  const span = (mark, from, to) => now.slice(from, to).map((text, at) => ({ mark, text, number: from + at + 1 }));
  /** @type {(from: number, to: number, before: number, after: number) => Content} */
  const context = (from, to, before, after) => {
    const same = span("same", from, to);
    if (same.length <= before + after + 2) return rowsOf(same);
    const end = same.length - after;
    return [...rowsOf(same.slice(0, before)), hidden(same.slice(before, end), "unchanged"), ...rowsOf(same.slice(end))];
  };

  let [done, added, removed] = [0, 0, 0];
  const rows = changes.flatMap((change, place) => {
    const fresh = span("added", change.at, change.at + change.added);
    /** @type {Line[]} */
    const old = change.removed.map((text) => ({ mark: "removed", text }));
    if (old.length === fresh.length)
      old.forEach((line, at) => ([line.pair, fresh[at].pair] = [fresh[at].text, line.text]));
    const above = context(done, change.at, place ? CONTEXT_LINES : 0, CONTEXT_LINES);
    [done, added, removed] = [change.at + change.added, added + fresh.length, removed + old.length];
    return [above, rowsOf([...old, ...fresh])].flat(2);
  });
  const counts = [h("span.good", {}, `+${added}`), h("span.bad", {}, `−${removed}`)];
  return listing(name, counts, [...rows, ...[context(done, now.length, CONTEXT_LINES, 0)].flat(2)]);
}

/** @param {Edited} file */
function sourceOf({ name, text }) {
  if (text == null) return listing(name, "unchanged, and too large to show", []);
  const copy = h(
    "button",
    { onclick: () => navigator.clipboard.writeText(text).then(() => fill(copy, "Copied")) },
    "Copy",
  );
  return listing(name, copy, rowsOf(linesOf(text).map((text, at) => ({ mark: "same", text, number: at + 1 }))));
}

/** @type {(name: string, aside: Content, rows: Leaf[]) => HTMLElement} */
const listing = (name, aside, rows) =>
  h("section.file", {}, h("header", {}, h("h4", {}, name), h("div.aside", {}, aside)), h("div.code", {}, rows));

/** @type {(lines: Line[]) => HTMLElement[]} */
function rowsOf(lines) {
  const row = (/** @type {Line} */ { mark, number, text, pair }) =>
    h(
      `div.${mark}`,
      { "data-number": number },
      h({ same: "span", added: "ins", removed: "del" }[mark], {}, marked(text, pair)),
    );
  const rest = lines.slice(LINES_AT_ONCE);
  return [...lines.slice(0, LINES_AT_ONCE).map(row), ...(rest.length ? [hidden(rest, "more")] : [])];
}

/** @type {(lines: Line[], what: string) => HTMLElement} A button that gives way to `lines`. */
function hidden(lines, what) {
  const button = h(
    "button",
    { onclick: () => button.replaceWith(...rowsOf(lines)) },
    count(lines.length, `${what} line`),
  );
  return button;
}

/** @type {(text: string, pair?: string) => Content} `text`, with the part marked that `pair` does not share. */
function marked(text, pair) {
  if (pair == null) return text;
  const [own, other] = [text, pair].map((line) => line.match(/\w+|./gsu) ?? []);
  const most = Math.min(own.length, other.length);
  let [start, end] = [0, 0];
  while (start < most && own[start] === other[start]) start++;
  while (start + end < most && own.at(-1 - end) === other.at(-1 - end)) end++;
  const [before, middle, after] = [[0, start], [start, own.length - end], [own.length - end]].map((ends) =>
    own.slice(...ends).join(""),
  );
  return start + end ? [before, middle && h("mark", {}, middle), after] : text;
}
