// The pieces that views are made of.

import { h } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @typedef {object} View
 * @property {() => Promise<void>} load Reads what it shows.
 * @property {() => Child} draw Called only once `load` has succeeded.
 * @property {boolean} live Whether to load again and again.
 */

/** What would be invisible, or would reorder its neighbours. A lone inner space is neither. */
const UNSEEN = /((?! )[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}]|^ | $| (?= ))/u;

/** An id, as the caller sent it, such that it cannot pass for another. @param {string} text */
export function id(text) {
  const marked = text.split(UNSEEN).map((piece, position) => {
    if (position % 2 === 0) return piece;
    const point = piece.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    return h("span.unseen", {}, `U+${point}`);
  });
  return h("bdi.id", {}, marked);
}

/** @param {Record<string, string>} query */
export const lookupAddress = (query) => `#lookup?${new URLSearchParams(query)}`;

/** @param {string} user */
export const userLink = (user) => h("a", { href: lookupAddress({ user }) }, id(user));

/** @param {string} kind @param {string} target */
export const targetLink = (kind, target) =>
  h("a", { href: lookupAddress({ kind, target }) }, id(target));

/** @param {string} text @param {"good" | "warn" | "bad" | "plain"} tone */
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, {}, text);

/** @param {string} standing */
export const standingBadge = (standing) =>
  badge(standing, standing === "banned" ? "bad" : standing === "held" ? "warn" : "plain");

/** @param {string} title @param {Child} aside @param {Child[]} content */
export const card = (title, aside, ...content) =>
  h("section.card", { "aria-label": title }, h("header", {}, h("h2", {}, title), aside), content);

/** @param {string} title @param {Child} hint */
export const empty = (title, hint) => h("div.empty", {}, h("strong", {}, title), h("p", {}, hint));

/** @param {[label: string, value: Child][]} pairs */
export const facts = (...pairs) =>
  h(
    "dl.facts",
    {},
    pairs.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))),
  );

/**
 * A heading that starts with `>` is aligned to the right, as are its cells.
 * @param {string[]} headings @param {[key: string, ...cells: Child[]][]} rows
 */
export function table(headings, rows) {
  const side = headings.map((heading) => (heading.startsWith(">") ? ".right" : ""));
  const head = headings.map((text, at) => h(`th${side[at]}`, {}, text.replace(/^>/, "")));
  const body = rows.map(([key, ...cells]) =>
    h(
      "tr",
      { "data-key": key },
      cells.map((cell, at) => h(`td${side[at]}`, {}, cell)),
    ),
  );
  return h(
    "div.scroll",
    {},
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
  );
}

/** @param {number} share From 0 to 1. */
export const bar = (share) =>
  h(
    "svg.bar",
    { "aria-hidden": "true" },
    h("rect", { width: `${Math.min(1, share) * 100}%`, height: "100%", rx: 3 }),
  );

/**
 * It is never `disabled`, which would drop the keyboard's focus.
 * @param {string} label @param {(event: MouseEvent) => unknown} act
 * @param {{look?: string, off?: boolean}} options
 */
export const button = (label, act, { look = "plain", off = false } = {}) =>
  h(
    `button.${look}`,
    { type: "button", "aria-disabled": off && "true", onclick: (event) => off || act(event) },
    label,
  );

/**
 * @param {import("./dom.js").Attributes} attributes
 * @param {[value: string, label: string][]} options @param {string} chosen
 */
export const select = (attributes, options, chosen) =>
  h(
    "select",
    attributes,
    options.map(([value, label]) =>
      h("option", { value, "data-key": value, selected: value === chosen }, label),
    ),
  );

/** @param {string} label @param {Child} control */
export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);
