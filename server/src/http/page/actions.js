// Runs what the operator asks for, and tells how it went.

import { asFailure, perform } from "./api.js";
import { h, redraw, reload } from "./dom.js";
import { counted, sentence } from "./format.js";
import { button } from "./parts.js";

/** @typedef {"normal" | "held" | "banned"} Standing */

const NOTICE_MILLIS = 8000;
const VERBS = { normal: "Released", held: "Held", banned: "Banned" };

/** @type {Set<string>} */
const underWay = new Set();
/** @type {Set<{key: number, text: string, failed: boolean}>} */
const notices = new Set();
let noticesMade = 0;

/** @param {string} subject */
export const isBusy = (subject) => underWay.has(subject);

/** A failure stays until it is closed. @param {string} text @param {boolean} failed */
function notify(text, failed) {
  const notice = { key: ++noticesMade, text, failed };
  notices.add(notice);
  if (!failed) setTimeout(() => notices.delete(notice) && redraw(), NOTICE_MILLIS);
}

export const drawNotices = () =>
  Array.from(notices, (notice) =>
    h(
      notice.failed ? "div.notice.bad" : "div.notice",
      { "data-key": notice.key },
      h("span", {}, notice.text),
      button("Close", () => notices.delete(notice) && redraw(), { look: "quiet" }),
    ),
  );

/**
 * A button whose `work` gives a sentence about what it did. One subject has one action at a time.
 * @param {string} subject @param {string} label @param {() => Promise<string>} work
 * @param {{look?: string, off?: boolean}} options
 */
export function action(subject, label, work, { look, off } = {}) {
  const act = async (/** @type {MouseEvent} */ event) => {
    // The second half of a double click could land on the next flag's button.
    if (event.detail > 1) return;
    underWay.add(subject);
    redraw();
    try {
      notify(await work(), false);
    } catch (error) {
      const { code, message } = asFailure(error);
      const doubt = code === "DOWN" ? " It may have taken effect all the same." : "";
      notify(`${label}: ${sentence(message)}${doubt}`, true);
    }
    underWay.delete(subject);
    reload();
  };
  return button(label, act, { look, off: off || isBusy(subject) });
}

/** Gives how many changed. @param {string[]} users @param {Standing} standing */
export async function setStanding(users, standing) {
  // A hold must not undo a ban, even one made a moment ago by someone else.
  const only = standing === "held" ? ["NX"] : [];
  const replies = await perform(...users.map((user) => ["SETSTANDING", user, standing, ...only]));
  return replies.filter((reply) => reply === "1").length;
}

/** @param {number} changed @param {Standing} standing */
export const outcome = (changed, standing) => `${VERBS[standing]} ${counted(changed, "account")}.`;

/** The changes that a user with this standing is open to. @param {string} user @param {string} now */
export function standingActions(user, now) {
  /** @param {string} label @param {Standing} standing @param {string} [look] */
  const change = (label, standing, look) => {
    const work = async () => outcome(await setStanding([user], standing), standing);
    const off = now === standing || (standing === "held" && now !== "normal");
    return action(`user ${user}`, label, work, { look, off });
  };
  return h(
    "div.buttons",
    {},
    change("Release", "normal"),
    change("Hold", "held"),
    change("Ban", "banned", "danger"),
  );
}
