// Snapshots, audits and the server itself.

import { action, isBusy } from "./actions.js";
import { may, perform } from "./api.js";
import { h } from "./dom.js";
import { bytes, counted, duration, exact } from "./format.js";
import { badge, card, facts } from "./parts.js";

/** @typedef {import("./figures.js").Info} Info */

/** @param {string} seconds */
const ago = (seconds) => `${duration(Number(seconds))} ago`;

/** @param {import("./dom.js").Child[]} buttons */
const forAdmins = (...buttons) =>
  h("footer.buttons", {}, may("admin") ? buttons : h("span.faint", {}, "An admin can start one."));

/** @param {Info} info */
export function drawSnapshots(info) {
  const [exists, failures] = [info.snapshot_bytes !== "0", info.snapshot_failures_total];
  const take = () => perform(["SNAPSHOT"]).then(() => "The snapshot is on disk.");
  return card(
    "Snapshots",
    isBusy("snapshot")
      ? badge("writing…")
      : failures !== "0" && badge(counted(failures, "failure"), "bad"),
    facts(
      ["Newest", exists ? ago(info.snapshot_age_seconds) : "none yet"],
      ["Size", exists ? bytes(Number(info.snapshot_bytes)) : "–"],
      ["Log that a restart would replay", bytes(Number(info.log_since_snapshot_bytes))],
    ),
    forAdmins(action("snapshot", "Take a snapshot", take)),
  );
}

/** @param {string[]} options */
async function audit(...options) {
  const [[checked, repaired]] = await perform(["AUDIT", ...options]);
  return `The audit checked ${counted(checked, "target")} and repaired ${exact(repaired)}.`;
}

/** @param {Info} info */
export function drawAudits(info) {
  const [checked, repaired] = [info.audit_checked_total, info.audit_repaired_total];
  // Until an audit ends, the age counts from the start.
  const hasRun = checked !== "0";
  const verdict =
    repaired === "0" ? hasRun && badge("counts agree", "good") : badge("made repairs", "bad");
  return card(
    "Audits",
    isBusy("audit") ? badge("running…") : verdict,
    facts(
      ["Latest", hasRun ? ago(info.audit_age_seconds) : "nothing checked yet"],
      ["Targets checked since the start", exact(checked)],
      ["Repaired", exact(repaired)],
    ),
    forAdmins(
      action("audit", "Audit changes", () => audit()),
      action("audit", "Audit everything", () => audit("FULL")),
    ),
  );
}

/** @param {Info} info */
export function drawServer(info) {
  return card(
    "Server",
    h("span.faint", {}, `Plaudit ${info.plaudit_version} · ${counted(info.shards, "shard")}`),
    facts(
      ["Up for", duration(Number(info.uptime_in_seconds))],
      ["Connections", `${exact(info.connections)} of ${exact(info.connections_limit)}`],
      ["Events", exact(info.events_total)],
      ["Bans and purges under way", exact(info.jobs)],
    ),
  );
}
