// The server's `INFO`, and the last few minutes of it as the charts need them.

import { read } from "./api.js";

export const HISTORY_SECONDS = 300;
/** Rates and latencies span this many samples, which keeps the lines calm. */
const SMOOTHING = 5;

const WRITES = ["like", "unlike", "bump", "view", "setcount", "loadrecord", "loadcount"];
const READS = ["feed", "counts", "isliker", "record", "userlikes", "likers", "uniques"];

/** @typedef {Record<string, string>} Info */

/**
 * Rates are per second and latencies in seconds. What could not be measured is undefined.
 * @typedef {object} Sample
 * @property {number} time Seconds on the page's clock.
 * @property {Record<string, number | undefined>} values
 */

export const figures = {
  /** @type {Info} */
  info: {},
  /** @type {Sample[]} */
  samples: [],
};

/** Oldest first, and none from before a gap or a restart. @type {{time: number, info: Info}[]} */
let recent = [];

/** A field such as `calls=2,usec=5`, as pairs. */
const pairs = (field = "") =>
  field
    .split(",")
    .filter(Boolean)
    .map((pair) => pair.split("="));

/** @param {Info} info @param {string[]} names */
const total = (info, names) =>
  names.reduce((sum, name) => sum + BigInt(pairs(info[name])[0]?.[1] ?? 0), 0n);

/**
 * The 99th percentile of what a histogram gained, taking each bucket to be evenly filled.
 * @param {string | undefined} before @param {string | undefined} after
 */
function percentile99(before, after) {
  const earlier = pairs(before);
  const buckets = pairs(after).map(([bound, count], at) => ({
    bound: Number(bound),
    count: Number(BigInt(count) - BigInt(earlier[at]?.[1] ?? 0)),
  }));
  let rank = 0.99 * buckets.reduce((sum, { count }) => sum + count, 0);
  let floor = 0;
  for (const { bound, count } of buckets) {
    if (count > 0 && rank <= count) {
      return Number.isFinite(bound) ? floor + ((bound - floor) * rank) / count : floor;
    }
    [rank, floor] = [rank - count, bound];
  }
  return undefined;
}

/** @param {Info} before @param {Info} after @param {number} seconds */
function change(before, after, seconds) {
  const rate = (/** @type {string[]} */ names) =>
    Number(total(after, names) - total(before, names)) / seconds;
  const slow = (/** @type {string} */ name) => percentile99(before[name], after[name]);
  return {
    writes: rate(WRITES.map((name) => `cmdstat_${name}`)),
    reads: rate(READS.map((name) => `cmdstat_${name}`)),
    refusals: rate(Object.keys(after).filter((name) => name.startsWith("errorstat_"))),
    writeLatency: slow("write_duration_seconds"),
    readLatency: slow("read_duration_seconds"),
    syncLatency: slow("fsync_duration_seconds"),
  };
}

/** Leaves a gap in the charts. */
export function missSample() {
  if (recent.length > 0) figures.samples.push({ time: performance.now() / 1000, values: {} });
  recent = [];
}

export async function takeSample() {
  const [text] = await read(["INFO"]);
  const time = performance.now() / 1000;
  const fields = String(text).matchAll(/^(\w+):(.*)$/gm);
  const info = Object.fromEntries(Array.from(fields, (match) => match.slice(1)));
  // Counters start again from 0 with the server.
  const fell = (/** @type {string} */ name) => BigInt(info[name]) < BigInt(figures.info[name] ?? 0);
  if (fell("total_commands_processed") || fell("uptime_in_seconds")) recent = [];
  const earlier = recent.at(0);
  const rates = earlier && change(earlier.info, info, time - earlier.time);
  recent = [...recent, { time, info }].slice(-SMOOTHING);
  figures.info = info;
  figures.samples = figures.samples.filter((sample) => sample.time >= time - HISTORY_SECONDS);
  figures.samples.push({ time, values: { ...rates, memory: Number(info.used_memory) } });
}
