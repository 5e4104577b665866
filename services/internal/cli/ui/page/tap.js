// @ts-check
// The tap. It runs only on request and while the page is in view, as it costs the routers some work.

/** @import {Output, Position} from "./api.js" */
import { url } from "./api.js";
import { byId, field, h, onClick, set, show } from "./dom.js";
import { plural } from "./numbers.js";
import { origin, output } from "./output.js";

/** @typedef {{outputs: {output: Output, source_topic: string, position: Position}[], skipped: number, problem: string}} Sample */

const KEPT = 100;

let on = false;
/** @type {EventSource | undefined} */
let events;

export function setUpTap() {
  byId("tap-switch").addEventListener("click", () => turn(!on));
  byId("tap-route").addEventListener("change", restart);
  document.addEventListener("visibilitychange", () => turn(on));
  onClick("tap", (route) => {
    field("tap-route").value = route;
    restart();
    byId("tap-panel").scrollIntoView({ block: "nearest" });
  });
}

/** @param {string[]} routes */
export function showRoutes(routes) {
  const select = field("tap-route");
  const chosen = select.value;
  // The route being tapped stays, or its outputs would appear under another's name.
  const names = [...new Set([...routes, ...(on ? [chosen] : [])])];
  show(select, names.map((name) => set(h("option", name), { value: name })));
  if (select.value !== chosen && names.includes(chosen)) select.value = chosen;
  field("tap-switch").disabled = names.length === 0;
}

function restart() {
  show(byId("tap"));
  turn(true);
}

/** @param {boolean} wanted */
function turn(wanted) {
  on = wanted;
  events?.close();
  show(byId("tap-switch"), on ? "Stop" : "Start");
  show(byId("tap-status"), on && "Opening…");
  if (!on || document.hidden) return;
  let problem = "";
  events = new EventSource(url(`tap?${new URLSearchParams({ route: field("tap-route").value })}`));
  events.onerror = () => show(byId("tap-status"), h("em", problem || "The tap has lost its server."));
  events.onmessage = ({ data }) => {
    /** @type {Sample} */
    const sample = JSON.parse(data);
    problem = sample.problem;
    show(byId("tap-status"), problem ? h("em", problem) : "Live, newest first");
    add(sample);
  };
}

/** @param {Sample} sample */
function add({ outputs, skipped }) {
  const list = byId("tap");
  if (skipped > 0) list.prepend(h("li.note", `${plural(skipped, "output")} skipped to keep up`));
  for (const o of outputs) list.prepend(h("li", output(o.output, origin(o.source_topic, o.position))));
  for (const old of [...list.children].slice(KEPT)) old.remove();
}
