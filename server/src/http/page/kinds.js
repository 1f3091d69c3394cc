// The kinds, and the targets in them that are gaining fastest.

import { read } from "./api.js";
import { h, reload } from "./dom.js";
import { counted, exact, signed } from "./format.js";
import { badge, bar, card, empty, id, select, table, targetLink } from "./parts.js";

/** @typedef {[name: string, type: string, targets: string, total: string]} Kind */

const HOTTEST = 8;
/** Each kind takes a command, so only the largest are watched together. */
const KINDS_AT_ONCE = 50;

/** @returns {Promise<Kind[]>} */
export const readKinds = async () => (await read(["KINDS"]))[0];

/** @param {string} a @param {string} b */
const descending = (a, b) => Number(BigInt(b) - BigInt(a));

export class Kinds {
  /** @type {Kind[]} */
  #kinds = [];
  /** @type {{kind: string, target: string, gain: string}[]} */
  #hottest = [];
  #chosen = "";

  async load() {
    const kinds = await readKinds();
    const largest = kinds.toSorted((a, b) => descending(a[3], b[3])).slice(0, KINDS_AT_ONCE);
    const names = this.#chosen ? [this.#chosen] : largest.map(([name]) => name);
    /** @type {[string, string][][]} */
    const lists = await read(...names.map((kind) => ["HOTTEST", kind, "LIMIT", String(HOTTEST)]));
    this.#kinds = kinds;
    this.#hottest = lists
      .flatMap((list, at) => list.map(([target, gain]) => ({ kind: names[at], target, gain })))
      .toSorted((a, b) => descending(a.gain, b.gain))
      .slice(0, HOTTEST);
  }

  drawHottest() {
    const all = this.#kinds.length > KINDS_AT_ONCE ? `${KINDS_AT_ONCE} largest kinds` : "All kinds";
    const onchange = (/** @type {{target: HTMLSelectElement}} */ event) => {
      this.#chosen = event.target.value;
      reload();
    };
    const choice = select(
      { "aria-label": "Kind", onchange },
      [["", all], ...this.#kinds.map(([name]) => /** @type {[string, string]} */ ([name, name]))],
      this.#chosen,
    );
    const list = table(
      ["Target", "Kind", "", ">Last minute"],
      this.#hottest.map(({ kind, target, gain }) => [
        `${kind} ${target}`,
        targetLink(kind, target),
        h("span.faint", {}, kind),
        bar(Number(gain) / Number(this.#hottest[0].gain)),
        signed(gain),
      ]),
    );
    const quiet = empty("All quiet", "No target has gained in the last minute.");
    return card("Hottest now", choice, this.#hottest.length > 0 ? list : quiet);
  }

  drawKinds() {
    const list = table(
      ["Kind", "Type", ">Targets", ">Total"],
      this.#kinds.map(([name, type, targets, total]) => [
        name,
        id(name),
        badge(type),
        exact(targets),
        exact(total),
      ]),
    );
    const none = empty("No kinds yet", [
      "A kind's first write makes it. Try ",
      h("code", {}, "plaudit cli LIKE post 42 user-1"),
    ]);
    const count = h("span.faint", {}, counted(this.#kinds.length, "kind"));
    return card("Kinds", count, this.#kinds.length > 0 ? list : none);
  }
}
