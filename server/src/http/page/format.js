// Numbers, sizes and times as people read them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TIME_OF_DAY = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

/** Every digit of it. @param {string | number | bigint} integer */
export const exact = (integer) => BigInt(integer).toLocaleString("en");

/** @param {string} integer */
export const signed = (integer) => (BigInt(integer) > 0n ? "+" : "") + exact(integer);

/** @param {string | number} count @param {string} noun */
export const counted = (count, noun) => `${exact(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

/** @param {number} number */
export const compact = (number) => COMPACT.format(Math.round(number * 10) / 10);

/** In the largest of `units` that leaves at least 1. @param {number} step @param {string[]} units */
const scaled = (step, units) => (/** @type {number} */ amount) => {
  const power = Math.max(
    0,
    units.findLastIndex((_, exponent) => amount >= step ** exponent),
  );
  return `${ROUGH.format(amount / step ** power)} ${units[power]}`;
};

export const bytes = scaled(1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** @param {number} seconds */
export const latency = (seconds) => scaled(1000, ["µs", "ms", "s"])(seconds * 1e6);

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} days`;
}

/** The date is left out if it is today's. @param {string} millis */
export function moment(millis) {
  const date = new Date(Number(millis));
  if (Number.isNaN(date.getTime())) return `${exact(millis)} ms`;
  return (date.toDateString() === new Date().toDateString() ? TIME_OF_DAY : MOMENT).format(date);
}

/** @param {string} text */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
