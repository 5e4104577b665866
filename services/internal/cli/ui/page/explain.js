// @ts-check
// The Explain panel. It explains a pasted message, or the source record at TOPIC/PARTITION/OFFSET.

/** @import {Output} from "./api.js" */
import { call, messageOf } from "./api.js";
import { byId, h, inputById, onClick, render } from "./dom.js";
import { output } from "./output.js";

/**
 * @typedef {{route: string, verdict: string, reason: string, detail: string, outputs: Output[]}} Verdict
 * @typedef {{database: string, schema: string, table: string, op: string, routes: Verdict[]}} Row
 * @typedef {{topic: string, format: string, invalid: string, control: string, rows: Row[]}} Explanation
 */

/** @type {Record<string, [tone: string, words: string]>} */
const verdicts = { VERDICT_TAKEN: ["good", "takes it"], VERDICT_SKIPPED: ["plain", "skips it"], VERDICT_DEAD_LETTER: ["bad", "dead letter"] };

/** The number of the latest request. The response to an earlier request is not shown. */
let latestRequest = 0;

export function setUpExplain() {
  byId("explain").addEventListener("submit", (event) => {
    event.preventDefault();
    explain("The message", { message: inputById("message").value, topic: inputById("topic").value.trim(), key: inputById("key").value });
  });
  onClick("explain", async (recordId) => {
    const [topic, partition, offset] = recordId.split("/");
    await explain(recordId, { topic, position: { partition, offset } });
    byId("explain-panel").scrollIntoView({ block: "nearest" });
  });
}

/**
 * @param {string} subject
 * @param {object} request
 */
async function explain(subject, request) {
  const requestNumber = ++latestRequest;
  render(byId("explanation"), h("p.note", "Asking a router…"));
  const result = await call("explain", request).then(
    (e) => explanation(subject, e),
    (error) => h("div.alert.bad", h("strong", "No explanation"), h("span", messageOf(error))));
  if (requestNumber === latestRequest) render(byId("explanation"), result);
}

/**
 * @param {string} subject
 * @param {Explanation} e
 */
function explanation(subject, e) {
  return [
    h("p.note", `${subject}, read as ${e.format}, by the routes and table sets as they are now`),
    e.invalid && h("div.alert.bad", h("strong", "A dead letter"), h("span", e.invalid)),
    e.control && h("p", `It carries no row (${e.control}), so it is only counted.`),
    ...e.rows.flatMap((row) => [
      h("h3", row.op, " ", h("code", [row.database, row.schema, row.table].filter(Boolean).join("."))),
      h("ol.records", row.routes.map(verdict)),
    ]),
  ];
}

/** @param {Verdict} v */
function verdict(v) {
  const [tone, words] = verdicts[v.verdict];
  return h("li",
    h("div.about", h("strong", v.route), h(`span.pill.${tone}`, words), h("span.note", [v.reason, v.detail].filter(Boolean).join(": "))),
    v.outputs.flatMap((o) => output(o)));
}
