// Each step: why it is one, and its output tokens from each place that reports them.

import { el, figure, withShortIds } from "./dom.js";
import { sessionTable } from "./session-table.js";
import { text } from "./table.js";

const tokens = (title, width, hint) => [title, width, { right: true, hint }];
const COLUMNS = [
  ["Step", "44px", { right: true }],
  ["Scope", "minmax(44px, 0.6fr)"],
  ["Lines", "minmax(60px, 0.6fr)"],
  ["State", "76px"],
  ["Why it is a boundary", "minmax(0, 3fr)"],
  tokens("Echoed", "56px", "Output tokens on assistant lines: a placeholder"),
  tokens("message_delta", "98px", "Output tokens on message_delta: the true figure"),
  tokens("Sum", "56px", "Of the main steps of this turn"),
  tokens("Result", "60px", "Output tokens on the line that ends this turn"),
];

export function steps({ cursor }) {
  return sessionTable(cursor, "steps", {
    columns: COLUMNS,
    cells: (row) => [
      text(figure(row.step), ".figure"),
      text(row.scope),
      text(`${row.first}–${row.last}`, ".dim"),
      text(row.state, row.state === "complete" ? ".dim" : ".unusual"),
      el("span", { title: row.why }, withShortIds(row.why)),
      text(figure(row.echoed), ".figure.dim"),
      ...[row.delta, row.sum, row.result].map((count) => text(figure(count), ".figure")),
    ],
    pick: (row) => cursor.goTo(row.first),
    current: () => cursor.moment.stepRow,
    isCurrent: (_, index) => index === cursor.moment?.stepRow,
    empty: () => "No steps are known.",
  }).element;
}
