// The view to leave open: how the server is doing, and what is busy.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { figures } from "./figures.js";
import { bytes, compact, latency } from "./format.js";
import { drawGroup, isCutOff } from "./group.js";
import { Kinds } from "./kinds.js";
import { drawAudits, drawServer, drawSnapshots } from "./upkeep.js";

/** @param {import("./figures.js").Info} info */
function drawCharts({ used_memory: used, maxmemory: limit }) {
  const share = Math.round((100 * Number(used)) / Number(limit));
  return [
    chart({
      title: "Traffic",
      note: "commands a second",
      series: [
        ["writes", "Writes"],
        ["reads", "Reads"],
        ["refusals", "Refused"],
      ],
      format: compact,
      least: 9,
    }),
    chart({
      title: "Latency",
      note: "99th percentile",
      series: [
        ["writeLatency", "Writes"],
        ["readLatency", "Reads"],
        ["syncLatency", "Disk sync"],
      ],
      format: latency,
      least: 0.0009,
    }),
    chart({
      title: "Memory",
      note: `${share}% of ${bytes(Number(limit))}`,
      series: [["memory", "Resident"]],
      format: bytes,
      least: 1 << 20,
      base: 2,
    }),
  ];
}

/** @returns {import("./parts.js").View} */
export function overview() {
  const kinds = new Kinds();
  return {
    live: true,
    // A node that is cut off has no kinds to give, and that is when the rest is most wanted.
    load: async () => (isCutOff(figures.info) ? undefined : kinds.load()),
    draw() {
      const { info } = figures;
      const group = drawGroup(info);
      const upkeep = [drawSnapshots(info), drawAudits(info), drawServer(info)];
      return [
        h("h1.unshown", {}, "Overview"),
        h("div.columns.three", {}, drawCharts(info)),
        !isCutOff(info) && h("div.columns", {}, kinds.drawHottest(), kinds.drawKinds()),
        h(group ? "div.columns" : "div.columns.three", {}, group, ...upkeep),
      ];
    },
  };
}
