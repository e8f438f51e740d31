// EvolveNet: what each client sent back in each round, and what the gate made of it.

/** @param {Run} run */
function evolvenetView(run) {
  const byRound = (/** @type {string} */ kind) => groupBy(run.eventsOf(kind), ({ round }) => round);
  const [returned, gates] = [byRound("client"), byRound("gate")];
  const shards = run.eventsOf("shard");
  /** @type {(shard: any) => Column<number>} */
  const ofClient = ({ client }) => ({
    name: `Client ${client}`,
    show: (round) => clientCell(returned.get(round)?.find((work) => work.client === client)),
  });
  const rounds = table("rounds", [...returned.keys()].reverse(), [
    { name: "Round", order: (round) => round, show: (round) => round },
    { name: "Gate, on validation", show: (round) => gates.get(round)?.map((gate) => gateCell(run, gate)) ?? DASH },
    ...shards.map(ofClient),
  ]);

  const passed = new Set(run.eventsOf("gate").flatMap(({ accepted, candidate }) => (accepted ? [candidate] : [])));
  const mechanisms = run
    .eventsOf("merge")
    .reverse()
    .flatMap((merge) => merge.mechanisms.map((/** @type {any} */ mechanism) => ({ ...mechanism, merge })));
  const claims = table("mechanisms", mechanisms, [
    { name: "Round", show: ({ merge }) => merge.round },
    {
      name: "Merge",
      show: ({ merge }) => [idLink(merge.candidate), !passed.has(merge.candidate) && tag("refused", "bad")],
    },
    { name: "Choice", show: ({ adopted }) => (adopted ? tag("adopted", "good") : tag("rejected")) },
    { name: "Clients", show: ({ clients }) => clients.join(", ") },
    { name: "Mechanism", kind: "text", show: ({ description }) => description },
  ]);
  const clients = table("shards", shards, [
    { name: "Client", show: ({ client }) => client },
    numbers("Items", ({ items }) => items.length, whole),
    { name: "Domains", kind: "text", show: ({ domains }) => domains.join(", ") || DASH },
  ]);
  const routed = run.eventsOf("routes").at(-1);
  return [
    card("Clients and gates", "A client's scores are from its own shard", rounds),
    mechanisms.length > 0 && card("Mechanisms", "As the merger describes them", claims),
    routed && card("Routes", ["By default ", idLink(routed.default)], routes(routed.routes)),
    card("Shards", "", clients),
    additions(run),
  ];
}

/** @param {{fixed: number, broke: number}} counts */
const flips = ({ fixed, broke }) => [
  h(fixed ? "span.good" : "span.muted", {}, `${fixed} fixed`),
  h(broke ? "span.bad" : "span.muted", {}, `${broke} broken`),
];

/** @param {any} work */
function clientCell(work) {
  if (!work?.changed) return h("span.muted", {}, work ? `kept ${score(work.before)}` : DASH);
  const scores = h("div", {}, `${score(work.before)} → `, h("b", {}, score(work.after)));
  return h("div.entry", {}, scores, h("small", {}, idLink(work.candidate), flips(work)));
}

/** @type {(run: Run, gate: any) => HTMLElement} */
function gateCell(run, gate) {
  const verdict = gate.accepted ? tag("accepted", "good") : tag("refused", "bad");
  const what = `${gate.stage}${gate.attempt > 1 ? " retry" : ""} `;
  const why = gate.fault ? h("span.muted", { title: gate.fault }, run.get(gate.candidate)?.kind) : flips(gate);
  const scored = h("b", {}, score(run.get(gate.candidate)?.validation));
  return h("div.entry", {}, h("div", {}, what, scored, verdict), h("small", {}, idLink(gate.candidate), why));
}

/** @param {Record<string, any>} byDomain */
const routes = (byDomain) =>
  table("routes", Object.entries(byDomain), [
    { name: "Domain", show: ([domain]) => domain },
    { name: "Client", show: ([, { client }]) => client },
    { name: "Harness", show: ([, { candidate }]) => idLink(candidate) },
  ]);
