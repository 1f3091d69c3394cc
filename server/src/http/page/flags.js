// The queue of flags, beside the one under review.

import { h, reload } from "./dom.js";
import { exact } from "./format.js";
import { Pager } from "./pager.js";
import { empty, id } from "./parts.js";
import { Review, ruleOf } from "./review.js";

/** @returns {import("./parts.js").View} */
export function flags() {
  const pager = new Pager(10);
  /** @type {Review[]} */
  let reviews = [];
  /** @type {Review | undefined} */
  let current;
  let chosen = "";

  async function load() {
    await pager.load("FLAGS");
    const known = new Map(reviews.map((review) => [review.flag[0], review]));
    const fresh = pager.items.map((/** @type {import("./review.js").Flag} */ flag) =>
      Object.assign(known.get(flag[0]) ?? new Review(flag), { flag }),
    );
    const shown = fresh.find(({ flag }) => flag[0] === chosen) ?? fresh.at(0);
    await shown?.load();
    [reviews, current] = [fresh, shown];
  }

  /** @param {Review} review */
  function drawEntry(review) {
    const [number, , , kind, target] = review.flag;
    const onclick = () => {
      chosen = number;
      reload();
    };
    return h(
      "button.entry",
      { type: "button", "data-key": number, "aria-current": review === current && "true", onclick },
      h("strong", {}, ruleOf(review.flag).title),
      h("span", {}, h("span.faint", {}, `${kind} `), id(target)),
      h("span.faint", {}, review.size),
    );
  }

  function draw() {
    const none = empty("Nothing to review", "Flags appear here when an abuse rule is tripped.");
    const queue = h(
      "section.card.queue",
      { "aria-label": "Open flags" },
      h(
        "header",
        {},
        h("h2", {}, "Open flags"),
        h("span.faint", {}, `${exact(pager.total)}, oldest first`),
      ),
      reviews.map(drawEntry),
      pager.draw(),
    );
    return [
      h("h1.unshown", {}, "Flags"),
      current
        ? h("div.split", {}, queue, current.draw(pager.command("FLAGS")))
        : h("div.card", {}, none),
    ];
  }

  return { live: true, load, draw };
}
