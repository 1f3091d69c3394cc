// A place in a list that the server gives a page at a time.

import { read } from "./api.js";
import { h, reload } from "./dom.js";
import { exact } from "./format.js";
import { button } from "./parts.js";

export class Pager {
  total = "0";
  /** @type {any[]} */
  items = [];
  /** @type {string | null} */
  #next = null;
  /** The cursor of each page up to the current one. */
  #trail = ["0"];
  /** The page that `items` is, which lags behind the trail while the next one loads. */
  #page = 1;
  #limit;

  /** @param {number} limit */
  constructor(limit) {
    this.#limit = limit;
  }

  /** The command for the current page. @param {string[]} words */
  command(...words) {
    return [...words, "LIMIT", String(this.#limit), "CURSOR", this.#trail.at(-1) ?? "0"];
  }

  /** Steps back from a page that has emptied. @param {string[]} words @returns {Promise<void>} */
  async load(...words) {
    const page = this.#trail.length;
    const [reply] = await read(this.command(...words));
    if (page !== this.#trail.length) return this.load(...words);
    [this.total, this.#next, this.items] = reply;
    this.#page = page;
    if (this.items.length === 0 && page > 1) {
      this.#trail.pop();
      await this.load(...words);
    }
  }

  draw() {
    const [page, next] = [this.#page, this.#next];
    const turn = (/** @type {string[]} */ trail) => () => {
      this.#trail = trail;
      reload();
    };
    const back = turn(this.#trail.slice(0, page - 1));
    const forth = turn([...this.#trail.slice(0, page), next ?? "0"]);
    return (
      (page > 1 || next !== null) &&
      h(
        "footer.pager",
        { "data-key": "pager" },
        h("span.faint", {}, `Page ${page} · ${exact(this.total)} in all`),
        button("Previous", back, { off: page === 1 }),
        button("Next", forth, { off: next === null }),
      )
    );
  }
}
