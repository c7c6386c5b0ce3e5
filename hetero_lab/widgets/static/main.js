// Puts together the parts that the Python model names.

import { calls } from "./calls.js";
import { Cursor } from "./cursor.js";
import { el } from "./dom.js";
import { fields } from "./fields.js";
import { findings } from "./findings.js";
import { header } from "./header.js";
import { inspector } from "./inspector.js";
import { Kernel } from "./kernel.js";
import { bindKeys } from "./keys.js";
import { notice } from "./notice.js";
import { panes } from "./panes.js";
import { spawn } from "./spawn.js";
import { steps } from "./steps.js";
import { follow, syncSelection } from "./sync.js";
import { TABS, tabs } from "./tabs.js";
import { timeline } from "./timeline.js";

const PARTS = { header, timeline, panes, inspector, steps, calls, fields, findings, spawn };

function render({ model, el: host }) {
  const kernel = new Kernel(model);
  const cursor = new Cursor(kernel);
  const context = { model, kernel, cursor, commands: {} };
  const names = model.get("_parts");
  const views = Object.fromEntries(names.map((name) => [name, PARTS[name](context)]));
  let layout = Object.values(views);
  if (Object.keys(TABS).every((name) => name in views)) {
    const { header, timeline, panes, inspector, ...tables } = views;
    layout = [header, timeline, panes, el(".details", null, inspector, tabs(context, tables))];
  }
  const root = el(".root", { tabIndex: 0, "aria-label": "hetero-lab" }, layout, notice(context));
  bindKeys(root, cursor, context.commands);
  cursor.on("moment", () => (root.dataset.line = cursor.moment.line));
  host.append(root);

  const closed = new AbortController();
  syncSelection(model, cursor);
  follow(model, cursor, closed.signal);
  return () => {
    closed.abort();
    kernel.ask("release").catch(() => {});
  };
}

export default { render };
