// Every candidate, in a table.

/** @param {Candidate} candidate The method's own labels. */
const labelsOf = ({ labels }) =>
  Object.entries(labels)
    .map(([name, value]) => `${name} ${plain(value)}`)
    .join(" · ");

/** @param {Candidate} candidate */
function notesOf(candidate) {
  if (candidate.screening) return seenOf(candidate.screening);
  return candidate.reason ?? labelsOf(candidate);
}

/** @param {Run} run The harnesses that the user added. A method's own tables list only what it proposed. */
function additions(run) {
  const added = run.candidates.filter(isAdded);
  if (!added.length) return null;
  const listed = table(
    "added",
    added,
    [
      { name: "Candidate", show: ({ id }) => idLink(id) },
      { name: "Outcome", show: kindTag },
      numbers("Validation", ({ validation }) => validation),
      numbers("Proposals", ({ after }) => after, whole),
    ],
    { candidate: ({ id }) => id },
  );
  return card("Added harnesses", "From coevo resume --add", h("div.additions", {}, listed));
}

/** @param {Run} run */
function candidatesView(run) {
  const kinds = groupBy(run.candidates, ({ kind }) => kind);
  const wanted = where().kind;
  /** @type {(kind: string | undefined, size: number) => HTMLElement} */
  const filter = (kind, size) => {
    const state = { "aria-current": kind === wanted && "true", "data-key": `filter/${kind}` };
    return h("a", { ...leadsTo({ kind }), ...state }, kind ?? "all", h("small", {}, whole(size)));
  };
  const filters = [
    filter(undefined, run.candidates.length),
    ...[...kinds].map(([kind, all]) => filter(kind, all.length)),
  ];
  const rows = wanted ? (kinds.get(wanted) ?? []) : run.candidates;
  return card(
    "Candidates",
    h("div.switcher", {}, filters),
    table(
      "candidates",
      [...rows].reverse(),
      [
        {
          name: "Id",
          order: ({ id }) => id,
          show: ({ id }) => [idLink(id), addedTag(run.get(id)), id === run.head.best.id && tag("best", "accent")],
        },
        { name: "Parent", order: ({ parent }) => parent, show: ({ parent }) => idLink(parent) },
        { name: "Outcome", order: ({ kind }) => kind, show: (row) => [kindTag(row), failureTag(row)] },
        rows.some(({ train }) => train != null) && numbers("Train", ({ train }) => train),
        numbers("Validation", ({ validation }) => validation),
        numbers("Gain", (candidate) => run.gain(candidate), change),
        numbers("Reward", ({ reward }) => reward, signed),
        { name: "Notes", kind: "line", show: notesOf },
      ],
      { candidate: ({ id }) => id },
    ),
  );
}
