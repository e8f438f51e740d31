// The address, the frame around the views, the keyboard, and following a live run.

const POLL_MILLISECONDS = 1000;
/** So many of a run's best scores get the digits that tell them apart. */
const RUNNERS_UP = 10;

/** The change to the address that closes a candidate. The next one is compared with its own parent again. */
const NO_CANDIDATE = { candidate: undefined, against: undefined, items: undefined };

/** @typedef {{key: string, title: string, build: (run: Run) => Content}} View */

/** @type {Record<string, View>} The view that only runs of one method have. */
const METHOD_VIEWS = {
  evo2: { key: "method", title: "Strategies", build: evo2View },
  openevolve: { key: "method", title: "Islands", build: openevolveView },
  evolvenet: { key: "method", title: "Clients", build: evolvenetView },
  pacevolve: { key: "method", title: "Ideas", build: pacevolveView },
};

const page = {
  /** Unset until they are first listed. */
  runs: /** @type {?ListedRun[]} */ (null),
  comparisons: /** @type {Comparison[]} */ ([]),
  /** The run that is shown, once it is read. */
  run: /** @type {?Run} */ (null),
  isPaused: false,
  /** What the view and the inspector were last drawn for. */
  view: "",
  inspected: "",
};

/** @returns {Record<string, string | undefined>} The address's keys. They decide all that is shown. */
const where = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Record<string, unknown>} changes The address with `changes`; an undefined value removes its key. */
function link(changes) {
  const entries = Object.entries({ ...where(), ...changes }).filter(([, value]) => value !== undefined);
  return `#${new URLSearchParams(entries.map(([key, value]) => [key, String(value)]))}`;
}

/** @param {Record<string, unknown>} changes */
function go(changes) {
  location.hash = link(changes);
}

/** @param {Record<string, unknown>} changes A link's attributes. A click changes the address as it is then. */
function leadsTo(changes) {
  const onclick = (/** @type {MouseEvent} */ event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    go(changes);
  };
  return { href: link(changes), onclick };
}

/** The name of the run to show, or undefined for the list of runs. */
function wantedRun() {
  // Where the folder is itself a run, its name is empty and there is no list.
  return page.runs?.[0]?.name === "" ? "" : where().run;
}

/** @type {(run: Run) => View[]} */
function viewsOf({ head }) {
  const own = !head.left_out?.prompts && METHOD_VIEWS[head.method];
  return [
    { key: "overview", title: "Overview", build: overviewView },
    { key: "lineage", title: "Lineage", build: lineageView },
    { key: "candidates", title: "Candidates", build: candidatesView },
    ...(own ? [own] : []),
    { key: "training", title: "Training", build: trainingView },
    { key: "settings", title: "Settings", build: settingsView },
  ];
}

/** @param {Run} run */
const currentView = (run) => viewsOf(run).find(({ key }) => key === where().view) ?? viewsOf(run)[0];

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
    viewsOf(run).map(({ key, title }) => {
      const state = { "aria-current": key === currentView(run).key && "page", "data-key": `view/${key}` };
      return h("a", { ...leadsTo({ view: key, kind: undefined }), ...state }, title);
    });
  const pause = () => {
    page.isPaused = !page.isPaused;
    drawTop();
  };
  const canChange = source().isLive && (!run || run.head.status === "running");
  const tools = [
    canChange && page.isPaused && tag("paused", "bad"),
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

function viewContent() {
  if (page.run) return currentView(page.run).build(page.run);
  if (page.runs && wantedRun() == null) return runsView(page.runs, page.comparisons);
  return h("p.note.waiting", {}, "Loading…");
}

function drawView() {
  const { run } = page;
  for (const cleanup of cleanups.splice(0)) cleanup();
  const isCut = run && where().view === "method" && run.eventsLeftOut > 0;
  const caution = isCut && h("p.caution", {}, `${count(run.eventsLeftOut, "older event")} are left out.`);
  fill(byId("view"), caution, viewContent());
  markSelection();
}

/** Highlights each element of the view that stands for the open candidate, and gives the first. */
function markSelection() {
  document.querySelectorAll(".selected").forEach((element) => element.classList.remove("selected"));
  const selected = document.querySelectorAll(`#view [data-candidate="${Number(where().candidate)}"]`);
  selected.forEach((element) => element.classList.add("selected"));
  return selected[0];
}

const inspected = () => page.run?.get(Number(where().candidate));

/** It is drawn only when the address asks for something else, so a live run never moves what is being read. */
async function drawInspector() {
  const panel = byId("inspector");
  const { run } = page;
  const candidate = inspected();
  const tab = Object.keys(TABS).find((name) => name === where().tab) ?? "diff";
  const { against, items } = where();
  const key = run && candidate ? JSON.stringify([run.name, run.created, candidate.id, tab, against, items]) : "";
  document.getElementById("best-tag")?.toggleAttribute("hidden", candidate?.id !== run?.head.best.id);
  if (key === page.inspected) return;
  page.inspected = key;
  const content = run && candidate ? await inspector(run, candidate, tab) : [];
  // The reader may have opened another candidate while this one loaded.
  if (key !== page.inspected) return;
  const wasHidden = panel.hidden;
  const hadFocus = panel.contains(document.activeElement);
  panel.hidden = !candidate;
  fill(panel, ...content);
  panel.scrollTop = 0;
  const selected = markSelection();
  if (selected?.closest(".tree")) selected.scrollIntoView({ block: "nearest", inline: "nearest" });
  if (!candidate && hadFocus) byId("view").focus();
  else if (candidate && (wasHidden || hadFocus) && !panel.contains(document.activeElement)) panel.focus();
}

/** The scores that a reader compares: of the harnesses that have led a run, or of each run's best. */
function shownScores() {
  const heads = page.run ? [page.run.head] : (page.runs ?? []).flatMap(({ head }) => head ?? []);
  const ofRuns = heads.flatMap(({ initial, best }) => [initial.validation, initial.test, best.validation, best.test]);
  const leaders = page.run?.head.leaders.map(({ validation }) => validation) ?? [];
  const runnersUp = page.run?.ranking().slice(-RUNNERS_UP) ?? [];
  return [...ofRuns, ...leaders, ...runnersUp];
}

/** @param {boolean} isFresh Whether the data has changed. */
function draw(isFresh) {
  const view = link({ ...NO_CANDIDATE, tab: undefined });
  if (isFresh) tellApart(shownScores());
  drawTop();
  if (isFresh || view !== page.view) drawView();
  if (view !== page.view) byId("view").scrollTop = 0;
  page.view = view;
  drawInspector();
}

/** Reads what is new of the list of runs, or of the one that is shown. It says whether anything changed. */
async function refresh() {
  if (!page.runs || wantedRun() == null) {
    const runs = await source().runs();
    const comparisons = await source().comparisons();
    const before = JSON.stringify([page.runs, page.comparisons]);
    Object.assign(page, { runs, comparisons });
    if (wantedRun() == null) return JSON.stringify([runs, comparisons]) !== before;
  }
  const name = wantedRun() ?? "";
  const run = page.run ?? new Run(name);
  const news = await source().news(run);
  if (!news || name !== wantedRun()) return false;
  if (run.created && run.created !== news.created) {
    // Another run has taken this one's folder. The next refresh reads it from its start.
    page.run = null;
    return true;
  }
  page.run = run;
  return run.update(news);
}

/** Ends the wait before the next refresh. */
let wake = () => {};

function waitForNextRefresh() {
  return new Promise((resolve) => {
    wake = () => resolve(null);
    setTimeout(wake, POLL_MILLISECONDS);
  });
}

/** Loads the data, and on a live page goes on refreshing it. */
async function follow() {
  do {
    const name = wantedRun();
    try {
      const isWatched = !page.isPaused && !document.hidden;
      const lacksData = !page.runs || (name != null && !page.run);
      if (isWatched || lacksData) {
        const hasChanged = await refresh();
        if (hasChanged) draw(true);
      }
      byId("trouble").hidden = true;
    } catch (error) {
      fill(byId("trouble"), error instanceof Error ? error.message : String(error));
      byId("trouble").hidden = false;
    }
    // If the reader has chosen another run meanwhile, it is read at once.
    if (name === wantedRun()) await waitForNextRefresh();
  } while (source().isLive);
}

function navigate() {
  const isAnother = page.run?.name !== wantedRun();
  // A pause belongs to what was being read.
  if (isAnother) Object.assign(page, { run: null, isPaused: false });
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
  const wantedKind = where().kind;
  const all = page.run?.candidates.filter(({ kind }) => wantedKind == null || kind === wantedKind) ?? [];
  const candidate = inspected();
  const index = candidate ? all.indexOf(candidate) + step : 0;
  openCandidate(all[index]?.id);
}

/** @param {Maybe} id */
function openCandidate(id) {
  if (id != null) go({ candidate: id });
}

function openFirstChild() {
  openCandidate(page.run?.candidates.find(({ parent }) => parent === inspected()?.id)?.id);
}

function closeCandidate() {
  // While the list of keys is open, Escape closes only that.
  if (!byId("keys").matches(":popover-open")) go(NO_CANDIDATE);
}

/** @type {Record<string, {label: string, action: () => void}>} */
const KEYS = {
  b: { label: "Open the best candidate", action: () => openCandidate(page.run?.head.best.id) },
  j: { label: "Open the next candidate", action: () => stepBy(1) },
  k: { label: "Open the previous candidate", action: () => stepBy(-1) },
  p: { label: "Open its parent", action: () => openCandidate(inspected()?.parent) },
  c: { label: "Open its first child", action: openFirstChild },
  Escape: { label: "Close the candidate", action: closeCandidate },
  t: { label: "Switch between light and dark", action: switchTheme },
  "?": { label: "List these keys", action: () => byId("keys").togglePopover() },
};

/** @param {KeyboardEvent} event */
function onKey({ key, ctrlKey, metaKey, altKey, target }) {
  const isTyping = target instanceof HTMLInputElement && target.type === "number";
  if (ctrlKey || metaKey || altKey || isTyping) return;
  const view = page.run && viewsOf(page.run)[Number(key) - 1];
  if (view) go({ view: view.key, kind: undefined });
  else KEYS[key]?.action();
}

/** @param {MouseEvent} event A click on a candidate's row or node opens it. */
function onClick({ target }) {
  const clicked = /** @type {Element} */ (target);
  const candidate = clicked.closest("[data-candidate]")?.getAttribute("data-candidate");
  const isSelectingText = String(getSelection()) !== "";
  if (candidate != null && !clicked.closest("a, details") && !isSelectingText) go({ candidate });
}

addEventListener("DOMContentLoaded", () => {
  const keys = Object.entries(KEYS).map(([key, { label }]) => /** @type {[string, string]} */ ([key, label]));
  document.body.append(h("div.card", { id: "keys", popover: "auto" }, facts([["1 to 6", "Choose a view"], ...keys])));
  addEventListener("hashchange", navigate);
  addEventListener("keydown", onKey);
  addEventListener("click", onClick);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(true));
  follow();
});
