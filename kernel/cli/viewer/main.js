// The address, the frame around the views, the keyboard, and following a live run.

const POLL_MILLISECONDS = 1000;

/** @type {Record<string, [string, (run: Run) => Content]>} */
const METHOD_VIEWS = {
  evo2: ["Strategies", evo2View],
  openevolve: ["Islands", openevolveView],
  evolvenet: ["Clients", evolvenetView],
  pacevolve: ["Ideas", pacevolveView],
};

const page = {
  /** Unset until they are first listed. */
  runs: /** @type {?Listed[]} */ (null),
  /** The run that is shown, once it is read. */
  run: /** @type {?Run} */ (null),
  isPaused: false,
  /** What the view and the inspector were last drawn for. */
  view: "",
  inspected: "",
};

/** @returns {Record<string, string | undefined>} All that is shown follows from the address, so it can be shared. */
const where = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Record<string, unknown>} changes The address with `changes`; an undefined value removes its key. */
function link(changes) {
  const entries = Object.entries({ ...where(), ...changes }).filter(([, value]) => value !== undefined);
  return `#${new URLSearchParams(entries.map(([key, value]) => [key, String(value)]))}`;
}

/** @param {Record<string, unknown>} changes */
const go = (changes) => void (location.hash = link(changes));

/** @param {Record<string, unknown>} changes A link's attributes. A click changes the address as it is then. */
function leadsTo(changes) {
  const onclick = (/** @type {MouseEvent} */ event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    go(changes);
  };
  return { href: link(changes), onclick };
}

/** The name of the run to show. There is none for the list of runs. */
const wantedRun = () => (page.runs?.[0]?.name === "" ? "" : where().run);

/** @type {(run: Run) => [string, string, (run: Run) => Content][]} Each view's key, title and builder. */
function viewsOf({ head }) {
  const own = METHOD_VIEWS[head.method];
  return [
    ["overview", "Overview", overviewView],
    ["lineage", "Lineage", lineageView],
    ["candidates", "Candidates", candidatesView],
    ...(own ? [/** @type {[string, string, (run: Run) => Content]} */ (["method", ...own])] : []),
    ["training", "Training", trainingView],
    ["settings", "Settings", settingsView],
  ];
}

/** @param {Run} run */
const currentView = (run) => viewsOf(run).find(([key]) => key === where().view) ?? viewsOf(run)[0];

function drawTop() {
  const { run } = page;
  const brand = h("span.brand", {}, "coevo");
  const title = run && [
    run.name && [h("a", { href: "#", "data-key": "runs" }, "Runs"), h("span.muted", {}, "/")],
    h("h1", {}, run.name || run.head.task),
    h("span.muted", {}, `${run.head.method} · seed ${run.head.seed}`),
    statusTag(run.head),
  ];
  const tabs =
    run &&
    viewsOf(run).map(([view, name]) => {
      const state = { "aria-current": view === currentView(run)[0] && "page", "data-key": `view/${view}` };
      return h("a", { ...leadsTo({ view, kind: undefined }), ...state }, name);
    });
  const pause = () => ((page.isPaused = !page.isPaused), drawTop());
  const canChange = source().isLive && (!run || run.head.status === "running");
  const tools = [
    canChange && h("button", { onclick: pause, "data-key": "pause" }, page.isPaused ? "Follow" : "Pause"),
    h("button", { onclick: switchTheme, "data-key": "theme" }, isDark() ? "Light" : "Dark"),
    h("button", { popovertarget: "keys", "data-key": "keys" }, "Keys"),
  ];
  fill(
    byId("top"),
    h("div.title", {}, brand, title ?? h("h1", {}, "Runs")),
    h("nav", { "aria-label": "Views" }, tabs),
    h("div.tools", {}, tools),
  );
  document.title = `${run ? run.name || run.head.task : "Runs"} · coevo`;
}

function drawView() {
  const { run, runs } = page;
  mounted.splice(0).forEach((undo) => undo());
  const isCut = run && where().view === "method" && run.eventsLeftOut > 0;
  const content = run
    ? currentView(run)[2](run)
    : runs && wantedRun() == null
      ? runsView(runs)
      : h("p.note.waiting", {}, "Loading…");
  fill(byId("view"), isCut && h("p.caution", {}, `${count(run.eventsLeftOut, "older event")} are left out.`), content);
  markSelection();
}

function markSelection() {
  document.querySelectorAll(".selected").forEach((element) => element.classList.remove("selected"));
  const selected = document.querySelectorAll(`#view [data-candidate="${Number(where().candidate)}"]`);
  selected.forEach((element) => element.classList.add("selected"));
  return selected[0];
}

const inspected = () => page.run?.get(Number(where().candidate));

/** It is drawn only when the address asks for something else, so a live run never moves what is being read. */
async function drawInspector() {
  const [panel, run, candidate] = [byId("inspector"), page.run, inspected()];
  const tab = Object.keys(TABS).find((name) => name === where().tab) ?? "diff";
  const key = run && candidate ? JSON.stringify([run.name, run.birth, candidate.id, tab]) : "";
  if (key === page.inspected) return;
  page.inspected = key;
  const content = run && candidate ? await inspector(run, candidate, tab) : [];
  if (key !== page.inspected) return;
  const [wasHidden, hadFocus] = [panel.hidden, panel.contains(document.activeElement)];
  panel.hidden = !candidate;
  fill(panel, ...content);
  panel.scrollTop = 0;
  const selected = markSelection();
  if (selected?.closest(".tree")) selected.scrollIntoView({ block: "nearest", inline: "nearest" });
  if (!candidate && hadFocus) byId("view").focus();
  else if (candidate && (wasHidden || hadFocus) && !panel.contains(document.activeElement)) panel.focus();
}

/** @param {boolean} isFresh Whether the data has changed. */
function draw(isFresh) {
  const view = link({ candidate: undefined, tab: undefined });
  drawTop();
  if (isFresh || view !== page.view) drawView();
  if (view !== page.view) byId("view").scrollTop = 0;
  page.view = view;
  drawInspector();
}

/** Reads what is new of the list of runs, or of the one that is shown. */
async function refresh() {
  if (!page.runs || wantedRun() == null) {
    const [runs, before] = [await source().runs(), JSON.stringify(page.runs)];
    page.runs = runs;
    if (wantedRun() == null) return JSON.stringify(runs) !== before;
  }
  const name = wantedRun() ?? "";
  const run = page.run ?? new Run(name);
  const news = await source().news(run);
  if (!news || name !== wantedRun()) return false;
  const isAnother = run.birth && run.birth !== news.birth;
  page.run = isAnother ? null : run;
  return isAnother || run.absorb(news);
}

/** Ends the wait before the next refresh. */
let wake = () => {};

async function follow() {
  do {
    const address = wantedRun();
    try {
      const isWatched = !page.isPaused && !document.hidden;
      if ((isWatched || !page.runs || (address != null && !page.run)) && (await refresh())) draw(true);
      byId("trouble").hidden = true;
    } catch (error) {
      fill(byId("trouble"), error instanceof Error ? error.message : String(error));
      byId("trouble").hidden = false;
    }
    if (address === wantedRun())
      await new Promise((resolve) => setTimeout((wake = () => resolve(null)), POLL_MILLISECONDS));
  } while (source().isLive);
}

function navigate() {
  const isAnother = page.run?.name !== wantedRun();
  if (isAnother) page.run = null;
  draw(isAnother);
  if (isAnother) wake();
}

const isDark = () => getComputedStyle(document.documentElement).colorScheme === "dark";

function switchTheme() {
  document.documentElement.dataset.theme = isDark() ? "light" : "dark";
  draw(true);
}

/** @type {(step: number) => void} Opens the candidate that came so many after the one that is open. */
function stepBy(step) {
  const [all, candidate] = [
    page.run?.candidates.filter(({ kind }) => kind === (where().kind ?? kind)) ?? [],
    inspected(),
  ];
  show(candidate ? all[all.indexOf(candidate) + step]?.id : all[0]?.id);
}

/** @param {Maybe} candidate */
const show = (candidate) => void (candidate != null && go({ candidate }));

/** @type {Record<string, [string, () => void]>} */
const KEYS = {
  b: ["Open the best candidate", () => show(page.run?.head.best.id)],
  j: ["Open the next candidate", () => stepBy(1)],
  k: ["Open the previous candidate", () => stepBy(-1)],
  p: ["Open its parent", () => show(inspected()?.parent)],
  c: ["Open its first child", () => show(page.run?.candidates.find(({ parent }) => parent === inspected()?.id)?.id)],
  Escape: ["Close the candidate", () => byId("keys").matches(":popover-open") || go({ candidate: undefined })],
  t: ["Switch between light and dark", switchTheme],
  "?": ["List these keys", () => byId("keys").togglePopover()],
};

/** @param {KeyboardEvent} event */
function onKey({ key, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey) return;
  const view = page.run && viewsOf(page.run)[Number(key) - 1];
  if (view) go({ view: view[0], kind: undefined });
  else KEYS[key]?.[1]();
}

/** @param {MouseEvent} event A click on a candidate's row or node opens it. */
function onClick({ target }) {
  const clicked = /** @type {Element} */ (target);
  const candidate = clicked.closest("[data-candidate]")?.getAttribute("data-candidate");
  if (candidate != null && !clicked.closest("a") && !String(getSelection())) go({ candidate });
}

addEventListener("DOMContentLoaded", () => {
  const keys = Object.entries(KEYS).map(([key, [does]]) => /** @type {[string, string]} */ ([key, does]));
  document.body.append(h("div.card", { id: "keys", popover: "auto" }, facts([["1 to 6", "Choose a view"], ...keys])));
  addEventListener("hashchange", navigate);
  addEventListener("keydown", onKey);
  addEventListener("click", onClick);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(true));
  follow();
});
