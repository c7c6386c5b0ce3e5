// The keys, and the sheet that lists them.

import { el, takeFocus } from "./dom.js";
import { TABS } from "./tabs.js";

const LABELS = { ArrowDown: "↓", ArrowUp: "↑", ArrowRight: "→", ArrowLeft: "←" };

/** Each is `[description, command, {key: argument}]`. A view offers the commands that it has. */
const BINDINGS = [
  ["Next, previous row", "move", { j: "row+", k: "row-", ArrowDown: "row+", ArrowUp: "row-" }],
  ["Next, previous line, also within a fold", "move", { ArrowRight: "line+", ArrowLeft: "line-" }],
  ["Next, previous start or end of a turn", "move", { "}": "turn+", "{": "turn-" }],
  ["Next, previous step boundary", "move", { "]": "step+", "[": "step-" }],
  ["Next, previous tool call or result", "move", { c: "call+", C: "call-" }],
  ["Next, previous finding", "move", { f: "finding+", F: "finding-" }],
  ["A screen down, up", "page", { PageDown: 1, PageUp: -1 }],
  ["First, last line", "edge", { Home: "first", End: "last" }],
  ["Go to a line", "goTo", { g: null }],
  ["Search the lines and events", "search", { "/": null }],
  ["Next, previous match", "match", { n: false, N: true }],
  ["Choose a session", "sessions", { s: null }],
  ["Tabs", "tab", Object.fromEntries(Object.keys(TABS).map((name, at) => [at + 1, name]))],
  ["The inspector, where it is a tab", "inspect", { i: null }],
  ["Fold runs of deltas", "fold", { z: null }],
  ["The line as in the file", "untouched", { r: null }],
  ["The chat as saved in the database", "view", { d: "saved" }],
  ["The chat as the wire has it", "view", { w: "wire" }],
  ["Zoom the timeline in", "zoomIn", { "+": null, "=": null }],
  ["Zoom out", "zoomOut", { "-": null }],
  ["The whole timeline", "zoomAll", { 0: null }],
  ["Follow a growing session", "follow", { t: null }],
  ["Reload the traces and your code", "reload", { R: null }],
  ["Full screen", "fullScreen", { m: null }],
  ["This list", "help", { "?": null }],
];

// The other commands need a line, and wait while a session is being opened.
const AT_ANY_TIME = [
  "goTo",
  "search",
  "sessions",
  "tab",
  "inspect",
  "reload",
  "fullScreen",
  "help",
];

export function bindKeys(root, { model, cursor, commands, signal }) {
  commands.move = (name) => cursor.move(name);
  commands.edge = (which) => {
    cursor.goTo(which === "first" ? 1 : cursor.overview.lastLine);
    cursor.setTailing(which === "last" && model.get("follow"));
  };
  commands.fullScreen = () =>
    document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen();
  commands.help = () => (sheet.hidden = !sheet.hidden);
  const bindings = BINDINGS.filter(([, command]) => commands[command]);
  const sheet = helpSheet(bindings);
  root.append(sheet);

  // Save, run and the like stay the notebook's. AltGr is how many keyboards type brackets.
  const isOurs = (event) => {
    const isChord = event.metaKey || (event.ctrlKey && !event.getModifierState("AltGraph"));
    if (isChord || (event.key === "Enter" && event.shiftKey && !isInput(event.target)))
      return false;
    return event.key !== "Escape" || isInput(event.target) || !sheet.hidden;
  };
  // Notebook 7 acts on a key before it reaches us, unless it finds this attribute on the way.
  const claim = (event) => root.toggleAttribute("data-lm-suppress-shortcuts", isOurs(event));
  window.addEventListener("keydown", claim, { capture: true, signal });

  root.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (!root.hasAttribute("data-lm-suppress-shortcuts")) {
      if (key === "Escape") root.closest(".jp-Cell")?.focus({ preventScroll: true });
      return;
    }
    const isTyping = isInput(target);
    if (key === "Escape") {
      sheet.hidden = true;
      takeFocus(root);
    }
    // In the notebook, plain letters cut and delete cells.
    event.stopPropagation();
    const binding = bindings.find(([, , keys]) => Object.hasOwn(keys, key));
    if (isTyping || !binding || (event.altKey && key.length > 1)) return;
    event.preventDefault();
    const act = () => commands[binding[1]](binding[2][key]);
    if (AT_ANY_TIME.includes(binding[1])) act();
    else if (cursor.isOpening) cursor.later(act);
    else if (cursor.moment) act();
  });
}

const isInput = (target) => target.matches?.("input, select");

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
