// @ts-check
// Asks for the pipeline's state once a second, and shows it.

/** @import {State} from "./api.js" */
import { call, messageOf } from "./api.js";
import { byId, field, h, onClick, show } from "./dom.js";
import { setUpExplain } from "./explain.js";
import { showFlow, toggle } from "./flow.js";
import { showLag } from "./lag.js";
import { showOffline, showStatus } from "./status.js";
import { showTables } from "./tables.js";
import { setUpTap, showRoutes } from "./tap.js";

/** @type {State | undefined} */
let state;

function draw() {
  if (!state) return;
  const filter = field("filter").value.trim().toLowerCase();
  const wanted = (name = "") => name.toLowerCase().includes(filter);
  showTables(state, wanted);
  showFlow(state, wanted);
  showLag(state);
  showRoutes(state.routes);
  show(byId("topics"), [...new Set(state.partitions.map((p) => p.topic))].map((topic) => h("option", topic)));
}

async function refresh() {
  const next = await call("state").catch((error) => showOffline(state, messageOf(error)));
  setTimeout(refresh, 1000);
  if (!next) return;
  state = next;
  showStatus(next);
  draw();
}

setUpTap();
setUpExplain();
byId("filter").addEventListener("input", draw);
byId("unit").addEventListener("change", draw);
addEventListener("resize", draw);
onClick("fold", (list) => {
  toggle(list);
  draw();
});
refresh();
