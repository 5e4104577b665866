// @ts-check
// The page's entry point. It asks for the pipeline's state once a second, and shows the state.

/** @import {State} from "./api.js" */
import { call, messageOf } from "./api.js";
import { byId, h, inputById, onClick, render } from "./dom.js";
import { setUpExplain } from "./explain.js";
import { showFlow, toggleFold } from "./flow.js";
import { showLag } from "./lag.js";
import { showOffline, showStatus } from "./status.js";
import { showTables } from "./tables.js";
import { setUpTap, showRoutes } from "./tap.js";

/** @type {State | undefined} */
let state;

function draw() {
  if (!state) return;
  const filter = inputById("filter").value.trim().toLowerCase();
  const matchesFilter = (name = "") => name.toLowerCase().includes(filter);
  showTables(state, matchesFilter);
  showFlow(state, matchesFilter);
  showLag(state);
  showRoutes(state.routes);
  render(byId("topics"), [...new Set(state.partitions.map((p) => p.topic))].map((topic) => h("option", topic)));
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
onClick("fold", (route) => {
  toggleFold(route);
  draw();
});
refresh();
