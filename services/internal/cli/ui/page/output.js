// @ts-check
// Shows an output. Its row is coloured but never parsed, so each number keeps the digits that it was sent with.

/** @import {Output, Position} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { button, h } from "./dom.js";
import { whole } from "./numbers.js";

/** How many characters of a row are shown. */
const MAX_TEXT = 4000;

/** @param {string} text */
export function row(text) {
  // Odd pieces are strings, with the colon that makes one a name.
  const pieces = text.slice(0, MAX_TEXT).split(/("(?:[^"\\]|\\.)*(?:"|\\?$)(?:\s*:)?)/s);
  return h("pre",
    // Lines break before names, and so not within a number.
    pieces.map((piece, i) => (i % 2 === 0 ? piece : piece.endsWith(":") ? h("span.member", h("wbr"), piece) : h("span.string", piece))),
    text.length > MAX_TEXT && h("span.pill.warn", `cut: ${whole(text.length - MAX_TEXT)} more characters`));
}

/**
 * @param {Output} o
 * @param {Child} [aside]
 */
export function output(o, aside) {
  const place = o.topic || o.index;
  const facts = [
    place && o.key !== undefined && `${o.index ? "id" : "key"} ${o.key}`,
    ...Object.entries(o.headers).map(([name, value]) => `${name}: ${value}`),
    o.ttl && `expires in ${o.ttl}`,
    o.keep_columns.length > 0 && `keeps ${o.keep_columns.join(", ")}`,
  ];
  return [
    h("div.about",
      h(`span.sink.${o.sink}`, o.sink),
      h("code", place || o.key),
      o.value === undefined && h("span.pill.warn", "removed"),
      h("span.note", facts.filter(Boolean).join(" · ")),
      aside),
    o.value !== undefined && row(o.value),
  ];
}

/**
 * A record's place in its source, as a button that explains the record.
 * @param {string} topic
 * @param {Position} at
 */
export function origin(topic, at) {
  const place = `${topic}/${at.partition}/${at.offset}`;
  return button(place, { "data-explain": place, title: "Explain this record" });
}
