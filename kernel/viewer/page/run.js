// What the page knows of one run.

/** @typedef {{tokens: number, dollars?: number, seconds: number}} Cost */
/** @typedef {{mean: number, low: number, high: number}} Interval */
/** @typedef {{calls: number, tokens: number, dollars: ?number}} Usage */
/** @typedef {{id: number, validation: Maybe, test: Maybe, test_interval: ?Interval, usage: ?Usage}} Standing */
/** @typedef {{split: string, items: number, score: number, rival: number, rival_score: number}} Screening */

/**
 * @typedef {object} Head
 * @property {string} task
 * @property {string} method
 * @property {string} status
 * @property {?string} reason
 * @property {boolean} perfect Whether it ended early at a perfect score.
 * @property {number} seed
 * @property {number} budget
 * @property {number} candidates
 * @property {?number} proposals Known once the run has ended.
 * @property {Standing} initial
 * @property {Standing} best
 * @property {?Interval} gain
 * @property {?{validation: number, test: Maybe, beats_initial: boolean}} baseline Of the commonest answer.
 * @property {number} [items_done] The times that a harness has run on an item. Known until the run has ended.
 * @property {{answers: boolean, prompts: boolean}} [left_out] What a report that is to be shared lacks.
 * @property {number} test_openings
 * @property {{note: string}} training
 * @property {{id: number, after: number, validation: number, cost: Cost}[]} leaders
 * @property {Cost} cost
 * @property {Record<string, any>} roles
 * @property {Record<string, any>} settings
 * @property {Record<string, any>} verifier
 * @property {Record<string, string>} models
 */

/**
 * @typedef {object} Candidate
 * @property {number} id
 * @property {?number} parent
 * @property {number} [donor]
 * @property {boolean} proposed
 * @property {string} kind
 * @property {string} [reason]
 * @property {number} [train]
 * @property {number} [validation]
 * @property {number} [reward]
 * @property {Usage} [usage] On a validation item.
 * @property {Screening} [screening] What was seen of it before it was dropped.
 * @property {boolean} [has_failures] Whether it failed on any item.
 * @property {{count: number, total: number}} [failed_items]
 * @property {Record<string, any>} labels
 * @property {Cost} cost
 * @property {number} after The proposals made by then; the page counts them.
 */

/** @typedef {{after: number, kind: string, data: any}} RunEvent */
/** @typedef {{phase: string, after: number, updated: boolean, tokens: number} & Record<string, any>} Step */
/** @typedef {{candidates: Candidate[], events: RunEvent[], steps: Step[], events_left_out: number}} Lists */
/** @typedef {{stamp: string, created: string, head: Head, overview: Lists & {seen: object}}} News */

class Run {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
    this.stamp = "";
    this.created = "";
    this.seen = {};
    /** Empty until the first news. */
    this.head = /** @type {Head} */ ({});
    this.candidates = /** @type {Candidate[]} */ ([]);
    this.byId = /** @type {Map<number, Candidate>} */ (new Map());
    this.events = /** @type {RunEvent[]} */ ([]);
    this.eventsLeftOut = 0;
    this.steps = /** @type {Step[]} */ ([]);
    this.proposals = 0;
    /** The cached answer of `ranking`. */
    this.ranked = /** @type {?number[]} */ (null);
  }

  /** @param {News} news Adds it, and says whether anything that is shown has changed. */
  update({ stamp, created, head, overview }) {
    const before = JSON.stringify([this.head, this.seen]);
    Object.assign(this, { stamp, created, head, seen: overview.seen, ranked: null });
    for (const candidate of overview.candidates) {
      if (candidate.proposed) this.proposals += 1;
      candidate.after = this.proposals;
      this.candidates.push(candidate);
      this.byId.set(candidate.id, candidate);
    }
    this.events = this.events.concat(overview.events);
    this.eventsLeftOut += overview.events_left_out;
    this.steps = this.steps.concat(overview.steps);
    return before !== JSON.stringify([this.head, this.seen]);
  }

  /** @param {Maybe} value With the sign that makes more better. */
  fitness(value) {
    if (value == null) return -Infinity;
    return this.head.verifier.direction === "minimize" ? -value : value;
  }

  /** That of the best possible score. Without a range, no score falls short of it. */
  perfectFitness() {
    const { range } = this.head.verifier;
    return range ? Math.max(this.fitness(range[0]), this.fitness(range[1])) : -Infinity;
  }

  /** @param {Maybe} id */
  get(id) {
    return this.byId.get(id ?? -1);
  }

  /** @type {(kind: string) => any[]} The data of each event of one kind. */
  eventsOf = (kind) => this.events.filter((event) => event.kind === kind).map((event) => event.data);

  /** @param {Maybe} id The candidate and its ancestors, up to the initial harness. */
  ancestry(id) {
    const ancestors = /** @type {Set<Candidate>} */ (new Set());
    let candidate = this.get(id);
    while (candidate && !ancestors.has(candidate)) {
      ancestors.add(candidate);
      candidate = this.get(candidate.parent);
    }
    return ancestors;
  }

  /** @param {Candidate} candidate How much better than its parent it is, on the same split. */
  gain(candidate) {
    const parent = this.get(candidate.parent);
    if (!parent || !isValid(candidate) || candidate.validation == null || parent.validation == null) return null;
    return this.fitness(candidate.validation) - this.fitness(parent.validation);
  }

  /** The distinct validation scores, from worst to best. */
  ranking() {
    if (!this.ranked) {
      const scores = new Set(this.candidates.flatMap((candidate) => scoreOf(candidate) ?? []));
      this.ranked = [...scores].sort((a, b) => this.fitness(a) - this.fitness(b));
    }
    return this.ranked;
  }

  /** @param {Maybe} value A style that colours by rank, so that one outlier does not wash out the rest. */
  shade(value) {
    const ranked = this.ranking();
    // A binary search leaves the rank of `value` in `low`.
    let low = 0;
    let high = ranked.length - 1;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.fitness(ranked[middle]) < this.fitness(value)) low = middle + 1;
      else high = middle;
    }
    return { "--rank": `${Math.round((100 * low) / Math.max(1, ranked.length - 1))}%` };
  }
}

/** @param {Candidate} candidate */
const isValid = (candidate) => candidate.kind === "scored" || candidate.kind === "duplicate";

/** @param {Candidate} candidate Whether it ran, and screening spared it the rest of the items. That is no failure. */
const isDropped = (candidate) => candidate.kind === "dropped";

/** @param {Screening} screening What was seen of a dropped candidate, beside its rival. */
const seenOf = ({ split, items, score: own, rival, rival_score }) => [
  `${score(own)} on ${count(items, `${split === "train" ? "training" : split} item`)}, where `,
  idLink(rival),
  ` has ${score(rival_score)}`,
];

/** @param {Candidate} candidate Its validation score. Training scores are of different items, so cannot rank. */
const scoreOf = (candidate) => (isValid(candidate) ? candidate.validation : undefined);

/** @param {Candidate} candidate */
function kindTag({ kind }) {
  if (kind === "scored") return tag(kind, "good");
  return tag(kind, ["duplicate", "unchanged", "rejected", "dropped"].includes(kind) ? "plain" : "bad");
}

/** @param {Candidate} candidate A harness can have a score although it crashes on some items. */
function failureTag(candidate) {
  const { has_failures, failed_items: failed } = candidate;
  if (!has_failures || !isValid(candidate)) return null;
  return tag(`fails on ${failed ? `${failed.count} of ${failed.total}` : "some items"}`, "bad");
}

/** @param {Candidate} [candidate] Whether the user added it on resume. */
const isAdded = (candidate) => candidate?.labels.stage === "added";

/** @param {Candidate} [candidate] */
const addedTag = (candidate) => isAdded(candidate) && tag("added");

/** @param {Maybe} id A link that opens a candidate. */
const idLink = (id) =>
  id == null ? DASH : h("a.id", { ...leadsTo({ candidate: id }), "data-key": `open/${id}` }, `#${id}`);

/** @param {Run} run What the colours of scores mean. */
function shadeKey(run) {
  const ranked = run.ranking();
  return h("span.key", { title: "Colour follows rank" }, score(ranked[0]), h("i.ramp"), score(ranked.at(-1)));
}
