// @ts-check
// The top of the page: the pipeline's state, the alerts and the totals.

/** @import {State} from "./api.js" */
import { byId, h, render, setAttributes } from "./dom.js";
import { formatDuration, formatInteger, formatRate, plural, total } from "./numbers.js";

/** @type {Record<string, string>} */
const tones = { running: "good", halted: "bad", stopped: "bad", offline: "bad" };

/** @param {State} s */
export function showStatus(s) {
  showState(s.pipeline, s.state);
  render(byId("services"), [...new Set(s.replicas.map((r) => r.service))].map((service) => replicas(s, service)));
  render(byId("alerts"), alerts(s));
  render(byId("totals"), totals(s));
}

/**
 * @param {State | undefined} last
 * @param {string} cause
 */
export function showOffline(last, cause) {
  showState(last?.pipeline ?? "", "offline");
  render(byId("services"));
  const since = last ? ` What you see is from ${formatTime(last.time)}.` : "";
  render(byId("alerts"), alert("bad", "This page has lost its server", `${cause}. It keeps trying.${since}`));
}

/**
 * @param {string} pipeline
 * @param {string} state
 */
function showState(pipeline, state) {
  document.title = `${pipeline} ${state} · Shunt`;
  document.body.dataset.state = state;
  render(byId("pipeline"), pipeline);
  render(byId("state"), h(`span.pill.${tones[state] ?? "warn"}`, state));
}

/**
 * @param {State} s
 * @param {string} service
 */
function replicas(s, service) {
  const all = s.replicas.filter((r) => r.service === service);
  const up = all.filter((r) => !r.error).length;
  const tone = up === all.length ? "good" : up > 0 ? "warn" : "bad";
  const count = up < all.length ? `${up} of ${all.length}` : up > 1 && `×${up}`;
  return setAttributes(h(`li.${tone}`, service, count && h("b", count)), { title: all.map((r) => r.address).join(", ") });
}

/** @param {State} s */
function alerts(s) {
  const rebuilding = s.partitions.filter((p) => p.rebuild_until !== null).length;
  return [
    ...s.partitions.map((p) => p.halt && alert("bad", `${p.topic}/${p.partition} is halted`, p.halt.detail, p.halt.mend)),
    ...s.problems.map((p) => alert("warn", `Problem in the ${p.service} at ${p.address}`, p.detail)),
    ...s.replicas.map((r) => r.error && alert("bad", `No answer from the ${r.service} at ${r.address}`, r.error)),
    s.paused_since && alert("warn", `Paused since ${formatTime(s.paused_since)}`, "", "shunt resume"),
    rebuilding > 0 && alert("warn", "Redis is being rebuilt", `It is behind the other sinks in ${plural(rebuilding, "partition")}, and catches up by itself.`),
  ];
}

/**
 * @param {string} tone
 * @param {string} title
 * @param {string} detail
 * @param {string} [fixCommand]
 */
function alert(tone, title, detail, fixCommand) {
  return h(`div.alert.${tone}`, h("strong", title), h("span", detail), fixCommand && h("p", "To go on, run ", h("code", fixCommand)));
}

/** @param {State} s */
function totals(s) {
  const [read, written, dead] = [s.sources, s.outputs, s.dead_letters].map(total);
  const counting = s.replicas.some((r) => r.service === "router" && !r.error);
  const lagKnown = s.partitions.some((p) => p.lag_records !== null);
  return [
    tile("Records in", counting, formatRate(read.per_second), "/s", `${formatInteger(read.count)} so far`),
    tile("Outputs", counting, formatRate(written.per_second), "/s", `${formatInteger(written.count)} so far, to ${plural(s.outputs.length, "destination")}`),
    tile("Records behind", lagKnown, formatInteger(s.lag_records), "", lagNote(s)),
    tile("Dead letters", counting, formatInteger(dead.count), "", dead.per_second > 0 ? `${formatRate(dead.per_second)} more a second` : "since the routers started"),
  ];
}

/**
 * Returns the note under the total lag. The totals leave out partitions whose lag is not known, so the note gives
 * the oldest age only if every partition has an age.
 * @param {State} s
 */
function lagNote(s) {
  const unknown = s.partitions.filter((p) => p.lag_records === null).length;
  if (unknown > 0) return `and an unknown number in ${plural(unknown, "partition")}`;
  const agesKnown = s.lag_records > 0 && s.partitions.every((p) => p.lag_seconds !== null);
  return agesKnown ? `the oldest is ${formatDuration(s.lag_seconds)} old` : `in ${plural(s.partitions.length, "partition")}`;
}

/**
 * @param {string} name
 * @param {boolean} known
 * @param {string} value
 * @param {string} unit
 * @param {string} note
 */
function tile(name, known, value, unit, note) {
  return h("div", h("dt", name), h("dd", known ? [h("b", value, h("small", unit)), h("span", note)] : [h("b", "–"), h("span", "not known")]));
}

/** @param {string} time */
function formatTime(time) {
  return new Date(time).toLocaleString();
}
