// An agent's transcript: its opening prompt, and then each turn with its tool calls and their answers.

/** @typedef {{name: string, arguments: unknown}} ToolCall */

/** A longer argument gets a block of its own, and is left out of its call's heading. */
const SHORT_ARGUMENT_LENGTH = 80;

/** @param {Record<string, any>} asked Whether it is a turn of an agent. Such an exchange has only its new messages. */
const isTurn = (asked) => Boolean(asked.answers);

/** @param {Record<string, any>[]} exchanges */
function transcriptOf(exchanges) {
  const others = exchanges.filter((asked) => !isTurn(asked));
  const turns = exchanges.filter(isTurn);
  const [first] = turns;
  if (!first) return others.flatMap((asked) => [promptOf(asked), replyOf(asked)]);
  const setAll = (/** @type {boolean} */ open) => () =>
    transcript.querySelectorAll(".turn details").forEach((details) => details.toggleAttribute("open", open));
  const transcript = h(
    "section.transcript",
    {},
    h(
      "header",
      {},
      h("h3", {}, count(turns.length, "turn"), h("span.muted", {}, first.model)),
      h(
        "div.switcher",
        {},
        h("button", { onclick: setAll(true) }, "Unfold all"),
        h("button", { onclick: setAll(false) }, "Fold all"),
      ),
    ),
    others.length > 0 && fold("Other requests", () => others.map((asked) => [promptOf(asked), replyOf(asked)])),
    fold("Opening prompt", () => messagesOf(first)),
    first.tools &&
      fold("Tools", () => first.tools.map((/** @type {any} */ tool) => block(tool.name, tool.description))),
    turns.map(turnOf),
  );
  return transcript;
}

/** @type {(turn: Record<string, any>, index: number) => HTMLElement} */
function turnOf(turn, index) {
  const { reply, reasoning, answers } = turn;
  /** @type {ToolCall[]} */
  const calls = reply?.tool_calls ?? [];
  // The calls of a reply that was cut are not run, and its one answer says so.
  const isCut = reply?.finish === "length";
  return h(
    "div.turn",
    {},
    h("h3", {}, `Turn ${index + 1}`, reply && h("span.muted", {}, tokensOf(reply))),
    index > 0 && messagesOf(turn),
    block("Refusal", turn.refusal),
    reasoning && fold("Reasoning", () => block("", reasoning)),
    block("", reply?.text),
    isCut && h("p.caution", {}, "The reply was cut at its token limit."),
    calls.map((call, at) => callOf(call, isCut ? undefined : answers[at])),
    (isCut || calls.length === 0) && block("Answer", answers[0]),
  );
}

/** @type {(call: ToolCall, answer: string | undefined) => HTMLElement} */
function callOf(call, answer) {
  // A model may send arguments that are not an object, or not JSON at all.
  const given = call.arguments;
  const isObject = typeof given === "object" && given !== null && !Array.isArray(given);
  const texts = Object.entries(isObject ? given : { arguments: given }).map(([name, value]) => ({
    name,
    text: (typeof value === "string" ? value : JSON.stringify(value)) || "(empty)",
  }));
  const short = texts.filter(({ text }) => text.length <= SHORT_ARGUMENT_LENGTH && !text.includes("\n"));
  const heading = [
    h("b", {}, call.name),
    short.map(({ name, text }) => [" ", h("span.muted", {}, `${name} `), text]).flat(),
    h("small", {}, answer?.split("\n", 1)[0].slice(0, 2 * SHORT_ARGUMENT_LENGTH)),
  ];
  const details = fold(heading, () => [
    texts.map(({ name, text }) => block(name, text)),
    answer == null ? note("It was not run.") : block("Answer", answer || "(empty)"),
  ]);
  details.classList.add("call");
  return details;
}
