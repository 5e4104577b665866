// @ts-check
// The diagram of the flow. The style sheet lays out the nodes. drawLinks then measures the nodes and draws the
// links.
//
// All sources meet in one junction. The routers count by source and by route, but not by both, so the rate
// from one source to one route is not known.
//
// A tone is a CSS class that sets a colour: see page.css. The name of a sink is also its tone.

/** @import {Amount, Counter, State} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { button, byId, h, render, setAttributes, svg } from "./dom.js";
import { formatInteger, formatRate, plural, sortByCount, total } from "./numbers.js";

/** How many sources, and how many destinations of one route, get their own link. The others are folded into one node. */
const MAX_LINKED = 6;
/** How many destinations an unfolded list shows. The user finds the others with the filter. */
const MAX_LISTED = 500;

/** The routes whose list of destinations the user has unfolded. @type {Set<string>} */
const unfolded = new Set();

/** @param {string} route */
export function toggleFold(route) {
  if (!unfolded.delete(route)) unfolded.add(route);
}

/**
 * @param {State} s
 * @param {(name?: string) => boolean} matchesFilter
 */
export function showFlow(s, matchesFilter) {
  // A route that a reload has removed keeps its counts.
  const routes = new Set([...s.routes, ...s.outputs.map((c) => c.route ?? "")]);
  const rows = [
    ...[...routes].map((route) => routeRow(s, route, matchesFilter)),
    sideRow("unrouted", "No route", s.unrouted, plural(s.unrouted.length, "table")),
    sideRow("control", "No row", s.controls, s.controls.map((c) => c.reason).join(", ")),
    sideRow("dead", "Dead letters", s.dead_letters, [...new Set(s.dead_letters.map((c) => c.reason))].join(", ")),
  ];
  render(byId("nodes"),
    ["Sources", "Routes", "Destinations"].map((name) => h("h3", name)),
    h("div.sources", sources(s)),
    h("div.flow-rows", routes.size > 0 ? rows : h("p.empty", "No router answers.")));
  drawLinks();
}

/** @param {State} s */
function sources(s) {
  const partitions = Map.groupBy(s.partitions, (p) => p.topic);
  const counted = new Map(s.sources.map((c) => [c.topic ?? "", c]));
  const all = sortByCount([...new Set([...partitions.keys(), ...counted.keys()])].map((topic) => ({ topic, ...total([]), ...counted.get(topic) })));
  const [linked, rest] = splitForFold(all);
  const cards = linked.map((c) => {
    const own = partitions.get(c.topic) ?? [];
    const halted = own.filter((p) => p.halt).length;
    const note = halted > 0 ? h("em", `${halted} of ${own.length} halted`) : plural(own.length, "partition");
    return card(halted > 0 ? "dead" : "source", c.topic, c, note);
  });
  if (rest.length > 0) cards.push(card("source", `${formatInteger(rest.length)} more topics`, total(rest), ""));
  return cards.length > 0 ? cards : h("p.empty", "No source is known yet.");
}

/**
 * Splits a list into the items that get a link and the items that are folded. It never folds a single item,
 * because the fold would take as much room as the item.
 * @template T
 * @param {T[]} all
 */
function splitForFold(all) {
  const n = all.length > MAX_LINKED + 1 ? MAX_LINKED : all.length;
  return [all.slice(0, n), all.slice(n)];
}

/**
 * Returns one row of the diagram: a route and its destinations.
 * @param {State} s
 * @param {string} route
 * @param {(name?: string) => boolean} matchesFilter
 */
function routeRow(s, route, matchesFilter) {
  const all = s.outputs.filter((c) => c.route === route);
  const sinks = [...new Set(all.map((c) => c.sink))];
  const tone = sinks.length === 1 ? `${sinks[0]}` : "source";
  const [linked, rest] = splitForFold(sortByCount(all.filter((c) => matchesFilter(c.destination))));
  const running = s.routes.includes(route);
  const note = running ? setAttributes(button("Tap", { "data-tap": route }), { "aria-label": `Tap ${route}` }) : "removed";
  return h("div.flow-row",
    card(tone, route, total(all), note),
    h("div.destinations",
      linked.map((c) => linkedNode(destination(c), `${c.sink}`, c)),
      rest.length > 0 && folded(route, tone, rest),
      linked.length === 0 && h("p.note", all.length > 0 ? "None matches." : "No output yet.")));
}

/**
 * Returns the node for a route's folded destinations, and their list if the user has unfolded it.
 * @param {string} route
 * @param {string} tone
 * @param {Counter[]} rest
 */
function folded(route, tone, rest) {
  const open = unfolded.has(route);
  const fold = button(`${formatInteger(rest.length)} more`, { "data-fold": route, "aria-expanded": String(open) });
  const row = linkedNode(h("div.destination.more", fold, amounts(total(rest))), tone, total(rest));
  const beyond = rest.length > MAX_LISTED && h("p.note", `Search for the other ${formatInteger(rest.length - MAX_LISTED)}.`);
  return open ? [row, h("div.rest", rest.slice(0, MAX_LISTED).map(destination), beyond)] : row;
}

/** @param {Counter} c */
function destination(c) {
  return h("div.destination", h(`span.sink.${c.sink}`, c.sink), h("span.name", c.destination), amounts(c));
}

/**
 * Returns a row for records that reached no destination, such as dead letters. The row is left out while there are
 * no such records.
 * @param {string} tone
 * @param {string} title
 * @param {Counter[]} counters
 * @param {string} note
 */
function sideRow(tone, title, counters, note) {
  const sum = total(counters);
  return counters.length > 0 && h("div.flow-row.side", linkedNode(h("div.destination", h("span.name", title), perSecond(sum)), tone, sum), h("p.note", `${formatInteger(sum.count)} so far · ${note}`));
}

/**
 * @param {string} tone
 * @param {string} title
 * @param {Amount} amount
 * @param {Child} note
 */
function card(tone, title, amount, note) {
  return linkedNode(h("div.card", h("span.name", title), perSecond(amount), h("span.note", note)), tone, amount);
}

/** @param {Amount} amount */
function amounts(amount) {
  return [h("span.count", formatInteger(amount.count)), perSecond(amount)];
}

/** @param {Amount} amount */
function perSecond(amount) {
  return h(amount.per_second > 0 ? "span.rate" : "span.rate.still", formatRate(amount.per_second), h("small", "/s"));
}

/**
 * Marks an element as the end of a link.
 * @param {HTMLElement} element
 * @param {string} tone
 * @param {Amount} amount
 */
function linkedNode(element, tone, amount) {
  element.classList.add("node", tone);
  return setAttributes(element, { "data-tone": tone, "data-rate": amount.per_second });
}

/**
 * The points where links attach to a node, relative to the diagram.
 * @typedef {{left: number, right: number, y: number}} Anchor
 */

function drawLinks() {
  const origin = byId("flow").getBoundingClientRect();
  /** @type {(selector: string, within?: Element) => HTMLElement[]} */
  const find = (selector, within = byId("nodes")) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);
  /** @type {(element: Element) => Anchor} */
  const anchorOf = (element) => {
    const box = element.getBoundingClientRect();
    return { left: box.left - origin.left, right: box.right - origin.left, y: box.top + box.height / 2 - origin.top };
  };
  const [sourceNodes, routes] = [find(".sources > .node"), find(".flow-row > .node")];
  if (sourceNodes.length === 0 || routes.length === 0) return render(byId("links"));
  const [first, last] = [anchorOf(sourceNodes[0]), anchorOf(sourceNodes[sourceNodes.length - 1])];
  const x = first.right + (anchorOf(routes[0]).left - first.right) * (sourceNodes.length > 1 ? 0.42 : 0.3);
  const junction = { left: x, right: x, y: (first.y + last.y) / 2 };
  const maxRate = Math.max(1, ...find(".node").map((n) => Number(n.dataset.rate)));
  render(byId("links"),
    sourceNodes.map((source) => link(anchorOf(source), junction, source, maxRate)),
    routes.flatMap((route) => [
      link(junction, anchorOf(route), route, maxRate),
      ...find(".destinations > .node", route.parentElement ?? route).map((to) => link(anchorOf(route), anchorOf(to), to, maxRate)),
    ]),
    svg("circle", { class: "junction", cx: x, cy: junction.y, r: 8 }));
}

/**
 * Returns a link. Its width grows with the square root of its rate, so that a low rate stays visible beside a high
 * rate.
 * @param {Anchor} from
 * @param {Anchor} to
 * @param {HTMLElement} measured The node whose rate and tone the link has.
 * @param {number} maxRate
 */
function link(from, to, measured, maxRate) {
  const perSecond = Number(measured.dataset.rate);
  const middle = (from.right + to.left) / 2;
  const d = `M${from.right} ${from.y}C${middle} ${from.y} ${middle} ${to.y} ${to.left} ${to.y}`;
  return svg("g", { class: `${measured.dataset.tone} ${perSecond > 0 ? "moving" : ""}` },
    svg("path", { class: "band", d, "stroke-width": Math.round(2 + 16 * Math.sqrt(perSecond / maxRate)) }),
    svg("path", { class: "dots", d }));
}
