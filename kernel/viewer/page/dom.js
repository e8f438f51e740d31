// Building elements. Text only ever becomes a text node, so nothing that a model wrote is parsed as markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Content */
/** @typedef {Record<string, any>} Attributes `on...` is a listener, and `style` an object. */

/** Characters that show as nothing, or that reorder a line. The page shows them as escapes. */
const INVISIBLE = /[\u0000-\u0008\u000b\u000c\u000e-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g;

/**
 * Adds `content` to `parent`, leaving out what is false, null or empty.
 * @template {HTMLElement | SVGElement | DocumentFragment} T
 * @param {T} parent
 * @param {Content[]} content
 */
function append(parent, content) {
  const escape = (/** @type {string} */ c) => `\\u{${c.charCodeAt(0).toString(16)}}`;
  for (const child of content.flat(2)) {
    if (child instanceof Node) parent.append(child);
    else if (child || child === 0) parent.append(String(child).replace(INVISIBLE, escape));
  }
  return parent;
}

/**
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.keys(value).forEach((key) => element.style.setProperty(key, value[key]));
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return element;
}

/**
 * An element, from a tag with its classes: `h("p.note", {}, "text")`.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Content} content
 */
function h(tag, attributes = {}, ...content) {
  const [name, ...classes] = tag.split(".");
  const element = setAttributes(document.createElement(name), { class: classes.join(" ") || null, ...attributes });
  return append(element, content);
}

/** @type {(tag: string, attributes: Attributes, ...content: Content[]) => SVGElement} */
const svg = (tag, attributes, ...content) =>
  append(setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), content);

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Replaces what `element` holds. Whatever has a `data-key` keeps its focus and its scroll position.
 * @param {HTMLElement} element
 * @param {...Content} content
 */
function fill(element, ...content) {
  const keyed = () => /** @type {HTMLElement[]} */ ([...element.querySelectorAll("[data-key]")]);
  const focused = element.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  const scrolled = new Map(keyed().map((old) => [old.dataset.key, [old.scrollLeft, old.scrollTop]]));
  const top = element.scrollTop;
  element.replaceChildren(append(document.createDocumentFragment(), content));
  // Going backwards leaves the focus on the first of several elements with one key.
  for (const fresh of keyed().reverse()) {
    const [x, y] = scrolled.get(fresh.dataset.key) ?? [0, 0];
    if (x || y) fresh.scrollTo(x, y);
    if (fresh.dataset.key === focused) fresh.focus({ preventScroll: true });
  }
  element.scrollTop = top;
}

/** What the reader has chosen in menus and tables, by key. It outlives a redraw. */
const chosen = new Map();

/** @type {(key: string, value: unknown) => void} */
function choose(key, value) {
  chosen.set(key, value);
  drawView();
}

/**
 * A row of buttons of which one is pressed. Gives that option, and the row.
 * @template {string} T
 * @param {string} label
 * @param {T[]} options The first is the default.
 * @returns {[T, HTMLElement]}
 */
function switcher(label, options) {
  const value = options.includes(chosen.get(label)) ? chosen.get(label) : options[0];
  const button = (/** @type {T} */ option) => {
    const state = { "aria-pressed": String(option === value), "data-key": `${label}/${option}` };
    return h("button", { ...state, onclick: () => choose(label, option) }, option);
  };
  if (options.length < 2) return [value, h("span", {}, value)];
  return [value, h("div.switcher", { role: "group", "aria-label": label }, options.map(button))];
}

/** @type {(title: Content, aside: Content, ...content: Content[]) => HTMLElement} */
const card = (title, aside, ...content) =>
  h("section.card", {}, h("header", {}, h("h2", {}, title), h("div.aside", {}, aside)), ...content);

/** @param {...Content} content */
const note = (...content) => h("p.note", {}, ...content);

/** @type {(text: Content, tone?: string) => HTMLElement} */
const tag = (text, tone = "plain") => h(`span.tag.${tone}`, {}, text);

/** @type {(label: Content, text: string) => Content} A labelled text, or nothing for an empty one. */
const block = (label, text) =>
  text && h("div.block", {}, label && h("h4", {}, label), h("pre", { tabindex: 0 }, text));

/** @type {(summary: Content, build: () => Content) => HTMLElement} Its content is built when it is first opened. */
function fold(summary, build) {
  const details = h("details", {}, h("summary", {}, summary));
  details.addEventListener("toggle", () => append(details, [build()]), { once: true });
  return details;
}

/** @param {[string, Content][]} pairs Those without a value are left out. */
function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    {},
    known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @type {(promise: Promise<Content>) => HTMLElement} Shows what `promise` gives, or why it gave nothing. */
function later(promise) {
  const holder = h("div", {}, h("p.note.waiting", {}, "Loading…"));
  promise.then(
    (content) => fill(holder, content),
    (error) => fill(holder, note(error.message)),
  );
  return holder;
}
