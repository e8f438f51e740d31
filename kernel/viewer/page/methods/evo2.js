// Evo2: the strategy library, and the Reflector's choices.

/** @param {Run} run */
function evo2View(run) {
  const reflections = run.eventsOf("reflection").reverse();
  const borrowed = groupBy(reflections, ({ donor }) => donor);
  const library = table(
    "strategies",
    sortBy(run.eventsOf("strategy"), (strategy) => run.fitness(strategy.score), true),
    [
      { name: "Source", show: ({ id }) => idLink(id) },
      numbers("Score", (strategy) => strategy.score),
      numbers("Borrowed", ({ id }) => borrowed.get(id)?.length ?? 0, whole),
      { name: "How it works", kind: "text", show: ({ description }) => description },
    ],
    { size: 10, candidate: ({ id }) => id },
  );
  const actionOf = (/** @type {any} */ { action, refused }) => action ?? (refused ? "refused" : "malformed");
  const tally = [...groupBy(reflections, actionOf)].map(([action, all]) => `${whole(all.length)} ${action}`);
  const failure = (/** @type {any} */ asked) => fold("The reply and its prompt", () => [replyOf(asked), promptOf(asked)]);
  const choices = table("reflections", reflections, [
    { name: "On", show: ({ candidate }) => idLink(candidate) },
    {
      name: "Action",
      order: actionOf,
      show: (row) => [tag(actionOf(row), row.action ? "plain" : "bad"), row.donor != null && idLink(row.donor)],
    },
    { name: "Child", show: ({ child }) => idLink(child) },
    numbers("Reward", ({ reward }) => reward, change),
    { name: "Directive", kind: "text", show: ({ directive, asked }) => (asked ? failure(asked) : directive) },
  ]);
  return [card("Strategy library", "", library), card("Reflections", tally.join(" · "), choices), additions(run)];
}
