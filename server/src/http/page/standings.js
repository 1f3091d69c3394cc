// The users who are held or banned.

import { standingActions } from "./actions.js";
import { may } from "./api.js";
import { h } from "./dom.js";
import { counted, moment } from "./format.js";
import { Pager } from "./pager.js";
import { card, empty, standingBadge, table, userLink } from "./parts.js";

/** @returns {import("./parts.js").View} */
export function standings() {
  const pager = new Pager(20);
  const drawList = () =>
    table(
      ["User", "Standing", "Ends", ">"],
      pager.items.map(([user, standing, until]) => [
        user,
        userLink(user),
        standingBadge(standing),
        h("span.faint", {}, until === null ? "when released" : moment(until)),
        may("moderate") && standingActions(user, standing),
      ]),
    );
  return {
    live: true,
    load: () => pager.load("STANDINGS"),
    draw: () => [
      h("h1.unshown", {}, "Standings"),
      card(
        "Held and banned",
        h("span.faint", {}, counted(pager.total, "account")),
        pager.items.length > 0
          ? drawList()
          : empty("Nobody is held or banned", "Every user's likes count."),
        pager.draw(),
      ),
    ],
  };
}
