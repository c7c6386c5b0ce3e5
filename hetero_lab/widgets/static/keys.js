// The keys, and the sheet that lists them.

import { el, takeFocus } from "./dom.js";
import { TABS } from "./tabs.js";

const LABELS = { ArrowDown: "↓", ArrowUp: "↑", ArrowRight: "→", ArrowLeft: "←" };

/** Each is `[description, command, {key: argument}]`. A view offers the commands that it has. */
const BINDINGS = [
  ["Next, previous row", "move", { j: "row+", k: "row-", ArrowDown: "row+", ArrowUp: "row-" }],
  ["Next, previous line, also within a fold", "move", { ArrowRight: "line+", ArrowLeft: "line-" }],
  ["Next, previous step boundary", "move", { "]": "step+", "[": "step-" }],
  ["Next, previous tool call or result", "move", { c: "call+", C: "call-" }],
  ["Next, previous finding", "move", { f: "finding+", F: "finding-" }],
  ["A screen down, up", "page", { PageDown: 1, PageUp: -1 }],
  ["First, last line", "edge", { Home: "first", End: "last" }],
  ["Go to a line", "goTo", { g: null }],
  ["Search the raw lines", "search", { "/": null }],
  ["Next, previous match", "match", { n: false, N: true }],
  ["Choose a session", "sessions", { s: null }],
  ["Tabs", "tab", Object.fromEntries(Object.keys(TABS).map((name, at) => [at + 1, name]))],
  ["Fold runs of deltas", "fold", { z: null }],
  ["The untouched line", "untouched", { r: null }],
  ["The chat as saved in the database", "saved", { d: null }],
  ["Zoom the timeline in", "zoomIn", { "+": null, "=": null }],
  ["Zoom out", "zoomOut", { "-": null }],
  ["The whole timeline", "zoomAll", { 0: null }],
  ["Follow a growing session", "follow", { t: null }],
  ["Full screen", "fullScreen", { m: null }],
  ["This list", "help", { "?": null }],
];

export function bindKeys(root, cursor, commands) {
  commands.move = (name) => cursor.move(name);
  commands.edge = (which) => cursor.goTo(which === "first" ? 1 : cursor.overview.lastLine);
  commands.fullScreen = () =>
    document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen();
  commands.help = () => (sheet.hidden = !sheet.hidden);
  const bindings = BINDINGS.filter(([, command]) => commands[command]);
  const sheet = helpSheet(bindings);
  root.append(sheet);

  root.addEventListener("keydown", (event) => {
    const { key, target } = event;
    // Save, run and the like stay JupyterLab's. AltGr is how many keyboards type brackets.
    const isChord = event.metaKey || (event.ctrlKey && !event.getModifierState("AltGraph"));
    if (isChord || (key === "Enter" && event.shiftKey)) return;
    const isTyping = target.matches("input, select");
    if (key === "Escape") {
      if (!isTyping && sheet.hidden) return; // back to the notebook
      sheet.hidden = true;
      takeFocus(root);
    }
    // In the notebook, plain letters cut and delete cells.
    event.stopPropagation();
    const binding = bindings.find(([, , keys]) => Object.hasOwn(keys, key));
    if (isTyping || !binding || !cursor.moment || (event.altKey && key.length > 1)) return;
    event.preventDefault();
    commands[binding[1]](binding[2][key]);
  });
}

function helpSheet(bindings) {
  const row = ([description, , keys]) => [
    el(
      "span.figure",
      null,
      Object.keys(keys).map((key) => el("kbd", null, LABELS[key] ?? key)),
    ),
    el("span", null, description),
  ];
  const rows = [...bindings, ["Back to the notebook", null, { Escape: null }]].map(row);
  const sheet = el(".popover.help", { hidden: true, onclick: () => (sheet.hidden = true) }, rows);
  return sheet;
}
