// One flag: the accounts behind it, and what a reviewer does about them.

import { action, isBusy, outcome, setStanding } from "./actions.js";
import { perform, read } from "./api.js";
import { h, redraw } from "./dom.js";
import { counted, moment } from "./format.js";
import { badge, id, standingBadge, targetLink, userLink } from "./parts.js";

/**
 * @typedef {[id: string, time: string, rule: string, kind: string, target: string,
 *   source: string | null, users: string[]]} Flag
 */

/** The most accounts that `FLAGS` shows of one flag: the normal first, then the held. */
const SHOWN = 100;

/** @type {Record<string, {title: string, advice: string, accuses: boolean, grows?: boolean}>} */
const RULES = {
  source_users_per_target: {
    title: "Many accounts, one source",
    advice: "These accounts liked it from one device or address. Untick any that you trust.",
    accuses: true,
    grows: true,
  },
  target_likes_per_minute: {
    title: "Spike of likes",
    advice: "These are only its latest likers, and most may be honest. Tick any that you suspect.",
    accuses: false,
  },
  user_likes_per_minute: {
    title: "Liking too fast",
    advice: "This account passed the limit on likes, which is set only to observe.",
    accuses: true,
  },
};

/** @param {Flag} flag */
export const ruleOf = ([, , rule]) => RULES[rule] ?? { title: rule, advice: "", accuses: false };

/** @param {string[]} users @returns {Promise<Map<string, string>>} */
async function standingsOf(users) {
  const standings = await read(...users.map((user) => ["STANDING", user]));
  return new Map(users.map((user, at) => [user, standings[at]]));
}

/** @param {string | undefined} now @param {"held" | "banned"} wanted */
const wouldChange = (now, wanted) => now === "normal" || (now === "held" && wanted === "banned");

export class Review {
  /** @type {Map<string, string>} */
  standings = new Map();
  /** What the reviewer ticked or unticked. @type {Map<string, boolean>} */
  #ticks = new Map();
  /** Whether the other accounts are ticked, those not shown included. */
  #rest;

  /** @param {Flag} flag */
  constructor(flag) {
    this.flag = flag;
    this.#rest = ruleOf(flag).accuses;
  }

  async load() {
    this.standings = await standingsOf(this.flag[6]);
  }

  #mayNameMore = () => ruleOf(this.flag).grows && this.flag[6].length === SHOWN;

  /** Such as `100+ accounts`. */
  get size() {
    return this.#mayNameMore() ? `${SHOWN}+ accounts` : counted(this.flag[6].length, "account");
  }

  /** @param {string} user */
  #isTicked = (user) => this.#ticks.get(user) ?? this.#rest;

  /** @param {"held" | "banned"} wanted */
  #affected(wanted) {
    const hit = (/** @type {string} */ user) => wouldChange(this.standings.get(user), wanted);
    return Array.from(this.standings.keys()).filter((user) => this.#isTicked(user) && hit(user));
  }

  /**
   * Accounts that are dealt with make way for those not shown, until none is left.
   * @param {"held" | "banned"} wanted @param {string[]} listing The command for this flag's page.
   */
  async #applyToAll(wanted, listing) {
    const done = new Set();
    let changed = 0;
    for (let users = this.#affected(wanted); users.length > 0;) {
      changed += await setStanding(users, wanted);
      users.forEach((user) => done.add(user));
      /** @type {Flag[]} */
      const flags = (await read(listing))[0][2];
      const shown = await standingsOf(flags.find(([flag]) => flag === this.flag[0])?.[6] ?? []);
      users = Array.from(shown.keys()).filter(
        (user) => !done.has(user) && wouldChange(shown.get(user), wanted),
      );
    }
    return changed;
  }

  /** @param {string} verb @param {"held" | "banned"} wanted @param {string[]} listing */
  #drawAction(verb, wanted, listing) {
    const [users, shown] = [this.#affected(wanted), Array.from(this.standings.keys())];
    const reachesUnshown =
      this.#mayNameMore() &&
      this.#rest &&
      !Array.from(this.#ticks.values()).includes(false) &&
      users.includes(shown[SHOWN - 1]);
    const whom = reachesUnshown ? `all ${this.size}` : counted(users.length, "account");
    const work = async () => {
      const changed = reachesUnshown
        ? this.#applyToAll(wanted, listing)
        : setStanding(users, wanted);
      return outcome(await changed, wanted);
    };
    return action(`flag ${this.flag[0]}`, users.length > 0 ? `${verb} ${whom}` : verb, work, {
      look: wanted === "banned" ? "danger" : "plain",
      off: users.length === 0,
    });
  }

  /** @param {string} user @param {string} standing */
  #drawAccount(user, standing) {
    const tick = h("input", {
      type: "checkbox",
      "aria-label": user,
      disabled: standing === "banned",
      checked: standing !== "banned" && this.#isTicked(user),
      onchange: () => this.#ticks.set(user, !this.#isTicked(user)) && redraw(),
    });
    const mark = standing !== "normal" && standingBadge(standing);
    return h("li", { "data-key": user }, tick, userLink(user), mark);
  }

  #drawTickAll() {
    const open = Array.from(this.standings.values()).filter((now) => now !== "banned").length;
    const ticked = this.#affected("banned").length;
    const onchange = () => {
      this.#rest = ticked < open;
      this.#ticks.clear();
      redraw();
    };
    const [checked, indeterminate] = [ticked > 0 && ticked === open, ticked > 0 && ticked < open];
    return h(
      "div.tick-all",
      {},
      h(
        "label",
        {},
        h("input", { type: "checkbox", checked, indeterminate, disabled: open === 0, onchange }),
        open === 0 ? "Nobody here is left to ban" : `${ticked} of ${open} ticked`,
      ),
      this.#mayNameMore() && h("span.faint", {}, `Showing ${SHOWN}; the flag may name more`),
    );
  }

  /** @param {string[]} listing */
  draw(listing) {
    const [number, time, rule, kind, target, source] = this.flag;
    const { title, advice, accuses } = ruleOf(this.flag);
    const dismiss = () => perform(["DISMISS", number]).then(() => `Dismissed flag ${number}.`);
    const subject = `flag ${number}`;
    return h(
      "section.card.review",
      { "data-key": number, "aria-label": `Flag ${number}` },
      h("header", {}, h("h2", {}, title), badge(rule, accuses ? "bad" : "warn")),
      h(
        "p.subject",
        {},
        h("span", {}, h("span.faint", {}, `On ${kind} `), targetLink(kind, target)),
        source !== null && h("span", {}, h("span.faint", {}, "From "), id(source)),
        h("span.faint", {}, `Flag ${number}, raised ${moment(time)}`),
      ),
      h("p.advice", {}, advice),
      this.#drawTickAll(),
      h(
        "ul.accounts",
        {},
        Array.from(this.standings, (entry) => this.#drawAccount(...entry)),
      ),
      h(
        "footer.buttons",
        {},
        this.#drawAction("Hold", "held", listing),
        this.#drawAction("Ban", "banned", listing),
        h("span.faint.grow", {}, isBusy(subject) ? "Working…" : "All their likes stop counting."),
        action(subject, "Dismiss", dismiss),
      ),
    );
  }
}
