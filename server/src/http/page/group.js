// This node's place in its group. A lone server shows none of it.

import { h } from "./dom.js";
import { counted, exact } from "./format.js";
import { badge, card, facts } from "./parts.js";

/** @typedef {import("./figures.js").Info} Info */

/** Many heartbeats, and longer than an election takes. */
const SILENCE_MILLIS = 5000;

/** A node that is cut off may still name the leader that it last knew. @param {Info} info */
export const isCutOff = (info) =>
  info.leader_id === "none" || Number(info.staleness_milliseconds) > SILENCE_MILLIS;

/** @param {Info} info */
export const drawNode = (info) =>
  info.group_role !== undefined &&
  badge(
    `Node ${info.node_id} · ${isCutOff(info) ? "no majority" : info.group_role}`,
    isCutOff(info) ? "bad" : undefined,
  );

/** @param {Info} info */
export const groupAlert = (info) =>
  info.loading === "0" &&
  isCutOff(info) &&
  "This node is not in touch with a majority of its group, so it refuses reads and writes.";

/** @param {Info} info */
export function drawGroup(info) {
  if (info.group_role === undefined) return undefined;
  const isLeader = info.group_role === "leader";
  const entries = info.replication_lag;
  const lag = isCutOff(info) ? "–" : `${exact(entries)} ${entries === "1" ? "entry" : "entries"}`;
  return card(
    "Group",
    h("span.faint", {}, counted(info.members, "node")),
    facts(
      ["This node", `${info.node_id}, ${isLeader ? "the leader" : "a follower"}`],
      ["Leader", isCutOff(info) ? "unknown" : `node ${info.leader_id}`],
      ["Term", exact(info.term)],
      [isLeader ? "Slowest follower is behind by" : "Behind the leader by", lag],
    ),
  );
}
