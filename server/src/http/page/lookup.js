// All that is known of one target or one user.

import { standingActions } from "./actions.js";
import { asFailure, may, read } from "./api.js";
import { h, reload, submitted } from "./dom.js";
import { drawEvents, recentEvents } from "./events.js";
import { exact, moment, sentence } from "./format.js";
import { readKinds } from "./kinds.js";
import { Pager } from "./pager.js";
import * as parts from "./parts.js";

const { badge, card, empty, field, id, lookupAddress, select, table } = parts;

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./kinds.js").Kind} Kind */
/** @typedef {(kinds: Kind[]) => Promise<() => Child>} Subject Loads, and gives its drawing. */

const PAGE = 15;

/** @param {Child} about @param {string} name @param {Child[]} figures */
const summary = (about, name, ...figures) =>
  h(
    "section.card.summary",
    { "aria-label": "Summary" },
    h("div.grow", {}, h("div.faint", {}, about), h("h2", {}, id(name))),
    figures,
  );

/** @param {string} label @param {Child} value */
const figure = (label, value) => h("div.figure", {}, h("div.faint", {}, label), h("b", {}, value));

/** @param {Pager} pager @param {string} heading @param {(name: string) => Child} link */
const likeList = (pager, heading, link) => [
  pager.items.length === 0
    ? empty("No likes", "There are none to list.")
    : table(
        [heading, ">Liked"],
        pager.items.map(([name, time]) => [name, link(name), h("span.faint", {}, moment(time))]),
      ),
  pager.draw(),
];

/** @param {string} kind @param {string} name @returns {Subject} */
function target(kind, name) {
  const likers = new Pager(PAGE);
  return async (kinds) => {
    const type = kinds.find(([known]) => known === kind)?.[1] ?? "likes";
    const about = [`Target in ${kind} `, badge(type)];
    if (type !== "likes") {
      const commands = ["COUNTS", ...(type === "views" ? ["UNIQUES"] : [])];
      const [[count], uniques] = await read(...commands.map((command) => [command, kind, name]));
      const viewers = uniques && figure("Unique viewers, about", exact(uniques[0]));
      return () => summary(about, name, figure("Count", exact(count)), viewers);
    }
    await likers.load("LIKERS", kind, name);
    const events = await recentEvents("KIND", kind, "TARGET", name);
    return () => [
      summary(about, name, figure("Count", exact(likers.total))),
      h(
        "div.columns",
        {},
        card("Likers", null, likeList(likers, "User", parts.userLink)),
        drawEvents(events, "target"),
      ),
    ];
  };
}

/** @param {string} name @param {string} chosen A kind, if one was chosen. @returns {Subject} */
function user(name, chosen) {
  const likes = new Pager(PAGE);
  return async (kinds) => {
    const names = kinds.filter(([, type]) => type === "likes").map(([kind]) => kind);
    const [standing, ...pages] = await read(
      ["STANDING", name],
      ...names.map((kind) => ["USERLIKES", kind, name, "LIMIT", "1"]),
    );
    const used = names
      .map((kind, at) => ({ kind, total: BigInt(pages[at][0]) }))
      .filter(({ kind, total }) => total > 0n || kind === chosen);
    const kind = chosen || used.at(0)?.kind || "";
    if (kind) await likes.load("USERLIKES", kind, name);
    const events = await recentEvents("USER", name);
    const onchange = (/** @type {{target: HTMLSelectElement}} */ event) => {
      location.hash = lookupAddress({ user: name, kind: event.target.value });
    };
    /** @type {[string, string][]} */
    const options = used.map((use) => [use.kind, `${use.kind} (${exact(use.total)})`]);
    return () => [
      summary(
        "User",
        name,
        figure("Likes", exact(used.reduce((sum, { total }) => sum + total, 0n))),
        figure("Standing", parts.standingBadge(standing)),
        may("moderate") && standingActions(name, standing),
      ),
      h(
        "div.columns",
        {},
        card(
          "Likes",
          kind && select({ "aria-label": "Kind of likes", onchange }, options, kind),
          likeList(likes, "Target", (liked) => parts.targetLink(kind, liked)),
        ),
        drawEvents(events, "user"),
      ),
    ];
  };
}

/** @param {Kind[]} kinds @param {Record<string, string>} query */
function drawForms(kinds, query) {
  const onsubmit = submitted((fields) => {
    if (location.hash === lookupAddress(fields)) reload();
    else location.hash = lookupAddress(fields);
  });
  const text = (/** @type {string} */ name) =>
    h("input", {
      name,
      value: query[name],
      required: true,
      spellcheck: "false",
      autocomplete: "off",
    });
  const kind = select(
    { name: "kind", required: true },
    kinds.map(([name]) => [name, name]),
    query.kind,
  );
  return h(
    "div.columns",
    {},
    h(
      "form.card.search",
      { onsubmit },
      field("Kind", kind),
      field("Target", text("target")),
      h("button.primary", {}, "Find target"),
    ),
    h(
      "form.card.search",
      { onsubmit },
      field("User", text("user")),
      h("button.primary", {}, "Find user"),
    ),
  );
}

/** @param {Record<string, string>} query @returns {import("./parts.js").View} */
export function lookup(query) {
  const hint = () =>
    h("div.card", {}, empty("Look something up", "Ids are matched exactly: 7 is not 007."));
  /** @type {Subject} */
  let subject = async () => hint;
  if (query.user) subject = user(query.user, query.kind);
  else if (query.kind && query.target) subject = target(query.kind, query.target);
  /** @type {Kind[]} */
  let kinds = [];
  /** @type {() => Child} */
  let drawSubject = hint;
  return {
    live: false,
    async load() {
      kinds = await readKinds();
      drawSubject = await subject(kinds).catch((error) => {
        const { code, message } = asFailure(error);
        // A malformed id is the operator's to correct, so the forms stay.
        if (code !== "ERR") throw error;
        return () => h("div.card", {}, empty("Cannot look that up", sentence(message)));
      });
    },
    draw: () => [h("h1.unshown", {}, "Look up"), drawForms(kinds, query), drawSubject()],
  };
}
