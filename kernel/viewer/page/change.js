// One candidate against another: the choice of that other, the diff, and the items that it fixed and broke.

/**
 * The candidate that `candidate` is compared with: the one that the address names, or else its parent.
 * @type {(run: Run, candidate: Candidate) => Candidate | undefined}
 */
function baseOf(run, candidate) {
  const named = run.get(Number(where().against));
  return named && named !== candidate ? named : run.get(candidate.parent);
}

/** @type {(candidate: Candidate, base: Candidate) => string} */
function nameOf(candidate, base) {
  if (base.id === 0) return "the initial harness";
  return base.id === candidate.parent ? "its parent" : `candidate ${base.id}`;
}

/** @type {(run: Run, candidate: Candidate) => HTMLElement} */
function baseChooser(run, candidate) {
  const base = baseOf(run, candidate);
  /** @type {(label: string, against: number | undefined, isChosen: boolean) => HTMLElement} */
  const option = (label, against, isChosen) =>
    h("a", { ...leadsTo({ against }), "aria-current": isChosen && "true", "data-key": `against/${label}` }, label);
  const isParent = where().against == null || base?.id !== Number(where().against);
  const onchange = (/** @type {Event} */ { target }) => {
    const input = /** @type {HTMLInputElement} */ (target);
    const exists = input.value === "" || run.get(Number(input.value));
    input.setCustomValidity(exists ? "" : "The run has no such candidate.");
    if (input.reportValidity()) go({ against: input.value || undefined });
  };
  const options = [
    option("Its parent", undefined, isParent),
    option("The initial harness", 0, !isParent && base?.id === 0),
  ];
  const input = h("input", { type: "number", min: 0, value: base?.id, onchange, "data-key": "against/any" });
  return h(
    "div.against",
    {},
    h("span.muted", {}, "Compare with"),
    candidate.parent != null && h("div.switcher", {}, options),
    h("label.muted", {}, "candidate ", input),
  );
}

/** @type {(run: Run, detail: CandidateDetail) => Promise<?SourceFile[]>} Each with its text. */
async function filesOf(run, { files }) {
  if (!files || files.every(({ text }) => text != null)) return /** @type {?SourceFile[]} */ (files);
  const initial = (await source().candidate(run, 0)).files ?? [];
  const texts = new Map(initial.map(({ name, text }) => [name, text]));
  return files.map(({ name, text }) => ({ name, text: text ?? texts.get(name) ?? "" }));
}

/** @type {Tab} The diff, and below it the items on which the two harnesses score differently. */
async function changeOf(run, candidate, detail) {
  const files = await filesOf(run, detail);
  if (!files) return whyNoHarness(detail);
  const base = baseOf(run, candidate);
  if (!base) return files.map(sourceOf);

  const chooser = baseChooser(run, candidate);
  const baseFiles = source()
    .candidate(run, base.id)
    .then((other) => filesOf(run, other));
  const old = await baseFiles.catch((/** @type {Error} */ error) => error.message);
  if (!Array.isArray(old)) return [chooser, note(old ?? `Candidate ${base.id} has no harness.`)];
  const diffs = diffsOf(old, files);
  // A report may have left the verdicts out, which the tab of verdicts explains.
  const compared = await compareVerdicts(run, candidate, detail).catch(() => null);
  const changed = compared?.rows.filter(({ move }) => move !== 0) ?? [];
  return [
    chooser,
    ...(diffs.length ? diffs : [note(`It has the same lines as ${nameOf(candidate, base)}.`)]),
    ...(compared ? verdictLists(compared, changed) : []),
  ];
}

/** @type {(detail: CandidateDetail) => Content} */
function whyNoHarness({ exchanges }) {
  if (exchanges.some(isTurn)) return [note("The agent gave no harness."), transcriptOf(exchanges)];
  const last = exchanges.at(-1);
  if (!last) return note("The proposal gave no harness.");
  return [note(last.reply ? "No edit could be applied. This was the reply." : "The request was refused."), replyOf(last)];
}
