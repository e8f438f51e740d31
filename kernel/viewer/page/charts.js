// Line charts, drawn by uPlot, and intervals.

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {Maybe[]} values
 * @property {string} colour The name of a colour of the style sheet.
 * @property {"line" | "steps" | "dots"} shape
 * @property {{low: Maybe[], high: Maybe[]}} [band] A range that is shaded around it.
 */

/**
 * @typedef {object} Chart
 * @property {string} x The horizontal axis's label.
 * @property {number[]} xs Ascending.
 * @property {Series[]} series
 * @property {(x: number) => string} [writeX] Without it, `xs` are whole numbers.
 * @property {number} [height]
 * @property {(index: number) => Maybe} [candidate] What a click opens.
 */

/** The distances that ticks may have on an axis of whole numbers, and on one of seconds. */
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power));
const TIME_STEPS = [0.01, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400, 864000];
/** The style sheet has this many colours for telling things apart. */
const HUES = 8;
const MAX_TOOLTIP_LINES = 12;
const BAND_OPACITY = 0.16;

/** What to undo before the view is drawn again. */
const cleanups = /** @type {(() => void)[]} */ ([]);

/** @type {(element: HTMLElement, draw: (width: number) => void) => HTMLElement} Draws at each new width. */
function sized(element, draw) {
  let width = 0;
  const measure = () => {
    if (element.clientWidth === width) return;
    width = element.clientWidth;
    if (width > 0) draw(width);
  };
  const observer = new ResizeObserver(() => requestAnimationFrame(measure));
  observer.observe(element);
  queueMicrotask(measure);
  cleanups.push(() => observer.disconnect());
  return element;
}

/** @param {string} name Resolves a colour of the style sheet, whose variables a canvas cannot read. */
function colourOf(name) {
  const probe = document.body.appendChild(h("i", { style: { color: `var(--${name})` } }));
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return colour;
}

/** @param {number} index The colour of one of several things that are compared. */
const hue = (index) => `hue-${index % HUES}`;

/** @param {Pick<Series, "colour" | "shape">} series */
const swatch = ({ colour, shape }) => h(`i.swatch.${shape}`, { style: { color: `var(--${colour})` } });

/** @param {Chart} chart */
function chart({ x, xs, series: wanted, writeX, height = 250, candidate }) {
  const series = wanted.filter(({ values }) => values.some((value) => value != null));
  if (!series.length) return note("Nothing to plot so far.");
  const reset = h("button", { hidden: true, onclick: drawView }, "Zoom out");
  const tip = h("div.tip", { hidden: true });
  const frame = h("div", { role: "img", "aria-label": `A chart against ${x}`, style: { height: `${height}px` } });

  const updateTip = (/** @type {uPlot} */ plot) => {
    const idx = pointed(plot, xs, series);
    tip.hidden = idx == null;
    if (idx == null) return;
    const id = candidate?.(idx);
    const known = series.filter(({ values }) => values[idx] != null).slice(0, MAX_TOOLTIP_LINES);
    const lines = known.map((one) =>
      h("div", {}, swatch(one), one.label, h("b", {}, score(one.values[idx]))),
    );
    fill(tip, h("div.muted", {}, `${x}: ${(writeX ?? whole)(xs[idx])}`, id != null && ` · #${id}`), lines);
    // The tip goes on the side of the pointer that has more room.
    const left = plot.cursor.left ?? 0;
    const isRight = left > plot.over.clientWidth / 2;
    setAttributes(tip, { style: { left: `${left + (isRight ? -12 : 12)}px`, translate: isRight ? "-100%" : "0" } });
  };

  /** @type {uPlot | undefined} */
  let plot;
  const start = (/** @type {number} */ width) => {
    const grid = { stroke: colourOf("line"), width: 1 };
    const font = `12px ${getComputedStyle(document.body).fontFamily}`;
    const axis = { stroke: colourOf("muted"), font, grid, ticks: { show: false } };
    const incrs = tickSteps(writeX);
    // uPlot shades between two series, so each edge of a band is one, with no line of its own.
    const banded = series.filter(({ band }) => band);
    const edges = banded.flatMap((one) => {
      const style = { ...styled(one, xs.length), stroke: "transparent" };
      return [one.band?.high, one.band?.low].map((values) => ({ values: values ?? [], style }));
    });
    /** @type {uPlot.Options} */
    const options = {
      width,
      height,
      padding: [10, 18, 0, 0],
      legend: { show: false },
      focus: { alpha: 0.25 },
      cursor: { y: false, focus: { prox: series.length > 3 ? 12 : -1 }, drag: { x: true, y: true, uni: 30, dist: 4 } },
      scales: {
        // Of several points at the very end of the axis, uPlot would fit only the first.
        x: { time: false, range: (_, low, high) => [low, high > low ? high + 1e-9 * (high - low) : low + 1] },
        y: { range: (_, low, high) => (low || high ? uPlot.rangeNum(low, high, 0.1, true) : [0, 1]) },
      },
      axes: [
        { ...axis, size: 28, space: 70, incrs, grid: { show: false }, values: (_, at) => at.map(writeX ?? brief) },
        {
          ...axis,
          gap: 8,
          size: (_, labels) => 18 + 7 * Math.max(3, ...(labels ?? []).map((label) => label.length)),
          values: (_, at) => at.map(brief),
        },
      ],
      series: [{}, ...series.map((one) => styled(one, xs.length)), ...edges.map(({ style }) => style)],
      bands: banded.map(({ colour }, index) => {
        const upper = 1 + series.length + 2 * index;
        return { series: [upper, upper + 1], fill: colourOf(colour).replace(/\)$/, `, ${BAND_OPACITY})`) };
      }),
      hooks: { setCursor: [updateTip], setSelect: [() => (reset.hidden = false)] },
    };
    const made = new uPlot(options, [xs, ...[...series, ...edges].map(({ values }) => values)], frame);
    made.over.append(tip);
    made.over.addEventListener("click", () => {
      const index = pointed(made, xs, series);
      if (index != null) openCandidate(candidate?.(index));
    });
    cleanups.push(() => made.destroy());
    return made;
  };
  sized(frame, (width) => {
    if (plot) plot.setSize({ width, height });
    else plot = start(width);
  });

  const legend = series.map((one) => h("span.key", {}, swatch(one), one.label));
  return h("figure", {}, frame, h("figcaption", {}, legend, reset, h("span.axis", {}, x)));
}

/** @param {Chart["writeX"]} writeX The distances between ticks on such an axis, unless uPlot should choose. */
function tickSteps(writeX) {
  if (!writeX) return WHOLE_STEPS;
  return writeX === duration ? TIME_STEPS : undefined;
}

/**
 * The index of the point under the pointer. Where several have one x, it is that of the nearest dot.
 * @type {(plot: uPlot, xs: number[], series: Series[]) => Maybe}
 */
function pointed(plot, xs, series) {
  const { idx, top = 0 } = plot.cursor;
  if (idx == null) return null;
  const dots = series.filter(({ shape }) => shape === "dots");
  const y = plot.posToVal(top, "y");
  const distance = (/** @type {number} */ index) =>
    Math.min(...dots.map(({ values }) => Math.abs((values[index] ?? Infinity) - y)));
  let nearest = idx;
  for (let index = xs.indexOf(xs[idx]); xs[index] === xs[idx]; index++) {
    if (distance(index) < distance(nearest)) nearest = index;
  }
  return nearest;
}

/** @type {(series: Series, length: number) => uPlot.Series} The more points, the smaller their dots. */
function styled({ colour: name, shape }, length) {
  const stroke = colourOf(name);
  const points = { show: true, size: length > 2000 ? 2.5 : length > 150 ? 4 : 6, width: 0, fill: stroke };
  if (shape === "dots") return { stroke, points, paths: () => null };
  const line = { stroke, width: 2, spanGaps: true, points: { ...points, show: shape === "line" && length <= 60 } };
  return shape === "line" ? line : { ...line, paths: uPlot.paths.stepped?.({ align: 1 }) };
}

/**
 * Means with their intervals, on one axis.
 * @param {{label: Content, value: number, interval?: ?Interval, colour: string}[]} rows
 * @param {{zero?: boolean, range?: ?number[]}} [options] Whether to mark zero, and the scores' bounds.
 */
function intervals(rows, { zero = false, range } = {}) {
  const clamp = (/** @type {number} */ value) => (range ? Math.min(range[1], Math.max(range[0], value)) : value);
  const ends = rows.map(({ value, interval }) => [interval?.low ?? value, interval?.high ?? value].map(clamp));
  const [low, high] = extent([...ends.flat(), ...(zero ? [0] : [])]);
  // A value's position along the track, which has a margin of 4% at each end.
  const percent = (/** @type {number} */ value) => 4 + 92 * (high > low ? (value - low) / (high - low) : 0.5);
  const write = zero ? signed : score;
  const lines = rows.map(({ label, value, interval, colour }, row) => {
    const [from, to] = ends[row];
    const marks = [
      zero && h("i.zero", { style: { left: `${percent(0)}%` }, title: "No gain" }),
      h("i.whisker", { style: { left: `${percent(from)}%`, right: `${100 - percent(to)}%` } }),
      h("i.mean", { style: { left: `${percent(value)}%` } }),
    ];
    return [
      h("span", {}, label),
      h("span.track", { style: { color: `var(--${colour})` } }, marks),
      h("b", {}, write(value)),
      h("span.muted", {}, interval && interval.high > interval.low && `[${write(from)}, ${write(to)}]`),
    ];
  });
  return h("div.intervals", {}, lines);
}
