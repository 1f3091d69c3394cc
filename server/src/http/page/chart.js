// A line chart of the samples. Pointing at it shows an earlier moment's values in every chart.

import { h, redraw } from "./dom.js";
import { HISTORY_SECONDS, figures } from "./figures.js";
import { duration } from "./format.js";
import { card } from "./parts.js";

/** A new page's few samples are spread over this long. */
const LEAST_SECONDS = 30;

/** How far across the pointer is, from 0 to 1. @type {number | undefined} */
let pointer;

/** @param {PointerEvent} event */
function point(event) {
  const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
  pointer = event.type === "pointerleave" ? undefined : (event.clientX - box.left) / box.width;
  redraw();
}

/** A round number above `most`, whose half is round too. @param {number} most @param {number} base */
function ceiling(most, base) {
  const unit = base ** Math.floor(Math.log(most) / Math.log(base));
  const steps = base === 2 ? [2, 4] : [1.2, 2, 3, 4, 6, 8, 10, 12];
  return unit * (steps.find((step) => step * unit >= 1.05 * most) ?? base);
}

/** The unbroken stretches of a series. @param {[x: number, y: number][]} points */
function stretches(points) {
  /** @type {[number, number][][]} */
  const found = [[]];
  for (const [x, y] of points) {
    if (Number.isNaN(y)) found.push([]);
    else found.at(-1)?.push([x, y]);
  }
  return found.filter((stretch) => stretch.length > 0);
}

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {string} chart.note
 * @param {[name: string, label: string][]} chart.series
 * @param {(value: number) => string} chart.format
 * @param {number} chart.least The scale reaches at least this.
 * @param {number} [chart.base] The scale ends on a round number in this base.
 */
export function chart({ title, note, series, format, least, base = 10 }) {
  const { samples } = figures;
  const now = samples.at(-1)?.time ?? 0;
  const span = Math.min(HISTORY_SECONDS, Math.max(LEAST_SECONDS, now - (samples[1]?.time ?? now)));
  const values = series.flatMap(([name]) => samples.map((sample) => sample.values[name] ?? 0));
  const top = ceiling(Math.max(least, ...values), base);
  const x = (/** @type {number} */ time) => 100 - (100 * (now - time)) / span;
  const shown = samples.findLast(({ time }) => x(time) <= 100 * (pointer ?? 1));

  const lines = series.map(([name], order) => {
    const runs = stretches(
      samples.map((sample) => [x(sample.time), 100 - (100 * (sample.values[name] ?? NaN)) / top]),
    );
    // The step of no length makes a lone sample a dot.
    const line = runs.map((run) => `M${run.join("L")}h0`);
    const area = runs.map((run, at) => `${line[at]}V100H${run[0][0]}Z`);
    return [
      h(`path.area.series-${order}`, { d: area.join("") }),
      h(`path.line.series-${order}`, { d: line.join("") }),
    ];
  });
  const legend = series.map(([name, label], order) => {
    const value = shown?.values[name];
    return h(
      "div",
      {},
      h(`dt.series-${order}`, {}, label),
      h("dd", {}, value === undefined ? "–" : format(value)),
    );
  });
  const pointed = pointer === undefined ? undefined : shown;
  const plot = h(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title} over the last ${duration(span)}`,
      onpointermove: point,
      onpointerleave: point,
    },
    h("path.grid", { d: "M0,0H100M0,50H100M0,100H100" }),
    lines.toReversed(),
    pointed && h("path.cursor", { d: `M${x(pointed.time)},0V100` }),
  );
  const labels = (/** @type {string[]} */ texts) => texts.map((text) => h("span", {}, text));
  const end = pointed ? `showing ${duration(now - pointed.time)} ago` : "now";
  return card(
    title,
    h("span.faint", {}, note),
    h("dl.legend", {}, legend),
    h(
      "div.plot",
      {},
      h("div.scale", {}, labels([format(top), format(top / 2), "0"])),
      plot,
      h("div.times", {}, labels([`${duration(span)} ago`, end])),
    ),
  );
}
