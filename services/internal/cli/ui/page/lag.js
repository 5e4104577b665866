// @ts-check
// The chart of lag over time.

/** @import {Point, State} from "./api.js" */
import { byId, inputById, render, svg } from "./dom.js";
import { formatDuration, formatInteger } from "./numbers.js";

/** Points that are further apart than this are not joined by a line, because the lag between them is not known. */
const MAX_GAP_MS = 10_000;

/** @param {State} s */
export function showLag(s) {
  const chart = byId("chart");
  const inSeconds = inputById("unit").value === "seconds";
  /** @type {(p: Point) => number} */
  const value = (p) => (inSeconds ? p.seconds : Number(p.records));
  const label = inSeconds ? formatDuration : formatInteger;
  const top = roundUp(Math.max(inSeconds ? 1 : 10, ...s.history.map(value)));
  const now = Date.parse(s.time);
  const minutes = Math.max(1, Math.ceil((now - (s.history[0]?.at ?? now)) / 60_000));

  const { width, height } = chart.getBoundingClientRect();
  const [left, right, plotTop, plotBottom] = [12 + 7 * Math.max(label(top).length, label(top / 2).length), width - 4, 8, height - 22];
  /** @type {(at: number) => number} */
  const x = (at) => right - ((right - left) * (now - at)) / (minutes * 60_000);
  /** @type {(n: number) => number} */
  const y = (n) => plotBottom - ((plotBottom - plotTop) * n) / top;

  const last = s.history.at(-1);
  render(chart,
    [0, top / 2, top].flatMap((n) => [
      svg("line", { x1: left, x2: right, y1: y(n), y2: y(n) }),
      svg("text", { x: left - 8, y: y(n) + 4, "text-anchor": "end" }, label(n)),
    ]),
    svg("text", { x: left, y: height - 4 }, `${minutes} min ago`),
    svg("text", { x: right, y: height - 4, "text-anchor": "end" }, "now"),
    splitAtGaps(s.history).flatMap((run) => {
      const line = `M${run.map((p) => `${x(p.at).toFixed(1)} ${y(value(p)).toFixed(1)}`).join("L")}`;
      return [svg("path", { class: "area", d: `${line}V${plotBottom}H${x(run[0].at)}Z` }), svg("path", { class: "line", d: line })];
    }),
    last && svg("circle", { cx: x(last.at), cy: y(value(last)), r: 3 }));
}

/**
 * Rounds up to a round number whose half is also round. The chart labels both numbers.
 * @param {number} n
 */
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= n) ?? 10);
}

/**
 * Splits the points into runs that have no gap longer than MAX_GAP_MS.
 * @param {Point[]} points
 */
function splitAtGaps(points) {
  /** @type {Point[][]} */
  const runs = [];
  points.forEach((p, i) => {
    if (i === 0 || p.at - points[i - 1].at > MAX_GAP_MS) runs.push([]);
    runs[runs.length - 1].push(p);
  });
  return runs;
}
