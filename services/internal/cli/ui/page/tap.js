// @ts-check
// The Tap panel. A tap costs the routers some work, so it runs only after the user starts it, and only while
// the page is visible.

/** @import {Output, Position} from "./api.js" */
import { url } from "./api.js";
import { byId, h, inputById, onClick, render, setAttributes } from "./dom.js";
import { plural } from "./numbers.js";
import { explainButton, output } from "./output.js";

/** @typedef {{outputs: {output: Output, source_topic: string, position: Position}[], skipped: number, problem: string}} Sample */

const MAX_ENTRIES = 100;

let on = false;
/** @type {EventSource | undefined} */
let events;

export function setUpTap() {
  byId("tap-switch").addEventListener("click", () => setTapOn(!on));
  byId("tap-route").addEventListener("change", restart);
  document.addEventListener("visibilitychange", () => setTapOn(on));
  onClick("tap", (route) => {
    inputById("tap-route").value = route;
    restart();
    byId("tap-panel").scrollIntoView({ block: "nearest" });
  });
}

/** @param {string[]} routes */
export function showRoutes(routes) {
  const select = inputById("tap-route");
  const chosen = select.value;
  // The tapped route stays in the list even if a reload removed it. Otherwise its outputs would appear under
  // another route's name.
  const names = [...new Set([...routes, ...(on ? [chosen] : [])])];
  render(select, names.map((name) => setAttributes(h("option", name), { value: name })));
  if (select.value !== chosen && names.includes(chosen)) select.value = chosen;
  inputById("tap-switch").disabled = names.length === 0;
}

function restart() {
  render(byId("tap"));
  setTapOn(true);
}

/**
 * Closes the current event stream. It opens a new stream if the tap is wanted and the page is visible.
 * @param {boolean} wanted
 */
function setTapOn(wanted) {
  on = wanted;
  events?.close();
  render(byId("tap-switch"), on ? "Stop" : "Start");
  render(byId("tap-status"), on && "Opening…");
  if (!on || document.hidden) return;
  let problem = "";
  events = new EventSource(url(`tap?${new URLSearchParams({ route: inputById("tap-route").value })}`));
  events.onerror = () => render(byId("tap-status"), h("em", problem || "The tap has lost its server."));
  events.onmessage = ({ data }) => {
    /** @type {Sample} */
    const sample = JSON.parse(data);
    problem = sample.problem;
    render(byId("tap-status"), problem ? h("em", problem) : "Live, newest first");
    addSample(sample);
  };
}

/** @param {Sample} sample */
function addSample({ outputs, skipped }) {
  const list = byId("tap");
  if (skipped > 0) list.prepend(h("li.note", `${plural(skipped, "output")} skipped to keep up`));
  for (const o of outputs) list.prepend(h("li", output(o.output, explainButton(o.source_topic, o.position))));
  for (const old of [...list.children].slice(MAX_ENTRIES)) old.remove();
}
