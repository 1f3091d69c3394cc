// The latest events of a target or a user.

import { read } from "./api.js";
import { h } from "./dom.js";
import { exact, moment, signed } from "./format.js";
import { badge, card, empty, standingBadge, table, targetLink, userLink } from "./parts.js";

/**
 * @typedef {[cursor: string, time: string, action: string, kind: string | null,
 *   target: string | null, user: string | null, delta: string | null, first: string | null,
 *   detail: string | null]} Happening
 */

const SHOWN = 15;
/** Events are not indexed, so the search goes back by these steps and no further. */
const REACHES = [1000, 10_000, 100_000, 1_000_000];

/** How many events come before a cursor. @param {string} cursor */
const place = (cursor) => BigInt(cursor.split("-")[0]);

/**
 * The last few matching events from `reach` before the end up to the place `stop`.
 * @param {string[]} filter @param {number} reach @param {bigint} stop
 */
async function scan(filter, reach, stop) {
  /** @type {Happening[]} */
  let found = [];
  for (let after = `now-${reach}`; ;) {
    /** @type {[string, Happening[]][]} */
    const [[next, events]] = await read(["EVENTS", "AFTER", after, "LIMIT", "1000", ...filter]);
    found = [...found, ...events.filter(([cursor]) => place(cursor) <= stop)].slice(-SHOWN);
    if (next === after || place(next) >= stop) return found;
    after = next;
  }
}

/** Newest first. @param {string[]} filter Such as `USER`, `7`. */
export async function recentEvents(...filter) {
  const [[end]] = await read(["EVENTS", "AFTER", "now"]);
  /** @type {Happening[]} */
  let found = [];
  for (const reach of REACHES) {
    const stop = found.length > 0 ? place(found[0][0]) - 1n : place(end);
    found = [...(await scan(filter, reach, stop)), ...found].slice(-SHOWN);
    if (found.length === SHOWN || place(end) <= reach) break;
  }
  return found.toReversed();
}

/** @param {Happening} event @param {"target" | "user"} subject Whose events these are. */
function about([, , action, kind, target, user, , , detail], subject) {
  if (action === "standing") return standingBadge(detail ?? "");
  if (action === "flag") return `number ${detail}`;
  if (subject === "target") return user !== null && userLink(user);
  return kind && target !== null && [h("span.faint", {}, `${kind} `), targetLink(kind, target)];
}

/** @param {Happening[]} events @param {"target" | "user"} subject */
export function drawEvents(events, subject) {
  const list = table(
    ["Event", subject === "target" ? "User" : "Target", ">Count", ">Time"],
    events.map((event) => {
      const [cursor, time, action, , , , delta] = event;
      return [
        cursor,
        badge(action, action === "flag" || action === "hide" ? "warn" : "plain"),
        about(event, subject),
        delta !== null && signed(delta),
        h("span.faint", {}, moment(time)),
      ];
    }),
  );
  const none = empty("None lately", `Searched the latest ${exact(Math.max(...REACHES))} events.`);
  return card("Recent events", null, events.length > 0 ? list : none);
}
