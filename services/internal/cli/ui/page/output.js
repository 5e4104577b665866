// @ts-check
// Shows an output. The row's JSON is coloured but never parsed, so each number keeps the digits that it was
// sent with.

/** @import {Output, Position} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { button, h } from "./dom.js";
import { formatInteger } from "./numbers.js";

/** How many characters of a row are shown. */
const MAX_TEXT = 4000;

/** The text fields of an Output that have their own wording. A text field that a new store adds is shown by its name. */
const DESCRIBED_FIELDS = ["sink", "topic", "index", "key", "value", "ttl"];

/** @param {string} text */
export function row(text) {
  // The pieces at odd indexes are JSON strings. A string that is a member's name includes the colon after
  // it.
  const pieces = text.slice(0, MAX_TEXT).split(/("(?:[^"\\]|\\.)*(?:"|\\?$)(?:\s*:)?)/s);
  return h("pre",
    // <wbr> lets a line break before a member's name, so that the line does not break within a number.
    pieces.map((piece, i) => (i % 2 === 0 ? piece : piece.endsWith(":") ? h("span.member", h("wbr"), piece) : h("span.string", piece))),
    text.length > MAX_TEXT && h("span.pill.warn", `cut: ${formatInteger(text.length - MAX_TEXT)} more characters`));
}

/**
 * @param {Output} o
 * @param {Child} [aside]
 */
export function output(o, aside) {
  const destination = o.topic || o.index;
  const details = [
    destination && o.key !== undefined && `${o.index ? "id" : "key"} ${o.key}`,
    ...Object.entries(o).map(([name, value]) => typeof value === "string" && value && !DESCRIBED_FIELDS.includes(name) && `${name} ${value}`),
    ...Object.entries(o.headers).map(([name, value]) => `${name}: ${value}`),
    o.ttl && `expires in ${o.ttl}`,
    o.keep_columns.length > 0 && `keeps ${o.keep_columns.join(", ")}`,
  ];
  return [
    h("div.about",
      h(`span.sink.${o.sink}`, o.sink),
      h("code", destination || o.key),
      o.value === undefined && h("span.pill.warn", "removed"),
      h("span.note", details.filter(Boolean).join(" · ")),
      aside),
    o.value !== undefined && row(o.value),
  ];
}

/**
 * Returns a button that shows a source record's TOPIC/PARTITION/OFFSET. A click explains the record.
 * @param {string} topic
 * @param {Position} at
 */
export function explainButton(topic, at) {
  const recordId = `${topic}/${at.partition}/${at.offset}`;
  return button(recordId, { "data-explain": recordId, title: "Explain this record" });
}
