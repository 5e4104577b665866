// @ts-check
// The tables of partitions, of rows that no route took, and of dead letters by reason.

/** @import {Counter, Partition, State} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { byId, h, set, show } from "./dom.js";
import { duration, mostFirst, rate, whole } from "./numbers.js";

const MAX_ROWS = 200;

/**
 * @param {State} s
 * @param {(name?: string) => boolean} wanted
 */
export function showTables(s, wanted) {
  const counting = s.routes.length > 0;
  const partitions = s.partitions.toSorted((a, b) => Number(stuck(b)) - Number(stuck(a)));
  // A name that no partition has is likely a table's, and should not empty this list.
  const matching = partitions.filter((p) => wanted(p.topic));
  show(byId("partitions"), table(["Partition"], ["Offset", "Behind", "Age"], matching.length > 0 ? matching : partitions, partitionRow, "No partition is known."));

  const unrouted = mostFirst(s.unrouted.filter((c) => wanted(c.table) || wanted(c.topic)));
  show(byId("unrouted"), table(["Table", "Source"], ["Rows", "Per second"], unrouted, (c) => [h("code", c.table ?? "(events)"), c.topic, ...amounts(c)],
    !counting ? "Not known." : s.unrouted.length > 0 ? "None matches." : "No row has been passed over."));

  show(byId("dead"), table(["Reason", "Route"], ["Records", "Per second"], mostFirst(s.dead_letters), (c) => [h("code", c.reason), c.route ?? "–", ...amounts(c)],
    !counting ? "Not known." : s.has_dead_letters ? "The running routers have made none, but the topic holds some." : "None."));
}

/** @param {Partition} p */
function stuck(p) {
  return p.halt !== null || !p.open;
}

/** @param {Partition} p */
function partitionRow(p) {
  const name = h("span.partition", h("code", p.topic), h("code", `/${p.partition}`), partitionState(p));
  return [set(name, { title: `${p.topic}/${p.partition}, read by ${p.owner || "nobody"}` }), whole(p.offset), whole(p.lag_records), duration(p.lag_seconds)];
}

/** @param {Partition} p */
function partitionState(p) {
  if (p.halt) return h("span.pill.bad", "halted");
  const state = !p.owner ? "no owner" : !p.open ? "opening" : p.drained ? "paused" : p.rebuild_until !== null && "rebuilding";
  return state && h("span.pill.warn", state);
}

/** @param {Counter} c */
function amounts(c) {
  return [whole(c.count), rate(c.per_second)];
}

/**
 * @template T
 * @param {string[]} names The headings of the columns of text.
 * @param {string[]} numbers Those of the columns of numbers, which follow.
 * @param {T[]} items
 * @param {(item: T) => Child[]} row
 * @param {string} none
 */
function table(names, numbers, items, row, none) {
  if (items.length === 0) return h("p.empty", none);
  /** @type {(tag: string, cells: Child[]) => HTMLElement} */
  const tr = (tag, cells) => h("tr", cells.map((cell, i) => h(i < names.length ? tag : `${tag}.number`, cell)));
  return [
    h("table", h("thead", tr("th", [...names, ...numbers])), h("tbody", items.slice(0, MAX_ROWS).map((item) => tr("td", row(item))))),
    items.length > MAX_ROWS && h("p.note", `Search for the other ${whole(items.length - MAX_ROWS)}.`),
  ];
}
