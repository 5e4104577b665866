// @ts-check
// Formats and adds up numbers. Counts and offsets are never rounded.

/** @import {Amount, Integer} from "./api.js" */

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** @param {Integer | null} n */
export function formatInteger(n) {
  return n === null ? "–" : grouped.format(n);
}

/** @param {number} perSecond */
export function formatRate(perSecond) {
  return perSecond > 0 && perSecond < 0.95 ? Math.max(0.1, perSecond).toFixed(1) : formatInteger(perSecond);
}

/** @param {number | null} seconds */
export function formatDuration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 100) return `${Number(seconds.toFixed(seconds < 1 ? 2 : 1))} s`;
  if (seconds < 6000) return `${Number((seconds / 60).toFixed(1))} min`;
  return seconds < 172_800 ? `${Number((seconds / 3600).toFixed(1))} h` : `${formatInteger(seconds / 86_400)} days`;
}

/**
 * @param {Integer} n
 * @param {string} noun
 */
export function plural(n, noun) {
  return `${formatInteger(n)} ${noun}${Number(n) === 1 ? "" : "s"}`;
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
 * Sorts by count, highest first. Sorting by rate would reorder the rows every second.
 * @template {Amount} A
 * @param {A[]} amounts
 */
export function sortByCount(amounts) {
  return amounts.toSorted((a, b) => Number(b.count) - Number(a.count));
}
