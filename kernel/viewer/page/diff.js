// A candidate's files, and how they differ from another's.

/** @typedef {{name: string, text: string}} SourceFile */

/**
 * @typedef {object} Line
 * @property {"same" | "added" | "removed"} mark
 * @property {number} [number] Its number in the new text.
 * @property {string} text
 * @property {string} [pair] The line that it replaced, or that replaced it.
 */

const CONTEXT_LINES = 4;
/** The most lines that are shown before a click asks for more. */
const LINES_AT_ONCE = 1500;

/** @param {string} text */
const linesOf = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);

/** @type {(old: SourceFile[], fresh: SourceFile[]) => HTMLElement[]} The diff of each file whose lines differ. */
function diffsOf(old, fresh) {
  /** @type {(files: SourceFile[], name: string) => string[]} A file that is missing is empty. */
  const linesIn = (files, name) => linesOf(files.find((file) => file.name === name)?.text ?? "");
  const names = new Set([...fresh, ...old].map(({ name }) => name));
  return [...names].flatMap((name) => {
    const now = linesIn(fresh, name);
    const changes = hunksOf(linesIn(old, name), now);
    return changes.length ? [diffOf(name, now, changes)] : [];
  });
}

/** @type {(name: string, now: string[], changes: Hunk[]) => HTMLElement} */
function diffOf(name, now, changes) {
  /** @type {(mark: Line["mark"], from: number, to: number) => Line[]} */
  const span = (mark, from, to) => now.slice(from, to).map((text, at) => ({ mark, text, number: from + at + 1 }));
  /**
   * The unchanged lines in a range. All but the first `before` and the last `after` are behind a button.
   * @type {(from: number, to: number, before: number, after: number) => HTMLElement[]}
   */
  const context = (from, to, before, after) => {
    const same = span("same", from, to);
    if (same.length <= before + after + 2) return rowsOf(same);
    const end = same.length - after;
    return [...rowsOf(same.slice(0, before)), hidden(same.slice(before, end), "unchanged"), ...rowsOf(same.slice(end))];
  };

  /** @type {HTMLElement[][]} */
  const rows = [];
  let linesDone = 0;
  let added = 0;
  let removed = 0;
  for (const [index, change] of changes.entries()) {
    const fresh = span("added", change.at, change.at + change.added);
    /** @type {Line[]} */
    const old = change.removed.map((text) => ({ mark: "removed", text }));
    if (old.length === fresh.length) pairLines(old, fresh);
    rows.push(context(linesDone, change.at, index === 0 ? 0 : CONTEXT_LINES, CONTEXT_LINES));
    rows.push(rowsOf([...old, ...fresh]));
    linesDone = change.at + change.added;
    added += fresh.length;
    removed += old.length;
  }
  rows.push(context(linesDone, now.length, CONTEXT_LINES, 0));
  const counts = [h("span.good", {}, `+${added}`), h("span.bad", {}, `−${removed}`)];
  return listing(name, counts, rows.flat());
}

/** @type {(old: Line[], fresh: Line[]) => void} Tells each line of its counterpart, so changed words are marked. */
function pairLines(old, fresh) {
  for (const [index, line] of old.entries()) {
    line.pair = fresh[index].text;
    fresh[index].pair = line.text;
  }
}

/** @param {SourceFile} file */
function sourceOf({ name, text }) {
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
  const own = wordsOf(text);
  const other = wordsOf(pair);
  const most = Math.min(own.length, other.length);
  // The lines share `prefix` words at their start, and `suffix` words at their end.
  let prefix = 0;
  while (prefix < most && own[prefix] === other[prefix]) prefix++;
  let suffix = 0;
  while (prefix + suffix < most && own.at(-1 - suffix) === other.at(-1 - suffix)) suffix++;
  if (prefix + suffix === 0) return text;

  const end = own.length - suffix;
  const middle = own.slice(prefix, end).join("");
  return [own.slice(0, prefix).join(""), middle && h("mark", {}, middle), own.slice(end).join("")];
}

/** @type {(line: string) => string[]} Each word of `line`, and each other character. */
const wordsOf = (line) => line.match(/\w+|./gsu) ?? [];
