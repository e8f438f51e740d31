// Tables that sort, and that show one page at a time.

/**
 * @template T
 * @typedef {object} Column
 * @property {string} name
 * @property {(row: T) => Content} show
 * @property {(row: T) => Maybe | string} [order] Without it, the column does not sort.
 * @property {"number" | "text" | "line"} [kind] A text wraps, and a line is cut short.
 */

/**
 * A column of numbers.
 * @template T
 * @param {string} name
 * @param {(row: T) => Maybe} value
 * @param {(value: Maybe) => Content} [write]
 * @returns {Column<T>}
 */
const numbers = (name, value, write = score) => ({
  name,
  kind: "number",
  order: value,
  show: (row) => write(value(row)),
});

/**
 * @template T
 * @param {string} key Names the table, so that its order and its page outlive a redraw.
 * @param {T[]} rows
 * @param {(Column<T> | false)[]} wanted
 * @param {{size?: number, candidate?: (row: T) => Maybe}} [options] A click on a row opens its `candidate`.
 */
function table(key, rows, wanted, { size = 50, candidate } = {}) {
  const columns = wanted.filter((column) => column !== false);
  const { by = "", descending = true, page: asked = 0 } = chosen.get(key) ?? {};
  const order = columns.find((column) => column.name === by)?.order;
  const sorted = order ? sortBy(rows, order, descending) : rows;
  const lastPage = Math.max(0, Math.ceil(rows.length / size) - 1);
  const page = Math.min(asked, lastPage);

  const heading = (/** @type {Column<T>} */ { name, kind, order }) => {
    const onclick = () => choose(key, { by: name, descending: name !== by || !descending });
    const sort = name === by && (descending ? "descending" : "ascending");
    const state = { class: kind, scope: "col", "aria-sort": sort };
    return h("th", state, order ? h("button", { onclick, "data-key": `${key}/${name}` }, name) : name);
  };
  const line = (/** @type {T} */ row) => {
    const cells = columns.map(({ kind, show }) => h("td", { class: kind }, show(row)));
    return h("tr", { "data-candidate": candidate?.(row) }, cells);
  };
  /** @type {(label: string, to: number) => HTMLElement} */
  const pageButton = (label, to) => {
    const onclick = () => choose(key, { by, descending, page: to });
    return h("button", { onclick, disabled: to < 0 || to > lastPage, "data-key": `${key}/${label}` }, label);
  };
  const shown = sorted.slice(page * size, (page + 1) * size);
  const span = `${whole(page * size + 1)}–${whole(page * size + shown.length)} of ${whole(rows.length)}`;
  const body = h("table", {}, h("thead", {}, h("tr", {}, columns.map(heading))), h("tbody", {}, shown.map(line)));
  const buttons = [pageButton("Previous", page - 1), pageButton("Next", page + 1)];
  const pager = lastPage > 0 && h("div.pager", {}, span, buttons);
  return h("div", {}, rows.length ? h("div.scroller", { "data-key": key }, body) : note("None so far."), pager);
}

/**
 * A sorted copy of `rows`. Those without a value come last in either direction.
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => Maybe | string} order
 * @param {boolean} descending
 */
function sortBy(rows, order, descending) {
  const keyed = rows.map((row) => ({ row, key: order(row) }));
  keyed.sort(({ key: a }, { key: b }) => {
    if (a == null || b == null) return Number(a == null) - Number(b == null);
    return (a < b ? -1 : a > b ? 1 : 0) * (descending ? -1 : 1);
  });
  return keyed.map(({ row }) => row);
}
