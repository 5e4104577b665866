// @ts-check
// The tables of partitions, of rows that no route took, and of dead letters by reason.

/** @import {Counter, Partition, State} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { byId, h, render, setAttributes } from "./dom.js";
import { formatDuration, formatInteger, formatRate, sortByCount } from "./numbers.js";

const MAX_ROWS = 200;

/**
 * @param {State} s
 * @param {(name?: string) => boolean} matchesFilter
 */
export function showTables(s, matchesFilter) {
  const counting = s.routes.length > 0;
  const partitions = s.partitions.toSorted((a, b) => Number(isStuck(b)) - Number(isStuck(a)));
  // If the filter matches no partition, the user is probably searching for a table, so all partitions stay
  // listed.
  const matching = partitions.filter((p) => matchesFilter(p.topic));
  render(byId("partitions"), table(["Partition"], ["Offset", "Behind", "Age"], matching.length > 0 ? matching : partitions, partitionRow, "No partition is known."));

  const unrouted = sortByCount(s.unrouted.filter((c) => matchesFilter(c.table) || matchesFilter(c.topic)));
  render(byId("unrouted"), table(["Table", "Source"], ["Rows", "Per second"], unrouted, (c) => [h("code", c.table ?? "(events)"), c.topic, ...amounts(c)],
    !counting ? "Not known." : s.unrouted.length > 0 ? "None matches." : "No row has been passed over."));

  render(byId("dead"), table(["Reason", "Route"], ["Records", "Per second"], sortByCount(s.dead_letters), (c) => [h("code", c.reason), c.route ?? "–", ...amounts(c)],
    !counting ? "Not known." : s.has_dead_letters ? "The running routers have made none, but the topic holds some." : "None."));
}

/** @param {Partition} p */
function isStuck(p) {
  return p.halt !== null || !p.open;
}

/** @param {Partition} p */
function partitionRow(p) {
  const name = h("span.partition", h("code", p.topic), h("code", `/${p.partition}`), partitionState(p));
  return [setAttributes(name, { title: `${p.topic}/${p.partition}, read by ${p.owner || "nobody"}` }), formatInteger(p.offset), formatInteger(p.lag_records), formatDuration(p.lag_seconds)];
}

/** @param {Partition} p */
function partitionState(p) {
  if (p.halt) return h("span.pill.bad", "halted");
  const state = !p.owner ? "no owner" : !p.open ? "opening" : p.drained ? "paused" : p.rebuild_until !== null && "rebuilding";
  return state && h("span.pill.warn", state);
}

/** @param {Counter} c */
function amounts(c) {
  return [formatInteger(c.count), formatRate(c.per_second)];
}

/**
 * @template T
 * @param {string[]} names The headings of the columns of text.
 * @param {string[]} numbers The headings of the columns of numbers, which follow the columns of text.
 * @param {T[]} items
 * @param {(item: T) => Child[]} row
 * @param {string} none The text to show if there are no items.
 */
function table(names, numbers, items, row, none) {
  if (items.length === 0) return h("p.empty", none);
  /** @type {(tag: string, cells: Child[]) => HTMLElement} */
  const tr = (tag, cells) => h("tr", cells.map((cell, i) => h(i < names.length ? tag : `${tag}.number`, cell)));
  return [
    h("table", h("thead", tr("th", [...names, ...numbers])), h("tbody", items.slice(0, MAX_ROWS).map((item) => tr("td", row(item))))),
    items.length > MAX_ROWS && h("p.note", `Search for the other ${formatInteger(items.length - MAX_ROWS)}.`),
  ];
}
