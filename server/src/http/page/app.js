// The frame around the views: which one is shown, keeping it fresh, and what has gone wrong.

import { drawNotices } from "./actions.js";
import { asFailure, session } from "./api.js";
import { fill, h } from "./dom.js";
import { figures, missSample, takeSample } from "./figures.js";
import { flags } from "./flags.js";
import { exact, sentence } from "./format.js";
import { drawNode, groupAlert } from "./group.js";
import { lookup } from "./lookup.js";
import { overview } from "./overview.js";
import { badge, button, empty } from "./parts.js";
import { drawSignIn } from "./sign-in.js";
import { standings } from "./standings.js";

/** @typedef {import("./api.js").Failure} Failure */
/** @typedef {import("./parts.js").View} View */

const SAMPLE_MILLIS = 1000;
const REFRESH_MILLIS = 2000;

/** @type {{name: string, label: string, open: (query: Record<string, string>) => View}[]} */
const TABS = [
  { name: "overview", label: "Overview", open: overview },
  { name: "flags", label: "Flags", open: flags },
  { name: "standings", label: "Standings", open: standings },
  { name: "lookup", label: "Look up", open: lookup },
];

/** A view, and how loading it has gone. */
class Visit {
  address = location.hash;
  isLoaded = false;
  /** @type {Failure | undefined} */
  failure;
  #isLoading = false;
  #isStale = false;

  constructor() {
    const [name, query] = this.address.slice(1).split("?");
    this.tab = TABS.find((tab) => tab.name === name) ?? TABS[0];
    this.view = this.tab.open(Object.fromEntries(new URLSearchParams(query)));
  }

  /** One load at a time, so that an older one never finishes last. */
  async load() {
    this.#isStale = true;
    if (this.#isLoading) return;
    this.#isLoading = true;
    while (this.#isStale && this === visit && isReady()) {
      this.#isStale = false;
      this.failure = await this.view.load().then(() => undefined, asFailure);
      this.isLoaded ||= !this.failure;
      draw();
    }
    this.#isLoading = false;
  }

  refresh() {
    const isWanted = this.failure ? this.failure.code !== "NOPERM" : this.view.live;
    if (!this.#isLoading && !document.hidden && (isWanted || !this.isLoaded)) void this.load();
  }
}

let visit = new Visit();
/** Why the latest sample failed. @type {Failure | undefined} */
let trouble;

const isSignedOut = () => trouble?.code === "401";
const isReady = () => !trouble && figures.info.loading === "0";

async function sample() {
  const wasReady = isReady();
  trouble = await takeSample().then(() => undefined, asFailure);
  if (trouble) missSample();
  if (!wasReady) void visit.load();
  draw();
}

/** @param {{user: string, password: string}} credentials */
function signIn(credentials) {
  session.credentials = credentials;
  visit = new Visit();
  void sample();
}

function drawStatus() {
  if (trouble) return isSignedOut() ? null : badge("Offline", "bad");
  return isReady() ? badge("Live", "good") : badge("Loading", "warn");
}

function drawBar() {
  const open = figures.info.flags ?? "0";
  const tabs = TABS.map((tab) =>
    h(
      "a",
      { href: `#${tab.name}`, "aria-current": tab === visit.tab && "page" },
      tab.label,
      tab.name === "flags" && open !== "0" && badge(exact(open), "warn"),
    ),
  );
  const user = session.credentials?.user;
  document.title = `${open === "0" ? "" : `(${open}) `}Plaudit · ${location.host}`;
  return [
    h("span.brand", {}, h("img", { src: "icon.svg", alt: "" }), "Plaudit"),
    !isSignedOut() && [
      h("nav", { "aria-label": "Views" }, tabs),
      h(
        "div.who",
        {},
        h("span.faint", {}, session.role && `${user ?? "No password"} · ${session.role}`),
        !trouble && drawNode(figures.info),
        drawStatus(),
        // Loading the page afresh forgets the password and all that it showed.
        user !== undefined && button("Sign out", () => location.reload(), { look: "quiet" }),
      ),
    ],
  ];
}

/** @param {Failure} failure */
const outdated = (failure) => `${sentence(failure.message)} What is shown may be out of date.`;

function drawAlerts() {
  const { info } = figures;
  const failure = isSignedOut() ? undefined : (trouble ?? visit.failure);
  const isFull = Number(info.used_memory) >= Number(info.maxmemory);
  const alerts = [
    (!trouble && groupAlert(info)) || (visit.isLoaded && failure && outdated(failure)),
    info.log_refusing === "1" && "The disk takes no writes, so writes are refused.",
    isFull && "Memory is at its limit, so writes that add data are refused.",
  ];
  return alerts.map((text) => text && h("p.alert.bad", {}, text));
}

function drawView() {
  if (isSignedOut()) return drawSignIn(signIn, session.credentials !== undefined);
  const failure = trouble ?? visit.failure;
  const state = (/** @type {string} */ title, /** @type {string} */ hint) =>
    h("div.card", { "data-key": title }, empty(title, hint));
  if (figures.info.loading === "1") {
    return state("The server is loading its data", "This page goes on by itself when it is ready.");
  }
  if (failure?.code === "NOPERM") {
    return state("Not for this role", `${sentence(failure.message)} Sign in as a moderator.`);
  }
  if (visit.isLoaded) {
    const look = trouble ? "div.stack.stale" : "div.stack";
    return h(look, { "data-key": visit.address }, visit.view.draw());
  }
  if (failure) return state("Cannot show this", `${sentence(failure.message)} Trying again.`);
  return h("div.card.skeleton", { "data-key": "", role: "progressbar", "aria-label": "Loading" });
}

function draw() {
  const regions = { bar: drawBar, alerts: drawAlerts, view: drawView, notices: drawNotices };
  for (const [name, drawRegion] of Object.entries(regions)) {
    fill(/** @type {Element} */ (document.getElementById(name)), drawRegion());
  }
}

async function keepSampling() {
  if (!isSignedOut()) await sample();
  setTimeout(keepSampling, SAMPLE_MILLIS);
}

addEventListener("redraw", draw);
addEventListener("reload", () => {
  draw();
  void visit.load();
});
addEventListener("hashchange", () => {
  visit = new Visit();
  draw();
  void visit.load();
});
setInterval(() => visit.refresh(), REFRESH_MILLIS);
draw();
void keepSampling();
