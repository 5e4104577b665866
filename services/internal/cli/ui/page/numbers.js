// @ts-check
// Numbers as people read them. Counts and offsets are never rounded.

/** @import {Amount, Whole} from "./api.js" */

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** @param {Whole | null} n */
export function whole(n) {
  return n === null ? "–" : grouped.format(n);
}

/** @param {number} perSecond */
export function rate(perSecond) {
  return perSecond > 0 && perSecond < 0.95 ? Math.max(0.1, perSecond).toFixed(1) : whole(perSecond);
}

/** @param {number | null} seconds */
export function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 100) return `${Number(seconds.toFixed(seconds < 1 ? 2 : 1))} s`;
  if (seconds < 6000) return `${Number((seconds / 60).toFixed(1))} min`;
  return seconds < 172_800 ? `${Number((seconds / 3600).toFixed(1))} h` : `${whole(seconds / 86_400)} days`;
}

/**
 * @param {Whole} n
 * @param {string} noun
 */
export function plural(n, noun) {
  return `${whole(n)} ${noun}${Number(n) === 1 ? "" : "s"}`;
}

/**
 * @param {Amount[]} amounts
 * @returns {Amount}
 */
export function total(amounts) {
  return {
    count: amounts.reduce((sum, a) => sum + BigInt(a.count), 0n),
    per_second: amounts.reduce((sum, a) => sum + a.per_second, 0),
  };
}

/**
 * Sorts by count and not by rate, so that rows don't change places every second.
 * @template {Amount} A
 * @param {A[]} amounts
 */
export function mostFirst(amounts) {
  return amounts.toSorted((a, b) => Number(b.count) - Number(a.count));
}
