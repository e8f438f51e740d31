// The lines in which two texts differ, by Myers's algorithm.

/**
 * From line `at` of the new text, counted from 0, `added` lines stand in place of `removed`.
 * @typedef {{at: number, added: number, removed: string[]}} Hunk
 */

/** Beyond this many changed lines, a diff is still right but is no longer the shortest. */
const MOST_EDITS = 2000;

/** @type {(old: string[], fresh: string[]) => Hunk[]} */
function hunksOf(old, fresh) {
  /** @type {Hunk[]} */
  const hunks = [];
  let oldAt = 0;
  let freshAt = 0;
  let sameEnd = 0;
  while (sameEnd < old.length && old.at(-1 - sameEnd) === fresh.at(-1 - sameEnd)) sameEnd++;
  const [oldStart, freshStart] = [old, fresh].map((lines) => lines.slice(0, lines.length - sameEnd));
  for (const [x, y] of [...sharedLines(oldStart, freshStart), [oldStart.length, freshStart.length]]) {
    if (x > oldAt || y > freshAt) hunks.push({ at: freshAt, added: y - freshAt, removed: old.slice(oldAt, x) });
    oldAt = x + 1;
    freshAt = y + 1;
  }
  return hunks;
}

/**
 * Some edits, after the last of which the texts agree from the old line `start` up to the lines `x` and `y`.
 * @typedef {{x: number, y: number, start: number, before: ?Path}} Path
 */

/** @type {(old: string[], fresh: string[]) => [number, number][]} The index in both of each line that stays. */
function sharedLines(old, fresh) {
  /** @type {(x: number, y: number, before: ?Path) => Path} */
  const follow = (x, y, before) => {
    const start = x;
    while (x < old.length && old[x] === fresh[y]) {
      x++;
      y++;
    }
    return { x, y, start, before };
  };
  // Each path has one more removal, and one less addition, than the one before it.
  let paths = [follow(0, 0, null)];
  const isDone = (/** @type {Path} */ { x, y }) => x >= old.length && y >= fresh.length;
  while (paths.length <= MOST_EDITS && !paths.some(isDone)) {
    paths = [...paths, null].map((adding, index) => {
      const removing = paths[index - 1];
      if (adding && (!removing || adding.x > removing.x)) return follow(adding.x, adding.y + 1, adding);
      return follow(removing.x + 1, removing.y, removing);
    });
  }

  const reach = (/** @type {Path} */ { x, y }) => Math.min(x, old.length) + Math.min(y, fresh.length);
  /** @type {[number, number][]} */
  const shared = [];
  for (let path = /** @type {?Path} */ (sortBy(paths, reach, true)[0]); path; path = path.before) {
    for (let x = path.x - 1; x >= path.start; x--) shared.push([x, x + path.y - path.x]);
  }
  return shared.reverse();
}
