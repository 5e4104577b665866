// @ts-check
// The picture of the flow. The style sheet places the nodes, and the links are drawn between wherever they land.
// Sources meet in one junction, as the routers count by source and by route, but not by both.

/** @import {Amount, Counter, State} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { button, byId, h, set, show, svg } from "./dom.js";
import { mostFirst, plural, rate, total, whole } from "./numbers.js";

/** How many destinations of a route, or sources, get a link of their own. */
const LINKED = 6;
/** How many more an unfolded list shows. The filter reaches the rest. */
const LISTED = 500;

/** The lists that the reader has unfolded. @type {Set<string>} */
const unfolded = new Set();

/** @param {string} list */
export function toggle(list) {
  if (!unfolded.delete(list)) unfolded.add(list);
}

/**
 * @param {State} s
 * @param {(name?: string) => boolean} wanted
 */
export function showFlow(s, wanted) {
  // A route that a reload has removed keeps its counts.
  const routes = new Set([...s.routes, ...s.outputs.map((c) => c.route ?? "")]);
  const lanes = [
    ...[...routes].map((route) => routeLane(s, route, wanted)),
    sideLane("unrouted", "No route", s.unrouted, plural(s.unrouted.length, "table")),
    sideLane("control", "No row", s.controls, s.controls.map((c) => c.reason).join(", ")),
    sideLane("dead", "Dead letters", s.dead_letters, [...new Set(s.dead_letters.map((c) => c.reason))].join(", ")),
  ];
  show(byId("nodes"),
    ["Sources", "Routes", "Destinations"].map((name) => h("h3", name)),
    h("div.sources", sources(s)),
    h("div.lanes", routes.size > 0 ? lanes : h("p.empty", "No router answers.")));
  drawLinks();
}

/** @param {State} s */
function sources(s) {
  const partitions = Map.groupBy(s.partitions, (p) => p.topic);
  const counted = new Map(s.sources.map((c) => [c.topic ?? "", c]));
  const all = mostFirst([...new Set([...partitions.keys(), ...counted.keys()])].map((topic) => ({ topic, ...total([]), ...counted.get(topic) })));
  const [linked, rest] = split(all);
  const cards = linked.map((c) => {
    const own = partitions.get(c.topic) ?? [];
    const halted = own.filter((p) => p.halt).length;
    const note = halted > 0 ? h("em", `${halted} of ${own.length} halted`) : plural(own.length, "partition");
    return card(halted > 0 ? "dead" : "source", c.topic, c, note);
  });
  if (rest.length > 0) cards.push(card("source", `${whole(rest.length)} more topics`, total(rest), ""));
  return cards.length > 0 ? cards : h("p.empty", "No source is known yet.");
}

/**
 * Folds nothing where the fold would take as much room.
 * @template T
 * @param {T[]} all
 */
function split(all) {
  const n = all.length > LINKED + 1 ? LINKED : all.length;
  return [all.slice(0, n), all.slice(n)];
}

/**
 * @param {State} s
 * @param {string} route
 * @param {(name?: string) => boolean} wanted
 */
function routeLane(s, route, wanted) {
  const all = s.outputs.filter((c) => c.route === route);
  const sinks = [...new Set(all.map((c) => c.sink))];
  const tone = sinks.length === 1 ? `${sinks[0]}` : "source";
  const [linked, rest] = split(mostFirst(all.filter((c) => wanted(c.destination))));
  const running = s.routes.includes(route);
  const note = running ? set(button("Tap", { "data-tap": route }), { "aria-label": `Tap ${route}` }) : "removed";
  return h("div.lane",
    card(tone, route, total(all), note),
    h("div.destinations",
      linked.map((c) => node(destination(c), `${c.sink}`, c)),
      rest.length > 0 && folded(route, tone, rest),
      linked.length === 0 && h("p.note", all.length > 0 ? "None matches." : "No output yet.")));
}

/**
 * @param {string} route
 * @param {string} tone
 * @param {Counter[]} rest
 */
function folded(route, tone, rest) {
  const open = unfolded.has(route);
  const fold = button(`${whole(rest.length)} more`, { "data-fold": route, "aria-expanded": String(open) });
  const row = node(h("div.destination.more", fold, amounts(total(rest))), tone, total(rest));
  const beyond = rest.length > LISTED && h("p.note", `Search for the other ${whole(rest.length - LISTED)}.`);
  return open ? [row, h("div.rest", rest.slice(0, LISTED).map(destination), beyond)] : row;
}

/** @param {Counter} c */
function destination(c) {
  return h("div.destination", h(`span.sink.${c.sink}`, c.sink), h("span.name", c.destination), amounts(c));
}

/**
 * What went to no destination. It is drawn only once there is some.
 * @param {string} tone
 * @param {string} title
 * @param {Counter[]} counters
 * @param {string} note
 */
function sideLane(tone, title, counters, note) {
  const sum = total(counters);
  return counters.length > 0 && h("div.lane.side", node(h("div.destination", h("span.name", title), perSecond(sum)), tone, sum), h("p.note", `${whole(sum.count)} so far · ${note}`));
}

/**
 * @param {string} tone
 * @param {string} title
 * @param {Amount} amount
 * @param {Child} note
 */
function card(tone, title, amount, note) {
  return node(h("div.card", h("span.name", title), perSecond(amount), h("span.note", note)), tone, amount);
}

/** @param {Amount} amount */
function amounts(amount) {
  return [h("span.count", whole(amount.count)), perSecond(amount)];
}

/** @param {Amount} amount */
function perSecond(amount) {
  return h(amount.per_second > 0 ? "span.rate" : "span.rate.still", rate(amount.per_second), h("small", "/s"));
}

/**
 * Marks an element as the end of a link.
 * @param {HTMLElement} element
 * @param {string} tone
 * @param {Amount} amount
 */
function node(element, tone, amount) {
  element.classList.add("node", tone);
  return set(element, { "data-tone": tone, "data-rate": amount.per_second });
}

/** @typedef {{left: number, right: number, y: number}} Place */

function drawLinks() {
  const origin = byId("flow").getBoundingClientRect();
  /** @type {(selector: string, within?: Element) => HTMLElement[]} */
  const find = (selector, within = byId("nodes")) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);
  /** @type {(element: Element) => Place} */
  const place = (element) => {
    const box = element.getBoundingClientRect();
    return { left: box.left - origin.left, right: box.right - origin.left, y: box.top + box.height / 2 - origin.top };
  };
  const [inputs, routes] = [find(".sources > .node"), find(".lane > .node")];
  if (inputs.length === 0 || routes.length === 0) return show(byId("links"));
  const [first, last] = [place(inputs[0]), place(inputs[inputs.length - 1])];
  const x = first.right + (place(routes[0]).left - first.right) * (inputs.length > 1 ? 0.42 : 0.3);
  const junction = { left: x, right: x, y: (first.y + last.y) / 2 };
  const most = Math.max(1, ...find(".node").map((n) => Number(n.dataset.rate)));
  show(byId("links"),
    inputs.map((input) => link(place(input), junction, input, most)),
    routes.flatMap((route) => [
      link(junction, place(route), route, most),
      ...find(".destinations > .node", route.parentElement ?? route).map((to) => link(place(route), place(to), to, most)),
    ]),
    svg("circle", { class: "junction", cx: x, cy: junction.y, r: 8 }));
}

/**
 * A link grows with the root of its rate, so that a trickle shows beside a flood.
 * @param {Place} from
 * @param {Place} to
 * @param {HTMLElement} measured The node whose rate and tone the link has.
 * @param {number} most
 */
function link(from, to, measured, most) {
  const perSecond = Number(measured.dataset.rate);
  const middle = (from.right + to.left) / 2;
  const d = `M${from.right} ${from.y}C${middle} ${from.y} ${middle} ${to.y} ${to.left} ${to.y}`;
  return svg("g", { class: `${measured.dataset.tone} ${perSecond > 0 ? "moving" : ""}` },
    svg("path", { class: "band", d, "stroke-width": Math.round(2 + 16 * Math.sqrt(perSecond / most)) }),
    svg("path", { class: "dots", d }));
}
