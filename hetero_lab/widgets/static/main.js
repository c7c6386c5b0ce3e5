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
import { highlightMatches } from "./search.js";
import { spawn } from "./spawn.js";
import { steps } from "./steps.js";
import { follow, syncSelection } from "./sync.js";
import { details, TABS } from "./tabs.js";
import { timeline } from "./timeline.js";

const PARTS = { header, timeline, panes, inspector, steps, calls, fields, findings, spawn };

const MARGIN_PIXELS = 12;

export async function render({ model, el: host }) {
  const kernel = new Kernel(model);
  const cursor = new Cursor(kernel);
  const closed = new AbortController();
  const context = { model, kernel, cursor, commands: {}, signal: closed.signal };
  const names = model.get("_parts");
  const views = Object.fromEntries(names.map((name) => [name, PARTS[name](context)]));
  let layout = Object.values(views);
  const isWorkbench = Object.keys(TABS).every((name) => name in views);
  if (isWorkbench) {
    const { header, timeline, panes, inspector, ...tables } = views;
    layout = [header, timeline, panes, details(context, inspector, tables)];
  }
  const properties = { tabIndex: 0, "aria-label": "hetero-lab" };
  const root = el(isWorkbench ? ".root.workbench" : ".root", properties, layout, notice(context));
  bindKeys(root, context);
  highlightMatches(root, context);
  cursor.on("moment", () => (root.dataset.line = cursor.moment.line));
  cursor.on("stale", (isStale) => (root.dataset.stale = isStale));
  await kernel.connect();
  host.replaceChildren(root);
  if (isWorkbench) fillWindow(root, closed.signal);

  syncSelection(model, cursor);
  follow(model, cursor, closed.signal);
  return () => {
    closed.abort();
    kernel.ask("release").catch(() => {});
  };
}

/** The workbench is as tall as the notebook's view. If it appears on screen, it scrolls to fill it. */
function fillWindow(root, signal) {
  let view = null;
  const observer = new ResizeObserver(() => {
    const isFirst = !view && root.clientWidth > 0;
    if (isFirst) {
      view = root.closest(".jp-WindowedPanel-outer, .jp-Notebook") ?? document.documentElement;
      observer.observe(view);
      // A class, because a :has() rule would be evaluated again at every key.
      const output = root.closest(".jp-OutputArea");
      output?.classList.add("hl-output");
      signal.addEventListener("abort", () => output?.classList.remove("hl-output"));
    }
    if (!view?.clientHeight) return;
    const height = Math.min(view.clientHeight, window.innerHeight) - MARGIN_PIXELS;
    root.style.setProperty("--hl-window", `${height}px`);
    if (!isFirst) return;
    const below = root.getBoundingClientRect().top - view.getBoundingClientRect().top;
    if (below > 0 && below < view.clientHeight) view.scrollTop += below - MARGIN_PIXELS / 2;
  });
  observer.observe(root);
  signal.addEventListener("abort", () => observer.disconnect());
}
