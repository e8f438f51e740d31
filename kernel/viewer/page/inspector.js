// The panel that shows one candidate.

/**
 * @typedef {object} CandidateDetail
 * @property {?string} sha256
 * @property {string} reason
 * @property {Record<string, number>} metrics
 * @property {Record<string, any>} details
 * @property {?{name: string, text: ?string}[]} files One that is as in the initial harness has no text.
 * @property {Record<string, any>[]} exchanges
 */

/** A longer label gets a paragraph of its own. */
const LONG_LABEL_LENGTH = 60;
const CHILDREN_SHOWN = 4;

/** @typedef {(run: Run, candidate: Candidate, detail: CandidateDetail) => Content | Promise<Content>} Tab */

/** @type {Record<string, Tab>} */
const TABS = {
  diff: changeOf,
  source: async (run, _, detail) => (await filesOf(run, detail))?.map(sourceOf) ?? note("The proposal gave no harness."),
  prompt: (run, _, detail) => conversation(run, detail, (exchanges) => exchanges.map(promptOf)),
  reply: (run, _, detail) => conversation(run, detail, (exchanges) => exchanges.map(replyOf)),
  transcript: (run, _, detail) => conversation(run, detail, transcriptOf),
  verdicts: verdictsOf,
};

/**
 * The tabs of `candidate`, and the one that is open. An agent's transcript stands in for a prompt and a reply.
 * @type {(candidate: Candidate, wanted: string) => {tabs: string[], tab: string}}
 */
function tabsOf(candidate, wanted) {
  const isAgent = ["agent", "command"].includes(candidate.labels.proposer);
  const absent = isAgent ? ["prompt", "reply"] : ["transcript"];
  const standIn = isAgent ? "transcript" : "reply";
  const tabs = Object.keys(TABS).filter((name) => !absent.includes(name));
  return { tabs, tab: absent.includes(wanted) ? standIn : wanted };
}

/** @type {(run: Run, detail: CandidateDetail, show: (exchanges: Record<string, any>[]) => Content) => Content} */
function conversation(run, { exchanges, details }, show) {
  if (exchanges.length) return show(exchanges);
  if (run.head.left_out?.prompts) return note("This file leaves out the prompts and replies, which may hold answers.");
  return note("No model was asked for it.", details.stage === "added" && " It was added with `coevo resume --add`.");
}

/** @type {(exchange: Record<string, any>, ...content: Content[]) => HTMLElement} */
const exchange = ({ role, model }, ...content) =>
  h("section.exchange", {}, h("h3", {}, role, h("span.muted", {}, model)), ...content);

/** @param {Record<string, any>} asked */
const messagesOf = (asked) => asked.messages.map((/** @type {any} */ { role, content }) => block(role, content));

/** @param {Record<string, any>} asked */
const promptOf = (asked) => exchange(asked, messagesOf(asked), block("The reply's start", asked.prefill));

/** @param {Record<string, any>} reply */
const tokensOf = ({ usage }) =>
  `${usage.estimated ? "about " : ""}${count(usage.input_tokens, "token")} in, ${whole(usage.output_tokens)} out`;

/** @param {Record<string, any>} asked */
function replyOf(asked) {
  if (!asked.reply) return exchange(asked, block("Refusal", asked.refusal));
  const { text, finish } = asked.reply;
  const prefill = h("span.muted", { title: "Given as the reply's start" }, asked.prefill);
  const reply = h("pre", { tabindex: 0 }, prefill, text);
  return exchange(
    asked,
    block("Reasoning", asked.reasoning),
    h("div.block", {}, reply),
    note(`Ended by ${finish}; ${tokensOf(asked.reply)}.`),
  );
}

/** @type {(run: Run, candidate: Candidate, wantedTab: string) => Promise<Content[]>} */
async function inspector(run, candidate, wantedTab) {
  const { tabs, tab } = tabsOf(candidate, wantedTab);
  const { id, parent, donor, train, validation, reward, usage, screening } = candidate;
  const asked = source().candidate(run, id);
  const detail = await asked.catch(() => null);
  const children = run.candidates.filter((other) => other.parent === id);
  const gain = run.gain(candidate);
  // `advisor` holds only keys of the journal. The exchanges that they name are under the prompt and the reply.
  const labels = Object.entries({ ...(detail?.details ?? candidate.labels), ...detail?.metrics, advisor: null });
  const isLong = (/** @type {[string, any]} */ [, value]) => plain(value).length > LONG_LABEL_LENGTH;
  const tabLink = (/** @type {string} */ name) =>
    h("a", { ...leadsTo({ tab: name }), "aria-current": name === tab && "true", "data-key": `tab/${name}` }, name);
  const reason = detail?.reason ?? candidate.reason;
  return [
    h(
      "header",
      {},
      h("h2", {}, id === 0 ? "The initial harness" : `Candidate ${id}`),
      kindTag(candidate),
      addedTag(candidate),
      failureTag(candidate),
      h("span.tag.accent", { id: "best-tag", hidden: id !== run.head.best.id }, "best"),
      h("a.close", { ...leadsTo(NO_CANDIDATE), "aria-label": "Close", title: "Close (Esc)" }, "×"),
    ),
    facts([
      ["Validation", validation != null && [score(validation), " ", gain != null && change(gain)]],
      ["Train", train != null && score(train)],
      ["Reward", reward != null && signed(reward)],
      ["On an item", usage != null && usage.calls > 0 && usageOf(usage)],
      ["Parent", parent != null && idLink(parent)],
      ["Donor", donor != null && idLink(donor)],
      [
        "Children",
        children.length > 0 && [
          children.slice(0, CHILDREN_SHOWN).map((child) => idLink(child.id)),
          children.length > CHILDREN_SHOWN && ` +${children.length - CHILDREN_SHOWN}`,
        ],
      ],
      ...labels
        .filter((label) => label[1] != null && !isLong(label))
        .map(([name, value]) => /** @type {[string, string]} */ ([name, plain(value)])),
    ]),
    labels.filter(isLong).map(([name, value]) => h("p.label", {}, h("b", {}, name), " ", plain(value))),
    screening
      ? h("p.label.screening", {}, "It was dropped after it scored ", seenOf(screening), ".")
      : reason && h("p.caution", {}, reason),
    h("nav", { "aria-label": "Parts of the candidate" }, tabs.map(tabLink)),
    later(asked.then((detail) => TABS[tab](run, candidate, detail))),
  ];
}
