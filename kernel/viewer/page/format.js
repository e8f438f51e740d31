// Writing numbers and other values as text, and two helpers for lists.

const DASH = "–";
const WHOLE = new Intl.NumberFormat("en");
const MEAN = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @typedef {number | null | undefined} Maybe */

/** The most digits that are added to tell scores apart. What differs only beyond them is rounding. */
const MOST_EXTRA_DIGITS = 9;
/** The digits that the scores which are shown need beyond the usual ones. */
let extraDigits = 0;

/** @type {(value: number, extra: number) => string} Written as the command line writes a score. */
function withDigits(value, extra) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return value.toExponential(3 + extra);
  const decimals = 4 + extra;
  // Rust rounds a tie to the even digit, and `toFixed` rounds it up. At four decimals, the only ties that a binary
  // number can hold are the odd multiples of 1/32.
  const isTie = (size * 2 ** (decimals + 1)) % 2 === 1;
  const evenSteps = 10 ** decimals / 2;
  return (isTie ? Math.round(value * evenSteps) / evenSteps : value).toFixed(decimals);
}

/** @param {Maybe} value */
const score = (value) => (value == null ? DASH : withDigits(value, extraDigits).replace(/^-/, "−"));

/** @param {Maybe[]} values From now on, scores get the fewest digits in which those that differ look different. */
function tellApart(values) {
  const known = [...new Set(values.flatMap((value) => value ?? []))];
  const looks = (/** @type {number} */ extra) => new Set(known.map((value) => withDigits(value, extra))).size;
  const distinct = looks(MOST_EXTRA_DIGITS);
  extraDigits = 0;
  while (extraDigits < MOST_EXTRA_DIGITS && looks(extraDigits) < distinct) extraDigits++;
}

/** @param {Maybe} value */
const signed = (value) => (value != null && value > 0 ? "+" : "") + score(value);

/** @param {Maybe} value */
const whole = (value) => (value == null ? DASH : WHOLE.format(value));

/** @type {(number: number, noun: string) => string} */
const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} value For an axis. */
function brief(value) {
  const size = Math.abs(value);
  if (size !== 0 && size < 1e-4) return Number(value.toPrecision(12)).toExponential();
  const isRound = size >= 1e4 && Number(value.toPrecision(3)) === value;
  return isRound ? COMPACT.format(value) : String(Number(value.toPrecision(12)));
}

/** @param {Maybe} value */
const dollars = (value) => (value == null ? DASH : `$${value.toFixed(value < 1 ? 4 : 2)}`);

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 120) return `${Number(seconds.toPrecision(3))} s`;
  if (seconds < 7200) return `${Number((seconds / 60).toFixed(1))} min`;
  return `${Number((seconds / 3600).toFixed(1))} h`;
}

/** How each measure of cost is written on an axis. Dollars lose the zeros that trail their cents. */
const COSTS = {
  dollars: (/** @type {number} */ value) => dollars(value).replace(/(\.\d\d+?)0+$/, "$1"),
  tokens: COMPACT.format,
  seconds: duration,
};

/** @param {Maybe} gain Coloured by its sign; more is better. */
function change(gain) {
  if (!gain) return h("span.muted", {}, signed(gain));
  return h(gain > 0 ? "span.good" : "span.bad", {}, signed(gain));
}

/** @type {(value: unknown) => string} Any value as short text. A fraction loses its trailing zeros. */
function plain(value) {
  if (Array.isArray(value)) return value.map(plain).join(", ");
  if (typeof value === "number" && !Number.isInteger(value)) return score(value).replace(/(\.\d+?)0+$/, "$1");
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {number[]} values The least and the greatest, of any number of values. */
const extent = (values) =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

/**
 * @template T, K
 * @param {T[]} items
 * @param {(item: T) => K} key
 * @returns {Map<K, T[]>}
 */
function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}
